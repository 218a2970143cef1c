"""What a table is sorted by. That makes the neighbours of an independent sample alike too."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pacbayes_pymc.data.dependence.columns import MANY_LEVELS, Column, correlation
from pacbayes_pymc.data.groups import group_means

# A column is sorted although this share of its steps go the wrong way, as after a few corrections.
# It must then follow the rows' positions so closely, which the rising curves of a panel do not.
_STRAY_STEPS = 0.08
_OVERALL = 0.55
# So many steps within a key's ties do not go one way by chance.
_TELLING_STEPS = 20
# A curve in the sort key is a parabola within each stretch, which has this many times √n rows. A
# key that no class reads may number groups, so a stretch has two of those for each coefficient.
_STRETCH = 1.5
_COEFFICIENTS = 3


@dataclass(frozen=True, eq=False)
class Sorting:
    """The `blocks` of the outer sort keys, and the fine `keys` that are sorted within each."""

    blocks: np.ndarray
    keys: list[Column]
    fixes_response: bool

    @classmethod
    def of(cls, columns: list[Column]) -> "Sorting":
        """Find the keys, from the outermost inwards. The first column is the response."""
        columns = [own for own in columns if not own.numbers_rows]
        blocks = np.zeros(len(columns[0].numbers), dtype=int)
        while True:
            keys = [own for own in columns if _is_sorted(own, blocks)]
            if any(own.role == "response" for own in keys):  # rows may be numbered after sorting
                keys = [own for own in keys if own.role != "unread" or own.kind != "number"]
            outer = [own for own in keys if _is_coarse(own) or _has_inner_key(own, blocks, columns)]
            # Beside a clock that runs through the whole table, a coarse key only marks eras.
            if not outer or (not blocks.any() and any(own.is_clock for own in keys)):
                keys.sort(key=lambda own: (own.role != "response", own.kind != "date", -own.levels))
                changes = np.diff(columns[0].numbers)[np.diff(blocks) == 0]
                return cls(blocks, keys, not changes.any())
            blocks = _cut(blocks, outer)

    @property
    def clock(self) -> Column | None:
        """A key that tells the time, if there is one."""
        return next((own for own in self.keys if own.is_clock), None)

    def remainder(self, values: np.ndarray) -> np.ndarray:
        """Take from some values what follows the keys. What follows a clock stays."""
        # Within blocks, a predictor's own curve may differ from block to block.
        has_curves = self.blocks.any() and any(own.role != "unread" for own in self.keys)
        if has_curves and self.fixes_response:  # the key then all but fixes the residuals
            return np.zeros(len(values))
        curved = [own for own in self.keys if own.kind != "label"]
        if curved and (has_curves or self.clock is None):
            return self.less_curves(values, curved[0])
        return less_means(values, self.blocks)

    def less_curves(self, values: np.ndarray, key: Column, most: float = math.inf) -> np.ndarray:
        """Take from each block's values a curve in a sorted column, of at `most` so many pieces."""
        left = np.empty(len(values))
        fewest_rows = _STRETCH * math.sqrt(len(values))
        fewest_values = _COEFFICIENTS * (2 if key.role == "unread" else 1)
        for block in np.split(np.arange(len(values)), np.flatnonzero(np.diff(self.blocks)) + 1):
            starts = np.flatnonzero(np.diff(key.codes[block], prepend=-1))
            count = round(min(len(block) / fewest_rows, len(starts) / fewest_values, most))
            cuts = [own[0] for own in np.array_split(starts, max(1, count))[1:]]
            for rows in np.split(block, cuts):
                powers = np.vander(key.codes[rows] - key.codes[rows].mean(), _COEFFICIENTS)
                left[rows] = values[rows] - powers @ np.linalg.lstsq(powers, values[rows])[0]
        return left


def less_means(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Take from each value the mean of those with its code."""
    return values - group_means(values, codes)[codes]


def _cut(blocks: np.ndarray, keys: list[Column]) -> np.ndarray:
    return np.append(0, np.cumsum(np.diff([blocks, *(own.numbers for own in keys)]).any(axis=0)))


def _is_coarse(column: Column) -> bool:
    return column.levels < MANY_LEVELS or column.role == "factor"


def _has_inner_key(key: Column, blocks: np.ndarray, columns: list[Column]) -> bool:
    """Whether the ties of a key, which cannot be a number of groups, are sorted in turn."""
    if key.role == "unread" or key.is_clock:
        return False
    ties = _cut(blocks, [key])
    fine = (own for own in columns if own.kind == "number" and not _is_coarse(own))
    return any(_is_sorted(own, ties, _TELLING_STEPS) for own in fine)


def _is_sorted(column: Column, blocks: np.ndarray, fewest_moves: int = 1) -> bool:
    """Whether a column changes within blocks, and there only rises or only falls."""
    steps = np.diff(column.numbers)[np.diff(blocks) == 0]
    moves = np.count_nonzero(steps)
    if moves < fewest_moves or len(steps) < MANY_LEVELS:
        return False
    if column.kind == "label" or _is_coarse(column):
        return bool(blocks[-1] + 1 + moves == len(pd.unique(blocks * column.levels + column.codes)))
    strays = min((steps > 0).sum(), (steps < 0).sum())
    if not strays or strays > _STRAY_STEPS * moves:
        return not strays
    places, values = (less_means(own, blocks) for own in (np.arange(len(blocks)), column.codes))
    return abs(correlation(places, values)) > _OVERALL
