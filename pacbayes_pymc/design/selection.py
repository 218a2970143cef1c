"""Picking a batch: spread out at first, then volatile without being redundant."""

import numpy as np

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.ensemble import ByClass, any_of
from pacbayes_pymc.averaging.excerpts import residual_sample
from pacbayes_pymc.core.weights import resample
from pacbayes_pymc.data import blocks
from pacbayes_pymc.design.raw_rows import RawRows

# Enough to know a variance within about 6%, which is all that a ranking needs.
_DRAWS = 500
# A batch is picked from this many of the most volatile rows, or so many for each of its own.
_SHORTLIST = 3000
_LISTED_PER_ROW = 4
# The predictions held at once. Each block is read anew, so blocks are larger than elsewhere.
_CELLS = 2**22
# The median of a squared standard normal.
_MEDIAN_SQUARE = 0.455


def standardised(points: np.ndarray) -> np.ndarray:
    """Centre and scale each column. A constant one becomes 0."""
    units = np.where(np.ptp(points, axis=0) > 0, points.std(axis=0), np.inf)
    return (points - points.mean(axis=0)) / units


def maximin(points: np.ndarray, taken: int, size: int) -> np.ndarray:
    """Pick points one by one, each farthest from those so far. The first `taken` are fixed."""
    points = standardised(points)
    distances = np.full(len(points), np.inf)
    picked = list(range(taken))
    for step in range(taken + size):
        if not picked:  # the very first is the most central
            picked.append(int(np.square(points).sum(axis=1).argmin()))
        elif step == len(picked):
            picked.append(int(distances.argmax()))
        distances = np.minimum(distances, np.square(points - points[picked[step]]).sum(axis=1))
        distances[picked] = -1
    return np.array(picked[taken:]) - taken


class Uncertainty:
    """Some of an average's draws, and how they disagree on new rows."""

    def __init__(self, average: Average, rng: np.random.Generator) -> None:
        for own in average.ensemble.classes.values():
            own.predictor.require_numbers("A design", "Choose its rows by a simpler class.")
        self._ensemble = average.ensemble
        self._labelled = average.ensemble.outcome.labels is not None
        picked = resample(average.draw_weights, _DRAWS, rng)
        starts = np.cumsum([0, *(len(share.theta) for share in average.shares)])
        self._draws = [
            (share, share.theta[picked[(start <= picked) & (picked < stop)] - start])
            for share, start, stop in zip(average.shares, starts, starts[1:], strict=False)
        ]
        self._noise = 0.0
        if not self._labelled:
            self._noise = float(np.nanmedian(residual_sample(average) ** 2)) / _MEDIAN_SQUARE

    def _predictions(self, rows: ByClass) -> np.ndarray:
        parts = [s.predictor.predict(theta, rows[s.name]) for s, theta in self._draws if len(theta)]
        return np.concatenate(parts)

    def volatility(self, raw: RawRows, positions: np.ndarray) -> np.ndarray:
        """Return each row's variance over the draws, in linear time and little memory."""
        parts = []
        for part in blocks(len(positions), _DRAWS * self._ensemble.outcome.width, _CELLS):
            rows = raw.take(positions[part]).read_by(self._ensemble)
            spread = self._predictions(rows).var(axis=0)
            parts.append(spread if spread.ndim == 1 else spread.sum(axis=1) / 2)
        return np.nan_to_num(np.concatenate(parts), posinf=0.0)

    def _judged(self, rows: ByClass) -> tuple[np.ndarray, np.ndarray | None]:
        """Return draws × rows. Of many labels, a row is judged by its most uncertain one."""
        draws = np.nan_to_num(self._predictions(rows), posinf=0.0, neginf=0.0)
        if draws.ndim == 2:
            return draws, None
        label = draws.var(axis=0).argmax(axis=1)
        return np.take_along_axis(draws, label[None, :, None], axis=2)[..., 0], label

    def factors(self, rows: ByClass) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return rows × draws whose products are covariances, the noise variances and the means."""
        draws, _ = self._judged(rows)
        if self._labelled:
            noise = (draws * (1 - draws)).mean(axis=0)
        else:
            noise = np.full(draws.shape[1], self._noise)
        means = draws.mean(axis=0)
        return (draws - means).T / np.sqrt(len(draws)), noise, means

    def residuals(self, rows: ByClass) -> np.ndarray:
        """Return those of measured rows."""
        draws, label = self._judged(rows)
        y = any_of(rows).y
        return (y if label is None else y == label) - draws.mean(axis=0)

    def pick(self, candidates: ByClass, promised: list[ByClass], size: int) -> np.ndarray:
        """Take the most volatile row, discount what measuring it would tell, and repeat.

        The discount treats the draws as jointly normal. `promised` rows count as taken already.
        """
        parts = [self.factors(rows) for rows in (*promised, candidates)]
        factors, noise, _ = map(np.concatenate, zip(*parts, strict=True))
        taken = len(factors) - len(any_of(candidates))
        picked = list(range(taken))
        for step in range(taken + size):
            variances = np.einsum("ij,ij->i", factors, factors)
            if step == len(picked):
                variances[picked] = -1
                picked.append(int(variances.argmax()))
            row = picked[step]
            own = factors[row].copy()
            variance = own @ own
            if variance > 0:
                shrink = 1 - np.sqrt(noise[row] / (noise[row] + variance))
                factors -= np.outer(factors @ own, shrink * own / variance)
        return np.array(picked[taken:], dtype=int) - taken


def shortlist(volatility: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return the most volatile rows, and as many others, as the first may be much alike."""
    count = max(_SHORTLIST, _LISTED_PER_ROW * size)
    if len(volatility) <= 2 * count:
        return np.arange(len(volatility))
    raffled = volatility / rng.standard_exponential(len(volatility))
    return np.union1d(
        np.argpartition(-volatility, count)[:count], np.argpartition(-raffled, count)[:count]
    )
