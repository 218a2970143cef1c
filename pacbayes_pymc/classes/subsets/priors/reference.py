"""The certificate's prior, which knows the pilot rows and no others.

The fit's own priors are scaled to all rows, and so cannot serve. This one is a density over the
same hypotheses: subsets with their raw coefficients.
"""

import math

import numpy as np

from pacbayes_pymc.classes.subsets.formula.matrix import DesignMatrix
from pacbayes_pymc.classes.subsets.options import SubsetsOptions
from pacbayes_pymc.classes.subsets.priors import slabs
from pacbayes_pymc.classes.subsets.priors.model_prior import ModelPrior, beta_binomial
from pacbayes_pymc.core.weights import log_sum
from pacbayes_pymc.data.outliers import FAR, distances
from pacbayes_pymc.errors import PacBayesError

# Which columns are constant or aliased is learned from all rows. So the reference gives each column
# of an included term this chance of being zero, and each subset this share of a rule-free prior.
_ZERO = 0.01
_ANY_SUBSET = 0.1
# The reference has heavy tails, so a few rows set its scales well enough: one in ten, within these.
_ROWS_PER_PILOT_ROW = 10
_FEWEST_PILOT_ROWS = 4
_MOST_PILOT_ROWS = 30
# The slopes' scale runs over all that the pilot rows' units could be wrong by.
_SCALES = (1e-4, 1e6)
# Where a column has no unit, ln |slope| is Cauchy with this scale.
_LOG_SLOPE_SCALE = 3
# Relearned columns that reproduce the standardised ones this closely differ by rounding alone.
_ROUNDING = 1e-6
_ADVICE = "state knots, bounds and centres as fixed numbers"


def count_pilot_rows(n: int) -> int:
    """Return how many of `n` rows set the scales."""
    return min(max(_FEWEST_PILOT_ROWS, math.ceil(n / _ROWS_PER_PILOT_ROW)), _MOST_PILOT_ROWS, n)


def included_terms(design: DesignMatrix, slopes: np.ndarray) -> np.ndarray:
    """Return draws × all terms of flags."""
    included = np.tile(design.forced, (len(slopes), 1))
    terms, firsts = np.unique(design.owners, return_index=True)
    included[:, terms] |= slopes[:, firsts] != 0
    return included


class Reference:
    """Slopes are normal with a half-Cauchy scale, and the intercept Cauchy.

    Both are in the pilot rows' units. `obstacle` says why the hypotheses themselves depend on the
    other rows, if they do.
    """

    def __init__(
        self,
        options: SubsetsOptions,
        design: DesignMatrix,
        pilot_rows: np.ndarray,
        chances: np.ndarray | None = None,
    ) -> None:
        self._design = design
        self.obstacle: str | None = None
        self._terms = np.flatnonzero(~design.forced)
        self._model_prior = ModelPrior.of(options, design, self._terms, chances)
        x = design.rows.inputs["x"][pilot_rows]
        y = design.rows.y[pilot_rows]
        if design.outcome.labels is None:  # an outlier would set the unit
            y = y[distances(y) <= FAR]
        self._centre = design.family.link(y)
        self._unit = float(y.std()) if design.family.has_sigma and np.ptp(y) else 1.0
        self._means = x.mean(axis=0)
        # The slopes of the columns that those rows alone would make, and by column ln |Jacobian|.
        self._map: np.ndarray | None = None
        self._blind = np.ptp(x, axis=0) == 0
        self._scales = np.where(self._blind, 1 / design.spreads, x.std(axis=0))
        self._log_jacobians = np.log(self._scales)
        if design.columns.learns:
            self.obstacle = self._relearn(pilot_rows, with_parents=options.candidates is None)

    def _relearn(self, pilot_rows: np.ndarray, with_parents: bool) -> str | None:
        """Express each term by its own relearned columns and, under heredity, its parents'.

        Return why that cannot be done, if so.
        """
        design = self._design
        # What stands in for an aliased column is learned from all rows, and would enter the map.
        narrowed = np.isin(np.arange(len(design.terms)), design.all_owners[design.aliased])
        if (design.columns.learning & (narrowed | design.needs @ narrowed)).any():
            return f"a term with aliased columns learns from the rows ({_ADVICE})"
        try:
            theirs = design.relearned(pilot_rows)
        except PacBayesError:
            return f"a transform learns more than a shift and a scale from the rows ({_ADVICE})"
        blind = np.ptp(theirs[pilot_rows], axis=0) == 0
        theirs = (theirs - theirs.mean(axis=0)) / np.where(
            blind, 1.0, theirs[pilot_rows].std(axis=0)
        )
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
        self._blind = blind
        self._log_jacobians = log_jacobians
        return None

    def log_density(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the log density of the intercept and the standardised slopes."""
        slopes = coefficients[:, 1:]
        active = coefficients[:, 1:] != 0
        intercept = (coefficients[:, 0] + slopes @ self._means - self._centre) / self._unit
        total = -np.log(math.pi * self._unit * (1 + intercept**2))
        total += active @ (self._log_jacobians - math.log(self._unit))
        mapped = (slopes * self._scales if self._map is None else slopes @ self._map.T) / self._unit
        # A column that is constant in the pilot rows may have any unit, so ln |slope| is Cauchy.
        logs = np.log(np.where(active, np.abs(mapped), 1.0)[:, self._blind])
        cauchy = np.log(2 * _LOG_SLOPE_SCALE * math.pi * (1 + logs**2 / _LOG_SLOPE_SCALE**2))
        total -= (active[:, self._blind] * (logs + cauchy)).sum(axis=1)
        count = active[:, ~self._blind].sum(axis=1, keepdims=True)
        length = np.square(mapped[:, ~self._blind]).sum(axis=1, keepdims=True)
        scales, log_nodes = slabs.half_cauchy(*_SCALES)
        normals = -count * np.log(math.sqrt(2 * math.pi) * scales) - length / (2 * scales**2)
        return total + log_sum(log_nodes + normals, axis=1) + self.log_pattern(slopes)

    def log_pattern(self, slopes: np.ndarray) -> np.ndarray:
        """Return the log probability that exactly these slopes are not zero."""
        included = included_terms(self._design, slopes)
        prior = self._model_prior
        subsets = included[:, self._terms]
        active = np.count_nonzero(slopes, axis=1)
        own = prior.log_weights(subsets) - (prior.log_total if prior.total_is_exact else 0.0)
        plain = beta_binomial(len(self._terms))[subsets.sum(axis=1)]
        zeros = included[:, self._design.all_owners].sum(axis=1) - active
        subset = np.logaddexp(own + math.log1p(-_ANY_SUBSET), plain + math.log(_ANY_SUBSET))
        return subset + active * math.log1p(-_ZERO) + zeros * math.log(_ZERO)
