"""SOIL (Ye, Yang and Yang): least squares on the lasso path's subsets, with BIC or ARM weights."""

import warnings

import numpy as np

from pacbayes_pymc.core.draws import Draws, KnownPosterior
from pacbayes_pymc.core.weights import normalise, resample

# ARM's weights are averaged over this many random halvings, which leaves them little noise.
_SPLITS = 100
# The weighted fits become this many draws, for intervals and log scores.
_DRAWS = 2000
# Where the lasso's path ends, as a share of its first penalty. It ends early if it could
# interpolate the rows.
_PATH_END = 1e-4
_WIDE_PATH_END = 1e-2
# Keeps the normal equations of collinear columns solvable.
_RIDGE = 1e-9
# A perfect fit's residual sum of squares is lost in rounding, and must stay positive.
_LEAST_RSS_SHARE = 1e-14
_TINY = 1e-300


def soil(x: np.ndarray, y: np.ndarray, arm: bool, rng: np.random.Generator) -> KnownPosterior:
    """Return the weighted fits as draws. Each column of `x` is standardised, and stands alone."""
    n, p = x.shape
    subsets = _path_subsets(x, y, n // 2 - 2 if arm else n - 3)
    sizes = subsets.sum(axis=1)
    complexity = sizes * np.log(np.e * p / np.maximum(sizes, 1)) + 2 * np.log(sizes + 2)
    fits, noise = _least_squares(x, y, subsets)
    if arm:
        by_split = []
        for _ in range(_SPLITS):  # fit on a random half, and weigh by the likelihood of the other
            train, test = np.array_split(rng.permutation(n), 2)
            own, sigma = _least_squares(x[train], y[train], subsets)
            rss = np.square(y[test] - own[:, :1] - own[:, 1:] @ x[test].T).sum(axis=1)
            by_split.append(-len(test) * np.log(sigma) - rss / (2 * sigma**2) - complexity)
        weights = normalise(np.array(by_split), axis=1).mean(axis=0)
    else:
        log_rss = np.log(noise**2 * (n - sizes - 1))
        weights = normalise(-(n * log_rss + sizes * np.log(n)) / 2 - complexity)
    theta = np.column_stack([fits, noise])
    draws = Draws.equal(theta[resample(weights, _DRAWS, rng)], np.full(_DRAWS, -np.inf))
    return KnownPosterior(0.0, draws, centre=weights @ theta)


def _path_subsets(x: np.ndarray, y: np.ndarray, most: int) -> np.ndarray:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import lasso_path

    end = _WIDE_PATH_END if x.shape[1] >= len(y) else _PATH_END
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # only the supports are used
        path = lasso_path(x, (y - y.mean()) / y.std(), eps=end)[1]
    subsets = np.unique(np.vstack([np.zeros(x.shape[1], dtype=bool), path.T != 0]), axis=0)
    return subsets[subsets.sum(axis=1) <= max(most, 0)]


def _least_squares(
    x: np.ndarray, y: np.ndarray, subsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each subset's intercept and slopes, and its residual standard deviation."""
    means = x.mean(axis=0)
    centred = x - means
    response = y - y.mean()
    gram = centred.T @ centred + _RIDGE * np.eye(x.shape[1])
    cross = centred.T @ response
    fits = np.zeros((len(subsets), x.shape[1]))
    for fit, subset in zip(fits, subsets, strict=True):
        fit[subset] = np.linalg.solve(gram[np.ix_(subset, subset)], cross[subset])
    total = response @ response
    rss = np.maximum(total - fits @ cross, _LEAST_RSS_SHARE * total + _TINY)
    noise = np.sqrt(rss / np.maximum(len(y) - subsets.sum(axis=1) - 1, 1))
    return np.column_stack([y.mean() - fits @ means, fits]), noise
