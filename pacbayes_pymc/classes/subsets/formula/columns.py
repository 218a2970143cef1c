"""From a formula's terms and a table to numeric columns, by way of formulaic."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula, ModelSpec
from formulaic.errors import FormulaicError
from formulaic.parser import types

from pacbayes_pymc.classes.subsets.formula.expression import CodeState
from pacbayes_pymc.classes.subsets.formula.factors import FactorReader, Variable, numbers
from pacbayes_pymc.classes.subsets.formula.parsing import (
    INTERCEPT,
    MOST_COLUMNS,
    Factor,
    Term,
    term_name,
)
from pacbayes_pymc.data import Table
from pacbayes_pymc.errors import PacBayesError, listing

# How many single rows are recomputed alone, to see whether they depend on the others.
_TRIAL_ROWS = 12
# As a share of a column's size: rows that differ by less do so by the order of a sum.
_ROUNDING = 1e-9
# Of rows × columns. They take a gigabyte, and a fit holds them three or four times.
_MOST_VALUES = 125_000_000


class Columns:
    """Turns tables into the columns of some terms, with the levels and transforms of the first.

    Attributes
    ----------
    variables
        The table's columns that are read.
    levels
        The levels of those that hold labels.
    names, owners
        Each output column's name, and the position of its term.
    """

    def __init__(self, terms: Sequence[Term], table: Table) -> None:
        self.terms = list(terms)
        self._quirks = table.quirks
        self._factors = [
            factor for factor in dict.fromkeys(itertools.chain(*terms)) if factor.kind != "literal"
        ]
        spelled = {str(name): name for name in table.names}
        read = (name for factor in self._factors for name in factor.variables(spelled))
        self._labels = {name: spelled.get(name, name) for name in read}
        self.variables = list(self._labels.values())
        counts = Counter(map(str, table.names))
        if twice := [name for name in self._labels if counts[name] > 1]:
            raise PacBayesError(
                f"The data have several columns named {listing(twice)}. Rename them."
            )
        self.computes = any(factor.kind == "python" for factor in self._factors)
        self.levels: dict[Any, list[Any]] = {}
        self.names = [term_name(term) for term in terms]
        self.owners = np.arange(len(terms))
        self._readers: list[FactorReader] = []
        self._spec: ModelSpec | None = None

    def learn(
        self, table: Table, known_levels: Mapping[Any, list[Any]] | None = None
    ) -> np.ndarray:
        """Return the training columns, and remember what is needed for new rows."""
        code = " ".join(factor.text for factor in self._factors)
        variables = {
            name: Variable(table, label, known_levels, code) for name, label in self._labels.items()
        }
        self.levels = {own.name: own.levels for own in variables.values() if own.levels}
        self.plain = not (self.levels or self.computes) and all(len(t) == 1 for t in self.terms)
        if self.plain:  # formulaic would take longer than enumerating 15 predictors does
            return self.read(table)
        self._readers = [
            FactorReader(factor, variables, known_levels, self._quirks) for factor in self._factors
        ]
        values = self._values(table)
        self._check_size(self._length(table), self._counted(values))
        spec = ModelSpec(Formula(self._formulaic_terms()), output="numpy", na_action="ignore")
        matrix, self._spec = self._materialise(spec, values, self._length(table))
        parts = (self._spec.structure or [])[1:]
        self.names = [name for part in parts for name in part.columns]
        self.owners = np.repeat(np.arange(len(self.terms)), [len(part.columns) for part in parts])
        return self._checked(matrix)

    def _formulaic_terms(self) -> list[types.Term]:
        """Name the factors for formulaic, which would take a column named 1 for the intercept."""
        self._keys: dict[Factor, str] = {}
        taken = {"1"}
        for factor in self._factors:
            key = factor.text
            while key in taken:
                key += " "
            taken.add(key)
            self._keys[factor] = key
        terms = [(INTERCEPT,), *self.terms]
        own = {f: types.Factor(f.text, eval_method="literal") for f in itertools.chain(*terms)}
        own |= {f: types.Factor(key, eval_method="lookup") for f, key in self._keys.items()}
        return [types.Term(own[factor] for factor in term) for term in terms]

    def _length(self, table: Table) -> int:
        return len(table.require(self.variables[:1]))

    def _values(
        self, table: Table, memories: Sequence[CodeState] | None = None
    ) -> dict[Factor, Any]:
        rows = self._length(table)
        return {
            reader.factor: reader.values(table, rows, memories[place] if memories else None)
            for place, reader in enumerate(self._readers)
        }

    def _check_size(self, rows: int, columns: int) -> None:
        if rows * columns > _MOST_VALUES and not self._quirks.any_size:
            raise PacBayesError(
                f"The formula gives {columns} columns for {rows:,} rows, and the limit is "
                f"{_MOST_VALUES:,} values. Merge rare levels, or pass at most "
                f"{_MOST_VALUES // columns:,} rows at a time."
            )

    def _counted(self, values: Mapping[Factor, Any]) -> int:
        """Count the columns before any is made.

        A term spans one block for each subset of its factors with levels, unless an earlier term
        has that block already.
        """
        contrasts = {r.factor: len(r.levels) - 1 for r in self._readers if r.levels is not None}
        widths = {factor: _width(value) for factor, value in values.items()} | contrasts
        blocks = {frozenset[Factor]()}
        total = 0
        for term in self.terms:
            numeric = frozenset(f for f in term if f in widths and f not in contrasts)
            choices = [((), (factor,)) for factor in term if contrasts.get(factor)]
            for chosen in itertools.product(*choices):
                block = numeric.union(*chosen)
                if block not in blocks:
                    blocks.add(block)
                    total += math.prod(widths[factor] for factor in block)
                if total > MOST_COLUMNS:
                    widest = max(self.terms, key=lambda t: math.prod(widths.get(f, 1) for f in t))
                    raise PacBayesError(
                        f"The formula gives at least {total} columns, and the limit is "
                        f"{MOST_COLUMNS}. The widest term is {term_name(widest)!r}; leave out "
                        "identifiers, merge rare levels, or screen on other rows."
                    )
        return total

    def read(self, table: Table, memories: Sequence[CodeState] | None = None) -> np.ndarray:
        """Return a new array of rows × columns."""
        rows = self._length(table)
        self._check_size(rows, len(self.names))
        if not self.plain:
            values = self._values(table, memories)
            return self._checked(self._materialise(self._spec, values, rows)[0])
        matrix = np.empty((len(self.variables), rows))
        for row, name in zip(matrix, self.variables, strict=True):
            row[:] = numbers(table, name)
        return matrix.T

    def reading(self, column: Any) -> np.ndarray:
        """For each term, whether it reads one of the `variables`."""
        names = {name for name, label in self._labels.items() if label == column}
        readers = {own for own in self._factors if names & set(own.variables(self._labels))}
        return np.array([not readers.isdisjoint(term) for term in self.terms], dtype=bool)

    @property
    def bare_numbers(self) -> list[Any]:
        """The `variables` that have no levels, and that no code reads."""
        code = (own.variables(self._labels) for own in self._factors if own.kind == "python")
        others = {*self.levels, *(self._labels[name] for name in itertools.chain(*code))}
        return [name for name in self.variables if name not in others]

    @property
    def learning(self) -> np.ndarray:
        """For each term, whether a transform took numbers such as knots from the rows."""
        learners = {own.factor for own in self._readers if any(own.memory.states.values())}
        return np.array([not learners.isdisjoint(term) for term in self.terms], dtype=bool)

    @property
    def only_levels(self) -> np.ndarray:
        """For each term, whether all its factors have levels."""
        labelled = {own.factor for own in self._readers if own.levels}
        return np.array([labelled.issuperset(term) for term in self.terms], dtype=bool)

    @property
    def learns(self) -> bool:
        """Whether any term is `learning`."""
        return bool(self.learning.any())

    @property
    def summarises(self) -> bool:
        """Whether code took a value such as x.mean() from the rows."""
        return any(reader.memory.summaries for reader in self._readers)

    @property
    def all_levels(self) -> dict[Any, list[Any]]:
        """The `levels`, and those of each computed factor."""
        return self.levels | {own.factor.text: own.levels for own in self._readers if own.levels}

    @property
    def lone_levels(self) -> dict[str, int]:
        """For each factor with levels, how many of them occur in one row only."""
        return {own.factor.text: own.lone_levels for own in self._readers if own.levels}

    def relearned(self, table: Table, rows: np.ndarray) -> np.ndarray:
        """Return the columns as they would be if the transforms had seen only some rows."""
        memories = [CodeState() for _ in self._readers]
        self._values(Table(table.take(rows)), memories)
        return self.read(table, memories)

    def treats_rows_separately(self, table: Table) -> bool:
        """Whether some rows give by themselves what they give among all."""
        if not self.computes:
            return True
        whole = self.read(table)
        n = len(whole)
        slack = _ROUNDING * np.abs(whole).max(axis=0)
        # The rows with the extreme values would be the first to feel a clip at some quantile.
        extremes = {0, n - 1}
        for name in self.variables:
            values = table.vector(name)
            if values.dtype.kind in "biuf":
                extremes |= {values.argmin(), values.argmax()}
        picks = [np.random.default_rng(0).integers(n, size=n // 2 + 1)]
        try:
            for rows in picks + [np.array([row]) for row in sorted(extremes)[:_TRIAL_ROWS]]:
                if not (np.abs(self.read(Table(table.take(rows))) - whole[rows]) <= slack).all():
                    return False
        except PacBayesError:
            return False
        return True

    def _materialise(
        self, spec: Any, values: Mapping[Factor, Any], rows: int
    ) -> tuple[np.ndarray, ModelSpec]:
        context = {self._keys[factor]: value for factor, value in values.items()}
        try:
            with np.errstate(all="ignore"):
                matrix = spec.get_model_matrix(pd.DataFrame(index=range(rows)), context=context)
            return np.asarray(matrix, dtype=float)[:, 1:], matrix.model_spec
        except (FormulaicError, ValueError, TypeError) as error:
            raise PacBayesError(f"Cannot compute the formula's terms: {error}") from None

    def _checked(self, matrix: np.ndarray) -> np.ndarray:
        counts = (~np.isfinite(matrix)).sum(axis=0)
        if counts.any():
            names = [f"{name} ({n} rows)" for name, n in zip(self.names, counts, strict=True) if n]
            raise PacBayesError(
                f"The formula gives missing or infinite values in {listing(names)}. Check its "
                "transforms, such as the log of a number that is not positive, or drop those rows."
            )
        return np.array(matrix, order="F")


def _width(value: Any) -> int:
    return len(value) if isinstance(value, dict) else math.prod(np.shape(value)[1:])
