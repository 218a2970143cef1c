"""The means that PyMC lacks: those of truncated and hurdle distributions."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from pacbayes_pymc.classes.pymc.binding import Binding
from pacbayes_pymc.classes.pymc.distributions.means import mean
from pacbayes_pymc.classes.pymc.interpreter.program import Program
from pacbayes_pymc.data import Table
from tests.helpers.differential import drawn_by_pymc

INF = np.inf
FAMILIES = {
    "Normal": (lambda s: pm.Normal.dist(s, 2), lambda s: stats.norm(s, 2)),
    "HalfNormal": (pm.HalfNormal.dist, lambda s: stats.halfnorm(0, s)),
    "LogNormal": (lambda s: pm.LogNormal.dist(s, 0.5), lambda s: stats.lognorm(0.5, 0, np.exp(s))),
    "Exponential": (lambda s: pm.Exponential.dist(scale=s), lambda s: stats.expon(0, s)),
    "Gamma": (lambda s: pm.Gamma.dist(3, 1 / s), lambda s: stats.gamma(3, 0, s)),
    "Poisson": (pm.Poisson.dist, stats.poisson),
    "NegativeBinomial": (
        lambda s: pm.NegativeBinomial.dist(s, 4),
        lambda s: stats.nbinom(4, 4 / (4 + s)),
    ),
}
HURDLES = {
    "Poisson": lambda s: pm.HurdlePoisson.dist(0.6, s, size=1),
    "NegativeBinomial": lambda s: pm.HurdleNegativeBinomial.dist(0.6, s, 4, size=1),
    "Gamma": lambda s: pm.HurdleGamma.dist(0.6, 3, 1 / s, size=1),
    "LogNormal": lambda s: pm.HurdleLogNormal.dist(0.6, s, 0.5, size=1),
}


def value(graph, feed=None):
    return Program([graph])(feed or {})[0]


def by_summation(dist, lower, upper):
    """Weigh points by SciPy's log density, which does not underflow in a tail."""
    lower = max(lower, dist.support()[0], -60)
    upper = min(upper, lower + 200)
    if hasattr(dist, "logpmf"):
        points = np.arange(lower, upper + 1)
        return points @ special.softmax(dist.logpmf(points))
    nodes, weights = special.roots_legendre(300)
    points = lower + (upper - lower) * (nodes + 1) / 2
    return points @ special.softmax(dist.logpdf(points) + np.log(weights))


@pytest.mark.parametrize("family", FAMILIES)
def test_truncated_means_also_far_in_a_tail(family):
    ours, scipys = FAMILIES[family]
    cases = [(1.5, 1, 4), (1.5, -INF, 3), (1.5, 2, INF), (1.5, -INF, INF), (1.5, 90, INF)]
    cases += [(1.5, 90, 91), (60, 0, 2)]
    s, lower, upper = np.array(cases).T
    found = value(mean(pm.Truncated.dist(ours(s), lower, upper, size=len(s))))
    expected = [by_summation(scipys(s), *bounds) for s, *bounds in cases]
    np.testing.assert_allclose(found, expected, rtol=1e-7)


def test_a_truncated_normal_at_extremes_and_its_gradient():
    mu = pt.vector()
    sigma = pt.vector()
    found = mean(pm.TruncatedNormal.dist(mu, sigma, lower=0, size=3))
    feed = {mu: np.array([-1e4, 0, 1e4]), sigma: np.ones(3)}
    half = np.sqrt(2 / np.pi)
    np.testing.assert_allclose(value(found, feed), [1e-4, half, 1e4], rtol=1e-6)
    by_mu, by_sigma = pytensor.grad(found.sum(), [mu, sigma])
    np.testing.assert_allclose(value(by_mu, feed)[1:], [1 - half**2, 1])
    np.testing.assert_allclose(value(by_sigma, feed)[1:], [half, 0], atol=1e-12)
    flat = pm.TruncatedNormal.dist(0, 1e6, lower=0, upper=1, size=1)
    assert value(mean(flat)) == pytest.approx(0.5)


@pytest.mark.parametrize("family", HURDLES)
def test_hurdle_means(family):
    counts = family in ("Poisson", "NegativeBinomial")
    expected = by_summation(FAMILIES[family][1](1.5), int(counts), INF)
    assert value(mean(HURDLES[family](1.5))) == pytest.approx(0.6 * expected)
    if counts:
        for rare in (1e-12, 1e-320):
            assert value(mean(HURDLES[family](rare))) == pytest.approx(0.6)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_a_truncated_response_is_predicted_by_the_mean_of_pymcs_draws(family):
    make = FAMILIES[family][0]
    with pm.Model() as model:
        s = pt.exp(pm.Normal("b", 0, 0.1) * pm.Data("x", [0.0, 0.5, 1.0]))
        pm.Truncated("y", make(s), 1, pm.Data("top", [4.0, 5.0, INF]), observed=[1, 2, 3])
    binding = Binding(model)
    assert binding.model.separate
    assert binding.model.slowness is None
    rows = binding.read(Table({"x": [1.0, 1.0], "top": [3.0, INF]}), False)
    found = binding.model.predict(np.log([[1.5]]), rows)[0]
    draws = drawn_by_pymc(pm.Truncated.dist(make(1.5), 1, [3, INF], size=(5000, 2)), 1)
    assert (np.abs(found - draws.mean(axis=0)) < 4.5 * stats.sem(draws)).all()
