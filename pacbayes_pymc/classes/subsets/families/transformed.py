"""A response whose logarithm or square root is normal, in its own units.

The class of ``log(y) ~ x`` becomes this beside one of y. It keeps its posterior.
"""

import math
import re
from typing import Any

import numpy as np
from scipy.special import ndtr

from pacbayes_pymc.classes.subsets.families.family import Cases, Family
from pacbayes_pymc.classes.subsets.families.log_link import LARGEST_LOG_MEAN
from pacbayes_pymc.classes.subsets.families.measurements import Gaussian
from pacbayes_pymc.data import Table
from pacbayes_pymc.errors import PacBayesError

_CALL = re.compile(r"(?:np\.)?(log|log2|log10|log1p|sqrt)\((`[^`]+`|[\w.]+)(?: ?\+ ?([\d.]+))?\)")
_NATS = {"log2": math.log(2), "log10": math.log(10)}


class Transformed(Gaussian):
    """Some function of the response plus a `shift` is normal."""

    is_transformed = True

    def __init__(self, shift: float) -> None:
        self._shift = shift
        self.compiles_losses = not shift

    def variant(self, table: Table, column: Any, weighted: bool, trials: bool) -> Family:
        if count := np.count_nonzero(table.numbers(column) <= -self._shift):
            raise PacBayesError(
                f"{column!r} is {-self._shift + 0:g} in {count} rows, where its transform leaves "
                "it no finite density to weigh against other classes. Add a number inside the "
                "transform, as in sqrt(y + 1)."
            )
        return self

    def limits(self, cases: Cases) -> tuple[Any, Any]:
        return -self._shift, np.inf

    def log_likelihood(
        self, linear: np.ndarray, cases: Cases, noise: np.ndarray | float
    ) -> np.ndarray:
        with np.errstate(all="ignore"):
            normal = Cases(self.transformed(cases.y), weights=cases.weights)
            found = super().log_likelihood(linear, normal, noise) + self.log_slopes(cases.y)
        return np.where(cases.y > -self._shift, found, -np.inf)


class LogNormal(Transformed):
    """The logarithm's base is exp(`nats`)."""

    code = 7

    def __init__(self, shift: float, nats: float) -> None:
        super().__init__(shift)
        self._nats = nats
        self.compiles_losses &= nats == 1
        self.scale = "logarithms" if nats == 1 else f"logarithms to base {math.exp(nats):.0f}"

    def transformed(self, y: np.ndarray) -> np.ndarray:
        return np.log(y + self._shift) / self._nats

    def log_slopes(self, y: np.ndarray) -> np.ndarray:
        return -np.log((y + self._shift) * self._nats)

    def mean(self, linear: np.ndarray, cases: Cases) -> np.ndarray:
        return np.exp(np.minimum(self._nats * linear, LARGEST_LOG_MEAN)) - self._shift

    def expected(self, linear: np.ndarray, cases: Cases, noise: np.ndarray) -> np.ndarray:
        return self.mean(linear + self._nats * self.scales(noise, cases.weights) ** 2 / 2, cases)


class RootNormal(Transformed):
    """A negative root stands for the least response."""

    code = 8
    scale = "square roots"

    def transformed(self, y: np.ndarray) -> np.ndarray:
        return np.sqrt(y + self._shift)

    def log_slopes(self, y: np.ndarray) -> np.ndarray:
        return -np.log(4 * (y + self._shift)) / 2

    def mean(self, linear: np.ndarray, cases: Cases) -> np.ndarray:
        return np.square(np.maximum(linear, 0)) - self._shift

    def expected(self, linear: np.ndarray, cases: Cases, noise: np.ndarray) -> np.ndarray:
        if not noise.any():
            return self.mean(linear, cases)
        sigma = self.scales(noise, cases.weights)
        ratio = linear / sigma
        density = np.exp(-(ratio**2) / 2) / math.sqrt(2 * math.pi)
        return (linear**2 + sigma**2) * ndtr(ratio) + linear * sigma * density - self._shift


def undoing(response: str) -> tuple[str, Transformed] | None:
    """Return the column inside a formula's left side, and its family, if the transform is known."""
    if not (call := _CALL.fullmatch(response)):
        return None
    function, column, added = call.groups()
    shift = float(added or 0) + (function == "log1p")
    family = RootNormal(shift) if function == "sqrt" else LogNormal(shift, _NATS.get(function, 1))
    return column.strip("`"), family
