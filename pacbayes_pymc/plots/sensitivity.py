"""A picture of the classes' evidence as priors widen."""

import numpy as np
import pandas as pd

from pacbayes_pymc.errors import PacBayesError, check_choice
from pacbayes_pymc.plots.axes import Axes, given_or_new, legend_beside

_LABELS = {"ln_bayes_factor": "ln Bayes factor", "weight": "probability", "log_normalizer": "ln Z"}
# With the ten colours, these tell forty classes apart.
_MARKERS = "osD^"


def plot_sensitivity(
    table: pd.DataFrame, ax: "Axes | None" = None, *, column: str | None = None
) -> "Axes":
    """Plot a line for each class along the factor by which priors were widened.

    Parameters
    ----------
    table
        What `Fit.sensitivity` returned.
    ax
        The matplotlib axes to draw on; by default new ones.
    column
        ``"ln_bayes_factor"``, with bars of two Monte Carlo errors; ``"weight"``; or
        ``"log_normalizer"``. By default the first, and for a single class the last.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> classes = {"age": "target ~ age", "none": "target ~ 1"}
    >>> fit = pb.bma(classes, patients, random_seed=1, progressbar=False)
    >>> ax = pb.plot_sensitivity(fit.sensitivity("beta"))
    """
    rows = table.reset_index() if isinstance(table, pd.DataFrame) else pd.DataFrame()
    if not {"scale", "class", "error", *_LABELS} <= set(rows):
        raise PacBayesError("This plot is for the table that fit.sensitivity(var_names) returns.")
    if column is None:
        column = "ln_bayes_factor" if rows["class"].nunique() > 1 else "log_normalizer"
    label = _LABELS[check_choice("column", column, _LABELS)]
    ax = given_or_new(ax)
    names = {}
    for place, (name, own) in enumerate(rows.groupby("class", sort=False)):
        own = own.sort_values("scale")
        errors = 2 * own["error"].fillna(0) if column == "ln_bayes_factor" else None
        marker = _MARKERS[place // 10 % len(_MARKERS)]
        names[ax.errorbar(own["scale"], own[column], errors, marker=marker)[0]] = str(name)
    scales = np.unique(rows["scale"])
    ax.set(xscale="log", xlabel="factor on the prior's spread", ylabel=label)
    ax.set_xticks(scales, [f"{scale:.3g}" for scale in scales])
    ax.set_xticks([], minor=True)
    ax.axvline(1, color="0.3", linestyle=":")
    if column == "weight":
        ax.set_ylim(-0.02, 1.02)
    legend_beside(ax, names)
    return ax
