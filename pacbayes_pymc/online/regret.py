"""The best fixed hypothesis in hindsight, for a loss that may be neither convex nor smooth."""

from collections.abc import Callable, Iterator
from typing import Any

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

# Gives hypotheses × rows of predictions.
Predict = Callable[[np.ndarray, Rows], np.ndarray]


def in_hindsight(
    starts: np.ndarray, predict: Predict, rows: Rows, loss: Loss, seed: Seed
) -> tuple[float, np.ndarray]:
    """Search from some hypotheses of one class by the cross-entropy method.

    Return the lowest total loss of a fixed hypothesis, and each row's lowest loss.
    """

    def losses(theta: np.ndarray) -> Iterator[np.ndarray]:
        for part in map(rows.take, blocks(len(rows), len(theta))):
            yield capped(loss, predict(theta, part), part.y)

    def totals(theta: np.ndarray) -> Any:
        return sum(own.sum(axis=1) for own in losses(theta))

    rng = seed.rng("regret")
    theta, scores = starts, totals(starts)
    size = max(_POPULATION, _PER_PARAMETER * theta.shape[1])
    whole = (theta == np.round(theta)).all(axis=0)
    for _ in range(_ROUNDS):
        elite = np.argsort(scores, kind="stable")[: size // _SURVIVING]
        children = _children(theta[elite], whole, size, rng)
        theta = np.vstack([theta[elite], children])
        scores = np.append(scores[elite], totals(children))
    tried = np.vstack([starts, theta[scores.argmin()]])
    return float(scores.min()), np.concatenate([own.min(axis=0) for own in losses(tried)])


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
