"""What a solver returns, whether it enumerates or runs chains."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from pacbayes_pymc.core.draws import Sampling

# Where a chain is: a subset, a node and, unless they are integrated out, coefficients.
State = tuple[np.ndarray, int, np.ndarray]


def like_together(subsets: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return an order in which equal states are neighbours, and the one that undoes it."""
    order = np.lexsort((nodes, *np.packbits(subsets, axis=1).T))
    return order, np.argsort(order)


class Sample(NamedTuple):
    """Equally weighted draws, chain after chain.

    Attributes
    ----------
    coefficients
        The intercept and the standardised slopes.
    noise, noise_log_density
        σ or a shape, and the density that `log_density` takes its logarithm to have, given all
        else. Both are 0 if there is none.
    log_density
        For any prior P over the coefficients, P · exp(−`log_density`)/draws are unbiased masses.
    """

    coefficients: np.ndarray
    noise: np.ndarray
    noise_log_density: np.ndarray
    log_density: np.ndarray


class Solution(ABC):
    """A posterior over subsets and coefficients. Any attribute may be computed on first use.

    Attributes
    ----------
    log_normalizer, error
        ln Z under the model prior before it is normalised, and its Monte Carlo error.
    inclusion, inclusion_error
        By free term.
    mean
        Of the intercept and the standardised slopes.
    warnings
        What only the solver can tell, each with its remedy.
    """

    sampling: Sampling
    log_normalizer: float
    error: float = 0.0
    inclusion: np.ndarray
    inclusion_error: np.ndarray
    mean: np.ndarray
    sample: Sample
    warnings: tuple[str, ...] = ()

    @abstractmethod
    def models(self) -> tuple[np.ndarray, np.ndarray]:
        """Return subsets and their probabilities, in any order."""

    def weighted_models(self) -> tuple[np.ndarray, np.ndarray]:
        """Return subsets with weights by which they stand for all, also for those not listed."""
        return self.models()

    @abstractmethod
    def subset_means(self, subsets: np.ndarray) -> np.ndarray:
        """Return the intercept and slopes that each subset would have alone."""

    def sample_at(self, places: np.ndarray) -> Sample:
        """Return the draws at these shares of the way through the sample."""
        whole = self.sample
        slots = np.round(places * len(whole.noise)).astype(int) % len(whole.noise)
        return Sample(*(values[slots] for values in whole))

    def spreads(self, contrast: np.ndarray) -> np.ndarray:
        """Return the sd of intercept + `contrast` · slopes, and then of each slope."""
        draws = self.sample.coefficients
        return np.append((draws[:, 0] + draws[:, 1:] @ contrast).std(), draws[:, 1:].std(axis=0))
