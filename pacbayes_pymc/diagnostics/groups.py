"""How a fit can tell its groups apart, and which new rows are of groups that it has seen."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.ensemble import ByClass, Ensemble, any_of
from pacbayes_pymc.averaging.reading import table_for
from pacbayes_pymc.core.protocols import ClassWithData
from pacbayes_pymc.data import Rows
from pacbayes_pymc.data.groups import Groups
from pacbayes_pymc.data.split import Split
from pacbayes_pymc.errors import PacBayesError


def groups_with_own_levels(own: ClassWithData, split: Split) -> Iterator[tuple[str, int]]:
    """Yield each of a class's factors, and how many groups have a level of it to themselves."""
    for name, levels in _factors(own):
        pairs = pd.DataFrame({"level": levels, "group": split.records}).dropna().drop_duplicates()
        yield name, pairs["group"][~pairs["level"].duplicated(keep=False)].nunique()


def _factors(own: ClassWithData) -> Iterator[tuple[str, Any]]:
    """Yield each row's level of each factor, also of one that was coded as columns of flags."""
    for name, levels in own.provenance.factors().items():
        yield repr(name), np.asarray(levels, dtype=object)
    rarest = np.full(len(own.data.rows), np.nan)
    counts = np.full(len(rarest), np.inf)
    for place, column in enumerate(_two_valued(own)):
        flags = column != column[0]
        flags = flags if 2 * flags.sum() <= len(flags) else ~flags
        rarer = flags & (flags.sum() < counts)
        rarest[rarer] = place
        counts[rarer] = flags.sum()
    yield "a factor, or a set of indicator columns,", rarest


def _two_valued(own: ClassWithData) -> Iterator[np.ndarray]:
    for values in own.data.rows.inputs.values():
        if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
            for column in values.reshape(len(values), -1).T:
                if len(pd.unique(column)) == 2:
                    yield column


def has_group_effects(average: Average) -> bool:
    """Whether the heaviest class gives most groups parameters of their own."""
    split = average.ensemble.split
    found = groups_with_own_levels(average.ensemble.classes[average.heaviest], split)
    return any(2 * alone > split.record_count for _, alone in found)


def has_effects_in_disguise(average: Average) -> bool:
    """Whether it does not, but has a predictor by group for every other group.

    Their slopes can then stand in for the groups' effects, and the rows cannot tell which they are.
    """
    codes = average.ensemble.split.group_codes
    assert codes is not None
    firsts = np.unique(codes, return_index=True)[1]
    inputs = average.ensemble.table[average.heaviest].inputs.values()
    tables = (values.reshape(len(values), -1) for values in inputs)
    count = sum(_is_by_group(own, firsts[codes]).sum() for own in tables)
    return bool(2 * count >= len(firsts)) and not has_group_effects(average)


def _is_by_group(columns: np.ndarray, leaders: np.ndarray) -> np.ndarray:
    return np.all(columns == columns[leaders], axis=0)


def of_known_groups(ensemble: Ensemble, data: Any, rows: ByClass) -> np.ndarray:
    """Mark them by their labels, or else where some class can tell their group by its inputs."""
    groups, index = ensemble.split.groups, any_of(rows).index
    assert groups is not None
    assert groups.codes is not None
    if data is None:
        return np.ones(len(index), dtype=bool)
    with suppress(PacBayesError):  # to predict, rows need no labels
        if given := Groups.read(groups.column, table_for(next(iter(rows)), data), index):
            assert given.labels is not None
            return given.labels.isin(given.shared_with(groups))
    found = [_recognised(own, groups.codes, rows[name]) for name, own in ensemble.table.items()]
    return np.any(found, axis=0)


def _recognised(training: Rows, codes: np.ndarray, rows: Rows) -> np.ndarray:
    """Compare the inputs that are constant within groups, if those tell all groups apart."""
    firsts = np.unique(codes, return_index=True)[1]
    parts = [pd.DataFrame({"any": np.zeros(len(firsts) + len(rows))})]
    for name in training.inputs.keys() & rows.inputs.keys():
        old, new = (own.inputs[name].reshape(len(own), -1) for own in (training, rows))
        constant = _is_by_group(old, firsts[codes])
        parts.append(pd.DataFrame(np.vstack([old[firsts], new])[:, constant]))
    hashes = pd.util.hash_pandas_object(pd.concat(parts, axis=1), index=False)
    seen = hashes[: len(firsts)]
    return hashes[len(firsts) :].isin(seen).to_numpy() & seen.is_unique
