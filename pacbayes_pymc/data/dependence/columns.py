"""A table's columns, as far as they tell how its rows came about."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.data import text

# A column with fewer values is a trait, such as a species. With more, it may name groups or times.
MANY_LEVELS = 8
# Levels' means with a higher autocorrelation follow a curve, and are no effects of groups.
SMOOTH = 0.6
# Months differ in length by a tenth, and a clock may skip some of its ticks, such as weekends.
_STEP_TOLERANCE = 0.12
_REGULAR_SHARE = 0.65
# Of a random third of a clock's ticks, a larger share than this are one step apart.
_SHORTEST_SHARE = 0.25
# A column that lacks a larger share of its values tells nothing.
_MOST_GAPS = 0.2
# So many values of a text column show whether it holds dates.
_PROBED = 20


@dataclass(frozen=True, eq=False)
class Column:
    """One value for each row.

    Attributes
    ----------
    numbers
        The values, or for labels their numbers in the order of appearance.
    kind
        ``"number"``, ``"date"`` or ``"label"``.
    role
        ``"response"``, ``"predictor"``, ``"factor"`` if each level has parameters, or ``"unread"``.
    """

    name: Any
    numbers: np.ndarray
    kind: str
    role: str

    @classmethod
    def of(cls, name: Any, values: Any, role: str) -> Iterator["Column"]:
        """Yield the columns of a vector or a matrix. A gap takes the value of a neighbour."""
        if getattr(getattr(values, "dtype", None), "names", None):  # records hold no one value
            return
        if np.ndim(values) > 1:
            for column in np.asarray(values).reshape(len(values), -1).T:
                yield from cls.of(name, column, role)
            return
        series = pd.Series(values)
        if (gaps := series.isna().mean()) > _MOST_GAPS:
            return
        if series.dtype.kind in "biuf" and role != "factor":
            numbers, kind = series.to_numpy(float, na_value=np.nan), "number"
        elif role != "factor" and (dates := _as_dates(series)) is not None:
            dates = dates.dt.as_unit("ms")
            numbers, kind = (dates - dates.min()).dt.total_seconds().to_numpy(), "date"
        else:
            numbers, kind = pd.factorize(_words(series))[0].astype(float), "label"
        if gaps or kind == "date":
            numbers = pd.Series(numbers).ffill().bfill().to_numpy()
        if np.isfinite(numbers).all():
            yield cls(name, numbers, kind, role)

    def take(self, which: np.ndarray) -> "Column":
        """Select rows."""
        return replace(self, numbers=self.numbers[which])

    @cached_property
    def codes(self) -> np.ndarray:
        """Each value's place among the distinct ones."""
        return np.unique(self.numbers, return_inverse=True)[1]

    @cached_property
    def counts(self) -> np.ndarray:
        """How often each of those occurs."""
        return np.bincount(self.codes)

    @property
    def levels(self) -> int:
        """Their number."""
        return len(self.counts)

    @cached_property
    def is_clock(self) -> bool:
        """Whether it holds dates, or rises in equal steps that each come equally often."""
        if self.kind == "label" or self.role == "response" or self.levels < MANY_LEVELS:
            return False
        equally_often = np.mean(self.counts == np.bincount(self.counts).argmax()) > _REGULAR_SHARE
        return self.kind == "date" or (self.has_equal_steps and bool(equally_often))

    @property
    def has_equal_steps(self) -> bool:
        """Whether most of its distinct values are equally far apart."""
        steps = np.diff(np.unique(self.numbers))
        gaps = np.abs(steps - np.median(steps))
        return bool(np.mean(gaps <= _STEP_TOLERANCE * np.median(steps)) > _REGULAR_SHARE)

    @property
    def has_ticks(self) -> bool:
        """Whether it is a clock, or a random part of one: distinct multiples of a fair step."""
        if self.is_clock or self.kind != "number" or self.role == "response":
            return self.is_clock
        steps = np.diff(np.sort(self.numbers))
        if self.levels < max(MANY_LEVELS, len(self.numbers)):
            return False
        return bool(np.mean(steps <= (1 + _STEP_TOLERANCE) * steps.min()) > _SHORTEST_SHARE)

    @property
    def numbers_rows(self) -> bool:
        """Whether it only counts the rows, and so says nothing of why they are in this order."""
        is_distinct = self.role == "unread" and self.levels == len(self.numbers)
        if not is_distinct or self.kind != "number":
            return is_distinct and self.kind == "label"
        return not (self.numbers % 1).any() and self.numbers.min() <= self.levels

    @property
    def signature(self) -> tuple[str, bool, bytes]:
        """What a column shares with its copies, in any units."""
        return self.kind, self.is_clock, self.codes.tobytes()

    def means(self, values: np.ndarray) -> np.ndarray:
        """Return the mean of some values in each level."""
        return np.bincount(self.codes, values) / self.counts

    def share(self, values: np.ndarray) -> float:
        """Return the share of some values' variance that lies between the levels."""
        return float(self.means(values)[self.codes].var() / (values.var() or np.inf))

    def own_share(self, values: np.ndarray) -> float:
        """Return that share, less what chance gives to so many levels."""
        return 1 - (1 - self.share(values)) * (len(values) - 1) / (len(values) - self.levels)


def _words(series: pd.Series) -> pd.Series:
    return pd.Series(list(map(str, series)), dtype=object)


def _as_dates(series: pd.Series) -> pd.Series | None:
    if isinstance(series.dtype, pd.PeriodDtype):
        return series.dt.start_time
    if series.dtype.kind == "M":
        return pd.to_datetime(series, utc=True)
    if not text.mostly_dates(_words(series.iloc[:_PROBED]).tolist()):
        return None
    return pd.to_datetime(_words(series), errors="coerce", format="mixed", utc=True)


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return that of two arrays; 0 if one is constant or empty."""
    first, second = (own - own.sum() / max(len(own), 1) for own in (first, second))
    return float(first @ second / (np.sqrt((first @ first) * (second @ second)) or 1.0))


def autocorrelation(values: np.ndarray, lag: int = 1) -> float:
    """Return the correlation of values that are so far apart."""
    return correlation(values[lag:], values[:-lag])
