"""The hyperpriors of the slopes' scale, as quadrature nodes with weights that sum to 1."""

import math

import numpy as np

from pacbayes_pymc.core.weights import log_sum

HALF_CAUCHY_SCALE = 0.5
# The Gaussian family's flat priors, made proper: the intercept lies within this many standard
# deviations of the response's mean, and ln σ between these multiples of its standard deviation.
INTERCEPT_REACH = 5.0
NOISE_RANGE = (1e-3, 10.0)
# Where σ is not there to scale the priors, the intercept is normal with this spread.
INTERCEPT_SPREAD = 2.5


def half_cauchy(low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
    """Return values of τ from `low` to `high`, and log weights. The ends take the tails' mass."""
    step = 0.5
    logs = step * np.arange(math.floor(math.log(low) / step), math.ceil(math.log(high) / step) + 1)
    ratio = np.exp(logs) / HALF_CAUCHY_SCALE
    weights = step * 2 / math.pi * ratio / (1 + ratio**2)
    weights[[0, -1]] /= -math.expm1(-step)  # each tail's nodes form a geometric series
    return np.exp(logs), np.log(weights / weights.sum())


def values_of_g(
    prior: str, g: float | None, n: float, step: float, high: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return values of g up to `high`, and log weights."""
    if prior == "g":
        return np.array([float(g or n)]), np.zeros(1)
    if prior == "hyper-g":
        logs = np.arange(-12.0, math.log(high), step)
        log_density = math.log(0.5) + logs - 1.5 * np.logaddexp(0, logs)
    else:
        logs = np.arange(math.log(n) - 7.5, math.log(high), step)
        log_density = (math.log(n / 2 / math.pi) - logs - n * np.exp(-logs)) / 2
    log_weights = log_density + math.log(step)
    log_weights[-1] -= math.log(-math.expm1(-step / 2))  # both upper tails fall as 1/√g
    return np.exp(logs), log_weights - log_sum(log_weights)
