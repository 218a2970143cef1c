"""A pilot that keeps its clouds, so that each new rate starts from the nearest one."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from pacbayes_pymc.core.draws import Sampling, Tempering
from pacbayes_pymc.engines.particles import LogFactor, Target
from pacbayes_pymc.engines.problem import Targets
from pacbayes_pymc.engines.smc.adaptive_run import AdaptiveRun, Cloud
from pacbayes_pymc.errors import PacBayesError, listing

# The pilot only tunes, so it has `draws` particles within these limits, or more if a covariance
# matrix needs them.
_FEWEST_PARTICLES = 300
_MOST_PARTICLES = 2000
_PARTICLES_PER_PARAMETER = 8
# Below this share of the pilot's size, the draws that meet a constraint are too few to copy.
_ENOUGH_SURVIVORS = 0.7
# Added to the survivors, so that a count near zero raises the number of draws by a finite step.
_SPARE_SURVIVORS = 5
_MOST_PRIOR_CELLS = 2 * 10**7  # 160 MB
_ROUNDING = 1e-9


class WarmupCache:
    """One pilot and all that it has found. Scouts with separate generators are independent."""

    def __init__(self, targets: Targets, sampling: Sampling, rng: np.random.Generator) -> None:
        self.targets = targets
        self._problem = targets.problem
        self._runner = sampling.runner
        discrete = self._problem.discrete
        fewest = max(_FEWEST_PARTICLES, _PARTICLES_PER_PARAMETER * len(discrete))
        self.pilot = AdaptiveRun(discrete, max(min(sampling.draws, _MOST_PARTICLES), fewest), rng)
        self._clouds: dict[LogFactor, dict[float, Cloud]] = {}
        self._latest: Cloud | None = None
        self.follows_trace = False

    @cached_property
    def origin(self) -> Cloud:
        """The cloud before any row is seen: the prior, with its constraints."""
        problem = self._problem
        start = problem.prior
        if not problem.constraints:
            return self.pilot.begin(start)
        end = problem.constrained_prior
        size = self.pilot.size
        while True:
            cloud = self.pilot.begin(start)
            with np.errstate(all="ignore"):
                found = cloud.particles.scored(end).log_density(end)
            survivors = np.count_nonzero(found > -np.inf)
            if survivors >= _ENOUGH_SURVIVORS * size:
                return self.pilot.arrive(cloud, end)
            growth = math.ceil(size / (survivors + _SPARE_SURVIVORS))
            start = replace(start, surplus=start.surplus * growth)
            if start.surplus * size * len(problem.labels) > _MOST_PRIOR_CELLS:
                raise PacBayesError(
                    f"Almost no prior draw meets the constraint of {listing(problem.constraints)}. "
                    "Use a prior that meets it by itself, such as a sum of positive steps."
                )

    def cloud(self, tempering: Tempering) -> Cloud:
        """Return the cloud at a posterior, and keep those on the way to it."""
        energy = self.targets.energy(tempering)
        end = self.targets.posterior(tempering)
        clouds = self._clouds.setdefault(energy, {})
        if tempering.rate not in clouds:
            for cloud in self.pilot.travel(self._departure(tempering), end):
                self._runner.report(f"pilot, stage {len(cloud.route.stages)}")
                if cloud.route.target.keys() == end.keys():
                    clouds[cloud.route.target[energy]] = cloud
        self._latest = clouds[tempering.rate]
        return self._latest

    def _departure(self, tempering: Tempering) -> Cloud:
        """Return the best cloud from which to reach a new posterior."""
        energy = self.targets.energy(tempering)
        clouds = self._clouds[energy]
        flat_loss = tempering.loss is not None and self._problem.flat_loss
        # A cloud that has left the good hypotheses for the flat part would not find them again.
        rates = [
            rate
            for rate, cloud in clouds.items()
            if not (flat_loss and _is_flat(cloud.particles.values[energy]))
        ]
        if rates:
            return clouds[min(rates, key=lambda rate: abs(math.log(rate / tempering.rate)))]
        if not flat_loss:
            return self.origin
        if self._latest and not clouds:
            return self._latest
        return self.cloud(replace(tempering, rate=1.0, loss=None))

    def keep(self, cloud: Cloud, tempering: Tempering) -> None:
        """Put a better cloud in the place of the one at this posterior."""
        self._clouds[self.targets.energy(tempering)][tempering.rate] = cloud
        self._latest = cloud

    def start_from(self, theta: np.ndarray, tempering: Tempering) -> None:
        """Reach a posterior from another sampler's draws of it, and forget its other rates."""
        cloud = self.pilot.shortcut(theta, self.targets.posterior(tempering))
        self._clouds[self.targets.energy(tempering)] = {}
        self.follows_trace = True
        self.keep(cloud, tempering)

    def shortcut(self, theta: np.ndarray, tempering: Tempering, prior: Target) -> Cloud:
        """Reach the posterior under a `prior` afresh, from a density fitted to its rough draws."""
        # Under a bounded loss the posterior keeps the prior's tails, however far they are. And
        # whole numbers may depend on the other parameters in ways that a fitted start lacks.
        hard = tempering.loss is not None or self._problem.discrete.any()
        reserve = self._problem.prior if hard else None
        end = {**prior, self.targets.energy(tempering): tempering.rate}
        return self.pilot.shortcut(theta, end, reserve)


def _is_flat(values: np.ndarray) -> bool:
    return bool(np.median(values) <= values.min() + _ROUNDING)
