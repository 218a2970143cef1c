"""Which candidates make up the next batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.ensemble import ByClass, Ensemble
from pacbayes_pymc.design import selection
from pacbayes_pymc.design.raw_rows import RawRows
from pacbayes_pymc.design.state import State
from pacbayes_pymc.errors import check_count, check_number

# A first batch is spread among this many random candidates. More would only take time.
_SPREAD_AMONG = 20_000


class BelowThresholdError(Exception):
    """No batch is worth measuring. The design stops, and the user never sees this exception."""


def read(ensemble: Ensemble, raw: RawRows, which: Any = slice(None)) -> ByClass:
    """Return some rows' predictors, as each class reads them."""
    return ensemble.read(raw.take(which).columns, response=False)


@dataclass(frozen=True)
class BatchRule:
    """A batch's size, the volatility that each must exceed, and its random share."""

    size: int
    thresholds: list[float]
    random_share: float

    @classmethod
    def of(
        cls, batch_size: int, threshold: float | Sequence[float] | None, random_share: float
    ) -> "BatchRule":
        """Check the user's arguments."""
        size = check_count("batch_size", batch_size)
        share = check_number("random_share", random_share, 0, 1, closed=True)
        given: Any = [] if threshold is None else np.atleast_1d(np.array(threshold, dtype=object))
        return cls(size, [check_number("threshold", own, 0, closed=True) for own in given], share)

    def to_record(self) -> dict[str, Any]:
        """Return the arguments of `of`."""
        return {
            "batch_size": self.size,
            "threshold": self.thresholds or None,
            "random_share": self.random_share,
        }

    def spread(
        self,
        scout: Ensemble,
        state: State,
        raw: RawRows,
        free: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Pick among the `free` rows those far from each other, and from all earlier ones."""
        size = min(self.size, len(free))
        free = rng.permutation(free)[: max(_SPREAD_AMONG, size)]
        earlier = [rows for rows in (state.measured, state.pending) if rows]
        points = np.vstack([_points(scout, part) for part in [*earlier, raw.take(free)]])
        return free[selection.maximin(points, sum(map(len, earlier)), size)]

    def volatile(
        self,
        average: Average,
        state: State,
        raw: RawRows,
        free: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Pick among the `free` rows those on which the average's draws disagree."""
        size = min(self.size, len(free))
        reader = partial(read, average.ensemble)
        uncertainty = selection.Uncertainty(average, rng)
        volatility = uncertainty.volatility(partial(reader, raw), free)
        needed = self._threshold(state.asks)
        top = np.argpartition(-volatility, size - 1)[:size]
        if volatility[top].mean() <= needed:
            raise BelowThresholdError(
                f"No batch reaches the threshold {needed:.3g}: the most volatile one has "
                f"{volatility[top].mean():.3g}. The design stops here."
            )
        picked = rng.choice(len(free), round(self.random_share * size), replace=False)
        listed = np.setdiff1d(selection.shortlist(volatility, size, rng), picked)
        promised = [reader(rows) for rows in (state.pending, raw.take(free[picked])) if rows]
        if len(picked) < size:
            chosen = uncertainty.pick(reader(raw, free[listed]), promised, size - len(picked))
            picked = np.append(listed[chosen], picked)
        return free[picked if volatility[picked].mean() > needed else top]

    def _threshold(self, asks: int) -> float:
        """The last threshold stands for all later batches."""
        if not self.thresholds:
            return -np.inf
        return self.thresholds[min(asks, len(self.thresholds) - 1)]


def _points(scout: Ensemble, raw: RawRows) -> np.ndarray:
    """Return all classes' inputs side by side, after zeros in case there are none."""
    by_class = read(scout, raw).values()
    arrays = [x.reshape(len(raw), -1) for own in by_class for x in own.inputs.values()]
    return np.hstack([np.zeros((len(raw), 1)), *arrays])
