"""The search for a posterior's modes, by independent pilots, before a route is frozen."""

import math
from typing import NamedTuple

import numpy as np

from pacbayes_pymc.core.draws import Sampling, Tempering
from pacbayes_pymc.engines.folding import Fold, best_fold
from pacbayes_pymc.engines.mixture import heavy_tailed
from pacbayes_pymc.engines.particles import Particles
from pacbayes_pymc.engines.pilot import Cloud
from pacbayes_pymc.engines.scout import Scout

# A pilot whose own ln Z is further off than this had few particles in places that matter.
_USUAL_GAP = 0.5
# Further pilots run until one has less than this share of its draws in new places.
_FEW_NEW = 0.005
_MOST_CHECKS = 5
# A place is new if the start would weigh it by so many nats more than nearly all known ones.
_NEW_WEIGHT = 2.0
_TAIL = 0.01


class Found(NamedTuple):
    """A cloud with the route to freeze, on a fold's space, and what its ln Z may still lack."""

    fold: Fold
    cloud: Cloud
    missed: float = 0.0


def search(scout: Scout, tempering: Tempering, sampling: Sampling) -> Found:
    """Fit a start to the pilot's draws, and to those of others while they find more."""
    problem = scout.targets.problem
    first = scout.cloud(tempering)
    if not problem.allows_shortcuts:
        return Found(Fold(problem.constrained_prior), first)

    def opinion(number: int) -> np.ndarray:
        other = Scout(scout.targets, sampling, sampling.seed.rng("pilot", number))
        return other.cloud(tempering).particles.theta

    pilots = sampling.chains if problem.discrete.any() else 1  # whole numbers often make modes
    theta = np.vstack([first.particles.theta, *map(opinion, range(1, pilots))])
    fold = best_fold(problem, scout.targets.energy(tempering), theta, sampling.seed.rng("fold"))
    theta = fold.folded(theta)
    cloud = scout.shortcut(theta, tempering, fold.prior)
    if not _may_have_modes(first, cloud, problem.discrete):
        return Found(fold, cloud)
    for number in range(pilots, pilots + _MOST_CHECKS):
        other = fold.folded(opinion(number))
        new = _new_share(cloud, other)
        if new < _FEW_NEW:
            break
        theta = np.vstack([theta, other])
        cloud = scout.shortcut(theta, tempering, fold.prior)
    return Found(fold, cloud, -math.log(max(1 - new, _TAIL)))


def _may_have_modes(first: Cloud, shortcut: Cloud, discrete: np.ndarray) -> bool:
    if abs(first.log_normalizer - shortcut.log_normalizer) > _USUAL_GAP:
        return True
    return not discrete.any() and len(heavy_tailed(shortcut.particles.theta, 2).weights) > 1


def _new_share(cloud: Cloud, theta: np.ndarray) -> float:
    """Return the share of draws that fit as well as the cloud's, where its start seldom goes."""
    start, end = cloud.route.start.target, cloud.route.target
    with np.errstate(all="ignore"):
        known, other = (
            Particles(own, {}).scored(start).scored(end) for own in (cloud.particles.theta, theta)
        )
        usual = np.quantile(known.log_ratio(end, start), 1 - _TAIL)
        fits = other.log_density(end) > np.quantile(known.log_density(end), _TAIL)
        return float(np.mean(fits & (other.log_ratio(end, start) > usual + _NEW_WEIGHT)))
