"""The fan of a forecast."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.data.timeline import Timeline
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.plots.axes import (
    Axes,
    counted_title,
    given_or_new,
    legend_above,
    legend_beside,
    require,
)
from pacbayes_pymc.results.forecasts import forecast_tables
from pacbayes_pymc.results.result import Fit

_PROBS = [0.9, 0.5]
# So much of the past is shown: this many times the steps ahead, or at least the second number.
_PAST_PER_STEP = 5
_FEWEST_PAST = 40
# More fans would hide each other.
_MOST_SERIES = 6


def plot_forecast(
    fit: Fit, rows: Any, ax: "Axes | None" = None, *, lags: Mapping[Any, int] | None = None
) -> "Axes":
    """Plot the latest responses, and their forecast with its 50% and 90% intervals.

    Of two labels, the probability of the second is drawn. A panel shows the first six series among
    the rows.

    Parameters
    ----------
    fit
        A `Fit`.
    rows, lags
        As in `Fit.forecast`.
    ax
        The matplotlib axes to draw on; by default new ones.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import numpy as np
    >>> import pacbayes_pymc as pb
    >>> year = np.arange(1980, 2020)
    >>> sales = {"year": year, "y": 0.5 * year + np.random.default_rng(0).normal(size=40)}
    >>> fit = pb.fit("y ~ year", sales, order="year", random_seed=1, progressbar=False)
    >>> ax = pb.plot_forecast(fit, 5)
    """
    require(fit, Fit)
    future, outcome = fit._future, fit._average.ensemble.outcome
    coming = future.coming(rows)
    timeline, known = coming.timeline, len(future.y)
    if outcome.width > 1 or not timeline.has_series:
        raise PacBayesError(
            "This plot needs one number, or one of two labels, for each series in a step. In a "
            "panel, fit with `groups`. Otherwise plot the columns of fit.forecast."
        )
    tables = forecast_tables(
        future, fit._diagnosis, fit._certification.unsized, coming, lags, _PROBS
    )
    ax = given_or_new(ax)
    x = _axis(timeline, ax)
    units = timeline.unit_codes
    shown = pd.unique(units[known:])
    start = coming.past.count - max(_FEWEST_PAST, _PAST_PER_STEP * coming.steps[-1])
    names = {}
    for place, unit in enumerate(shown[:_MOST_SERIES]):
        past = coming.past.in_time
        past = past[(units[past] == unit) & (timeline.steps[past] >= start)]
        own, colour = units[known:] == unit, f"C{place}"
        ahead = x[known:][own]
        style = "." if outcome.labels else "-"
        ax.plot(
            x[past],
            future.y[past],
            style,
            color=colour if timeline.units else "0.25",
            linewidth=1,
            label="observed",
        )
        mean = tables[0].iloc[:, -1] if outcome.labels else tables[0]["mean"]
        (line,) = ax.plot(ahead, mean[own], ".-", color=colour, markersize=4, label="forecast")
        for prob, table in zip(_PROBS, tables, strict=True) if outcome.labels is None else ():
            band: Any = {"color": colour, "alpha": 0.55 - 0.4 * prob, "label": f"{prob:.0%}"}
            draw = ax.fill_between if len(ahead) > 1 else ax.vlines
            draw(
                ahead,
                table["lower"][own],
                table["upper"][own],
                linewidth=6 * (len(ahead) == 1),
                **band,
            )
        if timeline.units and timeline.units.labels is not None:
            names[line] = str(timeline.units.labels[known:][own][0])
    name = outcome.name if outcome.labels is None else f"p({outcome.labels[1]})"
    ax.set_ylabel(name, parse_math=False)
    ax.set_xlabel("step" if timeline.column is None else str(timeline.column), parse_math=False)
    if names:
        ax.set_title(counted_title("Series", len(names), len(shown)))
        legend_beside(ax, names)
    else:
        legend_above(ax)
    return ax


def _axis(timeline: Timeline, ax: "Axes") -> np.ndarray:
    """Return where each row lies, and let the axis name those places."""
    from matplotlib import dates, ticker

    times = timeline.times
    if isinstance(times, pd.CategoricalIndex | pd.TimedeltaIndex):
        labels = [str(own).replace("$", r"\$") for own in timeline.moments]
        ax.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True))
        ax.xaxis.set_major_formatter(lambda x, _: labels[int(x)] if 0 <= x < len(labels) else "")
        return timeline.steps
    times = times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times
    if not isinstance(times, pd.DatetimeIndex):
        ax.locator_params("x", integer=True)
        return times.to_numpy()
    locator = dates.AutoDateLocator()
    ax.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
    return times.tz_localize(None).to_numpy()
