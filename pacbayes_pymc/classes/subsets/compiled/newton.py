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
from pacbayes_pymc.core.compiling import compiled, inlined

# In nats. The last step's gain is foreseen, to within a small share of this.
_TOLERANCE = 1e-6
# A step that gains less than this changes the curvatures too little to find them again.
_SMALL_GAIN = 0.01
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


def smoothed_derivatives(
    rows: FamilyRows, linear: np.ndarray, spread: np.ndarray, log_noise: float
) -> np.ndarray:
    """Return each row's slope and curvature, averaged over a normal linear predictor."""
    found = np.zeros((2, len(linear)))
    work = np.empty((4, len(linear)))
    for node, weight in zip(_NODES, _NODE_WEIGHTS, strict=True):
        work[:2] = linear + node * spread
        likelihood_energy(rows, work[1], log_noise)
        derivatives(rows, work, log_noise, False)
        found += weight * work[2:]
    return found


@inlined
def _noise_step(
    rows: FamilyRows, beta: np.ndarray, prior: np.ndarray, work: np.ndarray
) -> tuple[float, float]:
    """Return a step for the last parameter, and the gain that it promises."""
    below = here = above = 0.0
    for place in range(3):
        copy_into(work[1], work[0])
        trial = beta[-1] + (place - 1) * _DIFFERENCE
        below, here = here, above
        above = likelihood_energy(rows, work[1], trial)
        above += prior[1, -1] * (trial - prior[0, -1]) ** 2 / 2
    slope = (above - below) / (2 * _DIFFERENCE)
    curvature = (above - 2 * here + below) / _DIFFERENCE**2
    step = -slope / np.maximum(curvature, np.maximum(abs(slope) / _LONGEST_NOISE_STEP, _TOLERANCE))
    if rows.family == NEGATIVE_BINOMIAL:
        step = np.minimum(step, _LARGEST_LOG_SHAPE - beta[-1])
    return step, -slope * step / 2


@compiled
def find_modes(
    design: Design,
    rows: FamilyRows,
    chosen: np.ndarray,
    betas: np.ndarray,
    prior: np.ndarray,
    safe: np.ndarray,
    ceiling: float,
    squares: np.ndarray,
    found: np.ndarray,
) -> None:
    """Move each of the `betas` to its mode over the `chosen` columns; write the energy there.

    The last entry of each is ln σ or the log shape, which stays put in a family without one.
    `prior` holds the centres and precisions of independent normals. A start whose energy is not
    below the `ceiling` is drawn towards `safe`. `squares[0]` is left with the last curvatures.
    """
    p, n = design.columns.shape
    work = np.empty((5, n))
    step = np.empty(p + 1)
    trial = np.empty(p + 1)
    every = np.empty(p, np.int64)
    for j in range(len(betas)):
        beta = betas[j]
        k = 0
        for a in range(p + 1):
            step[a] = beta[a] - safe[a]
            beta[a] = safe[a]
            if a < p and chosen[j, a]:
                every[k] = a
                k += 1
        columns = every[:k]
        white = trial[:k]
        found[j] = ceiling
        gain, is_fresh = np.inf, False
        for _ in range(_MOST_STEPS):
            for _ in range(_MOST_HALVINGS):
                energy = 0.0
                for a in range(p + 1):
                    trial[a] = beta[a] + step[a]
                    step[a] /= 2
                    energy += prior[1, a] * (trial[a] - prior[0, a]) ** 2 / 2
                predictor(design, trial, work[0])
                copy_into(work[1], work[0])
                energy += likelihood_energy(rows, work[1], trial[-1])
                if energy < found[j]:
                    break
            else:
                break
            found[j] = energy
            for a in range(p + 1):
                beta[a] = trial[a]
                step[a] = 0.0
            is_fresh = not (is_fresh and gain < _SMALL_GAIN)
            for convex in (False, True):
                derivatives(rows, work, beta[-1], convex)
                if not is_fresh:
                    break
                weighted_gram(design, columns, work[3], work[4], squares[0])
                if not math.isnan(factorise(squares[0], columns, prior[1], 0.0, squares[1])):
                    break
            else:
                break
            total = 0.0
            for i in range(n):
                total += work[2, i]
            for place in range(k):
                a = columns[place]
                white[place] = -product(design, a, work[2], total) - prior[1, a] * (
                    beta[a] - prior[0, a]
                )
            solve_lower(squares[1], white)
            gain = squared_norm(white) / 2
            solve_upper(squares[1], white)
            for place in range(k):
                step[columns[place]] = white[place]
            if len(rows.values):
                step[-1], more = _noise_step(rows, beta, prior, work)
                gain += more
            if gain < _TOLERANCE:
                for a in range(p + 1):
                    beta[a] += step[a]
                found[j] -= gain
                break
