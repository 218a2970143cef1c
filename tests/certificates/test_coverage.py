"""Whole procedures cover a known risk, and their bounds with the KL set to 0 do not.

Each meets a task with rows to spare, where the bound must say something, and one with about as many
predictors as rows, where the draws fit their own rows far better than new ones.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pacbayes_pymc as pb
from tests.helpers.certificates import with_kl_set_to_zero
from tests.helpers.models import DEFAULT, TINY, conjugate, draws_of, linear_data, tolerate_warnings

pytestmark = tolerate_warnings

CLASSES = {
    "pymc": conjugate(*linear_data(5, 8), spread=10),
    "formula": pb.Subsets("y ~ .", always=[f"x{j}" for j in range(1, 30)]),
}
PREDICTORS = {"pymc": 8, "formula": 30}
PLENTY = {"pymc": 200, "formula": 500}
SCARCE = {"pymc": 7, "formula": 35}
REPEATS = [2, pytest.param(25, marks=pytest.mark.slow)]


def task(kind, n, rng):
    truth = rng.normal(0, 10, PREDICTORS[kind])
    x = rng.normal(size=(n, len(truth)))
    y = x @ truth + rng.normal(size=n)
    if kind == "pymc":
        return truth, {"x": x, "y": y}
    return truth, pd.DataFrame(x).add_prefix("x").assign(y=y)


def true_risk(fit, truth):
    """For independent normal predictors, a draw's error is normal."""
    trace = fit.traces["model"]
    spread = np.sqrt(1 + np.square(draws_of(trace, "beta") - truth).sum(axis=1))
    centre = draws_of(trace, "Intercept") if "Intercept" in trace.posterior else 0
    errors = centre + spread * stats.norm.ppf(np.arange(0.5, 400) / 400)[:, None]
    return np.minimum(np.square(errors / fit.loss.scale), 1).mean()


def bounds_and_risks(method, kind, n, repeats, **options):
    """Return each fit's bound, that of its broken twin, and its risk."""
    rng, found = np.random.default_rng(0), []
    for seed in range(repeats):
        truth, data = task(kind, n, rng)
        fit = method(CLASSES[kind], data, **TINY | {"random_seed": seed}, **options)
        twin = with_kl_set_to_zero(fit)
        found.append([fit.certificate.risk_bound, twin.risk_bound, true_risk(fit, truth)])
    return np.transpose(found)


def check_coverage(method, kind, repeats, **options):
    bounds, _, risks = bounds_and_risks(method, kind, PLENTY[kind], repeats // 2, **options)
    assert (risks < bounds).all()
    assert bounds.max() < 0.8
    bounds, twins, risks = bounds_and_risks(method, kind, SCARCE[kind], repeats, **options)
    assert np.mean(bounds < risks) <= 0.05
    assert np.mean(twins < risks) > 0.25


@pytest.mark.parametrize("method", [pb.fit, pb.rbm])
@pytest.mark.parametrize("kind", CLASSES)
@pytest.mark.parametrize("repeats", REPEATS)
def test_default_procedures(method, kind, repeats):
    check_coverage(method, kind, repeats)


@pytest.mark.parametrize("kind", [pytest.param("pymc", marks=pytest.mark.slow), "formula"])
@pytest.mark.parametrize("repeats", REPEATS)
def test_under_a_learned_prior(kind, repeats):
    rng = np.random.default_rng(1)
    tasks = [task(kind, 60, rng)[1] for _ in range(3)]
    prior = pb.learn_prior(CLASSES[kind], tasks, splits=1, **DEFAULT)
    check_coverage(pb.bma, kind, repeats, prior=prior)
