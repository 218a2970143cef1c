import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import pacbayes_pymc as pb
from tests.helpers.formulas import table, with_factor
from tests.helpers.models import QUICK

CLEAN = with_factor().pipe(lambda d: d.assign(**(8 * d[["x0", "x1", "y"]]).round()))
NUMBERS = ["x0", "x1", "y"]
HARMLESS = {
    "integers": lambda d: d.astype(dict.fromkeys(NUMBERS, "int16")),
    "float32": lambda d: d.astype(dict.fromkeys(NUMBERS, "float32")),
    "nullable": lambda d: d.convert_dtypes(),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "unused category": lambda d: d.assign(g=pd.Categorical(d["g"], ["a", "b", "zz", "c"])),
    "odd index": lambda d: d.set_axis(pd.date_range("2020", periods=60)[::-1]),
    "odd names": lambda d: d.set_axis(["Größe in cm", "a.b/c", "y", "the group"], axis=1),
    "scaled": lambda d: d.assign(x0=d["x0"] * 1e8, x1=d["x1"] * 1e-8),
    "offset": lambda d: d.assign(x0=d["x0"] + 1e9),
    "mapping": lambda d: d.to_dict("list"),
}


@pytest.mark.parametrize("form", HARMLESS)
@pytest.mark.slow
def test_same_result_as_clean_input(form, tmp_path):
    data = HARMLESS[form](CLEAN)
    fit, clean = pb.fit("y ~ .", data, **QUICK), pb.fit("y ~ .", CLEAN, **QUICK)
    np.testing.assert_allclose(fit.inclusion, clean.inclusion, atol=1e-7)
    np.testing.assert_allclose(fit.predict(data), clean.predict(CLEAN), atol=1e-5)
    assert fit.certificate.risk_bound == pytest.approx(clean.certificate.risk_bound)
    fit.save(tmp_path / "fit.nc")
    bare, loaded = pb.load(tmp_path / "fit.nc"), pb.load(tmp_path / "fit.nc", "y ~ .")
    assert repr(loaded) == repr(fit)
    pd.testing.assert_frame_equal(bare.coefficients, fit.coefficients)
    pd.testing.assert_frame_equal(bare.top_models(), fit.top_models())
    pd.testing.assert_frame_equal(loaded.predict(data), fit.predict(data))


@pytest.mark.parametrize("method", [pb.fit, pb.rbm])
@pytest.mark.parametrize(("factor", "shift"), [(1e8, 0), (1e-8, 0), (1, 1e9)])
@pytest.mark.slow
def test_units_of_the_response(method, factor, shift):
    fit = method("y ~ .", CLEAN.assign(y=CLEAN["y"] * factor + shift), **QUICK)
    clean = method("y ~ .", CLEAN, **QUICK)
    np.testing.assert_allclose(
        (fit.predict()["mean"] - shift) / factor, clean.predict()["mean"], atol=2
    )
    assert fit.certificate.risk_bound == pytest.approx(clean.certificate.risk_bound, abs=0.02)


def test_constant_predictors_are_harmless_and_mentioned():
    fit = pb.fit("y ~ .", CLEAN.assign(one=0.1, site="here"), **QUICK)
    clean = pb.fit("y ~ .", CLEAN, **QUICK)
    assert fit.inclusion.tolist() == pytest.approx([*clean.inclusion, 0, 0])
    assert "constant in these rows: 'one', 'site'" in fit.summary()
    assert not fit.certificate.vacuous


@pytest.mark.parametrize("formula", ["y ~ x0 + x1 * g", "y ~ x0 + C(k)"])
def test_new_rows_with_some_levels_or_an_unseen_one(formula):
    data = CLEAN.assign(k=np.arange(60) % 3)
    fit, rows = pb.bma(formula, data, **QUICK), data[data["g"] == "c"]
    pd.testing.assert_frame_equal(
        fit.predict(rows.drop(columns="y")), fit.predict().loc[rows.index]
    )
    with pytest.raises(pb.PacBayesError, match="unseen level"):
        fit.predict(rows.assign(g="new", k=7))


def test_no_term_at_all_and_labels_as_text():
    assert pb.fit("y ~ 1", CLEAN, **QUICK).predict()["mean"][0] == pytest.approx(CLEAN["y"].mean())
    subsets = pb.Subsets("y ~ x0", family="binomial")
    flags, words = CLEAN["y"] > 8, np.where(CLEAN["y"] > 8, "yes", "no")
    fit, clean = (pb.bma(subsets, CLEAN.assign(y=y), **QUICK).predict() for y in (words, flags))
    np.testing.assert_array_equal(fit["p(yes)"], clean["p(True)"])


