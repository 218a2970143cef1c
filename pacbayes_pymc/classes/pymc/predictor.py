"""What a PyMC model's draws say about rows, and what a trace holds of them in PyMC's shapes."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
from pytensor.tensor.random.op import RandomVariable

from pacbayes_pymc.classes.pymc.binding import Binding
from pacbayes_pymc.classes.pymc.distributions.drawing import can_draw
from pacbayes_pymc.classes.pymc.distributions.kinds import counts, is_censored, kind_of, uncensored
from pacbayes_pymc.classes.pymc.graph.observations import Form, lack_of_rows, value_of
from pacbayes_pymc.classes.pymc.graph.row_model import Evaluate
from pacbayes_pymc.classes.pymc.guards.measure import Support
from pacbayes_pymc.classes.pymc.guards.mismatches import compare_new
from pacbayes_pymc.classes.pymc.history.mixture_model import MIXTURE, SHARES
from pacbayes_pymc.classes.pymc.interpreter.dependence import reaching, read_by_value
from pacbayes_pymc.classes.pymc.interpreter.program import Random
from pacbayes_pymc.classes.pymc.traces import as_sampled
from pacbayes_pymc.core.draws import Variables
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.predictor import Predictor, TraceGroups
from pacbayes_pymc.core.trace import Trace
from pacbayes_pymc.data import Rows, Table
from pacbayes_pymc.errors import PacBayesError


class PymcPredictor(Predictor):
    """A hypothesis holds all free variables, unconstrained and flattened."""

    def __init__(self, binding: Binding) -> None:
        self.binding = binding
        structure = binding.structure
        if potential := binding.observations.potential:
            self.why_no_row_scores = (
                f"the Potential {potential!r} is a likelihood with no term for each row"
            )
        elif binding.observations.form is Form.JOINT:
            self.why_no_row_scores = lack_of_rows(binding.observations)
        self.has_rows = binding.observations.form is Form.ROWS
        plain = binding.observations.is_vector and not structure.predicts_uncensored
        self.predicts_means = plain and not structure.is_integrated

    def read(self, table: Table, response: bool, new_groups: bool = False) -> Rows:
        rows = self.binding.read(table, response, new_groups)
        compare_new(self.binding, table, rows)
        return rows

    def read_new_groups(self, table: Table, response: bool) -> Rows:
        return self.read(table, response, new_groups=True)

    def _evaluate(
        self, function: Evaluate, theta: np.ndarray, rows: Rows, rng: Random = None
    ) -> np.ndarray:
        if self.binding.observations.form is Form.JOINT:
            raise PacBayesError(
                f"There is no result for each row, because {self.why_no_row_scores}."
            )
        if rows.new_groups:
            seed = None if rng is None else int(rng.integers(2**63))
            return self.binding.populations.evaluate(function, theta, rows, seed)
        return function(theta, rows)

    def predict(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        return self._evaluate(self.binding.model.predict, theta, rows)

    def log_likelihood(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        return self._evaluate(self.binding.model.log_likelihood, theta, rows)

    def witness(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        model = self.binding.model
        if self.binding.observations.form is Form.JOINT and rows.origin is not None:
            whole, which = rows.origin
            terms, *others = model.terms(theta, whole)
            if not others and terms.shape[1:] == whole.y.shape:  # each reads other values too
                return terms[:, which]
        return (model.predict if self.predicts_means else model.log_likelihood)(theta, rows)

    def sampled(self, trace: Trace) -> np.ndarray:
        return as_sampled(self.binding, trace)

    def censoring_inputs(self) -> set[str] | None:
        model = self.binding.model
        graphs = model.graphs
        if self.binding.observations.is_wide:
            return {name for name, holder in model.holders.items() if holder in graphs.counts}
        if not any(map(is_censored, graphs.likelihoods)):
            return None
        read = reaching([x for rv in graphs.likelihoods for x in uncensored(rv)])
        return {name for name, holder in model.holders.items() if graphs.inputs[holder] not in read}

    def limits(self, rows: Rows) -> Support:
        measure = self.binding.measure if self.binding.observations.has_own_logp else None
        return measure.support if measure else super().limits(rows)

    def trials(self, rows: Rows) -> np.ndarray | None:
        binding = self.binding
        model = binding.model
        found = list(counts(model.graphs.likelihoods))
        if len(found) != 1 or binding.structure.named_prediction is not None:
            return None
        if set(reaching(found)) & set(binding.parameters.graphs.values):
            return None
        theta = np.zeros((1, len(binding.parameters.discrete)))
        return np.broadcast_to(model.evaluate(found[0], theta, rows).ravel(), len(rows))

    def sigma(self, theta: np.ndarray, rows: Rows) -> np.ndarray | None:
        distribution = self.binding.structure.distribution
        if distribution is None or kind_of(distribution) != "Normal" or not self.predicts_means:
            return None
        return self.binding.model.sigma(theta, rows)

    def simulate(self, theta: np.ndarray, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        return self._evaluate(partial(self.binding.model.simulate, rng=rng), theta, rows)

    def predict_jointly(
        self, theta: np.ndarray, rows: Rows, rng: np.random.Generator
    ) -> np.ndarray:
        return self._evaluate(self.binding.model.predict, theta, rows, rng)

    def simulate_new(self, theta: np.ndarray, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        draw = partial(self.binding.model.simulate, rng=rng, censored=False)
        return self._evaluate(draw, theta, rows, rng)

    def simulate_alike(self, theta: np.ndarray, rows: Rows, seed: Seed) -> np.ndarray:
        model = self.binding.model
        plain = all(isinstance(rv.owner.op, RandomVariable) for rv in model.graphs.likelihoods)
        if model.sliceable and plain and not self.binding.structure.is_integrated:
            return self._evaluate(partial(super().simulate_alike, seed=seed), theta, rows)
        # Row by row would be far too slow.
        return self._evaluate(partial(self.simulate_new, rng=seed.rng()), theta, rows)

    def trace_groups(self) -> TraceGroups:
        return _PymcGroups(self.binding)

    def variables(self, theta: np.ndarray, by_row: bool) -> Variables:
        binding = self.binding
        parameters = binding.parameters
        rows = len(binding.all_rows)
        values = {name: np.array(x) for name, x in parameters.constrain(theta).items()}
        # A Deterministic is left out if it is stale, random, or by row and unwanted.
        for variable in binding.structure.deterministics:
            is_stale = any(x.name in binding.stale for x in read_by_value([variable]))
            if is_stale or not (function := parameters.expression(variable)):
                continue
            (first,) = parameters.evaluate(function, theta[:1])
            if by_row or rows not in first.shape[1:]:
                width = max(first.size, rows)
                (values[variable.name],) = parameters.evaluate(function, theta, width)
        for name in (own for own in (MIXTURE, SHARES) if own in values):
            values[name] = values.pop(name)  # the user's own variables come first
        return binding.shown(_labelled(binding, values | _imputed_response(binding, theta, by_row)))


def _labelled(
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


def _imputed_response(binding: Binding, theta: np.ndarray, by_row: bool) -> dict[str, np.ndarray]:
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


class _PymcGroups(TraceGroups):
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
        return _labelled(binding, values)

    def log_priors(self, theta: np.ndarray) -> Variables:
        found = self._parameters.evaluate(self._parameters.graphs.natural_densities, theta)
        return _labelled(self._binding, dict(zip(self._parameters.names, found, strict=True)))

    def further(self) -> Variables:
        values = {own.name: self._binding.values_of(own) for own in self._observations.further}
        return _labelled(self._binding, values)

    def _parts(self, responses: np.ndarray) -> dict[str, np.ndarray]:
        parts = self._observations.split(responses, leading=responses.shape[:-1])
        return {own.name: values.astype(own.rv.dtype) for own, values in parts.items()}

    def named(self, responses: np.ndarray, index: pd.Index) -> Variables:
        return _labelled(self._binding, self._parts(responses), index)

    def log_likelihoods(self, theta: np.ndarray) -> Variables:
        binding = self._binding
        values = {}
        if self.has_response:
            names = (own.name for own in self._observations.response)
            values = dict(zip(names, binding.model.terms(theta, binding.rows), strict=True))
        for own in self._observations.further:
            function = self._parameters.expression(self._parameters.graphs.terms_of(own.rv))
            assert function is not None
            (values[own.name],) = self._parameters.evaluate(function, theta, len(binding.rows))
        return _labelled(binding, values)

    def replicates(self, theta: np.ndarray, rng: np.random.Generator) -> Variables:
        binding = self._binding
        observations = self._observations
        values = {}
        if self.has_response and all(map(can_draw, observations.response)):
            is_series = binding.model.graphs.simulation(False).steps_through_a_series
            if observations.form is Form.JOINT and is_series:
                return _labelled(binding, {})  # it would take minutes, and PyMC can compile it
            values = self._parts(binding.model.simulate(theta, binding.rows, rng))
        for own in filter(can_draw, observations.further):
            sampler = self._parameters.graphs.simulation_of(own.rv, binding.values_of(own).shape)
            draw = partial(sampler, rng=rng)
            (values[own.name],) = self._parameters.evaluate(draw, theta, len(binding.rows))
        return _labelled(binding, values)
