"""Columns that hold an earlier response. They are known by their values, which match exactly."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.core.protocols import ClassData
from pacbayes_pymc.core.series import Feed
from pacbayes_pymc.data import Table
from pacbayes_pymc.data.timeline import Timeline

# A year of days. A longer lag has to be stated.
_LONGEST = 371
# Candidates are sought in so many rows, and need so many to rule out chance.
_SEARCHED_ROWS = 200
_FEWEST_ROWS = 8
# Rows that are all alike but for one or two may match by chance.
_FEWEST_DISTINCT = 3
# A copy may have been rounded, or kept in single precision: as a share of its spread.
_ROUNDING = 1e-3
_LEAST_RANK_CORRELATION = 0.98

_Function = Callable[[np.ndarray], np.ndarray]
# The column and the response may each be on a scale of its own. These go there, and back.
_SCALES: tuple[tuple[_Function, _Function], ...] = (
    (np.positive, np.positive),
    (np.log, np.exp),
    (np.log1p, np.expm1),
    (np.sqrt, np.square),
)
_PAIRS = [(a, b) for a, b in product(range(len(_SCALES)), repeat=2) if not (a and b)]

# A column, and a place in its rows if it is a matrix.
Cell = tuple[Any, tuple[int, ...]]


@dataclass(frozen=True)
class Lag:
    """On their `scales`, the cell is `shift` + `slope` times the response `back` steps earlier."""

    cell: Cell
    back: int
    by_calendar: bool
    scales: tuple[int, int] = (0, 0)
    shift: float = 0.0
    slope: float = 1.0

    def value(self, responses: np.ndarray) -> np.ndarray:
        """Return what the cell holds after these responses."""
        ours, theirs = self.scales
        return _SCALES[ours][1](self.shift + self.slope * _SCALES[theirs][0](responses))

    def feed(self, sources: np.ndarray, known: np.ndarray) -> Feed:
        """A class may take a lag's logarithm, so none falls below 0 unless a `known` one has."""
        floor = known.min() / 2 if known.min() >= 0 else -np.inf
        return Feed(*self.cell, sources, lambda drawn: self.value(np.maximum(drawn, floor)))


@dataclass(frozen=True, eq=False)
class Inputs:
    """One class's columns, under the names that a user's table has, and those that its mean reads."""

    columns: Mapping[Any, Any]
    read: list[Any]
    y: np.ndarray
    timeline: Timeline

    @classmethod
    def of(cls, data: ClassData, timeline: Timeline) -> "Inputs":
        """Take the rows that have a response."""
        table, read, unnamed = data.regressors([None])
        kept = np.arange(len(data.rows)) if data.kept is None else np.flatnonzero(data.kept)
        matrices = [name for name in table if f"{name}[0]" in unnamed]
        return cls(Table(table).take(kept), [*read, *matrices], data.rows.y, timeline)

    def cells(self) -> Iterator[tuple[Cell, np.ndarray]]:
        """Yield those that are read and hold numbers."""
        for name in self.read:
            values = np.asarray(self.columns[name])
            if values.dtype.kind in "biuf":
                for place in np.ndindex(values.shape[1:]):
                    yield (name, place), values[(slice(None), *place)].astype(float)

    def lags(self, known: np.ndarray) -> dict[Cell, Lag]:
        """Find the lags in the rows that a mask marks. One that is not `back` at all is a leak."""
        cells = dict(self.cells())
        timeline = self.timeline
        if not cells or self.y.ndim > 1:
            return {}
        rows = timeline.in_time[known[timeline.in_time]][-_SEARCHED_ROWS:]
        x = np.column_stack([own[rows] for own in cells.values()])
        reach = min(_LONGEST, timeline.steps[rows].max()) if timeline.has_series else 0
        clocks = (False, True) if timeline.has_gaps or timeline.units else (False,)
        x_ranks, y_ranks = pd.DataFrame(x).rank().to_numpy(), pd.Series(self.y[known]).rank()
        ranks = np.full(len(known), np.nan)
        ranks[known] = y_ranks
        found: dict[Cell, Lag] = {}
        for back, by_calendar in product(
            [0, *range(1, reach + 1), *range(-1, -reach - 1, -1)], clocks
        ):
            sources = timeline.earlier(back, by_calendar, rows) if back else rows
            has = (sources >= 0) & known[sources]
            if has.sum() < _FEWEST_ROWS:
                continue
            is_near = (
                np.abs(_correlations(x_ranks[has], ranks[sources[has]])) > _LEAST_RANK_CORRELATION
            )
            for cell in (own for own, near in zip(cells, is_near, strict=True) if near):
                if cell not in found and (lag := self.matched(cell, back, by_calendar, known)):
                    found[cell] = lag
        return found

    def matched(self, cell: Cell, back: int, by_calendar: bool, known: np.ndarray) -> Lag | None:
        """Return the lag, if the cell is that in all of the marked rows that have a predecessor."""
        sources = self.timeline.earlier(back, by_calendar) if back else np.arange(len(known))
        has = known & (sources >= 0) & known[sources]
        x = np.asarray(self.columns[cell[0]])[(has, *cell[1])].astype(float)
        y = self.y[sources[has]].astype(float)
        if len(y) < _FEWEST_ROWS or np.count_nonzero(y != np.median(y)) < _FEWEST_DISTINCT:
            return None
        if np.array_equal(x, y):
            return Lag(cell, back, by_calendar)
        for scales in _PAIRS:
            with np.errstate(all="ignore"):
                ours, theirs = (_SCALES[k][0](own) for k, own in zip(scales, (x, y), strict=True))
            if np.isfinite(ours + theirs).all() and np.ptp(ours):
                slope = np.cov(ours, theirs)[0, 1] / theirs.var(ddof=1)
                shift = ours.mean() - slope * theirs.mean()
                if np.abs(shift + slope * theirs - ours).max() < _ROUNDING * ours.std():
                    return Lag(cell, back, by_calendar, scales, float(shift), float(slope))
        return None


def _correlations(columns: np.ndarray, y: np.ndarray) -> np.ndarray:
    columns, y = columns - columns.mean(axis=0), y - y.mean()
    with np.errstate(all="ignore"):
        return y @ columns / np.sqrt(y @ y * np.square(columns).sum(axis=0))
