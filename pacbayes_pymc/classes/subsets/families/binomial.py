"""Two labels."""

from typing import Any

import numpy as np
import pymc as pm

from pacbayes_pymc.classes.subsets.families.family import Family
from pacbayes_pymc.data import Outcome, Table


class Binomial(Family):
    """One trial a row, with the logit link."""

    name = "binomial"
    code = 1

    def outcome(self, name: str, table: Table, column: Any) -> Outcome:
        return Outcome.of_labels(name, 2, table, column)

    def mean(self, linear: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return 1 / (1 + np.exp(-linear))

    def link(self, y: np.ndarray) -> float:
        ones = y.sum() + 0.5  # half a row of each label keeps the odds finite
        return float(np.log(ones / (len(y) + 1 - ones)))

    def information(self, y: np.ndarray) -> float:
        return float(y.var())

    def log_likelihood(
        self, linear: np.ndarray, y: np.ndarray, sigma: np.ndarray | float
    ) -> np.ndarray:
        return -np.logaddexp(0, (1 - 2 * y) * linear)

    def simulate(
        self, linear: np.ndarray, sigma: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        return rng.binomial(1, self.mean(linear))

    def observe(self, name: str, linear: Any, sigma: Any, observed: Any, dims: str) -> None:
        pm.Bernoulli(name, logit_p=linear, observed=observed, dims=dims)
