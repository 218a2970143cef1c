"""All that changes in a learner."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pacbayes_pymc import losses
from pacbayes_pymc.data.outliers import NORMAL_MAD
from pacbayes_pymc.online.intervals import Intervals
from pacbayes_pymc.online.memory import Memory

# A learner's own arrays and plain values. Files hold them under their keys.
State = dict[str, Any]
# The places in a ledger's sums.
ROWS, TEST, TRAINING, COMPLEXITY, TEST_SQUARES, TRAINING_SQUARES = range(6)
_SUMS = 6
# Enough for a smooth plot, however long the stream is.
_MOST_POINTS = 512


class Steps(NamedTuple):
    """Each row's prediction before it, and its training loss and complexity after it.

    `squares` are the means of the draws' squared training losses, if there are several draws.
    """

    predictions: np.ndarray
    training: np.ndarray
    complexity: np.ndarray
    squares: np.ndarray | None = None


def capped(loss: losses.Loss, predictions: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return draws × rows of losses, in which an undefined one counts as the worst."""
    return np.fmin(loss._of_draws(predictions, y), 1.0)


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
        return Ledger(running[-1].copy(), np.vstack([points, due]), stride)

    def path(self) -> np.ndarray:
        """Return the points, ending in the latest sums."""
        if self.sums[ROWS] % self.stride:
            return np.vstack([self.points, self.sums])
        return self.points


@dataclass(frozen=True, eq=False)
class Progress:
    """It is replaced whole, so a failure leaves the learner as it was."""

    state: State
    loss: losses.Loss
    seen: int = 0
    ledger: Ledger = field(default_factory=Ledger)
    residuals: np.ndarray = field(default_factory=lambda: np.zeros(0))
    memory: Memory = field(default_factory=Memory)
    intervals: Intervals | None = None  # labels have none

    def after(self, state: State, steps: Steps, y: np.ndarray, burn_in: int) -> "Progress":
        """Enter rows in the ledger, or during the burn-in among the residuals."""
        loss = self.loss
        seen = self.seen + len(y)
        intervals = self.intervals and self.intervals.after(loss._restrict(steps.predictions), y)
        if not (isinstance(loss, losses._Clipped) and loss._needs_scale):
            test = capped(loss, steps.predictions[None], y)[0]
            squares = np.square(steps.training) if steps.squares is None else steps.squares
            ledger = self.ledger.after(test, steps.training, steps.complexity, squares)
            return Progress(state, loss, seen, ledger, memory=self.memory, intervals=intervals)
        residuals = np.append(self.residuals, np.abs(y - steps.predictions))
        if seen == burn_in:  # the certificate leaves these rows out, so the scale is free
            late = np.nan_to_num(residuals[seen // 2 :])
            spread = NORMAL_MAD * np.median(late) or late.mean() or 1
            loss = type(loss)(float(f"{losses._CLIPPED_AT * spread:.3g}"))
        return Progress(state, loss, seen, self.ledger, residuals, self.memory, intervals)

    def remembering(self, memory: Memory) -> "Progress":
        """Return the progress with another memory."""
        return Progress(
            self.state, self.loss, self.seen, self.ledger, self.residuals, memory, self.intervals
        )
