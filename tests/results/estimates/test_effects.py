import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.text import Text
from scipy import optimize, special, stats
from sklearn.linear_model import Ridge

import pacbayes_pymc as pb
from tests.helpers.bambi_models import FRESH, SMALL, TRAIN
from tests.helpers.models import DEFAULT, QUICK, TINY, Exact, draws_of, tolerate_warnings, trial

pytestmark = tolerate_warnings


TABLE = trial()


def linear(*terms, table=TABLE):
    """y ~ N(Σ beta · term, 1), in which a term is a product of columns."""
    with pm.Model() as model:
        data = {name: pm.Data(name, table[name]) for name in sorted({*"".join(terms)})}
        beta = pm.Normal("beta", shape=len(terms))
        mu = sum(beta[k] * np.prod([data[name] for name in own]) for k, own in enumerate(terms))
        pm.Normal("y", mu, 1, observed=table.y)
    return model


def design(terms, table):
    return np.column_stack([table[list(own)].prod(axis=1) for own in terms])


def means(fit, table, **options):
    (found,) = fit.sample_mean(table, **options).predictions.data_vars.values()
    return found.to_numpy().reshape(-1, *found.shape[2:])


def drawn(estimate):
    return estimate.draws.to_numpy().reshape(-1, *estimate.draws.shape[2:])


TERMS = {"null": ["x"], "main": ["x", "t"], "varying": ["x", "t", "tx"]}


@pytest.fixture(scope="module")
def conjugates():
    classes = {name: linear(*terms) for name, terms in TERMS.items()}
    return classes, pb.bma(classes, TABLE, **{**QUICK, "draws": 1000})


@pytest.fixture(scope="module")
def formula():
    return pb.bma("y ~ t * x + site", TABLE, **QUICK)


@pytest.mark.parametrize("rows", [TABLE, TABLE[TABLE.x > 2]], ids=["all", "some"])
def test_a_contrast_has_its_closed_form(conjugates, rows):
    exact = [Exact(design(terms, TABLE), TABLE.y.to_numpy()) for terms in TERMS.values()]
    evidence = special.softmax([own.log_normalizer for own in exact])
    gaps = [
        (design(terms, rows.assign(t=1)) - design(terms, rows.assign(t=0))).mean(axis=0)
        for terms in TERMS.values()
    ]
    centres = np.array([gap @ own.mean for gap, own in zip(gaps, exact, strict=True)])
    sds = np.sqrt([gap @ own.covariance @ gap for gap, own in zip(gaps, exact, strict=True)])
    effect = conjugates[1].effect("t", data=None if rows is TABLE else rows)
    table = effect.table
    np.testing.assert_allclose(table["mean"][:3], centres, atol=0.03)
    np.testing.assert_allclose(table["sd"][:3], sds, rtol=0.08)
    assert table["mean"]["average"] == pytest.approx(evidence @ centres, abs=0.04)
    assert table["weight"]["present"] == pytest.approx(1 - evidence[0], abs=0.04)
    assert effect.bayes_factor == pytest.approx(evidence[1:].mean() / evidence[0], rel=0.25)

    def beyond(value):
        return evidence[1:] @ stats.norm.sf(value, centres[1:], sds[1:]) - 0.05

    assert table["upper"]["average"] == pytest.approx(optimize.brentq(beyond, 0, 9), abs=0.06)


def test_the_draws_of_the_mean_reproduce_an_effect(conjugates):
    fit = conjugates[1]
    gaps = means(fit, TABLE.assign(t=1)) - means(fit, TABLE.assign(t=0))
    np.testing.assert_allclose(drawn(fit.effect("t")), gaps.mean(axis=1), atol=1e-12)
    np.testing.assert_allclose(means(fit, None).mean(axis=0), fit.predict()["mean"], atol=0.03)
    ours, theirs = fit.sample_mean(TABLE[:3]), fit.sample_predictive(TABLE[:3])
    for group in ("predictions", "posterior_predictive"):
        assert (
            ours[group]["y"].coords.to_dataset().identical(theirs[group]["y"].coords.to_dataset())
        )


