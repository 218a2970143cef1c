"""From a formula and a table to numeric columns, by way of formulaic."""

import copy
import re
import warnings
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula, ModelSpec
from formulaic.errors import DataMismatchWarning, FormulaicError

from pacbayes_pymc.data import Table
from pacbayes_pymc.errors import PacBayesError, listing

# A name in backticks or in Q(...), or a bare one that is no attribute, function or keyword.
_NAMES = re.compile(
    r"""`([^`]+)`|\bQ\(['"](.+?)['"]\)|'[^']*'|"[^"]*"|(?<![\w.])([^\W\d]\w*)\b(?!\s*(?:\(|=[^=]))"""
)


@lru_cache(maxsize=64)
def parse(formula: str, columns: tuple[str, ...]) -> tuple[Any, Any]:
    """Return the response and the terms, the first of which is the intercept."""
    try:
        left = formula.partition("~")[0]
        others = [_alias(name) for name in columns if name not in _names_in(left)]
        context = {"__formulaic_variables_available__": others}
        parsed = Formula.from_spec(formula.replace("`1`", f"`{_alias(1)}`"), context=context)
        response, terms = parsed.lhs, parsed.rhs
        simple = len(response) == 1 and len(response[0].factors) == 1 and terms[0].factors
    except (FormulaicError, SyntaxError, AttributeError, IndexError, TypeError) as error:
        reason = str(error).splitlines()[0]
        raise PacBayesError(
            f"Cannot read the formula {formula!r}: {reason}. Write it as 'y ~ a + b', with "
            "backticks round names that have spaces."
        ) from None
    if not simple:
        raise PacBayesError(f"The formula {formula!r} must have one response.")
    if str(terms[0]) != "1":
        raise PacBayesError("Every subset has an intercept. Remove '0' or '-1' from the formula.")
    return response, terms


def _alias(name: Any) -> str:
    """formulaic would take a column that is named 1 for the intercept."""
    return "1 " if str(name) == "1" else str(name)


def _names_in(code: str) -> list[str]:
    return [name for groups in _NAMES.findall(code) for name in groups if name] + [
        code,
        code.strip(),
    ]


def response_column(formula: str) -> str:
    """Return the column that a formula's left side reads."""
    (factor,) = parse(formula, ())[0][0].factors
    names = [name for name in _names_in(factor.expr) if name != "np"]
    return str(factor.expr if _is_lookup(factor) else names[0])


def term_name(term: Any) -> str:
    """Name a term as the user would."""
    return ":".join("1" if factor.expr == _alias(1) else factor.expr for factor in term.factors)


def _is_lookup(factor: Any) -> bool:
    return bool(factor.eval_method.value == "lookup")


