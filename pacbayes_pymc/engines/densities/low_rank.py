"""A normal that is fitted to draws and their gradients: diagonal, but for a few directions."""

from typing import NamedTuple

import numpy as np

from pacbayes_pymc.engines.densities.scales import matrix_power, robust_units

# Draws and gradients are cut off at this many spreads, so that strays do not set the scale.
_FARTHEST = 6
# Every direction is fitted if there are so many draws for each, up to a limit on a step's cost.
_DRAWS_PER_COLUMN = 3
_MOST_COLUMNS = 300
# Otherwise the directions are sought, and noise would make up more than these.
_DRAWS_PER_DIRECTION = 8
_DIRECTIONS = (12, 100)  # the few are tried first, and mostly suffice
# A strong direction distorts every column's unit, so directions and units are found in turn.
_ROUNDS = 2
# A direction that is stretched by less than this share is not worth its cost.
_LEAST_STRETCH = 0.05
_LEAST_SOUGHT_STRETCH = 0.25
_RIDGE = 1e-9  # keeps the map invertible along a direction in which nothing varies
# Where the target is flat, gradients say nothing and must not blow the unit up.
_LEAST_FORCE = 0.1


class Normal(NamedTuple):
    """mean + unit · (z + Σ growth · direction · ⟨direction, z⟩), for a standard normal z."""

    mean: np.ndarray
    unit: np.ndarray
    directions: np.ndarray
    growths: np.ndarray

    @classmethod
    def standard(cls, columns: int) -> "Normal":
        """Return the standard normal."""
        return cls(np.zeros(columns), np.ones(columns), np.zeros((0, columns)), np.zeros(0))

    @classmethod
    def fitted(cls, draws: np.ndarray, forces: np.ndarray) -> "Normal":
        """Solve S · cov(forces) · S = cov(draws), which is exact if the target is a normal."""
        draws, mean = _centred(draws)
        forces, mean_force = _centred(forces)
        size, columns = draws.shape
        spread = np.where(draws.any(axis=0), draws.std(axis=0), robust_units(mean[None])[1])
        unit = np.sqrt(spread / np.maximum(forces.std(axis=0), _LEAST_FORCE / spread))
        whole = columns <= min(_MOST_COLUMNS, size // _DRAWS_PER_COLUMN)
        found = cls(mean, unit, *_directions(draws / unit, forces * unit, whole))
        for _ in range(0 if whole or not len(found.growths) else _ROUNDS):
            white = found.whiten(draws + mean).std(axis=0)
            pulled = found.pull(forces).std(axis=0)
            unit = found.unit * np.sqrt((white + _RIDGE) / (pulled + _RIDGE))
            found = cls(mean, unit, *_directions(draws / unit, forces * unit, whole))
        # The mean gradient would be 0 but for the error in the draws' mean, and so undoes it.
        shift = np.clip(found.pull(mean_force), -1, 1)
        return found._replace(mean=mean + found.unit * found._stretch(shift, found.growths))

    def _stretch(self, vectors: np.ndarray, growths: np.ndarray) -> np.ndarray:
        return vectors + (vectors @ self.directions.T * growths) @ self.directions

    def whiten(self, draws: np.ndarray) -> np.ndarray:
        """Return each draw's z."""
        return self._stretch((draws - self.mean) / self.unit, 1 / (1 + self.growths) - 1)

    def pull(self, forces: np.ndarray) -> np.ndarray:
        """Return the gradients with respect to z."""
        return self._stretch(forces * self.unit, self.growths)

    @property
    def log_volume(self) -> float:
        """The log of the volume that a unit of z has."""
        return float(np.log(self.unit).sum() + np.log1p(self.growths).sum())


def _centred(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centre, spread = robust_units(values)
    tame = np.clip(values, centre - _FARTHEST * spread, centre + _FARTHEST * spread)
    mean = tame.mean(axis=0)
    tame -= mean
    return tame, mean


def _directions(
    draws: np.ndarray, forces: np.ndarray, whole: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the directions in which the draws are not standard, and their growths."""
    if whole:
        return _within(np.eye(draws.shape[1]), draws, forces, _LEAST_STRETCH)
    from sklearn.utils.extmath import randomized_svd

    sums = draws + forces  # which would be 0 under a standard normal
    most = max(1, min(len(draws) // _DRAWS_PER_DIRECTION, draws.shape[1]))
    for count in _DIRECTIONS:
        basis = randomized_svd(sums, min(count, most), n_iter=2, random_state=0)[2]
        directions, growths = _within(basis, draws, forces, _LEAST_SOUGHT_STRETCH)
        if 2 * len(growths) < count:
            break
    return directions, growths


def _within(
    basis: np.ndarray, draws: np.ndarray, forces: np.ndarray, least: float
) -> tuple[np.ndarray, np.ndarray]:
    identity = np.eye(len(basis))
    along = draws @ basis.T
    root = matrix_power(along.T @ along / len(draws) + _RIDGE * identity, 0.5)
    pulled = forces @ basis.T @ root
    curvature = pulled.T @ pulled / len(draws) + _LEAST_FORCE**2 * identity
    vectors, stretches, _ = np.linalg.svd(root @ matrix_power(curvature, -0.25))
    kept = np.abs(np.log(stretches)) > least
    return np.ascontiguousarray(vectors[:, kept].T @ basis), stretches[kept] - 1
