"""The posterior by importance sampling, from each subset's Laplace approximation.

Trial runs shape the proposal and fix the amount of work, and are then dropped. So each chain's Ẑ is
unbiased, and its resampled draws are the particles of a frozen SMC run, however poor the proposal.
"""

import math
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from pacbayes_pymc.classes.subsets.compiled import annealing
from pacbayes_pymc.classes.subsets.compiled.space import Space
from pacbayes_pymc.classes.subsets.compiled.target import log_node_shares
from pacbayes_pymc.classes.subsets.priors.model_prior import subsets_at
from pacbayes_pymc.classes.subsets.solvers.reversible_jump import ReversibleJump, in_parts
from pacbayes_pymc.classes.subsets.solvers.solution import Sample, Solution
from pacbayes_pymc.core.draws import Sampling
from pacbayes_pymc.core.execution import Seed, lazy
from pacbayes_pymc.core.weights import (
    choose,
    effective_share,
    log_mean,
    log_of,
    log_sum,
    normalise,
    pooled,
    resample,
)

# So many subsets show where the posterior lies, and those so many nats behind the best do not.
_LEADING = 64
_FAR_BEHIND = 25.0
# All subsets are scored at no more nodes than this, and for a preview than the second number.
_NODES = 5
_ROUGH_NODES = 2
# A node with less of the leading subsets' weight is not among them.
_LIGHT_NODE = 0.01
# This share of the draws follows the probabilities' roots, for what the surrogate underrates.
_DEFENSIVE_SHARE = 0.08

# The surrogate is refitted so often, to so many draws.
_TUNING_ROUNDS = 2
_TUNING_DRAWS = 100
# A trial's effective share of draws must reach this, or it is repeated with the next number of
# moves from the surrogate to the target. If none does, Markov chains are the better tool.
_TRIAL_DRAWS = 200
_GOOD_SHARE = 0.3
_MOVES = (0, 4, 12, 36)
# About half of the moves are accepted if their length is this over the log weights' spread.
_STEP_PER_SPREAD = 1.2
# In nanoseconds: what a draw may cost where that buys accuracy.
_WORK_PER_DRAW = 1e5
# Particles for each draw: the most, and the fewest effective ones that leave few copies.
_MOST_PARTICLES = 4
_FEWEST_EFFECTIVE = 1.2
# Annealed particles are dear. There may be fewer, and then the copies move apart so many times.
_FEWEST_ANNEALED = 0.4
_PARTING_MOVES = 3
# Below this share of the effective draws that the trial promised, the weights have a heavy tail.
_LETDOWN = 0.1


