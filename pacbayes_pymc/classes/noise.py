"""A reference for σ, which a loss that reads the density needs of formulas and estimators."""

import math
from dataclasses import dataclass

import numpy as np
import scipy

from pacbayes_pymc.core.draws import Draws
from pacbayes_pymc.core.reference import Reference

# Tails heavy enough for a σ that the other rows, with their outliers, put elsewhere.
_NOISE_DEGREES = 3


@dataclass(frozen=True, eq=False, kw_only=True)
class NoisyDraws(Draws):
    """Draws whose last column is σ. `noise_log_density` is that of ln σ, if any was drawn."""

    noise_log_density: np.ndarray | None


def log_noise_density(chi_squares: np.ndarray, degrees: np.ndarray | float) -> np.ndarray:
    """Return the log density of ln σ, where σ² is some constant over these χ² variates."""
    halves = chi_squares / 2
    return np.log(2) + degrees / 2 * np.log(halves) - halves - scipy.special.gammaln(degrees / 2)


@dataclass(frozen=True)
class NoisePrior:
    """A reference for σ, under which ln σ is Student-t."""

    centre: float
    spread: float

    @classmethod
    def below(cls, spread: float) -> "NoisePrior":
        """For responses with this spread, of which a model may explain nothing or nearly all."""
        return cls(math.log(spread / 2), 1.0)

    @classmethod
    def like(cls, draws: np.ndarray) -> "NoisePrior":
        """Follow draws of σ."""
        return cls(float(np.log(draws).mean()), float(np.log(draws).std()))

    def log_density(self, noise: np.ndarray) -> np.ndarray:
        """Return the density of ln σ."""
        return scipy.stats.t.logpdf(np.log(noise), _NOISE_DEGREES, self.centre, self.spread)


@dataclass(frozen=True, eq=False)
class WithNoise(Reference):
    """A reference for all `others`, times one for σ."""

    others: Reference
    noise: NoisePrior

    def log_masses(self, draws: Draws) -> np.ndarray:
        assert isinstance(draws, NoisyDraws)
        ratios = self.noise.log_density(draws.theta[:, -1]) - draws.noise_log_density
        return self.others.log_masses(draws) + ratios
