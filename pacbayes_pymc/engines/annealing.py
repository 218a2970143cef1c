"""Answers for a class that has no closed form: previews from the pilot, draws from frozen runs."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from pacbayes_pymc.core.draws import Draws, KnownPosterior, Posterior, Sampling, Tempering
from pacbayes_pymc.core.weights import pooled
from pacbayes_pymc.engines import diagnostics
from pacbayes_pymc.engines.particles import Particles, Target
from pacbayes_pymc.engines.pilot import Cloud
from pacbayes_pymc.engines.problem import Problem, Targets
from pacbayes_pymc.engines.route import Route, Stage
from pacbayes_pymc.engines.scout import Scout

# A cloud whose last moves left more correlation than this is no basis for a fitted start.
_STUCK_CORRELATION = 0.8
# With so many particles × rows, NumPy spends most of its time outside Python's lock.
_CELLS_FOR_THREADS = 3 * 10**5


@dataclass(frozen=True, eq=False, kw_only=True)
class AnnealedDraws(Draws):
    """`rough` holds the pilot's particles, to which a density may be fitted: these draws' masses
    are unbiased whatever those were.
    """

    rough: np.ndarray

    @classmethod
    def of(cls, draws: Draws, rough: np.ndarray) -> "AnnealedDraws":
        """Add the pilot's particles that led to the draws."""
        return cls(draws.theta, draws.weights, draws.log_masses, draws.chains, rough=rough)


class _Run(NamedTuple):
    """One chain's result. Its `values` go by position, as another process has other factors."""

    theta: np.ndarray
    values: list[np.ndarray]
    log_normalizer: float

    def particles(self, target: Target) -> Particles:
        return Particles(self.theta, dict(zip(target, self.values, strict=True)))


class Annealer:
    """Tempered SMC for one problem. Annealers share no state, so each seed gives a fresh one."""

    def __init__(self, problem: Problem, sampling: Sampling) -> None:
        self.problem = problem
        self._sampling = sampling
        self._targets = Targets(problem)
        self._scout = Scout(self._targets, sampling, sampling.seed.rng("pilot"))

    def prior_draws(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Return draws from the prior with its constraints."""
        route = self._scout.origin.route
        stages = route.stages or (Stage(self.problem.constrained_prior, ()),)
        particles, _ = Route(route.start, stages).run(size, rng)
        return particles.theta

    def start_from(self, theta: np.ndarray, tempering: Tempering) -> None:
        """Spare the pilot its way from the prior, given another sampler's draws."""
        if self.problem.allows_shortcuts:
            self._scout.start_from(theta, tempering)

    def preview(self, tempering: Tempering) -> Posterior:
        """Return the pilot's own particles."""
        scout = self._scout
        cloud = scout.cloud(tempering)
        mixed = cloud.correlation < _STUCK_CORRELATION
        if cloud.lagged and mixed and self.problem.allows_shortcuts:
            cloud = replace(scout.shortcut([cloud], tempering), lagged=False)
            scout.keep(cloud, tempering)
        masses = self._log_masses(cloud.particles, cloud.route.target, cloud.log_normalizer)
        shift = scout.origin.log_normalizer - self._underflow if self.problem.constraints else 0.0
        draws = AnnealedDraws.of(Draws.equal(cloud.particles.theta, masses), cloud.particles.theta)
        return KnownPosterior(cloud.log_normalizer - shift, draws)

    def sample(self, tempering: Tempering) -> KnownPosterior:
        """Freeze a route, and run it once for each chain with fresh randomness."""
        cloud = self._scout.cloud(tempering)
        clouds = [cloud]
        if self.problem.allows_shortcuts:
            clouds += self._second_opinions(tempering)
            cloud = self._scout.shortcut(clouds, tempering)
        self._sampling.runner.report("sampling")
        runs = self._run(cloud.final_route(), "chain")
        log_normalizer, error = self._log_normalizer(runs)
        energy = self._targets.energy(tempering)
        log_fits = tempering.rate * np.array([own.particles.values[energy] for own in clouds])
        warnings = (
            *diagnostics.of_pilots(log_fits, self._scout.pilot.undefined),
            *diagnostics.of_runs(np.array([run.theta for run in runs]), self.problem.labels, error),
        )
        draws = AnnealedDraws.of(self._draws(runs, tempering), cloud.particles.theta)
        return KnownPosterior(log_normalizer, draws, error, warnings)

    def _second_opinions(self, tempering: Tempering) -> list[Cloud]:
        """Return independent pilots' clouds, since whole numbers often make separate modes."""
        if not self.problem.discrete.any():
            return []
        sampling = self._sampling
        return [
            Scout(self._targets, sampling, sampling.seed.rng("pilot", chain)).cloud(tempering)
            for chain in range(1, sampling.chains)
        ]

    def _run(self, route: Route, stream: str) -> list[_Run]:
        sampling = self._sampling
        generators = [sampling.seed.rng(stream, chain) for chain in range(sampling.chains)]
        tasks = [partial(_run_chain, route, sampling.draws, rng) for rng in generators]
        threads = sampling.draws * self.problem.rows >= _CELLS_FOR_THREADS
        return sampling.runner.map(tasks, threads=threads)

    def _log_normalizer(self, runs: list[_Run]) -> tuple[float, float]:
        """Return ln Z and its error, with the mass of the prior's constraints taken out."""
        log_normalizer, error = pooled([run.log_normalizer for run in runs])
        if not self.problem.constraints:
            return log_normalizer, error
        prior_runs = self._run(self._scout.origin.route, "constraints")
        shift, shift_error = pooled([run.log_normalizer for run in prior_runs])
        return log_normalizer - shift + self._underflow, math.hypot(error, shift_error)

    @cached_property
    def _underflow(self) -> float:
        return self.problem.log_representable(self._sampling.seed.rng("underflow"))

    def _draws(self, runs: list[_Run], tempering: Tempering) -> Draws:
        target = self._targets.posterior(tempering)
        masses = [self._log_masses(r.particles(target), target, r.log_normalizer) for r in runs]
        theta = np.concatenate([run.theta for run in runs])
        return Draws.equal(theta, np.concatenate(masses) - math.log(len(runs)), len(runs))

    def _log_masses(
        self, particles: Particles, target: Target, log_normalizer: float
    ) -> np.ndarray:
        """Ẑ W exp(−all that was added to the prior), for one run with equal weights W."""
        with np.errstate(all="ignore"):
            added = particles.log_ratio(target, self.problem.prior.target)
        return log_normalizer - math.log(len(particles)) - added


def _run_chain(route: Route, size: int, rng: np.random.Generator) -> _Run:
    particles, log_normalizer = route.run(size, rng)
    values = [particles.values[factor] for factor in route.target]
    return _Run(particles.theta, values, log_normalizer)
