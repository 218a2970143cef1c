"""Beside an estimator, every class is weighed on the rows that are held back from it."""

import pytest
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor

import pacbayes_pymc as pb
from tests.helpers.models import QUICK, Exact, conjugate, curve_data, linear_data, tolerate_warnings

pytestmark = tolerate_warnings


def test_beside_an_estimator_a_model_is_weighed_on_the_held_back_rows():
    x, y = linear_data(100, 2)
    ridge = pb.Estimator(Ridge(), {"alpha": [1]}, target="y", trainings=1)
    fit = pb.bma({"model": conjugate(x, y), "ridge": ridge}, {"x": x, "y": y}, **QUICK)
    training = ~fit._average.ensemble.split.weighed
    expected = Exact(x, y).log_normalizer - Exact(x[training], y[training]).log_normalizer
    assert fit.log_normalizer["model"] == pytest.approx(expected, abs=0.15)
    assert fit.certificate.n == 30


def test_an_estimator_that_learns_by_heart_gains_nothing_beside_a_formula(tmp_path):
    data, fresh = curve_data(200), curve_data(2000, seed=1)
    nearest = pb.Estimator(KNeighborsRegressor(), {"n_neighbors": [1]}, target="y", trainings=1)
    classes = {"line": "y ~ x", "nearest": nearest}
    fit = pb.fit(classes, data, **QUICK)
    assert fit.weights["line"] > 0.9
    assert fit.risk(fresh) < fit.certificate.risk_bound < fit.certificate.baseline
    fit.save(tmp_path / "fit.nc")
    assert pb.load(tmp_path / "fit.nc", classes).risk(fresh) == pytest.approx(fit.risk(fresh))


def test_a_comparison_of_an_estimator_beside_a_formula():
    ridge = pb.Estimator(Ridge(), {"alpha": [1]}, target="y", trainings=1)
    methods = ["bma", "best", "stacking", "constant"]
    classes = {"line": "y ~ x", "ridge": ridge}
    errors = pb.compare(classes, curve_data(120), methods, folds=2, **QUICK)["error"]
    assert errors.drop("constant").between(0.8, 1.5).all()
    with pytest.raises(pb.PacBayesError, match="no estimator in the average"):
        pb.compare(classes, curve_data(120), "soil-bic", folds=2, **QUICK)
