"""The Gaussian likelihood, with the coefficients and σ integrated out."""

import math
from typing import NamedTuple

import numpy as np

from pacbayes_pymc.classes.subsets.compiled.algebra import (
    ROUNDING,
    copy_into,
    differ,
    factorise,
    solve_lower,
    solve_upper,
    squared_norm,
)
from pacbayes_pymc.classes.subsets.compiled.space import Space, columns_of
from pacbayes_pymc.core.compiling import compiled, inner, lean

# A column with less of its variance left is collinear with the others.
SINGULAR = 1e-11
# BIC weights do not rule out a subset that leaves no degrees of freedom at a low rate. Its draws
# get the fewest that have a variance.
_FEWEST_DEGREES = 3.0
# With next to no degrees of freedom, a χ² may underflow.
_LEAST_CHI_SQUARED = 1e-200
# Where g would be 0, the slopes must still be told from those of a term that is out.
_MOST_KEPT = 1 - 1e-9


class GaussianModel(NamedTuple):
    """Sufficient statistics, and a prior whose hyperparameter takes one of several *nodes*.

    At node t, a subset of k columns has A = gram + ridge[t] · diag(precision), and

        rss = total + Σ extra − cross' A⁻¹ cross
        S = kept[t] · total + (1 − kept[t]) · rss
        score = log_nodes[t] + k · penalty[t] − exponent · ln S − (ln det A)/2

    The determinant counts only if there is a ridge. `matrix` is [gram | cross]. Given the subset,
    σ² has `degrees` degrees of freedom, or k fewer if `degrees_lost`. If `local`, each subset takes
    the `kept` and `penalty` of the g-prior that scores it best.
    """

    matrix: np.ndarray
    total: float
    precision: np.ndarray
    extra: np.ndarray
    exponent: float
    degrees: float
    degrees_lost: float
    ridge: np.ndarray
    kept: np.ndarray
    penalty: np.ndarray
    log_nodes: np.ndarray
    local: bool = False


@lean
def kept_share(model: GaussianModel, node: int, k: int, rss: float) -> float:
    """Return the share of the explained squares that the prior takes back."""
    if not model.local:
        return model.kept[node]
    rss = max(rss, ROUNDING * model.total)
    explained = (2 * model.exponent - k) * (model.total - rss)
    return k * rss / explained if 0 < k * rss < _MOST_KEPT * explained else _MOST_KEPT


@lean
def residual(model: GaussianModel, node: int, k: int, rss: float) -> float:
    """Return S."""
    kept = kept_share(model, node, k, rss)
    return kept * model.total + (1 - kept) * max(rss, ROUNDING * model.total)


@lean
def penalty(model: GaussianModel, node: int, k: int, rss: float) -> float:
    """Return what k columns add to the score, besides their fit."""
    return k * (
        math.log(kept_share(model, node, k, rss)) / 2 if model.local else model.penalty[node]
    )


@lean
def score(model: GaussianModel, node: int, k: int, rss: float, log_determinant: float) -> float:
    """Return the log weight of a subset and a node, without the subset's prior."""
    fit = model.exponent * math.log(residual(model, node, k, rss))
    volume = log_determinant / 2 if model.ridge[node] > 0 else 0.0
    return model.log_nodes[node] + penalty(model, node, k, rss) - fit - volume


@lean
def floor_of(model: GaussianModel) -> float:
    """Return the pivot at which a subset counts as singular. With a ridge none is."""
    return 0.0 if model.ridge[0] > 0 else SINGULAR


@inner
def solve(
    model: GaussianModel, columns: np.ndarray, node: int, lower: np.ndarray
) -> tuple[float, float, np.ndarray]:
    """Factorise A into `lower`; return rss, ln det A (NaN if singular) and L⁻¹ cross."""
    ridge = model.ridge[node] * model.precision
    log_determinant = factorise(model.matrix, columns, ridge, floor_of(model), lower)
    half = np.empty(len(columns))
    rss = model.total
    for place, column in enumerate(columns):
        half[place] = model.matrix[column, -1]
        rss += model.extra[column]
    solve_lower(lower, half)
    return rss - squared_norm(half), log_determinant, half


@lean
def _differs(model: GaussianModel, subsets: np.ndarray, nodes: np.ndarray, j: int) -> bool:
    """Whether a subset needs another factorisation than the one before it."""
    if model.ridge[0] > 0 and nodes[j] != nodes[j - 1]:
        return True
    return differ(subsets[j], subsets[j - 1])


@compiled
def least_squares(model: GaussianModel, space: Space, subsets: np.ndarray) -> np.ndarray:
    """Return each subset's rss, or NaN if it is singular."""
    found = np.empty(len(subsets))
    lower = np.ones(model.matrix.shape)
    for j in range(len(subsets)):
        rss, log_determinant, _ = solve(model, columns_of(space, subsets[j]), 0, lower)
        found[j] = np.nan if math.isnan(log_determinant) else rss
    return found


