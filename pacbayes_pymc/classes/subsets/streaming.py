"""A formula as the class of a stream: all its terms, in the units of some earlier rows.

The columns are those of its first rows, and those that have joined since. What has joined is
described by

- ``columns``, the table's columns that the dot has taken in, each with its earlier rows' value;
- ``levels``, all the levels of each factor that has gained some;
- ``units``, for each column that was constant at first and has varied since;
- ``names``, the columns in the order of their coefficients.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from pacbayes_pymc.classes.pymc.specification import ModelClass
from pacbayes_pymc.classes.subsets.families.family import OFFSET, TRIALS, Cases
from pacbayes_pymc.classes.subsets.formula.extras import parsed_for
from pacbayes_pymc.classes.subsets.formula.matrix import DesignMatrix
from pacbayes_pymc.classes.subsets.formula.parsing import parse
from pacbayes_pymc.classes.subsets.formula.single_rows import RowColumns
from pacbayes_pymc.classes.subsets.options import SubsetsOptions
from pacbayes_pymc.classes.subsets.priors.slabs import INTERCEPT_SPREAD
from pacbayes_pymc.core.stream import NewsError, Translator
from pacbayes_pymc.data import Table, text
from pacbayes_pymc.data.table import UnseenLevelsError
from pacbayes_pymc.errors import PacBayesError, listing

_NOTHING: dict[str, Any] = {"columns": [], "levels": {}, "units": {}, "names": []}
# A column that has moved by less than this share of its size is still constant.
_ROUNDING = 1e-9

# In nats. A wider prior for σ or a shape would only waste the first particles.
_NOISE_SPREAD = 1.5
_UNUSED = ("coefficient_prior", "model_prior", "max_terms", "candidates", "weights", "missing")


class StreamColumns(Translator):
    """Standardises rows. A column that was constant takes its first change for its unit.

    Attributes
    ----------
    names, means, spreads, examples
        The columns, what standardises them, and their standardised first rows.
    """

    def __init__(
        self, options: SubsetsOptions, first_rows: Table, joined: dict[str, Any] | None
    ) -> None:
        self._options = options
        self._first_rows = first_rows
        self._joined = joined = joined or _NOTHING
        rows = len(first_rows.index(first_rows.names))
        table = first_rows.with_columns({name: [x] * rows for name, x in joined["columns"]})
        self.design = design = DesignMatrix(options, table, joined["levels"])
        names = design.used
        self.names = [name for name in dict.fromkeys([*joined["names"], *names]) if name in names]
        self._order = pd.Index(names).get_indexer(self.names)
        self._units = np.array([joined["units"].get(name, 1.0) for name in self.names])
        self.means = design.means[self._order]
        self.spreads = design.spreads[self._order] * self._units
        self.examples = design.rows.inputs["x"][:, self._order]
        is_idle = ~(design.varies | design.indicators | table.quirks.fixed_units)[self._order]
        self._idle = np.flatnonzero(is_idle & ~np.isin(self.names, list(joined["units"])))
        # The names that a row may have without being news, unless all may.
        with_more = parsed_for(options, table.with_columns({"\n": np.zeros(rows)}))
        has_dot = len(with_more.terms) > len(design.terms)
        self._known = {*map(str, design.source), *design.unknown} if has_dot else None
        is_simple = names and design.separate and not design.cases.inputs
        self._quick = RowColumns(design.columns, design.order[self._order]) if is_simple else None

    def __call__(self, x: Any, single: bool) -> Mapping[str, Any]:
        if single and self._quick and (values := self._quick(x)) is not None:
            values -= self.means
            values /= self.spreads
            self._require_no_news(x.keys(), values[None])
            return {"x": values}
        table = Table.of_row(x) if single else Table(x)
        try:
            inputs = self._read(table)
        except UnseenLevelsError as error:
            raise NewsError(error.row) from None
        self._require_no_news(x.keys() if single else table.names, inputs["x"])
        return {name: own[0] for name, own in inputs.items()} if single else inputs

    def _read(self, table: Table) -> dict[str, np.ndarray]:
        inputs = self.design.read(table, response=False).inputs
        return inputs | {"x": inputs["x"][:, self._order] / self._units}

    def _further(self, names: Any) -> list[Any]:
        if self._known is None or self._known.issuperset(names):
            return []
        return [name for name in names if name != "" and str(name) not in self._known]

    def _has_moved(self, x: np.ndarray) -> np.ndarray:
        return np.abs(x[:, self._idle]) > _ROUNDING * np.abs(self.means[self._idle])

    def _require_no_news(self, names: Any, x: np.ndarray) -> None:
        if self._further(names):
            raise NewsError(0)
        if len(self._idle) and (moved := self._has_moved(x).any(axis=1)).any():
            raise NewsError(int(moved.argmax()))

    @property
    def _raw(self) -> np.ndarray:
        return self.examples * self.spreads + self.means

    def _with(self, **parts: Any) -> "StreamColumns":
        wider = StreamColumns(
            self._options, self._first_rows, self._joined | {"names": self.names} | parts
        )
        old = slice(len(self.names))
        if wider.names[old] != self.names or (wider._raw[:, old] != self._raw).any():
            raise PacBayesError(
                "A new level would change what this formula's contrasts mean. State all levels "
                "from the start, by C(..., levels=[...]) or a pandas Categorical."
            )
        return wider

    def joined_by(self, row: Table) -> dict[str, Any]:
        joined = self._joined
        if further := self._further(row.names):
            columns = [*joined["columns"], *((name, row.blank(name)) for name in further)]
            return self._with(columns=columns).joined_by(row)
        try:
            x = self._read(row)["x"]
        except UnseenLevelsError as error:
            self._check_level(row, error)
            levels = {error.name: [*error.known, error.level]}
            return self._with(levels=joined["levels"] | levels).joined_by(row)
        moved = self._idle[self._has_moved(x)[0]]
        units = {self.names[j]: abs(float(x[0, j])) for j in moved}
        return joined | {"names": self.names, "units": joined["units"] | units}

    def _check_level(self, row: Table, error: UnseenLevelsError) -> None:
        """Refuse a level where the user has said that there are no others, or it is a slip."""
        name = error.name
        first = self._first_rows.column(name) if name in self._first_rows else None
        is_declared = error.level in self._joined["levels"].get(name, ())
        is_odd = isinstance(error.level, str) not in {isinstance(x, str) for x in error.known}
        if is_declared or is_odd or getattr(getattr(first, "dtype", None), "ordered", False):
            raise error
        if not (name in row and isinstance(row.column(name).dtype, pd.CategoricalDtype)):
            text.check_case(name, [error.level], error.known)


def check_streamable(options: SubsetsOptions) -> None:
    """Refuse options that a stream would have to ignore."""
    plain = SubsetsOptions(options.formula)
    if given := [name for name in _UNUSED if getattr(options, name) != getattr(plain, name)]:
        raise PacBayesError(
            f"In a stream a formula keeps all its terms and rows, so it takes no {listing(given)}."
        )
    if parse(options.formula).response.kind != "lookup":
        raise PacBayesError(
            "A stream's response is passed as it is. Transform it yourself, and give it a name."
        )


def examples_for(options: SubsetsOptions, table: Table) -> dict[Any, Any]:
    """Check a stream's first rows, and return the columns that the formula needs of them."""
    return DesignMatrix(options, table, known_levels={}).source


