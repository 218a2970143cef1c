"""The averaged mean along one column, over the data."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.ensemble import any_of
from pacbayes_pymc.averaging.scenarios import Scenario
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.plots.axes import (
    STEPS,
    Axes,
    counted_title,
    given_or_new,
    legend_beside,
    require,
)
from pacbayes_pymc.results.estimates.effects import Effects
from pacbayes_pymc.results.result import Fit

# The other columns are averaged over so many rows of each group, and so many show as points.
_AVERAGED = 200
_POINTS = 2000
# A curve has so many evenly spaced values, and as many where the rows are.
_GRID = 20
# Labels show as their shares among so many parts of the rows.
_BINS = 10
# Matplotlib's colours repeat after so many curves.
_MOST_CURVES = 10
_DASHES = ("--", ":", "-.", (0, (8, 2)), (0, (1, 3)), (0, (4, 1, 1, 1, 1, 1)), (0, (2, 1)), "-")
_MARKERS = "sD^v<>PX"
# Of the distance between two levels, the share that their curves take.
_SPAN = 0.7
# So many letters fit side by side under a plot.
_LETTERS = 45


def plot_curve(
    fit: Fit,
    column: Hashable,
    by: Any = None,
    ax: "Axes | None" = None,
    *,
    data: Any = None,
    prob: float = 0.9,
    new_groups: bool = False,
    hold: Any = (),
) -> "Axes":
    """Plot the averaged mean along a column, with its band, the data and the heaviest classes.

    The other columns are averaged over up to 200 rows of each group. The band is the interval that
    `Fit.effect` would give, for each value by itself. Labels show as their shares in ten bins, and
    counts as rates if they have trials or a formula's offset.

    Parameters
    ----------
    fit
        A `Fit`.
    column
        The predictor on the horizontal axis: a number, or a factor.
    by
        As in `Fit.effect`. Each group gets a curve.
    ax
        The matplotlib axes to draw on; by default new ones.
    data
        Rows with their responses, to show and to average over; by default the training rows.
    prob, new_groups, hold
        As in `Fit.effect`.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> fit = pb.fit("target ~ sex + bmi + bp", patients, random_seed=1, progressbar=False)
    >>> ax = pb.plot_curve(fit, "bmi", by="sex")
    """
    require(fit, Fit)
    if ax is not None:
        given_or_new(ax)
    ensemble = fit._average.ensemble
    data, by = ensemble.usable(data, True, by)
    whole = Scenario.checked(ensemble, column, data, by, hold, new_groups)
    curves = _curve_names(whole)
    effects = Effects(fit._average, _thinned(whole), fit._certification.unsized, fit._seed)
    levels = effects.levels
    grid = _grid(whole.values) if levels is None else levels
    table = fit._estimate(str(column), effects.curve(grid), prob).table
    of_rows, of_groups, unit = _exposures(whole, effects.scenario, grid)
    responses, label = _responses(whole)
    width = responses.shape[1]
    found = table[["mean", "lower", "upper"]].to_numpy().reshape(-1, len(grid), len(curves), 3)
    found = found / np.repeat(of_groups, width)[:, None]
    weights = fit.weights
    shown = np.sort(np.argsort(-weights.to_numpy(), kind="stable")[: len(_DASHES)])
    shown = shown if len(weights) > 1 else shown[:0]
    x = (
        whole.values.to_numpy(float)
        if levels is None
        else pd.Index(levels).get_indexer(whole.values)
    )
    room = 0 if levels is None else _SPAN / len(curves)
    ax = given_or_new(ax)
    keys = []
    for k in range(len(curves)):
        shift = room * (k - (len(curves) - 1) / 2)
        at = np.array(grid) if levels is None else np.arange(len(grid)) + shift
        inside = whole.groups[0] == k // width
        points = x[inside] + shift, (responses[:, k % width] / of_rows)[inside]
        _points(
            ax, *points, whole.shares[inside], f"C{k}", room / 4, ensemble.outcome.labels is None
        )
        for rank, place in enumerate(shown):
            colour = f"C{k if len(curves) > 1 else 1 + rank}"
            ax.plot(at + room / 3, found[place, :, k, 0], **_faint(rank, colour, room > 0))
        keys.append(_band(ax, at, found[-1, :, k], f"C{k}", room > 0))
    for rank in range(len(shown)):
        keys += ax.plot([], **_faint(rank, "0.2" if len(curves) > 1 else f"C{1 + rank}", room > 0))
    names = curves + [f"{name} ({weight:.2f})" for name, weight in weights.iloc[shown].items()]
    _name_all(ax, dict(zip(keys, names, strict=True)), str(column), levels, label + unit)
    classes = counted_title(" and classes", len(shown), len(weights)) if len(shown) else ""
    ax.set_title(f"Mean with {100 * prob:g}% interval{classes}")
    return ax


def _faint(rank: int, colour: str, at_levels: bool) -> dict[str, Any]:
    """Return the style of one class."""
    style = {"color": colour, "alpha": 0.6, "linewidth": 1, "linestyle": _DASHES[rank]}
    marks = {"linestyle": "", "marker": _MARKERS[rank], "fillstyle": "none"}
    return style | marks if at_levels else style


def _band(ax: "Axes", at: np.ndarray, found: np.ndarray, colour: str, at_levels: bool) -> Any:
    """Draw means with their intervals, and return the key for the legend."""
    mean, lower, upper = found.T
    if at_levels:
        ax.vlines(at, lower, upper, colour, linewidth=2.5)
        return ax.plot(at, mean, "o", color=colour, markeredgecolor="black")[0]
    ax.fill_between(at, lower, upper, color=colour, alpha=0.2, linewidth=0)
    return ax.plot(at, mean, color=colour, linewidth=2.5)[0]


def _name_all(ax: "Axes", keys: dict[Any, str], x: str, levels: list[Any] | None, y: str) -> None:
    """Write the legend and the axes' labels, in which a dollar sign is no formula."""
    legend_beside(ax, keys)
    if levels is None:
        ax.locator_params("x", nbins=STEPS)
    else:
        names = list(map(str, levels))
        turn = 90 * (len(names) * (1 + max(map(len, names))) > _LETTERS)
        ax.set_xticks(range(len(names)), names, parse_math=False, rotation=turn)
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)


