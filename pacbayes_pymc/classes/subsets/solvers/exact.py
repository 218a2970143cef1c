"""The Gaussian posterior with every subset scored."""

from functools import cached_property, partial, reduce

import numpy as np

from pacbayes_pymc.classes.subsets.compiled import gaussian
from pacbayes_pymc.classes.subsets.compiled.enumeration import enumerate_block
from pacbayes_pymc.classes.subsets.compiled.space import Space
from pacbayes_pymc.classes.subsets.priors.model_prior import all_subsets, subsets_at
from pacbayes_pymc.classes.subsets.solvers.conjugate import Conjugate
from pacbayes_pymc.classes.subsets.solvers.solution import Sample, Solution
from pacbayes_pymc.core.draws import Sampling
from pacbayes_pymc.core.execution import lazy
from pacbayes_pymc.core.threads import WORTH_THREADS, on_all_cores
from pacbayes_pymc.core.weights import choose, log_sum, normalise, resample
from pacbayes_pymc.data import blocks
from pacbayes_pymc.errors import PacBayesError

# Beyond so many terms, the subsets' weights alone would take half a gigabyte.
_MOST_TERMS = 25
# So many subsets stand for all in means and draws, and fewer where each node is factorised anew.
_TABLE = 2**17
_RIDGED_TABLE = 2**13
# More weights than this are thinned at once, so that they do not stay in memory.
_MOST_KEPT = 2**20
# Lighter subsets vanish in a sum.
_LIGHTEST_SUBSET = 1e-16
# Threads share at least 2³ jobs, each of about so many nanoseconds, between which Ctrl-C works.
_FEWEST_FIXED_TERMS = 3
_JOB_WORK = 5e7
# Pairs of a subset and a node in one job of moments, and the nanoseconds for each.
_MOMENTS_IN_JOB = 2**14
_MOMENT_WORK = 1e3


def enumeration_work(problem: Conjugate) -> float:
    """Estimate the nanoseconds that scoring every subset takes, by a fit to timings."""
    if problem.wide:
        return 2 * _work(problem.wide.without, problem.wide.space)
    return _work(problem.model, problem.space)


def _work(model: gaussian.GaussianModel, space: Space) -> float:
    terms = len(space.log_odds)
    if terms > _MOST_TERMS:
        return np.inf
    width = len(model.matrix) / terms if terms else 1
    if model.ridge[0] > 0:
        return 2.0**terms * len(model.ridge) * (40 + 10 * width**3)
    return 2.0**terms * (15 + 10 * len(model.ridge) + 5 * width**3)


def _enumerated(model: gaussian.GaussianModel, space: Space) -> np.ndarray:
    """Return each subset's log weight. The first term is the highest bit of its position."""
    terms = len(space.log_odds)
    work = _work(model, space)
    fixed = 0
    if work >= WORTH_THREADS:
        fixed = min(terms, max(_FEWEST_FIXED_TERMS, int(np.log2(work / _JOB_WORK))))
    out = np.full(2**terms, -np.inf)
    needs = space.needs @ 2 ** np.arange(terms)[::-1]
    jobs = [partial(enumerate_block, model, space, needs, fixed, x, out) for x in range(2**fixed)]
    on_all_cores(jobs, work)
    return out


def _log_weights(problem: Conjugate) -> np.ndarray:
    """Score the listed subsets, or else all."""
    space, wide = problem.space, problem.wide
    if len(space.listed):
        return log_sum(problem.score_table(space.listed), axis=1) + space.log_listed
    if wide is None:
        return _enumerated(problem.model, space)
    found = reduce(np.logaddexp, (_enumerated(own, wide.space) for own in wide.by_node))
    if wide.term >= 0:
        by_bit = (2**wide.term, 2, -1)
        found.reshape(by_bit)[:, 0] = _enumerated(wide.without, wide.space).reshape(by_bit)[:, 0]
    return found


