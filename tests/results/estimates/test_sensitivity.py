"""Widening a prior gives what writing the wider prior gives."""

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
from scipy import integrate

import pacbayes_pymc as pb
from tests.helpers.formulas import table
from tests.helpers.models import DEFAULT, QUICK, TINY, tolerate_warnings
from tests.helpers.nested import CLASSES, ROWS, exact_log_normalizers, nested

pytestmark = tolerate_warnings
COVARIANCE = np.array([[1, 0.5], [0.5, 1]])
PRIORS = {
    "normal": lambda s: pm.Normal("b", 1, s),
    "precision": lambda s: pm.Normal("b", 1, tau=4 / s**2),
    "with parents": lambda s: pm.Normal("b", pm.Normal("m"), s * pm.HalfNormal("t"), shape=2),
    "cauchy": lambda s: pm.Cauchy("b", 1, s),
    "t": lambda s: pm.StudentT("b", 3, mu=1, sigma=s),
    "laplace": lambda s: pm.Laplace("b", [1, 0], s * np.array([1, 2])),
    "logistic": lambda s: pm.Logistic("b", 1, s),
    "gumbel": lambda s: pm.Gumbel("b", 1, s),
    "half normal": lambda s: pm.HalfNormal("b", s),
    "half cauchy": lambda s: pm.HalfCauchy("b", s),
    "half t": lambda s: pm.HalfStudentT("b", 3, sigma=s),
    "exponential": lambda s: pm.Exponential("b", 2 / s),
    "log normal": lambda s: pm.LogNormal("b", 1, s),
    "one-sided": lambda s: pm.Truncated("b", pm.Cauchy.dist(1, s), lower=0),
    "cut half": lambda s: pm.Truncated("b", pm.HalfCauchy.dist(s), upper=3),
    "cut normal": lambda s: pm.TruncatedNormal("b", 1, s, lower=0, upper=4),
    "zero sum": lambda s: pm.ZeroSumNormal("b", s, shape=3),
    "vector": lambda s: pm.MvNormal("b", [1, 0], chol=s * np.linalg.cholesky(COVARIANCE)),
    "vector t": lambda s: pm.MvStudentT("b", 4, mu=[1, 0], scale=s**2 * COVARIANCE),
}


def with_prior(prior, scale=1):
    with pm.Model() as model:
        slope = prior(scale).ravel()[0]
        pm.Normal("y", slope * pm.Data("a", ROWS["a"].to_numpy()), 1, observed=ROWS["y"])
    return model


def check_against_refits(make, var_names, scales, data=None, **options):
    found = pb.bma(make(1), data, **QUICK, **options).sensitivity(var_names, scales)
    for scale in scales:
        refit = pb.bma(make(scale), data, **QUICK, **options)
        np.testing.assert_allclose(found["log_normalizer"][scale], refit.log_normalizer, atol=0.15)
    return found


@pytest.fixture(scope="module")
def fit():
    return pb.bma(CLASSES, class_weights=[2, 1, 1], **QUICK)


@pytest.fixture(scope="module")
def found(fit):
    return fit.sensitivity("slope", [0.02, 1, 4], against="null")


def test_against_the_closed_form(fit, found):
    for scale in (0.02, 1, 4):
        exact, own = exact_log_normalizers(scale), found.loc[scale]
        assert (abs(own["ln_bayes_factor"] - exact + exact["null"]) <= 4 * own["error"]).all()
        weights = np.exp(exact) * [2, 1, 1]
        np.testing.assert_allclose(own["weight"], weights / weights.sum(), atol=0.02)
    assert found["refitted"].tolist() == [False, True, True, *[False] * 6]
    assert (found["pareto_k"][0.02][1:] > 0.7).all()
    assert found.loc[1, ["ln_bayes_factor", "error"]].equals(fit.bayes_factors("null"))


@pytest.mark.slow
@pytest.mark.parametrize("name", PRIORS)
def test_each_prior_has_the_density_and_the_draws_of_the_wider_one(name):
    def bound(scale):
        return pb.ModelClass(with_prior(PRIORS[name], scale))._read(None)

    own, written = bound(1), bound(3)
    wider, log_ratios = own.widened(["b"], 3.0)
    ours, theirs = (
        x.binding.parameters.draw(50, np.random.default_rng(0)) for x in (wider, written)
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)
    densities = [x.binding.factors.log_density(["b"], theirs) for x in (written, own)]
    np.testing.assert_allclose(log_ratios(theirs), np.subtract(*densities), rtol=1e-5, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["with parents", "one-sided"])
def test_against_refits(name):
    check_against_refits(lambda s: with_prior(PRIORS[name], s), "b", [0.1, 3])


@pytest.mark.slow
def test_a_constrained_prior_is_normalised_again():
    def prior(scale):
        slope = pm.Normal("b", -1, scale)
        pm.Potential("positive", pm.math.switch(slope > 0, 0, -np.inf))
        return slope

    assert check_against_refits(lambda s: with_prior(prior, s), "b", [3])["refitted"].all()


