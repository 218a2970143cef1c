"""A reference for σ, which formulas and estimators need where the loss depends on it."""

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


@dataclass(frozen=True, eq=False)
class WithNoise(Reference):
    """A reference for all `others`, times one under which ln σ is Student-t."""

    others: Reference
    centre: float
    spread: float

    def log_masses(self, draws: Draws) -> np.ndarray:
        assert isinstance(draws, NoisyDraws)
        if not draws.theta[:, -1].any():  # under a loss, no hypothesis has a σ
            return self.others.log_masses(draws)
        log_noise = np.log(draws.theta[:, -1])
        density = scipy.stats.t.logpdf(log_noise, _NOISE_DEGREES, self.centre, self.spread)
        return self.others.log_masses(draws) + (density - draws.noise_log_density)
