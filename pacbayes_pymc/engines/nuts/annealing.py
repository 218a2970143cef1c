"""Answers for a large, smooth class: previews from NUTS, draws from frozen runs."""

import math
from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from pacbayes_pymc.core.draws import KnownPosterior, Posterior, Sampling, Tempering
from pacbayes_pymc.core.execution import lazy
from pacbayes_pymc.core.weights import pooled
from pacbayes_pymc.data import blocks
from pacbayes_pymc.engines import diagnostics
from pacbayes_pymc.engines.annealing import AnnealedDraws
from pacbayes_pymc.engines.nuts import pilot
from pacbayes_pymc.engines.nuts.bridge import Run
from pacbayes_pymc.engines.nuts.prior_mass import Estimate, constrained_mass, missing_constant
from pacbayes_pymc.engines.nuts.scout import NutsScout, Sketch
from pacbayes_pymc.engines.particles import Particles
from pacbayes_pymc.engines.problem import MOST_DENSE, Problem, evaluate

# If prior draws leave more error than this in a constraint's mass, annealing finds it instead.
_MOST_MASS_ERROR = 0.1


class NutsAnnealer:
    """Annealing from a fitted start, for one problem whose densities are smooth."""

    def __init__(self, problem: Problem, sampling: Sampling) -> None:
        self._problem = problem
        self._sampling = sampling
        self._scout = NutsScout(problem, sampling.seed.rng("nuts"))
        self._previews: dict[tuple[object, float], Posterior] = {}

    def start_from(self, theta: np.ndarray, diverged: float, tempering: Tempering) -> None:
        """Spare the pilot its run, given chains × draws × parameters from another sampler."""
        self._scout.start_from(pilot.Chains(theta, diverged), tempering)

    def preview(self, tempering: Tempering) -> Posterior:
        """Return the pilot's own draws."""
        key = (tempering.energy_key, tempering.rate)
        self._sampling.runner.report("pilot, by NUTS")
        sketch = self._scout.sketch(tempering)
        if key not in self._previews:
            rng = self._sampling.seed.rng("preview", len(self._previews))
            theta = sketch.theta
            log_normalizer = sketch.bridge.rough_log_normalizer(rng)
            run = Run(theta, evaluate(sketch.bridge.density, theta)[0], log_normalizer)
            self._previews[key] = KnownPosterior(
                log_normalizer + self._shift.value, self._draws([run], sketch)
            )
        return self._previews[key]

    def sample(self, tempering: Tempering) -> KnownPosterior:
        """Run the frozen bridge once for each chain, with fresh randomness."""
        self._sampling.runner.report("pilot, by NUTS")
        sketch = self._scout.sketch(tempering)
        self._sampling.runner.report("sampling")
        runs = self._runs(sketch, "chain")
        log_normalizer, error = pooled([run.log_normalizer for run in runs])
        error = math.hypot(error, self._shift.error)
        draws = self._draws(runs, sketch)
        chains = draws.theta.reshape(len(runs), -1, draws.theta.shape[1])
        labels = self._problem.labels
        warnings = (
            *self._of_prior(),
            *diagnostics.of_nuts(sketch.mixing, sketch.diverged, labels),
            *diagnostics.of_runs(chains, labels, error),
        )
        notes = tuple(diagnostics.few_divergences(sketch.diverged))
        return KnownPosterior(
            log_normalizer + self._shift.value, draws, error, warnings, notes=notes
        )

    def _runs(self, sketch: Sketch, stream: str) -> list[Run]:
        sampling = self._sampling
        generators = [sampling.seed.rng(stream, chain) for chain in range(sampling.chains)]
        jobs = [partial(sketch.bridge.run, sampling.draws, rng) for rng in generators]
        slow = pilot.is_slow(sketch.bridge.density, sketch.theta[0])
        return sampling.runner.map(jobs, threads=slow)

    def _draws(self, runs: list[Run], sketch: Sketch) -> AnnealedDraws:
        """A mass is Ẑ · prior / (target · draws).

        It is unbiased whatever function the runs took for the target. So the compiled density need
        not be trusted, as long as the prior is evaluated apart from it.
        """
        theta = np.concatenate([run.theta for run in runs])
        prior = self._problem.prior.target
        parts = blocks(len(theta), theta.shape[1])
        with np.errstate(all="ignore"):
            log_priors = [Particles(theta[p], {}).scored(prior).log_density(prior) for p in parts]
        log_masses = np.concatenate([run.log_normalizer - run.log_densities for run in runs])
        log_masses += np.concatenate(log_priors) + self._constant.value - math.log(len(theta))
        weights = np.full(len(theta), 1 / len(theta))
        return AnnealedDraws(theta, weights, log_masses, len(runs), rough=sketch.theta)

    @lazy
    def _constant(self) -> Estimate:
        """What normalises the prior's density."""
        doubtful = self._problem.doubtful
        if doubtful is None:
            return Estimate(0.0, 0.0)
        if doubtful.columns > MOST_DENSE:
            return Estimate(-math.inf, math.inf)
        return missing_constant(doubtful, self._sampling.seed.rng("constant"))

    @cached_property
    def _shift(self) -> Estimate:
        """What turns the log of the target's integral into ln Z."""
        constant = self._constant if np.isfinite(self._constant.value) else Estimate(0.0, 0.0)
        if not self._problem.constraints:
            return constant
        mass = constrained_mass(self._problem, self._sampling.seed.rng("constraints"))
        if mass.error <= _MOST_MASS_ERROR:
            return Estimate(constant.value - mass.value, math.hypot(constant.error, mass.error))
        scout = NutsScout(self._problem, self._sampling.seed.rng("nuts", "constraints"))
        runs = self._runs(scout.sketch(Tempering(0.0)), "constraints")
        log_mass, error = pooled([run.log_normalizer for run in runs])
        return Estimate(-log_mass, error)

    def _of_prior(self) -> Iterator[str]:
        doubtful = self._problem.doubtful
        if doubtful is not None and not np.isfinite(self._constant.value):
            yield diagnostics.of_unknown_constant(doubtful.names)
