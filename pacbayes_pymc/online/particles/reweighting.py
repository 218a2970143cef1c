"""The compiled Gibbs update of fixed particles. Arrays are classes × particles, and × rows."""

from functools import partial

import numpy as np

from pacbayes_pymc.core.compiling import compiled
from pacbayes_pymc.core.exponential import exp

# Sums must keep their order: a row's common part is taken out before it meets the weights.
_in_order = partial(compiled, fastmath=False)


@_in_order
def _top(values: np.ndarray) -> float:
    """Return the largest value, or 0 if all are minus infinity."""
    top = -np.inf
    for value in values:
        top = value if value > top else top
    return top if top > -np.inf else 0.0


@compiled
def _mean(weights: np.ndarray, values: np.ndarray) -> float:
    """Return the weighted sum of the finite values."""
    total = 0.0
    for k in range(len(weights)):
        for m in range(weights.shape[1]):
            total += weights[k, m] * (values[k, m] if abs(values[k, m]) < np.inf else 0.0)
    return total


@compiled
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


@compiled
def _exponentials(logs: np.ndarray, top: float, weights: np.ndarray) -> tuple[float, float]:
    """Fill in weights of which the largest is 1. Return their sum, and that of their squares."""
    for m in range(len(logs)):
        weights[m] = logs[m] - top
    total = 0.0
    squares = 0.0
    for m in range(len(logs)):
        weights[m] = exp(weights[m])
        total += weights[m]
        squares += weights[m] * weights[m]
    return total, squares


@_in_order
def weigh(logs: np.ndarray, weights: np.ndarray, effective: np.ndarray) -> float:
    """Fill in the weights and each class's effective share of particles; return the ln total."""
    classes, size = logs.shape
    tops = np.empty(classes)
    masses = np.empty(classes)
    for k in range(classes):
        top = _top(logs[k])
        total, squares = _exponentials(logs[k], top, weights[k])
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
def _take_row(
    logs: np.ndarray,
    weights: np.ndarray,
    log_total: float,
    factors: np.ndarray,
    losses: np.ndarray,
    effective: np.ndarray,
    figures: np.ndarray,
) -> float:
    """Add a row's log factors, which it uses up, to `logs`, and `weigh` these anew.

    The `figures` are the mean loss after the row, the step's KL, the common part of its log
    factors, and the mean squared loss. The KL is NaN if no particle is left.
    """
    for k in range(len(logs)):
        for m in range(logs.shape[1]):
            factors[k, m] = factors[k, m] if factors[k, m] < np.inf else -np.inf
    # Without its common part, one absurd row cannot round the particles' differences away.
    common = _top(factors.ravel())
    for k in range(len(logs)):
        for m in range(logs.shape[1]):
            factors[k, m] -= common
            logs[k, m] += factors[k, m]
    total = weigh(logs, weights, effective)
    kl = _mean(weights, factors) - (total - log_total)
    figures[0], figures[3] = _moments(weights, losses)
    figures[1] = 0.0 if kl < 0 else kl
    figures[2] = common
    return total


@_in_order
def take_single(
    logs: np.ndarray,
    weights: np.ndarray,
    log_total: float,
    terms: np.ndarray,
    rate: float,
    losses: np.ndarray,
) -> tuple[float, float, tuple[float, float, float, float]]:
    """Take in a row whose arrays are flat. Return the ln total, the least share and the figures."""
    effective = np.empty(len(logs))
    found = np.empty(4)
    factors = (rate * terms.ravel()).reshape(logs.shape)
    capped = np.fmin(losses, 1.0).reshape(logs.shape)
    total = _take_row(
        logs, weights.reshape(logs.shape), log_total, factors, capped, effective, found
    )
    return total, effective.min(), (found[0], found[1], found[2], found[3])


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
        For each row taken, those of `_take_row`.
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
    figures = np.zeros((rows, 4))
    log_total = weigh(after, weights, effective)
    count = 0
    for n in range(rows):
        for j in range(width):
            averaged[n, j] = _mean(weights, predictions[:, :, n, j])
        before = after.copy()
        factors, own = log_factors[:, :, n].copy(), losses[:, :, n].copy()
        log_total = _take_row(after, weights, log_total, factors, own, effective, figures[n])
        count += 1
        if effective.min() < least:
            break
    before -= figures[count - 1, 2]
    return averaged[:count], figures[:count].T, before, after, effective < least
