"""Which columns were computed from another, and so cannot stay as they are while it changes."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

# A column with at most so many values may be recoded in any way. Of more, only smooth functions
# show: whatever is recorded once for each subject is some function of all else that is.
_FEW_VALUES = 12
# A column may have been stored in single precision.
_PRECISION = 1e-5
# Fewer unusual rows may line up with anything by chance.
_FEWEST_ROWS = 3
# A recoding shows only if at least this share of the rows repeat a value.
_TIES = 1 / 3
# Noise turns at two of three steps, and a smooth function at fewer than this share.
_TURNS = 0.2
# Products are sought on so many rows, and with so many other columns.
_MOST_ROWS = 2000
_MOST_FACTORS = 200


def derived_from(
    column: pd.Series, others: Mapping[Any, pd.Series], beside: Collection[Any]
) -> list[Any]:
    """Name the `others` that are a function of the column, or such a function times another.

    Those that some class reads `beside` the column are no mere recoding of its many values.
    """
    x = _numbers(column)
    if not others or not np.ptp(x):
        return []
    names = list(others)
    values = np.column_stack([_numbers(own) for own in others.values()])
    is_few = column.dtype.kind not in "iuf" or len(np.unique(x)) <= _FEW_VALUES
    found = np.zeros(len(names), dtype=bool)
    order = np.argsort(x, kind="stable")
    for place, own in enumerate(values.T):
        # A product with an unknown column still shows where it is 0.
        tried = own, 1.0 * (own == 0)
        is_any = is_few or names[place] not in beside
        found[place] = any(_is_function(x[order], z[order], is_any) for z in tried)
    step = -(-len(x) // _MOST_ROWS)
    factors = [_factors(*pair) for pair in zip(others.values(), values[::step].T, strict=True)]
    found |= _are_products(x[::step], values[::step], np.hstack(factors))
    return [name for name, is_derived in zip(names, found, strict=True) if is_derived]


def _numbers(values: pd.Series) -> np.ndarray:
    """Return values or codes, scaled to a range of 1."""
    if values.dtype.kind in "biuf":
        found = np.nan_to_num(values.to_numpy(float, na_value=np.nan), posinf=0, neginf=0)
    else:
        found = pd.factorize(values)[0].astype(float)
    return found / (np.ptp(found) or 1)


def _factors(column: pd.Series, values: np.ndarray) -> np.ndarray:
    """A few labels enter a product as dummies."""
    levels = np.unique(values)
    are_labels = column.dtype.kind not in "biuf" and len(levels) <= _FEW_VALUES
    return 1.0 * (values[:, None] == levels) if are_labels else values[:, None]


def _unusual(values: np.ndarray) -> np.ndarray:
    """Mark all but the commonest value."""
    distinct, counts = np.unique(values, return_counts=True)
    return np.asarray(values != distinct[counts.argmax()])


def _is_function(x: np.ndarray, z: np.ndarray, is_any: bool) -> bool:
    """Whether z follows the sorted x: smoothly, or if `is_any` in whatever way ties can show."""
    steps = np.diff(z)
    moves = np.abs(steps) > _PRECISION
    ties = np.diff(x) == 0
    unusual = _unusual(z)
    if (moves & ties).any() or unusual.sum() < min(_FEWEST_ROWS, _unusual(x).sum()):
        return False
    repeats = np.count_nonzero(ties & unusual[1:])
    if is_any and ties.mean() >= _TIES and repeats >= min(_FEWEST_ROWS, unusual.sum()) - 1:
        return True
    turns = np.count_nonzero(np.diff(np.sign(steps[moves])))
    return bool(unusual.sum() - repeats >= _FEWEST_ROWS and turns <= max(1, _TURNS * moves.sum()))


def _are_products(x: np.ndarray, values: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Mark the columns that are f(x) + g(x) · w for some factor w, and not linear in w alone."""
    levels = np.unique(x)
    basis = np.vander(x - x.mean(), 3)
    if len(levels) <= _FEW_VALUES:
        basis = 1.0 * (x[:, None] == levels)
    elif x.min() > 0:
        basis = np.column_stack([basis, np.log(x), x.min() / x, np.square(x.min() / x)])
    values = values - values.mean(axis=0)
    telling = [np.count_nonzero(_unusual(own)) >= _FEWEST_ROWS for own in values.T]
    found = np.zeros(values.shape[1], dtype=bool)
    if len(x) >= 2 * (basis.shape[1] + _FEWEST_ROWS):
        for w in (factors - factors.mean(axis=0)).T[:_MOST_FACTORS, :, None]:
            rank, inside = _spanned(np.hstack([basis, basis * w]), values)
            if inside.any() and _is_evidence(x, w, rank):
                found |= inside & ~_spanned(w, values)[1]
    return found & telling


def _is_evidence(x: np.ndarray, w: np.ndarray, rank: int) -> bool:
    """A basis as large as the number of distinct rows spans anything. That suits dummies alone."""
    distinct = len(np.unique(np.column_stack([x, w]), axis=0))
    return distinct >= rank + _FEWEST_ROWS or (len(np.unique(w)) == 2 and len(x) >= 4 * rank)


def _spanned(basis: np.ndarray, values: np.ndarray) -> tuple[int, np.ndarray]:
    directions, sizes, _ = np.linalg.svd(basis, full_matrices=False)
    directions = directions[:, sizes > _PRECISION**2 * sizes[0]]
    explained = np.square(directions.T @ values).sum(axis=0)
    return directions.shape[1], explained >= (1 - _PRECISION**2) * np.square(values).sum(axis=0)