class Columns:
    """Turns tables into the columns of some terms, with the levels and transforms of the first.

    Attributes
    ----------
    variables
        The table's columns that are read.
    names, owners
        Each output column's name, and the position of its term.
    """

    def __init__(self, formula: Any, table: Table) -> None:
        self._formula = formula
        self.terms = [term for term in formula if term.factors[0].expr != "1"]
        self._keys = {_alias(name): name for name in table.names}
        factors = [factor for term in self.terms for factor in term.factors]
        found = [
            name
            for factor in factors
            for name in _names_in(factor.expr)
            if (name == factor.expr if _is_lookup(factor) else name in self._keys)
        ]
        self.variables = [self._keys.get(name, name) for name in dict.fromkeys(found)]
        self.computes = not all(map(_is_lookup, factors))
        self._spec: ModelSpec | None = None

    def learn(
        self, table: Table, known_levels: Mapping[Any, list[Any]] | None = None
    ) -> np.ndarray:
        """Return the training columns, and remember what is needed for new rows."""
        self.levels = {}
        for name in self.variables:
            if table.is_text(name):
                present = set(pd.unique(np.asarray(table.column(name), dtype=object)))
                self.levels[name] = [level for level in table.levels(name) if level in present]
                if known_levels is not None:
                    self.levels[name] = list(
                        dict.fromkeys([*known_levels.get(name, []), *table.levels(name)])
                    )
        self.plain = not (self.levels or self.computes) and all(
            len(term.factors) == 1 for term in self.terms
        )
        if self.plain:  # formulaic would take longer than enumerating 15 predictors does
            self.names = [term_name(term) for term in self.terms]
            self.owners = np.arange(len(self.terms))
            return self.read(table)
        spec = ModelSpec(self._formula, output="numpy", na_action="ignore")
        matrix, self._spec = self._materialise(spec, self.frame(table))
        slices = [self._spec.term_indices[term] for term in self.terms]
        self._picked = [column for columns in slices for column in columns]
        self.names = [self._spec.column_names[column] for column in self._picked]
        self.owners = np.repeat(np.arange(len(self.terms)), [len(columns) for columns in slices])
        return self._checked(matrix)

    def frame(self, table: Table) -> pd.DataFrame:
        """Return the variables as floats and categoricals."""
        columns = {
            _alias(name): pd.Categorical.from_codes(table.codes(name, levels), levels)
            if (levels := self.levels.get(name))
            else _vector(table, name)
            for name in self.variables
        }
        # Whole numbers stay whole inside C(), which puts them in the columns' names.
        for name, values in columns.items():
            factor = any(re.search(rf"C\(`?{re.escape(name)}\b", term_name(t)) for t in self.terms)
            if factor and isinstance(values, np.ndarray) and (values == values.round()).all():
                columns[name] = values.astype(np.int64)
        return pd.DataFrame(columns, copy=False)

    def read(self, table: Table) -> np.ndarray:
        """Return a new array of rows × columns."""
        if not self.plain:
            return self._checked(self._materialise(self._spec, self.frame(table))[0])
        matrix = np.empty((len(self.variables), len(table.require(self.variables[:1]))))
        for row, name in zip(matrix, self.variables, strict=True):
            row[:] = _vector(table, name)
        return matrix.T

    @property
    def learns(self) -> bool:
        """Whether a transform took numbers, such as a mean or knots, from the rows."""
        return self._spec is not None and any(self._spec.transform_state.values())

    def relearned(self, table: Table, rows: np.ndarray) -> np.ndarray:
        """Return the columns as they would be if the transforms had seen only some rows."""
        assert self._spec is not None
        frame = self.frame(table)
        blank = self._spec.update(
            transform_state={}, encoder_state=copy.deepcopy(self._spec.encoder_state)
        )
        return self._checked(self._materialise(self._materialise(blank, frame[rows])[1], frame)[0])

    def treats_rows_separately(self, table: Table) -> bool:
        """Whether some rows give by themselves what they give among all."""
        if not self.computes:
            return True
        frame = self.frame(table)
        whole, n = self._materialise(self._spec, frame)[0], len(frame)
        slack = 1e-9 * np.abs(whole).max(axis=0)
        numbers = frame.select_dtypes("float")
        # The rows with the extreme values would be the first to feel a clip at some quantile.
        extremes = {*numbers.idxmin(), *numbers.idxmax(), 0, n - 1}
        picks = [np.random.default_rng(0).integers(n, size=n // 2 + 1)]
        try:
            for rows in picks + [np.array([row]) for row in sorted(extremes)[:12]]:
                part = self._materialise(self._spec, frame.iloc[rows].reset_index(drop=True))[0]
                if not (np.abs(part - whole[rows]) <= slack).all():
                    return False
        except PacBayesError:
            return False
        return True

    def _materialise(self, spec: Any, frame: pd.DataFrame) -> tuple[np.ndarray, ModelSpec]:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("error", DataMismatchWarning)
            try:
                matrix = spec.get_model_matrix(frame, context={})
            except DataMismatchWarning as error:
                raise PacBayesError(
                    f"A factor has an unseen level. {str(error).split('. ')[0]}. Recode or remove "
                    "those rows."
                ) from None
            except (FormulaicError, ValueError, TypeError) as error:
                raise PacBayesError(f"Cannot compute the formula's terms: {error}") from None
        return np.asarray(matrix, dtype=float), matrix.model_spec

    def _checked(self, matrix: np.ndarray) -> np.ndarray:
        matrix = matrix[:, self._picked]
        if (counts := (~np.isfinite(matrix)).sum(axis=0)).any():
            names = [f"{name} ({n})" for name, n in zip(self.names, counts, strict=True) if n]
            raise PacBayesError(
                f"The formula gives missing or infinite values in {listing(names)}. Check its "
                "transforms, such as the log of a number that is not positive."
            )
        return matrix


def _vector(table: Table, name: Any) -> np.ndarray:
    values = table.numbers(name)
    if values.size != len(values):
        raise PacBayesError(
            f"A formula needs one value per row, but {name!r} has shape {values.shape}."
        )
    return values.ravel()
