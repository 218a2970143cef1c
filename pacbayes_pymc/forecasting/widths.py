"""Intervals that are as wide, step by step, as earlier forecasts' errors ask."""

import math
from typing import NamedTuple

import numpy as np
import scipy

from pacbayes_pymc.core.weights import weighted_quantiles

# Neighbouring steps pool their errors until there are so many. Fewer than the last tell nothing.
_ERRORS_PER_BIN = 50
_FEWEST_ERRORS = 10
# A spread is taken from these quantiles, since a few explosive paths would decide a variance.
_LEVELS = [0.05, 0.5, 0.95]
_NORMAL_WIDTH = 2 * scipy.stats.norm.ppf(_LEVELS[-1])


def _middle(responses: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's median and spread. A count that was nearly always 0 could have been 1."""
    low, median, high = weighted_quantiles(responses, weights, _LEVELS)
    return median, np.where(high > low, high - low, 1.0) / _NORMAL_WIDTH


class Spreads(NamedTuple):
    """For each forecast, a new response's distribution, as in a `Calibration` but robust."""

    median: np.ndarray
    spread: np.ndarray
    below: np.ndarray
    up_to: np.ndarray

    @classmethod
    def of(cls, responses: np.ndarray, weights: np.ndarray, y: np.ndarray) -> "Spreads":
        """Sum up draws × rows of responses, with weights of that shape."""
        weights = weights / weights.sum(axis=0)
        below, up_to = ((weights * own).sum(axis=0) for own in (responses < y, responses <= y))
        return cls(*_middle(responses, weights), below, up_to)


class Widths(NamedTuple):
    """For an interval of `prob`: at some `steps`, how many spreads it must `reach` either way.

    It is symmetric, since the side on which a trend has missed tells little of the next time.
    """

    prob: float
    steps: list[float]
    reach: list[float]

    @classmethod
    def of(
        cls, spreads: Spreads, y: np.ndarray, steps: np.ndarray, which: np.ndarray, prob: float
    ) -> "Widths":
        """Learn from some forecasts."""
        if len(which) < _FEWEST_ERRORS:
            return cls.none(prob)
        sizes = np.nan_to_num(np.abs(y[which] - spreads.median[which]) / spreads.spread[which])
        steps, bins = steps[which], max(1, len(which) // _ERRORS_PER_BIN)
        places = np.searchsorted(
            np.quantile(steps, np.arange(1, bins) / bins, method="lower"), steps
        )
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
        trials: np.ndarray | None,
    ) -> np.ndarray:
        """Return 2 × rows of ends: the responses' own, or wider ones.

        They pass no `trials`, and neither 0 nor 1 unless a simulated response or a `known` one has.
        """
        levels = [(1 - self.prob) / 2, (1 + self.prob) / 2]
        lower, upper = weighted_quantiles(responses, weights, levels)
        median, spread = _middle(responses, weights)
        reach = np.interp(steps, self.steps, self.reach) * spread
        reach = np.floor(reach + 1e-9) if whole else reach
        least = np.where(np.fmin(responses.min(axis=0), known.min()) >= 0, 0, -math.inf)
        most = np.where(np.fmax(responses.max(axis=0), known.max()) <= 1, 1, math.inf)
        most = most if trials is None else trials
        low, high = np.clip([median - reach, median + reach], least, most)
        lower = np.maximum(lower, 0) if whole and known.min() >= 0 else lower  # a rounded density
        return np.array([np.fmin(lower, low), np.fmax(upper, high)]) + 0.0
