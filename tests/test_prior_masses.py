"""No nat is free: the draws' masses are those of a normalised prior that never saw their rows."""

import numpy as np
import pytest
from scipy import special

import pacbayes_pymc as pb
from tests.models import DEFAULT, QUICK, conjugate, linear_data, tolerate_warnings
from tests.subsets_reference import table
from tests.test_history import frame, task


@tolerate_warnings
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_masses_of_other_families_integrate_a_test_function(family):
    rng, data = np.random.default_rng(0), table(40, 1)
    x = data["x0"].to_numpy()
    y = 1 * (data["y"] > 1).to_numpy() if family == "binomial" else rng.poisson(np.exp(1 + x / 3))
    subsets = pb.Subsets("y ~ x0", family=family)
    fit = pb.fit(subsets, data.assign(y=y), learning_rate=0.2, draws=2000, **DEFAULT)
    own, draws = fit._average.ensemble.first, fit._average.posteriors["model"].draws
    pilot, size = own.engine.scaling_rows, 400_000

    def f(means):
        return np.exp(-12 * np.square(means - y).mean(axis=1) / y.var())

    events = y[pilot].sum() + 0.5
    centre = np.log(events / (pilot.sum() + 1 - events if family == "binomial" else pilot.sum()))
    slopes = rng.integers(2, size=size) * 0.5 * rng.standard_cauchy(size) * rng.normal(size=size)
    linear = np.outer(slopes, (x - x[pilot].mean()) / x[pilot].std())
    linear += centre + rng.standard_cauchy((size, 1))
    plain = special.expit(linear) if family == "binomial" else np.exp(np.minimum(linear, 30))
    ours = np.exp(draws.log_masses) @ f(own.predictor.predict(draws.theta, own.rows))
    assert 0.75 < ours / f(plain).mean() < 1.2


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
    first = ensemble.first
    changed = data.mask(np.tile(ensemble.split.certified[:, None], 5), 9 * data + 4)
    second = pb.bma("y ~ .", changed, prior=prior, **QUICK)._average.ensemble.first
    raw, found = np.array([0.3, 1.0, 0, -2.0, 0.5]), []
    for own in (first, second):
        means, spreads = own.data.design.means, own.data.design.spreads
        standardised = np.r_[raw[0] + raw[1:] @ means, raw[1:] * spreads]
        densities = [part.priors.log_reference(standardised[None]) for part in own.engine._parts]
        found.append(np.array(densities) + np.log(spreads[[0, 2, 3]]).sum())
    assert len(found[0]) == 5
    np.testing.assert_allclose(*found)