@pytest.mark.parametrize(
    ("formula", "options", "data", "message"),
    [
        ("y ~ .", {}, CLEAN.assign(g=CLEAN["g"].mask(CLEAN.index < 3)), r"'g' \(3\)"),
        ("y ~ .", {}, CLEAN.assign(x0=["1,5", "2,5", "n/a"] * 20), "numbers stored as text"),
        ("y ~ .", {}, CLEAN.assign(x0=[1.5, 2.5, "n/a"] * 20), "numbers stored as text"),
        ("y ~ .", {}, CLEAN.assign(y=1.0), "constant"),
        ("y ~ .", {}, None, "needs data"),
        ("y ~ x9", {}, CLEAN, "lack 'x9'"),
        ("y ~ log(x9)", {}, CLEAN, "x9"),
        ("y ~ log(x0)", {}, CLEAN, r"infinite values in 'log\(x0\)"),
        ("y ~ x0 +* (", {}, CLEAN, "Cannot read"),
        ("y ~ x0 - 1", {}, CLEAN, "intercept"),
        ("y + x0 ~ x1", {}, CLEAN, "one response"),
        ("y ~ x0 + I(y**2)", {}, CLEAN, "also among the predictors"),
        ("g ~ x0", {}, CLEAN, "family='binomial'"),
        ("g ~ x0", {"family": "binomial"}, CLEAN, "has 2 labels"),
        ("y ~ x0", {"family": "poisson"}, CLEAN, "negative"),
        ("y ~ x0", {"family": "gamma"}, CLEAN, "family"),
        ("y ~ x0", {"g": 3}, CLEAN, "g applies only"),
        ("y ~ x0", {"always": "x1"}, CLEAN, "always names 'x1'"),
        ("y ~ x0", {"candidates": [["x1"]]}, CLEAN, "candidates names 'x1'"),
        ("y ~ x0", {"model_prior": 1.0}, CLEAN, "model_prior"),
        ("y ~ x0", {"model_prior": [0.5, 0.5]}, CLEAN, "2 probabilities"),
        (
            "y ~ x0 + I(2*x0)",
            {"coefficient_prior": "g", "always": "x0 + I(2*x0)"},
            CLEAN,
            "collinear",
        ),
        ("y ~ .", {}, table(3, 2001), "limit is 2000"),
    ],
)
def test_refusals(formula, options, data, message):
    with pytest.raises(pb.PacBayesError, match=message):
        pb.fit(pb.Subsets(formula, **options), data, **QUICK)


def test_a_rate_too_low_for_a_posterior_and_a_class_without_terms(curves):
    with pytest.raises(pb.PacBayesError, match="must exceed 1"):
        pb.fit("y ~ .", CLEAN, learning_rate=0.01, **QUICK)
    with pytest.raises(pb.PacBayesError, match="has terms"):
        curves[2].top_models()


def test_traces_and_plots():
    fit = pb.bma("y ~ x0 + x1 * g", CLEAN, **QUICK)
    assert "beta[x1:g[T.b]]" in az.summary(fit.traces["model"], var_names=["beta"]).index
    assert fit.idata.posterior["included"].dims == ("chain", "draw", "term")
    widths = [bar.get_width() for bar in pb.plot_inclusion(fit).patches]
    assert widths == sorted(fit.inclusion, reverse=True)
    edges = pb.plot_models(fit, models=3).collections[0].get_coordinates()[0, :, 0]
    np.testing.assert_allclose(np.diff(edges), fit.top_models(3)["probability"])
    largest = pb.plot_coefficients(fit).lines[-1].get_xdata()[0]
    assert largest == pytest.approx(fit.coefficients.loc["x0", "mean"] * CLEAN["x0"].std(ddof=0))
    plt.close("all")


def test_columns_named_by_numbers_or_like_the_models_own_parts():
    data = table().set_axis([1, 0, 2, "Intercept", "y"], axis=1)
    fit = pb.bma("y ~ .", data, **QUICK)
    assert list(fit.inclusion.index) == ["1", "0", "2", "Intercept"]
    np.testing.assert_allclose(fit.coefficients, pb.bma("y ~ .", table(), **QUICK).coefficients)
    assert pb.bma("y ~ `1` * `0`", data, **QUICK).inclusion["1"] > 0.99
    model = pb.Subsets("y ~ .").to_pymc(table(d=2).set_axis(["z", "row", "y"], axis=1))
    assert {"z", "row", "z_"} <= set(model.named_vars)


def test_an_identifier_voids_the_certificate_and_a_rare_dummy_does_not():
    fit = pb.bma("y ~ x0 + name", CLEAN.assign(name=[f"id {i}" for i in range(60)]), **QUICK)
    assert "occur only once" in " ".join(fit.summary().split())
    data = table(300).assign(rare=np.arange(300) < 2)
    data["y"] += 9 * data["rare"]
    plain, tiny = (
        pb.bma("y ~ .", data.assign(rare=unit * data["rare"]), **QUICK) for unit in (1, 1e-8)
    )
    assert tiny.certificate.kl == pytest.approx(plain.certificate.kl, abs=5)


def test_bic_weights_at_a_low_rate_give_finite_draws():
    fit = pb.fit(
        pb.Subsets("y ~ .", coefficient_prior="bic"), table(20, 8), learning_rate=0.25, **QUICK
    )
    assert fit.predict()["volatility"].max() < 100


def test_three_labels_are_sent_to_a_categorical_model():
    rows = pd.DataFrame({"x": np.arange(9.0), "y": list("abc") * 3})
    with pytest.raises(pb.PacBayesError, match=r"Merge them into 2, or .* pm\.Categorical"):
        pb.fit(pb.Subsets("y ~ x", family="binomial"), rows)


def test_the_pymc_form_refuses_forced_terms_that_are_collinear():
    subsets = pb.Subsets("y ~ x0 + double", always="x0 + double", coefficient_prior="g")
    with pytest.raises(pb.PacBayesError, match="`always` are collinear"):
        subsets.to_pymc(CLEAN.assign(double=2 * CLEAN["x0"]))
