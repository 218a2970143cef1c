"""The certificate's prior, which knows a few scaling rows and no others.

The fit's own priors are scaled to all rows, and so cannot serve. This one is a density over the
same hypotheses: subsets with their raw coefficients.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pacbayes_pymc.classes.subsets.formula.matrix import DesignMatrix
from pacbayes_pymc.classes.subsets.options import SubsetsOptions
from pacbayes_pymc.classes.subsets.priors import slabs
from pacbayes_pymc.classes.subsets.priors.model_prior import ModelPrior, beta_binomial
from pacbayes_pymc.core.weights import log_sum
from pacbayes_pymc.data.outliers import FAR, distances
from pacbayes_pymc.errors import PacBayesError

# Relearned columns that reproduce the standardised ones this closely differ by rounding alone.
_ROUNDING = 1e-6
_ADVICE = "state knots, bounds and centres as fixed numbers"

# Which columns are constant or aliased is learned from all rows. So the reference gives each column
# of an included term this chance of being zero, and each subset this share of a rule-free prior.
_ZERO = 0.01
_ANY_SUBSET = 0.1
# The slopes' scale runs over all that the scaling rows' units could be wrong by.
_SCALES = (1e-4, 1e6)
# Where a column has no unit, ln |slope| is Cauchy with this scale.
_LOG_SLOPE_SCALE = 3


def included_terms(design: DesignMatrix, slopes: np.ndarray) -> np.ndarray:
    """Return draws × all terms of flags."""
    included = np.tile(design.forced, (len(slopes), 1))
    terms, firsts = np.unique(design.owners, return_index=True)
    included[:, terms] |= slopes[:, firsts] != 0
    return included


def log_without_unit(slopes: np.ndarray, active: np.ndarray) -> np.ndarray:
    """Return the log density of slopes whose columns may have any unit: ln |slope| is Cauchy."""
    logs = np.log(np.where(active, np.abs(slopes), 1.0))
    cauchy = np.log(2 * _LOG_SLOPE_SCALE * math.pi * (1 + logs**2 / _LOG_SLOPE_SCALE**2))
    return -(active * (logs + cauchy)).sum(axis=1)


def log_zeros(design: DesignMatrix, slopes: np.ndarray) -> np.ndarray:
    """Return the log probability, given the terms, that exactly these slopes are not zero."""
    active = np.count_nonzero(slopes, axis=1)
    zeros = included_terms(design, slopes)[:, design.all_owners].sum(axis=1) - active
    return active * math.log1p(-_ZERO) + zeros * math.log(_ZERO)


class Units:
    """The fit's columns are standardised by all rows. A reference needs them by its own.

    Attributes
    ----------
    blind
        The columns that are constant in those rows. Their slopes keep their raw units.
    obstacle
        Why the hypotheses themselves depend on the other rows, if they do.
    """

    def __init__(self, options: SubsetsOptions, design: DesignMatrix, rows: np.ndarray) -> None:
        self._design = design
        x = design.rows.inputs["x"][rows]
        shares = design.family.shares(design.cases.take(rows))
        self._shares = np.ones(len(x)) if shares is None else shares
        self._means = np.average(x, axis=0, weights=self._shares)
        self.blind = np.ptp(x, axis=0) == 0
        self._scales = np.where(self.blind, 1 / design.spreads, self._spreads(x))
        # The slopes of the columns that those rows alone would make, and by column ln |Jacobian|.
        self._map: np.ndarray | None = None
        self._log_jacobians = np.log(self._scales)
        self.obstacle: str | None = None
        if design.columns.learns:
            self.obstacle = self._relearn(rows, with_parents=options.candidates is None)

    def _spreads(self, x: np.ndarray) -> np.ndarray:
        """Rows count by their weights and trials, as in a design that is made of them."""
        centred = x - np.average(x, axis=0, weights=self._shares)
        return np.sqrt(np.average(np.square(centred), axis=0, weights=self._shares))

    def _relearn(self, rows: np.ndarray, with_parents: bool) -> str | None:
        """Express each term by its own relearned columns and, under heredity, its parents'.

        Return why that cannot be done, if so.
        """
        design = self._design
        # What stands in for an aliased column is learned from all rows, and would enter the map.
        narrowed = np.isin(np.arange(len(design.terms)), design.all_owners[design.aliased])
        if (design.columns.learning & (narrowed | design.needs @ narrowed)).any():
            return f"a term with aliased columns learns from the rows ({_ADVICE})"
        try:
            theirs = design.relearned(rows)
        except PacBayesError:
            return f"a transform learns more than a shift and a scale from the rows ({_ADVICE})"
        blind = np.ptp(theirs[rows], axis=0) == 0
        theirs = (theirs - theirs.mean(axis=0)) / np.where(blind, 1.0, self._spreads(theirs[rows]))
        mapping = np.zeros((len(blind),) * 2)
        log_jacobians = np.zeros(len(blind))
        for term in np.unique(design.owners):
            own = np.flatnonzero(design.owners == term)
            both = np.append(own, np.flatnonzero(design.needs[term][design.owners] & with_parents))
            ours = design.rows.inputs["x"][:, own]
            block = np.linalg.lstsq(theirs[:, both], ours)[0]
            mapping[np.ix_(both, own)] = block
            log_jacobians[own[0]] = np.linalg.slogdet(block[: len(own)])[1]
            error = np.abs(theirs[:, both] @ block - ours).max()
            exact = error < _ROUNDING and len(ours) > len(both) + 2  # too few rows fit anything
            if not exact or not np.isfinite(log_jacobians).all():
                return (
                    f"the term {design.terms[term]!r} learns more than a shift and a scale from "
                    f"the rows ({_ADVICE})"
                )
        self._map = mapping
        self.blind = blind
        self._log_jacobians = log_jacobians
        return None

    def convert(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the linear predictor at those rows' means, the slopes, and ln |Jacobian|."""
        slopes = coefficients[:, 1:]
        level = coefficients[:, 0] + slopes @ self._means
        mapped = slopes * self._scales if self._map is None else slopes @ self._map.T
        return level, mapped, (slopes != 0) @ self._log_jacobians


