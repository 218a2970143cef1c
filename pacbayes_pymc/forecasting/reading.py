"""Reading a table whose rows have an order."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.reading import ReadTable, groups_of, read, table_of_rows, usable_rows
from pacbayes_pymc.core.protocols import Specification, for_each
from pacbayes_pymc.data import Table
from pacbayes_pymc.data.groups import EACH_ROW, Groups, by_row, column_named_by
from pacbayes_pymc.data.table import as_pandas
from pacbayes_pymc.data.timeline import Timeline, times_in
from pacbayes_pymc.errors import PacBayesError


def read_in_time(
    named: Mapping[str, Specification], data: Any, order: Any, groups: Any, by_likelihood: bool
) -> ReadTable:
    """Read the table with its `timeline`. One series is sorted, since a class may carry over."""
    named = for_each(named, lambda _, own: own._in_time())
    data, order, dropped = as_pandas(data), as_pandas(order), 0
    roles = [column_named_by(own) for own in (order, groups)]
    is_own_order = isinstance(order, str) and order == EACH_ROW
    if is_own_order and data is not None and EACH_ROW in Table(data):
        raise PacBayesError(
            "order='rows' means the table's own order, but the data have a column of that name. To "
            "go by it, pass the column itself."
        )
    if is_own_order and isinstance(data, pd.DataFrame):
        order = np.arange(len(data))  # so that dropped rows leave gaps
    if data is not None:
        marks = {name: own._unusable for name, own in named.items()}
        order = usable_rows(marks, data, order)[1]
        data, groups, dropped = usable_rows(marks, data, groups)
    found = read(named, data, None, by_likelihood, roles)
    first = next(iter(found.data.values()))
    units = None if groups is None else groups_of(found.data, groups, data)
    units = None if units is None or units.labels is None else units
    table, index = table_of_rows(found.data, "order", order, data)
    times = pd.RangeIndex(len(index)) if isinstance(order, str) and is_own_order else None
    times = times_of(order, table, index) if times is None else times
    timeline = Timeline(times if first.kept is None else times[first.kept], roles[0], units)
    if is_own_order and units is not None:
        timeline = replace(timeline, times=_counted_within(units))
    elif data is not None and times.is_unique and not times.is_monotonic_increasing:
        places = np.asarray(times.argsort())
        found = read(named, Table(data).selected(places, len(places)), None, by_likelihood, roles)
        timeline = _sorted(timeline)
    return replace(found, records=None, dropped=dropped, timeline=timeline)


def times_of(order: Any, table: Table, index: pd.Index) -> pd.Index:
    """Read the argument `order`, which may also name the rows' index."""
    own, name = by_row("order", order, table, index)
    return times_in(own.vector(name), name)


def _counted_within(units: Groups) -> pd.Index:
    assert units.codes is not None
    if np.ptp(np.bincount(units.codes)):
        raise PacBayesError(
            "The groups have different numbers of rows, so order='rows' does not say which rows "
            "are of one time. Pass a column of times as `order`."
        )
    return pd.Index(pd.Series(units.codes).groupby(units.codes).cumcount())


def _sorted(timeline: Timeline) -> Timeline:
    places, units = timeline.in_time, timeline.units
    if units is not None and units.labels is not None:
        units = replace(units, labels=units.labels[places])
    return Timeline(timeline.times[places], timeline.column, units, places)
