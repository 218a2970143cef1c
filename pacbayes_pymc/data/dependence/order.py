"""Whether neighbouring rows are alike, by more than sorting an independent sample explains."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy

from pacbayes_pymc.data.dependence.columns import SMOOTH, Column, autocorrelation
from pacbayes_pymc.data.dependence.sorting import Sorting, less_means

# Neighbours are alike if their correlation is this many standard errors above 0, and is so large.
_CLEAR = 3.1
_HARMLESS = 0.25
# Seasons repeat after so many rows.
_SEASONS = (4, 7, 12)
# Each further sign is another chance of a false alarm, so its limit is this many times as high.
_CLEARER = 1.4
# What is left of ranks after a curve is mere rounding, below this share of their range.
_ROUNDING = 0.01
# If a larger share of the responses are equal, the few others would decide their correlation.
_COMMONEST = 0.8
# So many parabolas follow a slow drift.
_DRIFT_PIECES = 3
# A column explains the correlation if its levels hold this part of the variance that would.
_EXPLAINED = 0.4


@dataclass(frozen=True)
class Neighbours:
    """How alike neighbouring rows are, in the table's order, or if `reordered` along a clock."""

    correlation: float
    limit: float
    along: Column | None = None
    explained_by: Column | None = None
    reordered: bool = False

    @property
    def are_alike(self) -> bool:
        """Whether the rows plainly depend on each other."""
        return self.correlation > self.limit


def limit_for(rows: int) -> float:
    """Return the largest correlation that is harmless, or may be chance."""
    return max(_HARMLESS, _CLEAR / math.sqrt(max(rows, 1)))


def of_residuals(residuals: np.ndarray, columns: list[Column], sorting: Sorting) -> Neighbours:
    """Return the clearest finding in the table's order, along a panel's units, and by date.

    In the table's order, the residuals' sizes and the rows a season apart count too.
    """
    ranks, sizes = scipy.stats.rankdata([residuals, np.abs(residuals)], axis=1)
    left = sorting.remainder(ranks)
    found = [_neighbours(left, columns, sorting.clock)]
    for column, order in _other_orders(columns):
        own = _neighbours(ranks[order], [x.take(order) for x in columns], column)
        found.append(replace(own, reordered=True))
    clearest = max(found, key=lambda own: own.correlation - own.limit)
    # A sorted sample's residuals change their sign once, and their sizes then follow no parabola.
    if clearest.are_alike or (sorting.keys and sorting.clock is None):
        return clearest
    trials = [(sorting.remainder(sizes), 1), *((left, lag) for lag in _SEASONS)]
    further = (_neighbours(own, columns, sorting.clock, lag, _CLEARER) for own, lag in trials)
    return next((own for own in further if own.are_alike), clearest)


def of_series(response: np.ndarray, columns: list[Column], sorting: Sorting) -> Neighbours | None:
    """Return a likeness of neighbouring responses that no sorting explains, if there is one.

    A table may have been sorted by a key that it no longer has, so a slow drift is no sign.
    """
    read = [own for own in columns if own.role in ("predictor", "factor")]
    if not read or any(own.role != "unread" or not own.is_clock for own in sorting.keys):
        return None
    if columns[0].counts.max() > _COMMONEST * len(response):
        return None
    left = scipy.stats.rankdata(response)
    for factor in (own for own in read if own.role == "factor"):
        left = less_means(left, factor.codes)
    place = Column("place", np.arange(len(left)), "number", "unread")
    left = sorting.less_curves(left, place, _DRIFT_PIECES)
    # Replicates of one setting of the predictors are alike, though independent.
    moves = np.append(True, np.diff([own.numbers for own in read]).any(axis=0))
    moving = [own.take(moves) for own in columns]
    found = _neighbours(left[moves], moving, sorting.clock, caution=_CLEARER)
    return found if found.are_alike else None


def _neighbours(
    left: np.ndarray, columns: list[Column], clock: Column | None, lag: int = 1, caution: float = 1
) -> Neighbours:
    """Correlate what is `left` of ranks."""
    limit = caution * limit_for(len(left) - lag + 1)
    found = autocorrelation(left, lag) if left.std() > _ROUNDING * len(left) else 0.0
    cause = _explaining(left, found, columns) if found > limit else None
    return Neighbours(found, limit, clock, cause)


def _explaining(values: np.ndarray, found: float, columns: list[Column]) -> Column | None:
    """Return the column whose runs of rows share most, and do not follow each other as eras do."""
    shares = {}
    for column in columns:
        starts = np.flatnonzero(np.diff(column.codes, prepend=-1))
        if column.role != "response" and 2 < len(starts) <= min(len(values) / 2, 2 * column.levels):
            runs = column.means(values)[column.codes[starts]]
            if column.kind == "label" or autocorrelation(runs) < SMOOTH:
                shares[column] = column.own_share(values)
    best = max(shares, key=lambda own: (round(shares[own], 2), own.role == "unread"), default=None)
    return best if best is not None and shares[best] > _EXPLAINED * found else None


def _other_orders(columns: list[Column]) -> Iterator[tuple[Column, np.ndarray]]:
    for column in (own for own in columns if own.is_clock and not own.numbers_rows):
        steps = np.diff(column.numbers)
        if (steps >= 0).all() or (steps <= 0).all():
            if column.counts.min() > 1:  # a panel that lists its units anew at each time
                unit = pd.Series(column.codes).groupby(column.codes).cumcount()
                yield column, np.argsort(unit.to_numpy(), kind="stable")
        elif column.kind == "date":
            chance = np.random.default_rng(0).random(len(column.codes))
            yield column, np.lexsort([chance, column.codes])
