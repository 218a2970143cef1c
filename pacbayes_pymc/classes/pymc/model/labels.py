"""Matching labelled arrays to a container's dims and coords."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pacbayes_pymc.errors import PacBayesError, listing, warn


def _meaningful(labels: Any) -> pd.Index | None:
    """Return labels as an index, or None if there are none or they merely count from 0."""
    if labels is None:
        return None
    index = pd.Index(labels)
    return None if index.equals(pd.RangeIndex(len(index))) else index


@dataclass(frozen=True, eq=False)
class Axes:
    """The dims of a container that holds rows, and the labels along each of its further axes.

    `by_position` is how the fits of file format 1 read their rows. `learned` labels come from the
    training data, not from the model.
    """

    name: str
    dims: tuple[str | None, ...]
    labels: tuple[pd.Index | None, ...]
    by_position: bool = False
    learned: bool = False
    _warned: set[tuple[Any, ...]] = field(default_factory=set, repr=False)

    @classmethod
    def of(
        cls, name: str, ndim: int, dims: Sequence[Any], coords: Mapping[str, Any], by_position: bool
    ) -> "Axes":
        """Read a container's axes from its model."""
        dims = (*dims, *[None] * (ndim - len(dims)))
        labels = tuple(_meaningful(coords.get(dim)) for dim in dims[1:])
        return cls(name, dims, labels, by_position)

    def learned_from(self, values: Any) -> "Axes":
        """Take the labels that the model lacks from the training data."""
        array = self._labelled(values)
        if array is None:
            return self
        given = [_meaningful(array.indexes.get(dim)) for dim in array.dims[1:]]
        pairs = zip(self.labels, given, strict=True)
        labels = tuple(theirs if own is None else own for own, theirs in pairs)
        return replace(self, labels=labels, learned=any(own is None for own in self.labels))

    def filled_from(self, columns: Sequence[Any]) -> "Axes":
        """Take the names of the columns that fill a matrix as its labels, if it has none."""
        if len(columns) < 2 or len(self.labels) != 1 or self.labels[0] is not None:
            return self
        return replace(self, labels=(_meaningful(columns),))

    def _labelled(self, values: Any) -> xr.DataArray | None:
        """Return values that carry labels, with their axes in the container's order."""
        if isinstance(values, list | tuple) and values:  # rows, as a stream passes them
            if all(isinstance(row, pd.Series) for row in values):
                values = pd.DataFrame(values).reset_index(drop=True)
            elif all(isinstance(row, xr.DataArray) for row in values):
                values = xr.concat(values, self.dims[0] or "row", join="outer")
        if isinstance(values, pd.DataFrame):
            dims = ("<index>", "<columns>")  # unlike any of the model's
            columns = values.columns.to_flat_index().rename(dims[1])
            values = xr.DataArray(values.to_numpy(), {dims[1]: columns}, dims)
        if not isinstance(values, xr.DataArray) or values.ndim != len(self.dims):
            return None
        others = iter(dim for dim in values.dims if dim not in self.dims)
        return values.transpose(*(dim if dim in values.dims else next(others) for dim in self.dims))

    def matched(self, values: Any) -> Any:
        """Return the values in the container's order. What has no labels stays as it is."""
        array = self._labelled(values)
        if array is None:
            return values
        rows = values.index if isinstance(values, pd.DataFrame) else None
        rows = array.indexes.get(array.dims[0], rows)
        for dim, wanted in zip(array.dims[1:], self.labels, strict=True):
            if dim in array.indexes:
                given = array.indexes[dim]
                places = self._positions(given) if wanted is None else self._places(given, wanted)
                array = array.isel({dim: places})
        if rows is None or array.ndim > 2:
            return array.to_numpy()
        return (pd.Series if array.ndim == 1 else pd.DataFrame)(array.to_numpy(), index=rows)

    def _positions(self, given: pd.Index) -> np.ndarray | slice:
        """Read an axis whose own labels are unknown, and say so once for each order of labels."""
        if len(given) < 2 or _meaningful(given) is None:
            return slice(None)
        numbered = given.dtype.kind in "iu" and _meaningful(given.sort_values()) is None
        if numbered and not self.by_position:
            return np.argsort(given)  # the labels are the positions themselves
        if tuple(given) not in self._warned:
            warn(
                f"The container {self.name!r} has no labels, so {listing(given)} are taken by "
                "position, and results are wrong if it was trained in another order. Give its "
                "pm.Data `dims` and the model `coords` to match by label, or pass a plain array "
                "(.to_numpy())."
            )
            self._warned.add(tuple(given))
        return slice(None)

    def _places(self, given: pd.Index, wanted: pd.Index) -> np.ndarray | slice:
        absent = wanted[~wanted.isin(given)]
        if given.equals(wanted) or (len(absent) and _meaningful(given) is None):
            return slice(None)
        if self.by_position:
            warn(
                f"This fit was saved when {self.name!r} was read by position, and still reads it "
                f"so. Pass {listing(given)} in the order of the training data, or fit again."
            )
            return slice(None)
        if len(absent) or not (given.is_unique and wanted.is_unique):
            problem = f"lack {listing(absent)}" if len(absent) else "repeat a label"
            raise PacBayesError(
                f"The container {self.name!r} is labelled {listing(wanted)}, but the data "
                f"{problem}: they have {listing(given)}. Rename them, or pass a plain array "
                "(.to_numpy()) to match by position."
            )
        return given.get_indexer(wanted)

    def kept(self, values: np.ndarray, rows: pd.Index) -> Any:
        """Return training values in a form from which their labels can be learned again."""
        if not self.learned or len(self.labels) != 1 or self.labels[0] is None:
            return values
        return pd.DataFrame(values, rows, self.labels[0])
