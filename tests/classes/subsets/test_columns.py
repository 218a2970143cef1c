"""A formula reads the columns that it names, in their own dtypes, and each row by itself."""

import datetime
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import pacbayes_pymc as pb
from pacbayes_pymc.classes.subsets.formula.matrix import DesignMatrix
from pacbayes_pymc.data import Table
from tests.helpers.formulas import design_of
from tests.helpers.models import QUICK

N = 60
RNG = np.random.default_rng(0)
GRADES = ["low", "mid", "high"]
DATA = pd.DataFrame(
    {
        "x": RNG.normal(size=N),
        "z": RNG.uniform(1, 2, N),
        "k": RNG.integers(1, 101, N),
        "flag": RNG.random(N) < 0.5,
        "g": RNG.choice(["a", "b", "c"], N),
        "grade": pd.Categorical(RNG.choice(GRADES, N), GRADES, ordered=True),
    }
).assign(y=lambda d: 9 + 2 * d["x"] + RNG.normal(size=N))
FORMS = {
    "clean": DATA,
    "short": DATA.astype({"k": "int8", "g": "category"}),
    "objects": DATA.astype(dict.fromkeys(["x", "k", "flag", "g"], object)),
    "nullable": DATA.convert_dtypes(),
    "arrow": DATA.convert_dtypes(dtype_backend="pyarrow"),
}


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(~flag)", ~DATA["flag"]),
        ("I(flag + flag)", 2.0 * DATA["flag"]),
        ("I(flag & (x > 0))", DATA["flag"] & (DATA["x"] > 0)),
        ("I(grade >= 'mid')", DATA["grade"] != "low"),
        ("g.map({'a': 1, 'b': 5, 'c': 2})", [{"a": 1, "b": 5, "c": 2}[g] for g in DATA["g"]]),
        ("I(k ** 12)", DATA["k"].astype(float) ** 12),
        ("np.square(k)", DATA["k"] ** 2),
        ("I(k.astype(str).str.len())", [len(str(k)) for k in DATA["k"]]),
        ("np.where(x > 0, 'up', 'down')", DATA["x"] > 0),
        ("I(center(x) * center(x))", (DATA["x"] - DATA["x"].mean()) ** 2),
        ("I((x - x.mean()) / np.std(x))", (DATA["x"] - DATA["x"].mean()) / DATA["x"].std(ddof=0)),
        ("I(x > x.median())", DATA["x"] > DATA["x"].median()),
    ],
)
def test_code_gives_the_same_values_in_any_dtype_and_any_batch(term, expected):
    expected = np.asarray(expected, dtype=float)
    plain = {name: values[:3].tolist() for name, values in DATA.items()}
    for data in FORMS.values():
        design = design_of(f"y ~ {term}", data)
        np.testing.assert_allclose(design.raw_columns().ravel(), expected)
        for batch in (plain, data[:1]):
            found = design.columns.read(Table(batch)).ravel()
            np.testing.assert_allclose(found, expected[: len(found)])


def test_names_that_differ_only_in_a_space_keep_their_own_transforms():
    data = DATA.assign(**{"a b": DATA["x"], "a_b": DATA["z"]})
    fit = pb.bma("y ~ center(`a b`) + a_b", data, **QUICK)
    pd.testing.assert_frame_equal(fit.predict(data[:4]), fit.predict()[:4])
    assert fit.certificate is not None


def test_code_that_needs_the_whole_batch_predicts_only_its_training_rows():
    fit = pb.bma("y ~ x.rank()", DATA, **QUICK)
    pd.testing.assert_frame_equal(fit.predict(DATA), fit.predict())
    with pytest.raises(pb.PacBayesError, match="depend on its batch"):
        fit.predict(DATA[:5])


@pytest.mark.parametrize(
    ("left", "response", "other"),
    [
        ("sales.next", "sales.next", "sales"),
        ("log(sales.next)", "sales.next", "sales"),
        ("y", "y", "y "),
        ("`y `", "y ", "y"),
        ("`a ~ b`", "a ~ b", "a"),
        ("log(`yield`)", "yield", "log"),
        ("np.log(scale)", "scale", "np"),
        ("Q('the y')", "the y", "Q"),
        ("{`a b` + 1}", "a b", "a_b"),
        ("log(µg)", "µg", "g"),
        ("`1`", 1, "1 "),
        ("y", "y", ("y", "")),
    ],
)
def test_a_dot_is_every_column_but_the_response(left, response, other):
    design = design_of(f"{left} ~ .", {other: DATA["x"], response: DATA["y"], 7: DATA["z"]})
    assert design.terms == [str(other), "7"]
    np.testing.assert_array_equal(design.raw_columns(), DATA[["x", "z"]])
    assert pb.Subsets(f"{left} ~ .")._response_names() == [str(response).replace("µ", "μ")]


