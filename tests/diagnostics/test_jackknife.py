"""Honest intervals for one quantity, against sandwich variances and by simulation."""

import numpy as np
import pandas as pd
import pytest

import pacbayes_pymc as pb
from tests.helpers.models import DEFAULT, QUICK, tolerate_warnings

pytestmark = tolerate_warnings
LINE = pb.Subsets("y ~ a + b + c + d", always=["a", "b", "c", "d"])


def table(rows, seed, size=None):
    """The noise follows `a`, or with a `size` both are shared by groups of so many rows."""
    rng = np.random.default_rng(seed)
    found = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("abcd"))
    noise = found["a"] * rng.normal(size=rows)
    if size:
        found["a"], shared = np.repeat(rng.normal(size=(2, rows // size)), size, axis=1)
        noise = shared + rng.normal(size=rows)
    return found.assign(y=found.sum(axis=1) + noise)


@pytest.mark.parametrize("size", [None, 10])
def test_the_stretched_sd_is_the_sandwichs(size):
    data = table(2000, 0, size)
    groups = np.arange(2000) // (size or 1)
    found = pb.fit(LINE, data, groups=groups if size else None, **DEFAULT).estimate("beta")
    x = np.column_stack([np.ones(2000), data[list("abcd")]])
    pulls = np.linalg.pinv(x) * (data["y"] - x @ np.linalg.lstsq(x, data["y"])[0]).to_numpy()
    sandwich = np.linalg.norm(np.bincount(groups, pulls[1]))
    assert found.table.loc[("average", "a"), "sd"] == pytest.approx(sandwich, rel=0.12)
    assert found.stretch["average", "a"] > 1.2
    assert (found.stretch["average"][1:] == 1).all()
    assert float(found.draws.sel(coefficient="a").std()) == pytest.approx(sandwich, rel=0.12)
    assert "stretched" in repr(found)


def test_a_spike_stays_and_a_stated_rate_keeps_its_posterior(tmp_path):
    data = table(400, 2).eval("y = y - 0.85 * a")
    fit = pb.fit("y ~ .", data, **DEFAULT)
    found = fit.estimate("a")
    plain = fit.idata.posterior["beta"].sel(coefficient="a").to_numpy()
    assert found.stretch["average"] > 1
    assert 0.02 < np.mean(plain == 0) < 0.98
    np.testing.assert_array_equal(found.draws == 0, plain == 0)
    stated = pb.fit("y ~ .", data, learning_rate=fit.learning_rate, **DEFAULT)
    assert (stated.estimate("a").stretch == 1).all()
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(
        pb.load(tmp_path / "fit.nc", "y ~ .").estimate("a").table, found.table
    )
    bare = pb.load(tmp_path / "fit.nc").estimate("a")
    pd.testing.assert_series_equal(bare.table["mean"], found.table["mean"])
    assert bare.table[["sd", "lower", "upper", "p_positive"]].isna().all(axis=None)
    assert "may be too narrow" in " ".join(repr(bare).split())


def test_a_skewed_quantity_keeps_its_sign():
    fit = pb.fit(LINE, table(400, 2), **DEFAULT)
    skewed = fit.estimate(lambda draws: np.exp(6 * draws["a"]))
    mirrored = fit.estimate(lambda draws: -np.exp(6 * draws["a"]))
    assert skewed.stretch["average"] == pytest.approx(fit.estimate("a").stretch["average"])
    assert skewed.stretch["average"] > 1.1
    assert skewed.draws.min() > 0
    np.testing.assert_allclose(mirrored.draws, -skewed.draws)


def test_a_row_with_a_count_pulls_as_that_many_rows_do():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    data = pd.DataFrame({"x": x, "y": rng.poisson(np.exp(1 + x / 3 + x * rng.normal(0, 0.4, 300)))})
    long = data.loc[data.index.repeat(3)].reset_index(drop=True)
    weighted = pb.Subsets("y ~ x", family="poisson", always="x", weights="n")
    fits = (
        pb.fit(weighted, data.assign(n=3), **DEFAULT),
        pb.fit(pb.Subsets("y ~ x", family="poisson", always="x"), long, groups="rows", **DEFAULT),
    )
    first, second = (own.estimate("x").table.loc["average", "sd"] for own in fits)
    assert first == pytest.approx(second, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("size", [None, 10])
def test_the_worst_slope_is_covered_and_not_by_the_posterior_alone(size):
    covered = []
    for seed in range(200):
        groups = np.arange(300) // size if size else None
        fit = pb.fit(LINE, table(300, seed, size), groups=groups, **QUICK | {"random_seed": seed})
        rows = fit.estimate("a").table.loc["average"], fit.coefficients.loc["a"]
        covered.append([own["lower"] <= 1 <= own["upper"] for own in rows])
    honest, twin = np.mean(covered, axis=0)
    assert twin < 0.85 <= honest <= 0.96
