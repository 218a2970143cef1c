"""A PyMC model as a class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
from pytensor.tensor.random.op import RandomVariable

from pacbayes_pymc.data import Fingerprint, Rows, Table, blocks
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.execution import Seed
from pacbayes_pymc.model_classes.annealing import Annealer
from pacbayes_pymc.model_classes.protocol import (
    Candidate,
    Posterior,
    Sampling,
    Specification,
    Tempering,
    Variables,
)
from pacbayes_pymc.pymc_bridge import separation
from pacbayes_pymc.pymc_bridge.binding import Binding
from pacbayes_pymc.pymc_bridge.program import read_by_value


@dataclass(frozen=True, eq=False)
class ModelClass(Specification):
    """A PyMC model, with options for how it predicts and reads a table.

    Parameters
    ----------
    model
        A model with one observed variable, one value per row.
    prediction
        The name of a variable to predict with, in place of the response's mean. For labels it
        must hold probabilities.
    inputs
        For each `pm.Data` container, the column or columns that fill it, such as
        ``{"x": ["age", "bmi"]}``. Other containers are filled from the column of their own name.
    """

    model: pm.Model
    prediction: str | None = None
    inputs: Mapping[str, str | Sequence[str]] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.model, pm.Model):
            raise PacBayesError(f"model must be a pm.Model, but is {self.model!r}.")
        if not isinstance(self.prediction, str | None):
            raise PacBayesError("prediction must be the name of a variable, such as 'mu'.")
        if not isinstance(self.inputs, Mapping | None):
            raise PacBayesError("inputs must map containers to columns: {'x': ['age', 'bmi']}.")

    def _bind(self, table: Table | None, sampling: Sampling, shuffle: Seed) -> "PymcCandidate":
        return PymcCandidate(Binding(self.model, self.prediction, self.inputs, table), sampling)

    def _as_pymc(self, data: Any) -> tuple[pm.Model, str | None]:
        if data is None:
            return self.model, self.prediction
        binding = Binding(self.model, self.prediction, self.inputs, Table(data))
        return binding.filled_copy(self.model), self.prediction


class PymcCandidate(Candidate):
    """A PyMC model with its rows, sampled by tempered SMC."""

    assumptions = (
        "the models, their priors and any scaling or basis of the predictors were fixed without "
        "these rows",
    )

    def __init__(self, binding: Binding, sampling: Sampling) -> None:
        self.binding, self.outcome, self.rows = binding, binding.outcome, binding.rows
        structure, parameters, model = binding.structure, binding.parameters, binding.model
        if tag := structure.tempering:
            self.tempered = Tempering(tag.rate, tag.loss)
        self.row_dim = min(binding.row_dims, default=f"{structure.name}_dim_0")
        entangled = separation.prediction_obstacle(model, self.rows)
        if not binding.separate:
            entangled = (
                "a row's prediction or likelihood depends on other rows, or on a variable of that "
                "row alone (keep rows on the first axis, and scale them with fixed numbers)"
            )
        self.separate = entangled is None
        self.obstacle = separation.prior_obstacle(model, self.rows, binding.row_dims) or entangled
        self.annealer = Annealer(
            prior=parameters.prior,
            potential=parameters.potential,
            constraints=[x.name for x in structure.potentials] + parameters.graphs.restricted,
            energy=partial(model.energy, self.rows),
            labels=parameters.labels,
            discrete=parameters.discrete,
            normalised=structure.is_normalised,
            needle=structure.distribution is not None and self.outcome.labels is None,
            sampling=sampling,
        )

    @property
    def source(self) -> Mapping[Any, Any]:
        return self.binding.source

    def read(self, table: Table, response: bool) -> Rows:
        return self.binding.read(table, response)

    def start_from(self, trace: Mapping[str, np.ndarray], tempering: Tempering) -> None:
        theta = self.binding.parameters.unconstrain(trace)
        theta = theta[np.isfinite(theta).all(axis=1)]
        if len(theta) >= 20:
            self.annealer.start_from(theta[:: max(1, len(theta) // 4000)], tempering)

    def seen(self) -> list[Fingerprint]:
        return [*super().seen(), *self.binding.structure.shaping_rows]

    def preview(self, tempering: Tempering) -> Posterior:
        return self.annealer.preview(tempering)

    def posterior(self, tempering: Tempering) -> Posterior:
        return self.annealer.posterior(tempering)

    def predict(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        return self.binding.model.predict(theta, rows)

    def log_likelihood(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        return self.binding.model.log_likelihood(theta, rows)

    def simulate(self, theta: np.ndarray, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        return self.binding.model.simulate(theta, rows, rng)

    def simulate_alike(self, theta: np.ndarray, rows: Rows, seed: Seed) -> np.ndarray:
        model = self.binding.model
        assert model.graphs.likelihood is not None
        if model.sliceable and isinstance(model.graphs.likelihood.owner.op, RandomVariable):
            return super().simulate_alike(theta, rows, seed)
        return self.simulate(theta, rows, seed.rng())  # row by row would be far too slow

    def variables(self, theta: np.ndarray, by_row: bool) -> Variables:
        binding, parameters = self.binding, self.binding.parameters
        values = {name: np.array(x) for name, x in parameters.constrain(theta).items()}
        for variable in binding.structure.deterministics:
            if any(x.name in binding.stale for x in read_by_value([variable])):
                continue
            if (function := parameters.graphs.expression(variable)) is None:
                continue
            (first,) = function(parameters.split(theta[:1]), parameters.feed)
            if by_row or len(self.rows) not in first.shape[1:]:
                values[variable.name] = np.concatenate(
                    [
                        function(parameters.split(theta[part]), parameters.feed)[0]
                        for part in blocks(len(theta), max(first.size, len(self.rows)))
                    ]
                )
        dims = {name: binding.structure.dims.get(name, ()) for name in values}
        coords = {
            dim: self.rows.index if dim in binding.row_dims else labels
            for dim, labels in binding.coords.items()
        }
        return Variables(values, dims, coords)
