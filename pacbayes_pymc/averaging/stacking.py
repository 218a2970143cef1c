"""Rules for the classes' weights, other than their evidence."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import scipy

from pacbayes_pymc.averaging.average import EVIDENCE, Average, Stored, Weighting
from pacbayes_pymc.averaging.ensemble import Ensemble
from pacbayes_pymc.averaging.loo import (
    WEIGHT_THAT_MATTERS,
    LeaveOneOut,
    leave_one_out,
    left_out_log_densities,
    left_out_means,
)
from pacbayes_pymc.core.draws import Draws, Posterior
from pacbayes_pymc.core.weights import log_of, log_sum, normalise
from pacbayes_pymc.losses import _Clipped

# EM converges slowly near a weight of 0, where the score hardly changes any more.
_MOST_EM_STEPS = 5000
# The mean log score that stacking may leave ungained.
_STACKING_TOLERANCE = 1e-5
# A smaller weight is what EM has left on its way to 0.
_LEAST_WEIGHT = 5e-4
# Gives the weights a Monte Carlo error of at most 0.03.
_BOOTSTRAPS = 300
# Weights from nine tenths of the rows are nearly those from all.
_FOLDS = 10
# In standard errors. Stacking loses little where one class is right, so a modest gain suffices.
_CLEAR_GAIN = 1.0
# For each row, this much log score is worth giving up probabilities for: 1% of a squared error.
_WORTHWHILE_GAIN = 0.005
# With few rows the standard error is itself unsure, and less than this in all shows nothing.
_LEAST_TOTAL_GAIN = 1.5
# Classes are twins if their rows' log scores, or their errors over the typical one, differ by less
# than this in root mean square, and by less than the last number in sum.
_TWIN_SCORES = 0.03
_TWIN_ERRORS = 0.03
_TWIN_TOTAL = 1.5
# An error of this size in ln Z moves a weight by half, and ln Z may be so many errors off.
_NOISY_ERROR = 0.5
_ERRORS_OF_REACH = 3
# Stands in for the error of a ln Z that may lack any number of modes.
_UNKNOWN_ERROR = 100.0
# The scores take a pass over all draws and rows, and several results need them.
_OWN_LOOS: WeakKeyDictionary[Posterior, LeaveOneOut] = WeakKeyDictionary()
_ROUGH_SCORES: WeakKeyDictionary[Draws, np.ndarray] = WeakKeyDictionary()


def alone(average: Average, name: str) -> Average:
    """Return one of an average's classes as an average of its own."""
    ensemble = average.ensemble
    own = Ensemble({name: ensemble.classes[name]}, np.ones(1), ensemble.split)
    return Average(own, average.tempering, {name: average.posteriors[name]})


def own_loos(average: Average) -> list[LeaveOneOut]:
    """Return each class's own leave-one-out score."""
    for name, posterior in average.posteriors.items():
        if posterior not in _OWN_LOOS:
            _OWN_LOOS[posterior] = leave_one_out(alone(average, name))
    return [_OWN_LOOS[posterior] for posterior in average.posteriors.values()]


def _own_scores(average: Average) -> np.ndarray:
    """Return classes × rows of those scores, each counted once."""
    return np.array([own.pointwise for own in own_loos(average)]) / average.ensemble.powers


def _rough_scores(average: Average) -> np.ndarray:
    """The same without smoothing, which is quicker; and with whole groups left out."""
    for name, posterior in average.posteriors.items():
        if posterior.draws not in _ROUGH_SCORES:
            _ROUGH_SCORES[posterior.draws] = left_out_log_densities(alone(average, name))
    return np.array([_ROUGH_SCORES[own.draws] for own in average.posteriors.values()])


class Best(Weighting):
    """All weight on the class with the most evidence."""

    def log_weights(self, average: Average) -> np.ndarray:
        return log_of(np.eye(len(average.posteriors))[EVIDENCE.log_weights(average).argmax()])


