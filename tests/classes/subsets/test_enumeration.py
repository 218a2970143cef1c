import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import pacbayes_pymc as pb
from pacbayes_pymc.classes.subsets.solvers import exact, solver, wide
from tests.helpers.formulas import crime, table, with_factor
from tests.helpers.models import DEFAULT, QUICK, draws_of, shared_table
from tests.helpers.subsets_reference import brute_force, columns

CASES = {
    "uscrime_g_uniform": ("g", "uniform"),
    "uscrime_g_betabinomial": ("g", "beta-binomial"),
    "uscrime_hyperg_uniform": ("hyper-g", "uniform"),
    "uscrime_bic_uniform": ("bic", "uniform"),
    "bgs_g_uniform": ("g", "uniform"),
}


@pytest.fixture(params=["enumerated", "searched"])
def tolerance(request, monkeypatch):
    if request.param == "enumerated":
        return 5e-4
    monkeypatch.setattr(solver, "enumerates", lambda problem, final: False)
    return 0.03


@pytest.mark.parametrize("case", CASES)
def test_classical_answers_of_bas(case):
    formula, data = "y ~ .", crime()
    if case.startswith("bgs"):
        formula, data = (
            "HT18 ~ WT2 + HT2 + WT9 + HT9 + LG9 + ST18",
            shared_table("data/bgs_boys.csv"),
        )
    subsets = pb.Subsets(formula, coefficient_prior=CASES[case][0], model_prior=CASES[case][1])
    fit = pb.bma(subsets, data, **QUICK)
    expected = (
        shared_table("reference/bma_coefficients.csv").query("case == @case").set_index("term")
    )
    ours = fit.coefficients.assign(inclusion=fit.inclusion).loc[expected.index]
    for column in ("inclusion", "mean", "sd"):
        np.testing.assert_allclose(ours[column], expected[column], atol=1e-8, rtol=0)
    top = shared_table("reference/bma_top_models.csv").query("case == @case")
    found = fit.top_models(len(top))
    assert [set(m.split("+")) for m in found["model"]] == [set(m.split("+")) for m in top["model"]]
    np.testing.assert_allclose(found["probability"], top["probability"], atol=1e-8, rtol=0)
    assert set(fit.best_model) == set(top["model"].iloc[0].split("+"))
    assert set(fit.median_model) == set(expected.index[expected["inclusion"] > 0.5])


def test_growth_data():
    subsets = pb.Subsets("y ~ .", coefficient_prior="g", g=41**2, model_prior="uniform")
    fit = pb.bma(subsets, shared_table("data/growth_fls.csv"), **DEFAULT)
    expected = shared_table("reference/growth_inclusion.csv").set_index("term")["inclusion"]
    assert (fit.inclusion - expected).abs().max(skipna=False) < 0.02
    assert 0 < fit._terms.inclusion["error"].max() < 0.01


@pytest.mark.parametrize("kind", ["independent", "g", "hyper-g", "zellner-siow"])
@pytest.mark.parametrize("rate", [0.3, 2])
def test_tempered_results_against_brute_force(kind, rate, tolerance):
    data = table()
    inclusion, means, log_z = brute_force(*columns(data), kind, rate)
    fit = pb.fit(pb.Subsets("y ~ .", coefficient_prior=kind), data, learning_rate=rate, **DEFAULT)
    np.testing.assert_allclose(fit.inclusion, inclusion, atol=tolerance)
    np.testing.assert_allclose(fit.coefficients["mean"][1:], means, atol=tolerance)
    assert fit.log_normalizer["model"] == pytest.approx(log_z, abs=2 * tolerance)
    trace = fit.traces["model"]
    draws = np.column_stack([draws_of(trace, "Intercept"), draws_of(trace, "beta")])
    np.testing.assert_allclose(draws.std(axis=0), fit.coefficients["sd"], rtol=0.12)
    np.testing.assert_allclose(draws_of(trace, "included").mean(axis=0), inclusion, atol=0.04)


@pytest.mark.parametrize("kind", ["independent", "g"])
@pytest.mark.parametrize(("heredity", "most"), [(True, None), (True, 3), (False, 2)])
def test_factors_heredity_and_size_limit(kind, heredity, most, tolerance):
    data = with_factor()
    dummies = pd.get_dummies(data["g"], drop_first=True).to_numpy()
    blocks = [
        data[["x0"]].to_numpy(),
        data[["x1"]].to_numpy(),
        dummies,
        dummies * data[["x1"]].to_numpy(),
    ]

    def log_prior(s):
        broken = (heredity and s[3] > s[1] * s[2]) or s.sum() > (most or 4)
        return (
            -np.inf
            if broken
            else s @ np.log([0.2, 0.5, 0.6, 0.7] / (1 - np.array([0.2, 0.5, 0.6, 0.7])))
        )

    inclusion, means, log_z = brute_force(blocks, data["y"].to_numpy(), kind, 1, log_prior)
    chances = {"g:x1": 0.7, "g": 0.6, "x0": 0.2, "x1": 0.5}
    subsets = pb.Subsets(
        "y ~ x0 + x1 * g",
        coefficient_prior=kind,
        model_prior=chances,
        heredity=heredity,
        max_terms=most,
    )
    fit = pb.bma(subsets, data, **DEFAULT)
    assert list(fit.inclusion.index) == ["x0", "x1", "g", "x1:g"]
    np.testing.assert_allclose(fit.inclusion, inclusion, atol=tolerance)
    np.testing.assert_allclose(fit.coefficients["mean"][1:], means, atol=tolerance)
    assert fit.log_normalizer["model"] == pytest.approx(log_z, abs=2 * tolerance)


