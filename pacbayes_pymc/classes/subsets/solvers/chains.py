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

from pacbayes_pymc.classes.subsets.compiled.search import Record
from pacbayes_pymc.classes.subsets.compiled.space import Space
from pacbayes_pymc.classes.subsets.priors.model_prior import ModelPrior
from pacbayes_pymc.classes.subsets.solvers import importance
from pacbayes_pymc.classes.subsets.solvers.importance import Estimate, State
from pacbayes_pymc.classes.subsets.solvers.proposal import SubsetProposal
from pacbayes_pymc.classes.subsets.solvers.solution import Sample, Solution, on_all_cores
from pacbayes_pymc.core.draws import Sampling
from pacbayes_pymc.core.execution import lazy
from pacbayes_pymc.core.weights import pooled

Triple = tuple[np.ndarray, np.ndarray, np.ndarray]

# Budgets, in the compiled code's units of work (about a nanosecond).
_PILOT_WORK = 3e7
_WORK_PER_DRAW = 1.5e5
_STRETCH = 2e8  # Ctrl-C is noticed between stretches
_IMPORTANCE_WORK = 2e8  # for each chain's ln Z, where the target has narrow peaks
_WORK_TO_PROPOSE = 2e3  # for each importance draw, outside the compiled code

# With fewer effective importance draws, even the error of ln Z is unreliable.
_FEWEST_EFFECTIVE = 30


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
    @property
    def rugged(self) -> bool: ...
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
        self.warnings = self._diagnose()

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

    def _weighed(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Draw from the proposal; return log weights, subsets, nodes and coefficients."""
        subsets, nodes = self._proposal.draw(size, rng)
        log_weights, betas = self.walker.weigh(subsets, nodes, rng)
        log_weights += self._log_prior(subsets) - self._proposal.log_density(subsets, nodes)
        return log_weights, subsets, nodes, betas

    @cached_property
    def _importance_plan(self) -> tuple[int, int]:
        """The size and the number of each chain's batches, fixed before any is drawn."""
        size = int(np.clip(10 * _PILOT_WORK / self.pilot.work, 200, 2 * self._sampling.draws + 200))
        if not self._final:
            return min(size, 500), 1
        most = int(_IMPORTANCE_WORK / (size * (self.pilot.work / 20 + _WORK_TO_PROPOSE)))
        if not self.walker.rugged or most < 2:
            return size, 1
        rng = self._sampling.seed.rng("trial")
        return size, importance.batches_needed(self._weighed, size, most, rng)

    @cached_property
    def _importance(self) -> list[Estimate]:
        size, batches = self._importance_plan
        self._proposal  # noqa: B018 - builds it before the threads share it
        seed = self._sampling.seed
        jobs = [
            partial(importance.estimate, self._weighed, size, batches, seed.rng("importance", c))
            for c in range(self._sampling.chains if self._final else 2)
        ]
        return on_all_cores(jobs, size * batches * self.pilot.work / 20)

    def _diagnose(self) -> tuple[str, ...]:
        """A list of candidates is compared by ln Z's own draws, so there they must be many."""
        if not (self._final and self.walker.rugged and len(self.walker.space.listed) > 1):
            return ()
        effective = importance.effective_draws(self._importance)
        if effective >= _FEWEST_EFFECTIVE:
            return ()
        return (
            f"ln Z is noisy: under this loss the posterior has narrow peaks, and only "
            f"{effective:.0f} draws count. It may be lower than it should by more than its error. "
            "Lower `learning_rate`, or use the Brier loss. The certificate holds regardless.",
        )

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
        starts = [own.state for own in self._importance]
        return _run(
            self.walker, starts, rngs, sampling.draws * self._every, sweeps // self._every, work
        )

    @lazy
    def log_normalizer(self) -> float:
        return pooled([own.log_normalizer for own in self._importance])[0]

    @lazy
    def error(self) -> float:
        draws = math.prod(self._importance_plan) * len(self._importance)
        return importance.standard_error(self._importance, draws)

    def models(self) -> tuple[np.ndarray, np.ndarray]:
        subsets, counts = np.unique(self._chains.flat()[0], axis=0, return_counts=True)
        return subsets, counts / counts.sum()

    @lazy
    def sample(self) -> Sample:
        subsets, nodes, betas = self._chains.flat(self._every)
        coefficients, noise, log_density = self.walker.complete(
            subsets, nodes, betas, self._sampling.seed.rng("draws")
        )
        log_normalizers = [own.log_normalizer for own in self._importance]
        # The node is no part of the hypothesis. Any normalised guess at it keeps the masses
        # unbiased.
        log_density += self._log_prior(subsets) - self._proposal.log_node_shares(subsets, nodes)
        log_density -= np.repeat(log_normalizers, len(subsets) // len(log_normalizers))
        return Sample(coefficients, noise, log_density, len(log_normalizers))
