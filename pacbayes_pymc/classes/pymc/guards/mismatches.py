"""Refusing a table whose columns are not what the model's containers are meant to hold."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy
from pytensor.graph.basic import Constant

from pacbayes_pymc.classes.pymc.binding import Binding
from pacbayes_pymc.classes.pymc.graph.observations import Form
from pacbayes_pymc.classes.pymc.interpreter.dependence import read_by_value
from pacbayes_pymc.data import Rows, Table
from pacbayes_pymc.data.overlap.likeness import (
    FEWEST_TO_COMPARE,
    are_equal,
    column_order,
    columns_of,
    is_function,
    is_irregular,
    is_sorted,
    is_transform,
    pairings,
)
from pacbayes_pymc.errors import PacBayesError, listing

# Other rows may have fewer responses in common, and rank alike there by chance.
_FEWEST_PAIRS = 30
# To ask "what if", one moves a predictor by up to this share of its range, or up to this factor.
_WHAT_IF_SHIFT = 0.5
_WHAT_IF_FACTOR = 3
# To find a slope, one moves each value by less than this share of the range.
_NUDGE = 1e-4
# New rows may be raw values if most lie so many ranges beyond the training rows: of a column that
# was plainly rescaled, of one that is like their logarithm, and of any.
_BEYOND_RESCALED = 0.2
_BEYOND_LOGARITHM = 0.7
_BEYOND_ANY = 10
# Two samples may be from one distribution if a test gives them a larger p-value.
_ALIKE = 0.01


class _Column(NamedTuple):
    """One column of a container or of the response: the model's values, and the table's."""

    name: str
    held: np.ndarray
    given: np.ndarray
    is_response: bool


def compare_training(binding: Binding, table: Table) -> None:
    """Refuse a training table that has the model's own rows in another form."""
    if binding.observations.form is not Form.ROWS:
        return
    columns = _columns(binding, binding.all_rows.inputs, binding.all_rows.y)
    changed = [
        own.name
        for own, same in _paired(columns)
        if ((same or is_irregular(own.held)) and is_transform(own.held, own.given))
        or (same and not own.is_response and is_function(own.held, own.given))
    ]
    _refuse(binding, changed, "To fit the values that the model holds, leave out `data`.")
    _check_order(binding, binding.all_rows)
    _check_plain_arrays(binding, table)


def compare_new(binding: Binding, table: Table, rows: Rows) -> None:
    """Refuse new rows that are in other units than the model's own, if those were fitted.

    No table has then shown what the column of a container's name is to hold.
    """
    if not binding.has_own_rows:
        return
    response = rows.response
    if response is None and binding.outcome.values is None:
        with suppress(PacBayesError):  # it serves only to recognise the rows
            response = table.numbers(binding.response_columns(table)[0])
    is_usable = response is not None and len(response) == len(rows)
    columns = _columns(binding, rows.inputs, response if is_usable else None)
    changed = [
        own.name
        for own, same in _paired(columns)
        if (same or is_irregular(own.held))
        and is_transform(own.held, own.given)
        and (own.is_response or not _asks_what_if(own.held, own.given))
    ]
    changed += [own.name for own in columns if _looks_raw(own.held, own.given)]
    if rows.response is None:
        changed = [name for name in changed if name != binding.structure.name]
    _refuse(binding, changed, "If they are raw values, transform them as you did the model's.")
    _check_order(binding, rows)


def _refuse(binding: Binding, changed: list[str], remedy: str) -> None:
    inputs = binding.containers.inputs
    if names := [name for name in dict.fromkeys(changed) if inputs.get(name) != name]:
        stated = {name: name for name in names}
        raise PacBayesError(
            f"The model seems to hold a transform of the data's {listing(names)}, such as a "
            f"logarithm, a scaling or other codes. {remedy} Or transform a predictor inside the "
            "model, as in pm.math.log(pm.Data('x', x)). If the data's values are meant as they "
            f"are, say so by pb.ModelClass(model, inputs={stated})."
        )


def _check_order(binding: Binding, rows: Rows) -> None:
    for name, held in binding.containers.own_inputs.items():
        order = column_order(held, rows.inputs[name]) if name in rows.inputs else None
        if order is not None and (np.diff(order) < 0).any():
            raise PacBayesError(
                f"The data give {name!r} the columns that the model holds, but in another order. "
                "Pass them, or list them in `inputs`, in the model's order, or build the model on "
                "the new one."
            )


def _columns(
    binding: Binding, inputs: dict[str, np.ndarray], response: np.ndarray | None
) -> list[_Column]:
    containers = binding.containers
    own = containers.own_inputs
    arrays = [(name, own[name], inputs[name], False) for name in own if name in inputs]
    if response is not None:
        arrays.insert(0, (binding.structure.name, containers.own_response, response, True))
    return [
        _Column(name, ours.astype(float), theirs.astype(float), is_response)
        for name, held, given, is_response in arrays
        if len(held) and held[0].size == given[0].size
        for ours, theirs in zip(columns_of(held), columns_of(given), strict=True)
    ]


