"""A PyMC class's posteriors, by annealing."""

import textwrap
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
from pytensor.graph.traversal import ancestors

from pacbayes_pymc.classes.pymc.binding import Binding
from pacbayes_pymc.classes.pymc.distributions.kinds import kind_of
from pacbayes_pymc.classes.pymc.graph.observations import Form, lack_of_rows
from pacbayes_pymc.classes.pymc.history.carrying import components
from pacbayes_pymc.classes.pymc.interpreter.dependence import read_by_value
from pacbayes_pymc.classes.pymc.interpreter.rewriting import is_random
from pacbayes_pymc.classes.pymc.traces import as_hints
from pacbayes_pymc.core.class_prior import ClassPrior
from pacbayes_pymc.core.draws import Draws, KnownPosterior, Posterior, Sampling, Tempering
from pacbayes_pymc.core.protocols import Engine
from pacbayes_pymc.core.trace import Trace
from pacbayes_pymc.data import Rows
from pacbayes_pymc.engines import onward
from pacbayes_pymc.engines.annealer import Annealer
from pacbayes_pymc.engines.particles import LogFactor
from pacbayes_pymc.engines.problem import MOST_DENSE, Problem
from pacbayes_pymc.engines.smc.annealing import SmcAnnealer, WithConstant
from pacbayes_pymc.engines.smc.near_normal import may_serve
from pacbayes_pymc.engines.smc.tall import TallAnnealer
from pacbayes_pymc.errors import PacBayesError, listing
from pacbayes_pymc.losses import Loss

if TYPE_CHECKING:
    from pacbayes_pymc.engines.nuts.annealing import NutsAnnealer

# Fewer draws of another sampler say too little about a density, and more only take longer.
_FEWEST_HINTS = 20
_FEWEST_FOR_NUTS = 400
_ENOUGH_HINTS = 4000
_HINTS_IF_WIDE = 1000  # as many as a warm-up of NUTS makes
_LONGEST_CAUSE = 200  # Numba's messages run to pages
# From so many parameters, or rows, SMC takes longer than a first compilation and NUTS together.
_MANY_PARAMETERS = 25
_MANY_ROWS = 10_000
_PERIODIC = ("Sin", "Cos", "Tan", "Mod")
# Their gradient is 0 wherever it exists, and says nothing of their steps.
_STEPPED = ("Floor", "Ceil", "Trunc", "RoundHalfToEven", "RoundHalfAwayFromZero")


def _problem_of(binding: Binding, pilot: Rows | None) -> Problem:
    """Describe the model's posteriors on all that it observes, or on a `pilot`'s rows alone."""
    structure = binding.structure
    parameters = binding.parameters
    # Potentials and the further observed variables may tell a pilot of the certified rows.
    sees_all = pilot is None
    model = replace(binding.model, further=sees_all)
    rows = binding.rows if pilot is None else pilot
    potentials = [x.name for x in structure.potentials if sees_all]
    potential = parameters.potential if sees_all else None
    return Problem(
        prior=parameters.prior,
        potential=potential,
        constraints=(*potentials, *parameters.graphs.restricted),
        energy=partial(model.energy, rows),
        labels=parameters.labels,
        discrete=parameters.discrete,
        normalised=structure.is_normalised,
        flat_loss=structure.distribution is not None and binding.outcome.labels is None,
        rows=len(rows),
        smooth=partial(model.density, rows, potential=potential is not None),
        constrain=parameters.constrain,
        unconstrain=parameters.unconstrain,
        doubtful=binding.doubtful,
    )


def _smc(problem: Problem, sampling: Sampling) -> SmcAnnealer:
    return (SmcAnnealer if problem.doubtful is None else WithConstant)(problem, sampling)


