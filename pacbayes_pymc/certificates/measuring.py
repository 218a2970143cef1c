"""The losses of an average on independent units, as a bound needs them."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pacbayes_pymc._betting import LossSpread
from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.ensemble import ByClass, take
from pacbayes_pymc.averaging.records import CACHED_LOSSES, group_sums
from pacbayes_pymc.core.threads import on_all_cores
from pacbayes_pymc.data import blocks
from pacbayes_pymc.data.split import Split
from pacbayes_pymc.losses import Loss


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


def measure(
    average: Average, loss: Loss, rows: ByClass, which: np.ndarray, groups: np.ndarray | None
) -> LossSpread:
    """Measure every draw on the rows that a mask holds, or on their groups."""
    weights = average.draw_weights
    width = len(weights) * average.ensemble.outcome.width
    positions = np.flatnonzero(which)

    def losses(some: np.ndarray) -> np.ndarray:
        return average.draw_losses(take(rows, some), loss)

    def spread(part: slice) -> LossSpread:
        return LossSpread.of(losses(positions[part]), weights)

    if groups is None:
        cuts = blocks(len(positions), width, CACHED_LOSSES, average.fewest_rows)
        spreads = on_all_cores([partial(spread, x) for x in cuts], average.work(len(positions)))
    else:
        found = group_sums(losses, positions, groups, width, average.fewest_rows)
        spreads = [LossSpread.of(np.minimum(sums / n, 1), weights) for _, n, sums in found]
    return sum(spreads[1:], spreads[0])


def measured_once(losses: np.ndarray, split: Split, which: Any = slice(None)) -> Measured:
    """Gather one predictor's losses on the rows of a split: on all, or on those `which` count."""
    losses, copied = losses[which], split.copies[which]
    if split.group_codes is not None:
        groups = np.unique(split.group_codes[which], return_inverse=True)[1]
        losses = np.minimum(np.bincount(groups, losses) / np.bincount(groups), 1)
        copied = np.bincount(groups, copied) > 0
    copies = LossSpread.of(losses[copied]) if copied.any() else None
    return Measured(LossSpread.of(losses[~copied]), int(np.count_nonzero(~copied)), copies)
