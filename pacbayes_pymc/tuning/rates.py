"""Choosing the learning rate, by the bound or by cross-validation."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.average import EVIDENCE, Average, Weighting, preview
from pacbayes_pymc.averaging.ensemble import Ensemble, take
from pacbayes_pymc.averaging.excerpts import some_rows
from pacbayes_pymc.averaging.loo import left_out_log_densities, left_out_means
from pacbayes_pymc.core.draws import Tempering
from pacbayes_pymc.diagnostics.groups import has_group_effects
from pacbayes_pymc.diagnostics.influence import Influence
from pacbayes_pymc.diagnostics.signs import counts_errors, label_odds
from pacbayes_pymc.losses import Hinge, LogScore, Loss, ZeroOne, _Clipped
from pacbayes_pymc.tuning.scale import NATURAL_RATE, likelihood_guide

# At the lowest rate all rows together weigh as much as this many.
_FEWEST_ROWS = 4
# No bound is least below about this rate times 1/√rows, where the KL is already next to nothing.
_LOWEST_BOUND_RATE = 0.25
# Sixteen times a loss's natural rate. Above it the posterior is a point for every purpose.
_HIGHEST_RATE = 64.0
# The search takes double steps once it is this many times below the best rate.
_FAR_BELOW = 3
# The KL grows without limit, so the way up ends a little past twice the best rate.
_FAR_ABOVE = 2.1
# Bounds above this are vacuous, and tie.
_VACUOUS = 0.9999
# Draws that fit no row are negligible once the whole Z exceeds theirs by this many nats.
_CLEAR_NATS = 8

_FOLDS = 5
# Cross-validation halves the rate at most this often, and a path once more.
_HALVINGS = 4
# A smaller gain does not justify the wider posterior, however regular it is from row to row.
WORTHWHILE = 0.02
# Sampled refits without groups are slow, and their scores are some percent off. So they need this
# gain, and halve the rate so many times at each step.
_SAMPLED_FOLDS = 0.1, 2

# Rates that answer over-confidence lie on a grid, so that the seed seldom changes them.
_STEPS_PER_HALVING = 4
# The search is spared where a prior that adapts leaves fewer effective parameters than this for
# each row, and no over-confidence at all. A lower rate has nothing to mend there.
_FEW_PARAMETERS_PER_ROW = 0.2
_SLIGHT_EXCESS = 1.2

# By chance a useless term saves about √n errors, which at this rate times √n is weak evidence.
_CHANCE_NATS = 3.0
# The rows that a small change relabels lie at the boundary, and are noisier than the average row.
_BOUNDARY_SHARE = 2 / 3
# Keeps a rate finite where a fit is perfect.
_LEAST_RISK = 1e-6


def natural_rate(from_loss: bool) -> float:
    """Return the rate at which a row counts about as it does in Bayes' rule."""
    return NATURAL_RATE if from_loss else 1.0


def lowest_rate(ensemble: Ensemble) -> float:
    """Return the lowest rate worth trying."""
    return _FEWEST_ROWS / max(ensemble.size, float(ensemble.powers.sum()))


def by_bound(
    ensemble: Ensemble, tempering: Tempering, objective: Callable[[Average], float]
) -> float:
    """Return the rate whose preview has the lowest bound.

    There can be several local minima, so the way down is walked to its end.
    """
    start = natural_rate(tempering.loss is not None)
    floor = max(lowest_rate(ensemble), _LOWEST_BOUND_RATE / math.sqrt(ensemble.size))
    ranks: dict[float, tuple[bool, float, float]] = {}

    def visit(rate: float) -> float:
        """Try a rate, and return the best so far."""
        average = preview(ensemble, tempering.at(rate))
        bound = min(objective(average), _VACUOUS)
        # Among vacuous bounds, the natural rate is the best guide that is left.
        ranks[rate] = _may_stray(average), bound, abs(math.log(rate / start))
        return min(ranks, key=ranks.__getitem__)

    step = 0
    while (rate := start * 2 ** (step / 2)) >= floor or step == 0:
        best = visit(rate)
        step -= 1 if rate > best / _FAR_BELOW else 2
    step = 1
    while (rate := start * 2 ** (step / 2)) <= _HIGHEST_RATE:
        may_stray = ranks[best][0]
        if rate >= _FAR_ABOVE * best and not may_stray:
            break
        best = visit(rate)
        step += 1
    return best


