"""How much each row moves the posterior, and what that says about the likelihood.

Both follow from how a row's energy varies over the draws.
"""

import math
from dataclasses import dataclass

import numpy as np

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.loo import WEIGHT_THAT_MATTERS, leave_one_out, without_refits
from pacbayes_pymc.averaging.records import group_sums
from pacbayes_pymc.core.predictor import energies
from pacbayes_pymc.core.protocols import ClassWithData
from pacbayes_pymc.core.weights import resample
from pacbayes_pymc.data import blocks

# So many draws give a variance within a tenth. Its error comes from so many runs of them.
_DRAWS = 800
_BATCHES = 10
# With more rows half as many must do, or this would take longer than a formula's fit.
_MANY_ROWS = 400
# The work for an eigenvalue grows as the square of the draws.
_EIGEN_DRAWS = 200
# Blocks of this many energies stay in the processor's cache.
_CELLS = 2**16
# A smaller excess of variance changes no interval's coverage by more than four points.
_HARMLESS_EXCESS = 1.25
# In standard errors. The rows' own spread overstates the error where the excess is large by chance,
# so under a right model this is passed in about one fit of fifty.
_CLEAR = 1.6
# A normal's σ takes up most of that chance. The variance is then less than this, over the rows.
_NORMAL_VARIANCE = 2.0
# Beyond this mean leverage, a correction for it would add more noise than it removes.
_MOST_LEVERAGE = 0.15
# Only among so many of the most influential rows can a Pareto k be high.
_JUDGED_ROWS = 100


@dataclass(frozen=True, eq=False)
class Influence:
    """What an average's draws say about its rows, class by class and then weighed.

    Attributes
    ----------
    by_row
        The variance of each row's tempered energy, or of one case that it stands for. It is about
        twice the KL by which leaving that out would move the posterior, and its sum over the cases
        is the effective number of parameters.
    excess
        How many times the estimates vary more than the posterior at rate 1 says: the sandwich
        variance over the posterior's. None if the draws cannot tell.
    error
        The standard error of its logarithm.
    """

    by_row: np.ndarray
    excess: float | None = None
    error: float = math.inf

    @classmethod
    def of(cls, average: Average) -> "Influence":
        """Go once through all rows."""
        counting = average.counting(WEIGHT_THAT_MATTERS / len(average.posteriors))
        parts = [_of_class(average, name) for name in counting]
        weights = np.array(list(counting.values())) / sum(counting.values())
        by_row = weights @ [own.by_row for own in parts]
        known = [(w, own) for w, own in zip(weights, parts, strict=True) if own.excess]
        if (total := sum(weight for weight, _ in known)) < 0.5:
            return cls(by_row)
        log_excess = sum(w * math.log(own.excess or 1) for w, own in known) / total
        return cls(by_row, math.exp(log_excess), sum(w * own.error for w, own in known) / total)

    def most_excess(self, errors: float = _CLEAR) -> float:
        """Return the largest excess that is harmless, or within so many standard errors of none."""
        return max(_HARMLESS_EXCESS, math.exp(errors * self.error))

    @property
    def leading_rows(self) -> np.ndarray:
        """The positions of the most influential rows, the first first."""
        return np.argsort(-np.nan_to_num(self.by_row, nan=np.inf))[:_JUDGED_ROWS]


def _of_class(average: Average, name: str) -> Influence:
    ensemble = average.ensemble
    tempering = average.tempering
    own = ensemble.classes[name]
    draws = average.posteriors[name].draws
    size = _DRAWS if ensemble.size <= _MANY_ROWS else _DRAWS // 2
    theta = draws.theta[resample(draws.weights, size, np.random.default_rng(0))]
    by_row = np.empty(ensemble.size)
    totals = np.zeros(len(theta))
    rates = tempering.row_rates(ensemble.size)
    repeats = ensemble.repeats if tempering.loss is None else np.ones(ensemble.size)

    def tempered(rows: np.ndarray | slice) -> np.ndarray:
        found = energies(own.predictor, theta, own.rows.take(rows), tempering.loss)
        found = found - found.mean(axis=0)
        variances = np.einsum("jn,jn->n", found, found) / len(theta)
        by_row[rows] = variances * (rates[rows] / repeats[rows]) ** 2
        totals[:] += found @ rates[rows]
        return found

    with np.errstate(all="ignore"):
        if ensemble.split.grouped:
            assert ensemble.records is not None
            everyone = np.arange(ensemble.size)
            sums = group_sums(tempered, everyone, ensemble.records, len(theta), own.fewest_rows)
            by_unit = np.concatenate([found.var(axis=0) for *_, found in sums]) * tempering.rate**2
            repeats = np.ones(len(by_unit))
        else:
            for part in blocks(ensemble.size, len(theta), _CELLS, own.fewest_rows):
                tempered(part)
            by_unit = by_row
        # The argument is about a smooth likelihood, and not about a loss or a set of trainings.
        smooth = tempering.loss is None and tempering.weights is None and not draws.is_exact
        parameters = 2 * np.mean(totals**2)
        # Residuals of a fit are smaller than errors, and so is each row's pull on it.
        shrinkage = (1 - min(parameters / repeats.sum(), _MOST_LEVERAGE)) ** 2
        excess = repeats @ by_unit / (tempering.rate * parameters * shrinkage)
        if not (smooth and 0 < excess < np.inf):
            return Influence(by_row)
        batches = np.square(totals).reshape(_BATCHES, -1).mean(axis=1)
        by_sampling = batches.var(ddof=1) / batches.mean() ** 2 / _BATCHES
        by_chance = repeats @ np.square(by_unit) / (repeats @ by_unit) ** 2
    if not ensemble.split.grouped and _learns_sigma(own, theta):
        by_chance = min(by_chance, _NORMAL_VARIANCE / ensemble.size)
        if excess > _HARMLESS_EXCESS:
            excess = min(excess, tempering.rate * _worst_for_the_mean(own, theta) / shrinkage)
    return Influence(by_row, float(excess), math.sqrt(by_chance + by_sampling))


def _learns_sigma(own: ClassWithData, theta: np.ndarray) -> bool:
    sigma = own.predictor.sigma(theta, own.rows.take(slice(1)))
    return sigma is not None and bool(np.ptp(sigma, axis=0).any())


def _worst_for_the_mean(own: ClassWithData, theta: np.ndarray) -> float:
    """Return the largest eigenvalue of the rows' energies' covariance, with σ held still.

    Times the rate, that is the excess in the worst direction of the mean's parameters. Heavy tails
    alone make only σ too sure, and a lower rate for that would wipe out real effects.
    """
    theta = theta[:: len(theta) // _EIGEN_DRAWS]
    products = np.zeros((len(theta), len(theta)))
    for part in blocks(len(own.rows), len(theta), _CELLS, own.fewest_rows):
        rows = own.rows.take(part)
        sigma = own.predictor.sigma(theta, rows)
        assert sigma is not None
        found = np.square(rows.y - own.predictor.predict(theta, rows)) * np.mean(sigma**-2, 0) / 2
        found -= found.mean(axis=0)
        products += found @ found.T
    return float(np.linalg.eigvalsh(np.nan_to_num(products))[-1]) / len(theta)


def unreliable_rows(average: Average, influence: Influence) -> int:
    """Count the rows whose leave-one-out score has too high a Pareto k."""
    return leave_one_out(without_refits(average), np.sort(influence.leading_rows)).unreliable
