"""A PyMC model as a class."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.tensor.random.op import RandomVariable

from pacbayes_pymc.classes.pymc.copying import copy_variables
from pacbayes_pymc.classes.pymc.history.mixture_model import SHARES, JointPrior, with_mixture
from pacbayes_pymc.classes.pymc.history.summaries import Learner, summary_of
from pacbayes_pymc.classes.pymc.interpreter.program import read_by_value
from pacbayes_pymc.classes.pymc.model import separation
from pacbayes_pymc.classes.pymc.model.binding import Binding, graphs_of, response_names
from pacbayes_pymc.classes.pymc.model.structure import kind_of, value_of
from pacbayes_pymc.core.class_prior import BASE, ClassPrior, TaskSummary
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.protocols import (
    Candidate,
    Posterior,
    Sampling,
    Specification,
    Tempering,
    Variables,
)
from pacbayes_pymc.core.versions import MODEL_TYPES
from pacbayes_pymc.data import Fingerprint, Rows, Table, blocks
from pacbayes_pymc.data.split import Split
from pacbayes_pymc.engines.annealing import Annealer
from pacbayes_pymc.errors import PacBayesError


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
    _holds_rows: ClassVar[bool] = True
    _first_conventions: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not isinstance(self.model, MODEL_TYPES):
            raise PacBayesError(
                f"model must be a pm.Model, but is of type {type(self.model).__name__}."
            )
        if not isinstance(self.prediction, str | None):
            raise PacBayesError("prediction must be the name of a variable, such as 'mu'.")
        if not isinstance(self.inputs, Mapping | None):
            raise PacBayesError("inputs must map containers to columns: {'x': ['age', 'bmi']}.")

    def _bind(self, table: Table | None, sampling: Sampling, split: Split) -> "PymcCandidate":
        binding = Binding(self.model, self.prediction, self.inputs, table, self._first_conventions)
        return PymcCandidate(binding, sampling)

    def _with_first_conventions(self) -> Specification:
        return _FirstConventions(self.model, self.prediction, self.inputs)

    def _as_pymc(self, data: Any) -> tuple[pm.Model, str | None]:
        if data is None:
            return self.model, self.prediction
        binding = Binding(self.model, self.prediction, self.inputs, Table(data))
        return binding.filled_copy(self.model), self.prediction

    def _response_names(self) -> list[str]:
        return response_names(
            graphs_of(self.model, self.prediction)[0].structure, self.inputs or {}
        )

    def _with_prior(self, prior: ClassPrior) -> Specification:
        if set(prior.weights) == {BASE}:
            return self
        graphs = graphs_of(self.model, self.prediction)[0]
        # The copy holds its own pm.Data, so it is good only while those without rows stay the same.
        held = [value_of(x) for x in graphs.structure.shared]
        held += [np.array(labels, dtype=object) for labels in self.model.coords.values()]
        same = graphs in prior.built and all(map(np.array_equal, held, prior.built[graphs][1]))
        if not same:
            prior.built.pop(("learner", graphs), None)
            prior.built[graphs] = learned_model(self.model, self.prediction, prior)[0], held
        return _Informed(prior.built[graphs][0], self.prediction, self.inputs, prior, self)


class _FirstConventions(ModelClass):
    """A model as the fits of file format 1 read it."""

    _first_conventions = True


@dataclass(frozen=True, eq=False)
class _Informed(ModelClass):
    """A model that was generated from a learned prior."""

    prior: ClassPrior | None = None
    original: ModelClass | None = None

    @property
    def _first_conventions(self) -> bool:  # type: ignore[override]
        return self.original is not None and self.original._first_conventions

    def _bind(self, table: Table | None, sampling: Sampling, split: Split) -> "PymcCandidate":
        candidate = super()._bind(table, sampling, split)
        candidate.prior = self.prior
        if self.original is not None:  # its priors are now hidden inside the mixture
            original = self.original._bind(table, sampling, split)
            candidate.obstacle = original.obstacle or candidate.obstacle
        return candidate


def _learner(model: pm.Model, prediction: str | None, prior: ClassPrior) -> Learner:
    graphs = graphs_of(model, prediction)[0]
    if (key := ("learner", graphs)) not in prior.built:
        prior.built[key] = Learner(model, graphs, prior)
    return prior.built[key]


def learned_model(
    model: pm.Model, prediction: str | None, prior: ClassPrior
) -> tuple[pm.Model, Callable[[], int]]:
    """Return the model under a learned prior, and a way to count the prior's far-apart modes."""
    if set(prior.weights) == {BASE}:  # the history gives this class no weight
        copy_variables(model, result := pm.Model(model=None))
        return result, lambda: 1
    joint = JointPrior(_learner(model, prediction, prior), prior)
    return with_mixture(model, joint), joint.normals.separated_modes


