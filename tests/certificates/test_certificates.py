import dataclasses

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

import pacbayes_pymc as pb
from tests.helpers.certificates import without_kl
from tests.helpers.models import (
    QUICK,
    TINY,
    conjugate,
    curve_data,
    draws_of,
    linear_data,
    logistic,
    tolerate_warnings,
)

X, Y = linear_data(30, 2)


@tolerate_warnings
@pytest.mark.parametrize("repeats", [6, pytest.param(150, marks=pytest.mark.slow)])
def test_coin_flips_are_covered_and_only_thanks_to_the_kl(repeats):
    rng = np.random.default_rng(0)
    model = logistic(np.zeros((40, 40)), np.arange(40) % 2)
    certificates = [
        pb.fit(
            model,
            {"x": rng.normal(size=(40, 40)), "y": rng.integers(2, size=40)},
            learning_rate=2,
            **TINY | {"random_seed": seed},
        ).certificate
        for seed in range(repeats)
    ]
    assert np.mean([c.risk_bound < 0.5 for c in certificates]) <= 0.05
    assert np.mean([without_kl(c) < 0.5 for c in certificates]) > 0.9


@pytest.mark.parametrize("bound", ["kl", "mcallester", "pinsker", "catoni"])
def test_certificate_can_be_recomputed(bound):
    fit = pb.bma(conjugate(X, Y), bound=bound, reference="prior", delta=0.01, **QUICK)
    c, beta = fit.certificate, draws_of(fit.traces["model"], "beta")
    assert c.empirical_risk == pytest.approx(c.loss(beta @ X.T, Y[None]).mean())
    assert c.risk_bound == getattr(pb.bounds, bound)(c.empirical_risk, c.kl, 30, 0.01)
    with pytest.raises(dataclasses.FrozenInstanceError):
        c.risk_bound = 0


def test_a_betting_certificate_can_be_recomputed():
    x, y = linear_data(100, 2)
    fit = pb.bma(conjugate(x, y, spread=100), delta=0.01, **QUICK)
    c, rows = fit.certificate, fit._certification.certifier.candidates[0].rows
    losses = c.loss(draws_of(fit.traces["model"], "beta") @ x[rows].T, y[None, rows])
    assert (c.reference, c.n) == ("pilot", 70)
    assert c.empirical_risk == pytest.approx(losses.mean())
    best = min(pb.bounds.betting(losses, c.kl, 70, 0.01, bet) for bet in np.arange(0.01, 1, 0.01))
    assert best < c.risk_bound < pb.bounds.betting(losses, c.kl - np.log(0.15), 70, 0.01)
    plain = pb.bma(conjugate(x, y), reference="prior", **QUICK)
    c = plain.certificate
    losses = c.loss(draws_of(plain.traces["model"], "beta") @ x.T, y[None])
    assert c.risk_bound == pytest.approx(pb.bounds.betting(losses, c.kl, 100))


def test_automatic_scale_is_paid_for_even_when_reused():
    model = conjugate(X, Y, spread=100)
    for reference, least, most in (("prior", np.log(257), np.log(257)), ("pilot", 0.8, 3)):
        options = QUICK | {"reference": reference}
        auto = pb.bma(model, **options)
        typed = pb.bma(model, loss=pb.losses.ClippedSquared(auto.loss.scale), **options)
        assert 2 < auto.loss.scale < 4.5
        assert least - 1e-9 < auto.certificate.kl - typed.certificate.kl < most + 1e-9
        assert pb.bma(model, loss=auto.loss, **options).certificate.kl == auto.certificate.kl


def test_squared_loss_clips_each_draw_before_averaging():
    fit = pb.bma(conjugate(X, Y), loss=pb.losses.Squared(-9, 9), **QUICK)
    new = np.array([[60.0, 0.0]])
    draws = np.clip(draws_of(fit.traces["model"], "beta") @ new[0], -9, 9)
    assert fit.predict({"x": new})["mean"].item() == pytest.approx(draws.mean())


def centred(x, y):
    return (x - x.mean(axis=0)) @ pm.Normal("b", shape=2)


def centred_constants(x, y):
    return (pt.as_tensor(X) / pt.as_tensor(X).std(axis=0)) @ pm.Normal("b", shape=2)


def lagged(x, y):
    return pt.cumsum(x[:, 0]) * pm.Normal("b")


def reads_response(x, y):
    return y * pm.Normal("b")


def reads_plain_response(x, y):
    return pm.Normal("b") * Y


def prior_reads_response(x, y):
    return x[:, 0] * pm.Normal("b", y.mean(), 1)


def prior_reads_predictors(x, y):
    return x @ pm.Normal("b", 0, 1 / x.std(axis=0))


def one_variable_per_row(x, y):
    return pm.Normal("b", shape=30)


def indexed_variable_per_row(x, y):
    return pm.Normal("b", shape=30)[np.arange(30)]


