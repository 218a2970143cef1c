"""Counts and positive amounts, whose mean is the exponential of the linear predictor."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import gammaln

from pacbayes_pymc.classes.subsets.families.family import Cases, Distribution, Family, or_one
from pacbayes_pymc.core.weights import log_sum
from pacbayes_pymc.data import Outcome, Table
from pacbayes_pymc.errors import PacBayesError

# A sum of means up to this one does not overflow.
LARGEST_LOG_MEAN = 600.0
# Well within the means from which NumPy can draw a count.
_LARGEST_SIMULATED = 1e15
# For counts, this lies between the shapes of very skewed ones, near 0.3, and of those that pass for
# Poisson's, near 100. For amounts, it means a spread of about half the mean.
_TYPICAL_SHAPE = 5.0


class _LogLink(Family):
    def mean(self, linear: np.ndarray, cases: Cases) -> np.ndarray:
        return np.exp(np.minimum(linear, LARGEST_LOG_MEAN))


class Poisson(_LogLink):
    """Counts whose variance is their mean."""

    name = "poisson"
    code = 2
    weights_repeat = True

    def encode(self, outcome: Outcome, table: Table, column: Any) -> np.ndarray:
        values = table.numbers(column)
        if fractions := np.count_nonzero(values != values.round()):
            raise PacBayesError(
                f"The likelihood is for whole numbers, but the response {column!r} has {fractions} "
                "fractions. If it is a rate, write 'count ~ ... + offset(log(exposure))'. If it is "
                "an amount, use family='gamma'."
            )
        if values.min() < 0:
            raise PacBayesError(f"The response {column!r} has negative counts.")
        return outcome.encode(table, column)

    def level(self, cases: Cases) -> float:
        weights = or_one(cases.weights)
        exposures = cases.shifted(np.zeros(len(cases.y))) + np.log(weights)
        total = np.sum(weights * cases.y) + 0.5  # half a count keeps the log finite
        return float(np.log(total) - log_sum(exposures))

    def information(self, cases: Cases) -> float:
        return float(np.average(cases.y, weights=cases.weights)) or 0.5 / self.size(cases)

    def log_likelihood(
        self, linear: np.ndarray, cases: Cases, noise: np.ndarray | float
    ) -> np.ndarray:
        found = cases.y * linear - self.mean(linear, cases) - gammaln(cases.y + 1)
        return found if cases.weights is None else cases.weights * found

    def omitted(self, cases: Cases) -> np.ndarray:
        return -or_one(cases.weights) * gammaln(cases.y + 1)

    def simulate(
        self, linear: np.ndarray, cases: Cases, noise: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        return rng.poisson(np.minimum(self.mean(linear, cases), _LARGEST_SIMULATED))

    def distribution(self, linear: Any, noise: Any, held: Cases) -> Distribution:
        return pm.Poisson, {"mu": pt.exp(linear)}


class NegativeBinomial(Poisson):
    """Counts with the variance mean + mean²/alpha."""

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
        return rng.poisson(np.minimum(self.mean(linear, cases) * factors, _LARGEST_SIMULATED))

    def distribution(self, linear: Any, noise: Any, held: Cases) -> Distribution:
        return pm.NegativeBinomial, {"mu": pt.exp(linear), "alpha": noise}


class Gamma(_LogLink):
    """Amounts whose spread is in proportion to their mean. The shape is alpha times the weight."""

    name = "gamma"
    code = 5
    noise_name = "alpha"
    has_density = True

    def encode(self, outcome: Outcome, table: Table, column: Any) -> np.ndarray:
        amounts = outcome.encode(table, column)
        if outside := np.count_nonzero(amounts <= 0):
            raise PacBayesError(
                f"The gamma family is for positive amounts, but the response {column!r} is 0 or "
                f"less in {outside} rows. For amounts that may be 0, use a PyMC class with "
                "pm.HurdleGamma."
            )
        return amounts

    def typical_noise(self, cases: Cases) -> float:
        return _TYPICAL_SHAPE / float(np.mean(or_one(cases.weights)))

    def _logs(self, cases: Cases) -> np.ndarray:
        return np.log(cases.y) - cases.shifted(np.zeros(len(cases.y)))

    def level(self, cases: Cases) -> float:
        log_weights = np.zeros(len(cases.y)) + np.log(or_one(cases.weights))
        return float(log_sum(self._logs(cases) + log_weights) - log_sum(log_weights))

    def information(self, cases: Cases) -> float:
        """That is the shape, which is about the inverse of the logarithms' variance."""
        return float(1 / (self._logs(cases).var() or 1.0))

    def log_likelihood(
        self, linear: np.ndarray, cases: Cases, noise: np.ndarray | float
    ) -> np.ndarray:
        shape = noise * or_one(cases.weights)
        logs = np.log(cases.y)
        ratios = np.minimum(logs - linear, LARGEST_LOG_MEAN)
        return shape * (ratios - np.exp(ratios) + np.log(shape)) - gammaln(shape) - logs

    def compiled_response(self, cases: Cases) -> np.ndarray:
        return np.log(cases.y)

    def omitted(self, cases: Cases) -> np.ndarray:
        return -np.log(cases.y)

    def simulate(
        self, linear: np.ndarray, cases: Cases, noise: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        shape = noise * or_one(cases.weights)
        return self.mean(linear, cases) * rng.standard_gamma(shape, linear.shape) / shape

    def distribution(self, linear: Any, noise: Any, held: Cases) -> Distribution:
        shape = noise * or_one(held.weights)
        return pm.Gamma, {"alpha": shape, "beta": shape * pt.exp(-linear)}
