"""Finding the variables of a model's response among the columns of a table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.classes.pymc.graph.observations import Observed
from pacbayes_pymc.classes.pymc.graph.structure import Structure
from pacbayes_pymc.classes.pymc.inputs.containers import is_whole
from pacbayes_pymc.classes.pymc.inputs.labels import Axes
from pacbayes_pymc.data import Rows, Table
from pacbayes_pymc.errors import PacBayesError, listing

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


def with_index(values: np.ndarray, index: pd.Index | None) -> Any:
    """Attach the rows' labels to an array, if pandas can hold it."""
    if values.ndim > 2:
        return values
    return (pd.Series if values.ndim == 1 else pd.DataFrame)(values, index)


def mapped_columns(inputs: Inputs, name: str) -> list[Any]:
    """Return the columns that `inputs` gives for a name, or else the name itself."""
    mapped = inputs.get(name, name)
    return [mapped] if isinstance(mapped, str) else list(mapped)


def stacked(parts: list[np.ndarray]) -> np.ndarray:
    """Put several columns side by side. One array stays as it is."""
    return parts[0] if len(parts) == 1 else np.column_stack(parts)


class ResponseReader:
    """Knows the `observed` variables of the response, and the `axes` of those that are matrices."""

    def __init__(
        self,
        structure: Structure,
        inputs: Inputs,
        coords: Mapping[str, Any],
        training: Table,
        held: Mapping[Any, np.ndarray],
    ) -> None:
        self._structure = structure
        self._inputs = inputs
        self._coords = coords
        self.names = response_names(structure, inputs)
        self.observed = structure.observations.response
        self.axes: dict[Observed, Axes] = {}
        for own in self.observed:
            if own.holder.ndim > 1:
                columns = self.columns(training, own)
                axes = Axes.of(own.name, own.holder.ndim, own.dims, coords, by_position=False)
                axes = axes.learned_from(training._data[columns[0]], held.get(own.holder))
                self.axes[own] = axes.filled_from(columns)

    def column(self, table: Table) -> Any:
        """Return the name under which this table holds a response of one value for each row."""
        return self.columns(table, self.observed[0])[0]

    def columns(self, table: Table, own: Observed) -> list[Any]:
        """A matrix may also come as the columns that `inputs` or its labels name."""
        names = response_names(self._structure, self._inputs, own)
        choices = [[name] for name in names]
        if own.holder.ndim == 2:
            choices += [mapped_columns(self._inputs, name) for name in names]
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
        axes = self.axes.get(own)
        if axes and axes.labels[0] is not None:
            return list(axes.labels[0])
        mapped = mapped_columns(self._inputs, own.name)
        return self._coords.get(str(own.dims[-1]) if own.dims else "", mapped * (len(mapped) > 1))

    def value_names(self) -> tuple[str, ...]:
        """Name each value in a row of the response."""
        names: list[str] = []
        for own in self.observed:
            places = [", ".join(map(str, place)) for place in np.ndindex(own.shape[1:])]
            labels = self._labels_of(own) if own.holder.ndim == 2 else ()
            if len(labels) == len(places) and len(self.observed) == 1:
                return tuple(map(str, labels))
            places = list(map(str, labels)) if len(labels) == len(places) else places
            names += [f"{own.name}[{place}]" if place else own.name for place in places]
        return tuple(names)

    def values(self, table: Table) -> np.ndarray:
        """Read rows × values of responses from a `checked` table."""
        parts = []
        for own in self.observed:
            columns = self.columns(table, own)
            values = stacked([table.numbers(column) for column in columns])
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

    def source(self, rows: Rows) -> dict[str, Any]:
        """Return columns from which `values` reads these rows again."""
        found = {}
        parts = self._structure.observations.split(rows.y)
        for own, values in zip(self.observed, parts, strict=True):
            found[own.name] = with_index(values, rows.index)
            if own in self.axes and own.holder.ndim == 2 and self._labels_of(own):
                found[own.name].columns = list(self._labels_of(own))
        return found
