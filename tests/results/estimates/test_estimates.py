"""The averaged posterior of a quantity, against closed forms."""

import pickle

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

import pacbayes_pymc as pb
from tests.helpers.models import DEFAULT, QUICK, Exact, draws_of, tolerate_warnings

RNG = np.random.default_rng(4)
ROWS = pd.DataFrame(RNG.normal(size=(40, 3)), columns=["t", "u", "v"])
ROWS["y"] = 0.35 * ROWS["t"] + 0.3 * ROWS["u"] + 0.3 * ROWS["v"] + RNG.normal(size=40)
COLUMNS = {"short": ["t", "u"], "long": ["v", "t", "u"], "null": ["u", "v"]}
PRIOR = np.array([0.2, 0.3, 0.5])
EXACT = {name: Exact(ROWS[own].to_numpy(), ROWS["y"].to_numpy()) for name, own in COLUMNS.items()}
WEIGHTS = special.softmax(np.log(PRIOR) + [own.log_normalizer for own in EXACT.values()])


def regression(columns):
    with pm.Model(coords={"column": columns}) as model:
        b = pm.Normal("b", dims="column")
        for name, column in {"ate": "t", "slope": "u"}.items():
            if column in columns:
                pm.Deterministic(name, b[columns.index(column)])
        mu = sum(b[place] * pm.Data(name, ROWS[name]) for place, name in enumerate(columns))
        pm.Normal("y", pm.Deterministic("mu", mu), 1, observed=pm.Data("seen", ROWS["y"]))
    return model


def normals(column):
    """The mean and the sd of a coefficient in each class; 0 where it is absent."""
    found = np.zeros((len(COLUMNS), 2))
    for place, (name, own) in enumerate(COLUMNS.items()):
        if column in own:
            at = own.index(column)
            found[place] = EXACT[name].mean[at], np.sqrt(EXACT[name].covariance[at, at])
    return found.T


@pytest.fixture(scope="module")
def classes():
    return {name: regression(own) for name, own in COLUMNS.items()}


@pytest.fixture(scope="module")
def fit(classes):
    return pb.bma(classes, class_weights=PRIOR, **DEFAULT)


@pytest.fixture(scope="module")
def formulas():
    rows = ROWS.assign(g=np.resize(["a", "b", "c"], len(ROWS)))
    return pb.bma({"f": "y ~ t + u + g", "h": "y ~ u + v"}, rows, **DEFAULT)


def test_a_spike_and_its_bayes_factor_agree_with_their_closed_form(fit):
    found = fit.estimate("ate", absent=0, prob=0.8)
    table = found.table
    means, sds = normals("t")
    assert 0.2 < WEIGHTS[2] < 0.8
    assert list(table.index) == [*COLUMNS, "average", "present"]
    np.testing.assert_allclose(table["weight"], [*WEIGHTS, 1, 1 - WEIGHTS[2]], atol=0.02)
    given = WEIGHTS[:2] / WEIGHTS[:2].sum()
    mean = np.array([*means, WEIGHTS @ means, given @ means[:2]])
    assert (np.abs(table["mean"] - mean) <= 3 * table["error"]).all()
    assert table["error"].max() < 0.005
    squares = means**2 + sds**2
    sd = np.sqrt([*squares, WEIGHTS @ squares, given @ squares[:2]] - mean**2)
    np.testing.assert_allclose(table["sd"], sd, rtol=0.04)

    def below(x):
        return WEIGHTS[:2] @ stats.norm.cdf(x, means[:2], sds[:2]) + WEIGHTS[2] * (x >= 0)

    average = table.loc["average"]
    assert average["lower"] == 0
    upper = optimize.brentq(lambda x: below(x) - 0.9, 0, 2)
    assert average["upper"] == pytest.approx(upper, abs=0.02)
    assert average["p_positive"] == pytest.approx(1 - below(0), abs=0.02)
    assert found.bayes_factor == pytest.approx(1 / WEIGHTS[2] - 1, rel=0.06)
    assert np.mean(found.draws == 0) == pytest.approx(WEIGHTS[2], abs=0.03)
    assert (found.stretch == 1).all()


def test_axes_are_matched_by_label(fit):
    found = fit.estimate("b", absent=0)
    assert found.draws.dims == ("chain", "draw", "column")
    for column in "tuv":
        mean = WEIGHTS @ normals(column)[0]
        assert found.table.loc[("average", column), "mean"] == pytest.approx(mean, abs=0.01)
    odds = (1 / WEIGHTS[0] - 1) / (1 / PRIOR[0] - 1)
    assert found.bayes_factor["v"] == pytest.approx(odds, rel=0.06)
    assert np.isnan(found.bayes_factor["u"])


