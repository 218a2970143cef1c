"""One row's columns without formulaic, which takes far longer than a step of a stream."""

from collections.abc import Mapping
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from pacbayes_pymc.classes.subsets.formula.columns import Columns
from pacbayes_pymc.data import Table
from pacbayes_pymc.data.plain import are_plain
from pacbayes_pymc.errors import PacBayesError

# A term remembers so many values. Those of a measurement under a transform never recur.
_MOST_REMEMBERED = 1024


class RowColumns:
    """A column is a product of bare numbers and of a part that the term's other variables decide.

    The `columns`, which must treat rows separately, compute that part once for each value of
    those, such as a factor's level. `order` picks the columns to return.
    """

    def __init__(self, columns: Columns, order: np.ndarray) -> None:
        self._columns = columns
        self._numbers = columns.bare_numbers
        reading = {name: columns.reading(name)[columns.owners] for name in columns.variables}
        groups: dict[tuple[Any, ...], list[int]] = {}
        for j in order:
            others = (x for x, own in reading.items() if own[j] and x not in self._numbers)
            groups.setdefault(tuple(others), []).append(j)
        self._parts: list[tuple[Any, ...]] = [(names, which, {}) for names, which in groups.items()]
        # Where to find what each column multiplies: in a list of 1, the numbers and the parts.
        parts = {j: k for k, j in enumerate(chain(*groups.values()), 1 + len(self._numbers))}
        places = [
            [parts[j], *(k for k, x in enumerate(self._numbers, 1) if reading[x][j])] for j in order
        ]
        self._places = [np.array(own) for own in zip_longest(*places, fillvalue=0)]

    def __call__(self, row: Mapping[Any, Any]) -> np.ndarray | None:
        """Return the columns of a row, or None if anything is odd about it."""
        values = [1.0, *map(row.get, self._numbers)]
        if not are_plain(values):
            return None
        computed = None
        try:
            for names, which, known in self._parts:
                given = (*map(row.get, names),)
                key = (*map(type, given), given)
                if (part := known.get(key)) is None:
                    computed = self._with_ones(row) if computed is None else computed
                    if len(known) == _MOST_REMEMBERED:
                        known.clear()
                    part = known[key] = computed[which].tolist()
                values += part
        except (PacBayesError, TypeError):  # the latter for a value without a hash
            return None
        array = np.array(values, float)
        found = array[self._places[0]]
        for places in self._places[1:]:
            found *= array[places]
        return found

    def _with_ones(self, row: Mapping[Any, Any]) -> np.ndarray:
        table = Table.of_row({**row, **dict.fromkeys(self._numbers, 1.0)})
        table.require(self._columns.variables)
        return self._columns.read(table)[0]
