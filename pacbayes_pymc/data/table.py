"""The one place where a user's DataFrame or mapping becomes arrays."""

import datetime
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.data import text
from pacbayes_pymc.data.alignment import in_one_order, require_order
from pacbayes_pymc.data.quirks import NO_QUIRKS, Quirks
from pacbayes_pymc.errors import PacBayesError, listing

# A few dates may name waves or batches. Beyond a year's months, they are a time axis.
MOST_DATE_LEVELS = 12
# Likewise, "5 mg" and "10 mg" may name treatments, but many such values are a measurement.
_MOST_DOSES = 12
_DATE_TYPES = (datetime.date, np.datetime64, pd.Period)


class UnseenLevelsError(PacBayesError):
    """A column has levels that are not `known`. The first, `level`, is in this `row`."""

    name: Any
    known: list[Any]
    level: Any
    row: int


class Task(dict[Any, Any]):
    """A past task's columns, in which text has become categories that all tasks share."""

    def __init__(self, columns: Mapping[Any, Any]) -> None:
        super().__init__(columns)
        self.as_given = dict(columns)


def as_pandas(data: Any) -> Any:
    """Return a table or a column from Polars or Arrow as pandas has it, and all else as it is."""
    if type(data).__name__ == "LazyFrame":
        data = data.collect()
    if isinstance(data, Mapping) or not hasattr(data, "to_pandas"):
        return data
    found = data.to_pandas()
    if isinstance(found, pd.Series):
        return _in_sorted_order(found)
    for name in found.select_dtypes("category"):
        found[name] = _in_sorted_order(found[name])
    return found


def _in_sorted_order(values: pd.Series) -> pd.Series:
    """Without an order, such a column lists its categories as some rows happened to bring them."""
    if not _is_categorical(values) or values.cat.ordered:
        return values
    return values.cat.set_categories(sorted(values.cat.categories))


