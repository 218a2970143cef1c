"""Columns that are made of earlier responses. Their values tell, since they match exactly."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from pacbayes_pymc.core.series import Feed
from pacbayes_pymc.data.timeline import Timeline

# A year of days; a longer lag has to be stated. And the widest moving window.
_LONGEST = 371
_WIDEST = 60
# Candidates are sought in so many rows. A match needs so many more than it has coefficients.
_SEARCHED_ROWS = 200
_SPARE_ROWS = 6
# A column that changes only once or twice may match by chance.
_FEWEST_CHANGES = 3
# Of each column so many single lags are tried, if they come near.
_CANDIDATES = 4
_LEAST_RANK_CORRELATION = 0.7
# A slope in a window counts from so many standard errors on.
_CLEAR = 4.0
# A copy may be off by this share of its changes, or have been rounded to fewer decimals than this.
_EXACT = 1e-3
_DIGITS = 7
_LEAST_AGREEMENT = 0.9
# A path may leave these quantiles of all paths by their distance. For a normal that is 4.9 sds.
_BULK = np.array([0.05, 0.95])

_Function = Callable[[np.ndarray], np.ndarray]
# Either the column or the response may be on a scale of its own. These go there, and back.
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
    """On their `scales`, the cell is `shift` + `slopes` · the responses `backs` steps earlier.

    A moving average or a difference has several.
    """

    cell: Cell
    backs: tuple[int, ...]
    by_calendar: bool
    slopes: tuple[float, ...] = (1.0,)
    shift: float = 0.0
    scales: tuple[int, int] = (0, 0)

    @property
    def back(self) -> int:
        """How old the latest of those responses is."""
        return min(self.backs)

    def value(self, responses: np.ndarray) -> np.ndarray:
        """Return what the cell holds, given the responses on a last axis."""
        ours, theirs = self.scales
        return _SCALES[ours][1](self.shift + (_SCALES[theirs][0](responses) * self.slopes).sum(-1))

    def feed(self, sources: np.ndarray, known: np.ndarray) -> Feed:
        """Return the feed for rows × backs of positions: in the `known` responses, or beyond them.

        A few paths that run away would decide the mean, so each is held near the others, or within
        what has been seen. Nor is any fed below 0 unless a known one was, for a class's logarithm.
        """
        count = len(known)
        floor = known.min() / 2 if known.min() >= 0 else -np.inf

        def values(responses: np.ndarray, positions: np.ndarray) -> np.ndarray:
            own = sources[positions]
            drawn = responses[:, np.maximum(own - count, 0)]
            low, high = np.sort(drawn, axis=0)[(_BULK * len(drawn)).astype(int)]
            least, most = np.fmin(2 * low - high, known.min()), np.fmax(2 * high - low, known.max())
            drawn = np.maximum(np.clip(drawn, least, most), floor)
            return self.value(np.where(own < count, known[np.minimum(own, count - 1)], drawn))

        return Feed(*self.cell, (sources.min(axis=1) >= 0) & (sources.max(axis=1) >= count), values)


@dataclass(frozen=True, eq=False)
class LagSearch:
    """Compares columns with the responses `y` of the rows that are `known`."""

    y: np.ndarray
    timeline: Timeline
    known: np.ndarray

    @cached_property
    def _rows(self) -> np.ndarray:
        """The known rows, series by series. The longest come last, as only they show a long lag."""
        timeline = self.timeline
        in_time = timeline.in_time[self.known[timeline.in_time]]
        units = timeline.series_codes[in_time]
        return in_time[np.lexsort([units, np.bincount(units)[units]])]

    def _paired(
        self, backs: Sequence[int], by_calendar: bool, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return those of some rows whose sources are all known, and the sources' responses."""
        sources = self.timeline.earlier(backs, by_calendar, rows)
        has = ((sources >= 0) & self.known[sources]).all(axis=1)
        return rows[has], self.y[sources[has]]

    def among(self, cells: Mapping[Cell, np.ndarray]) -> dict[Cell, Lag]:
        """Return the lag of each cell that has one. Of several, take that which fits most rows."""
        timeline, names = self.timeline, list(cells)
        x = np.column_stack(list(cells.values()))
        found: dict[Cell, tuple[int, Lag]] = {}
        for by_calendar in (False, True) if timeline.has_gaps or timeline.units else (False,):
            for place, backs in (*self._singles(x, by_calendar), *self._windows(x, by_calendar)):
                cell = names[place]
                own = self._matched(cell, x[:, place], backs, by_calendar)
                if own and (cell not in found or own[0] > found[cell][0]):
                    found[cell] = own
        return {cell: lag for cell, (_, lag) in found.items()}

    def _singles(self, x: np.ndarray, by_calendar: bool) -> Iterator[tuple[int, list[int]]]:
        """Yield columns with the steps back at which their ranks follow the responses' best."""
        reach = range(1, min(_LONGEST, np.ptp(self.timeline.steps[self.known])) + 1)
        backs = [0, *reach, *(-own for own in reach[:_WIDEST])]
        scores = np.zeros((len(backs), x.shape[1]))
        for place, back in enumerate(backs):
            rows, y = self._paired([back], by_calendar, self._rows[-_SEARCHED_ROWS:])
            if len(y) > _SPARE_ROWS:
                order = np.column_stack([y, x[rows]]).argsort(axis=0, kind="stable")
                ranks = order.argsort(axis=0) - (len(y) - 1) / 2
                products = np.abs(ranks[:, 0] @ ranks)
                scores[place] = products[1:] / products[0]
        for column, own in enumerate(scores.T):
            best = np.argsort(-own, kind="stable")[:_CANDIDATES]
            yield from ((column, [backs[k]]) for k in best if own[k] > _LEAST_RANK_CORRELATION)

    def _windows(self, x: np.ndarray, by_calendar: bool) -> Iterator[tuple[int, list[int]]]:
        """Yield columns with the steps back that a regression on a window of responses needs."""
        span = np.ptp(self.timeline.steps[self.known])
        width = min(_WIDEST, span // 2, (len(self._rows) - _SPARE_ROWS) // 3)
        for latest in (0, -(width // 2)) if width > 1 else ():
            backs = np.arange(latest, latest + width)
            rows, y = self._paired(backs.tolist(), by_calendar, self._rows[-_SEARCHED_ROWS:])
            if len(y) < width + _SPARE_ROWS:
                continue
            slopes, shifts = _regressed(y, x[rows])
            gaps = x[rows] - shifts - y @ slopes
            noise = np.sqrt(np.square(gaps).sum(axis=0) / (len(y) - width - 1))
            leverages = np.linalg.norm(np.linalg.pinv(y - y.mean(axis=0)), axis=1)
            least = np.maximum(_CLEAR * np.outer(leverages, noise), _EXACT * np.abs(slopes).max(0))
            for place, own in enumerate(x[rows].T):
                needed = backs[np.abs(slopes[:, place]) > least[:, place]].tolist()
                if needed and np.abs(gaps[:, place]).max() <= _tolerance(own, min(needed)):
                    yield place, needed

    def _matched(
        self, cell: Cell, values: np.ndarray, backs: list[int], by_calendar: bool
    ) -> tuple[int, Lag] | None:
        """Return the number of rows that a lag is right about, and the lag.

        A few earlier responses may have been revised since. A leak has to be exact.
        """
        rows, y = self._paired(backs, by_calendar, self._rows)
        x = values[rows]
        changes = np.diff(x, prepend=np.nan) != 0
        if len(x) <= len(backs) + _SPARE_ROWS or changes.sum() <= _FEWEST_CHANGES:
            return None
        tolerance = _tolerance(x, min(backs))
        for lag in _fits(Lag(cell, tuple(backs), by_calendar), x, y):
            with np.errstate(all="ignore"):
                agrees = np.abs(lag.value(y) - x) <= tolerance
            share = min(agrees.mean(), agrees[changes].mean())
            if share >= (_LEAST_AGREEMENT if lag.back > 0 else 1):
                return int(agrees.sum()), lag
        return None

    def stated(self, cell: Cell, values: np.ndarray, back: int) -> Lag | None:
        """Return a lag that the user knows of. The rows need only not speak against it."""
        for by_calendar in (False, True):
            if found := self._matched(cell, values, [back], by_calendar):
                return found[1]
            rows, y = self._paired([back], by_calendar, self._rows)
            if np.isclose(values[rows], y[:, 0]).sum() >= _LEAST_AGREEMENT * len(y):
                return Lag(cell, (back,), by_calendar)
        return None


def _fits(plain: Lag, x: np.ndarray, y: np.ndarray) -> Iterator[Lag]:
    """Yield a copy, then a line on each pair of scales, fitted again without the worst rows."""
    if len(plain.backs) == 1:
        yield plain
    for scales in _PAIRS:
        with np.errstate(all="ignore"):
            ours, theirs = (_SCALES[k][0](own) for k, own in zip(scales, (x, y), strict=True))
        if np.isfinite(ours).all() and np.isfinite(theirs).all():
            slopes, shift = _regressed(theirs, ours)
            gaps = np.abs(ours - shift - theirs @ slopes)
            kept = gaps <= np.quantile(gaps, _LEAST_AGREEMENT, method="higher")
            slopes, shift = _regressed(theirs[kept], ours[kept])
            yield replace(plain, slopes=tuple(slopes), shift=float(shift), scales=scales)


def _regressed(y: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the slopes and the shifts of columns on responses."""
    slopes = np.linalg.lstsq(y - y.mean(axis=0), x - x.mean(axis=0))[0]
    return slopes, x.mean(axis=0) - y.mean(axis=0) @ slopes


def _tolerance(x: np.ndarray, back: int) -> float:
    """Allow for rounding to a unit that is small beside the spread of the column's changes.

    So a clock is never a lag. Nor are whole numbers a leak for being a very good predictor.
    """
    changes = np.diff(x).std()
    units = 10.0 ** np.arange(0 if back > 0 else -1, -_DIGITS, -1)
    unit = next((own for own in units if np.allclose(x / own, np.round(x / own), 0, 1e-4)), 0.0)
    return max(_EXACT * changes, unit if unit < changes / 2 else 0.0)
