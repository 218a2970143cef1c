"""What ArviZ and PyMC expect of a trace and of a leave-one-out score."""

import copy
import pickle

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pacbayes_pymc as pb
from pacbayes_pymc.engines.smc import adaptive_run as pilot
from tests.helpers.models import (
    DEFAULT,
    conjugate,
    draws_of,
    linear_data,
)

SMALL = {**DEFAULT, "draws": 400, "chains": 2}
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(60, 2)), columns=["a", "b"], index=np.arange(60) + 100)
TABLE["y"] = 3 * TABLE.a + 0.3 * TABLE.b + RNG.normal(size=60)


def regression(columns):
    with pm.Model() as model:
        x = pm.Data("x", TABLE[columns].to_numpy())
        width = pm.Data("width", np.full(len(columns), 5.0))
        mean = pm.Data("a", TABLE.a) * 0 + x @ pm.Normal("slope", 0, width)
        pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=TABLE.y, shape=x.shape[0])
    return model


@pytest.fixture(scope="module")
def models():
    return {"small": regression(["a"]), "large": regression(["a", "b"])}


@pytest.fixture(scope="module")
def fit(models):
    return pb.bma(models, **SMALL)


@pytest.mark.slow
def test_a_trace_has_the_log_prior_and_the_constant_data(fit):
    trace = fit.traces["large"]
    draws = trace.posterior
    np.testing.assert_allclose(trace.log_prior["slope"], stats.norm.logpdf(draws["slope"], 0, 5))
    np.testing.assert_allclose(
        trace.log_prior["sigma"], stats.halfnorm.logpdf(draws["sigma"], 0, 2)
    )
    np.testing.assert_array_equal(trace.constant_data["x"], TABLE[["a", "b"]])
    formula = pb.bma("y ~ a", TABLE, **SMALL).idata
    assert formula.constant_data["a"].to_series().equals(TABLE.a)


def test_arviz_compares_and_plots_our_scores_as_it_does_its_own(fit, models):
    alone = {name: pb.bma(model, **SMALL) for name, model in models.items()}
    ours = az.compare({name: own.loo() for name, own in alone.items()})
    theirs = az.compare({name: own.traces["model"] for name, own in alone.items()})
    numbers = ours.select_dtypes("number").columns
    pd.testing.assert_frame_equal(ours[numbers], theirs[numbers], atol=0.11)
    assert list(az.compare(fit.traces).index) == list(ours.index)
    loo = fit.loo()
    az.plot_khat(loo)
    plt.close("all")
    assert isinstance(loo.pareto_k, pd.Series)
    assert loo.elpd == pytest.approx(loo.pointwise.sum())
    for again in (pickle.loads(pickle.dumps(loo)), copy.deepcopy(loo)):
        assert again.pointwise.equals(loo.pointwise)


@pytest.mark.slow
def test_the_tools_that_read_the_data_and_the_prior_work(fit):
    trace = fit.traces["large"]
    if az.__version__.startswith("0."):
        az.plot_lm("y", trace, x="a")
        assert az.psens(trace)["sigma"] < 0.05
    else:
        az.plot_lm(trace, x="a", y="y")
        assert az.psense_summary(trace)["prior"].max() < 0.05
    plt.close("all")


@pytest.mark.slow
def test_pymc_predicts_from_a_trace_as_the_fit_does():
    model = regression(["a", "b"])
    fit = pb.bma(model, **SMALL)
    new = {"x": np.array([[1.0, 0], [-2, 1], [0, 3]]), "a": np.zeros(3)}
    with model:
        pm.set_data(new)
        theirs = pm.sample_posterior_predictive(
            fit.traces["model"], progressbar=False, random_seed=0
        )
    ours = fit.sample_predictive(new)
    for statistic in ("mean", "std"):
        found = [
            getattr(x.posterior_predictive["y"], statistic)(["chain", "draw"])
            for x in (ours, theirs)
        ]
        np.testing.assert_allclose(*found, atol=0.17)


@pytest.mark.slow
def test_predictive_draws_mix_the_classes_by_their_weights():
    fit = pb.bma({"one": "y ~ a", "two": "y ~ a + b"}, TABLE, **DEFAULT)
    new = pd.DataFrame({"a": [1.0, -1], "b": [8.0, 0]}, index=["far", "near"])
    drawn = fit.sample_predictive(new).predictions["y"]
    table = fit.predict(new)
    assert list(drawn["row"].to_numpy()) == ["far", "near"]
    np.testing.assert_allclose(drawn.mean(["chain", "draw"]), table["mean"], atol=0.1)
    np.testing.assert_allclose(drawn.quantile(0.95, ["chain", "draw"]), table["upper"], atol=0.25)


def test_arviz_reads_the_traces(curves):
    _, data, fit = curves
    trace = fit.traces["curve"]
    assert trace.posterior["slope"].dims == ("chain", "draw", "power")
    assert trace.posterior["mu"].shape == (2, 300, 80)
    assert "slope[2]" in az.summary(trace, var_names=["slope"]).index
    assert float(az.rhat(trace)["sigma"]) < 1.03
    assert float(az.ess(trace)["sigma"]) > 300
    loo = az.loo(fit.idata)
    assert fit.loo().elpd == pytest.approx(getattr(loo, "elpd_loo", None) or loo.elpd, abs=1)
    assert float(fit.idata.posterior["model_class"].mean()) == pytest.approx(
        fit.weights["curve"], abs=0.06
    )
    simulated = trace.posterior_predictive["y"].to_numpy()
    assert simulated.std() == pytest.approx(data["y"].std(), rel=0.1)
    az.plot_trace(trace, var_names=["sigma"])
    (getattr(az, "plot_ppc_dist", None) or az.plot_ppc)(fit.idata)
    plt.close("all")


def test_copies_do_not_flatter_the_diagnostics(monkeypatch):
    """Without moves the draws are copies of a few prior draws, and ArviZ must see that."""
    monkeypatch.setattr(
        pilot.AdaptiveRun, "_mix", lambda self, particles, *_: (particles, (), 1.0, False)
    )
    monkeypatch.setattr("pacbayes_pymc.classes.pymc.graph.structure.Structure.is_normalised", False)
    with pytest.warns(pb.PacBayesWarning) as caught:
        fit = pb.bma(conjugate(*linear_data(60, 3)), **DEFAULT)
    messages = " ".join(str(warning.message) for warning in caught)
    assert "Poor mixing of 'beta'" in messages
    assert "ln Z is noisy" in messages
    assert "Raise `draws`" in " ".join(fit.summary().split())
    distinct = len(np.unique(draws_of(fit.traces["model"], "beta")[:, 0]))
    assert az.ess(fit.traces["model"])["beta"].max() < 2 * distinct < 100