class Table:
    """A view of the user's data. Only the columns that a class asks for are checked."""

    def __init__(self, data: Any, quirks: Quirks = NO_QUIRKS) -> None:
        data = as_pandas(data)
        if not isinstance(data, pd.DataFrame | Mapping):
            raise PacBayesError(
                "data must be a DataFrame or a mapping from names to arrays, but is of type "
                f"{type(data).__name__}. For one array, write {{'x': array}}."
            )
        self.quirks = quirks
        self._data = in_one_order(data) if isinstance(data, dict) else data
        self._nested = isinstance(getattr(data, "columns", None), pd.MultiIndex)
        self._names = [self.label(name) for name in data]
        # pandas would also find a column by a part of its name, and so under two names.
        self._places = {name: place for place, name in enumerate(self._names)}
        # Taking a column from a DataFrame is slow beside a small fit, which asks many times.
        self._taken: dict[Any, pd.Series] = {}

    @property
    def names(self) -> list[Any]:
        """The names of all columns."""
        return list(self._names)

    def label(self, name: Any) -> Any:
        """Return a column's name as `names` has it: ("y", "") in a MultiIndex is "y"."""
        if not isinstance(name, tuple) or (not self._nested and name in self._data):
            return name
        while len(name) > 1 and name[-1] == "":
            name = name[:-1]
        return name[0] if len(name) == 1 else name

    def __contains__(self, name: Hashable) -> bool:
        known = self._places if isinstance(self._data, pd.DataFrame) else self._data
        return self.label(name) in known

    def take(self, rows: np.ndarray) -> dict[Any, Any]:
        """Return some rows of every column."""
        columns = {name: self.column(name) for name in self.names}
        return {name: getattr(values, "iloc", values)[rows] for name, values in columns.items()}

    def without(self, rows: np.ndarray) -> Any:
        """Return the data without the rows that a mask marks. The others keep their labels."""
        return self.selected(np.flatnonzero(~rows), len(rows))

    def selected(self, positions: np.ndarray, rows: int) -> Any:
        """Return the data with some of so many `rows`, which keep their labels."""
        if isinstance(self._data, pd.DataFrame):
            return self._data.iloc[positions]
        found = dict(self._data)
        for name in (own for own in self.names if np.shape(found[own])[:1] == (rows,)):
            values = self.column(name)
            labelled = (
                pd.Series(values) if isinstance(values, np.ndarray) and values.ndim == 1 else values
            )
            found[name] = getattr(labelled, "iloc", labelled)[positions]
        return found

    def with_columns(self, columns: Mapping[Any, Any]) -> "Table":
        """Return a table in which these columns are added, or take the place of others."""
        return Table({**self._data, **columns}, self.quirks)

    @classmethod
    def of_row(cls, row: Any) -> "Table":
        """Read one row's values by name. A row without any gets a column, so that it is one."""
        return cls({name: [value] for name, value in row.items()} or {"": [0]})

    def require(self, names: Iterable[Any], infinite: Collection[Any] = ()) -> pd.Index:
        """Check that these columns are there, complete and equally long; return their index.

        The columns named in `infinite` may hold plus or minus infinity, though not NaN.
        """
        names = list(dict.fromkeys(names))
        absent = [name for name in names if name not in self]
        if absent:
            raise PacBayesError(
                f"The data lack {listing(absent)}. They have {listing(self.names, 12)}."
                + (" Join the levels of the columns' names into one." if self._nested else "")
            )
        columns = {name: self.column(name) for name in names}
        index = self.index(names)
        for name, values in columns.items():
            if _kind(values) in "OV":
                self.distinct(name)  # refuses cells that hold several values
        counts = {name: _gaps(values, name in infinite) for name, values in columns.items()}
        gaps = [f"{name!r} ({count})" for name, count in counts.items() if count]
        if gaps:
            raise PacBayesError(
                f"Missing or infinite values in {', '.join(gaps)}. No row is dropped in silence: "
                "remove or impute these rows first. Except in a stream, "
                "pb.Subsets(formula, missing='drop') leaves out the rows with a missing value."
            )
        return index

    def index(self, names: Iterable[Any]) -> pd.Index:
        """Return the labels of the rows, once these columns are known to have the same rows."""
        columns = {name: self.column(name) for name in names}
        lengths = {name: len(values) for name, values in columns.items()}
        if len(set(lengths.values())) > 1:
            raise PacBayesError(f"The columns differ in their number of rows: {lengths}.")
        labelled = [own for own in columns.values() if isinstance(own, pd.Series | pd.DataFrame)]
        if isinstance(self._data, pd.DataFrame):
            index = self._data.index
        elif labelled:
            index = labelled[0].index
            for name, values in columns.items():
                require_order(values, index, repr(name))
        else:
            arrays = list(columns.values()) or [self.column(name) for name in self.names[:1]]
            index = pd.RangeIndex(len(arrays[0]) if arrays else 0)
        if len(index) == 0:
            raise PacBayesError("The data have no rows.")
        return index

    def column(self, name: Any) -> Any:
        """Return a column as a pandas or NumPy object with at least one axis."""
        values = self._lookup(self.label(name))
        if getattr(values, "ndim", 0) == 2 and hasattr(values, "to_pandas"):
            values = values.to_pandas()  # an xarray matrix keeps its labels
        if type(values).__module__.startswith(("polars", "pyarrow")):
            values = as_pandas(values)
        if isinstance(values, pd.api.extensions.ExtensionArray | pd.Index):
            values = pd.Series(values)
        if isinstance(values, pd.Series | pd.DataFrame):
            return _without_arrow_dictionary(values)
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

    def _lookup(self, name: Any) -> Any:
        if not isinstance(self._data, pd.DataFrame):
            return self._data[name]
        if name in self._taken:
            return self._taken[name]
        labels = self._data.columns
        if self._nested or not labels.is_unique:
            heading = name if isinstance(name, tuple) else (name,)
            parts = (x if isinstance(x, tuple) else (x,) for x in labels)
            if sum(own[: len(heading)] == heading for own in parts) > 1:
                raise PacBayesError(f"The data have several columns named {name!r}. Rename them.")
        self._taken[name] = self._data.iloc[:, self._places[name]]
        return self._taken[name]

    def vector(self, name: Any) -> pd.Series:
        """Return a column with one value per row, in its own dtype, and indexed from 0."""
        values = self.column(name)
        if np.prod(values.shape[1:]) != 1:
            raise PacBayesError(
                f"Column {name!r} must have one value per row, but has shape {values.shape}."
            )
        if isinstance(values, pd.Series):
            return values.reset_index(drop=True)
        flat = np.asarray(values).ravel()
        return pd.Series(flat, dtype=object if flat.dtype.kind == "O" else None)

    def distinct(self, name: Any) -> list[Any]:
        """Return the values that occur in a column, in the order of their first rows."""
        cells = np.asarray(self.column(name), dtype=object).ravel()
        try:
            found = pd.unique(cells)
        except TypeError as error:
            raise PacBayesError(
                f"Column {name!r} holds collections in its cells ({error}). Give each value a "
                "column of its own, or leave this column out."
            ) from None
        return [value.item() if isinstance(value, np.generic) else value for value in found]

    def has_labels(self, name: Any) -> bool:
        """Whether a column is categorical or holds any text, whatever that spells."""
        values = self.column(name)
        if _is_categorical(values):
            return True
        return _kind(values) not in "biufmM" and any(
            isinstance(value, str) for value in self.distinct(name)
        )

    def has_dates(self, name: Any) -> bool:
        """Whether a column holds dates, as such or as text. Categories are names, not dates."""
        values = self.column(name)
        if _is_categorical(values) or _kind(values) in "biuf":
            return False
        if _kind(values) == "M":
            return True
        distinct = self.distinct(name)
        return any(isinstance(x, _DATE_TYPES) for x in distinct) or text.mostly_dates(distinct)

    def is_text(self, name: Any) -> bool:
        """Whether a column holds categories, refusing numbers that were read as text."""
        if not self.has_labels(name):
            return False
        if _is_categorical(self.column(name)):
            return True
        distinct = self.distinct(name)
        if text.mostly_numbers(distinct) and not text.mostly_dates(distinct):
            odd = sorted((x.strip() for x in distinct if isinstance(x, str)), key=text.parses)
            raise PacBayesError(
                f"Column {name!r} holds numbers stored as text, such as {listing(odd[:3])}. "
                "Convert it with pd.to_numeric (see `decimal` and `na_values` in pd.read_csv), or "
                "with .astype('category') if they are names of levels."
            )
        return True

    def numbers(self, name: Any) -> np.ndarray:
        """Return a new float64 array of a column."""
        values = self.column(name)
        if _is_categorical(values):
            return Table({name: np.asarray(values)}).numbers(name)
        if _kind(values) not in "mMc" and not self.is_text(name):
            try:
                return np.array(values, dtype=np.float64, order="C")
            except (TypeError, ValueError):
                pass
        examples = listing(np.asarray(values, dtype=object).ravel()[:2])
        if self.has_dates(name):
            raise PacBayesError(
                f"Column {name!r} must hold real numbers, but has dates such as {examples}. Turn "
                "them into numbers, such as the days since a start (see pd.to_datetime), or into "
                "levels with .astype('category')."
            )
        raise PacBayesError(
            f"Column {name!r} must hold real numbers, but has values such as {examples}. Code it "
            "as numbers."
        )

    def blank(self, name: Any) -> Any:
        """Return what stands for a column in rows that came before it."""
        return "" if self.is_text(name) else 0.0

    def levels(self, name: Any, checked: bool = True) -> list[Any]:
        """Return a column's levels: a categorical's own, else its sorted values.

        Text that differs only in its spaces is one level. If `checked`, text is refused where it
        may well mean something else than these levels.
        """
        values = self.column(name)
        if _is_categorical(values):
            return list(values.cat.categories.tolist())
        plain = self.distinct(name)
        if not self.quirks.exact_text:
            plain = list(dict.fromkeys(text.unified(plain)))
            if checked:
                text.check_case(name, plain)
                self.check_quantities(name)
        return sorted(plain, key=lambda value: (isinstance(value, str), value))

    def check_quantities(self, name: Any) -> None:
        """Refuse many values such as "12 kg"."""
        plain = self.distinct(name)
        if len(plain) > _MOST_DOSES and text.mostly_quantities(plain):
            raise PacBayesError(
                f"Column {name!r} holds numbers with a unit, such as {listing(plain[:2])}. If they "
                "are amounts, strip the unit and convert them with pd.to_numeric. If they are "
                "levels, say so by .astype('category')."
            )

    def identifiers(self, name: Any) -> np.ndarray:
        """Return a column that names groups or tasks, with one spelling for each."""
        values = self.column(name)
        if _is_categorical(values) or not self.has_labels(name):
            return np.asarray(values)
        codes, distinct = pd.factorize(np.asarray(values, dtype=object))
        text.check_case(name, distinct)
        return np.fromiter(text.unified(distinct.tolist()), dtype=object)[codes]

    def spelled_as(self, name: Any, levels: Collection[Any]) -> pd.Series:
        """Return a `vector` of objects, in which text that looks like a level is that level."""
        codes, distinct = pd.factorize(self.vector(name).to_numpy(object), use_na_sentinel=False)
        values = np.fromiter(text.respelled(distinct, levels), dtype=object)
        return pd.Series(values[codes], dtype=object)

    def codes(self, name: Any, levels: Iterable[Any]) -> np.ndarray:
        """Return each row's position in `levels`."""
        places = {level: place for place, level in enumerate(levels)}
        codes, given = pd.factorize(np.asarray(self.column(name), dtype=object).ravel())
        distinct = text.respelled(given, places)
        if unseen := [value for value in distinct if value not in places]:
            error = UnseenLevelsError(
                f"Column {name!r} has the unseen levels {listing(unseen)}. The known levels are "
                f"{listing(places)}; recode or remove those rows."
            )
            error.name, error.known, error.level = name, list(places), unseen[0]
            error.row = int(np.argmax(codes == distinct.index(unseen[0])))
            raise error
        return np.array([places[value] for value in distinct], dtype=np.int64)[codes]


