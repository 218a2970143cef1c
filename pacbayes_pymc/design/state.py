"""All that changes in a design."""

from dataclasses import dataclass, field, replace

import numpy as np

from pacbayes_pymc import losses
from pacbayes_pymc.design.raw_rows import Levels, RawRows


@dataclass(frozen=True, eq=False)
class State:
    """It is replaced whole, so a failure half-way loses nothing.

    Attributes
    ----------
    unused
        Which rows of the pool were neither asked for nor told.
    levels
        The levels of the factors, and of a response that was told as a categorical.
    batches, rates
        The batch of each measured row, and the rate of each that an update has reached.
    asks, issued
        How many batches were handed out, and how many rows.
    """

    unused: np.ndarray
    levels: Levels
    measured: RawRows | None = None
    pending: RawRows | None = None
    batches: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=int))
    rates: np.ndarray = field(default_factory=lambda: np.zeros(0))
    loss: losses.Loss | None = None
    history: tuple[dict[str, float], ...] = ()
    asks: int = 0
    issued: int = 0
    stopped: str | None = None

    def ticked_off(self, told: RawRows, pool: RawRows | None) -> "State":
        """Strike rows from those that are pending, or else from the pool."""
        pending = self.pending
        unused = self.unused.copy()
        if pending:
            places = _positions_in(pending, told, np.ones(len(pending), dtype=bool))
            pending = pending.take(np.setdiff1d(np.arange(len(pending)), places))
            told = told.take(places < 0)
        if pool and len(told):
            places = _positions_in(pool, told, unused)
            unused[places[places >= 0]] = False
        return replace(self, pending=pending, unused=unused)


def _positions_in(raw: RawRows, rows: RawRows, eligible: np.ndarray) -> np.ndarray:
    """Return where each of `rows` stands among the `eligible` rows of `raw`, or −1.

    Rows are matched by their values. Among equal ones, the one with the same label is taken.
    """
    names = [name for name in raw.columns if name in rows.columns]
    wanted = rows.keys(names)
    found = np.full(len(rows), -1)
    free = eligible.copy()
    if raw.index.is_unique and len(raw):
        places = raw.index.get_indexer(rows.index)
        for row in np.flatnonzero((places >= 0) & (raw.take(places).keys(names) == wanted)):
            if free[places[row]]:
                found[row] = places[row]
                free[places[row]] = False
    if (found >= 0).all() or not len(raw):  # this spares hashing the whole pool
        return found
    keys = raw.keys(names)
    for row in np.flatnonzero((found < 0) & np.isin(wanted, keys)):
        equal = np.flatnonzero(free & (keys == wanted[row]))
        if len(equal):
            found[row] = equal[0]
            free[equal[0]] = False
    return found
