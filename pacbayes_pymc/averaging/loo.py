"""The average that never saw a row, for each row in turn, by importance sampling."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.average import NEGLIGIBLE, Average
from pacbayes_pymc.averaging.ensemble import Ensemble, any_of
from pacbayes_pymc.averaging.records import group_sums
from pacbayes_pymc.core.draws import Draws
from pacbayes_pymc.core.predictor import Predictor, energies
from pacbayes_pymc.core.versions import smooth_ratios
from pacbayes_pymc.core.weights import log_of, log_sum, normalise
from pacbayes_pymc.data import Rows, blocks
from pacbayes_pymc.errors import PacBayesError

# The limit of Vehtari, Gelman and Gabry, above which Pareto smoothing converges too slowly.
RELIABLE_SHAPE = 0.7
# A class with less weight cannot spoil a row's score, whatever its own Pareto k.
WEIGHT_THAT_MATTERS = 0.01
# Stands in for an infinite energy, and can still be summed over any group.
_LARGEST_ENERGY = 1e290


@dataclass(frozen=True, eq=False, repr=False)
class LeaveOneOut:
    """Each row's log predictive density under the average that never saw it.

    Attributes
    ----------
    pointwise
        The score of each row that has one.
    pareto_k
        Each row's diagnostic. Above 0.7 its score is unreliable. NaN if it comes from a refit.
    repeats
        How many equal cases each row stands for, if any stands for several.
    left_out
        What the average did not see when it scored a row.
    units
        A number from 0 for each row. The standard error takes the rows of one number together.
    """

    pointwise: pd.Series
    pareto_k: pd.Series
    repeats: np.ndarray | None = None
    left_out: Literal["rows", "groups", "the future"] = "rows"
    units: np.ndarray | None = None

    @property
    def elpd(self) -> float:
        """The sum of the rows' scores. Higher is better."""
        return float(self.pointwise.sum())

    @property
    def se(self) -> float:
        """The standard error of `elpd`."""
        repeats = np.ones(len(self.pointwise)) if self.repeats is None else self.repeats
        gaps = self.pointwise.to_numpy() / repeats - self.elpd / repeats.sum()
        if self.units is not None:
            return float(np.linalg.norm(np.bincount(self.units, repeats * gaps)))
        return float(np.sqrt(repeats @ np.square(gaps)))

    @property
    def unreliable(self) -> int:
        """The number of rows with too high a Pareto k."""
        return int((self.pareto_k > RELIABLE_SHAPE).sum())

    @classmethod
    def of(
        cls, ensemble: Ensemble, scores: np.ndarray, shapes: np.ndarray, which: Any = slice(None)
    ) -> "LeaveOneOut":
        """Count each of some rows' scores as often as its likelihood."""
        index = any_of(ensemble.rows).index[which]
        return cls(
            pd.Series(scores * ensemble.powers[which], index, name="elpd"),
            pd.Series(shapes, index, name="pareto_k"),
            ensemble.repeats[which] if ensemble.repeats.max() > 1 else None,
        )

    def __repr__(self) -> str:
        score = f"{self.elpd:.2f} ± {self.se:.2f} on {len(self.pointwise)} rows"
        if self.left_out != "rows":
            return f"Log score {score}, with {self.left_out} left out."
        return (
            f"Leave-one-out log score {score}; {self.unreliable} of them have a Pareto k above "
            f"{RELIABLE_SHAPE}."
        )


class _Undone(NamedTuple):
    """One class on a block of rows. Each row's factor, exp(−rate · energy), is to be undone.

    `energies` and `log_factors` are draws × rows.
    """

    predictor: Predictor
    rows: Rows
    draws: Draws
    theta: np.ndarray
    energies: np.ndarray
    log_factors: np.ndarray

    def log_ratios(self) -> np.ndarray:
        return np.log(self.draws.positive_weights)[:, None] - self.log_factors


# Gives draws × rows of values, and any further axes.
OfDraws = Callable[[Predictor, np.ndarray, Rows], Any]
# Gives each row's change in the class's ln Z, and further values by row.
_Estimate = Callable[[_Undone], tuple[np.ndarray, np.ndarray]]


