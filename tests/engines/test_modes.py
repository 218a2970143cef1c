"""ln Z and its error where the posterior has many modes, or a funnel."""

from itertools import permutations

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pacbayes_pymc as pb
from pacbayes_pymc.engines.folding import SortedFold
from pacbayes_pymc.results.summary import Section, Summary
from tests.helpers.history import trace
from tests.helpers.models import (
    DEFAULT,
    QUICK,
    Exact,
    conjugate,
    linear_data,
    log_normalizer_of_unknown_noise,
    strong_signal,
    tolerate_warnings,
    unknown_noise,
)

slow = pytest.mark.slow


def clusters(count, rows=6):
    """They lie so far apart that only the order of their labels is in doubt."""
    return 10.0 * np.arange(count)[:, None] + np.random.default_rng(0).normal(size=(count, rows))


def mixture(y, centres, form="vector"):
    count = len(centres)
    with pm.Model() as model:
        if form == "scalars":
            mu = pm.math.stack([pm.Normal(f"mu{k}", own, 20) for k, own in enumerate(centres)])
        else:
            ordered = pm.distributions.transforms.ordered if form == "ordered" else None
            mu = pm.Normal("mu", centres, 20, **({"transform": ordered} if ordered else {}))
        w = pm.Dirichlet("w", np.ones(count))
        if form == "assigned":
            pm.Normal("y", mu[pm.Categorical("z", w, shape=y.size)], 1, observed=y.ravel())
        else:
            pm.NormalMixture("y", w, mu, sigma=1, observed=y.ravel())
    return model


def by_order(y, centres):
    """Return ln of each order's part of Z."""
    count, rows = y.shape
    weights = special.gammaln([count, rows + 1, count + y.size]) @ [1, count, -1]
    table = [
        [Exact(np.ones((rows, 1)), own, 1, c, 400).log_normalizer for own in y] for c in centres
    ]
    return {
        order: weights + np.array(table)[range(count), order].sum()
        for order in permutations(range(count))
    }


def posterior(model, **options):
    return pb.bma(model, **DEFAULT | options)._average.posteriors["model"]


@tolerate_warnings
@pytest.mark.parametrize(
    ("centres", "form", "engine"),
    [
        ([15.0] * 4, "vector", "auto"),
        pytest.param([20.0] * 5, "vector", "auto", marks=slow),
        pytest.param([0.0, 10, 20, 30], "vector", "auto", marks=slow),
        pytest.param([15.0] * 4, "ordered", "auto", marks=slow),
        pytest.param([5.0] * 2, "assigned", "auto", marks=slow),
        pytest.param([10.0] * 3, "scalars", "auto", marks=slow),
        pytest.param([0.0, 10, 20], "vector", "nuts", marks=slow),
    ],
)
def test_every_order_of_a_mixtures_labels_counts(centres, form, engine):
    y = clusters(len(centres), 2 if form == "assigned" else 6)
    parts = by_order(y, centres)
    exact = special.logsumexp(list(parts.values()))
    found = posterior(mixture(y, centres, form), engine=engine, draws=500)
    assert abs(found.log_normalizer - exact) < 3 * found.error < 0.25
    if form != "ordered":
        lowest = sum(np.exp(own - exact) for order, own in parts.items() if order[0] == 0)
        assert np.mean(found.draws.theta[:, 0] < 5) == pytest.approx(lowest, abs=0.06)


@slow
@tolerate_warnings
@pytest.mark.parametrize("centres", [[0.0, 0.0], [-0.5, 0.5]])
@pytest.mark.parametrize("broken", [False, True])
def test_masses_are_the_priors_only_with_the_chance_of_each_order(centres, broken, monkeypatch):
    if broken:
        right = SortedFold.unfolded
        monkeypatch.setattr(SortedFold, "unfolded", lambda *given: (right(*given)[0], 0.0))
    with pm.Model() as model:
        mu = pm.Normal("mu", centres, 2)
        pm.NormalMixture("y", [0.5, 0.5], mu, sigma=1, observed=[-2.5, -2, -1.5, 1.5, 2, 2.5])
    draws = posterior(model, draws=4000).draws
    for place in ([2, -2], [-2, 2]):
        ours = np.exp(draws.log_masses) @ stats.norm.pdf(draws.theta, place, 0.4).prod(axis=1)
        exact = stats.norm.pdf(place, centres, np.hypot(2, 0.4)).prod()
        assert (ours == pytest.approx(exact, rel=0.08)) != broken


