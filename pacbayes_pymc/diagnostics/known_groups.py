"""Which new rows are of groups that a fit has seen."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.ensemble import ByClass, Ensemble, any_of
from pacbayes_pymc.averaging.reading import table_for
from pacbayes_pymc.data import Rows
from pacbayes_pymc.data.groups import Groups
from pacbayes_pymc.errors import PacBayesError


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
        constant = (old == old[firsts[codes]]).all(axis=0)
        parts.append(pd.DataFrame(np.vstack([old[firsts], new])[:, constant]))
    hashes = pd.util.hash_pandas_object(pd.concat(parts, axis=1), index=False)
    seen = hashes[: len(firsts)]
    return hashes[len(firsts) :].isin(seen).to_numpy() & seen.is_unique
