"""Streams whose levels, columns or slopes change, against closed forms and least squares."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special

import pacbayes_pymc as pb
from pacbayes_pymc.online.particles import kept
from tests.helpers.models import (
    draws_of,
    log_normalizer_of_unknown_noise,
    predictions,
    unknown_noise,
)

SMALL = {"particles": 300, "burn_in": 30, "random_seed": 1, "loss": pb.losses.ClippedSquared(3)}


def late(n=400, start=250):
    """From `start` on, some rows have the level "c", and z is not 0."""
    rng = np.random.default_rng(0)
    is_late = np.arange(n) >= start
    g = np.where(is_late & (rng.random(n) < 0.5), "c", rng.choice(["b", "d"], n))
    x = pd.DataFrame({"x": rng.normal(size=n), "g": g, "z": is_late * rng.normal(0, 1e-4, n)})
    return x, (x["x"] + 10 * (g == "c") + 1e5 * x["z"] + rng.normal(size=n)).to_numpy()


def assert_least_squares(learner, columns, y, errors_off=1.0):
    design = np.column_stack([np.ones(len(y)), *columns.values()]).astype(float)
    best, squares = np.linalg.lstsq(design, y)[:2]
    errors = np.sqrt(squares / len(y) * np.diag(np.linalg.inv(design.T @ design)))
    beta = learner.idata.posterior["beta"].sel(column=list(columns))[0].to_numpy()
    assert np.abs((beta.mean(axis=0) - best[1:]) / errors[1:]).max() < errors_off
    np.testing.assert_allclose(beta.std(axis=0), errors[1:], rtol=0.25)


@pytest.mark.parametrize(
    ("formula", "level"),
    [("y ~ .", "g[T.{}]"), ("y ~ x + z + C(g.str.upper())", "C(g.str.upper())[T.{}]")],
)
@pytest.mark.slow
def test_a_late_level_and_a_late_column_join(formula, level):
    x, y = late()
    learner = pb.OnlineGibbs(formula, **SMALL)
    learner.learn_many(x[:250].drop(columns="z") if formula == "y ~ ." else x[:250], y[:250])
    learner.learn_many(x[250:], y[250:])
    spell = str if formula == "y ~ ." else str.upper
    columns = {level.format(spell(own)): x["g"] == own for own in "cd"}
    assert_least_squares(learner, columns | {"x": x["x"], "z": x["z"]}, y, 1.5)


@pytest.mark.slow
def test_joining_is_the_same_one_by_one_at_once_and_through_a_file(tmp_path):
    x, y = late(60, 40)
    single, stopped = (pb.OnlineGibbs("y ~ x * g + z", **SMALL) for _ in range(2))
    made = predictions(single, x, y)
    assert single.certificate.empirical_risk == pytest.approx(single.loss(made, y)[30:].mean())
    stopped.learn_many(x[:50], y[:50])
    stopped.save(tmp_path / "learner.nc")
    resumed = pb.OnlineGibbs.load(tmp_path / "learner.nc", "y ~ x * g + z")
    resumed.learn_many(x[50:], y[50:])
    pd.testing.assert_frame_equal(resumed.history, single.history)


@pytest.mark.parametrize(
    ("term", "level", "message"),
    [
        ("g", "B", "both 'b' and 'B'"),
        ("g", 3, "unseen"),
        ("C(g, levels=['b', 'd'])", "c", "unseen"),
        ("C(g, Sum)", "c", "State all levels"),
    ],
)
@pytest.mark.slow
def test_levels_that_cannot_join(term, level, message):
    x, y = late(30)
    learner = pb.OnlineGibbs(f"y ~ {term}", **SMALL)
    learner.learn_many(x, y)
    assert learner.predict_one({"g": " b"}) == learner.predict_one({"g": "b"})
    with pytest.raises(pb.PacBayesError, match=message):
        learner.learn_many({"g": np.array(["b", level], object)}, [0.0, 0.0])
    assert learner.rows_seen == 30


def flipping(n):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    return x, np.where(np.arange(n) < n // 2, 2, -2) * x + rng.normal(size=n)


@pytest.mark.slow
def test_a_slope_that_flips():
    x, y = flipping(1000)
    learner = pb.OnlineGibbs("y ~ x", **SMALL)
    learner.learn_many({"x": x}, y)
    assert_least_squares(learner, {"x": x}, y, 0.3)
    slope = learner.predict_one({"x": 1.0}) - learner.predict_one({"x": 0.0})
    assert slope == pytest.approx(np.polyfit(x, y, 1)[0], abs=0.05)


@pytest.mark.slow
def test_class_weights_after_a_flip():
    x, y = flipping(600)
    frame = pd.DataFrame({"a": x, "b": np.random.default_rng(1).normal(size=600)})
    classes = {
        own: pb.ModelClass(unknown_noise(frame[list(own)][:3], y[:3]), inputs={"x": list(own)})
        for own in ("a", "ab")
    }
    learner = pb.OnlineGibbs(classes, **SMALL)
    learner.learn_many(frame, y)
    exact = [log_normalizer_of_unknown_noise(frame[list(own)].to_numpy(), y) for own in classes]
    np.testing.assert_allclose(np.log(learner.weights), special.log_softmax(exact), atol=0.5)


@pytest.mark.slow
def test_beyond_the_kept_rows_the_posterior_is_wider_and_covers(monkeypatch):
    monkeypatch.setattr(kept, "MOST_KEPT", 400)
    x, y = flipping(1500)
    learner = pb.OnlineGibbs("y ~ x", **SMALL)
    learner.learn_many({"x": x}, y)
    with pytest.warns(pb.PacBayesWarning, match=r"even sample of 37\d rows"):
        slope = draws_of(learner.idata, "beta")
    assert slope.std() == pytest.approx(np.sqrt(5 / 375), rel=0.2)
    assert abs(slope.mean() - np.polyfit(x, y, 1)[0]) < 2.5 * slope.std()


@pytest.mark.slow
def test_both_modes_outlive_the_exact_moves():
    x, y = (own[:1500] for own in flipping(3000))
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("root", 0, 2) ** 2 * pm.Data("x", x[:2]), 1, observed=y[:2])
    learner = pb.OnlineGibbs(model, random_seed=1)
    learner.learn_many({"x": x}, y)
    root = draws_of(learner.idata, "root")
    assert np.mean(root > 0) == pytest.approx(0.5, abs=0.12)
    assert np.mean(root**2) == pytest.approx(x @ y / (x @ x), abs=0.01)


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ ."])
@pytest.mark.slow
def test_first_rows_without_a_predictor(formula, tmp_path):
    x, y = flipping(60)
    learner = pb.OnlineGibbs(formula, **SMALL)
    for row in range(60):
        learner.learn_one({"x": x[row]} if row >= 40 else {}, y[row])
    learner.save(tmp_path / "learner.nc")
    resumed = pb.OnlineGibbs.load(tmp_path / "learner.nc", formula)
    row = {"x": 1.0}
    assert resumed.predict_one(row) == pytest.approx(learner.predict_one(row), rel=1e-12)
    assert ("beta" in resumed.idata.posterior) == (formula == "y ~ .")


def test_labelled_responses_are_paired_by_label():
    x = pd.DataFrame({"x": flipping(300)[0]})
    y = 3 * x["x"] + np.sin(np.arange(300)) / 100
    for rows, responses in [
        (x, y[::-1]),
        (dict(x), y[::-1].to_frame()),
        (x, y.set_axis(y.index + 1)),
    ]:
        learner = pb.OnlineGradientDescent(loss=SMALL["loss"])
        learner.learn_many(rows, responses)
        assert learner.coefficients["x"] == pytest.approx(3, abs=0.01)
    assert learner.regret(x, y[::-1]).equals(learner.regret(x, y))
    for labels in ([[0, 0, 1], [1, 0, 0]], [[0, 2, 3], [0, 1, 3]]):
        with pytest.raises(pb.PacBayesError, match=r"by label.*by position"):
            learner.learn_many(x[:3].set_axis(labels[0]), y[:3].set_axis(labels[1]))


def test_too_many_values_are_refused_at_once():
    model = unknown_noise(np.ones((2, 400)), np.zeros(2))
    with pytest.raises(pb.PacBayesError, match="at most 24,937"):
        pb.OnlineGibbs(model, particles=10**6)
