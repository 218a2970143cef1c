"""What a family needs of some rows, besides their linear predictor."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pacbayes_pymc.data import Rows

# The names under which rows hold these, if the formula has them.
OFFSET = "offset"
WEIGHTS = "weights"
TRIALS = "trials"


@dataclass(frozen=True, eq=False)
class Cases:
    """Responses, with what the formula gives of offsets, case weights and trials."""

    response: np.ndarray | None
    offset: np.ndarray | None = None
    weights: np.ndarray | None = None
    trials: np.ndarray | None = None

    @classmethod
    def of(cls, rows: Rows) -> "Cases":
        """Pick them from the rows' inputs."""
        return cls(rows.response, *map(rows.inputs.get, (OFFSET, WEIGHTS, TRIALS)))

    @property
    def inputs(self) -> dict[str, np.ndarray]:
        """Undo `of`."""
        named = {OFFSET: self.offset, WEIGHTS: self.weights, TRIALS: self.trials}
        return {name: values for name, values in named.items() if values is not None}

    @property
    def y(self) -> np.ndarray:
        """The responses of rows that are known to have them."""
        assert self.response is not None
        return self.response

    @property
    def net(self) -> np.ndarray:
        """The responses less their offsets, for a family without a link."""
        return self.y if self.offset is None else self.y - self.offset

    def shifted(self, linear: np.ndarray) -> np.ndarray:
        """Add the offsets to a linear predictor, whose last axis is the rows."""
        return linear if self.offset is None else linear + self.offset

    def take(self, which: Any) -> "Cases":
        """Select rows by a slice, a mask or positions."""
        parts = self.response, self.offset, self.weights, self.trials
        return Cases(*(None if values is None else values[which] for values in parts))


def or_one(values: np.ndarray | None) -> Any:
    """Return weights or trials, which are 1 where a formula has none."""
    return 1.0 if values is None else values
