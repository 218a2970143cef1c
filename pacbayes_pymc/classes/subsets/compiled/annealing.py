"""Draws from a subset's surrogate, carried to the posterior by annealed importance sampling."""

import math
from typing import NamedTuple

import numpy as np

from pacbayes_pymc.classes.subsets.compiled.algebra import (
    copy_into,
    differ,
    solve_upper,
    squared_norm,
)
from pacbayes_pymc.classes.subsets.compiled.space import Space, columns_of
from pacbayes_pymc.classes.subsets.compiled.target import (
    Target,
    fill,
    log_target,
    normal_of,
    prior_volume,
)
from pacbayes_pymc.core.compiling import compiled, inner, lean

# A subset's coefficients are proposed from a t with so many more degrees of freedom than columns,
# whose tails cover a posterior that the surrogate underrates.
_EXTRA_DEGREES = 6.0


class StudentProposal(NamedTuple):
    """A t-distribution for some `columns` and, if it has one more dimension, for the noise."""

    columns: np.ndarray
    mean: np.ndarray
    lower: np.ndarray
    dimensions: int
    degrees: float
    log_peak: float


@inner
def proposal_of(
    model: Target, matrix: np.ndarray, columns: np.ndarray, lower: np.ndarray
) -> StudentProposal:
    """Factorise the surrogate in `matrix`. `log_peak` is NaN if that is singular."""
    log_determinant, _, mean = normal_of(matrix, columns, lower)
    k = len(columns)
    if model.prior.noise_spread:
        k += 1
        log_determinant -= 2 * math.log(model.guess_spread)
    degrees = _EXTRA_DEGREES + k
    log_peak = math.lgamma((degrees + k) / 2) - math.lgamma(degrees / 2)
    log_peak += (log_determinant - k * math.log(degrees * math.pi)) / 2
    return StudentProposal(columns, mean, lower, k, degrees, log_peak)


@inner
def whitened(model: Target, proposal: StudentProposal, beta: np.ndarray) -> np.ndarray:
    """Return the coordinates of a state in which the proposal is a standard t."""
    white = np.zeros(proposal.dimensions)
    for a, column in enumerate(proposal.columns):
        gap = beta[column] - proposal.mean[a]
        row = proposal.lower[a]
        for b in range(a + 1):
            white[b] += row[b] * gap
    if model.prior.noise_spread:
        white[-1] = (beta[-1] - model.noise_guess) / model.guess_spread
    return white


@inner
def place(model: Target, proposal: StudentProposal, white: np.ndarray, beta: np.ndarray) -> float:
    """Undo `whitened` into `beta`, and return the proposal's log density there."""
    offset = white[: len(proposal.columns)].copy()
    solve_upper(proposal.lower, offset)
    for a, column in enumerate(proposal.columns):
        beta[column] = proposal.mean[a] + offset[a]
    if model.prior.noise_spread:
        beta[-1] = model.noise_guess + model.guess_spread * white[-1]
    return log_density(proposal, white)


@lean
def log_density(proposal: StudentProposal, white: np.ndarray) -> float:
    """Return the proposal's log density at the state with these coordinates."""
    power = (proposal.degrees + proposal.dimensions) / 2
    return proposal.log_peak - power * math.log1p(squared_norm(white) / proposal.degrees)


@inner
def shaken(
    proposal: StudentProposal, white: np.ndarray, step: float, rng: np.random.Generator
) -> np.ndarray:
    """Take a Crank-Nicolson step, which is reversible under the proposal."""
    gamma = rng.standard_gamma((proposal.degrees + proposal.dimensions) / 2)
    spread = step * math.sqrt((proposal.degrees + squared_norm(white)) / (2 * gamma))
    moved = math.sqrt(1 - step * step) * white
    for a in range(len(moved)):
        moved[a] += spread * rng.standard_normal()
    return moved


@inner
def _drawn(proposal: StudentProposal, rng: np.random.Generator) -> np.ndarray:
    spread = math.sqrt(proposal.degrees / (2 * rng.standard_gamma(proposal.degrees / 2)))
    white = np.empty(proposal.dimensions)
    for a in range(len(white)):
        white[a] = spread * rng.standard_normal()
    return white


@compiled
def anneal(
    model: Target,
    space: Space,
    subsets: np.ndarray,
    nodes: np.ndarray,
    betas: np.ndarray,
    fresh: bool,
    moves: int,
    step: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Fill or move `betas`; return their log targets, and their log importance weights.

    If `fresh`, they are drawn from the surrogate, and the `moves` lead from there to the target.
    Otherwise every move keeps the target. Neighbours of one subset and node share the work.
    """
    p, n = model.design.columns.shape
    targets = np.full(len(subsets), -np.inf)
    log_weights = np.full(len(subsets), -np.inf)
    matrix = model.surrogate.copy()
    lowers = np.ones((2, p, p))
    linear = np.empty(n)
    for j in range(len(subsets)):
        is_new = j == 0 or differ(subsets[j], subsets[j - 1])
        if is_new or nodes[j] != nodes[j - 1]:
            fill(model, nodes[j], matrix)
            proposal = proposal_of(model, matrix, columns_of(space, subsets[j]), lowers[1])
        if is_new:
            pattern = np.zeros(p + 1)
            pattern[proposal.columns] = 1.0
            volume = prior_volume(model.prior, pattern, lowers[0])
        if math.isnan(proposal.log_peak):
            continue
        beta = betas[j]
        trial = beta.copy()
        white = _drawn(proposal, rng) if fresh else whitened(model, proposal, beta)
        density = place(model, proposal, white, beta)
        targets[j] = log_target(model, beta, nodes[j], linear, volume)
        ratio = targets[j] - density
        log_weights[j] = ratio / (moves + 1)
        for move in range(1, moves + 1):
            moved = shaken(proposal, white, step, rng)
            density = place(model, proposal, moved, trial)
            proposed = log_target(model, trial, nodes[j], linear, volume)
            heat = move / (moves + 1) if fresh else 1.0
            if -rng.standard_exponential() < heat * (proposed - density - ratio):
                copy_into(beta, trial)
                white = moved
                targets[j] = proposed
                ratio = proposed - density
            log_weights[j] += ratio / (moves + 1)
    return targets, log_weights
