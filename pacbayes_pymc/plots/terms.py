"""Pictures of a formula's terms, subsets and coefficients."""

import numpy as np
import pandas as pd

from pacbayes_pymc.core.weights import weighted_quantiles
from pacbayes_pymc.errors import PacBayesError, check_count, listing
from pacbayes_pymc.plots.axes import (
    STEPS,
    Axes,
    counted_title,
    given_or_new,
    legend_above,
    legend_beside,
    named_rows,
    require,
)
from pacbayes_pymc.results.result import Fit

# A coefficient's curve: its points, the quantiles between which it runs, and the fewest draws.
_POINTS = 200
_SHOWN = [0.002, 0.998]
_FEWEST_DRAWS = 10
# The share of that range that is added at each end.
_MARGIN = 0.15


def _leading_terms(fit: Fit, most: int) -> pd.Series:
    require(fit, Fit)
    ranked = fit.inclusion.sort_values(ascending=False, kind="stable")
    return ranked.iloc[: check_count("most", most)]


def _share(fit: Fit) -> str:
    """Name what a term or a subset has. Only Bayes' rule gives probabilities."""
    return "probability" if fit._average.has_probabilities else "weight"


def plot_inclusion(fit: Fit, ax: "Axes | None" = None, *, most: int = 30) -> "Axes":
    """Plot `Fit.inclusion` for the `most` terms that lead in it.

    Parameters
    ----------
    fit
        A `Fit` of a formula.
    ax
        The matplotlib axes to draw on; by default new ones.
    most
        The most terms to show.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> fit = pb.fit("target ~ age + bmi + bp", patients, random_seed=1, progressbar=False)
    >>> ax = pb.plot_inclusion(fit)
    """
    inclusion = _leading_terms(fit, most)
    ax, places = named_rows(ax, inclusion.index)
    errors = 2 * fit._terms.inclusion["error"][inclusion.index].fillna(0)
    ax.barh(places, inclusion, 0.7, xerr=errors if errors.any() else None, label="posterior")
    if (prior := fit._terms.evidence["prior"][inclusion.index]).notna().any():
        ax.vlines(prior, places - 0.45, places + 0.45, "C1", label="prior")
        legend_beside(ax)
    ax.axvline(0.5, color="0.3", linestyle=":")
    title = counted_title("Terms", len(inclusion), len(fit.inclusion))
    ax.set(xlim=(0, 1), xlabel=f"{_share(fit)} of inclusion", title=title)
    return ax


def plot_models(fit: Fit, ax: "Axes | None" = None, *, models: int = 30, most: int = 30) -> "Axes":
    """Plot which terms the best `models` subsets hold, each as wide as its weight.

    Parameters
    ----------
    fit
        A `Fit` of a formula.
    ax
        The matplotlib axes to draw on; by default new ones.
    models, most
        The most subsets, and the most terms, to show.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> fit = pb.fit("target ~ age + bmi + bp", patients, random_seed=1, progressbar=False)
    >>> ax = pb.plot_models(fit)
    """
    terms = _leading_terms(fit, most).index
    top = fit._terms.models.iloc[: check_count("models", models)]
    ax = named_rows(ax, terms)[0]
    edges = np.append(0, np.cumsum(top.index))
    flags = top[terms].to_numpy().T
    rows = np.arange(len(terms) + 1) - 0.5
    ax.pcolormesh(
        edges, rows, flags, cmap="Blues", vmin=-0.1, vmax=1.3, edgecolor="w", linewidth=0.5
    )
    title = f"The {len(top)} best subsets (dark: term is in)"
    ax.set(xlabel=f"cumulative {_share(fit)}", title=title)
    return ax


