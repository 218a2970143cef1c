"""Truncated distributions are drawn for all particles at once, near their mode and far from it."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

from pacbayes_pymc.classes.pymc.distributions.drawing import drawable
from pacbayes_pymc.classes.pymc.interpreter.program import Sampler

MEANS = np.array([0.003, 0.05, 3.0, 45.0])
VALUES = np.arange(200)[:, None]
CASES = {
    "poisson": (
        lambda mu: pm.Truncated.dist(pm.Poisson.dist(mu), 2, 9),
        stats.poisson.pmf(VALUES, MEANS) * ((VALUES >= 2) & (VALUES <= 9)),
    ),
    "binomial": (
        lambda mu: pm.Truncated.dist(pm.Binomial.dist(50, mu / 50), lower=1),
        stats.binom.pmf(VALUES, 50, MEANS / 50) * (VALUES >= 1),
    ),
    "hurdle": (
        lambda mu: pm.HurdlePoisson.dist(0.75, mu),
        np.where(VALUES, stats.poisson.pmf(VALUES, MEANS), -np.expm1(-MEANS) / 3),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_draws_have_the_exact_distribution(case):
    build, chances = CASES[case]
    mu = pt.vector()
    sampler = Sampler([mu], [drawable(build(mu))])
    assert not sampler.steps_through_a_series
    (drawn,) = sampler([np.tile(MEANS, (5000, 1))], {}, rng=np.random.default_rng(0))
    below = (drawn[:, None] <= VALUES).mean(axis=0)
    np.testing.assert_allclose(below, chances.cumsum(axis=0) / chances.sum(axis=0), atol=0.025)
