"""Which candidates make up the next batch."""

from typing import Any

import numpy as np

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.ensemble import ByClass, Ensemble, any_of
from pacbayes_pymc.design import robust, selection
from pacbayes_pymc.design.raw_rows import RawRows
from pacbayes_pymc.design.state import State
from pacbayes_pymc.errors import check_choice, check_count, check_number

# A first batch is spread among this many random candidates. More would only take time.
_SPREAD_AMONG = 20_000
# So many random rows stand for the pool, and at least so many are on offer for each of a batch.
_TYPICAL = 2000
_OFFERED_PER_ROW = 4
# No row is taken for surer than this share of the mean noise, though its label may seem certain.
_LEAST_NOISE = 0.05


class BelowThresholdError(Exception):
    """No batch is worth measuring. The design stops, and the user never sees this exception."""


class BatchRule:
    """The user's arguments, checked. Files hold these attributes, to pass them again."""

    def __init__(self, batch_size: int, threshold: Any, random_share: float, strategy: str) -> None:
        self.batch_size = check_count("batch_size", batch_size)
        given: Any = [] if threshold is None else np.atleast_1d(np.array(threshold, dtype=object))
        self.threshold = [check_number("threshold", own, 0, closed=True) for own in given] or None
        self.random_share = check_number("random_share", random_share, 0, 1, closed=True)
        self.strategy = check_choice("strategy", strategy, ("robust", "volatility"))

    def spread(
        self,
        ensemble: Ensemble,
        state: State,
        raw: RawRows,
        free: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Pick among the `free` rows without a fit, to cover them together with earlier ones."""
        size = min(self.batch_size, len(free))
        free = rng.permutation(free)[: max(_SPREAD_AMONG, size)]
        earlier = [rows for rows in (state.measured, state.pending) if rows]
        taken = sum(map(len, earlier))
        if self.strategy == "volatility":
            points = _points([part.read_by(ensemble) for part in [*earlier, raw.take(free)]])
            return free[selection.maximin(points, taken, size)]
        free = free[: max(_TYPICAL, _OFFERED_PER_ROW * size)]
        parts = [*earlier, raw.take(free), _typical(raw, rng)]
        points = _points([part.read_by(ensemble) for part in parts])
        counts = 0, taken, len(free), len(parts[-1])
        # Before any fit, the classes are taken as linear, with slopes as large as the noise.
        noise = np.ones(len(points))
        linear = np.column_stack([noise, selection.standardised(points)])
        return free[robust.pick(linear, noise, points, 0 * noise, np.zeros(0), counts, size, rng)]

    def informed(
        self,
        average: Average,
        state: State,
        raw: RawRows,
        free: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Pick among the `free` rows those from which the average has most to learn."""
        size = min(self.batch_size, len(free))
        ensemble = average.ensemble
        uncertainty = selection.Uncertainty(average, rng)
        volatility = uncertainty.volatility(raw, free)
        # The last threshold stands for all later batches.
        needed = self.threshold[: state.asks + 1][-1] if self.threshold else -np.inf
        top = np.argpartition(-volatility, size - 1)[:size]
        if volatility[top].mean() <= needed:
            raise BelowThresholdError(
                f"No batch reaches the threshold {needed:.3g}: the most volatile one has "
                f"{volatility[top].mean():.3g}. The design stops here."
            )
        picked = rng.choice(len(free), round(self.random_share * size), replace=False)
        listed = selection.shortlist(volatility, size, rng)
        if self.strategy == "robust":
            listed = np.union1d(listed, rng.permutation(len(free))[:_TYPICAL])
        listed = np.setdiff1d(listed, picked)
        promised = [own.read_by(ensemble) for own in (state.pending, raw.take(free[picked])) if own]
        if len(picked) < size:
            offered = raw.take(free[listed]).read_by(ensemble)
            if self.strategy == "robust":
                parts = [ensemble.rows, *promised, offered, _typical(raw, rng).read_by(ensemble)]
                chosen = _robustly(uncertainty, parts, size - len(picked), rng)
            else:
                chosen = uncertainty.pick(offered, promised, size - len(picked))
            picked = np.append(listed[chosen], picked)
        return free[picked if volatility[picked].mean() > needed else top]


def _robustly(
    uncertainty: selection.Uncertainty, parts: list[ByClass], size: int, rng: np.random.Generator
) -> np.ndarray:
    """`parts` are the measured rows, any promised ones, those on offer, and typical ones."""
    first, *between, offered, typical = (len(any_of(rows)) for rows in parts)
    counts = first, sum(between), offered, typical
    factors, noise, trend = map(np.concatenate, zip(*map(uncertainty.factors, parts), strict=True))
    noise = np.sqrt(np.maximum(noise, _LEAST_NOISE * noise.mean() or factors.var() or 1.0))
    residuals = uncertainty.residuals(parts[0])
    return robust.pick(factors, noise, _points(parts), trend, residuals, counts, size, rng)


def _typical(raw: RawRows, rng: np.random.Generator) -> RawRows:
    return raw.take(rng.permutation(len(raw))[:_TYPICAL])


def _points(parts: list[ByClass]) -> np.ndarray:
    """Return all classes' inputs side by side, after zeros in case there are none."""
    found = []
    for rows in parts:
        n = len(any_of(rows))
        arrays = [x.reshape(n, -1) for own in rows.values() for x in own.inputs.values()]
        found.append(np.hstack([np.zeros((n, 1)), *arrays]))
    return np.vstack(found)
