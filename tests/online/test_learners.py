import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import optimize, special

import pacbayes_pymc as pb
from pacbayes_pymc.online.particles import filtering
from tests.helpers.models import (
    Exact,
    conjugate,
    draws_of,
    linear_data,
    log_normalizer_of_unknown_noise,
    logistic,
    strong_signal,
    unknown_noise,
)

X, Y = linear_data(400, 2)
MODEL, LOSS = conjugate(X[:3], Y[:3], 2), pb.losses.ClippedSquared(3)
FRAME = pd.DataFrame(X, columns=["a", "b"])
CLASS = pb.ModelClass(MODEL, inputs={"x": ["a", "b"]})

LEARNERS = {
    "gibbs": lambda: pb.OnlineGibbs(CLASS, particles=200, burn_in=20, random_seed=0),
    "forgetful": lambda: pb.OnlineGibbs(
        {"one": CLASS, "two": CLASS},
        temper="loss",
        forgetting=0.02,
        particles=200,
        burn_in=20,
        random_seed=0,
    ),
    "pointwise": lambda: pb.OnlineDisintegrated(loss=LOSS, random_seed=0),
    "renyi": lambda: pb.OnlineDisintegrated(CLASS, loss=LOSS, objective="renyi", random_seed=0),
    "descent": lambda: pb.OnlineGradientDescent(
        loss=pb.losses.ClippedAbsolute(), radius=5, burn_in=20
    ),
}


def test_oracle_without_renewals(monkeypatch):
    monkeypatch.setattr(filtering, "KEPT", 0)
    learner = pb.OnlineGibbs(MODEL, temper="loss", loss=LOSS, learning_rate=0.7, random_seed=0)
    beta = draws_of(learner.idata, "beta")
    learner.learn_many({"x": X[:90]}, Y[:90])
    expected = (
        -special.logsumexp(-0.7 * LOSS(beta @ X[:90].T, Y[None, :90]).sum(axis=1), b=1 / 1000) / 0.7
    )
    c = learner.training_certificate
    assert c.n * c.empirical_risk + c.kl / 0.7 == pytest.approx(expected)


@pytest.mark.parametrize(("n", "d", "rate"), [(100, 2, 0.5), (20_000, 5, 1)])
def test_gibbs_update_against_the_closed_form(n, d, rate):
    x, y = linear_data(n, d)
    classes = {"narrow": conjugate(x[:3], y[:3]), "wide": conjugate(x[:3], y[:3], 1.5)}
    learner = pb.OnlineGibbs(classes, learning_rate=rate, loss=LOSS, random_seed=0)
    learner.learn_many({"x": x}, y)
    exact = [Exact(x, y, rate, covariance=v) for v in (1, 2.25)]
    beta, spread = draws_of(learner.traces["narrow"], "beta"), np.sqrt(np.diag(exact[0].covariance))
    assert (np.abs(beta.mean(axis=0) - exact[0].mean) < 0.5 * spread).all()
    np.testing.assert_allclose(beta.std(axis=0), spread, rtol=0.2)
    np.testing.assert_allclose(
        learner.weights, special.softmax([e.log_normalizer for e in exact]), atol=0.12
    )
    assert len(learner.history) <= 513
    assert learner.history.index[-1] == n


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.slow
def test_one_by_one_at_once_and_resumed_agree(name, tmp_path):
    single, batch, stopped, made = (*(LEARNERS[name]() for _ in range(3)), [])
    for row, y in zip(FRAME[:260].to_dict("records"), Y, strict=False):
        made.append(single.predict_one(row))
        single.learn_one(row, y)
    batch.learn_many(FRAME[:260], Y[:260])
    classes = {"gibbs": CLASS, "forgetful": {"one": CLASS, "two": CLASS}, "renyi": CLASS}.get(name)
    for part in (slice(10), slice(10, 230), slice(230, 260)):
        stopped.learn_many(FRAME[part], Y[part])
        stopped.save(tmp_path / "learner.nc")
        stopped = type(stopped).load(tmp_path / "learner.nc", classes)
    for other in (batch, stopped):
        pd.testing.assert_frame_equal(other.history, single.history, rtol=1e-6)
    c = single.certificate
    assert c.empirical_risk == pytest.approx(c.loss(made, Y[:260])[-c.n :].mean())
    assert c.n == (260 if name in ("pointwise", "renyi") else 240)
    assert c.risk_bound < 0.5
    assert "all times" in " ".join(repr(single).split())
    np.testing.assert_array_equal(
        pb.plot_stream(single).lines[1].get_ydata(), single.history["bound"]
    )
    plt.close("all")


