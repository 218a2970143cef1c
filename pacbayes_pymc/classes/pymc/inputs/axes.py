"""Matching labelled arrays to a container's dims and coords."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pacbayes_pymc.data.overlap.likeness import column_order
from pacbayes_pymc.errors import PacBayesError, listing


def with_index(values: np.ndarray, index: pd.Index | None) -> Any:
    """Attach the rows' labels to an array, if pandas can hold it."""
    if values.ndim > 2:
        return values
    return (pd.Series if values.ndim == 1 else pd.DataFrame)(values, index)


def _meaningful(labels: Any) -> pd.Index | None:
    """Return labels as an index, or None if there are none or they merely count from 0."""
    if labels is None:
        return None
    index = pd.Index(labels)
    return None if index.equals(pd.RangeIndex(len(index))) else index


@dataclass(frozen=True, eq=False)
class Axes:
    """The dims of a container that holds rows, and the labels along each of its further axes.

    `by_position` is one of the `Quirks`. `learned` labels come from the training data, not from the
    model. Without labels, columns are recognised by the values `held`.
    One of the model's `orders`, the labels of its other dims, serves if it has just those columns.
    """

    name: str
    dims: tuple[str | None, ...]
    labels: tuple[pd.Index | None, ...]
    by_position: bool = False
    learned: bool = False
    held: np.ndarray | None = None
    orders: tuple[pd.Index, ...] = ()

    @classmethod
    def of(
        cls, name: str, ndim: int, dims: Sequence[Any], coords: Mapping[str, Any], by_position: bool
    ) -> "Axes":
        """Read a container's axes from its model."""
        dims = (*dims, *[None] * (ndim - len(dims)))
        labels = tuple(_meaningful(coords.get(dim)) for dim in dims[1:])
        orders = () if by_position or ndim < 2 else dict.fromkeys(map(tuple, coords.values()))
        return cls(name, dims, labels, by_position, orders=tuple(pd.Index(x) for x in orders))

    def learned_from(self, values: Any, held: np.ndarray | None = None) -> "Axes":
        """Take the labels that the model lacks from the training data, in the order of `held`."""
        array = self._labelled(values)
        given = [] if array is None else [_meaningful(array.indexes.get(x)) for x in array.dims[1:]]
        if array is None or all(own is None for own in given):
            return replace(self, held=np.asarray(values) if len(self.dims) == 2 else None)
        if held is not None:
            orders = [(x, replace(self, held=held)._recognised(array, x)) for x in given]
            given = [x if x is None or order is None else x[order] for x, order in orders]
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
                array = array.isel({dim: self._places(array, array.indexes[dim], wanted)})
        return array.to_numpy() if rows is None else with_index(array.to_numpy(), rows)

    def _recognised(self, array: xr.DataArray, given: pd.Index | None) -> np.ndarray | None:
        """Return the order for an axis without labels, if the model's values or coords show it."""
        if given is None:
            return None
        order = None if self.held is None else column_order(self.held, array.to_numpy())
        listed = [own for own in self.orders if len(own) == len(given) and set(own) == set(given)]
        if order is None and len(listed) == 1 and given.is_unique:
            return given.get_indexer(listed[0])
        return order

    def _positions(self, array: xr.DataArray, given: pd.Index) -> np.ndarray | slice:
        """Read an axis whose own labels are unknown."""
        if len(given) < 2 or _meaningful(given) is None:
            return slice(None)
        numbered = given.dtype.kind in "iu" and _meaningful(given.sort_values()) is None
        if numbered and not self.by_position:
            return np.argsort(given)  # the labels are the positions themselves
        if (order := self._recognised(array, given)) is not None:
            return order
        raise PacBayesError(
            f"The container {self.name!r} was trained without labels, so the order of "
            f"{listing(given)} may or may not be its own. If it is, pass a plain array "
            "(.to_numpy()). To match by label, fit with pb.ModelClass(model, "
            f"inputs={{{self.name!r}: [...]}}), or give the pm.Data `dims` and the model `coords`."
        )

    def _places(
        self, array: xr.DataArray, given: pd.Index, wanted: pd.Index | None
    ) -> np.ndarray | slice:
        if wanted is None or (self.by_position and not given.equals(wanted)):
            return self._positions(array, given)
        absent = wanted[~wanted.isin(given)]
        if given.equals(wanted) or (len(absent) and _meaningful(given) is None):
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
