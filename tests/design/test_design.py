import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import pacbayes_pymc as pb
from pacbayes_pymc.design import robust
from tests.helpers.formulas import table, with_factor
from tests.helpers.models import DEFAULT, QUICK, Exact, conjugate, draws_of, linear_data, logistic

FULL = with_factor(120)
POOL = FULL.drop(columns="y")


def measure(rows):
    return FULL["y"][rows.index]


@pytest.mark.parametrize("rate", [0.5, "bound"])
def test_chain_of_updates_equals_the_one_shot_posterior(rate):
    x, y = linear_data(36, 2)
    loss = pb.losses.ClippedSquared(3)
    design = pb.SequentialDesign(
        conjugate(x, y), {"x": x}, learning_rate=rate, loss=loss, **DEFAULT
    )
    step = Exact(x[:0], y[:0])
    for rows in np.split(np.arange(36), 3):
        design.tell({"x": x[rows], "y": y[rows]})
        last = design.history.iloc[-1]
        step = Exact(x[rows], y[rows], last["learning_rate"], step.mean, step.covariance)
        assert last["kl"] == pytest.approx(step.kl, abs=0.3)
    beta = draws_of(design.fit.traces["model"], "beta")
    np.testing.assert_allclose(beta.mean(axis=0), step.mean, atol=0.03)
    np.testing.assert_allclose(beta.var(axis=0), np.diag(step.covariance), rtol=0.1)


@pytest.mark.parametrize("classes", ["formula", "pymc"])
@pytest.mark.slow
def test_on_repeated_rows_the_objective_never_rises(classes):
    data = table(40, 2)
    model = (
        "y ~ ."
        if classes == "formula"
        else pb.ModelClass(conjugate(*linear_data(3, 2)), inputs={"x": ["x0", "x1"]})
    )
    options = {
        "temper": "loss",
        "learning_rate": "bound",
        "loss": pb.losses.ClippedSquared(4),
        "bound": "mcallester",
    }
    design = pb.SequentialDesign(model, data[["x0", "x1"]], **options, **QUICK)
    for _ in range(3):
        design.tell(data)
    objective = design.history["objective"].to_numpy()
    assert objective[-1] < objective[0] < 1
    assert (np.diff(objective) < 0.01).all()


def test_no_row_twice_and_an_exhausted_pool():
    design = pb.SequentialDesign("y ~ .", POOL[:25], batch_size=8, **QUICK)
    asked = [design.ask(), design.ask()]
    design.tell(FULL.loc[asked[0].index[:5]].reset_index(drop=True))
    assert len(design.pending) == 11
    unasked = POOL.index[:25].difference(pd.concat(asked).index)[:2]
    design.tell(pd.concat([FULL.loc[unasked], FULL[100:103]]))
    asked.append(design.ask())
    assert sorted([*pd.concat(asked).index, *unasked]) == list(range(25))
    with pytest.raises(pb.PacBayesError, match="exhausted"):
        design.ask()
    with pytest.warns(pb.PacBayesWarning, match="exhausted after 12 rows"):
        pb.sbs("y ~ .", POOL[:12], measure, batch_size=8, **QUICK)


def test_batches_are_volatile_without_being_copies_of_one_point():
    corners = pd.DataFrame({"x0": [9.0] * 20 + [0.0] * 20, "x1": [0.0] * 20 + [6.0] * 20})
    pool = pd.concat([corners, table(60, 2, seed=3)[["x0", "x1"]]], ignore_index=True)
    design = pb.SequentialDesign(
        pb.Subsets("y ~ .", always=["x0", "x1"]), pool, batch_size=4, **QUICK
    )
    design.tell(table(20, 2))
    batch = design.ask()
    assert (batch.index < 40).all()
    assert len(batch.drop_duplicates()) == 2


