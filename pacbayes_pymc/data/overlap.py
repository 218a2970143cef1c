"""Recognising rows that were used before."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy

from pacbayes_pymc.data.rows import Rows

_BEYOND_CHANCE = 1e-3


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """Hashes of each row: of its values, of these with its index label, and of its response."""

    values: np.ndarray
    labelled: np.ndarray
    responses: np.ndarray

    @classmethod
    def of(cls, rows: Rows) -> "Fingerprint":
        """Hash rows, in a way that ignores dtypes and the names and order of the columns."""
        return cls.of_arrays(rows.inputs.values(), rows.y, rows.index)

    @classmethod
    def of_arrays(
        cls, inputs: Iterable[np.ndarray], response: np.ndarray, index: pd.Index
    ) -> "Fingerprint":
        """Hash rows that are given as separate arrays."""
        total = _scramble(_hash(response) + np.uint64(1))
        for array in inputs:
            for column in array.reshape(len(array), -1).T:
                total += _hash(column)
        labels = pd.util.hash_pandas_object(index).to_numpy()
        return cls(total, _scramble(total) + labels, cls.of_responses(response).responses)

    @classmethod
    def of_responses(cls, response: np.ndarray) -> "Fingerprint":
        """Hash rows whose predictors are unknown. The hash is cut short, so it has no inverse."""
        nothing = np.zeros(0, dtype=np.uint64)
        return cls(nothing, nothing, _hash(response.ravel()) >> np.uint64(40))

    def to_record(self) -> dict[str, np.ndarray]:
        """Return the arrays that a file holds."""
        return {"values": self.values, "labelled": self.labelled, "responses": self.responses}

    @classmethod
    def from_record(cls, record: dict[str, np.ndarray]) -> "Fingerprint":
        """Undo `to_record`."""
        return cls(**record)

    def found_in(self, earlier: Iterable["Fingerprint"]) -> int:
        """Count these rows that are among earlier ones, or 0 if chance explains the matches."""
        return max((old.shared_with(self) for old in earlier), default=0)

    def doubtful_in(self, new: "Fingerprint") -> int:
        """Count the matches in `new` if these rows are mostly distinct, where matches are odd."""
        mostly_distinct = len(np.unique(self.values)) > 0.9 * len(self.values)
        return int(np.isin(new.values, self.values).sum()) if mostly_distinct else 0

    def _has_responses_of(self, new: "Fingerprint") -> bool:
        """Whether these are the same rows, though their predictors were recoded or differ."""
        few, many = sorted((self.responses, new.responses), key=len)
        counts = np.unique(many, return_counts=True)[1]
        if len(few) == len(many) and (few == many).all():
            return bool(counts @ np.log(counts / len(many)) < -15)  # ln of the chance of that
        twins, distinct = counts[counts > 1].sum(), np.unique(few)
        chance, seen = (
            (twins + 3 + 3 * np.sqrt(2 * twins)) / len(many),
            np.isin(distinct, many).sum(),
        )
        return bool(
            seen > 3
            and chance < 0.5
            and scipy.special.bdtrc(seen - 1, len(distinct), chance) < 1e-7
        )

    def shared_with(self, new: "Fingerprint") -> int:
        """Count the rows of `new` that are among these, or 0 if chance explains the matches.

        Coarse data repeat by chance. A fresh row matches an old one about as often as an old row
        has a twin (the Good-Turing estimate), so only an excess over that counts.
        """
        size = len(new.values)
        if self._has_responses_of(new):
            return min(size, len(self.responses))
        seen = int(np.isin(new.values, self.values).sum())
        if seen == 0:
            return 0
        distinct, counts = np.unique(self.values, return_counts=True)
        twins = int(counts[counts > 1].sum())
        chance = min(1.0, (twins + np.sqrt(2 * twins)) / len(self.values))
        if scipy.special.bdtrc(seen - 1, size, chance) < _BEYOND_CHANCE:
            return seen
        if size == len(self.values) and (np.sort(new.values) == np.sort(self.values)).all():
            return size
        # Where every pattern recurs, old rows still give themselves away by their index labels.
        in_place = int(np.isin(new.labelled, self.labelled).sum())
        known = new.values[np.isin(new.values, distinct)]
        collision = counts[np.searchsorted(distinct, known)].sum() / (size * len(self.values))
        surprising = (
            in_place and scipy.special.bdtrc(in_place - 1, size, collision) < _BEYOND_CHANCE
        )
        return in_place if surprising else 0


def _hash(column: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        rounded = column.astype(np.float32) + np.float32(0)  # adding 0 turns -0 into 0
    # Zero hashes to zero, so a further level of a factor leaves the other rows as they were.
    return _scramble(rounded.view(np.uint32).astype(np.uint64))


def _scramble(bits: np.ndarray) -> np.ndarray:
    """Mix 64-bit words. Saved files hold the results, so the constants must never change."""
    for multiplier in (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93):
        bits = bits * np.uint64(multiplier)
        bits ^= bits >> np.uint64(32)
    return bits