def test_names_and_functions_give_the_same(fit):
    plain = fit.estimate("slope")
    assert plain.bayes_factor is None
    assert "present" not in plain.table.index

    def of_draws(draws):
        return draws["b"].sel(column="u")

    mixed = {"short": "slope", "long": of_draws, "null": lambda draws: draws.slope.to_numpy()}
    for other in (of_draws, mixed):
        pd.testing.assert_frame_equal(fit.estimate(other).table, plain.table)
    for lacking in (
        lambda draws: draws["ate"],
        lambda draws: draws.ate,
        {"short": "ate", "long": "ate"},
    ):
        expected = fit.estimate("ate", absent=1).table
        pd.testing.assert_frame_equal(fit.estimate(lacking, absent=1).table, expected)


@given(st.floats(0.1, 10), st.floats(-5, 5), st.floats(0.5, 0.99))
def test_an_estimate_follows_a_change_of_units(formulas, factor, shift, prob):
    plain = formulas.estimate("sigma", prob=prob).table
    moved = formulas.estimate(lambda draws: factor * draws["sigma"] + shift, prob=prob).table
    for name in ("mean", "lower", "upper"):
        np.testing.assert_allclose(moved[name], factor * plain[name] + shift, atol=1e-9)
    np.testing.assert_allclose(moved[["sd", "error"]], factor * plain[["sd", "error"]], rtol=1e-6)


def test_a_formulas_term_that_is_out_counts_as_zero(formulas):
    for name in ("t", "u", "v"):
        found = formulas.estimate(name)
        average = found.table.loc["average"]
        assert abs(average["mean"] - formulas.coefficients.loc[name, "mean"]) < 3 * average["error"]
        assert found.table.loc["present", "weight"] == pytest.approx(formulas.inclusion[name])
        assert found.bayes_factor == pytest.approx(formulas.terms.loc[name, "bayes_factor"])
    factor = formulas.estimate("g")
    assert list(factor.draws["coefficient"]) == ["g[T.b]", "g[T.c]"]
    np.testing.assert_allclose(factor.bayes_factor, formulas.terms.loc["g", "bayes_factor"])
    assert "present" not in formulas.estimate("size").table.index
    included = formulas.idata.posterior["included"].mean(["chain", "draw"]).to_series()
    np.testing.assert_allclose(included, formulas.inclusion[included.index], atol=0.03)


def test_a_function_reads_a_term_that_is_out_as_zero(formulas):
    means = [formulas.estimate(name).table["mean"][:3] for name in "tu"]
    total = formulas.estimate(lambda draws: draws["t"] + draws["u"], absent=0)
    np.testing.assert_allclose(total.table["mean"][:3], sum(means))
    ratio = formulas.estimate(lambda draws: np.exp(draws["t"]), absent=1)
    assert ratio.table.loc["present", "weight"] == pytest.approx(formulas.inclusion["t"], abs=0.02)
    assert "present" not in formulas.estimate(lambda draws: draws["u"] > 0).table.index


def test_a_term_may_be_spelt_as_in_its_formula():
    fit = pb.bma("y ~ t + I(t**2)", ROWS, **QUICK)
    assert fit.estimate("I(t**2)").table.equals(fit.estimate("I(t ** 2)").table)


def test_absent_hides_no_misspelt_name(fit):
    with pytest.raises(pb.PacBayesError, match=r"'aet'.*'long' has"):
        fit.estimate({"short": "ate", "long": "aet"}, absent=0)
    assert fit.estimate(dict.fromkeys(COLUMNS, "ate"), absent=0).table.loc["null", "mean"] == 0


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_arviz_draws_a_forest_of_formulas_slopes(formulas):
    single = pb.bma("y ~ t + u", ROWS, **QUICK)
    for drawn in (formulas.idata, single.idata, formulas.estimate("beta").draws.to_dataset()):
        az.plot_forest(drawn, var_names=["beta"])
        shown = plt.gcf().findobj(lambda own: hasattr(own, "get_text"))
        assert any("u" in own.get_text() for own in shown)
        plt.close("all")


def test_each_draw_of_the_average_is_of_its_own_class(fit):
    posterior = fit.idata.posterior
    assert set(posterior.data_vars) == {"slope", "mu", "model_class", "in_class"}
    picked = draws_of(fit.idata, "model_class")
    for place, trace in enumerate(fit.traces.values()):
        for name in ("slope", "mu"):
            own = draws_of(fit.idata, name)[picked == place]
            np.testing.assert_allclose(own, draws_of(trace, name)[picked == place])
    np.testing.assert_array_equal(fit.estimate("slope").draws, posterior["slope"])
    assert float(az.rhat(fit.idata, var_names="slope")["slope"]) < 1.01
    assert len(az.summary(fit.estimate("b", absent=0).draws)) == 3


