"""Finding the rows of a table from which a shifted and scaled selection was made."""

import numpy as np
import pandas as pd

# A selection's least and greatest values are looked for among this many of the table's. One row in
# ten leaves out so many at an end about once in a thousand times.
_ENDS = 64
# Rounding to single precision moves a value by less than this share of its column's range, unless
# the column lies far from zero.
_TOLERANCE = 2e-6
# Where levels are dense, a value must be nearer still: within this share of their mean gap, over
# this many levels on either side. Otherwise any value would fit.
_OF_A_GAP = 0.01
_AROUND = 4
# A coarse column fits in several ways. This many are kept, for the next columns to decide.
_MOST_READINGS = 16
# Some values of a column are tried one at a time, which rules out most scales at little cost.
_FIRST_TRIED = 8
# Any two values fit any two others, and a few more distinct ones fit by accident.
_FEWEST_ROWS = 8


def unscaled_rows(part: np.ndarray, whole: np.ndarray) -> np.ndarray | None:
    """Return rows of `whole` of which `part` is a linear image, column by column; else None."""
    if len(part) < _FEWEST_ROWS or not (np.isfinite(part).all() and np.isfinite(whole).all()):
        return None
    # Rows that agree in the columns so far have one key. Each reading gives `part` such keys.
    keys = np.zeros(len(whole), dtype=np.int64)
    readings = [np.zeros(len(part), dtype=np.int64)]
    for own, theirs in zip(part.T.astype(float), whole.T.astype(float), strict=True):
        if np.ptp(own) == 0:
            continue
        levels, codes = np.unique(theirs, return_inverse=True)
        keys, known = pd.factorize(keys * len(levels) + codes)
        lookup = pd.Index(known).get_indexer
        placings = _placings(own, levels)
        longer = (lookup(old * len(levels) + new) for old in readings for new in placings)
        readings = [reading for reading in longer if reading.min() >= 0][:_MOST_READINGS]
        if not readings:
            return None
    if len(np.unique(readings[0])) < _FEWEST_ROWS:
        return None
    return whole[np.unique(keys, return_index=True)[1][readings[0]]]


def _placings(column: np.ndarray, levels: np.ndarray) -> list[np.ndarray]:
    """Return a column's positions among sorted levels, for the widest scales at which it fits."""
    values, codes = np.unique(column, return_inverse=True)
    if len(values) > len(levels):
        return []
    along = (values - values[0]) / np.ptp(values)
    lows, highs = (grid.ravel() for grid in np.meshgrid(levels[:_ENDS], levels[-_ENDS:]))
    ends = np.column_stack([lows, highs])[lows < highs]
    ends = np.vstack([ends, ends[:, ::-1]])
    for share in np.quantile(along, np.linspace(0, 1, _FIRST_TRIED + 2)[1:-1], method="nearest"):
        ends = ends[_positions(ends @ [1 - share, share], levels, np.ptp(ends, axis=1)) >= 0]
    widest = ends[np.argsort(-np.ptp(ends, axis=1), kind="stable")[:_MOST_READINGS]]
    found = (
        _positions(start + (stop - start) * along, levels, abs(stop - start))
        for start, stop in widest
    )
    return [positions[codes] for positions in found if positions.min() >= 0]


def _positions(values: np.ndarray, levels: np.ndarray, span: np.ndarray | float) -> np.ndarray:
    """Return the position of each value among sorted levels, or -1 if it is none of them."""
    above = np.clip(np.searchsorted(levels, values), 1, len(levels) - 1)
    nearest = above - (values - levels[above - 1] < levels[above] - values)
    room = levels.take(nearest + _AROUND, mode="clip") - levels.take(nearest - _AROUND, mode="clip")
    tolerance = np.minimum(_TOLERANCE * span, _OF_A_GAP * room / (2 * _AROUND))
    return np.where(np.abs(values - levels[nearest]) <= tolerance, nearest, -1)
