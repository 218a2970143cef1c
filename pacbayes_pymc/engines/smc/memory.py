"""Telling when the pilot's particles have moved enough."""

import math

import numpy as np

from pacbayes_pymc.engines.densities.mixture import robust_units
from pacbayes_pymc.engines.particles import Particles, Target

# Features are cut off at this many spreads, so that strays do not decide.
_FARTHEST = 3
# A mean has drifted if it moves by this many spreads, plus so many times what chance gives.
_LEAST_DRIFT = 0.05
_NOISE_MARGIN = 1.5
# Half of the noise is taken off a correlation, up to this much noise: small clouds must mix too.
_MOST_NOISE = 0.15
_LEAST_NORM = 1e-9  # a constant feature has none


class Memory:
    """Measures how much moved particles still resemble their starting points."""

    def __init__(self, particles: Particles, target: Target) -> None:
        self._target = target
        self._latest = self._features(particles)
        self._centre, self._spread = robust_units(self._latest)
        self._first = self._standardise(self._latest)

    def _features(self, particles: Particles) -> np.ndarray:
        return np.column_stack([particles.theta, particles.log_density(self._target)])

    def _tame(self, features: np.ndarray) -> np.ndarray:
        return np.clip((features - self._centre) / self._spread, -_FARTHEST, _FARTHEST)

    def _standardise(self, features: np.ndarray) -> np.ndarray:
        tame = self._tame(features)
        tame -= tame.mean(axis=0)
        return tame / (np.linalg.norm(tame, axis=0) + _LEAST_NORM)

    def compare(self, particles: Particles) -> tuple[float, np.ndarray | None]:
        """Return the slowest parameter's correlation, less noise, and the last sweep's drift.

        A cloud that lags behind its target shifts as a whole, though each particle may have
        forgotten its start. The drift is None if noise explains it.
        """
        features = self._features(particles)
        # The largest of this many chance correlations.
        noise = math.sqrt(2 * math.log(features.shape[1]) / len(features))
        correlation = (self._first * self._standardise(features)).sum(axis=0).max()
        shift = (self._tame(features) - self._tame(self._latest)).mean(axis=0)
        shift[np.abs(shift) < _LEAST_DRIFT + _NOISE_MARGIN * noise] = 0
        self._latest = features
        drift = None
        if shift.any():
            drift = (shift / np.abs(shift).max() * self._spread)[:-1]
            self._centre, self._spread = robust_units(features)
        return float(correlation) - min(noise, _MOST_NOISE) / 2, drift
