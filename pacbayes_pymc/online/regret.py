"""The best fixed hypothesis in hindsight, for a loss that may be neither convex nor smooth."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.data import Rows, blocks
from pacbayes_pymc.engines.densities.scales import matrix_power
from pacbayes_pymc.losses import Loss
from pacbayes_pymc.online.progress import capped

# A round has this many children, or so many for each parameter, so that a covariance can be had.
_POPULATION = 200
_PER_PARAMETER = 8
_ROUNDS = 60
# One in so many survives a round, and one in so many of those breeds.
_SURVIVING = 4
_BREEDING = 5
# Added to the survivors' correlations, so that no direction is closed for good.
_RIDGE = 0.01
# The mean and the spread of a step's log length. Mixed lengths suit any stage of the search.
_LOG_LENGTH = (-0.3, 0.7)
_TINY = 1e-300

ByRow = Callable[[np.ndarray, Rows], np.ndarray]


class Hypotheses(NamedTuple):
    """Some of one class's hypotheses, and the way they predict."""

    theta: np.ndarray
    predict: ByRow


def in_hindsight(
    starts: list[Hypotheses], rows: Rows, loss: Loss, seed: Seed
) -> tuple[float, np.ndarray]:
    """Return the lowest total loss of a fixed hypothesis, and each row's lowest loss."""
    fixed = np.inf
    by_row = np.ones(len(rows))
    for theta, predict in starts:
        losses_of = partial(_losses, predict, loss)
        best, lowest = _lowest_total(theta, losses_of, rows, seed.rng("regret"))
        fixed = min(fixed, lowest)
        tried = np.vstack([theta, best])
        parts = blocks(len(rows), len(tried))
        own = [losses_of(tried, rows.take(part)).min(axis=0) for part in parts]
        by_row = np.minimum(by_row, np.concatenate(own))
    return fixed, by_row


def _losses(predict: ByRow, loss: Loss, theta: np.ndarray, rows: Rows) -> np.ndarray:
    return capped(loss, predict(theta, rows), rows.y)


def _lowest_total(
    theta: np.ndarray, losses_of: ByRow, rows: Rows, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Search from some hypotheses by the cross-entropy method; return the best, and its loss."""

    def totals(theta: np.ndarray) -> np.ndarray:
        total = np.zeros(len(theta))
        for part in blocks(len(rows), len(theta)):
            total += losses_of(theta, rows.take(part)).sum(axis=1)
        return total

    scores = totals(theta)
    size = max(_POPULATION, _PER_PARAMETER * theta.shape[1])
    whole = (theta == np.round(theta)).all(axis=0)
    for _ in range(_ROUNDS):
        elite = np.argsort(scores, kind="stable")[: size // _SURVIVING]
        children = _children(theta[elite], whole, size, rng)
        theta = np.vstack([theta[elite], children])
        scores = np.append(scores[elite], totals(children))
    return theta[scores.argmin()], float(scores.min())


def _children(
    elite: np.ndarray, whole: np.ndarray, size: int, rng: np.random.Generator
) -> np.ndarray:
    """Step from the best hypotheses, which come first. Whole numbers stay as they are."""
    spread = elite.std(axis=0) + _TINY
    correlation = np.atleast_2d(np.cov((elite / spread).T))
    root = matrix_power(correlation + _RIDGE * np.eye(len(spread)), 0.5)
    parents = elite[rng.integers(max(1, len(elite) // _BREEDING), size=size)]
    steps = rng.standard_normal(parents.shape) @ root * spread
    steps *= np.exp(rng.normal(*_LOG_LENGTH, (size, 1)))
    return np.where(whole, parents, parents + steps)