def thinned(weights: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return positions and weights of at most about `size` entries that stand for all.

    Large weights are kept as they are, and the others are sampled evenly.
    """
    kept = weights > _LIGHTEST_SUBSET
    if np.count_nonzero(kept) <= size:
        return np.flatnonzero(kept), weights[kept]
    level = 1 / size
    passed = 0.5
    found = []
    for part in blocks(len(weights), 1):
        small = np.where(weights[part] < level, weights[part] / level, 0.0)
        reached = np.cumsum(np.append(passed, small))
        picked = (np.diff(np.floor(reached)) > 0) | (weights[part] >= level)
        found.append(part.start + np.flatnonzero(picked))
        passed = reached[-1] % 1
    positions = np.concatenate(found)
    levelled = np.maximum(weights[positions], level)
    return positions, levelled / levelled.sum()


class Exact(Solution):
    """ln Z and the inclusion are exact. So is all else, unless the table is thinned."""

    def __init__(self, problem: Conjugate, sampling: Sampling) -> None:
        self._problem = problem
        self.sampling = sampling
        space = problem.space
        weights = _log_weights(problem)
        top = weights.max()
        if not np.isfinite(top):
            raise PacBayesError(
                "The columns of every subset are collinear, which a g-prior cannot have. Use "
                "coefficient_prior='independent'."
            )
        weights -= top
        total = np.exp(weights, out=weights).sum()
        weights /= total
        self.log_normalizer = float(top + np.log(total)) + problem.constant
        self._probabilities = weights
        self.inclusion = weights @ space.listed if len(space.listed) else _bit_sums(weights)
        self.inclusion_error = np.zeros(len(self.inclusion))
        self.warnings = problem.warnings
        if len(weights) > _MOST_KEPT:
            self._table  # noqa: B018 - builds it, and so frees the large array

    @cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Subsets, weights with which they stand for all, and their own probabilities."""
        probabilities = self._probabilities
        del self._probabilities
        positions, weights = thinned(probabilities, _TABLE)
        return subsets_at(self._problem.space, positions), weights, probabilities[positions]

    def models(self) -> tuple[np.ndarray, np.ndarray]:
        return self._table[0], self._table[2]

    def weighted_models(self) -> tuple[np.ndarray, np.ndarray]:
        return self._table[0], self._table[1]

    def subset_means(self, subsets: np.ndarray) -> np.ndarray:
        return self._problem.subset_means(subsets)

    def _moments(self, contrast: np.ndarray | None) -> np.ndarray:
        problem = self._problem
        subsets, weights, _ = self._table
        if problem.ridged:
            positions, weights = thinned(weights, _RIDGED_TABLE)
            subsets = subsets[positions]
        direction = None if contrast is None else contrast - problem.moments.means[:-1]
        jobs = [
            partial(problem.summed_moments, subsets[part], weights[part], direction)
            for part in blocks(len(subsets), problem.nodes, _MOMENTS_IN_JOB)
        ]
        return np.sum(on_all_cores(jobs, _MOMENT_WORK * len(subsets) * problem.nodes), axis=0)

    @lazy
    def mean(self) -> np.ndarray:
        return self._problem.coefficients(self._moments(None))

    def spreads(self, contrast: np.ndarray) -> np.ndarray:
        first, second = self._moments(contrast)
        variances = np.maximum(second - first**2, 0)
        return self._problem.moments.unit * np.sqrt(np.roll(variances, 1))

    @lazy
    def sample(self) -> Sample:
        return self.sample_at(np.zeros(self.sampling.draws * self.sampling.chains))

    def sample_at(self, places: np.ndarray) -> Sample:
        """Draws in a random order. The table is a normalised q, whether or not it was thinned."""
        problem = self._problem
        subsets, weights, _ = self._table
        rng = self.sampling.seed.rng("draws")
        weights = weights / weights.sum()
        picked = rng.permutation(resample(weights, len(places), rng))
        distinct, which = np.unique(picked, return_inverse=True)
        shares = normalise(problem.score_table(subsets[distinct]), axis=1)
        # The node is no part of the hypothesis, so its conditional probability cancels.
        drawn = problem.draw(subsets[picked], choose(shares[which], rng), rng)
        return drawn._replace(log_density=drawn.log_density + np.log(weights[picked]))


def _bit_sums(weights: np.ndarray) -> np.ndarray:
    """Return, for each bit from the highest, the sum of the weights whose position has it."""
    terms = len(weights).bit_length() - 1
    grid = weights.reshape(2 ** (terms // 2), -1)
    halves = [(grid.sum(axis=1), terms // 2), (grid.sum(axis=0), terms - terms // 2)]
    return np.concatenate([sums @ all_subsets(np.arange(len(sums)), bits) for sums, bits in halves])
