"""The energy of a linear predictor, under each family and loss."""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from pacbayes_pymc.classes.subsets.compiled.likelihoods import (
    BINOMIAL,
    GAUSSIAN,
    STUDENT,
    SUCCESSES,
    Responses,
    total_of,
)
from pacbayes_pymc.classes.subsets.families.log_link import LARGEST_LOG_MEAN
from pacbayes_pymc.core.compiling import lean

LIKELIHOOD, SQUARED, ABSOLUTE, RANGED, ZERO_ONE, HINGE, BOUNDED_LOG, CALLBACK = range(8)

# A row's work, in nanoseconds, where its energy takes an exponential. Otherwise it is about 1.
_EXPONENTIAL_WORK = 12


class Energy(NamedTuple):
    """Σ weight · energy. `first` and `second` are the loss's own numbers.

    For `CALLBACK`, `address` is that of a C function from the predictor's address to the sum.
    """

    rows: Responses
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
    """Return the sum over the rows. A likelihood lacks its constant. Spoils `linear`."""
    family = energy.rows.family
    if energy.kind == CALLBACK:
        return _call(energy.address, linear.ctypes.data)
    if energy.kind == LIKELIHOOD:
        return total_of(energy.rows, linear, log_noise)
    if family == BINOMIAL:
        return _of_labels(energy, linear)
    if family == SUCCESSES:
        for i in range(len(linear)):
            linear[i] = energy.rows.sizes[i] / (1 + math.exp(-linear[i]))
    elif family not in (GAUSSIAN, STUDENT):
        for i in range(len(linear)):
            linear[i] = math.exp(min(linear[i], LARGEST_LOG_MEAN))
    return _of_numbers(energy, linear)
