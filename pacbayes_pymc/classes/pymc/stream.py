"""A PyMC model as the online learners use it."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from pacbayes_pymc.classes.pymc.binding import Binding
from pacbayes_pymc.classes.pymc.engine import PymcEngine
from pacbayes_pymc.classes.pymc.graph.row_model import RowModel
from pacbayes_pymc.classes.pymc.graph.single_rows import SingleRows
from pacbayes_pymc.classes.pymc.guards.provenance import PymcProvenance
from pacbayes_pymc.core.draws import Sampling
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.stream import OneByOne, Stream, Tempered
from pacbayes_pymc.data import Rows, Table
from pacbayes_pymc.engines.frozen_schedule import FrozenSchedule, Start
from pacbayes_pymc.engines.particles import Particles, Target
from pacbayes_pymc.engines.smc.adaptive_run import AdaptiveRun, Cloud
from pacbayes_pymc.engines.smc.annealing import SmcAnnealer
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.losses import Loss


class PymcStream(Stream):
    """Evaluates the model's graphs, and carries draws by SMC."""

    def __init__(self, binding: Binding, seed: Seed, provenance: PymcProvenance) -> None:
        self._binding = binding
        self._model = binding.model
        self._seed = seed
        self._provenance = provenance
        parameters = binding.parameters
        self.labels = parameters.labels
        self.discrete = parameters.discrete
        constrained = parameters.potential is not None or bool(parameters.graphs.restricted)
        self.is_normalised = binding.structure.is_normalised and not constrained

    def check(self) -> None:
        binding = self._binding
        binding.parameters.require_few("a stream", "Refit it with pb.fit as rows arrive.")
        binding.structure.require_plain("A stream")
        reason: object = None
        if binding.structure.predicts_uncensored or binding.structure.is_integrated:
            reason = "it has no mean to score (name a `prediction`)"
        elif binding.structure.tempering:
            reason = "it is tempered already"
        elif self._provenance.entangled or not binding.model.sliceable:
            reason = self._provenance.obstacle or "it fixes its number of rows"
        if reason:
            raise PacBayesError(f"It cannot take one row at a time, because {reason}.")
        binding.read(Table(binding.source), response=False)  # refuses plain arrays

    def prior_draws(self, size: int, rng: np.random.Generator) -> np.ndarray:
        return self._annealer.prior_draws(size, rng)

    @cached_property
    def _annealer(self) -> SmcAnnealer:
        """It only leads the way into a constrained prior, for which its fewest particles do."""
        return PymcEngine(self._binding, Sampling(1, 1, self._seed)).annealer

    def predict_and_score(self, theta: np.ndarray, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        return self._model.both(theta, rows)

    def carry(
        self,
        theta: np.ndarray,
        rows: Rows,
        known: int,
        loss: Loss | None,
        rate: float,
        afresh: bool,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, float]:
        old = self._model.target((rows.take(slice(known)), loss, rate))
        new = {**old, self._model.energy(rows.take(slice(known, None)), loss, None): rate}
        run = AdaptiveRun(self.discrete, len(theta), rng)
        cloud = run.arrive(self._cloud(theta, old), new)
        if afresh:
            cloud = run.shortcut(cloud.particles.theta, new)
        return cloud.particles.theta, cloud.log_normalizer

    def solve(
        self, theta: np.ndarray, parts: Sequence[Tempered], afar: bool, rng: np.random.Generator
    ) -> tuple[np.ndarray, float]:
        run = AdaptiveRun(self.discrete, len(theta), rng)
        target = self._model.target(*parts)
        if afar:
            prior = self._cloud(self.prior_draws(len(theta), rng), self._model.target())
            theta = run.arrive(prior, target).particles.theta
        cloud = run.shortcut(theta, target)
        return cloud.particles.theta, cloud.log_normalizer

    def _cloud(self, theta: np.ndarray, target: Target) -> Cloud:
        schedule = FrozenSchedule(Start(self._binding.parameters.draw, target))
        return Cloud(Particles(theta, {}).scored(target), schedule)

    @cached_property
    def _real_shapes(self) -> dict[str, tuple[int, ...]] | None:
        """The shape of one row of each container, if all take any real number."""
        graphs, containers = self._model.graphs, self._binding.containers
        holders = {name: self._model.holders[name] for name in containers.needed_to_predict}
        if any(x in graphs.counts or graphs.inputs[x].dtype != "float64" for x in holders.values()):
            return None
        return {name: containers.row_shape(name) for name in holders}

    def read_one(self, row: Mapping[Any, Any]) -> dict[str, np.ndarray] | None:
        if self._real_shapes is None:
            return None
        found = {}
        for name, shape in self._real_shapes.items():
            if (values := self._binding.reader.plain_row(row, name, shape)) is None:
                return None
            found[name] = values
        return found

    def one_by_one(self, theta: np.ndarray, scored: bool) -> OneByOne:
        return SingleRows(self._model, theta, self._binding.containers.needed_to_predict, scored)

    def allows(self, theta: np.ndarray) -> np.ndarray:
        potential = self._binding.parameters.potential
        if potential is None:
            return super().allows(theta)
        return np.isfinite(potential.values(theta))

    def gradient(self, rows: Rows) -> Callable[[np.ndarray], np.ndarray] | None:
        return self._with_gradients.energy(rows, None, None).gradient

    @cached_property
    def _with_gradients(self) -> RowModel:
        """A copy of the model, which by itself builds gradients only for many parameters."""
        parameters = copy.copy(self._binding.parameters)
        parameters.wants_gradients = True
        return replace(self._model, parameters=parameters)
