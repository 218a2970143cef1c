"""The forest plot of an `Estimate`."""

import textwrap
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.errors import check_count
from pacbayes_pymc.plots.axes import STEPS, Axes, counted_title, named_rows, require
from pacbayes_pymc.results.estimates.estimate import AVERAGE, PRESENT, Estimate

# In points from the plot's right edge: the columns of numbers. In inches: their width.
_COLUMNS = {"weight": 8, "mean (interval)": 52}
_NUMBERS_WIDTH = 2.0
# The characters in a line of the axis's label.
_LINE = 60
# The axis reaches the null value if that lies within so many widths of all intervals together.
_REACH = 2


def plot_forest(estimate: Estimate, ax: "Axes | None" = None, *, most: int = 40) -> "Axes":
    """Plot each class's weight, mean and interval, and below them the average's.

    An orange bar is a spike: the taller, the more probable it is that the quantity is absent.
    The dotted line marks no effect. Ratios have it at 1, on a logarithmic axis.

    Parameters
    ----------
    estimate
        What `Fit.estimate` or `Fit.effect` returned.
    ax
        The matplotlib axes to draw on; by default new ones.
    most
        The most lines to show. The lightest classes are left out first. Where there is room for
        none, each element or subgroup shows only its average.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> fit = pb.fit("target ~ age + bmi + bp", patients, random_seed=1, progressbar=False)
    >>> ax = pb.plot_forest(fit.estimate("age"))
    """
    require(estimate, Estimate)
    lines, title = _lines(estimate, check_count("most", most))
    is_new = ax is None
    ax, places = named_rows(ax, [" ".join(str(name).splitlines()) for name in lines["name"]])
    if is_new:
        figure: Any = ax.figure
        figure.set_figwidth(figure.get_figwidth() + _NUMBERS_WIDTH)
    for label, is_heading in zip(ax.get_yticklabels(), lines["weight"].isna(), strict=True):
        label.set_fontweight("bold" if is_heading else "normal")
    ax.tick_params("y", length=0)
    lines = lines.assign(place=places).dropna(subset="weight")
    for is_mixed, own in lines.groupby("is_mixed"):
        color, marker = ("k", "D") if is_mixed else ("C0", "s")
        own = own[(own["spike"] < 1) | is_mixed]
        ax.hlines(own["place"], own["lower"], own["upper"], color, linewidth=2)
        sizes = 45 if is_mixed else 10 + 70 * own["weight"]
        ax.scatter(own["mean"], own["place"], sizes, color, marker=marker, zorder=3)
    spikes = lines[lines["spike"].round(3) > 0]  # as the weights are printed
    half = 0.08 + 0.34 * spikes["spike"]
    ax.vlines(spikes["at"], spikes["place"] - half, spikes["place"] + half, "C1", lw=4, zorder=4)
    _write_numbers(ax, lines)
    _mark_null(ax, estimate.null, lines[["mean", "lower", "upper", "at"]].to_numpy())
    what = f"{estimate.name}, with {100 * estimate.prob:g}% intervals"
    ax.set_xlabel(textwrap.fill(what, _LINE), parse_math=False)
    ax.set_title(title)
    return ax


def _lines(estimate: Estimate, most: int) -> tuple[pd.DataFrame, str]:
    """Return what to show from the top down, and a title. A heading has nothing but a name."""
    names = estimate.table.index.get_level_values(0)
    count = len(estimate._quantities)
    table = estimate.table.assign(name=names, is_mixed=~names.isin(names.unique()[:count]))
    table = table.assign(**_spikes(estimate, len(table)))
    if not table["spike"].round(3).any():  # the average is then the same given presence
        table = table[names != PRESENT]
        names = table.index.get_level_values(0)
    headings = [_heading(table.index.names[1:], key) for key in table.loc[[AVERAGE]].index]
    size, mixed = len(headings), names.nunique() - count
    has_axes = table.index.nlevels > 1
    room = min(count, most // size - mixed - has_axes)
    if room < 1:
        averages = table[names == AVERAGE].assign(name=headings if has_axes else AVERAGE)[:most]
        return averages, counted_title("Averages", len(averages), size)
    weights = table["weight"].to_numpy()[: count * size : size]
    kept = np.append(np.sort(np.argsort(-weights, kind="stable")[:room]), count + np.arange(mixed))
    parts = []
    for place, heading in enumerate(headings):
        parts += [pd.DataFrame({"name": [heading]})] * has_axes + [table.iloc[kept * size + place]]
    return pd.concat(parts, ignore_index=True), counted_title("Classes", room, count)


def _heading(dims: list[str], key: object) -> str:
    labels = key[1:] if isinstance(key, tuple) else ()
    return ", ".join(f"{dim}: {label}" for dim, label in zip(dims, labels, strict=True))


def _spikes(estimate: Estimate, rows: int) -> dict[str, np.ndarray]:
    """Return the probability of each row's spike, and where it is."""
    quantities = estimate._quantities.values()
    shares = np.array([1 - own.present.mean(axis=0) for own in quantities])
    at = np.array([np.fmax.reduce(np.where(own.present, np.nan, own.flat)) for own in quantities])
    shares = np.append(shares, estimate._average.weights @ shares)
    at = np.append(at, np.fmax.reduce(at))
    rest = (0, rows - len(at))  # given presence there is none
    return {"spike": np.pad(shares, rest), "at": np.pad(at, rest, constant_values=np.nan)}


def _write_numbers(ax: "Axes", lines: pd.DataFrame) -> None:
    """Round all to the third digit of the narrowest average's interval."""
    widths = (lines["upper"] - lines["lower"])[lines["is_mixed"]]
    digits = 2 - int(np.floor(np.log10(min(widths[widths > 0], default=1.0))))
    style = f"z.{max(digits, 0)}f" if -4 < digits < 7 else "z.3g"
    texts = {-1: tuple(_COLUMNS)}
    for own in lines.to_dict("records"):
        mean, lower, upper = (format(own[name], style) for name in ("mean", "lower", "upper"))
        interval = "absent" if own["spike"] >= 1 else f"{mean} ({lower}, {upper})"
        interval = mean if np.isnan(own["lower"]) else interval
        texts[own["place"]] = f"{own['weight']:.3f}", "" if np.isnan(own["mean"]) else interval
    for place, pair in texts.items():
        for text, offset in zip(pair, _COLUMNS.values(), strict=True):
            ax.annotate(
                text,
                (1, place),
                (offset, 0),
                xycoords=ax.get_yaxis_transform(),
                textcoords="offset points",
                verticalalignment="center",
                annotation_clip=False,
            )


def _mark_null(ax: "Axes", null: float, values: np.ndarray) -> None:
    """Draw the line, unless it is so far off that the intervals would shrink to dots."""
    from matplotlib import ticker

    low, high = np.nanmin(values), np.nanmax(values)
    if max(low - null, null - high) <= _REACH * (high - low):
        ax.axvline(null, color="0.3", linestyle=":")
        ax.autoscale(axis="x")
        low, high = min(low, null), max(high, null)
    if null == 1 and low > 0:
        ax.set_xscale("log")
        # Few ratios span enough powers of ten for those to serve as ticks.
        if high < 5 * low:
            ax.xaxis.set_major_locator(ticker.MaxNLocator(STEPS, steps=[1, 2, 2.5, 5, 10]))
        elif high < 200 * low:
            ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.minorticks_off()
