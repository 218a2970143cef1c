"""The betting bounds as plain functions, where the chance of failure can be summed exactly."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

import pacbayes_pymc as pb
from pacbayes_pymc._betting import LossSpread, holdout_bound, least_log_wealth
from pacbayes_pymc.online.certificates import stream_bound

some_losses = arrays(float, st.integers(2, 60), elements=st.floats(0, 1))
bets = st.floats(0.01, 0.99)


def mostly(usual, ones, n):
    return np.where(np.arange(n) < ones, 1.0, usual)


def test_the_check_value():
    assert pb.bounds.betting([0.1] * 100, 0, 100, bet=0.9) == pytest.approx(0.12984, abs=5e-6)
    assert pb.bounds.holdout(0.1, 100) == pytest.approx(0.18883, abs=5e-6)


@given(st.integers(0, 50), st.floats(0, 20), st.floats(0.05, 5))
def test_for_errors_one_bet_is_catonis_bound(errors, kl, rate):
    expected = pb.bounds.catoni(errors / 50, kl, 50, rate=rate)
    for given_losses in (mostly(0.0, errors, 50), errors / 50):
        found = pb.bounds.betting(given_losses, kl, 50, bet=-np.expm1(-rate))
        assert found == pytest.approx(expected)


@given(some_losses, st.floats(0, 30))
def test_the_mean_alone_is_looser_and_no_mixture_beats_the_best_bet(losses, kl):
    n = len(losses)
    bound = pb.bounds.betting(losses, kl, n)
    assert losses.mean() - 1e-12 <= bound <= pb.bounds.betting(losses.mean(), kl, n) + 1e-12
    assert bound <= pb.bounds.betting(losses, kl + 1, n)
    grid = 1 / (1 + np.exp(np.linspace(-9, 9, 145)))
    assert bound >= min(pb.bounds.betting(losses, kl, n, bet=bet) for bet in grid) - 1e-12


@given(some_losses, bets)
def test_knots_and_moments_never_overstate_the_wealth(losses, bet):
    exact = np.log1p(-bet * losses).mean()
    spread = LossSpread.of(losses)
    assert spread.mean == pytest.approx(losses.mean(), abs=1e-12)
    assert exact - 0.02 <= spread.log_wealth(np.array([bet]))[0] <= exact + 1e-12
    least = least_log_wealth(losses.mean(), np.square(losses).mean(), np.array(bet))
    assert losses.mean() * np.log1p(-bet) - 1e-9 <= least <= exact + 1e-9


def test_draws_count_by_their_weights():
    losses = np.random.default_rng(0).random((2, 40)) ** [[1], [4]]
    weighted = LossSpread.of(losses, np.array([0.25, 0.75]))
    repeated = LossSpread.of(losses[[0, 1, 1, 1]])
    np.testing.assert_allclose(weighted.weights, repeated.weights / 4, atol=1e-12)


def test_best_of_many_hypotheses_is_covered_only_with_its_kl():
    n, count, usual, chance = 100, 10**6, 0.15, 0.2
    truth = chance + (1 - chance) * usual
    fewest = -np.diff(stats.binom.sf(np.arange(-1, n + 1), n, chance) ** count)

    def failure(kl):
        return fewest @ [
            pb.bounds.betting(mostly(usual, k, n), kl, n) < truth for k in range(n + 1)
        ]

    assert failure(np.log(count)) <= 0.05 < 0.5 < failure(0)


@pytest.mark.parametrize(("usual", "chance"), [(0.1, 0.02), (0.3, 0.1), (0.0, 0.3)])
@pytest.mark.parametrize("variance_share", [1.0, 0.2, 0.02])
def test_holdout_covers_whatever_the_guess_and_a_larger_delta_fails(usual, chance, variance_share):
    n = 80
    truth = chance + (1 - chance) * usual
    ones = np.arange(25)

    def failure(delta):
        spreads = [LossSpread.of(mostly(usual, k, n)) for k in ones]
        bounds = np.array([holdout_bound(own, n, delta, variance_share) for own in spreads])
        return stats.binom.pmf(ones, n, chance) @ (bounds < truth)

    assert failure(0.05) <= 0.05 < failure(0.9)


@given(some_losses)
def test_holdout_betting_is_as_tight_as_kl(losses):
    found = holdout_bound(LossSpread.of(losses), len(losses), 0.05, 1.0)
    assert losses.mean() - 1e-9 <= found <= pb.bounds.holdout(losses.mean(), len(losses)) + 1e-4


def test_streams_cover_at_all_times_and_a_twin_that_ignores_the_spread_does_not():
    """A row after a bad one is more often bad, so the conditional risks vary."""
    rng = np.random.default_rng(0)
    times = np.unique(np.geomspace(1, 2000, 30).astype(int))
    bad = np.zeros((2001, 60), dtype=bool)
    for row in range(2000):
        bad[row + 1] = rng.random(60) < np.where(bad[row], 0.5, 0.1)
    losses = np.where(bad[1:], 1.0, 0.2)
    truths = np.cumsum(0.2 + 0.8 * np.where(bad[:-1], 0.5, 0.1), axis=0)[times - 1] / times[:, None]
    sums = np.cumsum(losses, axis=0)[times - 1]
    squares = np.cumsum(losses**2, axis=0)[times - 1]

    def bounds(form, squares):
        each = np.vectorize(lambda s, q, t: stream_bound(form, s, 0, t, 0.05, squares=q))
        return each(sums, squares, times[:, None])

    honest = bounds("betting", squares)
    assert (honest < truths).any(axis=0).mean() <= 0.05
    assert (bounds("betting", sums**2 / times[:, None]) < truths).any(axis=0).mean() > 0.3
    assert (honest[-1] < bounds("catoni", squares)[-1] - 0.005).all()


@pytest.mark.parametrize(
    "losses", [[0.1, 1.2], [0.1, np.nan], [0.1] * 3, ["a", "b"], [], [[0.1], [0, 1]]]
)
def test_losses_that_are_out_of_range_or_shape(losses):
    with pytest.raises(pb.PacBayesError, match="empirical_risk"):
        pb.bounds.betting(losses, 0, 2)
