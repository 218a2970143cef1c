"""Each family's negative log-likelihood and its derivatives, less what no parameter changes."""

import math
from typing import NamedTuple

import numpy as np

from pacbayes_pymc.classes.subsets.families import FAMILIES
from pacbayes_pymc.classes.subsets.families.binomial import Successes
from pacbayes_pymc.classes.subsets.families.log_link import LARGEST_LOG_MEAN
from pacbayes_pymc.classes.subsets.families.measurements import DEGREES
from pacbayes_pymc.core.compiling import lean

GAUSSIAN = FAMILIES["gaussian"].code
BINOMIAL = FAMILIES["binomial"].code
SUCCESSES = Successes.code
POISSON = FAMILIES["poisson"].code
NEGATIVE_BINOMIAL = FAMILIES["negative-binomial"].code
GAMMA = FAMILIES["gamma"].code
STUDENT = FAMILIES["student-t"].code

# A logarithm is slow, so factors are multiplied first, until their product passes this.
_LARGE_PRODUCT = 1e100


class Responses(NamedTuple):
    """The rows of one family, each counted `weights` times.

    `sizes` are precisions or trials. `values` are the distinct counts, or the distinct sizes, and
    `counts` their summed weights, for the part that depends on σ or the shape alone.
    """

    family: int
    y: np.ndarray
    weights: np.ndarray
    sizes: np.ndarray
    values: np.ndarray
    counts: np.ndarray


@lean
def _sum_of_logs(factors: np.ndarray, weights: np.ndarray) -> float:
    """Return Σ weight · ln factor, for factors from 1 up. Neighbours often share a weight."""
    total = 0.0
    product = 1.0
    weight = 0.0
    for i in range(len(weights)):
        if weights[i] != weight or product > _LARGE_PRODUCT:
            total += weight * math.log(product)
            product = 1.0
            weight = weights[i]
        product *= factors[i]
    return total + weight * math.log(product)


@lean
def _of_noise(rows: Responses, log_noise: float) -> float:
    """Return the part that no coefficient changes."""
    noise = math.exp(log_noise)
    total = 0.0
    for place, value in enumerate(rows.values):
        if rows.family == NEGATIVE_BINOMIAL:
            own = math.lgamma(noise) + value * log_noise - math.lgamma(value + noise)
        elif rows.family == GAMMA:
            shape = noise * value
            own = math.lgamma(shape) + shape * (1 - math.log(shape))
        else:
            own = log_noise
        total += rows.counts[place] * own
    return total


@lean
def total_of(rows: Responses, linear: np.ndarray, log_noise: float) -> float:
    """Return the weighted sum over the rows. Spoils `linear`."""
    y = rows.y
    weights = rows.weights
    total = 0.0
    if rows.family in (BINOMIAL, SUCCESSES):
        for i in range(len(y)):
            total += weights[i] * (max(linear[i], 0.0) - y[i] * linear[i])
        for i in range(len(y)):
            linear[i] = 1 + math.exp(-abs(linear[i]))
        return total + _sum_of_logs(linear, weights)
    if rows.family == POISSON:
        for i in range(len(y)):
            total += weights[i] * (math.exp(min(linear[i], LARGEST_LOG_MEAN)) - y[i] * linear[i])
        return total
    noise = math.exp(log_noise)
    if rows.family == NEGATIVE_BINOMIAL:
        for i in range(len(y)):
            mean = math.exp(min(linear[i], LARGEST_LOG_MEAN))
            total += weights[i] * ((y[i] + noise) * math.log1p(mean / noise) - y[i] * linear[i])
    elif rows.family == GAMMA:
        for i in range(len(y)):
            gap = min(y[i] - linear[i], LARGEST_LOG_MEAN)
            total += weights[i] * noise * rows.sizes[i] * (math.exp(gap) - 1 - gap)
    else:
        for i in range(len(y)):
            linear[i] = 1 + rows.sizes[i] * (y[i] - linear[i]) ** 2 / (DEGREES * noise * noise)
        total = (DEGREES + 1) / 2 * _sum_of_logs(linear, weights)
    return total + _of_noise(rows, log_noise)


@lean
def derivatives(
    rows: Responses, linear: np.ndarray, log_noise: float, convex: bool, out: np.ndarray
) -> None:
    """Write each row's weighted slope and curvature. If `convex`, no curvature is negative."""
    noise = math.exp(log_noise)
    for i, y in enumerate(rows.y):
        if rows.family in (BINOMIAL, SUCCESSES):
            mean = 1 / (1 + math.exp(-linear[i]))
            slope = mean - y
            curvature = mean * (1 - mean)
        elif rows.family == POISSON:
            curvature = math.exp(min(linear[i], LARGEST_LOG_MEAN))
            slope = curvature - y
        elif rows.family == NEGATIVE_BINOMIAL:
            share = 1 / (1 + noise * math.exp(-linear[i]))
            slope = (y + noise) * share - y
            curvature = (y + noise) * share * (1 - share)
        elif rows.family == GAMMA:
            shape = noise * rows.sizes[i]
            curvature = shape * math.exp(min(y - linear[i], LARGEST_LOG_MEAN))
            slope = shape - curvature
        else:
            error = linear[i] - y
            width = DEGREES * noise * noise / rows.sizes[i]
            curvature = (DEGREES + 1) / (width + error * error)
            slope = curvature * error
            if not convex:
                curvature *= (width - error * error) / (width + error * error)
        out[0, i] = rows.weights[i] * slope
        out[1, i] = rows.weights[i] * curvature
