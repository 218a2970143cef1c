"""The forecasts that a method would have made. Each rests on the rows before its origin alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import scipy

from pacbayes_pymc.averaging.average import EVIDENCE, Average, Weighting
from pacbayes_pymc.averaging.stacking import STACKING, stacking_weights
from pacbayes_pymc.core.weights import log_of, log_sum, normalise
from pacbayes_pymc.data import Outcome, blocks
from pacbayes_pymc.forecasting.course import Forecasts
from pacbayes_pymc.forecasting.rehearsal import Method, Rehearsal, mixed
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
    obstacle, assumptions
        What a certificate has to know of the classes.
    """

    method: Method
    loss: Loss
    origins: np.ndarray
    steps: np.ndarray
    positions: np.ndarray
    index: pd.Index
    y: np.ndarray
    means: np.ndarray
    scores: np.ndarray
    spreads: Spreads | None
    ends: np.ndarray | None
    rate: float
    errors: dict[float, float]
    stack: np.ndarray
    obstacle: str | None
    assumptions: tuple[str, ...]

    @classmethod
    def of(
        cls, rehearsal: Rehearsal, method: Method, prob: float = PROB, weigh: Weigh | None = None
    ) -> "Backtest":
        """Mix the classes' forecasts, by the method's weighting unless there is another."""
        schedule, y, ensemble = rehearsal.schedule, rehearsal.y, rehearsal.ensemble
        prior = ensemble.prior_weights
        weigh = weigh or partial(_hedged, SHARES[method.weighting], prior)
        top = rehearsal.at(rehearsal.tempering.rate)
        means, scores = np.empty(top.means.shape[1:]), np.empty(len(y))
        spreads = Spreads(*np.empty((4, len(y)))) if top.quantiles.size else None
        ends = np.empty((2, len(y))) if spreads else None
        for origins in schedule.reviews:
            now, scored = schedule.made_at(origins), schedule.scored_by(origins[0])
            rate = rehearsal.rate_at(origins[0])[0]
            found = rehearsal.at(rate)
            earlier = _scores(found, scored, y, ensemble.outcome)
            weights = weigh(rehearsal.evidence(rate, now), earlier)
            means[now] = mixed(weights, found.means[:, now])
            scores[now] = log_sum(log_of(weights) + found.scores[:, now], axis=0)
            if spreads is None or ends is None:
                continue
            widths = Widths.of(
                spreads, y, schedule.steps, scored[: len(scored) * method.widens], prob
            )
            for part in blocks(now.stop - now.start, found.quantiles[:, 0].size):
                own = slice(now.start + part.start, now.start + part.stop)
                responses = np.hstack(list(found.quantiles[:, own])).T
                shares = np.repeat(weights[:, part], found.quantiles.shape[2], axis=0)
                for whole, values in zip(
                    spreads, Spreads.of(responses, shares, y[own]), strict=True
                ):
                    whole[own] = values
                known = ensemble.first.data.rows.y[schedule.rows_between(0, origins[0])]
                is_whole = ensemble.outcome.discrete
                ends[:, own] = widths.ends(responses, shares, schedule.steps[own], known, is_whole)
        rate, errors = rehearsal.rate_at(schedule.timeline.count)
        latest = _scores(rehearsal.at(rate), np.arange(len(y)), y, ensemble.outcome)
        stack = stacking_weights(latest, prior) if SHARES[method.weighting] else prior
        index = ensemble.first.data.rows.index[schedule.positions]
        rows = schedule.origins, schedule.steps, schedule.positions, index, y
        last = rate, errors, stack, rehearsal.obstacle, rehearsal.assumptions
        return cls(method, rehearsal.loss, *rows, means, scores, spreads, ends, *last)

    def widths(self, prob: float) -> Widths:
        """Return how wide the intervals of forecasts from the last row are to be."""
        every = np.arange(len(self.y) * (self.method.widens and self.spreads is not None))
        return Widths.of(self.spreads, self.y, self.steps, every, prob)

    @property
    def weighting(self) -> Weighting:
        """The rule for the final draws."""
        name = self.method.weighting
        return _Hedged(self.stack, name) if SHARES[name] else EVIDENCE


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


def _scores(found: Forecasts, scored: np.ndarray, y: np.ndarray, outcome: Outcome) -> np.ndarray:
    """Return classes × some forecasts of scores. A normal stands in for a lacking density."""
    which = scored[:: len(scored) // _MOST_STACKED + 1]
    scores = found.scores[:, which]
    if not (scores.size and np.isnan(scores).all()):
        return scores
    spreads = found.quantiles[:, which].std(axis=2)
    return scipy.stats.norm.logpdf(y[which], found.means[:, which], spreads)
