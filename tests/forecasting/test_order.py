"""The forms in which times arrive."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pacbayes_pymc as pb
from pacbayes_pymc.data import Outcome
from pacbayes_pymc.data.groups import Groups
from pacbayes_pymc.data.timeline import Timeline
from pacbayes_pymc.forecasting.guesses import guesses
from tests.helpers.models import TINY
from tests.helpers.series import panel, seasonal

TABLE = seasonal(20)[["x", "y"]]
MONTHS = pd.date_range("2020-01-31", periods=22, freq="ME")
CALENDARS = {
    "month ends": MONTHS,
    "periods": MONTHS.to_period("M"),
    "weekdays": pd.bdate_range("2021-03-01", periods=22),
    "across a change of clocks": pd.date_range("2021-03-20", periods=22, tz="Europe/Paris"),
    "the 15th": pd.date_range("2020-01-15", periods=22, freq=pd.DateOffset(months=1)),
    "durations": pd.to_timedelta(np.arange(22), unit="h"),
    "fractions of a year": pd.Index(1990 + np.arange(22) / 4),
    "even years": pd.Index(1990 + 2 * np.arange(22)),
}
OTHER_FORMS = {
    "text": MONTHS.strftime("%Y-%m-%d"),
    "dates": MONTHS.date,
    "gaps": MONTHS[0] + pd.to_timedelta(np.cumsum([1, 2, 5] * 8)[:22], unit="D"),
    "categories": pd.Categorical.from_codes(range(22), [f"wave {x}" for x in range(22)], True),
    "nullable": pd.array(range(22), dtype="Int64"),
    "arrow": pd.array(MONTHS, dtype="timestamp[us][pyarrow]"),
}


@pytest.fixture(scope="module")
def plain():
    return pb.fit("y ~ x", TABLE, order="rows", **TINY)


@pytest.mark.parametrize("form", CALENDARS | OTHER_FORMS)
def test_any_times_in_any_order_give_the_same_fit(form, plain, tmp_path):
    times = (CALENDARS | OTHER_FORMS)[form]
    table = TABLE.assign(when=times[:20]).sample(frac=1, random_state=0)
    fit = pb.fit("y ~ .", table, order="when", **TINY)
    assert fit.backtest.drop(columns="origin").equals(plain.backtest.drop(columns="origin"))
    assert fit.predict().equals(plain.predict().loc[table.index])
    later = pd.DataFrame({"x": [0.5, 1.0], "when": times[20:]})
    assert fit.forecast(later[::-1]).equals(plain.forecast(later)[::-1])
    if form in ("periods", "across a change of clocks", "categories"):
        fit.save(tmp_path / "fit.nc")
        assert pb.load(tmp_path / "fit.nc").backtest.equals(fit.backtest)
        assert pb.load(tmp_path / "fit.nc", "y ~ .").forecast(later).equals(fit.forecast(later))


@pytest.mark.parametrize("calendar", CALENDARS)
def test_a_calendar_goes_on(calendar):
    times = CALENDARS[calendar]
    assert list(Timeline(times[:20]).next_moments(2)) == list(times[20:])
    assert list(Timeline(times[:20].delete(17)).next_moments(2)) == list(times[20:])


def test_times_may_be_an_index_an_array_or_a_labelled_series(plain):
    times = pd.Series(MONTHS[:20], name="when")
    mixed = TABLE.sample(frac=1, random_state=1)
    for table, order in [
        (mixed, times),
        (mixed, times[mixed.index].to_numpy()),
        (mixed.set_axis(pd.Index(times[mixed.index])), "when"),
        (pl.from_pandas(mixed.assign(when=times)), "when"),
        ({name: own.to_numpy() for name, own in mixed.assign(when=times).items()}, "when"),
    ]:
        found = pb.fit("y ~ x", table, order=order, **TINY).backtest
        assert np.array_equal(found["mean"], plain.backtest["mean"])
        assert found["origin"].iloc[0] == times[7]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": [np.nan, *range(19)]}, "missing or infinite in 1 rows"),
        ({"order": [pd.NaT, *MONTHS[:19]]}, "missing or infinite in 1 rows"),
        ({"order": MONTHS[:20].strftime("%d/%m/%Y")}, "order in time is not certain"),
        ({"order": pd.Categorical(MONTHS[:20].strftime("%b %Y"))}, "order in time is not certain"),
        ({"order": ["a", *range(19)]}, "order in time is not certain"),
        ({"order": np.arange(20) // 7}, "has 3 steps"),
        ({"order": "rows", "horizon": 13}, "shorter `horizon`"),
        ({"order": "when"}, "lack 'when'"),
        ({"order": range(19)}, "each of the 20 rows"),
        ({"order": "rows", "horizon": 0}, "horizon must be"),
        ({"order": "rows", "groups": np.arange(20) % 3}, "different numbers of rows"),
        ({"horizon": 2}, "needs `order`"),
    ],
)
def test_bad_orders_are_refused(options, message):
    with pytest.raises(pb.PacBayesError, match=message):
        pb.fit("y ~ x", TABLE, **TINY | options)


def test_the_rows_of_a_balanced_panel_are_counted_within_their_series():
    given = "y ~ previous", panel(3, 10)
    by_rows, by_time = (pb.bma(*given, order=x, groups="unit", **TINY) for x in ("rows", "t"))
    assert by_rows.backtest.equals(by_time.backtest)


@given(st.sets(st.tuples(st.integers(0, 2), st.integers(0, 9)), min_size=4), st.integers(-3, 12))
def test_predecessors_and_guesses_agree_with_a_search(cells, back):
    cells = [*cells | {(0, 0), (0, 1)}]
    units, times = np.transpose(cells)
    timeline = Timeline(pd.Index(times), units=Groups(pd.Index(units)))
    places = {cell: place for place, cell in enumerate(cells)}
    expected = [places.get((unit, time - back), -1) for unit, time in cells]
    assert timeline.earlier([back], by_calendar=True)[:, 0].tolist() == expected
    y, rows = np.sqrt(np.arange(len(cells))), np.flatnonzero(times)
    found = guesses(timeline, y, Outcome("y"), rows, timeline.steps[rows])
    for row, last, mean in zip(rows, *found.values(), strict=True):
        before = times < times[row]
        before &= units == units[row] if (before & (units == units[row])).any() else True
        assert mean == pytest.approx(y[before].mean())
        assert last == pytest.approx(y[before & (times == times[before].max())].mean())
