"""Counts."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import gammaln

from pacbayes_pymc.classes.subsets.families.cases import Cases, or_one
from pacbayes_pymc.classes.subsets.families.family import (
    LARGEST_LOG_MEAN,
    Family,
    Observed,
    observe_repeated,
)
from pacbayes_pymc.core.weights import log_sum
from pacbayes_pymc.data import Outcome, Table
from pacbayes_pymc.errors import PacBayesError

# Well within the means from which NumPy can draw a count.
LARGEST_SIMULATED = 1e15


class Poisson(Family):
    """Counts whose variance is their mean, with the log link."""

    name = "poisson"
    code = 2
    weights_repeat = True

    def outcome(self, name: str, table: Table, column: Any) -> Outcome:
        return Outcome(name, discrete=True)

    def encode(self, outcome: Outcome, table: Table, column: Any) -> np.ndarray:
        values = table.numbers(column)
        if fractions := np.count_nonzero(values != values.round()):
            raise PacBayesError(
                f"The likelihood is for whole numbers, but the response {column!r} has {fractions} "
                "fractions. If it is a rate, write 'count ~ ... + offset(log(exposure))'. If it is "
                "an amount, use family='gamma'."
            )
        if values.min() < 0:
            raise PacBayesError(f"The response {column!r} has negative counts.")
        return outcome.encode(table, column)

    def mean(self, linear: np.ndarray, cases: Cases) -> np.ndarray:
        return np.exp(np.minimum(linear, LARGEST_LOG_MEAN))

    def level(self, cases: Cases) -> float:
        weights = or_one(cases.weights)
        exposures = cases.shifted(np.zeros(len(cases.y))) + np.log(weights)
        total = np.sum(weights * cases.y) + 0.5  # half a count keeps the log finite
        return float(np.log(total) - log_sum(exposures))

    def information(self, cases: Cases) -> float:
        return float(np.average(cases.y, weights=cases.weights)) or 0.5 / self.size(cases)

    def log_likelihood(
        self, linear: np.ndarray, cases: Cases, noise: np.ndarray | float
    ) -> np.ndarray:
        found = cases.y * linear - self.mean(linear, cases) - gammaln(cases.y + 1)
        return found if cases.weights is None else cases.weights * found

    def omitted(self, cases: Cases) -> np.ndarray:
        return -or_one(cases.weights) * gammaln(cases.y + 1)

    def simulate(
        self, linear: np.ndarray, cases: Cases, noise: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        return rng.poisson(np.minimum(self.mean(linear, cases), LARGEST_SIMULATED))

    def observe(self, name: str, linear: Any, noise: Any, observed: Observed) -> None:
        observe_repeated(name, pm.Poisson, observed, mu=pt.exp(linear))
