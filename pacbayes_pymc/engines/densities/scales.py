"""Centres, spreads and matrix roots that withstand strays, and columns that are constant."""

from typing import NamedTuple

import numpy as np

TINY = 1e-300  # keeps a logarithm or a quotient finite, and changes nothing else
# The quantiles that give a centre and a spread. A normal's outer two lie this many σ apart.
_QUANTILES = np.array([0.1, 0.5, 0.9])
_NORMAL_RANGE = 2.56
_CONSTANT_SPREAD = 1e-6  # of a constant column, relative to its size
_LEAST_EIGENVALUE = 1e-14  # relative to the largest; below it there is only rounding


def squared_lengths(vectors: np.ndarray) -> np.ndarray:
    """Return the squared norm along the last axis."""
    return np.einsum("...i,...i->...", vectors, vectors)


class RobustUnits(NamedTuple):
    """Of each column."""

    centre: np.ndarray
    spread: np.ndarray

    def tamed(self, values: np.ndarray, farthest: float) -> np.ndarray:
        """Standardise values, and cut them off at so many spreads."""
        return np.clip((values - self.centre) / self.spread, -farthest, farthest)


def robust_units(theta: np.ndarray) -> RobustUnits:
    """Return a centre and a positive spread for each column, whatever its tails."""
    ordered = np.sort(theta, axis=0)
    low, centre, high = ordered[(_QUANTILES * len(theta)).astype(int)]
    spread = np.where(high > low, (high - low) / _NORMAL_RANGE, ordered[-1] - ordered[0])
    least = np.maximum(np.abs(centre), 1.0) * _CONSTANT_SPREAD
    return RobustUnits(centre, np.where(spread > 0, spread, least))


def matrix_power(covariance: np.ndarray, power: float) -> np.ndarray:
    """Raise a symmetric matrix to a power, keeping it positive definite."""
    values, vectors = np.linalg.eigh(covariance)
    floor = _LEAST_EIGENVALUE * values[-1] if values[-1] > 0 else 1.0
    return (vectors * np.maximum(values, floor) ** power) @ vectors.T
