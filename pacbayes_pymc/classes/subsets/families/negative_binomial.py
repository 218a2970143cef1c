"""Counts that vary more than Poisson's do."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import gammaln

from pacbayes_pymc.classes.subsets.families.cases import Cases
from pacbayes_pymc.classes.subsets.families.family import Observed, observe_repeated
from pacbayes_pymc.classes.subsets.families.poisson import LARGEST_SIMULATED, Poisson

# Between the shapes of very skewed counts, near 0.3, and those that pass for Poisson's, near 100.
_TYPICAL_SHAPE = 5.0


class NegativeBinomial(Poisson):
    """Counts with the variance mean + mean²/alpha, with the log link."""

    name = "negative-binomial"
    code = 4
    noise_name = "alpha"

    def typical_noise(self, cases: Cases) -> float:
        return _TYPICAL_SHAPE

    def information(self, cases: Cases) -> float:
        """With the shape that the counts' own mean and variance suggest."""
        rates = self.mean(cases.shifted(np.full(len(cases.y), self.level(cases))), cases)
        excess = np.average(np.square(cases.y - rates) - rates, weights=cases.weights)
        spread = max(excess, 0) / np.average(np.square(rates), weights=cases.weights)
        return float(np.average(rates / (1 + spread * rates), weights=cases.weights))

    def log_likelihood(
        self, linear: np.ndarray, cases: Cases, noise: np.ndarray | float
    ) -> np.ndarray:
        y = cases.y
        counts, which = np.unique(y, return_inverse=True)
        ways = gammaln(counts + noise) - gammaln(noise) - counts * np.log(noise)
        ways -= gammaln(counts + 1)
        found = y * linear - (y + noise) * np.log1p(self.mean(linear, cases) / noise)
        found += ways[..., which]
        return found if cases.weights is None else cases.weights * found

    def simulate(
        self, linear: np.ndarray, cases: Cases, noise: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        factors = rng.standard_gamma(noise, linear.shape) / noise
        return rng.poisson(np.minimum(self.mean(linear, cases) * factors, LARGEST_SIMULATED))

    def observe(self, name: str, linear: Any, noise: Any, observed: Observed) -> None:
        observe_repeated(name, pm.NegativeBinomial, observed, mu=pt.exp(linear), alpha=noise)
