"""Finding labels that can be switched without changing the likelihood, as a mixture's can."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import combinations, islice

import numpy as np

from pacbayes_pymc.engines.particles import LogFactor, Target, log_density
from pacbayes_pymc.engines.problem import MOST_DENSE, Problem

# A longer axis is not searched. Under a prior that tells the labels apart, each evaluation goes
# through all their orders.
_MOST_LABELS = 20
_MOST_UNEQUAL_LABELS = 5
_MOST_CANDIDATES = 256
_PROBES = 4
_ROUNDING = 1e-9
# Where labels may be: along a variable's axis, or without one in its values.
Place = tuple[str, int | None]


@dataclass(frozen=True, eq=False)
class Swap:
    """Exchanges a label with the next: by a linear map, and in the `coded` columns' values."""

    label: int
    matrix: np.ndarray
    coded: np.ndarray

    def __call__(self, theta: np.ndarray) -> np.ndarray:
        result = theta @ self.matrix
        codes = result[:, self.coded]
        result[:, self.coded] = codes + (codes == self.label) - (codes == self.label + 1)
        return result

    def then(self, other: "Swap") -> "Swap":
        """Exchange the same labels in another place too."""
        return Swap(self.label, self.matrix @ other.matrix, self.coded | other.coded)


@dataclass(frozen=True, eq=False)
class Symmetry:
    """All orders of some labels. Each keeps volumes, and if it is `exact` the prior too."""

    swaps: list[Swap]
    exact: bool

    @property
    def labels(self) -> int:
        """How many there are."""
        return len(self.swaps) + 1

    @property
    def log_orders(self) -> float:
        """The logarithm of the number of orders."""
        return math.lgamma(self.labels + 1)

    def sorted(self, theta: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """Relabel each particle so that its row of `keys` would ascend."""
        theta, keys = theta.copy(), keys.copy()
        for end in range(len(self.swaps), 0, -1):
            for k, swap in enumerate(self.swaps[:end]):
                wrong = keys[:, k] > keys[:, k + 1]
                theta[wrong] = swap(theta[wrong])
                keys[wrong, k : k + 2] = keys[wrong, k : k + 2][:, ::-1]
        return theta

    def images(self, theta: np.ndarray) -> list[np.ndarray]:
        """Return the particles under every order."""
        found = [theta]
        for end in range(len(self.swaps)):
            block = list(found)
            for swap in self.swaps[end::-1]:
                block = [swap(image) for image in block]
                found += block
        return found

    def keys(self, real: np.ndarray) -> Iterator[np.ndarray]:
        """Yield sets of `real` columns that hold one value for each label, such as the means."""
        unit = np.eye(len(real))
        for first in np.flatnonzero(real):
            columns = [first]
            for swap in self.swaps:
                columns.append(np.abs(swap.matrix[columns[-1]]).argmax())
            if len(set(columns)) == self.labels and all(
                np.allclose(swap.matrix[:, columns], _exchanged(unit[:, columns], 1, swap.label))
                for swap in self.swaps
            ):
                yield np.array(columns)


def _exchanged(values: np.ndarray, axis: int, label: int) -> np.ndarray:
    order = np.arange(values.shape[axis])
    order[label : label + 2] = label + 1, label
    return values.take(order, axis)


def _swap_at(place: Place, label: int, problem: Problem) -> Swap | None:
    """Return None if the map is not linear, as under `ordered` or unequal bounds."""
    name, axis = place
    unit = np.eye(len(problem.labels))
    if axis is None:
        return Swap(label, unit, problem.labels == name)
    mixed = np.where(problem.discrete, 1.0, np.sin(1 + np.arange(len(unit))))
    natural = problem.constrain(np.vstack([unit, mixed]))
    natural[name] = _exchanged(natural[name], axis, label)
    images = problem.unconstrain(natural)
    # Other variables stay as they are, and rounding must not blur a mere exchange of columns.
    matrix = np.where(problem.labels == name, images[:-1], unit)
    matrix = np.where(np.abs(matrix - matrix.round()) < _ROUNDING, matrix.round(), matrix)
    linear = np.allclose(mixed @ matrix, images[-1], _ROUNDING, _ROUNDING)
    return Swap(label, matrix, np.zeros(len(unit), dtype=bool)) if linear else None


def _places(natural: dict[str, np.ndarray]) -> dict[int, list[Place]]:
    """Return the places by the number of labels. Only a number that some axis has is tried."""
    found: dict[int, list[Place]] = {}
    for name, values in natural.items():
        for axis, size in enumerate(values.shape):
            if axis and 1 < size <= _MOST_LABELS:
                found.setdefault(size, []).append((name, axis))
    for size, places in found.items():
        for name, values in natural.items():
            if values.dtype.kind != "f" and values.min() >= 0 and values.max() < size:
                places.append((name, None))
    return found


def _keeps(swap: Swap, target: Target, theta: np.ndarray) -> bool:
    both = log_density(target, np.vstack([theta, swap(theta)]))
    return np.allclose(both[: len(theta)], both[len(theta) :], _ROUNDING, _ROUNDING)


def symmetries(problem: Problem, energy: LogFactor, theta: np.ndarray) -> Iterator[Symmetry]:
    """Try switching labels in several variables at once, at some of a posterior's draws."""
    if theta.shape[1] > MOST_DENSE:
        return
    probes = theta[np.linspace(0, len(theta) - 1, _PROBES).astype(int)]
    for size, places in _places(problem.constrain(probes)).items():
        firsts = {place: own for place in places if (own := _swap_at(place, 0, problem))}
        subsets = (own for n in range(len(firsts), 0, -1) for own in combinations(firsts, n))
        for subset in islice(subsets, _MOST_CANDIDATES):
            if not _keeps(reduce(Swap.then, map(firsts.__getitem__, subset)), {energy: 1}, probes):
                continue
            parts = [[_swap_at(own, k, problem) for own in subset] for k in range(size - 1)]
            if not all(map(all, parts)):
                continue
            swaps = [reduce(Swap.then, filter(None, own)) for own in parts]
            if all(_keeps(swap, {energy: 1}, probes) for swap in swaps):
                exact = all(_keeps(swap, problem.constrained_prior, probes) for swap in swaps)
                if exact or size <= _MOST_UNEQUAL_LABELS:
                    yield Symmetry(swaps, exact)
