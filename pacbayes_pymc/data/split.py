"""Which rows of a table train, which shape a certificate's prior, and which are certified."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Claim:
    """How many records a class needs set aside.

    Attributes
    ----------
    training
        Records that make the class's hypotheses. No class is weighed or certified on them.
    pilot
        Records that shape the certificate's prior. They are weighed on, but not certified.
    """

    training: int = 0
    pilot: int = 0


@dataclass(frozen=True, eq=False)
class Split:
    """The records in a random order, of which those that are set aside come first.

    All copies of a record fall on the same side of any cut. The masks cover the whole table.

    Attributes
    ----------
    ranks
        For each row, its record's place in that order.
    records
        The record that each row is an entry of, numbered from 0. None if no row is a copy.
    """

    ranks: np.ndarray
    records: np.ndarray | None
    claim: Claim

    @classmethod
    def at_random(
        cls, count: int, records: np.ndarray | None, claim: Claim, rng: np.random.Generator
    ) -> "Split":
        """Order `count` records."""
        order = rng.permutation(count)
        return cls(order if records is None else order[records], records, claim)

    @property
    def record_count(self) -> int:
        """The number of records."""
        return len(self.ranks) if self.records is None else int(self.records.max()) + 1

    @cached_property
    def weighed(self) -> np.ndarray:
        """The rows on which the classes are weighed."""
        return self.ranks >= self.claim.training

    @cached_property
    def pilot_rows(self) -> np.ndarray:
        """The rows that may shape the certificate's prior."""
        return self.ranks < max(self.claim.training, self.claim.pilot)

    @property
    def certified(self) -> np.ndarray:
        """The rows that no prior has seen."""
        return ~self.pilot_rows
