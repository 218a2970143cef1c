"""Other ways to weigh models, each built from a classical BMA fit."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from pacbayes_pymc.averaging.average import EVIDENCE, Average, Weighting
from pacbayes_pymc.averaging.ensemble import Ensemble
from pacbayes_pymc.averaging.loo import left_out_log_densities
from pacbayes_pymc.averaging.stacking import STACKING
from pacbayes_pymc.core.draws import Draws, KnownPosterior, Posterior, Sampling
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.protocols import ClassWithData
from pacbayes_pymc.core.weights import log_of, normalise, resample
from pacbayes_pymc.data import blocks

# Each subset needs a fit and a leave-one-out score of its own, so only the leading ones compete.
_STACKED_SUBSETS = 12
# Gives the weights a Monte Carlo error of at most 0.03.
_BOOTSTRAPS = 300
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


class Best(Weighting):
    """All weight on the class with the most evidence."""

    def log_weights(self, average: Average) -> np.ndarray:
        return log_of(np.eye(len(average.posteriors))[EVIDENCE.log_weights(average).argmax()])


@dataclass(frozen=True, eq=False)
class PseudoBma(Weighting):
    """Weights from the leave-one-out score, averaged over a Bayesian bootstrap of the rows."""

    rng: np.random.Generator

    def log_weights(self, average: Average) -> np.ndarray:
        scores = np.array(average.by_class(left_out_log_densities))
        ensemble = average.ensemble
        totals = ensemble.repeats.sum() * scores * ensemble.powers / ensemble.repeats
        resampled = [totals @ self.rng.dirichlet(ensemble.repeats) for _ in range(_BOOTSTRAPS)]
        return log_of(normalise(np.array(resampled), axis=1).mean(axis=0))


@dataclass(frozen=True)
class _Peer:
    """`members` gives what stands for a class, which is nothing if the peer does not apply."""

    members: Callable[[ClassWithData, Posterior, Sampling], list[Posterior]]
    weighting: Callable[[np.random.Generator], Weighting] = lambda rng: EVIDENCE
    # If so, it takes one class only, and is not charged the BMA fit's time.
    fits_by_itself: bool = False


def _single_models(
    most: int, own: ClassWithData, whole: Posterior, sampling: Sampling
) -> list[Posterior]:
    return own.terms.single_models(whole, most, sampling) if own.terms else [whole]


def _by_bic(own: ClassWithData, whole: Posterior, sampling: Sampling) -> list[Posterior]:
    if own.terms:
        return list(filter(None, [own.terms.by_bic(sampling)]))
    if own.parameters is None:
        return []
    theta = whole.draws.theta
    n = len(own.rows)
    best = max(
        own.predictor.log_likelihood(theta[part], own.rows).sum(axis=1).max()
        for part in blocks(len(theta), n)
    )
    return [KnownPosterior(best - own.parameters * np.log(n) / 2, whole.draws)]


def soil(x: np.ndarray, y: np.ndarray, arm: bool, rng: np.random.Generator) -> KnownPosterior:
    """SOIL (Ye, Yang and Yang): least squares on the lasso path's subsets, weighed by BIC or ARM.

    Return the weighted fits as draws. Each column of `x` is standardised, and stands alone.
    """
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


def _by_soil(
    arm: bool, own: ClassWithData, whole: Posterior, sampling: Sampling
) -> list[Posterior]:
    x = own.terms.linear_columns() if own.terms else None
    return [] if x is None else [soil(x, own.rows.y, arm, sampling.seed.rng("soil"))]


PEERS = {
    "bic": _Peer(_by_bic),
    "best": _Peer(partial(_single_models, 1), lambda rng: Best()),
    "stacking": _Peer(partial(_single_models, _STACKED_SUBSETS), lambda rng: STACKING),
    "pseudo-bma": _Peer(partial(_single_models, _STACKED_SUBSETS), PseudoBma),
    "soil-bic": _Peer(partial(_by_soil, False), fits_by_itself=True),
    "soil-arm": _Peer(partial(_by_soil, True), fits_by_itself=True),
}


def peer_average(method: str, bma: Average, seed: Seed) -> tuple[Average, list[str]] | None:
    """Return a peer's average and the class behind each member; None if it does not apply."""
    peer = PEERS[method]
    classes = bma.ensemble.classes
    priors = dict(zip(classes, bma.ensemble.prior_weights, strict=True))
    by_class = {
        name: peer.members(own, bma.posteriors[name], bma.ensemble.sampling_of(name))
        for name, own in classes.items()
        if priors[name]
    }
    if not all(by_class.values()) or (len(by_class) > 1 and peer.fits_by_itself):
        return None
    owners = [name for name, members in by_class.items() for _ in members]
    members = [member for own in by_class.values() for member in own]
    weights = np.array([priors[name] for name in owners])
    ensemble = Ensemble(
        {str(place): classes[name] for place, name in enumerate(owners)},
        weights / weights.sum(),
        bma.ensemble.split,
    )
    posteriors = dict(zip(ensemble.members, members, strict=True))
    average = Average(ensemble, bma.tempering, posteriors, peer.weighting(seed.rng(method)))
    average.weights  # noqa: B018  (part of the peer's time, and not of the scoring's)
    return average, owners