def test_forced_terms_stay_out_of_the_count():
    subsets = pb.Subsets("y ~ .", coefficient_prior="g", g=1e-12, always=["x3", "x1"])
    top = pb.bma(subsets, table(), **QUICK).top_models(9).set_index("model")["probability"]
    expected = {"x1+x3": 1 / 3, "x0+x1+x3": 1 / 6, "x1+x2+x3": 1 / 6, "x0+x1+x2+x3": 1 / 3}
    assert top.to_dict() == pytest.approx(expected)


def test_forced_terms_against_brute_force(tolerance):
    data = table()
    inclusion, means, _ = brute_force(*columns(data), log_prior=lambda s: 0 if s[2] else -np.inf)
    fit = pb.bma(pb.Subsets("y ~ .", model_prior="uniform", always="x2"), data, **DEFAULT)
    np.testing.assert_allclose(fit.inclusion, inclusion, atol=tolerance)
    np.testing.assert_allclose(fit.coefficients["mean"][1:], means, atol=tolerance)


def test_listed_and_nested_candidates():
    data = table()
    expected = brute_force(
        *columns(data), log_prior=lambda s: 0 if (np.diff(s) <= 0).all() else -np.inf
    )
    listed = [[], "x0", ("x1", "x0"), "x0 + x1 + x2", "x0+x1+x2+x3", "x0"]
    for candidates in ("nested", listed):
        fit = pb.bma(pb.Subsets("y ~ .", candidates=candidates), data, **QUICK)
        np.testing.assert_allclose(fit.inclusion, expected[0], atol=5e-4)
        assert fit.log_normalizer["model"] == pytest.approx(expected[2], abs=1e-3)


def test_one_predictor_and_one_new_row_give_the_classical_interval():
    data = table(12, 1)
    fit = pb.bma(
        pb.Subsets("y ~ x0", coefficient_prior="bic", always="x0"), data, draws=5000, **DEFAULT
    )
    line = stats.linregress(data["x0"], data["y"])
    spread = line.stderr * np.sqrt(
        12 * data["x0"].var(ddof=0) * (1 + 1 / 12) + (2 - data["x0"].mean()) ** 2
    )
    row = fit.predict({"x0": [2.0]}).iloc[0]
    assert row["mean"] == pytest.approx(line.intercept + 2 * line.slope)
    assert [row["lower"], row["upper"]] == pytest.approx(
        stats.t.interval(0.9, 10, row["mean"], spread), abs=0.08
    )
    assert fit.coefficients["sd"].tolist() == pytest.approx([line.intercept_stderr, line.stderr])


@pytest.mark.parametrize("kind", ["independent", "g", "hyper-g"])
def test_duplicated_columns_share_their_probability(kind, tolerance):
    data = table().assign(twin=lambda d: 2 * d["x0"])
    fit = pb.bma(pb.Subsets("y ~ .", coefficient_prior=kind), data, **DEFAULT)
    assert fit.inclusion["twin"] == pytest.approx(fit.inclusion["x0"], abs=2 * tolerance)
    assert fit.inclusion["twin"] > 0.45
    assert np.isfinite(fit.coefficients.to_numpy()).all()


@pytest.mark.parametrize("kind", ["independent", "g", "zellner-siow"])
def test_more_predictors_than_rows(kind):
    fit = pb.bma(pb.Subsets("y ~ .", coefficient_prior=kind), table(30, 60, noise=0.1), **QUICK)
    assert fit.median_model == ("x0", "x1")
    assert fit.coefficients.loc["x0", "mean"] == pytest.approx(1, abs=0.1)


def test_blocks_of_the_enumeration_fit_together():
    data = table(60, 18, noise=3)
    subsets = pb.Subsets("y ~ .", coefficient_prior="g", model_prior="uniform")
    fit, mirrored = (pb.bma(subsets, d, **QUICK) for d in (data, data.iloc[:, ::-1]))
    np.testing.assert_allclose(fit.inclusion, mirrored.inclusion[::-1], atol=1e-10)
    np.testing.assert_allclose(
        fit.coefficients["mean"][1:], mirrored.coefficients["mean"][:0:-1], atol=2e-3
    )


@settings(max_examples=15)
@given(st.integers(0, 1000))
def test_thinning_keeps_large_weights_and_all_means(seed):
    weights = np.random.default_rng(seed).dirichlet(np.full(5000, 0.05))
    positions, thin = exact.thinned(weights, 300)
    assert len(positions) <= 301
    assert set(np.flatnonzero(weights > 1 / 300)) <= set(positions)
    assert thin @ positions == pytest.approx(weights @ np.arange(5000), abs=30)


@pytest.mark.parametrize("options", [{}, {"always": "g"}, {"candidates": "nested"}])
@pytest.mark.parametrize("learned", [False, True])
def test_a_wide_factor_scores_as_it_does_column_by_column(options, learned, monkeypatch):
    subsets = pb.Subsets("y ~ x0 + g + x1", **options)
    past = pb.bma(subsets, with_factor(seed=1), **QUICK)
    prior = pb.MixturePrior.from_traces(past, subsets) if learned else None
    plain = pb.bma(subsets, with_factor(), prior=prior, **QUICK)
    monkeypatch.setattr(wide, "_WIDE", 2)
    quick = pb.bma(subsets, with_factor(), prior=prior, **QUICK)
    np.testing.assert_allclose(quick.log_normalizer, plain.log_normalizer, atol=1e-9)
    np.testing.assert_allclose(quick.inclusion, plain.inclusion, atol=1e-9)
    np.testing.assert_allclose(quick.coefficients, plain.coefficients, atol=1e-9)
