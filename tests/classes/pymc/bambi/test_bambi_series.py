"""A Bambi model on other rows, and in a backtest, where it must not know the later ones."""

import numpy as np
import pandas as pd
import pytest

import pacbayes_pymc as pb
from pacbayes_pymc.classes.pymc.bambi import specification
from pacbayes_pymc.classes.pymc.bambi.plain_model import plain_model_of
from pacbayes_pymc.classes.pymc.bambi.rebuilding import rebuilt
from tests.helpers.bambi_models import SMALL, TRAIN
from tests.helpers.models import tolerate_warnings

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("any_draws")]
FIRST = TRAIN[:40]
# Formulas read this, and `_created` has a variable of the same name.
table = 3.0


def assert_same(one, other):
    one, other = plain_model_of(one), plain_model_of(other)
    assert one.state == other.state
    assert [*one.model.named_vars] == [*other.model.named_vars]
    for ours, theirs in zip(one.containers, other.containers, strict=True):
        np.testing.assert_array_equal(ours.make(TRAIN), theirs.make(TRAIN))


@pytest.mark.parametrize(
    ("formulas", "options"),
    [
        (["y ~ poly(x, 2) * kind + (x | g)"], {"noncentered": False}),
        (["wins ~ scale(x) + offset(np.log(n))"], {"family": "negativebinomial"}),
        (["p(wins, n) ~ x + (1 | kind:g)"], {"family": "binomial", "link": "probit"}),
        (["grade ~ x + (1 | g)"], {"family": "categorical"}),
        (["y ~ x + I(n * table) + g"], {"categorical": "g", "center_predictors": False}),
        (["y ~ x + wave(n)"], {"extra_namespace": {"wave": np.sin}}),
        (["y ~ x", "sigma ~ x"], {}),
    ],
)
def test_it_is_the_model_that_the_user_would_have_made(bmb, formulas, options):
    stated = bmb.Prior("Laplace", mu=0, b=0.3)
    priors = {"x": stated} if " x +" in formulas[0] else {}
    priors |= {"sigma": {"x": stated}} if len(formulas) > 1 else {}
    whole = bmb.Model(bmb.Formula(*formulas), TRAIN, priors=priors, **options)
    first = bmb.Model(bmb.Formula(*formulas), FIRST, priors=priors, **options)
    state = plain_model_of(whole).state
    assert_same(rebuilt(whole, FIRST), first)
    assert plain_model_of(whole).state == state


def test_aliases_and_a_fixed_parameter_are_kept(bmb):
    models = [bmb.Model("y ~ x + (1 | g)", own, priors={"sigma": 2.0}) for own in (TRAIN, FIRST)]
    for own in models:
        own.set_alias({"x": "slope", "1|g": "unit", "y": "response"})
        own.build()
    assert_same(rebuilt(models[0], FIRST), models[1])


def test_absent_levels_are_kept(bmb):
    priors = {"kind": bmb.Prior("Normal", mu=0, sigma=1)}
    model = bmb.Model("y ~ kind + (1 | g)", TRAIN, priors=priors)
    some = rebuilt(model, TRAIN.query("kind != 'p' and g != 301"))
    coords = (plain_model_of(own).model.coords for own in (some, model))
    ours, theirs = ({k: x for k, x in own.items() if k != "__obs__"} for own in coords)
    assert ours == theirs


@pytest.mark.parametrize(
    ("formula", "rows", "reason"),
    [
        ("y ~ bs(x, df=4)", FIRST, "another basis"),
        ("scale(y) ~ x", FIRST, "another unit"),
        ("y ~ x", FIRST.assign(x=0.1), "'x' is constant"),
        ("y ~ x", FIRST.assign(y=1.0), "vary too little"),
        ("y ~ kind", TRAIN.query("kind != 'q'"), "default prior of 'kind'"),
        ("y ~ (1 | C(g))", TRAIN.query("g != 301"), r"lack a level of 'C\(g\)'"),
    ],
)
def test_another_model_is_refused(bmb, formula, rows, reason):
    with pytest.raises(pb.PacBayesError, match=reason):
        rebuilt(bmb.Model(formula, TRAIN), rows)


def test_a_model_that_has_changed_is_refused(bmb, monkeypatch):
    model = bmb.Model("y ~ I(x * table)", TRAIN)
    plain_model_of(model)
    monkeypatch.setitem(globals(), "table", 4.0)
    with pytest.raises(pb.PacBayesError, match="changed since"):
        rebuilt(model, FIRST)
    model = bmb.Model("y ~ x + n", TRAIN)
    model.set_priors({"x": bmb.Prior("Normal", mu=0, sigma=1)})
    with pytest.raises(pb.PacBayesError, match="after set_priors"):
        rebuilt(model, FIRST)


def panel(steps=24):
    """Unit "d" enters late."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"t": np.repeat(np.arange(steps), 4), "unit": list("abcd") * steps})
    rows["x"] = rng.normal(size=len(rows))
    rows["y"] = rows.x + rows.index % 4 + rng.normal(size=len(rows))
    return rows.query("unit != 'd' or t >= 14").reset_index(drop=True)


def changes_earlier_forecasts(bmb, certified):
    rows = panel()
    other = rows.assign(**{name: rows[name].where(rows.t < 18, 5 * rows[name]) for name in "xy"})
    found = []
    for own in (rows, other):
        model = bmb.Model("y ~ scale(x) + (1 | unit)", own)
        fit = pb.fit(model, own, order="t", groups="unit", learning_rate=1, **SMALL)
        assert (fit.certificate is not None) == certified
        past = fit.backtest
        found.append(past[own.t[past.index].to_numpy() < 18][["mean", "lower", "upper"]])
    assert len(found[0]) > 20
    return not found[0].equals(found[1])


@tolerate_warnings
def test_later_rows_change_no_earlier_forecast(bmb):
    assert not changes_earlier_forecasts(bmb, certified=True)


@tolerate_warnings
def test_they_do_without_the_rebuilding(bmb, monkeypatch):
    def refuse(*_):
        raise pb.PacBayesError("no")

    monkeypatch.setattr(specification, "rebuilt", refuse)
    assert changes_earlier_forecasts(bmb, certified=False)


@tolerate_warnings
def test_knots_keep_the_fit_and_need_earlier_rows_for_a_certificate(bmb):
    rows = panel(48).query("unit == 'a'")
    options = {"order": "t", "learning_rate": 1, **SMALL}
    fit = pb.fit(bmb.Model("y ~ bs(x, df=4)", rows), rows, **options)
    assert fit.certificate is None
    assert "would be another basis" in " ".join(str(fit).split())
    assert np.isfinite(fit.forecast(pd.DataFrame({"t": [48], "x": 0.0}))["mean"]).all()
    fit = pb.fit(bmb.Model("y ~ bs(x, df=4)", rows[:12]), rows, **options)
    assert any("own rows came before" in own for own in fit.certificate.assumptions)
