"""Which rows make up one independent unit: copies of a record, or a group."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pandas as pd
import scipy

from pacbayes_pymc.core.protocols import ClassData
from pacbayes_pymc.data import Rows, blocks
from pacbayes_pymc.data.groups import Groups
from pacbayes_pymc.data.overlap.fingerprint import is_distinct
from pacbayes_pymc.data.overlap.repeats import find_records

# Blocks of this many stay in the processor's cache.
CACHED_LOSSES = 2**17


def records_of(
    read: Mapping[str, ClassData], rows: Mapping[str, Rows], groups: Groups | None
) -> np.ndarray | None:
    """Number the unit of each row; None if each row is one.

    Rows that any one class takes for copies are one record, since that class could learn them by
    heart. Groups that share a record are one unit.
    """
    if groups is not None and groups.labels is None:
        return None
    codes = None if groups is None else groups.codes
    if is_distinct(next(iter(rows.values())).y):
        return codes
    found = [_copies(own, rows[name], codes) for name, own in read.items()]
    partitions = [own for own in (codes, *found) if own is not None]
    return _joined(partitions) if partitions else None


def _copies(data: ClassData, rows: Rows, groups: np.ndarray | None) -> np.ndarray | None:
    hashed = data.fingerprint(rows)
    if groups is None:
        return find_records(hashed)
    # Within a group, rows may be equal as often as they like.
    firsts = ~pd.MultiIndex.from_arrays([groups, hashed.values]).duplicated()
    found = find_records(data.fingerprint(rows.take(firsts)))
    if found is None:
        return None
    records = len(rows) + np.arange(len(rows))
    records[firsts] = found
    return records


def _joined(partitions: list[np.ndarray]) -> np.ndarray:
    """Put two rows in one unit if a chain of these partitions links them."""
    if len(partitions) == 1:
        return partitions[0]
    n = len(partitions[0])
    leaders = []
    for own in partitions:
        _, firsts, which = np.unique(own, return_index=True, return_inverse=True)
        leaders.append(firsts[which])
    ends = np.tile(np.arange(n), len(partitions)), np.concatenate(leaders)
    links = scipy.sparse.coo_array((np.ones(len(ends[0])), ends), shape=(n, n))
    return pd.factorize(scipy.sparse.csgraph.connected_components(links, directed=False)[1])[0]


def group_sums(
    values: Callable[[np.ndarray], np.ndarray],
    positions: np.ndarray,
    groups: np.ndarray,
    width: int,
    fewest: int,
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Sum draws × rows of `values` within groups, holding only a block at a time.

    Yield the positions of some whole groups, group after group; each one's size; and their sums.
    """
    positions = positions[np.argsort(groups[positions], kind="stable")]
    starts = np.flatnonzero(np.diff(groups[positions], prepend=-1))
    ends = np.append(starts[1:], len(positions))
    step = max(1, fewest, CACHED_LOSSES // width)
    cuts = np.flatnonzero(np.diff(ends // step, prepend=-1))
    for first, last in zip(cuts, [*cuts[1:], len(starts)], strict=True):
        own = positions[starts[first] : ends[last - 1]]
        sizes = ends[first:last] - starts[first:last]
        owners = np.repeat(np.arange(len(sizes)), sizes)
        sums = None
        for part in blocks(len(own), width, CACHED_LOSSES, fewest):
            found = values(own[part])
            sums = np.zeros((len(found), len(sizes))) if sums is None else sums
            present, firsts = np.unique(owners[part], return_index=True)
            sums[:, present] += np.add.reduceat(found, firsts, axis=1)
        assert sums is not None
        yield own, sizes, sums