def _by_block(
    average: Average,
    above: float,
    estimate: _Estimate,
    groups: np.ndarray | None = None,
    positions: np.ndarray | None = None,
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield some rows' positions, classes × rows of log weights without each, and further values.

    With `groups`, a row's whole group is left out with it. Otherwise only one case is, of a row
    that stands for several. By default all rows are covered.
    """
    ensemble = average.ensemble
    rates = average.tempering.row_rates(ensemble.size)
    counting = average.counting(above)
    draws = [average.posteriors[name].draws for name in counting]
    thetas = [own.weighted for own in draws]
    classes = [ensemble.classes[name] for name in counting]
    cuts = np.cumsum([len(theta) for theta in thetas])
    has_powers = average.tempering.loss is None and (ensemble.powers != 1).any()
    if has_powers:
        rates = rates * (ensemble.powers / ensemble.repeats if groups is None else ensemble.powers)

    def all_energies(rows: np.ndarray) -> np.ndarray:
        loss = average.tempering.loss
        pairs = zip(classes, thetas, strict=True)
        found = np.vstack([energies(c.predictor, t, c.rows.take(rows), loss) for c, t in pairs])
        return found / ensemble.powers[rows] if has_powers else found

    def log_factors(rows: np.ndarray, found: np.ndarray) -> np.ndarray:
        return -rates[rows] * np.nan_to_num(found, posinf=_LARGEST_ENERGY)

    def factors_by_block() -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        everyone = np.arange(ensemble.size) if positions is None else positions
        width = int(cuts[-1]) * ensemble.outcome.width
        if groups is None:
            for part in blocks(len(everyone), width, fewest=average.fewest_rows):
                found = all_energies(everyone[part])
                yield everyone[part], found, log_factors(everyone[part], found)
            return
        summed = group_sums(
            lambda r: log_factors(r, all_energies(r)), everyone, groups, width, average.fewest_rows
        )
        for rows, sizes, sums in summed:
            owners = np.repeat(np.arange(len(sizes)), sizes)
            for part in blocks(len(rows), width, fewest=average.fewest_rows):
                yield rows[part], all_energies(rows[part]), sums[:, owners[part]]

    follows = average.weighting.follows_evidence
    for rows, found, factors in factors_by_block():
        log_weights = []
        values = []
        by_class = draws, thetas, np.split(found, cuts[:-1]), np.split(factors, cuts[:-1])
        for own, weight, *parts in zip(classes, counting.values(), *by_class, strict=True):
            log_gain, further = estimate(_Undone(own.predictor, own.rows.take(rows), *parts))
            log_weights.append(np.log(weight) + (log_gain if follows else np.zeros(len(rows))))
            values.append(further)
        yield rows, np.array(log_weights) - log_sum(np.array(log_weights), axis=0), np.array(values)


def _truncated(own: _Undone) -> tuple[np.ndarray, np.ndarray]:
    """No draw may carry more than 1/√draws of the weight. This is quicker than smoothing."""
    log_ratios = own.log_ratios()
    log_gain = log_sum(log_ratios, axis=0)
    return log_gain, normalise(np.minimum(log_ratios, log_gain - math.log(len(own.theta)) / 2))


def _expectation(function: OfDraws, own: _Undone) -> tuple[np.ndarray, np.ndarray]:
    log_gain, ratios = _truncated(own)
    values = function(own.predictor, own.theta, own.rows)
    return log_gain, np.einsum("jn,jn...->n...", ratios, values)


def _mixed(log_weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.einsum("kn,kn...->n...", np.exp(log_weights), values)


def _truncated_density(own: _Undone) -> tuple[np.ndarray, np.ndarray]:
    log_gain, ratios = _truncated(own)
    found = own.predictor.log_density(own.theta, own.rows)
    return log_gain, log_sum(log_of(ratios) + found, axis=0)


def _left_out(
    average: Average, estimate: _Estimate, mix: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> np.ndarray:
    """Return a value for each row, by the average that never saw it, nor its group."""
    # Without an outlier, a class of negligible weight may well be the best.
    ensemble = average.ensemble
    groups = ensemble.records if ensemble.split.grouped else None
    found = list(_by_block(average, 0.0, estimate, groups))
    values = np.concatenate([mix(log_weights, own) for _, log_weights, own in found])
    return values[np.argsort(np.concatenate([rows for rows, _, _ in found]))]


def left_out_means(average: Average) -> np.ndarray:
    """Return each row's mean prediction, when it is left out."""
    return _left_out(average, partial(_expectation, lambda own, *at: own.predict(*at)), _mixed)


def left_out_log_densities(average: Average) -> np.ndarray:
    """Return each row's log predictive density, when it is left out."""
    return _left_out(average, _truncated_density, lambda w, own: log_sum(w + own, axis=0))


def left_out_expectations(average: Average, positions: np.ndarray, function: OfDraws) -> np.ndarray:
    """Return, for some rows, the mean of a function of the draws when that row is left out."""
    found = _by_block(average, NEGLIGIBLE, partial(_expectation, function), positions=positions)
    return np.concatenate([_mixed(log_weights, own) for _, log_weights, own in found])


def _smoothed_score(own: _Undone) -> tuple[np.ndarray, np.ndarray]:
    smoothed, shape = smooth_ratios(np.ascontiguousarray(own.log_ratios().T), own.draws.is_exact)
    # Leaving a row out divides the class's Z by that row's mean factor.
    log_gain = -log_sum(smoothed + own.log_factors.T, axis=1)
    scores = -own.energies
    if own.predictor.rounded:
        scores = own.predictor.log_density(own.theta, own.rows)
    return log_gain, np.array([log_sum(smoothed + scores.T, axis=1), shape])


def leave_one_out(average: Average, positions: np.ndarray | None = None) -> LeaveOneOut:
    """Undo each row's tempered factor, and score the row untempered. By default take all rows."""
    if average.tempering.loss is not None:
        raise PacBayesError(
            "A fit that is tempered by a loss has no likelihood-based loo: parameters outside the "
            "loss, such as σ, keep their prior. Use fit.risk on held-out rows."
        )
    average.ensemble.require_row_scores("No row can be left out")
    scores = []
    shapes = []
    for _, log_weights, values in _by_block(average, NEGLIGIBLE, _smoothed_score, None, positions):
        scores.append(log_sum(log_weights + values[:, 0], axis=0))
        matters = log_weights > np.log(WEIGHT_THAT_MATTERS)
        shapes.append(np.where(matters, values[:, 1], -np.inf).max(axis=0))
    which = slice(None) if positions is None else positions
    return LeaveOneOut.of(average.ensemble, np.concatenate(scores), np.concatenate(shapes), which)
