"""The chain of updates, in which the last posterior is the next prior, and the fit at its end.

The whole chain equals one posterior with a rate for each row, so no density is estimated.
"""

import math
from dataclasses import replace

import numpy as np

from pacbayes_pymc.averaging.average import Average, preview
from pacbayes_pymc.averaging.ensemble import ByClass, Ensemble, any_of, take
from pacbayes_pymc.certificates.certificate import PAC_BAYES_BOUNDS
from pacbayes_pymc.core.draws import Sampling, Tempering
from pacbayes_pymc.core.predictor import energies
from pacbayes_pymc.design.setup import Setup
from pacbayes_pymc.design.state import State
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.fitting.options import Options
from pacbayes_pymc.fitting.stages import Given, run
from pacbayes_pymc.losses import Loss
from pacbayes_pymc.results.result import Fit
from pacbayes_pymc.tuning import rates
from pacbayes_pymc.tuning.scale import scaled_on_previews

# In effect. With fewer, a formula's posterior is its prior.
_FEWEST_ROWS = 1.5
# The rates tried for a batch, as powers of two times the natural one. Ties go to the first.
_POWERS = (0, 1, -1, -2, -3)
# About what a bound pays for its confidence, in the formula that breaks ties.
_CONFIDENCE_NATS = 5


def _tempering_for(row_rates: np.ndarray, loss: Loss | None) -> Tempering:
    """Express a rate for each row as their mean and weights."""
    if np.ptp(row_rates) == 0:
        return Tempering(float(row_rates[0]), loss)
    return Tempering(float(row_rates.mean()), loss, row_rates / row_rates.mean())


def _rates_to_try(from_loss: bool, has_learned: bool, size: int) -> list[float]:
    """Once there is a posterior, leaving the batch out is one choice."""
    grid = [rates.natural_rate(from_loss) * 2.0**power for power in _POWERS]
    return [*grid, 0.0] if has_learned else [rate for rate in grid if rate * size >= _FEWEST_ROWS]


def _objective(
    average: Average, batch: ByClass, rate: float, before: float, loss: Loss, options: Options
) -> dict[str, float]:
    """Return the batch's risk, its KL from the posterior whose ln Z was `before`, and the bound."""
    size, energy = len(any_of(batch)), average.tempering.loss
    mean_energy = sum(
        s.weights @ energies(s.predictor, s.theta, batch[s.name], energy).sum(axis=1)
        for s in average.shares
    )
    kl = max(0.0, before - average.log_normalizer - rate * mean_energy) if rate else 0.0
    risk = average.risk(batch, loss)
    bound = PAC_BAYES_BOUNDS[options.bound if size > 1 else "kl"](risk, kl, size, options.delta)
    return {"learning_rate": rate, "empirical_risk": risk, "kl": kl, "objective": bound}


def update(
    ensemble: Ensemble, old_rates: np.ndarray, options: Options
) -> tuple[np.ndarray, Loss, dict[str, float]]:
    """Return every row's rate, the loss with its scale, and the new batch's objective.

    The rows that `old_rates` does not reach are the new batch.
    """
    loss = options.loss_for(ensemble)
    if loss._needs_scale:
        loss = scaled_on_previews(ensemble, loss, options.from_loss)
    energy = loss if options.from_loss else None
    rate = options.rate
    if rate == "auto":
        rate = rates.by_prediction(ensemble, Tempering(1.0, energy))[0]
    if not isinstance(rate, str):
        old_rates = np.full(len(old_rates), rate)
    size = ensemble.size - len(old_rates)
    batch = take(ensemble.rows, slice(len(old_rates), ensemble.size))

    def at(rate: float) -> Average:
        return preview(ensemble, _tempering_for(np.append(old_rates, np.full(size, rate)), energy))

    def rank(found: dict[str, float]) -> tuple[float, float]:
        """A small batch may leave every bound at 1. The unclipped form still tells them apart."""
        gap = math.sqrt((found["kl"] + _CONFIDENCE_NATS) / (2 * size))
        return found["objective"], found["empirical_risk"] + gap

    has_learned = old_rates.sum() >= _FEWEST_ROWS
    before = at(0.0).log_normalizer if has_learned else 0.0
    grid = _rates_to_try(options.from_loss, has_learned, size) if isinstance(rate, str) else [rate]
    best = min((_objective(at(own), batch, own, before, loss, options) for own in grid), key=rank)
    return np.append(old_rates, np.full(size, best["learning_rate"])), loss, best


class _ChosenRows(Given):
    """Rows that a design has chosen, each with the rate of its batch."""

    withheld = (
        "the rows were chosen and not drawn at random, so the objective bounds nothing. "
        "fit.certify(fresh_random_rows) gives a certificate"
    )

    def __init__(self, setup: Setup, tempering: Tempering, rows: int) -> None:
        self.stream = "fit", rows
        self.candidates = None if setup.pool is None else setup.pool.columns
        self._reopened = setup.reopened
        self._tempering = tempering

    def tempering(self, ensemble: Ensemble) -> Tempering:
        return self._tempering

    def started(self, ensemble: Ensemble, sampling: Sampling) -> Ensemble:
        return replace(ensemble, reopened=self._reopened).sampled_by(sampling)


def fit_of(setup: Setup, state: State) -> Fit:
    """Draw from the posterior at the end of the chain."""
    if state.measured is None or state.loss is None:
        raise PacBayesError(
            "There is no fit yet. Tell the design some rows whose responses differ."
        )
    options = replace(
        setup.options,
        loss=state.loss,
        prior=None,  # the classes have it already
        class_weights=setup.weights,
        sampling=setup.sampling,
        progressbar=False,
    )
    tempering = _tempering_for(state.rates, state.loss if options.from_loss else None)
    data = state.measured.for_user(state.levels, setup.ordered)
    return run(setup.named, data, options, _ChosenRows(setup, tempering, len(state.measured)))
