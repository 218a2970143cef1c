"""How the many parameters of a hierarchy follow its few: in their means and in their scales.

Dividing that out turns a funnel into a ball, whether the model was written centred or not.
"""

from dataclasses import dataclass

import numpy as np

from pacbayes_pymc.data import blocks
from pacbayes_pymc.engines.densities.scales import TINY, matrix_power, robust_units

# A variable with more values than this is a set of effects. Each leader adds to the cost of a step.
_LARGEST_LEADING_VARIABLE = 12
_MOST_LEADERS = 16
_DRAWS_PER_LEADER = 30
# Further out than so many spreads the leaders have no more say, so that no scale runs away.
FARTHEST = 5.0
# Means and scales are fitted in turn, and settle quickly.
_ROUNDS = 3
# Neighbouring draws of a chain are alike, which about doubles the variance of their mean.
_DEPENDENCE = 2.0
_RIDGE = 1e-8  # keeps a regression on a constant leader solvable


def leaders_of(labels: np.ndarray, draws: int, priorities: np.ndarray | None = None) -> np.ndarray:
    """Return the columns of the small variables; of too many, those of highest priority."""
    _, owners, counts = np.unique(labels, return_inverse=True, return_counts=True)
    sizes = counts[owners]
    small = np.flatnonzero((sizes <= _LARGEST_LEADING_VARIABLE) & (sizes < sizes.max()))
    order = np.argsort(sizes[small] if priorities is None else -priorities[small], kind="stable")
    return np.sort(small[order[: min(_MOST_LEADERS, draws // _DRAWS_PER_LEADER)]])


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """The map θ = means[0] + g · means[1:] + exp(g · log_scales) · v.

    Here g is the whitened `leaders`, whose own columns the map leaves as they are.
    """

    leaders: np.ndarray
    centre: np.ndarray
    whitening: np.ndarray
    means: np.ndarray
    log_scales: np.ndarray

    @classmethod
    def none(cls, columns: int) -> "Hierarchy":
        """Return the map that changes nothing."""
        means = np.zeros((1, columns))
        return cls(np.zeros(0, dtype=np.intp), np.zeros(0), np.zeros((0, 0)), means, means[1:])

    @classmethod
    def fitted(
        cls, theta: np.ndarray, forces: np.ndarray | None, leaders: np.ndarray, labels: np.ndarray
    ) -> "Hierarchy":
        """Fit to draws. The log density's gradients there, the `forces`, remove most noise."""
        centre, spread = units = robust_units(theta[:, leaders])
        unit = units.tamed(theta[:, leaders], FARTHEST)
        covariance = unit.T @ unit / len(unit) + _RIDGE * np.eye(len(leaders))
        whitening = matrix_power(covariance, -0.5) if len(leaders) else covariance
        means = np.zeros((1 + len(leaders), theta.shape[1]))
        log_scales = np.zeros_like(means[1:])
        found = cls(leaders, centre, whitening / spread[:, None], means, log_scales)
        lead = found._lead(theta)
        following = np.ones(len(labels), dtype=bool)
        following[leaders] = False
        for label in np.unique(labels[following]):
            columns = np.flatnonzero(following & (labels == label))
            means[:, columns], log_scales[:, columns] = _regression(lead, theta, forces, columns)
        return found

    def _lead(self, theta: np.ndarray) -> np.ndarray:
        white = (theta[:, self.leaders] - self.centre) @ self.whitening
        return np.clip(white, -FARTHEST, FARTHEST)

    def undo(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return v, and the log of the volume that the map gives a unit of it."""
        lead = self._lead(theta)
        log_scales = lead @ self.log_scales
        residuals = theta - self.means[0] - lead @ self.means[1:]
        return residuals * np.exp(-log_scales), log_scales.sum(axis=1)


def _regression(
    lead: np.ndarray, theta: np.ndarray, forces: np.ndarray | None, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Regress the means and the log scales of one variable's columns on the whitened leaders."""
    design = np.column_stack([np.ones(len(lead)), lead])
    size, width = design.shape
    products = (design[:, :, None] * design[:, None, :]).reshape(size, -1)
    log_scales = np.zeros((lead.shape[1], len(columns)))

    def one_round(part: slice) -> tuple[np.ndarray, ...]:
        """Return the means given the scales, what the scales still miss, and its variance."""
        scales = np.exp(lead @ log_scales[:, part])
        aim = own = theta[:, columns[part]]
        if forces is not None:
            pull = forces[:, columns[part]] * scales
            # For a normal this step along the gradient leads to the very mean.
            aim = own + scales * pull / (np.square(pull).mean(axis=0) + TINY)
        weights = scales**-2
        normal = (weights.T @ products).reshape(-1, width, width) + _RIDGE * np.eye(width)
        means = np.linalg.solve(normal, ((weights * aim).T @ design)[:, :, None])[:, :, 0].T
        sizes = _relative((own - design @ means) / scales)
        # As a scale grows, the residuals grow and the gradients shrink.
        excess = sizes - 1 if forces is None else (sizes - _relative(pull)) / 2
        variances = _DEPENDENCE * np.square(lead).T @ np.square(excess) / size**2
        return means, lead.T @ excess / size, variances

    parts = list(blocks(len(columns), size))
    for _ in range(_ROUNDS):
        _, misses, variances = map(np.hstack, zip(*map(one_round, parts), strict=True))
        log_scales = _pooled(log_scales + misses, variances)
    return np.hstack([one_round(part)[0] for part in parts]), log_scales


def _relative(values: np.ndarray) -> np.ndarray:
    sizes = np.abs(values)
    return sizes / (sizes.mean(axis=0) + TINY)


def _pooled(estimates: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Shrink each row's noisy estimates towards their mean, and that towards 0."""
    noise = variances.mean(axis=1, keepdims=True) + TINY
    mean = estimates.mean(axis=1, keepdims=True)
    between = np.maximum(estimates.var(axis=1, keepdims=True) - noise, 0)
    common = mean * mean**2 / (mean**2 + noise / estimates.shape[1])
    return common + (estimates - mean) * between / (between + noise)