class Listing(NamedTuple):
    """Subsets with their log priors."""

    subsets: np.ndarray
    log_priors: np.ndarray

    @classmethod
    def of(cls, space: Space, most_terms: int) -> "Listing | None":
        """Return all that the prior allows, unless there are too many terms to go through."""
        terms = len(space.log_odds)
        if terms > most_terms and not len(space.listed):
            return None
        subsets = subsets_at(space, np.arange(len(space.listed) or 2**terms))
        log_priors = space.log_priors(subsets)
        allowed = np.isfinite(log_priors)
        return cls(subsets[allowed], log_priors[allowed])

    def leading(self, target: ReversibleJump) -> "Listing":
        """Return the best few, as judged at a low and a high node."""
        nodes = np.unique([target.nodes // 4, target.nodes // 2])
        scores = target.laplace(self.subsets, nodes).max(axis=1) + self.log_priors
        best = np.argsort(-scores, kind="stable")[:_LEADING]
        best = np.sort(best[scores[best] >= scores.max() - _FAR_BEHIND])
        return Listing(self.subsets[best], self.log_priors[best])


def _defended(scores: np.ndarray, axis: int = 0) -> np.ndarray:
    flatter = _DEFENSIVE_SHARE * normalise(scores / 2, axis)
    return (1 - _DEFENSIVE_SHARE) * normalise(scores, axis) + flatter


class WeightedStates(NamedTuple):
    """`places` are those of their subsets in the listing."""

    places: np.ndarray
    nodes: np.ndarray
    betas: np.ndarray
    targets: np.ndarray
    log_weights: np.ndarray

    @classmethod
    def joined(cls, runs: Iterable["WeightedStates"]) -> "WeightedStates":
        """Put one after another."""
        return cls(*map(np.concatenate, zip(*runs, strict=True)))

    def take(self, which: np.ndarray) -> "WeightedStates":
        """Select some."""
        return WeightedStates(*(values[which] for values in self))


class LaplaceProposal:
    """A normalised distribution over subsets and nodes, from their Laplace approximations.

    All subsets are scored at only so many `nodes`, which suit the `leading` ones. Trials then set
    the number of `moves` that lead to the target, their `step`, and the effective `share` of draws.
    """

    moves = 0
    step = 1.0
    share = 1.0

    def __init__(
        self, target: ReversibleJump, listing: Listing, leading: Listing, nodes: int = _NODES
    ) -> None:
        self.target = target
        self.subsets, self.log_priors = listing
        self._node_shares = np.zeros((len(self.subsets), target.nodes))
        if len(leading.subsets) == len(self.subsets):
            scores = self._scored(np.arange(len(self.subsets)))
        else:
            scores = target.laplace(self.subsets, self._heavy_nodes(leading, nodes))
        scores = log_sum(scores, axis=1) + self.log_priors
        # If the surrogate has failed, no draw will have weight, and the trial shows it.
        self._chances = _defended(scores if np.isfinite(scores.max()) else self.log_priors)

    def _heavy_nodes(self, leading: Listing, most: int) -> np.ndarray:
        scores = self.target.laplace(leading.subsets, np.arange(self.target.nodes))
        by_node = log_sum(scores + leading.log_priors[:, None], axis=0)
        heavy = np.flatnonzero(by_node >= by_node.max() + np.log(_LIGHT_NODE))
        step = -(-len(heavy) // most)
        return heavy[step // 2 :: step]

    def _scored(self, places: np.ndarray) -> np.ndarray:
        """Score some subsets at all nodes, and keep the nodes' shares."""
        scores = self.target.laplace(self.subsets[places], np.arange(self.target.nodes))
        usable = np.isfinite(scores.max(axis=1, keepdims=True))
        self._node_shares[places] = _defended(np.where(usable, scores, 0.0), axis=1)
        return scores

    def run(self, size: int, seed: Seed) -> WeightedStates:
        """Draw particles whose mean weight is unbiased for Z."""
        rng = seed.rng("subsets")
        places = resample(self._chances, size, rng)
        distinct = np.unique(places)
        self._scored(distinct[~self._node_shares[distinct].any(axis=1)])
        nodes = choose(self._node_shares[places], rng)
        nodes = nodes[np.lexsort((nodes, places))]
        chances = self._chances[places] * self._node_shares[places, nodes]
        log_ratios = self.log_priors[places] - log_of(chances)
        found = self.moved(places, nodes, np.zeros((size, self.target.columns)), True, seed)
        log_weights = np.nan_to_num(found.log_weights, nan=-np.inf, neginf=-np.inf) + log_ratios
        return found._replace(log_weights=log_weights + self.target.constant)

    def moved(
        self, places: np.ndarray, nodes: np.ndarray, betas: np.ndarray, fresh: bool, seed: Seed
    ) -> WeightedStates:
        """Anneal `fresh` particles, or part copies, in place. Equal states should be neighbours."""
        moves = self.moves if fresh else _PARTING_MOVES
        subsets = self.subsets[places]
        work = (moves + 1) * self.target.work(subsets.mean(axis=0))
        anneal = partial(annealing.anneal, self.target.model, self.target.space)

        def job(part: slice) -> tuple[np.ndarray, np.ndarray]:
            rng = seed.rng("moves", part.start)
            return anneal(subsets[part], nodes[part], betas[part], fresh, moves, self.step, rng)

        return WeightedStates(places, nodes, betas, *np.hstack(in_parts(job, len(betas), work)))

    def particles_per_draw(self) -> float:
        """Say how many to weigh."""
        work = (self.moves + 1) * self.target.work(self._chances @ self.subsets)
        fewest = _FEWEST_ANNEALED if self.moves else _FEWEST_EFFECTIVE / self.share
        return max(fewest, min(_WORK_PER_DRAW * (1 + bool(self.moves)) / work, _MOST_PARTICLES))


def tuned_proposal(
    target: ReversibleJump, listing: Listing, seed: Seed, final: bool
) -> LaplaceProposal | None:
    """Tune the surrogate, and find the fewest moves that carry it to the target, if any do."""
    leading = listing.leading(target)
    for round_ in range(_TUNING_ROUNDS):
        proposal = LaplaceProposal(target, leading, leading)
        trial = proposal.run(_TUNING_DRAWS, seed.child("tuning", round_))
        if not np.isfinite(trial.log_weights).any():
            return None
        picked = resample(_evened(trial.log_weights), _TUNING_DRAWS, seed.rng("tuning", round_))
        target = target.tuned(trial.betas[picked])
    proposal = LaplaceProposal(target, listing, leading, _NODES if final else _ROUGH_NODES)
    for moves in _MOVES:
        proposal.moves = moves
        log_weights = proposal.run(_TRIAL_DRAWS, seed.child("trial", moves)).log_weights
        if not np.isfinite(log_weights).mean() > _GOOD_SHARE:
            return None
        proposal.share = effective_share(log_weights)
        if proposal.share >= _GOOD_SHARE:
            return proposal
        if not moves:
            # Of a normal, the upper half's quantiles are one standard deviation apart.
            spread = np.ptp(np.quantile(log_weights[np.isfinite(log_weights)], [0.5, 0.84]))
            proposal.step = min(1.0, _STEP_PER_SPREAD / max(spread, 1.0))
    return None


def _evened(log_weights: np.ndarray) -> np.ndarray:
    """Return the weights, flattened until a good share of them count."""
    finite = np.isfinite(log_weights)
    log_weights = log_weights - log_weights[finite].max()
    while effective_share(log_weights[finite]) < _GOOD_SHARE:
        log_weights = log_weights / 2
    return normalise(log_weights)


class Laplace(Solution):
    """All particles give the probabilities and means. The draws are resampled from them."""

    def __init__(self, proposal: LaplaceProposal, sampling: Sampling, final: bool) -> None:
        self._proposal = proposal
        self.sampling = sampling
        self._final = final
        each = min(proposal.particles_per_draw(), math.inf if final else 1.0)
        size = max(math.ceil(each * sampling.draws), _TUNING_DRAWS)
        self._runs = [
            proposal.run(size, sampling.seed.child("run", c)) for c in range(sampling.chains)
        ]
        self._log_normalizers = [log_mean(own.log_weights) for own in self._runs]
        places, _, betas, _, log_weights = WeightedStates.joined(self._runs)
        weights = normalise(log_weights)
        subsets = proposal.subsets
        self._probabilities = np.bincount(places, weights, len(subsets))
        self.inclusion = np.clip(self._probabilities @ subsets, 0, 1)
        self.mean = (weights @ betas)[:-1]
        share = effective_share(log_weights)
        self.log_normalizer, self.error = pooled(self._log_normalizers, [(1 / share - 1) / size])
        self.inclusion_error = self._errors(places, weights)
        if final and share < _LETDOWN * proposal.share:
            self.warnings = (
                f"Only {share * len(weights):.0f} of {len(weights)} importance draws count, so the "
                "probabilities are noisy. Raise `draws`. The certificate holds regardless.",
            )

    def _errors(self, places: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Subsets are drawn evenly, so the noise is that of the weights, and of rare subsets."""
        subsets = self._proposal.subsets
        counts = np.bincount(places, minlength=len(subsets))
        squares = np.bincount(places, weights**2, len(subsets))
        even = self._probabilities**2 / np.maximum(counts, 1) * (counts > len(self._runs))
        drawn = counts > 0
        variances = np.maximum(squares - even, 0)[drawn]
        errors = np.sqrt(variances @ np.square(subsets[drawn] - self.inclusion))
        return np.maximum(errors, 1 / len(places))  # for what was never drawn

    def models(self) -> tuple[np.ndarray, np.ndarray]:
        drawn = self._probabilities > 0
        return self._proposal.subsets[drawn], self._probabilities[drawn]

    def subset_means(self, subsets: np.ndarray) -> np.ndarray:
        return self._proposal.target.subset_means(subsets)

    def _resampled(self, chain: int) -> WeightedStates:
        """Copies stay neighbours, so that ArviZ sees their dependence. All else is shuffled."""
        seed = self.sampling.seed.child("draws", chain)
        rng = seed.rng()
        run = self._runs[chain]
        order = rng.permutation(len(run.places))
        picked = order[resample(normalise(run.log_weights[order]), self.sampling.draws, rng)]
        if not (self._proposal.moves and self._final):
            return run.take(picked)
        together = np.argsort(picked, kind="stable")
        places, nodes, betas, _, _ = run.take(picked[together])
        return self._proposal.moved(places, nodes, betas, False, seed).take(np.argsort(together))

    @lazy
    def sample(self) -> Sample:
        drawn = WeightedStates.joined(map(self._resampled, range(len(self._runs))))
        sample = self._proposal.target.sample_of(drawn.betas, drawn.targets)
        # The node is no part of the hypothesis, so it is summed out.
        log_density = sample.log_density + self._proposal.log_priors[drawn.places]
        log_density -= log_node_shares(self._proposal.target.model.prior, drawn.betas, drawn.nodes)
        log_density -= np.repeat(self._log_normalizers, self.sampling.draws)
        return sample._replace(log_density=log_density)
