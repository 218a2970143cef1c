"""Formulas of log(y) or sqrt(y), beside classes of y."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, stats

import pacbayes_pymc as pb
from pacbayes_pymc.classes.subsets.families import Cases
from pacbayes_pymc.classes.subsets.families.transformed import undoing
from tests.helpers.models import DEFAULT, QUICK, tolerate_warnings

pytestmark = tolerate_warnings
SLOPES = {
    "log(y)": lambda y: 1 / y,
    "np.log10(y)": lambda y: 1 / (y * np.log(10)),
    "log1p(y)": lambda y: 1 / (1 + y),
    "log(y + 2.5)": lambda y: 1 / (2.5 + y),
    "sqrt(y)": lambda y: 0.5 / np.sqrt(y),
}
BOTH = {"plain": "y ~ x", "logs": "log(y) ~ x"}


def amounts(n, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    return pd.DataFrame({"x": x, "y": np.exp(1 + 0.5 * x + 0.6 * rng.normal(size=n))})


@pytest.mark.parametrize("rate", [1, 0.4])
@pytest.mark.parametrize("left", SLOPES)
def test_the_evidence_has_the_jacobian(left, rate):
    data, options = amounts(60), {"learning_rate": rate, **QUICK}
    alone = pb.fit(f"{left} ~ x", data, **options)
    both = pb.fit({"plain": "y ~ x", "other": f"{left} ~ x"}, data, **options)
    jacobian = rate * np.log(SLOPES[left](data["y"])).sum()
    assert both.log_normalizer["other"] == pytest.approx(alone.log_normalizer.item() + jacobian)


@pytest.mark.parametrize("left", SLOPES)
def test_density_mean_and_draws_are_of_one_distribution(left):
    family, linear, noise = undoing(left)[1], np.full((1, 1), 0.7), np.full((1, 1), 0.45)
    low = family.limits(Cases(None))[0]

    def density(y):
        return np.exp(family.log_likelihood(linear, Cases(np.array([y])), noise)).item()

    mean = family.expected(linear, Cases(None), noise).item()
    above = integrate.quad(lambda y: (y - low) * density(y), low, np.inf)[0]
    assert mean == pytest.approx(low + above, rel=1e-6)
    drawn = family.simulate(np.full((10**5, 1), 0.7), Cases(None), noise, np.random.default_rng(0))
    assert drawn.mean() == pytest.approx(mean, abs=4 * stats.sem(drawn[:, 0]))
    assert density(low - 1) == 0


def test_predictions_are_in_the_responses_units_and_survive_a_file(tmp_path):
    data, new = amounts(1500), pd.DataFrame({"x": [-1.0, 1.0]})
    fit = pb.fit(BOTH, data, **DEFAULT)
    assert fit.weights["logs"] > 0.95
    truth, found = stats.lognorm(0.6, scale=np.exp(1 + 0.5 * new["x"])), fit.predict(new)
    expected = np.column_stack([truth.mean(), *truth.interval(0.9)])
    np.testing.assert_allclose(found[["mean", "lower", "upper"]], expected, rtol=0.1)
    assert fit.risk(amounts(5000, 1)) < fit.certificate.risk_bound
    assert fit.effect("x").table.loc["average", "mean"] == pytest.approx(
        data["y"].mean() / 2, rel=0.1
    )
    assert "beta" not in fit.idata.posterior
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(pb.load(tmp_path / "fit.nc", BOTH).predict(new), found)
    with pytest.raises(pb.PacBayesError, match="different scales"):
        _ = pb.load(tmp_path / "fit.nc").coefficients


def test_formulas_of_one_transform_keep_its_units():
    fit = pb.bma({"line": "log(y) ~ x", "none": "log(y) ~ 1"}, amounts(300), **QUICK)
    assert fit.predict({"x": [0.0]})["mean"].item() == pytest.approx(1, abs=0.1)


def test_beside_the_same_class_in_pymc():
    data = amounts(200)
    with pm.Model() as model:
        mu = pm.Normal("a", 0, 3) + pm.Normal("b") * pm.Data("x", data["x"])
        pm.LogNormal("y", mu, pm.HalfNormal("sigma"), observed=data["y"])
    fit = pb.bma({"model": model, "formula": "log(y) ~ x"}, data, **DEFAULT)
    assert np.ptp(fit.log_normalizer) < 3
    assert np.ptp(fit.effect("x").table["mean"]) < 0.05


def test_the_certificates_prior_covers_sigma():
    """The mean reads σ, so its masses must integrate to at most 1 over σ too."""
    own = pb.bma(BOTH, amounts(60), **QUICK)._average
    draws, loss = own.posteriors["logs"].draws, pb.losses.ClippedSquared(3)
    masses = own.ensemble.classes["logs"].references.own_prior(loss, False).log_masses(draws)
    assert np.mean(draws.log_masses - masses) > 1


@pytest.mark.slow
@pytest.mark.parametrize("left", ["log(y)", "log1p(y)", "sqrt(y)"])
def test_under_a_loss_it_learns_in_the_responses_units(left):
    classes = {"plain": "y ~ 1", "other": f"{left} ~ x"}
    fit = pb.rbm(classes, amounts(600), loss=pb.losses.ClippedSquared(10), **QUICK)
    assert fit.predict({"x": [1.0]})["mean"].item() == pytest.approx(np.exp(1.68), rel=0.15)
    assert fit.risk(amounts(5000, 1)) < fit.certificate.risk_bound


@pytest.mark.slow
def test_a_forecast():
    data = amounts(200).assign(t=np.arange(200))
    fit = pb.fit(BOTH, data, order="t", **QUICK)
    assert fit.weights["logs"] > 0.5
    assert fit.backtest["mean"].mean() == pytest.approx(data["y"].mean(), rel=0.2)
    assert fit.forecast({"x": [0.0], "t": [200]})["mean"].item() == pytest.approx(3.25, rel=0.2)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("sqrt(y) ~ x", "'y' is 0 in 1 rows"),
        ("I(y ** 2) ~ x", "Only a Gaussian formula"),
        (pb.Subsets("log1p(y) ~ x", family="student-t"), "Only a Gaussian formula"),
    ],
)
def test_what_has_no_common_density_is_refused(other, message):
    data = amounts(30)
    data.loc[0, "y"] = 0
    with pytest.raises(pb.PacBayesError, match=message):
        pb.bma({"plain": "y ~ x", "other": other}, data, **QUICK)
