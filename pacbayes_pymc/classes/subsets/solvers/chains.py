"""The posterior by Markov chains, with an unbiased ln Z and so with prior masses.

A warm-up chain is summarised as a normalised proposal. Importance sampling from that gives each
chain an unbiased Ẑ and, by resampling, its first state. The chain then leaves the posterior
invariant for a number of sweeps that was fixed beforehand. So each of its states is a particle of
a frozen SMC run, whether or not the chain mixes.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial, reduce

import numpy as np

from pacbayes_pymc.classes.subsets.compiled.search import Record
from pacbayes_pymc.classes.subsets.solvers import importance
from pacbayes_pymc.classes.subsets.solvers.conjugate import Conjugate
from pacbayes_pymc.classes.subsets.solvers.importance import ChainEstimate, SubsetProposal
from pacbayes_pymc.classes.subsets.solvers.reversible_jump import ReversibleJump
from pacbayes_pymc.classes.subsets.solvers.solution import Sample, Solution, State
from pacbayes_pymc.core.draws import Sampling
from pacbayes_pymc.core.execution import lazy
from pacbayes_pymc.core.threads import on_all_cores
from pacbayes_pymc.core.weights import effective_share, pooled
from pacbayes_pymc.engines.frozen_schedule import require_survivors

# What a chain walks on. The two have the same methods for it.
ChainTarget = Conjugate | ReversibleJump

# Work is counted by the compiled code, in about nanoseconds. Ctrl-C is noticed between stretches.
_STRETCH = 2e8
# Even a sweep with nothing to do takes this much.
_LEAST_WORK = 100.0

# Budgets, in the compiled code's units of work (about a nanosecond).
_WARMUP_WORK = 3e7
_WORK_PER_DRAW = 1.5e5
_IMPORTANCE_WORK = 2e8  # for each chain's ln Z, where the target has narrow peaks
_WORK_TO_PROPOSE = 2e3  # for each importance draw, outside the compiled code
_DRAWS_PER_SWEEP = 20  # importance draws that take a sweep's work
_FIRST_WORK = 1e3  # a high guess at a sweep's, for each pair of columns

# The warm-up has two chains, which first measure a sweep's work, then tune, and then are kept.
_WARMUP_CHAINS = 2
_MEASURING_SWEEPS = 8
_TUNING_WORK = _WARMUP_WORK / 3
_TUNING_SWEEPS = (15, 100)
_WARMUP_SWEEPS = (50, 600)
_WARMUP_STATES = 300
# A warm-up that shapes the proposal of a final run is this many times longer.
_FINAL_EFFORT = 4

# A batch of importance draws gets the work of some warm-ups, within these sizes.
_BATCH_WORK = 10 * _WARMUP_WORK
_SMALLEST_BATCH = 200
_LARGEST_PREVIEW_BATCH = 500
# Effective draws for each chain, which put its ln Z within about 0.05.
_WANTED = 400

# The most sweeps between draws. The subsets of many terms take more to mix.
_MANY_TERMS = 12
_SWEEPS_FOR_FEW = 8
_SWEEPS_FOR_MANY = 36
# Where there are sweeps to spare, further states sharpen the models' frequencies.
_STATES_PER_DRAW = 4

# With fewer effective importance draws, not even the error of ln Z is known.
_FEWEST_EFFECTIVE = 30
_STRETCHES = 8  # of each chain, whose means show its noise


@dataclass(frozen=True, eq=False)
class ChainRun:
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

    def flat(self, every: int = 1) -> list[np.ndarray]:
        """Return every so-manyth state, chain after chain."""
        states = self.subsets, self.nodes, self.betas
        return [np.concatenate(x[:, every - 1 :: every]) for x in states]


def _run_chains(
    target: ChainTarget,
    starts: list[State],
    rngs: list[np.random.Generator],
    keep: int,
    thin: int,
    work: float,
    parts: int = 1,
) -> ChainRun:
    """Keep `keep` states of each chain, `thin` sweeps apart. `work` is a guess for one sweep."""
    subsets, nodes, betas = (
        np.repeat(np.array(x)[:, None], keep + 1, axis=1) for x in zip(*starts, strict=True)
    )
    chains = len(starts)
    sums = [np.zeros((chains, size)) for size in (subsets.shape[2], target.columns, 1)]
    stretch = max(1, min(int(_STRETCH / (work * thin)), math.ceil(keep / parts)))
    stretches = []
    for first in range(0, keep, stretch):
        before = sums[0].copy()
        part = slice(first, min(first + stretch, keep) + 1)
        records = map(Record, subsets[:, part], nodes[:, part], betas[:, part], *sums)
        jobs = [partial(target.walk, own, thin, rngs[c]) for c, own in enumerate(records)]
        on_all_cores(jobs, work * thin * min(stretch, keep) * chains)
        stretches.append((sums[0] - before) / (min(stretch, keep - first) * thin))
    inclusion, mean, spent = (x / (keep * thin) for x in sums)
    work = max(_LEAST_WORK, spent.mean())
    return ChainRun(
        subsets[:, 1:], nodes[:, 1:], betas[:, 1:], inclusion, mean, work, np.array(stretches)
    )


def _inclusion_error(run: ChainRun) -> np.ndarray:
    """A few chains can agree by chance, so their stretches are compared too."""
    chains, states, _ = run.subsets.shape
    means = [run.inclusion, np.concatenate(run.stretches)]
    errors = [own.std(axis=0, ddof=1) / math.sqrt(len(own)) for own in means if len(own) > 1]
    return reduce(np.maximum, errors, np.full(run.inclusion.shape[1], 1 / (chains * states)))


class Chains(Solution):
    """Without `final`, this is the warm-up alone: enough to guide a choice, and never certified."""

    def __init__(
        self, target: ChainTarget, sampling: Sampling, final: bool, starts: list[State] | None
    ) -> None:
        self.sampling = sampling
        self._final = final
        self.target, self.warmup = self._run_warmup(target, starts)
        self._chains, self._every = self._run_frozen() if final else (self.warmup, 1)
        self.inclusion = np.clip(self._chains.inclusion.mean(axis=0), 0, 1)
        self.inclusion_error = _inclusion_error(self._chains)
        self.mean = self.target.coefficients(self._chains.mean.mean(axis=0))
        self.warnings = (*target.warnings, *self._diagnose())

    def _run_warmup(
        self, target: ChainTarget, starts: list[State] | None
    ) -> tuple[ChainTarget, ChainRun]:
        rngs = [self.sampling.seed.rng("pilot", chain) for chain in range(_WARMUP_CHAINS)]
        states = starts or [target.first_state()] * _WARMUP_CHAINS
        guess = _FIRST_WORK * target.columns**2 + 1
        run = _run_chains(target, states, rngs, _MEASURING_SWEEPS, 1, guess)
        for _ in range(target.tuning_rounds + (1 if starts else 2)):
            sweeps = int(np.clip(_TUNING_WORK / run.work, *_TUNING_SWEEPS))
            run = _run_chains(target, run.last, rngs, sweeps, 1, run.work)
            target = target.tuned(np.concatenate(run.betas[:, sweeps // 2 :]))
        effort = _FINAL_EFFORT if self._final else 1
        sweeps = int(effort * np.clip(_WARMUP_WORK / run.work, *_WARMUP_SWEEPS))
        thin = 1 + sweeps // (_WARMUP_STATES * effort + 1)
        return target, _run_chains(target, run.last, rngs, sweeps // thin, thin, run.work)

    @cached_property
    def _proposal(self) -> SubsetProposal:
        subsets, nodes, _ = self.warmup.flat()
        return SubsetProposal(self.target.space, subsets, nodes, self.target.nodes)

    def _weighed(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Draw from the proposal; return log weights, subsets, nodes and coefficients."""
        subsets, nodes = self._proposal.draw(size, rng)
        log_weights, betas = self.target.weigh(subsets, nodes, rng)
        log_priors = self.target.space.log_priors(subsets)
        log_weights += log_priors - self._proposal.log_density(subsets, nodes)
        return log_weights, subsets, nodes, betas

    @cached_property
    def _batches(self) -> tuple[int, int]:
        """The size and the number of each chain's batches, fixed before any is drawn."""
        largest = 2 * self.sampling.draws + _SMALLEST_BATCH
        size = int(np.clip(_BATCH_WORK / self.warmup.work, _SMALLEST_BATCH, largest))
        if not self._final:
            return min(size, _LARGEST_PREVIEW_BATCH), 1
        work = size * (self.warmup.work / _DRAWS_PER_SWEEP + _WORK_TO_PROPOSE)
        most = int(_IMPORTANCE_WORK / work)
        if not self.target.rugged or most < 2:
            return size, 1
        # A trial batch is dropped, since stopping by its own weights would bias Ẑ.
        trial = self._weighed(size, self.sampling.seed.rng("trial"))[0]
        require_survivors(trial)
        return size, min(math.ceil(_WANTED / (size * effective_share(trial))), most)

    @cached_property
    def _importance(self) -> list[ChainEstimate]:
        size, batches = self._batches
        self._proposal  # noqa: B018 - builds it before the threads share it
        seed = self.sampling.seed
        jobs = [
            partial(importance.estimate, self._weighed, size, batches, seed.rng("importance", c))
            for c in range(self.sampling.chains if self._final else _WARMUP_CHAINS)
        ]
        return on_all_cores(jobs, size * batches * self.warmup.work / _DRAWS_PER_SWEEP)

    def _diagnose(self) -> tuple[str, ...]:
        """A list of candidates is compared by ln Z's own draws, so there they must be many."""
        if not (self._final and self.target.rugged and len(self.target.space.listed) > 1):
            return ()
        effective = importance.effective_draws(self._importance)
        if effective >= _FEWEST_EFFECTIVE:
            return ()
        return (
            f"ln Z is noisy: under this loss the posterior has narrow peaks, and only "
            f"{effective:.0f} draws count. It may be too low, and has no known error. "
            "Lower `learning_rate`, or use the Brier loss. The certificate holds regardless.",
        )

    def _run_frozen(self) -> tuple[ChainRun, int]:
        """Also return the number of kept states for each draw."""
        many = len(self.target.space.log_odds) > _MANY_TERMS
        most = _SWEEPS_FOR_MANY if many else _SWEEPS_FOR_FEW
        sweeps = int(np.clip(_WORK_PER_DRAW / self.warmup.work, 1, most))
        every = _STATES_PER_DRAW if sweeps >= 2 * _STATES_PER_DRAW else 1
        sampling = self.sampling
        rngs = [sampling.seed.rng("chain", chain) for chain in range(sampling.chains)]
        starts = [own.state for own in self._importance]
        keep, thin = sampling.draws * every, sweeps // every
        run = _run_chains(self.target, starts, rngs, keep, thin, self.warmup.work, _STRETCHES)
        return run, every

    @lazy
    def log_normalizer(self) -> float:
        return pooled([own.log_normalizer for own in self._importance])[0]

    @lazy
    def error(self) -> float:
        effective = importance.effective_draws(self._importance)
        if effective < _FEWEST_EFFECTIVE:
            return math.nan
        variance = len(self._importance) / effective - 1 / math.prod(self._batches)
        return pooled([own.log_normalizer for own in self._importance], [max(variance, 0.0)])[1]

    def models(self) -> tuple[np.ndarray, np.ndarray]:
        subsets = np.concatenate(self._chains.subsets)
        # Rows of bytes sort far more quickly than rows of flags. The padding serves for no terms.
        packed = np.pad(np.packbits(subsets, axis=1), ((0, 0), (0, 1)))
        _, firsts, counts = np.unique(
            packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_counts=True
        )
        return subsets[firsts], counts / counts.sum()

    def subset_means(self, subsets: np.ndarray) -> np.ndarray:
        return self.target.subset_means(subsets)

    @lazy
    def sample(self) -> Sample:
        subsets, nodes, betas = self._chains.flat(self._every)
        drawn = self.target.complete(subsets, nodes, betas, self.sampling.seed.rng("draws"))
        log_normalizers = [own.log_normalizer for own in self._importance]
        # The node is no part of the hypothesis. Any normalised guess keeps the masses unbiased.
        guess = self._proposal.log_node_shares(subsets, nodes)
        log_density = drawn.log_density + (self.target.space.log_priors(subsets) - guess)
        log_density -= np.repeat(log_normalizers, len(subsets) // len(log_normalizers))
        return drawn._replace(log_density=log_density)
