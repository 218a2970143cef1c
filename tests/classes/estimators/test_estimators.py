from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits
from sklearn.dummy import DummyRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Lasso, LinearRegression, Ridge, RidgeClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import ExtraTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

import pacbayes_pymc as pb
from tests.helpers.formulas import table, with_factor
from tests.helpers.models import DEFAULT, QUICK, draws_of, tolerate_warnings

DATA = table(100, 3)


def test_weights_and_certificate_against_a_direct_calculation():
    alphas, loss = [0.1, 30, 300], pb.losses.ClippedSquared(3)
    classes = {
        "ridge": pb.Estimator(Ridge(), {"alpha": alphas}),
        "mean": pb.Estimator(DummyRegressor()),
    }
    fit = pb.fit(classes, DATA, temper="loss", loss=loss, learning_rate=0.5, **QUICK)
    held = DATA.loc[fit.predict().index]
    train = DATA.drop(index=held.index)
    models = [
        m.fit(train.drop(columns="y"), train["y"]) for m in [*map(Ridge, alphas), DummyRegressor()]
    ]
    predictions = np.array([model.predict(held.drop(columns="y")) for model in models])
    risks, prior = (
        loss(predictions, held["y"].to_numpy()[None]).mean(axis=1),
        np.array([1, 1, 1, 3]) / 6,
    )
    weights = special.softmax(np.log(prior) - 15 * risks)
    assert fit.weights["mean"] == pytest.approx(weights[3])
    kl = special.rel_entr(weights, prior).sum()
    assert fit.certificate.kl == pytest.approx(kl)
    assert fit.certificate.empirical_risk == pytest.approx(weights @ risks)
    each = loss(predictions, held["y"].to_numpy()[None])
    drawn = np.repeat(each, np.round(5000 * weights).astype(int), axis=0)
    assert fit.certificate.risk_bound == pytest.approx(pb.bounds.betting(drawn, kl, 30), abs=1e-3)
    np.testing.assert_allclose(fit.predict(held)["mean"], weights @ predictions)
    assert (draws_of(fit.traces["ridge"], "alpha") == 0.1).mean() == pytest.approx(
        weights[0] / weights[:3].sum(), abs=0.07
    )


@pytest.mark.parametrize("repeats", [4, pytest.param(60, marks=pytest.mark.slow)])
def test_coin_flips_are_covered_and_only_thanks_to_the_kl(repeats):
    rng, trees = (
        np.random.default_rng(0),
        pb.Estimator(ExtraTreeClassifier(), trainings=400, holdout=0.2),
    )
    certificates = [
        pb.fit(
            trees,
            {"x": rng.normal(size=(60, 30)), "y": rng.integers(2, size=60)},
            temper="loss",
            learning_rate=9,
            delta=0.5,
            **QUICK,
        ).certificate
        for _ in range(repeats)
    ]
    assert np.mean([c.risk_bound < 0.5 for c in certificates]) <= 0.1  # δ allows 0.5
    twins = [pb.bounds.betting(c.empirical_risk, 0, c.n, c.delta) for c in certificates]
    assert np.mean(np.array(twins) < 0.5) > 0.9


def test_a_pipelines_scaler_never_sees_the_held_back_rows():
    steps = make_column_transformer((StandardScaler(), ["x0", "x1"]), (OneHotEncoder(), ["g"]))
    data = with_factor()
    fit = pb.fit(pb.Estimator(make_pipeline(steps, LinearRegression())), data, **QUICK)
    (trained,) = fit._average.ensemble.first.predictor.trained
    others = data.drop(index=fit.predict().index)
    np.testing.assert_allclose(
        trained.estimator[0].transformers_[0][1].mean_, others[["x0", "x1"]].mean()
    )
    with pytest.raises(pb.PacBayesError, match="training rows"):
        fit.certify(others)
    mixing = make_pipeline(FunctionTransformer(lambda x: x - x.mean()), LinearRegression())
    assert pb.fit(pb.Estimator(mixing), DATA, **QUICK).certificate is None


def test_failed_draws_are_reported_and_executors_change_nothing():
    neighbours = pb.Estimator(
        KNeighborsRegressor(),
        {"n_neighbors": pm.DiscreteUniform.dist(-5, 90), "weights": ["uniform", "distance"]},
    )
    with (
        pytest.warns(pb.PacBayesWarning, match=r"\d+ of 32 trainings failed"),
        ThreadPoolExecutor(2) as pool,
    ):
        serial, parallel = (pb.fit(neighbours, DATA, executor=e, **QUICK) for e in (None, pool))
    assert serial.certificate == parallel.certificate
    assert 0 < draws_of(serial.traces["model"], "n_neighbors").min() <= 70
    with pytest.raises(pb.PacBayesError, match="All 2 trainings failed"):
        pb.fit(pb.Estimator(Lasso(), {"alpha": [-1, -2]}), DATA, **QUICK)


