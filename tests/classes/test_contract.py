"""What every kind of class promises."""

import pickle

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from sklearn.linear_model import Ridge

import pacbayes_pymc as pb
from tests.helpers.models import QUICK, curve_data, polynomial

DATA, FRESH = curve_data(200), curve_data(1500, seed=1)
KINDS = {
    "pymc": polynomial(DATA),
    "formula": "y ~ x",
    "estimator": pb.Estimator(Ridge(), {"alpha": pm.LogNormal.dist(0, 2)}, trainings=8),
}


@pytest.fixture(
    scope="module", params=[(kind, method) for kind in KINDS for method in ("fit", "rbm")], ids=str
)
def case(request):
    classes, method = KINDS[request.param[0]], getattr(pb, request.param[1])
    return classes, method, method(classes, DATA, **QUICK)


def test_predicts_well_with_honest_intervals(case):
    table = case[2].predict(FRESH)
    assert np.mean((table["mean"] - FRESH["y"]) ** 2) < 1.25
    assert 0.84 < FRESH["y"].between(table["lower"], table["upper"]).mean() < 0.96
    pd.testing.assert_frame_equal(case[2].predict(FRESH[5:8]), table[5:8])
    np.testing.assert_allclose(case[2].predict(FRESH, None)["mean"], table["mean"])


def test_certificate_holds_and_is_the_paths_own_row(case):
    fit = case[2]
    assert fit.risk(FRESH) < fit.certificate.risk_bound < 0.5
    assert (
        fit.path.set_index("learning_rate")["risk_bound"][fit.learning_rate]
        == fit.certificate.risk_bound
    )
    with pytest.raises(pb.PacBayesError, match="training rows"):
        fit.certify(DATA)


def test_one_seed_gives_one_result_whatever_is_read_first(case):
    classes, method, fit = case
    again = method(classes, DATA, **QUICK)
    pd.testing.assert_frame_equal(again.path, fit.path)
    assert again.certificate == fit.certificate


def test_arviz_reads_it(case):
    for trace in (case[2].traces["model"], case[2].idata):
        assert trace.posterior_predictive["y"].shape[:2] == (2, 300)
        assert float(trace.posterior_predictive["y"].std()) == pytest.approx(
            DATA["y"].std(), rel=0.2
        )
    assert len(az.summary(case[2].traces["model"], kind="stats"))


def test_survives_its_file(case, tmp_path):
    classes, _, fit = case
    shown = repr(fit)
    fit.save(tmp_path / "fit.nc")
    assert repr(pb.load(tmp_path / "fit.nc")) == shown
    pd.testing.assert_frame_equal(
        pb.load(tmp_path / "fit.nc", classes).predict(FRESH[:9]), fit.predict(FRESH[:9])
    )


@pytest.mark.parametrize("kind", KINDS)
def test_can_be_compared(kind):
    assert (
        pb.compare(KINDS[kind], DATA, ["bma", "best"], folds=2, **QUICK)["error"]
        .between(0.8, 1.4)
        .all()
    )


def test_can_be_sent_to_another_process(case):
    copy = pickle.loads(pickle.dumps(case[2]))
    pd.testing.assert_frame_equal(copy.predict(FRESH[:9]), case[2].predict(FRESH[:9]))


@pytest.mark.parametrize("kind", ["pymc", "formula", "varying precision"])
def test_sigma_is_the_one_in_the_likelihood(kind):
    with pm.Model() as varying:
        x = pm.Data("x", DATA["x"])
        pm.Normal("y", pm.Normal("a") * x, tau=np.exp(pm.Normal("b") * x), observed=DATA["y"])
    average = pb.bma(KINDS.get(kind, varying), DATA, **QUICK)._average
    own, theta = average.shares[0].predictor, average.shares[0].theta[:20]
    rows = average.ensemble.first.rows.take(slice(7))
    expected = stats.norm.logpdf(rows.y, own.predict(theta, rows), own.sigma(theta, rows))
    np.testing.assert_allclose(own.log_likelihood(theta, rows), expected)