@pytest.mark.slow
def test_bambis_priors():
    bambi = pytest.importorskip("bambi")

    def make(s):
        spread = bambi.Prior("HalfNormal", sigma=s)
        priors = {
            "Intercept": bambi.Prior("Normal", mu=1, sigma=2 * s),
            "a": bambi.Prior("Laplace", mu=0, b=s),
            "1|g": bambi.Prior("Normal", mu=0, sigma=spread),
        }
        return bambi.Model("y ~ a + (1|g)", ROWS.assign(g=list("uvw") * 10), priors=priors)

    check_against_refits(make, ["Intercept", "a", "1|g_sigma"], [2])


def under_g(g, family="gaussian"):
    return pb.Subsets("y ~ x0 + x1", coefficient_prior="g", g=g, family=family)


def test_a_formulas_slopes():
    check_against_refits(lambda s: under_g(10 * s**2), "beta", [0.1, 5], table())


@pytest.mark.slow
def test_formulas_without_a_closed_form_and_rounded_ones():
    counts = table().assign(y=lambda rows: rows["y"].abs().round())

    def make(s):
        return {family: under_g(10 * s**2, family) for family in ("gaussian", "poisson")}

    check_against_refits(make, "beta", [0.2, 5], counts)


@pytest.mark.parametrize("scale", [0.01, 1, 30])
@pytest.mark.parametrize("prior", ["independent", "zellner-siow"])
def test_a_mixture_of_g_against_quadrature(prior, scale):
    """With one standardised slope, τ² is g over the number of rows."""
    n, r2 = len(ROWS), ROWS["a"].corr(ROWS["y"]) ** 2

    def integrand(log_g):
        g, unit = np.exp(log_g), np.exp(log_g) / n / scale**2
        density = np.exp(-0.5 / unit) / np.sqrt(2 * np.pi * unit)
        if prior == "independent":
            density = 2 * np.sqrt(unit) / np.pi / (1 + 4 * unit)
        return density * (1 + g) ** -0.5 * (1 - r2 * g / (1 + g)) ** ((1 - n) / 2)

    classes = {"a": pb.Subsets("y ~ a", always="a", coefficient_prior=prior), "null": "y ~ 1"}
    found = pb.bma(classes, ROWS, **TINY).sensitivity("beta", scale, against="null")
    exact = np.log(integrate.quad(integrand, -30, 30, points=[-5, 0, 5, 10])[0])
    assert found["ln_bayes_factor"][scale, "a"] == pytest.approx(exact, abs=0.02)


@pytest.mark.slow
def test_beside_a_learned_prior():
    rng = np.random.default_rng(5)
    tasks = [{"a": rng.normal(size=20), "y": rng.normal(size=20)} for _ in range(3)]
    prior = pb.learn_prior(nested(1), tasks, var_names=["level"], splits=1, **DEFAULT)

    def make(scale):
        with pm.Model() as model:
            slope = pm.Normal("slope", 0, scale, shape=1)[0] * pm.Data("a", ROWS["a"].to_numpy())
            pm.Normal("y", pm.Normal("level") + slope, 1, observed=pm.Data("y_data", ROWS["y"]))
        return model

    check_against_refits(make, "slope", [0.1, 3], prior=prior)


@pytest.fixture(scope="module")
def awkward():
    def prior(_):
        pm.Deterministic("fixed", pm.math.constant(0.0))
        return pm.Deterministic("twice", 2 * pm.Normal("z") * pm.Uniform("share"))

    classes = {"model": with_prior(prior), "bic": pb.Subsets("y ~ a", coefficient_prior="bic")}
    return pb.bma(classes, ROWS, **TINY)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["c"], "No prior is named 'c': 'model' has 'z'; 'bic' has none to widen"),
        (["fixed"], "No prior is named 'fixed'"),
        (["twice"], "Class 'model'.*no distribution of its own. The class has 'z'"),
        (["share"], "no parameter of a Uniform prior"),
        (["a"], "slopes share one prior, named 'beta'"),
        (["sigma"], "a formula keeps that one vague"),
        (["beta"], "'bic' states no prior"),
        ([{"bic": "z"}], "No prior is named 'z': 'bic' has"),
        ([{"other": "z"}], "A class must be one of 'model', 'bic'"),
        ([[]], "var_names is empty"),
        ([None], "must be names"),
        (["z", [1, 0]], "Each of scales"),
        (["z", []], "scales is empty"),
    ],
)
def test_refusals(awkward, arguments, message):
    with pytest.raises(pb.PacBayesError, match=message):
        awkward.sensitivity(*arguments)


def test_the_plot(fit, found):
    ax = pb.plot_sensitivity(found.rename({"one": "_one", "two": "$t^^o$"}, level="class"))
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["null", "_one", "$t^^o$"]
    line = pb.plot_sensitivity(found, column="weight").lines[1]
    np.testing.assert_allclose(line.get_ydata().astype(float), found["weight"][:, "one"])
    plt.close("all")
    with pytest.raises(pb.PacBayesError, match=r"fit\.sensitivity"):
        pb.plot_sensitivity(fit)
