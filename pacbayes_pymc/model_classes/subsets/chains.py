"""The posterior by Markov chains, with an unbiased ln Z and so with prior masses.

A pilot chain is summarised as a normalised proposal. Importance sampling from that gives each
chain an unbiased Ẑ and, by resampling, its first state. The chain then leaves the posterior
invariant for a number of sweeps that was fixed beforehand. So each of its states is a particle of
a frozen SMC run, whether or not the chain mixes.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from pacbayes_pymc.execution import lazy
from pacbayes_pymc.model_classes.protocol import Sampling
from pacbayes_pymc.model_classes.subsets.compiled.search import Record
from pacbayes_pymc.model_classes.subsets.compiled.space import Space
from pacbayes_pymc.model_classes.subsets.model_prior import ModelPrior
from pacbayes_pymc.model_classes.subsets.proposal import SubsetProposal
from pacbayes_pymc.model_classes.subsets.solution import Sample, Solution, on_all_cores
from pacbayes_pymc.smc import log_mean, normalise
from pacbayes_pymc.smc.route import require_survivors
from pacbayes_pymc.smc.weights import pooled

State = tuple[np.ndarray, int, np.ndarray]
Triple = tuple[np.ndarray, np.ndarray, np.ndarray]

# Budgets, in the compiled code's units of work (about a nanosecond).
_PILOT_WORK = 3e7
_WORK_PER_DRAW = 1.5e5
_STRETCH = 2e8  # Ctrl-C is noticed between stretches


class Walker(Protocol):
    """A chain's target. A state is a subset, a node and, unless integrated out, coefficients."""

    @property
    def space(self) -> Space: ...
    @property
    def nodes(self) -> int: ...
    @property
    def columns(self) -> int: ...
    @property
    def tuning_rounds(self) -> int: ...
    def first_state(self) -> State: ...
    def walk(self, record: Record, thin: int, rng: np.random.Generator) -> None: ...
    def tuned(self, betas: np.ndarray) -> "Walker": ...
    def weigh(
        self, subsets: np.ndarray, nodes: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]: ...
    def complete(
        self, subsets: np.ndarray, nodes: np.ndarray, betas: np.ndarray, rng: np.random.Generator
    ) -> Triple: ...
    def coefficients(self, mean: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Run:
    """Chains × states, each chain's Rao-Blackwellised means, and the work of one sweep."""

    subsets: np.ndarray
    nodes: np.ndarray
    betas: np.ndarray
    inclusion: np.ndarray
    mean: np.ndarray
    work: float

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


def _run(
    walker: Walker,
    starts: list[State],
    rngs: list[np.random.Generator],
    keep: int,
    thin: int,
    work: float,
) -> Run:
    """Keep `keep` states of each chain, `thin` sweeps apart. `work` is a guess for one sweep."""
    subsets, nodes, betas = (
        np.repeat(np.array(x)[:, None], keep + 1, axis=1) for x in zip(*starts, strict=True)
    )
    chains = len(starts)
    sums = [np.zeros((chains, size)) for size in (subsets.shape[2], walker.columns, 1)]
    stretch = max(1, int(_STRETCH / (work * thin)))
    for first in range(0, keep, stretch):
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
    inclusion, mean, spent = (x / (keep * thin) for x in sums)
    return Run(
        subsets[:, 1:], nodes[:, 1:], betas[:, 1:], inclusion, mean, max(100.0, spent.mean())
    )


class Chains(Solution):
    """Without `final`, this is the pilot alone: enough to guide a choice, and never certified."""

    def __init__(
        self,
        walker: Walker,
        prior: ModelPrior,
        sampling: Sampling,
        final: bool,
        starts: list[State] | None = None,
    ) -> None:
        self._prior, self._sampling, self._final = prior, sampling, final
        self.walker, self.pilot = self._run_pilot(walker, starts)
        self._every = 1
        self._chains = self._run_frozen() if final else self.pilot
        inclusion = self._chains.inclusion
        self.inclusion = np.clip(inclusion.mean(axis=0), 0, 1)
        self.inclusion_error = np.full(inclusion.shape[1], np.nan)
        if len(inclusion) > 1:
            self.inclusion_error = inclusion.std(axis=0, ddof=1) / math.sqrt(len(inclusion))
        self.mean = self.walker.coefficients(self._chains.mean.mean(axis=0))

    def _run_pilot(self, walker: Walker, starts: list[State] | None) -> tuple[Walker, Run]:
        rngs = [self._sampling.seed.rng("pilot", chain) for chain in range(2)]
        run = _run(
            walker, starts or [walker.first_state()] * 2, rngs, 8, 1, 1e3 * walker.columns**2 + 1
        )
        for _ in range(walker.tuning_rounds + (1 if starts else 2)):
            sweeps = int(np.clip(_PILOT_WORK / 3 / run.work, 15, 100))
            run = _run(walker, run.last, rngs, sweeps, 1, run.work)
            walker = walker.tuned(np.concatenate(run.betas[:, sweeps // 2 :]))
        effort = 4 if self._final else 1
        sweeps = int(effort * np.clip(_PILOT_WORK / run.work, 50, 600))
        thin = 1 + sweeps // (300 * effort + 1)
        return walker, _run(walker, run.last, rngs, sweeps // thin, thin, run.work)

    @cached_property
    def _proposal(self) -> SubsetProposal:
        subsets, nodes, _ = self.pilot.flat()
        return SubsetProposal(self.walker.space, subsets, nodes, self.walker.nodes)

    @cached_property
    def _importance(self) -> list[tuple[float, State]]:
        """For each chain, ln Ẑ and a state drawn in proportion to its weight."""
        walker, proposal = self.walker, self._proposal
        size = int(np.clip(10 * _PILOT_WORK / self.pilot.work, 200, 2 * self._sampling.draws + 200))
        size = size if self._final else min(size, 500)

        def one(chain: int) -> tuple[float, State]:
            rng = self._sampling.seed.rng("importance", chain)
            subsets, nodes = proposal.draw(size, rng)
            log_weights, betas = walker.weigh(subsets, nodes, rng)
            log_weights += self._log_prior(subsets) - proposal.log_density(subsets, nodes)
            require_survivors(log_weights)
            first = rng.choice(size, p=normalise(log_weights))
            return log_mean(log_weights), (subsets[first], nodes[first], betas[first])

        chains = self._sampling.chains if self._final else 2
        return on_all_cores([partial(one, c) for c in range(chains)], size * self.pilot.work / 20)

    def _log_prior(self, subsets: np.ndarray) -> np.ndarray:
        space = self.walker.space
        fits = space.starts[0] + subsets @ np.diff(space.starts) <= space.most_columns
        return np.where(fits, self._prior.log_weights(subsets), -np.inf)

    def _run_frozen(self) -> Run:
        sampling, work = self._sampling, self.pilot.work
        sweeps = int(
            np.clip(_WORK_PER_DRAW / work, 1, 36 if len(self.walker.space.log_odds) > 12 else 8)
        )
        self._every = 4 if sweeps >= 8 else 1  # the further states sharpen the models' frequencies
        rngs = [sampling.seed.rng("chain", chain) for chain in range(sampling.chains)]
        starts = [state for _, state in self._importance]
        return _run(
            self.walker, starts, rngs, sampling.draws * self._every, sweeps // self._every, work
        )

    @lazy
    def log_normalizer(self) -> float:
        return pooled([log_z for log_z, _ in self._importance])[0]

    @lazy
    def error(self) -> float:
        return pooled([log_z for log_z, _ in self._importance])[1]

    def models(self) -> tuple[np.ndarray, np.ndarray]:
        subsets, counts = np.unique(self._chains.flat()[0], axis=0, return_counts=True)
        return subsets, counts / counts.sum()

    @lazy
    def sample(self) -> Sample:
        subsets, nodes, betas = self._chains.flat(self._every)
        coefficients, noise, log_density = self.walker.complete(
            subsets, nodes, betas, self._sampling.seed.rng("draws")
        )
        log_normalizers = [log_z for log_z, _ in self._importance]
        # The node is no part of the hypothesis. Any normalised guess at it keeps the masses
        # unbiased.
        log_density += self._log_prior(subsets) - self._proposal.log_node_shares(subsets, nodes)
        log_density -= np.repeat(log_normalizers, len(subsets) // len(log_normalizers))
        return Sample(coefficients, noise, log_density, len(log_normalizers))
