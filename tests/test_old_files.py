"""Files of every released format version still open, whole."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import pacbayes_pymc as pb
from tests.models import QUICK, curve_data, draws_of, polynomial

FOLDER, DATA, ROW = Path(__file__).parent / "fixtures", curve_data(12), {"x": [1.0]}
MODEL = polynomial(DATA)


@pytest.mark.parametrize(
    ("name", "classes", "mean"),
    [
        ("fit", {"line": MODEL, "terms": "y ~ x"}, 2.7628047904259296),
        ("informed", "y ~ x", 2.912298742161818),
        ("estimator", pb.Estimator(Ridge(), {"alpha": [1]}), 2.18672494920539),
    ],
)
def test_fits_predict_as_they_did(name, classes, mean):
    fit = pb.load(FOLDER / f"{name}-v1.nc", classes)
    assert fit.predict(ROW)["mean"].item() == pytest.approx(mean)
    assert repr(fit) == repr(pb.load(FOLDER / f"{name}-v1.nc"))


def test_a_fit_keeps_its_results():
    fit = pb.load(FOLDER / "fit-v1.nc")
    assert fit.weights["line"] == 0.97944639602085
    assert fit.certificate.risk_bound == 0.9249614130181725
    assert fit.coefficients["mean"]["x"] == pytest.approx(1.5429839943109465)


@pytest.mark.parametrize("saved_under", ["pymc5", "pymc6"])
def test_a_prior_from_either_pymc_version(saved_under):
    prior = pb.MixturePrior.load(FOLDER / f"prior-{saved_under}-v1.nc")
    assert pb.bma(MODEL, prior=prior, **QUICK).certificate is None
    fit = pb.fit(MODEL, curve_data(5, seed=3), prior=prior, learning_rate=1e-9, **QUICK)
    assert np.median(draws_of(fit.traces["model"], "intercept")) == pytest.approx(0.947, abs=0.12)


def test_a_design_goes_on():
    design = pb.SequentialDesign.load(FOLDER / "design-v1.nc", "y ~ x")
    assert list(design.measured.index) == [11, 9, 6, 10]
    assert not {11, 9, 6, 10} & set(design.ask().index)


@pytest.mark.parametrize(
    ("name", "kind", "classes", "prediction", "bound"),
    [
        ("gibbs", pb.OnlineGibbs, MODEL, 2.2429632326070994, 0.7379805258232273),
        ("disintegrated", pb.OnlineDisintegrated, None, 0.15770216705606402, 0.738425408604331),
        ("descent", pb.OnlineGradientDescent, None, 1.964277771969992, 0.7302306333429625),
    ],
)
def test_learners_go_on(name, kind, classes, prediction, bound):
    learner = kind.load(FOLDER / f"{name}-v1.nc", classes)
    assert learner.predict_one({"x": 1.0}) == pytest.approx(prediction)
    assert learner.certificate.risk_bound == pytest.approx(bound)
    learner.learn_one({"x": 1.0}, 3.0)
    assert learner.certificate.n == 13
