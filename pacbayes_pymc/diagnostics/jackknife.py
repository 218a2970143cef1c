"""How much a posterior mean would vary from one table to the next: the infinitesimal jackknife.

A unit's influence on the mean of q is the rate times Cov(q, its log-likelihood). The sum of the
squared influences needs no right model. docs/theory.md has the formulas.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.excerpts import equally_weighted
from pacbayes_pymc.averaging.records import group_sums
from pacbayes_pymc.data.dependence.memory import Memory

# So many draws of each class give a standard deviation within about 2%.
_DRAWS = 1000
# A smaller excess of variance is often chance, and counts only in part. So a band has no steps.
_CLEAR_EXCESS = 1.2
# With fewer rows in a block, selecting them for each class takes longer than their likelihoods.
_FEWEST_ROWS = 32
# Residuals need only a rough mean.
_ROUGH_DRAWS = 50
# Fewer series say nothing of how series differ.
_FEWEST_SERIES = 5


@dataclass(eq=False)
class _Sums:
    """Sums over units of their influences' powers. A unit may stand for several equal cases."""

    first: np.ndarray
    second: np.ndarray
    fourth: np.ndarray
    count: float = 0.0

    def add(self, influences: np.ndarray, repeats: np.ndarray) -> None:
        squares = np.square(influences / repeats)
        self.first += influences.sum(axis=-1)
        self.second += squares @ repeats
        self.fourth += np.square(squares) @ repeats
        self.count += repeats.sum()

    @property
    def variance(self) -> np.ndarray:
        return (self.second - self.first**2 / self.count) * self.count / (self.count - 1)

    @property
    def degrees(self) -> np.ndarray:
        """Satterthwaite's degrees of freedom for that variance."""
        return np.minimum(2 / (self.fourth / self.second**2 - 1 / self.count), self.count - 1)


def stretches(
    average: Average, values: list[np.ndarray], present: list[np.ndarray], prob: float
) -> np.ndarray:
    """Return by how much intervals of this probability have to be stretched; at least by 1.

    `values` has equally weighted draws × quantities for each class. Only the `present` ones count,
    since a spike stays where it is. The result has a row for each class, and last the average's.
    """
    found = [_stretches(average, values, present, prob, own) for own in _units(average)]
    return np.max(found, axis=0)


def _units(average: Average) -> list[np.ndarray | None]:
    """Return the ways of cutting the rows into independent units. None is each row by itself.

    Ordered rows come in stretches that outlast the residuals' memory, and a panel's in series too.
    """
    ensemble = average.ensemble
    if (timeline := ensemble.split.timeline) is None:
        return [ensemble.split.records]
    y, steps, series = ensemble.first.data.rows.y, timeline.steps, timeline.unit_codes
    mean = average.thinned(_ROUGH_DRAWS).mean(ensemble.table)
    memory = Memory.of(y, mean, steps, series * (series.max() + 1 < _FEWEST_SERIES))
    found = [steps // memory.stretch(timeline.count), series]
    return [own for own in found if own is not series or own.max() + 1 >= _FEWEST_SERIES]


def _stretches(
    average: Average,
    values: list[np.ndarray],
    present: list[np.ndarray],
    prob: float,
    units: np.ndarray | None,
) -> np.ndarray:
    steps = [math.ceil(len(own) / _DRAWS) for own in values]
    values, present = (
        [own[::step] for own, step in zip(given, steps, strict=True)] for given in (values, present)
    )
    thetas = {
        name: equally_weighted(own.draws)[::step]
        for (name, own), step in zip(average.posteriors.items(), steps, strict=True)
    }
    with np.errstate(all="ignore"):
        classes = [_Moments.of(*pair) for pair in zip(values, present, strict=True)]
        shares = average.weights[:, None] * [own.mean(axis=0) for own in present]
        shares /= shares.sum(axis=0)
        means, variances, sizes = (np.array(own) for own in list(zip(*classes, strict=True))[1:])
        leads = means - (shares * means).sum(axis=0)
        variances = np.vstack([variances, (shares * (variances + leads**2)).sum(axis=0)])
        noise = np.vstack([1 / sizes, (shares**2 / sizes).sum(axis=0)])
    # Other weights do not follow one row's likelihood, and neither does a trained estimator.
    follows = average.weighting.follows_evidence and not average.ensemble.split.holds_back
    sums = _Sums(*np.zeros((3, *variances.shape)))
    roughness = np.zeros(len(values))
    for parts, repeats in _log_factors(average, thetas, units):
        parts = [_to_second_order(part, repeats) for part in parts]
        within = np.array([own.slopes @ part for own, part in zip(classes, parts, strict=True)])
        levels = np.array([own.T @ part for own, part in zip(present, parts, strict=True)])
        between = follows * (leads / sizes)[..., None] * levels
        sums.add(
            np.concatenate([within, [np.einsum("kq,kqn->qn", shares, within + between)]]), repeats
        )
        roughness += [part.var(axis=0) @ (1 / repeats) for part in parts]
    with np.errstate(all="ignore"):
        # Finitely many draws add to every influence's square.
        excess = (
            sums.variance / variances
            - noise * np.append(roughness, average.weights @ roughness)[:, None]
        )
        level = (1 + prob) / 2
        caution = scipy.stats.t.ppf(level, sums.degrees) / scipy.stats.norm.ppf(level)
        share = np.clip((excess - 1) / (_CLEAR_EXCESS - 1), 0, 1)
        factors = 1 + share * (np.sqrt(excess) * caution - 1)
    return np.where(np.isfinite(factors), factors, 1.0)


class _Moments(NamedTuple):
    """Of one class's present draws. `slopes` times any values of the draws is their covariance."""

    slopes: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    size: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, present: np.ndarray) -> "_Moments":
        size = np.maximum(present.sum(axis=0), 1)
        mean = (values * present).sum(axis=0) / size
        gaps = (values - mean) * present
        return cls((gaps / size).T, mean, np.square(gaps).sum(axis=0) / size, size)


def _to_second_order(log_factors: np.ndarray, repeats: np.ndarray) -> np.ndarray:
    """Add the next term of leaving a case out, which allows for its leverage."""
    squares = np.square(log_factors - log_factors.mean(axis=0)) / repeats
    return log_factors - (squares - squares.mean(axis=0)) / 2


def _log_factors(
    average: Average, thetas: Mapping[str, np.ndarray], units: np.ndarray | None
) -> Iterator[tuple[list[np.ndarray], np.ndarray]]:
    """Yield each class's draws × some units of tempered log-likelihoods, and the units' repeats."""
    ensemble = average.ensemble
    split = ensemble.split
    cuts = np.cumsum([len(own) for own in thetas.values()])

    def of_rows(rows: np.ndarray) -> np.ndarray:
        found = np.zeros((cuts[-1], len(rows)))
        for (name, theta), part in zip(thetas.items(), np.split(found, cuts[:-1]), strict=True):
            own = ensemble.classes[name]
            if own.predictor.parametric:
                part[:] = own.predictor.log_factors(theta, own.data.rows.take(rows))
        return average.tempering.rate * found

    everyone = np.arange(split.size)
    counts_cases = units is None and not split.holds_back
    units = everyone if units is None else units
    fewest = max(average.fewest_rows, _FEWEST_ROWS)
    for rows, sizes, sums in group_sums(of_rows, everyone, units, cuts[-1], fewest):
        repeats = ensemble.repeats[rows] if counts_cases else np.ones(len(sizes))
        yield np.split(sums, cuts[:-1]), repeats
