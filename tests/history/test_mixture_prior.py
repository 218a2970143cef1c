import gc
import weakref

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pacbayes_pymc as pb
from tests.helpers.history import prior_draws, trace
from tests.helpers.models import DEFAULT, QUICK, Exact, conjugate, draws_of, linear_data


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.slow
def test_normalizer_and_far_modes_against_the_closed_form(rng):
    x = np.column_stack([np.ones(6), np.zeros(6)])
    y = 0.3 + rng.normal(size=6)
    clouds = [
        rng.multivariate_normal(m, [[0.04, 0.03], [0.03, 0.04]], 1000) for m in ([0, -9], [0.6, 9])
    ]
    model = conjugate(x, y)
    traces = [trace(beta=c) for c in clouds]
    prior = pb.MixturePrior.from_traces(traces, model, weights=[1, 3], population=False)
    parts = [Exact(x, y, 1, c.mean(axis=0), np.cov(c.T)) for c in clouds] + [Exact(x, y)]
    scores = np.log([0.225, 0.675, 0.1]) + [part.log_normalizer for part in parts]
    fit = pb.bma(model, prior=prior, **DEFAULT)
    assert fit.log_normalizer["model"] == pytest.approx(special.logsumexp(scores), abs=0.05)
    np.testing.assert_allclose(
        fit.component_weights.loc[[0, 1, "base"]], special.softmax(scores), atol=0.03
    )
    upper = draws_of(fit.traces["model"], "beta")[:, 1] > 6
    assert upper.mean() == pytest.approx(special.softmax(scores)[1], abs=0.03)
    with pytest.warns(pb.PacBayesWarning, match="modes that are too far apart for NUTS"):
        prior.apply(model)


def test_one_trace_keeps_its_modes_and_correlation(rng):
    cloud = rng.multivariate_normal([0, 0], [[1, -0.95], [-0.95, 1]], 2000) + np.where(
        rng.random((2000, 1)) < 0.3, 20, 0
    )
    model = conjugate(*linear_data(5, 2))
    prior = pb.MixturePrior.from_traces(trace(beta=cloud), model, base_share=0)
    (beta,) = prior_draws(prior.apply(model), ["beta"])
    assert (beta[:, 0] > 10).mean() == pytest.approx(0.3, abs=0.05)
    assert np.corrcoef(beta[beta[:, 0] < 10].T)[0, 1] == pytest.approx(-0.95, abs=0.02)


def supports(rng):
    with pm.Model(coords={"kind": ["a", "b", "c"], "site": ["new", "west", "east"]}) as model:
        top = pm.HalfNormal("top", 5, initval=2)
        mu = pm.Uniform("below", 0, top) + pm.Dirichlet("share", np.ones(3), dims="kind")[0]
        mu += pm.Normal("effect", 0, 2, dims="site")[0] + pm.Normal("unknown", top, 1)
        pm.Normal("y", mu, 1, observed=[3.0, 4.0])
    top = rng.lognormal(1, 0.1, 1000)
    old = trace(
        {"kind": ["c", "a", "b"], "site": ["east", "gone", "west"]},
        {"share": ["kind"], "effect": ["site"]},
        top=top,
        below=top * rng.beta(40, 2, 1000),
        share=rng.dirichlet([70, 20, 10], 1000),
        effect=rng.normal([5, 9, -5], 0.1, (1000, 3)),
    )
    return model, old


def test_supports_labels_and_variables_that_the_history_lacks(tmp_path, rng):
    model, old = supports(rng)
    pb.MixturePrior.from_traces(old, model, base_share=0).save(tmp_path / "prior.nc")
    applied = pb.MixturePrior.load(tmp_path / "prior.nc").apply(model)
    top, below, share, effect, unknown = prior_draws(
        applied, ["top", "below", "share", "effect", "unknown"], 600
    )
    assert (0.7 * top < below).mean() > 0.98
    assert (below < top).all()
    np.testing.assert_allclose(share.sum(axis=1), 1)
    np.testing.assert_allclose(share.mean(axis=0), [0.2, 0.1, 0.7], atol=0.02)
    np.testing.assert_allclose(effect.mean(axis=0), [0, -5, 5], atol=0.3)
    np.testing.assert_allclose(effect.std(axis=0), [2, 0.1, 0.1], rtol=0.15)
    assert stats.kstest(unknown - top, "norm").pvalue > 0.001