class Stacking(Weighting):
    """The weights under which the mixture predicts best when each row is left out.

    That is by the log score or, for draws that have learned from a loss, by the squared error.
    """

    name = "stacking"

    def log_weights(self, average: Average) -> np.ndarray:
        prior = average.ensemble.prior_weights
        if average.tempering.loss is None or average.tempering.loss._reads_density:
            return log_of(stacking_weights(_rough_scores(average), prior, average.ensemble.powers))
        return log_of(_by_squared_error(average))


def _cross_fitted(scores: np.ndarray, ensemble: Ensemble) -> np.ndarray:
    """Return classes × rows of stacking weights, each fitted without that row's fold."""
    units = np.arange(ensemble.size) if ensemble.records is None else ensemble.records
    folds = (np.random.default_rng(0).permutation(units.max() + 1) % _FOLDS)[units]
    weights = np.empty_like(scores)
    # Of a row that stands for many cases, a fold holds only one.
    held = 1.0 if ensemble.split.grouped else 1 / ensemble.repeats
    for fold in np.unique(folds):
        counts = ensemble.powers * (1 - held * (folds == fold))
        weights[:, folds == fold] = stacking_weights(scores, ensemble.prior_weights, counts)[
            :, None
        ]
    return weights


def stacked_loo(average: Average) -> LeaveOneOut:
    """Score each row under stacking weights that were fitted without it."""
    loos = own_loos(average)
    scores = _own_scores(average)
    weights = _cross_fitted(scores, average.ensemble)
    shapes = np.where(weights > WEIGHT_THAT_MATTERS, [own.pareto_k for own in loos], -np.inf)
    mixed = log_sum(log_of(weights) + scores, axis=0)
    return LeaveOneOut.of(average.ensemble, mixed, shapes.max(axis=0))


def better_stack(average: Average) -> Weighting | None:
    """Return the stacking weights of these draws, if they clearly predict better than evidence."""
    ensemble = average.ensemble
    scores = _rough_scores(average)
    stacked = log_sum(log_of(_cross_fitted(scores, ensemble)) + scores, axis=0)
    with np.errstate(invalid="ignore"):
        gains = np.nan_to_num(stacked - left_out_log_densities(average), posinf=0, neginf=0)
    gains *= ensemble.powers
    repeats = ensemble.repeats
    if ensemble.records is not None:
        gains = np.bincount(pd.factorize(ensemble.records)[0], gains)
        repeats = np.ones(len(gains))
    error = np.sqrt(repeats @ np.square(gains / repeats - gains.sum() / repeats.sum()))
    worthwhile = max(_WORTHWHILE_GAIN * ensemble.powers.sum(), _LEAST_TOTAL_GAIN)
    if repeats.sum() < _FOLDS or gains.sum() < max(_CLEAR_GAIN * error, worthwhile):
        return None
    weights = stacking_weights(scores, ensemble.prior_weights, ensemble.powers)
    return Stored(log_of(weights), np.full(len(weights), np.nan), Stacking.name)


def has_noisy_evidence(average: Average) -> bool:
    """Whether the Monte Carlo error of some ln Z could decide the weights."""
    errors = np.nan_to_num([own.error for own in average.posteriors.values()], nan=_UNKNOWN_ERROR)
    log_weights = EVIDENCE.log_weights(average)
    reach = log_weights + _ERRORS_OF_REACH * errors
    rivals = reach > (log_weights - _ERRORS_OF_REACH * errors).max() + np.log(WEIGHT_THAT_MATTERS)
    return bool(rivals.sum() > 1 and (errors[rivals] > _NOISY_ERROR).any())


