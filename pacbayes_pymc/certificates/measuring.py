"""The losses of an average on independent units, as a bound needs them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from pacbayes_pymc._betting import LossSpread
from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.ensemble import ByClass, take
from pacbayes_pymc.data import blocks
from pacbayes_pymc.losses import Loss

# Blocks of this many losses stay in the processor's cache.
_CELLS = 2**17


@dataclass(frozen=True, eq=False)
class Measured:
    """The losses on `n` independent units, and on the rows or groups that are copies of some.

    Copies may be new records after all, so a bound must hold both with and without them.
    """

    units: LossSpread
    n: int
    copies: LossSpread | None = None

    @property
    def spreads(self) -> tuple[LossSpread, ...]:
        """What a bound has to allow for."""
        return (self.units,) if self.copies is None else (self.units, self.units + self.copies)

    @property
    def risk(self) -> float:
        """The mean loss."""
        return max(spread.mean for spread in self.spreads)


def group_sums(
    values: Callable[[np.ndarray], np.ndarray],
    positions: np.ndarray,
    groups: np.ndarray,
    width: int,
    fewest: int = 1,
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Sum draws × rows of `values` within groups, holding only a block at a time.

    Yield the positions of some whole groups, group after group; each one's size; and their sums.
    """
    positions = positions[np.argsort(groups[positions], kind="stable")]
    starts = np.flatnonzero(np.diff(groups[positions], prepend=-1))
    ends = np.append(starts[1:], len(positions))
    step = max(1, fewest, _CELLS // width)
    cuts = np.flatnonzero(np.diff(ends // step, prepend=-1))
    for first, last in zip(cuts, [*cuts[1:], len(starts)], strict=True):
        own = positions[starts[first] : ends[last - 1]]
        sizes = ends[first:last] - starts[first:last]
        owners = np.repeat(np.arange(len(sizes)), sizes)
        sums = None
        for part in blocks(len(own), width, _CELLS, fewest):
            found = values(own[part])
            sums = np.zeros((len(found), len(sizes))) if sums is None else sums
            present, firsts = np.unique(owners[part], return_index=True)
            sums[:, present] += np.add.reduceat(found, firsts, axis=1)
        assert sums is not None
        yield own, sizes, sums


def measure(
    average: Average, loss: Loss, rows: ByClass, which: np.ndarray, groups: np.ndarray | None
) -> LossSpread:
    """Measure every draw on the rows that a mask holds, or on their groups."""
    weights = average.draw_weights
    width = len(weights) * average.ensemble.outcome.width
    positions = np.flatnonzero(which)

    def losses(some: np.ndarray) -> np.ndarray:
        return average.draw_losses(take(rows, some), loss)

    if groups is None:
        cuts = blocks(len(positions), width, _CELLS, average.fewest_rows)
        parts = (losses(positions[part]) for part in cuts)
    else:
        found = group_sums(losses, positions, groups, width, average.fewest_rows)
        parts = (np.minimum(sums / sizes, 1) for _, sizes, sums in found)
    spreads = (LossSpread.of(part, weights) for part in parts)
    return sum(spreads, next(spreads))


def measured_once(losses: np.ndarray, copied: np.ndarray, groups: np.ndarray | None) -> Measured:
    """Gather one predictor's losses on rows, of which some may be `copied`."""
    if groups is not None:
        losses = np.minimum(np.bincount(groups, losses) / np.bincount(groups), 1)
        copied = np.bincount(groups, copied) > 0
    copies = LossSpread.of(losses[copied]) if copied.any() else None
    return Measured(LossSpread.of(losses[~copied]), int(np.count_nonzero(~copied)), copies)