@pytest.mark.slow
def test_ranges_with_fewer_rows_than_predictors():
    bounds = {f"x{j}": (-1, 3) for j in range(8)} | {"site": ["a", "b"]}
    rng = np.random.default_rng(0)
    fit = pb.sbs(
        "y ~ .",
        None,
        lambda r: 2 * r["x0"] + rng.normal(0, 0.1, len(r)),
        bounds=bounds,
        batch_size=4,
        **QUICK,
    )
    first = fit.design.measured[:4]
    assert sorted(np.floor(first["x3"] + 1)) == [0, 1, 2, 3]
    assert fit.design.measured.index.is_unique
    assert fit.median_model == ("x0",)
    np.testing.assert_array_equal(
        pb.plot_design(fit.design).lines[0].get_ydata(), fit.design.history["volatility"]
    )
    assert len(pb.plot_points(fit.design).collections[0].get_offsets()) == 20
    plt.close("all")


def test_threshold_stops_the_design():
    with pytest.warns(pb.PacBayesWarning, match="No batch reaches the threshold 50"):
        fit = pb.sbs("y ~ .", POOL, measure, threshold=[1e9, 0.01, 50], **QUICK)
    assert len(fit.design.measured) == 20
    assert fit.design.history["volatility"][2] > 0.01
    assert "stops" in repr(fit.design)


def test_only_fresh_random_rows_give_a_certificate(tmp_path):
    fit = pb.sbs("y ~ .", POOL, measure, batches=2, random_share=0.5, **QUICK)
    assert fit.certificate is None
    assert "chosen" in fit.summary()
    fresh = with_factor(300, seed=5)
    assert fit.risk(with_factor(3000, seed=6)) < fit.certify(fresh).risk_bound < 0.4
    with pytest.raises(pb.PacBayesError, match="training rows"):
        fit.certify(fit.design.measured)
    fit.save(tmp_path / "fit.nc")
    for own in (fit, pb.load(tmp_path / "fit.nc", "y ~ .")):
        with pytest.raises(pb.PacBayesError, match="leftovers"):
            own.certify(FULL.drop(index=fit.design.measured.index))
    assert "risk_bound" not in fit.path
    assert pb.load(tmp_path / "fit.nc", "y ~ .").certify(fresh) == fit.certify(fresh)


def test_labels_even_if_the_first_ones_are_all_alike():
    x, y = linear_data(200, 2)
    design = pb.SequentialDesign(logistic(x, y > 0), {"x": x}, **QUICK)
    design.tell({"x": x[y > 0][:3], "y": ["yes"] * 3})
    for _ in range(3):
        rows = design.ask()
        design.tell(rows | {"y": np.where(rows["x"][:, 0] > 0, "yes", "no")})
    assert (
        design.fit.predict({"x": x})["label"] == np.where(x[:, 0] > 0, "yes", "no")
    ).mean() > 0.85


def test_failures_lose_nothing():
    def failing(rows):
        if calls.append(1) or len(calls) == 3:
            raise OSError("the rig is down")
        return measure(rows)

    calls = []
    with pytest.raises(OSError, match="rig") as caught:
        pb.sbs("y ~ .", POOL, failing, **QUICK)
    design = caught.value.design
    rows = design.pending
    for bad in (
        rows,
        rows.assign(y=np.nan),
        rows.assign(y=1.0).drop(columns="g"),
        rows.assign(y="1,5"),
    ):
        with pytest.raises(pb.PacBayesError):
            design.tell(bad)
    assert (len(design.measured), len(design.pending)) == (20, 10)
    design.tell(rows.assign(y=measure(rows)))
    whole = pb.sbs("y ~ .", POOL, measure, batches=3, **QUICK)
    pd.testing.assert_frame_equal(design.fit.coefficients, whole.coefficients)


