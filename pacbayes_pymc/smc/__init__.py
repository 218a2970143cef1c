"""Sequential Monte Carlo over many particles at once: an adaptive pilot, then frozen runs."""

from pacbayes_pymc.smc.mixture import Mixture, fit_mixture
from pacbayes_pymc.smc.particles import Particles, Target, Term
from pacbayes_pymc.smc.pilot import Cloud, Pilot
from pacbayes_pymc.smc.route import Route, Start
from pacbayes_pymc.smc.weights import log_mean, normalise, resample

__all__ = [
    "Cloud",
    "Mixture",
    "Particles",
    "Pilot",
    "Route",
    "Start",
    "Target",
    "Term",
    "fit_mixture",
    "log_mean",
    "normalise",
    "resample",
]