def _paired(columns: list[_Column]) -> Iterator[tuple[_Column, bool]]:
    """For each pairing of the rows, yield the columns that differ, and if the responses agree."""
    if not columns:
        return
    for ours, theirs in pairings([x.held for x in columns], [x.given for x in columns]):
        paired = [own._replace(held=own.held[ours], given=own.given[theirs]) for own in columns]
        lead = paired[0]
        is_enough = len(ours) >= min(_FEWEST_PAIRS, len(columns[0].held), len(columns[0].given))
        same = is_enough and lead.is_response and is_irregular(lead.held)
        same = same and is_transform(lead.held, lead.given)
        if not np.array_equal(ours, theirs):  # a key may pair a unit's two rows, one of each kind
            paired = [own for own in paired if len({*own.held, *own.given}) > 2]
        yield from ((own, same) for own in paired if not are_equal(own.held, own.given))
    if len(columns[0].held) == len(columns[0].given) >= FEWEST_TO_COMPARE:
        ranked = (own._replace(held=np.sort(own.held), given=np.sort(own.given)) for own in columns)
        yield from ((own, False) for own in ranked if not are_equal(own.held, own.given))


def _is_centred(column: np.ndarray) -> bool:
    """Whether the mean has been taken off. A symmetric design has none to begin with."""
    return abs(column.mean()) < 1e-6 * column.std() and is_irregular(column)


def _asks_what_if(held: np.ndarray, given: np.ndarray) -> bool:
    """Whether these are the model's values with two of them swapped, or moved a little."""
    if len(np.unique(held)) == 2 and set(given) == set(held):
        return True
    if np.abs(given - held).max() <= _NUDGE * np.ptp(held):
        return True
    shift = given.mean() - held.mean()
    if are_equal(held + shift, given):
        has_lost_its_mean = _is_centred(held) and not np.isclose(held.std(), 1, 1 / len(held))
        is_round = np.isclose(shift, float(f"{shift:.2g}"), 1e-6, 0)  # as no mean would be
        is_small = abs(shift) <= max(1, _WHAT_IF_SHIFT * np.ptp(held))
        return is_small and (is_round or not has_lost_its_mean)
    factor = given @ held / (held @ held)
    return are_equal(held * factor, given) and 1 / _WHAT_IF_FACTOR <= abs(factor) <= _WHAT_IF_FACTOR


def _looks_raw(held: np.ndarray, given: np.ndarray) -> bool:
    """Whether rows lie outside the model's range, as they would before its transform."""
    if len(held) < FEWEST_TO_COMPARE or not np.isfinite(held).all():
        return False
    beyond = np.maximum(held.min() - given, given - held.max())
    ranges = np.median(beyond) / (np.ptp(held) or np.inf)
    if _is_centred(held) or (is_irregular(held) and (held.min(), held.max()) == (0, 1)):
        return ranges > _BEYOND_RESCALED and bool((held % 1).any())
    # A grid or a few values ask "what if", and a design or a clock goes on in its own units.
    if ranges <= _BEYOND_LOGARITHM or not is_irregular(given):
        return False
    if ranges > _BEYOND_ANY and is_irregular(held):
        return True
    if given.min() <= 0:
        return False
    return scipy.stats.ks_2samp(held, np.log(given), method="asymp").pvalue > _ALIKE


def _check_plain_arrays(binding: Binding, table: Table) -> None:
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
    if binding.model.separate and not binding.model.has_plain_rows:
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


def unnamed_columns(binding: Binding, but: Any) -> dict[str, np.ndarray]:
    """Return, for each row, what a model holds in plain arrays or once for each group.

    Leave out the groups whose codes are `but`.
    """
    found = {f"plain array {place}": own for place, own in enumerate(_plain_columns(binding), 1)}
    graphs = binding.model.graphs
    feed = binding.parameters.feed
    read = read_by_value([graphs.predicted])
    data = [np.asarray(x.data if isinstance(x, Constant) else feed.get(x, 0)) for x in read]
    for name in binding.model.indexes:
        codes = binding.all_rows.inputs[name]
        if codes.ndim > 1 or binding.transforms_tables or np.array_equal(codes, but):
            continue
        arrays = [x for x in data if x.ndim and len(x) > max(codes.max(), x[:1].size)]
        columns = (x for own in arrays if own.dtype.kind in "biuf" for x in columns_of(own))
        found |= {f"array {k} by {name}": x[codes.astype(int)] for k, x in enumerate(columns, 1)}
    return found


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