def model_for(
    options: SubsetsOptions, examples: Table, joined: dict[str, Any] | None
) -> tuple[ModelClass, StreamColumns]:
    """Return the PyMC model, with what turns the user's rows into its inputs."""
    columns = StreamColumns(options, examples, joined)
    family, cases = columns.design.family, columns.design.cases
    unit = family.unit(cases) or 1.0
    with pm.Model(coords={"column": columns.names}, model=None) as model:
        held = {name: pm.Data(name, own, dims="row") for name, own in cases.inputs.items()}
        linear = intercept = pm.Normal("level", family.level(cases), INTERCEPT_SPREAD * unit)
        if columns.names:
            slopes = pm.Normal("standardised", 0, unit, dims="column")
            x = pm.Data("x", columns.examples, dims=("row", "column"))
            beta = pm.Deterministic("beta", slopes / columns.spreads, dims="column")
            linear = intercept + x @ slopes
            intercept -= beta @ columns.means
        pm.Deterministic("Intercept", intercept)
        noise = None
        if family.noise_name:
            middle = math.log(family.typical_noise(cases) or 1.0)
            noise = pm.LogNormal(family.noise_name, middle, _NOISE_SPREAD)
        observed = Cases(pm.Data("held", cases.y, dims="row"), trials=held.get(TRIALS))
        family.observe("response", linear + held.get(OFFSET, 0), noise, observed, "row")
    return ModelClass(model, inputs={own.name: own.name for own in model.data_vars}), columns
