"""BIC and AIC weights where there is no closed form: every subset at its maximum likelihood."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from pacbayes_pymc.classes.subsets.compiled import newton
from pacbayes_pymc.classes.subsets.solvers.exact import thinned
from pacbayes_pymc.classes.subsets.solvers.laplace import Listing
from pacbayes_pymc.classes.subsets.solvers.reversible_jump import ReversibleJump, in_parts
from pacbayes_pymc.classes.subsets.solvers.solution import Sample, Solution
from pacbayes_pymc.core.draws import Sampling
from pacbayes_pymc.core.execution import lazy
from pacbayes_pymc.core.weights import log_sum, normalise
from pacbayes_pymc.errors import PacBayesError

# A fit takes about as long as so many evaluations of the likelihood.
_EVALUATIONS_PER_FIT = 12
# In nanoseconds: all fits together. So many terms are enumerated whatever it takes, and no more
# than the second number.
_WORK = 3e10
_FEW_TERMS = 10
_MOST_TERMS = 18
# The search fits the neighbours of so many subsets at a time, if they are within so many nats of
# the best. It warns if those whose neighbours it has not reached hold more than this share.
_EXPANDED = 64
_WINDOW = 20.0
_UNEXPLORED = 0.02
# So many subsets stand for all in the coefficients' means and spreads.
_TABLE = 2048
# A linear predictor with a larger variance shows that the likelihood has no maximum.
_UNBOUNDED = 100.0
# Such a subset's slopes get a normal prior, with this spread across the range of their column.
_TAME_SPREAD = 2.5
# A warning about that is due if it is so for one of this many leading subsets.
_JUDGED = 8


class Fits:
    """The subsets' maximum-likelihood fits, which no learning rate changes.

    The `target` has a g-prior that is all but flat. It gives each fit its start, and rules out
    collinear subsets.
    """

    def __init__(self, target: ReversibleJump) -> None:
        self.target = target.from_scratch()
        terms = len(target.space.log_odds)
        self._work = _EVALUATIONS_PER_FIT * target.work(np.full(terms, 0.5))
        self._most = int(np.clip(_WORK / self._work, 2**_FEW_TERMS, 2**_MOST_TERMS))
        self.subsets = np.zeros((0, terms), dtype=bool)
        self.chosen = target.space.by_column(self.subsets)
        self.betas = np.zeros((0, target.columns))
        self.log_likelihoods = self.log_priors = np.zeros(0)
        self.unexplored = np.zeros(0, dtype=bool)
        listing = Listing.of(target.space, int(math.log2(self._most)))
        self._add(listing.subsets if listing else np.array([[False] * terms, [True] * terms]))
        self.unexplored &= listing is None

    def _add(self, subsets: np.ndarray) -> None:
        target = self.target
        model = target.model
        log_priors = target.space.log_priors(subsets)
        subsets = subsets[np.isfinite(log_priors)]
        starts = np.zeros((len(subsets), target.columns - 1))
        scores = target.laplace(subsets, np.zeros(1, dtype=int), starts[:, None])
        regular = np.isfinite(scores[:, 0])
        subsets = subsets[regular]
        betas = np.pad(starts[regular], ((0, 0), (0, 1)), constant_values=model.noise_guess)
        chosen = target.space.by_column(subsets)
        safe = target.prior_state
        flat = np.zeros((2, len(safe)))
        ceiling = target.find_mode(np.arange(1), safe, *flat)[0] + 1
        energies = np.empty(len(subsets))

        def fit(at: slice) -> None:
            squares = np.ones((2, len(safe) - 1, len(safe) - 1))
            given = chosen[at], betas[at], flat, safe, ceiling
            newton.find_modes(model.design, model.energy.rows, *given, squares, energies[at])

        in_parts(fit, len(subsets), self._work, 8)
        found = target.constant - energies
        self.subsets = np.vstack([self.subsets, subsets])
        self.chosen = np.vstack([self.chosen, chosen])
        self.betas = np.vstack([self.betas, betas])
        self.log_likelihoods = np.append(self.log_likelihoods, found)
        self.log_priors = np.append(self.log_priors, log_priors[np.isfinite(log_priors)][regular])
        self.unexplored = np.append(self.unexplored, np.ones(len(subsets), dtype=bool))

    def _scores(self, rate: float, price: float) -> np.ndarray:
        parameters = self.target.space.count_columns(self.subsets) + self.target.has_noise
        return rate * self.log_likelihoods - price * parameters + self.log_priors

    def scores(self, rate: float, price: float) -> np.ndarray:
        """Return each subset's log weight, once the search, if one is needed, has ended."""
        known = set(map(bytes, self.subsets)) if self.unexplored.any() else set()
        while self.unexplored.any() and len(self.subsets) < self._most:
            scores = self._scores(rate, price)
            waiting = np.flatnonzero(self.unexplored & (scores > scores.max() - _WINDOW))
            if not len(waiting):
                break
            best = waiting[np.argsort(-scores[waiting], kind="stable")[:_EXPANDED]]
            flips = np.eye(self.subsets.shape[1], dtype=bool)
            near = {bytes(own): own for subset in self.subsets[best] for own in subset ^ flips}
            new = [own for key, own in near.items() if key not in known]
            known.update(near)
            self._add(np.array(new, dtype=bool).reshape(-1, len(flips)))
            self.unexplored[best] = False
        return self._scores(rate, price)


