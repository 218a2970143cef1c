"""Pictures of how the rows bear out a fit."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy

from pacbayes_pymc.averaging.ensemble import any_of
from pacbayes_pymc.averaging.points import point
from pacbayes_pymc.averaging.reading import table_for
from pacbayes_pymc.certificates.holdout import group_codes
from pacbayes_pymc.diagnostics.calibration import Calibration, Predictions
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
# So many held-out numbers are simulated, to show a coverage within a point.
_SIMULATED_ROWS = 2000
# Probabilities are shown in up to so many bins, each with about so many of the rarer label or more.
_BINS = 10
_EVENTS_PER_BIN = 8
# Below this rate of a label, the axes follow the square root, and have some of these ticks.
_RARE = 0.2
_TICKS = np.array([0, 0.001, 0.01, 0.03, 0.1, 0.2, 0.3, 0.5, 0.75, 1])
_LOWEST_TICK = 0.01  # of the axis; a lower one's label would touch that of 0


class _Shown(NamedTuple):
    """Rows with their predictions, and with the distribution of one number if there is one."""

    predictions: Predictions
    calibration: Calibration | None
    labels: pd.Index


def _arguments(fit: Fit, data: Any, ax: "Axes | None") -> tuple[Any, "Axes | None"]:
    """Axes may stand in the place of the rows."""
    import matplotlib.axes

    require(fit, Fit)
    return (None, data) if ax is None and isinstance(data, matplotlib.axes.Axes) else (data, ax)


def _shown(fit: Fit, data: Any) -> _Shown:
    ensemble, diagnosis = fit._average.ensemble, fit._diagnosis
    for own in ensemble.classes.values():
        own.predictor.require_numbers("This plot", "Use ArviZ's plots on fit.traces.")
    if data is not None:
        return _held_out(fit, data)
    index = any_of(ensemble.table if ensemble.split.timeline else ensemble.rows).index
    found = diagnosis.predictions
    return _Shown(found, diagnosis.calibration, index[found.positions])


def _held_out(fit: Fit, data: Any) -> _Shown:
    average, ensemble = fit._average, fit._average.ensemble
    data, new_groups = ensemble.usable(data, True)[0], ensemble.split.grouped
    rows = ensemble.read(data, True, new_groups)
    size, is_number = len(any_of(rows)), ensemble.outcome.labels is None
    if is_number and size > _SIMULATED_ROWS:
        some = np.random.default_rng(0).choice(size, _SIMULATED_ROWS, replace=False)
        return _held_out(fit, table_for(next(iter(rows)), data).selected(np.sort(some), size))
    codes, y, positions = group_codes(ensemble, data, rows), any_of(rows).y, np.arange(size)
    units = size if codes is None else int(codes.max()) + 1
    mean = point(average, rows, fit._certification.unsized, "mean")
    calibration = None
    if is_number and all(x.predictor.censoring_inputs() is None for x in ensemble.classes.values()):
        (simulated,) = fit.sample_predictive(data, new_groups=new_groups)["predictions"].values()
        draws = simulated.to_numpy().reshape(-1, size)
        spread = np.where(np.ptp(draws, axis=0), draws.std(axis=0), len(draws) ** -0.5)
        chances = (draws < y).mean(axis=0), (draws <= y).mean(axis=0)
        calibration = Calibration(positions, y, mean, spread, *chances, units, np.inf)
    return _Shown(Predictions(positions, y, mean, mean, units), calibration, any_of(rows).index)


def _plot_frequencies(found: Predictions, labels: tuple, ax: "Axes", as_residuals: bool) -> None:
    """Plot how often a label comes true in bins of its probability, with exact binomial bars."""
    stated, hits = map(np.concatenate, zip(*found.bins, strict=True))
    shown = int(len(labels) > 2 or hits.mean() <= 1 - _RARE)
    if not shown:  # the first label is the rare one
        stated, hits = 1 - stated, 1 - hits
    which = _bins(stated)
    sizes, counts = np.bincount(which), np.bincount(which, hits)
    means, rates = np.bincount(which, stated) / sizes, counts / sizes
    tail = scipy.stats.norm.sf(_BAND)
    lower = np.nan_to_num(scipy.stats.beta.ppf(tail, counts, sizes - counts + 1), nan=0)
    upper = np.nan_to_num(scipy.stats.beta.isf(tail, counts + 1, sizes - counts), nan=1)
    heights = rates - means if as_residuals else rates
    bars = rates - lower, upper - rates
    ax.errorbar(means, heights, bars, fmt="o", label="rows, in bins", clip_on=False)
    name = "the likeliest label" if len(labels) > 2 else repr(labels[shown]).replace("$", r"\$")
    ax.set(xlabel=f"predicted probability of {name}")
    ax.set(ylabel="mean residual of the bin" if as_residuals else "observed frequency")
    is_rare = len(labels) == 2 and hits.mean() < _RARE
    top = min(1.0, 1.1 * max(means.max(), upper.max())) if is_rare else 1.0
    if not as_residuals:
        ax.plot([0, top], [0, top], color="0.3", linestyle=":", label="ideal")
    ticks = _TICKS[(_TICKS == 0) | (top * _LOWEST_TICK <= _TICKS)]
    for axis in "x" if as_residuals else "xy":
        if is_rare:
            getattr(ax, f"set_{axis}scale")("function", functions=(_signed_root, _signed_square))
            getattr(ax, f"set_{axis}ticks")(ticks, [f"{100 * own:g}%" for own in ticks])
        if is_rare or not as_residuals:
            ax.set(**{f"{axis}lim": (0, top)})


def _signed_root(values: np.ndarray) -> np.ndarray:
    return np.sign(values) * np.sqrt(np.abs(values))


def _signed_square(values: np.ndarray) -> np.ndarray:
    return values * np.abs(values)


def _bins(stated: np.ndarray) -> np.ndarray:
    """Number the rows' bins. Bins of equal size would put all rare events into one."""
    stated = stated.astype(np.float32).astype(float)  # rounding errors are not to part rows
    ordered = np.sort(stated)
    count = int(np.clip(min(ordered.sum(), (1 - ordered).sum()) // _EVENTS_PER_BIN, 2, _BINS))
    reach = np.cumsum(np.sqrt(ordered * (1 - ordered)))
    edges = ordered[np.searchsorted(reach, reach[-1] * np.arange(1, count) / count)]
    return np.unique(np.searchsorted(edges, stated), return_inverse=True)[1]


def plot_calibration(fit: Fit, data: Any = None, ax: "Axes | None" = None) -> "Axes":
    """Plot how often the likelihood's intervals hold the response, or a label comes true.

    Chance keeps a right model within the band, or the ideal within the bars. On held-out rows the
    intervals are those of `Fit.sample_predictive`. A rare label gets square-root axes.

    Parameters
    ----------
    fit
        A `Fit`.
    data
        Held-out rows with their responses. By default the training rows, each left out in turn.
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
    data, ax = _arguments(fit, data, ax)
    labels = fit._average.ensemble.outcome.labels
    if labels is not None:
        found = _shown(fit, data).predictions
        _plot_frequencies(found, labels, ax := given_or_new(ax), as_residuals=False)
        legend_above(ax)
        return ax
    calibration = fit._diagnosis.calibration if data is None else _shown(fit, data).calibration
    if calibration is None:
        raise PacBayesError(
            "This plot needs labels, or a likelihood for one uncensored number in each row. A fit "
            "that has learned from a loss has none, and needs held-out rows. Try pb.plot_residuals."
        )
    ax = given_or_new(ax)
    chance = scipy.stats.binom(calibration.units, _PROBS)
    band = np.divide(chance.interval(1 - 2 * scipy.stats.norm.sf(_BAND)), calibration.units)
    ax.fill_between(_PROBS, *band, color="0.88", label="chance")
    # A whole number on an interval's end counts by the share of its mass that lies within.
    width = np.maximum(calibration.up_to - calibration.below, np.finfo(float).eps)
    ends = np.array([1 - _PROBS, 1 + _PROBS]) / 2
    reached = np.clip((ends[..., None] - calibration.below) / width, 0, 1).mean(axis=2)
    whose = "the likelihood's" if data is None else "the fit's"
    ax.plot(_PROBS, reached[1] - reached[0], label=f"{whose} intervals")
    ax.set(xlabel="probability of the interval", ylabel="share of responses within")
    ax.plot([0, 1], [0, 1], color="0.3", linestyle=":", label="ideal")
    ax.set(xlim=(0, 1), ylim=(-0.02, 1.02))
    legend_above(ax)
    return ax


def plot_residuals(fit: Fit, data: Any = None, ax: "Axes | None" = None) -> "Axes":
    """Plot each row's residual against its prediction, and name the rows that lie far out.

    Under a likelihood the residuals are in its own standard deviations. Those of two labels are
    averaged in bins.

    Parameters
    ----------
    fit
        A `Fit`.
    data
        Held-out rows with their responses. By default the training rows, each left out in turn.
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
    data, ax = _arguments(fit, data, ax)
    ensemble = fit._average.ensemble
    found, calibration, index = _shown(fit, data)
    predicted = found.left_out
    ax = given_or_new(ax)
    ax.axhline(0, color="0.3", linestyle=":")
    if ensemble.outcome.labels is not None:
        _plot_frequencies(found, ensemble.outcome.labels, ax, as_residuals=True)
        return ax
    residuals = found.y - predicted if calibration is None else calibration.residuals
    ax.plot(predicted, residuals, "o", markersize=3.5, alpha=0.6)
    unit = 1.0
    if calibration is None:
        unit = scipy.stats.median_abs_deviation(residuals, scale="normal")
    else:
        ax.axhspan(-_BAND, _BAND, color="0.92", zorder=0)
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
    along = "forecast" if ensemble.split.timeline else "prediction without the row"
    ax.set(xlabel=along if data is None else "prediction", ylabel=name)
    return ax
