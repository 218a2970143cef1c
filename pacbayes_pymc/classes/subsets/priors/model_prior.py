"""The prior over subsets."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from scipy.special import betaln

from pacbayes_pymc.classes.subsets.compiled.space import Space
from pacbayes_pymc.classes.subsets.families.binomial import log_choices
from pacbayes_pymc.classes.subsets.formula.matrix import DesignMatrix
from pacbayes_pymc.classes.subsets.options import SubsetsOptions
from pacbayes_pymc.core.weights import log_sum
from pacbayes_pymc.data import blocks
from pacbayes_pymc.errors import PacBayesError, listing

# The subsets of so many parent terms are enumerated in a moment. Of more, about so many are drawn.
_MOST_PARENTS = 12
_SAMPLED_PARENT_SUBSETS = 1000


def beta_binomial(terms: int, first: float = 1.0, second: float = 1.0) -> np.ndarray:
    """Return the log prior of one subset of each size. By default all sizes are equally likely."""
    sizes = np.arange(terms + 1)
    return betaln(sizes + first, terms - sizes + second) - betaln(first, second)


class ModelPrior:
    """A prior over subsets of some `terms`, with the fields of `Space`. It is not normalised.

    `chances`, one for each of the formula's terms, take the place of the options' `model_prior`.
    """

    def __init__(
        self,
        options: SubsetsOptions,
        design: DesignMatrix,
        terms: np.ndarray,
        chances: np.ndarray | None = None,
    ) -> None:
        count = len(terms)
        self.needs = np.ascontiguousarray(design.needs[np.ix_(terms, terms)])
        chances = inclusion_chances(options, design) if chances is None else chances
        self.log_odds = np.zeros(count)
        self.log_size = np.append(beta_binomial(count, *options._beta_shapes or ()), -np.inf)
        if chances is not None:
            self.log_odds = np.log(chances[terms]) - np.log1p(-chances[terms])
            self.log_size[:-1] = np.log1p(-chances[terms]).sum()
        if options.max_terms is not None:
            self.log_size[options.max_terms + 1 :] = -np.inf
        self.listed = _listed(options, design, terms)
        scores = self.listed @ self.log_odds
        if chances is None:  # each size keeps its probability, which its listed subsets share
            sizes = self.listed.sum(axis=1)
            by_size = self.log_size[sizes] + log_choices(count, sizes)
            scores = by_size - np.log(np.bincount(sizes)[sizes])
        self.log_listed = scores - log_sum(scores) if len(scores) else scores

    def log_weights(self, subsets: np.ndarray) -> np.ndarray:
        """Return each subset's log prior, less `log_total`."""
        starts = np.arange(len(self.log_odds) + 1)
        return self.space(starts, starts[-1], np.zeros((0, 2))).log_priors(subsets)

    def _by_parents(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return subsets of the terms that others need, and their log weights by size.

        Also mark the other terms that each allows, which are then independent but for the size.
        """
        is_parent = self.needs.any(axis=0)
        parents, log_counts = _parent_subsets(int(is_parent.sum()))
        subsets = np.zeros((len(parents), len(is_parent)), dtype=bool)
        subsets[:, is_parent] = parents
        possible = 1.0 * ~subsets @ self.needs.T == 0
        valid = (possible | ~subsets).all(axis=1)
        subsets = subsets[valid]
        by_size = np.full((len(subsets), len(self.log_size)), -np.inf)
        by_size[np.arange(len(subsets)), subsets.sum(axis=1)] = (
            subsets @ self.log_odds + log_counts[valid]
        )
        return subsets, by_size, possible[valid] & ~is_parent

    def _with_term(self, by_size: np.ndarray, j: int, possible: np.ndarray) -> np.ndarray:
        """Let term j be in or out, in the rows where it is `possible`."""
        found = by_size.copy()
        rows = by_size[possible]
        found[possible, 1:] = np.logaddexp(rows[:, 1:], rows[:, :-1] + self.log_odds[j])
        return found

    def marginals(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the probability of each term, and of each number of terms up to the `most`."""
        count = len(self.log_odds)
        if len(self.listed):
            weights = np.exp(self.log_listed)
            return weights @ self.listed, np.bincount(self.listed.sum(axis=1), weights, count + 1)
        log_size = np.where(np.arange(count + 2) <= most, self.log_size, -np.inf)
        subsets, starts, possible = self._by_parents()
        others = np.flatnonzero(possible.any(axis=0)).tolist()
        by_term = np.full(count, -np.inf)
        by_size = np.full(count + 2, -np.inf)
        for part in blocks(len(subsets), count * count):
            before = [starts[part]]
            for j in others:
                before.append(self._with_term(before[-1], j, possible[part, j]))
            totals = before[-1] + log_size
            by_size = np.logaddexp(by_size, log_sum(totals, axis=0))
            inside = np.where(subsets[part], log_sum(totals, axis=1)[:, None], -np.inf)
            # The weight of all ways to go on from each size, which runs backwards.
            after = np.tile(log_size[::-1], (len(totals), 1))
            for j, reached in zip(others[::-1], before[-2::-1], strict=True):
                own = log_sum(reached[:, :-1] + after[:, -2::-1], axis=1) + self.log_odds[j]
                inside[:, j] = np.where(possible[part, j], own, -np.inf)
                after = self._with_term(after, j, possible[part, j])
            by_term = np.logaddexp(by_term, log_sum(inside, axis=0))
        total = log_sum(by_size)
        return np.exp(by_term - total), np.exp(by_size[:-1] - total)

    @cached_property
    def log_total(self) -> float:
        """ln of the sum of `log_weights` over all subsets.

        Given the terms that others need, the rest are independent. Those parents are enumerated,
        or sampled if there are many.
        """
        if len(self.listed) or (not self.needs.any() and self.log_size[-2] > -np.inf):
            return 0.0
        _, by_size, possible = self._by_parents()
        for j in np.flatnonzero(possible.any(axis=0)).tolist():
            by_size = self._with_term(by_size, j, possible[:, j])
        return float(log_sum(by_size + self.log_size))

    @property
    def total_is_exact(self) -> bool:
        """Whether `log_total` involves no sampling."""
        return bool(len(self.listed) or self.needs.any(axis=0).sum() <= _MOST_PARENTS)

    def space(self, starts: np.ndarray, most_columns: int, pairs: np.ndarray) -> Space:
        """Return the prior as compiled code reads it."""
        related = self.needs.any(axis=0) | self.needs.any(axis=1)
        fits = starts[0] + self.listed @ np.diff(starts) <= most_columns
        if len(fits) and not fits.any():
            raise PacBayesError(
                f"Every candidate has more than {most_columns} columns, the most that this prior "
                "allows on these rows. Use coefficient_prior='independent'."
            )
        return Space(
            starts,
            self.log_odds,
            self.log_size,
            self.needs,
            related,
            most_columns,
            np.ascontiguousarray(self.listed[fits]),
            self.log_listed[fits],
            pairs,
        )


def all_subsets(numbers: np.ndarray, terms: int) -> np.ndarray:
    """Return the subsets with these numbers; the first term is the highest bit."""
    return (numbers[:, None] >> np.arange(terms - 1, -1, -1)) & 1 == 1


def subsets_at(space: Space, places: np.ndarray) -> np.ndarray:
    """Return the subsets at these places in the list, or else among all."""
    return space.listed[places] if len(space.listed) else all_subsets(places, len(space.log_odds))


def _parent_subsets(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return subsets, and ln of how many each stands for."""
    if count <= _MOST_PARENTS:
        return all_subsets(np.arange(2**count), count), np.zeros(2**count)
    each = 1 + _SAMPLED_PARENT_SUBSETS // count
    sizes = np.repeat(np.arange(count + 1), each)
    subsets = np.random.default_rng(0).permuted(np.arange(count) < sizes[:, None], axis=1)
    return subsets, log_choices(count, sizes) - np.log(each)


def inclusion_chances(options: SubsetsOptions, design: DesignMatrix) -> np.ndarray | None:
    """Return each term's prior probability, or None under the beta-binomial prior."""
    prior = options.model_prior
    chances = np.full(len(design.terms), 0.5)
    free = ~design.forced
    if options._beta_shapes:
        return None
    if isinstance(prior, str):
        return chances
    if isinstance(prior, Mapping):
        chances[free] = np.nan
        for term, chance in prior.items():
            chances[design.flags([term], "model_prior")] = chance
        if (lacking := np.isnan(chances)).any():
            raise PacBayesError(f"model_prior lacks {listing(np.array(design.terms)[lacking])}.")
    elif np.shape(prior) in ((), (len(chances),)):
        chances[:] = prior
    elif np.shape(prior) == (free.sum(),):
        chances[free] = prior
    else:
        raise PacBayesError(
            f"model_prior has {np.size(prior)} probabilities for the {len(chances)} terms "
            f"{listing(design.terms)}."
        )
    return chances


def _listed(options: SubsetsOptions, design: DesignMatrix, terms: np.ndarray) -> np.ndarray:
    if options.candidates is None:
        return np.zeros((0, len(terms)), dtype=bool)
    if options.candidates == "nested":
        listed = np.tri(len(terms) + 1, len(terms), -1, dtype=bool)
    else:
        listed = np.array(
            [design.flags(subset, "candidates")[terms] for subset in options.candidates]
        )
    listed = np.array([*{row.tobytes(): row for row in listed}.values()])
    if options.max_terms is not None:
        listed = listed[listed.sum(axis=1) <= options.max_terms]
    if not len(listed):
        raise PacBayesError("Every one of the candidates has more than max_terms terms.")
    return listed
