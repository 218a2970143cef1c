"""The Gaussian likelihood, with the coefficients and σ integrated out."""

import math
from typing import NamedTuple

import numpy as np

from pacbayes_pymc.classes.subsets.compiled.algebra import (
    ROUNDING,
    factorise,
    solve_lower,
    solve_upper,
    squared_norm,
)
from pacbayes_pymc.classes.subsets.compiled.space import Space, columns_of
from pacbayes_pymc.core.compiling import compiled, lean

# A column with less of its variance left is collinear with the others.
SINGULAR = 1e-11
# BIC weights do not rule out a subset that leaves no degrees of freedom at a low rate. Its draws
# get the fewest that have a variance.
_FEWEST_DEGREES = 3.0
# With next to no degrees of freedom, a χ² may underflow.
_LEAST_CHI_SQUARED = 1e-200


class Gaussian(NamedTuple):
    """Sufficient statistics, and a prior whose hyperparameter takes one of several *nodes*.

    At node t, a subset of k columns has A = gram + ridge[t] · diag(precision), and

        rss = total + Σ extra − cross' A⁻¹ cross
        S = kept[t] · total + (1 − kept[t]) · rss
        score = log_nodes[t] + k · penalty[t] − exponent · ln S − (ln det A)/2

    The determinant counts only if there is a ridge. `matrix` is [gram | cross]. Given the subset,
    σ² has `degrees` degrees of freedom, or k fewer if `degrees_lost`.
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


@lean
def residual(model: Gaussian, node: int, rss: float) -> float:
    """Return S."""
    kept = model.kept[node]
    return kept * model.total + (1 - kept) * max(rss, ROUNDING * model.total)


@lean
def score(model: Gaussian, node: int, k: int, rss: float, log_determinant: float) -> float:
    """Return the log weight of a subset and a node, without the subset's prior."""
    fit = model.exponent * math.log(residual(model, node, rss))
    volume = log_determinant / 2 if model.ridge[node] > 0 else 0.0
    return model.log_nodes[node] + k * model.penalty[node] - fit - volume


@lean
def floor_of(model: Gaussian) -> float:
    """Return the pivot at which a subset counts as singular. With a ridge none is."""
    return 0.0 if model.ridge[0] > 0 else SINGULAR


@compiled
def solve(
    model: Gaussian, columns: np.ndarray, node: int, lower: np.ndarray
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


@compiled
def score_pairs(
    model: Gaussian, space: Space, subsets: np.ndarray, nodes: np.ndarray
) -> np.ndarray:
    """Return the score of each subset at its own node."""
    scores = np.full(len(subsets), -np.inf)
    lower = np.ones(model.matrix.shape)
    for j in range(len(subsets)):
        columns = columns_of(space, subsets[j])
        rss, log_determinant, _ = solve(model, columns, nodes[j], lower)
        if not math.isnan(log_determinant):
            scores[j] = score(model, nodes[j], len(columns), rss, log_determinant)
    return scores


@compiled
def score_table(model: Gaussian, space: Space, subsets: np.ndarray) -> np.ndarray:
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
    model: Gaussian,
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
            shrink = 1 - model.kept[node]
            # BIC stands for least squares, whose usual standard errors have no such correction.
            degrees = max(model.degrees - k, 1.0) if model.degrees_lost else model.degrees - 2
            noise = residual(model, node, rss) / degrees if degrees > 0 else np.inf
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
    model: Gaussian, space: Space, subsets: np.ndarray, nodes: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw the coefficients of each subset at its node.

    Also return, for each draw, σ/√N, the degrees of freedom, the whitened squared length of the
    coefficients, ln det of their t-distribution's scale matrix, and S. Their density follows.
    """
    betas = np.zeros((len(subsets), len(model.matrix)))
    facts = np.empty((len(subsets), 5))
    lower = np.ones(model.matrix.shape)
    for j in range(len(subsets)):
        columns = columns_of(space, subsets[j])
        node = nodes[j]
        k = len(columns)
        shrink = 1 - model.kept[node]
        rss, log_determinant, beta = solve(model, columns, node, lower)
        degrees = max(model.degrees - k, _FEWEST_DEGREES) if model.degrees_lost else model.degrees
        scale = residual(model, node, rss)
        spread = math.sqrt(scale / max(2 * rng.standard_gamma(degrees / 2), _LEAST_CHI_SQUARED))
        length = 0.0
        for a in range(k):
            noise = spread * rng.standard_normal()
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
