"""The rows to come: when they are, and which columns a number of steps implies."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.data import Table
from pacbayes_pymc.data.groups import Groups
from pacbayes_pymc.data.timeline import Timeline
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.forecasting.reading import times_of

# A year of days.
_LONGEST_CYCLE = 371
# Of a column's range. A time in fractions of a year has been rounded.
_ROUNDING = 1e-6


@dataclass(frozen=True, eq=False)
class Coming:
    """Rows that follow the training rows, in the order of time.

    Attributes
    ----------
    index, places
        The labels of the rows as they were given, and where each of these rows stood among them.
    timeline
        That of the training rows, followed by these.
    is_dated
        Whether the rows have said when they are. Otherwise they follow at once, in their order.
    """

    columns: dict[Any, Any]
    index: pd.Index
    places: np.ndarray
    timeline: Timeline
    past: Timeline
    is_dated: bool

    @classmethod
    def of(cls, data: Any, past: Timeline, is_indexed: bool) -> "Coming":
        """Read the user's rows. If the training rows' index held their times, so may theirs."""
        table = Table(data)
        index = table.index(table.names)
        labels = _units(table, index, past)
        order = past.column if past.column in [*table.names, *filter(None, index.names)] else None
        if order is None and is_indexed and index.dtype == past.times.dtype:
            order = index
        if order is None:
            counted = pd.Series(0, range(len(index)))
            counted = counted.groupby(np.zeros(len(index)) if labels is None else labels.values)
            if labels is None and past.count < len(past.times):
                raise PacBayesError(
                    "The fit has several rows in a step, so these need their times: fit with a "
                    "column's name as `order`, and give them that column."
                )
            past = Timeline(pd.Index(past.ticks[past.steps]), units=past.units)
            times = pd.Index(past.times.max() + 1 + counted.cumcount())
        else:
            times = times_of(order, table, index)
        places = np.asarray(times.argsort(kind="stable"))
        timeline = past.followed_by(times[places], None if labels is None else labels[places])
        return cls(table.take(places), index, places, timeline, past, order is not None)

    @cached_property
    def steps(self) -> np.ndarray:
        """How far each row lies ahead, from 1. On a calendar without gaps, skipped steps count."""
        timeline, count = self.timeline, self.past.count
        clock = np.arange(timeline.count) if self.past.has_gaps else timeline.ticks
        return clock[timeline.steps[len(self.past.times) :]] - clock[count - 1]

    @property
    def skipped(self) -> int:
        """The number of steps up to the last that have no row."""
        return int(self.steps[-1]) - len(np.unique(self.steps))

    def require_every_step(self, why: str) -> None:
        """Refuse rows that skip some."""
        if self.skipped:
            raise PacBayesError(
                f"{why}, but these rows skip {self.skipped} steps. Pass a row for every step after "
                f"{self.past.moments[-1]}."
            )


def _units(table: Table, index: pd.Index, past: Timeline) -> pd.Index | None:
    if past.units is None:
        return None
    if past.units.column is None:
        raise PacBayesError(
            "Rows to come must say which series they are of. Fit with a column's name as `groups`."
        )
    found = Groups.read(past.units.column, table, index)
    assert found is not None
    assert past.units.labels is not None
    known = past.units.labels.unique()
    return pd.Index(
        Table({0: found.labels}).spelled_as(0, known), dtype=object, tupleize_cols=False
    )


def rows_for(count: int, columns: Mapping[Any, Any], past: Timeline) -> dict[Any, Any]:
    """Return so many steps of each series in the last step, with the columns that go on plainly."""
    if not past.has_series:
        raise PacBayesError(
            "The fit has several rows in a step, so a number of steps does not say which rows to "
            "forecast. Pass the rows."
        )
    last = past.in_time[past.starts[-2] :]
    steps, rows = np.repeat(np.arange(1, count + 1), len(last)), np.tile(last, count)
    times = past.next_moments(count)[steps - 1]
    found = {name: _continued(own, past, rows, steps) for name, own in columns.items()}
    found = {name: own for name, own in found.items() if own is not None}
    if past.column is not None and past.column not in found:
        found[past.column] = pd.Series(times)
    index = times.rename(past.column)
    if past.units is not None and past.units.labels is not None:
        index = pd.MultiIndex.from_arrays(
            [index, past.units.labels[rows].rename(past.units.column)]
        )
        found.setdefault(past.units.column, pd.Series(past.units.labels[rows]))
    labelled = {x: own.set_axis(index) for x, own in found.items() if hasattr(own, "set_axis")}
    return found | (labelled or {None: pd.Series(steps, index)})


def _continued(column: Any, past: Timeline, rows: np.ndarray, steps: np.ndarray) -> Any:
    """Continue a column that has changed alike over every cycle, as clocks and seasons do.

    One that was constant is not known to stay so, unless it tells the series of a panel apart.
    """
    values = np.asarray(column)
    is_number = values.dtype.kind in "iuf"
    if not is_number:
        values = pd.factorize(values.ravel())[0].reshape(values.shape)
    values = values.reshape(len(values), -1).astype(float)
    slack = _ROUNDING * np.ptp(values, axis=0)
    for cycle in range(1, min(_LONGEST_CYCLE, past.count // 2) + 1 if slack.any() else 0):
        earlier = past.earlier([cycle], by_calendar=False)[:, 0]
        changes = (values - values[earlier])[earlier >= 0]
        if not len(changes) or not (np.ptp(changes, axis=0) <= slack).all():
            continue
        cycles = -(-steps // cycle)
        sources = rows.copy()
        for back in np.unique(cycles * cycle - steps):
            own = cycles * cycle - steps == back
            sources[own] = past.earlier([back], False, rows[own])[:, 0]
        if (sources < 0).any() or (changes.any() and not is_number):
            return None
        found = Table({0: column}).take(sources)[0]
        if changes.any():
            gain = np.outer(cycles, changes.mean(axis=0)).reshape(np.shape(found))
            found = found + (gain if np.asarray(column).dtype.kind == "f" else gain.astype(int))
        return found
    return None
