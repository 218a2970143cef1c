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
        tried = own, 1.0 * (own == _commonest(own))
        is_any = is_few or names[place] not in beside
        found[place] = any(_is_function(x[order], z[order], is_any) for z in tried)
    step = -(-len(x) // _MOST_ROWS)
    found |= _are_products(x[::step], values[::step], is_few)
    return [name for name, is_derived in zip(names, found, strict=True) if is_derived]


def _numbers(values: pd.Series) -> np.ndarray:
    """Return values or codes, scaled to a range of 1."""
    if values.dtype.kind in "biuf":
        found = np.nan_to_num(values.to_numpy(float, na_value=np.nan), posinf=0, neginf=0)
    else:
        found = pd.factorize(values)[0].astype(float)
    return found / (np.ptp(found) or 1)


def _commonest(values: np.ndarray) -> float:
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()])


def _unusual(values: np.ndarray) -> np.ndarray:
    return values != _commonest(values)


def _is_function(x: np.ndarray, z: np.ndarray, is_any: bool) -> bool:
    """Whether z follows the sorted x: smoothly, or if `is_any` in whatever way ties can show."""
    steps = np.diff(z)
    moves = np.abs(steps) > _PRECISION
    ties = np.diff(x) == 0
    unusual = _unusual(z)
    if (moves & ties).any() or unusual.sum() < min(_FEWEST_ROWS, _unusual(x).sum()):
        return False
    if is_any and np.count_nonzero(ties & unusual[1:]) >= min(_FEWEST_ROWS, unusual.sum() - 1):
        return ties.mean() >= 1 / 3 or _is_smooth(steps[moves])
    return _is_smooth(steps[moves])


def _is_smooth(steps: np.ndarray) -> bool:
    return bool(np.count_nonzero(np.diff(np.sign(steps))) <= max(1, _TURNS * len(steps)))


def _are_products(x: np.ndarray, values: np.ndarray, is_few: bool) -> np.ndarray:
    """Mark the columns that are f(x) + g(x) · w for another column w, and not linear in w alone."""
    levels = np.unique(x)
    centred = x - x.mean()
    basis = np.column_stack([centred**0, centred, centred**2, np.log(x) if x.min() > 0 else x])
    if is_few and len(levels) <= _FEW_VALUES:
        basis = 1.0 * (x[:, None] == levels)
    values = values - values.mean(axis=0)
    telling = [np.count_nonzero(_unusual(own)) >= _FEWEST_ROWS for own in values.T]
    found = np.zeros(values.shape[1], dtype=bool)
    if len(x) >= 2 * _FEWEST_ROWS * basis.shape[1]:
        for w in values.T[:_MOST_FACTORS, :, None]:
            found |= _spanned(np.hstack([basis, basis * w]), values) & ~_spanned(w, values)
    return found & telling


def _spanned(basis: np.ndarray, values: np.ndarray) -> np.ndarray:
    directions, sizes, _ = np.linalg.svd(basis, full_matrices=False)
    directions = directions[:, sizes > _PRECISION**2 * sizes[0]]
    explained = np.square(directions.T @ values).sum(axis=0)
    return explained >= (1 - _PRECISION**2) * np.square(values).sum(axis=0)
