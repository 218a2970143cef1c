"""Telling when the pilot's particles have moved enough."""

import math

import numpy as np

from pacbayes_pymc.engines.mixture import robust_units
from pacbayes_pymc.engines.particles import Particles, Target


class Memory:
    """Measures how much moved particles still resemble their starting points."""

    def __init__(self, particles: Particles, target: Target) -> None:
        self._target = target
        self._latest = self._features(particles)
        self._units = robust_units(self._latest)
        self._first = self._standardise(self._latest)

    def _features(self, particles: Particles) -> np.ndarray:
        return np.column_stack([particles.theta, particles.log_density(self._target)])

    def _tame(self, features: np.ndarray) -> np.ndarray:
        return np.clip((features - self._units[0]) / self._units[1], -3, 3)

    def _standardise(self, features: np.ndarray) -> np.ndarray:
        tame = self._tame(features)
        tame -= tame.mean(axis=0)
        return tame / (np.linalg.norm(tame, axis=0) + 1e-9)

    def compare(self, particles: Particles) -> tuple[float, np.ndarray | None]:
        """Return the slowest parameter's correlation, less noise, and the last sweep's drift.

        A cloud that lags behind its target shifts as a whole, though each particle may have
        forgotten its start. The drift is None if noise explains it.
        """
        before, after = self._latest, self._features(particles)
        noise = math.sqrt(2 * math.log(after.shape[1]) / len(after))
        correlation = (self._first * self._standardise(after)).sum(axis=0).max()
        shift = (self._tame(after) - self._tame(before)).mean(axis=0)
        shift[np.abs(shift) < 0.05 + 1.5 * noise] = 0
        drift = (shift / np.abs(shift).max() * self._units[1])[:-1] if shift.any() else None
        self._latest, self._units = after, robust_units(after) if shift.any() else self._units
        return float(correlation) - min(noise, 0.15) / 2, drift
