"""Pictures of what learns step by step: a design, or an online learner."""

from typing import Any

import numpy as np

from pacbayes_pymc.data import Table
from pacbayes_pymc.design.sequential import SequentialDesign
from pacbayes_pymc.errors import PacBayesError, listing
from pacbayes_pymc.online import OnlineLearner
from pacbayes_pymc.plots.axes import (
    NO_CERTIFICATE,
    STEPS,
    Axes,
    given_or_new,
    legend_above,
    require,
    say_if_empty,
)

# More names than this on one axis would touch, and more grey points would only take time.
_LEVEL_NAMES = 14
_POOL_POINTS = 3000
# A colour bar names about this many batches.
_BATCH_TICKS = 10


def plot_stream(learner: OnlineLearner, ax: "Axes | None" = None) -> "Axes":
    """Plot an online learner's average loss and its bounds over time.

    Parameters
    ----------
    learner
        An online learner.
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
    >>> x, y = patients[["bmi", "bp"]], patients["target"]
    >>> learner = pb.OnlineGradientDescent(loss=pb.losses.ClippedSquared(200))
    >>> learner.learn_many(x, y)
    >>> ax = pb.plot_stream(learner)
    """
    require(learner, OnlineLearner)
    ax = given_or_new(ax)
    for name, values in learner.history.items():
        style = "--" if name.endswith("bound") else "-"
        colour = "C1" if "training" in name else "C0"
        ax.plot(values, style, color=colour, label=name.replace("_", " "))
    ax.set(xlabel="rows seen", ylabel="average loss so far", ylim=(0, None))
    ax.locator_params("x", nbins=STEPS, integer=True)
    say_if_empty(ax, learner.history, "No row has been scored yet.")
    legend_above(ax)
    return ax


def plot_design(design: SequentialDesign, ax: "Axes | None" = None) -> "Axes":
    """Plot each batch's volatility before it was measured, and its objective.

    Parameters
    ----------
    design
        A `SequentialDesign`.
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
    >>> pool = patients.drop(columns="target")
    >>> design = pb.SequentialDesign("target ~ bmi + bp", pool, random_seed=1)
    >>> design.tell(design.ask().assign(target=patients["target"]))
    >>> ax = pb.plot_design(design)
    """
    require(design, SequentialDesign)
    history = design.history
    ax = given_or_new(ax)
    ax.plot(history["volatility"], "o-", label="volatility")
    ax.set(xlabel="batch", ylabel="volatility", ylim=(0, None))
    ax.locator_params("x", integer=True, min_n_ticks=1)
    say_if_empty(ax, history, "The design has not learned from a batch yet.")
    right = ax.twinx()
    right.plot(history["objective"], "s--", color="C1", label=NO_CERTIFICATE)
    right.set(ylabel="objective", ylim=(0, 1.02))
    legend_above(ax, right)
    return ax


def plot_points(
    design: SequentialDesign, x: Any = None, y: Any = None, ax: "Axes | None" = None
) -> "Axes":
    """Plot the measured rows by batch in two columns (by default the first), over the pool.

    Parameters
    ----------
    design
        A `SequentialDesign`.
    x, y
        The columns of the two axes.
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
    >>> pool = patients.drop(columns="target")
    >>> design = pb.SequentialDesign("target ~ bmi + bp", pool, random_seed=1)
    >>> design.tell(design.ask().assign(target=patients["target"]))
    >>> ax = pb.plot_points(design, "bmi", "bp")
    """
    require(design, SequentialDesign)
    state = design._state
    if state.measured is None:
        raise PacBayesError("Nothing has been measured yet.")
    columns = _flat(state.measured.columns)
    others = iter(name for name in columns if name not in (x, y))
    x, y = (next(others) if name is None else name for name in (x, y))
    if x not in columns or y not in columns:
        raise PacBayesError(f"The measured columns are {listing(columns)}.")
    ax = given_or_new(ax)
    rows = design._setup.pool
    pool = _flat(rows.take(np.s_[:: max(1, len(rows) // _POOL_POINTS)]).columns) if rows else {}
    pool = pool if {x, y} <= set(pool) else {}
    places = []
    for axis, name in ((ax.xaxis, x), (ax.yaxis, y)):
        values = np.concatenate([columns[name], pool[name]]) if pool else columns[name]
        places.append(_placed(axis, values, state.levels.get(name)))
        axis.set_label_text(str(name), parse_math=False)
    batches = state.batches
    told = len(batches)
    if pool:
        ax.scatter(places[0][told:], places[1][told:], s=6, color="0.8")
    points = ax.scatter(places[0][:told], places[1][:told], c=batches, edgecolor="k", linewidth=0.5)
    ticks = np.unique(batches)[:: 1 + batches.max() // _BATCH_TICKS]
    ax.figure.colorbar(points, ax=ax, label="batch", ticks=ticks)
    if x in state.levels or columns[x].dtype.kind not in "biuf":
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
