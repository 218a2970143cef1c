"""A formula as the class of a stream: all its terms, in the units of some earlier rows."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from pacbayes_pymc.classes.pymc.specification import ModelClass
from pacbayes_pymc.classes.subsets.families.cases import OFFSET, TRIALS
from pacbayes_pymc.classes.subsets.families.family import Observed
from pacbayes_pymc.classes.subsets.formula.matrix import DesignMatrix
from pacbayes_pymc.classes.subsets.formula.parsing import parse
from pacbayes_pymc.classes.subsets.options import SubsetsOptions
from pacbayes_pymc.classes.subsets.priors.slabs import INTERCEPT_SPREAD
from pacbayes_pymc.core.protocols import StreamForm
from pacbayes_pymc.data import Table
from pacbayes_pymc.errors import PacBayesError, listing, warn

# In nats. A wider prior for σ or a shape would only waste the first particles.
_NOISE_SPREAD = 1.5
_UNUSED = ("coefficient_prior", "model_prior", "max_terms", "candidates", "weights", "missing")


def check_streamable(options: SubsetsOptions) -> None:
    """Refuse options that a stream would have to ignore."""
    plain = SubsetsOptions(options.formula)
    if given := [name for name in _UNUSED if getattr(options, name) != getattr(plain, name)]:
        raise PacBayesError(
            f"In a stream a formula keeps all its terms and rows, so it takes no {listing(given)}."
        )
    if parse(options.formula, ()).response.kind != "lookup":
        raise PacBayesError(
            "A stream's response is passed as it is. Transform it yourself, and give it a name."
        )


def form_for(options: SubsetsOptions, examples: Table) -> StreamForm:
    """Return the PyMC model, with what turns the user's rows into its inputs."""
    design = DesignMatrix(options, examples, known_levels={})
    model = _model(design)
    as_they_are = {own.name: own.name for own in model.data_vars}
    return StreamForm(ModelClass(model, inputs=as_they_are), _Translator(design, examples))


def _model(design: DesignMatrix) -> pm.Model:
    family = design.family
    cases = design.cases
    unit = family.unit(cases) or 1.0
    with pm.Model(coords={"column": [design.names[j] for j in design.order]}, model=None) as model:
        held = {name: pm.Data(name, own, dims="row") for name, own in cases.inputs.items()}
        linear = intercept = pm.Normal("level", family.level(cases), INTERCEPT_SPREAD * unit)
        if len(design.order):
            slopes = pm.Normal("standardised", 0, unit, dims="column")
            x = pm.Data("x", design.rows.inputs["x"], dims=("row", "column"))
            linear = intercept + x @ slopes
            intercept -= (
                pm.Deterministic("beta", slopes / design.spreads, dims="column") @ design.means
            )
        pm.Deterministic("Intercept", intercept)
        noise = None
        if family.noise_name:
            middle = math.log(family.typical_noise(cases) or 1.0)
            noise = pm.LogNormal(family.noise_name, middle, _NOISE_SPREAD)
        observed = Observed(pm.Data("held", cases.y, dims="row"), None, held.get(TRIALS), "row")
        family.observe("response", linear + held.get(OFFSET, 0), noise, observed)
    return model


class _Translator:
    """A level that the examples lack has no coefficient, and counts as their commonest one."""

    def __init__(self, design: DesignMatrix, examples: Table) -> None:
        self._design = design
        self._commonest = {name: examples.vector(name).mode()[0] for name in design.levels}
        names = [design.names[j] for j in design.order]
        is_plain = names == design.columns.variables and not design.cases.inputs
        self._plain_names = names if is_plain and not design.levels else None

    def __call__(self, x: Any, single: bool) -> Mapping[str, Any]:
        design = self._design
        if single and self._plain_names:  # formulaic takes far longer than a step
            values = np.array([x.get(name) for name in self._plain_names])
            if values.ndim == 1 and values.dtype.kind in "biuf" and np.isfinite(values).all():
                return {"x": (values - design.means) / design.spreads}
        table = Table.of_row(x) if single else Table(x)
        inputs = design.read(self._with_known_levels(table), response=False).inputs
        return {name: own[0] for name, own in inputs.items()} if single else inputs

    def _with_known_levels(self, table: Table) -> Table:
        replaced: dict[Any, pd.Series] = {}
        for name, commonest in self._commonest.items():
            table.require([name])
            values = table.vector(name).astype(object)
            known = values.isin(self._design.levels[name])
            if not known.all():
                warn(
                    f"The first rows had no {listing(values[~known].unique())} in {name!r}, so it "
                    f"counts as {commonest!r}. Raise `burn_in`, or pass a pandas Categorical."
                )
                replaced[name] = values.where(known, commonest).infer_objects()
        return (
            Table({name: table.column(name) for name in table.names} | replaced)
            if replaced
            else table
        )
