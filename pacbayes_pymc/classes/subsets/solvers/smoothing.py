"""The quadratic that stands in for an energy near some draws.

Each row's energy is smoothed over the spread of its linear predictor. That gives even the 0-1 loss
a slope and a curvature.
"""

import math

import numpy as np

from pacbayes_pymc import losses
from pacbayes_pymc.classes.subsets.compiled.algebra import TINY
from pacbayes_pymc.classes.subsets.compiled.newton import smoothed_derivatives
from pacbayes_pymc.classes.subsets.compiled.target import Target
from pacbayes_pymc.classes.subsets.families import Cases, Family
from pacbayes_pymc.classes.subsets.solvers.statistics import CACHED_NUMBERS
from pacbayes_pymc.data import blocks

# A loss is smoothed over a normal distribution, at these standard deviations.
_GRID = np.linspace(-4, 4, 40)
_GRID_WEIGHTS = np.exp(-(_GRID**2) / 2) / np.exp(-(_GRID**2) / 2).sum()
# The least smoothing, as a share of the intercept's prior spread and of a clipped loss's scale.
_LEAST_SMOOTHING = 1e-5
_LEAST_SMOOTHING_OF_SCALE = 0.01
# Rows that curve the wrong way flatten the stand-in, but to no less than this share.
_LEAST_CURVATURE = 0.15


def surrogate_near(
    betas: np.ndarray, model: Target, family: Family, loss: losses.Loss | None, cases: Cases
) -> np.ndarray:
    """Return `Target.surrogate` for these states."""
    columns = model.design.columns
    coefficients = betas[:, :-1]
    middle = coefficients.mean(axis=0)
    centre = middle @ columns
    spread = np.empty(len(centre))
    for part in blocks(len(centre), len(betas), CACHED_NUMBERS):
        gaps = (coefficients - middle) @ columns[:, part]
        spread[part] = np.sqrt(np.einsum("jn,jn->n", gaps, gaps) / len(betas))
    linear = cases.shifted(centre)
    if loss is None:
        slope, curvature = smoothed_derivatives(
            model.energy.rows, linear, spread, model.noise.guess
        )
    else:
        spread = np.maximum(spread, _least_spread(model, loss))
        slope, curvature = _of_loss(family, loss, cases, linear, spread) * model.energy.rows.weights
    positive = np.maximum(curvature, 0)
    positive *= max(_LEAST_CURVATURE, curvature.sum() / max(positive.sum(), TINY))
    surrogate = np.zeros_like(model.surrogate)
    for part in blocks(len(centre), len(columns), CACHED_NUMBERS):
        rooted = columns[:, part] * np.sqrt(positive[part])
        surrogate[:, :-1] += rooted @ rooted.T
    surrogate[:, -1] = columns @ (positive * centre - slope)
    return surrogate


def _least_spread(model: Target, loss: losses.Loss) -> float:
    least = _LEAST_SMOOTHING / math.sqrt(model.precision[0, 0])
    if isinstance(loss, losses.ClippedSquared | losses.ClippedAbsolute):
        return min(least, _LEAST_SMOOTHING_OF_SCALE * float(loss.scale))
    return least


def _of_loss(
    family: Family, loss: losses.Loss, cases: Cases, linear: np.ndarray, spread: np.ndarray
) -> np.ndarray:
    """Return each row's slope and curvature, by Stein's identities."""
    found = np.empty((2, len(linear)))
    for part in blocks(len(linear), len(_GRID), CACHED_NUMBERS):
        grid = linear[part] + _GRID[:, None] * spread[part]
        values = np.fmin(family.losses(loss, grid, cases.take(part)), 1.0)
        values -= _GRID_WEIGHTS @ values
        found[0, part] = (_GRID_WEIGHTS * _GRID) @ values / spread[part]
        found[1, part] = (_GRID_WEIGHTS * _GRID**2) @ values / spread[part] ** 2
    return found
