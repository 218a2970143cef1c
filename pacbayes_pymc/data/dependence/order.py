"""Whether neighbouring rows are alike, by more than sorting an independent sample explains."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy

from pacbayes_pymc.data.dependence.columns import MANY_LEVELS, SMOOTH, Column, autocorrelation

# Neighbours are alike if their correlation is this many standard errors above 0, and is so large.
_CLEAR = 3.1
_HARMLESS = 0.2
# A curve in the sort key is a parabola within each stretch, which has this many times √n rows. A
# key that no class reads may number groups, so a stretch has two of those for each coefficient.
_STRETCH = 1.5
_COEFFICIENTS = 3
# What is left of ranks after a curve is mere rounding, below this share of their range.
_ROUNDING = 0.01
# A key that a table has lost is taken to have so many values, in equal runs of rows.
_PLACES = 20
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


def of_residuals(residuals: np.ndarray, columns: list[Column]) -> Neighbours:
    """Return the clearest finding in the table's order, along a panel's units, and by date."""
    ranks = scipy.stats.rankdata(residuals)
    blocks, keys = _sorting(columns)
    clock = next((own for own in keys if own.is_clock), None)
    # Within blocks, a predictor's own curve may differ from block to block.
    has_curves = blocks.any() and any(own.role != "unread" for own in keys)
    curved = [own for own in keys if own.kind != "label" and (has_curves or clock is None)]
    left = _less_curves(ranks, blocks, curved[0]) if curved else _less_means(ranks, blocks)
    found = [_neighbours(left, columns, clock)]
    for column, order in _other_orders(columns):
        own = _neighbours(ranks[order], [x.take(order) for x in columns], column)
        found.append(replace(own, reordered=True))
    return max(found, key=lambda own: own.correlation - own.limit)


def of_series(response: np.ndarray, columns: list[Column]) -> Neighbours | None:
    """Return a likeness of neighbouring responses that no sorting explains, if there is one.

    A table may have been sorted by a key that it no longer has, so a slow drift is no sign.
    """
    read = [own for own in columns if own.role in ("predictor", "factor")]
    blocks, keys = _sorting(columns)
    if not read or any(own.role != "unread" or not own.is_clock for own in keys):
        return None
    left = scipy.stats.rankdata(response)
    for factor in (own for own in read if own.role == "factor"):
        left = _less_means(left, factor.codes)
    place = np.arange(len(left)) * _PLACES // len(left)
    left = _less_curves(left, blocks, Column("place", place, "number", "unread"))
    # Replicates of one setting of the predictors are alike, though independent.
    moves = np.append(True, np.diff([own.numbers for own in read]).any(axis=0))
    found = _neighbours(left[moves], [own.take(moves) for own in columns], next(iter(keys), None))
    return found if found.are_alike else None


def _neighbours(left: np.ndarray, columns: list[Column], clock: Column | None) -> Neighbours:
    """Correlate what is `left` of ranks."""
    limit = limit_for(len(left))
    found = autocorrelation(left) if left.std() > _ROUNDING * len(left) else 0.0
    cause = _explaining(left, found, columns) if found > limit else None
    return Neighbours(found, limit, clock, cause)


def _sorting(columns: list[Column]) -> tuple[np.ndarray, list[Column]]:
    """Return the blocks of the coarse sort keys, and the fine columns that are sorted in each."""
    blocks = np.zeros(len(columns[0].numbers), dtype=int)
    while True:
        keys = [own for own in columns if not own.numbers_rows and _is_sorted(own, blocks)]
        coarse = [own for own in keys if _is_coarse(own)]
        # Beside a clock that runs through the whole table, a coarse key only marks eras.
        if not coarse or (not blocks.any() and any(own.is_clock for own in keys)):
            return blocks, sorted(keys, key=lambda own: (own.role != "response", -own.levels))
        changes = np.diff([blocks, *(own.numbers for own in coarse)]).any(axis=0)
        blocks = np.append(0, np.cumsum(changes))


def _is_coarse(column: Column) -> bool:
    return column.levels < MANY_LEVELS or column.role == "factor"


def _is_sorted(column: Column, blocks: np.ndarray) -> bool:
    """Whether a column changes within blocks, and there only rises or only falls."""
    inner = np.diff(blocks) == 0
    steps = np.diff(column.numbers)[inner]
    if not steps.any() or len(steps) < MANY_LEVELS:
        return False
    if column.kind == "label" or _is_coarse(column):
        visits = blocks[-1] + 1 + np.count_nonzero(steps)
        return bool(visits == len(pd.unique(blocks * column.levels + column.codes)))
    return bool((steps >= 0).all() or (steps <= 0).all())


def _less_means(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return values - (np.bincount(codes, values) / np.bincount(codes))[codes]


def _less_curves(values: np.ndarray, blocks: np.ndarray, key: Column) -> np.ndarray:
    left = np.empty(len(values))
    fewest_values = _COEFFICIENTS * (2 if key.role == "unread" else 1)
    for block in np.split(np.arange(len(values)), np.flatnonzero(np.diff(blocks)) + 1):
        starts = np.flatnonzero(np.diff(key.codes[block], prepend=-1))
        count = min(len(block) / (_STRETCH * math.sqrt(len(values))), len(starts) / fewest_values)
        cuts = [own[0] for own in np.array_split(starts, max(1, round(count)))[1:]]
        for rows in np.split(block, cuts):
            place = key.codes[rows] - key.codes[rows].mean()
            powers = np.vander(place, _COEFFICIENTS)
            left[rows] = values[rows] - powers @ np.linalg.lstsq(powers, values[rows])[0]
    return left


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