@pytest.mark.slow
def test_an_effect_survives_a_file_and_a_pickle(conjugates, tmp_path):
    classes, fit = conjugates
    fit.save(tmp_path / "fit.nc")
    expected = fit.effect("x", by="t")
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(expected)).table, expected.table)
    loaded = pb.load(tmp_path / "fit.nc", classes)
    pd.testing.assert_frame_equal(loaded.effect("x", by="t").table, expected.table)
    with pytest.raises(pb.PacBayesError, match="needs the classes"):
        pb.load(tmp_path / "fit.nc").effect("t")


def test_a_logistic_model_agrees_with_a_loop():
    with pm.Model() as model:
        x, t, age, n = (pm.Data(name, TABLE[name]) for name in ("x", "t", "age", "n"))
        b = pm.Normal("b", shape=4)
        logit = b[0] + b[1] * t + b[2] * pm.math.log(x) + b[3] * (age - 40) / 10
        pm.Binomial("wins", n, logit_p=logit, observed=TABLE.wins)
    fit = pb.bma(model, **TINY)
    found = {name: [] for name in ("difference", "ratio", "odds_ratio", "x", "age")}
    for b in draws_of(fit.idata, "b"):
        base = b[0] + b[2] * np.log(TABLE.x) + b[3] * (TABLE.age - 40) / 10
        off, on = ((TABLE.n * special.expit(base + b[1] * t)).mean() for t in (0, 1))
        chance = special.expit(base + b[1] * TABLE.t)
        slopes = TABLE.n * chance * (1 - chance)
        found["difference"].append(on - off)
        found["ratio"].append(on / off)
        found["odds_ratio"].append(on / (TABLE.n.mean() - on) * (TABLE.n.mean() - off) / off)
        found["x"].append((slopes * b[2] / TABLE.x).mean())
        found["age"].append((slopes * b[3] / 10).mean())
    for name, expected in found.items():
        effect = fit.effect(name) if name in TABLE else fit.effect("t", scale=name)
        np.testing.assert_allclose(drawn(effect), expected, rtol=1e-5)


@pytest.mark.slow
def test_a_hierarchy_agrees_with_a_loop_also_for_new_groups():
    codes, sites = pd.factorize(TABLE.site)
    with pm.Model(coords={"site": sites}) as model:
        gain = pm.Normal("gain", pm.Normal("usual"), pm.HalfNormal("spread"), dims="site")
        mu = gain[pm.Data("site_idx", codes)] * pm.Data("t", TABLE.t)
        pm.Poisson("wins", pm.math.exp(pm.Normal("level") + mu), observed=TABLE.wins)
    fit = pb.bma(model, **QUICK)
    gains, levels = draws_of(fit.idata, "gain"), draws_of(fit.idata, "level")
    loop = np.array([np.exp(a + b) - np.exp(a) for a, b in zip(levels, gains, strict=True)])
    np.testing.assert_allclose(drawn(fit.effect("t")), loop[:, codes].mean(axis=1))
    by_site = fit.effect("t", by="site")
    assert list(by_site.draws["site"]) == list(sites)
    np.testing.assert_allclose(drawn(by_site), loop)
    between = fit.effect("site", ["west", "north"], TABLE.assign(t=1, site_idx=codes))
    west, north = sites.get_indexer(["west", "north"])
    np.testing.assert_allclose(drawn(between), loop[:, north] - loop[:, west])
    new = pd.DataFrame({"site": list("aabbccdd"), "t": 0})
    with pytest.raises(pb.PacBayesError, match="new_groups=True"):
        fit.effect("t", data=new)
    on, off = (means(fit, new.assign(t=t), new_groups=True) for t in (1, 0))
    np.testing.assert_allclose(
        drawn(fit.effect("t", data=new, new_groups=True)), (on - off).mean(1)
    )
    assert np.allclose(on[:, 0], on[:, 1])
    assert not np.allclose(on[:, 0], on[:, 2])


