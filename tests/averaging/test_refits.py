"""Rows with a high Pareto k, and whole groups, against closed forms and fits without them."""

import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pacbayes_pymc as pb
from pacbayes_pymc.averaging import loo
from pacbayes_pymc.averaging.refits import Refits
from tests.helpers.hierarchies import clusters
from tests.helpers.models import DEFAULT, QUICK, TINY

slow = pytest.mark.slow
tolerate_warnings = pytest.mark.filterwarnings("ignore::pacbayes_pymc.PacBayesWarning")

COUNTS = np.array([9100, 9900, 10050, 10400, 11800, 8700])
SHAPE, RATE = 4.0, 4e-4


def poisson(y, own_rates=False):
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("mu", SHAPE, RATE, shape=len(y) if own_rates else ()), observed=y)
    return model


def negative_binomial(y, others, count, rate=1.0):
    """Return the log predictive density, given the sum of so many other counts."""
    return stats.nbinom.logpmf(y, SHAPE + rate * others, 1 - 1 / (RATE + rate * count + 1))


def by_importance(fit):
    return loo.leave_one_out(loo.without_refits(fit._average))


@pytest.fixture
def previews(monkeypatch):
    """The names of the sets of rows that are refitted without."""
    asked, preview = set(), Refits.preview
    monkeypatch.setattr(Refits, "preview", lambda *at: asked.add(at[-1]) or preview(*at))
    return asked


@tolerate_warnings
@pytest.mark.parametrize("rate", [1.0, pytest.param(0.5, marks=slow)])
def test_large_counts_match_the_closed_form(rate):
    fit = pb.fit(poisson(COUNTS), learning_rate=rate, **QUICK)
    exact = negative_binomial(COUNTS, COUNTS.sum() - COUNTS, len(COUNTS) - 1, rate)
    found = fit.loo()
    np.testing.assert_allclose(found.pointwise, exact, atol=0.5)
    assert found.pareto_k.isna().any()
    assert not found.warning
    assert by_importance(fit).elpd > exact.sum() + 5


@slow
@tolerate_warnings
def test_refits_move_the_weights_of_evidence_and_of_stacking():
    y = np.array([10000, 10030, 9980, 10060, 10700])
    classes = {"shared": poisson(y), "own": poisson(y, own_rates=True)}
    shared, own = negative_binomial(y, y.sum() - y, len(y) - 1), negative_binomial(y, 0, 0)
    in_turn = negative_binomial(y, y.cumsum() - y, np.arange(len(y)))
    evidence = np.array([in_turn.sum(), own.sum()])
    exact = special.logsumexp(evidence) - special.logsumexp(evidence[:, None] - [shared, own], 0)
    fit = pb.bma(classes, **DEFAULT)
    np.testing.assert_allclose(fit.loo().pointwise, exact, atol=0.7)
    assert by_importance(fit).elpd > exact.sum() + 5

    grid = np.linspace(0, 1, 101)[:, None]
    best = grid[np.log(grid * np.exp(shared) + (1 - grid) * np.exp(own)).sum(axis=1).argmax()]
    stack = pb.bma(classes, weighting="stacking", **DEFAULT)
    assert stack.weights["shared"] == pytest.approx(best.item(), abs=0.1)
    assert best > 0.3


@slow
@tolerate_warnings
def test_a_formula_of_large_counts_matches_quadrature():
    table = pd.DataFrame({"y": COUNTS, "x": [0, 0, 0, 1, 1, 1.0]})
    fit = pb.bma(pb.Subsets("y ~ x", family="poisson", always=["x"]), table, **QUICK)
    # So many events leave nothing to the prior.
    exact = stats.nbinom.logpmf(COUNTS, table.groupby("x").y.transform("sum") - COUNTS, 2 / 3)
    np.testing.assert_allclose(fit.loo().pointwise, exact, atol=1)
    assert by_importance(fit).elpd > exact.sum() + 10


@tolerate_warnings
def test_no_row_is_refitted_if_none_needs_it_or_too_many_do(previews, monkeypatch):
    calm = pb.fit({"x": "y ~ x0", "w": "y ~ w"}, clusters(100, 1), weighting="stacking", **QUICK)
    assert calm.loo().pareto_k.notna().all()
    monkeypatch.setattr(loo, "MOST_REFITS", 1)
    fit = pb.bma(poisson(COUNTS), **QUICK)
    with pytest.warns(pb.PacBayesWarning, match="refitted for at most"):
        fit.loo()
    assert not previews


