"""Filling a model's containers from the columns of a table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pacbayes_pymc.classes.pymc.inputs.axes import Axes
from pacbayes_pymc.classes.pymc.inputs.containers import Containers
from pacbayes_pymc.classes.pymc.inputs.responses import (
    ResponseReader,
    mapped_columns,
    stacked,
)
from pacbayes_pymc.data import Rows, Table
from pacbayes_pymc.errors import PacBayesError, listing


class Reader:
    """Knows each container's columns, and its labels from `coords` or from the `training` table.

    A table that is `settled` has its columns in the containers' order.
    """

    def __init__(self, containers: Containers, training: Table, settled: bool) -> None:
        self._containers = containers
        self._inputs = containers.inputs
        self.response = ResponseReader(containers, training, settled)
        self._axes: dict[str, Axes] = {}
        by_position = training.quirks.columns_by_position
        for name in containers.needed:
            holder = containers.of_rows[name]
            dims = containers.structure.dims.get(name, ())
            self._axes[name] = Axes.of(name, holder.ndim, dims, containers.coords, by_position)
            held = None if settled else containers.held[holder]
            self._axes[name] = self._learned(training, name, held)

    def is_given(self, table: Table, name: str) -> bool:
        """Whether the table has all columns of a container."""
        return all(column in table for column in self._sources(table, name))

    def _sources(self, table: Table, name: str) -> list[Any]:
        for own in self.response.observed:
            if self._containers.of_rows[name] is own.holder:
                return self.response.columns(table, own)
        columns = mapped_columns(self._inputs, name)
        if name in table:
            return columns if all(column in table for column in columns) else [name]
        labels = self._labels(name)
        is_named = name not in self._inputs and any(label in table for label in labels)
        return labels if is_named else columns

    def _labels(self, name: str) -> list[Any]:
        """Return the labels of a matrix's columns, if they are known."""
        labels = self._axes[name].labels
        return list(labels[0]) if len(labels) == 1 and labels[0] is not None else []

    def _columns(self, table: Table, names: list[str]) -> list[Any]:
        return [column for name in names for column in self._sources(table, name)]

    def _learned(self, table: Table, name: str, held: np.ndarray | None) -> Axes:
        """Add to the model's labels for a container those of the training data or of `inputs`."""
        axes = self._axes[name]
        columns = self._sources(table, name)
        if len(columns) == 1 and columns[0] in table:
            axes = axes.learned_from(table._data[columns[0]], held)
            columns = mapped_columns(self._inputs, name)
        return axes.filled_from(columns)

    def check_inputs(self) -> None:
        """Refuse `inputs` that list a matrix's columns in another order than its labels do."""
        for name in self._axes:
            labels = self._labels(name)
            columns = mapped_columns(self._inputs, name)
            if set(labels) == set(columns) and labels != columns:
                raise PacBayesError(
                    f"inputs fills {name!r} with {listing(columns)}, but it is labelled in the "
                    f"order {listing(labels)}. To go by the labels, leave it out of `inputs`. To "
                    "go by `inputs`, give the coords that order."
                )

    def checked(self, table: Table, names: list[str], response: bool) -> tuple[Table, pd.Index]:
        """Return a complete table whose arrays are in their containers' order, and its index."""
        given = {
            own: self.response.columns(table, own) for own in self.response.observed if response
        }
        columns = [column for own in given.values() for column in own]
        if not isinstance(table._data, pd.DataFrame):
            axes = {column: Axes(column, (None,), ()) for column in columns}
            for own, sources in given.items():
                if own in self.response.axes and len(sources) == 1:
                    axes[sources[0]] = self.response.axes[own]
            for name in names:
                sources = self._sources(table, name)
                if len(sources) == 1:
                    axes[sources[0]] = self._axes[name]
            matched = {c: own.matched(table._data[c]) for c, own in axes.items() if c in table}
            table = Table({**table._data, **matched})
        mere_bounds = self._containers.bounds
        columns += self._columns(table, [name for name in names if name not in mere_bounds])
        bounds = self._columns(table, [name for name in names if name in mere_bounds])
        return table, table.require([*columns, *bounds], infinite=set(bounds) - set(columns))

    def arrays(self, table: Table, names: list[str]) -> dict[str, np.ndarray]:
        """Read what these containers should hold, from a `checked` table."""
        return {name: self._array(table, name) for name in names}

    def _array(self, table: Table, name: str) -> np.ndarray:
        values = stacked([table.numbers(column) for column in self._sources(table, name)])
        wanted = self._containers.row_shape(name)
        if values.shape[1:] != wanted and not values[0].size == np.prod(wanted) == 1:
            raise PacBayesError(
                f"Each row of the container {name!r} has shape {wanted}, but the data give "
                f"{values.shape[1:]}. To fill a matrix from columns, use "
                f"pb.ModelClass(model, inputs={{{name!r}: [...]}})."
            )
        return values.reshape(len(values), *wanted)

    def plain_row(self, row: Mapping[Any, Any], name: str) -> np.ndarray | None:
        """Return one row of a container, if it is given as finite numbers without labels."""
        columns = self._inputs.get(name, name)
        try:
            given = row[columns] if isinstance(columns, str) else [row[c] for c in columns]
            values = np.array([given])
        except (KeyError, ValueError):
            return None
        if isinstance(given, pd.Series | xr.DataArray) or values.dtype.kind not in "biuf":
            return None
        if values.shape[1:] != self._containers.row_shape(name) or not np.isfinite(values).all():
            return None
        return values.astype(float)

    def source(self, rows: Rows) -> dict[str, Any]:
        """Return the training rows' arrays, with the labels that were learned from them."""
        return {name: own.kept(rows.inputs[name], rows.index) for name, own in self._axes.items()}
