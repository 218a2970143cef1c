"""Predictions for groups and rows that have no parameters, against the population's closed form."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pacbayes_pymc as pb
from tests.helpers.models import DEFAULT, tolerate_warnings

slow = pytest.mark.slow
SPREAD = 2.0
PLACES = list("abcdef")


def rows(groups, seed=0, each=5):
    rng = np.random.default_rng(seed)
    place = np.repeat(groups, each)
    effects = np.repeat(rng.normal(0, SPREAD, len(groups)), each)
    x = rng.normal(size=len(place))
    return pd.DataFrame({"place": place, "x": x, "y": 3 + effects + x + rng.normal(size=len(x))})


TRAIN = rows(range(6))


def grouped(effects, labels=PLACES):
    with pm.Model(coords={"town": labels}) as model:
        mean = effects(pm.Normal("centre", 0, 5))[pm.Data("place", TRAIN.place)]
        mean += pm.Normal("b") * pm.Data("x", TRAIN.x)
        pm.Normal("y", mean, 1, observed=TRAIN.y, shape=mean.shape)
    return model


def centred(centre):
    return pm.Normal("a", centre, SPREAD, dims="town")


def shifted(centre):
    return centre + SPREAD * pm.Normal("z", dims="town")


def summing_to_zero(centre):
    return centre + pm.ZeroSumNormal("z", SPREAD / np.sqrt(5 / 6), dims="town")


@pytest.fixture(scope="module")
def fit():
    return pb.bma(grouped(centred), **DEFAULT)


@pytest.mark.parametrize(
    "effects", [centred, *(pytest.param(x, marks=slow) for x in (shifted, summing_to_zero))]
)
def test_a_new_group_comes_from_the_population(effects, fit):
    fit = fit if effects is centred else pb.bma(grouped(effects), **DEFAULT)
    centre = fit.traces["model"].posterior["centre"].to_numpy()
    new = pd.DataFrame({"place": [2, 6, -1, 99], "x": 0.0})
    table = fit.predict(new, new_groups=True)
    pd.testing.assert_frame_equal(table[:1], fit.predict(new[:1]))
    np.testing.assert_allclose(table["mean"][1:], centre.mean(), atol=0.12)
    np.testing.assert_allclose(table["volatility"][1:], centre.var() + SPREAD**2, rtol=0.08)
    width = 2 * 1.645 * np.sqrt(centre.var() + SPREAD**2 + 1)
    np.testing.assert_allclose((table.upper - table.lower)[1:], width, rtol=0.06)
    with pytest.raises(pb.PacBayesError, match="new_groups=True"):
        fit.predict(new[:2])


def test_labels_stand_for_codes_and_each_new_group_has_its_own_effect(fit):
    codes = pd.DataFrame({"place": [5, 0, 6, 6, *range(7, 14)], "x": 0.0}, index=range(3, 14))
    labels = codes.assign(place=["f", "a", "new", "new", *"ghijklm"])
    expected = fit.predict(codes, new_groups=True)
    for table in (
        labels,
        labels.rename(columns={"place": "town"}),
        labels.astype({"place": "category"}),
    ):
        pd.testing.assert_frame_equal(fit.predict(table, new_groups=True), expected)
    with pytest.raises(pb.PacBayesError, match="unseen levels 'new'"):
        fit.predict(labels)
    drawn = fit.sample_predictive(labels, new_groups=True).predictions["y"].to_numpy()
    covariance = np.cov(drawn.reshape(-1, 11)[:, 2:].T)
    same = np.equal.outer(*[codes.place.to_numpy()[2:]] * 2)
    centre = fit.traces["model"].posterior["centre"].var().item()
    np.testing.assert_allclose(covariance, centre + SPREAD**2 * same + np.eye(9), atol=0.45)


def test_held_out_groups_are_certified_and_known_ones_refused(fit):
    fresh = rows(range(6, 206), 1)
    found = fit.certify(fresh, groups="place")
    assert (found.n, found.units) == (200, "groups")
    assert found.empirical_risk == pytest.approx(fit.risk(fresh, new_groups=True))
    with pytest.raises(pb.PacBayesError, match="learned from the groups"):
        fit.certify(rows(range(4, 20), 2), groups="place")


@slow
def test_the_bound_for_new_groups_holds_and_fails_if_it_counts_rows(fit):
    truth = fit.risk(rows(range(6, 3006), 1, each=2), new_groups=True)
    tables = [rows(range(6, 14), seed, each=200) for seed in range(2, 42)]
    found = [fit.certify(table, groups="place") for table in tables]
    assert np.mean([own.risk_bound >= truth for own in found]) >= 0.95
    assert np.mean([pb.bounds.holdout(x.empirical_risk, 1600, 0.05) >= truth for x in found]) < 0.85


@slow
def test_numbers_are_labels_only_where_none_could_be_a_code():
    fit = pb.bma(
        grouped(centred, range(300, 306)), TRAIN.assign(place=TRAIN.place + 300), **DEFAULT
    )
    assert fit.predict({"place": [302], "x": [0]}).equals(fit.predict({"place": [2], "x": [0]}))


@slow
def test_only_the_unseen_factor_is_redrawn():
    year = TRAIN.index % 6
    with pm.Model() as model:
        mean = pm.Normal("a", 0, SPREAD, shape=6)[pm.Data("place", TRAIN.place)]
        mean += pm.Normal("c", 0, 0.5, shape=6)[pm.Data("year", year)]
        pm.Normal("y", mean, 1, observed=TRAIN.y, shape=mean.shape)
    fit = pb.bma(model, **DEFAULT)
    draws = fit.traces["model"].posterior
    a, c = (draws[name].to_numpy()[..., 1] for name in "ac")
    table = fit.predict({"place": [1, 9, 9], "year": [9, 1, 9]}, new_groups=True)
    np.testing.assert_allclose(table["mean"], [a.mean(), c.mean(), 0], atol=0.12)
    expected = [a.var() + 0.25, c.var() + SPREAD**2, SPREAD**2 + 0.25]
    np.testing.assert_allclose(table["volatility"], expected, rtol=0.08)


@slow
@pytest.mark.parametrize(
    "effects",
    [
        lambda centre: centred(centre + np.arange(6)),
        lambda centre: shifted(centre) + np.arange(6),
        lambda centre: shifted(centre).cumsum(),
        lambda centre: pm.MvNormal("a", centre * np.ones(6), np.eye(6) + 1),
    ],
)
@tolerate_warnings
def test_groups_that_cannot_trade_places_have_no_population(effects):
    fit = pb.bma(grouped(effects), **DEFAULT | {"draws": 50})
    with pytest.raises(pb.PacBayesError, match="no population"):
        fit.predict({"place": [6], "x": [0.0]}, new_groups=True)


@slow
@tolerate_warnings
@pytest.mark.parametrize("is_centred", [True, False])
def test_a_parameter_per_row_is_redrawn_for_new_rows(is_centred):
    with pm.Model(coords={"row": range(15)}) as model:
        line = pm.Normal("b", 0, 3) * pm.Data("x", TRAIN.x[:15], dims="row")
        if is_centred:
            mean = pm.Normal("own", line, SPREAD, dims="row")
        else:
            mean = line + SPREAD * pm.Normal("own", dims="row")
        pm.Normal("y", mean, 1, observed=TRAIN.y[:15], dims="row")
    fit = pb.bma(model, **DEFAULT)
    b = fit.traces["model"].posterior["b"].to_numpy()
    x = np.linspace(-2, 2, 40)
    table = fit.predict({"x": x}, new_groups=True)
    np.testing.assert_allclose(table["mean"], b.mean() * x, atol=0.12)
    np.testing.assert_allclose(table["volatility"], b.var() * x**2 + SPREAD**2, rtol=0.1)
    with pytest.raises(pb.PacBayesError, match="new_groups=True"):
        fit.predict({"x": x})


def test_groups_that_hold_known_levels_are_not_fresh(fit):
    again = rows(range(6), 3)
    with pytest.raises(pb.PacBayesError, match="learned from the groups"):
        fit.certify(again.assign(district=again.place // 2), groups="district")
    pooled = pb.bma("y ~ x + C(place)", TRAIN, **DEFAULT)
    with pytest.raises(pb.PacBayesError, match="learned from the groups"):
        pooled.certify(again, groups="place")


@slow
def test_numbers_that_may_be_labels_are_not_taken_for_new_groups():
    fit = pb.bma(grouped(centred, range(1, 7)), **DEFAULT)
    last = fit.predict({"place": [6], "x": [0]})
    assert fit.predict({"town": [6], "x": [0]}, new_groups=True).equals(last)
    with pytest.raises(pb.PacBayesError, match="name the column 'town'"):
        fit.predict({"place": [6], "x": [0]}, new_groups=True)
    spelled = pb.bma(grouped(centred, [str(k) for k in range(300, 306)]), **DEFAULT)
    assert spelled.predict({"place": [305], "x": [0]}, new_groups=True).equals(last)


@slow
@tolerate_warnings
def test_effects_that_a_potential_ties_together_have_no_population():
    def tied(centre):
        effects = centred(centre)
        pm.Potential("alike", -effects.var())
        return effects

    with pytest.raises(pb.PacBayesError, match="A Potential reads"):
        pb.bma(grouped(tied), **DEFAULT).predict({"place": [6], "x": [0.0]}, new_groups=True)


@slow
@tolerate_warnings
def test_a_measured_row_effect_is_not_drawn_as_if_it_were_unknown():
    with pm.Model() as model:
        true = pm.Normal("true", shape=10)
        pm.Normal("x", true, 0.1, observed=TRAIN.x[:10])
        pm.Normal("y", pm.Normal("b") * true, 1, observed=TRAIN.y[:10])
    fit = pb.bma(pb.ModelClass(model, response="y"), **DEFAULT | {"draws": 50})
    with pytest.raises(pb.PacBayesError, match="'x' tells of each row's own variable"):
        fit.predict(TRAIN, new_groups=True)