def smoother(x, y):
    distances = (x[:, :1] - X[:, 0]) / pm.LogNormal("h", -3, 1)
    return pt.special.softmax(-(distances**2), axis=1) @ ((Y - Y.mean()) / 2)


def winsorised(x, y):
    return pt.minimum(x[:, 0], x[:, 0].mean() + 4 * x[:, 0].std()) * pm.Normal("b")


def counts_the_rows(x, y):
    return x[:, 0] * pm.Normal("b") * x.shape[0] / 30


@tolerate_warnings
@pytest.mark.parametrize(
    ("mean", "reason"),
    [
        (centred, "other rows"),
        (centred_constants, "other rows"),
        (lagged, "other rows"),
        (winsorised, "other rows"),
        (smoother, "copy of the training rows"),
        (counts_the_rows, "other rows"),
        (reads_response, "reads the response"),
        (reads_plain_response, "reads the response"),
        (prior_reads_response, "prior of 'b' reads the rows"),
        (prior_reads_predictors, "prior of 'b' reads the rows"),
        (one_variable_per_row, "row alone"),
        (indexed_variable_per_row, "one variable per row"),
    ],
)
def test_no_certificate_where_no_theorem_applies(mean, reason):
    with pm.Model() as model:
        y = pm.Data("y_data", Y)
        pm.Normal("y", mean(pm.Data("x", X), y), 1, observed=y)
    fit = pb.bma({"fine": conjugate(X, Y), "suspect": model}, **TINY)
    assert fit.certificate is None
    assert reason in " ".join(fit.summary().split())
    assert np.isfinite(fit.predict().to_numpy()).all()


@tolerate_warnings
@pytest.mark.parametrize("form", ["square", "transposed", "shape only"])
def test_innocent_models_keep_their_certificate(form):
    x, y = linear_data(8, 8)
    with pm.Model() as model:
        beta, held = pm.Normal("beta", np.zeros(8)), pm.Data("y_data", y)
        mu = {
            "square": x @ (beta * np.arange(1, 9)),
            "transposed": beta @ x.T,
            "shape only": pt.ones_like(held) * beta[0],
        }[form]
        pm.Normal("y", mu, 1, observed=held)
    assert pb.bma(model, **TINY).certificate is not None


def test_holdout_certificate_and_its_refusal(curves):
    _, data, fit = curves
    fresh = curve_data(400, seed=9)
    held = fit.certify(fresh)
    assert held.empirical_risk == pytest.approx(fit.risk(fresh))
    assert held.risk_bound < pb.bounds.holdout(fit.risk(fresh), 400)
    assert fit.certify(fresh, 0.001).risk_bound > held.risk_bound + 0.01
    strict = pb.bma(curves[0]["line"], delta=0.001, **QUICK)
    assert strict.certify(fresh) == strict.certify(fresh, 0.001)
    assert fit.risk(fresh) < held.risk_bound < fit.certificate.risk_bound
    for reused in (data, data[::-1].astype("float32"), pd.concat([fresh, data[:1]])):
        with pytest.raises(pb.PacBayesError, match="training rows"):
            fit.certify(reused)


def test_coarse_rows_may_repeat_by_chance():
    def sample(seed):
        rng = np.random.default_rng(seed)
        return pd.DataFrame({"x": rng.integers(3, size=200), "y": rng.integers(2, size=200)})

    fit = pb.bma(logistic(np.zeros((2, 1)), [0, 1]), sample(0), **QUICK)
    assert fit.certify(sample(1)).n == 200
    for reused in (sample(0), sample(0).sample(80, random_state=0)):
        with pytest.raises(pb.PacBayesError, match="training rows"):
            fit.certify(reused)


def test_later_changes_to_a_plain_array_do_not_reach_the_certificate():
    x = X.copy()
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Normal("beta", shape=2), 1, observed=Y)
    expected, fit = pb.bma(model, **QUICK).certificate, pb.bma(model, **QUICK)
    x *= 0
    assert fit.certificate == expected


def test_scores_are_not_taken_for_probabilities():
    with logistic(X, Y > 0) as model:
        pm.Deterministic("score", model["x"] @ model["beta"])
    with pytest.raises(pb.PacBayesError, match="must hold probabilities"):
        pb.bma(pb.ModelClass(model, prediction="score"))


def test_a_few_duplicate_records_do_not_hide_a_leak(curves):
    data = pd.concat([curve_data(195), curve_data(195)[:5]], ignore_index=True)
    fit, fresh = pb.bma(curves[0]["line"], data, **QUICK), curve_data(170, seed=3)
    for leaked in (30, 3):
        with pytest.raises(pb.PacBayesError, match=f"{leaked} of these rows are training rows"):
            fit.certify(pd.concat([fresh, data[50 : 50 + leaked]], ignore_index=True))
