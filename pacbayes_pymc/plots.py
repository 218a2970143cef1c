"""Pictures of results. Each function takes a matplotlib `ax`, and returns it."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.export import equally_weighted, scalars
from pacbayes_pymc.averaging.result import Fit, inside
from pacbayes_pymc.data import Table
from pacbayes_pymc.design import SequentialDesign
from pacbayes_pymc.errors import PacBayesError, check_count, listing
from pacbayes_pymc.online import OnlineLearner

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# In inches: a figure's width, and the least of it that long names must leave to the plot.
_WIDTH = 6.8
_WIDTH_BESIDE_NAMES = 5.0
# Up to this many steps on the horizontal axis, numbers of seven characters do not touch.
_STEPS = 6
# More names than this on one axis would touch, and more grey points would only take time.
_LEVEL_NAMES = 14
_POOL_POINTS = 3000


def _axes(ax: "Axes | None", height: float = 4.0) -> "Axes":
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt  # slow to import, and most runs draw nothing

    return plt.subplots(figsize=(_WIDTH, height), layout="constrained")[1]


def _require(value: Any, kind: type) -> None:
    if not isinstance(value, kind):
        raise PacBayesError(
            f"This plot is for the type {kind.__name__}, not {type(value).__name__}."
        )


def _named_rows(ax: "Axes | None", names: Any) -> tuple["Axes", np.ndarray]:
    """Label the vertical axis from the top down. A new figure grows to fit the names."""
    named = _axes(ax, height=1.5 + 0.27 * max(len(names), 4))
    places = np.arange(len(names))
    # A dollar sign in a name is no formula.
    named.set_yticks(places, [str(name) for name in names], parse_math=False)
    named.set_ylim(len(names) - 0.4, -0.6)
    named.locator_params("x", nbins=_STEPS)
    if ax is None:
        figure: Any = named.figure
        widths = [label.get_window_extent().width for label in named.get_yticklabels()]
        figure.set_figwidth(max(_WIDTH, _WIDTH_BESIDE_NAMES + max(widths, default=0) / figure.dpi))
    return named, places


def _legend_above(ax: "Axes", handles: list[Any]) -> None:
    ax.legend(
        handles=handles,
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=len(handles),
        frameon=False,
    )


def _legend_beside(ax: "Axes") -> None:
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def plot_weights(fit: Fit, ax: "Axes | None" = None) -> "Axes":
    """Plot each class's weight, with two Monte Carlo errors and its prior weight."""
    _require(fit, Fit)
    weights, average = fit.weights, inside(fit).average
    ax, places = _named_rows(ax, weights.index)
    errors = 2 * np.nan_to_num(average.weighting.errors(average))
    ax.barh(places, weights, 0.6, xerr=errors, label="posterior")
    for place, weight in zip(places, weights, strict=True):
        ax.text(1.02, place, f"{weight:.3f}", verticalalignment="center")
    ax.vlines(average.ensemble.prior_weights, places - 0.4, places + 0.4, "C1", label="prior")
    ax.set(xlim=(0, 1.2), xlabel="weight", title="Class weights")
    _legend_beside(ax)
    return ax


def plot_bound(fit: Fit, ax: "Axes | None" = None) -> "Axes":
    """Plot the empirical risk, the bound and (on the right axis) the KL along the learning rate."""
    _require(fit, Fit)
    path, ax = fit.path, _axes(ax)
    rates, certified = path["learning_rate"], fit.certificate is not None
    label = "bound" if certified else "objective (no certificate)"
    ax.plot(
        rates,
        path["risk_bound" if certified else "objective"],
        "o-",
        color="C0",
        markersize=3,
        label=label,
    )
    ax.plot(rates, path["empirical_risk"], "o-", color="C1", markersize=3, label="empirical risk")
    ax.axvline(fit.learning_rate, color="0.3", linestyle=":", label=f"rate {fit.learning_rate:.3g}")
    # Rates are tried in powers of two. In base ten, the labels between the powers would collide.
    ax.set_xscale("log", base=2)
    ax.locator_params("x", numticks=_STEPS + 1)
    ax.xaxis.set_major_formatter("{x:.3g}")
    ax.tick_params("x", which="minor", labelbottom=False)
    ax.set(xlabel="learning rate", ylabel="risk", ylim=(0, None))
    right = ax.twinx()
    right.plot(rates, path["kl"], "--", color="C2", label="KL")
    right.set(ylabel="KL (nats)", ylim=(0, None))
    handles = ax.get_legend_handles_labels()[0] + right.get_legend_handles_labels()[0]
    _legend_above(ax, handles)
    return ax


def _leading_terms(fit: Fit, most: int) -> pd.Series:
    _require(fit, Fit)
    return fit.inclusion.sort_values(ascending=False, kind="stable").iloc[
        : check_count("most", most)
    ]


