"""A PyMC class's posteriors, by tempered SMC."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from pacbayes_pymc.classes.pymc.history.carrying import components
from pacbayes_pymc.classes.pymc.model.binding import Binding
from pacbayes_pymc.core.class_prior import ClassPrior
from pacbayes_pymc.core.draws import Posterior, Sampling, Tempering
from pacbayes_pymc.core.protocols import Engine
from pacbayes_pymc.data import Rows
from pacbayes_pymc.engines.annealing import Annealer
from pacbayes_pymc.engines.problem import Problem

# Fewer draws of another sampler say too little about a density, and more only take longer.
_FEWEST_HINTS = 20
_ENOUGH_HINTS = 4000


def problem_of(binding: Binding, rows: Rows) -> Problem:
    """Describe the model's posteriors on these rows."""
    structure = binding.structure
    parameters = binding.parameters
    return Problem(
        prior=parameters.prior,
        potential=parameters.potential,
        constraints=(*(x.name for x in structure.potentials), *parameters.graphs.restricted),
        energy=partial(binding.model.energy, rows),
        labels=parameters.labels,
        discrete=parameters.discrete,
        normalised=structure.is_normalised,
        flat_loss=structure.distribution is not None and binding.outcome.labels is None,
    )


class PymcEngine(Engine):
    """Hands the model's densities to an `Annealer`."""

    def __init__(
        self, binding: Binding, prior: ClassPrior | None, sampling: Sampling, problem: Problem
    ) -> None:
        self._binding = binding
        self._prior = prior
        sampling.check_room(len(binding.parameters.discrete))
        self._notes: tuple[str, ...] = ()
        if reason := binding.slowness:
            self._notes = (f"This class takes a slow path, because {reason}. Only speed suffers.",)
        self.annealer = Annealer(problem, sampling)

    def start_from(self, trace: Mapping[str, np.ndarray], tempering: Tempering) -> None:
        theta = self._binding.parameters.unconstrain(trace)
        theta = theta[np.isfinite(theta).all(axis=1)]
        if len(theta) >= _FEWEST_HINTS:
            self.annealer.start_from(theta[:: max(1, len(theta) // _ENOUGH_HINTS)], tempering)

    def preview(self, tempering: Tempering) -> Posterior:
        return self.annealer.preview(tempering)

    def sample(self, tempering: Tempering) -> Posterior:
        posterior = replace(self.annealer.sample(tempering), notes=self._notes)
        if self._prior is None:
            return posterior
        table = partial(components, self._binding, self._prior, posterior.draws.theta)
        return replace(posterior, components=table)
