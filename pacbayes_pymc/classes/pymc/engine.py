"""A PyMC class's posteriors, by annealing."""

import textwrap
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from pacbayes_pymc.classes.pymc import choice
from pacbayes_pymc.classes.pymc.binding import Binding
from pacbayes_pymc.classes.pymc.graph.factors import Factors
from pacbayes_pymc.classes.pymc.graph.observations import Form, lack_of_rows
from pacbayes_pymc.classes.pymc.history.carrying import components
from pacbayes_pymc.classes.pymc.traces import as_hints
from pacbayes_pymc.core.class_prior import ClassPrior
from pacbayes_pymc.core.draws import Posterior, Sampling, Tempering
from pacbayes_pymc.core.protocols import Engine
from pacbayes_pymc.core.trace import Trace
from pacbayes_pymc.data import Rows
from pacbayes_pymc.engines.particles import LogFactor
from pacbayes_pymc.engines.problem import MOST_DENSE, Problem
from pacbayes_pymc.engines.smc.annealing import SmcAnnealer, WithConstant
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.losses import Loss

if TYPE_CHECKING:
    from pacbayes_pymc.engines.nuts.annealing import NutsAnnealer

# Fewer draws of another sampler say too little about a density, and more only take longer.
_FEWEST_HINTS = 20
_FEWEST_FOR_NUTS = 400
_ENOUGH_HINTS = 4000
_HINTS_IF_WIDE = 1000  # as many as the NUTS pilot makes
_LONGEST_CAUSE = 200  # Numba's messages run to pages


def problem_of(binding: Binding, rows: Rows, further: bool = True) -> Problem:
    """Describe the model's posteriors on these rows, and on any `further` observed variables."""
    model = replace(binding.model, further=further)
    structure = binding.structure
    parameters = binding.parameters
    return Problem(
        prior=parameters.prior,
        potential=parameters.potential,
        constraints=(*(x.name for x in structure.potentials), *parameters.graphs.restricted),
        energy=partial(model.energy, rows),
        labels=parameters.labels,
        discrete=parameters.discrete,
        normalised=structure.is_normalised,
        flat_loss=structure.distribution is not None and binding.outcome.labels is None,
        rows=len(rows),
        smooth=partial(model.density, rows),
        variables=parameters,
    )


class PymcEngine(Engine):
    """Hands the model's densities to an annealer, whose pilot is SMC or NUTS."""

    def __init__(
        self, binding: Binding, prior: ClassPrior | None, sampling: Sampling, problem: Problem
    ) -> None:
        self._binding = binding
        self._prior = prior
        self._sampling = sampling
        self._problem = problem
        sampling.check_room(len(binding.parameters.discrete))
        self._notes = tuple(binding.remarks())
        self._reasons: dict[Loss | None, str | None] = {}

    @cached_property
    def annealer(self) -> SmcAnnealer:
        """The annealer with the SMC pilot."""
        return self._annealer_of(self._problem, self._sampling)

    def _annealer_of(self, problem: Problem, sampling: Sampling) -> SmcAnnealer:
        doubtful = None if problem.normalised else Factors(self._binding.model).doubtful()
        if doubtful is None:
            return SmcAnnealer(problem, sampling)
        return WithConstant(replace(problem, doubtful=doubtful), sampling)

    @cached_property
    def _nuts(self) -> "NutsAnnealer":
        from pacbayes_pymc.engines.nuts.annealing import NutsAnnealer

        doubtful = Factors(self._binding.model).doubtful()
        return NutsAnnealer(replace(self._problem, doubtful=doubtful), self._sampling)

    def _uses_nuts(self, tempering: Tempering) -> bool:
        observations = self._binding.observations
        if observations.form is Form.JOINT and (tempering.loss or tempering.weights is not None):
            raise PacBayesError(
                "It cannot learn from a loss, or from some of its rows, because "
                f"{lack_of_rows(observations)}."
            )
        wish = self._sampling.engine
        parameters = self._binding.parameters
        if wish == "smc":
            parameters.require_few("engine='smc'", "Leave `engine` at 'auto'.")
        if wish == "smc" or (wish == "auto" and not choice.prefers_nuts(self._binding)):
            return False
        loss = tempering.loss
        if loss not in self._reasons:
            self._reasons[loss] = choice.against_nuts(self._binding, loss) or self._failure(
                tempering
            )
        if (reason := self._reasons[loss]) is None:
            return True
        if wish == "nuts":
            raise PacBayesError(f"NUTS cannot be used, because {reason}. Leave `engine` at 'auto'.")
        parameters.require_few("SMC", f"NUTS cannot be used, because {reason}.")
        return False

    def _failure(self, tempering: Tempering) -> str | None:
        """Compile the density, and say what went wrong."""
        problem = self._problem
        assert problem.smooth is not None
        self._sampling.runner.report("compiling")
        try:
            problem.smooth(tempering, problem.potential is not None)
        except (PacBayesError, MemoryError):
            raise
        except Exception as error:  # PyTensor and Numba have many ways to say that they cannot
            cause = textwrap.shorten(f"{type(error).__name__}: {error}", _LONGEST_CAUSE)
            reason = f"PyTensor cannot compile the model's gradient ({cause})"
            self._notes += (f"This class takes SMC, because {reason}. Only speed suffers.",)
            return reason
        return None

    def start_from(self, trace: Trace, tempering: Tempering) -> None:
        wide = len(self._binding.parameters.discrete) > MOST_DENSE
        chains = as_hints(self._binding, trace, _HINTS_IF_WIDE if wide else _ENOUGH_HINTS)
        finite = np.isfinite(chains).all(axis=2)
        if not self._uses_nuts(tempering):
            if finite.sum() >= _FEWEST_HINTS:
                self.annealer.start_from(chains[finite], tempering)
        elif finite.all() and finite.size >= _FEWEST_FOR_NUTS:
            self._nuts.start_from(chains, trace.diverged, tempering)

    def preview(self, tempering: Tempering) -> Posterior:
        return (self._nuts if self._uses_nuts(tempering) else self.annealer).preview(tempering)

    def sample(self, tempering: Tempering) -> Posterior:
        found = (self._nuts if self._uses_nuts(tempering) else self.annealer).sample(tempering)
        posterior = replace(found, notes=(*found.notes, *self._notes))
        if self._prior is None:
            return posterior
        table = partial(components, self._binding, self._prior, posterior.draws.theta)
        return replace(posterior, components=table)

    def sample_under(
        self, log_likelihood: Callable[[np.ndarray], np.ndarray], rate: float
    ) -> Posterior:
        parameters = self._binding.parameters
        parameters.require_few(
            "so narrow a density beside counts", "Give it a discrete likelihood."
        )
        energy = self._binding.model.with_further(LogFactor(log_likelihood))
        problem = replace(self._problem, energy=lambda *_: energy)
        sampling = replace(self._sampling, seed=self._sampling.seed.child("other likelihood"))
        return self._annealer_of(problem, sampling).sample(Tempering(rate))
