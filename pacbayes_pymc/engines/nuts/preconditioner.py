"""Coordinates in which a posterior is nearly a standard normal: a start and a metric in one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pacbayes_pymc.engines.densities.hierarchy import FARTHEST, Hierarchy, leaders_of
from pacbayes_pymc.engines.densities.low_rank import Normal
from pacbayes_pymc.engines.densities.mixture import squared_lengths
from pacbayes_pymc.engines.nuts import loops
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
        return loops.colour(np.ascontiguousarray(white), *self._arrays)

    def _pull(self, forces: np.ndarray, kept: np.ndarray) -> np.ndarray:
        return loops.pull(np.ascontiguousarray(forces), kept, *self._arrays)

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
