"""All that changes in a learner."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pacbayes_pymc import losses
from pacbayes_pymc.data.outliers import NORMAL_MAD
from pacbayes_pymc.online.ledger import Ledger
from pacbayes_pymc.online.memory import Memory

# A learner's own arrays and plain values. Files hold them under their keys.
State = dict[str, Any]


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
class Progress:
    """It is replaced whole, so a failure leaves the learner as it was."""

    state: State
    loss: losses.Loss
    seen: int = 0
    ledger: Ledger = field(default_factory=Ledger)
    residuals: np.ndarray = field(default_factory=lambda: np.zeros(0))
    memory: Memory = field(default_factory=Memory)

    def after(self, state: State, steps: Steps, y: np.ndarray, burn_in: int) -> "Progress":
        """Enter rows in the ledger, or during the burn-in among the residuals."""
        loss = self.loss
        seen = self.seen + len(y)
        if not (isinstance(loss, losses._Clipped) and loss._needs_scale):
            test = capped(loss, steps.predictions[None], y)[0]
            squares = np.square(steps.training) if steps.squares is None else steps.squares
            ledger = self.ledger.after(test, steps.training, steps.complexity, squares)
            return Progress(state, loss, seen, ledger, memory=self.memory)
        residuals = np.append(self.residuals, np.abs(y - steps.predictions))
        if seen == burn_in:  # the certificate leaves these rows out, so the scale is free
            late = np.nan_to_num(residuals[seen // 2 :])
            spread = NORMAL_MAD * np.median(late) or late.mean() or 1
            loss = type(loss)(float(f"{losses._CLIPPED_AT * spread:.3g}"))
        return Progress(state, loss, seen, self.ledger, residuals, self.memory)

    def remembering(self, memory: Memory) -> "Progress":
        """Return the progress with another memory."""
        return Progress(self.state, self.loss, self.seen, self.ledger, self.residuals, memory)
