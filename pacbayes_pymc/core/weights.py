"""Weights kept as logarithms."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def log_sum(log_weights: np.ndarray, axis: int | None = None) -> Any:
    """Return ln Σ exp. SciPy's version costs more than a whole move on small arrays."""
    top = np.max(log_weights, axis=axis, keepdims=True)
    top = np.where(np.isfinite(top), top, 0.0)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(log_weights - top).sum(axis=axis)) + np.squeeze(top, axis=axis)


def log_mean(log_weights: np.ndarray) -> float:
    """Return the logarithm of the mean weight."""
    return float(log_sum(log_weights) - np.log(len(log_weights)))


def normalise(log_weights: np.ndarray, axis: int = 0) -> np.ndarray:
    """Return weights that sum to 1 along `axis`."""
    weights = np.exp(log_weights - np.max(log_weights, axis=axis, keepdims=True))
    return weights / weights.sum(axis=axis, keepdims=True)


def effective_share(log_weights: np.ndarray) -> float:
    """Return the effective sample size as a share of the number of weights."""
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.sum() ** 2 / (weights @ weights) / len(weights))


def resample(weights: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Pick `size` positions by systematic resampling, which is unbiased.

    The positions ascend, so relatives stay neighbours. Whatever dependence the moves leave then
    shows as autocorrelation, and ArviZ's effective sample size accounts for it.
    """
    ends = np.cumsum(weights)
    points = (rng.random() + np.arange(size)) * (ends[-1] / size)
    return np.minimum(np.searchsorted(ends, points, side="right"), np.flatnonzero(weights)[-1])


def choose(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw one column for each row of weights that sum to 1."""
    passed = np.cumsum(weights[:, :-1], axis=1) <= rng.random((len(weights), 1))
    return passed.sum(axis=1)


def pooled(log_normalizers: list[float], variances: Sequence[float] = ()) -> tuple[float, float]:
    """Return ln of the runs' mean Ẑ, and its standard error (NaN if nothing tells it).

    A few runs can agree by chance, so the error is at least what their own `variances` imply.
    """
    values = np.array(log_normalizers)
    between = values.var(ddof=1) if len(values) > 1 else np.nan
    within = np.mean(variances) if len(variances) else np.nan
    return log_mean(values), float(np.sqrt(np.fmax(between, within) / len(values)))


def log_of(weights: np.ndarray) -> np.ndarray:
    """Return the logarithms of weights, of which some may be 0."""
    with np.errstate(divide="ignore"):
        return np.log(weights)


def weighted_quantiles(values: np.ndarray, weights: np.ndarray, levels: list[float]) -> np.ndarray:
    """Return levels × rows: the first of each row's sorted draws to reach that share of weight.

    The draws' weights may differ by row.
    """
    values = np.ascontiguousarray(values.T, dtype=float)
    if weights.ndim == 1 and np.ptp(weights) == 0:
        places = np.clip(np.ceil(np.multiply(levels, len(weights))).astype(int) - 1, 0, None)
        return np.sort(values, axis=1)[:, places].T
    order = np.argsort(values, axis=1)
    own = weights[order] if weights.ndim == 1 else np.take_along_axis(weights.T, order, axis=1)
    reached = np.cumsum(own, axis=1)
    places = np.column_stack([(reached < level * reached[:, -1:]).sum(axis=1) for level in levels])
    return np.take_along_axis(values, np.take_along_axis(order, places, axis=1), axis=1).T
