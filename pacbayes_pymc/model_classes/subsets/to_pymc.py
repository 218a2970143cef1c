"""The same class, written as a PyMC model."""

import math

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor.variable import TensorVariable

from pacbayes_pymc.data import Fingerprint
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.model_classes.subsets import families, slabs
from pacbayes_pymc.model_classes.subsets.candidate import SubsetsCandidate
from pacbayes_pymc.model_classes.subsets.general import information
from pacbayes_pymc.model_classes.subsets.model_prior import all_subsets, inclusion_chances
from pacbayes_pymc.pymc_bridge.structure import shaped_by
from pacbayes_pymc.smc import normalise

_OWN_NAMES = {"row", "term", "column", "level", "log_sigma", "sigma", "tau", "g", "shrinkage", "z"}
_OWN_NAMES |= {"beta", "Intercept", "included", "chosen", "subset", "share", "allowed", "response"}


def build_model(candidate: SubsetsCandidate) -> pm.Model:
    """Return the model, with priors that remember the rows that scaled them."""
    options, design, y = candidate.options, candidate.design, candidate.rows.y
    if options.coefficient_prior == "bic":
        raise PacBayesError("BIC weights are no prior. Use coefficient_prior='g' with to_pymc.")
    if not len(design.order):
        raise PacBayesError("The formula has no term that varies in these rows.")
    x = design.raw_columns()
    rows = Fingerprint.of_arrays([x], y, candidate.rows.index)
    columns = [design.names[j] for j in design.order]
    with pm.Model(
        coords={"row": range(len(y)), "term": design.terms, "column": columns}, model=None
    ) as model:
        held = [
            pm.Data(_name(name), values, dims="row")
            for name, values in zip(columns, x.T, strict=True)
        ]
        centre, spread = shaped_by(families.link(options.family, y), rows), float(y.std())
        if options.family == "gaussian":
            reach = slabs.INTERCEPT_REACH * spread
            level = pm.Uniform("level", centre - reach, centre + reach)
            log_sigma = pm.Uniform("log_sigma", *np.log(spread * np.array(slabs.NOISE_RANGE)))
            sigma = pm.Deterministic("sigma", pt.exp(log_sigma))
        else:
            level, sigma = pm.Normal("level", centre, slabs.INTERCEPT_SPREAD), 1.0
        slopes = sigma * _slopes(candidate, _indicators(candidate)[design.owners])
        beta = pm.Deterministic("beta", slopes / design.spreads, dims="column")
        pm.Deterministic("Intercept", level - beta @ design.means)
        linear = level + (pt.stack(held, axis=1) - design.means) @ beta
        name, observed = _name(design.outcome.name), pm.Data("response", y, dims="row")
        if options.family == "gaussian":
            pm.Normal(name, linear, sigma, observed=observed, dims="row")
        elif options.family == "binomial":
            pm.Bernoulli(name, logit_p=linear, observed=observed, dims="row")
        else:
            pm.Poisson(name, pt.exp(linear), observed=observed, dims="row")
    return model


def _name(name: str) -> str:
    """Keep a column's name, unless PyMC forbids it or the model uses it."""
    return name.replace("/", "∕") + "_" * (name in _OWN_NAMES)


def _indicators(candidate: SubsetsCandidate) -> TensorVariable:
    design, prior = candidate.design, candidate.solver.prior
    count, ruled = len(design.free), prior.needs.any() or prior.log_size[-2] == -np.inf
    if not count:
        chosen = pt.zeros(0, dtype="int64")
    elif len(prior.listed) or (ruled and count <= 14):
        listed = prior.listed if len(prior.listed) else all_subsets(np.arange(2**count), count)
        listed = listed[np.isfinite(prior.log_weights(listed))]
        chosen = pt.as_tensor(listed.astype(np.int64))[0]
        if len(listed) > 1:
            picked = pm.Categorical("subset", normalise(prior.log_weights(listed)))
            chosen = pt.as_tensor(listed.astype(np.int64))[picked]
    else:
        chances = inclusion_chances(candidate.options, design)
        share = pm.Beta("share", 1, 1) if chances is None else chances[design.free]
        chosen = pm.Bernoulli("chosen", share, shape=count)
        if ruled:
            children, parents = np.nonzero(prior.needs)
            most = np.count_nonzero(prior.log_size > -np.inf) - 1
            allowed = pt.all(chosen[children] <= chosen[parents]) & (chosen.sum() <= most)
            pm.Potential("allowed", pt.switch(allowed, 0.0, -np.inf))
    spread = np.eye(len(design.terms), dtype=np.int64)[design.free]
    included = (chosen[:, None] * spread).sum(axis=0) + design.forced.astype(np.int64)
    return pm.Deterministic("included", included, dims="term")


def _slopes(candidate: SubsetsCandidate, active: TensorVariable) -> TensorVariable:
    """Return the standardised slopes, in units of σ."""
    options, y = candidate.options, candidate.rows.y
    n, z = len(y), pm.Normal("z", dims="column")
    if options.coefficient_prior == "independent":
        return active * z * pm.HalfCauchy("tau", slabs.HALF_CAUCHY_SCALE)
    if options.coefficient_prior == "g":
        g = options.g or float(n)
    elif options.coefficient_prior == "hyper-g":
        g = 1 / pm.Beta("shrinkage", 0.5, 1) - 1
    else:
        g = pm.InverseGamma("g", 0.5, n / 2)
    gram = candidate.solver.statistics.gram
    # With the identity in place of the absent columns, one factorisation serves every subset.
    lower = pt.linalg.cholesky(active[:, None] * active * gram + (1 - active) * np.eye(len(gram)))
    weight = n * (1.0 if options.family == "gaussian" else information(options.family, y))
    return (
        active
        * pt.linalg.solve_triangular(lower.T, z, lower=False)
        * pt.sqrt(g)
        / math.sqrt(weight)
    )
