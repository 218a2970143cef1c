"""A normalised density over subsets and coefficients, made from a fit to the pilot rows.

It is in the pilot's own standardised columns, all of which its design keeps.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy

from pacbayes_pymc.classes.subsets.formula.matrix import DesignMatrix
from pacbayes_pymc.classes.subsets.posterior import DensityReference
from pacbayes_pymc.classes.subsets.priors.reference import (
    OwnPriors,
    Units,
    included_terms,
    log_without_unit,
    log_zeros,
)
from pacbayes_pymc.classes.subsets.solvers.conjugate import student
from pacbayes_pymc.core.reference import stretches
from pacbayes_pymc.core.weights import log_sum
from pacbayes_pymc.data import blocks

# The share of the subsets' probability that follows the model prior, with its rules and its list.
_MODEL_PRIOR_SHARE = 0.1
# No term is certain: its chance is moved towards the mean of all by this share.
_SMOOTHING = 0.03
# More rows bring in terms that the pilot left out, and subsets vary in size more than independent
# terms allow. So all log odds are shifted together, by a normal amount that is mostly positive.
_NODES = np.linspace(-2, 2, 9)
_SHIFTS = 0.8 + 1.2 * _NODES
_LOG_SHIFT_SHARES = -(_NODES**2) / 2 - log_sum(-(_NODES**2) / 2)
# Covers variances within a factor of about 1.5, and so nearby rates.
_DEGREES = 12.0
# Overdispersed or dependent rows move a fit further than its posterior allows: widths, and shares.
_WIDTH_SHARES = {1.0: 0.93, 2.0: 0.04, 4.0: 0.02, 8.0: 0.01}
# With fewer draws in which a column is active, its moments say nothing.
_FEWEST_DRAWS = 15
# A slope that the pilot says nothing about has this spread, in the response's unit.
_UNKNOWN_SLOPE = 0.5
# The level's prior only has to keep a matrix invertible: it is this many units wide.
_LEVEL_SPREAD = 10.0
# Raises a diagonal enough for columns that are collinear, under a signal of any strength.
_JITTER = 1e-10
# The median of a squared standard normal.
_CHI_MEDIAN = 0.455


@dataclass(frozen=True, eq=False)
class Quadratic:
    """For each subset, the Student-t that a quadratic energy has on its columns.

    The energy is ½ βᵀ `precision` β − `pull`ᵀβ, and β is measured from `origin`, the level first.
    """

    precision: np.ndarray
    pull: np.ndarray
    origin: np.ndarray

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Draw twice `size` values of the full model, in pairs about their normal's mean."""
        lower = np.linalg.cholesky(self.precision)
        mean = self.origin + scipy.linalg.cho_solve((lower, True), self.pull)
        noise = rng.standard_normal((len(mean), size))
        noise = scipy.linalg.solve_triangular(lower.T, noise).T
        return mean + np.vstack([noise, -noise])

    def log_densities(
        self, values: np.ndarray, active: np.ndarray, factors: np.ndarray
    ) -> np.ndarray:
        """Return factors × draws: the density of the `active` values, when it is stretched."""
        spreads = np.diag(self.precision) ** -0.5
        precision = self.precision * np.outer(spreads, spreads) + _JITTER * np.eye(len(spreads))
        gaps = (values - self.origin) / spreads
        origin = self.origin / spreads
        counts = active.sum(axis=1)
        lengths = np.empty((len(factors), len(values)))
        log_volumes = 2 * active @ np.log(spreads) + counts * math.log(_DEGREES)
        for own, columns, firsts, which in _by_subset(active):
            lower, centres = _factorised(precision, self.pull * spreads, columns[firsts])
            white = np.einsum("jk,jkl->jl", gaps[own[:, None], columns], lower[which])
            shift = np.einsum("jk,jkl->jl", origin[columns[firsts]], lower)[which]
            for place, factor in enumerate(factors):
                errors = white / factor + (1 / factor - 1) * shift - centres[which]
                lengths[place, own] = np.einsum("jk,jk->j", errors, errors)
            log_volumes[own] -= 2 * np.log(np.einsum("jkk->jk", lower)).sum(axis=1)[which]
        log_volumes = log_volumes + 2 * np.outer(np.log(factors), counts)
        terms = [
            math.log(share)
            + student(np.asarray(_DEGREES), counts, lengths / (_DEGREES * width**2), log_volumes)
            - counts * math.log(width)
            for width, share in _WIDTH_SHARES.items()
        ]
        return log_sum(np.array(terms), axis=0)


