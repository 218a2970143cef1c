"""The compiled updates of a linear predictor. Each follows an unclipped, convex surrogate."""

import math

import numpy as np

from pacbayes_pymc.core.compiling import compiled, lean

SQUARED, ABSOLUTE, LOGISTIC, HINGE = range(4)
# The rows of `scales`. It has a column for each feature, and the response's in the intercept's
# place. A column's UNIT is 0 until it proves too large or too small; from then on steps and noise
# are those of (feature − MEAN)/UNIT. Only past rows enter, as the training bound's prior requires.
MEAN, SQUARES, UNIT = range(3)
# A feature that has been constant so far keeps this share of its size as its unit.
_LEAST_UNIT = 1e-3
# A feature whose spread is below this, after so many rows, would be learned too slowly.
_SMALL_SPREAD = 0.1
_ROWS_TO_TELL = 10
# A row that raises a unit by this factor shows that the slope was learned in too small a one.
_JUMP = 2.0
# The response is only slow to follow when it is large, so it may be this many times larger.
_RESPONSE_ROOM = 20.0
# Bisection alone would reach the tolerance in these steps, and Newton's take about five.
_MOST_STEPS = 50
_TOLERANCE = 1e-12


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
        return 1.0 * (score > y) - 1.0 * (score < y)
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
    low = min(first, 0.0)
    high = max(first, 0.0)
    slope = 0.0
    for _ in range(_MOST_STEPS):
        chance = 1 / (1 + math.exp(reach * slope - score))
        gap = slope - (chance - y)
        if abs(gap) < _TOLERANCE:
            break
        if gap > 0:
            high = slope
        else:
            low = slope
        slope -= gap / (1 + reach * chance * (1 - chance))
        slope = slope if low < slope < high else (low + high) / 2
    return slope


@lean
def _standardise(row: np.ndarray, scales: np.ndarray, out: np.ndarray) -> None:
    out[0] = 1.0
    for j in range(1, len(row)):
        unit = scales[UNIT, j]
        out[j] = (row[j] - scales[MEAN, j]) / unit if unit else row[j]


@lean
def _add(start: np.ndarray, change: np.ndarray, scales: np.ndarray, out: np.ndarray) -> None:
    """Add a change in the standardised coefficients to raw ones."""
    out[0] = start[0] + change[0]
    for j in range(1, len(start)):
        unit = scales[UNIT, j]
        if unit:
            out[j] = start[j] + change[j] / unit
            out[0] -= change[j] / unit * scales[MEAN, j]
        else:
            out[j] = start[j] + change[j]


@lean
def _stride(kind: int, scales: np.ndarray) -> float:
    """Return a factor for the step. The absolute error's slope does not grow with the response."""
    return max(1.0, scales[UNIT, 0]) if kind == ABSOLUTE else 1.0


@lean
def _observe(scales: np.ndarray, j: int, value: float, count: int, limit: float) -> None:
    """Add the `count`-th value to a column, which has a unit once it is small or past `limit`."""
    gap = value - scales[MEAN, j]
    scales[MEAN, j] += gap / count
    scales[SQUARES, j] += gap * (value - scales[MEAN, j])
    variance = scales[SQUARES, j] / count
    is_small = j > 0 and count >= _ROWS_TO_TELL and 0 < variance < _SMALL_SPREAD**2
    is_large = scales[MEAN, j] ** 2 + variance > limit**2
    if scales[UNIT, j] or is_large or (is_small and limit < np.inf):
        # A few rows may understate the spread.
        least = abs(scales[MEAN, j]) * max(1 / count**2, _LEAST_UNIT)
        scales[UNIT, j] = max(math.sqrt(variance), least)


