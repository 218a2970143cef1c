"""Pictures of a `Fit`, and of a comparison of fits."""

import math

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.ensemble import SavedEnsemble
from pacbayes_pymc.averaging.excerpts import equally_weighted
from pacbayes_pymc.data.outliers import robust_spread
from pacbayes_pymc.errors import PacBayesError, check_count, listing
from pacbayes_pymc.plots.axes import (
    NO_CERTIFICATE,
    STEPS,
    Axes,
    counted_title,
    given_or_new,
    legend_above,
    legend_beside,
    named_rows,
    require,
)
from pacbayes_pymc.results.export import scalars
from pacbayes_pymc.results.result import Fit

# A learned prior's histogram: its draws, and its bins' edges.
_PRIOR_DRAWS = 20_000
_EDGES = 80
# Keeps the bins apart for a parameter that does not vary.
_LEAST_RANGE = 1e-12


def plot_weights(fit: Fit, ax: "Axes | None" = None) -> "Axes":
    """Plot each class's weight, with two Monte Carlo errors and its prior weight.

    Parameters
    ----------
    fit
        A `Fit`.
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
    >>> ax = pb.plot_weights(fit)
    """
    require(fit, Fit)
    weights = fit.weights
    average = fit._average
    ax, places = named_rows(ax, weights.index)
    by_evidence = average.weighting.follows_evidence
    errors = 2 * np.nan_to_num(average.weighting.errors(average))
    ax.barh(places, weights, 0.6, xerr=errors, label="posterior" if by_evidence else fit.weighting)
    for place, weight in zip(places, weights, strict=True):
        ax.text(1.02, place, f"{weight:.3f}", verticalalignment="center")
    if by_evidence:
        ax.vlines(average.ensemble.prior_weights, places - 0.4, places + 0.4, "C1", label="prior")
    ax.set_xticks(np.linspace(0, 1, STEPS))  # the room beyond is for the numbers
    ax.set(xlim=(0, 1.2), xlabel="weight", title="Class weights")
    legend_beside(ax)
    return ax


def plot_bound(fit: Fit, ax: "Axes | None" = None) -> "Axes":
    """Plot the empirical risk, the bound and (on the right axis) the KL along the learning rate.

    A bound below the line for guessing is informative.

    Parameters
    ----------
    fit
        A `Fit`.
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
    >>> ax = pb.plot_bound(fit)
    """
    require(fit, Fit)
    path = fit.path
    rates = path["learning_rate"]
    ax = given_or_new(ax)
    if fit.certificate is None:
        ax.plot(rates, path["objective"], "o-", color="C0", markersize=3, label=NO_CERTIFICATE)
    else:
        ax.plot(rates, path["risk_bound"], "o-", color="C0", markersize=3, label="bound")
        if fit.certificate.baseline is not None:
            ax.axhline(fit.certificate.baseline, color="C3", linewidth=1, label="guessing")
    ax.plot(rates, path["empirical_risk"], "o-", color="C1", markersize=3, label="empirical risk")
    ax.axvline(fit.learning_rate, color="0.3", linestyle=":", label=f"rate {fit.learning_rate:.3g}")
    # Rates are tried in powers of two. In base ten, the labels between the powers would collide.
    ax.set_xscale("log", base=2)
    ax.locator_params("x", numticks=STEPS + 1)
    ax.xaxis.set_major_formatter("{x:.3g}")
    ax.tick_params("x", which="minor", labelbottom=False)
    ax.set(xlabel="learning rate", ylabel="risk", ylim=(0, None))
    if fit._average.ensemble.split.timeline:  # a forward bound has no KL
        legend_above(ax)
        return ax
    right = ax.twinx()
    right.plot(rates, path["kl"], "--", color="C2", label="KL")
    right.set(ylabel="KL (nats)", ylim=(0, None))
    legend_above(ax, right)
    return ax


