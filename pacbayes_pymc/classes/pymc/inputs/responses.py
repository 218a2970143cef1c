"""Finding a model's response among the columns of a table, and numbering its labels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pymc.distributions.transforms import Ordered

from pacbayes_pymc.classes.pymc.graph.observations import Observed
from pacbayes_pymc.classes.pymc.graph.structure import Structure
from pacbayes_pymc.classes.pymc.inputs.axes import Axes, with_index
from pacbayes_pymc.classes.pymc.inputs.containers import Containers, Inputs, is_whole
from pacbayes_pymc.data import Outcome, Rows, Table
from pacbayes_pymc.data.overlap.likeness import columns_of, is_sorted, pairings
from pacbayes_pymc.errors import PacBayesError, listing


def response_names(structure: Structure, inputs: Inputs, own: Observed | None = None) -> list[str]:
    """Return the names under which the data may hold a variable of the response, best first."""
    own = own or structure.observations.response[0]
    names = [own.name, own.holder.name] if own.holder.name in structure.containers else [own.name]
    mapped = [inputs[name] for name in names if name in inputs]
    return np.atleast_1d(mapped[-1]).tolist() + names if mapped and own.holder.ndim == 1 else names


def mapped_columns(inputs: Inputs, name: str) -> list[Any]:
    """Return the columns that `inputs` gives for a name, or else the name itself."""
    mapped = inputs.get(name, name)
    return [mapped] if isinstance(mapped, str) else list(mapped)


def stacked(table: Table, columns: list[Any]) -> np.ndarray:
    """Put the numbers of several columns side by side. One array stays as it is."""
    parts = [table.numbers(column) for column in columns]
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

    def without_gaps(self, table: Table) -> tuple[Table, np.ndarray | None]:
        """Return the table with stand-ins for missing responses, and a mask of the others."""
        column = self.column(table)
        values = table.vector(column)
        known = values.notna().to_numpy()
        if known.all() or not known.any():
            return table, None
        given = table.column(column)
        filled = values.fillna(values[known].iloc[0])
        filled = filled.set_axis(given.index) if isinstance(given, pd.Series) else filled.to_numpy()
        return table.with_columns({column: filled}), known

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
        outcome = Outcome.of_labels(self._structure.name, labels, table, self.column(table))
        return outcome if self._settled else self._in_model_order(outcome, table, rows)

    def _in_model_order(self, outcome: Outcome, table: Table, rows: Rows) -> Outcome:
        """Order a table's labels by the model's codes for the same rows, or else by its coords."""
        labels = list(outcome.labels or ())
        if set(labels) == set(range(len(labels))):  # these are codes themselves
            return outcome
        is_text = isinstance(labels[0], str)
        is_stated = getattr(table.column(self.column(table)).dtype, "ordered", False)
        # Coords of two labels often name something else, since one probability needs no dim.
        coords = self._containers.coords.values()
        listed = {tuple(own) for own in coords if is_text and set(own) == set(labels)}
        order = _by_codes(labels, self.encoded(table, outcome), rows.inputs, self._containers)
        order = order or (list(listed.pop()) if len(listed) == 1 and len(labels) > 2 else None)
        is_alphabetical = is_text and not is_stated and labels == sorted(labels, key=str)
        if not order and is_alphabetical and outcome.width > 2 and _is_ordinal(self._structure):
            raise PacBayesError(
                f"The likelihood of {outcome.name!r} is for ordered labels, but nothing shows "
                f"whether their order is the alphabet's ({listing(labels)}) or another. State it "
                "by pd.Categorical(column, [lowest, ..., highest], ordered=True)."
            )
        if order and is_stated and order != labels:
            raise PacBayesError(
                f"The data order the labels of {outcome.name!r} as {listing(labels)}, but the "
                f"model has them in the order {listing(order)}. For the model's order, pass "
                f"pd.Categorical(column, {order}). For the data's, build the model on its codes."
            )
        return replace(outcome, labels=tuple(order)) if order else outcome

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
            values = stacked(table, self.columns(table, own))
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


def _is_ordinal(structure: Structure) -> bool:
    """PyMC's ordered likelihoods are plain Categoricals, but for a Deterministic or their cuts."""
    has_cuts = any(isinstance(own, Ordered) for own in structure.transforms.values())
    return has_cuts or any(x.name == f"{structure.name}_probs" for x in structure.deterministics)
