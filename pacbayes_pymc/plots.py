"""Pictures of results. Each function takes a matplotlib `ax`, and returns it."""

from typing import TYPE_CHECKING, Any

import numpy as np

from pacbayes_pymc.averaging.result import Fit
from pacbayes_pymc.errors import PacBayesError

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _axes(ax: "Axes | None", height: float = 4.0) -> "Axes":
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt  # slow to import, and most runs draw nothing

    return plt.subplots(figsize=(6.8, height), layout="constrained")[1]


def _require(value: Any, kind: type) -> None:
    if not isinstance(value, kind):
        raise PacBayesError(f"This plot needs a {kind.__name__}, not a {type(value).__name__}.")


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
    bars = ax.barh(places, weights, 0.6, xerr=errors, label="posterior")
    ax.bar_label(bars, fmt="%.3f", padding=4)
    ax.vlines(average.family.prior_weights, places - 0.4, places + 0.4, "C1", label="prior")
    ax.set(xlim=(0, 1.12), xlabel="weight", title="Class weights")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def plot_bound(fit: Fit, ax: "Axes | None" = None) -> "Axes":
    """Plot the empirical risk, the bound and (on the right axis) the KL along the learning rate."""
    _require(fit, Fit)
    path, ax = fit.path, _axes(ax)
    rates, certified = path["learning_rate"], fit.certificate is not None
    label = "bound" if certified else "objective (no certificate)"
    ax.plot(rates, path["risk_bound"], "o-", color="C0", markersize=3, label=label)
    ax.plot(rates, path["empirical_risk"], "o-", color="C1", markersize=3, label="empirical risk")
    ax.axvline(fit.learning_rate, color="0.3", linestyle=":", label=f"rate {fit.learning_rate:.3g}")
    ax.set(xscale="log", xlabel="learning rate", ylabel="risk", ylim=(0, None))
    right = ax.twinx()
    right.plot(rates, path["kl"], "--", color="C2", label="KL")
    right.set(ylabel="KL (nats)", ylim=(0, None))
    handles = ax.get_legend_handles_labels()[0] + right.get_legend_handles_labels()[0]
    ax.legend(handles=handles, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False)
    return ax
