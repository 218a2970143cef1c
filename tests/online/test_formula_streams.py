"""Formulas as the classes of a stream, and River."""

import numpy as np
import pandas as pd
import pytest
from river import checks, compose, datasets, evaluate, linear_model, metrics, preprocessing

import pacbayes_pymc as pb
from tests.helpers.formulas import cases, class_for
from tests.helpers.models import predictions

SMALL = {"particles": 200, "burn_in": 30, "random_seed": 1}
SQUARED = pb.losses.ClippedSquared(3)


def houses(n):
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"area": rng.uniform(600, 2000, n), "town": rng.choice(["a", "b", "c"], n)})
    return x, (5e4 + 100 * x["area"] + 2e4 * (x["town"] == "b") + rng.normal(0, 1e4, n)).to_numpy()


@pytest.mark.slow
def test_raw_columns_and_a_factor_reach_least_squares():
    x, y = houses(1500)
    learner = pb.OnlineGibbs("price ~ .", random_seed=1)
    learner.learn_many(x, y)
    design = np.column_stack([np.ones(1500), x["area"], x["town"] == "b", x["town"] == "c"])
    errors = 1e4 * np.sqrt(np.diag(np.linalg.inv(design.T @ design)))
    posterior = learner.idata.posterior
    draws = np.column_stack([posterior["Intercept"][0], posterior["beta"][0]])
    assert np.abs((draws.mean(axis=0) - np.linalg.lstsq(design, y)[0]) / errors).max() < 0.6
    np.testing.assert_allclose(draws.std(axis=0), errors, rtol=0.25)
    assert learner.certificate.n == 1400
    assert learner.regret(x, y)["static"] > 0


@pytest.mark.parametrize("stop", [0, 12, 40])
@pytest.mark.slow
def test_one_by_one_in_blocks_and_through_a_file(stop, tmp_path):
    x, y = houses(60)
    options = SMALL | {"loss": pb.losses.ClippedSquared(3e4)}
    single, stopped = (pb.OnlineGibbs("price ~ area + town", **options) for _ in range(2))
    made = predictions(single, x, y)
    assert np.std(made[15:] - y[15:]) < 1.6e4
    assert single.certificate.empirical_risk == pytest.approx(single.loss(made, y)[30:].mean())
    if stop:
        stopped.learn_many(x[:stop], y[:stop])
    stopped.save(tmp_path / "learner.nc")
    resumed = pb.OnlineGibbs.load(tmp_path / "learner.nc", "price ~ area + town")
    resumed.learn_many(x[stop:], y[stop:])
    pd.testing.assert_frame_equal(resumed.history, single.history)


@pytest.mark.parametrize("family", ["binomial", "poisson", "gamma"])
@pytest.mark.slow
def test_families_with_offsets(family):
    data = cases(family, 500)
    learner = pb.OnlineGibbs(class_for(family), **SMALL)
    learner.learn_many(data.drop(columns="y"), data["y"])
    means = learner.idata.posterior["beta"].mean(["chain", "draw"])
    np.testing.assert_allclose(means, [0.5, 0.2, 0], atol=0.12)


def test_bad_rows():
    x, y = houses(40)
    learner = pb.OnlineGibbs("price ~ log(area) + town", **SMALL)
    learner.learn_many(x[:5], y[:5])
    for row in ({"area": 0.0, "town": "a"}, {"area": 900.0}, {"area": np.nan, "town": "a"}):
        with pytest.raises(pb.PacBayesError):
            learner.learn_one(row, 1.0)
    with pytest.raises(pb.PacBayesError, match="first 30 rows"):
        learner.weights  # noqa: B018
    learner.learn_many(x[5:], y[5:])
    assert learner.rows_seen == 40
    for formula in (pb.Subsets("y ~ .", max_terms=2), "log(y) ~ a"):
        with pytest.raises(pb.PacBayesError, match="stream"):
            pb.OnlineGibbs(formula)


@pytest.mark.parametrize(
    "make",
    [
        lambda: pb.OnlineGradientDescent(loss=SQUARED),
        lambda: pb.OnlineDisintegrated(loss=pb.losses.ZeroOne(), random_seed=1),
        lambda: pb.OnlineGibbs("y ~ .", **SMALL),
    ],
)
@pytest.mark.slow
def test_rivers_own_checks(make):
    checks.check_estimator(pb.to_river(make()))


def test_rivers_evaluation_measures_what_the_certificate_does():
    learner = pb.OnlineGradientDescent(loss=pb.losses.ZeroOne())
    ours = evaluate.progressive_val_score(
        datasets.Phishing(), pb.to_river(learner), metrics.Accuracy()
    )
    assert 1 - ours.get() == pytest.approx(learner.certificate.empirical_risk)
    theirs = evaluate.progressive_val_score(
        datasets.Phishing(), linear_model.LogisticRegression(), metrics.Accuracy()
    )
    assert ours.get() > theirs.get() - 0.01


@pytest.mark.parametrize(
    "make",
    [
        lambda: pb.OnlineDisintegrated(loss=SQUARED, random_seed=1),
        lambda: pb.OnlineGibbs("y ~ .", **SMALL),
    ],
)
@pytest.mark.slow
def test_a_pipeline_whose_features_emerge(make):
    x, y = houses(1000)
    towns = compose.Select("town") | preprocessing.OneHotEncoder()
    model = (towns + compose.Select("area")) | pb.to_river(make())
    rows = list(zip(x.to_dict("records"), (y - y.mean()) / 4e4, strict=True))
    evaluate.progressive_val_score(rows[:800], model, metrics.RMSE())
    assert evaluate.progressive_val_score(rows[800:], model, metrics.RMSE()).get() < 0.31


def test_files_know_their_formula_and_their_features(tmp_path):
    learner = pb.OnlineGibbs("price ~ area", **SMALL)
    learner.learn_many(*houses(5))
    learner.save(tmp_path / "learner.nc")
    with pytest.raises(pb.PacBayesError, match="not the saved"):
        pb.OnlineGibbs.load(tmp_path / "learner.nc", "price ~ log(area)")
    model = pb.to_river(pb.OnlineGradientDescent(loss=SQUARED))
    for name in "ab":
        model.learn_one({name: 1.0}, 1.0)
    model.learner.save(tmp_path / "learner.nc")
    resumed = pb.to_river(pb.OnlineGradientDescent.load(tmp_path / "learner.nc"))
    assert resumed.predict_one({"a": 1.0}) == model.predict_one({"a": 1.0})
