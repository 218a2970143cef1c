"""The forecasts that a method would have made. Each rests on the rows before its origin alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy

from pacbayes_pymc.averaging.average import EVIDENCE, Average, Weighting
from pacbayes_pymc.averaging.ensemble import Ensemble
from pacbayes_pymc.averaging.stacking import STACKING, stacking_weights
from pacbayes_pymc.core.weights import log_of, log_sum, normalise
from pacbayes_pymc.data import blocks
from pacbayes_pymc.data.dependence.memory import Memory
from pacbayes_pymc.forecasting.course import Forecasts
from pacbayes_pymc.forecasting.guesses import guesses
from pacbayes_pymc.forecasting.rehearsal import Method, Rehearsal, mixed, timeline_of
from pacbayes_pymc.forecasting.widths import Spreads, Widths
from pacbayes_pymc.losses import Loss

HEDGED = "backtest"
# By the name of a weighting, the share of the weight that stacking on the backtest hands out. The
# evidence clings to a class that once fitted, and stacking follows chance; each hedges the other.
SHARES = {EVIDENCE.name: 0.0, HEDGED: 0.5, STACKING.name: 1.0}
PROB = 0.9
# So many forecasts settle the stacking weights.
_MOST_STACKED = 3000

# From classes × forecasts of weights by evidence, and of earlier scores, to the weights to use.
Weigh = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Backtest:
    """Arrays with an entry for each forecast, and the choices for the origin after the last row.

    Attributes
    ----------
    method
        How it was made.
    loss
        The method's loss, with the size that the rows before the first origin gave it.
    obstacle, assumptions
        What a certificate has to know of the classes.
    origins, steps, positions
        As in a `Schedule`. The rows' labels are the `index`.
    scores
        The responses' log densities; NaN if the draws have none.
    spreads, ends
        For a response of one number: its distribution, and 2 × forecasts of the intervals' ends.
    errors
        By rate, what the last choice of it found.
    stack
        The classes' weights by stacking.
    """

    method: Method
    loss: Loss
    obstacle: str | None
    assumptions: tuple[str, ...]
    origins: np.ndarray
    steps: np.ndarray
    positions: np.ndarray
    index: pd.Index
    y: np.ndarray
    means: np.ndarray
    volatility: np.ndarray
    scores: np.ndarray
    spreads: Spreads | None
    ends: np.ndarray | None
    rate: float
    errors: dict[float, float]
    stack: np.ndarray

    @classmethod
    def of(cls, rehearsal: Rehearsal, prob: float = PROB, weigh: Weigh | None = None) -> "Backtest":
        """Mix the classes' forecasts, by the method's weighting unless there is another."""
        schedule, ensemble, method = rehearsal.schedule, rehearsal.ensemble, rehearsal.method
        prior, share = ensemble.prior_weights, SHARES[method.weighting]
        weigh = weigh or partial(_hedged, share, prior)
        reviews = [_Review.at(own, rehearsal, weigh) for own in schedule.reviews]
        points = map(np.concatenate, zip(*(own.points() for own in reviews), strict=True))
        rate, errors = rehearsal.rate_at(schedule.timeline.count)
        scores = _scores(rehearsal.at(rate), np.arange(len(rehearsal.y)), rehearsal.y)
        stack = stacking_weights(scores, prior) if share else prior
        index = ensemble.first.data.rows.index[schedule.positions]
        rows = schedule.origins, schedule.steps, schedule.positions, index, rehearsal.y
        found: Any = *points, *_intervals(reviews, rehearsal, prob), rate, errors, stack
        return cls(method, rehearsal.loss, rehearsal.obstacle, rehearsal.assumptions, *rows, *found)

    def guesses(self, ensemble: Ensemble) -> dict[str, np.ndarray]:
        """Return what guessing would have said in the place of each forecast."""
        y = ensemble.first.data.rows.y
        return guesses(timeline_of(ensemble), y, ensemble.outcome, self.positions, self.origins)

    def memory(self, ensemble: Ensemble) -> Memory:
        """Return how the errors one step ahead last."""
        near = self.steps == 1
        units = timeline_of(ensemble).unit_codes[self.positions[near]]
        return Memory.of(self.y[near], self.means[near], self.origins[near], units)

    def stretches(self, ensemble: Ensemble) -> np.ndarray:
        """Number for each forecast a stretch of time, whose errors are all but independent."""
        steps = self.origins + self.steps - 1 - self.origins[0]
        length = max(self.method.horizon, self.memory(ensemble).stretch(steps.max() + 1))
        return steps // max(1, min(length, steps.max() // 2))

    def widths(self, prob: float) -> Widths:
        """Return how wide the intervals of forecasts from the last row are to be."""
        if self.spreads is None or not self.method.widens:
            return Widths.none(prob)
        return Widths.of(self.spreads, self.y, self.steps, np.arange(len(self.y)), prob)

    @property
    def weighting(self) -> Weighting:
        """The rule for the final draws."""
        name = self.method.weighting
        return _Hedged(self.stack, name) if SHARES[name] else EVIDENCE


class _Review(NamedTuple):
    """Some forecasts that are made `now`, under the choices that those `scored` before suggest."""

    origin: int
    now: slice
    scored: np.ndarray
    found: Forecasts
    weights: np.ndarray

    @classmethod
    def at(cls, origins: np.ndarray, rehearsal: Rehearsal, weigh: Weigh) -> "_Review":
        origin, now = int(origins[0]), rehearsal.schedule.made_at(origins)
        scored = rehearsal.schedule.scored_by(origin)
        rate = rehearsal.rate_at(origin)[0]
        found = rehearsal.at(rate)
        weights = weigh(rehearsal.evidence(rate, now), _scores(found, scored, rehearsal.y))
        return cls(origin, now, scored, Forecasts(*(own[:, now] for own in found)), weights)

    def points(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the mixture's means, volatility and scores."""
        found, weights = self.found, self.weights
        means = mixed(weights, found.means)
        variances = mixed(weights, found.variances + np.square(found.means - means))
        volatility = variances if variances.ndim == 1 else variances.sum(axis=1) / 2
        return means, volatility, log_sum(log_of(weights) + found.scores, axis=0)


