"""Finding a model's response among the columns of a table, and numbering its labels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pymc.distributions.transforms import Ordered

from pacbayes_pymc.classes.pymc.graph.observations import Observed
from pacbayes_pymc.classes.pymc.graph.structure import Structure
from pacbayes_pymc.classes.pymc.inputs.axes import Axes
from pacbayes_pymc.classes.pymc.inputs.containers import Containers, Inputs, is_whole
from pacbayes_pymc.data import Outcome, Rows, Table
from pacbayes_pymc.data.overlap.likeness import columns_of, is_sorted, pairings
from pacbayes_pymc.errors import PacBayesError, listing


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

    def __init__(self, containers: Containers, training: Table, settled: bool) -> None:
        self._containers = containers
        self._structure = containers.structure
        self._inputs = containers.inputs
        self._settled = settled
        self.names = response_names(self._structure, self._inputs)
        self.observed = containers.observations.response
        self.axes: dict[Observed, Axes] = {}
        for own in self.observed:
            if own.holder.ndim > 1:
                columns = self.columns(training, own)
                axes = Axes.of(own.name, own.holder.ndim, own.dims, containers.coords, False)
                held = None if settled else containers.held[own.holder]
                axes = axes.learned_from(training._data[columns[0]], held)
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
        dim = str(own.dims[-1]) if own.dims else ""
        return self._containers.coords.get(dim, mapped * (len(mapped) > 1))

    def outcome(self, table: Table, rows: Rows, labels: int = 2) -> Outcome:
        """Say what kind of response the training table has; if it has labels, so many."""
        observations = self._containers.observations
        if not self._structure.has_labels:
            names = self._value_names() if observations.is_wide else None
            return replace(observations.outcome, values=names)
        column = self.column(table)
        outcome = Outcome.of_labels(self._structure.name, labels, table, column)
        if self._settled:
            return outcome
        return _in_model_order(outcome, table, column, rows.inputs, self._containers)

    def _value_names(self) -> tuple[str, ...]:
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

    def encoded(self, table: Table, outcome: Outcome) -> np.ndarray:
        """Read the responses of a `checked` table, as rows × values if a row has several."""
        if outcome.values is None:
            return outcome.encode(table, self.column(table))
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
        """Return columns from which `encoded` reads these rows again."""
        found = {}
        for own, values in self._structure.observations.split(rows.y).items():
            found[own.name] = with_index(values, rows.index)
            if own in self.axes and own.holder.ndim == 2 and self._labels_of(own):
                found[own.name].columns = list(self._labels_of(own))
        return found


def _in_model_order(
    outcome: Outcome,
    table: Table,
    column: Any,
    inputs: dict[str, np.ndarray],
    containers: Containers,
) -> Outcome:
    """Order a table's labels by the model's codes for the same rows, or else by its coords."""
    labels = list(outcome.labels or ())
    if set(labels) == set(range(len(labels))):  # these are codes themselves
        return outcome
    is_text = isinstance(labels[0], str)
    is_stated = getattr(table.column(column).dtype, "ordered", False)
    # Coords of two labels often name something else, since one probability needs no dim.
    coords = containers.coords.values()
    listed = {tuple(own) for own in coords if is_text and set(own) == set(labels)}
    order = _by_codes(labels, outcome.encode(table, column), inputs, containers)
    order = order or (list(listed.pop()) if len(listed) == 1 and len(labels) > 2 else None)
    if order is None:
        if (
            is_text
            and not is_stated
            and labels == sorted(labels, key=str)
            and _is_ordinal(outcome, containers)
        ):
            raise PacBayesError(
                f"The likelihood of {outcome.name!r} is for ordered labels, but nothing shows "
                f"whether their order is the alphabet's ({listing(labels)}) or another. State it "
                "by pd.Categorical(column, [lowest, ..., highest], ordered=True)."
            )
        return outcome
    if is_stated and order != labels:
        raise PacBayesError(
            f"The data order the labels of {outcome.name!r} as {listing(labels)}, but the model "
            f"has them in the order {listing(order)}. For the model's order, pass "
            f"pd.Categorical(column, {order}). For the data's, build the model on its codes."
        )
    return replace(outcome, labels=tuple(order))


def _by_codes(
    labels: list[Any], codes: np.ndarray, inputs: dict[str, np.ndarray], containers: Containers
) -> list[Any] | None:
    """Return the labels in the order of the model's codes, if it holds these same rows."""
    own = containers.own_inputs
    held = [containers.own_response, *(x for name in own for x in columns_of(own[name]))]
    given = [codes, *(x for name in own for x in columns_of(inputs[name]))]
    for ours, theirs in pairings(held, given):
        found, places = np.unique([held[0][ours], codes[theirs]], axis=1).astype(int)
        is_matched = np.array_equal(found, range(len(labels))) and len(set(places)) == len(labels)
        # Other rows that are sorted by their label would match too.
        tells = not is_sorted(held[0][ours]) or any(
            np.allclose(one[ours], other[theirs])
            for one, other in zip(held[1:], given[1:], strict=True)
        )
        if is_matched and tells:
            return [labels[place] for place in places]
    return None


def _is_ordinal(outcome: Outcome, containers: Containers) -> bool:
    """PyMC's ordered likelihoods are plain Categoricals, but for a Deterministic or their cuts."""
    structure = containers.structure
    names = [own.name for own in structure.deterministics]
    has_cuts = any(isinstance(own, Ordered) for own in structure.transforms.values())
    return outcome.width > 2 and (has_cuts or f"{outcome.name}_probs" in names)
