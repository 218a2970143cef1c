"""Sequential Monte Carlo over many particles at once: an adaptive pilot, then frozen runs."""

from pacbayes_pymc.engines.mixture import Mixture, fit_mixture
from pacbayes_pymc.engines.particles import LogFactor, Particles, Target
from pacbayes_pymc.engines.pilot import Cloud, Pilot
from pacbayes_pymc.engines.route import Route, Start

__all__ = [
    "Cloud",
    "LogFactor",
    "Mixture",
    "Particles",
    "Pilot",
    "Route",
    "Start",
    "Target",
    "fit_mixture",
]
