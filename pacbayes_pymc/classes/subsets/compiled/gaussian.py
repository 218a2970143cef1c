"""The Gaussian likelihood, with the coefficients and σ integrated out."""

from typing import Any, NamedTuple

import numpy as np

from pacbayes_pymc.classes.subsets.compiled.algebra import (
    ROUNDING,
    TINY,
    differ,
    factorise,
    solve_lower,
    solve_upper,
    squared_norm,
)
from pacbayes_pymc.classes.subsets.compiled.space import Space, columns_of
from pacbayes_pymc.core.compiling import compiled, elementwise, inner, lean

# A column with less of its variance left is collinear with the others.
SINGULAR = 1e-11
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


@elementwise
def kept_share(model: GaussianModel, node: Any, k: Any, rss: Any) -> Any:
    """Return the share of the explained squares that the prior takes back."""
    if not model.local:
        return model.kept[node]
    rss = np.maximum(rss, ROUNDING * model.total)
    explained = (k > 0) * (2 * model.exponent - k) * (model.total - rss)
    left = k * rss + TINY
    return left / np.maximum(explained, left / _MOST_KEPT)


@elementwise
def residual(model: GaussianModel, node: Any, k: Any, rss: Any) -> Any:
    """Return S."""
    kept = kept_share(model, node, k, rss)
    return kept * model.total + (1 - kept) * np.maximum(rss, ROUNDING * model.total)


@elementwise
def penalty(model: GaussianModel, node: Any, k: Any, rss: Any) -> Any:
    """Return what k columns add to the score, besides their fit."""
    return k * (np.log(kept_share(model, node, k, rss)) / 2 if model.local else model.penalty[node])


@elementwise
def score(model: GaussianModel, node: Any, k: Any, rss: Any, log_determinant: Any) -> Any:
    """Return the log weight of a subset and a node, without the subset's prior."""
    fit = model.exponent * np.log(residual(model, node, k, rss))
    volume = log_determinant / 2 if model.ridge[0] > 0 else 0.0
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
    ridge = np.empty(len(model.matrix))
    half = np.empty(len(columns))
    rss = model.total
    for place in range(len(columns)):
        column = columns[place]
        ridge[column] = model.ridge[node] * model.precision[column]
        half[place] = model.matrix[column, -1]
        rss += model.extra[column]
    log_determinant = factorise(model.matrix, columns, ridge, floor_of(model), lower)
    solve_lower(lower, half)
    return rss - squared_norm(half), log_determinant, half


@compiled
def _solve_each(
    model: GaussianModel,
    space: Space,
    subsets: np.ndarray,
    nodes: np.ndarray,
    lower: np.ndarray,
    facts: np.ndarray,
    vectors: np.ndarray,
    variances: np.ndarray,
    contrast: np.ndarray,
) -> None:
    """Fill the parts of `Solved`. Those that are not wanted are empty."""
    own = np.empty(len(lower))
    for j in range(len(subsets)):
        is_new = j == 0 or differ(subsets[j], subsets[j - 1])
        if is_new or (model.ridge[0] > 0 and nodes[j] != nodes[j - 1]):
            columns = columns_of(space, subsets[j])
            rss, log_determinant, half = solve(model, columns, nodes[j], lower)
        k = len(columns)
        facts[0, j] = k
        facts[1, j] = np.nan if np.isnan(log_determinant) else rss
        facts[2, j] = log_determinant
        for kind in range(len(vectors)):
            for a in range(k):
                own[a] = vectors[1, j, columns[a]] if kind else half[a]
            solve_upper(lower, own[:k])
            for a in range(k):
                vectors[kind, j, columns[a]] = own[a]
        for b in range(k + 1 if len(variances) else 0):
            for a in range(k):
                own[a] = contrast[columns[a]] if b == k else a == b
            solve_lower(lower, own[:k])
            variances[j, -1 if b == k else columns[b]] = squared_norm(own[:k])


class Solved(NamedTuple):
    """For each subset at its node: k, rss and ln det A, the last two NaN if A is singular.

    If asked for, `vectors` holds A⁻¹ cross and then noise of covariance A⁻¹, and `variances` the
    diagonal of A⁻¹ and last its form in a contrast. Columns that are out have 0.
    """

    k: np.ndarray
    rss: np.ndarray
    log_determinant: np.ndarray
    vectors: np.ndarray
    variances: np.ndarray


def solved(
    model: GaussianModel,
    space: Space,
    subsets: np.ndarray,
    nodes: np.ndarray | None = None,
    vectors: np.ndarray | None = None,
    contrast: np.ndarray | None = None,
) -> Solved:
    """Equal neighbours share the work. `vectors` starts as zeros, and then white noise."""
    count, p = len(subsets), len(model.matrix)
    nodes = np.zeros(count, dtype=np.int64) if nodes is None else np.ascontiguousarray(nodes)
    facts = np.empty((3, count))
    vectors = np.zeros((0, count, p)) if vectors is None else vectors
    variances = np.zeros((0 if contrast is None else count, p + 1))
    direction = np.zeros(p) if contrast is None else contrast
    subsets, lower = np.ascontiguousarray(subsets), np.zeros((p, p))
    _solve_each(model, space, subsets, nodes, lower, facts, vectors, variances, direction)
    return Solved(facts[0], facts[1], facts[2], vectors, variances)


def score_pairs(
    model: GaussianModel, space: Space, subsets: np.ndarray, nodes: np.ndarray
) -> np.ndarray:
    """Return the score of each subset at its own node."""
    return np.fmax(score(model, nodes, *solved(model, space, subsets, nodes)[:3]), -np.inf)


def score_table(model: GaussianModel, space: Space, subsets: np.ndarray) -> np.ndarray:
    """Return subsets × nodes of scores."""
    nodes = np.arange(len(model.ridge))
    if model.ridge[0] > 0:
        pairs = np.repeat(subsets, len(nodes), axis=0), np.tile(nodes, len(subsets))
        return score_pairs(model, space, *pairs).reshape(-1, len(nodes))
    k, rss, *_ = solved(model, space, subsets)
    return np.fmax(score(model, nodes, k[:, None], rss[:, None], 0.0), -np.inf)