class ScaledPrior:
    """Slopes are normal with a half-Cauchy scale, and the intercept Cauchy, in some rows' units.

    Attributes
    ----------
    unit
        The response's spread in those rows, or 1 if the family has no σ.
    noise
        A guess at σ or the shape from those rows.
    """

    def __init__(self, priors: "OwnPriors") -> None:
        self._design = design = priors.design
        self._terms = np.flatnonzero(~design.forced)
        self._model_prior = ModelPrior(priors.options, design, self._terms, priors.chances)
        family = design.family
        cases = design.cases.take(priors.scaling_rows)
        if design.outcome.labels is None:  # an outlier would set the unit
            cases = cases.take(distances(family.net(cases) if family.has_sigma else cases.y) <= FAR)
        self._centre = family.level(cases)
        self.unit = family.unit(cases) if np.ptp(family.net(cases)) else 1.0
        self.noise = family.typical_noise(cases) or 1.0
        self.units = Units(priors.options, design, priors.scaling_rows)

    def log_density(self, coefficients: np.ndarray, thrifty: bool = False) -> np.ndarray:
        """Return the log density of the intercept and the standardised slopes.

        A `thrifty` one knows that the effect of a level, also of one that the rows lack, is about
        the size of the response's spread.
        """
        active = coefficients[:, 1:] != 0
        level, slopes, total = self.units.convert(coefficients)
        slopes = slopes / self.unit
        total -= (1 + active.sum(axis=1)) * math.log(self.unit)
        total -= np.log(math.pi * (1 + ((level - self._centre) / self.unit) ** 2))
        seen = ~self.units.blind
        levels = ~seen & self._design.indicators & thrifty
        total -= (active * np.log(math.pi * (1 + slopes**2)))[:, levels].sum(axis=1)
        total += log_without_unit(slopes[:, ~seen & ~levels], active[:, ~seen & ~levels])
        count = active[:, seen].sum(axis=1, keepdims=True)
        length = np.square(slopes[:, seen]).sum(axis=1, keepdims=True)
        scales, log_nodes = slabs.half_cauchy(*_SCALES)
        normals = -count * np.log(math.sqrt(2 * math.pi) * scales) - length / (2 * scales**2)
        return total + log_sum(log_nodes + normals, axis=1) + self.log_pattern(coefficients[:, 1:])

    def log_pattern(self, slopes: np.ndarray) -> np.ndarray:
        """Return the log probability that exactly these slopes are not zero."""
        prior = self._model_prior
        subsets = included_terms(self._design, slopes)[:, self._terms]
        own = prior.log_weights(subsets) - (prior.log_total if prior.total_is_exact else 0.0)
        plain = beta_binomial(len(self._terms))[subsets.sum(axis=1)]
        subset = np.logaddexp(own + math.log1p(-_ANY_SUBSET), plain + math.log(_ANY_SUBSET))
        return subset + log_zeros(self._design, slopes)


@dataclass(eq=False)
class OwnPriors:
    """The fit's prior over subsets, and the certificate's `reference`, which need no history.

    `chances`, one for each term, take the place of the options' `model_prior`. The `width` is a
    factor on the spread of the fit's slopes.
    """

    options: SubsetsOptions
    design: DesignMatrix
    scaling_rows: np.ndarray
    chances: np.ndarray | None = None
    width: float = field(default=1.0, kw_only=True)

    def __post_init__(self) -> None:
        self.model_prior = ModelPrior(self.options, self.design, self.design.free, self.chances)

    @cached_property
    def reference(self) -> ScaledPrior:
        """The certificate's prior."""
        return ScaledPrior(self)

    @property
    def log_total(self) -> float:
        """What normalises the fit's prior over subsets."""
        return self.model_prior.log_total

    def log_reference(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the log density under the certificate's prior."""
        return self.reference.log_density(coefficients)
