"""Coordinates in which a posterior is nearly a standard normal: a start and a metric in one.

The map and its gradient are compiled, since they surround every call of a density.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pacbayes_pymc.core.compiling import compiled
from pacbayes_pymc.engines.densities.hierarchy import FARTHEST, Hierarchy, leaders_of
from pacbayes_pymc.engines.densities.low_rank import Normal
from pacbayes_pymc.engines.densities.scales import squared_lengths
from pacbayes_pymc.engines.problem import Density, evaluate

# A hierarchy has many numbers to fit and costs time, so it must cut the misfit to this share.
_WORTHWHILE = 0.8


@dataclass(frozen=True, eq=False)
class Preconditioner:
    """A one-to-one map from white points, through a normal and a hierarchy, to parameters."""

    normal: Normal
    hierarchy: Hierarchy

    @classmethod
    def fitted(cls, theta: np.ndarray, forces: np.ndarray, labels: np.ndarray) -> "Preconditioner":
        """Fit to draws and the gradients there, with a hierarchy if that fits clearly better."""
        columns = theta.shape[1]
        plain = Normal.fitted(theta, forces)
        # The product is 1 for a parameter on its own, and large for one that others depend on.
        leaders = leaders_of(labels, len(theta), theta.std(axis=0) * forces.std(axis=0))
        if len(leaders):
            hierarchy = Hierarchy.fitted(theta, forces, leaders, labels)
            inner = hierarchy.undo(theta)[0]
            bare = cls(Normal.standard(columns), hierarchy)
            pulled = bare._pull(forces, bare._colour(inner)[2])
            normal = Normal.fitted(inner, pulled)
            if _misfit(normal, inner, pulled) < _WORTHWHILE * _misfit(plain, theta, forces):
                return cls(normal, hierarchy)
        return cls(plain, Hierarchy.none(columns))

    @cached_property
    def _arrays(self) -> tuple[tuple, tuple]:
        own = self.hierarchy
        arrays = (own.leaders, own.centre, own.whitening, own.means, own.log_scales)
        return tuple(self.normal), (*map(np.ascontiguousarray, arrays), FARTHEST)

    def _colour(self, white: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return _colour(np.ascontiguousarray(white), *self._arrays)

    def _pull(self, forces: np.ndarray, kept: np.ndarray) -> np.ndarray:
        return _pull(np.ascontiguousarray(forces), kept, *self._arrays)

    @cached_property
    def _log_volume(self) -> float:
        return self.normal.log_volume

    def colour(self, white: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each white point's parameters, and the log of the volume that a unit has there."""
        theta, log_volumes, _ = self._colour(white)
        return theta, log_volumes + self._log_volume

    def whiten(self, theta: np.ndarray) -> np.ndarray:
        """Undo `colour`."""
        return self.normal.whiten(self.hierarchy.undo(theta)[0])

    def evaluate(self, density: Density, white: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the white points' log density, which has the same integral, and its gradients."""
        theta, log_volumes, kept = self._colour(white)
        values, forces = evaluate(density, theta)
        return values + log_volumes + self._log_volume, self._pull(forces, kept)

    def carried(self, density: Density) -> Density:
        """Return `evaluate` for one point, without its constant."""

        def white_density(white: np.ndarray) -> tuple[float, np.ndarray]:
            theta, log_volumes, kept = self._colour(white[None])
            value, force = density(theta[0])
            return value + log_volumes[0], self._pull(force[None], kept)[0]

        return white_density


def _misfit(normal: Normal, draws: np.ndarray, forces: np.ndarray) -> float:
    """Return the Fisher divergence: how far the gradients are from the normal's own."""
    return float(squared_lengths(normal.whiten(draws) + normal.pull(forces)).mean())


@compiled
def _colour(
    white: np.ndarray, normal: tuple, hierarchy: tuple
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each point's θ and the hierarchy's log volume; and for `_pull`, its v and scales."""
    mean, unit, directions, growths = normal
    leaders, _, _, means, log_scales, farthest = hierarchy
    size, columns = white.shape
    theta = np.empty((size, columns))
    log_volumes = np.zeros(size)
    kept = np.zeros((size, 2, columns))
    for i in range(size):
        inner = kept[i, 0]
        scales = kept[i, 1]
        _stretch(white[i], directions, growths, inner)
        for j in range(columns):
            inner[j] = mean[j] + unit[j] * inner[j]
            theta[i, j] = means[0, j]
        for k in range(len(leaders)):
            lead = min(max(_lead(inner, hierarchy, k), -farthest), farthest)
            for j in range(columns):
                theta[i, j] += lead * means[k + 1, j]
                scales[j] += lead * log_scales[k, j]
        for j in range(columns):
            log_volumes[i] += scales[j]
            scales[j] = np.exp(scales[j]) if len(leaders) else 1.0
            theta[i, j] += scales[j] * inner[j]
    return theta, log_volumes, kept


@compiled
def _pull(forces: np.ndarray, kept: np.ndarray, normal: tuple, hierarchy: tuple) -> np.ndarray:
    """Turn the gradients of a log density of θ into those of the white points' log density."""
    _, unit, directions, growths = normal
    leaders, _, whitening, means, log_scales, farthest = hierarchy
    size, columns = forces.shape
    pulled = np.empty((size, columns))
    on_inner = np.empty(columns)
    for i in range(size):
        force = forces[i]
        inner = kept[i, 0]
        scales = kept[i, 1]
        for j in range(columns):
            on_inner[j] = force[j] * scales[j]
        for k in range(len(leaders)):
            if abs(_lead(inner, hierarchy, k)) >= farthest:
                continue
            on_lead = 0.0
            for j in range(columns):
                on_lead += force[j] * means[k + 1, j]
                on_lead += (1 + force[j] * scales[j] * inner[j]) * log_scales[k, j]
            for place in range(len(leaders)):
                on_inner[leaders[place]] += whitening[place, k] * on_lead
        for j in range(columns):
            on_inner[j] *= unit[j]
        _stretch(on_inner, directions, growths, pulled[i])
    return pulled


@compiled
def _stretch(
    vector: np.ndarray, directions: np.ndarray, growths: np.ndarray, result: np.ndarray
) -> None:
    """Lengthen a vector along orthonormal directions, each by the factor 1 + its growth."""
    for j in range(len(vector)):
        result[j] = vector[j]
    for k in range(len(growths)):
        along = 0.0
        for j in range(len(vector)):
            along += directions[k, j] * vector[j]
        along *= growths[k]
        for j in range(len(vector)):
            result[j] += along * directions[k, j]


@compiled
def _lead(inner: np.ndarray, hierarchy: tuple, k: int) -> float:
    leaders, centre, whitening = hierarchy[:3]
    total = 0.0
    for place in range(len(leaders)):
        total += (inner[leaders[place]] - centre[place]) * whitening[place, k]
    return total
