import tracemalloc

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from sklearn.dummy import DummyClassifier

import pacbayes_pymc as pb
from tests.helpers.models import (
    QUICK,
    TINY,
    conjugate,
    curve_data,
    linear_data,
    polynomial,
    tolerate_warnings,
)

CLEAN = (4 * curve_data(30)).round()
MODEL = polynomial(CLEAN)
Y = CLEAN["y"].to_numpy()

HARMLESS = {
    "integers": lambda d: d.astype(int),
    "float32": lambda d: d.astype("float32"),
    "nullable": lambda d: d.astype("Int64"),
    "arrow": lambda d: d.astype("double[pyarrow]"),
    "objects": lambda d: d.astype(object),
    "extra and reordered": lambda d: d.assign(note="n/a", gap=np.nan).iloc[:, ::-1],
    "repeated index": lambda d: d.set_axis(["a"] * len(d)),
    "two-level index": lambda d: d.set_index([d.index % 2, d.index]),
    "lists": lambda d: d.to_dict("list"),
}


@pytest.fixture(scope="module")
def clean():
    return pb.bma(MODEL, CLEAN, **QUICK)


@pytest.mark.parametrize("form", HARMLESS)
def test_same_result_as_clean_input(form, clean, tmp_path):
    data = HARMLESS[form](CLEAN)
    fit = pb.bma(MODEL, data, **QUICK)
    assert fit.certificate == clean.certificate
    np.testing.assert_array_equal(fit.predict(data), clean.predict(CLEAN))
    assert fit.traces["model"].posterior["mu"].shape == (2, 300, 30)
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(pb.load(tmp_path / "fit.nc", MODEL).predict(), fit.predict())


def test_a_container_of_whole_numbers_or_booleans_takes_fractions():
    with pm.Model() as model:
        mu = pm.Normal("a") * pm.Data("x", np.arange(30)) + pm.Normal("b") * pm.Data("on", Y > 0)
        pm.Normal("y", mu, 5, observed=Y)
    table = pb.bma(model, **QUICK).predict({"x": [0, 0.5, 1], "on": [True] * 3})
    assert table["mean"][1] == pytest.approx(table["mean"][[0, 2]].mean())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            CLEAN.assign(x=CLEAN.x.mask(CLEAN.index < 2), y=np.r_[np.inf, Y[1:]]),
            r"'y' \(1\), 'x' \(2\)",
        ),
        (CLEAN.astype("Int64").mask(CLEAN.index.to_series() == 3, axis=0), "Missing"),
        (CLEAN.assign(x=["1,5"] * 29 + ["n/a"]), "'x' holds numbers stored as text, such as '1,5'"),
        (CLEAN.assign(x="low"), "'x' must hold real numbers"),
        (CLEAN.assign(x=pd.Timestamp(0)), "'x' must hold real numbers"),
        (CLEAN[["y"]], "lack 'x'"),
        (CLEAN[["x"]], "lack the response"),
        (CLEAN[:0], "no rows"),
        (CLEAN[["x", "x", "y"]], "several columns named 'x'"),
        ({"x": Y[:5], "y": Y}, "differ in their number of rows"),
        ({"x": np.ones((30, 2)), "y": Y}, "has shape"),
        ({"x": CLEAN.x, "y": CLEAN.y[::-1], "z": Y}, "different orders"),
        (CLEAN.to_numpy(), "DataFrame or a mapping"),
    ],
)
def test_bad_data(data, message):
    with pytest.raises(pb.PacBayesError, match=message):
        pb.fit(MODEL, data)


@pytest.mark.parametrize(
    "option",
    [
        {"learning_rate": 0},
        {"learning_rate": np.nan},
        {"learning_rate": "best"},
        {"delta": 1},
        {"temper": "both"},
        {"bound": "holdout"},
        {"draws": 0},
        {"chains": 1.5},
        {"class_weights": {"model": -1}},
        {"class_weights": {"other": 1}},
        {"class_weights": [0]},
        {"random_seed": -1},
        {"executor": 4},
        {"loss": abs},
        {"loss": pb.losses.ZeroOne()},
    ],
    ids=str,
)
def test_bad_arguments(option):
    with pytest.raises(pb.PacBayesError, match=next(iter(option))):
        pb.fit(MODEL, **option)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (pb.losses.Squared(0, 1), "outside the range"),
        (pb.losses.Custom(lambda p, y: abs(p - y), 1), "outside its stated range"),
        (pb.losses.Custom(lambda p, y: 1.0 * (abs(p - y) > 0.2 * y.std()), 1), "separately"),
    ],
)
def test_bad_losses(loss, message):
    with pytest.raises(pb.PacBayesError, match=message):
        pb.fit(MODEL, loss=loss)


