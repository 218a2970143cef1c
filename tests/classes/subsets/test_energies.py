"""The compiled energies equal the public losses and the families' likelihoods."""

from dataclasses import replace

import numba
import numpy as np
import pytest

from pacbayes_pymc import losses
from pacbayes_pymc.classes.subsets.compiled.energies import total_energy
from pacbayes_pymc.classes.subsets.families import FAMILIES, Cases
from pacbayes_pymc.classes.subsets.families.binomial import Successes
from pacbayes_pymc.classes.subsets.solvers.energy import COMPILED_LOSSES, energy_of


class Halved(losses.ClippedSquared):
    def _formula(self, xp, prediction, observed):
        return super()._formula(xp, prediction, observed) / 2


CUSTOM = losses.Custom(lambda prediction, y: np.tanh(abs(prediction - y)), 1)
NUMERIC = [losses.ClippedSquared(2.5), losses.ClippedAbsolute(0.7), losses.Squared(-1, 6)]
LABELLED = [losses.ZeroOne(), losses.Brier(), losses.Hinge(), losses.BoundedLog(0.02)]
OF_NUMBERS = [name for name in FAMILIES if name != "binomial"]
CASES = [
    *((name, loss) for name in [*OF_NUMBERS, "trials"] for loss in [*NUMERIC, Halved(2), CUSTOM]),
    *(("binomial", loss) for loss in [*LABELLED, CUSTOM]),
    *((name, None) for name in [*FAMILIES, "trials"] if name != "gaussian"),
]


@numba.njit
def compiled_totals(energy, linear, log_noise):
    return [total_energy(energy, row.copy(), log_noise) for row in linear]


def test_every_loss_and_family_has_a_case():
    called_back = {losses.Loss, losses.Custom, losses.LogScore}
    built_in = {getattr(losses, name) for name in losses.__all__} - called_back
    assert set(COMPILED_LOSSES) == built_in == {type(loss) for loss in NUMERIC + LABELLED}
    assert {name for name, loss in CASES if loss} > set(FAMILIES)
    assert len({family.code for family in FAMILIES.values()}) == len(FAMILIES)


@pytest.mark.parametrize(("name", "loss"), CASES, ids=str)
@pytest.mark.slow
def test_a_compiled_energy_is_the_public_one(name, loss):
    rng = np.random.default_rng(0)
    family = Successes() if name == "trials" else FAMILIES[name]
    trials = rng.integers(1, 6, 40).astype(float) if name == "trials" else None
    cases = Cases(None, weights=rng.exponential(size=40), trials=trials)
    y = np.clip(family.simulate(rng.normal(size=40), cases, np.ones(1), rng), -1, 6)
    cases = replace(cases, response=y)
    rates = rng.exponential(size=len(y))
    # From ties at the decision boundary to predictions that saturate.
    linear = np.r_[0, np.logspace(-3, 1.8, 29)][:, None] * rng.normal(size=(30, len(y)))
    if loss is None:
        expected = (family.omitted(cases) - family.log_likelihood(linear, cases, 1.7)) @ rates
    else:
        weights = rates * cases.weights / cases.weights.mean()
        expected = loss(family.mean(linear, cases), y[None]) @ weights
    energy, _callback = energy_of(family, loss, cases, rates)
    found = compiled_totals(energy, linear, np.log(1.7))
    assert found == pytest.approx(expected, rel=1e-9, abs=1e-9)
