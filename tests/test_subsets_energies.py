"""The compiled energies equal the public losses and the families' likelihoods."""

import numpy as np
import pytest

from pacbayes_pymc import losses
from pacbayes_pymc.classes.subsets.compiled.energies import LIKELIHOOD
from pacbayes_pymc.classes.subsets.compiled.target import Target, log_targets
from pacbayes_pymc.classes.subsets.families import FAMILIES
from pacbayes_pymc.classes.subsets.solvers.energy import TWINS, energy_of


class Halved(losses.ClippedSquared):
    def _formula(self, xp, prediction, observed):
        return super()._formula(xp, prediction, observed) / 2


CUSTOM = losses.Custom(lambda prediction, y: np.tanh(abs(prediction - y)), 1)
NUMERIC = [losses.ClippedSquared(2.5), losses.ClippedAbsolute(0.7), losses.Squared(-1, 6)]
LABELLED = [losses.ZeroOne(), losses.Brier(), losses.Hinge(), losses.BoundedLog(0.02)]
CASES = [
    *((name, loss) for name in ("gaussian", "poisson") for loss in [*NUMERIC, Halved(2), CUSTOM]),
    *(("binomial", loss) for loss in [*LABELLED, CUSTOM]),
    *((name, None) for name, family in FAMILIES.items() if not family.closed_form),
]


def compiled_totals(energy, linear):
    """Return the energy of each row of `linear`, by which it lowers the chain's log target."""
    size = len(linear) + 1
    design = np.vstack([np.ones(linear.shape[1]), linear])
    prior = np.zeros(size), np.eye(size), False, np.ones(1), np.zeros(1)
    model = Target(design, energy, *prior, np.zeros((size, size + 1)))
    idle = energy._replace(
        kind=LIKELIHOOD, weights=0 * energy.weights, family=FAMILIES["binomial"].code
    )
    states = np.eye(size)[1:], np.zeros(len(linear), dtype=np.int64)
    without = log_targets(model._replace(energy=idle), *states)
    return without - log_targets(model, *states)


def test_every_loss_and_family_has_a_case():
    called_back = {losses.Loss, losses.Custom, losses.LogScore}
    built_in = {getattr(losses, name) for name in losses.__all__} - called_back
    assert set(TWINS) == built_in == {type(loss) for loss in NUMERIC + LABELLED}
    assert {name for name, loss in CASES if loss} == set(FAMILIES)
    assert len({family.code for family in FAMILIES.values()}) == len(FAMILIES)


@pytest.mark.parametrize(("name", "loss"), CASES, ids=str)
def test_a_compiled_energy_is_the_public_one(name, loss):
    rng = np.random.default_rng(0)
    family = FAMILIES[name]
    y = np.clip(family.simulate(rng.normal(size=40), np.ones(1), rng), -1, 6)
    weights = rng.exponential(size=len(y))
    # From ties at the decision boundary to predictions that saturate.
    linear = np.r_[0, np.logspace(-3, 1.8, 29)][:, None] * rng.normal(size=(30, len(y)))
    if loss is None:
        total = family.log_likelihood(linear, y, 1.0) @ weights
        expected = family.omitted_constant(y, weights) - total
    else:
        expected = loss(family.mean(linear), y[None]) @ weights
    energy, _callback = energy_of(family, loss, y, weights)
    assert compiled_totals(energy, linear) == pytest.approx(expected, rel=1e-9, abs=1e-9)
