"""The point prediction that a bound on the draws' clipped loss covers.

Let F(y) be the draws' mean clipped loss at a response y. A prediction T has no larger loss under a
lower cap c, whatever y, if it lies within c of every y at which F is below that cap's loss. For the
cap of `_Clipped._point_cap` there always is one. docs/theory.md has the proof.
"""

import numpy as np

from pacbayes_pymc.core.weights import weighted_quantiles
from pacbayes_pymc.losses import Loss, Squared, _Clipped

# In both losses' own units, the lower cap is at one half.
_HALF = 0.5


def has_certified(loss: Loss) -> bool:
    """Whether a bound on the draws' loss passes to some prediction of a number."""
    return isinstance(loss, _Clipped | Squared)


def certified(means: np.ndarray, draws: np.ndarray, weights: np.ndarray, loss: Loss) -> np.ndarray:
    """Move each row's mean as little as its draws × rows of predictions ask.

    For absolute errors, move its median.
    """
    if not isinstance(loss, _Clipped):  # a convex loss covers the mean itself
        return means
    scale, cap = float(loss.scale), loss._point_cap
    found = np.array(means, dtype=float)
    with np.errstate(all="ignore"):
        mean = weights @ draws
        # No draw is clipped within the cap of the mean, so F is a parabola, or a line, there.
        is_narrow = np.maximum(draws.max(axis=0) - mean, mean - draws.min(axis=0)) <= scale - cap
        moved = np.flatnonzero(is_narrow & (found != mean))
        variances = weights @ np.square(draws[:, moved] - mean[moved]) * (loss._exponent == 2)
        slack = variances / (cap + np.sqrt(cap**2 - variances))
        found[moved] = np.clip(found[moved], mean[moved] - slack, mean[moved] + slack)
        wide = np.flatnonzero(~is_narrow)
        if loss._exponent == 1 and len(wide):  # a narrow row's only valid prediction is its mean
            found[wide] = weighted_quantiles(draws[:, wide], weights, [0.5])[0]
        wide = wide[~_surely_valid(found[wide], draws[:, wide], weights, loss)]
    for row in wide:
        low, high = valid_range(draws[:, row], weights, loss)
        start = found[row] if np.isfinite(found[row]) else (low + high) / 2
        found[row] = min(max(start, low), high)
    return found


def _surely_valid(
    wanted: np.ndarray, draws: np.ndarray, weights: np.ndarray, loss: _Clipped
) -> np.ndarray:
    """Beyond the cap on either side, F is at least the part of the draws that y has passed."""
    gaps = (draws - wanted) / float(loss.scale)
    reach = loss._point_cap / float(loss.scale)
    sides = (np.clip(own, 0, 1, out=own) for own in (reach - gaps, reach + gaps))
    return np.all([weights @ own**loss._exponent >= _HALF for own in sides], axis=0)


def valid_range(draws: np.ndarray, weights: np.ndarray, loss: _Clipped) -> tuple[float, float]:
    """Return the ends of one row's valid predictions. An undefined draw has the worst loss."""
    scale = float(loss.scale)
    draws = np.where(np.isnan(draws), np.inf, draws)
    (median,) = weighted_quantiles(draws[:, None], weights, [0.5])[0]
    # F is below one half only within a scale of the median, so draws beyond two are clipped there.
    with np.errstate(all="ignore"):
        near = np.flatnonzero(np.abs(draws - median) < 2 * scale)
    near = near[np.argsort(draws[near])]
    below = _below_half((draws[near] - median) / scale, weights[near], loss._exponent)
    if not len(below):  # any is valid
        return -np.inf, np.inf
    return (
        median + scale * below.max() - loss._point_cap,
        median + scale * below.min() + loss._point_cap,
    )


def _below_half(draws: np.ndarray, weights: np.ndarray, exponent: int) -> np.ndarray:
    """Return the ends of the stretches in which F < 1/2, for sorted draws and a scale of 1."""
    knots = np.sort(np.concatenate([draws - 1, draws + 1, draws[: len(draws) * (exponent == 1)]]))
    sums = np.zeros((3, len(draws) + 1))
    np.cumsum([weights, weights * draws, weights * draws**2], axis=1, out=sums[:, 1:])

    def within(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return sums[:, np.searchsorted(draws, high)] - sums[:, np.searchsorted(draws, low)]

    if exponent == 2:
        # F is the least of the parabolas of the windows between knots, so their roots suffice.
        middles = (knots[1:] + knots[:-1]) / 2
        mass, first, second = within(middles - 1, middles + 1)
        squares = first**2 - mass * (second + 1 - mass - _HALF)
        mass, first, roots = mass[squares > 0], first[squares > 0], np.sqrt(squares[squares > 0])
        return np.concatenate([(first - roots) / mass, (first + roots) / mass])
    left, right = within(knots - 1, knots), within(knots, knots + 1)
    excess = (left[0] - right[0]) * knots - left[1] + right[1] + 1 - left[0] - right[0] - _HALF
    crossed = np.flatnonzero((excess[1:] < 0) != (excess[:-1] < 0))
    shares = excess[crossed] / (excess[crossed] - excess[crossed + 1])
    return knots[crossed] + shares * np.diff(knots)[crossed]
