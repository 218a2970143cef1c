"""Counts."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import gammaln

from pacbayes_pymc.classes.subsets.families.family import Family
from pacbayes_pymc.data import Outcome, Table
from pacbayes_pymc.errors import PacBayesError

# A sum of means up to this one does not overflow.
LARGEST_LOG_MEAN = 600.0
# Well within the means from which NumPy can draw a count.
_LARGEST_SIMULATED = 1e15


class Poisson(Family):
    """Counts whose variance is their mean, with the log link."""

    name = "poisson"
    code = 2

    def outcome(self, name: str, table: Table, column: Any) -> Outcome:
        return Outcome(name, discrete=True)

    def encode(self, outcome: Outcome, table: Table, column: Any) -> np.ndarray:
        counts = outcome.encode(table, column)
        if counts.min() < 0:
            raise PacBayesError(f"The Poisson response {column!r} has negative counts.")
        return counts

    def mean(self, linear: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(linear, LARGEST_LOG_MEAN))

    def link(self, y: np.ndarray) -> float:
        return float(np.log((y.sum() + 0.5) / len(y)))  # half a count keeps the log finite

    def information(self, y: np.ndarray) -> float:
        return float(y.mean())

    def log_likelihood(
        self, linear: np.ndarray, y: np.ndarray, sigma: np.ndarray | float
    ) -> np.ndarray:
        return y * linear - self.mean(linear) - gammaln(y + 1)

    def omitted_constant(self, y: np.ndarray, weights: np.ndarray) -> float:
        return float(-weights @ gammaln(y + 1))

    def simulate(
        self, linear: np.ndarray, sigma: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        return rng.poisson(np.minimum(self.mean(linear), _LARGEST_SIMULATED))

    def observe(self, name: str, linear: Any, sigma: Any, observed: Any, dims: str) -> None:
        pm.Poisson(name, pt.exp(linear), observed=observed, dims=dims)
