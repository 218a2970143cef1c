"""The target with a quadratic in place of its energy, so that each subset's posterior is normal."""

import math

import numpy as np

from pacbayes_pymc.classes.subsets.compiled.algebra import (
    factorise,
    solve_lower,
    solve_upper,
    squared_norm,
)
from pacbayes_pymc.classes.subsets.compiled.space import Space, columns_of
from pacbayes_pymc.classes.subsets.compiled.target import (
    Target,
    log_prior,
    prior_parts,
    prior_volume,
)
from pacbayes_pymc.core.compiling import compiled, lean


@lean
def fill(model: Target, node: int, matrix: np.ndarray) -> None:
    """Write the stand-in for the whole target at a node, in the rows that depend on the node."""
    p = len(matrix)
    shrink = model.scales[node] ** -2
    for j in range(p):
        factor = shrink if j else 1.0
        for i in range(0 if model.dense else j, p if model.dense else j + 1):
            matrix[j, i] = model.surrogate[j, i] + factor * model.precision[j, i]
        matrix[j, p] = model.surrogate[j, p] + factor * model.precision[j, j] * model.centre[j]


@compiled
def normal_of(
    matrix: np.ndarray, columns: np.ndarray, lower: np.ndarray
) -> tuple[float, float, np.ndarray]:
    """Factorise the stand-in on some columns; return ln det, its depth, and its minimiser."""
    log_determinant = factorise(matrix, columns, np.zeros(len(matrix)), 0.0, lower)
    mean = np.empty(len(columns))
    for place, column in enumerate(columns):
        mean[place] = matrix[column, -1]
    solve_lower(lower, mean)
    depth = squared_norm(mean) / 2
    solve_upper(lower, mean)
    return log_determinant, depth, mean


@compiled
def laplace(
    model: Target, space: Space, subsets: np.ndarray, nodes: np.ndarray, means: np.ndarray
) -> np.ndarray:
    """Return subsets × `nodes` of ln Z under the stand-in, up to a constant.

    If `means` has rows, write each subset's mean coefficients there, averaged over the nodes.
    """
    p = len(model.surrogate)
    scores = np.full((len(subsets), len(nodes)), -np.inf)
    matrix = model.surrogate.copy()
    lower = np.ones((p, p))
    origin = np.zeros(p + 1)
    origin[-1] = model.noise.centre
    modes = np.zeros((len(nodes), p))
    for j in range(len(subsets)):
        columns = columns_of(space, subsets[j])
        origin[:p] = 0.0
        for column in columns[1:]:
            origin[column] = 1e-200  # counts as in the subset, and is as good as 0
        k, form, rest = prior_parts(model, origin, prior_volume(model, origin, lower))
        modes[:] = 0.0
        for place, node in enumerate(nodes):
            fill(model, node, matrix)
            log_determinant, depth, mean = normal_of(matrix, columns, lower)
            volume = (k * math.log(2 * math.pi) - log_determinant) / 2
            score = log_prior(model, node, k, form, rest) + depth + volume
            if not math.isnan(score):
                scores[j, place] = score
                for a, column in enumerate(columns):
                    modes[place, column] = mean[a]
        if len(means):
            shares = np.exp(scores[j] - scores[j].max())
            for place in range(len(nodes)):
                means[j] += shares[place] / shares.sum() * modes[place]
    return scores
