"""The subgroups of held-out rows that an audit is to report."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.ensemble import any_of
from pacbayes_pymc.averaging.reading import table_for, usable_rows
from pacbayes_pymc.certificates.holdout import HeldOut
from pacbayes_pymc.data.groups import by_row
from pacbayes_pymc.data.table import Table, UnseenLevelsError
from pacbayes_pymc.errors import PacBayesError

_MOST_SUBGROUPS = 1000


@dataclass(frozen=True, eq=False)
class Subgroups:
    """Every combination of some columns' `levels`, and the number of each row's."""

    names: list[Any]
    levels: list[list[Any]]
    codes: np.ndarray

    @classmethod
    def read(cls, by: Any, data: Any, held: HeldOut) -> "Subgroups":
        """Match `by` to those rows of the user's `data` that the fit has kept."""
        rows, classes = held.fresh.rows, held.fresh.average.ensemble.data
        table, index = table_for(next(iter(rows)), held.data), any_of(rows).index
        marks = {name: partial(own.unusable, response=True) for name, own in classes.items()}
        names, levels, codes = [], [], np.zeros(len(index), dtype=int)
        for given in _several(by, table, index):
            own, column = by_row("by", usable_rows(marks, data, given)[1], table, index)
            names.append(column if getattr(given, "name", None) is None else given.name)
            found, places = _levels(own, column, names[-1], held)
            levels.append(found)
            codes = codes * len(found) + places
            if (count := math.prod(map(len, levels))) > _MOST_SUBGROUPS:
                raise PacBayesError(
                    f"`by` makes {count} subgroups, and the limit is {_MOST_SUBGROUPS}. Merge "
                    "levels, or cut a number by pd.cut, at edges that do not come from these rows."
                )
        return cls(names, levels, codes)

    @property
    def count(self) -> int:
        """Their number, with the empty ones."""
        return math.prod(map(len, self.levels))

    def index(self, keys: Mapping[str, tuple[list[Any], list[int]]]) -> pd.Index:
        """Repeat for each subgroup an index, of which `keys` has the levels and the codes."""
        levels, codes = zip(*keys.values(), strict=True)
        shape = len(codes[0]), *map(len, self.levels)
        outer, *inner = np.indices(shape).reshape(len(shape), -1)
        # Codes that rise let pandas look up a part of a key without a warning.
        found = pd.MultiIndex(
            [pd.Index(own, dtype=object, tupleize_cols=False) for own in (*levels, *self.levels)],
            [*(np.take(own, outer) for own in codes), *inner],
            names=[*keys, *self.names],
        )
        return found if found.nlevels > 1 else found.get_level_values(0)


def _several(by: Any, table: Table, index: pd.Index) -> list[Any]:
    """A list holds several columns, unless it is a label for each row."""
    if isinstance(by, pd.DataFrame):
        return [own for _, own in by.items()]
    if not isinstance(by, list | tuple):
        return [] if by is None else [by]
    are_columns = [np.ndim(own) > 0 or own in table or own in index.names for own in by]
    is_short = len(by) < len(index)
    return list(by) if is_short or (all(are_columns) and len(by) <= len(table.names)) else [by]


def _levels(table: Table, column: Any, name: Any, held: HeldOut) -> tuple[list[Any], np.ndarray]:
    """Return a column's levels, and each row's position among them.

    Independent rows may show the levels, since the limits hold given all their labels. But a
    group's labels tell of its other rows, so there the number of levels must be fixed beforehand.
    """
    values = table.vector(column)
    if missing := int(values.isna().sum()):
        raise PacBayesError(
            f"{name!r} has no label for {missing} rows, and no row is dropped in silence. Give "
            "them a label of their own, as by .fillna('unknown')."
        )
    levels = table.levels(column)
    if pd.api.types.is_bool_dtype(values):
        levels = [False, True]
    elif held.fresh.split.grouped and not isinstance(values.dtype, pd.CategoricalDtype):
        known = Table({0: pd.Series(held.training.columns.get(name, []), dtype=object).dropna()})
        levels = known.levels(0, checked=False)
    try:
        return levels, table.codes(column, levels)
    except UnseenLevelsError as error:
        raise PacBayesError(
            f"With groups, the subgroups must be known before these rows, and the fit has no "
            f"record of {error.level!r} in {name!r}. List all that can occur, as in "
            "pd.Categorical(labels, categories=[...])."
        ) from None
