"""Stacking weights: when they are taken, and that all else holds under them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import pacbayes_pymc as pb
from pacbayes_pymc.averaging.stacking import stacking_weights
from pacbayes_pymc.core.draws import KnownPosterior
from pacbayes_pymc.tuning.weighting import has_noisy_evidence
from tests.helpers.models import DEFAULT, QUICK, tolerate_warnings

slow = pytest.mark.slow
HALVES = {"left": "y ~ a", "right": "y ~ b"}


def rows(size, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(size, 2)), columns=["a", "b"])
    return table.assign(y=1.2 * table.a + table.b + rng.normal(0, 0.5, size))


TRAIN = rows(300)
FRESH = rows(4000, 1)


def error(fit):
    return np.mean((fit.predict(FRESH, None)["mean"] - FRESH.y) ** 2)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(2, 4))
def test_the_weights_maximise_the_log_score(seed, classes):
    scores = np.random.default_rng(seed).normal(size=(classes, 30))

    def loss(weights):
        return -special.logsumexp(scores, 0, weights[:, None]).mean()

    best = optimize.minimize(lambda x: loss(special.softmax(x)), np.zeros(classes))
    assert loss(stacking_weights(scores, np.ones(classes))) < best.fun + 1e-4


def test_auto_stacks_classes_that_each_hold_a_part(tmp_path):
    fit = pb.fit(HALVES, TRAIN, **DEFAULT)
    classical = pb.bma(HALVES, TRAIN, **DEFAULT)
    assert (fit.weighting, classical.weighting) == ("stacking", "evidence")
    assert error(fit) < 0.85 * error(classical)
    assert fit.risk(FRESH) < fit.certificate.risk_bound
    assert fit.certificate.kl < classical.certificate.kl + 3
    assert fit.inclusion["a"] == pytest.approx(fit.weights["left"], abs=1e-6)
    assert fit.path["empirical_risk"].notna().all()
    fit.save(tmp_path / "fit.nc")
    again = pb.load(tmp_path / "fit.nc", HALVES)
    assert (again.weighting, str(again), error(again)) == ("stacking", str(fit), error(fit))


def test_evidence_stays_where_one_class_is_right_or_it_is_asked_for():
    assert pb.fit(HALVES | {"both": "y ~ a + b"}, TRAIN, **QUICK).weighting == "evidence"
    assert pb.fit(HALVES, TRAIN, learning_rate=1, **QUICK).weighting == "evidence"
    assert pb.fit(HALVES, TRAIN, weighting="evidence", **QUICK).weighting == "evidence"
    with pytest.raises(pb.PacBayesError, match="weighting must be"):
        pb.fit(HALVES, TRAIN, weighting="loo")
    with pytest.raises(pb.PacBayesError, match="weighs its classes by evidence"):
        pb.SequentialDesign(HALVES, TRAIN[["a", "b"]], weighting="stacking")


def test_twins_share_their_weight_and_a_class_without_prior_weight_gets_none():
    single = pb.bma(HALVES, TRAIN, weighting="stacking", **DEFAULT).weights
    classes = HALVES | {"twin": "y ~ I(-3 * a)", "barred": "y ~ a + b"}
    fit = pb.bma(classes, TRAIN, weighting="stacking", class_weights=[1, 1, 1, 0], **DEFAULT)
    expected = [single["left"] / 2, single["right"], single["left"] / 2, 0]
    np.testing.assert_allclose(fit.weights, expected, atol=0.01)


def test_noisy_evidence_matters_only_among_rivals():
    average = pb.bma(HALVES, TRAIN, **QUICK)._average

    def with_errors(gap, error):
        draws = average.posteriors["left"].draws
        found = {"left": KnownPosterior(0, draws), "right": KnownPosterior(-gap, draws, error)}
        return replace(average, posteriors=found)

    found = [has_noisy_evidence(with_errors(*own)) for own in [(3, 2), (50, 2), (3, 0.1)]]
    assert found == [True, False, False]


@slow
def test_the_stacks_loo_is_that_of_new_rows():
    gaps = []
    for seed in range(30):
        fit = pb.bma(HALVES, rows(40, seed), weighting="stacking", **QUICK)
        average = fit._average
        fresh = average.log_densities(average.ensemble.read(FRESH[:1000], response=True))
        gaps.append(fit._diagnosis.loo.elpd / 40 - fresh.mean())
    assert abs(np.mean(gaps)) < 2.5 * np.std(gaps) / np.sqrt(30) + 0.01


@slow
@tolerate_warnings
def test_the_bound_holds_for_stacked_noise_and_fails_if_the_weights_come_free():
    """Each class guesses by one column of coin flips, and stacking picks the luckiest."""
    classes = {f"x{k}": pb.Subsets(f"y ~ x{k}", family="binomial") for k in range(12)}
    held = []
    twin_held = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(rng.normal(size=(30, 12)), columns=list(classes))
        table["y"] = rng.permutation(30) % 2
        options = {"reference": "prior", "delta": 0.5, "draws": 100, "random_seed": seed}
        found = pb.bma(classes, table, weighting="stacking", **QUICK | options).certificate
        held.append(found.risk_bound >= 0.5)
        twin_held.append(found.empirical_risk >= 0.5)
    assert all(held)
    assert np.mean(twin_held) < 0.5


@slow
@tolerate_warnings
def test_stacking_serves_losses_estimators_and_learned_priors():
    spoiled = TRAIN.assign(y=TRAIN.y + 500 * (TRAIN.index % 30 == 0))
    robust = pb.rbm(HALVES, spoiled, weighting="stacking", **QUICK)
    assert robust.weights["left"] == pytest.approx(1.2**2 / (1 + 1.2**2), abs=0.1)
    assert robust.risk(FRESH) < robust.certificate.risk_bound
    on_b = make_pipeline(make_column_transformer(("passthrough", [1])), Ridge())
    ridge = pb.Estimator(on_b, {"ridge__alpha": [0.1, 1.0]}, target="y")
    mixed = pb.fit({"left": "y ~ a", "right": ridge}, TRAIN, **QUICK)
    prior = pb.learn_prior(HALVES, {k: rows(60, 5 + k) for k in range(3)}, random_seed=0)
    learned = pb.fit(HALVES, TRAIN, prior=prior, weighting="stacking", **QUICK)
    assert learned.component_weights.sum() == pytest.approx(1)
    for fit in (mixed, learned):
        assert fit.weighting == "stacking"
        assert 0.2 < fit.weights["right"] < 0.6
        assert fit.risk(FRESH) < fit.certificate.risk_bound


@slow
def test_a_class_that_knows_each_row_by_heart_is_not_stacked():
    y = np.random.default_rng(0).normal(size=40)
    with pm.Model() as plain:
        pm.Normal("y", pm.Normal("a"), 1, observed=y)
    with pm.Model() as by_heart:
        pm.Normal("y", pm.Normal("a", 0, 3, shape=40), 0.3, observed=y)
    classes = {"plain": plain, "by heart": by_heart}
    assert pb.fit(classes, **QUICK).weights["plain"] > 0.99
    with pytest.raises(pb.PacBayesError, match="would flatter class 'by heart'"):
        pb.bma(classes, weighting="stacking", **QUICK)
