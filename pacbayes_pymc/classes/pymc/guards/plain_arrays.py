"""Keeping a predictor in a plain array from being paired with other rows than its own."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph.basic import Constant

from pacbayes_pymc.classes.pymc.guards.likeness import (
    are_equal,
    columns_of,
    is_function,
    is_irregular,
    is_sorted,
    is_transform,
)
from pacbayes_pymc.classes.pymc.inputs.binding import Binding
from pacbayes_pymc.classes.pymc.interpreter.dependence import read_by_value
from pacbayes_pymc.data import Table
from pacbayes_pymc.errors import PacBayesError


def check_plain_arrays(binding: Binding, table: Table) -> None:
    """Refuse a table that does not show its rows to be those of the model's plain arrays."""
    arrays = list(_plain_columns(binding))
    if not arrays:
        return
    containers = binding.containers
    rows = binding.all_rows
    held = containers.own_inputs
    responses = binding.response_columns(table)
    others = [name for name in table.names if name not in responses]
    columns = list(_table_columns(table, others, len(rows)))
    is_shown = [any(_is_made_from(array, own) for own in columns) for array in arrays]
    if all(is_shown):
        return
    ours, theirs = (np.ravel(y).astype(float) for y in (containers.own_response, rows.y))
    if all(are_equal(x, rows.inputs[name]) for name, x in held.items()):
        telling = [ours, *compress(arrays, is_shown)]
        if are_equal(ours, theirs) and (not is_sorted(ours) or any(map(is_irregular, telling))):
            return
        # New responses alone are for the same design, unless they are the old ones reordered.
        is_reordered = is_irregular(ours) and are_equal(np.sort(ours), np.sort(theirs))
        if set(others) <= set(held) and not is_reordered:
            return
    raise PacBayesError(
        "The model holds a value for each row in a plain array, which the data cannot replace, and "
        "the data seem to have other rows, or the model's rows in another order. For other rows, "
        "put every predictor in a pm.Data. For the model's own, leave out `data`, or pass only new "
        "responses for them."
    )


def _plain_columns(binding: Binding) -> Iterator[np.ndarray]:
    """Yield the columns of the constants that vary along the rows."""
    if binding.separate and not any(
        isinstance(x, Constant) for x in binding.model.holders.values()
    ):
        return  # a constant may be as long as the rows by chance
    structure = binding.structure
    observations = binding.observations
    rows = len(binding.all_rows)
    further = [own.rv for own in observations.further]
    responses = {own.holder for own in observations.response}
    for own in read_by_value([*structure.row_outputs, *structure.free, *further]):
        if isinstance(own, Constant) and own not in responses and rows in np.shape(own.data):
            array = np.moveaxis(np.asarray(own.data), own.data.shape.index(rows), 0)
            if array.shape != (rows, rows) or not np.array_equal(array, array[0, 0] * np.eye(rows)):
                yield from (x for x in columns_of(array.astype(float)) if (x != x[0]).any())


def _table_columns(table: Table, names: list[Any], rows: int) -> Iterator[np.ndarray]:
    for name in names:
        with suppress(PacBayesError):  # a mapping may also hold what is no column
            values = np.asarray(table.column(name))
            if len(values) == rows:
                yield from columns_of(values)


def _is_made_from(array: np.ndarray, column: np.ndarray) -> bool:
    """Whether an array codes a column's levels, or is a usual function of it."""
    codes, levels = pd.factorize(np.array([str(cell) for cell in column]))
    if 2 * len(levels) <= len(array) and is_function(array, codes):
        return True
    return column.dtype.kind in "iuf" and is_transform(array, column)
