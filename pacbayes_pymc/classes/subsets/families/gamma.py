"""Positive amounts, whose spread is in proportion to their mean."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import gammaln

from pacbayes_pymc.classes.subsets.families.cases import Cases, or_one
from pacbayes_pymc.classes.subsets.families.family import (
    LARGEST_LOG_MEAN,
    Family,
    Likelihood,
    Observed,
)
from pacbayes_pymc.core.weights import log_sum
from pacbayes_pymc.data import Outcome, Table
from pacbayes_pymc.errors import PacBayesError

# A spread of about half the mean.
_TYPICAL_SHAPE = 5.0


class Gamma(Family):
    """The shape is alpha times a row's weight, and the link is the logarithm."""

    name = "gamma"
    code = 5
    noise_name = "alpha"
    has_density = True

    def outcome(self, name: str, table: Table, column: Any) -> Outcome:
        return Outcome(name)

    def encode(self, outcome: Outcome, table: Table, column: Any) -> np.ndarray:
        amounts = outcome.encode(table, column)
        if outside := np.count_nonzero(amounts <= 0):
            raise PacBayesError(
                f"The gamma family is for positive amounts, but the response {column!r} is 0 or "
                f"less in {outside} rows. For amounts that may be 0, use a PyMC class with "
                "pm.HurdleGamma."
            )
        return amounts

    def typical_noise(self, cases: Cases) -> float:
        return _TYPICAL_SHAPE / float(np.mean(or_one(cases.weights)))

    def mean(self, linear: np.ndarray, cases: Cases) -> np.ndarray:
        return np.exp(np.minimum(linear, LARGEST_LOG_MEAN))

    def _logs(self, cases: Cases) -> np.ndarray:
        return np.log(cases.y) - cases.shifted(np.zeros(len(cases.y)))

    def level(self, cases: Cases) -> float:
        log_weights = np.zeros(len(cases.y)) + np.log(or_one(cases.weights))
        return float(log_sum(self._logs(cases) + log_weights) - log_sum(log_weights))

    def information(self, cases: Cases) -> float:
        """That is the shape, which is about the inverse of the logarithms' variance."""
        return float(1 / (self._logs(cases).var() or 1.0))

    def log_likelihood(
        self, linear: np.ndarray, cases: Cases, noise: np.ndarray | float
    ) -> np.ndarray:
        shape = noise * or_one(cases.weights)
        logs = np.log(cases.y)
        ratios = np.minimum(logs - linear, LARGEST_LOG_MEAN)
        return shape * (ratios - np.exp(ratios) + np.log(shape)) - gammaln(shape) - logs

    def for_likelihood(self, cases: Cases) -> Likelihood:
        return Likelihood(np.log(cases.y), sizes=or_one(cases.weights))

    def omitted(self, cases: Cases) -> np.ndarray:
        return -np.log(cases.y)

    def simulate(
        self, linear: np.ndarray, cases: Cases, noise: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        shape = noise * or_one(cases.weights)
        return self.mean(linear, cases) * rng.standard_gamma(shape, linear.shape) / shape

    def observe(self, name: str, linear: Any, noise: Any, observed: Observed) -> None:
        shape = noise * or_one(observed.weights)
        rate = shape * pt.exp(-linear)
        pm.Gamma(name, shape, rate, observed=observed.response, dims=observed.dims)
