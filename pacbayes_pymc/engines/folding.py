"""A posterior with one mode for each order of its labels, folded on to a single order."""

from dataclasses import dataclass, field
from functools import partial
from itertools import islice

import numpy as np

from pacbayes_pymc.core.weights import choose, log_sum, normalise
from pacbayes_pymc.engines.densities.mixture import fit_mixture
from pacbayes_pymc.engines.particles import LogFactor, Target, gradient, is_smooth, log_density
from pacbayes_pymc.engines.problem import Problem
from pacbayes_pymc.engines.symmetries import Symmetry, symmetries

_MOST_SYMMETRIES = 4
_MOST_KEYS = 8


@dataclass(eq=False)
class Fold:
    """A `prior` on a folded space. With any energy it has the normaliser of the unfolded one.

    This class leaves the space as it is. Its subclass serves where labels can be switched.
    """

    prior: Target = field(default_factory=dict)

    def folded(self, theta: np.ndarray) -> np.ndarray:
        """Map particles to that space."""
        return theta

    def log_gain(self, theta: np.ndarray) -> np.ndarray:
        """Return what folding adds to the log prior, wherever that is finite."""
        return np.zeros(len(theta))

    def unfolded(
        self, theta: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Map them back at random; also return the log chance of the image that was taken."""
        return theta, np.zeros(len(theta))


class SortedFold(Fold):
    """Keeps the points whose `key` columns ascend, and gives each the prior of all its images."""

    def __init__(self, prior: Target, symmetry: Symmetry, key: np.ndarray) -> None:
        slope = partial(gradient, prior) if is_smooth(prior) else None
        super().__init__({LogFactor(self._log_prior, slope): 1.0})
        self.unfolded_prior, self.symmetry, self.key = prior, symmetry, key

    def _log_prior(self, theta: np.ndarray) -> np.ndarray:
        if self.symmetry.exact:
            found = log_density(self.unfolded_prior, theta) + self.symmetry.log_orders
        else:
            found = log_sum(self._of_images(theta)[1], axis=0)
        return np.where((np.diff(theta[:, self.key]) > 0).all(axis=1), found, -np.inf)

    def log_gain(self, theta: np.ndarray) -> np.ndarray:
        return self._log_prior(theta) - log_density(self.unfolded_prior, theta)

    def _of_images(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        images = np.array(self.symmetry.images(theta))
        return images, np.array([log_density(self.unfolded_prior, image) for image in images])

    def folded(self, theta: np.ndarray) -> np.ndarray:
        return self.symmetry.sorted(theta, theta[:, self.key])

    def unfolded(
        self, theta: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        symmetry = self.symmetry
        if symmetry.exact:
            shuffled = symmetry.sorted(theta, rng.random((len(theta), symmetry.labels)))
            return shuffled, np.full(len(theta), -symmetry.log_orders)
        images, log_priors = self._of_images(theta)
        chances = normalise(log_priors)
        taken = choose(chances.T, rng), np.arange(len(theta))
        return images[taken], np.log(chances[taken])


@np.errstate(all="ignore")
def best_fold(
    problem: Problem, energy: LogFactor, theta: np.ndarray, rng: np.random.Generator
) -> Fold:
    """Return the fold under which one Student-t fits a posterior best, given its rough draws."""
    plain = Fold(problem.constrained_prior)
    real = ~problem.discrete

    def score(fold: Fold, draws: np.ndarray) -> float:
        fitted = fit_mixture(draws[:, real]).log_density(draws[:, real])
        return float(np.mean(fitted - log_density(fold.prior, draws)))

    best, best_gain = plain, 0.0
    for symmetry in islice(symmetries(problem, energy, theta), _MOST_SYMMETRIES):
        for key in islice(symmetry.keys(real), _MOST_KEYS):
            fold = SortedFold(plain.prior, symmetry, key)
            folded = fold.folded(theta)
            gain = score(fold, folded) - score(plain, fold.unfolded(folded, rng)[0])
            if best_gain < gain < np.inf:
                best, best_gain = fold, gain
    return best
