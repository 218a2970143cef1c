"""All classes go through the past, at each learning rate that comes into question."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.ensemble import Ensemble
from pacbayes_pymc.core.draws import Posterior, Sampling, Tempering
from pacbayes_pymc.core.protocols import Engine, for_each, naming
from pacbayes_pymc.core.series import Earlier, TooEarlyError
from pacbayes_pymc.core.weights import log_of, log_sum, normalise
from pacbayes_pymc.data import Outcome
from pacbayes_pymc.data.dependence.memory import Memory
from pacbayes_pymc.data.split import Split
from pacbayes_pymc.data.timeline import Timeline
from pacbayes_pymc.errors import PacBayesError, listing
from pacbayes_pymc.forecasting.course import Course, Forecasts
from pacbayes_pymc.forecasting.inputs import Inputs, density_obstacle
from pacbayes_pymc.forecasting.schedule import Schedule
from pacbayes_pymc.losses import _CLIPPED_AT, Loss, _Clipped
from pacbayes_pymc.tuning.rates import WORTHWHILE, likelihood_like_rate
from pacbayes_pymc.tuning.scale import scaled_to, size_for

# Each halving takes another pass through the past.
_HALVINGS = 2
# So many rows show how a series changes, and so many steps span the usual seasons.
_CHANGES = 2000
_SEASON = 24


@dataclass(frozen=True)
class Method:
    """How to forecast, as the user stated it.

    Attributes
    ----------
    loss, learned
        The loss to certify, and any that takes the likelihood's place.
    rate
        None leaves it to the backtest.
    weighting
        One of `backtest.SHARES`.
    """

    horizon: int
    loss: Loss
    learned: Loss | None
    rate: float | None
    weighting: str

    @property
    def widens(self) -> bool:
        """Whether intervals follow the backtest's errors. Under a stated rate they do not."""
        return self.rate is None or self.learned is not None


@dataclass(frozen=True, eq=False)
class _Fitted(Engine):
    posterior: Posterior

    def preview(self, tempering: Tempering) -> Posterior:
        return self.posterior

    sample = preview


