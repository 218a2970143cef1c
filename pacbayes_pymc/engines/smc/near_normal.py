"""A posterior that is close to normal needs no moves: one importance step from a t reaches it."""

import math
from dataclasses import replace

import numpy as np

from pacbayes_pymc.core.weights import effective_share, log_mean
from pacbayes_pymc.engines.densities.mixture import Mixture, fit_mixture
from pacbayes_pymc.engines.frozen_schedule import FrozenSchedule, Stage, Start, reweight
from pacbayes_pymc.engines.particles import LogFactor, Particles, Target
from pacbayes_pymc.engines.problem import Problem
from pacbayes_pymc.engines.smc.adaptive_run import Cloud

# A quadratic has about half their square of coefficients, and a batch twice as many draws.
_MOST_PARAMETERS = 50
_FEWEST_DRAWS = 300
# A smaller share of pairs may be parted by the bend of a funnel.
_PARTED = 0.01
_MOST_TRIALS = 6
# A quadratic must leave less than this share of the log density's variance, or it may span modes.
_MOST_UNEXPLAINED = 0.25
# The share of effective draws at which weights count as even, and at which no step is worth taking.
_EVEN = 0.75
_VERY_EVEN = 0.92
# A run proposes more than it keeps, so that only this share of the weight is on draws it may copy.
_COPIED = 0.05


def may_serve(problem: Problem) -> bool:
    """Whether the model allows a trial."""
    discrete = problem.discrete
    return problem.normalised and not discrete.any() and len(discrete) <= _MOST_PARAMETERS


@np.errstate(all="ignore")
def without_moves(rough: Particles, target: Target, rng: np.random.Generator) -> Cloud | None:
    """Find a t whose trial batch has even weights, given draws in or around the posterior.

    The cloud holds that batch, which is never certified, and the one step that is to be frozen.
    """
    columns = rough.theta.shape[1]
    size = max(_FEWEST_DRAWS, (columns + 1) * (columns + 2))
    degrees = 10.0 + 2 * columns  # a t's radius spreads more, the more columns there are
    student = fit_mixture(rough.theta, degrees=degrees)
    batch = rough if len(rough) >= size else Particles(student.draw(size, rng), {})
    share = 0.0
    for _ in range(_MOST_TRIALS):
        fitted = _by_curvature(student, batch.theta, batch.scored(target).log_density(target))
        if fitted is None:
            return None
        student = fitted
        start = Start(student.draw, {LogFactor(student.log_density): 1.0})
        batch = start.particles(size, rng).scored(target)
        log_weights = batch.log_ratio(target, start.target)
        before, share = share, effective_share(log_weights)
        if share > _VERY_EVEN or min(before, share) > _EVEN:
            start = replace(start, surplus=_surplus(log_weights))
            particles = reweight(batch, start.target, target, size, rng)[0]
            schedule = FrozenSchedule(start, (Stage(target, ()),))
            return Cloud(particles, schedule, log_mean(log_weights))
    return None


@np.errstate(all="ignore")
def covers(cloud: Cloud, posterior: Particles) -> bool:
    """Whether the weights are even at another run's draws too, which may know of further mass.

    Over the posterior, the mean weight is Z divided by the share of effective draws.
    """
    start, target = cloud.schedule.start.target, cloud.schedule.target
    log_weights = posterior.scored(start).log_ratio(target, start)
    return cloud.log_normalizer - log_mean(log_weights) > math.log(_EVEN)


@np.errstate(all="ignore")
def is_only_mode(cloud: Cloud, around: Particles) -> bool:
    """Whether no valley parts any of some scattered draws from the cloud."""
    target = cloud.schedule.target
    halfway = Particles.at((around.theta + cloud.particles.theta.mean(axis=0)) / 2, target)
    heights = np.minimum(around.log_density(target), cloud.particles.log_density(target).mean())
    return bool((halfway.log_density(target) >= heights).all())


@np.errstate(all="ignore")
def has_valleys(cloud: Cloud, rng: np.random.Generator) -> bool:
    """Whether the density falls by over a nat halfway between some random pairs of particles."""
    target, theta = cloud.schedule.target, cloud.particles.theta
    heights, partners = cloud.particles.log_density(target), rng.permutation(len(theta))
    halfway = Particles.at((theta + theta[partners]) / 2, target).log_density(target)
    return bool(np.mean(halfway < np.minimum(heights, heights[partners]) - 1) > _PARTED)


def _by_curvature(frame: Mixture, theta: np.ndarray, log_densities: np.ndarray) -> Mixture | None:
    """Take a Newton step on the quadratic that fits the log density, if that has a peak.

    Unlike derivatives, such a fit needs no further graph, and is not misled by a kink.
    """
    if not np.isfinite(log_densities).all():
        return None
    white = frame.whiten(theta)[0]
    columns = white.shape[1]
    upper = np.triu_indices(columns)
    terms = np.hstack([white, white[:, upper[0]] * white[:, upper[1]]])
    terms -= terms.mean(axis=0)
    values = log_densities - log_densities.mean()
    curvature = np.zeros((columns, columns))
    try:
        fitted = np.linalg.solve(terms.T @ terms, terms.T @ values)
        curvature[upper] = -fitted[columns:]
        factor = np.linalg.inv(np.linalg.cholesky(curvature + curvature.T)).T
    except np.linalg.LinAlgError:
        return None
    if not np.var(values - terms @ fitted) < _MOST_UNEXPLAINED * np.var(values):
        return None
    peak = factor @ factor.T @ fitted[:columns]
    return replace(frame, means=frame.means + frame.factors @ peak, factors=frame.factors @ factor)


def _surplus(log_weights: np.ndarray) -> float:
    """Systematic resampling copies no draw whose weight is less than the surplus times the mean."""
    weights = np.sort(np.exp(log_weights - log_mean(log_weights)))
    return max(1.0, weights[np.searchsorted(weights.cumsum(), (1 - _COPIED) * len(weights))])
