"""Losses that are bounded from a few draws for each block must never flatter a bet."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pacbayes_pymc as pb
from pacbayes_pymc._betting import LossSpread
from pacbayes_pymc.certificates import sampled_losses, training
from pacbayes_pymc.certificates.measuring import measure
from pacbayes_pymc.certificates.sampled_losses import LossSampler
from pacbayes_pymc.core.execution import Seed
from tests.helpers.models import DEFAULT, tolerate_warnings

pytestmark = tolerate_warnings
BETS = np.array([0.001, 0.02, 0.3, 0.9, 0.999])
SHARES = st.floats(0, 1)


@given(st.lists(SHARES, min_size=1, max_size=6), SHARES, SHARES)
def test_no_losses_within_two_limits_are_worse_than_the_worst(losses, more_mean, more_variance):
    mean = np.mean(losses) + more_mean**3 * (1 - np.mean(losses))
    worst = LossSpread.worst(mean, np.var(losses) + more_variance**3)
    assert worst.mean == pytest.approx(mean)
    assert (worst.log_wealth(BETS) <= np.log1p(-np.outer(BETS, losses)).mean(axis=1) + 1e-9).all()


def table(n, seed=0):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.normal(size=n))
    return pd.DataFrame({"x": x, "z": rng.normal(size=n), "y": x + rng.normal(size=n)})


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("is_twin", [False, True])
def test_the_limits_hold_where_the_draws_differ_much(grouped, is_twin, monkeypatch):
    """A posterior from 12 rows is scored on 600. The twin takes the estimates for limits."""
    monkeypatch.setattr(sampled_losses, "MANY_UNITS", 1)
    monkeypatch.setattr(sampled_losses, "_DRAWS_FOR_BLOCK", 40)
    if is_twin:
        monkeypatch.setattr(sampled_losses, "mixed_bets_bound", lambda spread, *_: spread.mean)
    classes = {"x": "y ~ x", "z": "y ~ z"}
    fit = pb.bma(classes, table(600), **DEFAULT | {"draws": 100})
    few = pb.bma(classes, table(12), **DEFAULT | {"draws": 100})._average
    average = replace(fit._average, posteriors=few.posteriors)
    groups = np.random.default_rng(0).integers(400, size=average.ensemble.size) if grouped else None
    which = np.arange(average.ensemble.size) % 7 > 0
    given = average, pb.losses.ClippedSquared(2.0), average.ensemble.rows, which, groups
    exact = measure(*given)
    found = [LossSampler(Seed(seed), 0.05).measure(*given) for seed in range(60)]
    assert found[0].weights.sum() == pytest.approx(exact.weights.sum())
    flattered = [(own.log_wealth(BETS) > exact.log_wealth(BETS)).any() for own in found]
    assert np.mean(flattered) > 0.25 if is_twin else np.mean(flattered) <= 0.05
    assert max(own.mean for own in found) < exact.mean + 0.15


def test_a_certificate_of_many_rows_is_a_little_above_the_one_from_all_losses(monkeypatch):
    data = table(80_000).sample(frac=1, random_state=0)
    sampled = pb.bma("y ~ .", data, **DEFAULT | {"draws": 100}).certificate
    for module in (sampled_losses, training):
        monkeypatch.setattr(module, "MANY_UNITS", 10**9)
    whole = pb.bma("y ~ .", data, **DEFAULT | {"draws": 100}).certificate
    gap = whole.risk_bound - whole.empirical_risk
    assert 0 < sampled.risk_bound - whole.risk_bound < 0.25 * gap
    assert "bound; at most" in " ".join(str(sampled).split())
