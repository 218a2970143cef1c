"""A formula's offsets, case weights and trials, and the rows that it cannot use."""

from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.classes.subsets.families.family import OFFSET, TRIALS, WEIGHTS, Cases
from pacbayes_pymc.classes.subsets.formula.columns import Columns
from pacbayes_pymc.classes.subsets.formula.factors import numbers
from pacbayes_pymc.classes.subsets.formula.parsing import Parsed, parse
from pacbayes_pymc.classes.subsets.options import SubsetsOptions
from pacbayes_pymc.data import Table
from pacbayes_pymc.errors import PacBayesError


def parsed_for(options: SubsetsOptions, table: Table) -> Parsed:
    """Read the formula. Its dot leaves out the columns of the weights and the trials."""
    apart = tuple(str(name) for name in (options.weights, options.trials) if name is not None)
    return parse(options.formula, tuple(map(str, table.names)), apart)


class Extras:
    """Reads them from any table as from the first.

    Attributes
    ----------
    offsets
        The columns whose sum is the offset.
    weights
        The name of the weights' column, if there is one.
    variables
        The columns that training rows need.
    """

    def __init__(self, options: SubsetsOptions, parsed: Parsed, table: Table) -> None:
        self.offsets = Columns([(factor,) for factor in parsed.offsets], table)
        self.weights = options.weights
        self._trials = options.trials
        named = [name for name in (options.trials, options.weights) if name is not None]
        self.variables = [*self.offsets.variables, *named]

    def needed(self, table: Table) -> list[Any]:
        """Return the columns to read from new rows, which can do without weights."""
        if self._trials is not None and self._trials not in table:
            raise PacBayesError(
                f"The data lack the trials {self._trials!r}. For probabilities, set them to 1."
            )
        optional = self.weights not in table and self.weights not in self.offsets.variables
        return [name for name in self.variables if not (optional and name == self.weights)]

    def by_name(self, cases: Cases) -> dict[str, tuple[str, np.ndarray]]:
        """Return for each role a name, as the user spelled it, and the values."""
        offset = " + ".join(term[0].text for term in self.offsets.terms)
        names = {OFFSET: offset, WEIGHTS: self.weights, TRIALS: self._trials}
        return {role: (str(names[role]), values) for role, values in cases.inputs.items()}

    def learn(self, table: Table) -> dict[str, np.ndarray]:
        """Return those of the training rows."""
        if self.offsets.terms:
            self.offsets.learn(table)
            if len(self.offsets.names) != len(self.offsets.terms) or self.offsets.lone_levels:
                raise PacBayesError("An offset must be one number for each row.")
        found = self.read(table)
        for role in (WEIGHTS, TRIALS):
            if role in found and not found[role].all():
                raise PacBayesError(f"Some rows have {role} of 0, and teach nothing. Remove them.")
        return found

    def read(self, table: Table) -> dict[str, np.ndarray]:
        """Return them as inputs of `Rows`."""
        found = {}
        if self.offsets.terms:
            found[OFFSET] = self.offsets.read(table).sum(axis=1)
        if self.weights is not None and self.weights in table:
            found[WEIGHTS] = _not_negative(table, self.weights, WEIGHTS)
        if self._trials is not None:
            found[TRIALS] = trials = _not_negative(table, self._trials, TRIALS)
            if (trials != trials.round()).any():
                raise PacBayesError(f"The trials {self._trials!r} must be whole numbers.")
        return found


def _not_negative(table: Table, name: Any, role: str) -> np.ndarray:
    values = numbers(table, name)
    if negative := np.count_nonzero(values < 0):
        raise PacBayesError(f"The {role} {name!r} are negative in {negative} rows.")
    return values


def unusable_rows(options: SubsetsOptions, table: Table, response: bool) -> np.ndarray | None:
    """Mark the rows that have a gap under ``missing="drop"``, or a weight or trials of 0.

    A row without a `response` can be predicted whatever its weight.
    """
    sizes = [name for name in (options.weights, options.trials) if name is not None]
    sizes = [name for name in sizes if name in table and (response or name == options.trials)]
    marks = [table.vector(name).eq(0).fillna(False) for name in sizes if response]
    if options.missing == "drop":
        parsed = parsed_for(options, table)
        spelled = {str(name): name for name in table.names}
        factors = {factor for term in parsed.terms for factor in term} | {*parsed.offsets}
        factors |= {parsed.response} if response else set()
        read = {name for factor in factors for name in factor.variables(spelled)}
        names = [*sizes, *(spelled[name] for name in read if name in spelled)]
        marks += [pd.isna(table.vector(name)) for name in names]
    if len({len(own) for own in marks}) != 1:  # reading the table will say what is wrong with it
        return None
    return np.any([own.to_numpy(bool) for own in marks], axis=0)
