"""Columns that are made of earlier responses. Their values tell, since they match exactly."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from pacbayes_pymc.core.protocols import ClassData, ClassWithData
from pacbayes_pymc.core.provenance import Cause
from pacbayes_pymc.core.series import Feed, Series
from pacbayes_pymc.data import Rows, Table
from pacbayes_pymc.data.dependence.columns import Column
from pacbayes_pymc.data.dependence.levels import holds_means_of
from pacbayes_pymc.data.timeline import Timeline
from pacbayes_pymc.errors import PacBayesError

# A year of days; a longer lag has to be stated. And the widest moving window.
_LONGEST = 371
_WIDEST = 60
# Candidates are sought in so many rows. A match needs so many more than it has coefficients.
_SEARCHED_ROWS = 200
_SPARE_ROWS = 6
# Rows that are all alike but for one or two may match by chance.
_FEWEST_DISTINCT = 3
# As shares of a column's spread: a copy may have been rounded, but a smooth series would pass for a
# window at that tolerance.
_ROUNDED = 1e-3
_SINGLE_PRECISION = 1e-5
_LEAST_RANK_CORRELATION = 0.98
# A lag that the user states may have been mended in some rows.
_LEAST_AGREEMENT = 0.9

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

        A class may take a lag's logarithm, so none is fed below 0 unless a known one has been.
        """
        count = len(known)
        floor = known.min() / 2 if known.min() >= 0 else -np.inf

        def values(responses: np.ndarray, positions: np.ndarray) -> np.ndarray:
            own = sources[positions]
            drawn = np.maximum(responses[:, np.maximum(own - count, 0)], floor)
            return self.value(np.where(own < count, known[np.minimum(own, count - 1)], drawn))

        return Feed(*self.cell, (sources.min(axis=1) >= 0) & (sources.max(axis=1) >= count), values)


def lack_of_density(
    own: ClassWithData, rows: Rows, lags: Mapping[Cell, Lag], series: Series
) -> str | None:
    """Say why a likelihood is no density of these rows. That test takes a lag for a copy."""
    found = own.provenance.density_obstacle(rows)
    is_lag = found and found.cause is Cause.COPIED_RESPONSE and (lags or series.carries_over)
    return None if found is None or is_lag else found.text


def leak_in(lags: Mapping[Cell, Lag], series: Series) -> str | None:
    """Name a column that holds its row's own response, or a later one."""
    for (column, _), lag in lags.items():
        if lag.back < 0 or (lag.back == 0 and column not in series.histories):
            which = "a later response" if lag.back else "the row's own response"
            return (
                f"{column!r} is made from {which} (shift it, so that it holds earlier ones alone)"
            )
    return None


