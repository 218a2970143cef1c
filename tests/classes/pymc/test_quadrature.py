"""Means and draws of likelihoods for which PyMC has a density alone."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

import pacbayes_pymc as pb
from pacbayes_pymc.classes.pymc.binding import Binding
from tests.helpers.models import DEFAULT

X = np.array([0.5, 1.0, 3.0])


def binding(likelihood):
    with pm.Model() as model:
        likelihood(pm.Normal("b") * pm.Data("x", X), {"observed": np.ones(3)})
    return Binding(model)


def custom(logp, dtype="float64"):
    return lambda m, seen: pm.CustomDist("y", m, logp=logp, dtype=dtype, **seen)


def hurdle(value, m):
    return pt.switch(
        pt.eq(value, 0), np.log(0.3), np.log(0.7) + pm.logp(pm.Gamma.dist(3, 3 / m), value)
    )


CASES = {
    "far and narrow": (
        custom(lambda y, m: pm.logp(pm.Normal.dist(1e4 * m, 0.01), y)),
        lambda m: 1e4 * m,
    ),
    "tiny": (custom(lambda y, m: pm.logp(pm.Gamma.dist(5, 1e6 / m), y)), lambda m: 5e-6 * m),
    "an edge": (custom(lambda y, m: pm.logp(pm.Exponential.dist(1 / m), y)), lambda m: m),
    "two edges": (
        custom(lambda y, m: pm.logp(pm.Uniform.dist(m - 0.1, m + 2), y)),
        lambda m: m + 0.95,
    ),
    "no constant": (custom(lambda y, m: -pt.abs(y - m)), lambda m: m),
    "a hurdle": (custom(hurdle), lambda m: 0.7 * m),
    "few counts": (custom(lambda y, m: pm.logp(pm.Poisson.dist(m), y), "int64"), lambda m: m),
    "many counts": (
        custom(lambda y, m: pm.logp(pm.NegativeBinomial.dist(500 * m, 2), y), "int64"),
        lambda m: 500 * m,
    ),
    "a transformed one": (
        lambda m, seen: pm.CustomDist(
            "y", m, dist=lambda m, size: pt.exp(pm.Normal.dist(m, 0.7, size=size)), **seen
        ),
        lambda m: np.exp(m + 0.7**2 / 2),
    ),
    "a shifted one": (
        lambda m, seen: pm.CustomDist(
            "y", m, dist=lambda m, size: m + pm.Laplace.dist(2, 1, size=size), **seen
        ),
        lambda m: m + 2,
    ),
    "truncated Weibull": (
        lambda m, seen: pm.Truncated("y", pm.Weibull.dist(1.5, m), lower=0.5, upper=4, **seen),
        lambda m: stats.weibull_min(1.5, scale=m).expect(lb=0.5, ub=4, conditional=True),
    ),
    "truncated Laplace": (
        lambda m, seen: pm.Truncated("y", pm.Laplace.dist(m, 1), lower=0, **seen),
        lambda m: stats.laplace(m).expect(lb=0, conditional=True),
    ),
    "logit-normal": (
        lambda m, seen: pm.LogitNormal("y", m, 1, observed=np.full(3, 0.5)),
        lambda m: integrate.quad(lambda z: special.expit(m + z) * stats.norm.pdf(z), -9, 9)[0],
    ),
    "censored": (
        lambda m, seen: pm.Censored("y", pm.Weibull.dist(2, m), None, 1.0, **seen),
        lambda m: m * special.gamma(1.5),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_means_and_draws_agree_with_formulas(name):
    likelihood, exact = CASES[name]
    own = binding(likelihood)
    theta = np.array([[1.0], [1.3]])
    expected = np.vectorize(exact)(theta * X)
    np.testing.assert_allclose(own.model.predict(theta, own.rows), expected, rtol=0.005)
    drawn = own.model.simulate(np.ones((4000, 1)), own.rows, np.random.default_rng(0), False)
    errors = drawn.std(axis=0) / np.sqrt(len(drawn))
    assert (np.abs(drawn.mean(axis=0) - expected[0]) < 4 * errors).all()
    assert own.model.separate


@pytest.fixture(scope="module")
def skewed():
    return binding(custom(lambda y, m: pm.logp(pm.Gumbel.dist(m, 2), y)))


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.floats(-1e5, 1e5), st.floats(-10, 10))
def test_a_mean_is_right_and_ignores_its_neighbours(skewed, first, second):
    both = skewed.model.predict(np.array([[first], [second]]), skewed.rows)
    alone = skewed.model.predict(np.array([[second]]), skewed.rows.take([2]))
    assert both[1, 2] == pytest.approx(alone.item(), rel=1e-12)
    np.testing.assert_allclose(both[0], first * X + 2 * np.euler_gamma, atol=0.01, rtol=0)


@pytest.mark.slow
def test_a_censored_response_is_predicted_uncensored():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    y = np.minimum(2 * x + rng.normal(size=300), 1)
    with pm.Model() as model:
        latent = pm.Normal.dist(pm.Normal("b", 0, 3) * pm.Data("x", x), 1)
        pm.Censored("y", latent, None, pm.Data("end", np.ones(300)), observed=y)
    fit = pb.fit(model, **DEFAULT)
    found = fit.predict({"x": [2.0]}).iloc[0]
    np.testing.assert_allclose(found[["lower", "mean", "upper"]], [2.35, 4, 5.65], atol=0.3)
    assert "as it would be uncensored" in " ".join(str(fit).split())
    assert isinstance(fit.certificate.loss, pb.losses.LogScore)
    assert fit.traces["model"].posterior_predictive["y"].max() == 1
