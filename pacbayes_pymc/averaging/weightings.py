"""Rules for the classes' weights, other than their evidence."""

from dataclasses import dataclass

import numpy as np

from pacbayes_pymc.averaging.average import EVIDENCE, Average, Weighting
from pacbayes_pymc.averaging.ensemble import Ensemble
from pacbayes_pymc.averaging.loo import leave_one_out
from pacbayes_pymc.core.weights import log_of, normalise

# EM converges slowly near a weight of 0, where the score hardly changes any more.
_MOST_EM_STEPS = 5000
# The mean log score that stacking may leave ungained, and the weight below which a class is out.
_STACKING_TOLERANCE = 1e-6
# Gives the weights a Monte Carlo error of at most 0.03.
_BOOTSTRAPS = 300


def _own_scores(average: Average) -> np.ndarray:
    """Return classes × rows of each class's own leave-one-out log scores."""
    ensemble = average.ensemble
    scores = []
    for name, posterior in average.posteriors.items():
        alone = Ensemble({name: ensemble.classes[name]}, np.ones(1), ensemble.split)
        scores.append(leave_one_out(Average(alone, average.tempering, {name: posterior})).pointwise)
    return np.array(scores)


@dataclass(frozen=True, eq=False)
class Stored(Weighting):
    """The weights that a file holds."""

    stored_log_weights: np.ndarray
    stored_errors: np.ndarray

    def log_weights(self, average: Average) -> np.ndarray:
        return self.stored_log_weights

    def errors(self, average: Average) -> np.ndarray:
        return self.stored_errors


class Best(Weighting):
    """All weight on the class with the most evidence."""

    def log_weights(self, average: Average) -> np.ndarray:
        return log_of(np.eye(len(average.posteriors))[EVIDENCE.log_weights(average).argmax()])


class Stacking(Weighting):
    """The weights under which the mixture has the best leave-one-out log score."""

    def log_weights(self, average: Average) -> np.ndarray:
        return log_of(stacking_weights(_own_scores(average)))


def stacking_weights(scores: np.ndarray) -> np.ndarray:
    """Maximise the mixture's log score, given classes × rows of scores, by EM."""
    densities = normalise(scores)
    weights = np.full(len(scores), 1 / len(scores))
    for _ in range(_MOST_EM_STEPS):
        slopes = (densities / (weights @ densities)).mean(axis=1)
        weights = weights * slopes
        if slopes.max() < 1 + _STACKING_TOLERANCE:  # this bounds what is still to gain
            break
    weights = np.where(weights > _STACKING_TOLERANCE, weights, 0)
    return weights / weights.sum()


@dataclass(frozen=True, eq=False)
class PseudoBma(Weighting):
    """Weights from the leave-one-out score, averaged over a Bayesian bootstrap of the rows."""

    rng: np.random.Generator

    def log_weights(self, average: Average) -> np.ndarray:
        scores = _own_scores(average)
        n = scores.shape[1]
        resampled = [n * scores @ self.rng.dirichlet(np.ones(n)) for _ in range(_BOOTSTRAPS)]
        return log_of(normalise(np.array(resampled), axis=1).mean(axis=0))
