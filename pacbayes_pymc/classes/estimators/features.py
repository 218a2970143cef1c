"""The table that an estimator reads."""

import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.data import Fingerprint, Outcome, Rows, Table
from pacbayes_pymc.data.text import respelled
from pacbayes_pymc.errors import PacBayesError, listing

# A column with more levels than this share of the rows is taken for an identifier, in advice.
_IDENTIFYING = 0.5
# Single precision holds whole numbers below this exactly. Saved files hold hashes of them.
_EXACT_WHOLES = 2**23


class _Feature:
    """A predictor with one value per row. Later rows get the dtype of the training rows."""

    def __init__(self, table: Table, name: Any) -> None:
        self.name = name
        values = table.vector(name)
        self.dates = table.has_dates(name)
        self.levels = None
        if table.is_text(name):  # free text may well differ in case alone
            is_factor = len(table.distinct(name)) <= _IDENTIFYING * len(values)
            self.levels = table.levels(name, checked=is_factor)
        self.numeric = self.levels is None and not self.dates and values.dtype.kind != "m"
        self._dtype: Any = values.dtype
        if self.numeric:
            self._dtype = values.infer_objects().dtype
            if isinstance(self._dtype, pd.SparseDtype):
                self._dtype = self._dtype.subtype
            # Decimals and short floats are other ways to store the same real numbers.
            if self._dtype.kind not in "biuf" or self._dtype in (np.float16, np.float32):
                self._dtype = np.dtype(float)

    def read(self, table: Table) -> Any:
        """Return a new array, of NumPy or of pandas."""
        values = table.vector(self.name)
        if isinstance(self._dtype, pd.CategoricalDtype):
            return self._categories(table)
        if self.numeric:
            values = self._numbers(values, table.numbers(self.name).ravel())
        elif self.levels is not None:
            if not table.has_labels(self.name):
                table.codes(self.name, self.levels)  # refuses numbers where there was text
            values = table.spelled_as(self.name, self.levels).astype(self._dtype)
        if isinstance(values.dtype, np.dtype):
            return values.to_numpy(copy=True)
        return values.array.copy()

    def _categories(self, table: Table) -> pd.Categorical:
        dtype = self._dtype
        levels = dtype.categories.tolist()
        unseen = [] if dtype.ordered else self.unseen(respelled(table.distinct(self.name), levels))
        if unseen:
            levels += unseen
            dtype = pd.CategoricalDtype(levels)
        return pd.Categorical.from_codes(table.codes(self.name, levels), dtype=dtype)

    def _numbers(self, values: pd.Series, numbers: np.ndarray) -> pd.Series:
        """Return the training rows' dtype, or floats for values that it cannot hold."""
        if values.dtype == self._dtype:
            return values
        with np.errstate(all="ignore"):
            cast = numbers.astype(getattr(self._dtype, "numpy_dtype", self._dtype))
        return pd.Series(cast, dtype=self._dtype) if (cast == numbers).all() else pd.Series(numbers)

    def unseen(self, values: Iterable[Any]) -> list[Any]:
        """Return those of some distinct values that are new levels."""
        known = set(self.levels or ())
        return [value for value in values if value not in known] if known else []


