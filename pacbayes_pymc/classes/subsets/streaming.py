"""A formula as the class of a stream: all its terms, in the units of some earlier rows."""

import math
from typing import Any

import pymc as pm

from pacbayes_pymc.classes.pymc.specification import ModelClass
from pacbayes_pymc.classes.subsets.families.cases import OFFSET, TRIALS, Cases
from pacbayes_pymc.classes.subsets.formula.parsing import parse
from pacbayes_pymc.classes.subsets.options import SubsetsOptions
from pacbayes_pymc.classes.subsets.priors.slabs import INTERCEPT_SPREAD
from pacbayes_pymc.classes.subsets.stream_columns import StreamColumns
from pacbayes_pymc.core.protocols import StreamForm
from pacbayes_pymc.data import Table
from pacbayes_pymc.errors import PacBayesError, listing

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


def form_for(options: SubsetsOptions, examples: Table, joined: dict[str, Any] | None) -> StreamForm:
    """Return the PyMC model, with what turns the user's rows into its inputs."""
    columns = StreamColumns(options, examples, joined)
    model = _model(columns)
    as_they_are = {own.name: own.name for own in model.data_vars}
    return StreamForm(ModelClass(model, inputs=as_they_are), columns)


def _model(columns: StreamColumns) -> pm.Model:
    design = columns.design
    family = design.family
    cases = design.cases
    unit = family.unit(cases) or 1.0
    with pm.Model(coords={"column": columns.names}, model=None) as model:
        held = {name: pm.Data(name, own, dims="row") for name, own in cases.inputs.items()}
        linear = intercept = pm.Normal("level", family.level(cases), INTERCEPT_SPREAD * unit)
        if columns.names:
            slopes = pm.Normal("standardised", 0, unit, dims="column")
            x = pm.Data("x", columns.examples, dims=("row", "column"))
            linear = intercept + x @ slopes
            intercept -= (
                pm.Deterministic("beta", slopes / columns.spreads, dims="column") @ columns.means
            )
        pm.Deterministic("Intercept", intercept)
        noise = None
        if family.noise_name:
            middle = math.log(family.typical_noise(cases) or 1.0)
            noise = pm.LogNormal(family.noise_name, middle, _NOISE_SPREAD)
        observed = Cases(pm.Data("held", cases.y, dims="row"), trials=held.get(TRIALS))
        family.observe("response", linear + held.get(OFFSET, 0), noise, observed, "row")
    return model
