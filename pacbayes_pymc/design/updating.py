"""One step of the chain, in which the last posterior is the next prior.

The whole chain equals one posterior with a rate for each row, so no density is estimated.
"""

import math

import numpy as np

from pacbayes_pymc.averaging import rates
from pacbayes_pymc.averaging.average import Average, preview
from pacbayes_pymc.averaging.ensemble import Ensemble, take
from pacbayes_pymc.averaging.fitted import Settings
from pacbayes_pymc.averaging.scale import scaled_for_learning, scaled_for_likelihood
from pacbayes_pymc.core.certificate import PAC_BAYES_BOUNDS
from pacbayes_pymc.core.draws import Tempering
from pacbayes_pymc.core.protocols import energies
from pacbayes_pymc.losses import Loss

_FEWEST_ROWS = 1.5  # in effect; with fewer, a formula's posterior is its prior


def tempering_for(row_rates: np.ndarray, loss: Loss | None) -> Tempering:
    """Express a rate for each row as their mean and weights."""
    if np.ptp(row_rates) == 0:
        return Tempering(float(row_rates[0]), loss)
    return Tempering(float(row_rates.mean()), loss, row_rates / row_rates.mean())


def update(
    ensemble: Ensemble,
    old_rates: np.ndarray,
    from_loss: bool,
    rate: float | str,
    settings: Settings,
) -> tuple[np.ndarray, Loss, dict[str, float]]:
    """Return every row's rate, the loss with its scale, and the new batch's objective.

    The rows that `old_rates` does not reach are the new batch.
    """
    loss, n = settings.loss, ensemble.size
    if loss._needs_scale:
        loss = (scaled_for_learning if from_loss else scaled_for_likelihood)(ensemble, loss)
    energy, size = loss if from_loss else None, n - len(old_rates)
    if rate == "auto":
        rate = rates.by_prediction(ensemble, Tempering(1.0, energy), settings.seed)[0]
    if not isinstance(rate, str):
        old_rates = np.full(len(old_rates), rate)
    batch = take(ensemble.rows, slice(n - size, n))

    def at(batch_rate: float) -> Average:
        return preview(
            ensemble, tempering_for(np.append(old_rates, np.full(size, batch_rate)), energy)
        )

    informed = old_rates.sum() >= _FEWEST_ROWS
    before = at(0.0).log_normalizer if informed else 0.0

    def objective(batch_rate: float) -> dict[str, float]:
        average = at(batch_rate)
        mean_energy = sum(
            s.weights @ energies(s.predictor, s.theta, batch[s.name], energy).sum(axis=1)
            for s in average.shares
        )
        kl = (
            max(0.0, before - average.log_normalizer - batch_rate * mean_energy)
            if batch_rate
            else 0.0
        )
        risk, bound = (
            average.risk(batch, loss),
            PAC_BAYES_BOUNDS[settings.bound if size > 1 else "kl"],
        )
        return {
            "learning_rate": batch_rate,
            "empirical_risk": risk,
            "kl": kl,
            "objective": bound(risk, kl, size, settings.delta),
        }

    if isinstance(rate, str):
        natural = rates.natural_rate(from_loss)
        grid = [natural * 2.0**step for step in (0, 1, -1, -2, -3)]
        grid = [r for r in grid if informed or r * size >= _FEWEST_ROWS] + [0.0] * bool(informed)
        # A small batch may leave every bound at 1. The unclipped form still tells them apart.
        best = min(
            map(objective, grid),
            key=lambda o: (
                o["objective"],
                o["empirical_risk"] + math.sqrt((o["kl"] + 5) / (2 * size)),
            ),
        )
    else:
        best = objective(rate)
    return np.append(old_rates, np.full(size, best["learning_rate"])), loss, best
