"""Noticing rows that a stream has had before, in memory that does not grow with the stream.

The rows are tested a window at a time: against each other, against the stream's first rows, and
against any rows that shaped the first prior.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.data import Fingerprint, Rows
from pacbayes_pymc.data.repeats import FALSE_ALARMS, copies_among, find_records

# Enough rows to show each column's resolution, and few enough to test in a millisecond or two.
WINDOW = 2048
# Only first rows that chance would repeat less often than this in a window are followed.
_RARE = 0.05

# Counts the rows of a window that shaped the first prior, at a given chance of a false alarm.
PriorCheck = Callable[[Rows, float], int]


@dataclass(frozen=True, eq=False)
class Memory:
    """What is known of a stream's repeats.

    Attributes
    ----------
    waiting, waiting_rows
        The batches that have not been tested yet, and their number of rows.
    first
        The stream's first windows.
    windows, rows, records
        How many of each were tested. Records are told apart within each window.
    returns
        How often each of the first rows has come back in later windows, on average.
    known
        The rows that also shaped the first prior.
    """

    waiting: tuple[Rows, ...] = ()
    waiting_rows: int = 0
    first: list[Fingerprint] = field(default_factory=list)
    windows: int = 0
    rows: int = 0
    records: int = 0
    returns: float = 0.0
    known: int = 0

    @property
    def entries(self) -> float:
        """How often a record was entered on average, among the rows that were tested."""
        return self.rows / self.records * (1 + self.returns) if self.records else 1.0

    def after(self, rows: Rows, check: PriorCheck) -> "Memory":
        """Return the memory with more rows, having tested each window that is full."""
        memory = self
        while len(rows) >= (room := WINDOW - memory.waiting_rows):
            memory = memory._holding(rows.take(slice(room))).tested(check)
            rows = rows.take(slice(room, None))
        return memory._holding(rows) if len(rows) else memory

    def _holding(self, rows: Rows) -> "Memory":
        if rows.origin is not None:  # a view would keep the whole batch alive
            inputs = {name: values.copy() for name, values in rows.inputs.items()}
            rows = Rows(inputs, rows.y.copy(), rows.index)
        return replace(
            self, waiting=(*self.waiting, rows), waiting_rows=self.waiting_rows + len(rows)
        )

    def tested(self, check: PriorCheck) -> "Memory":
        """Return the memory with no row left waiting."""
        if not self.waiting:
            return self
        rows = self._joined()
        window = Fingerprint.of(rows)
        # These levels sum to the allowed share of false alarms, however long the stream is.
        level = FALSE_ALARMS / ((self.windows + 1) * (self.windows + 2))
        records = find_records(window, level)
        has_room = sum(map(len, self.first)) < WINDOW
        return Memory(
            first=[*self.first, window] if has_room else self.first,
            windows=self.windows + 1,
            rows=self.rows + len(rows),
            records=self.records + (len(rows) if records is None else int(records.max()) + 1),
            returns=self.returns + self._returns_in(window, level),
            known=self.known + check(rows, level),
        )

    def _joined(self) -> Rows:
        """Batches often number their rows from 0, so these are numbered as the stream is."""
        batches = self.waiting
        inputs = {
            name: np.concatenate([batch.inputs[name] for batch in batches])
            for name in batches[0].inputs
        }
        index = batches[0].index
        if len(batches) > 1:
            index = pd.RangeIndex(self.rows, self.rows + self.waiting_rows)
        return Rows(inputs, np.concatenate([batch.y for batch in batches]), index)

    def _returns_in(self, window: Fingerprint, level: float) -> float:
        copies = copies_among(window, self.first, level)
        if not copies.any():
            return 0.0
        keyed = np.concatenate([rows.keyed for rows in self.first])
        rare = np.concatenate([rows.chances for rows in self.first]) * WINDOW < _RARE
        return float(np.isin(window.keyed[copies], keyed[rare]).sum() / max(rare.sum(), 1))

    def to_record(self) -> dict[str, Any]:
        """Describe a memory that has no rows waiting. It holds hashes, but no rows."""
        return {
            "first": [rows.to_record() for rows in self.first],
            "windows": self.windows,
            "rows": self.rows,
            "records": self.records,
            "returns": self.returns,
            "known": self.known,
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Memory":
        """Undo `to_record`."""
        first = [Fingerprint.from_record(rows) for rows in record.get("first", ())]
        return cls(**record | {"first": first})
