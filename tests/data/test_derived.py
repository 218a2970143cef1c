import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pacbayes_pymc.data.dependence.derived import derived_from


def columns(n, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(5, 1, n)
    return pd.DataFrame(
        {
            "x": x,
            "close": x + 0.3 * rng.normal(size=n),
            "w": rng.normal(size=n),
            "whole": rng.integers(20, 70, n),
            "flag": rng.permutation(np.arange(n) % 2),
            "rare": np.arange(n) < 2,
            "site": rng.permutation(np.resize(list("abc"), n)),
        }
    )


def found(table, name):
    others = dict(table.drop(columns=name).items())
    return derived_from(table[name], others, others)


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("x", lambda t: (t.x - t.x.mean()) / t.x.std()),
        ("x", lambda t: ((t.x - 5) ** 2).round(2)),
        ("x", lambda t: np.sin(4 * t.x)),
        ("x", lambda t: t.x.between(4, 5)),
        ("x", lambda t: pd.cut(t.x, 4)),
        ("x", lambda t: (t.x * t.w).astype("float32")),
        ("x", lambda t: (t.x - 5) * (t.flag - 0.5)),
        ("x", lambda t: np.log(t.x) * t.w),
        ("x", lambda t: t.w / t.x),
        ("x", lambda t: t.w / t.x**2),
        ("x", lambda t: t.x * (t.site == "b")),
        ("x", lambda t: t.x + t.w),
        ("whole", lambda t: t.whole**2),
        ("flag", lambda t: 1 - t.flag),
        ("flag", lambda t: t.flag * np.random.default_rng(9).normal(size=len(t))),
        ("flag", lambda t: t.flag * (t.site == "b")),
        ("site", lambda t: t.site == "b"),
        ("site", lambda t: t.site.map({"a": 2, "b": 0, "c": 1})),
    ],
)
def test_a_computed_column_is_found(name, make):
    table = columns(100, 0)
    assert "z" in found(table.assign(z=make(table)), name)


@given(st.integers(25, 300), st.integers(0, 10**6), st.sampled_from(list(columns(9, 0))))
def test_columns_that_are_merely_related_are_not(n, seed, name):
    assert not found(columns(n, seed), name)


def test_what_is_recorded_once_for_each_subject_is_not():
    table = columns(30, 0).assign(subject=np.random.default_rng(0).permutation(30))
    assert not found(table.loc[table.index.repeat(4)], "x")
