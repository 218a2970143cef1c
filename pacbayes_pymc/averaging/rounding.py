"""A class with a density, beside one that counts: a count's chance is that of rounding to it.

The class keeps its posterior. Its scores, its predictive draws and its Z become those of counts.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from pacbayes_pymc.core.draws import Posterior, Sampling, Tempering
from pacbayes_pymc.core.predictor import Predictor, has_point_mass
from pacbayes_pymc.core.protocols import ClassWithData, Engine
from pacbayes_pymc.core.weights import log_of, log_sum
from pacbayes_pymc.data import Rows, blocks
from pacbayes_pymc.errors import PacBayesError

# Gauss-Legendre rules on [-1, 1]. Three nodes give five digits if the log density changes by less
# than this between them. The others serve each half of the cell, as a support may end at a count.
_COARSE = np.polynomial.legendre.leggauss(3)
_GENTLE = 0.6
_FINE = np.polynomial.legendre.leggauss(10)
# Rounding hardly changes a wide density, so that a few draws tell by how much.
_FEW_DRAWS = 400
_SMALL_ERROR = 0.03
# Otherwise flatter posteriors lend their draws, down to the weight of so many rows.
_FLATTENING = 3.0
_FEWEST_ROWS = 5
_MOST_STAGES = 6
_LARGEST_ERROR = 0.25


def as_counts(own: ClassWithData) -> ClassWithData:
    """Return the class as one for whole numbers."""
    if own.predictor.why_no_row_scores or not own.predictor.has_rows or own.rows.y.ndim > 1:
        raise PacBayesError(
            "It has a density where another class has the probability of whole numbers. Only a "
            "likelihood with one value and one term for each row can be rounded to match. Give it "
            'a discrete one; a pm.CustomDist that is one needs dtype="int64".'
        )
    predictor = rounded(own.predictor)

    def engine(sampling: Sampling) -> Engine:
        return _OfCounts(own.engine(sampling), predictor, own.rows)

    return replace(own, predictor=predictor, engine=engine, terms=None)


def rounded(predictor: Predictor) -> Predictor:
    """Return a predictor of the whole numbers nearest to another's responses."""
    return cast(Predictor, _Rounded(predictor))


