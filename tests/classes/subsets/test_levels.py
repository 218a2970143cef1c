"""Levels in two spellings, levels without rows, and R's functions of several columns."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import pacbayes_pymc as pb
from pacbayes_pymc.data import Outcome, Table
from pacbayes_pymc.data.groups import Groups
from pacbayes_pymc.history.reading import read_tasks
from tests.helpers.formulas import design_of
from tests.helpers.models import QUICK

FOLDER = Path(__file__).parents[2] / "fixtures"

RNG = np.random.default_rng(0)
CLEAN = pd.DataFrame(RNG.normal(size=(24, 4)), columns=list("abcy"))
CLEAN["g"] = ["old man", "café"] * 12
SPACED = CLEAN.assign(g=["old man ", "cafe\u0301", "old\u00a0 man", " café\u200b"] * 6)
CASED = CLEAN.assign(g=["m", "M", "f"] * 8)
IS_MAN = 1.0 * (CLEAN["g"] == "old man")


def read(design, rows):
    return design.read(Table(rows), response=False).inputs["x"]


@pytest.mark.parametrize(
    "term", ["g", "C(g)", "I(g == 'old man')", "g.map({'old man': 1, 'café': 0})"]
)
def test_spaces_make_no_level(term):
    spaced, clean = (design_of(f"y ~ {term}", own) for own in (SPACED, CLEAN))
    np.testing.assert_array_equal(spaced.raw_columns()[:, 0], IS_MAN)
    assert spaced.names == clean.names
    np.testing.assert_array_equal(read(clean, SPACED), read(clean, CLEAN))


@pytest.mark.parametrize("term", ["g", "C(g)", "I(g == 'm')"])
def test_case_is_refused_unless_the_levels_are_stated(term):
    with pytest.raises(pb.PacBayesError, match=r"both '[mM]' and '[mM]'.*lower.*category"):
        design_of(f"y ~ {term}", CASED)
    with pytest.raises(pb.PacBayesError, match="'M'"):
        read(design_of(f"y ~ {term}", CLEAN.assign(g=["m", "f"] * 12)), CASED)
    design_of(f"y ~ {term}", CASED.astype({"g": "category"}))


@pytest.mark.parametrize("slip", ["male.", "\uff4dale"])
def test_other_slips_are_refused_too(slip):
    with pytest.raises(pb.PacBayesError, match="has both"):
        design_of("y ~ g", CLEAN.assign(g=["male", slip] * 12))


def test_code_may_settle_the_case():
    assert len(design_of("y ~ C(g.str.lower())", CASED).names) == 1
    assert len(design_of("y ~ C(g, levels=['f', 'm', 'M'])", CASED).names) == 2


def test_groups_and_labels_follow_the_same_rules():
    def groups(rows):
        return Groups.read("g", Table(rows), rows.index)

    np.testing.assert_array_equal(groups(SPACED).codes, 1 - IS_MAN)
    assert groups(CLEAN).shared_with(groups(CLEAN.assign(g=" Old man"))) == ["old man"]
    assert groups(CASED.astype({"g": "category"})).codes.max() == 2
    assert list(read_tasks(SPACED, "g", None)) == ["old man", "café"]
    outcome = Outcome.of_labels("g", 2, Table(SPACED), "g")
    np.testing.assert_array_equal(outcome.encode(Table(SPACED), "g"), IS_MAN)
    for action in (lambda: groups(CASED), lambda: Outcome.of_labels("g", 3, Table(CASED), "g")):
        with pytest.raises(pb.PacBayesError, match="both 'm' and 'M'"):
            action()


@pytest.mark.slow
def test_estimators_histories_and_designs_do_too():
    encoder = make_column_transformer((OneHotEncoder(), ["g"]))
    estimator = pb.Estimator(make_pipeline(encoder, LinearRegression()), target="y")

    def results(rows):
        rows = rows[["g", "y"]]
        prior = pb.learn_prior("y ~ g", [rows[:12], rows[12:]], random_seed=1, progressbar=False)
        design = pb.SequentialDesign("y ~ g", rows[["g"]], **QUICK)
        design.tell(rows)
        fits = [pb.bma(estimator, rows, **QUICK), pb.bma("y ~ g", rows, prior=prior, **QUICK)]
        return [fit.predict(rows[["g"]])["mean"] for fit in (*fits, design.fit)]

    np.testing.assert_allclose(results(SPACED), results(CLEAN))


@pytest.mark.parametrize("levels", [["p", "q", "r"], ["r", "p", "q"]])
def test_a_stated_level_without_rows_is_unseen(levels):
    design = design_of(f"y ~ C(g, levels={levels})", CLEAN.assign(g=["p", "q"] * 12))
    assert design.raw_columns().tolist() == [[0], [1]] * 12
    with pytest.raises(pb.PacBayesError, match="unseen levels 'r'"):
        read(design, {"g": ["r"]})


def test_functions_of_several_columns():
    columns = design_of("y ~ pmin(a, b, c) + pmax(a, 0, b, c)", CLEAN).raw_columns()
    rows = CLEAN[["a", "b", "c"]].to_numpy().tolist()
    assert columns.tolist() == [[min(row), max(0, *row)] for row in rows]
    for term in ("np.maximum(a, b, c)", "sqrt(a, b)", "exp(a, b)"):
        with pytest.raises(pb.PacBayesError, match="arguments"):
            design_of(f"y ~ {term}", CLEAN)
    design = design_of("y ~ factor(k, c(2, 1))", CLEAN.assign(k=[1, 2] * 12))
    assert design.raw_columns().tolist() == [[1], [0]] * 12


def test_labelled_columns_are_matched_by_label():
    design = design_of("y ~ a", {"a": CLEAN["a"], "y": CLEAN["y"][::-1]})
    np.testing.assert_array_equal(design.rows.y, CLEAN["y"])


def test_too_many_values_are_refused_before_any_is_made():
    rows = {"g": pd.Categorical(np.arange(70_000) % 1900), "y": np.arange(70_000.0)}
    with pytest.raises(pb.PacBayesError, match=r"1899 columns for 70,000 rows.*at most 65,824"):
        pb.fit("y ~ g", rows)


@pytest.mark.slow
def test_an_interval_needs_the_weight_that_sets_its_width():
    fit = pb.bma(pb.Subsets("y ~ a", weights="w"), CLEAN.assign(w=[1, 100] * 12), **QUICK)
    fit.predict({"a": [0]}, interval="mean")
    fit.certify({"a": RNG.normal(size=30), "y": RNG.normal(size=30)})
    with pytest.raises(pb.PacBayesError, match="'w' is absent or 0"):
        fit.predict({"a": [0]})


@pytest.mark.slow
def test_a_new_file_keeps_todays_reading(tmp_path):
    fit = pb.bma("y ~ g + pmin(a, b, c)", SPACED, **QUICK)
    fit.save(tmp_path / "fit.nc")
    loaded = pb.load(tmp_path / "fit.nc", "y ~ g + pmin(a, b, c)")
    np.testing.assert_allclose(loaded.predict(CLEAN)["mean"], fit.predict(CLEAN)["mean"])


EARLIER = "y ~ pmin(a, b, c) + g + C(k, levels=[0, 1, 2]) + mass"
EARLIER_ROWS = CLEAN.assign(
    g=["male", "male ", "Male"] * 8, k=[1, 2] * 12, mass=[f"{row % 13} kg" for row in range(24)]
)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Passing more than 2:DeprecationWarning")
def test_files_of_format_2_keep_their_reading():
    fit = pb.load(FOLDER / "spellings-v2.nc", EARLIER)
    np.testing.assert_allclose(
        fit.predict(EARLIER_ROWS[:3])["mean"],
        [-0.11115743248629395, 0.6789376267134389, 0.08166878125798688],
    )
    learner = pb.OnlineGibbs.load(FOLDER / "spellings-gibbs-v2.nc", EARLIER.removesuffix("+ mass"))
    assert learner.predict_one(dict(EARLIER_ROWS.iloc[1])) == pytest.approx(0.8108563408018192)
    learner.learn_many(EARLIER_ROWS.assign(g="female"), EARLIER_ROWS["y"])
