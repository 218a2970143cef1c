"""The first rows of a stream, which show a formula its columns, levels and units."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.average import Average, preview
from pacbayes_pymc.averaging.ensemble import bind
from pacbayes_pymc.core.draws import Sampling, Tempering
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.protocols import StreamFormula
from pacbayes_pymc.data import Rows, Table
from pacbayes_pymc.data.quirks import NO_QUIRKS, Quirks
from pacbayes_pymc.errors import PacBayesError

# Predictions come from a fit to these rows, which is renewed whenever they have grown by a quarter.
_GROWTH = 1.25
_SAMPLING = Sampling(100, 1, Seed(0))


@dataclass(frozen=True, eq=False)
class Unread(Rows):
    """Rows that no class can read yet."""

    table: pd.DataFrame = field(default_factory=pd.DataFrame)

    @classmethod
    def of(cls, x: Any, single: bool) -> "Unread":
        """Copy one row, or many. A matrix becomes a column of its rows."""
        table = Table.of_row(x) if single else Table(x)
        columns = {name: table.column(name) for name in table.names}
        index = pd.RangeIndex(len(table.index(columns)))
        vectors = {
            name: table.vector(name).set_axis(index) if np.ndim(own) == 1 else list(np.array(own))
            for name, own in columns.items()
        }
        return cls({}, None, index, table=pd.DataFrame(vectors, index, copy=True))


def columns_of(table: pd.DataFrame) -> dict[Any, Any]:
    """Undo the packing of matrices. Rows without any column get one, as in `Table.of_row`."""
    return {
        name: np.stack(own.tolist()) if len(own) and np.ndim(own.iloc[0]) else own
        for name, own in table.items()
    } or {"": np.zeros(len(table))}


@dataclass(frozen=True, eq=False)
class FirstRows:
    """The responses so far, and the predictors that `formulas` read. The first one predicts."""

    formulas: Sequence[StreamFormula]
    x: pd.DataFrame = field(default_factory=pd.DataFrame)
    y: np.ndarray = field(default_factory=lambda: np.zeros(0))
    fit: Average | None = None
    quirks: Quirks = NO_QUIRKS

    def with_rows(self, x: pd.DataFrame, y: np.ndarray) -> "FirstRows":
        """Return them with more, once the formulas are known to read those."""
        if len(self.y):
            blanks = {name: Table(x).blank(name) for name in x if name not in self.x}
            earlier = pd.concat([self.x, pd.DataFrame(blanks, self.x.index)], axis=1)
            x = pd.concat([earlier, x], ignore_index=True)
        more = replace(self, x=x, y=np.append(self.y, y))
        more = replace(more, x=more._read())
        count = _fitted_count(len(more.y))
        if count == _fitted_count(len(self.y)):
            return more
        with suppress(PacBayesError):  # so few rows may have no spread
            named = {"model": self.formulas[0].specification._for_partial_data()}
            ensemble = bind(named, more.columns(slice(count)), _SAMPLING.seed).sampled_by(_SAMPLING)
            more = replace(more, fit=preview(ensemble, Tempering(1.0)))
        return more

    def _read(self) -> pd.DataFrame:
        """A column that one formula removes is zeros, unless another reads it."""
        table = self.table()
        examples = [own.examples(table) for own in self.formulas]
        read = {}
        for name in self.x:
            needed = [own[name] for own in examples if name in own]
            if needed and name not in self._responses:
                read[name] = next((own for own in needed if not own.eq(0).all()), needed[0])
        return pd.DataFrame(read, self.x.index)

    @property
    def _responses(self) -> list[Any]:
        return [own.specification._response_names()[0] for own in self.formulas]

    def columns(self, which: slice = slice(None)) -> dict[Any, Any]:
        """Return some, with the response under each name that a formula has for it."""
        named = {name: own for name, own in columns_of(self.x[which]).items() if name != ""}
        return named | dict.fromkeys(self._responses, self.y[which])

    def table(self) -> Table:
        """Return all in that form."""
        return Table(self.columns(), self.quirks)

    def means(self) -> np.ndarray:
        """Return the mean of the earlier responses for each row, and for the next."""
        return np.append(0.0, np.cumsum(self.y) / np.arange(1, len(self.y) + 1))

    def predict(self, x: pd.DataFrame, guess: float) -> np.ndarray:
        """Predict by the fit. Without one, or for a level that it lacks, by the mean or `guess`."""
        if self.fit is not None:
            with suppress(PacBayesError):
                return self.fit.mean(self.fit.ensemble.read(columns_of(x), response=False))
        return np.full(len(x), self.y.mean() if len(self.y) else guess)


def _fitted_count(rows: int) -> int:
    return rows and math.ceil(_GROWTH ** math.floor(math.log(rows, _GROWTH)))
