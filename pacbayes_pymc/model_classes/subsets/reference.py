"""The certificate's prior, which knows the pilot rows and no others.

The fit's own priors are scaled to all rows, and so cannot serve. This one is a density over the
same hypotheses: subsets with their raw coefficients.
"""

import math

import numpy as np

from pacbayes_pymc.errors import PacBayesError, listing
from pacbayes_pymc.model_classes.subsets import families, slabs
from pacbayes_pymc.model_classes.subsets.design import Design
from pacbayes_pymc.model_classes.subsets.model_prior import ModelPrior, beta_binomial
from pacbayes_pymc.model_classes.subsets.specification import Subsets
from pacbayes_pymc.smc.weights import log_sum

# Which columns are constant is learned from all rows. So the reference gives each column of an
# included term this chance of being zero, and each subset this share of a prior without rules.
_ZERO = 0.01
_ANY_SUBSET = 0.1


def pilot_size(n: int) -> int:
    """Return how many rows set the scales. A few do, as the reference has heavy tails."""
    return min(max(4, math.ceil(n / 10)), 30, n)


def included_terms(design: Design, slopes: np.ndarray) -> np.ndarray:
    """Return draws × all terms of flags."""
    included = np.tile(design.forced, (len(slopes), 1))
    firsts = np.unique(design.owners, return_index=True)
    included[:, firsts[0]] |= slopes[:, firsts[1]] != 0
    return included


class Reference:
    """Slopes are normal with a half-Cauchy scale, and the intercept Cauchy, in the pilot's units.

    `obstacle` says why the hypotheses themselves depend on the other rows, if they do.
    """

    def __init__(self, options: Subsets, design: Design, pilot: np.ndarray) -> None:
        self._design, self.obstacle = design, None
        self._terms = np.flatnonzero(~design.forced)
        self._model_prior = ModelPrior.of(options, design, self._terms)
        x, y = design.rows.inputs["x"][pilot], design.rows.y[pilot]
        self._centre = families.link(options.family, y)
        self._unit = float(y.std()) if options.family == "gaussian" and np.ptp(y) else 1.0
        self._means = x.mean(axis=0)
        # A column that is constant in the pilot keeps its raw unit.
        self._scales = np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1 / design.spreads)
        self._blocks: list[tuple[np.ndarray, np.ndarray]] = []
        if design.columns.learns:
            self._relearn(pilot)

    def _relearn(self, pilot: np.ndarray) -> None:
        """Map each term's slopes to those of its columns as the pilot alone would make them."""
        design, changed = self._design, []
        try:
            relearned = design.relearned(pilot)
        except PacBayesError:
            relearned = None
        for term in np.unique(design.owners) if relearned is not None else []:
            assert relearned is not None
            columns = np.flatnonzero(design.owners == term)
            ours, theirs = design.rows.inputs["x"][:, columns], relearned[:, columns]
            spread = np.where(np.ptp(theirs[pilot], axis=0) > 0, theirs[pilot].std(axis=0), 1.0)
            theirs = (theirs - theirs.mean(axis=0)) / spread
            block = np.linalg.lstsq(theirs, ours)[0]
            if np.abs(theirs @ block - ours).max() > 1e-6 or len(ours) < len(columns) + 3:
                changed.append(design.terms[term])
            elif abs(np.linalg.det(block)) > 0:
                self._blocks.append((columns, block))
                self._scales[columns] = 1.0
            else:
                changed.append(design.terms[term])
        if relearned is None or changed:
            which = f"the term {listing(changed)}" if changed else "a transform in the formula"
            self.obstacle = (
                f"{which} learns more than a shift and a scale from the rows (state a spline's "
                "knots and bounds yourself)"
            )

    def log_density(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the log density of the intercept and the standardised slopes."""
        slopes, active = coefficients[:, 1:], coefficients[:, 1:] != 0
        intercept = (coefficients[:, 0] + slopes @ self._means - self._centre) / self._unit
        total = -np.log(math.pi * self._unit * (1 + intercept**2))
        mapped = slopes * self._scales
        total += active @ np.log(self._scales / self._unit)
        for columns, block in self._blocks:
            mapped[:, columns] = slopes[:, columns] @ block.T
            total += active[:, columns[0]] * np.linalg.slogdet(block)[1]
        scales, log_nodes = slabs.half_cauchy(1e-4, 1e6)
        count, length = (
            active.sum(axis=1)[:, None],
            np.square(mapped / self._unit).sum(axis=1)[:, None],
        )
        total += log_sum(
            log_nodes - count * np.log(math.sqrt(2 * math.pi) * scales) - length / (2 * scales**2),
            axis=1,
        )
        return total + self._log_pattern(slopes)

    def _log_pattern(self, slopes: np.ndarray) -> np.ndarray:
        """Return the log probability that exactly these slopes are not zero."""
        included, prior = included_terms(self._design, slopes), self._model_prior
        subsets, active = included[:, self._terms], np.count_nonzero(slopes, axis=1)
        own = prior.log_weights(subsets) - (prior.log_total if prior.total_is_exact else 0.0)
        plain = beta_binomial(len(self._terms))[subsets.sum(axis=1)]
        zeros = included[:, self._design.all_owners].sum(axis=1) - active
        subset = np.logaddexp(own + math.log1p(-_ANY_SUBSET), plain + math.log(_ANY_SUBSET))
        return subset + active * math.log1p(-_ZERO) + zeros * math.log(_ZERO)