def plot_coefficients(fit: Fit, ax: "Axes | None" = None, *, most: int = 30) -> "Axes":
    """Plot the means and 90% intervals of the `most` influential slopes.

    So that they share an axis, each is multiplied by its column's standard deviation.

    Parameters
    ----------
    fit
        A `Fit` of a formula.
    ax
        The matplotlib axes to draw on; by default new ones.
    most
        The most slopes to show.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> fit = pb.fit("target ~ age + bmi + bp", patients, random_seed=1, progressbar=False)
    >>> ax = pb.plot_coefficients(fit)
    """
    require(fit, Fit)
    table = fit.coefficients.mul(fit._terms.column_spreads, axis=0).drop(index="Intercept")
    order = np.argsort(-table["mean"].abs().to_numpy(), kind="stable")[: check_count("most", most)]
    shown = table.iloc[order]
    ax, places = named_rows(ax, shown.index)
    ax.axvline(0, color="0.3", linestyle=":")
    ax.hlines(places, shown["lower"], shown["upper"], linewidth=2)
    ax.plot(shown["mean"], places, "o", color="C0")
    title = counted_title("Slopes, with 90% intervals", len(shown), len(table))
    ax.set(xlabel="effect of one standard deviation of the column", title=title)
    return ax


def plot_coefficient(fit: Fit, name: str, ax: "Axes | None" = None) -> "Axes":
    """Plot one coefficient's posterior: a spike at zero, and a curve for the other subsets.

    As in BAS, the spike's height is the weight of the subsets without the term, and the curve's
    peak that of the others. `name` is a label of `Fit.coefficients`.

    Parameters
    ----------
    fit
        A `Fit` of a formula.
    name
        The coefficient.
    ax
        The matplotlib axes to draw on; by default new ones.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> fit = pb.fit("target ~ age + bmi + bp", patients, random_seed=1, progressbar=False)
    >>> ax = pb.plot_coefficient(fit, "age")
    """
    from scipy.stats import gaussian_kde

    require(fit, Fit)
    draws, weights = fit._terms.draws
    if name not in draws:
        raise PacBayesError(f"There is no coefficient {name!r}. There are {listing(draws, 12)}.")
    values = draws[name].to_numpy()
    present = (values != 0) & (weights > 0)
    if not present.any() and name not in fit.inclusion:
        raise PacBayesError(
            f"No draw has {name!r}: its term is ruled out, or the summary names it as left out."
        )
    chance = float(fit.inclusion.get(name, weights[present].sum()))
    ax = given_or_new(ax)
    if len(np.unique(values[present])) >= _FEWEST_DRAWS:
        low, high = weighted_quantiles(values[present, None], weights[present], _SHOWN)[:, 0]
        grid = np.linspace(low - _MARGIN * (high - low), high + _MARGIN * (high - low), _POINTS)
        shown = present & (values >= grid[0]) & (values <= grid[-1])
        curve = gaussian_kde(values[shown], weights=weights[shown])(grid)
        ax.fill_between(grid, chance * curve / curve.max(), alpha=0.6, label=f"in: {chance:.2f}")
    if name != "Intercept":
        ax.vlines(0, 0, 1 - chance, "C1", linewidth=4, label=f"out: {1 - chance:.2f}")
    ax.locator_params("x", nbins=STEPS)
    ax.set_xlabel(name, parse_math=False)
    ax.set(ylabel=f"{_share(fit)}, as height", ylim=(0, 1.02))
    legend_above(ax)
    return ax


def plot_model_size(fit: Fit, ax: "Axes | None" = None) -> "Axes":
    """Plot the prior beside the posterior of the number of terms.

    Parameters
    ----------
    fit
        A `Fit` of a formula.
    ax
        The matplotlib axes to draw on; by default new ones.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> fit = pb.fit("target ~ age + bmi + bp", patients, random_seed=1, progressbar=False)
    >>> ax = pb.plot_model_size(fit)
    """
    require(fit, Fit)
    table = fit.model_size
    means = table.index.to_numpy() @ table
    ax = given_or_new(ax)
    ax.bar(table.index, table["posterior"], label=f"posterior (mean {means['posterior']:.1f})")
    ax.plot(
        table["prior"], "o-", color="C1", markersize=3, label=f"prior (mean {means['prior']:.1f})"
    )
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    ax.set(xlabel="number of terms", ylabel=_share(fit))
    legend_above(ax)
    return ax
