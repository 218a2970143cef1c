"""Nested values as JSON, in which every object has one key, the tag that names its type.

`describe` functions take a value apart into a tag and simpler values. The reader of that tag puts
it together again. Only these readers are ever called, so a file cannot run code.
"""

from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any

import numpy as np

from pacbayes_pymc.io import columns, labels

Readers = Mapping[str, Callable[..., Any]]
READERS: Readers = {
    "tuple": lambda *items: items,
    "mapping": lambda keys, values: dict(zip(keys, values, strict=True)),
    "objects": lambda items, shape: np.fromiter(items, dtype=object).reshape(shape),
    "words": lambda items, dtype: items.astype(dtype),
    "raw": lambda data, shape, dtype: data.view(dtype).reshape(shape),
    "empty": np.empty,
    **columns.READERS,
    **labels.READERS,
}
# What netCDF lacks is stored as whole numbers of the same size.
_STAND_INS = {"b": np.int8, "m": np.int64, "M": np.int64}


def encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Return a value's JSON, and add the numeric arrays that it names to `arrays`."""
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = float(value) if isinstance(value, np.floating) else value.item()
    if isinstance(value, bool | int | float | str | None) and not isinstance(value, Enum):
        return value
    if isinstance(value, list):
        return [encode(item, arrays) for item in value]
    if isinstance(value, tuple):
        tag, *parts = "tuple", *value
    elif isinstance(value, Mapping):
        tag, *parts = "mapping", list(value), list(value.values())
    elif isinstance(value, np.ndarray):
        tag, *parts = _describe_array(np.asarray(value), arrays)
    elif isinstance(value, columns.TYPES):
        tag, *parts = columns.describe(value)
    else:
        tag, *parts = labels.describe(value)
    return {tag: [encode(part, arrays) for part in parts]}


def _describe_array(array: np.ndarray, arrays: dict[str, np.ndarray]) -> tuple[Any, ...]:
    dtype = array.dtype
    if dtype.kind in "US":
        return "words", array.astype(object), dtype.str
    if dtype.kind not in "biufcmM":
        return "objects", array.ravel().tolist(), array.shape
    if array.size == 0:
        return "empty", array.shape, dtype.str
    if dtype.kind in "fc" and dtype not in (np.float32, np.float64):
        return "raw", array.flatten().view(np.uint8), array.shape, dtype.str
    name = f"array_{len(arrays)}"
    arrays[name] = np.atleast_1d(array).astype(_STAND_INS.get(dtype.kind, dtype), copy=False)
    return "array", name, array.shape, dtype.str


def decode(value: Any, arrays: Mapping[Any, np.ndarray], readers: Readers) -> Any:
    """Undo `encode`."""
    if isinstance(value, list):
        return [decode(item, arrays, readers) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, encoded),) = value.items()
    parts = decode(encoded, arrays, readers)
    if tag == "array":
        name, shape, dtype = parts
        return arrays[name].astype(dtype, copy=False).reshape(shape)
    return readers[tag](*parts)
