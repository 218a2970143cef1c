import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pacbayes_pymc as pb
from tests.helpers.models import (
    DEFAULT,
    QUICK,
    Exact,
    conjugate,
    curve_data,
    draws_of,
    linear_data,
)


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


def test_a_loss_that_leaves_the_draws_in_a_wide_prior_is_reported():
    model, loss = conjugate(*linear_data(8, 4), spread=1000), pb.losses.ClippedSquared(3)
    with pytest.warns(pb.PacBayesWarning, match="predictions may be far off"):
        fit = pb.rbm(model, loss=loss, learning_rate=1, **DEFAULT)
    assert draws_of(fit.traces["model"], "beta").std() > 500
    assert "No problem" not in fit.summary()
