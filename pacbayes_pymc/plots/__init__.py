"""Pictures of results. Each function takes a matplotlib `ax`, and returns it."""

from pacbayes_pymc.plots.checks import plot_calibration, plot_residuals
from pacbayes_pymc.plots.designs import plot_design, plot_points
from pacbayes_pymc.plots.fits import (
    plot_bound,
    plot_comparison,
    plot_components,
    plot_prior,
    plot_weights,
)
from pacbayes_pymc.plots.streams import plot_stream
from pacbayes_pymc.plots.terms import (
    plot_coefficient,
    plot_coefficients,
    plot_inclusion,
    plot_model_size,
    plot_models,
)

__all__ = [
    "plot_bound",
    "plot_calibration",
    "plot_coefficient",
    "plot_coefficients",
    "plot_comparison",
    "plot_components",
    "plot_design",
    "plot_inclusion",
    "plot_model_size",
    "plot_models",
    "plot_points",
    "plot_prior",
    "plot_residuals",
    "plot_stream",
    "plot_weights",
]
