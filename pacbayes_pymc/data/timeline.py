"""The user's word on when each row came about."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.data.groups import Groups
from pacbayes_pymc.errors import PacBayesError, listing

# Months differ in length by less than this factor, and a gap is at least twice the usual step.
_SAME_LENGTH = 1.5
# Two weeks show whether a calendar has weekends.
_STRETCH = 15
# A calendar of which fewer steps have rows is not the table's own.
_LEAST_FILLED = 0.6


def times_in(values: pd.Series, name: Any) -> pd.Index:
    """Return values that can be put in order: numbers, dates, periods or ordered categories."""
    if gaps := int((values.isna() | values.astype(object).isin([np.inf, -np.inf])).sum()):
        raise PacBayesError(
            f"{name!r} is missing or infinite in {gaps} rows, which so have no place in the order. "
            "Fill them in, or remove those rows."
        )
    times = pd.Index(values).rename(None)
    if isinstance(times, pd.CategoricalIndex) and times.ordered:
        return times
    if times.dtype.kind == "O" or not isinstance(times.dtype, np.dtype | pd.DatetimeTZDtype):
        times = pd.Index(times.tolist(), tupleize_cols=False)
    if times.dtype.kind in "iufmM" or isinstance(times, pd.PeriodIndex):
        return times
    try:
        if times.inferred_type == "decimal":
            return times.astype(float)
        is_text = times.inferred_type == "string"
        if is_text or times.inferred_type in ("date", "datetime"):
            zoned = not is_text or times.str.contains(r":\d\d(?:Z|[+-]\d\d:?\d\d)\s*$").any()
            zoned &= times.inferred_type != "date"
            return pd.to_datetime(
                times.str.strip() if is_text else times, format="ISO8601", utc=zoned
            )
    except (ValueError, TypeError):
        pass
    raise PacBayesError(
        f"{name!r} has values such as {listing(times.unique()[:3])}, whose order in time is not "
        "certain. Convert them with pd.to_datetime and its `format`, with pd.PeriodIndex or "
        "pd.to_numeric, or make them an ordered pd.Categorical."
    )


def _frequency(moments: pd.DatetimeIndex) -> Any:
    """Return the sparsest calendar with all these dates, of those that some stretch suggests."""
    starts = np.linspace(0, max(len(moments) - _STRETCH, 0), _STRETCH).astype(int)
    stretches = [moments[own : own + length] for own in starts for length in (_STRETCH, 4)]
    found = {pd.DatetimeIndex(own, freq="infer").freq: None for own in [moments, *stretches]}
    lengths = {}
    for own in filter(None, [*found, *(pd.DateOffset(months=k) for k in (1, 3, 12))]):
        grid = pd.date_range(moments[0], periods=int(len(moments) / _LEAST_FILLED), freq=own)
        if moments.isin(grid).all():
            lengths[own] = grid.get_loc(moments[-1])
    return min(lengths, key=lengths.__getitem__, default=None)


@dataclass(frozen=True, eq=False)
class Timeline:
    """Rows with equal `times` are one step.

    Attributes
    ----------
    column
        The column that holds the times, if they came from one.
    units
        In a panel, whose series each row belongs to.
    places
        Each row's position in the user's table, if that had to be sorted.
    """

    times: pd.Index
    column: Any = None
    units: Groups | None = None
    places: np.ndarray | None = None

    @cached_property
    def moments(self) -> pd.Index:
        """The time of each step."""
        return self.times.unique().sort_values()

    @cached_property
    def steps(self) -> np.ndarray:
        """Each row's step, from 0."""
        return self.moments.get_indexer(self.times)

    @property
    def count(self) -> int:
        """The number of steps."""
        return len(self.moments)

    @cached_property
    def in_time(self) -> np.ndarray:
        """The rows' positions, the earliest first."""
        return np.argsort(self.steps, kind="stable")

    @cached_property
    def starts(self) -> np.ndarray:
        """How many rows come before each step, and last how many there are."""
        return np.append(0, np.cumsum(np.bincount(self.steps)))

    @cached_property
    def unit_codes(self) -> np.ndarray:
        """Each row's unit, numbered from 0."""
        codes = None if self.units is None else self.units.codes
        return np.zeros(len(self.times), dtype=int) if codes is None else codes

    @cached_property
    def ticks(self) -> np.ndarray:
        """Each step's place on the calendar, which counts the gaps too."""
        moments = self.moments
        if isinstance(moments, pd.CategoricalIndex):
            return np.asarray(moments.codes - moments.codes[0], dtype=int)
        lengths = np.diff(moments.asi8 if hasattr(moments, "asi8") else moments).astype(float)
        usual = lengths[lengths < _SAME_LENGTH * lengths.min()].mean()
        return np.append(0, np.cumsum(np.round(lengths / usual).clip(1, 2**31))).astype(int)

    @property
    def has_gaps(self) -> bool:
        """Whether some steps are longer than others."""
        return bool(self.ticks[-1] >= self.count)

    @cached_property
    def _repeats(self) -> np.ndarray:
        """How many rows of its unit and step come before each."""
        return pd.Series(self.steps).groupby([self.unit_codes, self.steps]).cumcount().to_numpy()

    @property
    def has_series(self) -> bool:
        """Whether no unit has two rows in a step."""
        return not self._repeats.any()

    @cached_property
    def series_codes(self) -> np.ndarray:
        """Each row's series. A unit's second rows in their steps are taken for another."""
        return pd.factorize(self.unit_codes * (self._repeats.max() + 1) + self._repeats)[0]

    @cached_property
    def _clocks(self) -> dict[bool, pd.Index]:
        """One number for each row's series and time: by counting its rows, and by the calendar."""
        series = self.series_codes
        counted = pd.Series(self.steps).groupby(series).rank(method="dense").to_numpy(int)
        clocks = {False: counted, True: self.ticks[self.steps]}
        return {key: pd.Index(series * (own.max() + 1) + own) for key, own in clocks.items()}

    def earlier(
        self, backs: Sequence[int], by_calendar: bool, rows: Any = slice(None)
    ) -> np.ndarray:
        """Return some rows × `backs`: the row of its series so many steps earlier, or else −1."""
        clock, series = self._clocks[by_calendar], self.series_codes
        wanted = clock.to_numpy()[rows, None] - np.asarray(backs)
        found = clock.get_indexer(wanted.ravel()).reshape(wanted.shape)
        return np.where(series[found] == series[rows, None], found, -1)

    def next_moments(self, count: int) -> pd.Index:
        """Return the times of the steps to come."""
        moments, ahead = self.moments, np.arange(1, count + 1)
        if isinstance(moments, pd.DatetimeIndex):
            if frequency := _frequency(moments):
                return pd.date_range(moments[-1], periods=count + 1, freq=frequency)[1:]
        elif self.count >= _LEAST_FILLED * self.ticks[-1] and not isinstance(
            moments, pd.CategoricalIndex
        ):
            if isinstance(moments, pd.PeriodIndex):
                length = int(np.diff(moments.asi8).min()) // moments.freq.n
                return pd.PeriodIndex([moments[-1] + length * own for own in ahead.tolist()])
            times = pd.Index(moments[-1] + (moments[-1] - moments[0]) * ahead / self.ticks[-1])
            return times.astype(moments.dtype) if moments.dtype.kind in "iu" else times
        raise PacBayesError(
            "The steps follow no regular calendar, so those to come are not known. Pass the rows "
            "to forecast."
        )

    def followed_by(self, times: pd.Index, labels: pd.Index | None) -> "Timeline":
        """Add rows that must come later. In a panel they have their units' `labels`."""
        ours = self.times
        if getattr(ours, "tz", None) and getattr(times, "tz", None):
            times = times.tz_convert(ours.tz)
        joined = ours.append(times)
        if joined.dtype == object or (joined.dtype.kind == "O" and joined.dtype != ours.dtype):
            raise PacBayesError(
                f"These rows' times are of type {times.dtype}, and the fit's of {ours.dtype}."
            )
        units = self.units
        if units is not None and units.labels is not None:
            units = replace(units, labels=units.labels.append(labels))
        found = Timeline(joined, self.column, units)
        if early := int(
            (found.steps[len(self.times) :] <= found.steps[: len(self.times)].max()).sum()
        ):
            raise PacBayesError(
                f"{early} of these rows do not come after the fit's last step, which is "
                f"{self.moments[-1]}. Pass later rows alone; fit.predict takes any."
            )
        return found
