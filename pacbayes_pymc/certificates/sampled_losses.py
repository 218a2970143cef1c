"""The losses of very many units, bounded from a few random draws for each block of them.

A block's mean loss under a random draw is a number in [0, 1], and given the rows these numbers are
independent. So a betting bound limits their mean, and likewise the variance of the single losses.
docs/theory.md shows that no losses within those limits are worse than `LossSpread.worst`.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from pacbayes_pymc._betting import LossSpread, mixed_bets_bound
from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.ensemble import ByClass, take
from pacbayes_pymc.averaging.records import group_sums
from pacbayes_pymc.certificates.measuring import measure
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.predictor import energies
from pacbayes_pymc.core.threads import on_all_cores
from pacbayes_pymc.losses import Loss

# With these, the limits add about a twentieth to the gap between a bound and the mean loss.
MANY_UNITS = 50_000
_UNITS_IN_BLOCK = 256
_DRAWS_FOR_BLOCK = 256


@dataclass(frozen=True)
class LossSampler:
    """Measures as `measure` does, but each call errs on the low side with a chance of `delta`.

    Nothing that is measured may have followed the `seed`'s streams.
    """

    seed: Seed
    delta: float

    def measure(
        self,
        average: Average,
        loss: Loss,
        rows: ByClass,
        which: np.ndarray,
        groups: np.ndarray | None,
    ) -> LossSpread:
        """Limit each class on its own, so that the result holds under all their weights."""
        positions = np.flatnonzero(which)
        units = positions if groups is None else groups[positions]
        if len(np.unique(units)) < MANY_UNITS:
            return measure(average, loss, rows, which, groups)
        total = 0.0
        for name, weight in average.counting().items():
            own = average.alone(name)
            if len(own.draw_weights) <= _DRAWS_FOR_BLOCK or own.fewest_rows > _UNITS_IN_BLOCK:
                spread = measure(own, loss, rows, which, groups)
            else:
                # Other class weights may bring another automatic scale.
                delta = self.delta * math.exp(-loss._price) / len(average.posteriors)
                blocks = _Blocks(own, loss, {name: rows[name]}, groups)
                spread = blocks.worst(positions, units, delta, self.seed.rng(name))
            total += weight * spread.weights
        return LossSpread(np.asarray(total))


@dataclass(frozen=True, eq=False)
class _Blocks:
    """Scores blocks of units under draws of the one class of an average."""

    average: Average
    loss: Loss
    rows: ByClass
    groups: np.ndarray | None

    def _losses(self, picks: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return some draws × units of losses."""
        (share,) = self.average.shares
        theta = share.theta[picks]

        def of_rows(some: np.ndarray) -> np.ndarray:
            rows = take(self.rows, some)[share.name]
            return np.fmin(energies(share.predictor, theta, rows, self.loss), 1.0)

        if self.groups is None:
            return of_rows(positions)
        found = group_sums(of_rows, positions, self.groups, len(theta), _UNITS_IN_BLOCK)
        return np.hstack([np.minimum(sums / sizes, 1) for _, sizes, sums in found])

    def _sums(self, centre: float, picks: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return each draw's sum of the losses, and of their squared distances from a centre."""
        losses = self._losses(picks, positions)
        gaps = losses - centre
        return np.array([losses.sum(axis=1), np.einsum("jn,jn->j", gaps, gaps)])

    def worst(
        self, positions: np.ndarray, units: np.ndarray, delta: float, rng: np.random.Generator
    ) -> LossSpread:
        """Return losses that are worse for every bet than the true ones, but for a chance δ."""
        codes = np.unique(units, return_inverse=True)[1]
        count = int(codes.max()) + 1
        # Shuffled blocks are alike even in a sorted table, and that makes the limits tight.
        numbers = rng.permutation(count)[codes] // _UNITS_IN_BLOCK
        blocks = np.split(positions[np.argsort(numbers)], np.bincount(numbers).cumsum()[:-1])
        weights = self.average.draw_weights
        shape = len(blocks) + 1, _DRAWS_FOR_BLOCK
        first, *picks = rng.choice(len(weights), shape, p=weights / weights.sum())
        centre = float(self._losses(first, blocks[0]).mean())
        jobs = [partial(self._sums, centre, *pair) for pair in zip(picks, blocks, strict=True)]
        sums = np.hstack(on_all_cores(jobs, self.average.work(count)))
        padding = len(blocks) * _UNITS_IN_BLOCK / count  # the last block is filled up with zeros
        mean, variance = (
            padding * mixed_bets_bound(LossSpread.of(terms), math.log(2 / delta), len(terms))
            for terms in np.minimum(sums / _UNITS_IN_BLOCK, 1)
        )
        return LossSpread(count * LossSpread.worst(min(mean, 1.0), variance).weights)
