"""PyMC models of a series, from `pb.fit` to the forecast."""

import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pacbayes_pymc as pb
from pacbayes_pymc.core.draws import Tempering
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.series import Ahead
from tests.helpers import series_models as models
from tests.helpers.models import QUICK

pytestmark = pytest.mark.slow

WHOLE = models.series_table(70)
DATA, LATER = WHOLE[:60], WHOLE[60:]


def test_an_ar_keeps_its_ln_z_is_weighed_and_survives_its_file(tmp_path):
    classes = {"ar": models.observed_ar(DATA), "walk": models.observed_walk(DATA), "flat": "y ~ x"}
    fit = pb.bma(classes, DATA[::-1], order="t", horizon=3, **QUICK)
    ordered, joint = (pb.bma(classes["ar"], **own, **QUICK) for own in ({"order": "rows"}, {}))
    ln_z = [own._average.posteriors["model"].log_normalizer for own in (ordered, joint)]
    assert ln_z[0] == pytest.approx(ln_z[1], abs=0.15)
    assert fit.weights["ar"] > 0.4
    assert fit.certificate.risk_bound < 0.5
    assert fit.certify(LATER).risk_bound < 0.8
    fit.save(tmp_path / "fit.nc")
    again = pb.load(tmp_path / "fit.nc", classes)
    pd.testing.assert_frame_equal(
        again.forecast(LATER[["t", "x"]]), fit.forecast(LATER[["t", "x"]])
    )


def test_the_rows_dim_can_be_the_order():
    fit = pb.fit(models.observed_walk(DATA.assign(t=DATA["t"] + 1900)), order="time", **QUICK)
    assert list(fit.forecast(2).index) == [1960, 1961]


def test_a_container_that_is_filled_with_the_response_gets_the_forecasts():
    with pm.Model() as model:
        mean = models.slope() * models.shifted(pm.Data("past", np.zeros(5)))
        pm.Normal("y", mean, 1, observed=pm.Data("held", np.zeros(5)))
    fit = pb.fit(pb.ModelClass(model, inputs={"past": "y"}), DATA, order="t", horizon=2, **QUICK)
    assert fit.certificate is not None
    slope = float(fit.traces["model"].posterior["b"].mean())
    expected = DATA["y"].iloc[-1] * slope ** np.array([1, 2])
    np.testing.assert_allclose(fit.forecast(2)["mean"], expected, atol=0.1)


def test_a_prior_that_was_learned_from_these_rows_is_an_obstacle():
    model = models.shifted_response(DATA)
    others = [models.series_table(60, seed) for seed in (1, 2)]
    for tasks, is_certified in ((others, True), ([others[0], DATA], False)):
        prior = pb.learn_prior(model, tasks, random_seed=0, progressbar=False)
        fit = pb.fit(model, DATA, prior=prior, order="t", **QUICK)
        assert (fit.certificate is not None) == is_certified


def test_a_logp_without_its_constant_gets_no_certificate_by_its_density():
    with pm.Model() as model:
        mean = models.slope() * pm.Data("lag", DATA["lag"])
        pm.CustomDist("y", mean, logp=lambda y, mu: 3 - (y - mu) ** 2, observed=DATA["y"])
    fit = pb.fit(model, DATA, order="t", loss=pb.losses.LogScore(), **QUICK)
    assert fit.certificate is None
    with pytest.raises(pb.PacBayesError, match="does not integrate"):
        fit.certify(LATER)


def test_a_backtest_can_go_to_another_process():
    series, rows = models.series_of(models.summed_normals(DATA[:20])), np.arange(20)
    earlier = series.before(rows < 8, Tempering(1.0), models.SAMPLING, None)
    arguments = earlier.theta, rows[8:10], Ahead({}, np.array([1, 2])), Seed(0)
    expected = earlier.paths(*arguments).responses
    np.testing.assert_array_equal(
        cloudpickle.loads(cloudpickle.dumps(earlier)).paths(*arguments).responses, expected
    )