@dataclass(eq=False)
class Rehearsal:
    """The classes' forecasts. All that it says of an origin follows from the rows before that.

    `first` holds the classes at the first origin, under the likelihood.
    """

    ensemble: Ensemble
    method: Method
    schedule: Schedule
    courses: dict[str, Course]
    first: dict[str, Earlier]
    _runs: dict[float, Forecasts] = field(default_factory=dict)

    @classmethod
    def of(
        cls, ensemble: Ensemble, method: Method, sampling: Sampling, earliest: int = 0
    ) -> "Rehearsal":
        """Begin at the first origin, from the `earliest` on, at which every class can learn."""
        timeline = timeline_of(ensemble)
        schedules = Schedule.candidates(timeline, method.horizon)
        ensemble.require_row_scores("No row can be forecast")
        series = for_each(ensemble.classes, lambda _, own: own.series(timeline.steps))
        for schedule in (own for own in schedules if own.first >= earliest):
            courses = {
                name: Course(
                    series[name],
                    Inputs.of(own.data, timeline),
                    ensemble.outcome,
                    schedule,
                    replace(sampling, seed=sampling.seed.child("backtest", name)),
                    is_comparable=not ensemble.split.holds_back,
                )
                for name, own in ensemble.classes.items()
            }
            try:
                first = for_each(
                    courses, lambda _, own: own.fitted(own.schedule.first, Tempering(1))
                )
                return cls(ensemble, method, schedule, courses, first)
            except TooEarlyError as error:
                refusal = f"The backtest cannot start, even from {schedule.first} steps. {error}"
        raise PacBayesError(refusal)

    def __post_init__(self) -> None:
        average = self._first_average()
        method = self.method
        self.loss = loss = scaled_to(average, method.loss)
        if isinstance(loss, _Clipped) and method.loss._needs_scale:
            self.loss = loss._near(self._scale(average, loss))
        energy = method.learned and scaled_to(average, method.learned)
        top = method.rate or likelihood_like_rate(average.ensemble, energy)
        self.tempering = Tempering(top, energy)

    def _scale(self, average: Average, loss: Loss) -> float:
        """Errors grow over the horizon as the first rows' changes do.

        Residuals beside latent states say little, so there the smallest changes stand in for them.
        """
        schedule, y = self.schedule, self.ensemble.first.data.rows.y
        size, horizon = size_for(average, loss), self.method.horizon
        rows = schedule.rows_between(0, schedule.first)[-_CHANGES:]
        backs = range(1, min(max(horizon, _SEASON), schedule.first // 2) + 1)
        sources = schedule.timeline.earlier(backs, False, rows)
        variances = pd.DataFrame(y[rows, None] - y[sources]).where(sources >= 0).var().dropna()
        if not variances.get(0):
            return size
        if any(own.series.has_states for own in self.courses.values()):
            size = max(size, _CLIPPED_AT * math.sqrt(variances.min()))
        return size * math.sqrt(max(variances[:horizon].mean() / variances[0], 1.0))

    def under(self, method: Method) -> "Rehearsal":
        """Return the same origins for another method, and the runs if it learns in the same way."""
        return replace(
            self, method=method, _runs=self._runs if method.learned == self.method.learned else {}
        )

    def _first_average(self) -> Average:
        """An estimator is judged by the rows that it has not been trained on."""
        ensemble = self.ensemble
        rows = self.schedule.rows_between(0, self.schedule.first)
        rows = rows[-math.ceil(len(rows) * ensemble.size / ensemble.split.size) :]
        members = {
            name: replace(ensemble.classes[name], rows=own.rows.take(rows), predictor=own.predictor)
            for name, own in self.first.items()
        }
        posteriors = {name: own.posterior for name, own in self.first.items()}
        engines = {name: _Fitted(own) for name, own in posteriors.items()}
        alone = Ensemble(
            members, ensemble.prior_weights, Split(np.arange(len(rows))), engines=engines
        )
        return Average(alone, Tempering(1.0), posteriors)

    @property
    def obstacle(self) -> str | None:
        """Say how some forecast may have known its future."""
        for name, own in self.courses.items():
            reason = own.inputs.leak(own.lags, own.series.histories) or own.series.obstacle
            if self.loss._reads_density:
                found = self.ensemble.classes[name]
                reason = reason or density_obstacle(found, own.series, found.data.rows)
            if reason:
                return f"no theorem covers class {name!r}, because {reason}"
        return None

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What the classes ask a certificate to take on trust."""
        courses, horizon = self.courses.values(), self.method.horizon
        found = [x for own in courses for x in own.series.assumptions]
        given = (own.inputs.taken_as_given(own.lags, own.series.histories) for own in courses)
        if horizon > 1 and (names := dict.fromkeys(x for own in given for x in own)):
            found.append(
                f"the values of {listing(names)} were known at each origin, up to {horizon} steps "
                "before their rows (the forecasts took them as given, and the guesses had none)"
            )
        return tuple(found)

    @cached_property
    def y(self) -> np.ndarray:
        """The response of each forecast's row."""
        return self.ensemble.first.data.rows.y[self.schedule.positions]

    def at(self, rate: float) -> Forecasts:
        """Return the forecasts at one rate, with the classes on a first axis."""
        if rate not in self._runs:
            tempering = self.tempering.at(rate)
            first = self.first if tempering.is_bayes else {}
            jobs = [
                partial(_run, name, own, tempering, first.get(name))
                for name, own in self.courses.items()
            ]
            runner = next(iter(self.courses.values())).sampling.runner
            runner.report(f"backtest at rate {rate:.3g}")
            self._runs[rate] = Forecasts(*map(np.array, zip(*runner.map(jobs), strict=True)))
        return self._runs[rate]

    def evidence(self, rate: float, which: slice | np.ndarray) -> np.ndarray:
        """Return classes × some forecasts of the weights by evidence."""
        prior = log_of(self.ensemble.prior_weights)[:, None]
        return normalise(prior + self.at(rate).log_normalizers[:, which])

    def rate_at(self, origin: int) -> tuple[float, dict[float, float]]:
        """Halve the rate while that has forecast better. Also return the error at each rate tried.

        A lower rate is tried only if errors have lasted, so that rows have counted for too much.
        """
        rate, scored = self.tempering.rate, self.schedule.scored_by(origin)
        if self.method.rate or not len(scored):
            return rate, {}
        errors = {rate: self._error(rate, scored)}
        for _ in range(_HALVINGS if self._errors_last(rate, scored) else 0):
            errors[rate / 2] = self._error(rate / 2, scored)
            scale = errors[rate] if self.ensemble.predicts_means else 0.5
            if not errors[rate / 2] < errors[rate] - WORTHWHILE * scale:
                break
            rate /= 2
        return rate, errors

    def _means(self, rate: float, which: np.ndarray) -> np.ndarray:
        return mixed(self.evidence(rate, which), self.at(rate).means[:, which])

    def _error(self, rate: float, which: np.ndarray) -> float:
        if not self.ensemble.predicts_means:
            scores = log_of(self.evidence(rate, which)) + self.at(rate).scores[:, which]
            return -float(log_sum(scores, axis=0).mean())
        loss = self.tempering.loss
        worst = float(loss.scale) if isinstance(loss, _Clipped) else None
        return robust_error(self.ensemble.outcome, self._means(rate, which), self.y[which], worst)

    def _errors_last(self, rate: float, scored: np.ndarray) -> bool:
        schedule = self.schedule
        which = scored[schedule.steps[scored] == 1]
        units = schedule.timeline.unit_codes[schedule.positions[which]]
        means = self._means(rate, which)
        return Memory.of(self.y[which], means, schedule.origins[which], units).is_clear


def timeline_of(ensemble: Ensemble) -> Timeline:
    """Return when the rows came about, of classes that are known to have that."""
    assert ensemble.split.timeline is not None
    return ensemble.split.timeline


def _run(name: str, course: Course, tempering: Tempering, first: Earlier | None) -> Forecasts:
    with naming(name):
        return course.run(tempering, first)


def robust_error(
    outcome: Outcome, means: np.ndarray, y: np.ndarray, worst: float | None = None
) -> float:
    """Return the mean squared error, with none counted beyond the responses' range or the `worst`.

    Before a level has occurred its forecast is the prior's, which under a log link may be anything.
    """
    return float(np.fmin(outcome.squared_error(means, y), (worst or np.ptp(y) or 1.0) ** 2).mean())


def mixed(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Average classes × rows of values. A class without weight may have undefined ones."""
    weights = weights.reshape(weights.shape + (1,) * (values.ndim - 2))
    return (weights * np.where(weights > 0, values, 0)).sum(axis=0)