def _title(text: str, shown: int, total: int) -> str:
    return text if shown == total else f"{text} ({shown} of {total})"


def plot_inclusion(fit: Fit, ax: "Axes | None" = None, *, most: int = 30) -> "Axes":
    """Plot the inclusion probabilities of the `most` probable terms."""
    inclusion = _leading_terms(fit, most)
    ax, places = _named_rows(ax, inclusion.index)
    errors = 2 * inside(fit).terms.inclusion["error"][inclusion.index].fillna(0)
    ax.barh(places, inclusion, 0.7, xerr=errors if errors.any() else None)
    ax.axvline(0.5, color="0.3", linestyle=":")
    title = _title("Terms", len(inclusion), len(fit.inclusion))
    ax.set(xlim=(0, 1), xlabel="probability of inclusion", title=title)
    return ax


def plot_models(fit: Fit, ax: "Axes | None" = None, *, models: int = 30, most: int = 30) -> "Axes":
    """Plot which terms the best `models` subsets hold, each as wide as it is probable."""
    terms = _leading_terms(fit, most).index
    top = inside(fit).terms.models.iloc[: check_count("models", models)]
    ax = _named_rows(ax, terms)[0]
    edges, flags = np.append(0, np.cumsum(top.index)), top[terms].to_numpy().T
    rows = np.arange(len(terms) + 1) - 0.5
    ax.pcolormesh(
        edges, rows, flags, cmap="Blues", vmin=-0.1, vmax=1.3, edgecolor="w", linewidth=0.5
    )
    ax.set(xlabel="cumulative probability", title=f"The {len(top)} best subsets (dark: term is in)")
    return ax


def plot_coefficients(fit: Fit, ax: "Axes | None" = None, *, most: int = 30) -> "Axes":
    """Plot the means and 90% intervals of the `most` influential slopes.

    So that they share an axis, each is multiplied by its column's standard deviation.
    """
    _require(fit, Fit)
    table = fit.coefficients.mul(inside(fit).terms.column_spreads, axis=0).drop(index="Intercept")
    order = np.argsort(-table["mean"].abs().to_numpy(), kind="stable")[: check_count("most", most)]
    shown = table.iloc[order]
    ax, places = _named_rows(ax, shown.index)
    ax.axvline(0, color="0.3", linestyle=":")
    ax.hlines(places, shown["lower"], shown["upper"], linewidth=2)
    ax.plot(shown["mean"], places, "o", color="C0")
    title = _title("Slopes, with 90% intervals", len(shown), len(table))
    ax.set(xlabel="effect of one standard deviation of the column", title=title)
    return ax


def plot_comparison(comparison: pd.DataFrame, ax: "Axes | None" = None) -> "Axes":
    """Plot each method's error from `compare`, with two standard errors of its excess."""
    _require(comparison, pd.DataFrame)
    if not {"error", "excess_se"} <= set(comparison):
        raise PacBayesError("This plot needs the table that pb.compare returns.")
    table = comparison.sort_values("error", kind="stable")
    ax, places = _named_rows(ax, table.index)
    ax.errorbar(table["error"], places, xerr=2 * table["excess_se"], fmt="o")
    ax.axvline(table["error"].min(), color="0.3", linestyle=":")
    ax.set(
        xlabel="cross-validated squared error",
        title="Bars: ± 2 paired standard errors from the best",
    )
    return ax


def plot_components(fit: Fit, ax: "Axes | None" = None, *, most: int = 15) -> "Axes":
    """Plot the weights of the `most` fitting components of a learned prior, before and after."""
    _require(fit, Fit)
    weights = fit.component_weights.iloc[: check_count("most", most)]
    components = inside(fit).components
    assert components is not None
    ax, places = _named_rows(ax, weights.index)
    ax.barh(places, weights, 0.6, label="posterior")
    ax.vlines(components["prior"][: len(weights)], places - 0.4, places + 0.4, "C1", label="prior")
    ax.set(xlabel="weight", title=_title("Components", len(weights), len(components)))
    _legend_beside(ax)
    return ax


