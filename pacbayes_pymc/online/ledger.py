"""A stream's running sums, and the bounds that follow from them."""

import math
from dataclasses import dataclass, field

import numpy as np

from pacbayes_pymc._betting import least_log_wealth, single_bet_bound

FORMS = ("betting", "catoni", "hoeffding", "haddouche-guedj")
# The best rate falls as the stream grows. The choice among these costs ln 32.
RATES = 2.0 ** (np.arange(-26, 6) / 2)
# The places in a ledger's sums.
ROWS, TEST, TRAINING, COMPLEXITY, TEST_SQUARES, TRAINING_SQUARES = range(6)
_SUMS = 6
# Enough for a smooth plot, however long the stream is.
_MOST_POINTS = 512
# What a rate costs: by Hoeffding's lemma, and as published.
_SLOPES = {"hoeffding": 1 / 8, "haddouche-guedj": 1 / 2}
# The published Rényi bound pays this many times for its confidence.
_PUBLISHED_RENYI = 1.5


def stream_bound(
    form: str,
    loss: float,
    complexity: float,
    rows: int,
    delta: float,
    renyi: bool = False,
    squares: float = math.inf,
) -> float:
    """Bound the mean conditional risk, given the summed loss and the summed complexity in nats.

    For each rate the exponentiated gap is a supermartingale, so by Ville's inequality the bound
    holds at all times at once. The Rényi form pays for a Cauchy-Schwarz step. The betting form is
    Catoni's, less what it gains if the losses' summed `squares` fall short of their sum.
    """
    confidence = math.log(len(RATES) / delta)
    doubled = 2 if renyi else 1
    if form in ("betting", "catoni"):
        bets = -np.expm1(-doubled * RATES)
        log_wealth = -doubled * RATES * loss / rows
        if form == "betting":
            log_wealth = least_log_wealth(loss / rows, squares / rows, bets)
        with np.errstate(over="ignore"):
            bounds = single_bet_bound(log_wealth, bets, doubled * (complexity + confidence), rows)
    else:
        slope = doubled * _SLOPES[form]
        if renyi and form == "haddouche-guedj":
            confidence *= _PUBLISHED_RENYI
        bounds = (loss + (complexity + confidence) / RATES) / rows + slope * RATES
    return float(np.clip(bounds.min(), 0, 1)) if np.isfinite(complexity) else 1.0


@dataclass(frozen=True, eq=False)
class Ledger:
    """`sums` holds the rows, the test and training losses, the complexity, and the squared losses.

    `points` keeps those sums at every `stride` rows, and is thinned as it fills.
    """

    sums: np.ndarray = field(default_factory=lambda: np.zeros(_SUMS))
    points: np.ndarray = field(default_factory=lambda: np.zeros((0, _SUMS)))
    stride: int = 1

    def after(
        self, test: np.ndarray, training: np.ndarray, complexity: np.ndarray, squares: np.ndarray
    ) -> "Ledger":
        """Return the ledger with more rows. `squares` are the mean squared training losses."""
        steps = np.array([np.ones(len(test)), test, training, complexity, test * test, squares])
        if self.sums[ROWS] % self.stride + len(test) < self.stride:  # no point is due
            return Ledger(self.sums + steps.sum(axis=1), self.points, self.stride)
        running = self.sums + np.cumsum(steps.T, axis=0)
        points = self.points
        stride = self.stride
        while running[-1, ROWS] // stride > _MOST_POINTS:
            stride *= 2
            points = points[points[:, ROWS] % stride == 0]
        due = running[running[:, ROWS] % stride == 0]
        if len(due):
            points = np.vstack([points, due])
        return Ledger(running[-1].copy(), points, stride)

    def path(self) -> np.ndarray:
        """Return the points, ending in the latest sums."""
        if self.sums[ROWS] % self.stride:
            return np.vstack([self.points, self.sums])
        return self.points
