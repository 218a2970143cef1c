"""Answers for a large, smooth class: previews from NUTS, draws from frozen runs."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pacbayes_pymc.core.draws import KnownPosterior, Posterior, Sampling, Tempering
from pacbayes_pymc.core.execution import lazy
from pacbayes_pymc.engines import diagnostics
from pacbayes_pymc.engines.annealer import AnnealedDraws, Annealer, log_integral
from pacbayes_pymc.engines.frozen_schedule import FrozenRun
from pacbayes_pymc.engines.nuts import sampler
from pacbayes_pymc.engines.nuts.warmup_cache import NutsWarmupCache, Warmup
from pacbayes_pymc.engines.prior_mass import (
    Constant,
    LogEstimate,
    constrained_mass,
    missing_constant,
)
from pacbayes_pymc.engines.problem import Problem, evaluate

# If prior draws leave more error than this in a constraint's mass, annealing finds it instead.
_MOST_MASS_ERROR = 0.1


class NutsAnnealer(Annealer):
    """Annealing from a fitted start, for one problem whose densities are smooth."""

    def __init__(self, problem: Problem, sampling: Sampling) -> None:
        super().__init__(problem, sampling)
        self._warmups = NutsWarmupCache(problem, sampling.seed.child("nuts"))
        self._previews: dict[Warmup, Posterior] = {}

    def start_from(self, theta: np.ndarray, diverged: float, tempering: Tempering) -> None:
        """Spare NUTS its run, given chains × draws × parameters from another sampler."""
        self._warmups.start_from(sampler.NutsChains(theta, diverged), tempering)

    def _warmup(self, tempering: Tempering) -> Warmup:
        self._sampling.runner.report("warm-up, by NUTS")
        return self._warmups.at(tempering)

    def preview(self, tempering: Tempering) -> Posterior:
        warmup = self._warmup(tempering)
        return self._previews.setdefault(warmup, _Preview(_RoughDraws(self, warmup)))

    def sample(self, tempering: Tempering) -> KnownPosterior:
        warmup = self._warmup(tempering).folded(self.problem, tempering)
        self._sampling.runner.report("sampling")
        runs = self._runs(warmup, "chain")
        found = self._posterior(runs, warmup.fold, warmup.theta)
        # If the chains lie apart, nothing tells how many modes there are.
        error = math.nan if warmup.mixing.r_hat.max() > diagnostics.APART else found.error
        labels, diverged = self.problem.labels, warmup.chains.diverged
        warnings = (
            *diagnostics.of_constant(self.problem.doubtful, self._constant.safe),
            *diagnostics.of_nuts(warmup.mixing, diverged, labels),
            *diagnostics.of_runs(np.array([run.theta for run in runs]), labels, error),
        )
        notes = tuple(diagnostics.of_divergences(diverged, few=True))
        return replace(found, error=error, warnings=warnings, notes=notes)

    def _runs(self, warmup: Warmup, stream: str) -> list[FrozenRun]:
        slow = sampler.is_slow(warmup.density, warmup.theta[0])
        return self._each_chain(warmup.frozen.run, stream, slow)

    def log_masses(self, theta: np.ndarray, log_ratios: np.ndarray) -> np.ndarray:
        return super().log_masses(theta, log_ratios) + self._constant.safe

    @cached_property
    def _constant(self) -> Constant:
        return missing_constant(self.problem.doubtful, self._sampling.seed.rng("constant"))

    @cached_property
    def shift(self) -> LogEstimate:
        constant = self._constant.likely
        if not self.problem.constraints:
            return constant
        mass = constrained_mass(self.problem, self._sampling.seed.rng("constraints"))
        if mass.error <= _MOST_MASS_ERROR:
            value = constant.value - mass.value + self._underflow
            return LogEstimate(value, math.hypot(constant.error, mass.error))
        warmups = NutsWarmupCache(self.problem, self._sampling.seed.child("nuts", "constraints"))
        mass = log_integral(self._runs(warmups.at(Tempering(0.0)), "constraints"))
        return LogEstimate(-mass.value, mass.error)


class _RoughDraws(AnnealedDraws):
    """Many choices need only the draws, so the short run for ln Z waits until it is asked for."""

    annealer: NutsAnnealer
    warmup: Warmup

    def __init__(self, annealer: NutsAnnealer, warmup: Warmup) -> None:
        theta = warmup.theta
        vars(self).update(theta=theta, weights=np.full(len(theta), 1 / len(theta)), rough=theta)
        vars(self).update(annealer=annealer, warmup=warmup)

    @cached_property
    def log_integral(self) -> float:
        return self.warmup.frozen.rough_log_normalizer(self.warmup.seed.rng("preview"))

    @lazy
    def log_masses(self) -> np.ndarray:
        log_ratios = self.log_integral - evaluate(self.warmup.density, self.theta)[0]
        return self.annealer.log_masses(self.theta, log_ratios)


@dataclass(eq=False)
class _Preview(Posterior):
    draws: _RoughDraws

    @lazy
    def log_normalizer(self) -> float:
        return self.draws.log_integral + self.draws.annealer.shift.value