@pytest.mark.slow
def test_a_bambi_model_agrees_with_a_loop_over_its_own_predictions():
    bmb = pytest.importorskip("bambi")
    model = bmb.Model("passed['yes'] ~ scale(x) + kind + (1|g)", TRAIN, family="bernoulli")
    fit = pb.bma(model, **SMALL)
    model.build()

    def chances(table):
        found = model.predict(fit.traces["model"], data=table, inplace=False).posterior["p"]
        return np.array([own.mean() for own in found.to_numpy().reshape(-1, len(table))])

    expected = np.column_stack([chances(TRAIN.assign(kind=own)) for own in "pqr"])
    np.testing.assert_allclose(drawn(fit.effect("kind")), expected[:, 1:] - expected[:, :1])
    odds = [special.logit(chances(FRESH.assign(x=x))) for x in (4, 6)]
    found = fit.effect("x", (4, 6), FRESH, scale="odds_ratio")
    np.testing.assert_allclose(drawn(found), np.exp(odds[1] - odds[0]))
    slopes = (chances(TRAIN.assign(x=TRAIN.x + 1e-6)) - chances(TRAIN)) / 1e-6
    np.testing.assert_allclose(drawn(fit.effect("x")), slopes, rtol=1e-4)
    assert list(fit.effect("g").draws["g"]) == [301, 302, 303]


def test_one_term_that_decides_gives_the_bayes_factor(formula):
    for column in ("t", "site"):
        effect = formula.effect(column)
        term = formula.terms.loc[column]
        np.testing.assert_allclose(effect.bayes_factor, term["bayes_factor"])
        np.testing.assert_allclose(effect.table.loc["present"]["weight"], term["inclusion"])
    np.testing.assert_allclose(drawn(formula.effect("site")), drawn(formula.estimate("site")))


def test_several_terms_that_decide_give_no_bayes_factor():
    fit = pb.bma("y ~ x + I(x**2) + t", TABLE, **QUICK)
    effect = fit.effect("x")
    assert np.isnan(effect.bayes_factor)
    share = draws_of(fit.idata, "included")[:, :2].any(axis=1).mean()
    assert effect.table["weight"]["present"] == pytest.approx(share)
    forced = pb.bma(pb.Subsets("y ~ x + I(x**2)", always="x"), TABLE, **TINY)
    assert forced.effect("x").bayes_factor is None


def test_a_ratio_has_its_spike_at_one_and_an_offset_stays():
    counts = pb.Subsets("wins ~ t + age + offset(np.log(n))", family="poisson")
    fit = pb.bma(counts, TABLE, **QUICK)
    beta = draws_of(fit.idata, "beta")
    np.testing.assert_allclose(drawn(fit.effect("t", scale="ratio")), np.exp(beta[:, 0]))
    per_year = fit.effect("age", scale="ratio")
    np.testing.assert_allclose(drawn(per_year), np.exp(beta[:, 1]))
    assert per_year.table["p_positive"]["average"] == pytest.approx((beta[:, 1] > 0).mean())
    np.testing.assert_allclose(drawn(fit.effect("n", (5, 10), scale="ratio")), 2)
    with pytest.raises(pb.PacBayesError, match="Odds need a chance"):
        fit.effect("t", scale="odds_ratio")


def test_weights_trials_and_dropped_rows_are_as_in_predict():
    table = TABLE.assign(x=TABLE.x.mask(TABLE.age > 55))
    options = {"family": "binomial", "trials": "n", "weights": "w", "missing": "drop"}
    fit = pb.bma(pb.Subsets("wins ~ t + x", **options), table, **TINY)
    kept = table.dropna()
    off, on = (means(fit, kept.assign(t=t)) @ kept.w / (kept.n @ kept.w) for t in (0, 1))
    expected = np.exp(special.logit(on) - special.logit(off))
    for data in (None, table):
        np.testing.assert_allclose(drawn(fit.effect("t", None, data, scale="odds_ratio")), expected)
    by_column = fit.effect("t", data=table, by="site").table
    pd.testing.assert_frame_equal(fit.effect("t", by=table.site[::-1]).table, by_column)
    by_array = fit.effect("t", data=table, by=table.site.to_numpy()).table
    np.testing.assert_allclose(by_array, by_column)