def _may_stray(average: Average) -> bool:
    """Whether draws that fit no row could hold some weight, even if the pilot has none of them.

    Under a clipped loss they give Z up to exp(−rate · rows), so the whole Z must be well above it.
    """
    if not isinstance(average.tempering.loss, _Clipped):
        return False
    total_rate = average.tempering.row_rates(average.ensemble.size).sum()
    highest = max(own.log_normalizer for own in average.posteriors.values())
    return bool(highest + total_rate < _CLEAR_NATS)


def honest(first: Average) -> tuple[float, str, dict[float, float]]:
    """Lower the likelihood's rate if that predicts better, or if its preview is over-confident.

    Return the rate, the rule that gave it, and the cross-validated errors of those tried.
    """
    ensemble = first.ensemble
    influence = Influence.of(first)
    excess = influence.excess or 1.0
    rate = 1.0
    errors: dict[float, float] = {}
    is_calm = excess < _SLIGHT_EXCESS and influence.by_row.mean() < _FEW_PARAMETERS_PER_ROW
    engine, *others = ensemble.engines.values()
    searches = bool(others) or not (is_calm and engine.adapts_prior)
    if ensemble.leaves_out_groups:
        # Slopes that learn the groups by heart look calm. A group's own effect does not touch new
        # groups, and a lower rate would only blur what the rows say of known ones.
        searches = not has_group_effects(first)
    if searches:
        rate, errors = by_prediction(ensemble, first.tempering, first.settled_weights, first)
    if excess > influence.most_excess():
        steps = round(_STEPS_PER_HALVING * math.log2(excess))
        lowered = max(2 ** (-steps / _STEPS_PER_HALVING), min(1, lowest_rate(ensemble)))
        if lowered < rate:
            return lowered, "confidence", errors
    return rate, "auto" if rate < 1 else "kept", errors


def by_prediction(
    ensemble: Ensemble,
    tempering: Tempering,
    weighting: Weighting = EVIDENCE,
    known: Average | None = None,
) -> tuple[float, dict[float, float]]:
    """Return the rate for prediction, and the cross-validated error of each rate tried.

    The full rate stands unless a lower one beats it by more than a standard error, and by 2%. The
    preview of one rate may be `known`.
    """
    loss = tempering.loss
    split = ensemble.split
    top = likelihood_like_rate(ensemble, loss)
    # A count of errors does not fix the probabilities, so their score would be a matter of luck.
    floor = top if counts_errors(ensemble, loss) else lowest_rate(ensemble)
    # The outliers that a clipped loss ignores must not decide its rate.
    worst = float(loss.scale) ** 2 if isinstance(loss, _Clipped) else np.inf
    cheap = all(own.refits_cheaply(tempering) for own in ensemble.engines.values())
    has_folds = cheap and not split.grouped and split.count(split.weighed) >= 2 * _FOLDS

    def fitted(own: Tempering) -> Average:
        if known and own.rate == known.tempering.rate and own.weights is known.tempering.weights:
            return known.weighed_by(weighting)
        return preview(ensemble, own, weighting)

    case_weights = ensemble.case_weights(ensemble.rows)
    units = pd.factorize(ensemble.records)[0] if split.grouped else np.arange(ensemble.size)
    count = units.max() + 1

    def held_out(own: Tempering) -> np.ndarray:
        if not has_folds:
            return left_out_means(fitted(own))
        folds = ensemble.folds(_FOLDS)
        parts = []
        for fold in range(_FOLDS):
            others = replace(own, weights=1.0 * (folds != fold))
            parts.append(fitted(others).mean(take(ensemble.rows, folds == fold)))
        return np.concatenate(parts)[np.argsort(np.argsort(folds, kind="stable"))]

    def errors(rate: float) -> np.ndarray:
        own = tempering.at(rate)
        if ensemble.predicts_means:
            found = np.minimum(ensemble.outcome.squared_error(held_out(own), ensemble.y), worst)
        else:
            found = -left_out_log_densities(fitted(own))
        found = np.where(np.isfinite(found), found, np.nanmax(found, initial=0.0))
        return np.bincount(units, found * case_weights) / np.bincount(units)

    reference = errors(top)
    scores = {top: float(reference.mean())}
    # A normal's log score changes by half the share by which its squared error does.
    share, stride = _SAMPLED_FOLDS if ensemble.leaves_out_groups and not cheap else (WORTHWHILE, 1)
    worthwhile = share * (scores[top] if ensemble.predicts_means else 0.5)
    chosen = top
    for rate in (top / 2**step for step in range(stride, _HALVINGS + 1, stride)):
        if rate < floor or count < 2:
            break
        gain = reference - errors(rate)
        scores[rate] = scores[top] - float(gain.mean())
        noise = gain.std(ddof=1) / math.sqrt(count)
        if gain.mean() > max(noise, worthwhile) and scores[rate] < scores[chosen]:
            chosen = rate
        if gain.mean() < -noise:
            break
    return chosen, scores