def _kind(values: Any) -> str:
    return str(getattr(getattr(values, "dtype", None), "kind", "O"))


def _is_categorical(values: Any) -> bool:
    return isinstance(getattr(values, "dtype", None), pd.CategoricalDtype)


def _without_arrow_dictionary(values: Any) -> Any:
    """Return Arrow's kind of categorical as pandas' kind, and any other column as it is."""
    arrow = getattr(getattr(values, "dtype", None), "pyarrow_dtype", None)
    if not hasattr(arrow, "index_type"):
        return values
    return as_pandas(values.array.__arrow_array__()).set_axis(values.index)


class SavedTable(Table):
    """The training rows as a file holds them, with what the user's own table had `shown`."""

    def __init__(self, data: Any, quirks: Quirks, shown: Mapping[str, Any] | None) -> None:
        super().__init__(data, quirks)
        self.shown = shown


def _gaps(values: Any, may_be_infinite: bool) -> int:
    """Count the rows with a missing value, or an infinite one where that is not allowed."""
    array = np.asarray(values)
    if array.dtype.kind in "biu":
        return 0
    if array.dtype.kind == "f" and not may_be_infinite:
        bad = ~np.isfinite(array)
    else:
        bad = pd.isna(array)
        if array.dtype.kind == "O" and not may_be_infinite:
            bad[~bad] = (array[~bad] == np.inf) | (array[~bad] == -np.inf)
    return int(bad.any(axis=tuple(range(1, bad.ndim))).sum())
