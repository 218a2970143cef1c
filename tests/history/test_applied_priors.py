"""A learned prior inside a user's PyMC model: hierarchies, ordered variables, LKJ and NUTS."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pacbayes_pymc as pb
from tests.helpers.history import estimated, prior_draws, trace
from tests.helpers.models import DEFAULT, QUICK, draws_of, tolerate_warnings

pytestmark = tolerate_warnings
RNG = np.random.default_rng(0)


def hierarchy(form, groups):
    with pm.Model(coords={"group": groups}) as model:
        codes = pm.Data("codes", np.arange(2 * len(groups)) % len(groups))
        mu, tau = pm.Normal("mu", 0, 10), pm.HalfNormal("tau", 5)
        if form == "centred":
            effects = pm.Normal("a", mu, tau, dims="group")
        else:
            z = pm.Normal("a", dims="group")
            effects = mu + tau * z
        pm.Deterministic("effects", effects, dims="group")
        mean = mu + tau * z[codes] if form == "picked first" else effects[codes]
        pm.Normal("y", mean, 1, observed=np.linspace(5, 7, 2 * len(groups)))
    return model


@pytest.mark.parametrize("form", ["centred", "non-centred", "picked first"])
@pytest.mark.parametrize(
    ("old", "new"), [("abc", "defg"), (range(3), range(3)), (range(3), range(5)), ("abc", "dea")]
)
@pytest.mark.slow
def test_new_groups_follow_the_learned_hyperparameters(form, old, new):
    values = {"mu": RNG.normal(6, 0.1, 1000), "tau": RNG.lognormal(-0.7, 0.05, 1000)}
    values["a"] = RNG.normal(7 if form == "centred" else 2, 0.01, (1000, 3))
    past = trace({"group": list(old)}, {"a": ["group"]}, **values)
    model = hierarchy(form, list(new))
    prior = pb.MixturePrior.from_traces(past, model, base_share=0)
    (effects,) = prior_draws(prior.apply(model), ["effects"], 500)
    np.testing.assert_allclose(effects[:, :2].mean(axis=0), 6, atol=0.12)
    np.testing.assert_allclose(effects[:, :2].std(axis=0), 0.51, atol=0.08)
    assert effects[:, -1].mean() == pytest.approx(7 if "a" in new else 6, abs=0.12)


def test_a_fixed_factor_is_learned_by_position():
    with pm.Model() as model:
        arm = pm.Normal("arm", 0, 10, shape=2)
        pm.Normal("y", arm[pm.Data("codes", [0, 1])], pm.HalfNormal("sigma"), observed=[1.0, 2.0])
    prior = pb.MixturePrior.from_traces(trace(arm=RNG.normal([1, 2], 0.1, (500, 2))), model)
    np.testing.assert_allclose(prior.summary(base=False)["mean"], [1, 2], atol=0.02)


def test_a_prior_follows_labels_that_change_after_it_is_made():
    with pm.Model(coords={"drug": ["a", "b"]}) as model:
        effect = pm.Normal("effect", 0, 10, dims="drug")
        pm.Normal("y", effect[pm.Data("codes", [0, 1])], 10, observed=[0.0, 0.0])
    draws = np.random.default_rng(0).normal([-3, 3], 0.1, (500, 2))
    past = trace({"drug": ["a", "b"]}, {"effect": ["drug"]}, effect=draws)
    prior = pb.MixturePrior.from_traces(past, model, base_share=0)
    model.set_dim("drug", 2, coord_values=["b", "a"])
    (effects,) = prior_draws(prior.apply(model), ["effect"], 50)
    np.testing.assert_allclose(effects.mean(axis=0), [3, -3], atol=0.1)


def ordinal(count):
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        start = np.arange(count) / 2
        cuts = pm.Normal("cuts", 0, 3, shape=count, transform=ordered, initval=start)
        pm.OrderedLogistic("y", 0.0, cuts, observed=np.arange(8) % 3, compute_p=False)
    return model, "cuts", np.sort(RNG.normal(start, 0.05, (1000, count)))


def correlated():
    with pm.Model() as model:
        sds = pm.Exponential.dist(1, shape=2)
        factor, _, _ = pm.LKJCholeskyCov("factor", n=2, eta=2, sd_dist=sds)
        pm.MvNormal("y", np.zeros(2), chol=factor, observed=RNG.normal(size=(6, 2)))
    return model, "factor", RNG.normal([1, 0.6, 0.8], 0.05, (1000, 3))


@pytest.mark.parametrize(
    "case",
    [
        lambda: ordinal(2),
        *(pytest.param(x, marks=pytest.mark.slow) for x in (lambda: ordinal(9), correlated)),
    ],
)
def test_ordered_and_lkj_variables_are_learned_under_a_normalised_density(case):
    model, name, values = case()
    prior = pb.MixturePrior.from_traces(trace(**{name: values}), model, base_share=0.3)
    np.testing.assert_allclose(prior.summary(base=False)["mean"], values.mean(axis=0), atol=0.01)
    (drawn,) = prior_draws(prior.apply(model), [name], 500)
    assert np.isfinite(drawn).all()
    near = np.abs(drawn - values.mean(axis=0)).max(axis=1) < 0.25
    assert near.mean() == pytest.approx(0.7, abs=0.06)
    flat = pb.fit(model, prior=prior, learning_rate=1e-9, **DEFAULT)
    assert flat.log_normalizer["model"] == pytest.approx(0, abs=0.1)
    assert flat.component_weights["base"] == pytest.approx(0.3, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("value", [0.0, 4.0, 8.0])
def test_nuts_finds_the_mode_that_the_rows_pick(value):
    """Each narrow component leaves a local mode, of no weight unless the estimate is near it."""
    traces = [trace(effect=RNG.normal(centre, 0.02, 1000)) for centre in (-0.0, 4.0, -5.0)]
    model = estimated(value, 0.5)
    prior = pb.MixturePrior.from_traces(traces, model, weights=[1, 1, 8], base_share=0.001)
    with prior.apply(model) as applied:
        idata = pm.sample(500, tune=500, chains=2, cores=1, **DEFAULT)
    expected = draws_of(pb.bma(model, prior=prior, **DEFAULT).traces["model"], "effect")
    assert stats.ks_2samp(draws_of(idata, "effect"), expected).statistic < 0.1
    assert pb.bma(applied, **QUICK).log_normalizer.item() == pytest.approx(
        pb.bma(model, prior=prior, **QUICK).log_normalizer.item(), abs=0.3
    )
