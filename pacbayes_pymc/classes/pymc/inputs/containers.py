"""Which of a model's containers hold rows, and what the model needs them for."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from pacbayes_pymc.classes.pymc.distributions import kinds
from pacbayes_pymc.classes.pymc.graph.observations import Form
from pacbayes_pymc.classes.pymc.graph.structure import Structure
from pacbayes_pymc.classes.pymc.interpreter.dependence import reaching
from pacbayes_pymc.errors import PacBayesError, listing

Inputs = Mapping[str, str | Sequence[str]]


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
    needed, needed_to_score, needed_to_predict
        The names of those whose values reach any result, a row's likelihood, and its prediction.
    further, bounds
        The names of those that serve only the further observed variables, and only as bounds of a
        distribution.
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
        self.further = set(self.needed) - set(self._among(reaching(results)))
        self.needed_to_score = self._among(reaching(structure.row_outputs, structure.free))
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

    def needed_by_priors(self, besides: Collection[str]) -> list[str]:
        """Name the containers that the priors read, after some others."""
        return [*besides, *self._among(reaching(self.structure.free))]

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
