"""The move for a cloud that lags far behind its target."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pacbayes_pymc.engines.particles import Target
from pacbayes_pymc.engines.smc.moves.protocol import Move, Proposal, Survey

# The distance to go is unknown, so lengths range from the cloud's own width to this many times it.
_LONGEST = 100


@dataclass(frozen=True, eq=False)
class Stride(Move):
    """A step of one or many times `direction`, forward or back.

    Moves in the cloud's own units stall on a long slope, since the cloud narrows as it climbs.
    """

    direction: np.ndarray

    @classmethod
    def offered(cls, survey: Survey, last: Self | None) -> list[Self]:
        """Serve a cloud whose continuous columns drift."""
        if survey.drift is None:
            return []
        direction = survey.drift * ~survey.discrete
        return [cls(direction)] if direction.any() else []

    def propose(self, theta: np.ndarray, target: Target, rng: np.random.Generator) -> Proposal:
        """Draw each particle's length on the log scale."""
        lengths = rng.choice([-1, 1], len(theta)) * _LONGEST ** rng.random(len(theta))
        return Proposal(theta + np.outer(lengths, self.direction))

    def settled(self, theta: np.ndarray, refit: bool) -> None:
        """Withdraw, as the cloud has arrived."""
