"""The engine alone: invariant moves, and prior masses that are unbiased however poor the run."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from pacbayes_pymc.core.weights import resample
from pacbayes_pymc.engines.densities.mixture import Mixture, fit_mixture
from pacbayes_pymc.engines.frozen_schedule import FrozenSchedule, Stage, Start
from pacbayes_pymc.engines.metropolis import Move, ProposedStep, Survey, advance
from pacbayes_pymc.engines.particles import LogFactor, Particles
from pacbayes_pymc.engines.smc.adaptive_run import AdaptiveRun
from pacbayes_pymc.engines.smc.moves import (
    Autoregressive,
    Dilation,
    Hamiltonian,
    Lattice,
    Stride,
)

PRIOR = LogFactor(lambda t: stats.norm._logpdf(t).sum(axis=1), lambda t: -t)
ENERGY = LogFactor(lambda t: -0.5 * np.square(t - 1).sum(axis=1), lambda t: 1 - t)
START = Start(lambda size, rng: rng.standard_normal((size, 1)), {PRIOR: 1.0})
ASKEW = Mixture(np.array([0.3, 0.7]), np.array([[-1.0], [2.0]]), np.array([[[0.5]], [[2.0]]]), 4.0)
FIRST = np.array([0])


def mass_above_zero(schedule, runs=3000, tries=1):
    rng, totals = np.random.default_rng(0), []
    for _ in range(runs):
        run = max((schedule.run(8, rng) for _ in range(tries)), key=lambda own: own.log_normalizer)
        masses = np.exp(run.log_normalizer - run.log_densities + PRIOR.values(run.theta)) / 8
        totals.append(masses @ (run.theta[:, 0] > 0))
    return np.mean(totals), np.std(totals) / np.sqrt(runs)


def stages():
    move = Autoregressive(FIRST, ASKEW, 0.5, 0.3)
    return tuple(Stage({PRIOR: 1.0, ENERGY: rate}, (move,)) for rate in (0.2, 0.5))


@pytest.mark.parametrize("start", [START, Start(ASKEW.draw, {LogFactor(ASKEW.log_density): 1.0})])
def test_prior_masses_are_unbiased_with_eight_particles_and_one_move(start):
    mean, error = mass_above_zero(FrozenSchedule(start, stages()))
    assert abs(mean - 0.5) < 3.5 * error < 0.025


def test_a_run_knows_the_variance_of_its_normaliser():
    rng = np.random.default_rng(0)
    runs = [FrozenSchedule(START, stages()).run(100, rng) for _ in range(400)]
    spread = np.var([run.log_normalizer for run in runs])
    assert np.mean([run.variance for run in runs]) == pytest.approx(spread, rel=0.2)


def test_keeping_the_better_of_two_runs_is_caught():
    mean, error = mass_above_zero(FrozenSchedule(START, stages()), 1000, tries=2)
    assert mean - 0.5 > 3.5 * error


@pytest.mark.parametrize(
    "move",
    [
        Autoregressive(FIRST, ASKEW, 0.5, 0.0),
        Autoregressive(FIRST, ASKEW, 0.5, 1.0),
        Hamiltonian(FIRST, np.array([1.0]), np.array([[2.0]]), np.array([[0.5]]), 0.8),
        Stride(np.array([0.05])),
    ],
)
def test_moves_keep_their_target(move):
    rng = np.random.default_rng(0)
    particles = first = START.particles(40_000, rng)
    for _ in range(8):
        particles = advance(move, particles, START.target, rng)[0]
    assert stats.kstest(particles.theta[:, 0], "norm").pvalue > 0.001
    assert (particles.theta != first.theta).mean() > 0.8


def test_an_adaptive_run_takes_a_move_that_it_has_never_heard_of(monkeypatch):
    class Walk(Move):
        @classmethod
        def offered(cls, survey, last):
            return [cls()]

        def propose(self, theta, target, rng):
            return ProposedStep(theta + rng.standard_normal(theta.shape))

    monkeypatch.setattr("pacbayes_pymc.engines.smc.adaptive_run.MOVES", (Walk,))
    run = AdaptiveRun(np.array([False]), 2000, np.random.default_rng(0))
    cloud = run.arrive(run.begin(START), {PRIOR: 1.0, ENERGY: 3.0})
    assert {type(move) for stage in cloud.schedule.stages for move in stage.moves} == {Walk}
    assert cloud.particles.theta.mean() == pytest.approx(0.75, abs=0.05)


@pytest.mark.parametrize("broken", [False, True])
def test_dilation_finds_and_keeps_a_funnel_only_with_its_jacobian(broken, monkeypatch):
    rng = np.random.default_rng(0)
    theta = rng.standard_normal((20_000, 5))
    assert not Dilation.offered(Survey(theta, {}, np.zeros(5, bool)), None)
    theta[:, 1:] *= np.exp(theta[:, :1])
    funnel = LogFactor(
        lambda t: PRIOR.values(t[:, :1]) + PRIOR.values(t[:, 1:] / np.exp(t[:, :1])) - 4 * t[:, 0]
    )
    (move,) = Dilation.offered(Survey(theta, {}, np.zeros(5, bool)), None)
    if broken:
        right = Dilation.propose
        monkeypatch.setattr(Dilation, "propose", lambda *at: replace(right(*at), correction=0.0))
    particles = Particles(theta, {}).scored({funnel: 1.0})
    for _ in range(8):
        particles = advance(move, particles, {funnel: 1.0}, rng)[0]
    assert (stats.kstest(particles.theta[:, 0], "norm").pvalue < 0.001) == broken
    assert (particles.theta != theta).mean() > 0.9


@pytest.mark.parametrize("seen", [[1] * 50, [0] * 40 + [1] * 10, [-7, 2, 2, 2, 5, 11, 11, 30]])
def test_a_fitted_start_of_whole_numbers_is_normalised_and_matches_its_draws(seen):
    start = Start.fitted(np.array(seen, dtype=float)[:, None], np.array([True]))
    grid = np.arange(-400.0, 400)
    with np.errstate(divide="ignore"):
        masses = np.exp(Particles(grid[:, None], {}).scored(start.target).log_density(start.target))
    assert masses.sum() == pytest.approx(1)
    counts = np.bincount(start.draw(200_000, np.random.default_rng(0))[:, 0].astype(int) + 400)
    expected = 200_000 * masses[: len(counts)]
    assert (np.abs(counts - expected) < 5 * np.sqrt(expected) + 3).all()


def test_a_fitted_start_with_patterns_weighs_its_own_draws_correctly():
    rng = np.random.default_rng(0)
    whole = rng.choice(3, (600, 2), p=[0.7, 0.25, 0.05])
    theta = np.column_stack([whole, whole.sum(axis=1) + rng.normal(0, 0.5, 600)])
    start = Start.fitted(theta, np.array([True, True, False]))
    drawn = start.particles(200_000, rng)
    other = stats.binom.logpmf(drawn.theta[:, :2], 2, 0.2).sum(axis=1)
    other += stats.norm.logpdf(drawn.theta[:, 2], drawn.theta[:, :2].sum(axis=1), 0.6)
    assert np.exp(other - drawn.log_density(start.target)).mean() == pytest.approx(1, abs=0.015)


def test_whole_number_moves_keep_their_target_beyond_the_seen_range():
    rng, target = (
        np.random.default_rng(0),
        {LogFactor(lambda t: stats.poisson.logpmf(t[:, 0], 3)): 1.0},
    )
    particles = Particles(rng.poisson(3, (40_000, 1)).astype(float), {}).scored(target)
    (move,) = Lattice.offered(Survey(np.array([[2.0], [4.0]]), target, np.ones(1, bool)), None)
    with np.errstate(all="ignore"):
        for _ in range(10):
            particles = advance(move, particles, target, rng)[0]
    shares = np.bincount(particles.theta[:, 0].astype(int))[:8] / 40_000
    np.testing.assert_allclose(shares, stats.poisson.pmf(range(8), 3), atol=0.007)


def test_swaps_keep_a_target_with_unequal_marginals():
    rng, means = np.random.default_rng(0), np.array([0.5, 2.0, 4.0])
    target = {LogFactor(lambda t: stats.poisson.logpmf(t, means).sum(axis=1)): 1.0}
    particles = Particles(rng.poisson(means, (40_000, 3)).astype(float), {}).scored(target)
    move = Lattice.offered(Survey(particles.theta[:20], target, np.ones(3, bool)), None)[0]
    with np.errstate(all="ignore"):
        for _ in range(15):
            particles = advance(move, particles, target, rng)[0]
    np.testing.assert_allclose(np.cov(particles.theta.T), np.diag(means), atol=0.08)
    np.testing.assert_allclose(particles.theta.mean(axis=0), means, atol=0.03)


def test_mixed_start_is_normalised_and_matches_its_draws():
    start = Start(ASKEW.draw, {LogFactor(ASKEW.log_density, ASKEW.gradient): 1.0}).mixed_with(
        START, 0.3
    )
    (term,), grid = start.target, np.linspace(-200, 200, 200_001)
    density = np.exp(term.values(grid[:, None]))
    assert integrate.trapezoid(density, grid) == pytest.approx(1, abs=1e-5)
    below = (start.draw(50_000, np.random.default_rng(0)) < 1).mean()
    assert below == pytest.approx(density[grid < 1].sum() * 0.002, abs=0.01)
    slope = np.gradient(np.log(density), grid)[99_000:101_000]
    np.testing.assert_allclose(term.gradient(grid[99_000:101_000, None])[:, 0], slope, atol=1e-4)


def test_fitted_mixture_finds_far_modes_in_any_units():
    rng = np.random.default_rng(0)
    theta = rng.normal(size=(1000, 3)) + np.where(np.arange(1000) < 200, 30, 0)[:, None]
    units = np.array([1e-8, 1, 1e8])
    plain, scaled = fit_mixture(theta, 8), fit_mixture(theta * units, 8)
    assert sorted(plain.weights) == pytest.approx([0.2, 0.8], abs=0.01)
    np.testing.assert_allclose(scaled.log_density(theta * units), plain.log_density(theta), 1e-6)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=20).filter(lambda w: sum(w) > 0.1))
def test_resampling_is_ordered_and_proportional(weights):
    weights = np.array(weights) / sum(weights)
    picked = resample(weights, 50, np.random.default_rng(0))
    assert (np.diff(picked) >= 0).all()
    assert (np.abs(np.bincount(picked, minlength=len(weights)) - 50 * weights) < 1 + 1e-9).all()
