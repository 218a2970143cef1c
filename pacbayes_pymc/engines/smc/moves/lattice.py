"""The move for whole numbers."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from pacbayes_pymc.engines.particles import Target
from pacbayes_pymc.engines.smc.moves.protocol import Move, Proposal, Survey

# A move changes one parameter of each particle, so a sweep makes a move for every few of them.
_COLUMNS_PER_MOVE = 2
# The chance of picking within the seen range. With two values, a step outside seldom succeeds.
_PICK_CHANCE = 0.5
_FLIP_CHANCE = 0.9
# Swaps let one indicator take over from another, where neither both nor none would fit.
_SWAP_CHANCE = 0.25


@dataclass(frozen=True, eq=False)
class Lattice(Move):
    """A symmetric change of one whole-numbered parameter per particle, or a swap of two."""

    columns: np.ndarray
    low: np.ndarray
    span: np.ndarray
    spread: np.ndarray

    @classmethod
    def offered(cls, survey: Survey, last: Self | None) -> list[Self]:
        """Serve any whole-numbered columns."""
        whole = np.flatnonzero(survey.discrete)
        if not len(whole):
            return []
        return [cls.fitted(survey.theta, whole)] * math.ceil(len(whole) / _COLUMNS_PER_MOVE)

    @classmethod
    def fitted(cls, theta: np.ndarray, columns: np.ndarray) -> Self:
        """Take the range and the spread of each parameter from the cloud."""
        values = theta[:, columns]
        low = values.min(axis=0)
        # A parameter stuck at 1 may well be an indicator, whose other value is 0.
        low = np.where(low == 1, 0, low)
        return cls(columns, low, np.maximum(values.max(axis=0) - low + 1, 2), values.std(axis=0))

    def propose(self, theta: np.ndarray, target: Target, rng: np.random.Generator) -> Proposal:
        """Change one parameter of each particle, or swap it with another."""
        size = len(theta)
        count = len(self.columns)
        which = rng.integers(count, size=size)
        place = (np.arange(size), self.columns[which])
        result = theta.copy()
        result[place] = self._changed(theta[place], which, rng)
        if count > 1:
            partners = self.columns[(which + rng.integers(1, count, size)) % count]
            swap = np.flatnonzero(rng.random(size) < _SWAP_CHANCE)
            first = (swap, place[1][swap])
            second = (swap, partners[swap])
            result[first] = theta[second]
            result[second] = theta[first]
        return Proposal(result)

    def _changed(self, old: np.ndarray, which: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Pick another value of the seen range, or take a step that may leave it."""
        size = len(old)
        low = self.low[which]
        span = self.span[which]
        other = low + (old - low + 1 + np.floor(rng.random(size) * (span - 1))) % span
        other = np.where((low <= old) & (old < low + span), other, old)
        length = 1 + np.floor(np.abs(rng.standard_normal(size)) * self.spread[which])
        stepped = old + rng.choice([-1, 1], size) * length
        chance = np.where(span > 2, _PICK_CHANCE, _FLIP_CHANCE)
        return np.where(rng.random(size) < chance, other, stepped)
