"""Filling a model's containers from the columns of a table."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pacbayes_pymc.classes.pymc.inputs.axes import Axes
from pacbayes_pymc.classes.pymc.inputs.containers import Containers
from pacbayes_pymc.classes.pymc.inputs.responses import ResponseReader, mapped_columns, stacked
from pacbayes_pymc.data import Rows, Table
from pacbayes_pymc.errors import PacBayesError, listing

_LABELLED = (pd.Series, xr.DataArray)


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
            axes = Axes.of(name, holder.ndim, dims, containers.coords, by_position)
            self._axes[name] = axes
            # Add to the model's labels those of the training data or of `inputs`.
            columns = self._sources(training, name)
            if len(columns) == 1 and columns[0] in training:
                held = None if settled else containers.held[holder]
                axes = axes.learned_from(training._data[columns[0]], held)
                columns = mapped_columns(self._inputs, name)
            self._axes[name] = axes.filled_from(columns)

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

    def columns_of(self, name: str) -> list[Any]:
        """Return the columns that fill a container, if a table has none of its own name."""
        labels = [] if name in self._inputs else self._labels(name)
        return labels or mapped_columns(self._inputs, name)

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
        given = {x: self.response.columns(table, x) for x in self.response.observed if response}
        columns = [column for own in given.values() for column in own]
        if not isinstance(table._data, pd.DataFrame):
            axes = {column: Axes(column, (None,), ()) for column in columns}
            known = [(given[own], x) for own, x in self.response.axes.items() if response]
            known += [(self._sources(table, name), self._axes[name]) for name in names]
            axes |= {sources[0]: own for sources, own in known if len(sources) == 1}
            matched = {c: own.matched(table._data[c]) for c, own in axes.items() if c in table}
            table = Table({**table._data, **matched})
        mere_bounds = self._containers.bounds
        columns += [c for x in names if x not in mere_bounds for c in self._sources(table, x)]
        bounds = [c for x in names if x in mere_bounds for c in self._sources(table, x)]
        return table, table.require([*columns, *bounds], infinite=set(bounds) - set(columns))

    def arrays(self, table: Table, names: list[str]) -> dict[str, np.ndarray]:
        """Read what these containers should hold, from a `checked` table."""
        found = {}
        for name in names:
            values = stacked(table, self._sources(table, name))
            wanted = self._containers.row_shape(name)
            if values.shape[1:] != wanted and not values[0].size == np.prod(wanted) == 1:
                raise PacBayesError(
                    f"Each row of the container {name!r} has shape {wanted}, but the data give "
                    f"{values.shape[1:]}. To fill a matrix from columns, use "
                    f"pb.ModelClass(model, inputs={{{name!r}: [...]}})."
                )
            found[name] = values.reshape(len(values), *wanted)
        return found

    def plain_row(
        self, row: Mapping[Any, Any], name: str, shape: tuple[int, ...]
    ) -> np.ndarray | None:
        """Return one row of a container, if it is given as finite numbers without labels."""
        columns = self._inputs.get(name, name)
        try:
            given = row[columns] if isinstance(columns, str) else [row[c] for c in columns]
            values = np.array([given])
        except (KeyError, ValueError):
            return None
        if values.dtype.kind not in "biuf" or values.shape[1:] != shape:
            return None
        if isinstance(given, _LABELLED) or not math.isfinite(sum(values.ravel().tolist())):
            return None
        return values.astype(float, copy=False)

    def source(self, rows: Rows) -> dict[str, Any]:
        """Return the training rows' arrays, with the labels that were learned from them."""
        return {name: own.kept(rows.inputs[name], rows.index) for name, own in self._axes.items()}
