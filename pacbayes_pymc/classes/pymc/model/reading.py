"""Filling a model's containers from the columns of a table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pacbayes_pymc.classes.pymc.model.containers import Containers, is_whole
from pacbayes_pymc.classes.pymc.model.labels import Axes
from pacbayes_pymc.classes.pymc.model.observations import Observed
from pacbayes_pymc.classes.pymc.model.structure import Structure
from pacbayes_pymc.data import Rows, Table
from pacbayes_pymc.errors import PacBayesError, listing, warn

Inputs = Mapping[str, str | Sequence[str]]


def response_names(structure: Structure, inputs: Inputs, own: Observed | None = None) -> list[str]:
    """Return the names under which the data may hold a variable of the response, best first."""
    own = own or structure.observations.response[0]
    names = [own.name, own.holder.name] if own.holder.name in structure.containers else [own.name]
    mapped = [inputs[name] for name in names if name in inputs]
    return [
        *(np.atleast_1d(mapped[-1]).tolist() if mapped and own.holder.ndim == 1 else []),
        *names,
    ]


def own_table(containers: Containers, coords: Mapping[str, Any]) -> Table:
    """Return the rows that the model holds."""
    observations = containers.structure.observations
    held = {name: containers.held[x] for name, x in containers.of_rows.items()}
    held |= {own.name: containers.held[own.holder] for own in observations.response}
    imputed = filter(None, [observations.imputed_response, *observations.imputed_predictors])
    held |= {own.name: own.values for own in imputed}
    name = containers.structure.name
    labels = [coords[dim] for dim in sorted(containers.row_dims) if dim in coords]
    index = pd.Index(labels[0]) if labels and len(labels[0]) == len(held[name]) else None
    return Table(held | {name: with_index(held[name], index)})


def with_index(values: np.ndarray, index: pd.Index | None) -> Any:
    """Attach the rows' labels to an array, if pandas can hold it."""
    if values.ndim > 2:
        return values
    return (pd.Series if values.ndim == 1 else pd.DataFrame)(values, index)


