"""An unbiased ln Z by importance sampling, from a proposal that is fitted to a chain."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pacbayes_pymc.classes.subsets.compiled.space import Space
from pacbayes_pymc.classes.subsets.solvers.solution import State
from pacbayes_pymc.core.weights import choose, log_mean, log_sum, normalise
from pacbayes_pymc.engines.frozen_schedule import require_survivors

# A few groups follow how a subset's size goes with its node, and each still has many visits.
_GROUPS = 6
# Imagined visits keep every chance off 0 and 1, and draw a group's towards those of all.
_IMAGINED_VISITS = 0.1
_POOLED_VISITS = 3
# A visit to a node counts this much for its neighbours, and this much is spread over all nodes.
_TO_NEIGHBOURS = 0.1
_TO_ALL_NODES = 0.01

# Draws so many states, and returns their log weights, subsets, nodes and coefficients.
Weigher = Callable[[int, np.random.Generator], tuple[np.ndarray, ...]]


def _keys(subsets: np.ndarray) -> list[bytes]:
    return [row.tobytes() for row in np.packbits(subsets, axis=1)]


class SubsetProposal:
    """Half the draws repeat a visited subset, and half pick each term on its own.

    The visits are grouped by size, and each group has its own frequencies of terms and of nodes.
    """

    def __init__(
        self, space: Space, subsets: np.ndarray, nodes: np.ndarray, node_count: int
    ) -> None:
        self._space = space
        order = np.argsort(subsets.sum(axis=1), kind="stable")
        groups = np.array_split(order, min(_GROUPS, len(order)))
        self._visited = [subsets[group] for group in groups]
        overall = (subsets.sum(axis=0) + _IMAGINED_VISITS) / (len(subsets) + 2 * _IMAGINED_VISITS)
        hits = np.array([own.sum(axis=0) for own in self._visited])
        trials = np.array([self._possible(own).sum(axis=0) for own in self._visited])
        self._chances = (hits + _POOLED_VISITS * overall) / (trials + _POOLED_VISITS)
        counts = np.array(
            [np.bincount(nodes[group], minlength=node_count) for group in groups], float
        )
        padded = np.pad(counts, ((0, 0), (1, 1)))
        floor = _TO_ALL_NODES * len(order) / _GROUPS / node_count
        counts += _TO_NEIGHBOURS * (padded[:, 2:] + padded[:, :-2]) + floor
        self._node_shares = counts / counts.sum(axis=1, keepdims=True)

    def _possible(self, subsets: np.ndarray) -> np.ndarray:
        """Mark the terms whose parents are all in."""
        if len(self._space.listed) or not self._space.related.any():
            return np.ones(subsets.shape, dtype=bool)
        return 1.0 * ~subsets @ self._space.needs.T == 0

    def draw(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return independent subsets and nodes."""
        space = self._space
        groups = rng.integers(len(self._visited), size=size)
        if len(space.listed):
            subsets = space.listed[rng.integers(len(space.listed), size=size)]
        else:
            subsets = rng.random((size, self._chances.shape[1])) < self._chances[groups]
            for j in np.flatnonzero(space.needs.any(axis=1)):  # parents come before their children
                subsets[:, j] &= subsets[:, space.needs[j]].all(axis=1)
        repeated = rng.random(size) < 0.5
        for group, visited in enumerate(self._visited):
            rows = repeated & (groups == group)
            subsets[rows] = visited[rng.integers(len(visited), size=rows.sum())]
        return subsets, choose(self._node_shares[groups], rng)

    def log_density(self, subsets: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """Return the log probability of what `draw` can return."""
        if len(self._space.listed):
            apart = np.full((len(self._visited), len(subsets)), -np.log(len(self._space.listed)))
        else:
            apart = np.log(self._chances) @ subsets.T
            apart += np.log1p(-self._chances) @ (self._possible(subsets) & ~subsets).T
        places: dict[bytes, int] = {}
        which = np.array([places.setdefault(key, len(places)) for key in _keys(subsets)])
        repeats = np.zeros((len(self._visited), len(places) + 1))
        for group, visited in enumerate(self._visited):
            own = [places.get(key, -1) for key in _keys(visited)]
            np.add.at(repeats[group], own, 1 / len(visited))
        with np.errstate(divide="ignore"):
            joint = np.logaddexp(apart, np.log(repeats[:, which]))
        joint += np.log(self._node_shares[:, nodes])
        return log_sum(joint, axis=0) - np.log(2 * len(self._visited))

    def log_node_shares(self, subsets: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """Return a normalised guess at each node's probability given its subset's size."""
        largest = [visited.sum(axis=1).max() for visited in self._visited[:-1]]
        return np.log(self._node_shares[np.searchsorted(largest, subsets.sum(axis=1)), nodes])


class ChainEstimate(NamedTuple):
    """One chain's ln Ẑ, a state drawn in proportion to its weight, and ln Σ (weight/draws)²."""

    log_normalizer: float
    state: State
    log_squares: float


def estimate(weigh: Weigher, size: int, batches: int, rng: np.random.Generator) -> ChainEstimate:
    """Pick a state from each batch, and then a batch, so that one batch at a time is in memory."""
    log_means, log_squares = np.empty((2, batches))
    states = []
    for batch in range(batches):
        log_weights, subsets, nodes, betas = weigh(size, rng)
        require_survivors(log_weights)
        first = rng.choice(size, p=normalise(log_weights))
        states.append((subsets[first].copy(), nodes[first], betas[first].copy()))
        log_means[batch] = log_mean(log_weights)
        log_squares[batch] = log_sum(2 * log_weights)
    picked = rng.choice(batches, p=normalise(log_means)) if batches > 1 else 0
    squares = log_sum(log_squares) - 2 * math.log(size * batches)
    return ChainEstimate(log_mean(log_means), states[picked], float(squares))


def effective_draws(estimates: list[ChainEstimate]) -> float:
    """Return the effective sample size of all chains' weights together."""
    total = log_sum(np.array([own.log_normalizer for own in estimates]))
    return math.exp(2 * total - log_sum(np.array([own.log_squares for own in estimates])))
