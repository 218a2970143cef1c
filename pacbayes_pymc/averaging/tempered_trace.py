"""ArviZ data that speaks up when ArviZ is about to misread it. Importing this imports ArviZ."""

import sys
from typing import Any

from pacbayes_pymc.core.versions import as_inference_data
from pacbayes_pymc.errors import PacBayesError, warn

_Container: Any = type(as_inference_data({}))
# The modules of ArviZ 0.x and 1.x that compute `loo`, `waic` and `compare`.
_STATISTICS = ("arviz.stats", "arviz_stats")


class TemperedTrace(_Container):
    """The trace of a posterior that is tempered by a loss, or at a learning rate other than 1.

    Its log-likelihood, if any, is right, so anyone may read it. But ArviZ's statistics take it for
    the factor that made the posterior, and have no argument for the rate.
    """

    def __getattribute__(self, name: str) -> Any:
        if name == "log_likelihood":
            reader = sys._getframe(1).f_globals.get("__name__", "")
            if reader.startswith(_STATISTICS):
                _speak_up(has_likelihood=name in self)
        return super().__getattribute__(name)


def _speak_up(has_likelihood: bool) -> None:
    if not has_likelihood:
        raise PacBayesError(
            "A fit that is tempered by a loss has no log-likelihood for ArviZ to score. Use "
            "fit.weights, fit.risk on held-out rows, or pb.compare."
        )
    warn(
        "ArviZ takes the learning rate to be 1, so its leave-one-out scores and comparisons are "
        "wrong for this tempered fit. Use fit.loo() and fit.weights, or fit with pb.bma.",
        beyond=_STATISTICS,
    )
