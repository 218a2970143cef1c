"""Choosing the learning rate, by the bound or by cross-validation."""

import math
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.average import Average, Ensemble, take
from pacbayes_pymc.averaging.scale import NATURAL_RATE, likelihood_guide, some_rows
from pacbayes_pymc.core.certificate import Certificate
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.protocols import Candidate, Draws, Tempering
from pacbayes_pymc.core.weights import log_sum, normalise
from pacbayes_pymc.data import blocks
from pacbayes_pymc.losses import BoundedLog, Brier, Hinge, Loss, ZeroOne, _Clipped

Objective = Callable[[Average], Certificate]
_FOLDS = 5
# A smaller gain does not justify the wider posterior, however regular it is from row to row.
_WORTHWHILE = 0.02
_HIGHEST_RATE = 64.0
# By chance a useless term saves about √n errors, which at this rate times √n is weak evidence.
_CHANCE_NATS = 3.0
# The rows that a small change relabels lie at the boundary, and are noisier than the average row.
_BOUNDARY_SHARE = 2 / 3


def lowest_rate(ensemble: Ensemble) -> float:
    """Return the lowest rate worth trying: that of about four rows in all."""
    return 4 / len(ensemble.first.rows)


def by_bound(
    ensemble: Ensemble, tempering: Tempering, objective: Objective
) -> tuple[float, dict[float, Certificate]]:
    """Return the rate with the lowest bound, and the objective at each rate tried.

    There can be several local minima, so the way down is walked to its end. The way up ends at
    twice the best rate, since the KL grows without limit there.
    """
    start = 1.0 if tempering.loss is None else NATURAL_RATE
    floor = max(lowest_rate(ensemble), 0.25 / math.sqrt(len(ensemble.first.rows)))
    tried: dict[float, Certificate] = {}
    lost: dict[float, bool] = {}

    def visit(step: int) -> None:
        rate = start * 2 ** (step / 2)
        average = ensemble.preview(tempering.at(rate))
        tried[rate], lost[rate] = objective(average), _may_stray(average)

    def best() -> float:
        # Vacuous bounds tie at 1; the fit is then the best guide that is left.
        return min(
            tried,
            key=lambda r: (lost[r], min(tried[r].risk_bound, 0.9999), abs(math.log(r / start))),
        )

    step = 0
    while step == 0 or start * 2 ** (step / 2) >= floor:
        visit(step)
        step -= 1 if start * 2 ** (step / 2) > best() / 3 else 2
    step = 1
    while (rate := start * 2 ** (step / 2)) <= _HIGHEST_RATE and (
        rate < 2.1 * best() or lost[best()]
    ):
        visit(step)
        step += 1
    return best(), tried


def _may_stray(average: Average) -> bool:
    """Whether draws that fit no row could hold some weight, even if the pilot has none of them.

    Under a clipped loss they give Z up to exp(−rate · rows), so the whole Z must be well above it.
    """
    tempering, ensemble = average.tempering, average.ensemble
    if not isinstance(tempering.loss, _Clipped):
        return False
    rows = len(ensemble.first.rows) if tempering.weights is None else tempering.weights.sum()
    log_normalizers = np.array([own.log_normalizer for own in average.posteriors.values()])
    return bool(log_normalizers.max() + tempering.rate * rows < 8)


def by_prediction(
    ensemble: Ensemble, tempering: Tempering, seed: Seed
) -> tuple[float, dict[float, float]]:
    """Return the rate for prediction, and the cross-validated error of each rate tried.

    The full rate stands unless a lower one beats it by more than a standard error, and by 2%.
    """
    top = 1.0 if tempering.loss is None else _likelihood_like_rate(ensemble, tempering.loss)
    n = len(ensemble.first.rows)
    # A count of errors does not fix the probabilities, so their score would be a matter of luck.
    floor = top if counts_errors(ensemble, tempering.loss) else lowest_rate(ensemble)
    # The outliers that a clipped loss ignores must not decide its rate.
    worst = float(tempering.loss.scale) ** 2 if isinstance(tempering.loss, _Clipped) else np.inf
    if all(c.refits(tempering) for c in ensemble.candidates.values()) and n >= 2 * _FOLDS:
        held_out = _by_folds(ensemble, seed.rng("folds").permutation(n) % _FOLDS)
    else:
        held_out = _by_leaving_one_out(ensemble)

    def errors(rate: float) -> np.ndarray:
        found = ensemble.outcome.squared_error(held_out(tempering.at(rate)), ensemble.first.rows.y)
        found = np.minimum(found, worst)
        return np.where(np.isfinite(found), found, np.nanmax(found, initial=0.0))

    reference = errors(top)
    scores, chosen = {top: float(reference.mean())}, top
    for rate in (top / 2**step for step in range(1, 5)):
        if rate < floor:
            break
        gain = reference - errors(rate)
        scores[rate] = scores[top] - float(gain.mean())
        noise = gain.std(ddof=1) / math.sqrt(n)
        if gain.mean() > max(noise, _WORTHWHILE * scores[top]) and scores[rate] < scores[chosen]:
            chosen = rate
        if gain.mean() < -noise:
            break
    return chosen, scores


