"""Nested values as JSON, in which every object has one key, the tag that names its type.

`describe` functions take a value apart into a tag and simpler values. The reader of that tag puts
it together again. Only these readers are ever called, so a file cannot run code.
"""

import math
from collections.abc import Callable, Mapping
from enum import Enum
from io import StringIO
from types import NoneType
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.io import columns, labels


def _texts(data: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    read = StringIO(data.tobytes().decode(errors="surrogatepass"), newline="").read
    items = (None if length < 0 else read(length) for length in lengths.ravel().tolist())
    return np.fromiter(items, dtype=object).reshape(lengths.shape)


Readers = Mapping[str, Callable[..., Any]]
READERS: Readers = {
    "tuple": lambda *items: items,
    "mapping": lambda keys, values: dict(zip(keys, values, strict=True)),
    "objects": lambda items, shape: np.fromiter(items, dtype=object).reshape(shape),
    "texts": _texts,
    "words": lambda items, dtype: items.astype(dtype),
    "raw": lambda data, shape, dtype: data.view(dtype).reshape(shape),
    "empty": np.empty,
    **columns.READERS,
    **labels.READERS,
}
# What netCDF lacks is stored as whole numbers of the same size.
_STAND_INS = {"b": np.int8, "m": np.int64, "M": np.int64}


class Encoder:
    """Gathers the numeric arrays in `pools`, by dtype, as netCDF is slow to add a variable."""

    def __init__(self) -> None:
        self.pools: dict[str, bytearray] = {}
        self._indexes: list[tuple[pd.Index, Any]] = []

    def encode(self, value: Any) -> Any:
        """Return a value's JSON."""
        if isinstance(value, np.generic) and value.dtype.kind not in "mM":
            value = float(value) if isinstance(value, np.floating) else value.item()
        if isinstance(value, bool | int | float | str | None) and not isinstance(value, Enum):
            return value
        if isinstance(value, list):
            return [self.encode(item) for item in value]
        if not isinstance(value, pd.Index) or isinstance(value, pd.RangeIndex):
            return self._tagged(value)
        for index, found in reversed(self._indexes):  # each column of a table brings its index
            if value.is_(index) and value.names == index.names:
                return found
        self._indexes.append((value, found := self._tagged(value)))
        return found

    def _tagged(self, value: Any) -> dict[str, Any]:
        if isinstance(value, tuple):
            tag, *parts = "tuple", *value
        elif isinstance(value, Mapping):
            tag, *parts = "mapping", list(value), list(value.values())
        elif isinstance(value, np.ndarray):
            tag, *parts = self._describe_array(np.asarray(value))
        elif isinstance(value, columns.TYPES):
            tag, *parts = columns.describe(value)
        else:
            tag, *parts = labels.describe(value)
        return {tag: [self.encode(part) for part in parts]}

    def _describe_array(self, array: np.ndarray) -> tuple[Any, ...]:
        dtype = array.dtype
        if dtype.kind in "US":
            return "words", array.astype(object), dtype.str
        if dtype.kind not in "biufcmM":
            return _describe_objects(array.ravel().tolist(), array.shape)
        if array.size == 0:
            return "empty", array.shape, dtype.str
        if dtype.kind in "fc" and dtype not in (np.float32, np.float64):
            return "raw", array.flatten().view(np.uint8), array.shape, dtype.str
        name = np.dtype(_STAND_INS.get(dtype.kind, dtype)).name
        pool = self.pools.setdefault(name, bytearray())
        start = len(pool) // dtype.itemsize
        pool += np.ascontiguousarray(array, name).data
        return "slice", name, start, array.shape, dtype.str


def _describe_objects(items: list[Any], shape: tuple[int, ...]) -> tuple[Any, ...]:
    """Text goes in one piece, with a length of −1 for what is missing."""
    if not set(map(type, items)) <= {str, NoneType}:
        return "objects", items, shape
    text = "".join(filter(None, items)).encode(errors="surrogatepass")
    lengths = np.array([-1 if item is None else len(item) for item in items], np.int32)
    return "texts", np.frombuffer(text, np.uint8), lengths.reshape(shape)


def decode(value: Any, arrays: Mapping[Any, np.ndarray], readers: Readers) -> Any:
    """Undo `Encoder.encode`."""
    if isinstance(value, list):
        return [decode(item, arrays, readers) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, encoded),) = value.items()
    parts = decode(encoded, arrays, readers)
    if tag == "slice":
        name, start, shape, dtype = parts
        return arrays[name][start : start + math.prod(shape)].astype(dtype).reshape(shape)
    if tag == "array":  # in older files, each has a variable of its own
        name, shape, dtype = parts
        return arrays[name].astype(dtype, copy=False).reshape(shape)
    return readers[tag](*parts)
