"""The table that an estimator reads."""

import zlib
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.data import Fingerprint, Outcome, Rows, Table
from pacbayes_pymc.errors import PacBayesError


class Features:
    """Keeps rows as one numeric matrix, and hands the estimator columns as they came."""

    def __init__(self, table: Table, target: Any, labelled: bool) -> None:
        self._target, self._names = target, [name for name in table.names if name != target]
        if not self._names:
            raise PacBayesError(f"The data have no column but the response {target!r}.")
        table.require([target, *self._names])
        self._shapes = [np.shape(table.column(name))[1:] for name in self._names]
        self._wide = any(self._shapes)
        self.levels = {
            name: table.levels(name)
            for name in self._names
            if not self._wide and table.is_text(name)
        }
        self.outcome = Outcome(str(target))
        if labelled:
            table.is_text(target)  # refuses numbers that were read as text
            self.outcome = Outcome(str(target), True, tuple(table.levels(target)))

    def read(self, table: Table, response: bool) -> Rows:
        """Check and convert rows."""
        index, columns = table.require([*self._names, *[self._target] * response]), []
        for name, shape in zip(self._names, self._shapes, strict=True):
            values = (
                table.codes(name, self.levels[name]) if name in self.levels else table.numbers(name)
            )
            if values.shape[1:] != shape:
                raise PacBayesError(
                    f"Each row of {name!r} must have shape {shape}, but has {values.shape[1:]}."
                )
            columns.append(values.reshape(len(index), -1))
        y = self.outcome.encode(table, self._target) if response else None
        return Rows({"x": np.hstack(columns, dtype=float)}, y, index)

    def _columns(self, rows: Rows) -> dict[Any, Any]:
        ends = np.cumsum([int(np.prod(shape)) for shape in self._shapes])
        parts = zip(
            self._names, self._shapes, np.split(rows.inputs["x"], ends[:-1], axis=1), strict=True
        )
        columns = {name: part.reshape(len(rows), *shape) for name, shape, part in parts}
        return columns | {
            name: pd.Categorical.from_codes(columns[name].astype(int), own)
            for name, own in self.levels.items()
        }

    def for_estimator(self, rows: Rows) -> Any:
        """Return a DataFrame, or one flat array if any column is wide."""
        return rows.inputs["x"] if self._wide else pd.DataFrame(self._columns(rows))

    def fingerprint(self, rows: Rows) -> Fingerprint:
        """Hash levels and labels by name, since their codes differ from table to table."""

        def named(codes: np.ndarray, names: Any) -> np.ndarray:
            return np.array([zlib.crc32(str(name).encode()) % 2**23 for name in names])[codes]

        columns = {
            str(name): named(own.codes, own.categories) if name in self.levels else own
            for name, own in self._columns(rows).items()
        }
        y = rows.y if self.outcome.labels is None else named(rows.y, self.outcome.labels)
        return Fingerprint.of(Rows(columns, y, rows.index))

    def source(self, rows: Rows) -> dict[Any, Any]:
        """Return columns from which the same rows can be read again."""
        labels = self.outcome.labels
        y = rows.y if labels is None else pd.Categorical.from_codes(rows.y, pd.Index(labels))
        return {self._target: pd.Series(y, rows.index)} | self._columns(rows)
