"""The energy of a linear predictor, under each family and loss."""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from pacbayes_pymc.classes.subsets.families import FAMILIES
from pacbayes_pymc.classes.subsets.families.poisson import LARGEST_LOG_MEAN
from pacbayes_pymc.core.compiling import lean

GAUSSIAN = FAMILIES["gaussian"].code
BINOMIAL = FAMILIES["binomial"].code
POISSON = FAMILIES["poisson"].code
LIKELIHOOD, SQUARED, ABSOLUTE, RANGED, ZERO_ONE, HINGE, BOUNDED_LOG, CALLBACK = range(8)

# A row's work, in nanoseconds, where its energy takes an exponential. Otherwise it is about 1.
_EXPONENTIAL_WORK = 12


class Energy(NamedTuple):
    """Σ weight · energy. `first` and `second` are the loss's own numbers.

    For `CALLBACK`, `address` is that of a C function from the predictor's address to the sum.
    """

    family: int
    kind: int
    first: float
    second: float
    address: int
    response: np.ndarray
    weights: np.ndarray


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
    return 1 if energy.family == GAUSSIAN and energy.kind != LIKELIHOOD else _EXPONENTIAL_WORK


@lean
def _of_labels(energy: Energy, margin: float) -> float:
    if energy.kind == LIKELIHOOD:
        return max(-margin, 0.0) + math.log1p(math.exp(-abs(margin)))
    true = 1 / (1 + math.exp(-margin))
    if energy.kind == BOUNDED_LOG:
        return math.log(energy.first + (1 - energy.first) * true) / energy.second
    return (1 - true) ** 2


@lean
def total_energy(energy: Energy, linear: np.ndarray) -> float:
    """Return the sum over the rows. A Poisson likelihood lacks its constant. Spoils `linear`."""
    y = energy.response
    weights = energy.weights
    kind = energy.kind
    total = 0.0
    first = energy.first
    second = energy.second
    if kind == CALLBACK:
        return _call(energy.address, linear.ctypes.data)
    if energy.family == POISSON:
        for i in range(len(y)):
            mean = math.exp(min(linear[i], LARGEST_LOG_MEAN))
            total += weights[i] * (mean - y[i] * linear[i])
            linear[i] = mean
        if kind == LIKELIHOOD:
            return total
        total = 0.0
    if kind == ZERO_ONE:
        for i in range(len(y)):
            total += weights[i] * ((linear[i] > 0) != (y[i] > 0.5))
    elif kind == HINGE:
        for i in range(len(y)):
            total += weights[i] * min(1.0, max(0.0, 1 - (2 * y[i] - 1) * linear[i]))
    elif energy.family == BINOMIAL:
        for i in range(len(y)):
            total += weights[i] * _of_labels(energy, (2 * y[i] - 1) * linear[i])
    elif kind == RANGED:
        for i in range(len(y)):
            error = (min(max(linear[i], first), second) - y[i]) / (second - first)
            total += weights[i] * error * error
    else:
        for i in range(len(y)):
            size = min(abs(linear[i] - y[i]) / first, 1.0)
            total += weights[i] * (size * size if kind == SQUARED else size)
    return total
