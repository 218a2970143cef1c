"""The compiled Gibbs update of fixed particles. Arrays are classes × particles, and × rows."""

import math
from functools import partial

import numpy as np

from pacbayes_pymc.core.compiling import compiled

# Sums must keep their order: a row's common part is taken out before it meets the weights.
_in_order = partial(compiled, fastmath=False)


@_in_order
def _top(values: np.ndarray) -> float:
    """Return the largest value, or 0 if all are minus infinity."""
    top = -np.inf
    for value in values:
        top = value if value > top else top
    return top if top > -np.inf else 0.0


@_in_order
def _mean(weights: np.ndarray, values: np.ndarray) -> float:
    """Return the weighted sum of the finite values."""
    total = 0.0
    for k in range(len(weights)):
        for m in range(weights.shape[1]):
            if math.isfinite(values[k, m]):
                total += weights[k, m] * values[k, m]
    return total


@_in_order
def _moments(weights: np.ndarray, losses: np.ndarray) -> tuple[float, float]:
    """Return the weighted sums of the losses and of their squares."""
    total = 0.0
    squares = 0.0
    for k in range(len(weights)):
        for m in range(weights.shape[1]):
            part = weights[k, m] * losses[k, m]
            total += part
            squares += part * losses[k, m]
    return total, squares


@_in_order
def _weigh(logs: np.ndarray, weights: np.ndarray, effective: np.ndarray) -> float:
    """Fill in the weights and each class's effective share of particles; return the ln total."""
    classes, size = logs.shape
    tops = np.empty(classes)
    masses = np.empty(classes)
    for k in range(classes):
        top = _top(logs[k])
        total = 0.0
        squares = 0.0
        for m in range(size):
            weight = math.exp(logs[k, m] - top)
            weights[k, m] = weight
            total += weight
            squares += weight * weight
        tops[k] = top if total else -np.inf
        masses[k] = total
        effective[k] = total * total / (size * squares) if total else 0.0
    heights = np.exp(tops - tops.max())
    whole = (heights * masses).sum()
    for k in range(classes):
        scale = heights[k] / whole
        for m in range(size):
            weights[k, m] *= scale
    return tops.max() + np.log(whole)


@_in_order
def reweighted(
    log_weights: np.ndarray,
    log_factors: np.ndarray,
    losses: np.ndarray,
    predictions: np.ndarray,
    least: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Take in rows until a class's effective share of particles falls below `least`.

    `predictions` has a further axis, for the labels or of length 1.

    Returns
    -------
    averaged
        For each row taken, the prediction before it.
    figures
        For each row taken: the mean loss after it, the step's KL, the common part of its log
        factors, and the mean squared loss. The KL is NaN if no particle is left.
    before, after
        The log weights without and with the last row's factor, less all common parts.
    worn
        Which classes fell below `least`.
    """
    classes, size, rows, width = predictions.shape
    before = log_weights.copy()
    after = log_weights.copy()
    weights = np.empty((classes, size))
    effective = np.empty(classes)
    averaged = np.zeros((rows, width))
    figures = np.zeros((4, rows))
    log_total = _weigh(after, weights, effective)
    count = 0
    for n in range(rows):
        for j in range(width):
            averaged[n, j] = _mean(weights, predictions[:, :, n, j])
        factors = log_factors[:, :, n].copy()
        # Without its common part, one absurd row cannot round the particles' differences away.
        common = _top(factors.ravel())
        for k in range(classes):
            for m in range(size):
                factors[k, m] -= common
                before[k, m] = after[k, m] - common
                after[k, m] += factors[k, m]
        earlier = log_total
        log_total = _weigh(after, weights, effective)
        kl = _mean(weights, factors) - (log_total - earlier)
        figures[0, n], figures[3, n] = _moments(weights, losses[:, :, n])
        figures[1, n] = 0.0 if kl < 0 else kl
        figures[2, n] = common
        count += 1
        if effective.min() < least:
            break
    return averaged[:count], figures[:, :count], before, after, effective < least