@pytest.mark.parametrize(
    ("term", "slope"),
    [("np.log(z)", lambda z: 1 / z), ("I(z**1.5)", lambda z: 1.5 * z**0.5), ("z", np.ones_like)],
)
def test_a_slope_stays_within_the_range(term, slope):
    z = np.geomspace(1e-4, 1e3, 60) if "log" in term else np.linspace(0, 5, 60)
    fit = pb.bma(pb.Subsets(f"y ~ {term}", always=term), TABLE.assign(z=z), **TINY)
    expected = draws_of(fit.idata, "beta")[:, 0] * slope(z).mean()
    np.testing.assert_allclose(drawn(fit.effect("z")), expected, rtol=1e-3)


@pytest.mark.parametrize("term", ["I(age > 40)", "I(age > 40.5)", "np.sqrt(age - age.min())"])
def test_a_jump_gives_a_slope_of_its_own_size(term):
    table = TABLE.assign(y=TABLE.y + 8 * (TABLE.age > 40))
    fit = pb.bma("y ~ " + term.replace("age.min()", str(TABLE.age.min())), table, **TINY)
    assert 0.1 < fit.effect("age").table["mean"]["average"] < 0.5


@pytest.mark.slow
def test_trees_have_a_slope_and_several_labels_an_axis():
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    table = trial(400)[["x", "t"]]
    table["y"] = 3 * table.x + np.random.default_rng(1).normal(0, 0.1, 400)
    forest = pb.Estimator(RandomForestRegressor(10), target="y", trainings=3)
    fit = pb.fit(forest, table, **DEFAULT)
    assert fit.effect("x").table["mean"]["average"] == pytest.approx(3, rel=0.1)
    table["y"] = pd.cut(table.y, 3, labels=["low", "mid", "high"])
    fit = pb.fit(
        pb.Estimator(RandomForestClassifier(10), target="y", trainings=3), table, **DEFAULT
    )
    found = fit.effect("x", (0.3, 2.9)).table.loc["average"]["mean"]
    assert found.to_dict() == pytest.approx({"low": -1, "mid": 0, "high": 1}, abs=0.05)
    np.testing.assert_allclose(means(fit, table[:4]).sum(axis=2), 1)


@tolerate_warnings
@pytest.mark.parametrize(("weight", "has_interval"), [(1e3, False), (1e-9, True)])
def test_an_estimator_with_weight_leaves_no_interval_and_no_bayes_factor(weight, has_interval):
    classes = {"line": "y ~ x + t", "ridge": pb.Estimator(Ridge(), target="y")}
    options = TINY | {"class_weights": [1, weight]}
    fit = pb.bma(classes, TABLE[["x", "t", "y"]], **options)
    found = fit.effect("t")
    assert found.table["mean"].notna().all()
    assert found.table["lower"].notna().to_dict() == {
        "line": True,
        "ridge": False,
        "average": has_interval,
        "present": has_interval,
    }
    assert np.isnan(found.bayes_factor)
    assert not any("nan" in own.get_text() for own in pb.plot_forest(found).figure.findobj(Text))
    assert pb.plot_curve(fit, "x").lines
    plt.close("all")


def test_numbers_that_name_levels_are_compared_with_the_first():
    fit = pb.bma("y ~ C(w)", TABLE, **TINY)
    np.testing.assert_allclose(drawn(fit.effect("w")), draws_of(fit.idata, "beta"), atol=1e-12)


