"""Priors learned from past tasks (the method HDR)."""

from pacbayes_pymc.history.learning import learn_prior
from pacbayes_pymc.history.mixture_prior import MixturePrior

__all__ = ["MixturePrior", "learn_prior"]
