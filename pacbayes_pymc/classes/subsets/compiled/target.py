"""The density of coefficients and a node, where there is no closed form, and its surrogate."""

import math
from typing import Any, NamedTuple

import numpy as np

from pacbayes_pymc.classes.subsets.compiled.algebra import (
    differ,
    factorise,
    solve_lower,
    solve_upper,
    squared_norm,
)
from pacbayes_pymc.classes.subsets.compiled.design import Design, predictor
from pacbayes_pymc.classes.subsets.compiled.energies import Energy, total_energy
from pacbayes_pymc.classes.subsets.compiled.gaussian import SINGULAR
from pacbayes_pymc.classes.subsets.compiled.space import Space, columns_of
from pacbayes_pymc.core.compiling import compiled, elementwise, inner, lean
from pacbayes_pymc.core.weights import log_sum

# A product is cheaper than a sum of logarithms, and is safe from overflow within this factor of 1.
_SAFE_PRODUCT = 1e100


class NormalPrior(NamedTuple):
    """The coefficients are normal around `centre`, with a scale for each node.

    The intercept's precision is the first entry of `precision`, and that of the others the rest
    divided by the node's squared scale. Unless the prior is `dense`, the matrix is diagonal. ln σ,
    or the log shape, is normal too. Where there is no such parameter, `noise_spread` is 0.
    """

    centre: np.ndarray
    precision: np.ndarray
    dense: bool
    scales: np.ndarray
    log_nodes: np.ndarray
    noise_centre: float
    noise_spread: float


class Target(NamedTuple):
    """A state `beta` is the intercept, the slopes, and last ln σ or the log shape.

    `surrogate` is [H | h], where β'Hβ/2 − h'β stands in for the energy, so that each subset's
    posterior is normal. That of the last entry is guessed as a normal apart from them.
    """

    design: Design
    energy: Energy
    prior: NormalPrior
    surrogate: np.ndarray
    noise_guess: float = 0.0
    guess_spread: float = 1.0


@inner
def prior_volume(prior: NormalPrior, beta: np.ndarray, lower: np.ndarray) -> float:
    """Return ln det of the prior's precision at scale 1, which depends on the subset alone."""
    precision = prior.precision
    volume = math.log(precision[0, 0])
    if prior.dense:
        columns = np.empty(len(precision), np.int64)
        k = 0
        for j in range(1, len(precision)):
            columns[k] = j
            k += beta[j] != 0
        floor = SINGULAR * precision[-1, -1]
        return volume + factorise(precision, columns[:k], np.zeros(len(beta)), floor, lower)
    product = 1.0
    for j in range(1, len(precision)):
        if beta[j] != 0:
            product *= precision[j, j]
            if not 1 / _SAFE_PRODUCT < product < _SAFE_PRODUCT:
                volume += math.log(product)
                product = 1.0
    return volume + math.log(product)


@lean
def prior_parts(prior: NormalPrior, beta: np.ndarray, volume: float) -> tuple[int, float, float]:
    """Return the slopes' number, their quadratic form, and the rest of the log prior at scale 1."""
    precision = prior.precision
    centre = prior.centre
    k = 0
    form = 0.0
    rest = volume - precision[0, 0] * (beta[0] - centre[0]) ** 2
    if prior.noise_spread:
        rest -= ((beta[-1] - prior.noise_centre) / prior.noise_spread) ** 2
        rest -= math.log(2 * math.pi * prior.noise_spread**2)
    for a in range(1, len(centre)):
        if beta[a] == 0:
            continue
        k += 1
        form += precision[a, a] * (beta[a] - centre[a]) ** 2
        if prior.dense:
            row = precision[a]
            cross = 0.0
            for b in range(1, a):
                cross += row[b] * beta[b]
            form += 2 * beta[a] * cross
    return k, form, (rest - (k + 1) * math.log(2 * math.pi)) / 2