def _by_subset(active: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield some draws of one size, and their columns.

    Also yield one draw's place for each distinct subset, and which subset each draw has.
    """
    counts = active.sum(axis=1)
    for count in np.unique(counts):
        alike = np.flatnonzero(counts == count)
        for part in blocks(len(alike), (count + 1) ** 2):
            own = alike[part]
            keys = np.packbits(active[own], axis=1)
            keys = np.ascontiguousarray(keys).view(f"V{keys.shape[1]}").ravel()
            _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
            yield own, np.nonzero(active[own])[1].reshape(len(own), count), firsts, which


def _factorised(
    precision: np.ndarray, pull: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each subset's Cholesky factor L and L⁻¹ pull, from one bordered matrix."""
    subsets, count = columns.shape
    bordered = np.empty((subsets, count + 1, count + 1))
    bordered[:, :-1, :-1] = precision[columns[:, :, None], columns[:, None, :]]
    bordered[:, -1, :-1] = bordered[:, :-1, -1] = pull[columns]
    bordered[:, -1, -1] = np.finfo(float).max
    lower = np.linalg.cholesky(bordered)
    return lower[:, :-1, :-1], lower[:, -1, :-1]


class PilotSummary:
    """What one set of pilot draws says about each coefficient, given that it is in."""

    def __init__(self, design: DesignMatrix, theta: np.ndarray, unit: float) -> None:
        self.design = design
        self.unit = unit
        slopes = theta[:, 1:-1]
        counts = np.count_nonzero(slopes, axis=0)
        self._known = design.varies & (counts >= _FEWEST_DRAWS)
        self._means = slopes.sum(axis=0) / np.maximum(counts, 1)
        self._squares = np.square(slopes).sum(axis=0) / np.maximum(counts, 1)
        self._level = float(np.median(theta[:, 0]))
        self._level_variance = float(np.median(np.square(theta[:, 0] - self._level))) / _CHI_MEDIAN
        self.slab_variance = (_UNKNOWN_SLOPE * unit) ** 2
        if (seen := counts * design.varies).sum() >= _FEWEST_DRAWS:
            self.slab_variance = float(seen @ self._squares / seen.sum())
        inclusion = included_terms(design, slopes).mean(axis=0)[~design.forced]
        typical = (inclusion.sum() + 1) / (len(inclusion) + 2)
        log_odds = scipy.special.logit(inclusion + _SMOOTHING * (typical - inclusion))
        self._chances = scipy.special.expit(log_odds + _SHIFTS[:, None])

    def log_subsets(self, subsets: np.ndarray) -> np.ndarray:
        """Return their log probabilities, in a mixture of terms that are independent."""
        terms = subsets @ np.log(self._chances).T + ~subsets @ np.log1p(-self._chances).T
        return log_sum(terms + _LOG_SHIFT_SHARES, axis=1)

    def _priors(self, width: float) -> tuple[np.ndarray, np.ndarray]:
        """Return each slope's prior mean and variance. An absent level is like the others."""
        design = self.design
        means = np.zeros(len(design.order))
        variances = np.full(len(means), width**2 * self.slab_variance)
        absent = design.indicators & ~design.varies
        variances[absent] = self.unit**2
        for term in np.unique(design.owners[absent]):
            others = (design.owners == term) & self._known
            if others.any():
                own = absent & (design.owners == term)
                # The baseline is one of the others, with an effect of 0.
                means[own] = (self._means / design.spreads)[others].sum() / (others.sum() + 1)
                squares = (self._squares / design.spreads**2)[others].mean()
                variances[own] = width**2 * (squares - means[own] ** 2)
        return means, variances

    def _quadratic(
        self, energy: np.ndarray, level_variance: float, means: np.ndarray, variances: np.ndarray
    ) -> Quadratic:
        origin = np.append(self._level, np.zeros(len(means)))
        variances = np.append(level_variance, variances)
        curvature = energy[:, :-1]
        pull = energy[:, -1] - curvature @ origin + np.append(0, means) / variances
        return Quadratic(curvature + np.diag(1 / variances), pull, origin)

    def updated(self, energy: np.ndarray, width: float) -> Quadratic:
        """Update a slab of `width` times the pilot's own by its energy [H | b].

        So a subset that the pilot never visited also gets the right centre and correlations.
        """
        return self._quadratic(energy, (_LEVEL_SPREAD * self.unit) ** 2, *self._priors(width))

    def marginal(self) -> Quadratic:
        """Take the coefficients one by one, which suits a posterior that a sharp prior decides."""
        own = self._means, np.maximum(self._squares - self._means**2, _JITTER * self._squares)
        means, variances = np.where(self._known, own, self._priors(1.0))
        no_energy = np.zeros((len(means) + 1, len(means) + 2))
        return self._quadratic(no_energy, self._level_variance, means, variances)


@dataclass(frozen=True, eq=False)
class PilotReference(DensityReference):
    """The subsets of a `summary`, with a mixture of quadratics for their coefficients.

    It is read at the coefficients of the `whole` fit, whose design has other `units` and columns.
    """

    whole: OwnPriors
    units: Units
    summary: PilotSummary
    shares: np.ndarray
    parts: list[Quadratic]

    def log_density(self, coefficients: np.ndarray) -> np.ndarray:
        design = self.whole.design
        places = np.argsort(self.summary.design.order)[design.order]
        own = coefficients[:, 1:]
        level, mapped, log_jacobians = self.units.convert(coefficients)
        slopes = np.zeros((len(own), len(design.names)))
        slopes[:, places] = mapped
        active = np.zeros(slopes.shape, dtype=bool)
        active[:, places] = own != 0
        fitted = self.summary.log_subsets(included_terms(design, own)[:, ~design.forced])
        log_pattern = np.logaddexp(
            math.log1p(-_MODEL_PRIOR_SHARE) + fitted + log_zeros(design, own),
            math.log(_MODEL_PRIOR_SHARE) + self.whole.reference.log_pattern(own),
        )
        return log_pattern + self._given_subset(level, slopes, active) + log_jacobians

    def _given_subset(
        self, level: np.ndarray, slopes: np.ndarray, active: np.ndarray
    ) -> np.ndarray:
        """Columns that have no unit in the pilot rows stand apart from the quadratics."""
        design = self.summary.design
        unit = self.summary.unit
        apart = ~design.varies & ~design.indicators
        total = log_without_unit(slopes[:, apart] / unit, active[:, apart])
        total -= active[:, apart].sum(axis=1) * math.log(unit)
        values = np.column_stack([level, slopes])
        used = np.column_stack([np.ones(len(level), dtype=bool), active & ~apart])
        factors, log_shares = stretches(design.outcome.labels is not None)
        terms = np.array([part.log_densities(values, used, factors) for part in self.parts])
        terms += np.add.outer(np.log(self.shares), log_shares)[:, :, None]
        return total + log_sum(terms.reshape(-1, len(level)), axis=0)
