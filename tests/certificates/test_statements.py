"""What a certificate prints is what was proven, and is true of what `predict` returns."""

import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pacbayes_pymc as pb
from pacbayes_pymc.losses import (
    BoundedLog,
    Brier,
    ClippedAbsolute,
    ClippedSquared,
    Custom,
    Hinge,
    LogScore,
    Squared,
    ZeroOne,
)
from tests.helpers.certificates import BLANK, said
from tests.helpers.formulas import table
from tests.helpers.models import QUICK, conjugate, linear_data, logistic, tolerate_warnings

NUMBER = r"([\d.]+(?:e[-+]\d+)?\d?)(?<!\.)"


def number_after(words, certificate):
    return float(re.search(f"{words} {NUMBER}", said(certificate))[1])


@given(st.floats(1e-4, 0.49), st.floats(1e-3, 1e5))
def test_printed_bounds_are_the_proven_ones_rounded_up(bound, scale):
    claims = [
        (ZeroOne(), "expected error rate is at most", bound),
        (ZeroOne(), "has an error rate of at most", 2 * bound),
        (Hinge(), "has an error rate of at most", 2 * bound),
        (ClippedSquared(scale), "squared error is at most", scale * bound**0.5),
        (ClippedAbsolute(scale), "absolute error is at most", scale * bound),
        (Squared(0, scale), "squared error is at most", scale * bound**0.5),
        (ClippedSquared(scale), "squared loss of at most", bound),
        (LogScore(1e-3), "log density is at most", LogScore(1e-3)._in_units(bound)),
        (Brier(), "Brier score is at most", bound),
        (BoundedLog(0.01), "log loss is at most", bound * np.log(100)),
        (Custom(np.subtract, scale), r"\) is at most", bound * scale),
    ]
    for loss, words, proven in claims:
        text = said(replace(BLANK, risk_bound=bound, loss=loss))
        printed = float(re.search(f"{words} ?{NUMBER}", text)[1])
        assert proven * (1 - 1e-9) <= printed <= proven * 1.011
    cap = number_after("counting errors above", replace(BLANK, loss=ClippedSquared(scale)))
    assert 0.998 <= cap / (scale / 2**0.5) <= 1 + 1e-9


@pytest.mark.parametrize(
    ("delta", "printed"), [(0.05, "95%"), (0.5, "50%"), (0.001, "99.9%"), (1e-15, "99.99999999%")]
)
def test_the_probability_is_never_rounded_up(delta, printed):
    assert f"at least {printed}," in said(replace(BLANK, delta=delta))


def test_sentence_names_the_predictor_that_is_covered():
    assert "`certified` prediction's" in said(replace(BLANK, loss=ClippedSquared(1)))
    assert "`certified`" not in said(replace(BLANK, loss=ClippedSquared(1), risk_bound=0.6))
    assert "covers the averaged prediction" in said(replace(BLANK, loss=Squared(-9, 9)))
    assert "covers the averaged probabilities" in said(replace(BLANK, loss=Brier()))
    assert "No average" in said(replace(BLANK, loss=Custom(np.subtract, 1)))
    assert "vacuous" in said(replace(BLANK, risk_bound=1.0))


@tolerate_warnings
@pytest.mark.parametrize(
    "loss",
    [
        ClippedSquared(2),
        ClippedAbsolute(2),
        Squared(-9, 9),
        ZeroOne(),
        Hinge(),
        Brier(),
        BoundedLog(),
    ],
)
def test_the_consequence_holds_for_every_single_row(loss):
    """So it holds for the risk, whatever the new rows are. These lie far from the training rows."""
    data = table(25, 3)
    new = table(60, 3, seed=1).assign(x0=lambda rows: rows["x0"] ** 5)
    family = "binomial" if loss._for_labels else "gaussian"
    if loss._for_labels:
        data, new = (rows.assign(y=(rows["y"] > 1).astype(int)) for rows in (data, new))
    fit = pb.bma(pb.Subsets("y ~ .", family=family), data, loss=loss, **QUICK)
    of_draws = np.array([fit.risk(new[row : row + 1]) for row in range(len(new))])
    for prob in (0.9, None) if loss.convex else (0.9,):
        predicted = fit.predict(new, prob)
        if loss.convex:
            found, factor = loss(predicted["p(1)" if loss._for_labels else "mean"], new["y"]), 1
        elif loss._for_labels:
            found, factor = predicted["label"] != new["y"], 2
        else:
            found, factor = loss(predicted["median"], new["y"]), 2
        assert (found <= factor * of_draws + 1e-12).all()


