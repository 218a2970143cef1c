"""What a chain asks of its target, and running chains a stretch at a time."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from pacbayes_pymc.classes.subsets.compiled.search import Record
from pacbayes_pymc.classes.subsets.compiled.space import Space
from pacbayes_pymc.classes.subsets.solvers.solution import Sample
from pacbayes_pymc.core.threads import on_all_cores

State = tuple[np.ndarray, int, np.ndarray]
Triple = tuple[np.ndarray, np.ndarray, np.ndarray]

# Work is counted by the compiled code, in about nanoseconds. Ctrl-C is noticed between stretches.
_STRETCH = 2e8
# Even a sweep with nothing to do takes this much.
_LEAST_WORK = 100.0


class ChainTarget(Protocol):
    """A chain's target. A state is a subset, a node and, unless integrated out, coefficients."""

    @property
    def space(self) -> Space: ...
    @property
    def nodes(self) -> int: ...
    @property
    def columns(self) -> int: ...
    @property
    def tuning_rounds(self) -> int: ...
    @property
    def rugged(self) -> bool: ...
    @property
    def warnings(self) -> tuple[str, ...]: ...
    def first_state(self) -> State: ...
    def walk(self, record: Record, thin: int, rng: np.random.Generator) -> None: ...
    def tuned(self, betas: np.ndarray) -> "ChainTarget": ...
    def weigh(
        self, subsets: np.ndarray, nodes: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]: ...
    def complete(
        self, subsets: np.ndarray, nodes: np.ndarray, betas: np.ndarray, rng: np.random.Generator
    ) -> Sample: ...
    def coefficients(self, mean: np.ndarray) -> np.ndarray: ...
    def subset_means(self, subsets: np.ndarray) -> np.ndarray: ...


def like_together(subsets: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return an order in which equal states are neighbours, and the one that undoes it."""
    order = np.lexsort((nodes, *np.packbits(subsets, axis=1).T))
    return order, np.argsort(order)


@dataclass(frozen=True, eq=False)
class Run:
    """Chains × states, each chain's Rao-Blackwellised means, and the work of one sweep.

    `stretches` holds the inclusion probabilities of each part of each chain.
    """

    subsets: np.ndarray
    nodes: np.ndarray
    betas: np.ndarray
    inclusion: np.ndarray
    mean: np.ndarray
    work: float
    stretches: np.ndarray

    @property
    def last(self) -> list[State]:
        """Where each chain ended."""
        return list(zip(self.subsets[:, -1], self.nodes[:, -1], self.betas[:, -1], strict=True))

    def flat(self, every: int = 1) -> Triple:
        """Return every so-manyth state, chain after chain."""
        subsets, nodes, betas = (
            np.concatenate(x[:, every - 1 :: every]) for x in (self.subsets, self.nodes, self.betas)
        )
        return subsets, nodes, betas


def run_chains(
    walker: ChainTarget,
    starts: list[State],
    rngs: list[np.random.Generator],
    keep: int,
    thin: int,
    work: float,
    parts: int = 1,
) -> Run:
    """Keep `keep` states of each chain, `thin` sweeps apart. `work` is a guess for one sweep."""
    subsets, nodes, betas = (
        np.repeat(np.array(x)[:, None], keep + 1, axis=1) for x in zip(*starts, strict=True)
    )
    chains = len(starts)
    sums = [np.zeros((chains, size)) for size in (subsets.shape[2], walker.columns, 1)]
    stretch = max(1, min(int(_STRETCH / (work * thin)), math.ceil(keep / parts)))
    stretches = []
    for first in range(0, keep, stretch):
        before = sums[0].copy()
        part = slice(first, min(first + stretch, keep) + 1)
        records = [
            Record(subsets[c, part], nodes[c, part], betas[c, part], *(x[c] for x in sums))
            for c in range(chains)
        ]
        jobs = [
            partial(walker.walk, record, thin, rng)
            for record, rng in zip(records, rngs, strict=True)
        ]
        on_all_cores(jobs, work * thin * min(stretch, keep) * chains)
        stretches.append((sums[0] - before) / (min(stretch, keep - first) * thin))
    inclusion, mean, spent = (x / (keep * thin) for x in sums)
    work = max(_LEAST_WORK, spent.mean())
    return Run(
        subsets[:, 1:], nodes[:, 1:], betas[:, 1:], inclusion, mean, work, np.array(stretches)
    )
