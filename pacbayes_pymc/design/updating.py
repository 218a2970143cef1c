"""The chain of updates, in which the last posterior is the next prior, and the fit at its end.

The whole chain equals one posterior with a rate for each row, so no density is estimated.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pacbayes_pymc.averaging.average import Average, preview
from pacbayes_pymc.averaging.ensemble import Ensemble, take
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


@dataclass(frozen=True, eq=False)
class _Step:
    """The rows that `old_rates` does not reach are the new batch. `energy` is what is tempered."""

    ensemble: Ensemble
    old_rates: np.ndarray
    energy: Loss | None
    loss: Loss
    options: Options

    @property
    def size(self) -> int:
        return self.ensemble.size - len(self.old_rates)

    @property
    def has_learned(self) -> bool:
        """Whether the earlier rows have moved the prior."""
        return bool(self.old_rates.sum() >= _FEWEST_ROWS)

    def row_rates(self, rate: float) -> np.ndarray:
        return np.append(self.old_rates, np.full(self.size, rate))

    def _at(self, rate: float) -> Average:
        return preview(self.ensemble, _tempering_for(self.row_rates(rate), self.energy))

    @cached_property
    def _log_normalizer_before(self) -> float:
        return self._at(0.0).log_normalizer if self.has_learned else 0.0

    def objective(self, rate: float) -> dict[str, float]:
        """Return the batch's risk, its KL from the last posterior, and the bound's formula."""
        before = self._log_normalizer_before
        average = self._at(rate)
        batch = take(self.ensemble.rows, slice(len(self.old_rates), self.ensemble.size))
        mean_energy = sum(
            s.weights @ energies(s.predictor, s.theta, batch[s.name], self.energy).sum(axis=1)
            for s in average.shares
        )
        kl = max(0.0, before - average.log_normalizer - rate * mean_energy) if rate else 0.0
        risk = average.risk(batch, self.loss)
        bound = PAC_BAYES_BOUNDS[self.options.bound if self.size > 1 else "kl"]
        return {
            "learning_rate": rate,
            "empirical_risk": risk,
            "kl": kl,
            "objective": bound(risk, kl, self.size, self.options.delta),
        }

    def lowest_objective(self) -> dict[str, float]:
        """Try several rates. Once there is a posterior, leaving the batch out is one choice."""
        natural = rates.natural_rate(self.energy is not None)
        grid = [natural * 2.0**power for power in _POWERS]
        if self.has_learned:
            grid.append(0.0)
        else:
            grid = [rate for rate in grid if rate * self.size >= _FEWEST_ROWS]
        return min(map(self.objective, grid), key=self._rank)

    def _rank(self, found: dict[str, float]) -> tuple[float, float]:
        """A small batch may leave every bound at 1. The unclipped form still tells them apart."""
        gap = math.sqrt((found["kl"] + _CONFIDENCE_NATS) / (2 * self.size))
        return found["objective"], found["empirical_risk"] + gap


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
    if isinstance(rate, str):
        step = _Step(ensemble, old_rates, energy, loss, options)
        best = step.lowest_objective()
    else:
        step = _Step(ensemble, np.full(len(old_rates), rate), energy, loss, options)
        best = step.objective(rate)
    return step.row_rates(best["learning_rate"]), loss, best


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