class Reader:
    """Knows each container's columns, and its labels from `coords` or from the `training` table."""

    def __init__(
        self, containers: Containers, inputs: Inputs, coords: Mapping[str, Any], training: Table
    ) -> None:
        self._containers = containers
        self._structure = containers.structure
        self._inputs = dict(inputs)
        self.response_names = response_names(self._structure, inputs)
        self._coords = coords
        self._responses = self._structure.observations.response
        self._axes = {name: self._axes_of(training, name, coords) for name in containers.needed}
        self._response_axes = {
            own: Axes.of(own.name, own.holder.ndim, own.dims, coords, by_position=False)
            .learned_from(training._data[self._response_columns(training, own)[0]])
            .filled_from(self._response_columns(training, own))
            for own in self._responses
            if own.holder.ndim > 1
        }

    def response_column(self, table: Table) -> Any:
        """Return the name under which this table holds a response of one value for each row."""
        return self._response_columns(table, self._responses[0])[0]

    def _response_columns(self, table: Table, own: Observed) -> list[Any]:
        """A matrix may also come as the columns that `inputs` or its labels name."""
        names = response_names(self._structure, self._inputs, own)
        choices = [[name] for name in names]
        if own.holder.ndim == 2:
            choices += [self._mapped(name) for name in names]
            choices.append(list(self._labels_of(own)))
        for columns in choices:
            if columns and all(column in table for column in columns):
                return columns
        raise PacBayesError(
            f"The data lack the response, which may be named {listing(dict.fromkeys(names))}. "
            f"They have {listing(table.names, 12)}."
            + (own.holder.ndim == 2)
            * f" To take it from columns, use pb.ModelClass(model, inputs={{{own.name!r}: [...]}})."
        )

    def _labels_of(self, own: Observed) -> Sequence[Any]:
        """Return the labels of a matrix's columns, as far as they are known."""
        axes = vars(self).get("_response_axes", {}).get(own)
        if axes and axes.labels[0] is not None:
            return list(axes.labels[0])
        mapped = self._mapped(own.name)
        return self._coords.get(str(own.dims[-1]) if own.dims else "", mapped * (len(mapped) > 1))

    def value_names(self) -> tuple[str, ...]:
        """Name each value in a row of the response."""
        names: list[str] = []
        for own in self._responses:
            places = [", ".join(map(str, place)) for place in np.ndindex(own.shape[1:])]
            labels = self._labels_of(own) if own.holder.ndim == 2 else ()
            if len(labels) == len(places) and len(self._responses) == 1:
                return tuple(map(str, labels))
            places = list(map(str, labels)) if len(labels) == len(places) else places
            names += [f"{own.name}[{place}]" if place else own.name for place in places]
        return tuple(names)

    def wide_response(self, table: Table) -> np.ndarray:
        """Read rows × values of responses from a `checked` table."""
        parts = []
        for own in self._responses:
            columns = self._response_columns(table, own)
            values = _stacked([table.numbers(column) for column in columns])
            if values.shape[1:] != own.shape[1:]:
                raise PacBayesError(
                    f"Each row of the response {own.name!r} has shape {own.shape[1:]}, but the "
                    f"data give {values.shape[1:]}."
                )
            if "int" in own.rv.dtype and not is_whole(values):
                raise PacBayesError(
                    f"The likelihood of {own.name!r} is for whole numbers, but it has fractions."
                )
            parts.append(values)
        return self._structure.observations.joined(parts)

    def response_source(self, rows: Rows) -> dict[str, Any]:
        """Return columns from which `wide_response` reads these rows again."""
        found = {}
        parts = self._structure.observations.split(rows.y)
        for own, values in zip(self._responses, parts, strict=True):
            found[own.name] = with_index(values, rows.index)
            if own in self._response_axes and own.holder.ndim == 2 and self._labels_of(own):
                found[own.name].columns = list(self._labels_of(own))
        return found

    def is_given(self, table: Table, name: str) -> bool:
        """Whether the table has all columns of a container."""
        return all(column in table for column in self._sources(table, name))

    def _mapped(self, name: str) -> list[Any]:
        mapped = self._inputs.get(name, name)
        return [mapped] if isinstance(mapped, str) else list(mapped)

    def _sources(self, table: Table, name: str) -> list[Any]:
        for own in self._responses:
            if self._containers.of_rows[name] is own.holder:
                return self._response_columns(table, own)
        columns = self._mapped(name)
        return [name] if name in table and not all(c in table for c in columns) else columns

    def _columns(self, table: Table, names: list[str]) -> list[Any]:
        return [column for name in names for column in self._sources(table, name)]

    def _axes_of(self, table: Table, name: str, coords: Mapping[str, Any]) -> Axes:
        """Return a container's labels: the model's, or those of the training data or `inputs`."""
        structure = self._structure
        dims = structure.dims.get(name, ())
        ndim = self._containers.of_rows[name].ndim
        axes = Axes.of(name, ndim, dims, coords, structure.first_conventions)
        columns = self._sources(table, name)
        if len(columns) == 1 and columns[0] in table:
            return axes.learned_from(table._data[columns[0]]).filled_from(self._mapped(name))
        labels = axes.labels[0] if ndim == 2 else None
        if labels is not None and set(labels) == set(columns) and list(labels) != columns:
            warn(
                f"inputs fills {name!r} with {listing(columns)}, but its coords are in the order "
                f"{listing(labels)}, so the parameters will be mislabelled. Use one order for both."
            )
        return axes.filled_from(columns)

    def checked(self, table: Table, names: list[str], response: bool) -> tuple[Table, pd.Index]:
        """Return a complete table whose arrays are in their containers' order, and its index."""
        given = {own: self._response_columns(table, own) for own in self._responses if response}
        columns = [column for own in given.values() for column in own]
        if not isinstance(table._data, pd.DataFrame):
            axes = {column: Axes(column, (None,), ()) for column in columns}
            for own, sources in given.items():
                if own in self._response_axes and len(sources) == 1:
                    axes[sources[0]] = self._response_axes[own]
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
        values = _stacked([table.numbers(column) for column in self._sources(table, name)])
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


def _stacked(parts: list[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.column_stack(parts)