def plot_prior(fit: Fit, parameter: str | None = None, ax: "Axes | None" = None) -> "Axes":
    """Plot one parameter's posterior over its learned prior, in the heaviest class.

    `parameter` is named as in ``az.summary``, such as ``"slope[age]"``; by default the first.
    """
    _require(fit, Fit)
    name = fit.weights.idxmax()
    average = inside(fit).average
    own = average.ensemble.classes[name] if average.ensemble.has_code else None
    if own is None or own.prior is None or not own.prior.summaries:
        raise PacBayesError("This plot needs a fit with `prior=`, and its classes.")
    after = scalars(own, equally_weighted(average.posteriors[name].draws))
    rng = inside(fit).settings.seed.rng("prior")
    before = scalars(own, own.history.learned_draws(own.prior, 4000, rng))
    parameter = parameter or next(iter(after))
    parameter = f"beta[{parameter}]" if f"beta[{parameter}]" in after else parameter
    if parameter not in after:
        raise PacBayesError(f"There is no parameter {parameter!r}. There are {listing(after)}.")
    ends = np.quantile([*before[parameter], *after[parameter]], [0.01, 0.99])
    ax, bins = _axes(ax), np.linspace(ends[0], ends[1] + 1e-12, 50).tolist()
    ax.hist(before[parameter], bins, density=True, color="C1", alpha=0.5, label="learned prior")
    ax.hist(after[parameter], bins, density=True, histtype="step", linewidth=2, label="posterior")
    ax.locator_params("x", nbins=_STEPS)
    ax.set_xlabel(parameter, parse_math=False)
    ax.set_ylabel("density")
    ax.legend(frameon=False)
    return ax


def plot_design(design: SequentialDesign, ax: "Axes | None" = None) -> "Axes":
    """Plot each batch's volatility before it was measured, and its objective."""
    _require(design, SequentialDesign)
    history, ax = design.history, _axes(ax)
    ax.plot(history["volatility"], "o-", label="volatility")
    ax.set(xlabel="batch", ylabel="volatility", ylim=(0, None))
    ax.locator_params("x", integer=True, min_n_ticks=1)
    right = ax.twinx()
    right.plot(history["objective"], "s--", color="C1", label="objective (no certificate)")
    right.set(ylabel="objective", ylim=(0, 1.02))
    _legend_above(ax, [*ax.lines, *right.lines])
    return ax


def plot_points(
    design: SequentialDesign, x: Any = None, y: Any = None, ax: "Axes | None" = None
) -> "Axes":
    """Plot the measured rows by batch in two columns (by default the first), over the pool."""
    _require(design, SequentialDesign)
    if (measured := design._state.measured) is None:
        raise PacBayesError("Nothing has been measured yet.")
    columns = _flat(measured.columns)
    others = iter(name for name in columns if name not in (x, y))
    x, y = (next(others) if name is None else name for name in (x, y))
    if x not in columns or y not in columns:
        raise PacBayesError(f"The measured columns are {listing(columns)}.")
    ax, batches = _axes(ax), design._state.batches
    pool = _flat(design._pool.columns) if design._pool else {}
    background = np.arange(0)
    if design._pool and {x, y} <= set(pool):
        background = np.arange(0, len(design._pool), max(1, len(design._pool) // _POOL_POINTS))
    places = []
    for axis, name in ((ax.xaxis, x), (ax.yaxis, y)):
        values = np.concatenate([columns[name], pool.get(name, columns[name])[background]])
        places.append(_placed(axis, values, design._levels.get(name)))
        axis.set_label_text(str(name), parse_math=False)
    told = len(batches)
    if len(background):
        ax.scatter(places[0][told:], places[1][told:], s=6, color="0.8")
    points = ax.scatter(places[0][:told], places[1][:told], c=batches, edgecolor="k", linewidth=0.5)
    ax.figure.colorbar(
        points, ax=ax, label="batch", ticks=np.unique(batches)[:: 1 + batches.max() // 10]
    )
    if x in design._levels or columns[x].dtype.kind not in "biuf":
        for label in ax.get_xticklabels():
            label.set(rotation=30, horizontalalignment="right", rotation_mode="anchor")
    return ax


def _placed(axis: Any, values: np.ndarray, levels: list[Any] | None) -> np.ndarray:
    """Return the values' places on an axis. A factor's levels are put in their order, and named."""
    if levels is None:
        return values
    known = list(dict.fromkeys([*levels, *values]))
    shown = range(0, len(known), 1 + len(known) // _LEVEL_NAMES)
    axis.set_ticks(shown, [str(known[place]) for place in shown], parse_math=False)
    return Table({"level": values}).codes("level", known)


def _flat(columns: dict[Any, np.ndarray]) -> dict[Any, np.ndarray]:
    return {
        name if values.ndim == 1 else f"{name}[{place}]": column
        for name, values in columns.items()
        for place, column in enumerate(values.reshape(len(values), -1).T)
    }


def plot_stream(learner: OnlineLearner, ax: "Axes | None" = None) -> "Axes":
    """Plot an online learner's average loss and its bounds over time."""
    _require(learner, OnlineLearner)
    history, ax = learner.history, _axes(ax)
    for name, values in history.items():
        style, colour = (
            "--" if name.endswith("bound") else "-",
            "C1" if "training" in name else "C0",
        )
        ax.plot(values, style, color=colour, label=name.replace("_", " "))
    ax.set(xlabel="rows seen", ylabel="average loss so far", ylim=(0, None))
    ax.locator_params("x", nbins=_STEPS, integer=True)
    _legend_above(ax, list(ax.lines))
    return ax
