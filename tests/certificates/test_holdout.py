"""Hold-out certificates of each prediction, and the comparison with guessing."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import pacbayes_pymc as pb
from tests.helpers.certificates import BLANK, said
from tests.helpers.formulas import table
from tests.helpers.models import QUICK, curve_data, tolerate_warnings

pytestmark = tolerate_warnings


def labelled(n, seed):
    return table(n, 2, seed).assign(y=lambda rows: 1 * (rows["y"] > 1))


@pytest.mark.parametrize("predictor", ["mean", "median"])
def test_a_number_is_certified_as_predict_returns_it(curves, predictor):
    fit, fresh = curves[2], curve_data(400, seed=9)
    c = fit.certify(fresh, predictor=predictor)
    assert c.empirical_risk == pytest.approx(
        fit.loss(fit.predict(fresh)[predictor], fresh["y"]).mean()
    )
    assert c.empirical_risk < c.risk_bound < pb.bounds.holdout(c.empirical_risk, 400) - 0.005


def test_the_vote_gets_the_exact_binomial_bound_whatever_the_loss():
    subsets, fresh = pb.Subsets("y ~ .", family="binomial"), labelled(200, 1)
    fit = pb.bma(subsets, labelled(60, 0), loss=pb.losses.Brier(), **QUICK)
    errors = int((fit.predict(fresh)["label"] != fresh["y"]).sum())
    exact = stats.binomtest(errors, 200, alternative="less").proportion_ci(0.95).high
    c = fit.certify(fresh, predictor="label")
    assert c.risk_bound == pytest.approx(exact)
    assert c.baseline == pytest.approx(min(fresh["y"].mean(), 1 - fresh["y"].mean()))
    brier = np.square(fit.predict(fresh)["p(1)"] - fresh["y"]).mean()
    assert fit.certify(fresh, predictor="mean").empirical_risk == pytest.approx(brier)
    with pytest.raises(pb.PacBayesError, match="holds labels"):
        fit.certify(fresh, predictor="median")


@pytest.mark.parametrize(("predictor", "message"), [("label", "holds numbers"), ("mode", "one of")])
def test_predictors_that_a_number_lacks(curves, predictor, message):
    with pytest.raises(pb.PacBayesError, match=message):
        curves[2].certify(curve_data(9, seed=9), predictor=predictor)


def test_the_baseline_is_the_best_constant(curves):
    fit, fresh = curves[2], curve_data(300, seed=9)
    fresh.loc[fresh.sample(121, random_state=0).index, "y"] += 30
    constants = np.linspace(-5, 40, 9001)[:, None]
    best = fit.loss(constants, fresh["y"].to_numpy()[None]).mean(axis=1).min()
    assert fit.certify(fresh).baseline == pytest.approx(best, abs=1e-4)


def test_the_text_says_whether_it_beats_guessing_and_what_would_help():
    beats = replace(BLANK, baseline=0.45)
    assert beats.informative
    assert "so this beats guessing" in said(beats)
    assert "(`label`) has an error rate of at most 0.4;" in said(beats)
    assert "(`label`)" not in said(replace(BLANK, baseline=0.3))
    few_rows = replace(BLANK, baseline=0.15)
    assert few_rows.informative is False
    assert "times as many rows would show it" in said(few_rows)
    assert "needs a better model" in said(replace(BLANK, baseline=0.101))
    assert "at most 1" not in said(replace(BLANK, risk_bound=0.6))
    assert BLANK.informative is None


def test_noise_never_beats_guessing():
    data = table(300, 3).assign(y=np.random.default_rng(9).normal(size=300))
    certificate = pb.fit("y ~ .", data, **QUICK).certificate
    assert not certificate.informative
    assert "needs a better model" in said(certificate)


def test_oversampling_does_not_make_guessing_look_worse():
    def oversampled(seed):
        rows = table(500, 3, seed).assign(y=lambda rows: 1 * (rows["y"] > 4))
        return rows.loc[rows.index.repeat(1 + 9 * rows["y"])].reset_index(drop=True)

    fit = pb.bma(pb.Subsets("y ~ .", family="binomial"), oversampled(0), **QUICK)
    assert oversampled(0)["y"].mean() > 0.2
    for certificate in (fit.certificate, fit.certify(oversampled(1), predictor="label")):
        assert certificate.baseline < 0.08
        assert not certificate.informative
