"""Intervals by adaptive conformal prediction, with the guarantee that docs/theory.md derives.

Many levels are followed at once, so that any can be asked for at any time.
"""

import math
from dataclasses import dataclass, field

import numpy as np

# The shares of rows that the levels may miss, from the narrowest interval to the whole line.
MISS_RATES = -np.sort(-np.r_[np.arange(100) / 100, 0.025, 0.005, 1e-3, 1e-4, 1e-5, 1e-6])
# Rows wait until there are so many, which hides the cost of a call.
_MOST_WAITING = 128
# A row is predicted once for the user and once when it is learned, with sums in another order.
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class Calibration:
    """What the errors so far say about the next.

    Attributes
    ----------
    levels
        For each level, the misses beyond its share; and below, the radius of its next interval.
    errors, scores
        The latest errors other than 0, and the latest ratios of an error to their scale.
    whole, signed
        Whether all responses have been whole numbers, and whether any has been negative.
    """

    levels: np.ndarray = field(default_factory=lambda: np.tile([[0.0], [np.inf]], len(MISS_RATES)))
    errors: np.ndarray = field(default_factory=lambda: np.zeros(0))
    scores: np.ndarray = field(default_factory=lambda: np.zeros(0))
    whole: bool = True
    signed: bool = False

    def after(self, centres: np.ndarray, y: np.ndarray) -> "Calibration":
        """Return it with more rows, as if they had come one by one."""
        from pacbayes_pymc.online.conformal import track

        whole = np.logical_and.accumulate(np.append(self.whole, y == np.round(y)))
        signed = np.logical_or.accumulate(np.append(self.signed, y < 0))
        units = np.where(whole[:-1] & ~signed[:-1], _unit_of_counts(centres), 1.0)
        with np.errstate(all="ignore"):
            new = np.abs(y - centres) / units
        tracked = track(new, MISS_RATES, self.levels, self.errors, self.scores)
        return Calibration(*tracked, bool(whole[-1]), bool(signed[-1]))

    def interval(self, centre: float, prediction: float, prob: float) -> tuple[float, float]:
        """Return the next interval about a `centre`, widened to reach the `prediction`."""
        radius = float(self.levels[1, np.argmax(1 - prob + math.ulp(1.0) >= MISS_RATES)])
        if self.whole and not self.signed:
            radius *= float(_unit_of_counts(centre))
        radius += _ROUNDING * (radius + abs(centre))
        if not (len(self.scores) and math.isfinite(centre)):
            return -math.inf, math.inf
        lower, upper = min(centre - radius, prediction), max(centre + radius, prediction)
        if self.whole:
            nearest = np.round(centre)
            lower, upper = min(np.ceil(lower), nearest), max(np.floor(upper), nearest)
        least = -math.inf if self.signed else 0.0
        return max(least, lower), max(least, upper)


def _unit_of_counts(centres: np.ndarray | float) -> np.ndarray:
    """Counts scatter as the root of their mean."""
    return np.sqrt(1 + np.fmax(centres, 0))


@dataclass(frozen=True, eq=False)
class Intervals:
    """A `calibration`, and the centres and responses that have yet to enter it."""

    calibration: Calibration = field(default_factory=Calibration)
    centres: tuple[float, ...] = ()
    responses: tuple[float, ...] = ()

    def after(self, centres: np.ndarray, y: np.ndarray) -> "Intervals":
        """Return them with more rows."""
        if len(self.responses) + len(y) < _MOST_WAITING:
            waiting = (*self.centres, *centres.tolist()), (*self.responses, *y.tolist())
            return Intervals(self.calibration, *waiting)
        return Intervals(self.settled().calibration.after(centres, y))

    def settled(self) -> "Intervals":
        """Return them with no row left waiting."""
        if not self.responses:
            return self
        return Intervals(self.calibration.after(np.array(self.centres), np.array(self.responses)))
