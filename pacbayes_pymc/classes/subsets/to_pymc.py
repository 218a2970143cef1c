"""The same class, written as a PyMC model."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor.variable import TensorVariable

from pacbayes_pymc.classes.pymc.graph.structure import shaped_by
from pacbayes_pymc.classes.subsets.families.family import (
    NOISE_SPREAD,
    OFFSET,
    Cases,
    Family,
    or_one,
)
from pacbayes_pymc.classes.subsets.options import slab_of
from pacbayes_pymc.classes.subsets.priors import slabs
from pacbayes_pymc.classes.subsets.priors.model_prior import (
    ModelPrior,
    all_subsets,
    inclusion_chances,
)
from pacbayes_pymc.classes.subsets.solvers.statistics import Statistics
from pacbayes_pymc.classes.subsets.with_data import SubsetsData
from pacbayes_pymc.core.weights import normalise
from pacbayes_pymc.errors import PacBayesError

# Up to so many terms, a prior with rules is a list of subsets, which a sampler cannot leave.
_MOST_LISTED_TERMS = 14


def build_model(data: SubsetsData) -> pm.Model:
    """Return the model, with priors that remember the rows that scaled them."""
    options = data.options
    design = data.design
    family = design.family
    y = data.rows.y
    model_prior = ModelPrior(options, design, design.free)
    Statistics(design).space(model_prior, slab_of(options).dense)  # refuses what a fit refuses
    if not len(design.order):
        raise PacBayesError("The formula has no term that varies in these rows.")
    rows = data.fingerprint(data.rows)

    def scaled(value: float | np.ndarray) -> TensorVariable:
        return shaped_by(value, rows)

    columns = design.used
    response = _legal(design.outcome.name)
    extras = design.extras.by_name(design.cases)
    inputs = dict(extras.values()) | dict(zip(columns, design.raw_columns().T, strict=True))
    own = partial(_unused, taken={response, *inputs})
    row, term, column = map(own, ("row", "term", "column"))
    coords = {row: range(len(y)), term: design.terms, column: columns}
    with pm.Model(coords=coords, model=None) as model:
        held = {name: pm.Data(_legal(name), values, dims=row) for name, values in inputs.items()}
        level, unit, noise = _level_and_noise(family, design.cases, scaled, own)
        included = pm.Deterministic(own("included"), _indicators(data, model_prior, own), dims=term)
        slopes = _slopes(data, included[design.owners], pm.Normal(own("z"), dims=column), own)
        beta = pm.Deterministic(own("beta"), unit * slopes / scaled(design.spreads), dims=column)
        pm.Deterministic(own("Intercept"), level - beta @ design.means)
        matrix = pt.stack([held[name] for name in columns], axis=1)
        linear = level + (matrix - scaled(design.means)) @ beta
        by_role = {role: held[name] for role, (name, _) in extras.items()}
        if OFFSET in by_role:
            linear += by_role[OFFSET]
        observed = Cases(pm.Data(own("response"), y, dims=row), **by_role)
        family.observe(response, linear, noise, observed, row)
    return model


def _level_and_noise(
    family: Family, cases: Cases, scaled: Callable[[float], Any], own: Callable[[str], str]
) -> tuple[TensorVariable, Any, Any]:
    """Return the linear predictor at the columns' means, the slopes' unit, and σ or the shape."""
    centre = scaled(family.level(cases))
    unit = scaled(family.unit(cases))
    if family.closed_form:
        reach = slabs.INTERCEPT_REACH * unit
        level = pm.Uniform(own("level"), centre - reach, centre + reach)
        low, high = (pt.log(unit * factor) for factor in slabs.NOISE_RANGE)
        typical = pt.exp(pm.Uniform(own("log_sigma"), low, high))
        factor = math.sqrt(np.mean(or_one(cases.weights)))
        return level, typical, pm.Deterministic(own("sigma"), factor * typical)
    level = pm.Normal(own("level"), centre, slabs.INTERCEPT_SPREAD * unit)
    if family.noise_name is None:
        return level, unit, None
    middle = scaled(math.log(family.typical_noise(cases)))
    return level, unit, pm.LogNormal(own(family.noise_name), middle, NOISE_SPREAD)


def _legal(name: str) -> str:
    return name.replace("/", "∕")


def _unused(name: str, taken: set[str]) -> str:
    """Return a name for one of the model's own parts that no column has."""
    return _unused(f"{name}_", taken) if name in taken else name


def _indicators(data: SubsetsData, prior: ModelPrior, own: Callable[[str], str]) -> TensorVariable:
    design = data.design
    count = len(design.free)
    ruled = prior.needs.any() or prior.log_size[-2] == -np.inf
    if not count:
        chosen = pt.zeros(0, dtype="int64")
    elif len(prior.listed) or (ruled and count <= _MOST_LISTED_TERMS):
        listed = prior.listed if len(prior.listed) else all_subsets(np.arange(2**count), count)
        listed = listed[np.isfinite(prior.log_weights(listed))]
        weights = normalise(prior.log_weights(listed))
        picked = pm.Categorical(own("subset"), weights) if len(listed) > 1 else 0
        chosen = pt.as_tensor(listed.astype(np.int64))[picked]
    else:
        chances = inclusion_chances(data.options, design)
        shapes = data.options._beta_shapes or ()
        share = pm.Beta(own("share"), *shapes) if chances is None else chances[design.free]
        chosen = pm.Bernoulli(own("chosen"), share, shape=count)
        if ruled:
            children, parents = np.nonzero(prior.needs)
            most = np.count_nonzero(prior.log_size > -np.inf) - 1
            allowed = pt.all(chosen[children] <= chosen[parents]) & (chosen.sum() <= most)
            pm.Potential(own("allowed"), pt.switch(allowed, 0.0, -np.inf))
    spread = np.eye(len(design.terms), dtype=np.int64)[design.free]
    return (chosen[:, None] * spread).sum(axis=0) + design.forced.astype(np.int64)


def _slopes(
    data: SubsetsData, active: TensorVariable, z: TensorVariable, own: Callable[[str], str]
) -> TensorVariable:
    """Return the standardised slopes, over their unit."""
    slab = slab_of(data.options)
    family = data.design.family
    cases = data.design.cases
    n = family.size(cases)
    if not slab.dense:
        return active * z * slab.variable(n, own)
    g = slab.variable(n, own)
    gram = Statistics(data.design).gram
    # With the identity in place of the absent columns, one factorisation serves every subset.
    lower = pt.linalg.cholesky(active[:, None] * active * gram + (1 - active) * np.eye(len(gram)))
    weight = n * family.information(cases) * family.unit(cases) ** 2
    correlated = pt.linalg.solve_triangular(lower.T, z, lower=False)
    return active * correlated * pt.sqrt(g) / math.sqrt(weight)
