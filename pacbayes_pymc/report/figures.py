"""A report's plots, as images inside its page."""

import base64
import io
import warnings
from collections.abc import Callable
from html import escape
from typing import Any

from pacbayes_pymc.certificates.certificate import Certificate, rounded
from pacbayes_pymc.plots.axes import Axes, named_rows

# In inches, without the labels: narrow enough for a phone. A list grows by each of its names.
_WIDTH = 2.9
_HEIGHT = 2.4
_NAME_HEIGHT = 0.26
# The browser sets the text, so it can show any script. The salt makes equal plots equal files.
_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "", "text.usetex": False}
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])


def figure(draw: Callable[[Axes], Any], caption: str) -> str:
    """Draw on a figure that pyplot never sees, and return it with its caption."""
    import matplotlib as mpl  # slow to import, and most runs draw nothing
    from matplotlib.figure import Figure

    image = io.BytesIO()
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        canvas = Figure((_WIDTH, _HEIGHT))
        draw(ax := canvas.add_axes((0, 0, 1, 1)))
        if ax.yaxis_inverted():
            canvas.set_figheight(_NAME_HEIGHT * max(len(ax.get_yticks()), 3))
        if (legend := ax.get_legend()) and ax.yaxis_inverted():  # beside it, there is no room
            legend.set_loc("upper left")
            legend.set_bbox_to_anchor((0, -0.5 / canvas.get_figheight()))
        canvas.savefig(image, format="svg", bbox_inches="tight", metadata=_NO_METADATA)
    source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
    caption = escape(caption)
    return (
        f'<figure><img src="{source}" alt="{caption}"><figcaption>{caption}</figcaption></figure>'
    )


def bars_of(certificate: Certificate, ax: Axes) -> None:
    """Show the bound beside the loss that was measured, and that of guessing."""
    losses = {"measured": certificate.empirical_risk, "certified": certificate.risk_bound}
    if certificate.baseline is not None:
        losses["guessing"] = certificate.baseline
    ax, places = named_rows(ax, list(losses))
    bars = ax.barh(places, list(losses.values()), 0.6, color=["C1", "C0", "0.6"])
    ax.bar_label(bars, list(map(rounded, losses.values())), padding=3)
    ax.set(xlabel="loss, on a scale from 0 to 1", xlim=(0, 1.25 * max(losses.values())))
