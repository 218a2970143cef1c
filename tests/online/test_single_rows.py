"""Single rows take a quick route. It must agree with batches, and refuse what they refuse."""

import copy
import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pacbayes_pymc as pb
from tests.helpers.models import conjugate, linear_data

SMALL = {"particles": 200, "burn_in": 30, "random_seed": 1}
SQUARED, ERRORS = pb.losses.ClippedSquared(3), pb.losses.ZeroOne()
ROWS = 700
rng = np.random.default_rng(0)
TABLE = pd.DataFrame({"a": rng.normal(size=ROWS), "b": rng.uniform(1, 3, ROWS)})
TOWNS = TABLE.assign(town=rng.choice(["p", "q", "r"], ROWS))
TOWNS.loc[400::7, "town"] = "late"
Y = (TABLE["a"] - TABLE["b"] + (TOWNS["town"] == "q") + rng.normal(size=ROWS)).to_numpy()


def three_labels():
    with pm.Model() as model:
        scores = pm.Data("a", [0.0, 1.0, 2.0])[:, None] * pm.Normal("slopes", shape=3)
        pm.Categorical("y", logit_p=scores + pm.Normal("levels", shape=3), observed=[0, 1, 2])
    return model


CASES = {
    "descent": (lambda: pb.OnlineGradientDescent(loss=SQUARED), TABLE, Y),
    "descent, labels": (lambda: pb.OnlineGradientDescent(loss=ERRORS), TABLE, Y > -2),
    "draws": (lambda: pb.OnlineDisintegrated(loss=SQUARED, random_seed=1), TABLE, Y),
    "draws, labels": (lambda: pb.OnlineDisintegrated(loss=ERRORS, random_seed=1), TABLE, Y > -2),
    "factor": (lambda: pb.OnlineGibbs("y ~ a * town + log(b)", **SMALL), TOWNS, Y),
    "two classes": (
        lambda: pb.OnlineGibbs({"a": "y ~ a", "b": "y ~ a + b"}, forgetting=0.01, **SMALL),
        TABLE,
        Y,
    ),
    "loss": (lambda: pb.OnlineGibbs("y ~ .", loss=SQUARED, temper="loss", **SMALL), TABLE, Y),
    "labels": (lambda: pb.OnlineGibbs("y ~ .", loss=ERRORS, **SMALL), TABLE, Y > -2),
    "three labels": (
        lambda: pb.OnlineGibbs(three_labels(), **SMALL),
        TABLE,
        np.digitize(Y, [-2, 0]),
    ),
}


def feed(learner, rows, responses):
    found = []
    for row, response in zip(rows, responses.tolist(), strict=True):
        found.append(learner.predict_one(row))
        learner.learn_one(row, response)
    return found


@pytest.mark.parametrize("case", CASES)
def test_the_results_are_those_of_a_batch(case):
    make, x, y = CASES[case]
    single, whole, rows = make(), make(), x.to_dict("records")
    feed(single, rows[:600], y[:600])
    whole.learn_many(x[:600], y[:600])
    quick = 0
    for place in range(600, 620):
        found = single._predict_one(rows[place])
        assert found == pytest.approx(whole._predict(whole._read(x[place : place + 1], False))[0])
        feed(single, [rows[place]], y[place : place + 1])
        whole.learn_many(x[place : place + 1], y[place : place + 1])
        quick += bool(single._run and single._run.taken)
    assert quick > 10
    assert single.rows_seen == 620
    pd.testing.assert_frame_equal(single.history, whole.history)
    assert single.certificate.risk_bound == pytest.approx(whole.certificate.risk_bound)


@pytest.mark.parametrize("case", ["draws", "factor"])
def test_copies_and_files_hold_every_row(case, tmp_path):
    make, x, y = CASES[case]
    learner, rows = make(), x.to_dict("records")
    feed(learner, rows[:300], y[:300])
    others = [copy.copy(learner), pickle.loads(pickle.dumps(learner))]
    learner.save(tmp_path / "learner.nc")
    classes = ["y ~ a * town + log(b)"] if case == "factor" else []
    others.append(type(learner).load(tmp_path / "learner.nc", *classes))
    expected = feed(learner, rows[300:350], y[300:350])
    for other in others:
        assert feed(other, rows[300:350], y[300:350]) == pytest.approx(expected)


def test_a_row_that_changes_after_its_prediction_is_read_again():
    x, y = linear_data(400, 2)
    single, whole = (pb.OnlineGibbs(conjugate(x[:2], y[:2]), **SMALL) for _ in range(2))
    row = {"x": np.zeros(2)}
    for values, response in zip(x, y, strict=True):
        single.predict_one(row)
        row["x"][:] = values
        single.learn_one(row, response)
    whole.learn_many({"x": x}, y)
    pd.testing.assert_frame_equal(single.history, whole.history)


@pytest.mark.parametrize(
    ("row", "response"),
    [({"a": 2.0, "b": 1.5}, 0.0), ({"a": 1.0, "b": 2.0}, 1e300), ({"a": np.nan, "b": 2.0}, 0.0)],
)
def test_an_impossible_row_fails_at_once_and_spares_the_others(row, response):
    with pm.Model() as model:
        gap = pm.Data("b", [2.0, 3.0]) - pm.Data("a", [1.0, 1.0])
        pm.Normal("y", pm.Normal("slope") * pm.math.log(gap), 1, observed=[0.0, 1.0])
    learner, twin = (pb.OnlineGibbs(model, **SMALL) for _ in range(2))
    x = TABLE.assign(b=TABLE["a"] + TABLE["b"])[:300]
    feed(learner, x.to_dict("records"), TABLE["a"][:300])
    with pytest.raises(pb.PacBayesError):
        learner.learn_one(row, response)
    twin.learn_many(x, TABLE["a"][:300])
    pd.testing.assert_frame_equal(learner.history, twin.history)
