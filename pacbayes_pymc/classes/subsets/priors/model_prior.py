"""The prior over subsets."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import betaln, gammaln

from pacbayes_pymc.classes.subsets.compiled.space import Space
from pacbayes_pymc.classes.subsets.formula.matrix import DesignMatrix
from pacbayes_pymc.classes.subsets.options import SubsetsOptions
from pacbayes_pymc.core.weights import log_sum
from pacbayes_pymc.errors import PacBayesError, listing

# The subsets of so many parent terms are enumerated in a moment. Of more, about so many are drawn.
_MOST_PARENTS = 12
_SAMPLED_PARENT_SUBSETS = 1000


def beta_binomial(terms: int) -> np.ndarray:
    """Return the log prior of one subset of each size, when all sizes are equally likely."""
    sizes = np.arange(terms + 1)
    return betaln(sizes + 1, terms - sizes + 1)


@dataclass(frozen=True, eq=False)
class ModelPrior:
    """A prior over subsets of some terms, with the fields of `Space`. It is not normalised."""

    log_odds: np.ndarray
    log_size: np.ndarray
    needs: np.ndarray
    listed: np.ndarray
    log_listed: np.ndarray

    @classmethod
    def of(
        cls,
        options: SubsetsOptions,
        design: DesignMatrix,
        terms: np.ndarray,
        chances: np.ndarray | None = None,
    ) -> "ModelPrior":
        """Apply the options to the formula's `terms`. `chances` overrides `model_prior`."""
        count = len(terms)
        needs = design.needs[np.ix_(terms, terms)]
        chances = inclusion_chances(options, design) if chances is None else chances
        log_odds = np.zeros(count)
        log_size = beta_binomial(count)
        if chances is not None:
            log_odds = np.log(chances[terms]) - np.log1p(-chances[terms])
            log_size = np.full(count + 1, np.log1p(-chances[terms]).sum())
        log_size = np.append(log_size, -np.inf)
        if options.max_terms is not None:
            log_size[options.max_terms + 1 :] = -np.inf
        if options.candidates is None:
            return cls(log_odds, log_size, needs, np.zeros((0, count), dtype=bool), np.zeros(0))
        listed = _listed(options, design, terms)
        sizes = listed.sum(axis=1)
        # In a list, the beta-binomial prior keeps its meaning: every size is equally likely.
        log_listed = (
            listed @ log_odds if chances is not None else -np.log(np.bincount(sizes)[sizes])
        )
        return cls(log_odds, log_size, needs, listed, log_listed - log_sum(log_listed))

    def log_weights(self, subsets: np.ndarray) -> np.ndarray:
        """Return each subset's log prior, less `log_total`."""
        if len(self.listed):
            known = dict(zip(map(np.ndarray.tobytes, self.listed), self.log_listed, strict=True))
            return np.array([known.get(subset.tobytes(), -np.inf) for subset in subsets])
        found = subsets @ self.log_odds + self.log_size[subsets.sum(axis=1)]
        children = np.flatnonzero(self.needs.any(axis=1))
        orphans = subsets[:, children] & (1.0 * ~subsets @ self.needs[children].T > 0)
        return np.where(orphans.any(axis=1), -np.inf, found)

    @cached_property
    def log_total(self) -> float:
        """ln of the sum of `log_weights` over all subsets.

        Given the terms that others need, the rest are independent. Those parents are enumerated,
        or sampled if there are many.
        """
        if len(self.listed) or (not self.needs.any() and self.log_size[-2] > -np.inf):
            return 0.0
        is_parent = self.needs.any(axis=0)
        parents, log_counts = _parent_subsets(int(is_parent.sum()))
        subsets = np.zeros((len(parents), len(is_parent)), dtype=bool)
        subsets[:, is_parent] = parents
        possible = 1.0 * ~subsets @ self.needs.T == 0
        valid = (possible | ~subsets).all(axis=1)
        subsets = subsets[valid]
        possible = possible[valid]
        by_size = np.full((len(subsets), len(self.log_size)), -np.inf)
        by_size[np.arange(len(subsets)), subsets.sum(axis=1)] = (
            subsets @ self.log_odds + log_counts[valid]
        )
        for j in np.flatnonzero(~is_parent):
            rows = possible[:, j]
            by_size[rows, 1:] = np.logaddexp(
                by_size[rows, 1:], by_size[rows, :-1] + self.log_odds[j]
            )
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
            np.ascontiguousarray(self.needs),
            related,
            most_columns,
            np.ascontiguousarray(self.listed[fits]),
            self.log_listed[fits],
            pairs,
        )


def all_subsets(numbers: np.ndarray, terms: int) -> np.ndarray:
    """Return the subsets with these numbers; the first term is the highest bit."""
    return (numbers[:, None] >> np.arange(terms - 1, -1, -1)) & 1 == 1


def _parent_subsets(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return subsets, and ln of how many each stands for."""
    if count <= _MOST_PARENTS:
        return all_subsets(np.arange(2**count), count), np.zeros(2**count)
    each = 1 + _SAMPLED_PARENT_SUBSETS // count
    sizes = np.repeat(np.arange(count + 1), each)
    subsets = np.random.default_rng(0).permuted(np.arange(count) < sizes[:, None], axis=1)
    log_choices = gammaln(count + 1) - gammaln(sizes + 1) - gammaln(count - sizes + 1)
    return subsets, log_choices - np.log(each)


def inclusion_chances(options: SubsetsOptions, design: DesignMatrix) -> np.ndarray | None:
    """Return each term's prior probability, or None under the beta-binomial prior."""
    prior = options.model_prior
    chances = np.full(len(design.terms), 0.5)
    free = ~design.forced
    if isinstance(prior, str):
        return chances if prior == "uniform" else None
    if isinstance(prior, Mapping):
        given = np.zeros(len(chances), dtype=bool)
        for term, chance in prior.items():
            flags = design.flags([term], "model_prior")
            chances[flags] = chance
            given |= flags
        if (free & ~given).any():
            raise PacBayesError(
                f"model_prior lacks {listing(np.array(design.terms)[free & ~given])}."
            )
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
    assert options.candidates is not None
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
