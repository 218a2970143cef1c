"""The average that never saw a row, for each row in turn.

A row is undone by importance sampling, and refitted where that fails. A group never is undone: the
ratios would not survive it, so the classes are refitted without each fold of groups.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.average import EVIDENCE, NEGLIGIBLE, Average
from pacbayes_pymc.averaging.ensemble import ByClass, any_of, take
from pacbayes_pymc.core.draws import Draws, Posterior
from pacbayes_pymc.core.predictor import Predictor, energies
from pacbayes_pymc.core.versions import smooth_ratios
from pacbayes_pymc.core.weights import log_of, log_sum, normalise
from pacbayes_pymc.data import Rows
from pacbayes_pymc.errors import PacBayesError

# The limit of Vehtari, Gelman and Gabry, above which Pareto smoothing converges too slowly.
RELIABLE_SHAPE = 0.7
# Above this the ratios have no variance.
_DOUBTFUL_SHAPE = 0.5
# A class with less weight cannot spoil a row's score, whatever its own Pareto k.
WEIGHT_THAT_MATTERS = 0.01
# A class is refitted for each row with a higher k, unless it has more such rows than this.
MOST_REFITS = 25
# Each is a refit of every class, at every rate that is tried.
GROUP_FOLDS = 5
# What one large group leaves weighs at least as much as so many rows, or σ may have no posterior.
_FEWEST_ROWS = 2
# With fewer effective draws, a mean over them is less exact than a ratio of two previews' Z.
_FEWEST_EFFECTIVE = 100
# Stands in for an infinite energy, and can still be multiplied by a rate.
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
        cls, average: Average, scores: np.ndarray, shapes: np.ndarray, which: Any = slice(None)
    ) -> "LeaveOneOut":
        """Count each of some rows' scores as often as its likelihood."""
        ensemble = average.ensemble
        index = any_of(ensemble.rows).index[which]
        records = ensemble.records if by_groups(average) else None
        return cls(
            pd.Series(scores * ensemble.powers[which], index, name="elpd"),
            pd.Series(shapes, index, name="pareto_k"),
            ensemble.repeats[which] if ensemble.repeats.max() > 1 else None,
            "rows" if records is None else "groups",
            None if records is None else pd.factorize(records[which])[0],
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


def _undone(
    average: Average, above: float, estimate: _Estimate, positions: np.ndarray | None = None
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Apply an estimate to some rows, or to all, for each class with more than some weight.

    Of a row that stands for several cases, only one is left out.
    """
    ensemble = average.ensemble
    loss = average.tempering.loss
    positions = np.arange(ensemble.size) if positions is None else positions
    powers = ensemble.powers if loss is None else np.ones(ensemble.size)
    rates = _case_rates(average) if loss is None else average.tempering.row_rates(ensemble.size)

    def of_class(name: str) -> tuple[np.ndarray, np.ndarray]:
        own, draws = ensemble.classes[name], average.posteriors[name].draws
        theta = draws.weighted

        def of_block(part: slice) -> tuple[np.ndarray, np.ndarray]:
            which = positions[part]
            rows = own.rows.take(which)
            found = energies(own.predictor, theta, rows, loss) / powers[which]
            factors = -rates[which] * np.nan_to_num(found, posinf=_LARGEST_ENERGY)
            return estimate(_Undone(own.predictor, rows, draws, theta, found, factors))

        log_gains, values = zip(*own.by_block(of_block, len(positions), len(theta)), strict=True)
        return np.concatenate(log_gains), np.concatenate(values)

    return {name: of_class(name) for name in average.counting(above)}


def _case_rates(average: Average) -> np.ndarray:
    """Return the power to which the posterior holds the likelihood of one case of each row."""
    ensemble = average.ensemble
    return average.tempering.row_rates(ensemble.size) * ensemble.powers / ensemble.repeats


def _weighed(
    average: Average, found: dict[str, tuple[np.ndarray, np.ndarray]]
) -> tuple[np.ndarray, np.ndarray]:
    """Return classes × rows of log weights without each row, and of the further values."""
    log_gains, values = map(np.array, zip(*found.values(), strict=True))
    weights = average.counting(0.0)
    log_weights = np.log([[weights[name]] for name in found]) + (
        log_gains if average.weighting.follows_evidence else np.zeros_like(log_gains)
    )
    return log_weights - log_sum(log_weights, axis=0), values


def _by_fold(
    average: Average,
    function: Callable[[Average, ByClass], np.ndarray],
    positions: np.ndarray | None = None,
) -> np.ndarray:
    """Apply a function to some rows, or to all, with the average that never saw their fold."""
    ensemble = average.ensemble
    folds = ensemble.folds(GROUP_FOLDS)
    positions = np.arange(ensemble.size) if positions is None else positions
    follows = average.weighting.follows_evidence
    # Without some groups, a class of negligible evidence may well be the best.
    names = list(average.posteriors if follows else average.counting())
    rates = average.tempering.row_rates(ensemble.size)
    parts = []
    for fold in np.unique(folds[positions]):
        kept = folds != fold
        shares = kept * max(1.0, min(_FEWEST_ROWS, rates.sum()) / (rates[kept].sum() or 1.0))
        refitted = {name: _refit(average, name, shares, f"fold {fold}") for name in names}
        weighting = EVIDENCE if follows else average.settled_weights
        without = Average(ensemble, average.tempering, average.posteriors | refitted, weighting)
        parts.append(function(without, take(ensemble.rows, positions[folds[positions] == fold])))
    return np.concatenate(parts)[np.argsort(np.argsort(folds[positions], kind="stable"))]


def why_no_folds(average: Average) -> str | None:
    """Say why some class cannot be fitted without a fold of groups, if that is so."""
    if not average.ensemble.leaves_out_groups:
        return None
    try:
        _by_fold(average, lambda without, rows: np.full(len(any_of(rows)), len(without.shares)))
    except (PacBayesError, np.linalg.LinAlgError) as error:
        return (
            "a class cannot be fitted without some of them, as when a term that it must keep has "
            f"no prior to fall back on ({str(error).rstrip('.')})"
        )
    return None


def by_groups(average: Average) -> bool:
    """Whether whole groups are left out. If they cannot be, single rows are."""
    return average.ensemble.leaves_out_groups and why_no_folds(average) is None


def _refit(average: Average, name: str, shares: np.ndarray, without: str) -> Posterior:
    refits, own = average.ensemble.refits, average.ensemble.classes[name]
    assert refits is not None
    return refits.preview(name, own, average.tempering, shares, without)


def without_refits(average: Average) -> Average:
    """Return the same average, for leaving out single rows by importance sampling alone."""
    ensemble = replace(average.ensemble, refits=None)
    return Average(ensemble, average.tempering, average.posteriors, average.settled_weights)


def _cap(own: _Undone, log_gain: np.ndarray) -> np.ndarray:
    """No draw may carry more than 1/√draws of the weight. This is quicker than smoothing."""
    return log_gain - math.log(len(own.theta)) / 2


def _truncated(own: _Undone) -> tuple[np.ndarray, np.ndarray]:
    log_ratios = own.log_ratios()
    log_gain = log_sum(log_ratios, axis=0)
    return log_gain, normalise(np.minimum(log_ratios, _cap(own, log_gain)))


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


def left_out_means(average: Average) -> np.ndarray:
    """Return each row's mean prediction, when it is left out."""
    if by_groups(average):
        return _by_fold(average, Average.mean)
    # Without an outlier, a class of negligible weight may well be the best.
    found = _undone(average, 0.0, partial(_expectation, lambda own, *at: own.predict(*at)))
    return _mixed(*_weighed(average, found))


def left_out_log_densities(average: Average) -> np.ndarray:
    """Return each row's log predictive density, when it is left out. No single row is refitted."""
    if by_groups(average):
        return _by_fold(average, Average.log_densities)
    log_weights, scores = _weighed(average, _undone(average, 0.0, _truncated_density))
    return log_sum(log_weights + scores, axis=0)


def left_out_expectations(average: Average, positions: np.ndarray, function: OfDraws) -> np.ndarray:
    """Return, for some rows, the mean of a function of the draws when that row is left out."""

    def expectation(without: Average, rows: ByClass) -> np.ndarray:
        def of_block(block: ByClass) -> np.ndarray:
            found = [function(own.predictor, own.theta, block[own.name]) for own in without.shares]
            return np.tensordot(without.draw_weights, np.concatenate(found), 1)

        return without.by_block(of_block, rows)

    if by_groups(average):
        return _by_fold(average, expectation, positions)
    found = _undone(average, NEGLIGIBLE, partial(_expectation, function), positions)
    return _mixed(*_weighed(average, found))


def _smoothed_score(own: _Undone) -> tuple[np.ndarray, np.ndarray]:
    smoothed, shape = smooth_ratios(np.ascontiguousarray(own.log_ratios().T), own.draws.is_exact)
    # Leaving a row out divides the class's Z by that row's mean factor.
    log_gain = -log_sum(smoothed + own.log_factors.T, axis=1)
    scores = -own.energies
    if own.predictor.rounded:
        scores = own.predictor.log_density(own.theta, own.rows)
    return log_gain, np.column_stack([log_sum(smoothed + scores.T, axis=1), shape])


def _refitted_moment(average: Average, name: str, row: int, power: float) -> float:
    """Return ln of the mean of a row's likelihood to some power, in a refit without that row.

    Few of the refit's draws come near a surprising row. That mean is then taken as a ratio of Z.
    """
    ensemble = average.ensemble
    own = ensemble.classes[name]
    shares = np.ones(ensemble.size)
    shares[row] -= 1 / ensemble.repeats[row]
    without = _refit(average, name, shares.copy(), f"row {row}")
    draws = without.draws
    terms = power * own.predictor.log_density(draws.weighted, own.rows.take([row]))[:, 0]
    terms = terms + np.log(draws.positive_weights)
    total = float(log_sum(terms))
    if 2 * total >= log_sum(2 * terms) + math.log(_FEWEST_EFFECTIVE) > -np.inf:
        return total
    rate = _case_rates(average)[row]
    log_normalizer = average.posteriors[name].log_normalizer if power == rate else math.nan
    if math.isnan(log_normalizer):
        shares[row] += power / rate / ensemble.repeats[row]
        log_normalizer = _refit(average, name, shares, f"row {row}").log_normalizer
    return log_normalizer - without.log_normalizer


def _worth_refitting(shapes: np.ndarray) -> np.ndarray:
    """A k is only an estimate, so beside unreliable rows the doubtful ones are refitted too."""
    if not 0 < np.count_nonzero(shapes > RELIABLE_SHAPE) <= MOST_REFITS:
        return np.zeros(0, dtype=int)
    worst = np.argsort(-shapes)[:MOST_REFITS]
    return worst[shapes[worst] > _DOUBTFUL_SHAPE]


def leave_one_out(average: Average, positions: np.ndarray | None = None) -> LeaveOneOut:
    """Score rows untempered, each without itself or its group. By default take all rows."""
    ensemble = average.ensemble
    if average.tempering.loss is not None:
        raise PacBayesError(
            "A fit that is tempered by a loss has no likelihood-based loo: parameters outside the "
            "loss, such as σ, keep their prior. Use fit.risk on held-out rows."
        )
    ensemble.require_row_scores("No row can be left out")
    rows = np.arange(ensemble.size) if positions is None else positions
    which = slice(None) if positions is None else positions
    if by_groups(average):
        scores = _by_fold(average, Average.log_densities, rows)
        return LeaveOneOut.of(average, scores, np.full(len(rows), np.nan), which)
    found = _undone(average, NEGLIGIBLE, _smoothed_score, rows)
    rates = _case_rates(average)
    for name, (log_gains, values) in found.items():
        # The Z of a rounded class is not that of its posterior, so no ratio of two is a score.
        if ensemble.refits is None or ensemble.classes[name].predictor.rounded:
            continue
        poor = _worth_refitting(values[:, 1])
        with suppress(PacBayesError):  # a class that cannot be refitted keeps its high k
            for place, row in zip(poor, rows[poor], strict=True):
                if len(found) > 1:
                    log_gains[place] = -_refitted_moment(average, name, row, rates[row])
                values[place] = _refitted_moment(average, name, row, 1.0), np.nan
    log_weights, values = _weighed(average, found)
    scores = log_sum(log_weights + values[..., 0], axis=0)
    return LeaveOneOut.of(average, scores, worst_shapes(log_weights, values[..., 1]), which)


def worst_shapes(log_weights: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """Return each row's highest k among the classes that matter; NaN if all were refitted."""
    return np.fmax.reduce(np.where(log_weights > math.log(WEIGHT_THAT_MATTERS), shapes, np.nan))


def refitted_log_densities(average: Average) -> tuple[np.ndarray, int]:
    """Mend one class's `left_out_log_densities` by refits, and count the rows that stay poor.

    Smoothing is slow, so it is kept for the rows whose ratios have been truncated.
    """
    if by_groups(average) or average.tempering.loss is not None:
        return left_out_log_densities(average), 0

    def estimate(own: _Undone) -> tuple[np.ndarray, np.ndarray]:
        log_gain, scores = _truncated_density(own)
        return log_gain, np.array([scores, own.log_ratios().max(axis=0) > _cap(own, log_gain)]).T

    ((_, found),) = _undone(average, 0.0, estimate).values()
    scores, truncated = found[:, 0], np.flatnonzero(found[:, 1])
    if not len(truncated):
        return scores, 0
    loo = leave_one_out(average, truncated)
    is_refitted = loo.pareto_k.isna().to_numpy()
    better = loo.pointwise.to_numpy() / average.ensemble.powers[truncated]
    scores[truncated[is_refitted]] = better[is_refitted]
    return scores, loo.unreliable
