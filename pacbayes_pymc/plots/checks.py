"""Pictures of how the rows bear out a fit."""

from typing import Any

import numpy as np
import scipy

from pacbayes_pymc.averaging.ensemble import any_of
from pacbayes_pymc.diagnostics.calibration import Predictions
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.plots.axes import Axes, given_or_new, legend_above, require
from pacbayes_pymc.results.result import Fit

_PROBS = np.linspace(0.02, 0.98, 49)
# The band that chance allows, in standard errors.
_BAND = 2
# Up to so many rows are named, if they lie so many spreads out.
_LABEL_ROOM = np.array([0.08, 0.04])  # of the width and the height
_NAMED = 5
_FAR = 3


def _predictions(fit: Fit) -> Predictions:
    for own in fit._average.ensemble.classes.values():
        own.predictor.require_numbers("This plot", "Use ArviZ's plots on fit.traces.")
    return fit._diagnosis.predictions


def _probability_name(labels: tuple[Any, ...]) -> str:
    label = "the likeliest label" if len(labels) > 2 else repr(labels[1]).replace("$", r"\$")
    return f"predicted probability of {label}"


def plot_calibration(fit: Fit, ax: "Axes | None" = None) -> "Axes":
    """Plot how often the likelihood's intervals hold the response, or a label comes true.

    Chance keeps a right model within the band, or within the bars.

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
    >>> ax = pb.plot_calibration(fit)
    """
    require(fit, Fit)
    ensemble = fit._average.ensemble
    if ensemble.outcome.labels is not None:
        bins = _predictions(fit).bins
        stated = np.array([own.mean() for own, _ in bins])
        errors = _BAND * np.sqrt(stated * (1 - stated) / [len(own) for own, _ in bins])
        ax = given_or_new(ax)
        ax.errorbar(
            stated, [hits.mean() for _, hits in bins], errors, fmt="o", label="rows, in bins"
        )
        ax.set(xlabel=_probability_name(ensemble.outcome.labels), ylabel="observed frequency")
    elif (calibration := fit._diagnosis.calibration) is not None:
        ax = given_or_new(ax)
        chance = scipy.stats.binom(calibration.units, _PROBS)
        band = np.divide(chance.interval(1 - 2 * scipy.stats.norm.sf(_BAND)), calibration.units)
        ax.fill_between(_PROBS, *band, color="0.88", label="chance")
        # A whole number on an interval's end counts by the share of its mass that lies within.
        width = np.maximum(calibration.up_to - calibration.below, np.finfo(float).eps)
        ends = np.array([1 - _PROBS, 1 + _PROBS]) / 2
        reached = np.clip((ends[..., None] - calibration.below) / width, 0, 1).mean(axis=2)
        ax.plot(_PROBS, reached[1] - reached[0], label="the likelihood's intervals")
        ax.set(xlabel="probability of the interval", ylabel="share of responses within")
    else:
        raise PacBayesError(
            "This plot needs labels, or a likelihood for one uncensored number in each row. A fit "
            "that has learned from a loss has none. Try pb.plot_residuals."
        )
    ax.plot([0, 1], [0, 1], color="0.3", linestyle=":", label="ideal")
    ax.set(xlim=(0, 1), ylim=(-0.02, 1.02))
    legend_above(ax)
    return ax


def plot_residuals(fit: Fit, ax: "Axes | None" = None) -> "Axes":
    """Plot each row's residual against its prediction, and name the rows that lie far out.

    Under a likelihood the residuals are in its own standard deviations. Those of two labels are
    averaged in bins.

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
    >>> ax = pb.plot_residuals(fit)
    """
    require(fit, Fit)
    ensemble = fit._average.ensemble
    found = _predictions(fit)
    predicted = found.left_out
    ax = given_or_new(ax)
    ax.axhline(0, color="0.3", linestyle=":")
    if ensemble.outcome.labels is not None:
        bins = found.bins
        errors = [_BAND * np.sqrt((own * (1 - own)).sum()) / len(own) for own, _ in bins]
        gaps = [hits.mean() - own.mean() for own, hits in bins]
        ax.errorbar([own.mean() for own, _ in bins], gaps, errors, fmt="o")
        ax.set(xlabel=_probability_name(ensemble.outcome.labels), ylabel="mean residual of the bin")
        return ax
    calibration = fit._diagnosis.calibration
    residuals = found.y - predicted if calibration is None else calibration.residuals
    ax.plot(predicted, residuals, "o", markersize=3.5, alpha=0.6)
    unit = 1.0
    if calibration is None:
        unit = scipy.stats.median_abs_deviation(residuals, scale="normal")
    else:
        ax.axhspan(-_BAND, _BAND, color="0.92", zorder=0)
    index = any_of(ensemble.table if ensemble.split.timeline else ensemble.rows).index[
        found.positions
    ]
    named: list[Any] = []
    room = _LABEL_ROOM * np.array([np.ptp(predicted), np.ptp(residuals)])
    for row in np.argsort(-np.abs(residuals))[:_NAMED]:
        place = predicted[row], residuals[row]
        is_free = all((np.abs(np.subtract(place, other)) > room).any() for other in named)
        if abs(residuals[row]) > _FAR * unit and is_free:
            named.append(place)
            ax.annotate(
                str(index[row]), place, (4, 0), textcoords="offset points", parse_math=False
            )
    name = "residual" if calibration is None else "residual, in standard deviations"
    ax.set(
        xlabel="forecast" if ensemble.split.timeline else "prediction without the row", ylabel=name
    )
    return ax
