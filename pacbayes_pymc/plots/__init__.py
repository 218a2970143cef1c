"""Pictures of results. Each function takes a matplotlib `ax`, and returns it."""

from pacbayes_pymc.plots.checks import plot_calibration, plot_residuals
from pacbayes_pymc.plots.designs import plot_design, plot_points
from pacbayes_pymc.plots.fits import (
    plot_bound,
    plot_coefficients,
    plot_comparison,
    plot_components,
    plot_inclusion,
    plot_models,
    plot_prior,
    plot_weights,
)
from pacbayes_pymc.plots.streams import plot_stream

__all__ = [
    "plot_bound",
    "plot_calibration",
    "plot_coefficients",
    "plot_comparison",
    "plot_components",
    "plot_design",
    "plot_inclusion",
    "plot_models",
    "plot_points",
    "plot_prior",
    "plot_residuals",
    "plot_stream",
    "plot_weights",
]
