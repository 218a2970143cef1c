"""Recognising a column in another array, though it was shifted, scaled, reordered or cut."""

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from pacbayes_pymc.data.overlap.fingerprint import Fingerprint, in_single_precision
from pacbayes_pymc.data.overlap.patterns import log_chance_of_sequence
from pacbayes_pymc.data.overlap.repeats import FALSE_ALARMS, copies_among
from pacbayes_pymc.data.rows import Rows

# Many arrays are compared in one model, so each match must be this unlikely by chance.
_BY_CHANCE = 1e-6
# How far below 1 a copy's correlation may be. A copy in single precision stays above that.
_ROUNDING = 1e-10
# The same for a whole column in its own order, which may have been cut to three decimals.
_ROUNDED_OFF = 1e-7
# What users do to a response before they model it, and the reverse.
_TRANSFORMS = (np.log, np.log1p, np.sqrt, np.exp, np.expm1, np.square)
# The values that a transform may leave as they are, as a square does 0 and 1.
_FIXED_POINTS = 2
# A lagged or partial copy is looked for by this many of its values, among this many rows.
_SNIPPET = 48
_MOST_ROWS = 5000
# A short column's snippet is this share of it, which leaves room to slide.
_OVERLAP = 0.75
# A lag within groups has a few values that were filled in, and this share from the original.
_MOSTLY = 0.8
# The decimals to which steps are compared, as a share of the range. Single precision keeps these.
_STEP_DECIMALS = 6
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


def holds_copy(columns: np.ndarray, original: np.ndarray) -> bool:
    """Whether any of columns × rows is the original, or part of it, in any scale."""
    if _is_among(columns, original):
        return True
    columns = columns[:, :_MOST_ROWS]
    original = original[:_MOST_ROWS]
    if columns.shape[1] == len(original) and _is_distinctive(original, FALSE_ALARMS / len(columns)):
        with np.errstate(all="ignore"):
            forms = [original, *(transform(original) for transform in _TRANSFORMS)]
        is_copy = any(are_linear_in(columns, form, _ROUNDED_OFF).any() for form in forms)
        if is_copy or _spells_labels(columns, original):
            return True
    return _overlaps(columns, original)


def gives_away(columns: np.ndarray, response: np.ndarray) -> bool:
    """Whether any of some predictors × rows is the response throughout, or that of other rows.

    A predictor may well equal its own row's response most of the time, as an asking price does.
    """
    equal = in_single_precision(columns) == in_single_precision(response)
    is_close = np.array([_is_most(same, response) for same in equal], dtype=bool)
    others = columns[~is_close]
    if len(others) and (holds_copy(others, response) or holds_reordered(others, response)):
        return True
    return any(
        _is_among(column[None, ~same], response)
        or _overlaps(column[None, :_MOST_ROWS], response[:_MOST_ROWS], least_lag=1)
        for column, same in zip(columns[is_close], equal[is_close], strict=True)
    )


def _is_most(equal: np.ndarray, response: np.ndarray) -> bool:
    """Whether most rows are marked but not all, and not just those that rescaling leaves alone."""
    return bool(1 / 2 < equal.mean() < 1 and len(np.unique(response[equal])) > _FIXED_POINTS)


def holds_reordered(columns: np.ndarray, original: np.ndarray) -> bool:
    """Whether any of columns × rows has the original's values in any order and scale."""
    if columns.shape[1] != len(original) or not _is_fine(original):
        return False
    ordered = np.sort(original)
    if not _is_irregular(ordered):  # all ranks are alike once sorted
        return False
    own = np.sort(columns, axis=1)
    return bool(are_linear_in(np.vstack([own, own[:, ::-1]]), ordered).any())


def holds_rows_of(matrix: np.ndarray, original: np.ndarray) -> bool:
    """Whether a matrix shares whole rows with another beyond chance, in any scale of a column."""
    if original.ndim != 2 or matrix.ndim != 2:
        return False
    return any(
        _share_rows(own, original) or _is_scaled_part(own, original)
        for own in (matrix, matrix.T)
        if own.shape[1] == original.shape[1]
    )