def test_the_regressor_predicts_what_is_certified():
    rng = np.random.default_rng(0)
    x = rng.random((300, 1))
    y = np.clip(x[:, 0] + 0.1 * rng.normal(size=300), 0, 1)
    regressor = pb.PACBayesRegressor(loss=Squared(0, 1), random_state=0).fit(x, y)
    assert regressor.predict([[0.5], [40.0], [-40.0]]) == pytest.approx([0.5, 1, 0], abs=0.02)


@tolerate_warnings
def test_the_classifier_predicts_the_vote():
    x, y = linear_data(14, 3)
    classifier = pb.PACBayesClassifier(learning_rate=1.0, random_state=0).fit(x, y > 0)
    new = 5 * np.random.default_rng(1).normal(size=(2000, 3))
    scores = classifier._draws[:, 0] + new @ classifier._draws[:, 1:].T
    vote = (scores > 0).mean(axis=1) > 0.5
    assert (vote != ((1 / (1 + np.exp(-scores))).mean(axis=1) > 0.5)).any()
    assert (classifier.predict(new) == vote).all()
    assert (classifier.predict_proba(new).argmax(axis=1) == vote).all()


@pytest.mark.parametrize("kind", ["gibbs", "pointwise", "renyi"])
def test_a_streams_certificates_can_be_recomputed(kind):
    x, y = linear_data(400, 3)
    options = {"loss": ZeroOne(), "delta": 0.01, "random_seed": 0}
    if kind == "gibbs":
        learner = pb.OnlineGibbs(logistic(x, y > 0), particles=50, **options)
        learner.learn_many({"x": x}, y > 0)
    else:
        learner = pb.OnlineDisintegrated(objective=kind, sigma=0.3, learning_rate=2, **options)
        learner.learn_many(x, y > 0)
    rates = 2.0 ** (np.arange(-26, 6) / 2)
    assert learner.training_certificate.kl > 2
    for certificate in (learner.certificate, learner.training_certificate):
        doubled = 2 if kind == "renyi" and certificate.kind == "training" else 1
        exponent = rates * certificate.empirical_risk + (certificate.kl + np.log(3200)) / 400
        expected = (1 - np.exp(-doubled * exponent)) / (1 - np.exp(-doubled * rates))
        assert certificate.risk_bound == pytest.approx(expected.min())


def test_a_stream_bets_on_its_losses_and_on_their_squares():
    x, y = linear_data(300, 2)
    loss = ClippedSquared(4)
    learners = [
        pb.OnlineGibbs(conjugate(x, y), loss=loss, particles=50, bound=bound, random_seed=0)
        for bound in ("betting", "catoni")
    ]
    learners[1].learn_many({"x": x}, y)
    losses = []
    for row, response in zip(x, y, strict=True):
        losses.append(loss(learners[0].predict_one({"x": row}), response))
        learners[0].learn_one({"x": row}, response)
    bets = -np.expm1(-(2.0 ** (np.arange(-26, 6) / 2)))
    exact = min(pb.bounds.betting(losses, np.log(32), 300, bet=bet) for bet in bets)
    betting, catoni = (own.certificate.risk_bound for own in learners)
    assert exact <= betting < exact + 0.01 < catoni - 0.01
    betting, catoni = (own.training_certificate for own in learners)
    assert betting.empirical_risk < betting.risk_bound < catoni.risk_bound - 0.01