@slow
@tolerate_warnings
@pytest.mark.parametrize(("centred", "spread"), [(True, 0.0), (False, 5.0)])
def test_the_error_allows_for_a_funnels_neck(centred, spread):
    y = np.random.default_rng(0).normal(0, np.hypot(spread, 0.3), 10)
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 5)
        u = pm.Normal("u", mu, tau, shape=10) if centred else mu + tau * pm.Normal("u", shape=10)
        pm.Normal("y", u, 0.3, observed=y)
    taus, step = np.linspace(0.002, 30, 7500, retstep=True)
    variances = taus**2 + 0.09
    scores = -np.sum((y - y.mean()) ** 2) / (2 * variances) - 4.5 * np.log(2 * np.pi * variances)
    scores += stats.norm.logpdf(y.sum() / np.sqrt(10), 0, np.sqrt(250 + variances))
    exact = special.logsumexp(scores + stats.halfnorm.logpdf(taus, 0, 5), b=step)
    for seed in range(3):
        found = posterior(model, random_seed=seed)
        assert abs(found.log_normalizer - exact) < 2.5 * found.error < 1


@slow
def test_two_errors_cover_the_truth_even_with_two_chains():
    x, y = linear_data(20, 2)
    model, exact = conjugate(x, y), Exact(x, y).log_normalizer
    found = [posterior(model, **QUICK | {"random_seed": seed}) for seed in range(100)]
    scores = np.array([abs(own.log_normalizer - exact) / own.error for own in found])
    assert np.mean(scores < 2) > 0.92
    assert np.mean(scores < 0.5) < 0.6


@slow
@tolerate_warnings
def test_a_mode_that_a_trace_lacks_is_found():
    y = np.array([8.8, 9.3, 9.1])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b", 0, 3) ** 2, 0.3, observed=pm.Data("seen", y))
    grid, step = np.linspace(-5, 5, 20_001, retstep=True)
    scores = stats.norm.logpdf(y[:, None], grid**2, 0.3).sum(axis=0) + stats.norm.logpdf(grid, 0, 3)
    one_sided = trace(b=np.random.default_rng(0).normal(3.01, 0.03, 500))
    fit = pb.certify(one_sided, model, **DEFAULT)
    assert fit.log_normalizer.item() == pytest.approx(special.logsumexp(scores, b=step), abs=0.05)


@slow
@tolerate_warnings
@pytest.mark.parametrize("fitted", [True, False])
def test_a_run_that_lags_behind_its_prior_claims_no_error(fitted, monkeypatch):
    if not fitted:
        monkeypatch.setattr("pacbayes_pymc.engines.smc.modes._ENOUGH_SURVIVORS", 1.0)
    x, y = strong_signal(300, 3, 0.01)
    with unknown_noise(x, y, indicators=1) as model:
        pm.Potential("positive", pm.math.switch(pm.Normal("idle") > 0, 0, -np.inf))
    found = posterior(model, draws=500)
    parts = [log_normalizer_of_unknown_noise(x[:, :k], y) for k in (2, 3)]
    if fitted:
        assert abs(found.log_normalizer - special.logsumexp(parts, b=0.5)) < 3 * found.error < 1
    else:
        assert np.isnan(found.error)


def test_only_an_exact_error_prints_as_zero():
    table = pd.DataFrame({"ln Z": [-1.0, -2.0], "± ln Z": [0.0002, 0.0]})
    lines = Summary.of("title", [Section("weights", table)]).splitlines()
    assert [line.split()[-1] for line in lines[-2:]] == ["0.001", "0.000"]
