"""The compiled loop of adaptive conformal prediction (Gibbs and Candès 2021, arXiv:2106.00170)."""

import math

import numpy as np

from pacbayes_pymc.core.compiling import compiled, lean

# With so many misses beyond its share, a level takes the whole line. At 90% this gives the
# published step of 0.005.
MOST_EXCESS = 20.0
# No more misses than these can be saved up, so the guarantee holds for every stretch of rows.
MOST_CREDIT = 10.0
# The scale is that of so many errors, and the quantiles are those of so many scores.
_ERRORS = 20
_SCORES = 500
# A larger score tells of a new scale, which the errors will show, and not of a heavy tail.
_LARGEST_SCORE = 1000.0
# The errors' sum stays finite.
_LARGEST_ERROR = 1e300


@lean
def _scale(errors: np.ndarray, count: int) -> float:
    """Return the mean of the latest errors but their largest, so that one outlier does no harm."""
    total, largest = 0.0, 0.0
    for j in range(max(0, count - _ERRORS), count):
        total += min(errors[j], largest)
        largest = max(errors[j], largest)
    return total / (min(count, _ERRORS) - 1) if count > 1 else largest


@lean
def _swap(ranked: np.ndarray, old: float, new: float) -> None:
    """Put `new` in the place of `old` among sorted values."""
    start, stop = 0, 0
    for j in range(len(ranked)):
        start += ranked[j] < old
        stop += ranked[j] < new
    stop -= stop > start
    moved = ranked[min(start, stop) : max(start, stop) + 1]
    if start < stop:
        for j in range(len(moved) - 1):
            moved[j] = moved[j + 1]
    else:
        for j in range(len(moved) - 1, 0, -1):
            moved[np.uint64(j)] = moved[np.uint64(j - 1)]
    ranked[stop] = new


@lean
def _set_radii(
    radii: np.ndarray, rates: np.ndarray, excess: np.ndarray, ranked: np.ndarray, scale: float
) -> None:
    """Take the scores' quantiles at rates that fall as the excess grows."""
    count = len(ranked)
    for k in range(len(rates)):  # how many scores may lie above
        radii[k] = rates[k] * (MOST_EXCESS - excess[k]) / MOST_EXCESS * (count + 1)
    widest = 0.0
    for k in range(len(rates)):
        above = radii[k]
        if above >= 1:
            own = scale * ranked[np.uint64(count - int(above))] if above < count + 1 else 0.0
        else:  # beyond all scores, by a Pareto tail
            own = scale * ranked[-1] / math.sqrt(above) if above > 0 else np.inf
        if MOST_EXCESS / 2 < excess[k] < MOST_EXCESS:  # no quantile follows ever rising scores
            own *= MOST_EXCESS / 2 / (MOST_EXCESS - excess[k])
        radii[k] = widest = own if own > widest else widest  # each holds the narrower ones


@compiled
def _track(
    new: np.ndarray,
    rates: np.ndarray,
    excess: np.ndarray,
    radii: np.ndarray,
    errors: np.ndarray,
    scores: np.ndarray,
    ranked: np.ndarray,
) -> int:
    """`errors` and `scores` end in room for the `new` rows. Return the number of errors."""
    known = len(errors) - len(new)
    scale = _scale(errors, known)
    for i in range(len(new)):
        size = new[i]
        error = size if size < _LARGEST_ERROR else _LARGEST_ERROR
        score = min(error / (scale or error or 1.0), _LARGEST_SCORE)
        place = len(scores) - len(new) + i
        _swap(ranked, scores[place - _SCORES] if place >= _SCORES else np.inf, score)
        scores[place] = score
        if error > 0:
            errors[known] = error
            known += 1
            scale = _scale(errors, known)
        for k in range(len(rates)):
            excess[k] = max(excess[k] + (size > radii[k]) - rates[k], -MOST_CREDIT)
        _set_radii(radii, rates, excess, ranked[: min(place + 1, _SCORES)], scale)
    return known


def track(
    new: np.ndarray, rates: np.ndarray, levels: np.ndarray, errors: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a `Calibration`'s levels, errors and scores after `new` errors."""
    ranked = np.full(_SCORES, np.inf)
    ranked[: len(scores)] = np.sort(scores)
    levels, errors, scores = levels.copy(), np.append(errors, new), np.append(scores, new)
    known = _track(new, rates, levels[0], levels[1], errors, scores, ranked)
    return levels, errors[:known][-_ERRORS:].copy(), scores[-_SCORES:].copy()
