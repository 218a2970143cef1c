"""Rows that `learn_one` has checked, and that can wait to be learned together.

One row costs some eight times as much alone as in a block. The results are the same, as long as
the rows are learned before anything is read from the learner.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pacbayes_pymc.data import Rows

# Enough to hide the cost of a call.
MOST_WAITING = 256


def flat(inputs: dict[str, np.ndarray], y: float) -> np.ndarray:
    """Return one row's numbers, with the response last."""
    return np.concatenate([*(own.ravel() for own in inputs.values()), [y]])


@dataclass(frozen=True, eq=False)
class Range:
    """The least and the largest of each number in some rows that were learned, one at a time.

    Only a row within them waits, since any other may be one that must be refused at once.
    """

    low: np.ndarray
    high: np.ndarray
    shapes: dict[str, tuple[int, ...]]

    @classmethod
    def with_row(cls, before: "Range | None", inputs: dict[str, np.ndarray], y: float) -> "Range":
        """Return the range that holds one more row."""
        values = flat(inputs, y)
        shapes = {name: own.shape[1:] for name, own in inputs.items()}
        if before is None:
            return cls(values, values, shapes)
        return cls(np.minimum(before.low, values), np.maximum(before.high, values), shapes)

    def holds(self, values: np.ndarray) -> bool:
        """Whether it holds a `flat` row."""
        return np.count_nonzero((self.low <= values) & (values <= self.high)) == len(values)

    def rows(self, waiting: tuple[np.ndarray, ...], first: int, dtype: type) -> Rows:
        """Undo `flat` for several rows, which are numbered from `first`."""
        matrix = np.array(waiting)
        *parts, y = np.split(
            matrix, np.cumsum([np.prod(x, dtype=int) for x in self.shapes.values()]), 1
        )
        pairs = zip(self.shapes.items(), parts, strict=True)
        inputs = {name: part.reshape(len(part), *shape) for (name, shape), part in pairs}
        return Rows(inputs, y[:, 0].astype(dtype), pd.RangeIndex(first, first + len(matrix)))
