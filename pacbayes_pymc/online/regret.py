"""The best fixed hypothesis in hindsight, for a loss that may be neither convex nor smooth."""

from collections.abc import Callable

import numpy as np

from pacbayes_pymc.data import Rows, blocks
from pacbayes_pymc.engines.mixture import matrix_power

_POPULATION = 200
_ROUNDS = 60


def lowest_total(
    theta: np.ndarray,
    losses_of: Callable[[np.ndarray, Rows], np.ndarray],
    rows: Rows,
    rng: np.random.Generator,
) -> tuple[np.ndarray, float]:
    """Search from some hypotheses by the cross-entropy method; return the best, and its loss."""

    def totals(theta: np.ndarray) -> np.ndarray:
        return sum(
            losses_of(theta, rows.take(part)).sum(axis=1) for part in blocks(len(rows), len(theta))
        )  # type: ignore[return-value]

    scores, size = totals(theta), max(_POPULATION, 8 * theta.shape[1])
    whole = (theta == np.round(theta)).all(axis=0)
    for _ in range(_ROUNDS):
        elite = np.argsort(scores, kind="stable")[: size // 4]
        theta, scores = theta[elite], scores[elite]
        spread = theta.std(axis=0) + 1e-300
        root = matrix_power(
            np.atleast_2d(np.cov((theta / spread).T)) + 0.01 * np.eye(len(spread)), 0.5
        )
        parents = theta[rng.integers(max(1, len(theta) // 5), size=size)]
        steps = (
            rng.standard_normal(parents.shape)
            @ root
            * spread
            * np.exp(rng.normal(-0.3, 0.7, (size, 1)))
        )
        children = np.where(whole, parents, parents + steps)
        theta, scores = np.vstack([theta, children]), np.append(scores, totals(children))
    return theta[scores.argmin()], float(scores.min())