def test_the_response_in_a_multi_index_is_no_predictor():
    names = pd.MultiIndex.from_tuples([("x", "mean"), ("z", "max"), ("y", "")])
    flat = DATA[["x", "z", "y"]]
    nested = flat.set_axis(names, axis=1)
    fit = pb.bma("y ~ .", nested, **QUICK)
    pd.testing.assert_frame_equal(fit.predict(nested), pb.bma("y ~ .", flat, **QUICK).predict())
    assert design_of("`('x', 'mean')` ~ .", nested).terms == ["('z', 'max')", "y"]


@pytest.mark.parametrize(
    ("formula", "names", "message"),
    [
        ("y ~ .", ["x", "y", "y"], "several columns named 'y'"),
        ("`0` ~ .", ["x", 0, "0"], "several columns named '0'"),
        ("y ~ .", pd.MultiIndex.from_tuples([("x", ""), ("y", "sd"), ("y", "")]), "several"),
        ("y ~ .", pd.MultiIndex.from_tuples([("x", ""), ("z", ""), ("y", "mean")]), "Join the"),
        ("y ~ . - leak", ["x", "Leak", "y"], "removes 'leak'.*'Leak'"),
        ("y ~ . - log(leak)", ["x", "Leak", "y"], "removes 'leak'"),
        ("y ~ log(leak)", ["x", "Leak", "y"], "lack 'leak'"),
    ],
)
def test_ambiguous_and_absent_names(formula, names, message):
    with pytest.raises(pb.PacBayesError, match=message):
        pb.fit(formula, DATA[["x", "z", "y"]].set_axis(names, axis=1))


def test_a_removed_column_may_hold_anything_and_is_not_needed_again(tmp_path):
    data = DATA[["x", "y"]].assign(junk=[[1, None]] * N)
    fit = pb.bma("y ~ . - junk", data, **QUICK)
    fit.save(tmp_path / "fit.nc")
    loaded = pb.load(tmp_path / "fit.nc", "y ~ . - junk")
    pd.testing.assert_frame_equal(loaded.predict(DATA[["x"]]), fit.predict())
    with pytest.raises(pb.PacBayesError, match="'junk' holds collections"):
        pb.fit("y ~ .", data)


def test_an_arrow_dictionary_of_integers_is_a_factor():
    codes = pa.array([30, 10, 20] * 20).dictionary_encode()
    design = design_of("y ~ site", DATA.assign(site=pd.arrays.ArrowExtensionArray(codes)))
    assert design.names == ["site[T.20]", "site[T.30]"]


def test_a_response_with_an_unused_level():
    answers = pd.Categorical(np.where(DATA["y"] > 9, "yes", "no"), ["no", "maybe", "yes"])
    subsets = pb.Subsets("y ~ x", family="binomial")
    design = DesignMatrix(subsets, Table(DATA.assign(y=answers)))
    assert design.outcome.labels == ("no", "yes")
    np.testing.assert_array_equal(design.rows.y, DATA["y"] > 9)


DAYS = pd.Series(pd.date_range("2023-02-15", periods=N))
SPELLINGS = ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%y", "%d %b %Y", "%B %d, %Y", "%Y-%m-%dT%H:%M:%S"]


@pytest.mark.parametrize(
    "days",
    [
        *(DAYS.dt.strftime(spelling) for spelling in SPELLINGS),
        DAYS,
        DAYS.dt.tz_localize("Europe/Berlin"),
        DAYS.dt.to_period("D"),
        DAYS.dt.date,
        DAYS.dt.date.astype("date32[pyarrow]"),
    ],
)
def test_dates_are_called_dates(days):
    with pytest.raises(pb.PacBayesError, match=r"'day'.*dates"):
        pb.fit("y ~ .", DATA.assign(day=days))


def test_dates_serve_in_code_and_a_few_as_levels():
    data = DATA.assign(day=DAYS, wave=["2020-01-01", "2021-01-01"] * 30)
    np.testing.assert_array_equal(
        design_of("y ~ I(day.dt.day)", data).raw_columns()[:2, 0], [15, 16]
    )
    assert design_of("y ~ wave", data).names == ["wave[T.2021-01-01]"]
    waves = data.assign(wave=[datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)] * 30)
    assert design_of("y ~ C(wave)", waves).names == ["C(wave)[T.2021-01-01]"]
    assert len(design_of("y ~ age", DATA.assign(age=["10-20", "21-30", "May"] * 20)).names) == 2


def test_many_numbers_with_a_unit_are_refused_and_a_few_are_levels():
    with pytest.raises(pb.PacBayesError, match="'mass' holds numbers with a unit"):
        design_of("y ~ mass", DATA.assign(mass=[f"{i % 20}.5 kg" for i in range(N)]))
    doses = DATA.assign(dose=["5 mg", "10 mg"] * 30)
    assert design_of("y ~ dose", doses).names == ["dose[T.5 mg]"]


