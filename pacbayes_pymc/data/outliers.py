"""Which rows may guide a fit under a loss, when some responses lie far from the rest.

A loss ignores such rows, but the likelihood's fit that leads to it does not. All of this shapes
the posterior only, which may depend on the rows in any way.
"""

from collections.abc import Callable

import numpy as np

from pacbayes_pymc.errors import PacBayesError

# Turns a median absolute deviation into the standard deviation of a normal distribution.
NORMAL_MAD = 1.4826
# In robust standard deviations. Nearer outliers drag a fit so little that a loss recovers.
FAR = 20.0
# The tails of skewed measurements seldom reach so far.
WILD = 300.0
# Far rows come back in groups, each this many times further out, so that a real effect is not
# lost together with a code for "missing".
_NEXT_GROUP = 30.0
# Fitting fewer rows than this gains less, under a bounded loss, than a parameter costs.
_SMALLEST_GROUP = 3
# In rows' losses: fits that are this close differ by chance alone.
_TIE = 2.0
# Fits are compared by errors that are clipped at this many robust standard deviations, and for
# exact fits at this share of the response's spread.
_CLIP = 3
_LEAST_CLIP = 1e-9


def robust_spread(values: np.ndarray) -> float:
    """Return a standard deviation that outliers cannot inflate, nor ties bring to zero."""
    deviations = np.abs(values - np.median(values))
    deviations = deviations[deviations > 0]
    if not len(deviations):
        return 0.0
    return NORMAL_MAD * float(np.quantile(deviations, 0.5, method="lower"))


def distances(values: np.ndarray) -> np.ndarray:
    """Return each value's distance from the median, in robust standard deviations."""
    return np.abs(values - np.median(values)) / (robust_spread(values) or 1.0)


def trusted_rows(y: np.ndarray, fitted: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Mark all rows but the far ones that would spoil the likelihood's fit of the others.

    `fitted` fits the marked rows, and predicts all. It is called only if the answer is in doubt.
    """
    distance, limit = distances(y), FAR
    choices = [distance <= limit]  # growing sets of rows, the first without any far row
    while limit < distance.max():
        limit *= _NEXT_GROUP
        rows = distance <= limit
        if rows.sum() >= choices[-1].sum() + _SMALLEST_GROUP:
            choices.append(rows)
    if len(choices) == 1:
        return choices[0]
    errors = [np.abs(y - fitted(choices[0]))]
    for rows in choices[1:]:
        try:
            errors.append(np.abs(y - fitted(rows)))
        except PacBayesError:  # no sampler can follow rows that are this far from the priors
            break
    typical = np.nanmedian(errors, axis=1).min()
    scale = _CLIP * NORMAL_MAD * typical + _LEAST_CLIP * robust_spread(y)
    totals = np.square(np.fmin(errors, scale) / scale).sum(axis=1)
    return choices[np.flatnonzero(totals <= totals.min() + _TIE)[-1]]
