"""Which rows make up one independent unit: copies of a record, or a group."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import scipy

from pacbayes_pymc.core.protocols import ClassData
from pacbayes_pymc.data import Rows
from pacbayes_pymc.data.groups import Groups
from pacbayes_pymc.data.overlap.fingerprint import is_distinct
from pacbayes_pymc.data.overlap.repeats import find_records


def records_of(
    read: Mapping[str, ClassData], rows: Mapping[str, Rows], groups: Groups | None = None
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
