"""An unbiased ln Z by importance sampling, with as many draws as its weights call for."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pacbayes_pymc.classes.subsets.solvers.chain_target import State
from pacbayes_pymc.core.weights import effective_share, log_mean, log_sum, normalise, pooled
from pacbayes_pymc.engines.frozen_schedule import require_survivors

# Draws so many states, and returns their log weights, subsets, nodes and coefficients.
Weigher = Callable[[int, np.random.Generator], tuple[np.ndarray, ...]]

# Effective draws for each chain, which put its ln Z within about 0.05.
_WANTED = 400


@dataclass(frozen=True, eq=False)
class Estimate:
    """One chain's ln Ẑ, a state drawn in proportion to its weight, and ln Σ (weight/draws)²."""

    log_normalizer: float
    state: State
    log_squares: float


def batches_needed(weigh: Weigher, size: int, most: int, rng: np.random.Generator) -> int:
    """Judge by a trial batch, which is then dropped: stopping by its own weights would bias Ẑ."""
    log_weights = weigh(size, rng)[0]
    require_survivors(log_weights)
    return min(math.ceil(_WANTED / (size * effective_share(log_weights))), most)


def estimate(weigh: Weigher, size: int, batches: int, rng: np.random.Generator) -> Estimate:
    """Pick a state from each batch, and then a batch, so that one batch at a time is in memory."""
    log_means = []
    log_squares = []
    states = []
    for _ in range(batches):
        log_weights, subsets, nodes, betas = weigh(size, rng)
        require_survivors(log_weights)
        first = rng.choice(size, p=normalise(log_weights))
        states.append((subsets[first].copy(), nodes[first], betas[first].copy()))
        log_means.append(log_mean(log_weights))
        log_squares.append(log_sum(2 * log_weights))
    means = np.array(log_means)
    picked = rng.choice(batches, p=normalise(means)) if batches > 1 else 0
    squares = log_sum(np.array(log_squares)) - 2 * math.log(size * batches)
    return Estimate(log_mean(means), states[picked], float(squares))


def effective_draws(estimates: list[Estimate]) -> float:
    """Return the effective sample size of all chains' weights together."""
    total = log_sum(np.array([own.log_normalizer for own in estimates]))
    return math.exp(2 * total - log_sum(np.array([own.log_squares for own in estimates])))


def standard_error(estimates: list[Estimate], draws: int) -> float:
    """Return the error of ln Z from so many draws in all.

    A few chains can agree by chance, so the error is at least what the weights' spread implies.
    """
    between = pooled([own.log_normalizer for own in estimates])[1]
    within = math.sqrt(max(1 / effective_draws(estimates) - 1 / draws, 0.0))
    return float(np.fmax(between, within))
