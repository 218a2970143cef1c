"""The rows to come: when they are, and which columns a number of steps implies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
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
# So many of the latest rows rule out most cycles quickly.
_TRIED_ROWS = 100
_PARTS_OF_DATES = ("year", "quarter", "month", "day_of_year", "day", "day_of_week", "hour")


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
        """How far each row lies ahead, from 1.

        A gap is one step if the training rows have had such gaps, as over weekends.
        """
        count, ticks = self.past.count, self.timeline.ticks
        before, gaps = np.diff(ticks[:count]), np.diff(ticks[count - 1 :])
        usual = np.sort(before)[-min(2, len(before))]
        lengths = np.where(gaps <= usual, 1, np.round(gaps / before.mean()).clip(2)).astype(int)
        return np.cumsum(lengths)[self.timeline.steps[len(self.past.times) :] - count]

    def sources(self, backs: Sequence[int], by_calendar: bool) -> np.ndarray:
        """Return rows × `backs` of earlier rows, or −1, as for a series that has been away."""
        timeline, rows = self.timeline, slice(len(self.past.times), None)
        latest = timeline.earlier([1], False, rows)
        is_back = (timeline.steps[rows, None] - timeline.steps[latest] > 1) & (not by_calendar)
        return np.where(is_back, -1, timeline.earlier(backs, by_calendar, rows))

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
    labels = past.units.labels[rows] if past.units and past.units.labels is not None else None
    coming = past.followed_by(times, labels)
    found = {name: _continued(own, coming, past) for name, own in columns.items()}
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


def cycle_of(column: Any, past: Timeline) -> tuple[int, bool, np.ndarray] | None:
    """Return over how many steps, and by which clock, a column has always changed alike, and how.

    A clock has one, and so has a season. A constant has none, since it is not known to stay so.
    """
    values = np.asarray(column)
    is_number = values.dtype.kind in "iuf"
    if not is_number:
        values = pd.factorize(values.ravel())[0].reshape(values.shape)
    values = values.reshape(len(values), -1).astype(float)
    slack = _ROUNDING * np.ptp(values, axis=0)

    def changes(cycle: int, by_calendar: bool, rows: Any) -> np.ndarray | None:
        earlier = past.earlier([cycle], by_calendar, rows)[:, 0]
        found = (values[rows] - values[earlier])[earlier >= 0]
        is_even = len(found) and (np.ptp(found, axis=0) <= slack).all()
        return found.mean(axis=0) if is_even and (is_number or not found.any()) else None

    cycles = range(1, min(_LONGEST_CYCLE, past.count // 2) + 1 if slack.any() else 0)
    for clock in product(cycles, (False, True) if past.has_gaps or past.units else (False,)):
        is_likely = changes(*clock, past.in_time[-_TRIED_ROWS:]) is not None
        if is_likely and (found := changes(*clock, slice(None))) is not None:
            return *clock, found
    return None


def part_of_date(column: Any, past: Timeline) -> str | None:
    """Say which part of the rows' dates a column holds, if it holds one."""
    values = np.asarray(column)
    parts = [own for own in _PARTS_OF_DATES if hasattr(past.times, own)]
    varies = len(pd.unique(values.ravel())) > 1
    return next(
        (x for x in parts if varies and np.array_equal(values, getattr(past.times, x))), None
    )


def _like(column: Any, values: np.ndarray) -> Any:
    return pd.Series(values) if isinstance(column, pd.Series) else values


def _continued(column: Any, coming: Timeline, past: Timeline) -> Any:
    """Take each coming row from a whole number of cycles before it, if the column has a cycle."""
    known = len(past.times)
    if part := part_of_date(column, past):
        return _like(column, np.asarray(getattr(coming.times[known:], part)))
    if (found := cycle_of(column, past)) is None:
        return None
    cycle, by_calendar, change = found
    sources, cycles = np.arange(known, len(coming.times)), np.zeros(len(coming.times) - known)
    for turn in range(1, coming.ticks[-1] // cycle + 1):
        if not (is_open := (sources < 0) | (sources >= known)).any():
            break
        sources[is_open] = coming.earlier(
            [turn * cycle], by_calendar, known + np.flatnonzero(is_open)
        )[:, 0]
        cycles[is_open] = turn
    if ((sources < 0) | (sources >= known)).any():
        return None
    values = Table({0: column}).take(sources)[0]
    gain = np.outer(cycles, change).reshape(np.shape(values))
    return values + gain.astype(np.asarray(column).dtype) if change.any() else values