@elementwise
def log_prior(prior: NormalPrior, node: Any, k: Any, form: Any, rest: float) -> Any:
    scale = prior.scales[node]
    return prior.log_nodes[node] + rest - k * np.log(scale) - form / (2 * scale * scale)


@lean
def log_target(
    model: Target, beta: np.ndarray, node: int, linear: np.ndarray, volume: float
) -> float:
    """Return the log prior of the node and the coefficients, less the energy."""
    prior = model.prior
    k, form, rest = prior_parts(prior, beta, volume)
    if math.isnan(rest):
        return -np.inf
    predictor(model.design, beta, linear)
    found = log_prior(prior, node, k, form, rest) - total_energy(model.energy, linear, beta[-1])
    return -np.inf if math.isnan(found) else found


@compiled
def log_targets(model: Target, betas: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Return `log_target` of many states."""
    prior = model.prior
    found = np.empty(len(betas))
    lower = np.ones(prior.precision.shape)
    linear = np.empty(len(model.design.offset))
    for j in range(len(betas)):
        if j == 0 or differ(betas[j] == 0, betas[j - 1] == 0):
            volume = prior_volume(prior, betas[j], lower)
        found[j] = log_target(model, betas[j], nodes[j], linear, volume)
    return found


def log_node_shares(prior: NormalPrior, betas: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Return the log probability of each state's node, given its coefficients."""
    inside = betas[:, 1:-1] != 0
    gaps = inside * (betas[:, 1:-1] - prior.centre[1:])
    form = np.einsum("jp,jp->j", gaps @ prior.precision[1:, 1:], gaps)
    scores = log_prior(prior, np.arange(len(prior.scales))[:, None], inside.sum(axis=1), form, 0.0)
    return scores[nodes, np.arange(len(nodes))] - log_sum(scores, axis=0)


@lean
def fill(model: Target, node: int, matrix: np.ndarray) -> None:
    """Write the whole target's surrogate at a node, in the rows that depend on the node."""
    p = len(matrix)
    prior = model.prior
    shrink = prior.scales[node] ** -2
    for j in range(p):
        factor = shrink if j else 1.0
        for i in range(0 if prior.dense else j, p if prior.dense else j + 1):
            matrix[j, i] = model.surrogate[j, i] + factor * prior.precision[j, i]
        matrix[j, p] = model.surrogate[j, p] + factor * prior.precision[j, j] * prior.centre[j]


@inner
def normal_of(
    matrix: np.ndarray, columns: np.ndarray, lower: np.ndarray
) -> tuple[float, float, np.ndarray]:
    """Factorise the surrogate on some columns; return ln det, its depth, and its minimiser."""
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
    model: Target,
    space: Space,
    subsets: np.ndarray,
    nodes: np.ndarray,
    scores: np.ndarray,
    modes: np.ndarray,
) -> None:
    """Write subsets × `nodes` of ln Z under the surrogate, up to a constant; NaN if singular.

    If `modes` has rows, write the coefficients' means there, for each subset and node.
    """
    prior = model.prior
    p = len(model.surrogate)
    matrix = model.surrogate.copy()
    lower = np.zeros((p, p))
    for j in range(len(subsets)):
        columns = columns_of(space, subsets[j])
        origin = np.zeros(p + 1)
        origin[-1] = prior.noise_centre
        for a in range(1, len(columns)):
            origin[columns[a]] = 1e-200  # counts as in the subset, and is as good as 0
        k, form, rest = prior_parts(prior, origin, prior_volume(prior, origin, lower))
        for place in range(len(nodes)):
            fill(model, nodes[place], matrix)
            log_determinant, depth, mean = normal_of(matrix, columns, lower)
            volume = (k * math.log(2 * math.pi) - log_determinant) / 2
            scores[j, place] = log_prior(prior, nodes[place], k, form, rest) + depth + volume
            for a in range(len(columns) if len(modes) else 0):
                modes[j, place, columns[a]] = mean[a]
