"""Samplers for classes without a closed form: an adaptive run or NUTS, then frozen runs."""

from pacbayes_pymc.engines.densities.mixture import Mixture, fit_mixture
from pacbayes_pymc.engines.frozen_schedule import FrozenSchedule, Start
from pacbayes_pymc.engines.particles import LogFactor, Particles, Target
from pacbayes_pymc.engines.smc.adaptive_run import AdaptiveRun, Cloud

__all__ = [
    "AdaptiveRun",
    "Cloud",
    "FrozenSchedule",
    "LogFactor",
    "Mixture",
    "Particles",
    "Start",
    "Target",
    "fit_mixture",
]
