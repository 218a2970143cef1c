"""A distribution of whole and real numbers together, for a run to start from."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pacbayes_pymc.core.weights import choose
from pacbayes_pymc.engines.densities.mixture import Mixture, heavy_tailed

# Patterns of the whole numbers get a mixture of their own if they have draws enough to fit it:
# so many for each continuous column, and so many besides. Each adds to the cost of the density.
_MOST_PATTERNS = 16
_DRAWS_PER_COLUMN = 10
_FEWEST_DRAWS = 20
_PATTERN_COMPONENTS = 2
_REST_COMPONENTS = 4
# The patterns keep this much of their share, so that the rest always has some.
_PATTERN_TRUST = 0.9
# Values that were seen this seldom tell how much mass the unseen ones have. To be safe those get
# a multiple of it, though never nearly all.
_RARE_COUNT = 2
_UNSEEN_MARGIN = 2
_MOST_SPARE = 0.9
# In any case up to this many columns of a draw stray from the seen values, on average. With few
# columns it is less, as if there were some more.
_STRAYS = 0.5
_EXTRA_COLUMNS = 4
_LEAST_WIDTH = 0.5  # lets the neighbours of a constant column be drawn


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
        rare = counts[counts <= _RARE_COUNT].sum()
        spare = min(_MOST_SPARE, least + _UNSEEN_MARGIN * rare / len(column))
        centre = np.round(np.median(column))
        width = _LEAST_WIDTH + np.abs(column - centre).mean()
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
        with np.errstate(divide="ignore"):
            return np.logaddexp(np.log((1 - self.spare) * seen), geometric)


class WithWholeNumbers:
    """Each frequent pattern of the whole numbers has its own mixture for the continuous columns.

    The rest is one more mixture, times each discrete column's own marginal.
    """

    def __init__(self, theta: np.ndarray, discrete: np.ndarray) -> None:
        self._real = np.flatnonzero(~discrete)
        self._whole = np.flatnonzero(discrete)
        patterns, owners, counts = np.unique(
            theta[:, self._whole], axis=0, return_inverse=True, return_counts=True
        )
        enough = _DRAWS_PER_COLUMN * len(self._real) + _FEWEST_DRAWS
        frequent = [k for k in np.argsort(-counts)[:_MOST_PATTERNS] if counts[k] >= enough]
        self._patterns = patterns[frequent]
        self._shares = _PATTERN_TRUST * counts[frequent] / len(theta)
        self._mixtures = [
            self._mixture(theta[owners.ravel() == k], _PATTERN_COMPONENTS) for k in frequent
        ]
        self._rest = self._mixture(theta, _REST_COMPONENTS)
        least = _STRAYS / (_EXTRA_COLUMNS + len(self._whole))
        self._marginals = {j: _WholeNumber.fitted(theta[:, j], least) for j in self._whole}

    def _mixture(self, theta: np.ndarray, components: int) -> Mixture | None:
        return heavy_tailed(theta[:, self._real], components) if len(self._real) else None

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Return exact, independent draws."""
        theta = np.empty((size, len(self._real) + len(self._whole)))
        for j, marginal in self._marginals.items():
            theta[:, j] = marginal.draw(size, rng)
        shares = np.append(self._shares, 1 - self._shares.sum())
        picked = choose(np.broadcast_to(shares, (size, len(shares))), rng)
        for k, pattern in enumerate(self._patterns):
            theta[np.ix_(picked == k, self._whole)] = pattern
        for k, mixture in enumerate([*self._mixtures, self._rest]):
            count = int((picked == k).sum())
            if mixture and count:
                theta[np.ix_(picked == k, self._real)] = mixture.draw(count, rng)
        return theta

    def _by_pattern(self, theta: np.ndarray) -> Iterator[tuple[np.ndarray, float, Mixture | None]]:
        """Yield the particles that have each pattern, its share and its mixture."""
        whole = theta[:, self._whole]
        matches = [(whole == pattern).all(axis=1) for pattern in self._patterns]
        return zip(matches, self._shares, self._mixtures, strict=True)

    def log_density(self, theta: np.ndarray) -> np.ndarray:
        """Return the normalised log density."""
        real = theta[:, self._real]
        total = np.full(len(theta), np.log1p(-self._shares.sum()))
        total += self._rest.log_density(real) if self._rest else 0.0
        total += sum(marginal.log_mass(theta[:, j]) for j, marginal in self._marginals.items())
        for own, share, mixture in self._by_pattern(theta):
            if own.any():
                part = np.log(share) + (mixture.log_density(real[own]) if mixture else 0.0)
                total[own] = np.logaddexp(total[own], part)
        return total

    def gradient(self, theta: np.ndarray) -> np.ndarray:
        """Return the gradient of each particle's leading part, which is enough for a move."""
        slopes = np.zeros_like(theta)
        everyone = np.ones(len(theta), dtype=bool)
        for own, _, mixture in [(everyone, 1.0, self._rest), *self._by_pattern(theta)]:
            if mixture and own.any():
                slopes[np.ix_(own, self._real)] = mixture.gradient(theta[np.ix_(own, self._real)])
        return slopes
