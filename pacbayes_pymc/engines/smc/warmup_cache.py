"""SMC's warm-up: one adaptive run, with the clouds that it has reached."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from pacbayes_pymc.core.draws import Sampling, Tempering
from pacbayes_pymc.engines.annealer import WarmupCache
from pacbayes_pymc.engines.particles import LogFactor, Target
from pacbayes_pymc.engines.problem import Problem
from pacbayes_pymc.engines.smc.adaptive_run import AdaptiveRun, Cloud
from pacbayes_pymc.errors import PacBayesError, listing

# The run only tunes, so it has `draws` particles within these limits, or more if a covariance
# matrix needs them.
_FEWEST_PARTICLES = 300
_MOST_PARTICLES = 2000
_PARTICLES_PER_PARAMETER = 8
# Below this share of the run's size, the draws that meet a constraint are too few to copy.
_ENOUGH_SURVIVORS = 0.7
# Added to the survivors, so that a count near zero raises the number of draws by a finite step.
_SPARE_SURVIVORS = 5
_MOST_PRIOR_CELLS = 2 * 10**7  # 160 MB
_ROUNDING = 1e-9


class SmcWarmupCache(WarmupCache[Cloud]):
    """Caches with different `numbers`, which name their seed streams, are independent."""

    def __init__(self, problem: Problem, sampling: Sampling, *numbers: int) -> None:
        super().__init__(problem)
        self.sampling = sampling
        fewest = max(_FEWEST_PARTICLES, _PARTICLES_PER_PARAMETER * len(problem.discrete))
        size = max(min(sampling.draws, _MOST_PARTICLES), fewest)
        self.run = AdaptiveRun(problem.discrete, size, sampling.seed.rng("pilot", *numbers))
        self.follows_trace = False
        self._energies: dict[object, LogFactor] = {}

    def energy(self, tempering: Tempering) -> LogFactor:
        """Return what the rate multiplies. It is made once, as particles know it by identity."""
        key = tempering.energy_key
        if key not in self._energies:
            self._energies[key] = self.problem.energy(tempering.loss, tempering.weights)
        return self._energies[key]

    def target(self, tempering: Tempering, prior: Target | None = None) -> Target:
        """Return a posterior as a target, maybe under a fold's prior."""
        return {**(prior or self.problem.constrained_prior), self.energy(tempering): tempering.rate}

    @cached_property
    def origin(self) -> Cloud:
        """The cloud before any row is seen: the prior, with its constraints."""
        problem = self.problem
        start = problem.prior
        if not problem.constraints:
            return self.run.begin(start)
        end = problem.constrained_prior
        size = self.run.size
        while True:
            cloud = self.run.begin(start)
            with np.errstate(all="ignore"):
                found = cloud.particles.scored(end).log_density(end)
            survivors = np.count_nonzero(found > -np.inf)
            if survivors >= _ENOUGH_SURVIVORS * size:
                return self.run.arrive(cloud, end)
            growth = math.ceil(size / (survivors + _SPARE_SURVIVORS))
            start = replace(start, surplus=start.surplus * growth)
            if start.surplus * size * len(problem.labels) > _MOST_PRIOR_CELLS:
                raise PacBayesError(
                    f"Almost no prior draw meets the constraint of {listing(problem.constraints)}. "
                    "Use a prior that meets it by itself, such as a sum of positive steps."
                )

    def _reach(self, tempering: Tempering) -> Cloud:
        """Keep the clouds on the way too."""
        energy = self.energy(tempering)
        end = self.target(tempering)
        clouds = self._reached[tempering.energy_key]
        # Only a flat loss sets out from another energy. The others begin at the prior.
        departure = self._departure(tempering) if clouds or self._may_be_flat(tempering) else None
        for cloud in self.run.travel(departure or self.origin, end):
            self.sampling.runner.report(f"warm-up, stage {len(cloud.schedule.stages)}")
            if cloud.schedule.target.keys() == end.keys():
                clouds[cloud.schedule.target[energy]] = cloud
        return cloud

    def passed(self, tempering: Tempering) -> list[Cloud]:
        """Return the clouds that have been reached under its energy, at any rate."""
        return list(self._reached[tempering.energy_key].values())

    def _has_strayed(self, reached: Cloud, tempering: Tempering) -> bool:
        if not self._may_be_flat(tempering):
            return False
        values = reached.particles.values[self.energy(tempering)]
        return bool(np.median(values) <= values.min() + _ROUNDING)

    def start_from(self, theta: np.ndarray, tempering: Tempering) -> None:
        """Reach a posterior from another sampler's draws of it."""
        self._restart(self.run.shortcut(theta, self.target(tempering)), tempering)
        self.follows_trace = True

    def shortcut(
        self, theta: np.ndarray, tempering: Tempering, prior: Target | None = None
    ) -> Cloud:
        """Reach the posterior afresh from a fit to its rough draws, maybe under a fold's prior."""
        # Under a bounded loss the posterior keeps the prior's tails, however far they are. And
        # whole numbers may depend on the other parameters in ways that a fitted start lacks.
        hard = tempering.loss is not None or self.problem.discrete.any()
        reserve = self.problem.prior if hard else None
        return self.run.shortcut(theta, self.target(tempering, prior), reserve)