def likelihood_like_rate(ensemble: Ensemble, loss: Loss | None) -> float:
    """Return the rate at which a loss weighs a row about as the likelihood does."""
    if loss is None:
        return 1.0
    if isinstance(loss, LogScore):
        return _power_of_two(loss.span)
    if ensemble.outcome.labels is not None:
        return _rate_for_labels(ensemble, loss)
    if isinstance(loss, _Clipped) and loss._chosen:
        return NATURAL_RATE
    risk = likelihood_guide(ensemble).risk(ensemble.rows, loss)
    return _power_of_two(0.5 / max(risk, _LEAST_RISK))


def _power_of_two(rate: float) -> float:
    """Round a rate so coarsely that the seed seldom changes it."""
    return float(2.0 ** round(math.log2(rate)))


def _rate_for_labels(ensemble: Ensemble, loss: Loss) -> float:
    """Match the loss to the likelihood of labels that are wrong as often as the draws are.

    There a wrong prediction costs the log odds more than a right one, which is nothing for coin
    flips. So the noisier the labels, the lower the rate of a loss that counts errors.
    """
    rows = some_rows(ensemble.rows)
    odds = label_odds(ensemble, preview(ensemble, Tempering(1.0)).risk(rows, ZeroOne()))
    count = max(ensemble.outcome.width, 2)
    chances = (1 + (odds - 1) * np.eye(count)) / (odds + count - 1)
    predictions = np.repeat(chances[:, None], count, axis=1)
    # With large coefficients, which cost little, the hinge loss counts errors too.
    scored = ZeroOne() if isinstance(loss, Hinge) else loss
    table = scored._of_draws(predictions if count > 2 else predictions[..., 1], np.arange(count))
    right = np.eye(count, dtype=bool)
    cost = table[~right].mean() - table[right].mean()
    if cost <= 0:
        return NATURAL_RATE
    rate = math.log(odds) / cost * (_BOUNDARY_SHARE if counts_errors(ensemble, loss) else 1.0)
    lowest = _CHANCE_NATS / math.sqrt(ensemble.size)
    return min(_power_of_two(max(rate, lowest)), NATURAL_RATE)


def rates_around(ensemble: Ensemble, rate: float, tried: Iterable[float]) -> list[float]:
    """Return the other rates for a path that no search has filled, first those below."""
    halved = [rate / 2**step for step in range(1, _HALVINGS + 2)]
    lower = [own for own in halved if own >= lowest_rate(ensemble)]
    return sorted({2 * rate, *lower, *tried} - {rate}, key=lambda other: (other > rate, -other))