class Features:
    """Hands the estimator a DataFrame with the user's dtypes, or a matrix if a column is wide."""

    def __init__(self, table: Table, target: Any, labelled: bool) -> None:
        self.quirks = table.quirks
        self._target = table.label(target)
        self._names = [name for name in table.names if name != self._target]
        if not self._names:
            raise PacBayesError(f"The data have no column but the response {target!r}.")
        table.require([self._target, *self._names])
        self._shapes = [np.shape(table.column(name))[1:] for name in self._names]
        self._wide = any(self._shapes)
        self._columns = [] if self._wide else [_Feature(table, name) for name in self._names]
        self.levels = {own.name: own.levels for own in self._columns if own.levels}
        self.dates = [own.name for own in self._columns if own.dates]
        self.outcome = Outcome(str(self._target))
        if labelled:
            table.is_text(target)  # refuses numbers that were read as text
            self.outcome = Outcome(str(self._target), True, tuple(table.levels(target)))

    def read(self, table: Table, response: bool) -> Rows:
        """Check and convert rows."""
        index = table.require([*self._names, self._target] if response else self._names)
        y = self.outcome.encode(table, self._target) if response else None
        if not self._wide:
            inputs = {str(place): own.read(table) for place, own in enumerate(self._columns)}
            return Rows(inputs, y, index)
        columns = []
        for name, shape in zip(self._names, self._shapes, strict=True):
            values = table.numbers(name)
            if values.shape[1:] != shape:
                raise PacBayesError(
                    f"Each row of {name!r} must have shape {shape}, but has {values.shape[1:]}."
                )
            columns.append(values.reshape(len(index), -1))
        return Rows({"x": np.hstack(columns)}, y, index)

    def _named(self, rows: Rows) -> dict[Any, Any]:
        if not self._wide:
            pairs = zip(self._names, rows.inputs.values(), strict=True)
            return {name: pd.Series(own, dtype=own.dtype, copy=False) for name, own in pairs}
        ends = np.cumsum([int(np.prod(shape)) for shape in self._shapes])
        pieces = np.split(rows.inputs["x"], ends[:-1], axis=1)
        parts = zip(self._names, self._shapes, pieces, strict=True)
        return {name: part.reshape(len(rows), *shape) for name, shape, part in parts}

    def for_estimator(self, rows: Rows) -> Any:
        """Return a DataFrame, or one flat array if any column is wide."""
        if self._wide:
            return rows.inputs["x"]
        frame = pd.DataFrame(self._named(rows))
        # scikit-learn refuses names of which only some are text.
        mixed = len({isinstance(name, str) for name in self._names}) > 1
        return frame.set_axis(list(map(str, self._names)), axis=1) if mixed else frame

    def unseen(self, rows: Rows) -> str:
        """Describe the levels of these rows that the table had not, if there are any."""
        found = []
        for own, values in zip(self._columns, rows.inputs.values(), strict=False):
            new = own.unseen(pd.unique(values)) if own.levels else []
            if new:
                found.append(f"Column {own.name!r} has the unseen levels {listing(new)}.")
        return " ".join(found)

    def advice(self, rows: int) -> str:
        """Name the columns that an estimator cannot take without a step that encodes them."""
        identifiers = [name for name, own in self.levels.items() if len(own) > _IDENTIFYING * rows]
        found = {
            "dates in {}: turn them into numbers": self.dates,
            "identifiers in {}: drop them": [x for x in identifiers if x not in self.dates],
            "levels in {}: encode them, as OneHotEncoder(handle_unknown='ignore') does": [
                x for x in self.levels if x not in (*identifiers, *self.dates)
            ],
        }
        return "".join(
            f" The data have {text.format(listing(names))}."
            for text, names in found.items()
            if names
        )

    def fingerprint(self, rows: Rows) -> Fingerprint:
        """Hash levels and labels by name, since their codes differ from table to table."""
        worded = {own.name for own in self._columns if not own.numeric}
        columns = {
            str(name): _hashed(*pd.factorize(own)) if name in worded else np.asarray(own, float)
            for name, own in self._named(rows).items()
        }
        y = rows.y if self.outcome.labels is None else _hashed(rows.y, self.outcome.labels)
        return Fingerprint.of(Rows(columns, y, rows.index))

    def source(self, rows: Rows) -> dict[Any, Any]:
        """Return columns from which the same rows can be read again.

        Labels are a categorical, so that any selection of the rows still knows them all.
        """
        labels = self.outcome.labels
        y = rows.y if labels is None else pd.Categorical.from_codes(rows.y, pd.Index(labels))
        columns = {
            name: own if self._wide else own.set_axis(rows.index)
            for name, own in self._named(rows).items()
        }
        return {self._target: pd.Series(y, rows.index)} | columns


def _hashed(codes: np.ndarray, names: Iterable[Any]) -> np.ndarray:
    """Give each name a number that single precision holds exactly."""
    return np.array([zlib.crc32(str(name).encode()) % _EXACT_WHOLES for name in names])[codes]
