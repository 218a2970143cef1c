"""Mixtures of normals, which stand for the posteriors of past tasks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from pacbayes_pymc.engines.densities.mixture import Mixture, fit_mixture

_NORMAL = 1e7  # degrees of freedom at which a t is a normal
# A summary keeps this many normals, enough for a few modes or a curved ridge.
_COMPONENTS = 4
# This share of each variance keeps a covariance positive definite.
_JITTER = 1e-10
# Valleys are sought between so many of the heaviest components, at so many points of each line.
_HEAVIEST = 30
_POINTS_ON_LINE = 21
# NUTS seldom crosses a valley of this many nats.
_DEEP_VALLEY = 6
# Missing a mode of less weight changes little.
_LIGHTEST_MODE = 0.03


@dataclass(frozen=True, eq=False)
class Normals:
    """Weights that sum to 1, means, and covariance matrices."""

    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray

    @classmethod
    def single(cls, mean: np.ndarray, covariance: np.ndarray) -> "Normals":
        """Return one normal."""
        return cls(np.ones(1), mean[None], covariance[None])

    @classmethod
    def of_draws(cls, draws: np.ndarray, floor: np.ndarray) -> "Normals":
        """Keep the draws' modes and correlations. A constant column gets the spread `floor`."""
        fitted = fit_mixture(draws, _COMPONENTS, _NORMAL)
        covariances = fitted.factors @ fitted.factors.transpose(0, 2, 1)
        extra = np.where(np.ptp(draws, axis=0) > 0, _JITTER * draws.var(axis=0), floor**2)
        return cls(fitted.weights, fitted.means, covariances + np.diag(extra))

    @classmethod
    def joined(cls, parts: list["Normals"], weights: np.ndarray) -> "Normals":
        """Mix mixtures."""
        shares = weights / weights.sum()
        return cls(
            np.concatenate([w * part.weights for w, part in zip(shares, parts, strict=True)]),
            np.concatenate([part.means for part in parts]),
            np.concatenate([part.covariances for part in parts]),
        )

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and covariance of the whole."""
        mean = self.weights @ self.means
        gaps = self.means - mean
        within = np.tensordot(self.weights, self.covariances, 1)
        return mean, within + (gaps.T * self.weights) @ gaps

    @cached_property
    def density(self) -> Mixture:
        """The same, for evaluating and drawing."""
        return Mixture(self.weights, self.means, np.linalg.cholesky(self.covariances), _NORMAL)

    def updated(self, other: "Normals", power: float) -> "Normals":
        """Return the normal in proportion to these moments' times a `power` of the other's."""
        precisions = [np.linalg.inv(self.moments[1]), power * np.linalg.inv(other.moments[1])]
        covariance = np.linalg.inv(precisions[0] + precisions[1])
        mean = covariance @ (precisions[0] @ self.moments[0] + precisions[1] @ other.moments[0])
        return Normals.single(mean, (covariance + covariance.T) / 2)

    def stretched(self, factors: np.ndarray) -> "Normals":
        """Return the whole with each column stretched about its mean by a factor."""
        means = self.means + (factors - 1) * (self.means - self.moments[0])
        return Normals(self.weights, means, self.covariances * np.outer(factors, factors))

    def separated_modes(self) -> int:
        """Count the groups of some weight between which the density falls too far for NUTS."""
        heavy = np.argsort(-self.weights)[:_HEAVIEST]
        means = self.means[heavy]
        steps = np.linspace(0, 1, _POINTS_ON_LINE)[:, None, None, None]
        lines = means[:, None] + steps * (means - means[:, None])
        heights = self.density.log_density(lines.reshape(-1, means.shape[1]))
        heights = heights.reshape(lines.shape[:3])
        depths = np.minimum(heights[0], heights[-1]) - heights.min(axis=0)
        _, groups = scipy.sparse.csgraph.connected_components(depths < _DEEP_VALLEY)
        return int((np.bincount(groups, self.weights[heavy]) > _LIGHTEST_MODE).sum())
