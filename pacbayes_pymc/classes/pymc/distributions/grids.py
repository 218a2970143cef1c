"""The loops of `quadrature`. Between two nodes, a log density is taken to be linear."""

import numpy as np

from pacbayes_pymc.core.compiling import compiled

# Nodes are spread by this power of a cell's mass, which keeps enough of them in the tails.
_FLATTENING = 0.4
# Cells with this share of that power, at either end, are dropped.
_NEGLIGIBLE = 3e-4
# The cell in which the support ends must be this much smaller than the others.
_END_FACTOR = 50


@compiled
def refine(nodes: np.ndarray, logs: np.ndarray, moving: np.ndarray, whole: bool) -> np.ndarray:
    """Move some grids towards their mass. Return the largest share that a cell of each had."""
    count = nodes.shape[1]
    largest = np.zeros(len(nodes))
    reached = np.zeros(count)
    for i in np.flatnonzero(moving):
        old = nodes[i].copy()
        top = logs[i].max()
        if top == -np.inf:
            continue
        total = 0.0
        for k in range(count - 1):
            width = old[k + 1] - old[k]
            most = width * np.exp(max(logs[i, k], logs[i, k + 1]) - top)
            total += most
            if not whole or width > 1:
                holds_end = min(logs[i, k], logs[i, k + 1]) == -np.inf
                largest[i] = max(largest[i], most * (_END_FACTOR if holds_end else 1))
            reached[k + 1] = reached[k] + most**_FLATTENING
        if total == 0:
            continue
        largest[i] /= total
        k = 0
        for j in range(count):
            # Short steps at both ends follow the tails, and find where the support ends.
            level = np.sin(np.pi / 2 * j / (count - 1)) ** 2
            level = reached[-1] * min(max(level, _NEGLIGIBLE), 1 - _NEGLIGIBLE)
            while reached[k + 1] < level:
                k += 1
            share = (level - reached[k]) / (reached[k + 1] - reached[k])
            if j in (0, count - 1):
                share = j / (count - 1)
            nodes[i, j] = old[k] + share * (old[k + 1] - old[k])
        if whole:
            nodes[i] = np.rint(nodes[i])
    return largest


@compiled
def _cell(width: float, left: float, right: float) -> tuple[float, float]:
    """Return a cell's mass, and its mean as a share of its width."""
    rise = right - left
    if not np.isfinite(rise):  # the support ends in this cell
        return width * np.exp(max(left, right)) / 2, 0.25 if left > right else 0.75
    if abs(rise) < 1e-4:
        return width * np.exp(left + rise / 2), 0.5 + rise / 12
    mass = width * (np.exp(right) - np.exp(left)) / rise
    return mass, 1 / -np.expm1(-rise) - 1 / rise


@compiled
def summarise(
    nodes: np.ndarray,
    logs: np.ndarray,
    atoms: np.ndarray,
    levels: np.ndarray,
    whole: bool,
    tolerance: float,
) -> np.ndarray:
    """Return each grid's quantile at its level, or its mean where that is NaN.

    `atoms` are the densities at 0. One that makes up the mass that a grid lacks is a probability.
    """
    found = np.full(len(nodes), np.nan)
    masses = np.zeros(2 * nodes.shape[1] - 1)
    means = np.zeros(len(masses))
    for i in range(len(nodes)):
        x = nodes[i]
        top = logs[i].max()
        if top == -np.inf:
            continue
        _fill(x, logs[i] - top, whole, masses, means)
        total = masses.sum()
        integral = total * np.exp(top)
        atom = atoms[i] if abs(integral + atoms[i] - 1) < min(tolerance, abs(integral - 1)) else 0.0
        if np.isnan(levels[i]):
            found[i] = (1 - atom) * (masses * means).sum() / total
        elif levels[i] < atom:
            found[i] = 0.0
        else:
            found[i] = _quantile(x, masses, total * (levels[i] - atom) / (1 - atom), whole)
    return found


@compiled
def totals(nodes: np.ndarray, logs: np.ndarray, whole: bool) -> np.ndarray:
    """Return the mass on each grid."""
    found = np.zeros(len(nodes))
    masses = np.zeros(2 * nodes.shape[1] - 1)
    for i in range(len(nodes)):
        _fill(nodes[i], logs[i], whole, masses, np.zeros(len(masses)))
        found[i] = masses.sum()
    return found


@compiled
def _fill(
    x: np.ndarray, logs: np.ndarray, whole: bool, masses: np.ndarray, means: np.ndarray
) -> None:
    """Give each node, which only a whole number has, and each cell in turn a mass and a mean."""
    for k in range(len(x)):
        counts = whole and (k == 0 or x[k] > x[k - 1])
        masses[2 * k] = np.exp(logs[k]) if counts else 0.0
        means[2 * k] = x[k]
    for k in range(len(x) - 1):
        width = x[k + 1] - x[k]
        inner = max(width - whole, 0.0)
        # Between whole numbers the cell ends half a step before each node.
        inset = (logs[k + 1] - logs[k]) * (width - inner) / (2 * width) if inner else 0.0
        inset = inset if np.isfinite(inset) else 0.0
        mass, share = _cell(inner, logs[k] + inset, logs[k + 1] - inset)
        masses[2 * k + 1] = mass
        means[2 * k + 1] = x[k] + (width - inner) / 2 + share * inner


@compiled
def _quantile(x: np.ndarray, masses: np.ndarray, level: float, whole: bool) -> float:
    for place in range(len(masses)):
        if 0 < masses[place] >= level:
            k = place // 2
            if place % 2 == 0:
                return x[k]
            found = x[k] + whole / 2 + level / masses[place] * (x[k + 1] - x[k] - whole)
            return np.rint(found) if whole else found
        level -= masses[place]
    return x[-1]