class _Rounded:
    """Leaves all but the scores and the draws to the predictor of real numbers."""

    rounded = True

    def __init__(self, real: Predictor) -> None:
        self._real = real

    def __reduce__(self) -> tuple[type, tuple[Predictor]]:
        return _Rounded, (self._real,)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def _at(self, theta: np.ndarray, rows: Rows, y: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            found = self._real.log_likelihood(theta, replace(rows, response=y))
        low, high = self._real.limits(rows)
        return np.where((found < np.inf) & (low <= y) & (y <= high), found, -np.inf)

    def log_likelihood(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        nodes, weights = _COARSE
        logs = np.array([self._at(theta, rows, rows.y + node / 2) for node in nodes])
        found = log_sum(logs + np.log(weights / 2)[:, None, None], axis=0)
        with np.errstate(invalid="ignore"):
            steep = ~(np.abs(np.diff(logs, axis=0)).sum(axis=0) < _GENTLE)
        if (some := steep.any(axis=0)).any():
            fine = self._finely(theta, rows.take(some))
            found[:, some] = np.where(steep[:, some], fine, found[:, some])
        return np.minimum(found, 0.0)

    log_density = log_likelihood

    def _finely(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        at = partial(self._at, theta, rows)
        found = np.where(has_point_mass(at, rows.y), at(rows.y), -np.inf)
        for node, weight in zip(*_FINE, strict=True):
            for side in (-1, 1):
                found = np.logaddexp(found, at(rows.y + (node + side) / 4) + math.log(weight / 4))
        return found

    def sigma(self, theta: np.ndarray, rows: Rows) -> None:
        return None

    def simulate(self, *arguments: Any) -> np.ndarray:
        return self._real.simulate(*arguments).round() + 0.0  # rounding leaves -0

    def simulate_new(self, *arguments: Any) -> np.ndarray:
        return self._real.simulate_new(*arguments).round() + 0.0

    def simulate_alike(self, *arguments: Any) -> np.ndarray:
        return self._real.simulate_alike(*arguments).round() + 0.0


@dataclass(eq=False)
class _OfCounts(Engine):
    """Its Z is the prior mean of the counts' chance, found from the draws under their density."""

    engine: Engine
    predictor: Predictor
    rows: Rows

    def may_fit_exactly(self, tempering: Tempering) -> bool:
        return self.engine.may_fit_exactly(tempering)

    def start_from(self, *arguments: Any) -> None:
        self.engine.start_from(*arguments)

    def preview(self, tempering: Tempering) -> Posterior:
        found = self.engine.preview(tempering)
        if tempering.loss is not None:
            return found
        return _with(found, *self._reweighted({1.0: found}, tempering, _FEW_DRAWS))

    def sample(self, tempering: Tempering) -> Posterior:
        found = self.engine.sample(tempering)
        if tempering.loss is not None:
            return found
        log_normalizer, error = self._reweighted({1.0: found}, tempering, _FEW_DRAWS)
        if error <= _SMALL_ERROR:
            return _with(found, log_normalizer, math.hypot(error, found.error))
        chances = partial(self._total, self.predictor.log_likelihood, tempering)
        if (again := self.engine.sample_under(chances, tempering.rate)) is not None:
            return _with(found, again.log_normalizer, again.error, again.warnings)
        return _with(found, *self._from_flatter(found, tempering))

    def _total(
        self, function: Callable[..., np.ndarray], tempering: Tempering, theta: np.ndarray
    ) -> np.ndarray:
        weights = tempering.at(1.0).row_rates(len(self.rows))
        counted = np.flatnonzero(weights)
        parts = [counted[part] for part in blocks(len(counted), len(theta), 2**18)]
        return np.sum([function(theta, self.rows.take(x)) @ weights[x] for x in parts], axis=0)

    def _from_flatter(self, found: Posterior, tempering: Tempering) -> tuple[float, float]:
        stages = {1.0: found}
        rows = tempering.row_rates(len(self.rows)).sum()
        for factor in _FLATTENING ** -np.arange(1.0, _MOST_STAGES):
            if factor * rows >= _FEWEST_ROWS:
                stages[factor] = self.engine.sample(tempering.at(factor * tempering.rate))
        log_normalizer, error = self._reweighted(stages, tempering)
        # Two neighbouring counts fit any narrower density at their border, where no draw goes.
        if not error <= _LARGEST_ERROR or np.ptp(self.rows.y) <= 1:
            raise PacBayesError(
                "Beside a class for counts it is weighed by the chance of rounding to each count, "
                "and its density is too narrow for that to be found. Leave it out, give it a "
                "family for counts, or write it as a PyMC model."
            )
        return log_normalizer, math.hypot(error, max(own.error for own in stages.values()))

    def _reweighted(
        self, stages: dict[float, Posterior], tempering: Tempering, most: int | None = None
    ) -> tuple[float, float]:
        """Return ln Z and its error, from the posteriors at these factors on the rate."""
        thetas = []
        shares = []
        for own in stages.values():
            weights = own.draws.positive_weights
            kept = slice(None, None, math.ceil(len(weights) / most) if most else None)
            thetas.append(own.draws.weighted[kept])
            shares.append(weights[kept] / weights[kept].sum())
        theta = np.vstack(thetas)
        chances, densities = (
            tempering.rate * self._total(function, tempering, theta)
            for function in (self.predictor.log_likelihood, self.predictor.log_factors)
        )
        proposed = np.array([k * densities - own.log_normalizer for k, own in stages.items()])
        weights = np.concatenate(shares)
        terms = log_of(weights) + chances - log_sum(proposed, axis=0)
        total = float(log_sum(terms))
        # Each draw's share of the sum, less the share that it would have if all ratios were equal.
        return total, float(np.linalg.norm(np.exp(terms - total) - weights / len(stages)))


def _with(
    posterior: Posterior, log_normalizer: float, error: float, warnings: tuple[str, ...] = ()
) -> Posterior:
    changed = copy.copy(posterior)
    changed.log_normalizer = log_normalizer
    changed.error = error
    changed.warnings = tuple(dict.fromkeys((*posterior.warnings, *warnings)))
    changed.notes += (
        "Its weight and its scores are by the chance of rounding to each count, as other classes "
        "are for counts.",
    )
    return changed
