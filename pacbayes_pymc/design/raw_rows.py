"""Rows as the user gave them, which can be selected, appended and handed back."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.ensemble import ByClass, Ensemble
from pacbayes_pymc.data import Fingerprint, Rows, Table, text

Levels = dict[Any, list[Any]]


@dataclass(frozen=True, eq=False)
class RawRows:
    """Columns by name. A column may be a matrix, which a DataFrame could not hold."""

    columns: dict[Any, np.ndarray]
    index: pd.Index

    @classmethod
    def of(cls, data: Any) -> "RawRows":
        """Copy a DataFrame or a mapping."""
        table = Table(data)
        columns = {name: np.array(table.column(name)) for name in table.names}
        return cls(columns, table.index(columns))

    def __len__(self) -> int:
        return len(self.index)

    def take(self, rows: Any) -> "RawRows":
        """Select rows."""
        columns = {name: values[rows] for name, values in self.columns.items()}
        return RawRows(columns, self.index[rows])

    def only(self, names: Collection[Any]) -> "RawRows":
        """Keep those of the columns that are named."""
        return RawRows({name: x for name, x in self.columns.items() if name in names}, self.index)

    def without(self, names: Collection[Any]) -> "RawRows":
        """Leave out the columns that are named."""
        return self.only([name for name in self.columns if name not in names])

    def followed_by(self, other: "RawRows") -> "RawRows":
        """Append rows, keeping the columns that both have."""
        names = [name for name in self.columns if name in other.columns]
        columns = {
            name: np.concatenate([self.columns[name], other.columns[name]]) for name in names
        }
        return RawRows(columns, self.index.append(other.index))

    def for_user(self, levels: Levels | None = None, ordered: Collection[Any] = ()) -> Any:
        """Return a DataFrame if there can be one, with `levels` as categories, some `ordered`."""
        columns: dict[Any, Any] = dict(self.columns)
        for name, known in (levels or {}).items():
            if name in columns:
                values = text.respelled(columns[name].tolist(), known)
                categories = list(dict.fromkeys([*known, *values]))
                columns[name] = pd.Categorical(values, categories, name in ordered)
        if all(values.ndim == 1 for values in columns.values()):
            return pd.DataFrame(columns, self.index)
        return {name: values.copy() for name, values in columns.items()}

    def read_by(self, ensemble: Ensemble) -> ByClass:
        """Return the predictors, as each class reads them."""
        return ensemble.read(self.columns, response=False)

    def keys(self, names: list[Any]) -> np.ndarray:
        """Hash each row's values, loosely enough to survive a trip through a spreadsheet."""
        inputs = {str(place): _as_numbers(self.columns[name]) for place, name in enumerate(names)}
        return Fingerprint.of(Rows(inputs, np.zeros(len(self)), self.index)).keyed


def _as_numbers(values: np.ndarray) -> np.ndarray:
    """Text becomes its hash, in pieces that single precision holds exactly."""
    try:
        return values.astype(np.float32)
    except (TypeError, ValueError):
        words = np.array([str(value) for value in values.flat], dtype=object)
        return pd.util.hash_array(words).view(np.uint16).reshape(len(values), -1)