def holds_scaled_part(columns: np.ndarray, original: np.ndarray) -> bool:
    """Whether any of columns × rows has some of a fine column's values, in any order and scale."""
    return _is_fine(original) and any(
        _is_scaled_part(column[:, None], original[:, None]) for column in columns
    )


def _is_scaled_part(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether the shorter matrix has only rows of the longer, once each column is rescaled."""
    part, whole = sorted((first, second), key=len)
    restored = _unscaled_rows(part, whole)
    return restored is not None and _share_rows(restored, whole)


def _is_among(columns: np.ndarray, original: np.ndarray) -> bool:
    """Whether a column's values were picked from the original, or the other way round."""
    if not _is_fine(original):
        return False
    columns = in_single_precision(columns)
    original = in_single_precision(original)
    found = np.isin(columns, original).sum(axis=1)
    suspects = columns[found >= _MOSTLY * min(columns.shape[1], len(original))]
    return any(_share_rows(column[:, None], original[:, None]) for column in suspects)


def _share_rows(first: np.ndarray, second: np.ndarray) -> bool:
    ours, theirs = (
        Fingerprint.of(Rows({"x": own[:, 1:]}, own[:, 0], pd.RangeIndex(len(own))))
        for own in (first, second)
    )
    return bool(copies_among(ours, [theirs], _BY_CHANCE).any())


def _is_fine(column: np.ndarray) -> bool:
    """Whether most values differ, so that their order alone identifies the column."""
    return len(np.unique(column)) > len(column) / 2


def _is_distinctive(column: np.ndarray, level: float = _BY_CHANCE) -> bool:
    """Whether another column of such values would hardly ever be the same by chance."""
    return bool(log_chance_of_sequence(column) < np.log(level))


def _unit(columns: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        centred = columns - columns.mean(axis=-1, keepdims=True)
        centred[np.ptp(columns, axis=-1) == 0] = 0
        return np.nan_to_num(centred / np.linalg.norm(centred, axis=-1, keepdims=True))


def are_linear_in(
    columns: np.ndarray, original: np.ndarray, slack: float = _ROUNDING
) -> np.ndarray:
    """Mark which of columns × rows differ from the original by a shift and a factor alone."""
    return np.abs(_unit(columns) @ _unit(original[None])[0]) > 1 - slack


def _spells_labels(columns: np.ndarray, original: np.ndarray) -> bool:
    """Whether the columns hold an indicator for each value of the original, or all but one."""
    labels = np.unique(original)
    if not 2 < len(labels) <= len(columns) + 1:
        return False
    spelled = sum(are_linear_in(columns, 1.0 * (original == label)).any() for label in labels)
    return bool(spelled >= len(labels) - 1)


def _overlaps(columns: np.ndarray, original: np.ndarray, least_lag: int = 0) -> bool:
    """Whether a column, slid along the original, is linear in it wherever the two overlap."""
    length = min(_SNIPPET, int(_OVERLAP * min(columns.shape[1], len(original))))
    if length < 2:
        return False
    start = (columns.shape[1] - length) // 2
    snippets = _unit(columns[:, start : start + length])
    likeness = np.abs(snippets @ _unit(sliding_window_view(original, length)).T)
    for place in np.flatnonzero(likeness.max(axis=1) > 1 - _ROUNDING):
        lag = int(likeness[place].argmax()) - start
        ours = columns[place, max(0, -lag) : len(original) - lag]
        theirs = original[max(0, lag) :][: len(ours)]
        if abs(lag) >= least_lag and _is_irregular(theirs) and are_linear_in(ours[None], theirs)[0]:
            return True
    return False


def _is_irregular(column: np.ndarray) -> bool:
    """A trend, a grid or sorted labels fit many others, which says nothing of their source."""
    steps = np.round(np.diff(column) / np.ptp(column), _STEP_DECIMALS)
    return _is_distinctive(steps) and _is_distinctive(column) and len(np.unique(steps)) > 2


def _unscaled_rows(part: np.ndarray, whole: np.ndarray) -> np.ndarray | None:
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