@dataclass(frozen=True, eq=False)
class Inputs:
    """One class's columns, as a user's table names them. Some are `read` by its mean."""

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

    def _cells(self) -> Iterator[Cell]:
        for name in self.read:
            values = np.asarray(self.columns[name])
            if values.dtype.kind in "biuf":
                yield from ((name, place) for place in np.ndindex(values.shape[1:]))

    def _values(self, cell: Cell, rows: np.ndarray) -> np.ndarray:
        which: Any = (rows, *cell[1])
        return np.asarray(self.columns[cell[0]])[which].astype(float)

    def _paired(
        self, backs: Sequence[int], by_calendar: bool, rows: np.ndarray, known: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Mark those of some rows whose sources are all `known`, and return their responses."""
        sources = self.timeline.earlier(backs, by_calendar, rows)
        has = ((sources >= 0) & known[sources]).all(axis=1)
        return has, self.y[sources[has]].astype(float)

    def lags(self, known: np.ndarray) -> dict[Cell, Lag]:
        """Find the lags in the marked rows, and the leaks, which are not `back` at all."""
        timeline = self.timeline
        cells = list(self._cells())
        if not cells or self.y.ndim > 1 or not timeline.has_series:
            return {}
        in_time = timeline.in_time[known[timeline.in_time]]
        # The longest series come last, since only they show a long lag.
        units = timeline.unit_codes[in_time]
        rows = in_time[np.lexsort([units, np.bincount(units)[units]])][-_SEARCHED_ROWS:]
        x = np.column_stack([self._values(own, rows) for own in cells])
        found: dict[Cell, Lag] = {}
        for by_calendar in (False, True) if timeline.has_gaps or timeline.units else (False,):
            for place, backs in self._candidates(x, by_calendar, rows, known):
                cell = cells[place]
                if cell not in found and (lag := self._matched(cell, backs, by_calendar, known)):
                    found[cell] = lag
        return found

    def _candidates(
        self, x: np.ndarray, by_calendar: bool, rows: np.ndarray, known: np.ndarray
    ) -> Iterator[tuple[int, Sequence[int]]]:
        """Yield columns of `x` with steps back: single ones by their ranks, then windows."""
        span = int(np.ptp(self.timeline.steps[known]))
        reach = range(1, min(_LONGEST, span) + 1)
        for back in [0, *reach, *(-own for own in reach[:_WIDEST])]:
            has, y = self._paired([back], by_calendar, rows, known)
            if len(y) > _SPARE_ROWS:
                order = np.column_stack([y, x[has]]).argsort(axis=0, kind="stable")
                ranks = order.argsort(axis=0) - (len(y) - 1) / 2
                products = ranks[:, 0] @ ranks
                near = products[1:] > _LEAST_RANK_CORRELATION * products[0]
                yield from ((int(place), [back]) for place in np.flatnonzero(near))
        width = min(_WIDEST, (span - _SPARE_ROWS) // 2 if not self.timeline.units else span // 2)
        for latest in (0, -(width // 2)) if width > 1 else ():
            backs = np.arange(latest, latest + width)
            has, y = self._paired(backs.tolist(), by_calendar, rows, known)
            if len(y) >= width + _SPARE_ROWS:
                slopes, _, is_exact = _fitted(y, x[has], _SINGLE_PRECISION)
                matters = np.abs(slopes) > _ROUNDED * np.abs(slopes).max(axis=0)
                yield from (
                    (int(j), backs[matters[:, j]].tolist()) for j in np.flatnonzero(is_exact)
                )

    def _matched(
        self, cell: Cell, backs: Sequence[int], by_calendar: bool, known: np.ndarray
    ) -> Lag | None:
        """Return the lag, if the cell is that in all of the known rows that have such sources."""
        rows = np.flatnonzero(known)
        has, y = self._paired(backs, by_calendar, rows, known)
        x = self._values(cell, rows[has])
        if len(x) <= len(backs) + _SPARE_ROWS or np.sum(x != np.median(x)) < _FEWEST_DISTINCT:
            return None
        if len(backs) == 1 and np.array_equal(x, y[:, 0]):
            return Lag(cell, tuple(backs), by_calendar)
        for scales in _PAIRS:
            with np.errstate(all="ignore"):
                ours, theirs = (_SCALES[k][0](own) for k, own in zip(scales, (x, y), strict=True))
            if np.isfinite(ours).all() and np.isfinite(theirs).all():
                slopes, shift, is_exact = _fitted(theirs, ours, _ROUNDED)
                if is_exact:
                    return Lag(cell, tuple(backs), by_calendar, tuple(slopes), float(shift), scales)
        return None

    def group_means(self) -> str | None:
        """Name a column that holds the mean response within groups of rows, later ones too."""
        for name in self.read if self.y.ndim == 1 else ():
            values = np.asarray(self.columns[name])
            if values.dtype.kind == "f" and any(
                own.counts.max() > 1 and holds_means_of(own, self.y.astype(float))
                for own in Column.of(name, values, "predictor")
            ):
                return f"{name!r} is a mean of responses that include its row's own or later ones"
        return None

    def stated(self, column: Any, back: int, found: Mapping[Cell, Lag]) -> Lag:
        """Return the lag that the user has stated, unless the training rows belie it."""
        cell, every = (column, ()), np.ones(len(self.y), dtype=bool)
        if not self.timeline.has_series or self.y.ndim > 1:
            raise PacBayesError(
                "Lags need one response for each series in a step. In a panel, pass `groups`."
            )
        if cell in found and found[cell].back == back:
            return found[cell]
        for by_calendar in (False, True) if np.ndim(self.columns[column]) == 1 else ():
            if lag := self._matched(cell, [back], by_calendar, every):
                return lag
            has, y = self._paired([back], by_calendar, np.arange(len(every)), every)
            if np.isclose(self._values(cell, has), y[:, 0]).sum() >= _LEAST_AGREEMENT * len(y):
                return Lag(cell, (back,), by_calendar)
        truth = "it is not"
        if cell in found:
            truth = f"it is made from those {', '.join(map(str, found[cell].backs))} steps back"
        raise PacBayesError(
            f"lags says that {column!r} is the response {back} steps back, but in the training "
            f"rows {truth}. Leave it out of `lags`."
        )


def _fitted(y: np.ndarray, x: np.ndarray, tolerance: float) -> tuple[Any, Any, Any]:
    """Regress columns on responses. Return the slopes, the shifts, and whether nothing is left."""
    centred, target = y - y.mean(axis=0), x - x.mean(axis=0)
    slopes = np.linalg.lstsq(centred, target)[0]
    is_exact = np.abs(centred @ slopes - target).max(axis=0) < tolerance * x.std(axis=0)
    return slopes, x.mean(axis=0) - y.mean(axis=0) @ slopes, is_exact