def plot_comparison(comparison: pd.DataFrame, ax: "Axes | None" = None) -> "Axes":
    """Plot each method's error from `compare`, with two standard errors of its excess.

    Parameters
    ----------
    comparison
        The table that `compare` returned.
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
    >>> table = pb.compare("target ~ bmi", patients, methods=["bma", "bic"], progressbar=False)
    >>> ax = pb.plot_comparison(table)
    """
    require(comparison, pd.DataFrame)
    if not {"error", "excess_se"} <= set(comparison):
        raise PacBayesError("This plot needs the table that pb.compare returns.")
    table = comparison.sort_values("error", kind="stable")
    label = "held-out squared error"
    others = table.drop(index="constant", errors="ignore")
    reach = (others["error"] + 2 * others["excess_se"]).max()
    # Far behind all others, the constant would squeeze their differences into a line.
    if table["error"].get("constant", 0.0) > 2 * reach - others["error"].min():
        label += f" (a constant has {table['error']['constant']:.4g})"
        table = others
    ax, places = named_rows(ax, table.index)
    ax.errorbar(table["error"], places, xerr=2 * table["excess_se"], fmt="o")
    ax.axvline(table["error"].min(), color="0.3", linestyle=":")
    ax.set(xlabel=label, title="Bars: ± 2 paired standard errors from the best")
    return ax


def plot_components(fit: Fit, ax: "Axes | None" = None, *, most: int = 15) -> "Axes":
    """Plot the weights of the `most` fitting components of a learned prior, before and after.

    Parameters
    ----------
    fit
        A `Fit` that was given a `prior`.
    ax
        The matplotlib axes to draw on; by default new ones.
    most
        The most components to show.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> tasks = [patients[:150], patients[150:300]]
    >>> prior = pb.learn_prior("target ~ bmi", tasks, random_seed=1, progressbar=False)
    >>> fit = pb.fit("target ~ bmi", patients[300:315], prior=prior, progressbar=False)
    >>> ax = pb.plot_components(fit)
    """
    require(fit, Fit)
    weights = fit.component_weights.iloc[: check_count("most", most)]
    components = fit._average.components
    assert components is not None
    ax, places = named_rows(ax, weights.index)
    ax.barh(places, weights, 0.6, label="posterior")
    ax.vlines(components["prior"][: len(weights)], places - 0.4, places + 0.4, "C1", label="prior")
    ax.set(xlabel="weight", title=counted_title("Components", len(weights), len(components)))
    legend_beside(ax)
    return ax


def _histogram(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the density of all draws. The bins widen in the tails, to spare the middle."""
    draws = draws[np.isfinite(draws)]
    centre, spread = np.median(draws), robust_spread(draws) + _LEAST_RANGE
    reach = np.arcsinh((np.array([draws.min(), draws.max()]) - centre) / spread)
    steps = np.linspace(
        reach[0] - 0.01, reach[1] + 0.01, min(_EDGES, math.isqrt(len(draws)) // 2 + 2)
    )
    return np.histogram(draws, centre + spread * np.sinh(steps), density=True)


def plot_prior(fit: Fit, parameter: str | None = None, ax: "Axes | None" = None) -> "Axes":
    """Plot one parameter's posterior over its learned prior, in the heaviest class.

    `parameter` is named as in ``az.summary``, such as ``"slope[age]"``; by default the first.

    Parameters
    ----------
    fit
        A `Fit` that was given a `prior`.
    parameter
        The parameter to show.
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
    >>> tasks = [patients[:150], patients[150:300]]
    >>> prior = pb.learn_prior("target ~ bmi", tasks, random_seed=1, progressbar=False)
    >>> fit = pb.fit("target ~ bmi", patients[300:315], prior=prior, progressbar=False)
    >>> ax = pb.plot_prior(fit, "bmi")
    """
    require(fit, Fit)
    name = fit.weights.idxmax()
    average = fit._average
    own = None if isinstance(average.ensemble, SavedEnsemble) else average.ensemble.classes[name]
    if own is None or own.prior is None or not own.prior.summaries:
        raise PacBayesError("This plot needs a fit with `prior=`, and its classes.")
    after = scalars(own, equally_weighted(average.posteriors[name].draws))
    rng = fit._seed.rng("prior")
    before = scalars(own, own.history.learned_draws(own.prior, _PRIOR_DRAWS, rng))
    parameter = parameter or next(iter(after))
    if f"beta[{parameter}]" in after:
        parameter = f"beta[{parameter}]"
    if parameter not in after:
        raise PacBayesError(f"There is no parameter {parameter!r}. There are {listing(after)}.")
    ax = given_or_new(ax)
    prior, posterior = (_histogram(own[parameter]) for own in (before, after))
    ax.stairs(*prior, fill=True, color="C1", alpha=0.5, label="learned prior")
    ax.stairs(*posterior, linewidth=2, color="C0", label="posterior")
    ax.locator_params("x", nbins=STEPS)
    ax.set_xlabel(parameter, parse_math=False)
    ax.set_ylabel("density")
    ax.legend(frameon=False)
    return ax
