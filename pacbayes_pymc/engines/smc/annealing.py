"""Answers for a class that has no closed form: previews from the pilot, draws from frozen runs."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from pacbayes_pymc.core.draws import Draws, KnownPosterior, Posterior, Sampling, Tempering
from pacbayes_pymc.engines.particles import Particles, Target
from pacbayes_pymc.engines.problem import Problem, Targets
from pacbayes_pymc.engines.smc import diagnostics
from pacbayes_pymc.engines.smc.adaptive_run import Cloud
from pacbayes_pymc.engines.smc.folding import Fold
from pacbayes_pymc.engines.smc.frozen_schedule import FrozenSchedule, Run, Stage, pooled_runs
from pacbayes_pymc.engines.smc.modes import beyond_reach, search
from pacbayes_pymc.engines.smc.warmup_cache import WarmupCache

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


class Annealer:
    """Tempered SMC for one problem. Annealers share no state, so each seed gives a fresh one."""

    def __init__(self, problem: Problem, sampling: Sampling) -> None:
        self.problem = problem
        self._sampling = sampling
        self._targets = Targets(problem)
        self._scout = WarmupCache(self._targets, sampling, sampling.seed.rng("pilot"))

    def prior_draws(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Return draws from the prior with its constraints."""
        route = self._scout.origin.route
        stages = route.stages or (Stage(self.problem.constrained_prior, ()),)
        return FrozenSchedule(route.start, stages).run(size, rng).particles.theta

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
            cloud = scout.shortcut(cloud.particles.theta, tempering, self.problem.constrained_prior)
            cloud = replace(cloud, lagged=False)
            scout.keep(cloud, tempering)
        masses = self._log_masses(cloud.particles, cloud.route.target, cloud.log_normalizer)
        shift = scout.origin.log_normalizer - self._underflow if self.problem.constraints else 0.0
        draws = AnnealedDraws.of(Draws.equal(cloud.particles.theta, masses), cloud.particles.theta)
        return KnownPosterior(cloud.log_normalizer - shift, draws)

    def sample(self, tempering: Tempering) -> KnownPosterior:
        """Freeze a route, and run it once for each chain with fresh randomness."""
        fold, cloud, missed, fitted = search(self._scout, tempering, self._sampling)
        self._sampling.runner.report("sampling")
        runs = self._run(cloud.final_route(), "chain")
        log_normalizer, error = self._log_normalizer(runs)
        theta = np.array([run.theta for run in runs])
        if fitted:
            deep = beyond_reach(cloud.route, np.concatenate(theta), self.problem.discrete)
            missed = math.hypot(missed, deep)
        warnings = (
            *diagnostics.of_pilots(missed, self._scout.pilot.undefined),
            *diagnostics.of_runs(theta, self.problem.labels, error),
        )
        draws = self._draws(runs, fold, cloud)
        return KnownPosterior(log_normalizer, draws, math.hypot(error, missed), warnings)

    def _run(self, route: FrozenSchedule, stream: str) -> list[Run]:
        sampling = self._sampling
        generators = [sampling.seed.rng(stream, chain) for chain in range(sampling.chains)]
        tasks = [partial(_run_chain, route, sampling.draws, rng) for rng in generators]
        threads = sampling.draws * self.problem.rows >= _CELLS_FOR_THREADS
        return sampling.runner.map(tasks, threads=threads)

    def _log_normalizer(self, runs: list[Run]) -> tuple[float, float]:
        """Return ln Z and its error, with the mass of the prior's constraints taken out."""
        log_normalizer, error = pooled_runs(runs)
        if not self.problem.constraints:
            return log_normalizer, error
        prior_runs = self._run(self._scout.origin.route, "constraints")
        shift, shift_error = pooled_runs(prior_runs)
        return log_normalizer - shift + self._underflow, math.hypot(error, shift_error)

    @cached_property
    def _underflow(self) -> float:
        return self.problem.log_representable(self._sampling.seed.rng("underflow"))

    def _draws(self, runs: list[Run], fold: Fold, cloud: Cloud) -> Draws:
        rng = self._sampling.seed.rng("unfold")
        prior = self.problem.prior.target
        with np.errstate(all="ignore"):
            theta, log_chances = fold.unfolded(np.concatenate([run.theta for run in runs]), rng)
            rough = fold.unfolded(cloud.particles.theta, rng)[0]
            masses = Particles(theta, {}).scored(prior).log_density(prior) - log_chances
        masses += np.concatenate([run.log_normalizer - run.log_densities for run in runs])
        return AnnealedDraws.of(Draws.equal(theta, masses - math.log(len(theta)), len(runs)), rough)

    def _log_masses(
        self, particles: Particles, target: Target, log_normalizer: float
    ) -> np.ndarray:
        """Ẑ W exp(−all that was added to the prior), for one run with equal weights W."""
        with np.errstate(all="ignore"):
            added = particles.log_ratio(target, self.problem.prior.target)
        return log_normalizer - math.log(len(particles)) - added


def _run_chain(route: FrozenSchedule, size: int, rng: np.random.Generator) -> Run:
    particles, log_normalizer, variance = route.run(size, rng)
    return Run(particles.theta, particles.log_density(route.target), log_normalizer, variance)
