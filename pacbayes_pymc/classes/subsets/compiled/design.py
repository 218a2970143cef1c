"""The columns, as the compiled loops multiply them."""

from typing import NamedTuple

import numpy as np
import scipy

from pacbayes_pymc.core.compiling import lean

# Below this share of rows that differ from a column's usual value, it is quicker to list them.
_SPARSE = 0.15
# So many rows show the usual value.
_PROBED_ROWS = 101


class Design(NamedTuple):
    """`columns` is columns × rows, the first being the intercept's.

    A column that is mostly its `usual` value, as a level's is, differs from that by `gaps` in the
    rows `places`, from `pointers[j]` to `pointers[j + 1]`. For the others `usual` is NaN.
    """

    columns: np.ndarray
    offset: np.ndarray
    usual: np.ndarray
    pointers: np.ndarray
    places: np.ndarray
    gaps: np.ndarray


def design_of(columns: np.ndarray, offset: np.ndarray | None) -> Design:
    """Find the sparse columns."""
    rows = columns.shape[1]
    probed = columns[:, :: 1 + rows // _PROBED_ROWS]
    usual = np.median(probed, axis=1)
    sparse = (probed != usual[:, None]).mean(axis=1) < _SPARSE
    listed = scipy.sparse.csr_array(columns[sparse] - usual[sparse, None])
    lengths = np.zeros(len(columns) + 1, dtype=np.int64)
    lengths[1:][sparse] = np.diff(listed.indptr)
    return Design(
        np.ascontiguousarray(columns),
        np.zeros(rows) if offset is None else np.ascontiguousarray(offset),
        np.where(sparse, usual, np.nan),
        np.cumsum(lengths),
        listed.indices.astype(np.int64),
        listed.data,
    )


@lean
def predictor(design: Design, beta: np.ndarray, linear: np.ndarray) -> None:
    """Write each row's linear predictor, with its offset."""
    usual = design.usual
    level = 0.0
    for j in range(len(usual)):
        if not np.isnan(usual[j]):
            level += beta[j] * usual[j]
    offset = design.offset
    for i in range(len(linear)):
        linear[i] = level + offset[i]
    for j in range(len(usual)):
        value = beta[j]
        if value == 0:
            continue
        if np.isnan(usual[j]):
            column = design.columns[j]
            for i in range(len(linear)):
                linear[i] += value * column[i]
        for entry in range(design.pointers[j], design.pointers[j + 1]):
            linear[design.places[entry]] += value * design.gaps[entry]


@lean
def product(design: Design, j: int, values: np.ndarray, total: float) -> float:
    """Return column j times some `values` by row, whose sum is `total`."""
    found = 0.0
    if np.isnan(design.usual[j]):
        column = design.columns[j]
        for i in range(len(values)):
            found += values[i] * column[i]
        return found
    for entry in range(design.pointers[j], design.pointers[j + 1]):
        found += values[design.places[entry]] * design.gaps[entry]
    return found + design.usual[j] * total


@lean
def weighted_gram(
    design: Design, chosen: np.ndarray, weights: np.ndarray, scratch: np.ndarray, out: np.ndarray
) -> None:
    """Write X'WX for the `chosen` columns, each entry at its columns' own place in `out`."""
    for place, a in enumerate(chosen):
        column = design.columns[a]
        total = 0.0
        for i in range(len(weights)):
            scratch[i] = weights[i] * column[i]
            total += scratch[i]
        for b in chosen[: place + 1]:
            out[a, b] = out[b, a] = product(design, b, scratch, total)