@pytest.mark.slow
def test_resumes_in_another_process_with_the_same_next_batch(tmp_path):
    prior = pb.learn_prior("y ~ .", [with_factor(40, seed) for seed in (1, 2)], splits=2, **DEFAULT)
    design = pb.SequentialDesign(
        "y ~ .", POOL, prior=prior, learning_rate="bound", progressbar=False, draws=100
    )
    design.tell(FULL.loc[design.ask().index[:7]])
    design.save(tmp_path / "design.nc")
    code = "import sys, pacbayes_pymc as pb\n"
    code += "print(*pb.SequentialDesign.load(sys.argv[1], 'y ~ .').ask().index)"
    done = subprocess.run(
        [sys.executable, "-c", code, tmp_path / "design.nc"], capture_output=True, check=True
    )
    assert list(map(int, done.stdout.split())) == list(design.ask().index)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either"),
        ({"pool": POOL, "bounds": {"x0": (0, 1)}}, "either"),
        ({"bounds": {"x0": (1, 0)}}, "upper bound of 'x0'"),
        ({"pool": POOL[["x1"]]}, "lack 'x0'"),
        ({"pool": POOL.mask(POOL["x0"][7] == POOL)}, "Missing"),
        ({"pool": POOL, "threshold": -1}, "threshold"),
        ({"pool": POOL, "batch_size": 0}, "batch_size"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(pb.PacBayesError, match=message):
        pb.SequentialDesign("y ~ x0", **options)


def test_the_errors_recursion_against_a_direct_computation():
    rng = np.random.default_rng(0)
    x, waves = 0.2 * rng.normal(size=(9, 3)), 0.3 * rng.normal(size=(9, 5))
    cost = np.diag([1.0, 2, 3])
    prior = np.eye(3) - x[:4].T @ x[:4]

    def risk(rows):
        inverse = np.linalg.inv(prior + x[rows].T @ x[rows])
        noise = 0.4 * np.eye(len(rows)) + waves[rows] @ waves[rows].T
        return np.trace(cost @ inverse @ (prior + x[rows].T @ noise @ x[rows]) @ inverse)

    error = robust._Error(x[:4], waves[:4], 0.4, cost)
    for row in (4, 5):
        error.measure(x[row], waves[row])
    expected = [risk([*range(6), row]) - risk([*range(6)]) for row in (6, 7, 8)]
    np.testing.assert_allclose(error.changes(x[6:], waves[6:]), expected)


@pytest.mark.filterwarnings("ignore::pacbayes_pymc.PacBayesWarning")
def test_robust_rows_are_extreme_only_while_the_class_fits():
    x = np.random.default_rng(0).normal(size=600)
    noise = np.random.default_rng(1).normal(0, 0.3, 600)

    def spread(truth, strategy):
        options = QUICK | {"batches": 4, "strategy": strategy}
        fit = pb.sbs("y ~ x", pd.DataFrame({"x": x}), lambda r: (truth + noise)[r.index], **options)
        return fit.design.measured["x"][10:].std()

    assert spread(3 * x, "robust") > 1.5
    assert spread(x**2, "robust") < 1.4 < 2 < spread(x**2, "volatility")


def test_a_saved_design_keeps_its_strategy(tmp_path):
    pool = pd.DataFrame({"x": np.linspace(0, 1, 50)})
    for strategy in ("robust", "volatility"):
        design = pb.SequentialDesign("y ~ x", pool, strategy=strategy, random_seed=1)
        design.save(tmp_path / "design.nc")
        pd.testing.assert_frame_equal(
            pb.SequentialDesign.load(tmp_path / "design.nc", "y ~ x").ask(), design.ask()
        )
    with pytest.raises(pb.PacBayesError, match="strategy"):
        pb.SequentialDesign("y ~ x", pool, strategy="best")


@pytest.mark.parametrize("form", [pd.Series, np.array, list])
def test_responses_without_their_rows_get_the_remedy(form):
    design = pb.SequentialDesign("y ~ .", POOL, **QUICK)
    with pytest.raises(pb.PacBayesError, match=r"rows\.assign\(\*\*\{'y': responses"):
        design.tell(form(measure(design.ask())))


def test_a_failed_measurement_is_dropped_if_the_formula_says_so():
    dropping = pb.SequentialDesign(pb.Subsets("y ~ .", missing="drop"), POOL, **QUICK)
    strict = pb.SequentialDesign("y ~ .", POOL, **QUICK)
    strict.ask()
    rows = dropping.ask()
    told = rows.assign(y=measure(rows).mask(rows.index == rows.index[2]))
    with pytest.raises(pb.PacBayesError, match="missing='drop'"):
        strict.tell(told)
    strict.tell(told.dropna())
    with pytest.warns(pb.PacBayesWarning, match="1 of these rows are left out"):
        dropping.tell(told)
    assert dropping.pending is None
    pd.testing.assert_frame_equal(dropping.measured, told.dropna(), check_dtype=False)
    pd.testing.assert_series_equal(dropping.fit.inclusion, strict.fit.inclusion)
