"""The energy of a linear predictor, under each loss and each family's likelihood.

A negative log-likelihood here lacks what no parameter changes.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from pacbayes_pymc.classes.subsets.compiled.links import log_chances, slope_and_curvature
from pacbayes_pymc.classes.subsets.families import FAMILIES
from pacbayes_pymc.classes.subsets.families.binomial import Successes
from pacbayes_pymc.classes.subsets.families.log_link import LARGEST_LOG_MEAN
from pacbayes_pymc.classes.subsets.families.measurements import DEGREES
from pacbayes_pymc.classes.subsets.families.transformed import RootNormal
from pacbayes_pymc.core.compiling import compiled, lean
from pacbayes_pymc.core.exponential import exp

GAUSSIAN = FAMILIES["gaussian"].code
BINOMIAL = FAMILIES["binomial"].code
SUCCESSES = Successes.code
POISSON = FAMILIES["poisson"].code
NEGATIVE_BINOMIAL = FAMILIES["negative-binomial"].code
GAMMA = FAMILIES["gamma"].code
STUDENT = FAMILIES["student-t"].code
ROOT_NORMAL = RootNormal.code

# A logarithm is slow, so factors are multiplied first, until their product passes this.
_LARGE_PRODUCT = 1e100

LIKELIHOOD, SQUARED, ABSOLUTE, RANGED, ZERO_ONE, HINGE, BOUNDED_LOG, CALLBACK = range(8)

# A row's work, in nanoseconds, where its energy takes an exponential. Otherwise it is about 1.
_EXPONENTIAL_WORK = 12


class FamilyRows(NamedTuple):
    """The rows of one family, each counted `weights` times.

    `sizes` are precisions or trials. `values` are the distinct counts, or the distinct sizes, and
    `counts` their summed weights, for the part that depends on σ or the shape alone. `link` is
    0 but for a binomial's probit or cloglog.
    """

    family: int
    y: np.ndarray
    weights: np.ndarray
    sizes: np.ndarray
    values: np.ndarray
    counts: np.ndarray
    link: int = 0


@lean
def _sum_of_logs(values: np.ndarray, weights: np.ndarray) -> float:
    """Return Σ weight · ln(1 + value), for values from 0 up. Neighbours often share a weight."""
    total = 0.0
    product = 1.0
    weight = 0.0
    for i in range(len(weights)):
        if weights[i] != weight or product > _LARGE_PRODUCT:
            total += weight * math.log(product)
            product = 1.0
            weight = weights[i]
        product *= 1 + values[i]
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


@compiled
def likelihood_energy(rows: FamilyRows, linear: np.ndarray, log_noise: float) -> float:
    """Return the rows' weighted negative log-likelihood.

    `linear` is left with each row's exponential, or under Student's t its scaled squared error.
    """
    y = rows.y
    weights = rows.weights
    noise = math.exp(log_noise)
    total = _of_noise(rows, log_noise)
    if rows.family == STUDENT:
        for i in range(len(y)):
            linear[i] = rows.sizes[i] * (y[i] - linear[i]) ** 2 / (DEGREES * noise * noise)
        return total + (DEGREES + 1) / 2 * _sum_of_logs(linear, weights)
    if rows.family == GAMMA:
        for i in range(len(y)):
            gap = np.minimum(y[i] - linear[i], LARGEST_LOG_MEAN)
            linear[i] = math.exp(gap)
            total += weights[i] * noise * rows.sizes[i] * (linear[i] - 1 - gap)
        return total
    if rows.link:
        for i in range(len(y)):
            success, failure = log_chances(rows.link, linear[i])
            total -= weights[i] * (y[i] * success + (1 - y[i]) * failure)
        return total
    if rows.family == BINOMIAL or rows.family == SUCCESSES:
        for i in range(len(y)):
            total += weights[i] * ((linear[i] + abs(linear[i])) / 2 - y[i] * linear[i])
            linear[i] = exp(-abs(linear[i]))
        return total + _sum_of_logs(linear, weights)
    is_poisson = rows.family == POISSON
    for i in range(len(y)):
        mean = exp(linear[i] if linear[i] < LARGEST_LOG_MEAN else LARGEST_LOG_MEAN)
        total += weights[i] * (is_poisson * mean - y[i] * linear[i])
        linear[i] = mean
    for i in range(0 if is_poisson else len(y)):
        total += weights[i] * (y[i] + noise) * math.log1p(linear[i] / noise)
    return total


@compiled
def derivatives(rows: FamilyRows, work: np.ndarray, log_noise: float, convex: bool) -> None:
    """Write each row's weighted slope and curvature. If `convex`, no curvature is negative.

    The rows of `work` are the linear predictor, what `likelihood_energy` left of it, and those two.
    """
    noise = math.exp(log_noise)
    y = rows.y
    linear = work[0]
    left = work[1]
    slopes = work[2]
    curvatures = work[3]
    if rows.link:
        for i in range(len(y)):
            slope, curvature = slope_and_curvature(rows.link, linear[i], y[i])
            slopes[i] = rows.weights[i] * slope
            curvatures[i] = rows.weights[i] * curvature
        return
    if rows.family == BINOMIAL or rows.family == SUCCESSES:
        for i in range(len(y)):
            likelier = 1 / (1 + left[i])
            rarer = left[i] * likelier
            slopes[i] = rows.weights[i] * ((likelier if linear[i] > 0 else rarer) - y[i])
            curvatures[i] = rows.weights[i] * likelier * rarer
        return
    for i in range(len(y)):
        if rows.family == POISSON:
            curvature = left[i]
            slope = curvature - y[i]
        elif rows.family == NEGATIVE_BINOMIAL:
            share = left[i] / (left[i] + noise)
            slope = (y[i] + noise) * share - y[i]
            curvature = (y[i] + noise) * share * (1 - share)
        elif rows.family == GAMMA:
            curvature = noise * rows.sizes[i] * left[i]
            slope = noise * rows.sizes[i] - curvature
        else:
            curvature = (DEGREES + 1) * rows.sizes[i] / (DEGREES * noise * noise * (1 + left[i]))
            slope = curvature * (linear[i] - y[i])
            if not convex:
                curvature *= (1 - left[i]) / (1 + left[i])
        slopes[i] = rows.weights[i] * slope
        curvatures[i] = rows.weights[i] * curvature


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
    for i in range(len(linear) if energy.rows.link else 0):
        success, failure = log_chances(energy.rows.link, linear[i])
        linear[i] = success - failure
    if family == BINOMIAL:
        return _of_labels(energy, linear)
    if family == SUCCESSES:
        for i in range(len(linear)):
            linear[i] = energy.rows.sizes[i] / (1 + math.exp(-linear[i]))
    elif family == ROOT_NORMAL:
        for i in range(len(linear)):
            linear[i] *= linear[i] * (linear[i] > 0)
    elif family not in (GAUSSIAN, STUDENT):
        for i in range(len(linear)):
            linear[i] = math.exp(min(linear[i], LARGEST_LOG_MEAN))
    return _of_numbers(energy, linear)