@pytest.mark.parametrize("n", [300, 1500, 30_000])
@pytest.mark.parametrize("formula", ["y ~ .", "y ~ C(patient) * x"])
def test_an_identifier_is_named(formula, n):
    x = np.arange(n) % 7
    data = {"patient": [f"P{i}" for i in range(n)], "x": x, "y": x**2}
    with pytest.raises(pb.PacBayesError, match=r"patient.* identifier"):
        pb.fit(formula, data)


@pytest.mark.parametrize(
    "right", [".^2", ".**9", ". * .", " * ".join(f"x{j}" for j in range(40)), "a:b", "a * b"]
)
def test_too_many_columns_are_refused_before_they_are_made(right):
    data = {f"x{j}": np.arange(3000.0) for j in range(150)}
    data |= {"a": pd.Categorical(np.arange(3000) % 500), "b": pd.Categorical(np.arange(3000) // 6)}
    tracemalloc.start()
    try:
        with pytest.raises(pb.PacBayesError, match="limit is 2000"):
            design_of(f"y ~ {right}", data | {"y": data["x0"]})
        assert tracemalloc.get_traced_memory()[1] < 2e7
    finally:
        tracemalloc.stop()


def cells_without(empty):
    rng = np.random.default_rng(1)
    pairs = [(a, b) for a in "abc" for b in "pqr" if a + b != empty] * 15
    data = pd.DataFrame(pairs, columns=["a", "b"])
    effect = 8.0 * (data["a"] == "b") * (data["b"] == "q") + 8.0 * (data["a"] + data["b"] == "cr")
    return data.assign(y=effect + rng.normal(size=len(data)))


@pytest.mark.parametrize("empty", ["ap", "aq", "bp", "cq"])
@pytest.mark.parametrize("options", [{}, {"heredity": False}, {"always": "a * b"}], ids=str)
def test_a_g_prior_finds_an_interaction_whichever_cell_is_empty(empty, options):
    data = cells_without(empty)
    fit = pb.bma(pb.Subsets("y ~ a * b", coefficient_prior="g", **options), data, **QUICK)
    assert fit.inclusion["a:b"] > 0.999
    if options.get("heredity", True):
        means = data.groupby(["a", "b"])["y"].transform("mean")
        shrunk = data["y"].mean() + len(data) / (len(data) + 1) * (means - data["y"].mean())
        np.testing.assert_allclose(fit.predict(data)["mean"], shrunk, atol=1e-6)
    assert "Left out, because" in fit.summary()
    assert not fit.certificate.vacuous


def test_factors_that_share_a_level_can_both_enter_and_nested_ones_stay_whole():
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"size": rng.choice(["big", "small"], 90), "roof": ["flat", "gable"] * 45})
    data.loc[:29] = "none"
    data["y"] = 5.0 * (data["size"] == "big") + 5.0 * (data["roof"] == "flat") + rng.normal(size=90)
    fit = pb.bma(pb.Subsets("y ~ size + roof", coefficient_prior="g"), data, **QUICK)
    assert fit.inclusion.min() > 0.999
    data["kind"] = data["size"] + data["roof"]
    assert not len(
        DesignMatrix(pb.Subsets("y ~ size + kind", coefficient_prior="g"), Table(data)).aliased
    )


def test_leaving_out_a_column_changes_neither_a_fingerprint_nor_the_reference():
    data = cells_without("ap")
    narrow, full = (
        pb.bma(
            pb.Subsets("y ~ a * b", coefficient_prior=prior), data, **QUICK
        )._average.ensemble.first
        for prior in ("g", "independent")
    )
    assert len(narrow.data.design.order) == len(full.data.design.order) - 1
    np.testing.assert_array_equal(
        narrow.data.fingerprint(narrow.rows).values, full.data.fingerprint(full.rows).values
    )
    drawn = np.random.default_rng(0).normal(size=(5, 1 + len(narrow.data.design.order)))
    padded = np.column_stack([drawn, np.zeros(5)])
    np.testing.assert_allclose(
        narrow.provenance._priors.reference.log_density(drawn),
        full.provenance._priors.reference.log_density(padded),
    )


@pytest.mark.parametrize("labels", [(0, 1), (False, True), (1.0, 2.0)])
def test_two_values_under_the_gaussian_family_get_a_note(labels):
    data = DATA.assign(y=np.where(DATA["y"] > 9, *labels))
    summary = pb.bma("y ~ x", data, **QUICK).summary()
    assert 'family="binomial"' in summary
    assert "No problem was found" not in summary


def test_bic_as_a_peer_of_the_default_prior_finds_the_interaction_too():
    data = cells_without("ap")
    average = pb.bma("y ~ a * b", data, **QUICK)._average
    own = average.ensemble.first
    peer = own.terms.by_bic(average.ensemble.sampling_of("model"))
    fitted = own.predictor.predict(peer.centre[None], own.rows)[0]
    np.testing.assert_allclose(fitted, data.groupby(["a", "b"])["y"].transform("mean"), atol=1e-6)
