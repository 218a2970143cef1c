"""Each array of a Bambi model is made from its own columns, whatever it happens to equal."""

import gc
import inspect
import pickle
import threading
import weakref
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
from scipy import optimize, stats

import pacbayes_pymc as pb
from tests.helpers.bambi_models import FRESH, SMALL, TRAIN, by_bambi, rows
from tests.helpers.models import tolerate_warnings

pytestmark = [pytest.mark.slow, tolerate_warnings]
# The columns coincide on the first table only.
ALIKE = TRAIN.assign(n=1, wins=(TRAIN.y > 6) * 1, h=TRAIN.g + 7, z=TRAIN.x, lb=-2.0)
APART = FRESH.assign(h=FRESH.g.to_numpy()[::-1] + 7, z=-FRESH.x / 3, lb=FRESH.y - 0.5)


@pytest.mark.usefixtures("any_draws")
def test_trials_offsets_and_groups_that_were_equal_are_told_apart(bmb):
    formula = "p(wins, n) ~ offset(n) + (1 | g) + (0 + x | h) + (0 + z | g)"
    model = bmb.Model(formula, ALIKE, family="binomial")
    fit = pb.bma(model, **SMALL)
    new = APART.assign(n=APART.n % 3 + 2, wins=0)
    theirs = by_bambi(model, fit, new)
    np.testing.assert_allclose(fit.predict(new.drop(columns="wins"))["mean"], new.n * theirs)


def test_two_formulas_with_equal_columns_are_told_apart(bmb):
    model = bmb.Model(bmb.Formula("y ~ x", "sigma ~ z"), ALIKE)
    fit = pb.bma(model, **SMALL)
    with pytest.raises(pb.PacBayesError, match="lack 'z'"):
        fit.risk(APART.drop(columns="z"))


def cut_off(bmb, right="1"):
    slope = {"Intercept" if right == "1" else "x": bmb.Prior("Normal", sigma=5)}
    priors = slope | {"sigma": bmb.Prior("HalfNormal", sigma=3)}
    return bmb.Model(f"truncated(y, lb) ~ {right}", ALIKE, priors=priors)


def test_a_bound_that_was_constant_is_read_from_other_rows(bmb):
    rng = np.random.default_rng(0)
    other = rows(900, 3).assign(y=rng.normal(1, 1, 900), lb=rng.choice([-np.inf, 1, 1.5], 900))
    other = other[other.y > other.lb]

    def energy(own):
        return -np.sum(stats.norm.logpdf(other.y, *own) - stats.norm.logsf(other.lb, *own))

    best = optimize.minimize(energy, [1, 1], method="Nelder-Mead").x
    fit = pb.bma(cut_off(bmb), other, **SMALL)
    assert fit.traces["model"].posterior["Intercept"].mean() == pytest.approx(best[0], abs=0.05)
    means = fit.predict(other[["lb"]])["mean"]
    np.testing.assert_allclose(means.groupby(other.lb).mean(), other.groupby("lb").y.mean(), 0.1)


def test_a_file_whose_fit_took_equal_arrays_for_one_still_opens(bmb):
    path = Path(__file__).parents[3] / "fixtures" / "bambi-v2.nc"
    fit = pb.load(path, cut_off(bmb, "0 + x + offset(z)"))
    assert fit.predict()["mean"].iloc[0] == pytest.approx(6.700407015587016)


@pytest.mark.usefixtures("any_draws")
def test_factors_keep_their_levels_for_a_single_row(bmb):
    formula = "y ~ C(kind, levels=lv) + S(grade) + binary(stop, 'right') + B(g) + (1 | C(grade))"
    model = bmb.Model(formula, TRAIN, extra_namespace={"lv": ["r", "p", "q"]})
    fit = pb.bma(model, **SMALL)
    theirs = by_bambi(model, fit, FRESH)
    np.testing.assert_allclose(fit.predict(FRESH)["mean"], theirs)
    np.testing.assert_allclose(fit.predict(FRESH[1:2])["mean"], theirs[1:2])
    assert fit.certify(FRESH).risk_bound


def test_the_sparse_option_changes_nothing(bmb, monkeypatch):
    monkeypatch.setattr(bmb.config, "SPARSE_DOT", True)
    model = bmb.Model("y ~ (x | g)", TRAIN)
    fit = pb.bma(model, **SMALL)
    assert bmb.config.SPARSE_DOT
    np.testing.assert_allclose(fit.predict(FRESH)["mean"], by_bambi(model, fit, FRESH))


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("wins", "bernoulli")])
def test_a_later_change_to_the_frame_does_not_reach_the_model(bmb, response, family):
    frame = ALIKE[["x", response]].copy()
    model = bmb.Model(f"{response} ~ x", frame, family=family)
    frame.loc[:, response] = frame[response].to_numpy()[::-1]
    frame["x"] = 0.0
    fit = pb.bma(model, **SMALL)
    untouched = pb.bma(bmb.Model(f"{response} ~ x", ALIKE, family=family), **SMALL)
    assert fit.predict().equals(untouched.predict())


