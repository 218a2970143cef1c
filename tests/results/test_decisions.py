"""`label` is the decision that the fit's loss scores."""

import numpy as np
import pandas as pd
import pytest
import scipy

import pacbayes_pymc as pb
from tests.helpers.models import QUICK

COSTS = np.array([[0, 1, 9], [1, 0, 2], [1, 1, 0]])


def costly_misses(p, y):
    return np.where(p > 0.2, 1 - y, 4 * y)


def test_a_threshold_inside_the_loss_decides(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=900)
    table = pd.DataFrame({"x": x, "y": 1 * (rng.random(900) < scipy.special.expit(x - 1.5))})
    train, new = table[:600], table[600:]
    loss = pb.losses.Custom(costly_misses, 4)
    given = pb.Subsets("y ~ x", family="binomial")
    fit = pb.fit(given, train, loss=loss, **QUICK)
    found = fit.predict(new)
    fit.save(tmp_path / "fit.nc")
    assert pb.load(tmp_path / "fit.nc", given).predict(new).equals(found)
    is_clear = (found["p(1)"] - 0.2).abs() > 0.003
    assert (found["label"] == (found["p(1)"] > 0.2))[is_clear].all()
    assert found["label"].sum() > 3 * (found["p(1)"] > 0.5).sum()
    assert loss(1.0 * found["label"], new.y).mean() == pytest.approx(fit.risk(new), rel=0.05)
    errors = np.mean(found["label"] != new.y)
    assert fit.certify(new, predictor="label").empirical_risk == pytest.approx(errors)
    model = pb.PACBayesClassifier(loss=loss, random_state=1).fit(train[["x"]], train.y)
    assert (model.predict(new[["x"]]) == found["label"]).mean() > 0.98


def test_a_table_of_costs_decides_among_three_labels():
    loss = pb.losses.Custom(lambda p, y: COSTS[(p @ COSTS.T).argmin(axis=-1), y], 9)
    chances = np.random.default_rng(0).dirichlet(np.ones(3), (4, 50))
    assert np.array_equal(loss._decisions(chances, 3), (chances @ COSTS.T).argmin(axis=-1))


def log_loss(p, y):
    return np.minimum(-(y * np.log(p) + (1 - y) * np.log(1 - p)), 4)


def test_a_smooth_loss_is_audited_on_the_probabilities():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=400)})
    table["y"] = 1 * (table.x + rng.normal(size=400) > 0)
    loss, new = pb.losses.Custom(log_loss, 4), table[200:]
    fit = pb.bma(pb.Subsets("y ~ x", family="binomial"), table[:200], loss=loss, **QUICK)
    expected = loss(fit.predict(new)["p(1)"], new.y).mean()
    assert fit.audit(new).loc["loss", "estimate"] == pytest.approx(expected)


@pytest.mark.parametrize(
    "function", [lambda p, y: (1 + 3 * y) * (p - y) ** 2, lambda p, y: 0 * p, log_loss]
)
def test_a_loss_without_a_threshold_takes_the_likelier(function):
    chances = np.linspace(0.01, 0.99, 50)
    assert np.array_equal(pb.losses.Custom(function, 4)._decisions(chances, 1), chances > 0.5)
