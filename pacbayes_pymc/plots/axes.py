"""What all plots share: figures, named axes and legends."""

from collections.abc import Mapping, Sized
from typing import TYPE_CHECKING, Any

import numpy as np

from pacbayes_pymc.errors import PacBayesError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
else:
    Axes = Any  # for the annotations of all plots

NO_CERTIFICATE = "objective (no certificate)"
# In inches: a figure's width, and the least of it that long names must leave to the plot.
_WIDTH = 6.8
_WIDTH_BESIDE_NAMES = 5.0
# Up to this many steps on the horizontal axis, numbers of seven characters do not touch.
STEPS = 6
# In inches: the height around a list of names, and of each name. A figure has room for at least 4.
_MARGINS = 1.5
_NAME_HEIGHT = 0.27
_FEWEST_NAMES = 4
# Where to turn, by the name of the type that a plot was wrongly given.
_PLOTS_OF = {
    "MixturePrior": " Pass a fit that was made with `prior=`, or read prior.summary().",
    "SequentialDesign": " Pass design.fit, or use pb.plot_design or pb.plot_points.",
    "Certificate": " Pass the fit itself.",
}


def given_or_new(ax: "Axes | None", height: float = 4.0) -> "Axes":
    """Return the user's axes, or those of a new figure."""
    import matplotlib.pyplot as plt  # slow to import, and most runs draw nothing

    if ax is None:
        return plt.subplots(figsize=(_WIDTH, height), layout="constrained")[1]
    if not isinstance(ax, plt.Axes):
        raise PacBayesError(
            f"ax must be one matplotlib Axes, or None, but is of type {type(ax).__name__}. Only "
            "pb.plot_calibration and pb.plot_residuals take held-out rows, as `data`."
        )
    return ax


def say_if_empty(ax: "Axes", rows: Sized, reason: str) -> None:
    """Write across a plot why it has nothing to show."""
    if not len(rows):
        ax.text(0.5, 0.5, reason, transform=ax.transAxes, horizontalalignment="center")


def require(value: Any, kind: type) -> None:
    """Refuse anything but what the plot is for."""
    if not isinstance(value, kind):
        given = type(value).__name__
        raise PacBayesError(
            f"This plot is for the type {kind.__name__}, not {given}.{_PLOTS_OF.get(given, '')}"
        )


def named_rows(ax: "Axes | None", names: Any) -> tuple["Axes", np.ndarray]:
    """Label the vertical axis from the top down. A new figure grows to fit the names."""
    named = given_or_new(ax, height=_MARGINS + _NAME_HEIGHT * max(len(names), _FEWEST_NAMES))
    places = np.arange(len(names))
    # A dollar sign in a name is no formula.
    named.set_yticks(places, [str(name) for name in names], parse_math=False)
    named.set_ylim(len(names) - 0.4, -0.6)
    named.locator_params("x", nbins=STEPS)
    if ax is None:
        figure: Any = named.figure
        widths = [label.get_window_extent().width for label in named.get_yticklabels()]
        figure.set_figwidth(max(_WIDTH, _WIDTH_BESIDE_NAMES + max(widths, default=0) / figure.dpi))
    return named, places


def counted_title(text: str, shown: int, total: int) -> str:
    """Say in a title if not all are shown."""
    return text if shown == total else f"{text} ({shown} of {total})"


def legend_above(ax: "Axes", *others: "Axes") -> None:
    """Put the legend in one line over the plot, with what is drawn on `others` too."""
    handles = [handle for own in (ax, *others) for handle in own.get_legend_handles_labels()[0]]
    ax.legend(
        handles=handles,
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=len(handles),
        frameon=False,
    )


def legend_beside(ax: "Axes", names: Mapping[Any, str] | None = None) -> None:
    """Put the legend to the right of the plot. Users' `names` for its handles stay plain text."""
    # A name may start with an underscore, which would hide it, and a dollar sign is no formula.
    entries = () if names is None else (list(names), [""] * len(names))
    legend = ax.legend(*entries, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    for text, name in zip(legend.get_texts(), (names or {}).values(), strict=False):
        text.set(text=name, parse_math=False)