@settings(max_examples=5)
@given(st.lists(st.integers(0, 3), min_size=len(TABLE), max_size=len(TABLE)), st.floats(0.3, 3))
def test_groups_add_up_to_the_whole_and_a_swap_turns_the_sign(formula, labels, value):
    shares = pd.Series(labels).value_counts(normalize=True).sort_index()
    parts = drawn(formula.effect("x", (0.25, value), by=labels))
    whole = drawn(formula.effect("x", (value, 0.25)))
    np.testing.assert_allclose(parts @ shares, -whole, atol=1e-10)


def test_several_columns_form_groups(formula):
    found = formula.effect("x", by=["site", "t"]).table.loc["average"]["mean"]
    rows = TABLE.query("site == 'west' and t == 1")
    assert found["west, 1"] == pytest.approx(
        formula.effect("x", data=rows).table["mean"]["average"]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"column": "y"}, "'y' is the response. The predictors are 't', 'x', 'site'"),
        ({"column": "age"}, "No class's mean reads a column 'age'. The predictors are 't'"),
        ({"column": ["x", "t"]}, "one column"),
        ({"values": 1}, "values must list different values"),
        ({"values": (1, 1)}, "values must list different values"),
        ({"values": {0, 1}}, "values must list different values"),
        ({"values": [1]}, "needs two values"),
        ({"values": (0, np.nan)}, "Missing or infinite"),
        ({"values": ("a", "b")}, "real numbers"),
        ({"column": "site", "values": ("north", "east")}, "unseen levels 'east'"),
        ({"column": "x", "values": range(3000)}, "limit is 2,000"),
        ({"by": "age"}, "pass the table as `data`"),
        ({"by": [1, 2]}, "one label for each of the 60 rows"),
        ({"by": TABLE.site.mask(TABLE.t == 1)}, "Missing or infinite"),
        ({"data": TABLE[["t", "x"]]}, "lack 'site'"),
        ({"scale": "odds"}, "scale must be one of"),
        ({"scale": "ratio", "column": "x", "values": (-99, 1)}, "needs positive means"),
        ({"prob": 90}, "prob must be"),
    ],
)
def test_bad_arguments_are_refused(formula, arguments, message):
    with pytest.raises(pb.PacBayesError, match=message):
        formula.effect(**{"column": "t"} | arguments)


def holding(make, **options):
    with pm.Model(coords={"feature": ["x", "age"]}) as model:
        pm.Normal("y", make(pm.Normal("b", shape=3)), 1, observed=TABLE.y)
    return pb.ModelClass(model, **options)


MATRIX = TABLE[["x", "age"]].to_numpy()
HIDDEN = {
    "plain array 1": lambda b: b[0] * TABLE.x.to_numpy(),
    r"X\[0\]": lambda b: pm.Data("X", MATRIX) @ b[:2],
    "'z'": lambda b: b[0] * pm.Data("z", stats.zscore(TABLE.x)),
    "'xt'": lambda b: b[0] * pm.Data("t", TABLE.t) + b[1] * pm.Data("xt", TABLE.x * TABLE.t),
    "'x2'": lambda b: b[0] * pm.Data("x", TABLE.x) + b[1] * pm.Data("x2", TABLE.x**2),
    "different values as 'x'": lambda b: b[0] * pm.Data("x", np.log(TABLE.x)),
}


@pytest.mark.slow
@pytest.mark.parametrize("message", HIDDEN)
def test_a_column_in_another_form_is_refused(message):
    fit = pb.bma({"open": linear("x"), "hidden": holding(HIDDEN[message])}, **TINY)
    with pytest.raises(pb.PacBayesError, match=message):
        fit.effect("x")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Data in x contains missing")
def test_nothing_stands_in_for_an_imputed_predictor():
    with pm.Model() as model:
        x = pm.Normal("x", 1, 1, observed=TABLE.x.mask(TABLE.age > 55).to_numpy())
        pm.Normal("y", pm.Normal("b") * x * pm.Data("t", TABLE.t), 1, observed=TABLE.y)
    fit = pb.bma(model, **TINY)
    for column in ("t", "x"):
        with pytest.raises(pb.PacBayesError, match="Missing or infinite values in 'x'"):
            fit.effect(column)
    expected = draws_of(fit.idata, "b") * TABLE.x.mean()
    np.testing.assert_allclose(drawn(fit.effect("t", data=TABLE)), expected)


