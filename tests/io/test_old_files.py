"""Files of every released format version still open, whole."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import pacbayes_pymc as pb
from tests.helpers.models import QUICK, curve_data, draws_of, polynomial
from tests.helpers.odd_labels import survey

FOLDER, DATA, ROW = Path(__file__).parents[1] / "fixtures", curve_data(12), {"x": [1.0]}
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
    assert (fit.certificate.bound, fit.certificate.reference) == ("kl", "prior")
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
    assert design._setup.rule.strategy == "volatility"
    assert not {11, 9, 6, 10} & set(design.ask().index)


@pytest.mark.parametrize(
    ("name", "kind", "classes", "prediction", "bound"),
    [
        ("gibbs-v1", pb.OnlineGibbs, MODEL, 2.2429632326070994, 0.7379805258232273),
        ("disintegrated-v1", pb.OnlineDisintegrated, None, 0.15770216705606402, 0.738425408604331),
        ("descent-v1", pb.OnlineGradientDescent, None, 1.964277771969992, 0.7302306333429625),
        ("gibbs-v2", pb.OnlineGibbs, MODEL, 2.8831435827273824, 0.5143714777567667),
        ("disintegrated-v2", pb.OnlineDisintegrated, None, 0.15770216705606402, 0.6909091562305171),
        ("descent-v2", pb.OnlineGradientDescent, None, 1.964277771969992, 0.6148749744185139),
        ("gibbs-v3", pb.OnlineGibbs, MODEL, 2.680252902657001, 0.49536021665084823),
        ("disintegrated-v3", pb.OnlineDisintegrated, None, 0.15770216705606402, 0.5893519533773974),
        ("descent-v3", pb.OnlineGradientDescent, None, 1.964277771969992, 0.5357604949921128),
    ],
)
def test_learners_go_on(name, kind, classes, prediction, bound):
    learner = kind.load(FOLDER / f"{name}.nc", classes)
    assert learner.predict_one({"x": 1.0}) == pytest.approx(prediction)
    assert learner.certificate.risk_bound == pytest.approx(bound)
    learner.learn_one({"x": 1.0}, 3.0)
    assert learner.certificate.n == 13
    assert np.isfinite(learner.predict_interval({"x": 1.0})).all()


def test_a_learners_bound_gets_its_present_name():
    learner = pb.OnlineGradientDescent.load(FOLDER / "renamed-bound-v2.nc")
    assert learner.certificate.bound == "haddouche-guedj"
    assert learner.certificate.risk_bound == pytest.approx(0.28617533415517726)


def test_format_2_keeps_groups_and_a_pilots_certificate():
    fit = pb.load(FOLDER / "fit-v2.nc", {"line": MODEL, "terms": "y ~ x"})
    c = fit.certificate
    assert fit.predict(ROW)["mean"].item() == pytest.approx(3.1187714125743824)
    assert (c.risk_bound, c.baseline) == (0.3670163591998825, 0.22762009406076242)
    assert (c.reference, c.units, c.n) == ("pilot", "groups", 21)
    with pytest.raises(pb.PacBayesError, match="learned from the groups"):
        fit.certify(curve_data(5, seed=1).assign(site="s3"))


def test_format_2_keeps_an_estimator_beside_a_formula():
    classes = {"ridge": pb.Estimator(Ridge(), {"alpha": [1]}, target="y"), "terms": "y ~ x"}
    fit = pb.load(FOLDER / "mixed-v2.nc", classes)
    assert fit.predict(ROW)["mean"].item() == pytest.approx(3.124276693099513)
    assert fit.certificate.risk_bound == 0.45520386143073255
    assert isinstance(fit.loss, pb.losses.LogScore)


def test_format_2_keeps_labels_a_prior_and_a_design():
    fit = pb.load(FOLDER / "labels-v2.nc", "y ~ .")
    assert fit.predict(survey())["mean"].iloc[1] == pytest.approx(2.9173155798382737)
    assert fit.predict().index.equals(survey().index)
    assert pb.MixturePrior.load(FOLDER / "prior-v2.nc").weights[1] == 0.23936225440413134
    design = pb.SequentialDesign.load(FOLDER / "design-v2.nc", "y ~ x")
    assert len(design.measured) == 4
    assert not set(design.measured.index) & set(design.ask().index)


def test_format_3_keeps_a_certificates_scope_and_what_its_cap_hides():
    fit = pb.load(FOLDER / "fit-v3.nc", {"line": MODEL, "terms": "y ~ x + t"})
    c = fit.certificate
    assert fit.predict(ROW | {"t": [3]})["mean"].item() == pytest.approx(3.2175903742128633)
    assert (c.risk_bound, c.scope) == (0.49998755274754497, "with 't' from 0 to 39")
    assert c.capping == (0.05754575295133618, 1.1331983592688488, 1.834576901755856)


def test_format_3_keeps_a_rounded_class_a_prior_and_a_design():
    classes = {"counts": pb.Subsets("y ~ x", family="poisson"), "normal": "y ~ x"}
    fit = pb.load(FOLDER / "rounded-v3.nc", classes)
    assert fit.predict(ROW)["mean"].item() == pytest.approx(7.880384696716838)
    assert fit.weights["normal"] == 0.0012586254400806579
    assert fit.certificate.risk_bound == 0.39525871934663903
    assert pb.MixturePrior.load(FOLDER / "prior-v3.nc").weights[1] == pytest.approx(0.248338, 1e-5)
    design = pb.SequentialDesign.load(FOLDER / "design-v3.nc", "y ~ x")
    assert list(design.measured.index) == [6, 8, 5, 11]
    assert not {6, 8, 5, 11} & set(design.ask().index)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_designs_learners_and_priors_save_again(version, tmp_path):
    again = tmp_path / "again.nc"
    for name, kind, classes in [
        ("design", pb.SequentialDesign, ["y ~ x"]),
        ("gibbs", pb.OnlineGibbs, [MODEL]),
        ("disintegrated", pb.OnlineDisintegrated, []),
        ("descent", pb.OnlineGradientDescent, []),
        ("prior-pymc5" if version == 1 else "prior", pb.MixturePrior, []),
    ]:
        first = kind.load(FOLDER / f"{name}-v{version}.nc", *classes)
        first.save(again)
        assert repr(kind.load(again, *classes)) == repr(first)
