"""No file holds a column that its classes do not read."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pacbayes_pymc as pb
from tests.helpers.models import QUICK

RNG = np.random.default_rng(0)
PRIVATE = {
    "name": [f"SECRET {row}" for row in range(60)],
    "diagnosis": pd.Categorical(RNG.choice(["SECRET a", "SECRET b"], 60), ordered=True),
    "income": RNG.normal(size=60),
}
X = pd.DataFrame({"x": RNG.normal(size=60), "g": RNG.choice(["a", "b"], 60), **PRIVATE})
Y = 2 * X["x"] + RNG.normal(size=60)
ROW = {"x": 1.0, "g": "a"}
FORMULAS = ["y ~ x + g", "y ~ . - name - diagnosis - income"]
SMALL = {"particles": 50, "burn_in": 20, "random_seed": 1}


def line():
    with pm.Model() as model:
        pm.Data("income", PRIVATE["income"])
        mean = pm.Normal("slope") * pm.Data("x", X["x"].to_numpy())
        pm.Normal("y", mean, 1, observed=pm.Data("held", Y.to_numpy()))
    return model


def leaks(path):
    content = path.read_bytes()
    return b"SECRET" in content or any(own.tobytes() in content for own in PRIVATE["income"])


def saved(thing, folder):
    thing.save(folder / "file.nc")
    assert not leaks(folder / "file.nc")
    return folder / "file.nc"


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("rows", [5, pytest.param(30, marks=pytest.mark.slow)])
def test_a_stream(formula, rows, tmp_path):
    learner = pb.OnlineGibbs(formula, **SMALL)
    learner.learn_many(X[: rows - 1], Y[: rows - 1])
    learner.learn_one(X.iloc[rows - 1].to_dict(), Y[rows - 1])
    resumed = pb.OnlineGibbs.load(saved(learner, tmp_path), formula)
    assert resumed.predict_one(ROW) == pytest.approx(learner.predict_one(ROW), rel=1e-12)


@pytest.mark.parametrize("classes", [*FORMULAS, line])
@pytest.mark.slow
def test_a_design_and_its_fit(classes, tmp_path):
    classes = classes() if callable(classes) else classes
    design = pb.SequentialDesign(classes, X.assign(y=PRIVATE["income"]), batch_size=6, **QUICK)
    design.tell(design.ask().assign(y=Y))
    pending = design.ask()
    saved(design.fit, tmp_path)
    resumed = pb.SequentialDesign.load(saved(design, tmp_path), classes)
    for own in (design, resumed):
        own.tell(pending.assign(y=Y))
    assert resumed.pending is None
    assert resumed.ask().index.equals(design.ask().index)


@pytest.mark.slow
def test_fits_traces_priors_and_learners_of_a_model(tmp_path):
    data = X.assign(y=Y)
    for classes in (*FORMULAS, line()):
        fit = pb.fit(classes, data, **QUICK)
        saved(fit, tmp_path)
        fit.idata.to_netcdf(tmp_path / "trace.nc")
        assert not leaks(tmp_path / "trace.nc")
        saved(pb.learn_prior(classes, [data[:30], data[30:]], progressbar=False), tmp_path)
    for learner in (
        pb.OnlineGibbs(line(), **SMALL),
        pb.OnlineDisintegrated(line(), loss=pb.losses.ClippedSquared(3), random_seed=1),
    ):
        learner.learn_many(X, Y)
        saved(learner, tmp_path)
    pb.fit("y ~ x + income", data, **QUICK).save(tmp_path / "read.nc")
    assert leaks(tmp_path / "read.nc")
