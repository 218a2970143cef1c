"""Every stream bound, at all times at once, on labels that follow a Markov chain."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special

import pacbayes_pymc as pb
from pacbayes_pymc.online.certificates import FORMS, RATES, stream_bound
from pacbayes_pymc.online.particles import filtering
from tests.helpers.models import logistic

STAY, ROWS, LOSS = 0.8, 60, pb.losses.ZeroOne()


def stream(rng, d):
    """Each label repeats the last with probability STAY. The first feature is that last label."""
    signs = np.cumprod(np.where(rng.random(ROWS + 1) < STAY, 1, -1))
    return np.column_stack([signs[:-1], rng.normal(size=(ROWS, d))]), (signs[1:] + 1) // 2


def conditional_risk(intercept, slopes, last):
    """The noise features are fresh in a redraw, so the score is normal."""
    repeats = special.ndtr(
        last
        * (intercept + slopes[..., 0] * last)
        / (np.linalg.norm(slopes[..., 1:], axis=-1) + 1e-12)
    )
    return repeats * (1 - STAY) + (1 - repeats) * STAY


def ever_fails(learner, risks, form, training, complexity=1.0):
    points, truth = learner._progress.ledger.points, np.cumsum(risks) / np.arange(1, ROWS + 1)
    renyi = training and learner._renyi
    bounds = [
        stream_bound(
            form, p[1 + training], complexity * training * p[3], p[0], 0.05, renyi, p[4 + training]
        )
        for p in points
    ]
    return bool((truth > bounds).any())


def run_disintegrated(seed, **options):
    x, y = stream(np.random.default_rng(seed), 30)
    learner = pb.OnlineDisintegrated(
        loss=LOSS, sigma=0.1, learning_rate=100, random_seed=seed, **options
    )
    risks = [[0.8 if x[0, 0] > 0 else 0.2], []]
    for i in range(ROWS):
        learner.learn_one(dict(enumerate(x[i])), y[i])
        h = learner._progress.state["h"]
        risks[1].append(conditional_risk(h[0], h[1:], x[i, 0]))
        risks[0] += [conditional_risk(h[0], h[1:], x[i + 1, 0])] if i + 1 < ROWS else []
    return learner, risks


@pytest.mark.parametrize("objective", ["pointwise", "renyi"])
@pytest.mark.parametrize("repeats", [8, pytest.param(150, marks=pytest.mark.slow)])
def test_disintegrated_bounds_and_their_twin_without_complexity(objective, repeats):
    runs = [run_disintegrated(seed, objective=objective) for seed in range(repeats)]
    for form in FORMS:
        for training in (False, True):
            assert (
                np.mean([ever_fails(own, risks[training], form, training) for own, risks in runs])
                <= 0.05
            )
    assert np.mean([ever_fails(own, risks[1], "catoni", True, 0.0) for own, risks in runs]) > 0.5


def test_printed_order_keeps_the_test_bound_and_breaks_the_training_bound():
    runs = [run_disintegrated(seed, order="printed") for seed in range(8)]
    assert not any(ever_fails(own, risks[0], "catoni", False) for own, risks in runs)
    assert all(ever_fails(own, risks[1], "haddouche-guedj", True) for own, risks in runs)


@pytest.mark.parametrize("repeats", [3, pytest.param(40, marks=pytest.mark.slow)])
def test_gibbs_training_bound_and_its_twin_without_the_kl(repeats, monkeypatch):
    monkeypatch.setattr(filtering, "EXACT_ROWS", 0)
    model, failures = logistic(np.zeros((2, 21)), [0, 1]), []
    for seed in range(repeats):
        (x, y), risks = stream(np.random.default_rng(seed), 20), []
        learner = pb.OnlineGibbs(
            model, temper="loss", learning_rate=6, forgetting=0.3, particles=200, random_seed=seed
        )
        for i in range(ROWS):
            (beta,), (log_weights,) = (
                learner._progress.state["theta"],
                learner._progress.state["log_weights"],
            )
            reweighted = special.softmax(log_weights - 6 * ((beta @ x[i] > 0) != y[i]))
            risks.append(reweighted @ conditional_risk(0, beta, x[i, 0]))
            learner.learn_one({"x": x[i]}, y[i])
        failures.append([ever_fails(learner, risks, "catoni", True, share) for share in (1.0, 0.0)])
    honest, twin = np.mean(failures, axis=0)
    assert honest <= 0.05 < 0.5 < twin


@pytest.mark.parametrize("form", FORMS)
def test_test_bound_on_long_streams_and_a_twin_with_too_small_a_constant(form):
    rng, times = np.random.default_rng(0), np.unique(np.geomspace(1, 3000, 60).astype(int))
    failures = []
    for _ in range(100):
        labels = np.cumprod(np.where(rng.random(3001) < STAY, 1, -1)) > 0
        losses = np.cumsum(labels[1:])[times - 1]  # always predicting 0
        truth = np.cumsum(np.where(labels[:-1], STAY, 1 - STAY))[times - 1] / times
        honest = [
            stream_bound(form, loss, 0, t, 0.05) for loss, t in zip(losses, times, strict=True)
        ]
        twin = ((losses + np.log(32 / 0.05) / RATES[:, None]) / times + RATES[:, None] / 800).min(
            axis=0
        )
        failures.append([(truth > honest).any(), (truth > twin).any()])
    honest, twin = np.mean(failures, axis=0)
    assert honest <= 0.05 < 0.3 < twin


@pytest.mark.slow
def test_rows_that_set_a_columns_unit_are_paid_for():
    """Each row is the first to move a column, by any amount, so a redraw is in other units."""
    rng = np.random.default_rng(0)
    names = [f"x{j}" for j in range(30)]
    loss = pb.losses.ClippedSquared(10)
    options = {"burn_in": 20, "learning_rate": 0.01, "particles": 100, "random_seed": 1}
    learner = pb.OnlineGibbs("y ~ " + " + ".join(names), loss=loss, **options)
    learner.learn_many(pd.DataFrame(0.0, range(20), names), rng.normal(size=20))
    risks = []
    for name in names:
        redraws = pd.DataFrame(0.0, range(200), names)
        redraws[name] = 10 ** rng.uniform(-8, 8, 200)
        learner.learn_many(redraws[:1], rng.normal(size=1))
        rows = learner._classes.read(redraws[1:], single=False)
        draws = learner._filter._predictions(learner._progress, rows)[0]
        weights = special.softmax(learner._progress.state["log_weights"][0])
        risks.append(weights @ loss(draws, rng.normal(size=(1, 199))).mean(axis=1))
    twin = replace(learner._audit(), own_units=0).certificate(training=True)
    assert twin.risk_bound < np.mean(risks) <= learner.training_certificate.risk_bound
