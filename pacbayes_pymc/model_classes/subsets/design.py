"""A formula's standardised design matrix and its response."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.data import Outcome, Rows, Table
from pacbayes_pymc.errors import PacBayesError, listing
from pacbayes_pymc.model_classes.subsets.formula import Columns, parse, term_name

MOST_COLUMNS = 2000


class Design:
    """The training rows. Constant columns are left out, and forced terms' columns come first.

    With `known_levels`, history may know more than these rows do, so nothing is left out.

    Attributes
    ----------
    terms, forced, needs
        All the formula's terms, which are in every model, and which need which.
    free
        The positions of the terms that may be in or out, and have a column.
    order, owners
        For each column in use, its position among all columns, and its term.
    means, spreads
        What standardises the columns in use.
    """

    def __init__(
        self,
        formula: str,
        family: str,
        always: Sequence[str],
        heredity: bool,
        table: Table,
        known_levels: Mapping[Any, list[Any]] | None = None,
    ) -> None:
        self._family = family
        left, right = parse(formula, tuple(map(str, table.names)))
        self._left, self.columns = Columns(left, table), Columns(right, table)
        self.terms = [term_name(term) for term in self.columns.terms]
        if both := [name for name in self._left.variables if name in self.columns.variables]:
            raise PacBayesError(f"The response {listing(both)} is also among the predictors.")
        index = table.require([*self._left.variables, *self.columns.variables])
        response = self._learn_response(term_name(left[0]), table)
        self._find_structure(always, heredity)
        matrix = (
            self.columns.learn(table, known_levels) if self.terms else np.empty((len(index), 0))
        )
        if matrix.shape[1] > MOST_COLUMNS:
            widest = self.terms[np.bincount(self.columns.owners).argmax()]
            raise PacBayesError(
                f"The formula gives {matrix.shape[1]} columns, and the limit is {MOST_COLUMNS}. "
                "The "
                f"widest term is {widest!r}; leave out identifiers, or screen on other rows."
            )
        self.levels = self.columns.levels if self.terms else {}
        self._find_scales(matrix, keep_constant=known_levels is not None)
        self.rows = Rows({"x": self._standardise(matrix)}, response, index)
        self._raw = {name: table.column(name).copy() for name in self._variables}

    @property
    def _variables(self) -> list[Any]:
        return [*self._left.variables, *self.columns.variables]

    def _learn_response(self, name: str, table: Table) -> np.ndarray:
        if self._left.computes:
            self._left.learn(table)
        source, column = self._response_source(table, name)
        if self._family == "binomial":
            self.outcome = Outcome.of_labels(name, 2, source, column)
        else:
            self.outcome = Outcome(name, discrete=self._family == "poisson")
        response = self._response(table)
        self.outcome.check_varies(response)
        return response

    def _response_source(self, table: Table, name: str) -> tuple[Table, Any]:
        if not self._left.computes:
            return table, self._left.variables[0]
        return Table({name: self._left.read(table)}), name

    def _response(self, table: Table) -> np.ndarray:
        source, column = self._response_source(table, self.outcome.name)
        if self._family == "gaussian" and source.is_text(column):
            raise PacBayesError(
                f"The response {column!r} holds labels. For two labels, use "
                "pb.Subsets(formula, family='binomial')."
            )
        response = self.outcome.encode(source, column)
        if self._family == "poisson" and response.min() < 0:
            raise PacBayesError(f"The Poisson response {column!r} has negative counts.")
        return response

    def _find_structure(self, always: Sequence[str], heredity: bool) -> None:
        self._factors = [frozenset(f.expr for f in term.factors) for term in self.columns.terms]
        self.needs = np.zeros((len(self.terms),) * 2, dtype=bool)
        for j, factors in enumerate(self._factors):
            if heredity and len(factors) > 1:
                self.needs[j] = [other < factors for other in self._factors]
        self.forced = self.flags(always, "always")
        self.forced |= self.needs[self.forced].any(axis=0)

    def flags(self, terms: str | Sequence[str], argument: str) -> np.ndarray:
        """Mark some terms, given as a list or as a sum."""
        flags = np.zeros(len(self.terms), dtype=bool)
        for text in [terms] if isinstance(terms, str) else terms:
            if text in self.terms and (text != "1" or not isinstance(terms, str)):
                flags[self.terms.index(text)] = True
                continue
            pieces = str(text).split("+")
            if len(pieces) > 1 and all(piece in self.terms for piece in pieces):
                flags |= self.flags(pieces, argument)
                continue
            for term in parse(f"_ ~ {text or 1}", ())[1][1:]:
                factors = frozenset(factor.expr for factor in term.factors)
                if factors not in self._factors:
                    raise PacBayesError(
                        f"{argument} names {term_name(term)!r}, but the formula's terms are "
                        f"{listing(self.terms, 12)}."
                    )
                flags[self._factors.index(factors)] = True
        return flags

    def _find_scales(self, matrix: np.ndarray, keep_constant: bool) -> None:
        self.names = self.columns.names if self.terms else []
        self.names = [name + "_" * (name == "Intercept") for name in self.names]
        self.all_owners = owners = self.columns.owners if self.terms else np.zeros(0, dtype=int)
        low, high = matrix.min(axis=0), matrix.max(axis=0)
        varies = high - low > 1e-15 * np.maximum(np.abs(low), np.abs(high))
        varying = np.flatnonzero(varies | keep_constant)
        self.order = varying[np.argsort(~self.forced[owners[varying]], kind="stable")]
        self.owners = owners[self.order]
        self.free = np.unique(self.owners[~self.forced[self.owners]])
        self.constant = [self.names[j] for j in np.setdiff1d(np.arange(len(owners)), varying)]
        self.constant += [term for j, term in enumerate(self.terms) if j not in owners]
        self.varies = varies[self.order]
        self.means = np.array([matrix[:, j].mean() if varies[j] else low[j] for j in self.order])
        self.spreads = np.array([matrix[:, j].std() if varies[j] else 1.0 for j in self.order])

    def _standardise(self, matrix: np.ndarray) -> np.ndarray:
        if not np.array_equal(self.order, np.arange(matrix.shape[1])):
            matrix = matrix[:, self.order]
        matrix -= self.means
        matrix /= self.spreads
        return matrix

    def read(self, table: Table, response: bool) -> Rows:
        """Check and convert new rows."""
        index = table.require(self._variables if response else self.columns.variables)
        matrix = self.columns.read(table) if self.terms else np.empty((len(index), 0))
        return Rows(
            {"x": self._standardise(matrix)}, self._response(table) if response else None, index
        )

    @property
    def source(self) -> dict[Any, Any]:
        """The training columns as they came."""
        index = self.rows.index
        return {
            name: pd.Series(getattr(values, "array", np.ravel(values)), index)
            for name, values in self._raw.items()
        }

    @cached_property
    def separate(self) -> bool:
        """Whether the formula computes each row from that row alone."""
        table = Table(self._raw)
        return self._left.treats_rows_separately(table) and self.columns.treats_rows_separately(
            table
        )

    @property
    def response_learns(self) -> bool:
        """Whether the response's transform took numbers from the rows."""
        return self._left.learns

    def relearned(self, rows: np.ndarray) -> np.ndarray:
        """Return the raw columns in use, with transforms that saw only some rows."""
        return self.columns.relearned(Table(self._raw), rows)[:, self.order]

    def raw_coefficients(self, coefficients: np.ndarray) -> np.ndarray:
        """Convert an intercept and standardised slopes to those of all the raw columns."""
        raw = np.zeros((*coefficients.shape[:-1], 1 + len(self.names)))
        raw[..., 1 + self.order] = coefficients[..., 1:] / self.spreads
        raw[..., 0] = coefficients[..., 0] - coefficients[..., 1:] @ (self.means / self.spreads)
        return raw

    def raw_columns(self) -> np.ndarray:
        """Return the training columns in use, not standardised."""
        return self.columns.read(Table(self._raw))[:, self.order]