@pytest.mark.slow
def test_var_names_leaves_the_rest_and_the_density_matches_the_draws(rng):
    model, old = supports(rng)
    prior = pb.MixturePrior.from_traces(old, model, var_names=["below"], base_share=0.3)
    top, below = prior_draws(prior.apply(model), ["top", "below"], 1000)
    assert stats.kstest(top, stats.halfnorm(0, 5).cdf).pvalue > 0.001
    assert (below < 0.5 * top).mean() == pytest.approx(0.15, abs=0.04)
    flat = pb.fit(model, prior=prior, learning_rate=1e-9, **DEFAULT)
    assert flat.log_normalizer["model"] == pytest.approx(0, abs=0.08)
    assert flat.component_weights["base"] == pytest.approx(0.3, abs=0.04)


@pytest.mark.parametrize("size", [1, 4, 200])
@pytest.mark.slow
def test_a_constant_parameter_and_fewer_draws_than_dimensions(size, rng):
    x, y = linear_data(20, 8)
    cloud = rng.normal(Exact(x, y).mean, 0.3, (size, 8))
    cloud[:, 0] = 0.5
    model = conjugate(x, y)
    prior = pb.MixturePrior.from_traces(trace(beta=cloud), model, base_share=0)
    fit = pb.bma(model, prior=prior, **QUICK)
    np.testing.assert_allclose(draws_of(fit.traces["model"], "beta")[:, 0], 0.5, atol=0.02)
    assert np.isfinite(fit.certificate.kl)


@pytest.mark.slow
def test_from_fits_and_nuts_on_the_applied_model():
    (x, y), (new_x, new_y) = linear_data(40, 2), linear_data(40, 2)
    old = pb.bma(conjugate(x[:30], y[:30]), **DEFAULT)
    model = conjugate(new_x[30:], new_y[30:])
    for source in (old, old.traces["model"]):
        prior = pb.MixturePrior.from_traces(source, model, base_share=1e-3)
        assert pb.bma(conjugate(x[:30], y[:30]), prior=prior, **QUICK).certificate is None
    with prior.apply(model) as applied:
        assert pm.sample_prior_predictive(20, random_seed=0).prior_predictive["y"].shape == (
            1,
            20,
            10,
        )
        idata = pm.sample(600, tune=300, chains=1, compute_convergence_checks=False, **DEFAULT)
    np.testing.assert_allclose(draws_of(idata, "beta").mean(axis=0), Exact(x, y).mean, atol=0.04)
    assert pb.certify(idata, applied, **QUICK).certificate is not None


def test_mismatches_are_named():
    model = conjugate(*linear_data(5, 2))
    for old, message in [
        (trace(beta=np.ones((9, 3))), "'beta' has shape"),
        (trace(b=np.ones(9)), "none of the variables"),
    ]:
        with pytest.raises(pb.PacBayesError, match=message):
            pb.MixturePrior.from_traces(old, model)


def test_a_base_prior_that_reads_the_rows_still_voids_the_certificate(rng):
    y = rng.normal(size=30)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a", pt.as_tensor(y).mean(), 1), 1, observed=y)
    prior = pb.MixturePrior.from_traces(trace(a=rng.normal(size=100)), model)
    assert pb.bma(model, prior=prior, **QUICK).certificate is None
    assert pb.bma(prior.apply(model), **QUICK).certificate is None


def test_relabelled_coords_are_matched_afresh(rng):
    with pm.Model(coords={"g": ["u", "v"]}) as model:
        pm.Normal("y", 0 * pm.Normal("a", 0, 9, dims="g")[0], 1, observed=[0.0, 1.0])
    old = trace({"g": ["u", "v"]}, {"a": ["g"]}, a=rng.normal([5, -5], 0.1, (200, 2)))
    prior = pb.MixturePrior.from_traces(old, model, base_share=0)
    model.set_dim("g", 2, ["v", "u"])
    means = draws_of(pb.bma(model, prior=prior, **QUICK).traces["model"], "a").mean(axis=0)
    np.testing.assert_allclose(means, [-5, 5], atol=0.1)


def test_a_prior_is_freed_with_all_that_was_built_from_it():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("effect", 0, 3), 0.3, observed=[0.1, 0.2])
    prior = pb.MixturePrior.from_estimates([0.4, 0.2], [0.2, 0.1], model)
    pb.bma(model, prior=prior, **QUICK)
    part = weakref.ref(prior._for_class("model", ["model"], 1.0)[1])
    assert part()._built
    del prior
    gc.collect()
    assert part() is None
