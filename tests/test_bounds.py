import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import pacbayes_pymc as pb

NAMES = ["kl", "mcallester", "pinsker", "catoni"]
risks, divergences, sizes = st.floats(0, 1), st.floats(0, 200), st.integers(2, 10**6)


def test_known_values():
    assert pb.bounds.kl(0.02, 10, 1000, 0.01) == pytest.approx(0.0598, abs=5e-5)
    assert pb.bounds.mcallester(0.02, 10, 1000, 0.01) == pytest.approx(0.124, abs=5e-4)
    assert pb.bounds.holdout(0, 100, 0.05) == pytest.approx(1 - 0.05 ** (1 / 100))
    expected = (1 - np.exp(-0.2 - (3 + np.log(20)) / 50)) / (1 - np.exp(-2))
    assert pb.bounds.catoni(0.1, 3, 50, 0.05, rate=2) == pytest.approx(expected)


@given(risks, st.floats(1e-6, 5))
def test_kl_inverse_is_the_upper_end_of_the_bracket(risk, budget):
    p = pb.bounds.kl_inverse(risk, budget)
    below = max(risk, p - 1e-9)
    assert p == 1 or special.rel_entr(risk, p) + special.rel_entr(1 - risk, 1 - p) >= budget
    assert special.rel_entr(risk, below) + special.rel_entr(1 - risk, 1 - below) <= budget


@given(risks, divergences, sizes)
def test_order_and_monotony(risk, kl, n):
    assert risk <= pb.bounds.kl(risk, kl, n) <= pb.bounds.pinsker(risk, kl, n) + 1e-12
    for name in NAMES:
        bound = getattr(pb.bounds, name)
        assert bound(risk, kl, n) <= bound(risk, kl + 1, n) + 1e-12 <= 1 + 1e-12
        assert bound(risk, kl, n, 0.05) <= bound(risk, kl, n, 0.01) + 1e-12


@pytest.mark.parametrize("name", NAMES)
def test_best_of_many_coins_is_covered_only_with_its_kl(name):
    n, coins, truth, bound = 100, 10**6, 0.4, getattr(pb.bounds, name)
    risks = np.arange(n + 1) / n
    chance = -np.diff(stats.binom.sf(np.arange(-1, n + 1), n, truth) ** coins)
    failure = [chance @ [bound(r, kl, n) < truth for r in risks] for kl in (np.log(coins), 0)]
    assert failure[0] <= 0.05
    assert failure[1] > 0.5


@pytest.mark.parametrize("truth", [0.05, 0.3, 0.7])
def test_holdout_coverage_is_exact_and_a_smaller_budget_fails(truth):
    risks, chance = np.arange(61) / 60, stats.binom.pmf(np.arange(61), 60, truth)
    assert chance @ [pb.bounds.holdout(r, 60) < truth for r in risks] <= 0.05
    assert chance @ [pb.bounds.kl_inverse(r, np.log(20) / 600) < truth for r in risks] > 0.05


@pytest.mark.parametrize(
    "arguments",
    [(1.1, 1, 9), (np.nan, 1, 9), (0.1, -1, 9), (0.1, 1, 0), (0.1, 1, 9.5), (0.1, 1, 9, 1)],
)
@pytest.mark.parametrize("name", NAMES)
def test_arguments_out_of_range(name, arguments):
    with pytest.raises(pb.PacBayesError, match="must be"):
        getattr(pb.bounds, name)(*arguments)
