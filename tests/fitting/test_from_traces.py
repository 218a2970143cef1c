"""`pb.certify` and `pb.from_traces`, for users who have sampled already."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import optimize, special, stats

import pacbayes_pymc as pb
from pacbayes_pymc.classes.pymc.engine import PymcEngine
from pacbayes_pymc.core.versions import as_inference_data
from pacbayes_pymc.engines.nuts import sampler as pilot
from tests.helpers.hierarchies import by_quadrature, grouped, hierarchy
from tests.helpers.models import DEFAULT, tolerate_warnings

COLUMNS = {"left": ["a", "b"], "right": ["b", "c"]}


def rows(size, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(size, 3)), columns=["a", "b", "c"])
    return table.assign(
        y=np.where(rng.random(size) < 0.6, table.a, table.c) + rng.normal(size=size)
    )


TRAIN = rows(80, 0)


def exact(table, columns):
    """Return the posterior's mean and covariance under unit priors and unit noise."""
    x = table[columns].to_numpy()
    covariance = np.linalg.inv(np.eye(2) + x.T @ x)
    return covariance @ x.T @ table.y, covariance


def model_and_trace(columns):
    with pm.Model(coords={"term": columns}) as model:
        slopes = pm.Normal("slopes", dims="term")
        mean = sum(slopes[k] * pm.Data(name, TRAIN[name]) for k, name in enumerate(columns))
        pm.Normal("y", mean, 1, observed=TRAIN.y, shape=mean.shape)
    draws = np.random.default_rng(1).multivariate_normal(*exact(TRAIN, columns), (2, 1000))
    posterior = xr.Dataset({"slopes": (("chain", "draw", "term"), draws)}, {"term": columns})
    observed = xr.Dataset({"y": ("row", TRAIN.y.to_numpy())})
    return model, as_inference_data({"posterior": posterior, "observed_data": observed})


@pytest.fixture(scope="module")
def sampled():
    pairs = {name: model_and_trace(columns) for name, columns in COLUMNS.items()}
    return {k: trace for k, (_, trace) in pairs.items()}, {k: m for k, (m, _) in pairs.items()}


def exact_loo(columns):
    scores = []
    for row in TRAIN.index:
        mean, covariance = exact(TRAIN.drop(row), columns)
        x = TRAIN.loc[row, columns].to_numpy(float)
        scores.append(stats.norm.logpdf(TRAIN.y[row], x @ mean, np.sqrt(1 + x @ covariance @ x)))
    return scores


def test_a_fit_of_the_very_draws_is_weighed_by_stacking(sampled, tmp_path):
    traces, models = sampled
    fit = pb.from_traces(traces, models, random_seed=0)
    densities = np.exp([exact_loo(columns) for columns in COLUMNS.values()])
    best = optimize.minimize_scalar(lambda w: -np.log([w, 1 - w] @ densities).sum(), bounds=(0, 1))
    assert 0.1 < best.x < 0.9
    assert fit.weights["left"] == pytest.approx(best.x, abs=0.02)
    # Weights that were fitted to the scored rows would give `best.fun` itself.
    assert -best.fun - 3 < fit.loo().elpd < -best.fun - 0.1
    fresh = rows(500, 1)
    expected = 0
    for name, columns in COLUMNS.items():
        draws = traces[name].posterior["slopes"].to_numpy()
        np.testing.assert_array_equal(fit.traces[name].posterior["slopes"], draws)
        expected += fit.weights[name] * fresh[columns] @ draws.mean(axis=(0, 1))
    np.testing.assert_allclose(fit.predict(fresh)["mean"], expected)
    assert fit.certificate is None
    assert "Weights, by stacking" in str(fit)
    assert fit.risk(fresh) < fit.certify(fresh).risk_bound < fit.risk(fresh) + 0.06
    with pytest.raises(pb.PacBayesError, match="training rows"):
        fit.certify(TRAIN)
    fit.save(tmp_path / "fit.nc")
    again = pb.load(tmp_path / "fit.nc", models)
    assert str(again) == str(fit)
    assert again.loo().elpd == fit.loo().elpd
    assert again.predict(fresh).equals(fit.predict(fresh))


def test_a_trace_is_matched_by_label_and_must_be_of_these_rows(sampled):
    trace, model = (own["left"] for own in sampled)
    posterior = xr.Dataset(dict(trace.posterior.data_vars))
    turned = posterior.isel(term=[1, 0]).transpose("term", "draw", "chain")
    fit = pb.from_traces(as_inference_data({"posterior": turned}), model)
    np.testing.assert_array_equal(fit.traces["model"].posterior["slopes"], posterior["slopes"])
    with pytest.raises(pb.PacBayesError, match="other labels"):
        pb.from_traces(sampled[0]["right"], model)
    other = xr.Dataset({"y": ("row", rows(80, 5).y.to_numpy())})
    with pytest.raises(pb.PacBayesError, match="other values of 'y'"):
        pb.from_traces(as_inference_data({"posterior": posterior, "observed_data": other}), model)
    apart = posterior + xr.DataArray([0, 1], dims="chain")
    with pytest.warns(pb.PacBayesWarning, match="chains disagree"):
        pb.from_traces(as_inference_data({"posterior": apart}), model)