@pytest.mark.parametrize("name", LEARNERS)
def test_a_bad_row_changes_nothing(name):
    learner, twin = LEARNERS[name](), LEARNERS[name]()
    for own in (learner, twin):
        own.learn_many(FRAME[:30], Y[:30])
    good = {"a": 1.0, "b": 2.0}
    for x, y in [
        ({"a": 1.0}, 1),
        (good | {"b": np.nan}, 1),
        (good | {"b": "2,5"}, 1),
        (good, None),
        (good, "1"),
        ([1, 2], 1),
    ]:
        with pytest.raises(pb.PacBayesError):
            learner.learn_one(x, y)
    with pytest.raises(pb.PacBayesError):
        learner.learn_many(FRAME[:9], np.r_[Y[:8], np.inf])
    for own in (learner, twin):
        own.learn_many(FRAME[30:60], Y[30:60])
    assert learner.certificate == twin.certificate


def test_an_impossible_row_half_way_changes_nothing():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=[1, 2])
    learner = pb.OnlineGibbs(model, random_seed=0)
    with pytest.raises(pb.PacBayesError, match="Row 3"):
        learner.learn_many({"none": np.zeros(4)}, [1, 2, -1, 3])
    assert learner.rows_seen == 0
    learner.learn_one({}, 8)
    assert learner.predict_one({}) == pytest.approx(5, rel=0.05)


@pytest.mark.slow
def test_forgetting_follows_parameters_and_classes():
    x, noise = linear_data(1200, 2)[0], np.random.default_rng(1).normal(size=1200)
    y = np.where(np.arange(1200) < 800, 2 * x[:, 0], -2 * x[:, 1]) + noise
    classes = {c: pb.ModelClass(conjugate(X[:3, :1], Y[:3], 2), inputs={"x": [c]}) for c in "ab"}
    forgetful, stubborn = (pb.OnlineGibbs(classes, forgetting=f, random_seed=0) for f in (0.02, 0))
    for learner in (forgetful, stubborn):
        learner.learn_many(pd.DataFrame(x, columns=["a", "b"]), y)
    assert forgetful.weights["b"] > 0.99 > 0.01 > stubborn.weights["b"]
    assert forgetful.predict_one({"a": 0, "b": 1}) == pytest.approx(-2, abs=0.3)
    assert float(forgetful.idata.posterior["model_class"].mean()) > 0.98


@pytest.mark.slow
def test_starts_from_a_learned_prior(tmp_path):
    prior = pb.MixturePrior.from_traces(
        pb.bma(conjugate(X[200:], Y[200:], 2), draws=200, random_seed=0, progressbar=False), MODEL
    )
    informed, plain = (
        pb.OnlineGibbs(MODEL, prior=p, loss=LOSS, random_seed=0) for p in (prior, None)
    )
    row, truth = {"x": [3.0, -3.0]}, Exact(X, Y).mean @ [3, -3]
    assert abs(informed.predict_one(row) - truth) < 0.4 * abs(plain.predict_one(row) - truth)
    informed.learn_many({"x": X[:20]}, Y[:20])
    informed.save(tmp_path / "learner.nc")
    assert pb.OnlineGibbs.load(tmp_path / "learner.nc", MODEL).predict_one(
        row
    ) == informed.predict_one(row)


def test_named_labels():
    words = np.where(Y > 0, "up", "down")
    options = {"labels": np.unique(words), "loss": pb.losses.ZeroOne()}
    learners = [
        pb.OnlineGibbs(
            pb.ModelClass(logistic(X[:2], [0, 1]), inputs={"x": ["a", "b"]}),
            random_seed=0,
            **options,
        )
    ]
    for learner in [
        *learners,
        pb.OnlineGradientDescent(**options),
        pb.OnlineDisintegrated(random_seed=0, **options),
    ]:
        learner.learn_many(FRAME, words)
        row = dict(zip("ab", 9 * Exact(X, Y).mean, strict=True))
        assert learner.predict_one(row) == "up"
        assert learner.predict_proba_one(row)["up"] > 0.8
        with pytest.raises(pb.PacBayesError, match="'level'"):
            learner.learn_one(row, "level")


