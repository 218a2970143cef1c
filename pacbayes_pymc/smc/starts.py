"""A normalised distribution that is fitted to rough draws, for a run to start from."""

from dataclasses import dataclass, replace

import numpy as np

from pacbayes_pymc.smc.mixture import Mixture, fit_mixture
from pacbayes_pymc.smc.particles import Term
from pacbayes_pymc.smc.route import Start

_MOST_COMPONENTS = 8


def heavy_tailed(theta: np.ndarray, components: int = _MOST_COMPONENTS) -> Mixture:
    """Fit a density with tails on the heavy side, as a particle beyond them would never move."""
    fitted = fit_mixture(theta, components)
    return replace(fitted, degrees=min(fitted.degrees, max(6.0, 0.8 * theta.shape[1])))


@dataclass(frozen=True, eq=False)
class _WholeNumber:
    """The values that were seen, and with the chance `spare` a two-sided geometric around them."""

    values: np.ndarray
    chances: np.ndarray
    spare: float
    centre: float
    decay: float

    @classmethod
    def fitted(cls, column: np.ndarray, least: float) -> "_WholeNumber":
        values, counts = np.unique(column, return_counts=True)
        # Values that were seen once or twice tell how much mass the unseen ones have.
        spare = min(0.9, least + 2 * counts[counts <= 2].sum() / len(column))
        centre = np.round(np.median(column))
        width = 0.5 + np.abs(column - centre).mean()
        return cls(values, counts / len(column), spare, centre, width / (1 + width))

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        up, down = rng.geometric(1 - self.decay, (2, size))
        seen = rng.choice(self.values, size, p=self.chances)
        return np.where(rng.random(size) < self.spare, self.centre + up - down, seen)

    def log_mass(self, column: np.ndarray) -> np.ndarray:
        places = np.minimum(np.searchsorted(self.values, column), len(self.values) - 1)
        seen = np.where(self.values[places] == column, self.chances[places], 0.0)
        geometric = np.log(self.spare * (1 - self.decay) / (1 + self.decay))
        geometric += np.abs(column - self.centre) * np.log(self.decay)
        return np.logaddexp(np.log((1 - self.spare) * seen), geometric)


def fitted_start(theta: np.ndarray, discrete: np.ndarray) -> Start:
    """Return a mixture for the continuous columns, times each discrete column's own marginal."""
    real, whole = np.flatnonzero(~discrete), np.flatnonzero(discrete)
    mixture = heavy_tailed(theta[:, real]) if len(real) else None
    marginals = {j: _WholeNumber.fitted(theta[:, j], 0.1 / (4 + len(whole))) for j in whole}

    def draw(size: int, rng: np.random.Generator) -> np.ndarray:
        drawn = np.empty((size, len(discrete)))
        if mixture:
            drawn[:, real] = mixture.draw(size, rng)
        for j, marginal in marginals.items():
            drawn[:, j] = marginal.draw(size, rng)
        return drawn

    def log_density(theta: np.ndarray) -> np.ndarray:
        total = mixture.log_density(theta[:, real]) if mixture else np.zeros(len(theta))
        return total + sum(marginal.log_mass(theta[:, j]) for j, marginal in marginals.items())

    def gradient(theta: np.ndarray) -> np.ndarray:
        slopes = np.zeros_like(theta)
        if mixture:
            slopes[:, real] = mixture.gradient(theta[:, real])
        return slopes

    return Start(draw, {Term(log_density, gradient): 1.0})
