"""Pictures of results. Each function takes a matplotlib `ax`, and returns it."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.export import equally_weighted, scalars
from pacbayes_pymc.averaging.result import Fit
from pacbayes_pymc.design import SequentialDesign
from pacbayes_pymc.errors import PacBayesError, check_count, listing
from pacbayes_pymc.online import OnlineLearner

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _axes(ax: "Axes | None", height: float = 4.0) -> "Axes":
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt  # slow to import, and most runs draw nothing

    return plt.subplots(figsize=(6.8, height), layout="constrained")[1]


def _require(value: Any, kind: type) -> None:
    if not isinstance(value, kind):
        raise PacBayesError(
            f"This plot is for the type {kind.__name__}, not {type(value).__name__}."
        )


def _name_rows(ax: "Axes", names: Any) -> np.ndarray:
    """Label the vertical axis from the top down. A dollar sign in a name is no formula."""
    places = np.arange(len(names))
    ax.set_yticks(places, [str(name) for name in names], parse_math=False)
    ax.set_ylim(len(names) - 0.4, -0.6)
    return places


def _height(rows: int) -> float:
    return 1.5 + 0.27 * max(rows, 4)


def plot_weights(fit: Fit, ax: "Axes | None" = None) -> "Axes":
    """Plot each class's weight, with two Monte Carlo errors and its prior weight."""
    _require(fit, Fit)
    weights, average = fit.weights, fit._average
    ax = _axes(ax, _height(len(weights)))
    places = _name_rows(ax, weights.index)
    errors = 2 * np.nan_to_num(average.weight_errors)
    ax.barh(places, weights, 0.6, xerr=errors, label="posterior")
    for place, weight in zip(places, weights, strict=True):
        ax.text(1.02, place, f"{weight:.3f}", verticalalignment="center")
    ax.vlines(average.family.prior_weights, places - 0.4, places + 0.4, "C1", label="prior")
    ax.set(xlim=(0, 1.15), xlabel="weight", title="Class weights")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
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
    ax.set(xscale="log", xlabel="learning rate", ylabel="risk", ylim=(0, None))
    right = ax.twinx()
    right.plot(rates, path["kl"], "--", color="C2", label="KL")
    right.set(ylabel="KL (nats)", ylim=(0, None))
    handles = ax.get_legend_handles_labels()[0] + right.get_legend_handles_labels()[0]
    ax.legend(handles=handles, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False)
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
    ax = _axes(ax, _height(len(inclusion)))
    errors = 2 * fit._terms.inclusion["error"][inclusion.index].fillna(0)
    ax.barh(_name_rows(ax, inclusion.index), inclusion, 0.7, xerr=errors if errors.any() else None)
    ax.axvline(0.5, color="0.3", linestyle=":")
    title = _title("Terms", len(inclusion), len(fit.inclusion))
    ax.set(xlim=(0, 1), xlabel="probability of inclusion", title=title)
    return ax


def plot_models(fit: Fit, ax: "Axes | None" = None, *, models: int = 30, most: int = 30) -> "Axes":
    """Plot which terms the best `models` subsets hold, each as wide as it is probable."""
    terms = _leading_terms(fit, most).index
    top = fit._terms.models.iloc[: check_count("models", models)]
    ax = _axes(ax, _height(len(terms)))
    edges, flags = np.append(0, np.cumsum(top.index)), top[terms].to_numpy().T
    rows = np.arange(len(terms) + 1) - 0.5
    ax.pcolormesh(
        edges, rows, flags, cmap="Blues", vmin=-0.1, vmax=1.3, edgecolor="w", linewidth=0.5
    )
    _name_rows(ax, terms)
    ax.set(xlabel="cumulative probability", title=f"The {len(top)} best subsets (dark: term is in)")
    return ax


