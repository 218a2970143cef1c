"""The densities that are fitted to many columns, against closed forms and brute force."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from pacbayes_pymc.engines import diagnostics
from pacbayes_pymc.engines.densities.hierarchy import Hierarchy
from pacbayes_pymc.engines.densities.low_rank import Normal
from pacbayes_pymc.engines.densities.preconditioner import Preconditioner
from pacbayes_pymc.engines.densities.references import Layered
from pacbayes_pymc.engines.prior_mass import missing_constant
from pacbayes_pymc.engines.problem import Marginal, evaluate


def funnel(theta):
    """A centre, a log spread and effects around the centre: a normalised density."""
    centre, log_spread, *effects = theta
    z = (np.array(effects) - centre) * np.exp(-log_spread)
    value = -(centre**2 + log_spread**2 + z @ z + len(theta) * np.log(2 * np.pi)) / 2
    pull = z * np.exp(-log_spread)
    force = np.r_[pull.sum() - centre, z @ z - len(z) - log_spread, -pull]
    return value - len(z) * log_spread, force


def funnel_draws(size, effects, rng):
    theta = rng.normal(size=(size, 2 + effects))
    theta[:, 2:] = theta[:, :1] + np.exp(theta[:, 1:2]) * theta[:, 2:]
    return theta, np.array(["centre", "spread", *["effect"] * effects])


def random_frame(rng):
    follows = np.array([1, 0, 1, 0, 1])
    hierarchy = Hierarchy(
        np.array([1, 3]),
        rng.normal(size=2),
        rng.normal(size=(2, 2)),
        rng.normal(size=(3, 5)) * follows,
        rng.normal(0, 0.2, (2, 5)) * follows,
    )
    directions = np.linalg.qr(rng.normal(size=(5, 2)))[0].T.copy()
    normal = Normal(rng.normal(size=5), rng.uniform(0.5, 2, 5), directions, np.array([-0.6, 1.5]))
    return Preconditioner(normal, hierarchy)


@settings(max_examples=15)
@given(st.integers(0, 10**6))
def test_a_frame_has_the_inverse_volume_and_gradient_that_it_claims(seed):
    rng = np.random.default_rng(seed)
    frame = random_frame(rng)
    white = rng.normal(size=(1, 5))
    theta, log_volume = frame.colour(white)
    np.testing.assert_allclose(frame.whiten(theta), white, atol=1e-9)
    steps = 1e-6 * np.eye(5)
    jacobian = (frame.colour(white + steps)[0] - frame.colour(white - steps)[0]) / 2e-6
    assert log_volume[0] == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-5)

    def density(theta):
        return np.sin(theta).sum(), np.cos(theta)

    above, below = (frame.evaluate(density, white + sign * steps)[0] for sign in (1, -1))
    (force,) = frame.evaluate(density, white)[1]
    np.testing.assert_allclose(force, (above - below) / 2e-6, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(frame.carried(density)(white[0])[1], force)


@pytest.mark.parametrize(("columns", "most_nats"), [(20, 0.05), (600, 2.0)])
def test_a_normal_with_a_few_strong_directions_is_recovered(columns, most_nats):
    """With 600 columns and 400 draws, the draws' own means and variances would cost 1.5 nats."""
    rng = np.random.default_rng(0)
    units = 10 ** rng.uniform(-3, 3, columns)
    loadings = rng.normal(size=(columns, 3))
    covariance = np.eye(columns) + loadings @ loadings.T
    unit_draws = rng.multivariate_normal(np.zeros(columns), covariance, 800, method="cholesky")
    forces = -np.linalg.solve(covariance, unit_draws.T).T / units
    theta = (5 + unit_draws) * units
    normal = Normal.fitted(theta[:400], forces[:400])
    ours = stats.norm.logpdf(normal.whiten(theta[400:])).sum(axis=1) - normal.log_volume
    exact = stats.multivariate_normal(cov=covariance).logpdf(unit_draws[400:]) - np.log(units).sum()
    assert abs(np.mean(exact - ours)) < most_nats


def test_a_frame_straightens_a_funnel():
    theta, labels = funnel_draws(2000, 50, np.random.default_rng(0))
    values, forces = evaluate(funnel, theta)
    frame = Preconditioner.fitted(theta[:1000], forces[:1000], labels)
    white = frame.whiten(theta[1000:])
    ours = stats.norm.logpdf(white).sum(axis=1) - frame.colour(white)[1]
    best_normal = stats.multivariate_normal(theta.mean(axis=0), np.cov(theta.T))
    assert 0 < np.mean(values[1000:] - ours) < 1
    assert np.mean(values - best_normal.logpdf(theta)) > 30


@pytest.mark.parametrize("leaders", [True, False])
def test_a_layered_density_is_normalised(leaders):
    rng = np.random.default_rng(1)
    theta, labels = funnel_draws(600, 3, rng)
    theta = theta if leaders else rng.normal(2, 3, (600, 5))
    density = Layered.fitted(theta, labels if leaders else np.full(5, "one"))
    assert (density.of_leaders is not None) == leaders
    wide = stats.t(4).rvs((400_000, 5), random_state=rng)
    log_proposal = stats.t(4).logpdf(wide).sum(axis=1)
    if leaders:
        wide[:, 2:] = wide[:, :1] + np.exp(wide[:, 1:2].clip(-5, 5)) * wide[:, 2:]
        log_proposal -= 3 * wide[:, 1].clip(-5, 5)
    else:
        wide = 2 + 3 * wide
        log_proposal -= 5 * np.log(3)
    assert np.exp(density.log_density(wide) - log_proposal).mean() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("ordered", [False, True])
def test_a_missing_constant_is_found_and_never_overstated(ordered):
    def draw(size, rng):
        theta = np.log(rng.gamma(3, size=(size, 2)))
        return np.where(ordered & (theta[:, :1] > theta[:, 1:]), np.nan, theta)

    def log_density(theta):
        found = (stats.gamma(3).logpdf(np.exp(theta)) + theta).sum(axis=1) + 4
        return np.where(ordered & (theta[:, 0] > theta[:, 1]), -np.inf, found)

    marginal = Marginal(("x",), 2, draw, log_density)
    found = [missing_constant(marginal, np.random.default_rng(seed)) for seed in range(8)]
    assert np.mean([own.likely.value for own in found]) == pytest.approx(-4, abs=0.04)
    assert 0.75 < np.mean([np.exp(own.safe + 4) for own in found]) < 1.02


def test_one_stuck_column_among_thousands_is_found():
    theta = np.random.default_rng(0).normal(size=(4, 100, 3000))
    labels = np.array(["fine"] * 3000)
    labels[1234] = "bad"
    assert not list(diagnostics.of_runs(theta, labels, 0.0))
    theta[0, :, 1234] += 2
    (message,) = diagnostics.of_runs(theta, labels, 0.0)
    assert "Poor mixing of 'bad' " in message
