"""How many rows a prior is worth: its Fisher information over that of one row."""

from dataclasses import replace

import numpy as np

from pacbayes_pymc.core.class_prior import ClassPrior
from pacbayes_pymc.core.predictor import Predictor
from pacbayes_pymc.core.protocols import ClassWithData
from pacbayes_pymc.data import Rows
from pacbayes_pymc.engines.densities.mixture import fit_mixture
from pacbayes_pymc.errors import PacBayesError

# These put the prior's information within about 3%. So many normals or t's stand for its shape.
_DRAWS = 20_000
_COMPONENTS = 6
# So many simulated responses do that for a row's, from a number of hypotheses within this range.
_RESPONSES = 100_000
_HYPOTHESES = (200, 4000)
_MOST_ROWS = 500
# In the prior's standard deviations: the distance of a difference quotient.
_STEP = 1e-4
# A direction with less of the largest one's information is one of which the rows say nothing.
_UNSEEN = 1e-7


def effective_rows(own: ClassWithData, prior: ClassPrior, rng: np.random.Generator) -> float:
    """Return the harmonic mean of that ratio, over the directions of which these rows tell.

    The base component is taken as flat, so it only dilutes the others.
    """
    counts = prior.learned_counts(_DRAWS, rng)
    if not counts:
        return 0.0
    columns = own.history.learned_columns(prior)
    recalled = [own.history.recall(prior, name, None, n, rng) for name, n in counts.items()]
    theta = rng.permutation(np.vstack([part.theta for part in recalled]))
    theta = theta[np.isfinite(theta).all(axis=1)]
    columns = columns[np.ptp(theta[:, columns], axis=0) > 0]
    points = theta[:, columns]
    units = points.std(axis=0)
    if (slopes := own.history.learned_slopes(prior, points)) is not None:
        information = _square(slopes * units)
    elif (points == 0).any():  # a spike, as of a term that is out, has moments but no density
        information = np.linalg.inv(np.atleast_2d(np.cov((points / units).T)))
    else:
        information = _square(fit_mixture(points / units, _COMPONENTS).gradient(points / units))
    lower = np.linalg.cholesky(information)
    steps = np.zeros((len(columns), theta.shape[1]))
    steps[:, columns] = np.linalg.inv(lower) * units
    rows = own.rows.take(np.sort(rng.permutation(len(own.rows))[:_MOST_ROWS]))
    ratios = np.linalg.eigvalsh(_of_row(recalled[0].predictor, rows, theta, steps, rng))
    if not ratios[-1] > 0:
        raise PacBayesError(
            "No row reads the learned variables directly, as with the hyperparameters of a "
            "hierarchy, so no number of rows stands for them."
        )
    return (1 - prior.base_share) / float(ratios[ratios > _UNSEEN * ratios[-1]].mean())


def _square(slopes: np.ndarray) -> np.ndarray:
    return slopes.T @ slopes / len(slopes)


def _of_row(
    predictor: Predictor, rows: Rows, theta: np.ndarray, steps: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the covariance of a simulated row's score along the `steps`."""
    hypotheses = theta[: int(np.clip(_RESPONSES // len(rows), *_HYPOTHESES))]
    total = np.zeros((len(steps), len(steps)))
    moves = _STEP * np.vstack([steps, -steps])
    for one, simulated in zip(hypotheses, predictor.simulate(hypotheses, rows, rng), strict=True):
        again = replace(rows, response=simulated.astype(rows.y.dtype), origin=None)
        above, below = np.split(predictor.log_likelihood(one + moves, again), 2)
        scores = (above - below) / (2 * _STEP)
        total += scores @ scores.T
    return total / (len(hypotheses) * len(rows))
