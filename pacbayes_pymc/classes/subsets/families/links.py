"""The links of the binomial family. Each gives the log odds that a predictor stands for."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

# Beyond this predictor, a cloglog's hazard is so large or so small that nothing more can be told.
LARGEST_LOG_HAZARD = 600.0


class Link(ABC):
    """`code` is its number in the compiled loops, and `scale` names the coefficients' unit."""

    name: ClassVar[str]
    code: ClassVar[int]
    scale: ClassVar[str]

    @abstractmethod
    def log_odds(self, linear: np.ndarray) -> np.ndarray:
        """Return those of a success, accurately in both tails."""

    @abstractmethod
    def graph(self, linear: Any) -> Any:
        """Do the same in a PyMC model."""

    @abstractmethod
    def of_chance(self, chance: float) -> float:
        """Return the predictor that gives a chance."""

    @abstractmethod
    def steepness(self, chance: float) -> float:
        """Return the slope of the log odds there."""


class Logit(Link):
    """The predictor is the log odds."""

    name, code, scale = "logit", 0, "log odds"

    def log_odds(self, linear: np.ndarray) -> np.ndarray:
        return linear

    def graph(self, linear: Any) -> Any:
        return linear

    def of_chance(self, chance: float) -> float:
        return float(special.logit(chance))

    def steepness(self, chance: float) -> float:
        return 1.0


class Probit(Link):
    """The chance is the normal distribution function of the predictor."""

    name, code, scale = "probit", 1, "probits"

    def log_odds(self, linear: np.ndarray) -> np.ndarray:
        rarer = special.log_ndtr(-np.abs(linear))
        return np.copysign(np.log1p(-np.exp(rarer)) - rarer, linear)

    def graph(self, linear: Any) -> Any:
        return pm.logcdf(pm.Normal.dist(), linear) - pm.logcdf(pm.Normal.dist(), -linear)

    def of_chance(self, chance: float) -> float:
        return float(special.ndtri(chance))

    def steepness(self, chance: float) -> float:
        density = math.exp(-(self.of_chance(chance) ** 2) / 2) / math.sqrt(2 * math.pi)
        return density / (chance * (1 - chance))


class Cloglog(Link):
    """The predictor is the logarithm of a cumulative hazard."""

    name, code, scale = "cloglog", 2, "log hazards"

    def log_odds(self, linear: np.ndarray) -> np.ndarray:
        hazard = np.exp(np.clip(linear, -LARGEST_LOG_HAZARD, LARGEST_LOG_HAZARD))
        return hazard + np.log(-np.expm1(-hazard))

    def graph(self, linear: Any) -> Any:
        hazard = pt.exp(pt.clip(linear, -LARGEST_LOG_HAZARD, LARGEST_LOG_HAZARD))
        return hazard + pt.log1mexp(-hazard)

    def of_chance(self, chance: float) -> float:
        return math.log(-math.log1p(-chance))

    def steepness(self, chance: float) -> float:
        return -math.log1p(-chance) / chance


LINKS: dict[str, Link] = {own.name: own for own in (Logit(), Probit(), Cloglog())}
