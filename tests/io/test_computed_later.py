"""A file keeps what was computed. With the classes, the rest comes out as in the unsaved fit."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from sklearn.linear_model import Ridge

import pacbayes_pymc as pb
from tests.helpers.models import TINY, curve_data, polynomial, tolerate_warnings

pytestmark = tolerate_warnings

DATA = curve_data(60).assign(z=np.cos(np.arange(60) ** 2), site=np.arange(60) % 12)
DATA.loc[7, "y"] += 12  # which is refitted
NEW = curve_data(5, seed=1).assign(z=0.0, site=99)
CUSTOM = pb.losses.Custom(lambda a, b: np.tanh(np.abs(a - b)), 1)
LAZY = {"path": lambda x: x.path, "checks": lambda x: x.checks, "loo": lambda x: x.loo().pointwise}


def curves():
    return {"line": polynomial(DATA), "curve": polynomial(DATA, 2)}


def fitted(classes, entry=pb.fit, data=DATA, **options):
    return entry(classes, data, **TINY, **options), classes


def with_history():
    model = polynomial(DATA)
    prior = pb.learn_prior(model, [curve_data(20, k) for k in (3, 4)], splits=2, **SEEDED)
    return fitted(model, prior=prior)


def from_traces(entry, **options):
    first, classes = fitted(curves(), pb.bma)
    return entry(dict(first.traces), classes, random_seed=1, **options), classes


def reweighted():
    fit, classes = fitted(curves())
    return fit.reweight({"line": 0.1, "curve": 0.9}), classes


def designed():
    fit = pb.sbs("y ~ x", DATA[["x"]], lambda rows: DATA["y"][rows.index], batches=1, **TINY)
    return fit, "y ~ x"


def by_bambi():
    return fitted(pytest.importorskip("bambi").Model("y ~ x", DATA), data=None)


SEEDED = {"random_seed": 1, "progressbar": False}
QUICK_CASES = {
    "formula": lambda: fitted("y ~ x + z"),
    "groups": lambda: fitted("y ~ x + z", groups="site"),
    "model": lambda: fitted(polynomial(DATA)),
}
SLOW_CASES = {
    "stack": lambda: fitted(curves(), weighting="stacking"),
    "groups of models": lambda: fitted(curves(), groups="site"),
    "bound": lambda: fitted(curves(), learning_rate="bound"),
    "loss": lambda: fitted(curves(), pb.rbm),
    "custom loss": lambda: fitted("y ~ x", loss=CUSTOM, temper="loss", learning_rate=2),
    "labels": lambda: fitted(
        pb.Subsets("y ~ x + z", family="binomial"),
        data=DATA.assign(y=DATA["y"] + 2 * DATA["z"] > 1),
    ),
    "estimator": lambda: fitted(
        {
            "ridge": pb.Estimator(Ridge(), {"alpha": pm.LogNormal.dist(0, 2)}, trainings=4),
            "formula": "y ~ x",
        },
        data=DATA[["x", "y"]],
    ),
    "order": lambda: fitted("y ~ x", data=DATA.assign(t=np.arange(60)), order="t"),
    "history": with_history,
    "hints": lambda: from_traces(pb.certify, progressbar=False),
    "traces": lambda: from_traces(pb.from_traces),
    "reweighted": reweighted,
    "design": designed,
    "bambi": by_bambi,
}


def results(fit, names):
    readers = LAZY | {"summary": str, "predict": lambda x: x.predict(NEW)}
    found = {}
    for name in names:
        try:
            found[name] = readers[name](fit)
        except pb.PacBayesError as error:
            if name != "loo":
                raise
            found[name] = str(error)
    return {name: x if isinstance(x, str) else x.to_csv() for name, x in found.items()}


@pytest.mark.parametrize(
    "case", [*QUICK_CASES, *(pytest.param(x, marks=pytest.mark.slow) for x in SLOW_CASES)]
)
def test_in_any_order_and_after_saving_again(case, tmp_path):
    fit, classes = (QUICK_CASES | SLOW_CASES)[case]()
    loss = CUSTOM if case == "custom loss" else None
    fit.save(tmp_path / "first.nc")
    pb.load(tmp_path / "first.nc", classes, loss=loss).save(tmp_path / "second.nc")
    loaded = pb.load(tmp_path / "second.nc", classes, loss=loss)
    names = [*LAZY, "summary", "predict"]
    assert results(loaded, reversed(names)) == results(fit, names)
    assert loaded.certificate == fit.certificate


@pytest.mark.parametrize("name", LAZY)
def test_without_classes_only_what_was_read_is_there(name, tmp_path):
    fit = pb.bma("y ~ x + z", DATA, **TINY)
    fit.save(tmp_path / "fit.nc")
    bare = pb.load(tmp_path / "fit.nc")
    assert bare.certificate == fit.certificate
    assert "With its classes, fit.checks runs them" in bare.summary()
    with pytest.raises(pb.PacBayesError, match=rf"no fit.{name}.*pb.load\(path, classes\)"):
        LAZY[name](bare)
    expected = LAZY[name](fit)
    fit.save(tmp_path / "fit.nc")
    assert LAZY[name](pb.load(tmp_path / "fit.nc")).equals(expected)


@pytest.mark.slow
def test_without_a_custom_loss_it_still_predicts_and_prints(tmp_path):
    fit, classes = SLOW_CASES["custom loss"]()
    fit.save(tmp_path / "fit.nc")
    loaded = pb.load(tmp_path / "fit.nc", classes)
    pd.testing.assert_frame_equal(loaded.predict(NEW), fit.predict(NEW))
    assert "With its classes and its loss, fit.checks runs them" in str(loaded)
    with pytest.raises(pb.PacBayesError, match="Pass it again"):
        _ = loaded.path
