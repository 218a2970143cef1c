"""The response's distribution given the linear predictor."""

import numpy as np
from scipy.special import gammaln


def mean_of(family: str, linear: np.ndarray) -> np.ndarray:
    """Return the response's mean."""
    if family == "gaussian":
        return linear
    with np.errstate(over="ignore"):
        return (
            1 / (1 + np.exp(-linear)) if family == "binomial" else np.exp(np.minimum(linear, 600))
        )


def link(family: str, y: np.ndarray) -> float:
    """Return the linear predictor of the responses' mean, kept finite."""
    if family == "gaussian":
        return float(y.mean())
    total = y.sum() + 0.5
    return float(np.log(total / (len(y) + 1 - total if family == "binomial" else len(y))))


def log_likelihood(
    family: str, linear: np.ndarray, y: np.ndarray, noise: np.ndarray | float
) -> np.ndarray:
    """Return each response's log density. `noise` is the Gaussian family's σ."""
    if family == "gaussian":
        return -np.square((y - linear) / noise) / 2 - np.log(np.sqrt(2 * np.pi) * noise)
    if family == "binomial":
        return -np.logaddexp(0, (1 - 2 * y) * linear)
    return y * linear - mean_of(family, linear) - gammaln(y + 1)


def simulate(
    family: str, linear: np.ndarray, noise: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw new responses."""
    if family == "gaussian":
        return linear + noise * rng.standard_normal(linear.shape)
    mean = mean_of(family, linear)
    return rng.binomial(1, mean) if family == "binomial" else rng.poisson(np.minimum(mean, 1e15))
