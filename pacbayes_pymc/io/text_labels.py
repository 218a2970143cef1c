"""Matching new rows to labels of which a file kept only the text.

Format 1 kept no more of an interval, a Period or a date. No format does of a user's own class.
"""

from collections.abc import Iterable, Mapping, Set
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.data import Table


def texts_in(labels: Iterable[Any]) -> frozenset[str]:
    """Return the labels that are text."""
    return frozenset(label for label in labels if isinstance(label, str))


def _as_known(label: Any, texts: Set[str]) -> Any:
    """Numbers were never stored as text, so 1 does not become the level "1"."""
    if isinstance(label, str | Real) or str(label) not in texts:
        return label
    return str(label)


def _restated(column: Any, texts: Set[str]) -> Any:
    if not texts or np.ndim(column) != 1 or column.dtype.kind not in "OmM":
        return column
    series = pd.Series(column)
    if isinstance(series.dtype, pd.CategoricalDtype):
        labels = series.cat.categories
    else:
        labels = series.drop_duplicates()
    if all(_as_known(label, texts) is label for label in labels):
        return column
    return series.map(lambda label: _as_known(label, texts))


def restated(data: Any, texts: Mapping[Any, Set[str]]) -> Any:
    """Return the rows with each label and name as text, where only its text is known.

    `texts` gives the known labels of each column. Rows that need no change are returned as they
    are.
    """
    table = Table(data)
    known_names = texts_in(texts)
    changed = {}
    for name in table.names:
        known = _as_known(name, known_names)
        if known is not name or texts.get(known):
            column = table.column(name)
            found = _restated(column, texts[known])
            if known is not name or found is not column:
                changed[known] = found
    if not changed:
        return data
    if not isinstance(data, pd.DataFrame):
        return {name: table.column(name) for name in table.names} | changed
    frame = data.copy()
    for name, column in changed.items():
        frame[name] = column.array
    return frame
