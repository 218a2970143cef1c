"""What a trace holds of a PyMC model besides its posterior, in the shapes that PyMC gives it."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from pacbayes_pymc.classes.pymc.binding import Binding
from pacbayes_pymc.classes.pymc.distributions.quadrature import can_draw
from pacbayes_pymc.classes.pymc.graph.observations import Form, value_of
from pacbayes_pymc.core.draws import Variables
from pacbayes_pymc.core.predictor import TraceGroups


def labelled(
    binding: Binding, values: Mapping[str, np.ndarray], index: pd.Index | None = None
) -> Variables:
    """Give arrays the dims and coords of the model's variables of their names."""
    dims = {name: binding.structure.dims.get(name, ()) for name in values}
    row_dims = set(binding.row_dims)
    if binding.observations.form is Form.ROWS:
        with_rows = {*binding.containers.of_rows, *(x.name for x in binding.observations.response)}
        unnamed = [name for name in with_rows & set(values) if not any(dims[name][:1])]
        dims |= {name: (binding.row_dim, *dims[name][1:]) for name in unnamed}
        row_dims.add(binding.row_dim)
    index = binding.all_rows.index if index is None else index
    return Variables(dict(values), dims, binding.coords | dict.fromkeys(row_dims, index))


def imputed_response(binding: Binding, theta: np.ndarray, by_row: bool) -> dict[str, np.ndarray]:
    """Draw the responses that are missing, under the names that PyMC has for them."""
    gaps = binding.observations.imputed_response
    if gaps is None or binding.kept is None:
        return {}
    rows = binding.all_rows
    drawn = binding.model.simulate(theta, rows.take(~binding.kept), np.random.default_rng(0))
    if not by_row:
        return {gaps.unobserved.name: drawn}
    joined = np.tile(rows.y.astype(drawn.dtype), (len(theta), 1))
    joined[:, ~binding.kept] = drawn
    return {gaps.unobserved.name: drawn, gaps.name: joined}


class PymcGroups(TraceGroups):
    """Covers the further observed variables, and a response that is no plain vector."""

    def __init__(self, binding: Binding) -> None:
        self._binding = binding
        self._parameters = binding.parameters
        self._observations = binding.observations
        self.has_response = not binding.observations.is_vector

    def constants(self) -> Variables:
        binding = self._binding
        feed = self._parameters.feed
        values = {
            x.name: feed[x] if x in feed else value_of(x)
            for x in binding.structure.data
            if x in binding.structure.shared and x.name not in binding.stale
        }
        return labelled(binding, values)

    def log_priors(self, theta: np.ndarray) -> Variables:
        found = self._parameters.evaluate(self._parameters.graphs.natural_densities, theta)
        return labelled(self._binding, dict(zip(self._parameters.names, found, strict=True)))

    def further(self) -> Variables:
        values = {own.name: self._binding.values_of(own) for own in self._observations.further}
        return labelled(self._binding, values)

    def _parts(self, responses: np.ndarray) -> dict[str, np.ndarray]:
        parts = self._observations.split(responses, leading=responses.shape[:-1])
        return {own.name: values.astype(own.rv.dtype) for own, values in parts.items()}

    def named(self, responses: np.ndarray, index: pd.Index) -> Variables:
        return labelled(self._binding, self._parts(responses), index)

    def log_likelihoods(self, theta: np.ndarray) -> Variables:
        binding = self._binding
        graphs = self._parameters.graphs
        values = {}
        if self.has_response:
            names = (own.name for own in self._observations.response)
            values = dict(zip(names, binding.model.terms(theta, binding.rows), strict=True))
        for own in self._observations.further:
            function = graphs.expression(graphs.terms_of(own.rv), self._parameters.feed)
            assert function is not None
            (values[own.name],) = self._parameters.evaluate(function, theta, len(binding.rows))
        return labelled(binding, values)

    def replicates(self, theta: np.ndarray, rng: np.random.Generator) -> Variables:
        binding = self._binding
        observations = self._observations
        values = {}
        if self.has_response and all(map(can_draw, observations.response)):
            is_series = binding.model.graphs.simulation.steps_through_a_series
            if observations.form is Form.JOINT and is_series:
                return labelled(binding, {})  # it would take minutes, and PyMC can compile it
            values = self._parts(binding.model.simulate(theta, binding.rows, rng))
        for own in filter(can_draw, observations.further):
            sampler = self._parameters.graphs.simulation_of(own.rv, binding.values_of(own).shape)
            (values[own.name],) = self._parameters.evaluate(
                lambda at, feed, draw=sampler: draw(at, feed, len(at[0]), rng),
                theta,
                len(binding.rows),
            )
        return labelled(binding, values)
