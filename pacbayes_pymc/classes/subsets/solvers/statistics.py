"""What the solvers need to know of a design's rows, whatever the prior."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pacbayes_pymc.classes.subsets.compiled.space import Space
from pacbayes_pymc.classes.subsets.formula.aliasing import COLLINEAR
from pacbayes_pymc.classes.subsets.formula.matrix import DesignMatrix
from pacbayes_pymc.classes.subsets.priors.model_prior import ModelPrior
from pacbayes_pymc.classes.subsets.priors.slabs import SPARE_ROWS
from pacbayes_pymc.data import blocks
from pacbayes_pymc.errors import PacBayesError

# So many numbers stay in the processor's cache while they are multiplied.
CACHED_NUMBERS = 2**17
# With fewer rows to spare the residuals say little, and the signal is guessed high.
_ROWS_TO_TELL_SIGNAL = 6
_HIGH_SIGNAL = 500.0
# These keep the signal finite where columns are collinear, or fit exactly.
_JITTER = 1e-12
_LEAST_UNEXPLAINED = 1e-14
# Swaps are offered with so many of a term's most correlated others.
_RIVALS = 2


@dataclass(frozen=True, eq=False)
class Moments:
    """Weighted means and covariances of the columns, and last of the response over its `unit`.

    Case weights are divided by their mean, the `typical_weight`, so σ here is that of such a row.
    `log_unit` is the rows' mean of ln(`unit`/√weight), in the units of the response itself.
    """

    count: float
    means: np.ndarray
    covariance: np.ndarray
    unit: float
    typical_weight: float
    log_unit: float


def _standard_deviation(values: np.ndarray) -> float:
    """Divide by a power of two first, which is exact, so that no square overflows."""
    size = 2.0 ** (math.frexp(np.abs(values).max())[1] - 1)
    return size * float((values / size).std())


class Statistics:
    """What all priors on one design share."""

    def __init__(self, design: DesignMatrix) -> None:
        self.family = design.family
        self.x = design.rows.inputs["x"]
        self.cases = design.cases
        forced = np.count_nonzero(design.forced[design.owners])
        widths = np.bincount(design.owners, minlength=len(design.terms))[design.free]
        self.starts = np.cumsum([forced, *widths], dtype=np.int64)
        self._moments: dict[bytes | None, Moments] = {}

    def moments(self, powers: np.ndarray | None = None) -> Moments:
        """Return the moments of the rows, each tempered by its power."""
        key = None if powers is None else powers.tobytes()
        if key not in self._moments:
            weights = np.ones(len(self.x)) if powers is None else powers
            self._moments[key] = self._summarised(weights)
        return self._moments[key]

    def _summarised(self, weights: np.ndarray) -> Moments:
        x, y = self.x, self.family.net(self.cases)
        count = float(weights.sum())
        # A row without weight may be an outlier, beside which the others would be rounded away.
        used = y[weights > 0]
        unit = _standard_deviation(used if np.ptp(used) else y) or 1.0
        log_unit = math.log(unit) - float(weights @ self.family.log_slopes(self.cases.y)) / count
        typical = 1.0
        if (shares := self.family.shares(self.cases)) is not None:
            typical = float(weights @ shares) / count
            log_unit -= float(weights @ np.log(shares / typical)) / (2 * count)
            weights = weights * shares / typical
        response = np.where(weights > 0, y - used.mean(), 0.0) / unit
        means = np.append(weights @ x, weights @ response) / count
        covariance = np.zeros((len(means), len(means)))
        for part in blocks(len(y), len(means), CACHED_NUMBERS):
            block = np.column_stack([x[part], response[part]]) - means
            block *= np.sqrt(weights[part])[:, None]
            covariance += block.T @ block
        means[-1] += used.mean() / unit
        return Moments(count, means, covariance / count, unit, typical, log_unit)

    @property
    def gram(self) -> np.ndarray:
        """The columns' correlations."""
        return self.moments().covariance[:-1, :-1]

    @cached_property
    def signal(self) -> float:
        """The response's sd over that of the full model's residuals, or a high guess."""
        moments = self.moments()
        p = len(self.gram)
        if moments.count < p + _ROWS_TO_TELL_SIGNAL:
            return _HIGH_SIGNAL
        cross = moments.covariance[:p, p]
        explained = cross @ np.linalg.solve(self.gram + _JITTER * np.eye(p), cross)
        return float(max(1 - explained / moments.covariance[p, p], _LEAST_UNEXPLAINED) ** -0.5)

    @cached_property
    def with_ones(self) -> np.ndarray:
        """Columns × rows, the intercept first."""
        design = np.ones((1 + self.x.shape[1], len(self.x)))
        design[1:] = self.x.T
        return design

    @cached_property
    def _pairs(self) -> np.ndarray:
        """Terms worth swapping: each with its closest rivals, and with the next in order."""
        terms = len(self.starts) - 1
        firsts = self.starts[:-1]
        if terms < 2:
            return np.zeros((0, 2), dtype=np.int64)
        closeness = np.abs(self.gram[np.ix_(firsts, firsts)]) - 2 * np.eye(terms)
        rivals = np.argsort(-closeness, axis=1, kind="stable")[:, : min(_RIVALS, terms - 1)]
        rivals = np.column_stack([rivals, np.roll(np.arange(terms), -1)])
        pairs = np.column_stack([np.repeat(np.arange(terms), rivals.shape[1]), rivals.ravel()])
        return np.unique(np.sort(pairs, axis=1), axis=0).astype(np.int64)

    def space(self, prior: ModelPrior, dense: bool) -> Space:
        """Return the subsets that these rows allow, under a `dense` prior of slopes or another."""
        if not dense:
            return prior.space(self.starts, self.x.shape[1], self._pairs)
        forced = self.gram[: self.starts[0], : self.starts[0]]
        n = max(int(self.family.size(self.cases)), len(self.x))
        most = max(n - SPARE_ROWS, 0)
        if len(forced) and (len(forced) > most or np.linalg.eigvalsh(forced)[0] < COLLINEAR):
            raise PacBayesError(
                "The terms in `always` are collinear or too many for these rows, which a g-prior "
                "cannot have. Use coefficient_prior='independent'."
            )
        return prior.space(self.starts, most, self._pairs)
