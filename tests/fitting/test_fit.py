import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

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
    QUICK,
    Exact,
    conjugate,
    curve_data,
    draws_of,
    linear_data,
    logistic,
)


def test_predictions_against_the_closed_form():
    x, y = linear_data(12, 2)
    new, exact = 2 * linear_data(5, 2, seed=1)[0], Exact(x, y)
    variance = np.einsum("ij,jk,ik->i", new, exact.covariance, new)
    table = pb.bma(conjugate(x, y), **DEFAULT).predict({"x": new}, prob=0.8)
    assert list(table) == ["mean", "median", "lower", "upper", "volatility"]
    np.testing.assert_allclose(table[["mean", "median"]].T, [new @ exact.mean] * 2, atol=0.08)
    np.testing.assert_allclose(table["volatility"], variance, rtol=0.1)
    interval = stats.norm.interval(0.8, new @ exact.mean, np.sqrt(1 + variance))
    np.testing.assert_allclose(table[["lower", "upper"]].T, interval, atol=0.15)


def test_a_row_is_predicted_alike_in_any_company(curves):
    _, data, fit = curves
    new = data.set_axis([f"row {i}" for i in range(80)])
    pd.testing.assert_frame_equal(fit.predict(new[["x"]].iloc[[7]]), fit.predict(new).iloc[[7]])


def test_labels_as_text_vote_and_probabilities():
    x, y = linear_data(60, 2)
    model = logistic(x, y > 0)
    fit = pb.bma(model, {"x": x, "y": np.where(y > 0, "sí", "no")}, **QUICK)
    table, scores = fit.predict({"x": x}), draws_of(fit.traces["model"], "beta") @ x.T
    assert list(table) == ["label", "volatility", "p(no)", "p(sí)"]
    assert (table["label"] == np.where((scores > 0).mean(axis=0) > 0.5, "sí", "no")).all()
    np.testing.assert_allclose(table["p(sí)"], stats.logistic.cdf(scores).mean(axis=0))
    assert fit.certificate == pb.bma(model, **QUICK).certificate
    with pytest.raises(pb.PacBayesError, match="unseen levels 'quizá'"):
        fit.risk({"x": x[:1], "y": ["quizá"]})


def test_classes_share_a_table_through_inputs_and_name_their_prediction():
    x, y = linear_data(40, 2)
    data = pd.DataFrame({"y": y, "b b": x[:, 1], "é.a": x[:, 0]})
    with pm.Model() as censored:
        mu = pm.Deterministic("mu", pm.Normal("slope") * pm.Data("x", x[:, 1]))
        pm.Censored("y", pm.Normal.dist(mu, 1), lower=-99, upper=None, observed=y)
    classes = {
        "both": pb.ModelClass(conjugate(0 * x[:3], y[:3]), inputs={"x": ["é.a", "b b"]}),
        "one": pb.ModelClass(censored, prediction="mu", inputs={"x": "b b"}),
    }
    fit = pb.bma(classes, data, **QUICK)
    exact = [Exact(x, y).log_normalizer, Exact(x[:, 1:], y).log_normalizer]
    np.testing.assert_allclose(fit.log_normalizer, exact, atol=0.1)
    assert len(fit.predict(data[:3].drop(columns="y"))) == 3


def test_models_and_data_stay_unchanged_and_later_changes_do_not_reach_the_fit():
    x, y = linear_data(20, 2)
    model, data = conjugate(x, y), {"x": x[:10].copy(), "y": y[:10].copy()}
    state = pickle.dumps(np.random.get_state())  # noqa: NPY002
    fit = pb.bma(model, data, **QUICK)
    before = fit.predict()
    np.testing.assert_array_equal(model["x"].get_value(), x)
    data["x"] *= 0
    pm.set_data({"x": -x}, model)
    pd.testing.assert_frame_equal(fit.predict(), before)
    assert state == pickle.dumps(np.random.get_state())  # noqa: NPY002
    flipped = draws_of(pb.bma(model, **QUICK).traces["model"], "beta").mean(axis=0)
    np.testing.assert_allclose(flipped, -Exact(x, y).mean, atol=0.05)


