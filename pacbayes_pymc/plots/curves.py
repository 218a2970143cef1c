"""The averaged mean along one column, over the data."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.scenarios import Scenario
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.plots.axes import STEPS, Axes, counted_title, given_or_new, require
from pacbayes_pymc.results.effects import Effects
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


def plot_curve(
    fit: Fit,
    column: Hashable,
    by: Any = None,
    ax: "Axes | None" = None,
    *,
    data: Any = None,
    prob: float = 0.9,
    hold: Any = (),
) -> "Axes":
    """Plot the averaged mean along a column, with its band, the data and the heaviest classes.

    The other columns are averaged over up to 200 rows of each group. The band is the interval that
    `Fit.effect` would give, for each value by itself. Labels show as their shares in ten bins, and
    a formula's counts are brought to the mean exposure or number of trials.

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
    prob, hold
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
    whole = Scenario.checked(ensemble, column, data, by, hold, False)
    curves = _curve_names(whole)
    effects = Effects(fit._average, _thinned(whole), fit._certification.unsized, fit._seed)
    levels = effects.levels
    grid = _grid(whole.values) if levels is None else levels
    table = fit._estimate(str(column), effects.curve(grid), prob).table
    shape = -1, len(grid), len(curves)
    means, lower, upper = (table[x].to_numpy().reshape(shape) for x in ("mean", "lower", "upper"))
    ax = given_or_new(ax)
    shown = np.sort(np.argsort(-fit.weights.to_numpy(), kind="stable")[: len(_DASHES)])
    shown = shown if len(fit.weights) > 1 else shown[:0]
    responses, label = _responses(whole, effects, grid)
    x = whole.values if levels is None else pd.Index(levels).get_indexer(whole.values)
    entries = {}
    for k, name in enumerate(curves):
        colour = f"C{k}"
        shift = 0 if levels is None else _SPAN * ((k + 0.5) / len(curves) - 0.5)
        at = np.array(grid) if levels is None else np.arange(len(grid)) + shift
        inside = whole.groups[0] == k // responses.shape[1]
        points = np.asarray(x, float)[inside] + shift, responses[inside, k % responses.shape[1]]
        jitter = 0 if levels is None else _SPAN / len(curves) / 4
        _points(ax, *points, whole.shares[inside], colour, jitter, ensemble.outcome.labels is None)
        for rank, place in enumerate(shown):
            style: dict[str, Any] = {"linestyle": _DASHES[rank], "linewidth": 1}
            if levels is not None:
                style = {"linestyle": "", "marker": _MARKERS[rank], "fillstyle": "none"}
            own = colour if len(curves) > 1 else f"C{1 + rank}"
            ax.plot(at + 1.5 * jitter, means[place, :, k], color=own, alpha=0.6, **style)
            if not k:
                key = ax.plot([], [], color="0.4" if len(curves) > 1 else own, **style)[0]
                entries[key] = f"{fit.weights.index[place]} ({fit.weights.iloc[place]:.2f})"
        if levels is None:
            ax.fill_between(at, lower[-1, :, k], upper[-1, :, k], color=colour, alpha=0.2, lw=0)
            (line,) = ax.plot(at, means[-1, :, k], color=colour, linewidth=2.5)
        else:
            ax.vlines(at, lower[-1, :, k], upper[-1, :, k], colour, linewidth=2.5)
            (line,) = ax.plot(at, means[-1, :, k], "o", color=colour, markeredgecolor="black")
        entries[line] = name
    keys = sorted(entries, key=lambda own: len(np.ravel(own.get_xdata())) == 0)
    legend = ax.legend(
        keys, [entries[x] for x in keys], loc="upper left", bbox_to_anchor=(1, 1), frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    if levels is None:
        ax.locator_params("x", nbins=STEPS)
    else:
        turn = 90 * (len(levels) > STEPS)
        ax.set_xticks(range(len(levels)), list(map(str, levels)), parse_math=False, rotation=turn)
    ax.set_xlabel(str(column), parse_math=False)
    ax.set_ylabel(label, parse_math=False)
    classes = counted_title(" and classes", len(shown), len(fit.weights)) if len(shown) else ""
    ax.set_title(f"Mean with {100 * prob:g}% interval{classes}")
    return ax


def _curve_names(scenario: Scenario) -> list[str]:
    """There is one curve for each group and each value of a prediction."""
    outcome = scenario.ensemble.outcome
    groups = scenario.groups[1]
    names = [""]
    if groups is not None:
        frame = groups.to_frame(index=False).astype(str)
        names = [", ".join(f"{k} = {x}" for k, x in own.items()) for _, own in frame.iterrows()]
    parts = outcome.values or (outcome.labels if outcome.width > 1 else None) or [""]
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


def _responses(scenario: Scenario, effects: Effects, grid: list[Any]) -> tuple[np.ndarray, str]:
    """Return rows × values of responses on the curves' scale, and the name of that."""
    ensemble = scenario.ensemble
    outcome = ensemble.outcome
    y = ensemble.first.data.rows.y
    if scenario.data is not None:
        y = next(iter(ensemble.read(scenario.data, True).values())).y
    if outcome.labels is not None and outcome.width == 1:
        return y[:, None], f"p({outcome.name} = {outcome.labels[1]})"
    if outcome.labels is not None:
        return np.eye(outcome.width)[y], f"p({outcome.name})"
    y = y.reshape(len(y), -1)
    some = effects.scenario
    for name in scenario.readers:
        exposure = ensemble.classes[name].predictor.exposure
        own = exposure(scenario.rows(name))
        if own is not None and np.ptp(own) > 0:
            ends: list[Any] = [exposure(some.rows_at(name, value)) for value in (grid[0], grid[-1])]
            if np.array_equal(*ends):  # else the curve is to show what the exposure does
                factors = some.by_group(ends[0])[scenario.groups[0]] / own
                return y * factors[:, None], f"{outcome.name}, at the mean exposure"
    return y, outcome.name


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