def test_descent_and_its_regret_by_hand():
    loss, design, w, total = (
        pb.losses.Squared(-20, 20),
        np.column_stack([np.ones(400), X]),
        np.zeros(3),
        0,
    )
    for row, y in zip(design, Y, strict=True):
        total += loss(row @ w, y)
        w -= 0.02 * (row @ w - y) * row
        w *= min(1, 0.5 / np.linalg.norm(w))
    confined, free = (pb.OnlineGradientDescent(loss=loss, step=0.02, radius=r) for r in (0.5, None))
    confined.learn_many(X, Y)
    np.testing.assert_allclose(confined.coefficients, w)
    assert confined.regret(X, Y)["loss"] == pytest.approx(total)
    regret = free.regret(X, Y)
    assert regret["loss"] - regret["static"] == pytest.approx(
        np.linalg.lstsq(design, Y)[1][0] / 1600
    )
    assert regret["dynamic"] == regret["loss"]
    regret = pb.OnlineGibbs(MODEL, loss=loss, random_seed=0).regret({"x": X}, Y)
    assert regret["loss"] - regret["static"] == pytest.approx(
        np.linalg.lstsq(X, Y)[1][0] / 1600, rel=1e-4
    )
    assert 0 < regret["static"] < regret["dynamic"]


@pytest.mark.parametrize(
    ("loss", "surrogate"),
    [
        (LOSS, lambda s: (s - 1) ** 2 / 2),
        (pb.losses.ClippedAbsolute(1), lambda s: abs(s - 1)),
        (pb.losses.Hinge(), lambda s: max(0, 1 - s)),
        (pb.losses.Brier(), lambda s: np.logaddexp(0, -s)),
    ],
)
@pytest.mark.parametrize("objective", ["pointwise", "renyi"])
def test_printed_update_minimises_the_printed_objective(loss, surrogate, objective):
    learner = pb.OnlineDisintegrated(
        loss=loss, objective=objective, sigma=0.2, learning_rate=2, order="printed", random_seed=0
    )
    learner.learn_one({"a": 2.0}, 1)
    noise = learner._progress.state["h"] - learner.coefficients.to_numpy()

    def printed(w):
        moved = (w + noise) @ (w + noise) - noise @ noise if objective == "pointwise" else w @ w
        return surrogate((w + noise) @ [1, 2]) + moved / (2 * 0.04 * 2)

    best = optimize.minimize(
        printed, np.zeros(2), method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-12}
    )
    np.testing.assert_allclose(learner.coefficients, best.x, atol=1e-5)
    assert learner.training_certificate is None


def test_refusals():
    with pm.Model() as peeking:
        y = pm.Data("y_data", Y)
        pm.Normal("y", pm.Normal("a") * y, 1, observed=y)
    for action, message in [
        (lambda: pb.OnlineGibbs(peeking), "reads the response"),
        (lambda: pb.OnlineDisintegrated("y ~ x", loss=LOSS), "takes a PyMC model"),
        (lambda: pb.OnlineGibbs(MODEL, forgetting=1), "forgetting"),
        (lambda: pb.OnlineGibbs(MODEL, learning_rate="bound"), "learning_rate"),
        (lambda: pb.OnlineDisintegrated(loss=LOSS, sigma=0), "sigma"),
        (lambda: pb.OnlineGradientDescent(loss=pb.losses.Custom(np.subtract, 1)), "no gradient"),
    ]:
        with pytest.raises(pb.PacBayesError, match=message):
            action()


def test_an_absurd_response_does_not_falsify_the_ledger():
    learner = pb.OnlineGibbs(MODEL, loss=LOSS, particles=100, random_seed=0)
    learner.learn_many({"x": X[:300]}, Y[:300])
    learner.learn_one({"x": [1.0, 1.0]}, 1e20)
    before, made = learner.certificate.empirical_risk * 301, []
    for row, y in zip(X[300:], Y[300:], strict=True):
        made.append(learner.predict_one({"x": row}))
        learner.learn_one({"x": row}, y)
    assert learner.certificate.empirical_risk * 401 - before == pytest.approx(
        LOSS(made, Y[300:]).sum()
    )
    assert learner.training_certificate.empirical_risk < 0.3


@pytest.mark.slow
def test_class_weights_survive_a_sudden_collapse_of_the_posterior():
    x, y = strong_signal(30, 4, 1e-3)
    frame = pd.DataFrame(x, columns=list("abcd"))
    classes = {
        d: pb.ModelClass(unknown_noise(x[:3, : len(d)], y[:3]), inputs={"x": list(d)})
        for d in ("abc", "abcd")
    }
    learner = pb.OnlineGibbs(classes, loss=LOSS, random_seed=0)
    learner.learn_many(frame, y)
    exact = log_normalizer_of_unknown_noise(x[:, :3], y) - log_normalizer_of_unknown_noise(x, y)
    assert np.log(learner.weights["abc"] / learner.weights["abcd"]) == pytest.approx(exact, abs=0.6)