@pytest.mark.parametrize(
    "loss", [pb.losses.Brier(), pb.losses.ZeroOne(), pb.losses.BoundedLog()], ids=repr
)
def test_images_with_many_labels(loss):
    digits = load_digits()
    data = {"x": digits.images[:900], "y": np.array(list("abcdefghij"))[digits.target[:900]]}
    fit = pb.rbm(pb.Estimator(RidgeClassifier(), {"alpha": [1, 1e7]}), data, loss=loss, **QUICK)
    assert fit.certificate.risk_bound < 0.2
    assert (fit.predict(data)["label"] == data["y"]).mean() > 0.9


def test_history_narrows_the_hyperparameters():
    lasso = pb.Estimator(Lasso(), {"alpha": pm.LogNormal.dist(1, 3)}, trainings=16)
    classes = {"lasso": lasso, "mean": pb.Estimator(DummyRegressor())}
    prior = pb.learn_prior(
        classes, [table(200, 3, seed) for seed in (1, 2, 3)], splits=2, **DEFAULT
    )
    assert prior.class_weights["lasso"] > 0.9
    fit = pb.fit(classes, DATA, prior=prior, learning_rate=1e-6, **QUICK)
    assert np.median(draws_of(fit.traces["lasso"], "alpha")) < 0.3
    assert pb.fit(classes, table(200, 3, 1), prior=prior, **QUICK).certificate is None


def test_networks_start_from_saved_past_tasks(tmp_path):
    x, y = load_digits(return_X_y=True)
    past = [{"x": x[part] / 16, "y": y[part]} for part in (slice(600), slice(600, 1200))]
    slow, quick = (
        pb.Estimator(MLPClassifier((30,), learning_rate_init=0.01, max_iter=n), trainings=2)
        for n in (40, 2)
    )
    pb.learn_prior(slow, past, splits=2, base_share=0, **DEFAULT).save(tmp_path / "prior.nc")
    new, test = {"x": x[1200:1400] / 16, "y": y[1200:1400]}, {"x": x[1400:] / 16, "y": y[1400:]}
    informed, plain = (
        pb.fit(quick, new, prior=p, **QUICK)
        for p in (pb.MixturePrior.load(tmp_path / "prior.nc"), None)
    )
    assert informed.risk(test) < 0.25 < 0.5 < plain.risk(test)
    informed.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(
        pb.load(tmp_path / "fit.nc", quick).predict(test), informed.predict(test)
    )


def test_refusals():
    ridge = pb.Estimator(Ridge())
    for action, message in [
        (lambda: pb.Estimator(Ridge), "must be an object"),
        (lambda: pb.Estimator(Ridge(), {"alfa": [1]}), "no parameter 'alfa'"),
        (lambda: pb.Estimator(Ridge(), {"alpha": stats.norm()}), "list of choices"),
        (lambda: pb.Estimator(Ridge(), holdout=1), "holdout"),
        (lambda: pb.fit(ridge, DATA[:3]), "needs two"),
        (
            lambda: pb.fit({"a": ridge, "b": pb.Estimator(Ridge(), holdout=0.5)}, DATA),
            "rows to weigh on",
        ),
        (lambda: pb.joint_model(ridge, DATA), "cannot be part of a PyMC model"),
    ]:
        with pytest.raises(pb.PacBayesError, match=message):
            action()


@tolerate_warnings
@pytest.mark.parametrize("name", ["PACBayesRegressor", "PACBayesClassifier"])
@pytest.mark.slow
def test_scikit_learns_own_checks(name):
    # A Gaussian row of weight 2 is not two rows, and a classifier's draws are equal only in law.
    unequal = {"check_sample_weight_equivalence_on_dense_data": "weights are read as in R"}
    estimator = getattr(pb, name)(draws=20, chains=1, learning_rate=1.0)
    results = check_estimator(estimator, expected_failed_checks=unequal, on_fail=None, on_skip=None)
    assert len(results) > 30
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


def test_regressor_gives_the_formulas_answer():
    regressor = pb.PACBayesRegressor(random_state=0).fit(DATA.drop(columns="y"), DATA["y"])
    np.testing.assert_allclose(
        regressor.predict(DATA.drop(columns="y")), pb.bma("y ~ .", DATA, **QUICK).predict()["mean"]
    )


def test_no_certificate_if_training_may_have_seen_the_held_back_rows():
    frozen = FrozenEstimator(Ridge().fit(DATA.drop(columns="y"), DATA["y"]))
    assert "fitted before" in " ".join(
        pb.fit(pb.Estimator(frozen), DATA, **QUICK).summary().split()
    )
    ridge = pb.Estimator(Ridge(), {"alpha": [1]})
    assert pb.fit(ridge, pd.concat([DATA] * 3), **QUICK).certificate.n == 0.3 * len(DATA)
    data = with_factor(90).assign(y=lambda d: np.where(d["y"] > 1, "up", "down"))
    steps = make_column_transformer((OneHotEncoder(), ["g"]), remainder="passthrough")
    labels = pb.Estimator(make_pipeline(steps, RidgeClassifier()), trainings=1)
    prior = pb.learn_prior(labels, [data], **DEFAULT)
    assert pb.fit(labels, data[data["g"] != "a"], prior=prior, **QUICK).certificate is None