class _Normal(NamedTuple):
    """One subset's estimates at `places` of a state, and their precision's Cholesky factor."""

    places: np.ndarray
    mean: np.ndarray
    lower: np.ndarray
    tamed: bool


class ByCriterion(Solution):
    """Within a subset, the coefficients are normal around their estimates, as in BAS."""

    def __init__(self, fits: Fits, rate: float, price: float, sampling: Sampling) -> None:
        self._fits = fits
        self._rate = rate
        self.sampling = sampling
        self._normals: dict[int, _Normal] = {}
        scores = fits.scores(rate, price)
        if not len(scores):
            raise PacBayesError(
                "The columns of every subset are collinear, so none has a maximum-likelihood fit. "
                "Use coefficient_prior='independent'."
            )
        self.log_normalizer = float(log_sum(scores))
        self._subsets = fits.subsets
        self._weights = normalise(scores)
        self.inclusion = np.minimum(self._weights @ self._subsets, 1)
        self.inclusion_error = np.zeros(len(self.inclusion))
        self._unexplored = float(self._weights[fits.unexplored].sum())

    @lazy
    def warnings(self) -> tuple[str, ...]:
        found = []
        leading = np.argsort(-self._weights)[:_JUDGED]
        if any(self._normal(j).tamed for j in leading if self._weights[j] > _UNEXPLORED):
            found.append(
                "Some terms separate the responses, as a level with no event does, so a maximum-"
                "likelihood fit has infinite slopes. The weights stand, but those slopes are held "
                "back by a weak prior. Use coefficient_prior='independent' or 'g'."
            )
        if self._unexplored > _UNEXPLORED:
            found.append(
                f"There are too many subsets to fit all. The {len(self._weights)} leading ones "
                "leave out others that matter, so the inclusion probabilities are too far from one "
                "half. Use `max_terms`, or coefficient_prior='g'."
            )
        return tuple(found)

    def _normal(self, place: int) -> _Normal:
        if place not in self._normals:
            self._normals[place] = self._refitted(place, tamed=False)
        return self._normals[place]

    def _refitted(self, place: int, tamed: bool) -> _Normal:
        """If the likelihood alone has no maximum, the fit is `tamed` by a weak prior."""
        target = self._fits.target
        model = target.model
        columns = np.flatnonzero(self._fits.chosen[place])
        x = model.design.columns[columns]
        beta = self._fits.betas[place].copy()
        precisions = np.zeros(len(beta))
        if tamed:
            unit = target.family.unit(target.cases)
            precisions[columns] = np.square(np.ptp(x, axis=1) / (_TAME_SPREAD * unit))
            beta[:-1] = model.prior.centre
        _, precision = target.find_mode(columns, beta, np.zeros(len(beta)), precisions)
        lower, failed = scipy.linalg.lapack.dpotrf(precision, lower=True)
        if not tamed and (failed or _is_unbounded(target, lower, x)):
            return self._refitted(place, tamed=True)
        lower = math.sqrt(self._rate) * lower
        if target.has_noise:
            columns = np.append(columns, len(beta) - 1)
            lower = scipy.linalg.block_diag(lower, 1 / target.noise_spread(beta, self._rate))
        return _Normal(columns, beta[columns], lower, tamed)

    def models(self) -> tuple[np.ndarray, np.ndarray]:
        return self._subsets, self._weights

    def subset_means(self, subsets: np.ndarray) -> np.ndarray:
        places = {bytes(own): place for place, own in enumerate(self._subsets)}
        found = np.array([places.get(bytes(own), -1) for own in subsets])
        return np.where(found[:, None] < 0, np.nan, self._fits.betas[found, :-1])

    @cached_property
    def _table(self) -> list[tuple[float, _Normal]]:
        places, weights = thinned(self._weights, _TABLE)
        return [(w, self._normal(place)) for place, w in zip(places, weights, strict=True)]

    @lazy
    def mean(self) -> np.ndarray:
        found = np.zeros(self._fits.target.columns)
        for weight, own in self._table:
            found[own.places] += weight * own.mean
        return found[:-1]

    def spreads(self, contrast: np.ndarray) -> np.ndarray:
        directions = np.eye(len(contrast) + 1, len(contrast) + 2)
        directions[0, 1:-1] = contrast
        centre = directions[:, :-1] @ self.mean
        variances = np.zeros(len(centre))
        for weight, own in self._table:
            along = directions[:, own.places]
            white = scipy.linalg.solve_triangular(own.lower, along.T, lower=True)
            variances += weight * (np.square(white).sum(axis=0) + (along @ own.mean - centre) ** 2)
        return np.sqrt(variances)

    @lazy
    def sample(self) -> Sample:
        """Independent draws, from a density that is known."""
        sampling = self.sampling
        rng = sampling.seed.rng("draws")
        picked = rng.choice(len(self._weights), sampling.draws * sampling.chains, p=self._weights)
        betas = np.zeros((len(picked), self._fits.target.columns))
        log_density = np.log(self._weights[picked])
        of_noise = np.zeros(len(picked))
        for place in np.unique(picked):
            own = self._normal(place)
            slots = np.flatnonzero(picked == place)
            white = rng.standard_normal((len(own.places), len(slots)))
            betas[slots[:, None], own.places] = own.mean + white.T @ _inverse(own.lower)
            terms = np.log(np.diag(own.lower) / math.sqrt(2 * math.pi))[:, None] - white**2 / 2
            if self._fits.target.has_noise:
                of_noise[slots] = terms[-1]
            log_density[slots] += terms.sum(axis=0) - of_noise[slots]
        noise = np.exp(betas[:, -1]) * self._fits.target.has_noise
        return Sample(betas[:, :-1], noise, of_noise, log_density)


def _is_unbounded(target: ReversibleJump, lower: np.ndarray, x: np.ndarray) -> bool:
    """Only labels and counts can be fitted ever better by ever larger slopes."""
    if not target.family.weights_repeat:
        return False
    white = _inverse(lower) @ x
    return not np.einsum("pn,pn->n", white, white).max() < _UNBOUNDED


def _inverse(lower: np.ndarray) -> np.ndarray:
    return scipy.linalg.lapack.dtrtri(lower, lower=True)[0]