@tolerate_warnings
@pytest.mark.parametrize("fault", ["apart", "stuck"])
def test_r_hat_and_the_effective_size_see_what_went_wrong_in_a_class(fit, classes, fault):
    traces = {name: fit.traces[name].posterior["b"].to_numpy() for name in ("short", "long")}
    for name, b in traces.items():
        stuck, apart = np.repeat(b[:, ::10], 10, axis=1), b + 0.3 * np.eye(4)[0, :, None, None]
        b = stuck if fault == "stuck" else apart
        draws = fit.traces[name].posterior["b"].copy(data=b).to_dataset()
        traces[name] = type("Trace", (), {"posterior": draws})()
    average = pb.from_traces(traces, {name: classes[name] for name in traces}, random_seed=1)
    if fault == "apart":
        assert float(az.rhat(average.idata, var_names="slope")["slope"]) > 1.1
    else:
        assert float(az.ess(average.idata, var_names="slope")["slope"]) < 1200
        assert average.estimate("slope").table.loc["average", "error"] > 0.004


@tolerate_warnings
def test_the_bayes_factor_is_that_of_rate_one_for_any_fit(fit, classes):
    tempered = pb.fit(classes, learning_rate=0.2, class_weights=PRIOR, **QUICK)
    for other in (tempered, pb.from_traces(dict(fit.traces), classes, random_seed=1)):
        found = other.estimate("ate", absent=0)
        evidence = np.exp([own.log_normalizer for own in EXACT.values()])
        prior = PRIOR if other is tempered else np.ones(3)
        expected = np.average(evidence[:2], weights=prior[:2]) / evidence[2]
        assert found.bayes_factor == pytest.approx(expected, rel=0.15)
        assert "no probabilities" in repr(found)


def test_a_file_and_a_pickle_give_the_same(fit, classes, tmp_path):
    fit.save(tmp_path / "fit.nc")
    found = fit.estimate("ate", absent=0)
    for loaded in (pb.load(tmp_path / "fit.nc"), pb.load(tmp_path / "fit.nc", classes)):
        again = loaded.estimate("ate", absent=0)
        pd.testing.assert_frame_equal(again.table, found.table)
        assert again.bayes_factor == pytest.approx(found.bayes_factor)
        np.testing.assert_array_equal(loaded.idata.posterior["slope"], fit.idata.posterior["slope"])
    assert repr(pickle.loads(pickle.dumps(found))) == repr(found)


def test_a_factors_levels_are_not_taken_for_lacking_under_other_names():
    rows = ROWS.assign(g=np.resize([0, 1, 2], len(ROWS)))
    with pm.Model(coords={"level": ["1", "2"]}) as model:
        g, b = pm.Data("g", rows["g"]), pm.Normal("C(g)", dims="level")
        mu = b[0] * pm.math.eq(g, 1) + b[1] * pm.math.eq(g, 2)
        pm.Normal("y", mu, 1, observed=rows["y"])
    fit = pb.bma({"formula": "y ~ C(g)", "model": model}, rows, **QUICK)
    with pytest.raises(pb.PacBayesError, match="disagree on its shape"):
        fit.estimate("C(g)", absent=0)


def test_a_factor_of_two_levels_is_one_number():
    fit = pb.bma("y ~ g + u", ROWS.assign(g=np.where(ROWS["t"] > 0, "yes", "no")), **QUICK)
    found = fit.estimate("g")
    pd.testing.assert_frame_equal(found.table, fit.estimate("g[T.yes]").table)
    assert found.bayes_factor == pytest.approx(fit.terms.loc["g", "bayes_factor"])


def test_odd_names_stay_text_and_clash_with_nothing():
    rows = ROWS.rename(columns={"t": "<b>a/b</b>"})
    fit = pb.bma({"average": "y ~ .", "<i>": "y ~ u"}, rows, **QUICK)
    found = fit.estimate("<b>a/b</b>")
    assert list(found.table.index) == ["average_", "<i>", "average", "present"]
    assert "<b>" not in found._repr_html_()
    assert "<i>" not in found._repr_html_()


@pytest.mark.parametrize(
    ("quantity", "options", "message"),
    [
        ("ate", {}, "Not every class has 'ate': 'null' has 'b', 'slope', 'mu'.*absent=0"),
        ("eta", {"absent": 0}, "No class has 'eta': 'short' has 'b', 'ate'"),
        ("b", {}, "disagree on its shape: in 'short' it has column \\('t', 'u'\\)"),
        ({"short": "b", "long": "ate"}, {"absent": 0}, "in 'long' it has one value"),
        ({"shrot": "ate"}, {}, "no class 'shrot'"),
        (lambda draws: draws["slope"].mean("draw"), {}, "every chain and draw"),
        (lambda draws: np.log(draws["slope"]), {}, "undefined or infinite"),
        (3, {}, "a name or a function"),
        ("slope", {"prob": 90}, "prob"),
        ("ate", {"absent": np.nan}, "absent"),
    ],
)
def test_what_cannot_be_estimated_says_why(fit, quantity, options, message):
    with pytest.raises(pb.PacBayesError, match=message):
        fit.estimate(quantity, **options)
