"""The density of coefficients and a node, where there is no closed form."""

import math
from typing import NamedTuple

import numpy as np

from pacbayes_pymc.classes.subsets.compiled.algebra import factorise
from pacbayes_pymc.classes.subsets.compiled.energies import Energy, total_energy
from pacbayes_pymc.classes.subsets.compiled.gaussian import SINGULAR
from pacbayes_pymc.core.compiling import compiled, lean

# A product is cheaper than a sum of logarithms, and is safe from overflow within this factor of 1.
_SAFE_PRODUCT = 1e100


class Target(NamedTuple):
    """`design` is columns × rows, the first column being the intercept.

    The coefficients are normal around `centre`. The intercept's precision is the first entry of
    `precision`, and that of the others the rest divided by the node's squared scale. Unless the
    prior is `dense`, the matrix is diagonal. `surrogate` is [H | h], for the stand-in β'Hβ/2 − h'β.
    """

    design: np.ndarray
    energy: Energy
    centre: np.ndarray
    precision: np.ndarray
    dense: bool
    scales: np.ndarray
    log_nodes: np.ndarray
    surrogate: np.ndarray


@compiled
def prior_parts(model: Target, beta: np.ndarray, lower: np.ndarray) -> tuple[int, float, float]:
    """Return the slopes' number, their quadratic form, and the rest of the log prior at scale 1."""
    precision = model.precision
    centre = model.centre
    k = 0
    form = 0.0
    rest = math.log(precision[0, 0]) - precision[0, 0] * (beta[0] - centre[0]) ** 2
    if model.dense:
        columns = np.flatnonzero(beta[1:]) + 1
        rest += factorise(
            precision, columns, np.zeros(len(beta)), SINGULAR * precision[-1, -1], lower
        )
        for a in columns:
            for b in columns:
                form += beta[a] * precision[a, b] * beta[b]
        k = len(columns)
    else:
        product = 1.0
        for j in range(1, len(beta)):
            if beta[j] != 0:
                k += 1
                form += precision[j, j] * (beta[j] - centre[j]) ** 2
                product *= precision[j, j]
                if not 1 / _SAFE_PRODUCT < product < _SAFE_PRODUCT:
                    rest += math.log(product)
                    product = 1.0
        rest += math.log(product)
    return k, form, (rest - (k + 1) * math.log(2 * math.pi)) / 2


@lean
def log_prior(model: Target, node: int, k: int, form: float, rest: float) -> float:
    scale = model.scales[node]
    return model.log_nodes[node] + rest - k * math.log(scale) - form / (2 * scale * scale)


@compiled
def log_target(
    model: Target, beta: np.ndarray, node: int, linear: np.ndarray, lower: np.ndarray
) -> float:
    """Return the log prior of the node and the coefficients, less the energy."""
    k, form, rest = prior_parts(model, beta, lower)
    if math.isnan(rest):
        return -np.inf
    linear[:] = beta[0]
    for j in range(1, len(beta)):
        if beta[j] != 0:
            value = beta[j]
            column = model.design[j]
            for i in range(len(linear)):
                linear[i] += value * column[i]
    found = log_prior(model, node, k, form, rest) - total_energy(model.energy, linear)
    return -np.inf if math.isnan(found) else found


@compiled
def log_targets(model: Target, betas: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Return `log_target` of many states."""
    p, n = model.design.shape
    found = np.empty(len(betas))
    lower = np.ones((p, p))
    linear = np.empty(n)
    for j in range(len(betas)):
        found[j] = log_target(model, betas[j], nodes[j], linear, lower)
    return found