@compiled
def subset_means(
    model: GaussianModel, space: Space, subsets: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Return each subset's mean coefficients, given subsets × nodes of `shares`."""
    found = np.empty((len(subsets), len(model.matrix)))
    unused = np.zeros(len(model.matrix))
    for j in range(len(subsets)):
        own = moments(model, space, subsets[j : j + 1], shares[j : j + 1], unused, False)
        copy_into(found[j], own[0, :-2])
    return found


@compiled
def score_pairs(
    model: GaussianModel, space: Space, subsets: np.ndarray, nodes: np.ndarray
) -> np.ndarray:
    """Return the score of each subset at its own node."""
    scores = np.full(len(subsets), -np.inf)
    lower = np.ones(model.matrix.shape)
    for j in range(len(subsets)):
        if j == 0 or _differs(model, subsets, nodes, j):
            columns = columns_of(space, subsets[j])
            rss, log_determinant, _ = solve(model, columns, nodes[j], lower)
        if not math.isnan(log_determinant):
            scores[j] = score(model, nodes[j], len(columns), rss, log_determinant)
    return scores


@compiled
def score_table(model: GaussianModel, space: Space, subsets: np.ndarray) -> np.ndarray:
    """Return subsets × nodes of scores."""
    scores = np.full((len(subsets), len(model.ridge)), -np.inf)
    lower = np.ones(model.matrix.shape)
    for j in range(len(subsets)):
        columns = columns_of(space, subsets[j])
        rss = 0.0
        log_determinant = 0.0
        for node in range(len(model.ridge)):
            if node == 0 or model.ridge[node] > 0:
                rss, log_determinant, _ = solve(model, columns, node, lower)
            if not math.isnan(log_determinant):
                scores[j, node] = score(model, node, len(columns), rss, log_determinant)
    return scores


@compiled
def moments(
    model: GaussianModel,
    space: Space,
    subsets: np.ndarray,
    weights: np.ndarray,
    contrast: np.ndarray,
    spreads: bool,
) -> np.ndarray:
    """Sum the posterior moments of the coefficients over weighted subsets × nodes.

    Return the first and, if `spreads`, the second moments. After the coefficients come their
    `contrast`, and then σ²/N (as a second moment).
    """
    p = len(model.matrix)
    sums = np.zeros((2, p + 2))
    lower = np.ones(model.matrix.shape)
    for j in range(len(subsets)):
        columns = columns_of(space, subsets[j])
        k = len(columns)
        rss = 0.0
        solved = False
        beta = np.empty(k)
        variances = np.zeros(k)
        along = 0.0
        across = 0.0
        for node in range(weights.shape[1]):
            if not weights[j, node] > 0:
                continue
            if not solved or model.ridge[node] > 0:
                rss, _, beta = solve(model, columns, node, lower)
                solve_upper(lower, beta)
                solved = True
                direction = contrast[columns]
                along = (direction * beta).sum()
                if spreads:
                    solve_lower(lower, direction)
                    across = squared_norm(direction)
                    for a in range(k):
                        direction[:] = 0.0
                        direction[a] = 1.0
                        solve_lower(lower, direction)
                        variances[a] = squared_norm(direction)
            weight = weights[j, node]
            shrink = 1 - kept_share(model, node, k, rss)
            # BIC stands for least squares, whose usual standard errors have no such correction.
            degrees = max(model.degrees - k, 1.0) if model.degrees_lost else model.degrees - 2
            noise = residual(model, node, k, rss) / degrees if degrees > 0 else np.inf
            for a in range(k):
                sums[0, columns[a]] += weight * shrink * beta[a]
                sums[1, columns[a]] += (
                    weight * shrink * (shrink * beta[a] ** 2 + noise * variances[a])
                )
            sums[0, p] += weight * shrink * along
            sums[1, p] += (
                weight * shrink * (shrink * along**2 + (noise * across if across else 0.0))
            )
            sums[1, p + 1] += weight * noise
    return sums


@compiled
def draw(
    model: GaussianModel,
    space: Space,
    subsets: np.ndarray,
    nodes: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Draw the coefficients of each subset at its node.

    Also return, for each draw, σ/√N, the degrees of freedom, the whitened squared length of the
    coefficients, ln det of their t-distribution's scale matrix, and S. Their density follows.

    Neighbours of one subset mirror each other, so that the draws' mean is all but the exact one.
    """
    betas = np.zeros((len(subsets), len(model.matrix)))
    facts = np.empty((len(subsets), 5))
    lower = np.ones(model.matrix.shape)
    whites = np.zeros(len(model.matrix))
    is_mirrored = True
    for j in range(len(subsets)):
        node = nodes[j]
        is_mirrored = not is_mirrored and (subsets[j] == subsets[j - 1]).all()
        if j == 0 or _differs(model, subsets, nodes, j):
            columns = columns_of(space, subsets[j])
            rss, log_determinant, half = solve(model, columns, node, lower)
        k = len(columns)
        shrink = 1 - kept_share(model, node, k, rss)
        beta = half.copy()
        degrees = max(model.degrees - k, _FEWEST_DEGREES) if model.degrees_lost else model.degrees
        scale = residual(model, node, k, rss)
        spread = math.sqrt(scale / max(2 * rng.standard_gamma(degrees / 2), _LEAST_CHI_SQUARED))
        length = 0.0
        for a in range(k):
            whites[a] = -whites[a] if is_mirrored else rng.standard_normal()
            noise = spread * whites[a]
            beta[a] = shrink * beta[a] + math.sqrt(shrink) * noise
            length += noise * noise / scale
        solve_upper(lower, beta)
        for a in range(k):
            betas[j, columns[a]] = beta[a]
        facts[j, 0] = spread
        facts[j, 1] = degrees
        facts[j, 2] = length
        facts[j, 3] = k * math.log(shrink * scale) - log_determinant
        facts[j, 4] = scale
    return betas, facts
