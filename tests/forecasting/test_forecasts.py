"""Forecasts of rows to come, against closed forms and loops."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import pacbayes_pymc as pb
from pacbayes_pymc.core.series import Ahead
from tests.helpers.figures import assert_readable
from tests.helpers.models import DEFAULT, QUICK, TINY
from tests.helpers.series import autoregression, least_squares, panel, seasonal


def test_several_steps_ahead_agree_with_an_autoregression(monkeypatch):
    table = autoregression(300, 0.8, np.random.default_rng(0), level=1)
    table.loc[299, "y"] = 5.0
    fit = pb.bma(least_squares("y ~ previous", "previous"), table, **DEFAULT)
    draws = fit.traces["model"].posterior
    a, phi, sigma = (draws[name].values.reshape(-1, 1) for name in ("Intercept", "beta", "sigma"))
    steps = np.arange(1, 7)
    means = a * (1 - phi**steps) / (1 - phi) + phi**steps * 5.0
    variances = sigma**2 * (1 - phi ** (2 * steps)) / (1 - phi**2)
    sd = np.sqrt(variances.mean(axis=0) + means.var(axis=0))

    def agrees():
        found = fit.forecast(pd.DataFrame({"previous": np.zeros(6)}), lags={"previous": 1})
        assert np.allclose(found["mean"], means.mean(axis=0), atol=0.08)
        return np.allclose(found["upper"] - found["lower"], 3.29 * sd, rtol=0.05)

    assert agrees()
    # The twin feeds the mean back, without its uncertainty.
    fed = Ahead.fed
    monkeypatch.setattr(Ahead, "fed", lambda *x: fed(*x[:2], 0 * x[2] + x[2].mean(axis=0)))
    assert not agrees()


@pytest.mark.parametrize(
    ("formula", "make"),
    [
        ("y ~ made", lambda y: y.shift(2)),
        ("y ~ made", lambda y: (y.shift() - 20) / 3),
        ("y ~ made", lambda y: y.shift().rolling(3).mean()),
        ("y ~ made", lambda y: np.log(y.shift())),
        ("np.log(y) ~ np.log(made)", lambda y: y.shift()),
    ],
)
def test_what_is_made_of_responses_is_made_of_forecasts(formula, make):
    table = autoregression(80, 0.8, np.random.default_rng(1), level=20)[["y"]]
    table.loc[79, "y"] = 24.0
    fit = pb.bma(formula, table.assign(made=make(table.y)).dropna(), **DEFAULT)
    found, y = fit.forecast(4)["mean"], table.y.copy()
    for row in range(80, 84):
        y[row] = np.nan
        mean = fit.predict({"made": make(y)[-1:]}, None)["mean"].item()
        assert found.iloc[row - 80] == pytest.approx(mean, rel=0.006)
        y[row] = np.exp(mean) if formula.startswith("np.log") else mean


@pytest.fixture(scope="module")
def quarters():
    table = seasonal(48).assign(when=pd.period_range("2001", periods=48, freq="Q"))
    table["previous"] = table.y.shift(fill_value=20)
    formula = "y ~ t + C(quarter) + previous"
    return table, pb.fit(formula, table[:42], order="when", horizon=2, **TINY)


def test_a_number_of_steps_continues_clocks_seasons_and_lags(quarters):
    table, fit = quarters
    later = table[42:].set_index("when")
    found = fit.forecast(6)
    assert found.equals(fit.forecast(later, lags={"previous": 1}))
    assert found.equals(fit.forecast(later.drop(columns="previous")))
    assert found["step"].tolist() == [1, 2, 3, 4, 5, 6]
    np.testing.assert_allclose(fit.forecast(later)["mean"], fit.predict(later)["mean"])


@pytest.mark.parametrize(
    ("rows", "lags", "message"),
    [
        (lambda x: x[44:], {"previous": 1}, "skip 2 steps"),
        (lambda x: x[40:], None, "2 of these rows do not come after"),
        (lambda x: x[42:], {"previous": 2}, "made from the one 1 steps back"),
        (lambda x: x[42:], {"t": 1}, "in the training rows it is not"),
        (lambda x: x[42:], {"last": 1}, "the classes read"),
        (lambda x: x[42:], ["previous"], "lags must map"),
        (lambda x: x[42:].assign(previous=0.0), None, r"lags=\{'previous': 1\}"),
        (lambda x: x[42:].assign(when=range(6)), None, "times are of type"),
        (lambda x: 0, None, "rows must be"),
    ],
)
def test_rows_that_do_not_continue_are_refused(quarters, rows, lags, message):
    table, fit = quarters
    with pytest.raises(pb.PacBayesError, match=message):
        fit.forecast(rows(table), lags)


def test_a_number_of_steps_guesses_no_other_column():
    fit = pb.bma("y ~ t + x", seasonal(20), order="t", **TINY)
    with pytest.raises(pb.PacBayesError, match=r"'x'.*Pass the rows"):
        fit.forecast(2)


def test_lags_cross_a_gap_by_the_calendar():
    table = autoregression(40, 0.8, np.random.default_rng(2)).drop([12, 25, 26])
    fit = pb.bma("y ~ previous", table, order="t", **TINY)
    expected = fit.predict({"previous": [table.y.iloc[-1]]})["mean"].item()
    assert fit.forecast({"t": [40]})["mean"].item() == pytest.approx(expected, abs=0.05)


def test_an_old_gap_does_not_bring_distant_rows_near():
    table = autoregression(40, 0.8, np.random.default_rng(2)).drop(12)
    found = pb.bma("y ~ t", table, order="t", **TINY).forecast({"t": [40, 49]})
    assert found["step"].tolist() == [1, 10]


def test_weekdays_go_on_over_weekends_and_a_missing_day():
    days = pd.bdate_range("2021-03-01", periods=40)
    table = autoregression(40, 0.8, np.random.default_rng(2)).assign(day=days.day_of_week)
    fit = pb.bma(
        "y ~ previous + day", table.set_axis(days).drop(days[31]), order=days.delete(31), **TINY
    )
    found = fit.forecast(7)
    assert found.index.equals(pd.bdate_range("2021-04-26", periods=7))
    assert found.equals(fit.forecast(pd.DataFrame({"day": found.index.day_of_week}, found.index)))
    assert found["step"].tolist() == [1, 2, 3, 4, 5, 6, 7]


def test_a_few_paths_that_run_away_do_not_decide_the_mean():
    table = autoregression(60, 0.5, np.random.default_rng(5))
    found = pb.bma(
        least_squares("y ~ previous + I(previous**3)", "previous", "I(previous**3)"),
        table,
        **DEFAULT,
    ).forecast(12)
    assert found["mean"].between(found["lower"], found["upper"]).all()


def test_a_mean_that_far_draws_decide_is_withheld_and_that_of_a_rare_count_is_not():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=60), "z": np.linspace(0, 1, 60)})
    table["y"] = rng.poisson(np.exp(3 - 6 * table["z"]))
    counts = pb.Subsets("y ~ x + z", family="poisson", always=["x", "z"])
    fit = pb.bma(counts, table, order="rows", **DEFAULT)
    with pytest.warns(UserWarning, match="For 1 rows the `mean` is NaN"):
        found = fit.forecast(pd.DataFrame({"x": [0, 0, 150], "z": [0.5, 1.6, 3]}))
    assert found["mean"].isna().tolist() == [False, False, True]
    assert found["upper"].iloc[1] == 0 < found["mean"].iloc[1]
    assert found["median"].notna().all()


def test_intervals_stay_within_the_trials():
    table = autoregression(40, 0.9, np.random.default_rng(0)).assign(n=10)
    table["y"] = (7 + 2 * table.y).round().clip(0, 10)
    fit = pb.fit(pb.Subsets("y ~ t", family="binomial", trials="n"), table, order="t", **TINY)
    assert fit.backtest["upper"].max() == 10
    assert (fit.forecast({"t": [40], "n": [4]})["upper"] <= 4).all()


def test_a_series_that_has_been_away_is_not_fed_its_old_response():
    table = panel(3, 14).query("unit != 'u0' or t < 6").set_index(["unit", "t"])
    fit = pb.bma("y ~ previous", table, order="t", groups="unit", **TINY)
    with pytest.raises(pb.PacBayesError, match="for 1 of these rows there is no such row"):
        fit.forecast({"t": [14, 14], "unit": ["u0", "u1"]})


def test_each_series_of_a_panel_reads_its_own_past():
    table = panel(4, 14).sample(frac=1, random_state=0)
    fit = pb.bma("y ~ previous", table, order="t", groups="unit", **QUICK)
    found = fit.forecast(2)["mean"].unstack()
    last = table[table.t == 13].set_index("unit").y.sort_index()
    first = fit.predict({"previous": last})["mean"]
    expected = [first, fit.predict({"previous": first})["mean"]]
    np.testing.assert_allclose(found.loc[[14, 15]], expected, atol=0.1)
    assert_readable(pb.plot_forecast(fit, 2))
    plt.close("all")


def test_widths_beyond_the_horizon_come_from_a_longer_backtest():
    """A level is fitted to a random walk, so the model's own intervals never grow."""
    table = autoregression(160, 1.0, np.random.default_rng(3))
    found = pb.fit("y ~ t", table, order="t", **TINY).forecast(12)
    longer = pb.fit("y ~ t", table, order="t", horizon=12, **TINY).forecast(12)
    widths = (found["upper"] - found["lower"]).to_numpy()
    np.testing.assert_allclose(widths, longer["upper"] - longer["lower"], rtol=0.2)
    assert widths[-1] > 1.15 * widths[0]


def test_the_fan_shows_the_forecast(quarters):
    _, fit = quarters
    ax = pb.plot_forecast(fit, 2)
    found = fit.forecast(2)
    assert np.array_equal(ax.lines[1].get_ydata(), found["mean"])
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == found["upper"].max()
    for plot in (pb.plot_residuals, pb.plot_calibration, pb.plot_bound):
        assert_readable(plot(fit))
    assert_readable(ax)
    plt.close("all")
