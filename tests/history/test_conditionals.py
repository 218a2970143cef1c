"""An applied prior keeps the model's variables, and is the prior that `pb.fit` uses."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pacbayes_pymc as pb
from tests.helpers.history import trace
from tests.helpers.models import DEFAULT, QUICK, draws_of, tolerate_warnings

pytestmark = tolerate_warnings
RNG = np.random.default_rng(0)


def two_clusters(size=1000):
    """Within a task, `a` and ln σ are correlated."""
    found = []
    for centre in (-2.0, 3.0):
        a = RNG.normal(centre, 0.3, size)
        found.append(trace(a=a, sigma=np.exp(a / 4 + RNG.normal(0, 0.05, size))))
    return found


def plain():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a", 0, 5), pm.HalfNormal("sigma", 2), observed=[2.0, 4.5, 3.0])
    return model


def test_the_density_is_the_mixtures():
    pasts = two_clusters()
    prior = pb.MixturePrior.from_traces(pasts, plain(), base_share=0.2, population=False)
    applied = prior.apply(plain())
    assert [rv.name for rv in applied.free_RVs] == ["a", "sigma"]
    for a, sigma in [(3.1, 2.1), (-2.2, 0.6), (0.5, 1.0)]:
        expected = 0.2 * stats.norm.pdf(a, 0, 5) * stats.halfnorm.pdf(sigma, 0, 2)
        for past in pasts:
            drawn = np.array([draws_of(past, "a"), np.log(draws_of(past, "sigma"))])
            normal = stats.multivariate_normal(drawn.mean(axis=1), np.cov(drawn))
            expected += 0.4 * normal.pdf([a, np.log(sigma)]) / sigma
        first = pm.logp(applied["a"], a).eval(mode="FAST_COMPILE")
        second = pm.logp(applied["sigma"], sigma, warn_rvs=False)
        found = first + second.eval({applied["a"]: a}, mode="FAST_COMPILE")
        assert found == pytest.approx(np.log(expected), abs=0.03)


@pytest.mark.slow
def test_draws_keep_the_components_together_and_traces_hold_only_the_models_names():
    prior = pb.MixturePrior.from_traces(two_clusters(), plain(), base_share=0, population=False)
    with prior.apply(plain()):
        before = pm.sample_prior_predictive(500, random_seed=0).prior
        idata = pm.sample(500, tune=300, chains=1, compute_convergence_checks=False, **DEFAULT)
        again = pm.sample_posterior_predictive(idata, **DEFAULT).posterior_predictive
    assert float((np.log(before["sigma"]) - before["a"] / 4).std()) == pytest.approx(0.05, abs=0.01)
    assert float((before["a"] > 0).mean()) == pytest.approx(0.5, abs=0.07)
    assert set(idata.posterior.data_vars) == {"a", "sigma", "component_probability"}
    expected = draws_of(pb.bma(plain(), prior=prior, **DEFAULT).traces["model"], "a")
    assert stats.ks_2samp(draws_of(idata, "a"), expected).statistic < 0.12
    assert float(again["y"].mean()) == pytest.approx(expected.mean(), abs=0.25)


@pytest.mark.slow
def test_dims_a_simplex_and_a_bound_that_another_variable_sets():
    with pm.Model(coords={"arm": ["p", "q", "r"]}) as model:
        shares = pm.Dirichlet("shares", np.ones(3), dims="arm")
        below = pm.Uniform("below", 0, pm.HalfNormal("top", 3))
        pm.Multinomial("y", 20, shares, observed=[[9, 6, 5]])
        pm.Normal("z", below, 1, observed=1.0)
    top = RNG.lognormal(1, 0.1, 1000)
    values = {"top": top, "below": top * RNG.beta(20, 20, 1000)}
    values["shares"] = RNG.dirichlet([50, 30, 20], 1000)
    past = trace({"arm": ["p", "q", "r"]}, {"shares": ["arm"]}, **values)
    given = pb.ModelClass(model, response="y")
    with pb.MixturePrior.from_traces(past, given, base_share=0).apply(model):
        drawn = pm.sample(400, tune=300, chains=1, compute_convergence_checks=False, **DEFAULT)
    means = drawn.posterior.mean(["chain", "draw"])
    assert float(means["shares"].sel(arm="p")) == pytest.approx(59 / 120, abs=0.02)
    assert float(means["below"] / means["top"]) == pytest.approx(0.5, abs=0.03)


def tasks_at(centres):
    return {f"site {k}": trace(a=RNG.normal(x, 0.05, 300)) for k, x in enumerate(centres)}


def test_the_population_gets_the_share_of_tasks_that_it_explains():
    spread = pb.MixturePrior.from_traces(tasks_at(np.linspace(-3, 3, 8)), plain())
    twins = pb.MixturePrior.from_traces(tasks_at([-3, 3] * 4), plain())
    assert spread.weights["population"] > 0.7 > 0.2 > twins.weights["population"]
    assert spread.weights.sum() == pytest.approx(1)
    assert "population" not in pb.MixturePrior.from_traces(tasks_at([1]), plain()).weights


def test_bare_traces_for_several_classes():
    with pm.Model() as other:
        pm.Laplace("y", pm.Normal("middle", 0, 5), 1, observed=[2.0, 4.5, 3.0])
    classes = {"normal": plain(), "laplace": other}
    traces = {
        task: {"normal": own, "laplace": trace(middle=1 + draws_of(own, "a"))}
        for task, own in tasks_at([2, 2.2, 2.4]).items()
    }
    prior = pb.MixturePrior.from_traces(traces, classes)
    np.testing.assert_allclose(prior.summary(base=False)["mean"], [2.2, 3.2], atol=0.03)
    np.testing.assert_allclose(prior.class_weights, 0.5)
    assert "population" in pb.bma(classes, prior=prior, **QUICK).component_weights
    assert list(pb.MixturePrior.from_traces(traces["site 0"], classes).weights.index) == [0, "base"]
    del traces["site 1"]["laplace"]
    with pytest.raises(pb.PacBayesError, match="'site 1' has no trace for 'laplace'"):
        pb.MixturePrior.from_traces(traces, classes)
