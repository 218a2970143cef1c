"""The energy of a linear predictor, under each loss and each family's likelihood.

A negative log-likelihood here lacks what no parameter changes.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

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

LIKELIHOOD, SQUARED, ABSOLUTE, RANGED, ZERO_ONE, HINGE, BOUNDED_LOG, CALLBACK = range(8)

# A row's work, in nanoseconds, where its energy takes an exponential. Otherwise it is about 1.
_EXPONENTIAL_WORK = 12


class FamilyRows(NamedTuple):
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
def _of_noise(rows: FamilyRows, log_noise: float) -> float:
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
def likelihood_energy(rows: FamilyRows, linear: np.ndarray, log_noise: float) -> float:
    """Return the rows' weighted negative log-likelihood. Spoils `linear`."""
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
    rows: FamilyRows, linear: np.ndarray, log_noise: float, convex: bool, out: np.ndarray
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


class Energy(NamedTuple):
    """Σ weight · energy. `first` and `second` are the loss's own numbers.

    For `CALLBACK`, `address` is that of a C function from the predictor's address to the sum.
    """

    rows: FamilyRows
    kind: int
    first: float
    second: float
    address: int


@intrinsic
def _call(context: Any, address: Any, argument: Any) -> Any:
    """Call a function by its address, which unlike a function object can be cached."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function = ir.FunctionType(ir.DoubleType(), [values[1].type])
        return builder.call(builder.inttoptr(values[0], function.as_pointer()), [values[1]])

    return types.float64(address, argument), generate


@lean
def row_work(energy: Energy) -> int:
    """Return about how many nanoseconds one row's energy takes."""
    plain = energy.rows.family in (GAUSSIAN, STUDENT) and energy.kind != LIKELIHOOD
    return 1 if plain else _EXPONENTIAL_WORK


@lean
def _of_labels(energy: Energy, linear: np.ndarray) -> float:
    y = energy.rows.y
    weights = energy.rows.weights
    total = 0.0
    if energy.kind == ZERO_ONE:
        for i in range(len(y)):
            total += weights[i] * ((linear[i] > 0) != (y[i] > 0.5))
    elif energy.kind == HINGE:
        for i in range(len(y)):
            total += weights[i] * min(1.0, max(0.0, 1 - (2 * y[i] - 1) * linear[i]))
    else:
        for i in range(len(y)):
            true = 1 / (1 + math.exp((1 - 2 * y[i]) * linear[i]))
            if energy.kind == BOUNDED_LOG:
                own = math.log(energy.first + (1 - energy.first) * true) / energy.second
            else:
                own = (1 - true) ** 2
            total += weights[i] * own
    return total


@lean
def _of_numbers(energy: Energy, means: np.ndarray) -> float:
    y = energy.rows.y
    weights = energy.rows.weights
    first = energy.first
    second = energy.second
    squared = energy.kind == SQUARED
    total = 0.0
    if energy.kind == RANGED:
        for i in range(len(y)):
            error = (min(max(means[i], first), second) - y[i]) / (second - first)
            total += weights[i] * error * error
    else:
        for i in range(len(y)):
            size = min(abs(means[i] - y[i]) / first, 1.0)
            total += weights[i] * (size * size if squared else size)
    return total


@lean
def total_energy(energy: Energy, linear: np.ndarray, log_noise: float) -> float:
    """Return the sum over the rows. Spoils `linear`."""
    family = energy.rows.family
    if energy.kind == CALLBACK:
        return _call(energy.address, linear.ctypes.data)
    if energy.kind == LIKELIHOOD:
        return likelihood_energy(energy.rows, linear, log_noise)
    if family == BINOMIAL:
        return _of_labels(energy, linear)
    if family == SUCCESSES:
        for i in range(len(linear)):
            linear[i] = energy.rows.sizes[i] / (1 + math.exp(-linear[i]))
    elif family not in (GAUSSIAN, STUDENT):
        for i in range(len(linear)):
            linear[i] = math.exp(min(linear[i], LARGEST_LOG_MEAN))
    return _of_numbers(energy, linear)
