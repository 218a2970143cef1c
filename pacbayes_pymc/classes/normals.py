"""Mixtures of normals: fitted to one task's draws, or to the spread between tasks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from pacbayes_pymc.engines import Mixture, fit_mixture

_NORMAL = 1e7  # degrees of freedom at which a t is a normal


@dataclass(frozen=True, eq=False)
class Normals:
    """Weights that sum to 1, means, and covariance matrices."""

    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray

    @classmethod
    def of_draws(cls, draws: np.ndarray, floor: np.ndarray) -> "Normals":
        """Keep the draws' modes and correlations. A constant column gets the spread `floor`."""
        fitted = fit_mixture(draws, 4, _NORMAL)
        covariances = fitted.factors @ fitted.factors.transpose(0, 2, 1)
        extra = np.where(np.ptp(draws, axis=0) > 0, 1e-10 * draws.var(axis=0), floor**2)
        return cls(fitted.weights, fitted.means, covariances + np.diag(extra))

    @classmethod
    def joined(cls, parts: list["Normals"], weights: np.ndarray) -> "Normals":
        """Mix mixtures."""
        return cls(
            np.concatenate(
                [w * part.weights for w, part in zip(weights / weights.sum(), parts, strict=True)]
            ),
            np.concatenate([part.means for part in parts]),
            np.concatenate([part.covariances for part in parts]),
        )

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and covariance of the whole."""
        gaps = self.means - (mean := self.weights @ self.means)
        return mean, np.tensordot(self.weights, self.covariances, 1) + (
            gaps.T * self.weights
        ) @ gaps

    @cached_property
    def density(self) -> Mixture:
        """The same, for evaluating and drawing."""
        return Mixture(self.weights, self.means, np.linalg.cholesky(self.covariances), _NORMAL)

    def separated_modes(self) -> int:
        """Count the groups of some weight between which the density falls too far for NUTS."""
        heavy = np.argsort(-self.weights)[:30]
        means, steps = self.means[heavy], np.linspace(0, 1, 21)[:, None, None, None]
        lines = means[:, None] + steps * (means - means[:, None])
        heights = self.density.log_density(lines.reshape(-1, means.shape[1])).reshape(
            lines.shape[:3]
        )
        groups = scipy.sparse.csgraph.connected_components(
            np.minimum(heights[0], heights[-1]) - heights.min(axis=0) < 6
        )[1]
        return int((np.bincount(groups, self.weights[heavy]) > 0.03).sum())


def between_tasks(means: np.ndarray, covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and covariance of a new task's parameters, from each task's posterior.

    The posterior means vary by the true spread plus their own uncertainty, and EM takes the
    latter out. The result is widened for what few tasks leave unknown.
    """
    tasks, d = means.shape
    centre = means.mean(axis=0)
    unit = np.sqrt(means.var(axis=0) + np.median(covariances.diagonal(axis1=1, axis2=2), axis=0))
    points, noise = (means - centre) / unit, covariances / np.outer(unit, unit)
    mean, spread, doubt = np.zeros(d), np.eye(d), d / (d + tasks)
    for _ in range(30):
        precisions = np.linalg.inv(spread + noise)
        error = np.linalg.inv(precisions.sum(axis=0))
        mean = error @ np.einsum("tij,tj->i", precisions, points)
        gains = spread @ precisions
        gaps = np.einsum("tij,tj->ti", gains, points - mean)
        # One imagined task at the typical distance keeps the spread from collapsing to zero.
        spread = (gaps.T @ gaps + (spread - gains @ spread).sum(axis=0) + np.eye(d)) / (tasks + 1)
        spread = (spread + spread.T) / 2
    spread += doubt * (np.diag(np.diag(spread)) - spread)
    return centre + unit * mean, ((1 + 3 / tasks) * spread + error) * np.outer(unit, unit)
