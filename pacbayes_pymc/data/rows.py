"""Checked, numeric rows, as one class reads them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

# Eight megabytes of floats: enough to hide the cost of a call, and no strain on memory.
_BLOCK_CELLS = 2**20


def blocks(length: int, width: int, cells: int = _BLOCK_CELLS, fewest: int = 1) -> Iterator[slice]:
    """Cut `length` items of `width` cells each into slices of about `cells`, or `fewest` items."""
    step = max(1, fewest, cells // max(1, width))
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


@dataclass(frozen=True, eq=False)
class Rows:
    """Arrays whose first axis is the rows. Labels in `response` are coded from 0.

    A response with several values in each row is rows × values.
    """

    inputs: dict[str, np.ndarray]
    response: np.ndarray | None
    index: pd.Index
    # For a selection: the rows that it was taken from, and which of them it is.
    origin: "tuple[Rows, Any] | None" = None
    # Whether some may be of groups for which a class has no parameters.
    new_groups: bool = False

    @classmethod
    def joined(cls, parts: Sequence["Rows"], first: int = 0) -> "Rows":
        """Stack rows with responses, numbered from `first`. Keep the inputs that all have."""
        names = [name for name in parts[0].inputs if all(name in own.inputs for own in parts)]
        inputs = {name: np.concatenate([own.inputs[name] for own in parts]) for name in names}
        response = np.concatenate([own.y for own in parts])
        return cls(inputs, response, pd.RangeIndex(first, first + len(response)))

    def __len__(self) -> int:
        return len(self.index)

    @property
    def y(self) -> np.ndarray:
        """The response of rows that are known to have one."""
        assert self.response is not None
        return self.response

    def take(self, which: Any) -> "Rows":
        """Select rows by a slice, a mask or positions."""
        return Rows(
            {name: values[which] for name, values in self.inputs.items()},
            None if self.response is None else self.response[which],
            self.index[which],
            (self, which),
            self.new_groups,
        )
