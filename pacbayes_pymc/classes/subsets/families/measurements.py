"""Measurements, whose mean is the linear predictor."""

from abc import abstractmethod
from typing import Any

import numpy as np
import pymc as pm
from scipy.special import betaln

from pacbayes_pymc.classes.subsets.families.family import Cases, Distribution, Family, or_one
from pacbayes_pymc.data import Outcome, Table
from pacbayes_pymc.data.outliers import robust_spread
from pacbayes_pymc.errors import PacBayesError

# Among fewer rows, a measurement may take just two values by chance.
_ROWS_TO_TELL_LABELS = 10
# A usual choice for robust regression. Under normal errors it keeps 90% of the efficiency.
DEGREES = 4.0
_LOG_PEAK = -float(betaln(DEGREES / 2, 0.5) + np.log(DEGREES) / 2)


class Measurements(Family):
    """Errors around the linear predictor, whose scale is σ over the root of a row's weight."""

    noise_name = "sigma"
    has_sigma = True
    has_density = True
    scale = "the response's units"

    def encode(self, outcome: Outcome, table: Table, column: Any) -> np.ndarray:
        if table.is_text(column) and not table.has_dates(column):
            raise PacBayesError(
                f"The response {column!r} holds labels. For two labels, use "
                "pb.Subsets(formula, family='binomial')."
            )
        return outcome.encode(table, column)

    def check(self, name: str, cases: Cases) -> None:
        if cases.offset is not None and np.ptp(cases.y) and not np.ptp(self.net(cases)):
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

    @abstractmethod
    def errors(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """Draw errors for a σ of 1."""

    def simulate(
        self,
        linear: np.ndarray,
        cases: Cases,
        noise: np.ndarray,
        rng: np.random.Generator,
        alike: bool = False,
    ) -> np.ndarray:
        """If `alike`, all rows get the same random numbers."""
        errors = self.errors((len(linear), 1) if alike else linear.shape, rng)
        return self.mean(linear + self.scales(noise, cases.weights) * errors, cases)

    def typical_noise(self, cases: Cases) -> float:
        return self.unit(cases) / 2 * float(np.sqrt(np.mean(or_one(cases.weights))))


class Gaussian(Measurements):
    """Normal errors."""

    name = "gaussian"
    code = 0
    closed_form = True

    def unit(self, cases: Cases) -> float:
        return float(self.net(cases).std())

    def level(self, cases: Cases) -> float:
        return float(np.average(self.net(cases), weights=cases.weights))

    def information(self, cases: Cases) -> float:
        return float(1 / self.net(cases).var())

    def log_likelihood(
        self, linear: np.ndarray, cases: Cases, noise: np.ndarray | float
    ) -> np.ndarray:
        sigma = self.scales(noise, cases.weights)
        return -np.square((cases.y - linear) / sigma) / 2 - np.log(np.sqrt(2 * np.pi) * sigma)

    def errors(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return rng.standard_normal(shape)

    def distribution(self, linear: Any, noise: Any, held: Cases) -> Distribution:
        return pm.Normal, {"mu": linear, "sigma": self.scales(noise, held.weights)}


class Student(Measurements):
    """Student-t errors. Its priors are scaled in ways that outliers do not move."""

    name = "student-t"
    code = 6

    def unit(self, cases: Cases) -> float:
        return robust_spread(self.net(cases))

    def level(self, cases: Cases) -> float:
        return float(np.median(self.net(cases)))

    def information(self, cases: Cases) -> float:
        return self.unit(cases) ** -2

    def log_likelihood(
        self, linear: np.ndarray, cases: Cases, noise: np.ndarray | float
    ) -> np.ndarray:
        sigma = self.scales(noise, cases.weights)
        squares = np.square((cases.y - linear) / sigma)
        return _LOG_PEAK - np.log(sigma) - (DEGREES + 1) / 2 * np.log1p(squares / DEGREES)

    def omitted(self, cases: Cases) -> np.ndarray:
        return np.full(len(cases.y), _LOG_PEAK) + np.log(or_one(cases.weights)) / 2

    def errors(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return rng.standard_t(DEGREES, shape)

    def distribution(self, linear: Any, noise: Any, held: Cases) -> Distribution:
        return pm.StudentT, {"nu": DEGREES, "mu": linear, "sigma": self.scales(noise, held.weights)}
