"""Posteriors that need no chain: exact answers, unbiased masses, and traps that must be left."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pacbayes_pymc as pb
from pacbayes_pymc.core.draws import Sampling, Tempering
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.engines.densities.mixture import Mixture
from pacbayes_pymc.engines.frozen_schedule import FrozenSchedule, Start
from pacbayes_pymc.engines.nuts import sampler
from pacbayes_pymc.engines.particles import LogFactor, Particles
from pacbayes_pymc.engines.problem import Problem
from pacbayes_pymc.engines.smc import near_normal
from pacbayes_pymc.engines.smc.tall import TallAnnealer
from tests.helpers.models import DEFAULT, draws_of

ROWS = 10_000
PRIOR = LogFactor(lambda t: stats.norm._logpdf(t / 3).sum(axis=1) - t.shape[1] * np.log(3))


def annealer(row_terms, y, columns, seed=0, draws=500):
    """`row_terms` gives draws × rows of log-likelihoods."""

    def energy(loss, weights):
        weights = np.ones(len(y)) if weights is None else weights
        used = weights > 0
        return LogFactor(lambda theta: row_terms(theta, y[used]) @ weights[used])

    problem = Problem(
        prior=Start(lambda size, rng: rng.normal(0, 3, (size, columns)), {PRIOR: 1.0}),
        potential=None,
        constraints=(),
        energy=energy,
        labels=np.array(list("ab"[:columns])),
        discrete=np.zeros(columns, bool),
        normalised=True,
        flat_loss=False,
        rows=len(y),
        smooth=None,
        doubtful=None,
        constrain=lambda theta: theta,
        unconstrain=lambda theta: theta,
    )
    return TallAnnealer(problem, Sampling(draws, 1, Seed(seed)))


def around(mean_of):
    return lambda theta, y: -np.square(y - mean_of(theta)[:, None]) / 2


@pytest.mark.parametrize("units", [1.0, 1e-4])
def test_a_tall_regression_is_exact_without_any_chain(units, monkeypatch):
    monkeypatch.setattr(sampler, "run", None)
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(ROWS, 3)) + 3 * rng.normal(size=(ROWS, 1))) / units
    y = x @ [units, -units, 0] + rng.normal(size=ROWS)
    with pm.Model() as model:
        pm.Normal("y", pm.Data("x", x) @ pm.Normal("beta", shape=3), 1, observed=y)
    fit = pb.bma(model, **DEFAULT | {"draws": 500, "chains": 2})
    precision = np.eye(3) + x.T @ x
    mean = np.linalg.solve(precision, x.T @ y)
    exact = stats.norm.logpdf(y - x @ mean).sum()
    exact -= (mean @ mean + np.linalg.slogdet(precision)[1]) / 2
    assert fit.log_normalizer["model"] == pytest.approx(exact, abs=0.04)
    white = (draws_of(fit.traces["model"], "beta") - mean) @ np.linalg.cholesky(precision)
    assert stats.kstest(white.ravel(), "norm").pvalue > 0.001
    assert len(np.unique(white[:, 0])) > 0.97 * len(white)


def test_a_skewed_posterior_keeps_its_skew():
    """The log of a Poisson rate, after eight events."""
    y = np.r_[np.ones(8), np.zeros(ROWS - 8)]
    own = annealer(lambda t, y: y * t - np.exp(t), y, 1, draws=2000)
    assert own.suits(Tempering(1.0))
    found = own.sample(Tempering(1.0))
    grid = np.linspace(-12, -4, 4001)
    log_density = 8 * grid - ROWS * np.exp(grid) + PRIOR.values(grid[:, None])
    exact = special.logsumexp(log_density) + np.log(grid[1] - grid[0])
    assert found.log_normalizer == pytest.approx(exact, abs=0.025)
    ranks = np.interp(found.draws.theta[:, 0], grid, special.softmax(log_density).cumsum())
    assert stats.kstest(ranks, "uniform").pvalue > 0.001


@pytest.mark.parametrize("twin", [None, "the better of two runs", "an unnormalised proposal"])
def test_masses_are_unbiased_under_a_bad_proposal(twin, monkeypatch):
    """The trial is made to accept a t in the wrong place, and a run keeps eight draws."""
    y = np.random.default_rng(0).normal(0.5, 1, 4)
    bad = Mixture(np.ones(1), np.array([[-0.7]]), np.array([[[1.2]]]), 5.0)
    monkeypatch.setattr(near_normal, "_by_curvature", lambda *_: bad)
    monkeypatch.setattr(near_normal, "_EVEN", 0.0)
    own = annealer(around(lambda t: t[:, 0]), y, 1, draws=8)
    schedule = own._planned(Tempering(1.0))[1].final_schedule()
    assert schedule.start.surplus > 3
    assert not schedule.stages[0].moves
    if twin == "an unnormalised proposal":
        start = replace(schedule.start, draw=replace(bad, degrees=1.0).draw)
        schedule = FrozenSchedule(start, schedule.stages)
    rng, sums = np.random.default_rng(1), []
    for _ in range(1500):
        run = schedule.run(8, rng)
        if twin == "the better of two runs":
            run = max(run, schedule.run(8, rng), key=lambda x: x.log_normalizer)
        masses = np.exp(own.log_masses(run.theta, run.log_normalizer - run.log_densities))
        sums.append(masses @ (np.abs(run.theta[:, 0] - y.mean()) < 0.7))
    exact = np.diff(stats.norm.cdf(y.mean() + np.array([-0.7, 0.7]), 0, 3))[0]
    error = np.std(sums) / np.sqrt(len(sums))
    assert error < 0.02 * exact
    assert (abs(np.mean(sums) - exact) < 3.5 * error) == (twin is None)


@pytest.mark.parametrize(
    ("mean_of", "columns", "truth"),
    [
        (lambda t: t[:, 0] ** 2, 1, 1.0),
        (lambda t: t[:, 0] ** 2, 1, 0.05),  # few rows show one mode, and all rows two
        (lambda t: np.abs(t[:, 0] - 1), 1, 0.04),
        (lambda t: t[:, 0] * t[:, 1], 2, 1.0),
        (lambda t: t[:, 0] ** 3 - 4 * t[:, 0], 1, 0.5),
    ],
)
def test_modes_and_ridges_are_left_to_a_chain(mean_of, columns, truth):
    y = np.random.default_rng(0).normal(size=ROWS)
    for seed in range(3):
        own = annealer(around(mean_of), y - y.mean() + truth, columns, seed)
        assert not own.suits(Tempering(1.0))


def test_a_t_that_misses_some_of_the_rough_draws_is_dropped():
    rng = np.random.default_rng(0)
    near = LogFactor(lambda t: np.logaddexp(-(t[:, 0] ** 2) / 2, -3 - (t[:, 0] - 30) ** 2 / 2))
    rough = Particles.at(rng.normal(size=(500, 1)), {near: 1.0})
    cloud = near_normal.without_moves(rough, {near: 1.0}, rng)
    assert near_normal.covers(cloud, rough)
    both = Particles.at(np.vstack([rough.theta, [[30.0]]]), {near: 1.0})
    assert not near_normal.covers(cloud, both)


@pytest.mark.parametrize("seed", range(3))
def test_modes_that_a_few_rows_cannot_rank_are_left_to_another_engine(seed):
    """One peak is fitted to two of nearly equal height."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, ROWS)

    def peak(x, place):
        return 3 * np.exp(-5 * (x - place) ** 2)

    rows = np.column_stack([x, peak(x, -1) + 0.95 * peak(x, 1) + rng.normal(size=ROWS)])
    own = annealer(lambda t, rows: -np.square(rows[:, 1] - peak(rows[:, 0], t)) / 2, rows, 1, seed)
    assert not own.suits(Tempering(1.0))