def normal(mu):
    return pm.Normal("y", mu, 5, observed=Y)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: normal(pm.Flat("a")), "prior of 'a' is improper"),
        (lambda: normal(pm.CustomDist("a", logp=lambda v: -v * v)), "Cannot draw 'a'"),
        (lambda: normal(pm.Censored("a", pm.Normal.dist(), 0, None)), "'a' puts mass on single"),
        (lambda: normal(pm.Normal("a", shape=60_000).sum()), "limit is 50,000"),
        (
            lambda: normal(
                pm.Normal("a", shape=3, transform=pm.distributions.transforms.simplex)[0]
            ),
            "'a'",
        ),
        (lambda: normal(0), "no free variable"),
        (lambda: pm.Normal("a"), "no observed variable"),
        (lambda: pm.Gamma("y", pm.HalfNormal("a"), 1, observed=Y), "support"),
        (lambda: [normal(a := pm.Normal("a")), pm.Potential("far", pt.log(a > 50))], "'far'"),
    ],
)
def test_bad_models(build, message):
    with pm.Model() as model:
        build()
    with pytest.raises(pb.PacBayesError, match=f"Class 'odd'.*{message}"):
        pb.fit({"odd": model}, **TINY)


def test_bad_classes():
    for other, message in [(CLEAN[:9], "numbers of rows"), (-CLEAN, "different responses")]:
        with pytest.raises(pb.PacBayesError, match=f"'a' and 'b'.*{message}"):
            pb.fit({"a": MODEL, "b": polynomial(other)})
    for classes in ({}, [MODEL], {1: MODEL}):
        with pytest.raises(pb.PacBayesError, match=r"(?i)class"):
            pb.fit(classes)


def test_new_rows_need_containers_and_known_levels():
    with pm.Model() as plain:
        normal(pm.Normal("a") * CLEAN["x"].to_numpy())
    with pytest.raises(pb.PacBayesError, match=r"pm\.Data"):
        pb.bma(plain, **QUICK).predict(CLEAN)
    with pm.Model() as grouped:
        normal(pm.Normal("a", shape=3)[pm.Data("group", np.arange(30) % 3)])
    fit = pb.bma(grouped, **QUICK)
    for code in (3, -1, 0.5):
        with pytest.raises(pb.PacBayesError, match=r"'group'.*unseen level"):
            fit.predict({"group": [0, code]})


def test_undefined_energies_get_weight_zero_and_are_counted():
    with pm.Model() as model:
        normal(pt.sqrt(pm.Normal("a")))
    with pytest.warns(pb.PacBayesWarning, match=r"1\d\d particles had an undefined"):
        fit = pb.bma(model, **QUICK)
    assert fit.traces["model"].posterior["a"].min() >= 0


@tolerate_warnings
@pytest.mark.parametrize("containers", [True, False])
@pytest.mark.slow
def test_draws_times_rows_is_never_held(containers):
    x, y = linear_data(20_000, 1)
    with pm.Model() as plain:
        pm.Normal("y", x @ pm.Normal("beta", shape=1), 1, observed=y)
    tracemalloc.start()
    fit = pb.bma(conjugate(x, y) if containers else plain, **QUICK | {"draws": 500})
    assert fit.certificate.risk_bound < 0.2
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.5 * 8 * 1000 * 20_000


def test_draws_that_memory_cannot_hold_are_refused_at_once():
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 500))).add_prefix("x")
    with pytest.raises(pb.PacBayesError, match="501 parameters is more than the limit"):
        pb.fit("x0 ~ .", wide, draws=10**6)


def test_an_estimator_may_hold_back_rows_of_one_label():
    rows = pd.DataFrame({"x": np.linspace(0, 1, 20), "y": np.isin(np.arange(20), [3, 15])})
    guess = pb.Estimator(DummyClassifier())
    fits = [pb.fit(guess, rows, random_seed=seed, progressbar=False) for seed in range(4)]
    assert min(fit.certificate.empirical_risk for fit in fits) == 0


def test_a_streams_labels_may_be_tuples():
    labels = [("no", 0), ("yes", 1)]
    learner = pb.OnlineGradientDescent(loss=pb.losses.ZeroOne(), labels=labels)
    learner.learn_many({"x": [-1.0, 1.0] * 5}, labels * 5)
    learner.learn_one({"x": 1.0}, labels[1])
    assert learner.predict_one({"x": -2.0}) == labels[0]
