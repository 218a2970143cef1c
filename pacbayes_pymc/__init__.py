"""PAC-Bayes model averaging for PyMC.

The names below, with the modules `losses` and `bounds`, are the whole public interface.
"""

from typing import TYPE_CHECKING, Any

from pacbayes_pymc import bounds, losses
from pacbayes_pymc._version import __version__ as __version__
from pacbayes_pymc.certificates.certificate import Certificate
from pacbayes_pymc.classes import Estimator, ModelClass, Subsets
from pacbayes_pymc.classes.pymc.tempering import LossPotential, TemperedLikelihood, temper
from pacbayes_pymc.comparison import compare
from pacbayes_pymc.design import SequentialDesign, sbs
from pacbayes_pymc.errors import PacBayesError, PacBayesWarning
from pacbayes_pymc.fitting.entry import bma, fit, rbm
from pacbayes_pymc.fitting.joint_model import joint_model
from pacbayes_pymc.fitting.sampled import certify, from_traces
from pacbayes_pymc.history import MixturePrior, learn_prior
from pacbayes_pymc.online import OnlineDisintegrated, OnlineGibbs, OnlineGradientDescent, to_river
from pacbayes_pymc.plots.checks import plot_calibration, plot_residuals
from pacbayes_pymc.plots.curves import plot_curve
from pacbayes_pymc.plots.fits import (
    plot_bound,
    plot_comparison,
    plot_components,
    plot_prior,
    plot_weights,
)
from pacbayes_pymc.plots.forecasts import plot_forecast
from pacbayes_pymc.plots.forest import plot_forest
from pacbayes_pymc.plots.sensitivity import plot_sensitivity
from pacbayes_pymc.plots.sequences import plot_design, plot_points, plot_stream
from pacbayes_pymc.plots.terms import (
    plot_coefficient,
    plot_coefficients,
    plot_inclusion,
    plot_model_size,
    plot_models,
)
from pacbayes_pymc.results.estimates.estimate import Estimate
from pacbayes_pymc.results.loading import load
from pacbayes_pymc.results.result import Fit

if TYPE_CHECKING:
    from pacbayes_pymc.scikit import PACBayesClassifier, PACBayesRegressor


__all__ = [
    "Certificate",
    "Estimate",
    "Estimator",
    "Fit",
    "LossPotential",
    "MixturePrior",
    "ModelClass",
    "OnlineDisintegrated",
    "OnlineGibbs",
    "OnlineGradientDescent",
    "PACBayesClassifier",
    "PACBayesRegressor",
    "PacBayesError",
    "PacBayesWarning",
    "SequentialDesign",
    "Subsets",
    "TemperedLikelihood",
    "bma",
    "bounds",
    "certify",
    "compare",
    "fit",
    "from_traces",
    "joint_model",
    "learn_prior",
    "load",
    "losses",
    "plot_bound",
    "plot_calibration",
    "plot_coefficient",
    "plot_coefficients",
    "plot_comparison",
    "plot_components",
    "plot_curve",
    "plot_design",
    "plot_forecast",
    "plot_forest",
    "plot_inclusion",
    "plot_model_size",
    "plot_models",
    "plot_points",
    "plot_prior",
    "plot_residuals",
    "plot_sensitivity",
    "plot_stream",
    "plot_weights",
    "rbm",
    "sbs",
    "temper",
    "to_river",
]


def __getattr__(name: str) -> Any:
    """Import scikit-learn only for those who use it."""
    if name in ("PACBayesClassifier", "PACBayesRegressor"):
        from pacbayes_pymc import scikit

        return getattr(scikit, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
