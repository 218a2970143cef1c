"""Hashes of rows, by which they are recognised later. Saved files hold them."""

import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.data.overlap.resolution import match_chances
from pacbayes_pymc.data.rows import Rows

_NOTHING = np.zeros(0, dtype=np.uint64)
_STORED = ("values", "labelled", "responses", "keyed", "chances", "inputs", "ranks")


class Fingerprint:
    """Several hashes of each row, which ignore dtypes. Each is computed on first use.

    Hashes that are not known are empty, such as all but `responses` without the predictors.
    """

    def __init__(self, rows: Rows | None) -> None:
        self._rows = rows

    @classmethod
    def of(cls, rows: Rows) -> "Fingerprint":
        """Hash rows that have a response. Of several values, the first stands for it."""
        if rows.response is not None and rows.y.ndim > 1:
            rows = Rows({**rows.inputs, "further values": rows.y[:, 1:]}, rows.y[:, 0], rows.index)
        return cls(rows)

    @classmethod
    def of_responses(cls, response: np.ndarray) -> "Fingerprint":
        """Hash rows whose predictors are unknown."""
        return cls.of_hashes({"responses": _response_hashes(response)})

    @classmethod
    def of_hashes(cls, hashes: Mapping[str, Any]) -> "Fingerprint":
        """Undo `hashes`."""
        fingerprint = cls(None)
        for name in _STORED:
            setattr(fingerprint, name, hashes.get(name, _NOTHING))
        return fingerprint

    @classmethod
    def joined(cls, parts: Sequence["Fingerprint"]) -> "Fingerprint":
        """Return the hashes of several sets of rows together."""
        return cls.of_hashes(
            {name: np.concatenate([getattr(own, name) for own in parts]) for name in _STORED}
        )

    def hashes(self) -> dict[str, np.ndarray]:
        """Return the arrays that a file holds."""
        return {name: getattr(self, name) for name in _STORED}

    def without_rows(self) -> "Fingerprint":
        """Return the hashes alone, for whatever outlives the rows."""
        return self.of_hashes(self.hashes())

    def __len__(self) -> int:
        return len(self.responses if self._rows is None else self._rows)

    @property
    def rows(self) -> Rows:
        """The rows themselves, for a fingerprint that was just made of them."""
        assert self._rows is not None
        return self._rows

    def predictors(self) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each column of `rows` with its name."""
        for name, array in self.rows.inputs.items():
            for place, column in enumerate(array.reshape(len(array), array[:1].size).T):
                yield f"{name} {place}", column

    def of_columns(self, names: Collection[str]) -> "Fingerprint":
        """Hash the same rows by their response and some of `predictors`."""
        wanted = set(names)
        inputs = {name: column for name, column in self.predictors() if name in wanted}
        return Fingerprint(Rows(inputs, self.rows.y, self.rows.index))

    @cached_property
    def values(self) -> np.ndarray:
        """Of each row's values, whatever the names and the order of the columns."""
        total = _response_term(self.rows.y)
        for _, column in self.predictors():
            total += _hash(column)
        return total

    @cached_property
    def keyed(self) -> np.ndarray:
        """Of each row's values together with their columns' names."""
        total = _response_term(self.rows.y)
        for name, column in self.predictors():
            odd_key = np.uint64(2 * zlib.crc32(name.encode(errors="replace")) + 1)
            total += _hash(column) * odd_key
        return total

    @property
    def keyed_predictors(self) -> np.ndarray:
        """As `keyed`, but without the response."""
        return self.keyed - _response_term(self.rows.y)

    @cached_property
    def labelled(self) -> np.ndarray:
        """Of each row's values together with its index label."""
        return _scramble(self.values) + pd.util.hash_pandas_object(self.rows.index).to_numpy()

    @property
    def labels(self) -> np.ndarray:
        """Of each row's index label."""
        return self.labelled - _scramble(self.values)

    @property
    def is_numbered_from_zero(self) -> bool:
        """Whether the index labels are mere positions, as in any other table."""
        positions = pd.util.hash_pandas_object(pd.RangeIndex(len(self))).to_numpy()
        return np.array_equal(self.labels, positions)

    @cached_property
    def responses(self) -> np.ndarray:
        """Of each row's response."""
        return _response_hashes(self.rows.y)

    @cached_property
    def inputs(self) -> np.ndarray:
        """As `values`, but without the response."""
        return self.values - _response_term(self.rows.y)

    @cached_property
    def ranks(self) -> np.ndarray:
        """Each response's place among the distinct ones, which a logarithm leaves as it is."""
        return np.unique(self.rows.y, return_inverse=True)[1].astype(np.uint64)

    @cached_property
    def chances(self) -> np.ndarray:
        """For each row, the chance that a fresh row equals it."""
        _, first, which, counts = np.unique(
            self.keyed, return_index=True, return_inverse=True, return_counts=True
        )
        predictors = [in_single_precision(column[first]) for _, column in self.predictors()]
        chances = match_chances([*predictors, in_single_precision(self.rows.y[first])], counts)
        # Zero stands for "none" in columns of any resolution, and often in all of them at once.
        blank = ~np.any(predictors, axis=0) if predictors else np.zeros(len(first), dtype=bool)
        chances[blank] = np.maximum(chances, (counts - 1) / len(self))[blank]
        return chances[which]


def is_distinct(column: np.ndarray) -> bool:
    """Whether no two values of a column, or of a matrix's first, have the same hash."""
    values = np.sort(in_single_precision(column if column.ndim == 1 else column[:, 0]))
    return bool((values[1:] != values[:-1]).all())


def overlap(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two sets of hashes share one. On a few thousand, `np.isin` is far slower."""
    first = np.sort(first)
    second = np.sort(second)
    places = np.minimum(np.searchsorted(second, first), len(second) - 1)
    return bool(len(second) and (second[places] == first).any())


def lone_matches(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the places, in each array, of the values that occur once in both."""
    found = (np.unique(own, return_index=True, return_counts=True) for own in (first, second))
    here, there = (places[counts == 1] for _, places, counts in found)
    _, ours, theirs = np.intersect1d(first[here], second[there], return_indices=True)
    return here[ours], there[theirs]


def in_single_precision(values: np.ndarray) -> np.ndarray:
    """Round values as the hashes do."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32) + np.float32(0)  # adding 0 turns -0 into 0


def _hash(column: np.ndarray) -> np.ndarray:
    # Zero hashes to zero, so a further level of a factor leaves the other rows as they were.
    return _scramble(in_single_precision(column).view(np.uint32).astype(np.uint64))


def _response_term(response: np.ndarray) -> np.ndarray:
    return _scramble(_hash(response) + np.uint64(1))


def _response_hashes(response: np.ndarray) -> np.ndarray:
    """The hash is cut short, so that it has no inverse."""
    return _hash(response.ravel()) >> np.uint64(40)


def _scramble(bits: np.ndarray) -> np.ndarray:
    """Mix 64-bit words. Saved files hold the results, so the constants must never change."""
    for multiplier in (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93):
        bits = bits * np.uint64(multiplier)
        bits ^= bits >> np.uint64(32)
    return bits