class PymcCandidate(Candidate):
    """A PyMC model with its rows, sampled by tempered SMC."""

    assumptions = (
        "the models, their priors and any scaling or basis of the predictors were fixed without "
        "these rows",
    )

    def __init__(self, binding: Binding, sampling: Sampling) -> None:
        self.binding, self.outcome, self.rows = binding, binding.outcome, binding.rows
        structure, parameters, model = binding.structure, binding.parameters, binding.model
        sampling.check_room(len(parameters.discrete))
        if tag := structure.tempering:
            self.tempered = Tempering(tag.rate, tag.loss)
        self.normal = (
            structure.distribution is not None and kind_of(structure.distribution) == "Normal"
        )
        if reason := binding.slowness:
            self.notes = (f"This class takes a slow path, because {reason}. Only speed suffers.",)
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
            flat_loss=structure.distribution is not None and self.outcome.labels is None,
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

    def leak(self, rows: Rows) -> str | None:
        return separation.copied_response(self.binding.model, rows)

    def seen(self) -> list[Fingerprint]:
        return [*super().seen(), *self.binding.structure.shaping_rows]

    def preview(self, tempering: Tempering) -> Posterior:
        return self.annealer.preview(tempering)

    def posterior(self, tempering: Tempering) -> Posterior:
        posterior = self.annealer.posterior(tempering)
        if self.prior is not None:
            posterior.tables = {"components": partial(self._components, self.prior, posterior)}
        return posterior

    def _shares(self, theta: np.ndarray) -> np.ndarray:
        """Return draws × components of probabilities, the base component last."""
        parameters = self.binding.parameters
        (shares,) = (x for x in self.binding.structure.deterministics if x.name == SHARES)
        function = parameters.graphs.expression(shares, parameters.feed)
        assert function is not None
        return function(parameters.split(theta), parameters.feed)[0]

    def _components(self, prior: ClassPrior, posterior: Posterior) -> pd.DataFrame:
        found = self._shares(posterior.draws.theta).mean(axis=0)
        names = sorted(prior.weights, key=lambda name: name == BASE)
        table = {"prior": [prior.weights[name] for name in names], "posterior": found}
        return pd.DataFrame(table, pd.Index(names, dtype=object, tupleize_cols=False))

    def summary(self, posterior: Posterior) -> TaskSummary:
        binding, theta = self.binding, posterior.draws.theta
        # Under a learned prior, the model's own variables have become Deterministics.
        values = (
            self.variables(theta, by_row=False).values
            if self.prior
            else binding.parameters.constrain(theta)
        )
        return summary_of(values, binding.structure.dims, binding.coords)

    def for_streams(self) -> Binding:
        if self.tempered or not (self.separate and self.binding.model.sliceable):
            reason = (
                "it is tempered already"
                if self.tempered
                else self.obstacle or "it fixes its number of rows"
            )
            raise PacBayesError(f"It cannot take one row at a time, because {reason}.")
        self.binding.read(Table(self.source), response=False)  # refuses rows in plain arrays
        return self.binding

    def prior_draws(self, size: int, rng: np.random.Generator) -> np.ndarray:
        return self.annealer.prior_draws(size, rng)

    def learned_draws(self, size: int, rng: np.random.Generator) -> np.ndarray:
        theta = self.binding.parameters.draw(size, rng)
        shares = self._shares(theta)
        assert self.prior is not None
        return theta[rng.random(size) >= shares[:, -1]] if BASE in self.prior.weights else theta

    def recall(
        self, prior: ClassPrior, component: Any, without: Any, size: int, rng: np.random.Generator
    ) -> np.ndarray:
        learner = _learner(self.binding.original, self.binding.prediction, prior)
        return learner.draw(learner.of_component(component, without), size, rng)

    def predict(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        return self.binding.model.predict(theta, rows)

    def log_likelihood(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        return self.binding.model.log_likelihood(theta, rows)

    def sigma(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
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
        binding, parameters = self.binding, self.binding.parameters
        values = {name: np.array(x) for name, x in parameters.constrain(theta).items()}
        for variable in binding.structure.deterministics:
            if any(x.name in binding.stale for x in read_by_value([variable])):
                continue
            if (function := parameters.graphs.expression(variable, parameters.feed)) is None:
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
