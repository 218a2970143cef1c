"""The compiled updates of a linear predictor. Each follows an unclipped, convex surrogate."""

import math

import numpy as np

from pacbayes_pymc.model_classes.subsets.compiled import compiled, lean

SQUARED, ABSOLUTE, LOGISTIC, HINGE = range(4)


@lean
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


@lean
def _slope(kind: int, score: float, y: float) -> float:
    if kind == SQUARED:
        return score - y
    if kind == ABSOLUTE:
        return 1.0 if score > y else -1.0 if score < y else 0.0
    if kind == LOGISTIC:
        return 1 / (1 + math.exp(-score)) - y
    return (1 - 2 * y) * ((2 * y - 1) * score < 1)


@lean
def _proximal_slope(kind: int, score: float, y: float, reach: float) -> float:
    """Return the g for which g is the surrogate's slope at score − reach · g."""
    if kind == SQUARED:
        return (score - y) / (1 + reach)
    if kind == ABSOLUTE:
        return min(1.0, max(-1.0, (score - y) / reach))
    if kind == HINGE:
        return (1 - 2 * y) * min(1.0, max(0.0, (1 - (2 * y - 1) * score) / reach))
    first = _slope(kind, score, y)
    low, high, slope = min(first, 0.0), max(first, 0.0), 0.0
    for _ in range(50):
        chance = 1 / (1 + math.exp(reach * slope - score))
        gap = slope - (chance - y)
        if abs(gap) < 1e-12:
            break
        low, high = (low, slope) if gap > 0 else (slope, high)
        slope -= gap / (1 + reach * chance * (1 - chance))
        slope = slope if low < slope < high else (low + high) / 2
    return slope


@compiled
def descend(
    w: np.ndarray, x: np.ndarray, y: np.ndarray, kind: int, steps: np.ndarray, radius: float
) -> np.ndarray:
    """Update `w` by projected gradient steps; return each row's score before its step."""
    scores = np.empty(len(y))
    for i in range(len(y)):
        row = x[i]
        scores[i], step = _dot(w, row), steps[i]
        if kind == SQUARED:  # a longer step would overshoot the row, and could diverge
            step = min(step, 1 / _dot(row, row))
        step *= _slope(kind, scores[i], y[i])
        for j in range(len(w)):
            w[j] -= step * row[j]
        length = math.sqrt(_dot(w, w))
        if length > radius:
            w *= radius / length
    return scores


@compiled
def disintegrate(
    w: np.ndarray,
    h: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    kind: int,
    step: float,
    noise: np.ndarray,
    shifts: bool,
) -> np.ndarray:
    """Update the mean `w` and the drawn predictor `h`.

    The optimiser sees ``noise[i, 0]``, and then h = w + ``noise[i, 1]``. With `shifts` the mean
    also moves against the optimiser's noise, as Ψ₁ asks once that noise is known. Return, by row,
    the scores before and after, the squared length of the move, and its product with h's noise.
    """
    found = np.empty((4, len(y)))
    for i in range(len(y)):
        row, length, product = x[i], 0.0, 0.0
        found[0, i] = _dot(h, row)
        score = _dot(w, row) + (0.0 if shifts else _dot(noise[i, 0], row))
        slope = step * _proximal_slope(kind, score, y[i], step * _dot(row, row))
        for j in range(len(w)):
            move = -slope * row[j] - (noise[i, 0, j] if shifts else 0.0)
            w[j] += move
            h[j] = w[j] + noise[i, 1, j]
            length, product = length + move * move, product + move * noise[i, 1, j]
        found[1, i], found[2, i], found[3, i] = _dot(h, row), length, product
    return found
