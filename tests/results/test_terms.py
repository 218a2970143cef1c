"""What a formula's fit says of its terms, of missing values and of habits from R."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pacbayes_pymc as pb
from tests.helpers.formulas import cases, table, with_factor
from tests.helpers.models import QUICK, tolerate_warnings

pytestmark = tolerate_warnings


def test_the_priors_of_terms_and_sizes_are_beta_binomial():
    fit = pb.bma(pb.Subsets("y ~ .", model_prior=("beta-binomial", 1, 3)), table(), **QUICK)
    np.testing.assert_allclose(fit.terms["prior"], 0.25)
    np.testing.assert_allclose(fit.model_size["prior"], stats.betabinom.pmf(range(5), 4, 1, 3))
    after = fit.inclusion
    np.testing.assert_allclose(fit.terms["bayes_factor"], 3 * after / (1 - after))
    assert fit.model_size["posterior"] @ fit.model_size.index == pytest.approx(after.sum())


def test_the_prior_of_a_term_allows_for_heredity():
    fit = pb.bma(pb.Subsets("y ~ x0 * x1", model_prior="uniform"), table(), **QUICK)
    np.testing.assert_allclose(fit.terms["prior"], [3 / 5, 3 / 5, 1 / 5])


def test_the_best_predictive_model_is_nearest_to_the_average():
    data = table(25, seed=3, noise=1.5)
    fit = pb.bma(pb.Subsets("y ~ .", coefficient_prior="g"), data, **QUICK)
    x = (data - data.mean()).drop(columns="y")
    average = x @ fit.coefficients["mean"][1:]
    gaps = {}
    for flags in product([False, True], repeat=4):
        own = x.loc[:, list(flags)]
        slopes = 25 / 26 * np.linalg.lstsq(own, data["y"])[0]
        gaps[tuple(own.columns)] = np.square(own @ slopes - average).sum()
    assert fit.best_predictive_model == min(gaps, key=gaps.get)


def test_only_a_prior_that_keeps_weak_terms_advises_another():
    def advises(prior):
        fit = pb.bma(pb.Subsets("y ~ .", coefficient_prior=prior), table(), **QUICK)
        return "zellner-siow" in fit.summary()

    assert advises("independent")
    assert not advises("g")


def test_the_plots_show_the_spike_and_both_sizes():
    fit = pb.bma("y ~ .", table(), **QUICK)
    axes = pb.plot_coefficient(fit, "x3")
    texts = [text.get_text() for text in axes.get_legend().get_texts()]
    assert any(f"{1 - fit.inclusion['x3']:.2f}" in text for text in texts)
    axes = pb.plot_model_size(fit)
    np.testing.assert_allclose([x.get_height() for x in axes.patches], fit.model_size["posterior"])
    np.testing.assert_allclose(axes.lines[0].get_ydata(), fit.model_size["prior"])
    with pytest.raises(pb.PacBayesError, match="x3"):
        pb.plot_coefficient(fit, "x9")


def test_missing_values_are_refused_or_dropped_and_counted(tmp_path):
    data = with_factor().assign(unused=np.nan)
    data.loc[[1, 2], "x0"] = np.nan
    data.loc[[2, 3], "g"] = None
    data.loc[4, "y"] = np.nan
    with pytest.raises(pb.PacBayesError, match="missing="):
        pb.bma("y ~ x0 + g", data, **QUICK)
    classes = {"wide": pb.Subsets("y ~ x0 + g", missing="drop"), "narrow": "y ~ x1"}
    fit = pb.bma(classes, data, **QUICK)
    clean = pb.bma(classes, data.drop([1, 2, 3, 4]), **QUICK)
    pd.testing.assert_frame_equal(fit.coefficients, clean.coefficients)
    fit.save(tmp_path / "fit.nc")
    for own in (fit, pb.load(tmp_path / "fit.nc")):
        assert "56 rows (4 rows were dropped" in " ".join(own.summary().split())


@pytest.mark.slow
def test_a_weight_of_zero_drops_its_row():
    data = cases("poisson")
    subsets = pb.Subsets("y ~ a + b", family="poisson", weights="w")
    zeroed = pb.bma(subsets, data.assign(w=data["w"].mask(data.index < 9, 0)), **QUICK)
    pd.testing.assert_series_equal(zeroed.inclusion, pb.bma(subsets, data[9:], **QUICK).inclusion)


@pytest.mark.parametrize(
    ("habit", "plain"),
    [
        ("factor(w)", "C(w)"),
        ("as.factor(w)", "C(w)"),
        ("I(w^2)", "I(w ** 2)"),
        ("I(2^w)", "I(2 ** w)"),
        ("log(n, 10)", "np.log10(n)"),
        ("I((w == 1) & (a > 0))", "I((w == 1) * (a > 0))"),
        ("sqrt(n)", "np.sqrt(n)"),
        ("poly(a, 2, raw=TRUE)", "poly(a, 2, raw=True)"),
        ("ifelse(a > 0, b, 0)", "I((a > 0) * b)"),
    ],
)
def test_habits_from_r_are_taken_as_meant(habit, plain):
    data = cases("gaussian")
    first, second = (pb.bma(f"y ~ t + {term}", data, **QUICK) for term in (habit, plain))
    np.testing.assert_allclose(first.coefficients["mean"], second.coefficients["mean"])


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("cbind(y, n - y) ~ a", {}, "trials="),
        ("Surv(n, y) ~ a", {}, "pm.Censored"),
        ("y ~ a + (1 | w)", {}, "bambi.Model"),
        ("y ~ I(w == 1 & n)", {}, "brackets"),
        ("y ~ I(a > 0 & b < 1)", {}, "brackets"),
        ("y ~ I(n^w)", {}, r"\*\*"),
        ("y ~ s(a)", {}, r"bs\("),
        ("y ~ a", {"family": "binomial"}, "trials='n'"),
        ("y ~ a", {"family": "binomial", "trials": "w"}, "above its trials"),
        ("y ~ a", {"family": "poisson", "trials": "n"}, "offset"),
        ("y ~ a", {"weights": "b"}, "negative"),
        ("y ~ a", {"weights": np.ones(80)}, "name of a column"),
        ("y ~ a", {"weights": "absent"}, "absent"),
        ("y ~ a", {"family": "gamma"}, "positive amounts"),
        ("y ~ a + offset(log(y))", {"family": "poisson"}, "its own offset"),
        ("y ~ a + offset(log(w - 1))", {"family": "poisson"}, r"log\(w"),
        ("y ~ a", {"model_prior": ("beta-binomial", 1)}, "a, b"),
    ],
)
def test_what_cannot_be_done_names_what_to_use(formula, options, message):
    with pytest.raises(pb.PacBayesError, match=message):
        pb.bma(pb.Subsets(formula, **options), cases("binomial"), **QUICK)
