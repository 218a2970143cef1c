"""What a PyMC model's containers and probabilities may hold, and how labelled data reach them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import special, stats

import pacbayes_pymc as pb
from pacbayes_pymc.classes.pymc.binding import Binding
from pacbayes_pymc.classes.pymc.predictor import PymcPredictor
from pacbayes_pymc.data import Table

SMALL = {"draws": 100, "chains": 2, "random_seed": 1, "progressbar": False}
RNG = np.random.default_rng(0)
ADS = pd.DataFrame(RNG.normal(size=(20, 2)), columns=["tv", "radio"])
SALES = 3 * ADS.tv - ADS.radio + 0.1 * RNG.normal(size=20)
X = ADS.tv.to_numpy()
LABELS = np.digitize(X, [-0.5, 0.3])
SLOPES = np.array([[3.0, -1.0]])


def bound(model, prediction=None, data=None):
    return Binding(model, data and Table(data), prediction)


def advertising(labelled=True):
    with pm.Model(coords={"medium": ["tv", "radio"]} if labelled else None) as model:
        x = pm.Data("x", ADS, dims=("week", "medium"))
        pm.Normal("y", x @ pm.Normal("b", 0, 3, dims="medium"), 0.1, observed=SALES)
    return model


SWAPPED = ADS[["radio", "tv"]]
ARRAY = xr.DataArray(SWAPPED, dims=("week", "medium"))


@pytest.mark.parametrize(
    "data",
    [
        {"x": SWAPPED},
        {"x": SWAPPED.assign(press=1.0)},
        {"x": SWAPPED.rename_axis(columns="medium")},
        {"x": ARRAY},
        {"x": ARRAY.T},
        {"x": ARRAY.rename(week="a", medium="b")},
        xr.Dataset({"x": ARRAY.T}),
        {"x": [row for _, row in SWAPPED.iterrows()]},
        {"x": pd.DataFrame(ADS.to_numpy())},
    ],
)
def test_labelled_columns_are_matched_by_label(data):
    model = advertising()
    np.testing.assert_array_equal(bound(model).read(Table(data), False).inputs["x"], ADS)
    np.testing.assert_array_equal(bound(model, data={**data, "y": SALES}).rows.inputs["x"], ADS)


def test_other_labels_are_refused_and_another_row_order_is_matched():
    binding = bound(advertising())
    with pytest.raises(pb.PacBayesError, match="lack 'tv'"):
        binding.read(Table({"x": ADS.rename(columns={"tv": "TV"})}), False)
    rows = binding.read(Table({"x": ARRAY[::-1], "y": SALES}), True)
    np.testing.assert_array_equal(rows.inputs["x"], ADS.loc[rows.index])
    np.testing.assert_array_equal(rows.y, SALES[rows.index])


def test_the_training_data_label_a_container_without_coords_also_in_a_file(tmp_path):
    model = advertising(labelled=False)
    fit = pb.bma(model, {"x": ADS, "y": SALES}, **SMALL)
    fit.save(tmp_path / "fit.nc")
    for own in (fit, pb.load(tmp_path / "fit.nc", model)):
        np.testing.assert_allclose(own.predict({"x": SWAPPED})["mean"], SALES, atol=0.4)


@pytest.mark.parametrize("training", [None, {"x": ADS.to_numpy(), "y": SALES}])
def test_without_labels_columns_are_matched_by_their_values_or_refused(training):
    binding = bound(advertising(labelled=False), data=training)
    for frame in (ADS.to_numpy(), pd.DataFrame(ADS.to_numpy())[[1, 0]], ADS, SWAPPED):
        np.testing.assert_array_equal(binding.read(Table({"x": frame}), False).inputs["x"], ADS)
    for frame in (ADS + 1, SWAPPED + 1):
        with pytest.raises(pb.PacBayesError, match=r"trained without labels.*to_numpy.*`coords`"):
            binding.read(Table({"x": frame}), False)


def test_training_columns_are_put_in_the_order_of_the_values_that_the_model_holds():
    model = advertising(labelled=False)
    binding = bound(model, data={"x": SWAPPED, "y": SALES})
    np.testing.assert_array_equal(binding.rows.inputs["x"], ADS)
    np.testing.assert_array_equal(binding.read(Table(SWAPPED + 1), False).inputs["x"], ADS + 1)
    with pytest.raises(pb.PacBayesError, match="but in another order"):
        pb.bma(pb.ModelClass(model, inputs={"x": ["radio", "tv"]}), ADS.assign(y=SALES))
    with pytest.raises(pb.PacBayesError, match="labelled in the order 'tv', 'radio'"):
        pb.bma(pb.ModelClass(advertising(), inputs={"x": ["radio", "tv"]}))


def test_coords_name_the_columns_of_a_table_and_of_an_unlabelled_container():
    new = SWAPPED + 1
    np.testing.assert_array_equal(bound(advertising()).read(Table(new), False).inputs["x"], ADS + 1)
    trained = Binding(advertising(), Table(new.assign(y=SALES)))
    np.testing.assert_array_equal(trained.rows.inputs["x"], ADS + 1)
    with pm.Model(coords={"medium": ["tv", "radio"]}) as model:
        pm.Normal("y", pm.Data("x", ADS) @ pm.Normal("b", dims="medium"), observed=SALES)
    np.testing.assert_array_equal(bound(model).read(Table({"x": new}), False).inputs["x"], ADS + 1)


def test_one_labelled_column_needs_no_warning():
    with pm.Model() as model:
        pm.Normal("y", pm.Data("x", ADS[["tv"]]) @ pm.Normal("b", shape=1), observed=SALES)
    rows = bound(model).read(Table({"x": ADS[["tv"]]}), False)
    np.testing.assert_array_equal(rows.inputs["x"], ADS[["tv"]])


@pytest.mark.parametrize("training", [None, ADS.assign(y=SALES)])
def test_the_columns_in_inputs_label_a_container(training):
    model = advertising(labelled=False)
    inputs = {"x": ["tv", "radio"]}
    first = Binding(model, None if training is None else Table(training), inputs=inputs)
    for binding in (first, Binding(model, Table(first.source), inputs=inputs)):
        np.testing.assert_array_equal(binding.read(Table({"x": SWAPPED}), False).inputs["x"], ADS)


@pytest.mark.slow
def test_a_stream_matches_a_series_by_label():
    learner = pb.OnlineGibbs(advertising(), loss=pb.losses.Squared(-9, 9), random_seed=1)
    for (_, row), y in zip(SWAPPED[:3].iterrows(), SALES, strict=False):
        learner.learn_one({"x": row}, y)
    expected = learner.predict_one({"x": ADS.iloc[5].to_numpy()})
    assert learner.predict_one({"x": SWAPPED.iloc[5]}) == pytest.approx(expected)
    assert learner.predict_one({"x": ARRAY[5]}) == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["dims", "shape", "noise", "walk"])
def test_row_effects_serve_the_training_rows_only(kind):
    with pm.Model() as model:
        x = pm.Data("x", X, dims="row")
        size = {"dims": "row"} if kind == "dims" else {"shape": 19 if kind == "walk" else 20}
        own = pm.Normal("own", **size)
        own = pt.concatenate([[0], own.cumsum()]) if kind == "walk" else own
        noisy = kind == "noise"
        pm.Normal("y", x if noisy else x + own, pt.exp(own) if noisy else 1, observed=SALES)
    binding = bound(model)
    np.testing.assert_array_equal(binding.read(Table({"x": X, "y": SALES}), False).inputs["x"], X)
    for new in ({"x": X + 1}, {"x": X[:5]}, {"x": X[::-1]}, {"x": X, "y": SALES + 1}):
        with pytest.raises(pb.PacBayesError, match=r"one variable per row \('own'\)"):
            binding.read(Table(new), False)


def test_group_codes_may_pick_effects_for_new_rows():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("own", shape=20)[pm.Data("g", np.arange(20))], observed=SALES)
    binding = bound(model)
    rows = binding.read(Table({"g": [7, 7, 2]}), False)
    assert binding.model.predict(np.arange(20.0)[None], rows).tolist() == [[7, 7, 2]]


@pytest.mark.parametrize("name", ["1|g", "long", "single", "half"])
def test_a_name_is_never_read_as_a_dtype(name):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal(name) * X, observed=SALES)
    assert bound(model).parameters.constrain(np.array([[2.0]])) == {name: 2.0}


@pytest.mark.parametrize("kind", ["Binomial", "BetaBinomial", "ZeroInflated", "HyperGeometric"])
def test_trials_by_row_beside_a_whole_predictor(kind):
    with pm.Model() as model:
        n = pm.Data("n", LABELS + 4)
        p = pt.sigmoid(pm.Normal("b") * pm.Data("x", LABELS))
        if kind == "Binomial":
            pm.Binomial("y", n, p, observed=LABELS)
        elif kind == "BetaBinomial":
            pm.BetaBinomial("y", n=n, alpha=9 * p, beta=9 - 9 * p, observed=LABELS)
        elif kind == "ZeroInflated":
            pm.ZeroInflatedBinomial("y", p, n, 1.0, observed=0 * LABELS)
        else:
            pm.HyperGeometric("y", 100, pt.round(100 * p).astype(int), n, observed=LABELS)
    binding = bound(model)
    rows = binding.read(Table({"n": [10, 40], "x": [0.5, -0.5]}), False)
    expected = [10, 40] * special.expit([0.5, -0.5])
    theta = np.ones((4000, 1))
    np.testing.assert_allclose(binding.model.predict(theta[:1], rows)[0], expected, rtol=0.01)
    draws = binding.model.simulate(theta, rows, np.random.default_rng(0))
    np.testing.assert_allclose(draws.mean(axis=0), expected, rtol=0.08)
    with pytest.raises(pb.PacBayesError, match="number of trials"):
        binding.read(Table({"n": [2.5], "x": [0]}), False)


@pytest.mark.parametrize("held", [np.full(20, 9), np.where(X > 0, np.inf, 9)])
def test_a_censoring_bound_may_be_whole_or_infinite(held):
    with pm.Model() as model:
        mu = pm.Deterministic("mu", pm.Normal("b") * pm.Data("x", X))
        pm.Censored("y", pm.Normal.dist(mu), None, pm.Data("end", held), observed=X)
    binding = bound(model, "mu")
    rows = binding.read(Table({"x": [1, 1], "end": [0.5, np.inf], "y": [0.5, 0.5]}), True)
    expected = [stats.norm.logsf(0.5, 1), stats.norm.logpdf(0.5, 1)]
    np.testing.assert_allclose(binding.model.log_likelihood(np.ones((1, 1)), rows)[0], expected)
    tops = binding.model.simulate(np.ones((99, 1)), rows, np.random.default_rng(0)).max(axis=0)
    assert tops[0] == 0.5 < tops[1]
    with pytest.raises(pb.PacBayesError, match="infinite values in 'x'"):
        binding.read(Table({"x": [np.inf], "end": [np.inf]}), False)


def test_a_deterministic_keeps_the_fractions_of_a_container_made_from_whole_numbers():
    with pm.Model() as model:
        mu = pm.Deterministic("mu", pm.Normal("b") * pm.Data("x", LABELS) ** 2)
        pm.Normal("y", mu, observed=SALES)
    predictor = PymcPredictor(bound(model, data={"x": X, "y": SALES}))
    np.testing.assert_allclose(predictor.variables(np.ones((1, 1)), True).values["mu"][0], X**2)


def test_a_prior_that_overflows_its_dtype_is_refused():
    def model(mu):
        with pm.Model() as result:
            pm.Normal("y", pm.Poisson("k", mu, dtype="int8") * X, observed=SALES)
        return result

    with pytest.raises(pb.PacBayesError, match="'k' overflow"):
        pb.bma(model(120), **SMALL)
    draws = bound(model(3)).parameters.prior.draw(2000, np.random.default_rng(0))
    assert draws.mean() == pytest.approx(3, abs=0.2)


def unnormalised(way="likelihood"):
    with pm.Model() as model:
        scores = pm.Data("x", X)[:, None] * pm.Normal("b", 0, 3, shape=3) + pm.Normal("a", 0, 3)
        p = pm.Deterministic("p", pt.sigmoid(scores))
        if way == "potential":
            pb.LossPotential("y", pb.losses.BoundedLog(), p, observed=LABELS, learning_rate=1)
        else:
            pm.Categorical("y", p=p, observed=LABELS)
    return pb.temper(model, 1, pb.losses.BoundedLog()) if way == "temper" else model


@pytest.mark.parametrize("way", ["likelihood", "named", "potential", "temper"])
def test_probabilities_are_normalised(way):
    model = unnormalised(way)
    binding = bound(model, "p" if way == "named" else None)
    shares = special.expit(X[:, None] * [1, 0, -1] + 2)
    expected = shares / shares.sum(axis=1, keepdims=True)
    theta = np.array([[1.0, 0, -1, 2]])
    np.testing.assert_allclose(binding.model.predict(theta, binding.rows)[0], expected)
    if model.potentials:
        function = model.compile_fn(model.potentiallogp, mode="FAST_COMPILE")
        total = pb.losses.BoundedLog()(expected, LABELS).sum()
        assert function({"b": theta[0, :3], "a": theta[0, 3]}) == pytest.approx(-total)
    else:
        found = binding.model.log_likelihood(theta, binding.rows)[0]
        np.testing.assert_allclose(found, np.log(expected[np.arange(20), LABELS]))


def test_a_linear_probability_stays_a_probability():
    with pm.Model() as model:
        pm.Bernoulli("y", 0.5 + pm.Normal("b", 0, 0.1) * pm.Data("x", X), observed=X > 0)
    binding = bound(model)
    rows = binding.read(Table({"x": [-9, 1, 9]}), False)
    np.testing.assert_allclose(binding.model.predict(np.array([[0.1]]), rows), [[0, 0.6, 1]])


def shifted():
    with pm.Model() as model:
        mu = pt.exp(pm.Normal("b") * pm.Data("x", X))
        pm.Wald("y", mu, 2, alpha=3, observed=3 + np.exp(X))
    return model


@pytest.mark.parametrize("name", ["unnormalised", "shifted"])
def test_files_of_the_first_release_predict_as_they_did(name):
    if name == "shifted" and not pm.__version__.startswith("5."):
        pytest.skip("the file holds the predictions of PyMC 5's mean")
    model = unnormalised() if name == "unnormalised" else shifted()
    fit = pb.load(Path(__file__).parents[2] / "fixtures" / f"{name}-v1.nc", model)
    draws = fit.traces["model"].posterior
    found = fit.predict({"x": [1.0]})
    if name == "shifted":
        assert found["mean"].iloc[0] == pytest.approx(np.exp(draws["b"].values).mean())
    else:
        expected = special.expit(draws["b"].values[..., 2] + draws["a"].values).mean()
        assert found["p(2)"].iloc[0] == pytest.approx(expected)


@pytest.mark.skipif(not hasattr(pm, "FrozenModel"), reason="new in PyMC 6.5")
def test_a_frozen_model_fits_like_its_original():
    from pymc.model.transform.optimization import freeze_model

    model = advertising()
    frozen = freeze_model(model)
    found = pb.bma(frozen, **SMALL).predict({"x": SWAPPED[:3]})
    np.testing.assert_allclose(found["mean"], SALES[:3], atol=0.4)
    assert [x.name for x in pb.temper(frozen, 0.5).potentials] == ["y_tempering"]
