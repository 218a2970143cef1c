"""pandas' tables, indexes and arrays, taken apart and put together with their dtypes."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

TYPES = (pd.DataFrame, pd.Series, pd.Index, pd.api.extensions.ExtensionArray)
_NULLABLE = (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)


def describe(value: Any) -> tuple[Any, ...]:
    """Return a tag and its reader's arguments, for a value of one of the `TYPES`."""
    if isinstance(value, pd.DataFrame):
        if set(value.dtypes) in ({np.dtype(bool)}, {np.dtype(float)}):  # it may be very wide
            return "matrix", value.to_numpy(), value.index, value.columns
        columns = [value.iloc[:, place].array for place in range(value.shape[1])]
        return "frame", value.index, value.columns, columns
    if isinstance(value, pd.Series):
        return "series", value.array, value.index, value.name
    if isinstance(value, pd.RangeIndex):
        return "range", value.start, value.stop, value.step, value.name
    if isinstance(value, pd.MultiIndex):
        return "levels", list(value.levels), list(value.codes), list(value.names)
    if isinstance(value, pd.Index):
        return "index", value.array, value.name, _frequency(value)
    return _describe_array(value)


def _frequency(index: pd.Index) -> str | None:
    """Name the step of an index of times, unless it takes more than a name, as holidays do."""
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) and index.freq is not None:
        with suppress(ValueError):
            return index.freqstr if to_offset(index.freqstr) == index.freq else None
    return None


def _describe_array(array: Any) -> tuple[Any, ...]:
    dtype = array.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return "categorical", array.codes, array.categories, array.ordered
    if isinstance(dtype, pd.DatetimeTZDtype):
        return "zoned", np.asarray(array.tz_convert(None)), dtype.tz
    if isinstance(dtype, pd.PeriodDtype):
        return "periods", array.asi8, dtype.name
    if isinstance(dtype, pd.IntervalDtype):
        return "intervals", array.left, array.right, array.closed
    if isinstance(dtype, pd.StringDtype):
        name = f"string[{dtype.storage}]" if dtype.na_value is pd.NA else "str"
        return "strings", array.to_numpy(object, na_value=None), name
    if isinstance(dtype, pd.ArrowDtype):
        return "arrow", _arrow_bytes(array)
    if isinstance(dtype, pd.SparseDtype):
        return "sparse", array.to_dense(), dtype.fill_value
    if isinstance(array, _NULLABLE):
        return "nullable", array.to_numpy(dtype.numpy_dtype, na_value=0), array.isna(), dtype.name
    return "plain", np.asarray(array)


def _arrow_bytes(array: Any) -> np.ndarray:
    import pyarrow  # optional, but installed wherever there is an Arrow column

    table = pyarrow.table({"values": pyarrow.array(array)})
    sink = pyarrow.BufferOutputStream()
    with pyarrow.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(sink.getvalue(), dtype=np.uint8)


def _arrow(data: np.ndarray) -> Any:
    import pyarrow

    return pd.arrays.ArrowExtensionArray(pyarrow.ipc.open_stream(data.tobytes()).read_all()[0])


def _nullable(values: np.ndarray, missing: np.ndarray, dtype: str) -> Any:
    array = pd.array(values, dtype)
    array[missing] = pd.NA
    return array


def _series(values: Any, index: pd.Index | None = None, name: Any = None) -> pd.Series:
    """Without the dtype, pandas would guess a narrower one for objects."""
    return pd.Series(values, index, values.dtype, name)


def _frame(index: pd.Index, names: pd.Index, columns: list[Any]) -> pd.DataFrame:
    frame = pd.DataFrame(dict(enumerate(map(_series, columns))), pd.RangeIndex(len(index)))
    return frame.set_axis(index).set_axis(names, axis=1)


def _index(values: Any, name: Any, frequency: str | None) -> pd.Index:
    index = pd.Index(values, values.dtype, name=name, tupleize_cols=False)
    return index if frequency is None else type(index)(index, freq=frequency)


READERS: dict[str, Callable[..., Any]] = {
    "frame": _frame,
    "matrix": pd.DataFrame,
    "series": _series,
    "range": lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    "levels": lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    "index": _index,
    "categorical": pd.Categorical.from_codes,
    "zoned": lambda values, zone: pd.DatetimeIndex(values, tz="UTC").tz_convert(zone).array,
    "periods": lambda ordinals, dtype: pd.arrays.PeriodArray(ordinals, pd.PeriodDtype(dtype)),
    "intervals": pd.arrays.IntervalArray.from_arrays,
    "strings": lambda values, dtype: pd.Series(values, dtype=dtype).array,
    "arrow": _arrow,
    "sparse": lambda values, fill: pd.arrays.SparseArray(values, fill_value=fill),
    "nullable": _nullable,
    "plain": np.asarray,
}