def _curve_names(scenario: Scenario) -> list[str]:
    """There is one curve for each group and each value of a prediction."""
    outcome = scenario.ensemble.outcome
    groups = scenario.groups[1]
    names = [""]
    if groups is not None:
        frame = groups.to_frame(index=False).astype(str)
        names = [", ".join(f"{k} = {x}" for k, x in own.items()) for _, own in frame.iterrows()]
    parts = outcome.parts or [""]
    found = [", ".join(filter(None, [a, str(b)])) or "average" for a in names for b in parts]
    if len(found) > _MOST_CURVES:
        raise PacBayesError(
            f"That makes {len(found)} curves, and a plot can tell {_MOST_CURVES} apart. Use fewer "
            "groups, as pd.qcut makes of a number, or pass some groups' rows as `data`."
        )
    return found


def _thinned(scenario: Scenario) -> Scenario:
    """Keep some rows of each group."""
    codes = scenario.groups[0]
    order = np.random.default_rng(0).permutation(len(codes))
    ranks = pd.Series(codes[order]).groupby(codes[order]).cumcount().to_numpy()
    places = np.sort(order[ranks < _AVERAGED])
    by = None if scenario.by is None else codes[places]
    return replace(scenario, places=places, by=by)


def _grid(values: pd.Series) -> list[float]:
    x = values.to_numpy(float)
    shares = np.linspace(0, 1, _GRID)
    return np.union1d(np.linspace(x.min(), x.max(), _GRID), np.quantile(x, shares)).tolist()


def _responses(scenario: Scenario) -> tuple[np.ndarray, str]:
    """Return rows × values of responses, with labels as flags, and what their mean is called."""
    ensemble = scenario.ensemble
    outcome = ensemble.outcome
    y = ensemble.first.data.rows.y
    if scenario.data is not None:
        y = any_of(ensemble.read(scenario.data, True, scenario.new_groups)).y
    if outcome.labels is None:
        return y.reshape(len(y), -1), outcome.name
    if outcome.width == 1:
        return y[:, None], f"p({outcome.name} = {outcome.labels[1]})"
    return np.eye(outcome.width)[y], f"p({outcome.name})"


def _exposures(whole: Scenario, some: Scenario, grid: list[Any]) -> tuple[Any, Any, str]:
    """Return what turns each row's count, and each group's mean, into a rate; and its unit."""
    for name in whole.readers:
        predictor = whole.ensemble.classes[name].predictor
        rows = whole.rows(name)
        if (own := predictor.exposure(rows)) is not None and (own != 1).any():
            ends: list[Any] = [predictor.exposure(some.rows_at(name, grid[k])) for k in (0, -1)]
            if np.array_equal(*ends):  # else the curve is to show what the exposure does
                unit = " per unit of exposure" if predictor.trials(rows) is None else " per trial"
                return np.where(own > 0, own, np.nan), some.by_group(ends[0]), unit
    return np.ones(len(whole.index)), np.ones(whole.groups[0].max() + 1), ""


def _points(
    ax: "Axes",
    x: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    colour: str,
    jitter: float,
    are_numbers: bool,
) -> None:
    """Show some rows, or for labels the shares in bins."""
    if are_numbers:
        rng = np.random.default_rng(0)
        some = rng.permutation(len(x))[:_POINTS]
        moved = x[some] + jitter * rng.uniform(-1, 1, len(some))
        ax.scatter(moved, y[some], 10, colour, alpha=0.3, linewidths=0)
        return
    edges = np.unique(x) if jitter else np.quantile(x, np.arange(_BINS) / _BINS)
    bins = np.searchsorted(edges, x, "right")
    totals = np.bincount(bins, weights)
    centres, shares = (
        np.bincount(bins, weights * z)[totals > 0] / totals[totals > 0] for z in (x, y)
    )
    ax.scatter(centres - jitter, shares, 25, colour, marker="x", linewidths=1)
