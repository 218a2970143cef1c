"""What a PyMC model's draws say about rows."""

from functools import partial

import numpy as np
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.variable import TensorVariable

from pacbayes_pymc.classes.pymc.binding import Binding
from pacbayes_pymc.classes.pymc.distributions.kinds import is_censored, kind_of, uncensored
from pacbayes_pymc.classes.pymc.graph.observations import Form, lack_of_rows
from pacbayes_pymc.classes.pymc.graph.row_model import Evaluate
from pacbayes_pymc.classes.pymc.guards.measure import Support
from pacbayes_pymc.classes.pymc.guards.mismatches import compare_new
from pacbayes_pymc.classes.pymc.history.mixture_model import MIXTURE, SHARES
from pacbayes_pymc.classes.pymc.interpreter.dependence import reaching, read_by_value
from pacbayes_pymc.classes.pymc.trace_groups import PymcGroups, imputed_response, labelled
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

    def read(self, table: Table, response: bool) -> Rows:
        return self._read(table, response, new_groups=False)

    def read_new_groups(self, table: Table, response: bool) -> Rows:
        return self._read(table, response, new_groups=True)

    def _read(self, table: Table, response: bool, new_groups: bool) -> Rows:
        rows = self.binding.read(table, response, new_groups)
        compare_new(self.binding, table, rows)
        return rows

    def _evaluate(
        self, function: Evaluate, theta: np.ndarray, rows: Rows, seed: int | None = None
    ) -> np.ndarray:
        if self.binding.observations.form is Form.JOINT:
            raise PacBayesError(
                f"There is no result for each row, because {self.why_no_row_scores}."
            )
        if rows.new_groups:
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
        seed = int(rng.integers(2**63)) if rows.new_groups else None
        return self._evaluate(self.binding.model.predict, theta, rows, seed)

    def simulate_new(self, theta: np.ndarray, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        draw = partial(self.binding.model.simulate, rng=rng, censored=False)
        seed = int(rng.integers(2**63)) if rows.new_groups else None
        return self._evaluate(draw, theta, rows, seed)

    def simulate_alike(self, theta: np.ndarray, rows: Rows, seed: Seed) -> np.ndarray:
        model = self.binding.model
        plain = all(isinstance(rv.owner.op, RandomVariable) for rv in model.graphs.likelihoods)
        if model.sliceable and plain and not self.binding.structure.is_integrated:
            return self._evaluate(partial(super().simulate_alike, seed=seed), theta, rows)
        # Row by row would be far too slow.
        return self._evaluate(partial(self.simulate_new, rng=seed.rng()), theta, rows)

    def trace_groups(self) -> TraceGroups:
        return PymcGroups(self.binding)

    def variables(self, theta: np.ndarray, by_row: bool) -> Variables:
        binding = self.binding
        values = {name: np.array(x) for name, x in binding.parameters.constrain(theta).items()}
        for variable in binding.structure.deterministics:
            found = self._deterministic(variable, theta, by_row)
            if found is not None:
                values[variable.name] = found
        for name in (own for own in (MIXTURE, SHARES) if own in values):
            values[name] = values.pop(name)  # the user's own variables come first
        return binding.shown(labelled(binding, values | imputed_response(binding, theta, by_row)))

    def _deterministic(
        self, variable: TensorVariable, theta: np.ndarray, by_row: bool
    ) -> np.ndarray | None:
        """Return a Deterministic's draws, unless it is stale, random, or by row and unwanted."""
        parameters = self.binding.parameters
        rows = len(self.binding.all_rows)
        if any(x.name in self.binding.stale for x in read_by_value([variable])):
            return None
        function = parameters.graphs.expression(variable, parameters.feed)
        if function is None:
            return None
        (first,) = parameters.evaluate(function, theta[:1])
        if not by_row and rows in first.shape[1:]:
            return None
        return parameters.evaluate(function, theta, max(first.size, rows))[0]
