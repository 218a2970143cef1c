"""A response that reaches the prediction or a prior is recognised, and innocent models are not."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph

import pacbayes_pymc as pb
from pacbayes_pymc.data.overlap import lookalikes
from tests.helpers.models import TINY, linear_data, tolerate_warnings

pytestmark = tolerate_warnings

X, Y = linear_data(60, 2)
FLIPS = np.random.default_rng(0).integers(2, size=60)
MORE = np.random.default_rng(0).permutation(np.vstack([X, linear_data(70, 2, seed=1)[0]]))
LABELS = np.random.default_rng(0).integers(3, size=60)


def reason_of(score, response=Y):
    with pm.Model() as model:
        y = pm.Data("y_data", response)
        found = score(pm.Data("x", X), y)
        if response is Y:
            pm.Normal("y", found, 1, observed=y)
        elif response is FLIPS:
            pm.Bernoulli("y", logit_p=found, observed=y)
        else:
            pm.Categorical("y", logit_p=found, observed=y)
    fit = pb.bma(model, **TINY | {"draws": 20})
    return None if fit.certificate else " ".join(fit.summary().split())


def reads(values):
    return lambda x, y: pm.Normal("b") * pm.Data("copy", values)


def nearest_neighbour(x, y, size=60, holder=pm.Data):
    old, labels = holder("x_train", X[:size]), holder("y_train", 2.0 * FLIPS[:size] - 1)
    return pm.Normal("b") * labels[pt.argmin(((x[:, None] - old) ** 2).sum(axis=2), axis=1)]


def neighbours_by_label(x, y):
    def distance(label):
        old = (X[label == FLIPS] - 1) / 2
        return ((((x - 1) / 2)[:, None] - old) ** 2).sum(axis=2).min(axis=1)

    return pm.Normal("b") * pt.sign(distance(0) - distance(1))


def prior_from(statistic):
    return lambda x, y: x[:, 0] * pm.Normal("b", statistic(y), 1)


def inner_constant(y):
    start = pt.scalar()
    return OpFromGraph([start], [start + pt.as_tensor(Y).mean()])(0.0 * pt.ones(()))


LEAKS = {
    "copy of labels": (reads(FLIPS), FLIPS),
    "labels as signs": (reads(1 - 2.0 * FLIPS), FLIPS),
    "shifted and scaled": (reads(3 - 0.1 * Y), Y),
    "single precision": (reads((Y + 50).astype("float32")), Y),
    "before its logarithm": (reads(np.exp(Y)), Y),
    "rounded": (reads(Y.round(3)), Y),
    "neighbours among other rows": (
        lambda x, y: pm.Normal("b") * pt.exp(-(((x[:, None] - MORE) ** 2).sum(axis=2))).sum(axis=1),
        FLIPS,
    ),
    "lagged": (reads(np.r_[0, 2 * Y[:-1] + 1]), Y),
    "shuffled": (reads(-np.random.default_rng(1).permutation(Y)), Y),
    "scaled plain array": (lambda x, y: pm.Normal("b") * (2 * Y + 1), Y),
    "one column of many": (
        lambda x, y: pm.Data("wide", np.c_[X, 5 * Y]) @ pm.Normal("b", shape=3),
        Y,
    ),
    "one-hot labels": (lambda x, y: pm.Normal("b") * pm.Data("hot", np.eye(3)[LABELS]), LABELS),
    "neighbours in containers": (nearest_neighbour, FLIPS),
    "some neighbours": (lambda x, y: nearest_neighbour(x, y, 40), FLIPS),
    "plain neighbours": (
        lambda x, y: nearest_neighbour(x, y, 40, lambda _, values: pt.as_tensor(values)),
        FLIPS,
    ),
    "scaled neighbours by label": (neighbours_by_label, FLIPS),
    "from other rows": (reads(np.r_[0, 0, 0, Y[:-3]][np.r_[30:60, :30]]), Y),
    "length of a mask": (prior_from(lambda y: y[y > 0].shape[0] / 60), Y),
    "length of nonzero": (prior_from(lambda y: pt.nonzero(y)[0].size / 60), FLIPS),
    "length of a range": (prior_from(lambda y: pt.ones_like(pt.arange(y.sum())).sum()), FLIPS),
    "length in the prediction": (lambda x, y: pm.Normal("b") * x[:, 0] + 0 * y[y > 0].size, Y),
    "negated copy in a prior": (prior_from(lambda y: pt.as_tensor(7 - Y).mean()), Y),
    "part of it in a prior": (prior_from(lambda y: pm.Data("part", 2 * Y[:25]).mean()), Y),
    "selection in a prior": (prior_from(lambda y: pt.as_tensor(Y[Y > 0]).mean()), Y),
    "reshaped in a prior": (prior_from(lambda y: pt.as_tensor(Y.reshape(6, 10)).mean()), Y),
    "a custom density": (
        lambda x, y: (
            x[:, 0]
            * pm.CustomDist(
                "b",
                dist=lambda size: pm.Normal.dist(size=size),
                logp=lambda value: pm.logp(pm.Normal.dist(y.mean()), value),
            )
        ),
        Y,
    ),
    "length of a copy's mask": (
        lambda x, y: pm.Normal("b") * pt.ones_like(pt.nonzero(pm.Data("copy", FLIPS))[0]).sum(),
        FLIPS,
    ),
    "inner graph": (prior_from(inner_constant), Y),
}


@pytest.mark.parametrize("route", LEAKS)
def test_a_response_that_reaches_the_model_voids_the_certificate(route):
    reason = reason_of(*LEAKS[route])
    assert reason is not None
    assert any(cause in reason for cause in ("reads the r", "other rows", "copy of the training"))


INNOCENT = {
    "a good predictor": (reads(Y + 0.01 * X[:, 0]), Y),
    "mostly the same": (reads(np.where(np.arange(60) % 10, Y, Y + X[:, 0])), Y),
    "as many ones": (reads(np.random.default_rng(3).permutation(FLIPS)), FLIPS),
    "in the same order": (reads(Y.argsort().argsort()), Y),
    "a trend": (reads(np.arange(60.0)), Y),
    "shapes": (
        lambda x, y: pt.zeros_like(2 * y) + x @ pm.Normal("b", shape=pt.exp(x[:5]).shape[1]),
        Y,
    ),
    "fixed knots": (
        lambda x, y: pt.abs(x[:, :1] - np.linspace(-2, 2, 9)) @ pm.Normal("b", shape=9),
        Y,
    ),
}


@pytest.mark.parametrize("form", INNOCENT)
def test_lookalikes_keep_the_certificate(form):
    assert reason_of(*INNOCENT[form]) is None


def test_a_holdout_set_with_a_copy_of_its_responses_is_refused():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b") * pm.Data("x", X[:, 0]), 1, observed=Y)
    fresh = linear_data(40, 2, seed=1)[1]
    with pytest.raises(pb.PacBayesError, match="'x' holds a copy"):
        pb.bma(model, **TINY).certify({"x": 2 * fresh, "y": fresh})


@pytest.mark.parametrize("decimals", [1, 12])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_scaled_selection_of_rows_is_recognised(decimals, dtype):
    rng = np.random.default_rng(0)
    rows, others = rng.normal(size=(2, 400, 4)).round(decimals)
    picked = rng.permutation(400)[:80]
    for table, expected in ((rows, True), (others, False)):
        scaled = ((table[picked] - [1, 0, 3, -2]) / [2, -0.3, 7, 1]).astype(dtype)
        assert lookalikes.holds_rows_of(scaled, rows) == expected
    assert lookalikes.holds_scaled_part(3 * rows[None, picked, 0], rows[:, 0]) == (decimals > 1)


def test_a_grid_is_no_selection_of_rows_on_a_grid():
    rng = np.random.default_rng(0)
    knots = np.linspace(0, 1, 20)
    for column in (np.arange(300.0), rng.integers(400, size=300), rng.integers(50, size=300)):
        assert not lookalikes.holds_scaled_part(knots[None], column)
        assert not lookalikes.holds_rows_of(knots[:, None], column[:, None])


def test_successes_may_nearly_always_equal_their_trials():
    trials = np.random.default_rng(0).integers(50, 50_000, size=200).astype(float)
    successes = trials - (np.arange(200) % 50 == 0)
    assert not lookalikes.gives_away(trials[None], successes)
    assert lookalikes.gives_away(trials[None], trials)
    sticky = np.repeat(Y, 3)
    assert lookalikes.gives_away(np.r_[0, sticky[:-1]][None], sticky)


def test_few_values_fit_a_dense_column_only_by_accident():
    rng = np.random.default_rng(0)
    rows = rng.standard_cauchy(size=(20_000, 1))
    for constant in (np.ones(30), np.arange(30) % 2, rng.normal(size=9)):
        assert not lookalikes.holds_rows_of(constant[:, None], rows)
