"""The ranges from which a design without a pool takes its rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy

from pacbayes_pymc.design.raw_rows import RawRows
from pacbayes_pymc.errors import PacBayesError, check_number

# Enough Sobol points to cover a few ranges finely, and to leave a choice for each row of a batch.
_CANDIDATES = 4096
_PER_ROW = 16


class Ranges:
    """A (low, high) pair for each numeric column, or a list of words for a factor."""

    def __init__(self, bounds: Any) -> None:
        if not isinstance(bounds, Mapping) or not bounds:
            raise PacBayesError("bounds must map columns to ranges, such as {'dose': (0, 10)}.")
        self.bounds = {name: _checked_range(name, own) for name, own in bounds.items()}
        self.levels = {name: own for name, own in self.bounds.items() if isinstance(own[0], str)}

    def _rows(self, unit: np.ndarray) -> RawRows:
        """Map points of the unit cube to the ranges."""
        columns = {}
        for (name, own), share in zip(self.bounds.items(), unit.T, strict=True):
            if name in self.levels:
                codes = np.minimum(share * len(own), len(own) - 1).astype(int)
                columns[name] = np.array(own, dtype=object)[codes]
            else:
                columns[name] = own[0] + share * (own[1] - own[0])
        return RawRows(columns, pd.RangeIndex(len(unit)))

    def space_filling(self, size: int, rng: np.random.Generator) -> RawRows:
        """Return a Latin hypercube, optimised unless it is too small to be rearranged."""
        method = "random-cd" if size > 2 and len(self.bounds) > 1 else None
        cube = scipy.stats.qmc.LatinHypercube(len(self.bounds), optimization=method, rng=rng)
        return self._rows(cube.random(size))

    def candidates(self, size: int, rng: np.random.Generator) -> RawRows:
        """Return fresh Sobol points, enough to choose a batch of `size` from."""
        power = int(np.ceil(np.log2(max(_CANDIDATES, _PER_ROW * size))))
        return self._rows(scipy.stats.qmc.Sobol(len(self.bounds), rng=rng).random_base2(power))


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
