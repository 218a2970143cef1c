"""Which of a model's containers hold rows, what it needs them for, and the data that they held."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph.basic import Variable

from pacbayes_pymc.classes.pymc.distributions import kinds
from pacbayes_pymc.classes.pymc.graph.observations import Form, lack_of_rows, value_of
from pacbayes_pymc.classes.pymc.graph.structure import Structure
from pacbayes_pymc.classes.pymc.inputs.axes import with_index
from pacbayes_pymc.classes.pymc.interpreter.dependence import reaching
from pacbayes_pymc.data import Rows, Table
from pacbayes_pymc.errors import PacBayesError, listing

Inputs = Mapping[str, str | Sequence[str]]

SINGLE_PRECISION = 1e-6


def are_close(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two arrays have the same values, of which one may be in single precision."""
    return first.size == second.size and np.allclose(
        first.ravel(), second.ravel(), SINGLE_PRECISION, atol=0, equal_nan=True
    )


def is_whole(values: np.ndarray) -> bool:
    """Whether all values are whole numbers."""
    return bool(np.isfinite(values).all() and (values == np.round(values)).all())


class Containers:
    """A snapshot of a model's containers and `coords`, with the user's `inputs` for them.

    Attributes
    ----------
    held
        What each shared variable and the response held.
    of_rows
        The containers that hold rows, by name.
    row_dims, lengths
        The dims along the rows, and the variables that hold their lengths.
    needed, needed_to_score, needed_to_predict, needed_by_priors
        The names of those that reach any result, a row's likelihood, its prediction, and a prior.
    further, bounds
        The names of those that serve only the further observed variables, and only as bounds of a
        distribution.
    of_response, made_for_response
        The names of the needed ones that hold the response, and of those not made by the user.
    """

    def __init__(self, structure: Structure, inputs: Inputs, coords: Mapping[str, Any]) -> None:
        observations = structure.observations
        responses = [own.name for own in observations.response]
        if unknown := [name for name in inputs if name not in (*structure.containers, *responses)]:
            raise PacBayesError(
                f"inputs names {listing(unknown)}, but the model's pm.Data containers are "
                f"{listing(structure.containers) or 'none'}."
            )
        self.structure = structure
        self.observations = observations
        self.inputs = dict(inputs)
        self.coords = {dim: labels for dim, labels in coords.items() if labels is not None}
        self._responses = [own.holder for own in observations.response]
        self.held = structure.held()
        has_rows = observations.form is Form.ROWS
        self.of_rows = {
            name: container
            for name, container in structure.containers.items()
            if has_rows and (name in inputs or self._holds_rows(name))
        }
        dims = [structure.dims.get(name) for name in (*responses, *self.of_rows) if has_rows]
        self.row_dims = {own[0] for own in dims if own and own[0] is not None}
        self.lengths = [structure.dim_lengths[dim] for dim in sorted(self.row_dims)]
        results = [*structure.row_outputs, *structure.free, *structure.potentials]
        further = [x for own in observations.further for x in (own.rv, own.holder)]
        self.needed = self._among(reaching([*results, *further]))
        self.of_response = [x for x in self.needed if self.of_rows[x] in self._responses]
        self.made_for_response = set(self.of_response) - {x.name for x in structure.data}
        self.further = set(self.needed) - set(self._among(reaching(results)))
        self.needed_to_score = self._among(reaching(structure.row_outputs, structure.free))
        self.needed_by_priors = self._among(reaching(structure.free))
        self.needed_to_predict = self.needed_to_score
        if structure.predicts_uncensored:
            bare = [x for rv in structure.row_outputs[1:] for x in kinds.uncensored(rv)]
            self.needed_to_predict = self._among(reaching(bare, structure.free))
        if structure.named_prediction is None:  # a mean takes whatever bounds its distribution does
            results = results[1:]
        self.bounds = self._among(kinds.mere_bounds([*results, *further]))

    @property
    def own_response(self) -> np.ndarray:
        """The response that the model held."""
        return self.observations.joined([self.held[x] for x in self._responses])

    @property
    def own_inputs(self) -> dict[str, np.ndarray]:
        """The rows that the model held in the other containers that it needs."""
        holders = {name: self.of_rows[name] for name in self.needed}
        return {name: self.held[x] for name, x in holders.items() if x not in self._responses}

    def row_shape(self, name: str) -> tuple[int, ...]:
        """Return the shape of one row of a container."""
        return self.held[self.of_rows[name]].shape[1:]

    def _among(self, variables: Collection[Variable]) -> list[str]:
        return [name for name, container in self.of_rows.items() if container in variables]

    def _holds_rows(self, name: str) -> bool:
        structure = self.structure
        container = structure.containers[name]
        if container in self._responses:
            return True
        dims = structure.dims.get(name)
        response = structure.dims.get(structure.name) or structure.dims.get(structure.observed.name)
        if dims and dims[0] and response and response[0]:
            return bool(dims[0] == response[0])
        return bool(self.held[container].shape[:1] == self.held[structure.observed].shape[:1])

    def feed(
        self, arrays: Mapping[str, np.ndarray], rows: int, as_real: Mapping[Variable, Variable]
    ) -> dict[Variable, np.ndarray]:
        """Return the shared variables' values, with `arrays` in the place of the model's rows."""
        feed = self.held | dict.fromkeys(self.lengths, np.asarray(rows))
        for name, container in self.of_rows.items():
            if name in arrays:
                whole = is_whole(arrays[name])
                feed[container] = arrays[name].astype(container.dtype if whole else float)
                if not whole and not container.dtype.startswith("float"):
                    feed[as_real[container]] = feed[container]
            elif len(feed[container]) != rows:
                feed[container] = np.zeros((rows, *self.row_shape(name)), container.dtype)
        return feed

    def _held_in(self, containers: Mapping[str, Variable]) -> dict[str, np.ndarray]:
        """Return what some containers and the response's variables held, by name."""
        responses = {own.name: own.holder for own in self.observations.response}
        return {name: self.held[x] for name, x in {**containers, **responses}.items()}

    def own_table(self) -> Table:
        """Return the rows that the model holds."""
        imputed = [self.observations.imputed_response, *self.observations.imputed_predictors]
        held = self._held_in(self.of_rows) | {own.name: own.values for own in imputed if own}
        name = self.structure.name
        labels = [self.coords[dim] for dim in sorted(self.row_dims) if dim in self.coords]
        index = pd.Index(labels[0]) if labels and len(labels[0]) == len(held[name]) else None
        return Table(held | {name: with_index(held[name], index)})

    def values_as_rows(self, table: Table | None) -> Rows:
        """Return all values as the rows of a model that has none. A table can only repeat them."""
        if table is not None:
            held = self._held_in(self.structure.containers)
            given = [name for name in held if name in table]
            if not given or not all(are_close(table.numbers(name), held[name]) for name in given):
                raise PacBayesError(
                    "It can be fitted only to the data that it holds, because "
                    f"{lack_of_rows(self.observations)}. Leave out `data`, or call pm.set_data "
                    "first."
                )
        y = self.own_response.astype(float)
        labels = self.coords.get(str(next(iter(self.observations.response[0].dims), "")), ())
        return Rows({}, y, pd.Index(labels) if len(labels) == len(y) else pd.RangeIndex(len(y)))

    def check_kept_data(self, table: Table) -> None:
        """Speak up if the table has other values for what it cannot replace."""
        for own in self.observations.further:
            is_ignored = own.name in table and own.holder not in self.of_rows.values()
            if is_ignored and not are_close(table.numbers(own.name), value_of(own.holder)):
                raise PacBayesError(
                    f"The data have other values for {own.name!r}, which has other rows than the "
                    "response, and so stays as the model has it. Change it in the model."
                )

    def check_lengths(self) -> None:
        """Name the containers that may keep a model from reading its own rows."""
        rows = len(self.own_response)
        shapes = {name: self.held[x].shape for name, x in self.structure.containers.items()}
        if odd := [f"{name!r} has {x[0]}" for name, x in shapes.items() if x and x[0] != rows]:
            raise PacBayesError(
                f"The model's data do not fit together: the response {self.structure.name!r} has "
                f"{rows} rows, but {' and '.join(odd)}. After pm.set_data, put the training rows "
                "back."
            ) from None

    def with_own_gaps(self, table: Table) -> Table:
        """Return a training table in which each missing predictor points to its parameter."""
        for own in self.observations.imputed_predictors:
            if own.name not in table or not are_close(table.numbers(own.name), own.values):
                raise PacBayesError(
                    f"The model has a parameter for each missing value of {own.name!r}, so it can "
                    "be fitted only to the rows that it was built with. Leave out `data`."
                )
            table = table.with_columns({x.name: value_of(x) for x in (own.container, own.places)})
        return table
