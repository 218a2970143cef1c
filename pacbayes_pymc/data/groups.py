"""The user's word on which rows may depend on each other."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.data import text
from pacbayes_pymc.data.table import Table
from pacbayes_pymc.errors import PacBayesError

EACH_ROW = "rows"


@dataclass(frozen=True, eq=False)
class Groups:
    """Rows of one group may depend on each other, and groups are independent.

    Attributes
    ----------
    labels
        Each row's label. None vouches that every row is a record of its own, whatever it equals.
    column
        The column that holds the labels, if they came from one.
    """

    labels: pd.Index | None
    column: Any = None

    @classmethod
    def read(cls, groups: Any, table: Table, index: pd.Index) -> "Groups | None":
        """Check the argument `groups` against the table, whose rows have this index."""
        if groups is None:
            return None
        if isinstance(groups, str) and groups == EACH_ROW:
            if EACH_ROW in table:
                raise PacBayesError(
                    "groups='rows' says that every row is a record of its own, but the data have "
                    "a column of that name. To group by it, pass the column itself."
                )
            return cls(None)
        own, name = by_row("groups", groups, table, index)
        own.require([name])
        labels = own.identifiers(name) if own.has_labels(name) else own.column(name)
        labels = pd.Index(np.asarray(labels, dtype=object), dtype=object, tupleize_cols=False)
        return cls(labels, column_named_by(groups))

    @cached_property
    def codes(self) -> np.ndarray | None:
        """The labels, numbered from 0."""
        return None if self.labels is None else pd.factorize(self.labels)[0]

    def shared_with(self, other: "Groups") -> list[Any]:
        """Return the labels that both have, also in another spelling, or once as text."""
        if self.labels is None or other.labels is None:
            return []
        ours, theirs = self.labels.unique(), other.labels.unique()
        spell = text.folded if ours.map(text.folded).is_unique else text.tidy
        known = ours.isin(theirs) | ours.map(str).map(spell).isin(theirs.map(str).map(spell))
        if ours.inferred_type != theirs.inferred_type:
            numbers = [pd.to_numeric(own, errors="coerce") for own in (ours, theirs)]
            known |= numbers[0].isin(numbers[1].dropna())
        return list(ours[known])


def row_weights(size: int, codes: np.ndarray | None) -> np.ndarray:
    """Weigh rows so that each group counts the same, as it does in a bound."""
    return np.ones(size) if codes is None else 1 / np.bincount(codes)[codes]


def group_means(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return the mean of the values that have each code."""
    return np.bincount(codes, values) / np.bincount(codes)


def column_named_by(groups: Any) -> Any:
    """Return the column's name, if the argument `groups` is one."""
    if isinstance(groups, str):
        return None if groups == EACH_ROW else groups
    return groups if isinstance(groups, int | np.integer) else None


def by_row(argument: str, given: Any, table: Table, index: pd.Index) -> tuple[Table, Any]:
    """Return a table and the name of its column, for a name or one value for each of these rows."""
    name = column_named_by(given)
    if name is None:
        if isinstance(given, pd.Series) and not given.index.equals(index):
            if given.index.is_unique and index.isin(given.index).all():
                given = given.loc[index]
            elif not index.equals(pd.RangeIndex(len(given))):  # plain arrays have no labels
                raise PacBayesError(
                    f"The index of `{argument}` does not match that of the rows. Align them, or "
                    "pass a plain array to match them by position."
                )
        table, name = Table({argument: given}), argument
    elif name not in table and name in index.names:
        table = Table({name: index.get_level_values(index.names.index(name))})
    elif name not in table:
        table.require([name])
    if (shape := np.shape(table.column(name))) != (len(index),):
        raise PacBayesError(
            f"{argument} has shape {shape}, but must be one column's name, or one label for each "
            f"of the {len(index)} rows. To use several columns, join them into one."
        )
    return table, name
