"""The automatic rate under a wrong likelihood, widened intervals, and `fit.checks`."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pacbayes_pymc as pb
from pacbayes_pymc.diagnostics.influence import Influence
from tests.helpers.models import DEFAULT, QUICK, tolerate_warnings

slow = pytest.mark.slow


def rows(size, seed=0, noise=lambda x, rng: rng.normal(size=len(x))):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, size))
    return pd.DataFrame({"x": x, "z": z, "y": 2 * x + noise(x, rng)})


def counts(size, seed=0):
    table = rows(size, seed)
    odds = 2 / (2 + np.exp(2.5 + 0.3 * table.x))
    return table.assign(y=np.random.default_rng(seed).negative_binomial(2, odds))


def words(fit):
    return " ".join(str(fit).split())


def failed(fit):
    return set(fit.checks.index[~fit.checks["passed"]])


def known_noise(table, sigma=1.0):
    with pm.Model() as model:
        mean = pm.Normal("b", 0, 100) * pm.Data("x", table.x)
        pm.Normal("y", mean, sigma, observed=table.y, shape=mean.shape)
    return model


def test_a_right_model_earns_its_verdict_and_keeps_its_rate():
    fit = pb.fit("y ~ x + z", rows(200), **DEFAULT)
    assert fit.learning_rate == 1
    assert list(fit.checks.columns) == ["value", "limit", "passed", "remedy"]
    assert f"No problem was found. Checked: {', '.join(fit.checks.index)}." in words(fit)
    assert fit.checks.loc["interval coverage", "value"] == pytest.approx(0.9, abs=0.05)
    assert fit.predict().equals(pb.bma("y ~ x + z", rows(200), **DEFAULT).predict())


@pytest.mark.parametrize("rate", [1, pytest.param(0.25, marks=slow)])
def test_the_excess_is_the_sandwich_over_the_posteriors_variance(rate):
    table = rows(300, noise=lambda x, rng: x * rng.normal(size=len(x)))
    residuals = table.y - table.x * (table.x @ table.y) / (table.x @ table.x)
    exact = np.square(table.x * residuals).sum() / (table.x @ table.x)
    fit = pb.fit(known_noise(table), learning_rate=rate, **DEFAULT)
    assert Influence.of(fit._average).excess == pytest.approx(exact, rel=0.25)


@pytest.mark.slow
def test_an_overconfident_posterior_gets_the_rate_that_makes_it_honest():
    table = rows(300, noise=lambda x, rng: 3 * rng.normal(size=len(x)))
    model = known_noise(table)
    fit = pb.fit(model, **DEFAULT)
    spread = fit.traces["model"].posterior["b"].std().item()
    assert spread == pytest.approx(3 / np.sqrt(table.x @ table.x), rel=0.2)
    assert "posterior at rate 1 is over-confident" in words(fit)
    assert "over-confidence" not in failed(fit)
    classical = pb.bma(model, **DEFAULT)
    assert failed(classical) >= {"over-confidence", "over-dispersion", "interval coverage"}
    assert "No problem" not in words(classical)
    fresh = rows(1000, 1, lambda x, rng: 3 * rng.normal(size=len(x)))
    for own, prob, expected in [(fit, 0.9, 0.9), (fit, 0.5, 0.5), (classical, 0.9, 0.42)]:
        ends = own.predict(fresh, prob)
        assert fresh.y.between(ends.lower, ends.upper).mean() == pytest.approx(expected, abs=0.05)
    ends = fit.predict({"x": [1.0]}, interval="mean")
    assert (ends.upper - ends.lower).item() == pytest.approx(2 * 1.645 * spread, rel=0.06)


def test_rows_of_a_group_count_as_much_as_they_tell():
    table = rows(60).loc[np.repeat(np.arange(60), 6)].reset_index(names="person")
    table["y"] += np.random.default_rng(1).normal(0, 0.05, 360)
    fit = pb.fit("y ~ x", table, groups="person", **DEFAULT)
    assert 1 / 10 < fit.learning_rate < 1 / 3.5


@slow
def test_overdispersed_counts_get_honest_intervals_that_a_file_keeps(tmp_path):
    formula = pb.Subsets("y ~ x + z", family="poisson")
    fit = pb.fit(formula, counts(200), **QUICK)
    fresh = counts(2000, 1)
    ends = fit.predict(fresh)
    assert 0.87 < fresh.y.between(ends.lower, ends.upper).mean() < 0.96
    assert (ends.lower >= 0).all()
    assert (ends[["lower", "upper"]] % 1 == 0).all(axis=None)
    assert fit.inclusion["z"] < 0.8
    assert "predictive draws are widened" in words(fit)
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(pb.load(tmp_path / "fit.nc").checks, fit.checks)
    assert pb.load(tmp_path / "fit.nc", formula).predict(fresh).equals(ends)


@slow
@tolerate_warnings
def test_a_widened_interval_stays_within_the_trials():
    rng = np.random.default_rng(0)
    y = rng.binomial(20, rng.beta(0.7, 0.7, 150))
    with pm.Model() as model:
        pm.Binomial("y", pm.Data("n", np.full(150, 20)), pm.Uniform("p"), observed=y)
    ends = pb.fit(model, **QUICK).predict({"n": [20, 3]})
    assert ends.lower.tolist() == [0, 0]
    assert ends.upper.tolist() == [20, 3]


def test_dominant_rows_are_named():
    table = rows(100).rename(index=lambda k: f"patient {k}")
    table.loc["patient 17", "y"] += 12
    fit = pb.bma("y ~ x", table, **DEFAULT)
    assert fit.checks.loc["dominant rows", "value"] == 1
    assert "'patient 17'" in words(fit)
    assert "pb.rbm" in fit.checks.loc["dominant rows", "remedy"]
    assert [text.get_text() for text in pb.plot_residuals(fit).texts] == ["patient 17"]
    plt.close("all")


@tolerate_warnings
def test_an_exact_fit_and_a_useless_one_fail_their_checks():
    table = rows(50)
    assert "exact fit" in failed(pb.bma("y ~ x", table.assign(y=2 * table.x), **QUICK))
    useless = table.assign(y=table.y - 0.95 * np.polyval(np.polyfit(table.z, table.y, 1), table.z))
    assert failed(pb.bma("y ~ z", useless, **QUICK)) == {"beating a constant"}


@slow
@tolerate_warnings
def test_a_parameter_for_each_row_fails_the_pareto_check():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("own", 0, 5, shape=12), 0.5, observed=rows(12).y)
    assert "Pareto shapes" in failed(pb.bma(model, **QUICK))


@slow
def test_labels_are_checked_for_calibration():
    table = rows(1000)
    rng = np.random.default_rng(1)
    own = pb.Subsets("y ~ x", family="binomial")
    for score, is_right in [(2 * table.x, True), (table.x + 2 * table.x**2 - 2, False)]:
        fit = pb.bma(own, table.assign(y=rng.random(1000) < special.expit(score)), **QUICK)
        assert fit.checks.loc["calibration", "passed"] == is_right
    stated, found = pb.plot_calibration(fit).lines[0].get_data()
    assert np.mean(stated) == pytest.approx(np.mean(found), abs=0.02)
    plt.close("all")


def test_the_calibration_plot_shows_the_coverage_that_too_little_noise_has():
    ax = pb.plot_calibration(pb.bma(known_noise(rows(600), 0.5), **QUICK))
    probs, shares = ax.lines[0].get_data()
    exact = 2 * stats.norm.cdf(stats.norm.ppf((1 + probs) / 2) / 2) - 1
    np.testing.assert_allclose(shares, exact, atol=0.05)
    plt.close("all")


@slow
def test_right_models_seldom_raise_an_alarm():
    fits = [pb.fit("y ~ x + z", rows(80, seed), **QUICK) for seed in range(100)]
    assert np.mean([bool(failed(fit)) for fit in fits]) <= 0.05
    assert np.mean([fit.learning_rate < 1 for fit in fits]) <= 0.05


@slow
def test_rows_that_are_alike_are_not_sorted_by_their_labels():
    arm = np.arange(200) % 2
    table = pd.DataFrame({"arm": arm, "y": np.random.default_rng(0).random(200) < 0.2 + 0.4 * arm})
    assert not failed(pb.bma(pb.Subsets("y ~ arm", family="binomial"), table, **QUICK))


def test_a_curve_that_the_fit_misses_shows_in_the_residuals():
    table = rows(200)
    assert "residual trend" in failed(
        pb.bma("y ~ x", table.assign(y=table.y + table.x**2), **QUICK)
    )


def test_heavy_tails_alone_keep_the_rate():
    table = rows(1000, noise=lambda x, rng: rng.laplace(size=len(x)))
    fits = [pb.fit("y ~ x", table, **QUICK | {"random_seed": seed}) for seed in range(5)]
    assert np.median([fit.learning_rate for fit in fits]) == 1
