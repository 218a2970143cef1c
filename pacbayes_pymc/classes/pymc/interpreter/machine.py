"""Runs the steps of any loop, given as a list of operations on numbers.

Numba compiles this once for all models. Each operation is applied to many particles in a row,
which pays for reading it.
"""

import math
from functools import partial

import numpy as np

from pacbayes_pymc.core.compiling import compiled

# PyTensor's names, in the order of `_apply`.
OPERATIONS = (
    *("Add", "Sub", "Mul", "TrueDiv", "Identity", "Switch", "Maximum", "Minimum", "LT", "LE", "EQ"),
    *("Abs", "Sqrt", "Exp", "Log", "Log1p", "Expm1", "Pow", "Tanh", "Sin", "Cos", "GammaLn"),
)
# The registers of so many particles stay in the processor's first cache.
_LANES = 64

# The order of operations is kept, so a particle's result does not depend on its place.
_exact = partial(compiled, fastmath=False)


@_exact
def _apply(code: np.ndarray, r: np.ndarray, lanes: int) -> None:
    """Each row of `code` is an operation, the register of its result, and three to read."""
    for i in range(len(code)):
        kind, to, a, b, c = code[i, 0], code[i, 1], code[i, 2], code[i, 3], code[i, 4]
        if kind == 0:
            for j in range(lanes):
                r[to, j] = r[a, j] + r[b, j]
        elif kind == 1:
            for j in range(lanes):
                r[to, j] = r[a, j] - r[b, j]
        elif kind == 2:
            for j in range(lanes):
                r[to, j] = r[a, j] * r[b, j]
        elif kind == 3:
            for j in range(lanes):
                r[to, j] = r[a, j] / r[b, j]
        elif kind == 4:
            for j in range(lanes):
                r[to, j] = r[a, j]
        elif kind == 5:
            for j in range(lanes):
                yes, no = r[b, j], r[c, j]
                r[to, j] = yes if r[a, j] else no
        elif kind == 6:
            for j in range(lanes):
                x, y = r[a, j], r[b, j]
                r[to, j] = x if (x > y) | (x != x) else y
        elif kind == 7:
            for j in range(lanes):
                x, y = r[a, j], r[b, j]
                r[to, j] = x if (x < y) | (x != x) else y
        elif kind == 8:
            for j in range(lanes):
                r[to, j] = r[a, j] < r[b, j]
        elif kind == 9:
            for j in range(lanes):
                r[to, j] = r[a, j] <= r[b, j]
        elif kind == 10:
            for j in range(lanes):
                r[to, j] = r[a, j] == r[b, j]
        elif kind == 11:
            for j in range(lanes):
                r[to, j] = abs(r[a, j])
        elif kind == 12:
            for j in range(lanes):
                r[to, j] = math.sqrt(r[a, j])
        else:
            for j in range(lanes):
                r[to, j] = _function(kind, r[a, j], r[b, j])


@_exact
def _function(kind: int, x: float, y: float) -> float:
    """Return one of those that the processor takes number by number."""
    if kind == 13:
        return math.exp(x)
    if kind == 14:
        return math.log(x)
    if kind == 15:
        return math.log1p(x)
    if kind == 16:
        return math.expm1(x)
    if kind == 17:
        return x**y
    if kind == 18:
        return math.tanh(x)
    if kind == 19:
        return math.sin(x)
    return math.cos(x) if kind == 20 else math.lgamma(x)


@_exact
def run(
    once: np.ndarray,
    step: np.ndarray,
    registers: np.ndarray,
    fixed: np.ndarray,
    common: np.ndarray,
    own: np.ndarray,
    written: np.ndarray,
    results: np.ndarray,
) -> None:
    """Fill the last steps of `results`, which is numbers × particles × steps, from `written`.

    `registers` has the constants. The first of them are taken from `fixed`, numbers × particles,
    and the next at each step from `common`, numbers × 1 × steps, and from `own`.
    """
    size, steps = results.shape[1], own.shape[2]
    lead = results.shape[2] - steps
    r = np.empty((len(registers), _LANES))
    for first in range(0, size, _LANES):
        lanes = min(_LANES, size - first)
        for k in range(len(r)):
            for j in range(lanes):
                r[k, j] = fixed[k, first + j] if k < len(fixed) else registers[k]
        _apply(once, r, lanes)
        for t in range(steps):
            for k in range(len(common)):
                to, value = len(fixed) + k, common[k, 0, t]
                for j in range(lanes):
                    r[to, j] = value
            for k in range(len(own)):
                to = len(fixed) + len(common) + k
                for j in range(lanes):
                    r[to, j] = own[k, np.uint64(first + j), t]
            _apply(step, r, lanes)
            for k in range(len(written)):
                source, at = written[k], np.uint64(lead + t)
                for j in range(lanes):
                    results[k, np.uint64(first + j), at] = r[source, j]
