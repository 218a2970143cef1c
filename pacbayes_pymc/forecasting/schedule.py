"""Which rows the backtest forecasts from which origin. Only the rows' times decide that."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pacbayes_pymc.data.timeline import Timeline
from pacbayes_pymc.errors import PacBayesError

# The share of the steps before the first origin. The later ones serve where a class cannot start.
_FIRST_SHARES = (0.3, 0.4, 0.5, 0.6, 0.7)
_FEWEST_ROWS = 8
_FEWEST_STEPS = 2
# Where a horizon would multiply the steps that are forecast beyond this, origins are skipped.
_ENOUGH_FORECASTS = 600
_FEWEST_ORIGINS = 20
# In a longer series several origins share their draws, which one step hardly changes.
_MOST_UPDATES = 400
# So often the weights, the rate and the widths are chosen anew.
_REVIEWS = 12


@dataclass(frozen=True, eq=False)
class Schedule:
    """An origin is the number of steps that are known. Each row from the `first` on is forecast."""

    timeline: Timeline
    first: int
    horizon: int

    @classmethod
    def candidates(cls, timeline: Timeline, horizon: int) -> Iterator["Schedule"]:
        """Yield the schedules that leave enough steps to forecast, the longest first."""
        least = max(_FEWEST_STEPS, int(np.searchsorted(timeline.starts, _FEWEST_ROWS)))
        firsts = sorted({max(least, math.ceil(own * timeline.count)) for own in _FIRST_SHARES})
        needed = max(horizon, _FEWEST_STEPS)
        if timeline.count - firsts[0] < needed:
            raise PacBayesError(
                f"`order` has {timeline.count} steps. A backtest learns from the first "
                f"{firsts[0]}, and needs {needed} more to forecast. Pass a longer series"
                + (", or a shorter `horizon`." if horizon > _FEWEST_STEPS else ".")
            )
        return (cls(timeline, own, horizon) for own in firsts if timeline.count - own >= needed)

    @cached_property
    def starts(self) -> np.ndarray:
        """The origins. Their distance shares no factor with the horizon, which may be a season."""
        steps, horizon = self.timeline.count - self.first, self.horizon
        wanted = min(math.ceil(horizon * steps / _ENOUGH_FORECASTS), steps // _FEWEST_ORIGINS)
        strides = range(1, max(1, min(wanted, horizon)) + 1)
        stride = max(own for own in strides if math.gcd(own, horizon) == 1)
        return np.arange(self.first, self.timeline.count, stride)

    def rows_between(self, origin: int, end: int) -> np.ndarray:
        """Return the positions of the rows from one step up to another, in the order of time."""
        starts = self.timeline.starts
        return self.timeline.in_time[starts[origin] : starts[min(end, self.timeline.count)]]

    @cached_property
    def positions(self) -> np.ndarray:
        """For each forecast, its row."""
        return np.concatenate([self.rows_between(own, own + self.horizon) for own in self.starts])

    @cached_property
    def origins(self) -> np.ndarray:
        """For each forecast, its origin. They ascend."""
        starts = self.timeline.starts
        ends = np.minimum(self.starts + self.horizon, self.timeline.count)
        return np.repeat(self.starts, starts[ends] - starts[self.starts])

    @cached_property
    def steps(self) -> np.ndarray:
        """For each forecast, how far ahead it is, from 1."""
        return self.timeline.steps[self.positions] - self.origins + 1

    def made_at(self, origins: np.ndarray) -> slice:
        """Return the forecasts from some successive origins."""
        return slice(*np.searchsorted(self.origins, [origins[0], origins[-1] + 1]))

    def scored_by(self, origin: int) -> np.ndarray:
        """Return the forecasts whose responses are known at an origin."""
        return np.flatnonzero(self.origins + self.steps <= origin)

    @property
    def updates(self) -> list[np.ndarray]:
        """The origins, in runs that share their draws."""
        return np.array_split(self.starts, min(len(self.starts), _MOST_UPDATES))

    @property
    def reviews(self) -> list[np.ndarray]:
        """The origins, in runs that share their choices."""
        return np.array_split(self.starts, min(len(self.starts), _REVIEWS))