def test_a_formula_whose_variable_has_changed_keeps_what_it_made(bmb):
    names = {"power": np.array(2)}
    model = bmb.Model("y ~ I(x ** power) + (1 | g)", TRAIN, extra_namespace=names)
    names["power"] += 1
    fit = pb.bma(model, **SMALL)
    np.testing.assert_allclose(fit.predict()["mean"], by_bambi(model, fit, None))
    with pytest.raises(pb.PacBayesError, match="no longer gives"):
        fit.predict(rows(80, 2))
    with pytest.raises(pb.PacBayesError, match="only to its own rows"):
        pb.bma(model, rows(80, 2), **SMALL)


def test_models_that_drop_different_rows_are_weighed_on_the_common_ones(bmb):
    table = TRAIN.assign(wins=[0] * 40 + [1] * 40, z=TRAIN.y)
    table.loc[0, "x"] = table.loc[1, "z"] = np.nan

    def models(frame):
        return {x: bmb.Model(f"wins ~ {x}", frame, family="bernoulli", dropna=True) for x in "xz"}

    with pytest.raises(pb.PacBayesError, match="pass the table as `data`"):
        pb.bma(models(table), **SMALL)
    assert pb.bma(models(table), table, **SMALL).predict().index.equals(table.index[2:])
    with pytest.raises(pb.PacBayesError, match="dropped different rows"):
        pb.bma(bmb.Model(bmb.Formula("y ~ x", "sigma ~ z"), table, dropna=True), **SMALL)


def test_a_trace_with_aliases_is_taken(bmb):
    model = bmb.Model("y ~ x + (1 | g) + (0 + x | kind)", TRAIN)
    model.set_alias({"sigma": "noise", "1|g": "level", "x": "slope"})
    fit = pb.bma(model, **SMALL)
    trace = fit.traces["model"].copy()
    for name in ("level_offset", "x|kind_offset", "Intercept_centered"):
        del trace.posterior[name]
    found = pb.from_traces(trace, model).predict(FRESH)["mean"]
    np.testing.assert_allclose(found, by_bambi(model, fit, FRESH))


def test_history_is_refused_where_a_factor_is_measured_against_another_level(bmb):
    def model(table):
        made = bmb.Model("y ~ kind + x:C(g) + S(stop)", table)
        made.set_alias({"kind": "sort"})
        return made

    past = pb.bma(model(TRAIN), **SMALL)
    pb.MixturePrior.from_traces(past, model(FRESH))
    pb.MixturePrior.from_traces(past.traces["model"], model(FRESH.replace({"kind": {"r": "s"}})))
    for history, changes, message in [
        (past, {"kind": {"p": "a"}}, "'sort' against 'a', and the history does not"),
        (past, {"stop": {"right": "other"}}, "'S\\(stop\\)' against 'the mean of none, other'"),
        (past.traces["model"], {"kind": {"p": "s"}}, "'sort' against 'q'"),
        (past.traces["model"], {"kind": {"r": "a"}}, "no coefficient for 'p'"),
    ]:
        with pytest.raises(pb.PacBayesError, match=message):
            pb.MixturePrior.from_traces(history, model(FRESH.replace(changes)))


def made_in_a_function(bmb, formula):
    def squashed(x, width):
        return np.tanh(x / width)

    width, lock = 9, threading.Lock()  # noqa: F841
    model = bmb.Model(formula, TRAIN)
    return model  # noqa: RET504


@pytest.mark.parametrize("term", ["scale(x) + C(kind) + (1 | g)", "hsgp(x, m=3, c=2)"])
def test_a_fit_is_pickled_without_the_scope_of_its_formula(bmb, term):
    if "hsgp" in term and "drop_first" not in inspect.signature(pm.gp.HSGP).parameters:
        pytest.skip("Bambi cannot build an HSGP under this PyMC")
    model = made_in_a_function(bmb, f"np.abs(y) ~ squashed(x, width) + {term}")
    fit = pb.bma(model, TRAIN, **SMALL)
    sent = pickle.loads(pickle.dumps(fit))
    np.testing.assert_allclose(sent.predict(FRESH), fit.predict(FRESH))
    assert sent.risk(FRESH) == pytest.approx(fit.risk(FRESH))


def test_nothing_keeps_a_model_alive(bmb):
    model = made_in_a_function(bmb, "y ~ squashed(x, width) + (1 | g)")
    pb.bma(model, **SMALL)
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None
