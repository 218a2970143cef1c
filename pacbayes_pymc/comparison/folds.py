"""Dealing rows into folds, so that each fold's fit sees what is rare."""

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.ensemble import Ensemble
from pacbayes_pymc.averaging.reading import OwnData
from pacbayes_pymc.data import Table
from pacbayes_pymc.errors import PacBayesError

# More records than this fall into one of two random folds less than once in a thousand times.
_RARE = 10
# A table of counts is spread over about so many rows at most, to keep the fits quick.
_MOST_CASES = 20_000


def records_in(ensemble: Ensemble) -> np.ndarray:
    """Number the record of each row of the table."""
    records = ensemble.split.records
    return np.arange(len(ensemble.first.data.rows)) if records is None else records


def select(ensemble: Ensemble, rows: np.ndarray) -> OwnData:
    """Return some rows of the table, as data for each class."""
    tables = {}
    for name, own in ensemble.data.items():
        places = rows if own.kept is None else np.flatnonzero(own.kept)[rows]
        tables[name] = Table(own.source).take(places)
    return OwnData(tables)


def by_case(ensemble: Ensemble) -> OwnData:
    """Return a table of counts with a row for each case, or for each few of very many.

    Held out as a whole, a cell would leave only the other responses of its kind to fit on.
    """
    counts = ensemble.repeats
    pieces = np.ceil(counts * min(1, _MOST_CASES / counts.sum())).astype(int)
    rows = np.repeat(np.arange(len(counts)), pieces)
    shares = {ensemble.count_column: (counts / pieces)[rows]}
    return OwnData(
        {
            name: {key: x.reset_index(drop=True) for key, x in own.items()} | shares
            for name, own in select(ensemble, rows).items()
        }
    )


def deal(ensemble: Ensemble, folds: int) -> np.ndarray:
    """Return each row's fold. Copies of a record share one, and each stratum is spread evenly."""
    split = ensemble.split
    if folds > split.record_count:
        units = "rows" if split.records is None else "distinct records"
        units = "groups" if split.grouped else units
        raise PacBayesError(f"folds is {folds}, but there are only {split.record_count} {units}.")
    _, first_rows, records = np.unique(records_in(ensemble), return_index=True, return_inverse=True)
    assigned = split.folds(folds, _strata(ensemble, first_rows)[records])
    y = ensemble.first.data.rows.y
    ensemble.outcome.check_varies(y)
    for fold in range(folds):
        rest = y[assigned != fold]
        if np.ptp(rest) == 0:
            odd = len(np.unique(records[y != rest[0]]))
            raise PacBayesError(
                f"The response {ensemble.outcome.name!r} is the same in all but {odd} of the "
                "records, so the folds that are left to fit on would show one value only. "
                "Cross-validation needs at least two records that differ from the rest. Collect "
                "more, or use pb.fit on all rows."
            )
    return assigned


def _strata(ensemble: Ensemble, rows: np.ndarray) -> np.ndarray:
    """A row's stratum is its response's group or, unless that is rare, its rarest rare level."""
    y = ensemble.first.data.rows.y
    _, strata, counts = np.unique(y[rows], return_inverse=True, return_counts=True)
    if ensemble.outcome.labels is None:
        # Numbers form a group only if most are the same, as with counts that are mostly zero.
        strata = 1 * ((strata == counts.argmax()) & (2 * counts.max() > len(rows)))
    sizes = np.where(np.bincount(strata)[strata] > _RARE, _RARE + 1, 0)
    columns = {n: x for own in select(ensemble, np.arange(len(y))).values() for n, x in own.items()}
    for column in (x for x in columns.values() if np.ndim(x) == 1 and x.dtype.kind in "OU"):
        codes = pd.factorize(np.asarray(column, dtype=object)[rows], use_na_sentinel=False)[0]
        counts = np.bincount(codes)[codes]
        rarer = (counts > 1) & (counts < sizes)  # a level that occurs once cannot be spread
        strata = np.where(rarer, strata.max() + 1 + codes, strata)
        sizes = np.where(rarer, counts, sizes)
    return strata
