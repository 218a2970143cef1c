"""The probit and cloglog links against brute force, and Zellner–Siow's scale against quadrature."""

from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, optimize, special, stats

import pacbayes_pymc as pb
from pacbayes_pymc.classes.subsets.compiled import energies
from pacbayes_pymc.classes.subsets.families import Binomial, Cases
from pacbayes_pymc.classes.subsets.solvers.energy import energy_of
from tests.classes.subsets.test_energies import compiled_totals
from tests.helpers.formulas import table
from tests.helpers.models import DEFAULT, QUICK, tolerate_warnings

pytestmark = tolerate_warnings
LINKS = {"probit": stats.norm, "cloglog": stats.gumbel_l}


def labelled(link, trials=1, n=150):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"])
    chances = LINKS[link].cdf(0.7 * data["a"] + 0.1 * data["b"] - 0.6)
    return data.assign(y=rng.binomial(trials, chances), n=trials)


def log_likelihood(link, linear, data):
    y, n = data["y"].to_numpy(), data["n"].to_numpy()
    terms = y * LINKS[link].logcdf(linear) + (n - y) * LINKS[link].logsf(linear)
    return (terms + np.log(special.comb(n, y))).sum(axis=-1)


@pytest.mark.parametrize("trials", [1, 4])
@pytest.mark.parametrize("link", LINKS)
def test_bic_weights_are_those_of_separate_fits(link, trials):
    data, scores = labelled(link, trials), {}
    for flags in product([False, True], repeat=2):
        x = np.column_stack([np.ones(len(data)), data[["a", "b"]].loc[:, list(flags)]])
        best = optimize.minimize(
            lambda beta, x=x: -log_likelihood(link, x @ beta, data), np.zeros(x.shape[1])
        )
        scores[flags] = -best.fun - x.shape[1] * np.log(trials * len(data)) / 2
    options = {"coefficient_prior": "bic", "model_prior": "uniform", "link": link}
    options |= {"trials": "n"} if trials > 1 else {}
    fit = pb.bma(pb.Subsets("y ~ a + b", family="binomial", **options), data, **QUICK)
    expected = special.softmax(list(scores.values())) @ np.array(list(scores))
    np.testing.assert_allclose(fit.inclusion, expected, atol=1e-6)


@pytest.mark.parametrize("link", LINKS)
def test_a_g_prior_against_a_grid(link):
    data, chance = labelled(link), LINKS[link]
    z = stats.zscore(data["a"].to_numpy())
    share, n = data["y"].mean(), len(data)
    information = chance.pdf(chance.ppf(share)) ** 2 / (share * (1 - share))
    level, slope = np.meshgrid(np.linspace(-1.6, 0.4, 81), np.linspace(-0.3, 1.7, 81))
    logs = log_likelihood(link, level[..., None] + slope[..., None] * z, data)
    logs += stats.norm.logpdf(level, chance.ppf((n * share + 0.5) / (n + 1)), 2.5)
    logs += stats.norm.logpdf(slope, 0, information**-0.5)
    subsets = pb.Subsets("y ~ a", family="binomial", link=link, coefficient_prior="g", always="a")
    fit = pb.bma(subsets, data, **DEFAULT)
    assert fit.log_normalizer.item() == pytest.approx(
        special.logsumexp(logs) + 2 * np.log(0.025), abs=0.03
    )
    expected = np.sum(special.softmax(logs) * chance.cdf(level + slope * z[0]))
    assert fit.predict(data[:1])["p(1)"].item() == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("link", LINKS)
def test_the_compiled_energy_and_its_derivatives_far_into_the_tails(link):
    family = Binomial(link)
    for linear, y in product([-45.0, -8.0, -0.3, 0.0, 1.5, 5.0, 45.0], [0.0, 1.0]):
        cases = Cases(np.array([y]))
        rows = energy_of(family, None, cases, np.ones(1))[0].rows
        near = linear + np.array([-1e-3, 0, 1e-3])
        exact = -(LINKS[link].logcdf if y else LINKS[link].logsf)(near)
        assert -family.log_likelihood(near, cases, 0.0) == pytest.approx(exact, rel=1e-9, abs=1e-15)
        work = np.full((4, 1), linear)
        assert energies.likelihood_energy(rows, work[1], 0.0) == pytest.approx(
            exact[1], abs=1e-15, rel=1e-9
        )
        energies.derivatives(rows, work, 0.0, False)
        differences = (exact[2] - exact[0]) / 2e-3, np.diff(exact, 2)[0] / 1e-6
        assert work[2:, 0] == pytest.approx(differences, rel=1e-3, abs=1e-7)


@pytest.mark.parametrize("loss", [pb.losses.ZeroOne(), pb.losses.Brier(), pb.losses.Hinge()])
@pytest.mark.parametrize("link", LINKS)
def test_the_compiled_losses_read_the_link(link, loss):
    family, linear = Binomial(link), np.linspace(-3, 2, 50)
    cases = Cases(np.arange(50.0) % 3 // 2)
    energy = energy_of(family, loss, cases, np.ones(50))[0]
    chances = LINKS[link].cdf(linear)
    assert energy.kind != energies.CALLBACK
    assert compiled_totals(energy, linear[None], 0.0) == pytest.approx(
        [loss(chances, cases.y).sum()]
    )


@pytest.mark.parametrize("link", LINKS)
def test_the_pymc_form_has_the_link(link):
    linear = np.array([-3.0, 0.2, 1.5])
    distribution, parameters = Binomial(link).distribution(linear, None, Cases(None))
    found = pm.logp(distribution.dist(**parameters), 1).eval(mode="FAST_COMPILE")
    np.testing.assert_allclose(found, LINKS[link].logcdf(linear))


def test_links_share_effects_but_no_coefficients_or_history():
    data = labelled("probit")
    classes = {x: pb.Subsets("y ~ a", family="binomial", link=x) for x in ("logit", "probit")}
    fit = pb.bma(classes, data, **QUICK)
    assert np.ptp(fit.effect("a").table["mean"]) < 0.02
    with pytest.raises(pb.PacBayesError, match="'logit' in log odds; 'probit' in probits"):
        fit.estimate("a")
    past = pb.bma(classes["logit"], data, **QUICK)
    with pytest.raises(pb.PacBayesError, match="learned for a binomial formula"):
        pb.MixturePrior.from_traces(past, classes["probit"])
    with pytest.raises(pb.PacBayesError, match="link applies only"):
        pb.Subsets("y ~ a", link="probit")


@pytest.mark.parametrize("factor", [1e-4, 0.125, 1e8])
def test_the_scale_of_zellner_siow_against_quadrature(factor):
    data = table(30, 2, noise=3.0)
    n, scale = len(data), factor * len(data)
    left = 1 - data["y"].corr(data["x0"]) ** 2

    def integrand(log_g):
        g = np.exp(log_g)
        evidence = (n - 2) / 2 * np.log1p(g) - (n - 1) / 2 * np.log1p(g * left)
        return np.exp(evidence + stats.invgamma.logpdf(g, 0.5, scale=scale / 2) + log_g)

    expected = integrate.quad(integrand, np.log(scale) - 10, 60, limit=200)[0]
    subsets = pb.Subsets("y ~ x0", coefficient_prior="zellner-siow", g=scale)
    found = pb.bma(subsets, data, **QUICK).terms["bayes_factor"].item()
    assert found == pytest.approx(expected, rel=2e-3)