def stacking_weights(
    scores: np.ndarray, prior: np.ndarray, counts: np.ndarray | None = None
) -> np.ndarray:
    """Maximise the mixture's log score, given classes × rows of scores, by EM.

    A class without `prior` weight gets none. `counts` say how often each row counts.
    """
    scores = np.nan_to_num(scores, nan=-np.inf, neginf=-np.inf)
    counts = np.ones(scores.shape[1]) if counts is None else counts
    used = np.isfinite(scores[prior > 0]).any(axis=0) & (counts > 0)
    scores = scores[:, used]
    shares = counts[used] / counts[used].sum()
    with np.errstate(invalid="ignore"):
        twins = _first_twins(scores, prior, _TWIN_SCORES)
    leaders = np.unique(twins[prior > 0])
    densities = normalise(scores[leaders])
    weights = np.full(len(leaders), 1 / len(leaders))
    for _ in range(_MOST_EM_STEPS if densities.size else 0):
        slopes = densities @ (shares / (weights @ densities))
        weights = weights * slopes
        if slopes.max() < 1 + _STACKING_TOLERANCE:  # this bounds what is still to gain
            break
    return _shared(weights, leaders, twins, prior)


def _by_squared_error(average: Average) -> np.ndarray:
    ensemble = average.ensemble
    prior = ensemble.prior_weights
    means = np.array([left_out_means(alone(average, name)) for name in average.posteriors])
    width = ensemble.outcome.width
    errors = means - (ensemble.y if width == 1 else np.eye(width)[ensemble.y])
    loss = average.tempering.loss
    near = np.ones(ensemble.size, dtype=bool)
    if isinstance(loss, _Clipped):  # it ignores outliers, and so must this
        near = (np.abs(errors[prior > 0]) < loss.scale).any(axis=0)
    errors = np.einsum("kn...,n->kn...", errors, np.sqrt(ensemble.case_weights(ensemble.rows)))
    errors = errors[:, near] if near.any() else errors
    errors = np.nan_to_num(errors.reshape(len(prior), -1))
    errors /= np.sqrt(np.square(errors[prior > 0]).mean(axis=1).min()) or 1.0
    twins = _first_twins(errors, prior, _TWIN_ERRORS)
    leaders = np.unique(twins[prior > 0])
    # With weights that sum to 1 the errors are linear in them, so only their sum needs fixing.
    system = np.vstack([errors[leaders].T / np.sqrt(errors.shape[1]), np.ones(len(leaders))])
    weights = scipy.optimize.nnls(system, np.append(np.zeros(errors.shape[1]), 1.0))[0]
    return _shared(weights / weights.sum(), leaders, twins, prior)


def _first_twins(results: np.ndarray, prior: np.ndarray, tolerance: float) -> np.ndarray:
    """Return for each class the first whose results differ from its own by sampling alone."""
    twins = np.arange(len(results))
    for later in range(len(results)):
        for first in np.unique(twins[:later][prior[:later] > 0]):
            gaps = results[later] - results[first]
            if gaps @ gaps <= tolerance**2 * len(gaps) and abs(gaps.sum()) < _TWIN_TOTAL:
                twins[later] = first
                break
    return twins


def _shared(
    weights: np.ndarray, leaders: np.ndarray, twins: np.ndarray, prior: np.ndarray
) -> np.ndarray:
    """Divide each leader's weight among its twins, as their prior weights do."""
    totals = np.zeros(len(twins))
    totals[leaders] = np.where(weights > _LEAST_WEIGHT, weights, 0)
    shares = prior / np.maximum(np.bincount(twins, prior)[twins], np.finfo(float).tiny)
    return totals[twins] * shares / totals.sum()


@dataclass(frozen=True, eq=False)
class PseudoBma(Weighting):
    """Weights from the leave-one-out score, averaged over a Bayesian bootstrap of the rows."""

    rng: np.random.Generator

    def log_weights(self, average: Average) -> np.ndarray:
        scores = _rough_scores(average)
        ensemble = average.ensemble
        totals = ensemble.repeats.sum() * scores * ensemble.powers / ensemble.repeats
        resampled = [totals @ self.rng.dirichlet(ensemble.repeats) for _ in range(_BOOTSTRAPS)]
        return log_of(normalise(np.array(resampled), axis=1).mean(axis=0))
