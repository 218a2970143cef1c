"""Noticing rows that a stream has had before, in memory that does not grow with the stream.

The rows are tested a window at a time: against each other, against the stream's first rows, and
against any rows that shaped the first prior.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.data import Fingerprint, Rows
from pacbayes_pymc.data.overlap.fingerprint import overlap
from pacbayes_pymc.data.overlap.repeats import FALSE_ALARMS, copies_among, find_records
from pacbayes_pymc.online.streamed import Streamed

# Enough rows to show each column's resolution, and few enough to test in a millisecond or two.
WINDOW = 2048
# Only first rows that chance would repeat less often than this in a window are followed.
_RARE = 0.05


@dataclass(frozen=True, eq=False)
class Memory:
    """What is known of a stream's repeats.

    Attributes
    ----------
    waiting, waiting_rows
        The batches that have not been tested yet, and their number of rows.
    first
        The stream's first window, once it is full.
    windows, rows, records
        How many of each were tested. Records are told apart within each window.
    first_records, first_entries
        The records of the first window, and the rows so far that are entries of these.
    known
        The rows that also shaped the first prior.
    """

    waiting: tuple[Rows, ...] = ()
    waiting_rows: int = 0
    first: Fingerprint | None = None
    windows: int = 0
    rows: int = 0
    records: int = 0
    first_records: int = 0
    first_entries: float = 0.0
    known: int = 0

    @property
    def entries(self) -> float:
        """How often a record was entered on average, among the rows that were tested."""
        if not self.records:
            return 1.0
        return max(self.rows / self.records, self.first_entries / self.first_records)

    @property
    def _is_coarse(self) -> bool:
        """Whether most rows recur by chance, so that a window could show no copies of its own."""
        if self.first is None or self.records < self.rows:
            return False
        return len(pd.unique(self.first.keyed)) < len(self.first) / 2

    def after(self, rows: Rows, classes: Streamed | None) -> "Memory":
        """Return the memory with more rows, having tested each window that is full."""
        memory = self
        while memory.waiting_rows + len(rows) >= WINDOW:
            room = WINDOW - memory.waiting_rows
            memory = memory._holding(rows.take(slice(room))).tested(classes)
            rows = rows.take(slice(room, None))
        return memory._holding(rows) if len(rows) else memory

    def changed(self, change: Callable[[dict[str, np.ndarray], int], Any]) -> "Memory":
        """Apply a function of the inputs and their number of rows, as to add columns of zeros."""
        waiting = (Rows(change(own.inputs, len(own)), own.y, own.index) for own in self.waiting)
        return replace(self, waiting=(*waiting,))

    def _holding(self, rows: Rows) -> "Memory":
        if rows.origin is not None:  # a view would keep the whole batch alive
            inputs = {name: values.copy() for name, values in rows.inputs.items()}
            rows = Rows(inputs, rows.y.copy(), rows.index)
        return replace(
            self, waiting=(*self.waiting, rows), waiting_rows=self.waiting_rows + len(rows)
        )

    def tested(self, classes: Streamed | None) -> "Memory":
        """Return the memory with no row left waiting."""
        if not self.waiting:
            return self
        (rows,) = self.compact().waiting
        window = Fingerprint.of(rows)
        # These levels sum to the allowed share of false alarms, however long the stream is.
        level = FALSE_ALARMS / ((self.windows + 1) * (self.windows + 2))
        records = None if self._is_coarse else find_records(window, level)
        count = len(rows) if records is None else int(records.max()) + 1
        return Memory(
            first=window if self.first is None else self.first,
            windows=self.windows + 1,
            rows=self.rows + len(rows),
            records=self.records + count,
            first_records=self.first_records or count,
            first_entries=self.first_entries + self._entries_of_first(window, level),
            known=self.known + (classes.known_to_prior(rows, level) if classes else 0),
        )

    def compact(self) -> "Memory":
        """Put the waiting batches in one. Each may count from 0, so number it as the stream is."""
        if len(self.waiting) < 2:
            return self
        return replace(self, waiting=(Rows.joined(self.waiting, self.rows),))

    def _entries_of_first(self, window: Fingerprint, level: float) -> float:
        """Estimate a window's entries of the first records, from those of the rare ones."""
        if self.first is None:
            return len(window)
        if not overlap(window.responses, self.first.responses):
            return 0.0
        copies = copies_among(window, [self.first], level)
        if not copies.any():
            return 0.0
        rare = self.first.chances * WINDOW < _RARE
        returned = np.isin(window.keyed[copies], self.first.keyed[rare])
        return float(returned.sum() * len(rare) / max(rare.sum(), 1))
