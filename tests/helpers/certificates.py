"""What the tests of certificates share, above all their broken twins."""

from dataclasses import replace

import pytest

import pacbayes_pymc as pb
from pacbayes_pymc.certificates.training import CandidateBound, Certifier
from pacbayes_pymc.losses import ZeroOne

BLANK = pb.Certificate(0.2, 0.1, 3.0, 100, 0.05, "kl", ZeroOne(), ())


def said(certificate):
    return " ".join(str(certificate).split())


def without_kl(certificate):
    return pb.bounds.kl(certificate.empirical_risk, 0, certificate.n, certificate.delta)


def with_kl_set_to_zero(fit):
    """Certify the same draws again, as if neither they nor the loss's scale had to be paid for."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CandidateBound, "kl", lambda *_: 0.0)
        patch.setattr(Certifier, "_scale_price", lambda *_: 0.0)
        return replace(fit._certification).certificate
