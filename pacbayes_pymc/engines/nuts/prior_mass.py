"""Two numbers that a start from the prior gets for nothing, and a fitted start must find."""

import math
from typing import NamedTuple

import numpy as np

from pacbayes_pymc.core.weights import effective_share, log_mean, log_of
from pacbayes_pymc.engines.densities.mixture import fit_mixture
from pacbayes_pymc.engines.particles import Particles
from pacbayes_pymc.engines.problem import MOST_DENSE, Marginal, Problem

# A prior's draws may be slow, as those of an LKJ are. So many are fitted for each column, within
# limits, and as many again are weighed. Proposals are cheap.
_DRAWS_PER_COLUMN = 50
_FITTED_DRAWS = (400, 4000)
_PROPOSALS = 20_000
# The safe estimate is often low by a fraction of a nat. A larger gap shows a poor fit.
_USUAL_GAP = 1.0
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
    """Return the log of a mean, in which whatever is undefined counts as 0."""
    log_values = np.where(np.isfinite(log_values), log_values, -np.inf)
    if not np.isfinite(log_values).any():
        return Estimate(-math.inf, math.inf)
    variance = max(0.0, 1 / effective_share(log_values) - 1) / len(log_values)
    return Estimate(log_mean(log_values), math.sqrt(variance))


class Constant(NamedTuple):
    """The log of what a density must be multiplied by to match its draws.

    The `safe` one, for masses, is the log of an estimate that is unbiased or too low. The `likely`
    one, for ln Z, is more accurate.
    """

    safe: float
    likely: Estimate


KNOWN = Constant(0.0, Estimate(0.0, 0.0))
UNKNOWN = Constant(-math.inf, Estimate(0.0, math.nan))


def missing_constant(marginal: Marginal | None, rng: np.random.Generator) -> Constant:
    """Estimate the constant twice: from q/density at the prior's draws, and its inverse at q's."""
    if marginal is None:
        return KNOWN
    if marginal.columns > MOST_DENSE:
        return UNKNOWN
    size = int(np.clip(_DRAWS_PER_COLUMN * marginal.columns, *_FITTED_DRAWS))
    with np.errstate(all="ignore"):
        theta = marginal.draw(2 * size, rng)
        inside = np.isfinite(theta).all(axis=1)
        early = theta[:size][inside[:size]]
        if len(early) <= 2 * marginal.columns:
            return UNKNOWN
        light = fit_mixture(early, _COMPONENTS, _LIGHT_DEGREES)
        unbiased = _mean(light.log_density(theta[size:]) - marginal.log_density(theta[size:]))
        heavy = light.with_degrees(_HEAVY_DEGREES)
        proposed = heavy.draw(_PROPOSALS, rng)
        integral = _mean(marginal.log_density(proposed) - heavy.log_density(proposed))
    # Where a transform cuts the prior, the density's integral is the share that it leaves.
    share = _mean(log_of(1.0 * inside))
    likely = share.value - integral.value
    if not np.isfinite(likely + unbiased.value):
        return UNKNOWN
    error = max(math.hypot(share.error, integral.error), abs(likely - unbiased.value) - _USUAL_GAP)
    return Constant(min(unbiased.value, -integral.value), Estimate(likely, error))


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