@pytest.mark.parametrize("kind", ["threads", "processes"])
@pytest.mark.slow
def test_one_seed_gives_one_result_on_any_executor(curves, kind):
    classes, _, serial = curves
    pool = (
        ThreadPoolExecutor(2) if kind == "threads" else ProcessPoolExecutor(1, get_context("spawn"))
    )
    with pool:
        parallel = pb.bma(classes, executor=pool, **QUICK)
    pd.testing.assert_series_equal(parallel.weights, serial.weights, rtol=1e-9)
    assert len(parallel.path) > 3


def test_automatic_rate_stays_at_one_unless_the_likelihood_overfits(curves):
    assert pb.fit(curves[0], **QUICK).learning_rate == 1
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(80, 12)), rng.normal(size=80)
    # Residuals that are made orthogonal to x leave nothing for a coefficient to learn.
    y -= x @ np.linalg.lstsq(x, y)[0]
    fit = pb.fit(conjugate(x, y, 0.2), **DEFAULT)
    assert fit.learning_rate < 0.5
    for rate, error in fit.path.set_index("learning_rate")["cv_error"].dropna().items():
        left_out = [Exact(x, y, rate * (np.arange(80) != i), covariance=0.04) for i in range(80)]
        exact = np.mean([(y[i] - x[i] @ without.mean) ** 2 for i, without in enumerate(left_out)])
        assert error == pytest.approx(exact, rel=0.03)


@pytest.mark.parametrize("temper", ["likelihood", "loss"])
def test_rate_by_bound_is_the_paths_minimum(curves, temper):
    fit = pb.fit(curves[0], temper=temper, learning_rate="bound", **QUICK)
    path = fit.path
    assert fit.certificate.risk_bound < path["risk_bound"].min() + 0.02
    assert path["learning_rate"].min() < fit.learning_rate < path["learning_rate"].max()
    assert path["empirical_risk"].iloc[-1] < path["empirical_risk"].iloc[0]


def test_rbm_ignores_outliers_and_takes_intervals_from_residuals(curves):
    data, fresh = curve_data(200), curve_data(500, seed=4)
    data.loc[:9, "y"] += 60
    truth = 1 + 2 * fresh["x"] + 0.2 * fresh["x"] ** 2
    robust, plain = (method(curves[0]["curve"], data, **QUICK) for method in (pb.rbm, pb.bma))
    table = robust.predict(fresh, prob=0.8)
    assert (
        np.square(table["mean"] - truth).mean()
        < 0.05 * np.square(plain.predict(fresh)["mean"] - truth).mean()
    )
    assert 0.75 < fresh["y"].between(table["lower"], table["upper"]).mean() < 0.92
    with pytest.raises(pb.PacBayesError, match="no likelihood-based loo"):
        robust.loo()
    assert "log_likelihood" not in robust.traces["model"]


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
        pilot.Pilot, "_mix", lambda self, particles, *_: (particles, (), 1.0, False)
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


def test_names_are_escaped_in_html_and_intact_in_plots(curves, capsys):
    name = "<b>$a_$ & é/x</b>"
    fit = pb.bma(
        {name: curves[0]["line"], "[red]": curves[0]["curve"]}, **QUICK | {"progressbar": True}
    )
    assert "Averaging" in capsys.readouterr().err
    assert name in repr(fit)
    assert "<b>" not in fit._repr_html_()
    assert "&lt;b&gt;" in fit._repr_html_()
    ax = pb.plot_weights(fit)
    ax.figure.canvas.draw()
    assert ax.get_yticklabels()[0].get_text() == name
    assert [bar.get_width() for bar in ax.patches] == fit.weights.tolist()
    own = plt.subplots()[1]
    assert pb.plot_bound(fit, ax=own) is own
    np.testing.assert_array_equal(own.lines[0].get_ydata(), fit.path["risk_bound"])
    plt.close("all")


def test_a_loss_that_leaves_the_draws_in_a_wide_prior_is_reported():
    model, loss = conjugate(*linear_data(8, 4), spread=1000), pb.losses.ClippedSquared(3)
    with pytest.warns(pb.PacBayesWarning, match="predictions may be far off"):
        fit = pb.rbm(model, loss=loss, learning_rate=1, **DEFAULT)
    assert draws_of(fit.traces["model"], "beta").std() > 500
    assert "No problem" not in fit.summary()
