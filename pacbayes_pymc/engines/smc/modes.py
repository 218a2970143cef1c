"""The search for a posterior's modes by independent runs, and what a start may still miss."""

import math

import numpy as np

from pacbayes_pymc.core.draws import Sampling, Tempering
from pacbayes_pymc.engines.densities.mixture import heavy_tailed
from pacbayes_pymc.engines.folding import Fold, best_fold
from pacbayes_pymc.engines.frozen_schedule import FrozenRun, Start
from pacbayes_pymc.engines.metropolis import Survey
from pacbayes_pymc.engines.particles import Particles, log_density
from pacbayes_pymc.engines.problem import Problem
from pacbayes_pymc.engines.smc import near_normal
from pacbayes_pymc.engines.smc.adaptive_run import Cloud
from pacbayes_pymc.engines.smc.moves import Dilation
from pacbayes_pymc.engines.smc.warmup_cache import SmcWarmupCache

# A run whose own ln Z is further off than this had few particles in places that matter.
_USUAL_GAP = 0.5
# Further runs are made until one has less than this share of its draws in new places.
_FEW_NEW = 0.005
_MOST_CHECKS = 5
# A place is new if the start would weigh it by so many nats more than nearly all known ones.
_NEW_WEIGHT = 2.0
_TAIL = 0.01
_ENOUGH_SURVIVORS = 0.2
# A draw is at the start's edge if that would weigh it by so many nats, and so many standard
# deviations, more than most. Hierarchies with a known ln Z lose about so many times their mass.
_EDGE = 2.0
_EDGE_SPREADS = 3.0
_BEYOND_EDGE = 3.0
_ONE_SD_BELOW = 0.16
_NECK = 0.2  # the share of a funnel's draws that count as its neck


@np.errstate(all="ignore")
def search(warmup: SmcWarmupCache, tempering: Tempering) -> tuple[Fold, Cloud, float]:
    """Fit a start to the warm-up's draws, and to those of others while they find more.

    Return a cloud with the schedule to freeze, on a fold's space, and what its ln Z may still lack.
    That is NaN if nothing tells it.
    """
    problem, sampling = warmup.problem, warmup.sampling
    first = warmup.at(tempering)
    if not (problem.allows_shortcuts or _meets_constraints(problem, first, sampling)):
        return Fold(problem.constrained_prior), first, math.nan if first.lagged else 0.0

    def independent_draws(number: int) -> np.ndarray:
        return SmcWarmupCache(problem, sampling, number).at(tempering).particles.theta

    runs = sampling.chains if problem.discrete.any() else 1  # whole numbers often make modes
    theta = np.vstack([first.particles.theta, *map(independent_draws, range(1, runs))])
    fold = best_fold(problem, warmup.energy(tempering), theta, sampling.seed.rng("fold"))
    theta = fold.folded(theta)
    cloud = _way_from(theta, warmup, tempering, fold)
    # A loss is reached by way of earlier fits, which a fresh run lacks.
    if tempering.loss is not None or not _may_have_modes(warmup, first, cloud):
        return fold, cloud, 0.0
    for number in range(runs, runs + _MOST_CHECKS):
        other = fold.folded(independent_draws(number))
        new = _new_share(cloud, other)
        if new < _FEW_NEW:
            break
        theta = np.vstack([theta, other])
        cloud = _way_from(theta, warmup, tempering, fold)
    return fold, cloud, -math.log(max(1 - new, _TAIL))


def _way_from(theta: np.ndarray, warmup: SmcWarmupCache, tempering: Tempering, fold: Fold) -> Cloud:
    """Reach the posterior from rough draws of it, in one step where that will do."""
    # Under a bounded loss the posterior keeps the prior's tails, which a t would lose.
    if tempering.loss is None and near_normal.may_serve(warmup.problem):
        target = warmup.target(tempering, fold.prior)
        rough = Particles.at(theta, target)
        direct = near_normal.without_moves(rough, target, warmup.run.rng)
        if direct and near_normal.covers(direct, rough):
            return direct
    return warmup.shortcut(theta, tempering, fold.prior)


@np.errstate(all="ignore")
def beyond_reach(start: Start, runs: list[FrozenRun], discrete: np.ndarray) -> float:
    """Gauge the mass deep in a funnel, by the draws in its neck that are at the start's edge."""
    theta = np.concatenate([run.theta for run in runs])
    ratios = np.concatenate([run.log_densities for run in runs]) - log_density(start.target, theta)
    low, middle = np.quantile(ratios, [_ONE_SD_BELOW, 0.5])
    at_edge = ratios > middle + max(_EDGE, _EDGE_SPREADS * (middle - low))
    funnels = Dilation.offered(Survey(theta, {}, discrete), None) if at_edge.any() else []
    if not funnels:
        return 0.0
    widths = funnels[0].student.whiten(theta[:, ~discrete])[0] @ funnels[0].axis
    return _BEYOND_EDGE * float(np.mean(at_edge & (widths < np.quantile(widths, _NECK))))


def _meets_constraints(problem: Problem, cloud: Cloud, sampling: Sampling) -> bool:
    """Whether enough draws of a fitted start do, although it takes whole numbers one by one."""
    if not (problem.normalised and problem.constraints):
        return False
    start, prior = Start.fitted(cloud.particles.theta, problem.discrete), problem.constrained_prior
    drawn = start.particles(len(cloud.particles), sampling.seed.rng("trial")).scored(prior)
    return bool(np.isfinite(drawn.log_density(prior)).mean() > _ENOUGH_SURVIVORS)


def _may_have_modes(warmup: SmcWarmupCache, first: Cloud, shortcut: Cloud) -> bool:
    discrete = warmup.problem.discrete
    if warmup.follows_trace or abs(first.log_normalizer - shortcut.log_normalizer) > _USUAL_GAP:
        return True
    if discrete.any() or not shortcut.schedule.stages[-1].moves:  # or close to normal
        return False
    return len(heavy_tailed(shortcut.particles.theta, 2).weights) > 1


def _new_share(cloud: Cloud, theta: np.ndarray) -> float:
    """Return the share of draws that fit as well as the cloud's, where its start seldom goes."""
    start, end = cloud.schedule.start.target, cloud.schedule.target
    known, other = (Particles.at(own, start).scored(end) for own in (cloud.particles.theta, theta))
    usual = np.quantile(known.log_ratio(end, start), 1 - _TAIL)
    fits = other.log_density(end) > np.quantile(known.log_density(end), _TAIL)
    return float(np.mean(fits & (other.log_ratio(end, start) > usual + _NEW_WEIGHT)))
