"""Rules for the classes' weights, other than their evidence."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.average import EVIDENCE, Average, Weighting
from pacbayes_pymc.averaging.ensemble import Ensemble
from pacbayes_pymc.averaging.loo import WEIGHT_THAT_MATTERS, LeaveOneOut, leave_one_out
from pacbayes_pymc.core.draws import Posterior
from pacbayes_pymc.core.weights import log_of, log_sum, normalise

# EM converges slowly near a weight of 0, where the score hardly changes any more.
_MOST_EM_STEPS = 5000
# The mean log score that stacking may leave ungained, and the weight below which a class is out.
_STACKING_TOLERANCE = 1e-6
# Gives the weights a Monte Carlo error of at most 0.03.
_BOOTSTRAPS = 300
# Weights from nine tenths of the rows are nearly those from all.
_FOLDS = 10
# The scores take a pass over all draws and rows, and several results need them.
_OWN_LOOS: WeakKeyDictionary[Posterior, LeaveOneOut] = WeakKeyDictionary()


def own_loos(average: Average) -> list[LeaveOneOut]:
    """Return each class's own leave-one-out score."""
    ensemble = average.ensemble
    for name, posterior in average.posteriors.items():
        if posterior not in _OWN_LOOS:
            alone = Ensemble({name: ensemble.classes[name]}, np.ones(1), ensemble.split)
            _OWN_LOOS[posterior] = leave_one_out(
                Average(alone, average.tempering, {name: posterior})
            )
    return [_OWN_LOOS[posterior] for posterior in average.posteriors.values()]


def _own_scores(average: Average) -> np.ndarray:
    """Return classes × rows of those scores."""
    return np.array([own.pointwise for own in own_loos(average)])


@dataclass(frozen=True, eq=False)
class Stored(Weighting):
    """The weights that a file holds."""

    stored_log_weights: np.ndarray
    stored_errors: np.ndarray
    name: str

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

    name = "stacking"

    def log_weights(self, average: Average) -> np.ndarray:
        return log_of(stacking_weights(_own_scores(average)))


def stacked_loo(average: Average) -> LeaveOneOut:
    """Score each row under stacking weights that were fitted without it."""
    loos = own_loos(average)
    scores = _own_scores(average)
    folds = np.random.default_rng(0).permutation(scores.shape[1]) % _FOLDS
    weights = np.empty_like(scores)
    for fold in np.unique(folds):
        weights[:, folds == fold] = stacking_weights(scores[:, folds != fold])[:, None]
    shapes = np.where(weights > WEIGHT_THAT_MATTERS, [own.pareto_k for own in loos], -np.inf)
    index = loos[0].pointwise.index
    return LeaveOneOut(
        pd.Series(log_sum(log_of(weights) + scores, axis=0), index, name="elpd"),
        pd.Series(shapes.max(axis=0), index, name="pareto_k"),
    )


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
