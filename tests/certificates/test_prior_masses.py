"""No nat is free: the draws' masses are those of a normalised prior that never saw their rows."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import special

import pacbayes_pymc as pb
from pacbayes_pymc.classes.subsets.history.engine import Mixed, Part
from pacbayes_pymc.classes.subsets.solvers.solution import Sample
from pacbayes_pymc.core.draws import Sampling, Tempering
from pacbayes_pymc.core.execution import Seed
from tests.helpers.formulas import table
from tests.helpers.history import frame, task
from tests.helpers.models import DEFAULT, QUICK, conjugate, linear_data, tolerate_warnings


@tolerate_warnings
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_masses_of_other_families_integrate_a_test_function(family):
    rng, data = np.random.default_rng(0), table(40, 1)
    x = data["x0"].to_numpy()
    y = 1 * (data["y"] > 1).to_numpy() if family == "binomial" else rng.poisson(np.exp(1 + x / 3))
    subsets = pb.Subsets("y ~ x0", family=family)
    fit = pb.fit(subsets, data.assign(y=y), learning_rate=0.2, draws=2000, **DEFAULT)
    own, draws = fit._average.ensemble.first, fit._average.posteriors["model"].draws
    pilot, size = fit._average.ensemble.split.scaling_rows, 400_000

    def f(means):
        return np.exp(-12 * np.square(means - y).mean(axis=1) / y.var())

    events = y[pilot].sum() + 0.5
    centre = np.log(events / (pilot.sum() + 1 - events if family == "binomial" else pilot.sum()))
    slopes = rng.integers(2, size=size) * 0.5 * rng.standard_cauchy(size) * rng.normal(size=size)
    z, intercepts = (x - x[pilot].mean()) / x[pilot].std(), centre + rng.standard_cauchy((size, 1))
    mean = special.expit if family == "binomial" else lambda linear: np.exp(np.minimum(linear, 30))
    blocks = zip(np.split(intercepts, 200), np.split(slopes, 200), strict=True)
    plain = np.mean([f(mean(a + np.outer(b, z))) for a, b in blocks])
    ours = np.exp(draws.log_masses) @ f(own.predictor.predict(draws.theta, own.rows))
    assert 0.75 < ours / plain < 1.2


@tolerate_warnings
@pytest.mark.parametrize("kind", ["pymc", "formula"])
def test_a_components_weight_is_paid_for(kind):
    make, model = (task, conjugate(*linear_data(5, 2))) if kind == "pymc" else (frame, "y ~ .")
    past = pb.bma(model, make([3, -3], 300, 0), **QUICK)

    def kl(slopes, base_share):
        prior = pb.MixturePrior.from_traces(past, model, base_share=base_share)
        fit = pb.bma(model, make(slopes, 40, 1), prior=prior, reference="prior", **DEFAULT)
        return fit.certificate.kl

    assert kl([3, -3], 0.9) - kl([3, -3], 0.0) == pytest.approx(np.log(10), abs=0.25)
    assert kl([-3, 3], 0.01) - kl([-3, 3], 0.5) == pytest.approx(np.log(50), abs=0.25)


@tolerate_warnings
def test_a_learned_reference_ignores_every_row_outside_the_pilot():
    """The history lacks x2 and x3, so the pilot must give their scales."""
    prior = pb.learn_prior("y ~ .", [table(30, 2, seed) for seed in (1, 2)], splits=1, **DEFAULT)
    data = table()
    ensemble = pb.bma("y ~ .", data, prior=prior, **QUICK)._average.ensemble
    changed = data.mask(np.tile(ensemble.split.certified[:, None], 5), 9 * data + 4)
    second = pb.bma("y ~ .", changed, prior=prior, **QUICK)._average.ensemble
    raw, found = np.array([0.3, 1.0, 0, -2.0, 0.5]), []
    for engine in (ensemble.engines["model"], second.engines["model"]):
        means, spreads = engine.design.means, engine.design.spreads
        standardised = np.r_[raw[0] + raw[1:] @ means, raw[1:] * spreads]
        densities = [part.priors.log_reference(standardised[None]) for part in engine._parts]
        found.append(np.array(densities) + np.log(spreads[[0, 2, 3]]).sum())
    assert len(found[0]) == 5
    np.testing.assert_allclose(*found)


class NoisySolver:
    """Exact draws of a standard normal, with an unbiased but noisy estimate of Z = 1."""

    def __init__(self, rng):
        self.rng = rng

    def solve(self, tempering, final):
        log_normalizer = self.rng.normal(-0.32, 0.8)
        theta = self.rng.normal(size=(20, 1))
        density = -(theta[:, 0] ** 2 + np.log(2 * np.pi)) / 2 - log_normalizer
        sample = Sample(theta, np.zeros(20), np.zeros(20), density)
        known = dict.fromkeys(["error", "inclusion", "inclusion_error"], 0.0)
        return SimpleNamespace(
            log_normalizer=log_normalizer,
            warnings=(),
            sample_at=lambda at: Sample(*(x[np.round(20 * at).astype(int)] for x in sample)),
            **known,
        )


@pytest.mark.parametrize("broken", [False, True])
def test_a_part_with_a_lucky_normaliser_gets_no_more_of_a_reference(broken):
    solver, totals = NoisySolver(np.random.default_rng(0)), []
    parts = [Part(c, 1 / 3, solver, np.zeros(0), SimpleNamespace(log_total=0.0)) for c in range(3)]
    for seed in range(600):
        mixed = Mixed(parts, Tempering(1.0), Sampling(20, 1, Seed(seed)), np.array([0.5, 0.3, 0.2]))
        if broken:
            mixed._dealt = mixed.shares
        reference = -(mixed.sample.coefficients[:, 0] ** 2 + np.log(2 * np.pi)) / 2
        totals.append(np.exp(reference - mixed.sample.log_density).mean())
    assert (np.mean(totals) > 1.3) if broken else (0.92 < np.mean(totals) < 1.08)


@tolerate_warnings
@pytest.mark.parametrize("sizes", ["weights", "trials"])
def test_the_pilot_is_as_near_when_the_rows_sizes_follow_a_predictor(sizes):
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    n = np.ceil(5 * np.exp(x))
    y = rng.binomial(n.astype(int), special.expit(x - 1))
    family = "binomial"
    if sizes == "weights":
        y, family = 2 * x + rng.normal(size=400) / np.sqrt(n), "gaussian"
    subsets = pb.Subsets("y ~ x", family=family, **{sizes: "n"})
    certificate = pb.bma(subsets, pd.DataFrame({"x": x, "y": y, "n": n}), **QUICK).certificate
    assert certificate.reference == "pilot"
    assert certificate.kl < 4
