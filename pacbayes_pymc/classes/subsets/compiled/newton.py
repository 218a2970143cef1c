"""The mode of a likelihood over some columns, by Newton's method."""

import math

import numpy as np

from pacbayes_pymc.classes.subsets.compiled.algebra import (
    copy_into,
    factorise,
    solve_lower,
    solve_upper,
    squared_norm,
)
from pacbayes_pymc.classes.subsets.compiled.design import Design, predictor, product, weighted_gram
from pacbayes_pymc.classes.subsets.compiled.energies import (
    NEGATIVE_BINOMIAL,
    FamilyRows,
    derivatives,
    likelihood_energy,
)
from pacbayes_pymc.classes.subsets.compiled.space import Space, columns_of
from pacbayes_pymc.core.compiling import compiled, inner, lean

# In nats. The last step's gain is foreseen, to within a small share of this.
_TOLERANCE = 1e-6
# Where no maximum exists, each step leaves about a third of what is still to gain.
_MOST_STEPS = 100
_MOST_HALVINGS = 40
# The derivatives by ln σ, or by the log shape, are differences over this distance.
_DIFFERENCE = 2e-3
_LONGEST_NOISE_STEP = 2.0
# With a larger shape, counts are Poisson's to within the rounding of the log-gamma function.
_LARGEST_LOG_SHAPE = 15.0
# A Gauss-Hermite rule, which is enough for a smooth likelihood.
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(5)
_NODE_WEIGHTS /= _NODE_WEIGHTS.sum()


@compiled
def smoothed_derivatives(
    rows: FamilyRows, linear: np.ndarray, spread: np.ndarray, log_noise: float
) -> np.ndarray:
    """Return each row's slope and curvature, averaged over a normal linear predictor."""
    found = np.zeros((2, len(linear)))
    own = np.empty((2, len(linear)))
    for place in range(len(_NODES)):
        derivatives(rows, linear + _NODES[place] * spread, log_noise, False, own)
        found += _NODE_WEIGHTS[place] * own
    return found


@lean
def _energy(
    design: Design, rows: FamilyRows, beta: np.ndarray, prior: np.ndarray, work: np.ndarray
) -> float:
    """Return the energy with the prior's. Leave the linear predictor in `work[0]`."""
    predictor(design, beta, work[0])
    copy_into(work[1], work[0])
    found = likelihood_energy(rows, work[1], beta[-1])
    for j in range(len(beta)):
        found += prior[1, j] * (beta[j] - prior[0, j]) ** 2 / 2
    return found


@inner
def _noise_step(
    rows: FamilyRows, beta: np.ndarray, prior: np.ndarray, work: np.ndarray
) -> tuple[float, float]:
    """Return a step for the last parameter, and the gain that it promises."""
    values = np.empty(3)
    for place in range(3):
        copy_into(work[1], work[0])
        trial = beta[-1] + (place - 1) * _DIFFERENCE
        values[place] = likelihood_energy(rows, work[1], trial)
        values[place] += prior[1, -1] * (trial - prior[0, -1]) ** 2 / 2
    slope = (values[2] - values[0]) / (2 * _DIFFERENCE)
    curvature = (values[2] - 2 * values[1] + values[0]) / _DIFFERENCE**2
    step = -slope / max(curvature, abs(slope) / _LONGEST_NOISE_STEP, _TOLERANCE)
    if rows.family == NEGATIVE_BINOMIAL:
        step = min(step, _LARGEST_LOG_SHAPE - beta[-1])
    return step, -slope * step / 2


@inner
def _slopes_step(
    design: Design,
    rows: FamilyRows,
    columns: np.ndarray,
    beta: np.ndarray,
    prior: np.ndarray,
    work: np.ndarray,
    squares: np.ndarray,
    step: np.ndarray,
) -> float:
    """Write the coefficients' `step`, and return the gain that it promises; NaN if singular."""
    for convex in (False, True):
        derivatives(rows, work[0], beta[-1], convex, work[2:])
        weighted_gram(design, columns, work[3], work[1], squares[0])
        if not math.isnan(factorise(squares[0], columns, prior[1], 0.0, squares[1])):
            break
        if convex:
            return np.nan
    total = work[2].sum()
    white = np.empty(len(columns))
    for place, j in enumerate(columns):
        white[place] = -product(design, j, work[2], total) - prior[1, j] * (beta[j] - prior[0, j])
    solve_lower(squares[1], white)
    gain = squared_norm(white) / 2
    solve_upper(squares[1], white)
    for place, j in enumerate(columns):
        step[j] = white[place]
    return gain


@compiled
def find_mode(
    design: Design,
    rows: FamilyRows,
    columns: np.ndarray,
    beta: np.ndarray,
    prior: np.ndarray,
    squares: np.ndarray,
) -> float:
    """Move `beta` to the mode, and return the energy there.

    Its last entry is ln σ or the log shape, which stays put in a family without one. `prior` holds
    the centres and precisions of independent normals. `squares[0]` is left with the curvatures.
    """
    work = np.empty((4, len(rows.y)))
    step = np.zeros(len(beta))
    current = _energy(design, rows, beta, prior, work)
    for _ in range(_MOST_STEPS):
        gain = _slopes_step(design, rows, columns, beta, prior, work, squares, step)
        if math.isnan(gain):
            break
        if len(rows.values):
            step[-1], more = _noise_step(rows, beta, prior, work)
            gain += more
        if gain < _TOLERANCE:
            beta += step
            return current - gain
        for _ in range(_MOST_HALVINGS):
            trial = _energy(design, rows, beta + step, prior, work)
            if trial < current:
                break
            step /= 2
        else:
            break
        beta += step
        current = trial
    return current


@compiled
def fit_subsets(
    design: Design,
    rows: FamilyRows,
    space: Space,
    subsets: np.ndarray,
    betas: np.ndarray,
    fallback: np.ndarray,
) -> np.ndarray:
    """Move each subset's start to its maximum likelihood, and return the energies.

    A start that is worse than the `fallback`, which has no slopes, gives way to that.
    """
    p = len(design.columns)
    flat = np.zeros((2, p + 1))
    squares = np.ones((2, p, p))
    work = np.empty((2, len(rows.y)))
    worst = _energy(design, rows, fallback, flat, work)
    found = np.empty(len(subsets))
    for j in range(len(subsets)):
        if not _energy(design, rows, betas[j], flat, work) < worst:
            copy_into(betas[j], fallback)
        found[j] = find_mode(design, rows, columns_of(space, subsets[j]), betas[j], flat, squares)
    return found
