"""A formula's standardised design matrix and its response."""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.classes.subsets.families import Cases
from pacbayes_pymc.classes.subsets.families.transformed import undoing
from pacbayes_pymc.classes.subsets.formula.aliasing import aliased
from pacbayes_pymc.classes.subsets.formula.columns import Columns
from pacbayes_pymc.classes.subsets.formula.extras import Extras, parsed_for
from pacbayes_pymc.classes.subsets.formula.parsing import (
    INTERCEPT,
    Factor,
    Parsed,
    parse,
    term_name,
)
from pacbayes_pymc.classes.subsets.options import SubsetsOptions, family_of, slab_of
from pacbayes_pymc.data import Rows, Table
from pacbayes_pymc.errors import PacBayesError, listing

# A column that varies by less than this share of its size is constant but for rounding.
_ROUNDING = 1e-15
# An error lists enough names to find a misspelt one among them.
_NAMES_SHOWN = 12


class DesignMatrix:
    """The training rows. Constant columns are left out, and forced terms' columns come first.

    With `known_levels`, history may know more than these rows do, so nothing is left out. If the
    left side's transform is `undone`, the response is the column inside it.

    Attributes
    ----------
    terms, forced, needs
        All the formula's terms, which are in every model, and which need which.
    free
        The positions of the terms that may be in or out, and have a column.
    order, owners
        For each column in use, its position among all columns, and its term.
    means, spreads
        What standardises the columns in use. Rows count by their weights and trials.
    aliased
        The positions among all columns of those that a g-prior cannot have beside the others. They
        are left out, and rows hold them apart, as the input "aliased".
    unknown
        The names that the formula removes, though the table lacks them.
    """

    def __init__(
        self,
        options: SubsetsOptions,
        table: Table,
        known_levels: Mapping[Any, list[Any]] | None = None,
        undone: bool = False,
    ) -> None:
        self.family = family_of(options)
        self.quirks = quirks = table.quirks
        parsed = parsed_for(options, table)
        self.extras = Extras(options, parsed, table)
        left = parsed.response
        inside = undoing(left.text) if left.kind == "python" and self.family.closed_form else None
        self.can_be_undone = inside is not None and not undone
        if inside and undone:
            left, self.family = Factor(inside[0], "lookup"), inside[1]
        self._left = Columns([(left,)], table)
        terms = [t for t in parsed.terms if t[0] != INTERCEPT or not quirks.drops_products_with_one]
        self.columns = Columns(terms, table)
        self.terms = [term_name(term) for term in terms]
        if both := [name for name in self._left.variables if name in self.columns.variables]:
            raise PacBayesError(f"The response {listing(both)} is also among the predictors.")
        if self._left.variables and set(self._left.variables) <= set(self.extras.variables):
            raise PacBayesError("The response cannot be its own offset, weights or trials.")
        self._variables = [*self._left.variables, *self.columns.variables, *self.extras.variables]
        index = table.require(self._variables)
        self._check_removed(parsed, table, columns_vary=known_levels is not None)
        extras = self.extras.learn(table)
        response = self._learn_response(left.text, table, options)
        self.cases = Cases(response, **extras)
        self.family.check(self.outcome.name, self.cases)
        self._find_structure(options.always, options.heredity)
        matrix = (
            self.columns.learn(table, known_levels) if self.terms else np.empty((len(index), 0))
        )
        self.levels = self.columns.levels
        self._find_scales(matrix, keep_constant=known_levels is not None)
        if slab_of(options).dense and not quirks.keeps_redundant_columns:
            self._find_aliased(matrix, options, keep=known_levels is not None)
        self.free = np.unique(self.owners[~self.forced[self.owners]])
        self.rows = Rows(self._inputs(matrix) | extras, response, index)
        self._raw = {name: table.vector(name).copy() for name in self._variables}

    def _check_removed(self, parsed: Parsed, table: Table, columns_vary: bool) -> None:
        """Refuse ``. - leak`` if there is no such column, as the one that was meant stays in.

        Where `columns_vary`, from task to task or batch to batch, only a near miss is refused.
        """
        spelled = dict.fromkeys(map(str, table.names))
        used = set(map(str, self._variables))
        written = (name for factor in parsed.written for name in factor.variables(spelled))
        removed = [name for name in dict.fromkeys(written) if name not in used]
        self._removed = [name for name in removed if name in spelled]
        self.unknown = [name for name in removed if name not in spelled]
        near_miss = set(map(_letters, self.unknown)) & set(map(_letters, used))
        if self.unknown and (near_miss or not columns_vary) and not self.quirks.unchecked_terms:
            raise PacBayesError(
                f"The formula removes {listing(self.unknown)}, which the data lack. They have "
                f"{listing(table.names, _NAMES_SHOWN)}."
            )

    def _learn_response(self, name: str, table: Table, options: SubsetsOptions) -> np.ndarray:
        if self._left.computes:
            self._left.learn(table)
        source, column = self._response_source(table, name)
        self.family = self.family.variant(
            source, column, options.weights is not None, options.trials is not None
        )
        self.outcome = self.family.outcome(name, source, column)
        return self.family.encode(self.outcome, source, column)

    def _response_source(self, table: Table, name: str) -> tuple[Table, Any]:
        if not self._left.computes:
            return table, self._left.variables[0]
        return Table({name: self._left.read(table)}), name

    def _find_structure(self, always: Sequence[str], heredity: bool) -> None:
        self._factors = [frozenset(term) for term in self.columns.terms]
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
            for term in parse(f"_ ~ {text or 1}").terms:
                factors = frozenset(term)
                if factors not in self._factors:
                    raise PacBayesError(
                        f"{argument} names {term_name(term)!r}, but the formula's terms are "
                        f"{listing(self.terms, _NAMES_SHOWN)}."
                    )
                flags[self._factors.index(factors)] = True
        return flags

    def _find_scales(self, matrix: np.ndarray, keep_constant: bool) -> None:
        self.names = [name + "_" * (name == "Intercept") for name in self.columns.names]
        self.all_owners = owners = self.columns.owners
        low = matrix.min(axis=0)
        high = matrix.max(axis=0)
        varies = high - low > _ROUNDING * np.maximum(np.abs(low), np.abs(high))
        varying = np.flatnonzero(varies | keep_constant)
        self.order = varying[np.argsort(~self.forced[owners[varying]], kind="stable")]
        self.owners = owners[self.order]
        self.constant = [self.names[j] for j in np.setdiff1d(np.arange(len(owners)), varying)]
        self.constant += [term for j, term in enumerate(self.terms) if j not in owners]
        self.varies = varies[self.order]
        shares = self.family.shares(self.cases)
        moments = [_moments(matrix[:, j], shares) if varies[j] else (low[j], 1) for j in self.order]
        self.means, self.spreads = np.reshape(moments, (-1, 2)).T.astype(float)
        self.aliased = self._apart = np.zeros(0, dtype=int)

    def _find_aliased(self, matrix: np.ndarray, options: SubsetsOptions, keep: bool) -> None:
        together = np.full(self.needs.shape, options.max_terms != 1)
        if options.candidates not in (None, "nested"):
            listed = np.array([self.flags(own, "candidates") for own in options.candidates or ()])
            together = listed.T @ listed
        together |= self.needs | self.forced
        x = (matrix[:, self.order] - self.means) / self.spreads
        found = aliased(x, self.owners, self.needs, self.forced, together)
        self.aliased = self.order[found]
        if not keep:
            self._apart = self.aliased
            self.order = self.order[~found]
            self.owners = self.owners[~found]
            self.varies = self.varies[~found]
            self.means = self.means[~found]
            self.spreads = self.spreads[~found]

    def _inputs(self, matrix: np.ndarray) -> dict[str, np.ndarray]:
        apart = {"aliased": matrix[:, self._apart]} if len(self._apart) else {}
        if not np.array_equal(self.order, np.arange(matrix.shape[1])):
            matrix = matrix[:, self.order]
        matrix -= self.means
        matrix /= self.spreads
        return {"x": matrix} | apart

    def read(self, table: Table, response: bool) -> Rows:
        """Check and convert new rows."""
        left = self._left.variables if response else []
        index = table.require([*left, *self.columns.variables, *self.extras.needed(table)])
        matrix = self.columns.read(table) if self.terms else np.empty((len(index), 0))
        is_safe = self._separate_predictors or self.quirks.unchecked_terms
        if not (is_safe or self._is_training(matrix)):
            raise PacBayesError(
                "The formula computes a row from other rows, as rank() or cumsum() do, so a "
                "prediction would depend on its batch. Make that term a column of the data."
            )
        inputs = self._inputs(matrix) | self.extras.read(table)
        if not response:
            return Rows(inputs, None, index)
        y = self.family.encode(self.outcome, *self._response_source(table, self.outcome.name))
        rows = Rows(inputs, y, index)
        self.family.check(self.outcome.name, Cases.of(rows))
        return rows

    def _is_training(self, matrix: np.ndarray) -> bool:
        return bool(self.terms) and np.array_equal(matrix, self.columns.read(Table(self._raw)))

    @property
    def source(self) -> dict[Any, Any]:
        """The training columns as they came, and zeros for those that the formula removes."""
        index = self.rows.index
        zeros = {name: pd.Series(0.0, index) for name in self._removed}
        return {name: values.set_axis(index) for name, values in self._raw.items()} | zeros

    @cached_property
    def _separate_predictors(self) -> bool:
        table = Table(self._raw)
        return all(own.treats_rows_separately(table) for own in (self.columns, self.extras.offsets))

    @cached_property
    def separate(self) -> bool:
        """Whether the formula computes each row from that row alone."""
        return self._separate_predictors and self._left.treats_rows_separately(Table(self._raw))

    @property
    def summarises(self) -> bool:
        """Whether the formula's code took a value such as x.mean() from the rows."""
        return any(own.summarises for own in (self._left, self.columns, self.extras.offsets))

    @property
    def computes_response(self) -> bool:
        """Whether the left side is more than a column."""
        return self._left.computes

    @property
    def response_learns(self) -> bool:
        """Whether the transform of the response, or of an offset, took numbers from the rows."""
        return self._left.learns or self.extras.offsets.learns

    def relearned(self, rows: np.ndarray) -> np.ndarray:
        """Return the raw columns in use, with transforms that saw only some rows."""
        return self.columns.relearned(Table(self._raw), rows)[:, self.order]

    def on_rows(self, rows: np.ndarray) -> "DesignMatrix":
        """Return the design that some rows would make alone, with every column and level kept."""
        own = copy.copy(self)
        own._raw = Table(self._raw).take(rows)
        table = Table(own._raw)
        own.cases = self.cases.take(rows)
        response = own.cases.y
        self.outcome.check_varies(response)
        self.family.check(self.outcome.name, own.cases)
        matrix = np.empty((len(response), 0))
        if self.terms and self.columns.learns:
            matrix = self.columns.relearned(table, np.arange(len(response)))
        elif self.terms:
            matrix = self.columns.read(table)
        own._find_scales(matrix, keep_constant=True)
        own.free = np.unique(own.owners[~own.forced[own.owners]])
        own.rows = Rows(own._inputs(matrix) | own.cases.inputs, response, self.rows.index[rows])
        return own

    @property
    def used(self) -> list[str]:
        """The names of the columns in use."""
        return [self.names[j] for j in self.order]

    @property
    def indicators(self) -> np.ndarray:
        """Whether each column in use only codes levels, so that its unit is known without rows."""
        return self.columns.only_levels[self.owners]

    def raw_coefficients(self, coefficients: np.ndarray) -> np.ndarray:
        """Convert an intercept and standardised slopes to those of all the raw columns."""
        raw = np.zeros((*coefficients.shape[:-1], 1 + len(self.names)))
        raw[..., 1 + self.order] = coefficients[..., 1:] / self.spreads
        raw[..., 0] = coefficients[..., 0] - coefficients[..., 1:] @ (self.means / self.spreads)
        return raw

    def raw_columns(self) -> np.ndarray:
        """Return the training columns in use, not standardised."""
        return self.columns.read(Table(self._raw))[:, self.order]


def _moments(column: np.ndarray, shares: np.ndarray | None) -> tuple[float, float]:
    """Return a column's mean and standard deviation."""
    mean = np.average(column, weights=shares)
    return mean, np.sqrt(np.average(np.square(column - mean), weights=shares))


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))