def _intervals(
    reviews: list[_Review], rehearsal: Rehearsal, prob: float
) -> tuple[Spreads | None, np.ndarray | None]:
    """Each review's widths follow from the spreads that the earlier ones have filled in."""
    schedule, y, ensemble = rehearsal.schedule, rehearsal.y, rehearsal.ensemble
    if not reviews[0].found.quantiles.size:
        return None, None
    table, ends = np.empty((len(Spreads._fields), len(y))), np.empty((2, len(y)))
    spreads = Spreads(*table)
    stated = (own.predictor.trials(own.data.rows) for own in ensemble.classes.values())
    trials = next((own[schedule.positions] for own in stated if own is not None), None)
    for origin, now, scored, found, weights in reviews:
        widths = Widths.none(prob)
        if rehearsal.method.widens:
            widths = Widths.of(spreads, y, schedule.steps, scored, prob)
        known = ensemble.first.data.rows.y[schedule.rows_between(0, origin)]
        for part in blocks(weights.shape[1], found.quantiles[:, 0].size):
            own = slice(now.start + part.start, now.start + part.stop)
            responses = np.hstack(list(found.quantiles[:, part])).T
            shares = np.repeat(weights[:, part], found.quantiles.shape[2], axis=0)
            table[:, own] = Spreads.of(responses, shares, y[own])
            steps, whole = schedule.steps[own], ensemble.outcome.discrete
            most = None if trials is None else trials[own]
            ends[:, own] = widths.ends(responses, shares, steps, known, whole, most)
    return spreads, ends


@dataclass(frozen=True, eq=False)
class _Hedged(Weighting):
    stack: np.ndarray
    name: str

    def log_weights(self, average: Average) -> np.ndarray:
        share = SHARES[self.name]
        evidence = normalise(EVIDENCE.log_weights(average)) if share < 1 else 0.0
        return log_of((1 - share) * evidence + share * self.stack)


def _hedged(
    share: float, prior: np.ndarray, evidence: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    if not share or len(prior) == 1:
        return evidence
    stack = stacking_weights(scores, prior) if scores.size else prior
    return (1 - share) * evidence + share * stack[:, None]


def _scores(found: Forecasts, scored: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return classes × some forecasts of scores. A normal stands in for a lacking density."""
    which = scored[:: len(scored) // _MOST_STACKED + 1]
    scores = found.scores[:, which]
    if not (scores.size and np.isnan(scores).all()):
        return scores
    spreads = found.quantiles[:, which].std(axis=2)
    return scipy.stats.norm.logpdf(y[which], found.means[:, which], spreads)
