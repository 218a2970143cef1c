"""The one place where a user's DataFrame or mapping becomes arrays."""

import re
import unicodedata
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.errors import PacBayesError, listing, warn

_NUMBER = re.compile(r"[-+−(]?[$€£]?\s*[-+−]?[.,]?\d[\d\s.,'’]*([eE][-+]?\d+)?\s*[%$€£)]?")
_GAP_WORDS = {"", "-", "--", ".", "?", "n/a", "#n/a", "n.a.", "na", "nan", "null"}


class Table:
    """A view of the user's data. Only the columns that a class asks for are checked."""

    def __init__(self, data: Any) -> None:
        if not isinstance(data, pd.DataFrame | Mapping) and hasattr(data, "to_pandas"):
            data = data.to_pandas()
        if not isinstance(data, pd.DataFrame | Mapping):
            raise PacBayesError(
                "data must be a DataFrame or a mapping from names to arrays, but is of type "
                f"{type(data).__name__}. For one array, write {{'x': array}}."
            )
        self._data = data

    @property
    def names(self) -> list[Any]:
        """The names of all columns."""
        return list(self._data.keys())

    def __contains__(self, name: Hashable) -> bool:
        return name in self._data

    def take(self, rows: np.ndarray) -> dict[Any, Any]:
        """Return some rows of every column."""
        columns = {name: self.column(name) for name in self.names}
        return {name: getattr(values, "iloc", values)[rows] for name, values in columns.items()}

    def require(self, names: Iterable[Any], infinite: Collection[Any] = ()) -> pd.Index:
        """Check that these columns are there, complete and equally long; return their index.

        The columns named in `infinite` may hold plus or minus infinity, though not NaN.
        """
        names = list(dict.fromkeys(names))
        if absent := [name for name in names if name not in self]:
            raise PacBayesError(
                f"The data lack {listing(absent)}. They have {listing(self.names, 12)}."
            )
        columns = {name: self.column(name) for name in names}
        lengths = {name: len(values) for name, values in columns.items()}
        if len(set(lengths.values())) > 1:
            raise PacBayesError(f"The columns differ in their number of rows: {lengths}.")
        counts = {name: _gaps(values, name in infinite) for name, values in columns.items()}
        if gaps := [f"{name!r} ({count})" for name, count in counts.items() if count]:
            raise PacBayesError(
                f"Missing or infinite values in {', '.join(gaps)}. No row is dropped in silence: "
                "remove or impute these rows first."
            )
        index = self._index(columns)
        if len(index) == 0:
            raise PacBayesError("The data have no rows.")
        return index

    def _index(self, columns: Mapping[Any, Any]) -> pd.Index:
        if isinstance(self._data, pd.DataFrame):
            return self._data.index
        indexes = [v.index for v in columns.values() if isinstance(v, pd.Series | pd.DataFrame)]
        for index in indexes[1:]:
            if not index.equals(indexes[0]) and set(index) == set(indexes[0]):
                raise PacBayesError(
                    "The columns have the same index labels in different orders. Align them, or "
                    "pass plain arrays to match the rows by position."
                )
        if indexes:
            return indexes[0]
        arrays = list(columns.values()) or [self.column(name) for name in self.names[:1]]
        return pd.RangeIndex(len(arrays[0]) if arrays else 0)

    def column(self, name: Any) -> Any:
        """Return a column as a pandas or NumPy object with at least one axis."""
        values = self._data[name]
        if isinstance(self._data, pd.DataFrame) and isinstance(values, pd.DataFrame):
            raise PacBayesError(f"The data have several columns named {name!r}. Rename them.")
        if isinstance(values, pd.Series | pd.DataFrame):
            return values
        if isinstance(values, pd.api.extensions.ExtensionArray | pd.Index):
            return pd.Series(values)
        if np.ma.is_masked(values):
            return np.ma.filled(values.astype(object), np.nan)
        try:
            array = np.asarray(values)
        except ValueError:
            raise PacBayesError(f"The rows of {name!r} differ in length.") from None
        if array.ndim == 0:
            raise PacBayesError(f"{name!r} is a single value. For one row, put it in a list.")
        # NumPy would turn the NaN in a list of words into the word "nan".
        return np.asarray(values, dtype=object) if array.dtype.kind in "US" else array

    def is_text(self, name: Any) -> bool:
        """Whether a column holds categories, refusing numbers that were read as text."""
        values = self.column(name)
        if isinstance(getattr(values, "dtype", None), pd.CategoricalDtype):
            return True
        if getattr(getattr(values, "dtype", None), "kind", "O") in "biuf":
            return False
        distinct = pd.unique(np.asarray(values, dtype=object).ravel())
        words = [value.strip() for value in distinct if isinstance(value, str)]
        if not words:
            return False
        filled = [word for word in words if word.lower() not in _GAP_WORDS]
        numeric = sum(map(bool, map(_NUMBER.fullmatch, filled))) + len(distinct) - len(words)
        if numeric > (len(filled) + len(distinct) - len(words)) / 2:
            odd = sorted(words, key=_parses)[:3]
            raise PacBayesError(
                f"Column {name!r} holds numbers stored as text, such as {listing(odd)}. Convert "
                "it with pd.to_numeric (see `decimal` and `na_values` in pd.read_csv), or with "
                ".astype('category') if they are names of levels."
            )
        return True

    def numbers(self, name: Any) -> np.ndarray:
        """Return a new float64 array of a column."""
        values = self.column(name)
        if isinstance(getattr(values, "dtype", None), pd.CategoricalDtype):
            values = np.asarray(values)
        kind = getattr(getattr(values, "dtype", None), "kind", "O")
        if kind not in "mMc" and not Table({name: values}).is_text(name):
            try:
                return np.array(values, dtype=np.float64, order="C")
            except (TypeError, ValueError):
                pass
        raise PacBayesError(
            f"Column {name!r} must hold real numbers, but has values such as "
            f"{listing(np.asarray(values, dtype=object).ravel()[:2])}. Code it as numbers."
        )

    def levels(self, name: Any) -> list[Any]:
        """Return a column's distinct values: in a categorical's own order, else sorted."""
        values = self.column(name)
        if isinstance(getattr(values, "dtype", None), pd.CategoricalDtype):
            return list(values.cat.categories.tolist())
        distinct = pd.unique(np.asarray(values, dtype=object).ravel())
        plain = [value.item() if isinstance(value, np.generic) else value for value in distinct]
        spellings: dict[str, str] = {}
        for word in (value for value in plain if isinstance(value, str)):
            key = unicodedata.normalize("NFKC", word).strip().casefold()
            if spellings.setdefault(key, word) != word and len(key) > 1:
                warn(
                    f"Column {name!r} has both {spellings[key]!r} and {word!r}, which count as two "
                    "levels. Unify them, or make the column categorical if that is meant."
                )
                break
        return sorted(plain, key=lambda value: (isinstance(value, str), value))

    def codes(self, name: Any, levels: Iterable[Any]) -> np.ndarray:
        """Return each row's position in `levels`."""
        places = {level: place for place, level in enumerate(levels)}
        codes, distinct = pd.factorize(np.asarray(self.column(name), dtype=object).ravel())
        if unseen := [value for value in distinct if value not in places]:
            raise PacBayesError(
                f"Column {name!r} has the unseen levels {listing(unseen)}. The known levels are "
                f"{listing(places)}; recode or remove those rows."
            )
        return np.array([places[value] for value in distinct], dtype=np.int64)[codes]


def _parses(word: str) -> bool:
    try:
        return bool(np.isfinite(float(word)))
    except ValueError:
        return False


def _gaps(values: Any, may_be_infinite: bool) -> int:
    """Count the rows with a missing value, or an infinite one where that is not allowed."""
    array = np.asarray(values)
    if array.dtype.kind in "biu":
        return 0
    if may_be_infinite:
        bad = pd.isna(array)
    elif array.dtype.kind == "f":
        bad = ~np.isfinite(array)
    else:
        bad = pd.isna(array)
        if array.dtype.kind == "O":
            bad[~bad] = (array[~bad] == np.inf) | (array[~bad] == -np.inf)
    return int(bad.any(axis=tuple(range(1, bad.ndim))).sum())
