"""Two numbers that a start from the prior gets for nothing, and a fitted start must find."""

import math
from typing import NamedTuple

import numpy as np

from pacbayes_pymc.core.weights import effective_share, log_mean
from pacbayes_pymc.engines.mixture import fit_mixture
from pacbayes_pymc.engines.particles import Particles
from pacbayes_pymc.engines.problem import Marginal, Problem

# Enough for an error of about 0.01 in a few columns.
_FITTED_DRAWS = 2000
_DRAWS = 20_000
_COMPONENTS = 4
# The tails of a fit whose draws are weighed must be heavy, and those of one that weighs light.
_HEAVY_DEGREES = 8.0
_LIGHT_DEGREES = 1e4
# A constraint's mass is estimated in batches, up to this error or this many values.
_BATCH = 1000
_WANTED_ERROR = 0.03
_MOST_VALUES = 2 * 10**7
_MOST_DRAWS = 10**5


class Estimate(NamedTuple):
    """A logarithm, and its standard error."""

    value: float
    error: float


def _mean(log_values: np.ndarray) -> Estimate:
    if not np.isfinite(log_values).any():
        return Estimate(-math.inf, math.inf)
    variance = max(0.0, 1 / effective_share(log_values) - 1) / len(log_values)
    return Estimate(log_mean(log_values), math.sqrt(variance))


def missing_constant(marginal: Marginal, rng: np.random.Generator) -> Estimate:
    """Return what a density must be multiplied by to match its draws: unbiased, or too low.

    For any normalised q that is the mean of q over the density, at the draws. The mean of the
    inverse at draws of q gives it a second time, and the lower one stands.
    """
    with np.errstate(all="ignore"):
        theta = marginal.draw(_FITTED_DRAWS + _DRAWS, rng)
        inside = np.isfinite(theta).all(axis=1)
        early = theta[:_FITTED_DRAWS][inside[:_FITTED_DRAWS]]
        if len(early) <= 2 * theta.shape[1]:
            return Estimate(-math.inf, math.inf)
        fit = fit_mixture(early, _COMPONENTS, _LIGHT_DEGREES)
        late = theta[_FITTED_DRAWS:]
        ratios = fit.log_density(late) - marginal.log_density(late)
        first = _mean(np.where(np.isfinite(ratios), ratios, -np.inf))
        heavy = fit.with_degrees(_HEAVY_DEGREES)
        proposed = heavy.draw(_DRAWS, rng)
        ratios = marginal.log_density(proposed) - heavy.log_density(proposed)
        second = -_mean(np.where(np.isfinite(ratios), ratios, -np.inf)).value
    gap = abs(second + math.log(inside.mean()) - first.value)
    return Estimate(min(first.value, second), max(first.error, gap / 2))


def constrained_mass(problem: Problem, rng: np.random.Generator) -> Estimate:
    """Return the prior mean of its constraints' factor, from prior draws."""
    factor = {} if problem.potential is None else {problem.potential: 1.0}
    most = min(_MOST_DRAWS, _MOST_VALUES // len(problem.labels))
    found = np.zeros(0)
    while True:
        with np.errstate(all="ignore"):
            particles = Particles(problem.prior.draw(_BATCH, rng), {}).scored(factor)
        inside = np.isfinite(particles.theta).all(axis=1)
        found = np.append(found, np.where(inside, particles.log_density(factor), -np.inf))
        if _mean(found).error <= _WANTED_ERROR or len(found) >= most:
            return _mean(found)