class PymcEngine(Engine):
    """Hands the model's densities to an annealer, which adapts by SMC or by NUTS.

    Only the model, its rows and the seed decide which, so one seed gives one result.
    """

    def __init__(
        self,
        binding: Binding,
        sampling: Sampling,
        prior: ClassPrior | None = None,
        pilot: Rows | None = None,
    ) -> None:
        self._binding = binding
        self._prior = prior
        self._sampling = sampling
        self._problem = _problem_of(binding, pilot)
        sampling.check_room(len(binding.parameters.discrete))
        self._notes = tuple(binding.remarks())
        self._reasons: dict[Loss | None, str | None] = {}
        self._stays = sampling.engine == "nuts"
        self._is_warm = False

    @cached_property
    def annealer(self) -> SmcAnnealer:
        """The annealer that adapts by SMC."""
        return _smc(self._problem, self._sampling)

    @cached_property
    def _nuts(self) -> "NutsAnnealer":
        from pacbayes_pymc.engines.nuts.annealing import NutsAnnealer

        return NutsAnnealer(self._problem, self._sampling)

    @cached_property
    def _tall(self) -> TallAnnealer | None:
        binding = self._binding
        is_tall = len(binding.rows) >= _MANY_ROWS and binding.model.sliceable
        if not (is_tall and self._sampling.engine == "auto" and may_serve(self._problem)):
            return None
        return None if _may_have_modes(binding) else TallAnnealer(self._problem, self._sampling)

    def _annealer_for(self, tempering: Tempering) -> Annealer:
        if self._tall and self._tall.suits(tempering):
            return self._tall
        return self._nuts if self._uses_nuts(tempering) else self.annealer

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
        if wish == "smc" or (wish == "auto" and not prefers_nuts(self._binding)):
            return False
        loss = tempering.loss
        if loss not in self._reasons:
            self._reasons[loss] = self._against_nuts(tempering)
        if (reason := self._reasons[loss]) is None:
            return True
        if wish == "nuts":
            raise PacBayesError(f"NUTS cannot be used, because {reason}. Leave `engine` at 'auto'.")
        parameters.require_few("SMC", f"NUTS cannot be used, because {reason}.")
        return False

    def _against_nuts(self, tempering: Tempering) -> str | None:
        """Say why NUTS cannot be used. If nothing else shows it, try to compile the density."""
        if (discrete := self._problem.discrete).any():
            names = dict.fromkeys(self._problem.labels[discrete].tolist())
            return f"{listing(names)} takes whole numbers (sum them out, as pm.Mixture does)"
        if (loss := tempering.loss) is not None and not loss._smooth:
            remedy = "learn from the likelihood, or a smooth loss"
            return f"the loss {loss!r} has no gradient ({remedy})"
        self._sampling.runner.report("compiling")
        try:
            self._problem.smooth(tempering)
        except (PacBayesError, MemoryError):
            raise
        except Exception as error:  # PyTensor and Numba have many ways to say that they cannot
            cause = textwrap.shorten(f"{type(error).__name__}: {error}", _LONGEST_CAUSE)
            reason = f"PyTensor cannot compile the model's gradient ({cause})"
            self._notes += (f"This class takes SMC, because {reason}. Only speed suffers.",)
            return reason
        return None

    def travels(self, tempering: Tempering, final: bool) -> bool:
        # NUTS would compile on each journey, and a copy of a user's loss is not equal to it.
        self._stays = self._stays or tempering.is_custom
        is_long = final or not self._is_warm  # a further preview is quicker than the journey
        return is_long and not (self._stays or prefers_nuts(self._binding))

    def start_from(self, trace: Trace, tempering: Tempering) -> None:
        wide = len(self._binding.parameters.discrete) > MOST_DENSE
        chains = as_hints(self._binding, trace, _HINTS_IF_WIDE if wide else _ENOUGH_HINTS)
        finite = np.isfinite(chains).all(axis=2)
        if self._tall and finite.sum() >= _FEWEST_FOR_NUTS:
            self._tall.start_from(chains[finite], tempering)
        if self._tall and self._tall.suits(tempering):
            return
        if not self._uses_nuts(tempering):
            if finite.sum() >= _FEWEST_HINTS:
                self.annealer.start_from(chains[finite], tempering)
        elif finite.all() and finite.size >= _FEWEST_FOR_NUTS:
            self._nuts.start_from(chains, trace.diverged, tempering)

    def preview(self, tempering: Tempering) -> Posterior:
        self._is_warm = True
        return self._annealer_for(tempering).preview(tempering)

    def preview_from(
        self, other: "PymcEngine", theirs: Tempering, found: Posterior, tempering: Tempering
    ) -> Posterior:
        """Move the draws that another engine has `found`, for the same model on other rows."""
        if self._tall:
            self._tall.start_from(found.draws.theta, tempering)
            if self._tall.suits(tempering):
                return self._tall.preview(tempering)
        rng = self._sampling.seed.rng("onward")
        move = onward.by_orbits if self._uses_nuts(tempering) else onward.by_smc
        theta, gain = move(
            found.draws.theta, (other._problem, theirs), (self._problem, tempering), rng
        )
        unknown = np.full(len(theta), -np.inf)  # such draws are never certified
        return KnownPosterior(found.log_normalizer + gain, Draws.equal(theta, unknown))

    def sample(self, tempering: Tempering) -> Posterior:
        found = self._annealer_for(tempering).sample(tempering)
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
        return _smc(problem, sampling).sample(Tempering(rate))


def prefers_nuts(binding: Binding) -> bool:
    """Whether the model is large enough to pay for compiling, and shows no sign of modes."""
    count = len(binding.parameters.discrete)
    if count > MOST_DENSE:
        return True
    large = count >= _MANY_PARAMETERS or len(binding.rows) >= _MANY_ROWS
    return large and not _may_have_modes(binding)


def _may_have_modes(binding: Binding) -> bool:
    """Look for mixtures whose labels may switch, and for periodic or stepped functions."""
    structure = binding.structure
    free = set(structure.free)
    further = [own.rv for own in structure.observations.further]
    results = [*structure.row_outputs, *further, *structure.free, *structure.potentials]
    for variable in ancestors(results):
        node = variable.owner
        if node is None:
            continue
        # A zero-inflated distribution is a mixture with a point, which cannot switch.
        inflated = any(x.owner and kind_of(x) == "DiracDelta" for x in node.inputs)
        if is_random(node) and kind_of(variable) == "Mixture" and not inflated:
            return True
        function = type(getattr(node.op, "scalar_op", None)).__name__
        if function in (*_PERIODIC, *_STEPPED) and free & set(read_by_value([variable])):
            return True
    return False
