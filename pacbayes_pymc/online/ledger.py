"""A stream's running sums, and the bounds that follow from them."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pacbayes_pymc.core.certificate import Certificate

FORMS = ("catoni", "hoeffding", "slides")
# The best rate falls as the stream grows. The choice among these costs ln 32.
RATES = 2.0 ** (np.arange(-26, 6) / 2)
_MOST_POINTS = 512


def stream_bound(
    form: str, loss: float, complexity: float, rows: int, delta: float, renyi: bool = False
) -> float:
    """Bound the mean conditional risk, given the summed loss and the summed complexity in nats.

    For each rate the exponentiated gap is a supermartingale, so by Ville's inequality the bound
    holds at all times at once. The Rényi form pays for a Cauchy-Schwarz step.
    """
    confidence, doubled = math.log(len(RATES) / delta), 2 if renyi else 1
    if form == "catoni":
        exponent = doubled * (RATES * loss + complexity + confidence) / rows
        with np.errstate(over="ignore"):
            bounds = np.expm1(-exponent) / np.expm1(-doubled * RATES)
    else:
        slope = doubled * (1 / 8 if form == "hoeffding" else 1 / 2)
        confidence *= 1.5 if renyi and form == "slides" else 1
        bounds = (loss + (complexity + confidence) / RATES) / rows + slope * RATES
    return float(np.clip(bounds.min(), 0, 1)) if np.isfinite(complexity) else 1.0


@dataclass(frozen=True, eq=False)
class Ledger:
    """`sums` holds the rows, the test loss, the training loss and the complexity.

    `points` keeps those sums at every `stride` rows, and is thinned as it fills.
    """

    sums: np.ndarray = field(default_factory=lambda: np.zeros(4))
    points: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))
    stride: int = 1

    def to_record(self) -> dict[str, Any]:
        """Describe the ledger in plain values and arrays."""
        return {"sums": self.sums, "points": self.points, "stride": self.stride}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Ledger":
        """Undo `to_record`."""
        return cls(record["sums"], record["points"], record["stride"])

    def after(self, test: np.ndarray, training: np.ndarray, complexity: np.ndarray) -> "Ledger":
        """Return the ledger with more rows."""
        steps = np.array([np.ones(len(test)), test, training, complexity])
        if self.sums[0] % self.stride + len(test) < self.stride:  # no point is due
            return Ledger(self.sums + steps.sum(axis=1), self.points, self.stride)
        running = self.sums + np.cumsum(steps.T, axis=0)
        points, stride = self.points, self.stride
        while running[-1, 0] // stride > _MOST_POINTS:
            stride *= 2
            points = points[points[:, 0] % stride == 0]
        if len(due := running[running[:, 0] % stride == 0]):
            points = np.vstack([points, due])
        return Ledger(running[-1].copy(), points, stride)


@dataclass(frozen=True, repr=False)
class StreamCertificate(Certificate):
    """A bound on the mean, over the rows so far, of each row's expected loss given the past.

    `kind` is ``"test"`` for the predictions that were made, and ``"training"`` for the posterior
    just after each row, on a redraw of that row.
    """

    kind: str = "test"

    def _subject(self) -> str:
        whose = "the prediction of each row after learning all earlier ones"
        if self.kind == "training":
            whose = "a draw from the posterior just after each row, on a redraw of that row"
        return (
            f"and at all times at once: for {whose}, averaged over the {self.n} rows so far and "
            "each given its past, the expected"
        )

    def _consequence(self) -> str:
        return (
            "This is vacuous."
            if self.vacuous
            else (
                "It says nothing of future rows, of the latest posterior alone, or of predictions "
                "made "
                "before earlier rows were learned."
            )
        )