def plot_coefficients(fit: Fit, ax: "Axes | None" = None, *, most: int = 30) -> "Axes":
    """Plot the means and 90% intervals of the `most` influential slopes.

    So that they share an axis, each is multiplied by its column's standard deviation.
    """
    _require(fit, Fit)
    table = fit.coefficients.mul(fit._terms.column_spreads, axis=0).drop(index="Intercept")
    order = np.argsort(-table["mean"].abs().to_numpy(), kind="stable")[: check_count("most", most)]
    shown, ax = table.iloc[order], _axes(ax, _height(len(order)))
    places = _name_rows(ax, shown.index)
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
    ax = _axes(ax, _height(len(table)))
    ax.errorbar(table["error"], _name_rows(ax, table.index), xerr=2 * table["excess_se"], fmt="o")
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
    assert fit._components is not None
    ax = _axes(ax, _height(len(weights)))
    places = _name_rows(ax, weights.index)
    ax.barh(places, weights, 0.6, label="posterior")
    ax.vlines(
        fit._components["prior"][: len(weights)], places - 0.4, places + 0.4, "C1", label="prior"
    )
    ax.set(xlabel="weight", title=_title("Components", len(weights), len(fit._components)))
    ax.legend(loc="lower right", frameon=False)
    return ax


def plot_prior(fit: Fit, parameter: str | None = None, ax: "Axes | None" = None) -> "Axes":
    """Plot one parameter's posterior over its learned prior, in the heaviest class.

    `parameter` is named as in ``az.summary``, such as ``"slope[age]"``; by default the first.
    """
    _require(fit, Fit)
    name = fit.weights.idxmax()
    candidate, seed = fit._average.family.candidates[name], fit._settings.seed
    if candidate.prior is None or not candidate.prior.lessons:
        raise PacBayesError("This plot needs a fit with `prior=`, and its classes.")
    after = scalars(candidate, equally_weighted(fit._average.posteriors[name].draws))
    before = scalars(candidate, candidate.learned_draws(4000, seed.rng("prior")))
    parameter = parameter or next(iter(after))
    parameter = f"beta[{parameter}]" if f"beta[{parameter}]" in after else parameter
    if parameter not in after:
        raise PacBayesError(f"There is no parameter {parameter!r}. There are {listing(after)}.")
    ends = np.quantile([*before[parameter], *after[parameter]], [0.01, 0.99])
    ax, bins = _axes(ax), np.linspace(ends[0], ends[1] + 1e-12, 50).tolist()
    ax.hist(before[parameter], bins, density=True, color="C1", alpha=0.5, label="learned prior")
    ax.hist(after[parameter], bins, density=True, histtype="step", linewidth=2, label="posterior")
    ax.set_xlabel(parameter, parse_math=False)
    ax.set_ylabel("density")
    ax.legend(frameon=False)
    return ax


def plot_design(design: SequentialDesign, ax: "Axes | None" = None) -> "Axes":
    """Plot each batch's volatility before it was measured, and its objective."""
    _require(design, SequentialDesign)
    history, ax = design.history, _axes(ax)
    ax.plot(history["volatility"], "o-", label="volatility")
    ax.set(xlabel="batch", ylabel="volatility", xticks=history.index, ylim=(0, None))
    right = ax.twinx()
    right.plot(history["objective"], "s--", color="C1", label="objective (no certificate)")
    right.set(ylabel="objective", ylim=(0, 1.02))
    ax.legend(
        handles=[*ax.lines, *right.lines],
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=2,
        frameon=False,
    )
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
    if design._pool and {x, y} <= set(pool := _flat(design._pool.columns)):
        step = max(1, len(design._pool) // 3000)
        ax.scatter(pool[x][::step], pool[y][::step], s=6, color="0.8")
    points = ax.scatter(columns[x], columns[y], c=batches, edgecolor="k", linewidth=0.5)
    ax.figure.colorbar(
        points, ax=ax, label="batch", ticks=np.unique(batches)[:: 1 + batches.max() // 10]
    )
    ax.set_xlabel(str(x), parse_math=False)
    ax.set_ylabel(str(y), parse_math=False)
    return ax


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
    ax.legend(frameon=False)
    return ax
