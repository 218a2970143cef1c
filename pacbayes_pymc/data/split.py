"""Which rows of a table train, which shape a certificate's prior, and which are certified."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pacbayes_pymc.data.groups import Groups
from pacbayes_pymc.data.timeline import Timeline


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
    """The records in an order, of which those that are set aside come first.

    All rows of a record fall on the same side of any cut. The masks cover the whole table.

    Attributes
    ----------
    _ranks
        For each row, its record's place in that order.
    records
        The independent unit of each row, numbered from 0: its group, or else the record that it is
        a copy of. None if each row is a unit.
    groups
        What the user said of the rows' dependence, if anything.
    timeline
        When the rows came about, if the user said so. They are then in that order, and any groups
        are its units.
    """

    _ranks: np.ndarray
    records: np.ndarray | None = None
    reserved: ReservedRows = ReservedRows()
    groups: Groups | None = None
    timeline: Timeline | None = None

    @classmethod
    def shuffled(
        cls,
        count: int,
        records: np.ndarray | None,
        reserved: ReservedRows,
        groups: Groups | None,
        rng: np.random.Generator,
    ) -> "Split":
        """Put this many records in a random order."""
        order = rng.permutation(count)
        return cls(order if records is None else order[records], records, reserved, groups)

    @property
    def size(self) -> int:
        """The number of rows."""
        return len(self._ranks)

    def first(self, records: int) -> np.ndarray:
        """Mark the rows of the first so many records."""
        return self._ranks < records

    def count(self, rows: np.ndarray) -> int:
        """Return the number of records to which the marked rows belong."""
        return int(np.count_nonzero(np.bincount(self._ranks[rows])))

    def folds(self, count: int, strata: np.ndarray | None = None) -> np.ndarray:
        """Deal the records in their order, and return each row's fold.

        The records of one of the rows' `strata` are dealt together, and so are spread evenly.
        """
        if strata is None:
            return self._ranks % count
        firsts = np.unique(self._ranks, return_index=True)[1]
        places = np.argsort(np.argsort(strata[firsts], kind="stable"))
        return places[self._ranks] % count

    @property
    def holds_back(self) -> bool:
        """Whether some class trains on the first records, so that all are weighed on the rest."""
        return self.reserved.training > 0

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
        return self.size if self.records is None else int(self.records.max()) + 1

    @property
    def group_codes(self) -> np.ndarray | None:
        """Each row's group as the user named it, numbered from 0."""
        return None if self.groups is None else self.groups.codes

    @cached_property
    def copies(self) -> np.ndarray:
        """The rows, or the whole groups, that repeat an earlier record."""
        return copies_in(self.size, self.records, self.group_codes)

    @cached_property
    def weighed(self) -> np.ndarray:
        """The rows on which the classes are weighed."""
        return ~self.first(self.reserved.training)

    @property
    def set_aside(self) -> int:
        """The number of records that some class has reserved."""
        return max(self.reserved.training, self.reserved.scaling)

    @cached_property
    def scaling_rows(self) -> np.ndarray:
        """The rows that a class's own prior may know."""
        return self.first(self.set_aside)

    @property
    def certified(self) -> np.ndarray:
        """The rows that no prior has seen."""
        return ~self.scaling_rows
