"""Answers for a class that has no closed form, with an adaptive SMC run as the warm-up."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from pacbayes_pymc.core.draws import KnownPosterior, Posterior, Sampling, Tempering
from pacbayes_pymc.engines import diagnostics, prior_mass
from pacbayes_pymc.engines.annealer import AnnealedDraws, Annealer, log_integral
from pacbayes_pymc.engines.folding import Fold
from pacbayes_pymc.engines.frozen_schedule import FrozenRun, FrozenSchedule, Stage
from pacbayes_pymc.engines.particles import LogFactor
from pacbayes_pymc.engines.prior_mass import Constant, LogEstimate
from pacbayes_pymc.engines.problem import Problem
from pacbayes_pymc.engines.smc.adaptive_run import Cloud
from pacbayes_pymc.engines.smc.modes import beyond_reach, search
from pacbayes_pymc.engines.smc.warmup_cache import SmcWarmupCache

# A cloud whose last moves left more correlation than this is no basis for a fitted start.
_STUCK_CORRELATION = 0.8
# With so many particles × rows, NumPy spends most of its time outside Python's lock.
_CELLS_FOR_THREADS = 3 * 10**5


class SmcAnnealer(Annealer):
    """Tempered SMC, from a fitted start where it can, and else from the prior."""

    def __init__(self, problem: Problem, sampling: Sampling) -> None:
        super().__init__(problem, sampling)
        self._warmup = SmcWarmupCache(problem, sampling)

    def prior_draws(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Return draws from the prior with its constraints."""
        schedule = self._warmup.origin.schedule
        stages = schedule.stages or (Stage(self.problem.constrained_prior, ()),)
        return FrozenSchedule(schedule.start, stages).run(size, rng).theta

    def start_from(self, theta: np.ndarray, tempering: Tempering) -> None:
        """Spare the warm-up its way from the prior, given another sampler's draws."""
        if self.problem.allows_shortcuts:
            self._warmup.start_from(theta, tempering)

    def _previewed(self, tempering: Tempering) -> Cloud:
        problem, warmup = self.problem, self._warmup
        cloud = warmup.at(tempering)
        if cloud.lagged and cloud.correlation < _STUCK_CORRELATION and problem.allows_shortcuts:
            cloud = warmup.shortcut(cloud.particles.theta, tempering)
            cloud = warmup.keep(replace(cloud, lagged=False), tempering)
        return cloud

    def preview(self, tempering: Tempering) -> Posterior:
        problem, warmup = self.problem, self._warmup
        cloud = self._previewed(tempering)
        theta = cloud.particles.theta
        with np.errstate(all="ignore"):
            added = cloud.particles.log_ratio(cloud.schedule.target, problem.prior.target)
        # Ẑ W exp(−all that was added to the prior), for one run with equal weights W.
        log_masses = cloud.log_normalizer - math.log(len(theta)) - added
        draws = AnnealedDraws.equal(theta, log_masses, rough=theta)
        log_mass = warmup.origin.log_normalizer - self._underflow if problem.constraints else 0.0
        return KnownPosterior(cloud.log_normalizer - log_mass, draws)

    def _planned(self, tempering: Tempering) -> tuple[Fold, Cloud, float]:
        return search(self._warmup, tempering)

    def sample(self, tempering: Tempering) -> KnownPosterior:
        fold, cloud, missed = self._planned(tempering)
        self._sampling.runner.report("sampling")
        runs = self._runs(cloud.final_schedule(), "chain")
        found = self._posterior(runs, fold, cloud.particles.theta)
        chains = np.array([run.theta for run in runs])
        if cloud.schedule.start.target is not self.problem.prior.target:  # a fitted start
            deep = beyond_reach(cloud.schedule.start, runs, self.problem.discrete)
            missed = math.hypot(missed, deep)
        warnings = (
            *diagnostics.of_adaptive_runs(missed, self._warmup.run.undefined),
            *diagnostics.of_runs(chains, self.problem.labels, found.error),
        )
        return replace(found, error=math.hypot(found.error, missed), warnings=warnings)

    def _runs(self, schedule: FrozenSchedule, stream: str) -> list[FrozenRun]:
        threads = self._sampling.draws * self.problem.rows >= _CELLS_FOR_THREADS
        return self._each_chain(schedule.run, stream, threads)

    @cached_property
    def shift(self) -> LogEstimate:
        if not self.problem.constraints:
            return LogEstimate(0.0, 0.0)
        mass = log_integral(self._runs(self._warmup.origin.schedule, "constraints"))
        return LogEstimate(self._underflow - mass.value, mass.error)


class WithConstant(SmcAnnealer):
    """Anneals under a prior whose density may lack its constant.

    A run from prior draws needs no constant, but falls behind a strong signal. One from a fitted
    start keeps up, once the constant has been estimated. A bounded loss has no strong signal.
    """

    @cached_property
    def _constant(self) -> Constant:
        marginal = self.problem.doubtful
        assert marginal is not None
        rng = self._sampling.seed.child("with constant").rng()
        if self.problem.discrete.any():
            return prior_mass.missing_constant_with_whole_numbers(marginal, rng)
        return prior_mass.missing_constant(marginal, rng)

    @cached_property
    def _normalised(self) -> SmcAnnealer:
        value = self._constant.likely.value
        constant = LogFactor(lambda theta: np.full(len(theta), value), np.zeros_like)
        prior = replace(self.problem.prior, target={**self.problem.prior.target, constant: 1.0})
        sampling = replace(self._sampling, seed=self._sampling.seed.child("with constant"))
        return SmcAnnealer(replace(self.problem, prior=prior, normalised=True), sampling)

    def _applies(self, tempering: Tempering) -> bool:
        return tempering.loss is None and math.isfinite(self._constant.safe)

    def start_from(self, theta: np.ndarray, tempering: Tempering) -> None:
        if self._applies(tempering):
            self._normalised.start_from(theta, tempering)

    def preview(self, tempering: Tempering) -> Posterior:
        if self._applies(tempering):
            return self._normalised.preview(tempering)
        return super().preview(tempering)

    def sample(self, tempering: Tempering) -> KnownPosterior:
        if not self._applies(tempering):
            return super().sample(tempering)
        safe, likely = self._constant
        found = self._normalised.sample(tempering)
        draws = replace(found.draws, log_masses=found.draws.log_masses + safe - likely.value)
        if self.problem.discrete.any():
            # Such a start mixes in prior draws, so masses are unbiased only with the true constant.
            draws = super().sample(tempering).draws
        return replace(found, draws=draws, error=math.hypot(found.error, likely.error))
