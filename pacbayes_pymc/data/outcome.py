"""What kind of response a class predicts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pacbayes_pymc.data.table import Table
from pacbayes_pymc.errors import PacBayesError, listing


class ConstantResponseError(PacBayesError):
    """The response has one value only."""


@dataclass(frozen=True)
class Outcome:
    """A response: real, whole (`discrete`), or one of `labels`.

    `values` names the numbers in a row, if it has several.
    """

    name: str
    discrete: bool = False
    labels: tuple[Any, ...] | None = None
    values: tuple[str, ...] | None = None

    @classmethod
    def of_labels(cls, name: str, count: int, table: Table, column: Any) -> "Outcome":
        """Match a column's values to the `count` labels that a likelihood numbers from 0."""
        levels = table.levels(column)
        if not table.is_text(column):
            if all(isinstance(level, bool) for level in levels) and count == 2:
                return cls(name, True, (False, True))
            if all(level in range(count) for level in levels):
                return cls(name, True, tuple(range(count)))
        if len(levels) > count:  # a filtered table keeps the categories that it no longer has
            present = set(table.distinct(column))
            levels = [level for level in levels if level in present]
        if len(levels) == 1:
            raise ConstantResponseError(
                f"The response {column!r} is constant, and does not show which of {count} labels "
                f"{levels[0]!r} is. Code them from 0, or use a pandas Categorical of them all."
            )
        if len(levels) != count:
            remedy = (
                f"Code them from 0 to {count - 1}, or use a pandas Categorical with {count} "
                "categories."
                if len(levels) < count
                else f"Merge them into {count}, or use a PyMC model with pm.Categorical for all."
            )
            raise PacBayesError(
                f"The likelihood has {count} labels, but the response {column!r} has "
                f"{len(levels)}: {listing(levels)}. {remedy}"
            )
        return cls(name, True, tuple(levels))

    @property
    def parts(self) -> Sequence[Any] | None:
        """What each number of a prediction is for, if it has several."""
        return self.values or (self.labels if self.width > 1 else None)

    @property
    def width(self) -> int:
        """The numbers in one prediction."""
        if self.values is not None:
            return len(self.values)
        return len(self.labels) if self.labels and len(self.labels) > 2 else 1

    def encode(self, table: Table, column: Any) -> np.ndarray:
        """Read a response column."""
        shape = np.shape(table.column(column))
        if np.prod(shape[1:]) != 1:
            raise PacBayesError(
                f"The response {column!r} has shape {shape}, but must be one value per row."
            )
        if self.labels is not None:
            return table.codes(column, self.labels)
        values = table.numbers(column).ravel()
        fractions = np.count_nonzero(values != np.round(values))
        if self.discrete and fractions:
            raise PacBayesError(
                f"The likelihood is for whole numbers, but the response {column!r} has "
                f"{fractions} fractions. Round them, or use a continuous likelihood."
            )
        return values

    def check_varies(self, response: np.ndarray, remedy: str = "") -> None:
        """Refuse a constant response, for whatever needs its spread."""
        if np.ptp(response, axis=0).max() == 0:
            raise ConstantResponseError(
                f"The response {self.name!r} is constant. Check the column, and pass at least two "
                f"rows that differ.{remedy}"
            )

    def squared_error(self, prediction: np.ndarray, response: np.ndarray) -> np.ndarray:
        """Return each row's squared error, which for labels is the Brier score."""
        if self.width == 1:
            return np.square(prediction - response)
        return np.square(prediction - np.eye(self.width)[response]).sum(-1) / 2
