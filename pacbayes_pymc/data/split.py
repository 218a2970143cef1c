"""The random order in which the classes of an average set rows aside."""

from dataclasses import dataclass

import numpy as np

from pacbayes_pymc.core.execution import Seed


@dataclass(frozen=True, eq=False)
class Split:
    """Orders the records, so that all copies of one fall on the same side of any cut.

    Attributes
    ----------
    seed
        The same for all classes of an average.
    records
        The record that each row is an entry of, numbered from 0. None if no row is a copy.
    """

    seed: Seed
    records: np.ndarray | None = None

    def record_count(self, rows: int) -> int:
        """Return the number of records among this many rows."""
        return rows if self.records is None else int(self.records.max()) + 1

    def ranks(self, rows: int) -> np.ndarray:
        """Return, for each row, its record's place in the random order."""
        order = self.seed.rng("reserved").permutation(self.record_count(rows))
        return order if self.records is None else order[self.records]
