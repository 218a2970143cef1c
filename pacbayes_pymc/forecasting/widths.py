"""Intervals that are as wide, step by step, as earlier forecasts' errors ask."""

import math
from typing import NamedTuple

import numpy as np

# Neighbouring steps pool their errors until there are so many. Fewer than the last tell nothing.
_ERRORS_PER_BIN = 50
_FEWEST_ERRORS = 10
# A count that was 0 in every simulation could have been 1 in the next.
_LEAST_SPREAD = 0.1


class Spreads(NamedTuple):
    """For each forecast, a new response's distribution, as in a `Calibration`."""

    mean: np.ndarray
    spread: np.ndarray
    below: np.ndarray
    up_to: np.ndarray

    @classmethod
    def of(cls, responses: np.ndarray, weights: np.ndarray, y: np.ndarray) -> "Spreads":
        """Sum up draws × rows of responses, with weights of that shape or for each draw."""
        weights = weights / weights.sum(axis=0)
        responses = np.where(weights > 0, responses, 0)
        mean = (weights * responses).sum(axis=0)
        spread = np.sqrt((weights * np.square(responses - mean)).sum(axis=0))
        below, up_to = ((weights * own).sum(axis=0) for own in (responses < y, responses <= y))
        return cls(mean, np.where(spread > 0, spread, _LEAST_SPREAD), below, up_to)

    def residuals(self, y: np.ndarray, which: np.ndarray) -> np.ndarray:
        """Return some responses' distances from their means, in spreads."""
        return (y[which] - self.mean[which]) / self.spread[which]


class Widths(NamedTuple):
    """For an interval of `prob`: at some `steps`, how many spreads it must `reach` either way.

    It is symmetric, since the side on which a trend has missed tells little of the next time.
    """

    prob: float
    steps: list[float]
    reach: list[float]

    @classmethod
    def of(
        cls,
        spreads: Spreads | None,
        y: np.ndarray,
        steps: np.ndarray,
        which: np.ndarray,
        prob: float,
    ) -> "Widths":
        """Learn from some forecasts."""
        if spreads is None or len(which) < _FEWEST_ERRORS:
            return cls.none(prob)
        sizes, steps = np.abs(np.nan_to_num(spreads.residuals(y, which))), steps[which]
        bins = max(1, len(which) // _ERRORS_PER_BIN)
        edges = np.quantile(steps, np.arange(1, bins) / bins, method="lower")
        places = np.searchsorted(edges, steps)
        parts = [places == own for own in np.unique(places)]
        reach = [np.quantile(sizes[own], prob, method="weibull") for own in parts]
        return cls(prob, [steps[own].mean() for own in parts], reach)

    @classmethod
    def none(cls, prob: float) -> "Widths":
        """Leave intervals as the classes give them."""
        return cls(prob, [1], [0])

    def ends(
        self,
        responses: np.ndarray,
        weights: np.ndarray,
        steps: np.ndarray,
        known: np.ndarray,
        whole: bool,
    ) -> np.ndarray:
        """Return 2 × rows of ends: the responses' own, or wider ones.

        They pass neither 0 nor 1, unless a simulated response or a `known` one has.
        """
        weights = np.broadcast_to(weights / weights.sum(axis=0), responses.shape)
        order = np.argsort(responses, axis=0)
        reached = np.cumsum(np.take_along_axis(weights, order, axis=0), axis=0)
        tail = (1 - self.prob) / 2
        places = [(reached < tail - 1e-9).sum(axis=0), (reached <= 1 - tail + 1e-9).sum(axis=0)]
        picks = np.take_along_axis(order, np.minimum(places, len(order) - 1), axis=0)
        lower, upper = np.take_along_axis(responses, picks, axis=0)
        found = Spreads.of(responses, weights, lower)
        reach = np.interp(steps, self.steps, self.reach) * found.spread
        least = np.where(np.fmin(responses.min(axis=0), known.min()) >= 0, 0, -math.inf)
        most = np.where(np.fmax(responses.max(axis=0), known.max()) <= 1, 1, math.inf)
        low, high = np.clip([found.mean - reach, found.mean + reach], least, most)
        low, high = (np.ceil(low), np.floor(high)) if whole else (low, high)
        return np.array([np.fmin(lower, low), np.fmax(upper, high)]) + 0.0
