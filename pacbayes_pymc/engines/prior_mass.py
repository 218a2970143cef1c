"""What normalises a prior: its density's constant, and the mass that its constraints leave."""

import math
from typing import NamedTuple

import numpy as np

from pacbayes_pymc.core.weights import effective_share, log_mean, log_of
from pacbayes_pymc.data import blocks
from pacbayes_pymc.engines.densities.mixture import fit_mixture
from pacbayes_pymc.engines.frozen_schedule import Start
from pacbayes_pymc.engines.particles import log_density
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
# So many prior draws give the share that underflows within 2%, if it is a half.
_UNDERFLOW_DRAWS = 2500


class LogEstimate(NamedTuple):
    """A logarithm, and its standard error."""

    value: float
    error: float


def _mean(log_values: np.ndarray) -> LogEstimate:
    """Return the log of a mean, in which whatever is undefined counts as 0."""
    log_values = np.where(np.isfinite(log_values), log_values, -np.inf)
    if not np.isfinite(log_values).any():
        return LogEstimate(-math.inf, math.inf)
    variance = max(0.0, 1 / effective_share(log_values) - 1) / len(log_values)
    return LogEstimate(log_mean(log_values), math.sqrt(variance))


class Constant(NamedTuple):
    """The log of what a density must be multiplied by to match its draws.

    The `safe` one, for masses, is the log of an estimate that is unbiased or too low. The `likely`
    one, for ln Z, is more accurate.
    """

    safe: float
    likely: LogEstimate


KNOWN = Constant(0.0, LogEstimate(0.0, 0.0))
UNKNOWN = Constant(-math.inf, LogEstimate(0.0, math.nan))


@np.errstate(all="ignore")
def missing_constant(marginal: Marginal | None, rng: np.random.Generator) -> Constant:
    """Estimate it twice: from q/density at the prior's draws, and from its inverse at q's."""
    if marginal is None:
        return KNOWN
    if marginal.columns > MOST_DENSE:
        return UNKNOWN
    size = int(np.clip(_DRAWS_PER_COLUMN * marginal.columns, *_FITTED_DRAWS))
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
    return Constant(min(unbiased.value, -integral.value), LogEstimate(likely, error))


@np.errstate(all="ignore")
def missing_constant_with_whole_numbers(marginal: Marginal, rng: np.random.Generator) -> Constant:
    """Estimate it only the `likely` way, so that no mass may rest on the result."""
    theta = marginal.draw(_FITTED_DRAWS[1], rng)
    inside = theta[np.isfinite(theta).all(axis=1)]
    start = Start.fitted(inside, (inside == inside.round()).all(axis=0))
    proposed = start.particles(_PROPOSALS, rng)
    integral = _mean(marginal.log_density(proposed.theta) - proposed.log_density(start.target))
    value = math.log(len(inside) / len(theta)) - integral.value
    return Constant(value, LogEstimate(value, integral.error))


@np.errstate(all="ignore")
def constrained_mass(problem: Problem, rng: np.random.Generator) -> LogEstimate:
    """Return the prior mean of its constraints' factor, from prior draws."""
    factor = {} if problem.potential is None else {problem.potential: 1.0}
    most = min(_MOST_DRAWS, _MOST_VALUES // len(problem.labels))
    found = np.zeros(0)
    while True:
        theta = problem.prior.draw(_BATCH, rng)
        inside = np.isfinite(theta).all(axis=1)
        found = np.append(found, np.where(inside, log_density(factor, theta), -np.inf))
        if _mean(found).error <= _WANTED_ERROR or len(found) >= most:
            return _mean(found)


@np.errstate(all="ignore")
def log_representable(problem: Problem, rng: np.random.Generator) -> float:
    """Return the log share of prior draws that do not underflow, as Gamma(0.001, 0.001)'s do.

    An estimate of the constraints' mass takes the others for draws that break a constraint.
    """
    unconstrained = ~np.isin(problem.labels, problem.constraints)
    finite = [
        np.isfinite(problem.prior.draw(part.stop - part.start, rng)[:, unconstrained]).all(axis=1)
        for part in blocks(_UNDERFLOW_DRAWS, len(problem.labels))
    ]
    return math.log(max(np.concatenate(finite).mean(), 1 / _UNDERFLOW_DRAWS))
