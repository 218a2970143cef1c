"""Where a design's rows come from: a pool, or ranges."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import scipy

from pacbayes_pymc.data import Table
from pacbayes_pymc.design.raw_rows import RawRows
from pacbayes_pymc.errors import PacBayesError, check_number

_CANDIDATES = 4096


class Ranges:
    """A (low, high) pair for each numeric column, or a list of words for a factor."""

    def __init__(self, bounds: Any) -> None:
        if not isinstance(bounds, Mapping) or not bounds:
            raise PacBayesError("bounds must map columns to ranges, such as {'dose': (0, 10)}.")
        self.bounds = {name: _checked_range(name, own) for name, own in bounds.items()}
        self.levels = {name: own for name, own in self.bounds.items() if isinstance(own[0], str)}

    def _rows(self, unit: np.ndarray, first: int) -> RawRows:
        columns = {}
        for (name, own), share in zip(self.bounds.items(), unit.T, strict=True):
            if name in self.levels:
                columns[name] = np.array(own, dtype=object)[
                    np.minimum(share * len(own), len(own) - 1).astype(int)
                ]
            else:
                columns[name] = own[0] + share * (own[1] - own[0])
        return RawRows(columns, pd.RangeIndex(first, first + len(unit)))

    def space_filling(self, size: int, first: int, rng: np.random.Generator) -> RawRows:
        """Return an optimised Latin hypercube, numbered from `first`."""
        method = "random-cd" if size > 2 and len(self.bounds) > 1 else None
        return self._rows(
            scipy.stats.qmc.LatinHypercube(len(self.bounds), optimization=method, rng=rng).random(
                size
            ),
            first,
        )

    def candidates(self, size: int, rng: np.random.Generator) -> RawRows:
        """Return fresh Sobol points, enough to choose a batch of `size` from."""
        power = int(np.ceil(np.log2(max(_CANDIDATES, 16 * size))))
        return self._rows(scipy.stats.qmc.Sobol(len(self.bounds), rng=rng).random_base2(power), 0)


def _checked_range(name: Any, own: Any) -> list[Any]:
    values = [] if isinstance(own, str) or not np.iterable(own) else list(own)
    if values and all(isinstance(value, str) for value in values):
        return values
    if len(values) != 2:
        raise PacBayesError(
            f"bounds[{name!r}] must be (low, high) or a list of words, but is {own!r}."
        )
    low = check_number(f"The lower bound of {name!r}", values[0])
    return [low, check_number(f"The upper bound of {name!r}", values[1], low)]


def positions_in(raw: RawRows, rows: RawRows, eligible: np.ndarray) -> np.ndarray:
    """Return where each of `rows` stands among a sheet's eligible rows, or −1.

    Rows are matched by their values. Among equal ones, the one with the same label is taken.
    """
    names = [name for name in raw.columns if name in rows.columns]
    wanted, found, free = rows.keys(names), np.full(len(rows), -1), eligible.copy()
    if raw.index.is_unique and len(raw):
        places = raw.index.get_indexer(rows.index)
        for row in np.flatnonzero((places >= 0) & (raw.take(places).keys(names) == wanted)):
            if free[places[row]]:
                found[row], free[places[row]] = places[row], False
    keys = raw.keys(names) if (found < 0).any() and len(raw) else wanted[:0]
    for row in np.flatnonzero((found < 0) & np.isin(wanted, keys)):
        if len(equal := np.flatnonzero(free & (keys == wanted[row]))):
            found[row], free[equal[0]] = equal[0], False
    return found


def levels_of(pool: Any) -> dict[Any, list[Any]]:
    """Return the levels of the pool's factors, which a small batch will not all show."""
    table = Table(pool)
    levels: dict[Any, list[Any]] = {}
    for name in table.names:
        column = table.column(name)
        if np.ndim(column) == 1 and column.dtype.kind == "O" and not pd.isna(column).any():
            with suppress(PacBayesError):  # a class that reads the column will say what is wrong
                levels |= {name: table.levels(name)} if table.is_text(name) else {}
    return levels


def ordered_in(pool: Any) -> list[Any]:
    """Return the pool's ordered categoricals, which a formula may compare."""
    table = Table(pool)
    dtypes = {name: getattr(table.column(name), "dtype", None) for name in table.names}
    return [name for name, dtype in dtypes.items() if getattr(dtype, "ordered", False)]
