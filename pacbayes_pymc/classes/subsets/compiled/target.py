"""The density of coefficients and a node, where there is no closed form."""

import math
from typing import NamedTuple

import numpy as np

from pacbayes_pymc.classes.subsets.compiled.algebra import factorise
from pacbayes_pymc.classes.subsets.compiled.design import Design, predictor
from pacbayes_pymc.classes.subsets.compiled.energies import Energy, total_energy
from pacbayes_pymc.classes.subsets.compiled.gaussian import SINGULAR
from pacbayes_pymc.core.compiling import compiled, lean

# A product is cheaper than a sum of logarithms, and is safe from overflow within this factor of 1.
_SAFE_PRODUCT = 1e100


class Noise(NamedTuple):
    """The normal prior of ln σ or of the log shape, and a guess at its posterior.

    Where there is no such parameter, `spread` is 0.
    """

    centre: float = 0.0
    spread: float = 0.0
    guess: float = 0.0
    guess_spread: float = 1.0


class Target(NamedTuple):
    """A state `beta` is the intercept, the slopes, and last the logarithm of the `noise`.

    The coefficients are normal around `centre`. The intercept's precision is the first entry of
    `precision`, and that of the others the rest divided by the node's squared scale. Unless the
    prior is `dense`, the matrix is diagonal. `surrogate` is [H | h], for the stand-in β'Hβ/2 − h'β.
    """

    design: Design
    energy: Energy
    centre: np.ndarray
    precision: np.ndarray
    dense: bool
    scales: np.ndarray
    log_nodes: np.ndarray
    surrogate: np.ndarray
    noise: Noise


@compiled
def prior_volume(model: Target, beta: np.ndarray, lower: np.ndarray) -> float:
    """Return ln det of the prior's precision at scale 1, which depends on the subset alone."""
    precision = model.precision
    volume = math.log(precision[0, 0])
    if model.dense:
        columns = np.flatnonzero(beta[1:-1]) + 1
        floor = SINGULAR * precision[-1, -1]
        return volume + factorise(precision, columns, np.zeros(len(beta)), floor, lower)
    product = 1.0
    for j in range(1, len(precision)):
        if beta[j] != 0:
            product *= precision[j, j]
            if not 1 / _SAFE_PRODUCT < product < _SAFE_PRODUCT:
                volume += math.log(product)
                product = 1.0
    return volume + math.log(product)


@lean
def prior_parts(model: Target, beta: np.ndarray, volume: float) -> tuple[int, float, float]:
    """Return the slopes' number, their quadratic form, and the rest of the log prior at scale 1."""
    precision = model.precision
    centre = model.centre
    k = 0
    form = 0.0
    rest = volume - precision[0, 0] * (beta[0] - centre[0]) ** 2
    if model.noise.spread:
        rest -= ((beta[-1] - model.noise.centre) / model.noise.spread) ** 2
        rest -= math.log(2 * math.pi * model.noise.spread**2)
    for a in range(1, len(centre)):
        if beta[a] == 0:
            continue
        k += 1
        form += precision[a, a] * (beta[a] - centre[a]) ** 2
        if model.dense:
            row = precision[a]
            cross = 0.0
            for b in range(1, a):
                cross += row[b] * beta[b]
            form += 2 * beta[a] * cross
    return k, form, (rest - (k + 1) * math.log(2 * math.pi)) / 2


@lean
def log_prior(model: Target, node: int, k: int, form: float, rest: float) -> float:
    scale = model.scales[node]
    return model.log_nodes[node] + rest - k * math.log(scale) - form / (2 * scale * scale)


@lean
def log_target(
    model: Target, beta: np.ndarray, node: int, linear: np.ndarray, volume: float
) -> float:
    """Return the log prior of the node and the coefficients, less the energy."""
    k, form, rest = prior_parts(model, beta, volume)
    if math.isnan(rest):
        return -np.inf
    predictor(model.design, beta, linear)
    found = log_prior(model, node, k, form, rest) - total_energy(model.energy, linear, beta[-1])
    return -np.inf if math.isnan(found) else found


@compiled
def _volumes(model: Target, betas: np.ndarray) -> np.ndarray:
    found = np.empty(len(betas))
    lower = np.ones(model.precision.shape)
    for j in range(len(betas)):
        same = j > 0 and ((betas[j] == 0) == (betas[j - 1] == 0)).all()
        found[j] = found[j - 1] if same else prior_volume(model, betas[j], lower)
    return found


@compiled
def log_targets(model: Target, betas: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Return `log_target` of many states."""
    found = _volumes(model, betas)
    linear = np.empty(len(model.design.offset))
    for j in range(len(betas)):
        found[j] = log_target(model, betas[j], nodes[j], linear, found[j])
    return found


@compiled
def log_node_shares(model: Target, betas: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Return the log probability of each state's node, given its coefficients."""
    found = np.empty(len(betas))
    scores = np.empty(len(model.scales))
    for j in range(len(betas)):
        k, form, _ = prior_parts(model, betas[j], 0.0)
        for node in range(len(scores)):
            scores[node] = log_prior(model, node, k, form, 0.0)
        scores -= scores.max()
        found[j] = scores[nodes[j]] - math.log(np.exp(scores).sum())
    return found
