"""Some rows and some draws, where all would take too long. The choice follows no seed."""

from collections.abc import Iterator

import numpy as np

from pacbayes_pymc.averaging.average import Average, Share
from pacbayes_pymc.averaging.ensemble import ByClass, any_of, take
from pacbayes_pymc.core.draws import Draws
from pacbayes_pymc.core.weights import resample

# Enough rows and draws to find a scale or an error rate within a few percent.
_SAMPLED_ROWS = 4000
_SAMPLED_DRAWS = 200
# The more rows, the less the draws differ, so a rough mean over both needs no more values.
_ENOUGH_VALUES = 10**7
_FEWEST_DRAWS = 10


def some_rows(rows: ByClass, most: int = _SAMPLED_ROWS) -> ByClass:
    """Return the rows, or a fixed random choice of `most` of them."""
    n = len(any_of(rows))
    if n <= most:
        return rows
    return take(rows, np.sort(np.random.default_rng(0).choice(n, most, replace=False)))


def for_rough_means(average: Average, rows: int, most: int = _ENOUGH_VALUES) -> Average:
    """Thin the draws to `most`, and further for many rows."""
    return average.thinned(min(most, max(_FEWEST_DRAWS, _ENOUGH_VALUES // rows)))


def some_draws(average: Average, size: int = _SAMPLED_DRAWS) -> Iterator[tuple[Share, np.ndarray]]:
    """Yield some equally weighted draws, class by class."""
    weights = average.draw_weights
    picked = resample(weights, size, np.random.default_rng(0))
    counts = np.bincount(picked, minlength=len(weights))
    ends = np.cumsum([len(share.theta) for share in average.shares])
    for share, own in zip(average.shares, np.split(counts, ends[:-1]), strict=True):
        if own.any():
            yield share, np.repeat(share.theta, own, axis=0)


def residual_sample(average: Average, rows: ByClass | None = None) -> np.ndarray:
    """Return the residuals of some draws on some rows.

    A draw's residuals, unlike those of the mean, do not shrink as the classes grow more flexible.
    """
    rows = some_rows(rows or average.ensemble.rows)
    y = any_of(rows).y
    return np.concatenate(
        [y - s.predictor.predict(theta, rows[s.name]) for s, theta in some_draws(average)]
    )


def equally_weighted(draws: Draws) -> np.ndarray:
    """Return the draws themselves if they weigh the same, else copies in their proportions."""
    rng = np.random.default_rng(0)
    if draws.is_exact:
        return rng.choice(draws.theta, draws.trace_length, p=draws.weights / draws.weights.sum())
    if np.ptp(draws.weights) == 0:
        return draws.theta
    return draws.theta[resample(draws.weights, draws.trace_length, rng)]
