"""The one g under which all subsets together fit the rows best."""

import math
from collections.abc import Callable

import numpy as np
import scipy

from pacbayes_pymc.classes.subsets.compiled import gaussian
from pacbayes_pymc.classes.subsets.compiled.algebra import ROUNDING
from pacbayes_pymc.classes.subsets.solvers.conjugate import Conjugate
from pacbayes_pymc.classes.subsets.solvers.solution import Solution
from pacbayes_pymc.core.weights import log_sum

# ln(rate · g) is sought on this grid, from slopes of next to nothing to an exact fit, and refined.
_GRID = np.arange(-12.0, 40.0, 0.5)
# Each round reweighs the subsets that mattered under the last g. A smaller step changes no subset's
# weight enough for others to matter.
_MOST_ROUNDS = 6
_SETTLED = 0.2


def best_g(
    solve: Callable[[float], tuple[Conjugate, Solution]], start: float, rate: float
) -> float:
    """Maximise ln Z over g. `solve` gives the posterior under one g."""
    g = start
    for _ in range(_MOST_ROUNDS):
        last = g
        g = math.exp(_best_log_g(*solve(g), math.log(rate * g))) / rate
        if abs(math.log(g / last)) < _SETTLED:
            break
    return g


def _best_log_g(problem: Conjugate, solution: Solution, current: float) -> float:
    model = problem.model
    starts = problem.space.starts
    subsets, weights = solution.weighted_models()
    sizes = starts[0] + subsets @ np.diff(starts)
    left = np.maximum(gaussian.least_squares(model, problem.space, subsets) / model.total, ROUNDING)

    def scores(log_g: float) -> np.ndarray:
        kept = scipy.special.expit(-log_g)
        return sizes * math.log(kept) / 2 - model.exponent * np.log(kept + (1 - kept) * left)

    log_priors = np.log(weights) - scores(current)

    def cost(log_g: float) -> float:
        return -log_sum(log_priors + scores(log_g))

    rough = min(_GRID, key=cost)
    bounds = rough + (_GRID[1] - _GRID[0]) * np.array([-1, 1])
    return float(scipy.optimize.minimize_scalar(cost, bounds=bounds, options={"xatol": 1e-8}).x)
