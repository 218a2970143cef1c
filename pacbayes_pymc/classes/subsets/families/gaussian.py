"""Measurements."""

from typing import Any

import numpy as np
import pymc as pm

from pacbayes_pymc.classes.subsets.families.cases import Cases, or_one
from pacbayes_pymc.classes.subsets.families.family import Family, Observed
from pacbayes_pymc.data import Outcome, Table
from pacbayes_pymc.errors import PacBayesError

# Among fewer rows, a measurement may take just two values by chance.
_ROWS_TO_TELL_LABELS = 10


class Measurements(Family):
    """Errors around the linear predictor, whose scale is σ over the root of a row's weight."""

    noise_name = "sigma"
    has_sigma = True
    has_density = True

    def outcome(self, name: str, table: Table, column: Any) -> Outcome:
        return Outcome(name)

    def encode(self, outcome: Outcome, table: Table, column: Any) -> np.ndarray:
        if table.is_text(column) and not table.has_dates(column):
            raise PacBayesError(
                f"The response {column!r} holds labels. For two labels, use "
                "pb.Subsets(formula, family='binomial')."
            )
        return outcome.encode(table, column)

    def check(self, name: str, cases: Cases) -> None:
        if cases.offset is not None and np.ptp(cases.y) and not np.ptp(cases.net):
            raise PacBayesError(f"The offset determines the response {name!r}. Remove it.")

    def remarks(self, outcome: Outcome, cases: Cases) -> tuple[str, ...]:
        values = np.unique(cases.y)
        if len(values) != 2 or (len(cases.y) < _ROWS_TO_TELL_LABELS and values.tolist() != [0, 1]):
            return ()
        return (
            f"The response {outcome.name!r} has only two values, and this family's predictions "
            "and intervals go beyond them. For two labels, use "
            'pb.Subsets(formula, family="binomial").',
        )

    def mean(self, linear: np.ndarray, cases: Cases) -> np.ndarray:
        return linear

    @staticmethod
    def scales(noise: Any, weights: Any) -> Any:
        """Return each row's own σ."""
        return noise if weights is None else noise / weights**0.5

    def typical_noise(self, cases: Cases) -> float:
        return self.unit(cases) / 2 * float(np.sqrt(np.mean(or_one(cases.weights))))


class Gaussian(Measurements):
    """Normal errors."""

    name = "gaussian"
    code = 0
    closed_form = True

    def unit(self, cases: Cases) -> float:
        return float(cases.net.std())

    def level(self, cases: Cases) -> float:
        return float(np.average(cases.net, weights=cases.weights))

    def information(self, cases: Cases) -> float:
        return float(1 / cases.net.var())

    def log_likelihood(
        self, linear: np.ndarray, cases: Cases, noise: np.ndarray | float
    ) -> np.ndarray:
        sigma = self.scales(noise, cases.weights)
        return -np.square((cases.y - linear) / sigma) / 2 - np.log(np.sqrt(2 * np.pi) * sigma)

    def simulate(
        self, linear: np.ndarray, cases: Cases, noise: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        return linear + self.scales(noise, cases.weights) * rng.standard_normal(linear.shape)

    def observe(self, name: str, linear: Any, noise: Any, observed: Observed) -> None:
        sigma = self.scales(noise, observed.weights)
        pm.Normal(name, linear, sigma, observed=observed.response, dims=observed.dims)
