"""Which rows of a table train, which shape a certificate's prior, and which are certified."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pacbayes_pymc.data.groups import Groups


def copies_in(size: int, records: np.ndarray | None, groups: np.ndarray | None) -> np.ndarray:
    """Mark all rows but each record's first. With groups, its first group stands for a record."""
    if records is None:
        return np.zeros(size, dtype=bool)
    entries = np.arange(size) if groups is None else groups
    _, firsts, which = np.unique(records, return_index=True, return_inverse=True)
    return entries != entries[firsts][which]


@dataclass(frozen=True)
class ReservedRows:
    """How many records a class needs set aside.

    Attributes
    ----------
    training
        Records that make the class's hypotheses. No class is weighed or certified on them.
    scaling
        Records that give a class's prior its units. They are weighed on, but not certified.
    """

    training: int = 0
    scaling: int = 0


@dataclass(frozen=True, eq=False)
class Split:
    """The records in a random order, of which those that are set aside come first.

    All rows of a record fall on the same side of any cut. The masks cover the whole table.

    Attributes
    ----------
    ranks
        For each row, its record's place in that order.
    records
        The independent unit of each row, numbered from 0: its group, or else the record that it is
        a copy of. None if each row is a unit.
    groups
        What the user said of the rows' dependence, if anything.
    """

    ranks: np.ndarray
    records: np.ndarray | None
    claim: ReservedRows
    groups: Groups | None = None

    @property
    def grouped(self) -> bool:
        """Whether the records are the user's groups."""
        return self.groups is not None and self.groups.labels is not None

    @property
    def vouched(self) -> bool:
        """Whether the user vouches that equal rows are distinct records, here and elsewhere."""
        return self.groups is not None and self.groups.labels is None

    @property
    def record_count(self) -> int:
        """The number of records."""
        return len(self.ranks) if self.records is None else int(self.records.max()) + 1

    @property
    def group_codes(self) -> np.ndarray | None:
        """Each row's group as the user named it, numbered from 0."""
        return None if self.groups is None else self.groups.codes

    @cached_property
    def copies(self) -> np.ndarray:
        """The rows, or the whole groups, that repeat an earlier record."""
        return copies_in(len(self.ranks), self.records, self.group_codes)

    @cached_property
    def weighed(self) -> np.ndarray:
        """The rows on which the classes are weighed."""
        return self.ranks >= self.claim.training

    @property
    def set_aside(self) -> int:
        """The number of records that some class has claimed."""
        return max(self.claim.training, self.claim.scaling)

    @cached_property
    def scaling_rows(self) -> np.ndarray:
        """The rows that a class's own prior may know."""
        return self.ranks < self.set_aside

    @property
    def certified(self) -> np.ndarray:
        """The rows that no prior has seen."""
        return ~self.scaling_rows
