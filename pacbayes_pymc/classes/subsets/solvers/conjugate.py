"""The Gaussian likelihood's closed form, set up for the compiled code."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
from scipy.special import expit, gammaln

from pacbayes_pymc.classes.noise import log_noise_density
from pacbayes_pymc.classes.subsets.compiled import gaussian, search
from pacbayes_pymc.classes.subsets.compiled.algebra import ROUNDING
from pacbayes_pymc.classes.subsets.compiled.space import Space
from pacbayes_pymc.classes.subsets.priors import slabs
from pacbayes_pymc.classes.subsets.solvers.solution import Sample, Solution, State, like_together
from pacbayes_pymc.classes.subsets.solvers.statistics import Moments
from pacbayes_pymc.classes.subsets.solvers.wide import WideTerm
from pacbayes_pymc.core.weights import log_sum, normalise
from pacbayes_pymc.errors import PacBayesError

# ln(rate · g) is sought on this grid, from slopes of next to nothing to an exact fit, and refined.
_GRID = np.arange(-12.0, 40.0, 0.5)
# Each round reweighs the subsets that mattered under the last g. A smaller step changes no subset's
# weight enough for others to matter.
_MOST_ROUNDS = 6
_SETTLED = 0.2

# A forced column may be constant within one fold, which must not make every subset singular.
_LEAST_FORCED_VARIANCE = 1e-9
# So may the response, whose variance goes into a logarithm.
_LEAST_RESPONSE_VARIANCE = 1e-30
# BIC weights do not rule out a subset that leaves no degrees of freedom at a low rate. Its draws
# get the fewest that have a variance.
_FEWEST_DEGREES = 3.0
# With next to no degrees of freedom, a χ² may underflow.
_LEAST_CHI_SQUARED = 1e-200
# A lighter node does not pay for its moments.
_LIGHTEST_NODE = 1e-12


@dataclass(frozen=True, eq=False)
class Conjugate:
    """A Gaussian model for the compiled code, and the way back to the response's units.

    `size` is the rate times the number of rows, and `constant` turns a summed score into ln Z.
    """

    model: gaussian.GaussianModel
    space: Space
    moments: Moments
    size: float
    constant: float

    @classmethod
    def of(
        cls, slab: slabs.Slab, space: Space, moments: Moments, rate: float, signal: float
    ) -> "Conjugate":
        """Temper the likelihood. `signal` only places the quadrature nodes."""
        size = rate * moments.count
        p = len(moments.means) - 1
        if size <= 1:
            raise PacBayesError(
                f"learning_rate times the number of rows is {size:g}, but must exceed 1 for the "
                "posterior of σ to exist. Raise the rate."
            )
        if isinstance(slab, slabs.Criterion):
            exponent = size / 2
            # The intercept and σ are parameters too.
            constant = -exponent * math.log(2 * math.pi * math.e) - 2 * slab.price(size)
        else:
            exponent = (size - 1) / 2
            constant = _log_flat_integral(size, exponent)
        matrix = moments.covariance[:p].copy()
        forced = np.arange(space.starts[0])
        matrix[forced, forced] = np.maximum(matrix[forced, forced], _LEAST_FORCED_VARIANCE)
        model = gaussian.GaussianModel(
            matrix,
            max(float(moments.covariance[p, p]), _LEAST_RESPONSE_VARIANCE),
            np.ones(p),
            np.zeros(p),
            exponent,
            size - 1,
            float(isinstance(slab, slabs.Criterion)),
            *slab.nodes(moments.count, rate, signal),
            slab.is_local,
        )
        return cls(model, space, moments, size, float(constant - size * moments.log_unit))

    @property
    def ridged(self) -> bool:
        """Whether each node needs a factorisation of its own."""
        return bool(self.model.ridge[0] > 0)

    @cached_property
    def wide(self) -> WideTerm | None:
        """A term that is quicker to score apart, if there is one."""
        return WideTerm.of(self.model, self.space)

    def score_table(self, subsets: np.ndarray) -> np.ndarray:
        """Return subsets × nodes of scores, without the subsets' priors."""
        if self.wide:
            return self.wide.score_table(subsets)
        return gaussian.score_table(self.model, self.space, subsets)

    @property
    def warnings(self) -> tuple[str, ...]:
        """Explain an infinite variance, which a t-distribution has up to two degrees of freedom."""
        if self.model.degrees_lost or self.model.degrees > 2:
            return ()
        return (
            f"learning_rate times the number of rows is only {self.size:.3g}. Up to 3 that says "
            "so little about σ that the coefficients' sd is infinite, and means of draws are "
            "erratic. Read the intervals and medians, raise the rate, or pass more rows.",
        )

    def coefficients(self, slopes: np.ndarray) -> np.ndarray:
        """Put the intercept's conditional mean before the slopes, in the response's units."""
        means = self.moments.means
        intercept = means[-1] - slopes @ means[:-1]
        return self.moments.unit * np.concatenate([intercept[..., None], slopes], axis=-1)

    def _at_nodes(
        self, subsets: np.ndarray, contrast: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, gaussian.Solved]:
        """Solve each subset, and under a ridge at each of its nodes but the lightest.

        Return each solution's subset, the nodes that it serves, and their shares given the subset.
        """
        shares = normalise(self.score_table(subsets), axis=1)
        owners, nodes = np.arange(len(subsets)), np.arange(self.nodes)[None]
        own = None
        if self.ridged:
            owners, own = np.nonzero(shares > _LIGHTEST_NODE)
            subsets, nodes, shares = subsets[owners], own[:, None], shares[owners, own, None]
        means = np.zeros((1, len(owners), self.columns))
        found = gaussian.solved(self.model, self.space, subsets, own, means, contrast)
        return owners, nodes, shares, found

    def subset_means(self, subsets: np.ndarray) -> np.ndarray:
        """Return the intercept and slopes that each subset would have alone."""
        owners, nodes, shares, (k, rss, _, (means,), _) = self._at_nodes(subsets, None)
        shrunk = shares * (1 - gaussian.kept_share(self.model, nodes, k[:, None], rss[:, None]))
        slopes = np.zeros((len(subsets), self.columns))
        np.add.at(slopes, owners, shrunk.sum(axis=1, keepdims=True) * means)
        return self.coefficients(slopes)

    def summed_moments(
        self, subsets: np.ndarray, weights: np.ndarray, contrast: np.ndarray | None
    ) -> np.ndarray:
        """Sum the slopes' means over weighted subsets.

        With a `contrast`, sum first and second moments of the slopes and then of that contrast,
        which takes in the intercept's noise.
        """
        model = self.model
        owners, nodes, shares, (k, rss, _, (means,), variances) = self._at_nodes(subsets, contrast)
        at = model, nodes, k[:, None], rss[:, None]
        shares = shares * weights[owners, None]
        shrink = 1 - gaussian.kept_share(*at)
        first = (shares * shrink).sum(axis=1) @ means
        if contrast is None:
            return first
        # BIC stands for least squares, whose usual standard errors have no such correction.
        degrees = np.maximum(model.degrees - k[:, None], 1.0) if model.degrees_lost else 1.0
        noise = shares * gaussian.residual(*at) / degrees
        within = (noise * shrink).sum(axis=1) @ variances
        within[-1] += noise.sum()
        if not model.degrees_lost:
            spare = model.degrees - 2
            within = within / spare if spare > 0 else np.where(within > 0, np.inf, 0.0)
        squares = np.square(np.column_stack([means, means @ contrast]))
        second = within + (shares * shrink**2).sum(axis=1) @ squares
        return np.array([np.append(first, first @ contrast), second])

    def _whites(self, subsets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Neighbours of one subset mirror each other, so the draws' mean is all but exact."""
        places = np.arange(len(subsets))
        is_new = np.append(True, (subsets[1:] != subsets[:-1]).any(axis=1))
        mirrored = np.flatnonzero((places - np.maximum.accumulate(places * is_new)) % 2)
        fresh = self.space.by_column(subsets)
        fresh[mirrored] = False
        whites = np.zeros(fresh.shape)
        whites[fresh] = rng.standard_normal(np.count_nonzero(fresh))
        whites[mirrored] = -whites[mirrored - 1]
        return whites

    def _drawn(
        self, subsets: np.ndarray, nodes: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw the slopes, with what their t-distribution's density needs.

        That is σ/√N, the degrees of freedom, the slopes' whitened squared length, ln det of their
        scale matrix, and S.
        """
        model = self.model
        order, back = like_together(subsets, nodes)
        subsets, nodes = subsets[order], nodes[order]
        vectors = np.zeros((2, len(subsets), self.columns))
        vectors[1] = self._whites(subsets, rng)
        length = np.einsum("jp,jp->j", vectors[1], vectors[1])
        k, rss, log_determinant, *_ = gaussian.solved(model, self.space, subsets, nodes, vectors)
        shrink = 1 - gaussian.kept_share(model, nodes, k, rss)
        scale = gaussian.residual(model, nodes, k, rss)
        degrees = np.full(len(k), model.degrees)
        if model.degrees_lost:
            degrees = np.maximum(degrees - k, _FEWEST_DEGREES)
        spread = np.sqrt(scale / np.maximum(rng.chisquare(degrees), _LEAST_CHI_SQUARED))
        slopes = np.einsum("vj,vjp->jp", [shrink, np.sqrt(shrink) * spread], vectors)
        log_volume = k * np.log(shrink * scale) - log_determinant
        facts = np.column_stack([spread, degrees, length * spread**2 / scale, log_volume, scale])
        return slopes[back], facts[back]

    def draw(self, subsets: np.ndarray, nodes: np.ndarray, rng: np.random.Generator) -> Sample:
        """Draw coefficients and σ given each subset and node."""
        slopes, facts = self._drawn(subsets, nodes, rng)
        spread, degrees, length, log_volume, scale = facts.T
        whites = rng.standard_normal((len(slopes) + 1) // 2)
        noise = spread * rng.permutation(np.append(whites, -whites))[: len(slopes)]
        unit = self.moments.unit
        coefficients = self.coefficients(slopes)
        coefficients[:, 0] += unit * noise
        count = np.count_nonzero(slopes, axis=1) + 1
        length = length + noise**2 / scale
        log_density = student(degrees, count, length, log_volume + np.log(scale))
        return Sample(
            coefficients,
            unit * spread * math.sqrt(self.size * self.moments.typical_weight),
            log_noise_density(scale * (1 + length) / spread**2, degrees + count),
            log_density - count * math.log(unit),
        )

    # What a chain asks for.

    tuning_rounds = 0
    rugged = False

    @property
    def nodes(self) -> int:
        """The number of nodes."""
        return len(self.model.log_nodes)

    @property
    def columns(self) -> int:
        """The number of columns in the compiled model."""
        return len(self.model.matrix)

    def first_state(self) -> State:
        """Start with no free term."""
        subset = np.zeros(len(self.space.log_odds), dtype=bool)
        return subset, int(self.model.log_nodes.argmax()), np.zeros(0)

    def walk(self, record: search.Record, thin: int, rng: np.random.Generator) -> None:
        """Run one stretch of a chain."""
        search.walk(self.model, self.space, record, thin, rng)

    def tuned(self, betas: np.ndarray) -> "Conjugate":
        """There is nothing to tune."""
        return self

    def weigh(
        self, subsets: np.ndarray, nodes: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each subset's ln Z at its node; the chain's state has no coefficients."""
        order, back = like_together(subsets, nodes)
        scores = gaussian.score_pairs(self.model, self.space, subsets[order], nodes[order])[back]
        return scores + self.constant, np.zeros((len(subsets), 0))

    def complete(
        self, subsets: np.ndarray, nodes: np.ndarray, betas: np.ndarray, rng: np.random.Generator
    ) -> Sample:
        """Return draws with their unnormalised log density, but for the subset's prior."""
        drawn = self.draw(subsets, nodes, rng)
        return drawn._replace(log_density=drawn.log_density + self.weigh(subsets, nodes, rng)[0])


def _log_flat_integral(size: float, exponent: float) -> float:
    """Return what integrating out the intercept and ln σ, under their flat priors, adds to ln Z."""
    integral = gammaln(exponent) - exponent * math.log(math.pi * size) - math.log(4 * size) / 2
    volume = 2 * slabs.INTERCEPT_REACH * float(np.ptp(np.log(slabs.NOISE_RANGE)))
    return integral - math.log(volume)


def student(
    degrees: np.ndarray, count: np.ndarray, length: np.ndarray, log_volume: np.ndarray
) -> np.ndarray:
    """Return a t's log density from (x − m)'V⁻¹(x − m) and ln det V, for the scale V/degrees."""
    constant = gammaln((degrees + count) / 2) - gammaln(degrees / 2) - count * math.log(math.pi) / 2
    return constant - log_volume / 2 - (degrees + count) / 2 * np.log1p(length)


def best_g(
    solve: Callable[[float], tuple[Conjugate, Solution]], start: float, rate: float
) -> float:
    """Return the g that maximises ln Z. `solve` gives the posterior under one g."""
    g = start
    for _ in range(_MOST_ROUNDS):
        last = g
        g = math.exp(_best_log_g(*solve(g), math.log(rate * g))) / rate
        if abs(math.log(g / last)) < _SETTLED:
            break
    return g


def _best_log_g(problem: Conjugate, solution: Solution, current: float) -> float:
    model = problem.model
    subsets, weights = solution.weighted_models()
    sizes = problem.space.count_columns(subsets)
    left = np.maximum(gaussian.solved(model, problem.space, subsets).rss / model.total, ROUNDING)

    def scores(log_g: float) -> np.ndarray:
        kept = expit(-log_g)
        return sizes * math.log(kept) / 2 - model.exponent * np.log(kept + (1 - kept) * left)

    log_priors = np.log(weights) - scores(current)

    def cost(log_g: float) -> float:
        return -log_sum(log_priors + scores(log_g))

    rough = min(_GRID, key=cost)
    bounds = rough + (_GRID[1] - _GRID[0]) * np.array([-1, 1])
    return float(scipy.optimize.minimize_scalar(cost, bounds=bounds, options={"xatol": 1e-8}).x)
