"""The backtest knows nothing of the future, and agrees with refits."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import scipy
from sklearn.linear_model import LogisticRegression, Ridge

import pacbayes_pymc as pb
from pacbayes_pymc.forecasting.course import Course
from tests.helpers.models import QUICK, TINY
from tests.helpers.series import autoregression, least_squares, panel, seasonal

SEVERAL = {"line": "y ~ t + C(quarter)", "curve": "y ~ poly(t, 2) + x", "lag": "y ~ previous"}


def regression():
    with pm.Model() as model:
        x = pm.Data("previous", np.zeros(3))
        mu = pm.Normal("a", 0, 20) + pm.Normal("b") * x
        pm.Normal("y", mu, pm.HalfNormal("sigma", 5), observed=pm.Data("held", np.zeros(3)))
    return model


def with_lag(table):
    return table.assign(previous=table.y.shift(fill_value=20))


def changed_from(table, step):
    other = table.copy()
    other.loc[step:, ["x", "y"]] = (3 * table.loc[step:, ["x", "y"]] + 7).round()
    return with_lag(other)


def earlier_forecasts_stay(classes, **options):
    table = with_lag(seasonal(36).round({"y": 0}))
    found = []
    for own in (table, changed_from(table, 27)):
        fit = pb.fit(classes, own, order="t", **TINY | options)
        found.append(fit.backtest[fit.backtest.index < 27])
    return len(found[0]) >= 16 and found[0].equals(found[1])


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (lambda: SEVERAL, {"horizon": 3}),
        (lambda: pb.Subsets("y ~ x + t", family="poisson"), {"horizon": 2}),
        (lambda: {"ridge": pb.Estimator(Ridge(), target="y"), "line": "y ~ t"}, {}),
        pytest.param(regression, {"horizon": 2}, marks=pytest.mark.slow),
        pytest.param(lambda: SEVERAL, {"temper": "loss"}, marks=pytest.mark.slow),
    ],
)
@pytest.mark.filterwarnings("ignore::pacbayes_pymc.PacBayesWarning")
def test_later_rows_change_no_earlier_forecast(classes, options):
    assert earlier_forecasts_stay(classes(), **options)


def test_a_backtest_that_peeks_is_caught(monkeypatch):
    monkeypatch.setattr(Course, "known_at", lambda self, x: self.schedule.timeline.steps <= x + 1)
    assert not earlier_forecasts_stay("y ~ t")


def test_forecasts_and_scores_agree_with_least_squares_at_each_origin():
    table = seasonal(60)
    fit = pb.bma(least_squares("y ~ t + x", "t", "x"), table, order="t", horizon=3, **QUICK)
    found = fit.backtest
    assert (found.index == found["origin"] + found["step"]).all()
    assert found.groupby("step").size().to_dict() == {1: 42, 2: 41, 3: 40}
    design, y = np.column_stack([np.ones(60), table.t, table.x]), table.y.to_numpy()
    exact = []
    for row, last in found["origin"].items():
        x, known = design[: last + 1], y[: last + 1]
        slopes, squares = np.linalg.lstsq(x, known)[:2]
        leverage = design[row] @ np.linalg.solve(x.T @ x, design[row])
        exact.append((last, design[row] @ slopes, np.sqrt(squares[0] / last * (1 + leverage))))
    exact = scipy.stats.t(*np.transpose(exact))
    assert np.sqrt(np.mean(((found["mean"] - exact.mean()) / exact.std()) ** 2)) < 0.05
    assert np.mean(exact.cdf(found["upper"]) - exact.cdf(found["lower"])) == pytest.approx(
        0.9, abs=0.01
    )
    scores = pd.Series(exact.logpdf(y[found.index]), found.index).groupby(level=0).mean()
    assert fit.loo().left_out == "the future"
    np.testing.assert_allclose(fit.loo().pointwise, scores, atol=0.15)


def test_steps_beyond_a_lag_do_not_read_it():
    """Of a random walk, the error grows as the root of the step."""
    table = autoregression(150, 1.0, np.random.default_rng(0))
    found = pb.bma("y ~ previous", table, order="t", horizon=4, **TINY).backtest
    errors = np.square(found["mean"] - table.y[found.index]).groupby(found["step"]).mean()
    assert 3 < errors[4] / errors[1] < 7


def test_the_weights_are_half_the_evidence_and_half_the_stack():
    table = with_lag(seasonal(40))
    given = {"order": "t", "learning_rate": 1, **TINY}
    evidence, stack = (pb.fit(SEVERAL, table, weighting=x, **given) for x in ("auto", "stacking"))
    fit = pb.fit(SEVERAL, table, order="t", **TINY)
    assert (fit.weighting, evidence.weighting, fit.learning_rate) == ("backtest", "evidence", 1)
    np.testing.assert_allclose(evidence.weights, pb.bma(SEVERAL, table, **TINY).weights, atol=1e-9)
    np.testing.assert_allclose(fit.weights, (evidence.weights + stack.weights) / 2)
    with ThreadPoolExecutor(2) as pool:
        assert pb.fit(SEVERAL, table, order="t", executor=pool, **TINY).backtest.equals(
            fit.backtest
        )


def test_a_class_that_wiggles_loses_weight_and_intervals_widen():
    table = autoregression(90, 1.0, np.random.default_rng(2))
    classes = {"level": "y ~ 1", "wiggle": "y ~ poly(t, 6)"}
    fit = pb.fit(classes, table, order="t", horizon=6, **TINY)
    plain = pb.bma(classes, table, order="t", horizon=6, **TINY)
    assert plain.weights["wiggle"] > 0.99 > 0.8 > fit.weights["wiggle"]
    assert fit.checks.loc["interval coverage", "value"] > 0.8 > plain.checks["value"].iloc[0]
    assert not plain.checks.loc["lasting errors", "passed"]
    assert (
        fit.path["cv_error"].idxmin() == (fit.path["learning_rate"] == fit.learning_rate).idxmax()
    )


def test_a_constant_start_puts_off_the_first_origin():
    table = seasonal(50).assign(y=lambda own: own.y * (own.t > 16))
    assert pb.bma("y ~ t", table, order="t", **TINY).backtest["origin"].min() == 19
    with pytest.raises(pb.PacBayesError, match=r"cannot start, even from 15 steps.*is constant"):
        pb.bma("y ~ t", table[:21], order="t", **TINY)


def test_labels_are_scored_by_the_likeliest():
    table = seasonal(40).assign(y=lambda own: np.where(own.x + own.quarter > 1.5, "up", "down"))
    found = pb.bma(pb.Subsets("y ~ x", family="binomial"), table, order="t", **TINY).backtest
    assert list(found) == ["origin", "step", "label", "p(down)", "p(up)", "loss"]
    assert (found["loss"] == (found["label"] != table.y[found.index])).all()


def test_an_estimator_forecasts_three_labels():
    table = seasonal(24).assign(y=lambda own: pd.qcut(own.x, 3, labels=list("abc")))
    fit = pb.bma(pb.Estimator(LogisticRegression(), target="y"), table, order="t", **TINY)
    later = table[:3].assign(t=[24, 25, 26])
    chances = ["p(a)", "p(b)", "p(c)"]
    np.testing.assert_allclose(fit.forecast(later)[chances], fit.predict(later)[chances])


def test_compare_scores_the_same_backtest():
    table = panel(3, 20)
    classes = {"lag": "y ~ previous", "level": "y ~ 1"}
    given = {"order": "t", "groups": "unit", **TINY}
    found = pb.compare(classes, table, ["fit", "bma", "best", "pseudo-bma", "last"], **given)
    fit = pb.fit(classes, table, **given)
    rows = table.loc[fit.backtest.index]
    assert found.loc["fit", "error"] == pytest.approx(np.mean((fit.backtest["mean"] - rows.y) ** 2))
    assert found.loc["fit", "log_score"] == pytest.approx(fit.loo().elpd / len(rows))
    assert found.loc["fit", "certificate"] == fit.certificate.risk_bound
    assert found.loc["last", "error"] == pytest.approx(np.mean((rows.previous - rows.y) ** 2))
    with pytest.raises(pb.PacBayesError, match="Under `order` the methods are"):
        pb.compare(classes, table, ["bic"], **given)


@pytest.mark.slow
def test_an_estimate_allows_for_errors_that_last():
    covered = {"ordered": [], "twin": []}
    for seed in range(60):
        rng = np.random.default_rng(seed)
        x, noise = (autoregression(120, 0.8, rng).y for _ in range(2))
        table = pd.DataFrame({"x": x, "y": x + noise})
        for name, options in (("ordered", {"order": "rows"}), ("twin", {"groups": "rows"})):
            fit = pb.fit(
                pb.Subsets("y ~ x", always="x"), table, **QUICK | options | {"random_seed": seed}
            )
            found = fit.estimate("x").table.loc["average"]
            covered[name].append(found["lower"] < 1 < found["upper"])
    assert np.mean(covered["ordered"]) > 0.8 > np.mean(covered["twin"])
