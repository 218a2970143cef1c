"""SOIL (Ye, Yang and Yang): least squares on the lasso path's subsets, with BIC or ARM weights."""

import warnings

import numpy as np

from pacbayes_pymc.core.draws import Draws, KnownPosterior
from pacbayes_pymc.core.weights import normalise, resample

_SPLITS = 100
_DRAWS = 2000


def soil(x: np.ndarray, y: np.ndarray, arm: bool, rng: np.random.Generator) -> KnownPosterior:
    """Return the weighted fits as draws. Each column of `x` is standardised, and stands alone."""
    n, p = x.shape
    subsets = _path_subsets(x, y, n // 2 - 2 if arm else n - 3)
    sizes = subsets.sum(axis=1)
    complexity = sizes * np.log(np.e * p / np.maximum(sizes, 1)) + 2 * np.log(sizes + 2)
    fits, noise = _least_squares(x, y, subsets)
    if arm:
        weights = np.mean(
            [_arm_weights(x, y, subsets, complexity, rng) for _ in range(_SPLITS)], axis=0
        )
    else:
        log_rss = np.log(noise**2 * (n - sizes - 1))
        weights = normalise(-(n * log_rss + sizes * np.log(n)) / 2 - complexity)
    theta = np.column_stack([fits, noise])
    draws = Draws.equal(theta[resample(weights, _DRAWS, rng)], np.full(_DRAWS, -np.inf))
    return KnownPosterior(0.0, draws, centre=weights @ theta)


def _path_subsets(x: np.ndarray, y: np.ndarray, most: int) -> np.ndarray:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import lasso_path

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # only the supports are used
        path = lasso_path(x, (y - y.mean()) / y.std(), eps=1e-2 if x.shape[1] >= len(y) else 1e-4)[
            1
        ]
    subsets = np.unique(np.vstack([np.zeros(x.shape[1], dtype=bool), path.T != 0]), axis=0)
    return subsets[subsets.sum(axis=1) <= max(most, 0)]


def _least_squares(
    x: np.ndarray, y: np.ndarray, subsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each subset's intercept and slopes, and its residual standard deviation."""
    means, fits = x.mean(axis=0), np.zeros((len(subsets), x.shape[1]))
    centred, response = x - means, y - y.mean()
    gram, cross = centred.T @ centred + 1e-9 * np.eye(x.shape[1]), centred.T @ response
    for fit, subset in zip(fits, subsets, strict=True):
        fit[subset] = np.linalg.solve(gram[np.ix_(subset, subset)], cross[subset])
    rss = np.maximum(response @ response - fits @ cross, 1e-14 * (response @ response) + 1e-300)
    noise = np.sqrt(rss / np.maximum(len(y) - subsets.sum(axis=1) - 1, 1))
    return np.column_stack([y.mean() - fits @ means, fits]), noise


def _arm_weights(
    x: np.ndarray,
    y: np.ndarray,
    subsets: np.ndarray,
    complexity: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Fit on a random half, and weigh by the likelihood of the other."""
    train, test = np.array_split(rng.permutation(len(y)), 2)
    fits, noise = _least_squares(x[train], y[train], subsets)
    rss = np.square(y[test] - fits[:, :1] - fits[:, 1:] @ x[test].T).sum(axis=1)
    return normalise(-len(test) * np.log(noise) - rss / (2 * noise**2) - complexity)