@lean
def _rescale(
    scales: np.ndarray,
    row: np.ndarray,
    y: float,
    count: int,
    kind: int,
    limit: float,
    move: np.ndarray,
    w: np.ndarray,
) -> bool:
    """Learn the scales from a row after its `move`; return whether that has changed `w`."""
    _observe(scales, 0, y, count, _RESPONSE_ROOM * limit)
    changed = count == 1 and scales[UNIT, 0] > 0
    for j in range(1, len(w)):
        unit = scales[UNIT, j]
        centre = scales[MEAN, j] if unit else 0.0
        _observe(scales, j, row[j], count, limit)
        if not unit and 0 < scales[UNIT, j] < _SMALL_SPREAD and count >= _ROWS_TO_TELL:
            # So far the feature has only served as a second intercept.
            w[0] += w[j] * scales[MEAN, j]
            w[j] = 0.0
            changed = True
        elif scales[UNIT, j] > _JUMP * unit:
            # Take back the move, which was in the wrong unit, and carry the slope to the new one.
            slope = w[j] - move[j] / (unit or 1.0)
            slope *= min(1.0, (unit or limit) / scales[UNIT, j])
            w[0] += (w[j] - slope) * centre
            w[j] = slope
            changed = True
    if changed and count == 1 and kind in (SQUARED, ABSOLUTE):
        w[0] += y - _dot(w, row)  # small steps would take long to reach the response's level
    return changed


@compiled
def descend(
    w: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    kind: int,
    first_step: float,
    falls: bool,
    radius: float,
    scales: np.ndarray,
    seen: int,
    limit: float,
) -> np.ndarray:
    """Update `w` by projected gradient steps; return each row's score before its step."""
    scores = np.empty(len(y))
    row = np.empty(len(w))
    move = np.empty(len(w))
    for i in range(len(y)):
        scores[i] = _dot(w, x[i])
        _standardise(x[i], scales, row)
        step = first_step / (math.sqrt(seen + i + 1) if falls else 1.0) * _stride(kind, scales)
        if kind == SQUARED:  # a longer step would overshoot the row, and could diverge
            step = min(step, 1 / _dot(row, row))
        elif _stride(kind, scales) > 1:  # so would one in a unit that a few rows overstate
            step = min(step, abs(scores[i] - y[i]) / _dot(row, row))
        step *= _slope(kind, scores[i], y[i])
        for j in range(len(w)):
            move[j] = -step * row[j]
        _add(w, move, scales, w)
        length = math.sqrt(_dot(w, w))
        if length > radius:
            w *= radius / length
        _rescale(scales, x[i], y[i], seen + i + 1, kind, limit, move, w)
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
    scales: np.ndarray,
    seen: int,
    limit: float,
) -> np.ndarray:
    """Update the mean `w` and the drawn predictor `h`.

    The optimiser sees ``noise[i, 0]``, and then h = w + ``noise[i, 1]``. With `shifts` the mean
    also moves against the optimiser's noise, as Ψ₁ asks once that noise is known. Return, by row,
    the scores before and after, the squared length of the move, and its product with h's noise.
    Moves and noise are in standardised coefficients, but `w` and `h` are raw.
    """
    found = np.empty((4, len(y)))
    row = np.empty(len(w))
    move = np.empty(len(w))
    for i in range(len(y)):
        found[0, i] = _dot(h, x[i])
        _standardise(x[i], scales, row)
        score = _dot(w, x[i]) + (0.0 if shifts else _dot(noise[i, 0], row))
        stride = step * _stride(kind, scales)
        slope = stride * _proximal_slope(kind, score, y[i], stride * _dot(row, row))
        for j in range(len(w)):
            move[j] = -slope * row[j] - (noise[i, 0, j] if shifts else 0.0)
        _add(w, move, scales, w)
        _add(w, noise[i, 1], scales, h)
        found[1, i] = _dot(h, x[i])
        found[2, i] = _dot(move, move)
        found[3, i] = _dot(move, noise[i, 1])
        # The row's terms of the bound are recorded. Whatever follows belongs to the next prior.
        if _rescale(scales, x[i], y[i], seen + i + 1, kind, limit, move, w):
            _add(w, noise[i, 1], scales, h)
    return found
