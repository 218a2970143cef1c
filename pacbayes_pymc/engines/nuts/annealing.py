"""Answers for a large, smooth class: previews from NUTS, draws from frozen runs."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np

from pacbayes_pymc.core.draws import Draws, KnownPosterior, Posterior, Sampling, Tempering
from pacbayes_pymc.core.execution import lazy
from pacbayes_pymc.data import blocks
from pacbayes_pymc.engines.nuts import sampler as pilot
from pacbayes_pymc.engines.nuts.prior_mass import (
    Constant,
    Estimate,
    constrained_mass,
    missing_constant,
)
from pacbayes_pymc.engines.nuts.warmup_cache import NutsWarmupCache, Warmup
from pacbayes_pymc.engines.particles import Particles
from pacbayes_pymc.engines.problem import Problem, evaluate
from pacbayes_pymc.engines.smc import diagnostics
from pacbayes_pymc.engines.smc.annealing import AnnealedDraws
from pacbayes_pymc.engines.smc.frozen_schedule import Run, pooled_runs

# If prior draws leave more error than this in a constraint's mass, annealing finds it instead.
_MOST_MASS_ERROR = 0.1


class NutsAnnealer:
    """Annealing from a fitted start, for one problem whose densities are smooth."""

    def __init__(self, problem: Problem, sampling: Sampling) -> None:
        self._problem = problem
        self._sampling = sampling
        self._scout = NutsWarmupCache(problem, sampling.seed.child("nuts"))
        self._previews: dict[Warmup, Posterior] = {}

    def start_from(self, theta: np.ndarray, diverged: float, tempering: Tempering) -> None:
        """Spare the pilot its run, given chains × draws × parameters from another sampler."""
        self._scout.start_from(pilot.Chains(theta, diverged), tempering)

    def preview(self, tempering: Tempering) -> Posterior:
        """Return the pilot's own draws."""
        self._sampling.runner.report("pilot, by NUTS")
        sketch = self._scout.sketch(tempering)
        if sketch not in self._previews:
            self._previews[sketch] = _Preview(self, sketch)
        return self._previews[sketch]

    def sample(self, tempering: Tempering) -> KnownPosterior:
        """Run the frozen bridge once for each chain, with fresh randomness."""
        self._sampling.runner.report("pilot, by NUTS")
        sketch = self._scout.sketch(tempering).folded(self._problem, tempering)
        self._sampling.runner.report("sampling")
        runs = self._runs(sketch, "chain")
        log_normalizer, error = pooled_runs(runs)
        error = math.hypot(error, self.shift.error)
        theta = np.concatenate([run.theta for run in runs])
        log_ratios = np.concatenate([run.log_normalizer - run.log_densities for run in runs])
        chains = theta.reshape(len(runs), -1, theta.shape[1])
        rng = self._sampling.seed.rng("unfold")
        with np.errstate(all="ignore"):
            theta, log_chances = sketch.fold.unfolded(theta, rng)
            rough = sketch.fold.unfolded(sketch.theta, rng)[0]
        log_masses = self.log_masses(theta, log_ratios - log_chances)
        draws = AnnealedDraws.of(Draws.equal(theta, log_masses, len(runs)), rough)
        if sketch.mixing.r_hat.max() > diagnostics.APART:
            error = math.nan  # nothing tells how many modes there are
        labels = self._problem.labels
        warnings = (
            *self._of_prior(),
            *diagnostics.of_nuts(sketch.mixing, sketch.chains.diverged, labels),
            *diagnostics.of_runs(chains, labels, error),
        )
        notes = tuple(diagnostics.few_divergences(sketch.chains.diverged))
        return KnownPosterior(
            log_normalizer + self.shift.value, draws, error, warnings, notes=notes
        )

    def _runs(self, sketch: Warmup, stream: str) -> list[Run]:
        sampling = self._sampling
        generators = [sampling.seed.rng(stream, chain) for chain in range(sampling.chains)]
        jobs = [partial(sketch.bridge.run, sampling.draws, rng) for rng in generators]
        slow = pilot.is_slow(sketch.density, sketch.theta[0])
        return sampling.runner.map(jobs, threads=slow)

    def log_masses(self, theta: np.ndarray, log_ratios: np.ndarray) -> np.ndarray:
        """Return Ẑ · prior / (target · draws), given each draw's Ẑ / target.

        That is unbiased whatever function the runs took for the target. So the compiled density
        need not be trusted, as long as the prior is evaluated apart from it.
        """
        prior = self._problem.prior.target
        parts = blocks(len(theta), theta.shape[1])
        with np.errstate(all="ignore"):
            log_priors = [Particles(theta[p], {}).scored(prior).log_density(prior) for p in parts]
        return log_ratios + np.concatenate(log_priors) + self._constant.safe - math.log(len(theta))

    @cached_property
    def _constant(self) -> Constant:
        return missing_constant(self._problem.doubtful, self._sampling.seed.rng("constant"))

    @cached_property
    def shift(self) -> Estimate:
        """What turns the log of the target's integral into ln Z."""
        constant = self._constant.likely
        if not self._problem.constraints:
            return constant
        mass = constrained_mass(self._problem, self._sampling.seed.rng("constraints"))
        if mass.error <= _MOST_MASS_ERROR:
            underflow = self._problem.log_representable(self._sampling.seed.rng("underflow"))
            value = constant.value - mass.value + underflow
            return Estimate(value, math.hypot(constant.error, mass.error))
        scout = NutsWarmupCache(self._problem, self._sampling.seed.child("nuts", "constraints"))
        runs = self._runs(scout.sketch(Tempering(0.0)), "constraints")
        log_mass, error = pooled_runs(runs)
        return Estimate(-log_mass, error)

    def _of_prior(self) -> Iterator[str]:
        doubtful = self._problem.doubtful
        if doubtful is not None and not np.isfinite(self._constant.safe):
            yield diagnostics.of_unknown_constant(doubtful.names)


class _Preview(Posterior):
    """Many choices need only the draws, so the short run for ln Z waits until it is asked for."""

    def __init__(self, annealer: NutsAnnealer, sketch: Warmup) -> None:
        self._annealer = annealer
        self._sketch = sketch
        self.draws = _RoughDraws(sketch.theta, self._log_masses)

    @cached_property
    def _log_integral(self) -> float:
        return self._sketch.bridge.rough_log_normalizer(self._sketch.seed.rng("preview"))

    @lazy
    def log_normalizer(self) -> float:
        return self._log_integral + self._annealer.shift.value

    def _log_masses(self) -> np.ndarray:
        theta = self._sketch.theta
        log_ratios = self._log_integral - evaluate(self._sketch.density, theta)[0]
        return self._annealer.log_masses(theta, log_ratios)


class _RoughDraws(AnnealedDraws):
    """Equally weighted draws, whose masses are found on first use."""

    def __init__(self, theta: np.ndarray, log_masses: Callable[[], np.ndarray]) -> None:
        weights = np.full(len(theta), 1 / len(theta))
        vars(self).update(theta=theta, weights=weights, rough=theta, find_log_masses=log_masses)

    @lazy
    def log_masses(self) -> np.ndarray:
        return vars(self)["find_log_masses"]()
