"""Widening a learned prior stretches each of its components about that component's mean."""

import pickle

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pacbayes_pymc as pb
from pacbayes_pymc.classes.subsets.history.coefficients import LearnedCoefficients
from tests.helpers.history import trace
from tests.helpers.models import QUICK, TINY, tolerate_warnings
from tests.helpers.nested import ROWS, nested

pytestmark = [tolerate_warnings, pytest.mark.slow]
X = np.column_stack([np.ones(len(ROWS)), ROWS["a"]])
SCALES = [0.5, 4]


def learner_of(fit):
    (own,) = fit._evidence.fitted.ensemble.classes.values()
    return own.data.learner


def log_z(mean, covariance, x=X):
    return stats.multivariate_normal(x @ mean, x @ covariance @ x.T + np.eye(len(x))).logpdf(
        ROWS["y"]
    )


def exact(fit, factors, base, x=X):
    """Under the learned normals, which are stretched here, and a `base` with this ln Z."""
    learner = learner_of(fit)
    terms = [np.log(learner.prior.base_share) + base]
    stretch = np.diag(factors)
    for name, share in learner.prior.learned_weights.items():
        own = learner.of_component(name)
        centre = np.average(own.means, axis=0, weights=own.weights)
        for weight, mean, covariance in zip(own.weights, own.means, own.covariances, strict=True):
            moved = centre + stretch @ (mean - centre), stretch @ covariance @ stretch
            terms.append(np.log(share * weight) + log_z(*moved, x))
    return special.logsumexp(terms)


def check(fit, names, expected):
    found = fit.sensitivity(names, [*SCALES, 1])["log_normalizer"].to_numpy()
    np.testing.assert_allclose(found[:-1], [expected(scale) for scale in SCALES], atol=0.06)
    assert found[-1] == fit.log_normalizer.item()


def past_trace(rng, *centres):
    """Correlated draws of the level and the slope, with a mode at each centre."""
    draws = rng.multivariate_normal([0, 0], [[0.02, 0.012], [0.012, 0.02]], 600)
    draws += np.array(centres)[rng.integers(len(centres), size=600)]
    return trace(level=draws[:, 0], slope=draws[:, 1:])


def test_one_of_two_learned_variables_also_after_loading(tmp_path):
    rng = np.random.default_rng(0)
    model = nested(1)
    traces = [past_trace(rng, [0.4, -0.3], [0.4, 1.1]), past_trace(rng, [0.9, 0.1])]
    prior = pb.MixturePrior.from_traces(traces, model, weights=[2, 1], base_share=0.2)
    fit = pb.bma(model, prior=prior, **QUICK)
    fit.save(tmp_path / "fit")
    loaded = pb.load(tmp_path / "fit", model)
    pm.set_data({"y_data": 0 * ROWS["y"]}, model=model)

    def expected(s):
        return exact(fit, [1, s], log_z(np.zeros(2), np.diag([1, s**2])))

    check(fit, "slope", expected)
    check(loaded, "slope", expected)
    assert (
        pickle.loads(pickle.dumps(fit)).sensitivity("slope", 4).equals(fit.sensitivity("slope", 4))
    )


def with_level(prior):
    with pm.Model() as model:
        pm.Normal("y", prior(), 1, observed=ROWS["y"])
    return model


def from_estimates(model):
    prior = pb.MixturePrior.from_estimates(
        [0.0, 0.1, -0.1], [0.1] * 3, model, "level", heterogeneity=0.1, base_share=0.3
    )
    return pb.bma(model, prior=prior, **QUICK)


def test_a_base_that_cannot_widen_stays():
    fit = from_estimates(with_level(lambda: pm.SkewNormal("level", mu=0, sigma=1, alpha=0)))
    base = log_z(np.zeros(1), np.eye(1), X[:, :1])
    check(fit, "level", lambda s: exact(fit, [s], base, X[:, :1]))


def test_a_parent_that_is_not_learned_widens_in_the_base():
    fit = from_estimates(with_level(lambda: pm.Normal("level", pm.Normal("parent"), 0.5)))

    def expected(s):
        return exact(fit, [1], log_z(np.zeros(1), np.eye(1) * (0.25 + s**2), X[:, :1]), X[:, :1])

    check(fit, "parent", expected)


def test_a_positive_variable_widens_in_its_logarithm():
    with pm.Model() as model:
        pm.Normal("y", pm.math.log(pm.LogNormal("level", 0, 1)), 1, observed=ROWS["y"])
    past = trace(level=np.random.default_rng(1).lognormal(0, 0.15, 600))
    fit = pb.bma(model, prior=pb.MixturePrior.from_traces(past, model), **QUICK)
    x = X[:, :1]
    check(fit, "level", lambda s: exact(fit, [s], log_z([0], np.eye(1) * s**2, x), x))


def test_bambi():
    bambi = pytest.importorskip("bambi")

    def make(rows):
        priors = {name: bambi.Prior("Normal", mu=0, sigma=1) for name in ("Intercept", "a")}
        return bambi.Model("y ~ a", rows, priors=priors | {"sigma": 1.0})

    past = pb.bma(make(ROWS.assign(y=ROWS["b"] + 0.3)), **TINY)
    model = make(ROWS)
    fit = pb.bma(model, prior=pb.MixturePrior.from_traces(past, model), **QUICK)
    x = X - [0, ROWS["a"].mean()]
    check(fit, "Intercept", lambda s: exact(fit, [s, 1], log_z([0, 0], np.diag([s**2, 1]), x), x))


def test_a_formulas_slopes():
    def make(s):
        return pb.Subsets("y ~ a", always="a", coefficient_prior="g", g=10 * s**2)

    past = pb.bma(make(1), ROWS.assign(y=ROWS["b"] + 0.3), **QUICK)
    prior = pb.MixturePrior.from_traces(past, make(1), base_share=0.2)
    fit = pb.bma(make(1), ROWS, prior=prior, **QUICK)
    (own,) = fit._evidence.fitted.ensemble.classes.values()
    (summary,) = own.prior.summaries.values()
    learned = LearnedCoefficients.of(summary, own.data.design)
    x = np.column_stack([X[:, 0], own.rows.inputs["x"] - learned.centres])

    def expected(s):
        shape = (x * learned.variances * [1, s**2]) @ x.T + learned.noise**2 * np.eye(len(x))
        history = stats.multivariate_t(x @ learned.means, shape, learned.degrees).logpdf(ROWS["y"])
        base = pb.bma(make(s), ROWS, **TINY).log_normalizer.item()
        return np.logaddexp(np.log(0.8) + history, np.log(0.2) + base)

    check(fit, "beta", expected)