def test_groups_are_scored_as_by_a_fit_without_their_fold():
    table = clusters(20, 6)
    fit = pb.bma("y ~ x0 + w", table, groups="group", **QUICK)
    folds = fit._average.ensemble.folds(loo.GROUP_FOLDS)
    assert (table.assign(fold=folds).groupby("group").fold.nunique() == 1).all()
    exact = np.empty(len(table))
    for fold in np.unique(folds):
        other = pb.bma("y ~ x0 + w", table[folds != fold], **QUICK)._average
        exact[folds == fold] = other.log_densities(other.ensemble.read(table[folds == fold], True))
    found = fit.loo()
    assert found.elpd == pytest.approx(exact.sum(), abs=3)
    assert by_importance(fit).elpd > exact.sum() + 6
    assert found.left_out == "groups"
    assert found.se == pytest.approx(np.bincount(table.group, exact).std() * 20**0.5, rel=0.1)


@slow
def test_a_hierarchy_draws_the_effect_of_a_group_that_is_left_out():
    table = clusters(10, 5, predictors=0).assign(y=lambda own: own.y - own.w / 2)
    with pm.Model() as model:
        effects = pm.Normal("effects", 0, 1, shape=10)[pm.Data("group", table.group)]
        pm.Normal("y", effects, 0.3, observed=table.y)
    exact = stats.norm.logpdf(table.y, 0, np.hypot(1, 0.3)).sum()
    fit = pb.bma(model, table, groups="group", **QUICK | {"draws": 1000})
    for own in (fit, pb.from_traces(fit.traces["model"], model, groups=table.group, random_seed=0)):
        assert own.loo().elpd == pytest.approx(exact, abs=4)
    assert by_importance(fit).elpd > exact + 30


@pytest.mark.parametrize("weighting", ["stacking", "auto"])
def test_a_class_that_only_memorises_groups_is_not_stacked(weighting, previews):
    table = clusters(20, 8)
    classes = {"by heart": "y ~ C(group) + w", "general": "y ~ x0 + w"}
    fit = pb.fit(classes, table, groups="group", weighting=weighting, **TINY)
    assert fit.weights["general"] > 0.8
    assert len(previews) == loo.GROUP_FOLDS
    assert pb.fit(classes, table, weighting=weighting, **TINY).weights["by heart"] > 0.9


@slow
@tolerate_warnings
def test_traces_are_stacked_by_groups():
    table = clusters(12, 5)
    with pm.Model() as by_heart:
        effects = pm.Normal("effects", 0, 10, shape=12)[pm.Data("group", table.group)]
        pm.Normal("y", effects, 0.6, observed=table.y)
    with pm.Model() as general:
        pm.Normal("y", pm.Normal("b") * pm.Data("x0", table.x0), 1.2, observed=table.y)
    models = {"by heart": by_heart, "general": general}
    traces = pb.bma(models, **QUICK).traces
    assert pb.from_traces(traces, models, groups=table.group, random_seed=0).weights.iloc[1] > 0.8
    assert pb.from_traces(traces, models, random_seed=0).weights.iloc[0] > 0.8


def test_a_class_that_needs_every_group_says_so():
    table = clusters(8, 6)
    needy = pb.Subsets("y ~ C(group) + w", always=["C(group)"], coefficient_prior="bic")
    classes = {"needy": needy, "other": pb.Subsets("y ~ w", coefficient_prior="bic")}
    fit = pb.fit(classes, table, groups="group", **TINY)
    assert not fit.checks.loc["leaving out groups", "passed"]
    assert fit._diagnosis.loo.left_out == "rows"
    with pytest.raises(pb.PacBayesError, match=r"must leave out whole groups.*'needy'"):
        pb.fit(classes, table, groups="group", weighting="stacking", **TINY)


@tolerate_warnings
@pytest.mark.parametrize(("size", "left_out"), [(6, "rows"), (7, "groups")])
def test_one_group_or_a_lone_row_beside_it_still_gives_a_fit(size, left_out):
    fit = pb.fit("y ~ w", clusters(2, 6)[:size], groups="group", **TINY)
    assert fit.loo().left_out == left_out
    assert len(fit.checks)


def test_refits_change_no_draw_and_do_not_depend_on_what_was_asked_before():
    table = clusters(10, 4)
    first, second = (pb.bma("y ~ x0 + w", table, groups="group", **TINY) for _ in range(2))
    scores = first.loo().pointwise
    second.path, second.checks, second.certificate  # noqa: B018
    assert pickle.loads(pickle.dumps(second)).loo().pointwise.equals(scores)
    assert first.certificate == second.certificate
    assert first.path.equals(second.path)


@tolerate_warnings
def test_a_loaded_stack_is_weighed_again_by_groups(tmp_path):
    classes = {"by heart": "y ~ C(group) + w", "general": "y ~ x0 + w", "plain": "y ~ w"}
    fit = pb.bma(classes, clusters(20, 8), groups="group", weighting="stacking", **TINY)
    fit.save(tmp_path / "fit.nc")
    again = pb.load(tmp_path / "fit.nc", classes).reweight([1, 1, 0])
    np.testing.assert_allclose(again.weights, fit.reweight([1, 1, 0]).weights)
    assert again.weights["general"] > 0.8
