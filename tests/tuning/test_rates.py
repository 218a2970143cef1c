"""The learning rate that cross-validation picks, and the one that the bound picks."""

import numpy as np
import pytest

import pacbayes_pymc as pb
from tests.helpers.models import (
    DEFAULT,
    QUICK,
    Exact,
    conjugate,
)


def test_automatic_rate_stays_at_one_unless_the_likelihood_overfits(curves):
    assert pb.fit(curves[0], **QUICK).learning_rate == 1
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(80, 12)), rng.normal(size=80)
    # Residuals that are made orthogonal to x leave nothing for a coefficient to learn.
    y -= x @ np.linalg.lstsq(x, y)[0]
    fit = pb.fit(conjugate(x, y, 0.2), **DEFAULT)
    assert fit.learning_rate < 0.5
    for rate, error in fit.path.set_index("learning_rate")["cv_error"].dropna().items():
        left_out = [Exact(x, y, rate * (np.arange(80) != i), covariance=0.04) for i in range(80)]
        exact = np.mean([(y[i] - x[i] @ without.mean) ** 2 for i, without in enumerate(left_out)])
        assert error == pytest.approx(exact, rel=0.03)


@pytest.mark.parametrize("temper", ["likelihood", "loss"])
def test_rate_by_bound_is_the_paths_minimum(curves, temper):
    fit = pb.fit(curves[0], temper=temper, learning_rate="bound", **QUICK)
    path = fit.path
    assert fit.certificate.risk_bound < path["risk_bound"].min() + 0.02
    assert path["learning_rate"].min() < fit.learning_rate < path["learning_rate"].max()
    assert path["empirical_risk"].iloc[-1] < path["empirical_risk"].iloc[0]
