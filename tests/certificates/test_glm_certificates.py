"""Certificates of formulas with offsets and weights, and the masses of each way to fit them."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import pacbayes_pymc as pb
from pacbayes_pymc.classes.subsets.solvers import laplace
from tests.helpers.certificates import with_kl_set_to_zero
from tests.helpers.formulas import cases, class_for
from tests.helpers.models import DEFAULT, QUICK, TINY, draws_of, tolerate_warnings

pytestmark = tolerate_warnings

COLUMNS = [f"x{j}" for j in range(24)]
CLASSES = {
    "offset": pb.Subsets("y ~ . + offset(t)", family="poisson", always=COLUMNS[1:]),
    "weights": pb.Subsets("y ~ . + offset(t)", weights="w", always=COLUMNS[1:]),
}
SLOPES = {"offset": 0.2, "weights": 10}


def rows(kind, truth, n, rng):
    x = rng.normal(size=(n, len(truth)))
    data = pd.DataFrame(x, columns=COLUMNS).assign(t=rng.uniform(5, 7, n))
    linear = x @ truth + data["t"]
    if kind == "offset":
        return data.assign(y=rng.poisson(np.exp(linear)))
    w = rng.lognormal(size=n)
    return data.assign(w=w, y=rng.normal(linear, w**-0.5))


def bounds_and_risks(kind, n, repeats):
    """Return each fit's bound, that of its broken twin, and its risk."""
    rng, found = np.random.default_rng(0), []
    for seed in range(repeats):
        truth = rng.normal(0, SLOPES[kind], len(COLUMNS))
        options = TINY | {"random_seed": seed, "loss": pb.losses.ClippedSquared()}
        fit = pb.bma(CLASSES[kind], rows(kind, truth, n, rng), **options)
        new, trace = rows(kind, truth, 4000, rng), fit.traces["model"]
        means = draws_of(trace, "beta") @ new[COLUMNS].to_numpy().T + new["t"].to_numpy()
        means += draws_of(trace, "Intercept")[:, None]
        means = np.exp(means) if kind == "offset" else means
        losses = np.minimum(np.square((means - new["y"].to_numpy()) / fit.loss.scale), 1)
        twin = with_kl_set_to_zero(fit)
        found.append([fit.certificate.risk_bound, twin.risk_bound, losses.mean()])
    return np.transpose(found)


@pytest.mark.parametrize("kind", CLASSES)
@pytest.mark.parametrize("repeats", [2, pytest.param(20, marks=pytest.mark.slow)])
def test_coverage_and_its_broken_twin(kind, repeats):
    bounds, _, risks = bounds_and_risks(kind, 500, repeats // 2)
    assert (risks < bounds).all()
    assert bounds.max() < 0.8
    bounds, twins, risks = bounds_and_risks(kind, 29, repeats)
    assert np.mean(bounds < risks) <= 0.05
    assert np.mean(twins < risks) > 0.25


@pytest.mark.parametrize("family", ["poisson", "negative-binomial", "student-t", "gamma"])
@pytest.mark.parametrize("route", ["weighed", "annealed", "bic"])
def test_masses_integrate_a_known_density(family, route, monkeypatch):
    """Σ mass · g/reference estimates ∫ g, which is 1 for a normal g inside the posterior."""
    if route == "annealed":
        monkeypatch.setattr(laplace, "_MOVES", (4,))
    prior = "bic" if route == "bic" else "independent"
    subsets = class_for(family, weights="w", coefficient_prior=prior, always=["a", "b"])
    average = pb.bma(subsets, cases(family, 40, seed=2), draws=3000, **DEFAULT)._average
    draws = average.posteriors["model"].draws
    coefficients = draws.theta[:, :-1]
    log_ratios = draws.log_masses - average.ensemble.engines["model"].priors.log_reference(
        coefficients
    )
    for with_c in (False, True):
        own = (coefficients[:, -1] != 0) == with_c
        points = coefficients[own, : 3 + with_c]
        lower = 0.8 * np.linalg.cholesky(np.cov(points.T))
        white = np.linalg.solve(lower, (points - points.mean(axis=0)).T)
        logs = -np.square(white).sum(axis=0) / 2 - np.log(np.sqrt(2 * np.pi) * np.diag(lower)).sum()
        assert special.logsumexp(logs + log_ratios[own]) == pytest.approx(0, abs=0.12)


def test_a_certificate_says_what_weights_and_dropped_rows_leave_out():
    data = cases("gaussian").assign(a=lambda d: d["a"].mask(d.index < 5))
    fit = pb.bma(class_for("gaussian", weights="w", missing="drop"), data, **QUICK)
    assumed = " ".join(fit.certificate.assumptions)
    assert "each row once" in assumed
    assert "weight or trials of 0" in assumed
    assert "rows with missing values" in assumed


@pytest.mark.parametrize("offset", ["offset(t - t.mean())", "offset(scale(t))"])
def test_an_offset_from_other_rows_gets_no_certificate(offset):
    assert pb.bma(f"y ~ a + {offset}", cases("gaussian"), **QUICK).certificate is None


def test_a_log_score_counts_each_row_once():
    loss, data, new = pb.losses.LogScore(top=1), cases("poisson", 200), cases("poisson", 900, 1)
    fit = pb.bma(class_for("poisson", weights="w"), data, loss=loss, **QUICK)
    assert fit.risk(new) == pytest.approx(fit.risk(new.drop(columns="w")))
    assert fit.risk(new) < fit.certificate.risk_bound < 1
