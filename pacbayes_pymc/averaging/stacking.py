"""Weights for the classes that follow their left-out scores, and not their evidence."""

import numpy as np
import scipy

from pacbayes_pymc.averaging.average import Average, Weighting
from pacbayes_pymc.averaging.ensemble import Ensemble
from pacbayes_pymc.averaging.loo import (
    LeaveOneOut,
    leave_one_out,
    left_out_log_densities,
    left_out_means,
    refitted_log_densities,
    why_no_folds,
    worst_shapes,
)
from pacbayes_pymc.core.weights import log_of, log_sum, normalise
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.losses import _Clipped

# EM converges slowly near a weight of 0, where the score hardly changes any more.
_MOST_EM_STEPS = 5000
# The mean log score that stacking may leave ungained.
_STACKING_TOLERANCE = 1e-5
# A smaller weight is what EM has left on its way to 0.
_LEAST_WEIGHT = 5e-4
# Weights from nine tenths of the rows are nearly those from all.
FOLDS = 10
# Classes are equivalent if their rows' log scores, or their errors over the typical one, differ by
# less than this in root mean square, and by less than the last number in sum.
_SAME_SCORES = 0.03
_SAME_ERRORS = 0.03
_SAME_TOTAL = 1.5


class Stacking(Weighting):
    """The weights under which the mixture predicts best when each row, or group, is left out.

    That is by the log score or, for draws that have learned from a loss, by the squared error.
    """

    name = "stacking"

    def log_weights(self, average: Average) -> np.ndarray:
        if reason := why_no_stack(average):
            raise PacBayesError(
                f"Stacking must leave out whole groups, but {reason}. Or weigh by the evidence."
            )
        prior = average.ensemble.prior_weights
        if average.tempering.loss is None or average.tempering.loss._reads_density:
            scores = np.array([own for own, _ in average.by_class(refitted_log_densities)])
            return log_of(stacking_weights(scores, prior, average.ensemble.powers))
        return log_of(_by_squared_error(average))


STACKING = Stacking()


def why_no_stack(average: Average) -> str | None:
    """Say why some class cannot be scored on groups that are left out, if that is so."""
    return next(filter(None, average.by_class(why_no_folds)), None)


def _cross_fitted(scores: np.ndarray, ensemble: Ensemble) -> np.ndarray:
    """Return classes × rows of stacking weights, each fitted without that row's fold."""
    folds = ensemble.folds(FOLDS)
    weights = np.empty_like(scores)
    # Of a row that stands for many cases, a fold holds only one.
    held = 1.0 if ensemble.split.grouped else 1 / ensemble.repeats
    for fold in np.unique(folds):
        counts = ensemble.powers * (1 - held * (folds == fold))
        weights.T[folds == fold] = stacking_weights(scores, ensemble.prior_weights, counts)
    return weights


def stacked_loo(average: Average) -> LeaveOneOut:
    """Score each row under stacking weights that were fitted without it."""
    loos = average.by_class(leave_one_out)
    scores = np.array([own.pointwise for own in loos]) / average.ensemble.powers
    weights = _cross_fitted(scores, average.ensemble)
    shapes = worst_shapes(log_of(weights), np.array([own.pareto_k for own in loos]))
    mixed = log_sum(log_of(weights) + scores, axis=0)
    return LeaveOneOut.of(average, mixed, shapes)


def stacking_gains(average: Average) -> np.ndarray:
    """Return each row's gain in left-out score, by weights that were stacked without it."""
    scores = np.array(average.by_class(left_out_log_densities))
    stacked = log_sum(log_of(_cross_fitted(scores, average.ensemble)) + scores, axis=0)
    with np.errstate(invalid="ignore"):
        gains = np.nan_to_num(stacked - left_out_log_densities(average), posinf=0, neginf=0)
    return gains * average.ensemble.powers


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
        firsts = _equivalent_classes(scores, prior, _SAME_SCORES)
    leaders = np.unique(firsts[prior > 0])
    densities = normalise(scores[leaders])
    weights = np.full(len(leaders), 1 / len(leaders))
    for _ in range(_MOST_EM_STEPS if densities.size else 0):
        slopes = densities @ (shares / (weights @ densities))
        weights = weights * slopes
        if slopes.max() < 1 + _STACKING_TOLERANCE:  # this bounds what is still to gain
            break
    return _shared(weights, leaders, firsts, prior)


def _by_squared_error(average: Average) -> np.ndarray:
    ensemble = average.ensemble
    prior = ensemble.prior_weights
    means = np.array(average.by_class(left_out_means))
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
    firsts = _equivalent_classes(errors, prior, _SAME_ERRORS)
    leaders = np.unique(firsts[prior > 0])
    # With weights that sum to 1 the errors are linear in them, so only their sum needs fixing.
    system = np.vstack([errors[leaders].T / np.sqrt(errors.shape[1]), np.ones(len(leaders))])
    weights = scipy.optimize.nnls(system, np.append(np.zeros(errors.shape[1]), 1.0))[0]
    return _shared(weights / weights.sum(), leaders, firsts, prior)


def _equivalent_classes(results: np.ndarray, prior: np.ndarray, tolerance: float) -> np.ndarray:
    """Return for each class the first whose results differ from its own by sampling alone."""
    firsts = np.arange(len(results))
    for later in range(len(results)):
        for first in np.unique(firsts[:later][prior[:later] > 0]):
            gaps = results[later] - results[first]
            if gaps @ gaps <= tolerance**2 * len(gaps) and abs(gaps.sum()) < _SAME_TOTAL:
                firsts[later] = first
                break
    return firsts


def _shared(
    weights: np.ndarray, leaders: np.ndarray, firsts: np.ndarray, prior: np.ndarray
) -> np.ndarray:
    """Divide each leader's weight among its equivalents, as their prior weights do."""
    totals = np.zeros(len(firsts))
    totals[leaders] = np.where(weights > _LEAST_WEIGHT, weights, 0)
    shares = prior / np.maximum(np.bincount(firsts, prior)[firsts], np.finfo(float).tiny)
    return totals[firsts] * shares / totals.sum()