def test_a_derived_column_can_be_held():
    fit = pb.bma("y ~ x + x2", TABLE.assign(x2=TABLE.x**2), **TINY)
    with pytest.raises(pb.PacBayesError, match=r"hold=\['x2'\]"):
        fit.effect("x")
    found = drawn(fit.effect("x", hold="x2"))
    np.testing.assert_allclose(found, draws_of(fit.idata, "beta")[:, 0], atol=1e-8)


@pytest.mark.slow
def test_columns_are_found_through_inputs_and_labels():
    classes = {
        "inputs": holding(lambda b: pm.Data("X", MATRIX) @ b[:2], inputs={"X": ["x", "age"]}),
        "labels": holding(lambda b: pm.Data("X", MATRIX, dims=(None, "feature")) @ b[:2]),
        "renamed": holding(lambda b: b[0] * pm.Data("dose", TABLE.x), inputs={"dose": "x"}),
    }
    with pm.Model() as classes["spread only"]:
        pm.Normal("y", pm.Normal("b", shape=1), pm.Data("x", TABLE.x), observed=TABLE.y)
    fit = pb.bma(classes, TABLE, **TINY)
    expected = [draws_of(own, "b")[:, 0].mean() for own in fit.traces.values()]
    for data in (None, TABLE[:9]):
        table = fit.effect("x", data=data).table
        np.testing.assert_allclose(table["mean"][:4], [*expected[:3], 0], rtol=1e-6)
        assert table["weight"]["present"] == pytest.approx(fit.weights[:3].sum())


@pytest.mark.slow
def test_a_column_that_is_held_once_for_each_group_is_refused():
    codes = pd.factorize(TABLE.age)[0] % 15
    by_group = np.random.default_rng(0).normal(size=15)
    table = TABLE.assign(u=by_group[codes])
    classes = {
        "by row": holding(
            lambda b: b[0] * pm.Data("u", table.u) + b[1:2].repeat(15)[pm.Data("g", codes)]
        ),
        "by group": holding(lambda b: (b[0] * by_group)[pm.Data("g", codes)]),
    }
    with pytest.raises(pb.PacBayesError, match=r"^'array 1 by g' would .*class 'by group'"):
        pb.bma(classes, **TINY).effect("u")
    fit = pb.bma(classes["by group"], **TINY)
    expected = draws_of(fit.idata, "b")[:, 0] * (by_group[1] - by_group[0])
    np.testing.assert_allclose(drawn(fit.effect("g", (0, 1))), expected)


@pytest.mark.slow
def test_an_effect_needs_no_more_than_traces_or_a_learned_prior(conjugates):
    classes, fit = conjugates
    again = pb.from_traces(dict(fit.traces), classes, random_seed=1)
    expected = fit.effect("t").table["mean"]
    np.testing.assert_allclose(again.effect("t").table["mean"], expected, atol=0.06)
    for own in ("y ~ t + x", classes["main"]):
        prior = pb.learn_prior(own, [trial(seed=seed) for seed in (1, 2)], **DEFAULT)
        learned = pb.fit(own, TABLE, prior=prior, **QUICK)
        assert 0 < learned.effect("x").table["mean"]["average"] < 1


@pytest.mark.slow
def test_a_variable_for_each_row_is_drawn_anew_on_request():
    with pm.Model() as model:
        own = pm.Normal("own", 0, 0.1, shape=20)
        mu = pm.Normal("b") * pm.Data("t", TABLE.t[:20]) + own
        pm.Normal("y", mu, 1, observed=TABLE.y[:20])
    fit = pb.bma(model, **TINY)
    with pytest.raises(pb.PacBayesError, match="new_groups=True"):
        fit.effect("t")
    np.testing.assert_allclose(drawn(fit.effect("t", new_groups=True)), draws_of(fit.idata, "b"))
