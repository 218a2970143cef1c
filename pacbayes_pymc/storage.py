"""The file format: one netCDF file with numeric arrays and a JSON manifest that places them."""

import datetime
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pacbayes_pymc.errors import PacBayesError

FORMAT_VERSION = 1
_MARK = "pacbayes_pymc"
PathLike = str | os.PathLike[str]


def save(path: PathLike, kind: str, content: Any) -> None:
    """Write nested plain values, arrays and pandas objects. A failure leaves an old file whole."""
    arrays: list[np.ndarray] = []
    manifest = np.frombuffer(json.dumps(_encode(content, arrays)).encode(), dtype=np.uint8)
    named = {"manifest": manifest} | {f"array_{i}": x for i, x in enumerate(arrays)}
    dataset = xr.Dataset(
        {name: ([f"{name}_{axis}" for axis in range(x.ndim)], x) for name, x in named.items()},
        attrs={"software": _MARK, "format_version": FORMAT_VERSION, "kind": kind},
    )
    target = Path(path)
    if not target.parent.is_dir() or target.is_dir():
        raise PacBayesError(f"Cannot save to {str(target)!r}: give a file in a folder that exists.")
    scratch = target.with_name(f".{uuid.uuid4().hex}.part")
    encoding = {name: {"fletcher32": True, "_FillValue": None} for name in named}
    try:
        dataset.to_netcdf(scratch, engine="h5netcdf", encoding=encoding)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def opened(path: PathLike, kind: str) -> Iterator[Any]:
    """Give what `save` wrote. Content that the caller finds incomplete is reported as damage."""
    name = repr(os.fspath(path))
    if not Path(path).is_file():
        raise PacBayesError(f"There is no file {name}.")
    damaged = f"{name} is truncated, damaged or not a file of {_MARK}. Save it again."
    try:
        with xr.open_dataset(Path(path), engine="h5netcdf", decode_cf=False) as dataset:
            _check_header(dataset.attrs, kind, name)
            arrays = {key: variable.to_numpy() for key, variable in dataset.data_vars.items()}
        content = _decode(json.loads(arrays["manifest"].tobytes()), arrays)
    except PacBayesError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise PacBayesError(damaged) from error
    try:
        yield content
    except KeyError as error:
        raise PacBayesError(damaged) from error


def _check_header(header: Mapping[Any, Any], kind: str, name: str) -> None:
    if header.get("software") != _MARK:
        raise PacBayesError(f"{name} is a netCDF file, but was not written by {_MARK}.")
    if (version := int(header["format_version"])) > FORMAT_VERSION:
        raise PacBayesError(
            f"{name} has the newer format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade {_MARK}."
        )
    if header["kind"] != kind:
        raise PacBayesError(
            f"{name} holds a {header['kind']}, not a {kind}. Open it with that type's `load`."
        )


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """Return JSON in which every object has one key, which names its type."""

    def tagged(tag: str, *parts: Any) -> dict[str, list[Any]]:
        return {tag: [_encode(part, arrays) for part in parts]}

    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, tuple):
        return tagged("tuple", *value)
    if isinstance(value, Mapping):
        return tagged("mapping", list(value), list(value.values()))
    if isinstance(value, pd.DataFrame):
        columns = [value.iloc[:, place].array for place in range(value.shape[1])]
        return tagged("frame", value.index, value.columns, columns)
    if isinstance(value, pd.Series):
        return tagged("series", value.array, value.index, value.name)
    if isinstance(value, pd.RangeIndex):
        return tagged("range", value.start, value.stop, value.step, value.name)
    if isinstance(value, pd.Index):
        return tagged("index", np.asarray(value), list(value.names))
    if isinstance(value, pd.Categorical):
        return tagged("categorical", value.codes, value.categories, value.ordered)
    if isinstance(value, datetime.datetime | np.datetime64):
        return tagged("time", pd.Timestamp(value).isoformat())
    if not isinstance(value, np.ndarray | pd.api.extensions.ExtensionArray):
        return str(value)  # a label of some other type, such as a Period
    array = np.asarray(value)
    if array.dtype.kind not in "biufmM":
        return tagged("objects", array.ravel().tolist(), array.shape)
    if array.size == 0:
        return tagged("empty", array.shape, array.dtype.str)
    stored = {"b": np.int8, "m": np.int64, "M": np.int64}.get(array.dtype.kind, array.dtype)
    arrays.append(np.atleast_1d(array).astype(stored, copy=False))
    return tagged("array", f"array_{len(arrays) - 1}", array.shape, array.dtype.str)


def _decode(value: Any, arrays: Mapping[Any, np.ndarray]) -> Any:
    if isinstance(value, list):
        return [_decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, parts),) = value.items()
    if tag == "array":
        name, shape, dtype = _decode(parts, arrays)
        return arrays[name].astype(dtype, copy=False).reshape(shape)
    return _READERS[tag](*_decode(parts, arrays))


def _index(values: np.ndarray, names: list[Any]) -> pd.Index:
    if len(names) > 1:
        return pd.MultiIndex.from_tuples(values, names=names)
    labels = values.tolist() if values.dtype.kind == "O" else values
    return pd.Index(labels, name=names[0], tupleize_cols=False)


_READERS: dict[str, Any] = {
    "tuple": lambda *items: items,
    "mapping": lambda keys, values: dict(zip(keys, values, strict=True)),
    "frame": lambda index, names, columns: (
        pd.DataFrame(dict(enumerate(columns)), index=pd.RangeIndex(len(index)))
        .set_axis(index)
        .set_axis(names, axis=1)
    ),
    "series": lambda values, index, name: pd.Series(values, index=index, name=name),
    "range": lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    "index": _index,
    "categorical": pd.Categorical.from_codes,
    "time": pd.Timestamp,
    "objects": lambda items, shape: np.fromiter(items, dtype=object).reshape(shape),
    "empty": np.empty,
}
