"""Intervals for new groups, and for new rows of known ones."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pacbayes_pymc as pb
from pacbayes_pymc.averaging.refits import Refits
from pacbayes_pymc.diagnostics.groups import of_known_groups
from tests.helpers.hierarchies import clusters
from tests.helpers.models import QUICK, TINY

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore::pacbayes_pymc.PacBayesWarning")


def coverage(fit, rows, **options):
    ends = fit.predict(rows, **options)
    return rows.y.between(ends.lower, ends.upper).mean()


@slow
def test_as_many_predictors_as_groups():
    new = clusters(200, 1, 15, seed=99, first=100)
    found = []
    for seed in range(4):
        table = clusters(15, 10, 15, seed)
        found.append([coverage(pb.fit("y ~ .", table, groups="group", **TINY), new)])
        found[-1].append(coverage(pb.fit("y ~ . - group", table, **TINY), new))
    by_groups, by_rows = np.mean(found, axis=0)
    assert 0.84 < by_groups < 0.98
    assert by_rows < 0.5
    assert not pb.bma("y ~ .", table, groups="group", **TINY).checks.passed["interval coverage"]


@pytest.fixture(scope="module")
def narrow_population():
    """A hierarchy that is right within groups, and takes them to differ far less than they do."""
    table = clusters(24, 24, predictors=0).assign(y=lambda own: own.y - own.w / 2)
    train, later = table[::2], table[1::2]
    with pm.Model() as model:
        effects = pm.Normal("effects", 0, 0.4, shape=24)[pm.Data("group", train.group)]
        pm.Normal("y", effects, 0.3, observed=train.y, shape=effects.shape)
    new = clusters(300, 1, 0, seed=1, first=24).assign(y=lambda own: own.y - own.w / 2)
    return model, pb.fit(model, train, groups="group", **QUICK), later, new


@slow
def test_only_new_groups_are_widened_for_a_population_that_is_too_narrow(narrow_population):
    _, fit, later, new = narrow_population
    assert "of groups that are left out" in fit.checks.remedy["interval coverage"]
    assert coverage(fit, new, new_groups=True) == pytest.approx(0.9, abs=0.1)
    assert coverage(fit, later) == pytest.approx(0.9, abs=0.05)
    assert min(np.abs(fit._diagnosis.widening(0.9))) > 1.3 * 1.645  # which known groups are spared

    both = pd.concat([new[:3], later[:3]], ignore_index=True)
    apart = [fit.predict(rows, new_groups=True) for rows in (both[:3], both[3:])]
    pd.testing.assert_frame_equal(fit.predict(both, new_groups=True), pd.concat(apart))
    drawn = fit.sample_predictive(both, new_groups=True).predictions["y"].std(["chain", "draw"])
    assert drawn[:3].min() > 0.7
    assert drawn[3:].max() < 0.4


@slow
def test_a_file_predicts_the_same_without_refits(narrow_population, tmp_path, monkeypatch):
    model, fit, later, new = narrow_population
    _ = fit.checks, fit.loo()
    fit.save(tmp_path / "fit.nc")
    monkeypatch.setattr(Refits, "preview", None)
    loaded = pb.load(tmp_path / "fit.nc", model)
    for rows in (later[:5], new[:5]):
        assert loaded.predict(rows, new_groups=True).equals(fit.predict(rows, new_groups=True))
    assert repr(pb.load(tmp_path / "fit.nc").loo()) == repr(fit.loo())


def test_a_formula_with_the_groups_factor_keeps_its_rate_and_its_intervals():
    table = clusters(20, 30)
    fit = pb.fit("y ~ C(group) + w", table[::2], groups="group", **QUICK)
    assert fit.learning_rate == 1
    assert coverage(fit, table[1::2]) == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize(
    ("formula", "labelled", "expected"),
    [("y ~ w", True, [1, 0]), ("y ~ w", False, [0, 0]), ("y ~ w + x0", False, [1, 0])],
)
def test_known_groups_are_told_by_labels_or_else_by_inputs(formula, labelled, expected):
    table = clusters(9, 3)
    ensemble = pb.bma(formula, table[:-3], groups="group", **TINY)._average.ensemble
    data = table.iloc[[4, -1]].drop(columns=[] if labelled else "group")
    assert of_known_groups(ensemble, data, ensemble.read(data, False)).tolist() == expected
