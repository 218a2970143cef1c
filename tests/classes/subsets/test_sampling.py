"""The families and losses that have no closed form."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pacbayes_pymc as pb
from pacbayes_pymc.classes.subsets.solvers import importance
from tests.helpers.formulas import table, with_factor
from tests.helpers.models import (
    DEFAULT,
    QUICK,
    draws_of,
    polynomial,
    strong_signal,
    tolerate_warnings,
)


def response_for(family, data):
    y = {"gaussian": data["y"], "binomial": data["y"] > 1, "poisson": np.exp(data["y"] / 2).round()}
    return data.assign(y=y[family])


@tolerate_warnings
@pytest.mark.parametrize(
    ("family", "kind", "formula", "options"),
    [
        ("binomial", "independent", "y ~ x0 + x1", {}),
        ("poisson", "independent", "y ~ x1 * g", {}),
        ("binomial", "g", "y ~ x0 + x1 + g", {"candidates": "nested"}),
        ("gaussian", "hyper-g", "y ~ x0 + x1", {"always": "x0"}),
    ],
)
@pytest.mark.slow
def test_against_the_same_class_in_pymc(family, kind, formula, options):
    data = response_for(family, with_factor(45))
    subsets = pb.Subsets(formula, family=family, coefficient_prior=kind, **options)
    ours, theirs = pb.bma(subsets, data, **DEFAULT), pb.bma(subsets.to_pymc(data), **DEFAULT)
    trace = theirs.traces["model"]
    np.testing.assert_allclose(ours.inclusion, draws_of(trace, "included").mean(axis=0), atol=0.05)
    np.testing.assert_allclose(
        ours.coefficients["mean"][1:], draws_of(trace, "beta").mean(axis=0), atol=0.06
    )
    assert ours.log_normalizer["model"] == pytest.approx(theirs.log_normalizer["model"], abs=0.15)
    assert ours.traces["model"].posterior.sizes["draw"] == 1000
    assert theirs.certificate is None
    assert "these same rows" in " ".join(theirs.summary().split())


@tolerate_warnings
@pytest.mark.slow
def test_generated_model_is_certified_on_other_rows_only():
    model = pb.Subsets("y ~ x0").to_pymc(table(seed=1))
    assert pb.bma(model, table(seed=2), **QUICK).certificate is not None
    assert pb.bma(model, table(seed=1).round({"x0": 1}), **QUICK).certificate is None
    assert pb.bma(pm.do(model, {"level": 0.0}), **QUICK).certificate is None
    for copy in (pb.temper(model, 0.5), model.copy()):
        trace = pb.bma(model, **QUICK).traces["model"]
        assert pb.certify(trace, copy, **QUICK).certificate is None
    with pytest.raises(pb.PacBayesError, match="training rows"):
        pb.bma(model, table(seed=2), **QUICK).certify(table(seed=1))


@pytest.mark.parametrize(
    ("family", "loss"),
    [
        ("gaussian", pb.losses.ClippedSquared(3)),
        ("gaussian", pb.losses.ClippedAbsolute(3)),
        ("gaussian", pb.losses.Squared(-6, 8)),
        ("gaussian", pb.losses.Custom(lambda p, y: np.minimum(abs(p - y) * (1 + (p > y)), 4), 4)),
        ("poisson", pb.losses.ClippedSquared(3)),
        ("binomial", pb.losses.ZeroOne()),
        ("binomial", pb.losses.Brier()),
        ("binomial", pb.losses.Hinge()),
        ("binomial", pb.losses.BoundedLog()),
    ],
    ids=str,
)
@pytest.mark.slow
def test_every_loss_against_plain_draws_from_the_prior(family, loss):
    data, rng = response_for(family, table(20, 2)), np.random.default_rng(0)
    x, y = stats.zscore(data[["x0", "x1"]].to_numpy()), data["y"].to_numpy(float)
    unit, total = (y.std() if family == "gaussian" else 1), y.sum() + 0.5
    centre = {
        "gaussian": y.mean(),
        "binomial": special.logit(total / 21),
        "poisson": np.log(total / 20),
    }
    included = rng.random((300_000, 2)) < rng.random((300_000, 1))
    tau = np.minimum(np.abs(0.5 * rng.standard_cauchy((300_000, 1))), 20)
    linear = (included * tau * rng.normal(size=included.shape)) @ x.T + 2.5 * rng.normal(
        size=tau.shape
    )
    mean = {"gaussian": np.asarray, "binomial": special.expit, "poisson": np.exp}[family]
    energy = 0.8 * loss(mean(np.minimum(centre[family] + unit * linear, 99)), y[None]).sum(axis=1)
    subsets = pb.Subsets("y ~ .", family=family)
    fit = pb.fit(subsets, data, temper="loss", loss=loss, learning_rate=0.8, **DEFAULT)
    weights = special.softmax(-energy)
    np.testing.assert_allclose(fit.inclusion, weights @ included, atol=0.04)
    assert fit.risk() == pytest.approx(weights @ energy / 16, abs=0.015)
    assert fit.log_normalizer["model"] == pytest.approx(np.log(np.exp(-energy).mean()), abs=0.25)


def test_an_error_in_a_custom_loss_reaches_the_user():
    loss = pb.losses.Custom(lambda p, y: abs(p - y), 3)
    with pytest.raises(pb.PacBayesError, match="outside its stated range"):
        pb.rbm("y ~ .", table(), loss=loss, **QUICK)


def test_rbm_finds_the_terms_despite_outliers():
    data = table(100, 6, noise=0.5)
    data.loc[:9, "y"] += 40 * data.loc[:9, "x5"]
    robust, plain = (m("y ~ .", data, **QUICK).coefficients["mean"] for m in (pb.rbm, pb.bma))
    np.testing.assert_allclose(robust, [1, 1, 0.4, 0, 0, 0, 0], atol=0.17)
    assert plain["x5"] > 1


def test_automatic_rate_falls_when_half_of_the_rows_are_too_easy():
    data = table(100, 50, noise=2).sub({"y": 1} | {f"x{j}": 0 for j in range(50)})
    data.iloc[50:] = 0.0
    nested = pb.Subsets("y ~ .", candidates="nested")
    fit = pb.fit(nested, data, **QUICK)
    with pytest.warns(pb.PacBayesWarning, match="fit is exact"):
        plain = pb.bma(nested, data, **QUICK)
    assert fit.learning_rate < 1
    assert fit.inclusion.sum() < 10 < 40 < plain.inclusion.sum()


@pytest.mark.slow
def test_subsets_beside_a_pymc_class_share_the_certified_rows():
    data = table(80, 3).assign(x=lambda d: d["x0"])
    classes = {"terms": "y ~ x0 + x1 + x2", "other": "y ~ x0 + I(x1**2)", "line": polynomial(data)}
    fit = pb.fit(classes, data, weighting="evidence", **QUICK)
    assert [basis.rows.sum() for basis in fit._certification.certifier.candidates] == [56, 72]
    np.testing.assert_allclose(fit.weights, special.softmax(fit.log_normalizer))
    alone = {name: pb.bma(classes[name], data, **QUICK) for name in classes}
    pooled = sum(fit.weights[name] * own.predict(data)["mean"] for name, own in alone.items())
    np.testing.assert_allclose(fit.predict(data)["mean"], pooled, atol=0.03)
    share = fit.weights["terms"] / (1 - fit.weights["line"])
    assert fit.inclusion["x1"] == pytest.approx(share * alone["terms"].inclusion["x1"])
    assert fit.top_models(99)["probability"].sum() == pytest.approx(1)
    assert fit.top_models(99)["model"].is_unique
    assert (
        len(pb.joint_model({"terms": classes["terms"], "line": classes["line"]}, data).potentials)
        == 1
    )


@pytest.mark.parametrize("noise", [1e-6, 0])
@pytest.mark.slow
def test_a_loss_that_is_far_narrower_than_the_responses_spread(noise):
    x, y = strong_signal(100, 6, noise)
    rows = pd.DataFrame(x).add_prefix("x").assign(y=y)
    with pytest.warns(pb.PacBayesWarning, match="fit is exact"):
        fit = pb.rbm("y ~ .", rows, **DEFAULT)
    np.testing.assert_allclose(fit.predict(rows, None)["mean"], y, atol=1e-4)
    assert not fit.certificate.vacuous


@pytest.mark.parametrize("n", [12, 20, 30])
@pytest.mark.slow
def test_few_precise_rows_get_a_rate_at_which_the_draws_fit(n):
    x, y = strong_signal(n, 6, 0.01)
    rows = pd.DataFrame(x).add_prefix("x").assign(y=y)
    np.testing.assert_allclose(pb.rbm("y ~ .", rows, **DEFAULT).predict(rows)["mean"], y, atol=0.1)


def test_batches_of_importance_draws_give_unbiased_masses():
    def weigh(size, rng):
        values = rng.normal(size=size)
        return 1.5 * values, np.zeros((size, 0)), np.zeros(size, int), values[:, None]

    rng = np.random.default_rng(0)
    found = [importance.estimate(weigh, 2, 3, rng) for _ in range(3000)]
    masses = [np.exp(own.log_normalizer - 1.5 * own.state[2][0]) for own in found]
    small = np.array([-1 < own.state[2][0] < 0 for own in found])
    assert np.mean(masses * small) == pytest.approx(special.ndtr(0) - special.ndtr(-1), abs=0.06)
