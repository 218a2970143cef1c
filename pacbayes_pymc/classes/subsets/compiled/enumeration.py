"""Scoring every subset by a depth-first walk over Schur complements, at O(1) a subset."""

import math
from typing import Any

import numpy as np

from pacbayes_pymc.classes.subsets.compiled.gaussian import GaussianModel, floor_of, score
from pacbayes_pymc.classes.subsets.compiled.space import Space
from pacbayes_pymc.core.compiling import compiled, inlined, lean

# A weight so many nats below another vanishes in their sum.
_NEGLIGIBLE = 40


@lean
def _include(
    source: np.ndarray, target: np.ndarray, start: int, stop: int, extra: np.ndarray, floor: float
) -> float:
    """Eliminate columns from one upper triangle into another; return their ln det, or NaN.

    Without a ridge (a positive `floor`) the determinant is not needed, and 0 is returned.
    """
    size = len(source)
    log_determinant = 0.0
    for column in range(start, stop):
        pivot = source[column, column]
        if not pivot > floor:
            return np.nan
        for a in range(column + 1, size):
            factor = source[column, a] / pivot
            for b in range(a, size):
                target[a, b] = source[a, b] - factor * source[column, b]
        target[size - 1, size - 1] += extra[column]
        source = target
        if floor == 0:
            log_determinant += math.log(pivot)
    return log_determinant


@inlined
def _log_add(first: float, second: float) -> float:
    top = np.maximum(first, second)
    gap = abs(first - second)
    return top if gap > _NEGLIGIBLE else top + math.log1p(math.exp(-gap))


@lean
def _over_nodes(model: GaussianModel, k: int, rss: float, scratch: np.ndarray) -> float:
    top = -np.inf
    for node in range(len(scratch)):
        scratch[node] = score(model, node, k, rss, 0.0)
        top = np.maximum(top, scratch[node])
    total = 0.0
    for value in scratch:
        if value > top - _NEGLIGIBLE:
            total += math.exp(value - top)
    return top + math.log(total)


@compiled
def enumerate_block(
    model: GaussianModel, space: Space, needs: np.ndarray, fixed: int, prefix: int, out: np.ndarray
) -> None:
    """Write the log weight of each subset whose first `fixed` terms are the bits of `prefix`.

    The first term is the highest bit of a subset's number, as of what each term `needs`. `out`
    starts as −∞.
    """
    terms = len(space.log_odds)
    p = len(model.matrix)
    starts = space.starts
    log_odds = space.log_odds
    log_size = space.log_size
    extra = model.extra
    stack = np.empty((terms + 2, p + 1, p + 1))
    scratch = np.empty(len(model.ridge))
    floor = floor_of(model)
    # By depth: the subset's number, its columns and its next child; its log odds and ln det.
    whole = np.empty((terms + 2, 3), np.int64)
    real = np.empty((terms + 2, 2))
    ridged = model.ridge[0] > 0
    low = terms - fixed
    for node in range(len(model.ridge) if ridged else 1):
        stack[0, p, p] = model.total
        for a in range(p):
            for b in range(a, p + 1):
                stack[0, a, b] = model.matrix[a, b]
            stack[0, a, a] += model.ridge[node] * model.precision[a]
        first: Any = np.int64(0)  # for a literal, Numba would compile `_include` once more
        log_determinant = _include(stack[0], stack[0], first, starts[0], extra, floor)
        if math.isnan(log_determinant):
            return
        whole[0, 0] = 0
        whole[0, 1] = starts[0]
        whole[0, 2] = 0
        real[0, 0] = 0.0
        real[0, 1] = log_determinant
        depth = 0
        arrived = True
        while depth >= 0:
            number = whole[depth, 0]
            k = whole[depth, 1]
            j = whole[depth, 2]
            if arrived and number >> low == prefix:
                if ridged or len(scratch) == 1:
                    value = score(model, node, k, stack[depth, p, p], real[depth, 1])
                else:
                    value = _over_nodes(model, k, stack[depth, p, p], scratch)
                value += real[depth, 0] + log_size[depth]
                out[number] = _log_add(out[number], value) if node else value
            arrived = False
            if j == terms or log_size[depth + 1] == -np.inf:
                depth -= 1
                continue
            bit = 1 << (terms - 1 - j)
            width = starts[j + 1] - starts[j]
            wanted = j >= fixed or (prefix << low) & bit != 0
            # A term of the prefix cannot be passed over, so no later sibling follows it.
            whole[depth, 2] = terms if j < fixed and wanted else j + 1
            if not wanted or needs[j] & ~number or k + width > space.most_columns:
                continue
            change = _include(
                stack[depth], stack[depth + 1], starts[j], starts[j + 1], extra, floor
            )
            if not math.isnan(change):
                real[depth + 1, 0] = real[depth, 0] + log_odds[j]
                real[depth + 1, 1] = real[depth, 1] + change
                depth = depth + 1
                arrived = True
                whole[depth, 0] = number | bit
                whole[depth, 1] = k + width
                whole[depth, 2] = j + 1
