"""What a PyMC model's draws say about rows."""

import numpy as np
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.variable import TensorVariable

from pacbayes_pymc.classes.pymc import traces
from pacbayes_pymc.classes.pymc.interpreter.dependence import reaching, read_by_value
from pacbayes_pymc.classes.pymc.model.binding import Binding
from pacbayes_pymc.classes.pymc.model.roles import uncensored
from pacbayes_pymc.classes.pymc.model.structure import kind_of
from pacbayes_pymc.core.draws import Variables
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.protocols import Predictor
from pacbayes_pymc.core.trace import Trace
from pacbayes_pymc.data import Rows, Table, blocks


class PymcPredictor(Predictor):
    """A hypothesis holds all free variables, unconstrained and flattened."""

    def __init__(self, binding: Binding) -> None:
        self.binding = binding

    def read(self, table: Table, response: bool) -> Rows:
        return self.binding.read(table, response)

    def predict(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        return self.binding.model.predict(theta, rows)

    def log_likelihood(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        return self.binding.model.log_likelihood(theta, rows)

    def sampled(self, trace: Trace) -> np.ndarray:
        traces.check_origin(self.binding, trace)
        chains = traces.hypotheses(self.binding, trace)
        if np.isfinite(chains).all():
            traces.check_densities(self.binding, trace, chains)
        return chains

    def censoring_inputs(self) -> set[str] | None:
        model = self.binding.model
        graphs = model.graphs
        if graphs.likelihood is None or uncensored(graphs.likelihood) == [graphs.likelihood]:
            return None
        read = reaching(uncensored(graphs.likelihood))
        return {name for name, holder in model.holders.items() if graphs.inputs[holder] not in read}

    def sigma(self, theta: np.ndarray, rows: Rows) -> np.ndarray | None:
        distribution = self.binding.structure.distribution
        if distribution is None or kind_of(distribution) != "Normal":
            return None
        return self.binding.model.sigma(theta, rows)

    def simulate(self, theta: np.ndarray, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        return self.binding.model.simulate(theta, rows, rng)

    def simulate_alike(self, theta: np.ndarray, rows: Rows, seed: Seed) -> np.ndarray:
        model = self.binding.model
        assert model.graphs.likelihood is not None
        if model.sliceable and isinstance(model.graphs.likelihood.owner.op, RandomVariable):
            return super().simulate_alike(theta, rows, seed)
        return self.simulate(theta, rows, seed.rng())  # row by row would be far too slow

    def variables(self, theta: np.ndarray, by_row: bool) -> Variables:
        binding = self.binding
        values = {name: np.array(x) for name, x in binding.parameters.constrain(theta).items()}
        for variable in binding.structure.deterministics:
            found = self._deterministic(variable, theta, by_row)
            if found is not None:
                values[variable.name] = found
        dims = {name: binding.structure.dims.get(name, ()) for name in values}
        coords = {
            dim: binding.rows.index if dim in binding.row_dims else labels
            for dim, labels in binding.coords.items()
        }
        return Variables(values, dims, coords)

    def _deterministic(
        self, variable: TensorVariable, theta: np.ndarray, by_row: bool
    ) -> np.ndarray | None:
        """Return a Deterministic's draws, unless it is stale, random, or by row and unwanted."""
        parameters = self.binding.parameters
        rows = len(self.binding.rows)
        if any(x.name in self.binding.stale for x in read_by_value([variable])):
            return None
        function = parameters.graphs.expression(variable, parameters.feed)
        if function is None:
            return None
        (first,) = function(parameters.split(theta[:1]), parameters.feed)
        if not by_row and rows in first.shape[1:]:
            return None
        parts = [theta[part] for part in blocks(len(theta), max(first.size, rows))]
        return np.concatenate([function(parameters.split(x), parameters.feed)[0] for x in parts])
