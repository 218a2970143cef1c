"""Names and coordinates that xarray, ArviZ and netCDF can all hold."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pacbayes_pymc.core.draws import Variables

SAMPLE_DIMS = ("chain", "draw")


def free_name(name: Any, taken: Iterable[str] = ()) -> str:
    """Return the name, with underscores after it if it is taken, or means something to netCDF.

    A slash would start a new group, so it gives way to the division slash.
    """
    legal = _text(name).replace("/", "∕")
    barred = {"", ".", *SAMPLE_DIMS, *taken}
    while legal in barred:
        legal += "_"
    return legal


def free_names(names: Iterable[Any], taken: Iterable[str] = ()) -> dict[Any, str]:
    """Give each name a free one of its own. Those that need no change keep theirs."""
    wanted = list(dict.fromkeys(names))
    used = set(taken)
    found = {}
    for name in sorted(wanted, key=lambda name: free_name(name, used) != name):
        found[name] = free_name(name, used)
        used.add(found[name])
    return found


def _text(label: Any) -> str:
    """HDF5 ends a string at its first NUL."""
    return str(label).replace("\0", "␀")


def coordinate(dim: str, labels: Any, length: int) -> xr.Variable:
    """Label an axis, or number it if the labels do not tell its elements apart.

    Labels that netCDF has no type for stay what they are, and are written as text.
    """
    index = labels if isinstance(labels, pd.Index) else pd.Index(list(labels))
    if len(index) != length or isinstance(index, pd.MultiIndex) or not index.is_unique:
        return xr.Variable(dim, np.arange(length))
    values = np.asarray(index)
    if values.dtype.kind in "biufmM":
        return xr.Variable(dim, values)
    texts = np.array([_text(label) for label in values], dtype=str)
    # NumPy makes the text when the file is written, and it would take these apart or keep the NUL.
    is_fragile = any(isinstance(x, tuple | range | bytes) or "\0" in str(x) for x in values)
    if is_fragile or all(isinstance(label, str) for label in values):
        return xr.Variable(dim, texts)
    return xr.IndexVariable(dim, pd.Index(values, dtype=object), encoding={"dtype": texts.dtype})


def _axes_of(variables: Variables, name: str) -> list[tuple[str, int]]:
    """Return each axis's dim, and how often that came before: xarray takes a dim only once."""
    given = variables.dims.get(name, ())
    dims = [
        (given[axis] if axis < len(given) else None) or f"{name}_dim_{axis}"
        for axis in range(variables.values[name].ndim - 1)
    ]
    return [(dim, dims[:axis].count(dim)) for axis, dim in enumerate(dims)]


def dataset(variables: Variables, chains: int) -> xr.Dataset:
    """Split draws into chains, and name every axis. Where names clash, the variable keeps its."""
    names = free_names(variables.values)
    axes = {name: _axes_of(variables, name) for name in variables.values}
    every_axis = dict.fromkeys(axis for own in axes.values() for axis in own)
    first = free_names((dim for dim, _ in every_axis), names.values())
    dims: dict[tuple[str, int], str] = {}
    for dim, repeats in every_axis:
        taken = [*names.values(), *first.values(), *dims.values()]
        dims[dim, repeats] = free_name(dim, taken) if repeats else first[dim]
    arrays = {}
    coords: dict[str, Any] = {}
    for name, values in variables.values.items():
        values = values.reshape(chains, len(values) // chains, *values.shape[1:])
        arrays[names[name]] = ([*SAMPLE_DIMS, *(dims[axis] for axis in axes[name])], values)
        coords |= dict(zip(SAMPLE_DIMS, map(np.arange, values.shape), strict=False))
        for axis, length in zip(axes[name], values.shape[2:], strict=True):
            labels = variables.coords.get(axis[0], ())
            coords[dims[axis]] = coordinate(dims[axis], labels, length)
    return xr.Dataset(arrays, coords)
