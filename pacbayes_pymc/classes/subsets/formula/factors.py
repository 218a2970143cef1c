"""The values of a formula's factors, read from new rows as they were from the training rows."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import C

from pacbayes_pymc.classes.subsets.formula.expression import (
    CodeState,
    Expression,
    Marked,
    Mention,
    Use,
)
from pacbayes_pymc.classes.subsets.formula.parsing import Factor
from pacbayes_pymc.data import Table, text
from pacbayes_pymc.data.quirks import Quirks
from pacbayes_pymc.data.table import MOST_DATE_LEVELS
from pacbayes_pymc.errors import PacBayesError, listing

# Up to here, a level for every row costs a moment and voids the certificate. Beyond, the fit
# takes minutes, and could still predict no new row.
_MOST_LONE_LEVELS = 100
# Larger whole numbers do not fit an int64.
_INTEGER_LIMIT = 2**63


def numbers(table: Table, name: Any) -> np.ndarray:
    """Return one float for each row."""
    values = table.numbers(name)
    if values.size != len(values):
        raise PacBayesError(
            f"A formula needs one value per row, but {name!r} has shape {values.shape}."
        )
    return values.ravel()


def categories(table: Table, name: Any, levels: list[Any], ordered: bool = False) -> pd.Series:
    """Return a column as a categorical with these levels, refusing any other."""
    table.vector(name)  # refuses a matrix
    known = pd.Index(levels, tupleize_cols=False)
    return pd.Series(pd.Categorical.from_codes(table.codes(name, levels), known, ordered))


class Variable:
    """A column of the training rows. Whatever its dtype in later rows, code gets this one.

    `levels` are those that occur, or with `known_levels` all that the history or the dtype has.
    They are `stated` unless they come from plain text. `code` is that of all the factors.
    """

    def __init__(
        self, table: Table, name: Any, known_levels: Mapping[Any, list[Any]] | None, code: str
    ) -> None:
        self.name = name
        self._floats_in_code = table.quirks.floats_in_code
        self._always_whole = self._floats_in_code and bool(
            re.search(rf"C\(`?{re.escape(str(name))}\b", code)
        )
        self._dtype: Any = getattr(table.column(name), "dtype", np.dtype(float))
        self._kind = self._dtype.kind
        self.levels: list[Any] | None = None
        is_categorical = isinstance(self._dtype, pd.CategoricalDtype)
        has_labels = table.has_labels(name)
        self.stated = is_categorical or not has_labels or table.quirks.exact_text
        if has_labels:
            self.levels = table.levels(name, checked=False)
            if known_levels is None:
                self.levels = _occurring(self.levels, table, name)
            else:
                # A file may have only the text of an interval, a Period or a date.
                own = {str(x): x for x in self.levels if not isinstance(x, int | float)}
                known = [own.get(level, level) for level in known_levels.get(name, [])]
                self.levels = _after(known, self.levels)
        elif self._kind == "O":
            self._kind = (
                "M" if table.has_dates(name) else table.vector(name).infer_objects().dtype.kind
            )

    def read(self, table: Table, mention: Mention) -> pd.Series:
        """Return the column in the dtype that suits its use."""
        if self.levels is not None:
            return self._labels(table, self.levels, mention.use)
        if self._kind in "mM":
            return table.vector(self.name)
        values = numbers(table, self.name)
        whole = (values == values.round()).all() and np.abs(values).max() < _INTEGER_LIMIT
        names_levels = mention.names_levels and (self._kind != "b" or mention.use is Use.FACTOR)
        if whole and (names_levels or self._always_whole):
            return pd.Series(values.astype(np.int64))
        if self._floats_in_code or mention.use is Use.ARITHMETIC or not whole:
            return pd.Series(values)
        if self._kind == "b" and np.isin(values, (0, 1)).all():
            return pd.Series(values.astype(bool))
        return pd.Series(values.astype(np.int64) if self._kind in "iu" else values)

    def _labels(self, table: Table, levels: list[Any], use: Use) -> pd.Series:
        if self._floats_in_code:
            return categories(table, self.name, levels)
        if use in (Use.ARITHMETIC, Use.VALUES):
            table.is_text(self.name)  # refuses numbers that were read as text
        if isinstance(self._dtype, pd.CategoricalDtype) and use is not Use.FACTOR:
            levels = list(dict.fromkeys([*self._dtype.categories.tolist(), *levels]))
            if self._dtype.ordered:
                return categories(table, self.name, levels, ordered=True)
        elif use not in (Use.FACTOR, Use.RECODING):
            if use is Use.VALUES and not self.stated:  # as in g == "male"
                text.check_case(self.name, levels)
                text.check_case(self.name, table.distinct(self.name), levels)
            return table.spelled_as(self.name, levels)
        # Code may well know a level that the training rows lack.
        return categories(table, self.name, _after(levels, table.distinct(self.name)))


def _occurring(levels: list[Any], table: Table, name: Any) -> list[Any]:
    return [levels[code] for code in np.unique(table.codes(name, levels))]


def _after(known: list[Any], levels: list[Any]) -> list[Any]:
    return list(dict.fromkeys([*known, *text.respelled(levels, known)]))


@dataclass(eq=False)
class FactorReader:
    """Computes one factor. The first call of `values` learns from its rows.

    It keeps only the levels that occur in them, unless there are `known_levels`.

    Attributes
    ----------
    levels
        The levels, if the factor has any.
    lone_levels
        How many of them occur in one training row only.
    """

    factor: Factor
    variables: Mapping[str, Variable]
    known_levels: Mapping[Any, list[Any]] | None
    quirks: Quirks
    memory: CodeState = field(default_factory=CodeState)
    levels: list[Any] | None = None
    lone_levels: int = 0
    _learned: bool = False

    def __post_init__(self) -> None:
        is_code = self.factor.kind == "python"
        self._code = Expression(self.factor.text, self.variables, self.quirks) if is_code else None

    def values(self, table: Table, rows: int, memory: CodeState | None = None) -> Any:
        """Return what formulaic can encode: floats, a categorical, or a transform's columns."""
        if self._code is None:
            variable = self.variables[self.factor.text]
            return self._encodable(table, variable.name, variable.levels, None)
        value = self._computed(self._code, table, rows, memory or self.memory)
        marked = value if isinstance(value, Marked) else None
        if marked is not None:
            value = marked.data
        elif hasattr(value, "__formulaic_metadata__") or np.ndim(value) > 1:
            return value
        if isinstance(value, dict):
            return value
        name = self.factor.text
        if np.shape(value) != (rows,):
            raise PacBayesError(f"The term {name!r} must give one value for each row.")
        if isinstance(value, np.ndarray):
            value = np.asarray(value)  # a transform's wrapper would confuse pandas
        own = Table({name: value}, self.quirks)
        if marked is not None or own.has_labels(name):
            own.require([name])
        declared = None if marked is None or marked.levels is None else list(marked.levels)
        return self._encodable(own, name, declared, marked)

    def _computed(self, code: Expression, table: Table, rows: int, memory: CodeState) -> Any:
        try:
            return code.evaluate(lambda x: self.variables[x.column].read(table, x), rows, memory)
        except PacBayesError:
            raise
        except Exception as error:  # the code is the user's, and may raise anything
            read = [self.variables[name].name for name in code.variables]
            dated = [name for name in read if table.has_dates(name)]
            raise PacBayesError(
                f"Cannot compute the term {self.factor.text!r}: {type(error).__name__}: {error}"
                + (f". Note the dates in {listing(dated)}." if dated else "")
            ) from None

    def _encodable(
        self, table: Table, name: Any, levels: list[Any] | None, marked: Marked | None
    ) -> Any:
        if not self._learned and (marked is not None or table.is_text(name)):
            self._learn_levels(table, name, levels, marked)
        self._learned = True
        if self.levels is None:
            return pd.Series(numbers(table, name))
        values = categories(table, name, self.levels)
        if marked is None:
            return values
        if self.quirks.floats_in_code:  # pandas takes no 1 for True
            values = marked.data
        return C(
            values, marked.contrasts, levels=self.levels, spans_intercept=marked.spans_intercept
        )

    def _learn_levels(
        self, table: Table, name: Any, levels: list[Any] | None, marked: Marked | None
    ) -> None:
        is_declared = marked is not None and levels is not None
        known = (self.known_levels or {}).get(name, [])
        if levels is None:
            levels = _after(known, table.levels(name, checked=False))
        quirks = self.quirks
        keeps_all = quirks.keeps_declared_levels if is_declared else quirks.keeps_redundant_columns
        if self.known_levels is None and not keeps_all:
            levels = _occurring(levels, table, name)
        self.levels = levels
        counts = np.bincount(table.codes(name, levels))
        self.lone_levels = int(np.count_nonzero(counts == 1))
        if quirks.unchecked_terms:
            return
        read = self._code.variables if self._code else [self.factor.text]
        if not (is_declared or all(self.variables[own].stated for own in read)):
            text.check_case(name, levels, known)
            if marked is None:
                table.check_quantities(name)
        if marked is None and len(levels) > MOST_DATE_LEVELS and table.has_dates(name):
            table.numbers(name)  # refuses dates
        if self.lone_levels > max(_MOST_LONE_LEVELS, counts.sum() / 2):
            raise PacBayesError(
                f"{name!r} looks like an identifier: {self.lone_levels} of the {counts.sum()} rows "
                "have a level of their own. Make it the index, or leave it out of the formula, as "
                "in 'y ~ . - id'."
            )
