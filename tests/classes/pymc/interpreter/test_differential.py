"""The interpreter against PyMC, over its distributions and over indexing and linear algebra."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

from tests.helpers import differential
from tests.helpers.differential import X, Y, add, compare_with_pymc, drawn_by_pymc, expression_model

DRAWS = 2000
# Two samples of one distribution are this far apart, in units of their error, less than once in
# 10,000 times.
FAR = 4.5
RARE = 1e-5


def cases(names, quick):
    return [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in names]


def assert_follows(draws, log_density, whole):
    """Compare draws with the distribution function that a density gives by summation."""
    low, high = np.quantile(draws, [0.02, 0.98])
    grid = np.arange(low, high + 1) if whole else np.linspace(low, high, 2001)
    density = np.exp(log_density(grid))
    if whole:
        expected = np.cumsum(density)
    else:
        expected = np.append(0, np.cumsum((density[1:] + density[:-1]) / 2 * np.diff(grid)))
    found = np.searchsorted(np.sort(draws), grid, side="right") - (draws < low).sum()
    assert np.abs(found / len(draws) - expected).max() < stats.kstwo.isf(RARE, len(draws)) + 0.005


@pytest.mark.parametrize("case", cases(differential.REAL | differential.WHOLE, {"TruncatedNormal"}))
def test_as_a_prior(case):
    with pm.Model() as model:
        value = add(case, "value", pm.LogNormal("s", 0, 0.7))
        pm.Normal("y", pt.tanh(value) * X[:, 0], 1, observed=Y)
    parameters = compare_with_pymc(model)[0].parameters
    theta = parameters.draw(DRAWS, np.random.default_rng(3))
    # Given its parent, each draw's place in the density is uniform. So the hierarchy is kept.
    column = theta[:, -1]
    whole = case in differential.WHOLE
    grid = np.arange(-3, 200) if whole else np.nanquantile(column, np.linspace(0.002, 0.998, 401))
    points = np.stack(np.broadcast_arrays(theta[:400, :1], grid), axis=-1).reshape(-1, 2)
    log_joint = sum(term.values(points) for term in parameters.prior.target).reshape(400, -1)
    log_parent = stats.norm.logpdf(theta[:400, :1], 0, 0.7)
    mass = np.nan_to_num(np.exp(log_joint - log_parent)) * (1 if whole else np.gradient(grid))
    assert np.median(mass.sum(axis=1)) == pytest.approx(1, abs=0.15)
    drawn = column[:400, None]
    jitter = np.random.default_rng(4).random((400, 1))
    places = (mass * ((grid < drawn) + jitter * (grid == drawn))).sum(axis=1) / mass.sum(axis=1)
    for half in (theta[:400, 0] < 0, theta[:400, 0] >= 0):
        assert stats.kstest(places[half], "uniform").pvalue > RARE


@pytest.mark.parametrize("case", cases(differential.JOINT, {"ZeroSumNormal"}))
def test_as_a_joint_prior(case):
    with pm.Model() as model:
        value = add(case, "value", pm.LogNormal("s", 0, 0.7))
        value = value[0] if isinstance(value, tuple) else value
        pm.Normal("y", pt.tanh(value).sum() * X[:, 0], 1, observed=Y)
    parameters = compare_with_pymc(model)[0].parameters
    ours = parameters.constrain(parameters.draw(DRAWS, np.random.default_rng(3)))
    theirs = drawn_by_pymc([model["s"], model["value"]], DRAWS)

    def summaries(s, value):
        value = value.reshape(DRAWS, -1)
        features = np.column_stack([np.tanh(value), np.abs(np.tanh(value))])
        return np.column_stack([features, features * np.log(s)[:, None]])

    found, expected = summaries(ours["s"], ours["value"]), summaries(*theirs)
    error = np.sqrt((found.var(axis=0) + expected.var(axis=0)) / DRAWS)
    assert (np.abs(found.mean(axis=0) - expected.mean(axis=0)) <= FAR * error + 1e-9).all()


@pytest.mark.parametrize("case", cases(differential.UNIVARIATE, {"Censored", "TruncatedNormal"}))
def test_as_a_likelihood(case):
    with pm.Model():
        y = drawn_by_pymc(add(case, "y", pt.full(12, 0.5), shape=12), 1)
    with pm.Model() as model:
        s = pm.Deterministic("s", pt.exp(pm.Normal("b", 0, 0.1) * pm.Data("x", X[:, 0])))
        add(case, "y", s, observed=y, shape=s.shape)
    binding, theta = compare_with_pymc(model)
    # A censored response is predicted uncensored.
    has_mean = "Cauchy" not in case and "Censored" not in case
    has_mean &= binding.model.predict(theta, binding.rows).ndim == 2
    theta = 5 * np.abs(theta).max(keepdims=True)
    row = binding.rows.take([0])
    many = binding.rows.take(np.zeros(DRAWS // 4, dtype=int))
    draws = binding.model.simulate(theta[[0] * 4], many, np.random.default_rng(5)).ravel()
    with pm.Model():
        same = add(case, "y", pt.as_tensor(np.exp(theta[0, 0] * X[0, 0])))
    if case in differential.MIXED:
        theirs = drawn_by_pymc(same, DRAWS)
        assert stats.ks_2samp(draws, theirs).pvalue > RARE
    else:

        def log_density(grid):
            rows = row.take(np.zeros(len(grid), dtype=int))
            return binding.model.log_likelihood(theta, replace(rows, response=grid))[0]

        assert_follows(draws, log_density, case in differential.WHOLE)
    if has_mean:
        error = draws.std() / np.sqrt(DRAWS)
        assert binding.model.predict(theta, row)[0, 0] == pytest.approx(
            draws.mean(), abs=FAR * error
        )


@pytest.mark.parametrize(
    "case", cases(differential.EXPRESSIONS, {"outer indexes", "empty index", "ifelse", "sort"})
)
@pytest.mark.slow
def test_indexing_and_linear_algebra_also_in_threads(case):
    binding, _ = compare_with_pymc(expression_model(case))
    assert binding.model.separate
    batches = np.random.default_rng(7).normal(size=(8, 60, 15))
    energy = binding.model.energy(binding.rows, None, None).values
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)  # or the threads would hardly ever meet
    try:
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(energy, batches))
    finally:
        sys.setswitchinterval(interval)
    np.testing.assert_array_equal(found, [energy(batch) for batch in batches])