@pytest.mark.parametrize("entry", [pb.certify, pb.from_traces])
def test_traces_and_models_must_pair_up(sampled, entry):
    traces, models = sampled
    with pytest.raises(pb.PacBayesError, match="several models"):
        entry(traces, models["left"])
    with pytest.raises(pb.PacBayesError, match="a trace each"):
        entry(traces["left"], models)
    with pytest.raises(pb.PacBayesError, match="same names"):
        entry({"left": traces["left"]}, models)
    with pytest.raises(pb.PacBayesError, match="tempered differently"):
        entry(traces, models | {"left": pb.temper(models["left"], 0.5)})


def test_several_traces_are_certified_with_the_weights_of_their_evidence(sampled):
    traces, models = sampled
    fit = pb.certify(dict(reversed(traces.items())), models, draws=300, **DEFAULT)
    exact_logs = [
        stats.multivariate_normal(cov=np.eye(80) + TRAIN[own] @ TRAIN[own].T).logpdf(TRAIN.y)
        for own in COLUMNS.values()
    ]
    np.testing.assert_allclose(fit.log_normalizer, exact_logs, atol=0.06)
    np.testing.assert_allclose(fit.weights, special.softmax(exact_logs), atol=0.02)
    assert fit.risk(rows(2000, 2)) < fit.certificate.risk_bound < 0.5


@pytest.mark.slow
@tolerate_warnings
def test_a_good_trace_spares_the_pilot_its_run_and_a_wrong_one_does_no_harm(monkeypatch):
    table = grouped(40)
    model = hierarchy(table, False)
    good = pb.bma(model, **DEFAULT).traces["model"]
    other = pb.bma(hierarchy(table.assign(y=3 * table.y + 5), False), **DEFAULT).traces["model"]
    wrong = as_inference_data({"posterior": xr.Dataset(dict(other.posterior.data_vars))})
    runs = []
    run = pilot.run
    monkeypatch.setattr(pilot, "run", lambda *given: runs.append(1) or run(*given))
    for trace, needs_run in [(good, False), (wrong, True)]:
        fit = pb.certify(trace, model, **DEFAULT)
        assert fit.log_normalizer.item() == pytest.approx(by_quadrature(table)[0], abs=0.1)
        assert bool(runs) == needs_run


def test_a_trace_whose_record_of_its_rows_was_overwritten_is_still_refused():
    model, trace = model_and_trace(COLUMNS["left"])
    posterior = xr.Dataset(dict(trace.posterior.data_vars))
    slopes = posterior["slopes"].to_numpy()

    def reporting(table):
        errors = table.y.to_numpy() - slopes @ table[COLUMNS["left"]].to_numpy().T
        lp = -(np.square(errors).sum(axis=2) + np.square(slopes).sum(axis=2)) / 2
        statistics = xr.Dataset({"lp": (("chain", "draw"), lp)})
        return as_inference_data({"posterior": posterior, "sample_stats": statistics})

    assert pb.from_traces(reporting(TRAIN), model).weights.item() == 1
    with pytest.raises(pb.PacBayesError, match="log densities are not this model's"):
        pb.from_traces(reporting(rows(80, 5)), model)
    with pytest.raises(pb.PacBayesError, match="log densities are not this model's"):
        pb.from_traces(reporting(TRAIN), pb.temper(model, 0.5))
    extended = as_inference_data({"posterior": posterior, "posterior_predictive": posterior})
    if isinstance(extended, xr.DataTree):  # PyMC 5 keeps the record
        with pytest.raises(pb.PacBayesError, match="have replaced its record"):
            pb.from_traces(extended, model)
        del extended["posterior_predictive"]
    assert pb.from_traces(extended, model).weights.item() == 1


def test_the_traces_of_a_fit_bring_their_learning_rate(sampled):
    model = sampled[1]["left"]
    fit = pb.fit(model, learning_rate=0.3, draws=200, **DEFAULT)
    again = pb.from_traces(fit.traces["model"], model)
    assert again.learning_rate == 0.3
    assert again.loo().elpd == pytest.approx(fit.loo().elpd)
    with pytest.raises(pb.PacBayesError, match="tempered differently"):
        pb.from_traces(fit.traces["model"], pb.temper(model, 0.5))


@pytest.mark.slow
@tolerate_warnings
def test_a_trace_from_pymc_is_taken_until_the_model_holds_other_rows():
    with pm.Model() as model:
        mean = pm.Normal("slope") * pm.Data("a", TRAIN.a)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=pm.Data("seen", TRAIN.y))
        trace = pm.sample(200, tune=200, chains=2, cores=1, random_seed=0, progressbar=False)
        assert pb.from_traces(trace, model).predict(TRAIN)["mean"].corr(TRAIN.a) > 0.99
        pm.set_data({"a": rows(80, 1).a, "seen": rows(80, 1).y})
        pm.sample_posterior_predictive(trace, extend_inferencedata=True, progressbar=False)
    with pytest.raises(pb.PacBayesError, match="put the training rows back"):
        pb.from_traces(trace, model)


def test_an_unsuitable_loss_is_refused_before_the_warm_up(monkeypatch):
    model, trace = model_and_trace(COLUMNS["left"])
    monkeypatch.setattr(PymcEngine, "start_from", lambda *_: pytest.fail("The warm-up began."))
    with pytest.raises(pb.PacBayesError, match="does not suit"):
        pb.certify(trace, model, pb.losses.ZeroOne(), **DEFAULT)
