"""Measurements."""

from typing import Any

import numpy as np
import pymc as pm

from pacbayes_pymc.classes.subsets.families.family import Family
from pacbayes_pymc.data import Outcome, Table
from pacbayes_pymc.errors import PacBayesError

# Among fewer rows, a measurement may take just two values by chance.
_ROWS_TO_TELL_LABELS = 10


class Gaussian(Family):
    """Normal errors around the linear predictor."""

    name = "gaussian"
    code = 0
    has_sigma = True
    closed_form = True

    def outcome(self, name: str, table: Table, column: Any) -> Outcome:
        return Outcome(name)

    def encode(self, outcome: Outcome, table: Table, column: Any) -> np.ndarray:
        if table.is_text(column) and not table.has_dates(column):
            raise PacBayesError(
                f"The response {column!r} holds labels. For two labels, use "
                "pb.Subsets(formula, family='binomial')."
            )
        return outcome.encode(table, column)

    def remarks(self, outcome: Outcome, y: np.ndarray) -> tuple[str, ...]:
        values = np.unique(y)
        if len(values) != 2 or (len(y) < _ROWS_TO_TELL_LABELS and values.tolist() != [0, 1]):
            return ()
        return (
            f"The response {outcome.name!r} has only two values, and the Gaussian "
            "family's predictions and intervals go beyond them. For two labels, use "
            'pb.Subsets(formula, family="binomial").',
        )

    def mean(self, linear: np.ndarray) -> np.ndarray:
        return linear

    def link(self, y: np.ndarray) -> float:
        return float(y.mean())

    def information(self, y: np.ndarray) -> float:
        return float(1 / y.var())

    def log_likelihood(
        self, linear: np.ndarray, y: np.ndarray, sigma: np.ndarray | float
    ) -> np.ndarray:
        return -np.square((y - linear) / sigma) / 2 - np.log(np.sqrt(2 * np.pi) * sigma)

    def simulate(
        self, linear: np.ndarray, sigma: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        return linear + sigma * rng.standard_normal(linear.shape)

    def observe(self, name: str, linear: Any, sigma: Any, observed: Any, dims: str) -> None:
        pm.Normal(name, linear, sigma, observed=observed, dims=dims)
