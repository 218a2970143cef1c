"""Single values that would pass every check of a `Table`, which takes far longer than a step."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

_TYPES = frozenset([bool, int, float, *(np.dtype(code).type for code in "?bhilqBHILQefd")])
_IMMUTABLE = _TYPES | {str, np.str_}
# NumPy takes a larger whole number for an object. Products of smaller ones stay finite.
_LARGEST = 2.0**63


def are_plain(values: Sequence[Any]) -> bool:
    """Whether all are real numbers of Python or NumPy, and none is missing or huge."""
    try:
        return _TYPES.issuperset(map(type, values)) and math.hypot(*values) < _LARGEST
    except OverflowError:
        return False


def snapshot(value: Any) -> Any:
    """Return something that equals a later snapshot only if a row still has the same values."""
    kind = type(value)
    if kind is np.ndarray and not value.dtype.hasobject:
        return value.dtype, value.shape, value.tobytes()
    if kind is dict or kind is list:
        parts = (*value, *value.values()) if kind is dict else tuple(value)
        kinds = tuple(map(type, parts))
        return kinds, parts if _IMMUTABLE.issuperset(kinds) else list(map(snapshot, parts))
    return value if kind in _IMMUTABLE else object()