def counts_errors(ensemble: Ensemble, loss: Loss | None) -> bool:
    """Whether this is a loss on labels that may jump where the predicted label changes."""
    labelled = ensemble.outcome.labels is not None
    return labelled and loss is not None and not isinstance(loss, Brier | BoundedLog)


def _likelihood_like_rate(ensemble: Ensemble, loss: Loss) -> float:
    """Return the rate at which a loss weighs a row about as the likelihood does."""
    if ensemble.outcome.labels is not None:
        return _rate_for_labels(ensemble, loss)
    if isinstance(loss, _Clipped) and loss._chosen:
        return NATURAL_RATE
    risk = likelihood_guide(ensemble).risk(ensemble.rows, loss)
    return _power_of_two(0.5 / max(risk, 1e-6))


def _power_of_two(rate: float) -> float:
    """Round a rate so coarsely that the seed seldom changes it."""
    return float(2.0 ** round(math.log2(rate)))


def label_odds(ensemble: Ensemble, error_rate: float) -> float:
    """Return the odds of the predicted label against any one other, kept finite and above 1."""
    rivals = max(ensemble.outcome.width, 2) - 1
    error_rate = max(error_rate, 1e-3)
    return max(rivals * (1 - error_rate) / error_rate, 1.01)


def _rate_for_labels(ensemble: Ensemble, loss: Loss) -> float:
    """Match the loss to the likelihood of labels that are wrong as often as the draws are.

    There a wrong prediction costs the log odds more than a right one, which is nothing for coin
    flips. So the noisier the labels, the lower the rate of a loss that counts errors.
    """
    error_rate = ensemble.preview(Tempering(1.0)).risk(some_rows(ensemble.rows, 4000), ZeroOne())
    odds = label_odds(ensemble, error_rate)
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
    lowest = _CHANCE_NATS / math.sqrt(len(ensemble.first.rows))
    return min(_power_of_two(max(rate, lowest)), NATURAL_RATE)


def _by_folds(ensemble: Ensemble, folds: np.ndarray) -> Callable[[Tempering], np.ndarray]:
    kept = [(folds != fold).astype(float) for fold in range(_FOLDS)]

    def held_out(tempering: Tempering) -> np.ndarray:
        own = 1.0 if tempering.weights is None else tempering.weights
        parts = [
            ensemble.preview(Tempering(tempering.rate, tempering.loss, own * weights)).mean(
                take(ensemble.rows, weights == 0)
            )
            for weights in kept
        ]
        return np.concatenate(parts)[np.argsort(np.argsort(folds, kind="stable"))]

    return held_out


def _by_leaving_one_out(ensemble: Ensemble) -> Callable[[Tempering], np.ndarray]:
    def held_out(tempering: Tempering) -> np.ndarray:
        average = ensemble.preview(tempering)
        log_weights, means = [], []
        for (name, posterior), weight in zip(
            average.posteriors.items(), average.weights, strict=True
        ):
            log_gain, mean = _without_each_row(
                ensemble.candidates[name], posterior.draws, tempering
            )
            with np.errstate(divide="ignore"):
                log_weights.append(np.log(weight) + log_gain)
            means.append(mean)
        return np.einsum("kn,kn...->n...", normalise(np.array(log_weights)), np.array(means))

    return held_out


def _without_each_row(
    candidate: Candidate, draws: Draws, tempering: Tempering
) -> tuple[np.ndarray, np.ndarray]:
    """Return the change in ln Z and the mean prediction, when each row in turn is left out."""
    rows, gains, means = candidate.rows, [], []
    theta, weights = draws.theta[draws.weights > 0], draws.weights[draws.weights > 0]
    rates = tempering.rate * (
        np.ones(len(rows)) if tempering.weights is None else tempering.weights
    )
    for part in blocks(len(rows), len(theta) * candidate.outcome.width):
        block = rows.take(part)
        energies = np.nan_to_num(candidate.energies(theta, block, tempering.loss), posinf=1e300)
        log_ratios = np.log(weights)[:, None] + rates[part] * energies
        gains.append(log_sum(log_ratios, axis=0))
        # Truncated importance sampling: no draw may carry more than 1/√draws of the weight.
        ratios = normalise(np.minimum(log_ratios, gains[-1] - math.log(len(theta)) / 2))
        means.append(np.einsum("jn,jn...->n...", ratios, candidate.predict(theta, block)))
    return np.concatenate(gains), np.concatenate(means)


def rates_around(ensemble: Ensemble, rate: float, tried: Iterable[float]) -> list[float]:
    """Return the rates for a path that no search has filled, downwards from the one in use."""
    lower = [rate / 2**step for step in range(1, 6) if rate / 2**step >= lowest_rate(ensemble)]
    return sorted({rate, 2 * rate, *lower, *tried}, key=lambda other: (other > rate, -other))


def path_table(points: dict[float, Certificate], errors: dict[float, float]) -> pd.DataFrame:
    """Lay out risk, KL and bound by rate."""
    table = pd.DataFrame(
        [(rate, c.empirical_risk, c.kl, c.risk_bound) for rate, c in sorted(points.items())],
        columns=["learning_rate", "empirical_risk", "kl", "risk_bound"],
    )
    return table.assign(cv_error=table["learning_rate"].map(errors)) if errors else table
