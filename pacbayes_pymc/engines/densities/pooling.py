"""Random-effects pooling: what past tasks predict for one more.

The tasks' true parameters are normal around a common mean. For one number the spread can be
integrated out, under a prior that the user may state. For a vector it is estimated.
"""

import numpy as np

from pacbayes_pymc.core.weights import normalise
from pacbayes_pymc.engines.densities.normals import Normals
from pacbayes_pymc.errors import check_number

# Enough for EM to settle from its standardised start.
_EM_STEPS = 30
# The spread is widened by this over the number of tasks, about as a t is wider than a normal.
_WIDENING = 3
# By default the prior of τ is so many times as wide as the estimates vary, errors included. That
# is nearly flat wherever five or more studies allow τ to be.
_WIDTH = 2.0
# τ is integrated on so many points, from this share of the least error to so many prior sd.
_POINTS = 2000
_LOWEST = 1e-3
_HIGHEST = 6.0
# Neighbouring values of τ are merged while a new study's sd grows by less than this, in nats.
_MERGED = 0.15
# A lighter normal would never be drawn.
_NEGLIGIBLE = 1e-7


def between_tasks(means: np.ndarray, covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and covariance of a new task's parameters, from each task's posterior.

    The posterior means vary by the true spread plus their own uncertainty, and EM takes the
    latter out. The result is widened for what few tasks leave unknown.
    """
    tasks, d = means.shape
    centre = means.mean(axis=0)
    unit = np.sqrt(means.var(axis=0) + np.median(covariances.diagonal(axis1=1, axis2=2), axis=0))
    points = (means - centre) / unit
    noise = covariances / np.outer(unit, unit)
    mean = np.zeros(d)
    spread = np.eye(d)
    doubt = d / (d + tasks)
    for _ in range(_EM_STEPS):
        precisions = np.linalg.inv(spread + noise)
        error = np.linalg.inv(precisions.sum(axis=0))
        mean = error @ np.einsum("tij,tj->i", precisions, points)
        gains = spread @ precisions
        gaps = np.einsum("tij,tj->ti", gains, points - mean)
        # One imagined task at the typical distance keeps the spread from collapsing to zero.
        spread = (gaps.T @ gaps + (spread - gains @ spread).sum(axis=0) + np.eye(d)) / (tasks + 1)
        spread = (spread + spread.T) / 2
    spread += doubt * (np.diag(np.diag(spread)) - spread)
    return centre + unit * mean, ((1 + _WIDENING / tasks) * spread + error) * np.outer(unit, unit)


def new_study(values: np.ndarray, errors: np.ndarray, heterogeneity: float | None) -> Normals:
    """Return the distribution of one more study's true effect.

    The effects are N(μ, τ²), with a flat prior on μ and a half-normal one on τ.
    """
    if heterogeneity is None:
        heterogeneity = _WIDTH * float(np.sqrt(values.var() + np.median(errors) ** 2))
    scale = check_number("heterogeneity", heterogeneity, 0)
    tau = np.geomspace(_LOWEST * min(errors.min(), scale), _HIGHEST * scale + values.std(), _POINTS)
    precisions = 1 / (errors**2 + tau[:, None] ** 2)
    total = precisions.sum(axis=1)
    means = precisions @ values / total
    misfit = (precisions * (values - means[:, None]) ** 2 - np.log(precisions)).sum(axis=1)
    weights = normalise(np.log(tau) - ((tau / scale) ** 2 + misfit + np.log(total)) / 2)
    variances = tau**2 + 1 / total
    bins = (np.log(variances / variances[0]) / 2 // _MERGED).astype(int)
    parts = [
        Normals(weights[own] / weights[own].sum(), means[own, None], variances[own, None, None])
        for own in (bins == number for number in np.unique(bins))
        if weights[own].sum() > _NEGLIGIBLE
    ]
    shares = np.bincount(bins, weights)
    shares = shares[shares > _NEGLIGIBLE]
    return Normals(
        shares / shares.sum(), *map(np.array, zip(*(x.moments for x in parts), strict=True))
    )
