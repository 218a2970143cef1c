"""Each response beside its left-out prediction, and intervals that are widened to match."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.ensemble import ByClass, Ensemble, take
from pacbayes_pymc.averaging.loo import by_groups, left_out_expectations, without_refits
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.predictor import Predictor
from pacbayes_pymc.data import Rows, blocks
from pacbayes_pymc.diagnostics.groups import has_effects_in_disguise

# So many rows show a coverage within a point, and so many draws give their distributions.
_ROWS = 1500
_DRAWS = 1000
# The chance that one test speaks up about a right model. There are several, so it is small.
LEVEL = 0.005
# A smaller shortfall of coverage, or excess of variance, does not matter however clear it is.
_HARMLESS_SHORTFALL = 0.02
_HARMLESS_DISPERSION = 1.25
# So many simulated tables show how the dispersion varies under the model.
_REPLICATES = 200
# Predictions are compared with responses in up to so many bins, each of so many rows or more.
_BINS = 10
_ROWS_PER_BIN = 20
# In the response's standard deviations: about that of a row among a dozen with one parameter.
_SLIGHT_PULL = 0.08
# A widened end that no response could have is drawn back, to within 2⁻²⁰ of the way.
_HALVINGS = 20


def _some_cases(ensemble: Ensemble) -> tuple[np.ndarray, int]:
    """Return the rows of all cases or of a fixed random choice, and how many units those are."""
    ends = np.cumsum(ensemble.repeats)
    size = int(ends[-1])
    cases = np.sort(np.random.default_rng(0).choice(size, min(size, _ROWS), replace=False))
    positions = np.searchsorted(ends, cases, side="right")
    records = ensemble.records
    return positions, len(positions if records is None else np.unique(records[positions]))


@dataclass(frozen=True, eq=False)
class Predictions:
    """Some rows' responses, with their mean predictions: as `fitted`, and each `left_out`."""

    positions: np.ndarray
    y: np.ndarray
    fitted: np.ndarray
    left_out: np.ndarray
    units: int

    @classmethod
    def of(cls, average: Average) -> "Predictions":
        """Predict a fixed choice of rows."""
        positions, units = _some_cases(average.ensemble)
        thinned = average.thinned(_DRAWS)
        fitted = thinned.mean(take(average.ensemble.rows, positions))
        left_out = left_out_expectations(thinned, positions, lambda own, *at: own.predict(*at))
        return cls(positions, average.ensemble.y[positions], fitted, left_out, units)

    @cached_property
    def bins(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Predictions and responses, in bins of like predictions.

        Of more than two labels, each row's most probable one is judged. Leaving a row out moves its
        prediction away from its response, which would sort rows that are alike by their responses.
        So where rows hardly pull on their own predictions, they stay in.
        """
        pull = np.sqrt(np.nanmean(np.square(self.fitted - self.left_out)))
        spread = self.y.std() if self.fitted.ndim == 1 else 0.5
        predicted = self.fitted if pull < _SLIGHT_PULL * spread else self.left_out
        y = self.y
        if predicted.ndim > 1:
            y = predicted.argmax(axis=1) == y
            predicted = predicted.max(axis=1)
        count = int(np.clip(len(y) // _ROWS_PER_BIN, 1, _BINS))
        # Rows with one prediction stay together, since a table may be sorted by its responses.
        edges = np.unique(np.quantile(predicted, np.linspace(0, 1, count + 1)[1:-1]))
        which = np.searchsorted(edges, predicted)
        return [(predicted[which == own], y[which == own]) for own in np.unique(which)]


@dataclass(frozen=True, eq=False)
class Calibration:
    """For a response of one number, on some rows.

    Attributes
    ----------
    mean, spread
        Those of a new response.
    below, up_to
        The probabilities that it is less than the observed one, and that it is not more.
    units
        How many independent units the rows make up.
    most_dispersion
        The largest `dispersion` that is harmless, or that the model itself could produce.
    """

    positions: np.ndarray
    y: np.ndarray
    mean: np.ndarray
    spread: np.ndarray
    below: np.ndarray
    up_to: np.ndarray
    units: int
    most_dispersion: float

    @classmethod
    def of(cls, average: Average, seed: Seed) -> "Calibration | None":
        """Return None for a fit that has no distribution for one observed number."""
        ensemble = average.ensemble
        outcome = ensemble.outcome
        is_number = outcome.labels is None and outcome.values is None and ensemble.scores_rows
        if not is_number or average.tempering.loss is not None:
            return None
        if any(own.predictor.censoring_inputs() is not None for own in ensemble.classes.values()):
            return None
        positions, units = _some_cases(ensemble)
        thinned = average.thinned(_DRAWS)
        rng = seed.rng("calibration")

        def moments(predictor: Predictor, theta: np.ndarray, rows: Rows) -> np.ndarray:
            gaps = predictor.simulate(theta, rows, rng) - rows.y
            return np.stack([gaps, gaps**2, gaps < 0, gaps <= 0], axis=-1)

        with np.errstate(all="ignore"):
            gap, square, below, up_to = left_out_expectations(thinned, positions, moments).T
            spread = np.sqrt(np.maximum(square - gap**2, 0))
            most = _most_dispersion(thinned, positions, units, rng)
            if by_groups(thinned) and has_effects_in_disguise(thinned):
                # Refits on fewer groups than slopes know that they are unsure, and the fit may
                # not. So their errors are held against its own spread.
                gaps, squares = left_out_expectations(
                    without_refits(thinned), positions, moments
                ).T[:2]
                ratio = min(1.0, np.nanmedian(np.sqrt(squares - gaps**2) / _floored(spread)))
                below, up_to = scipy.special.ndtr(
                    scipy.special.ndtri(np.clip([below, up_to], 0, 1)) / ratio
                )
                spread = spread * ratio
        y = ensemble.y[positions]
        return cls(positions, y, y + gap, _floored(spread), below, up_to, units, most)

    @cached_property
    def residuals(self) -> np.ndarray:
        """Each response's distance from its mean, in spreads."""
        return (self.y - self.mean) / self.spread

    @property
    def dispersion(self) -> float:
        """Their mean square, which is 1 under a right model."""
        return float(np.nanmean(self.residuals**2))

    def coverage(self, prob: float) -> float:
        """Return the share of responses within their central interval of this probability."""
        tail = (1 - prob) / 2
        return float(np.mean((self.up_to > tail) & (self.below < 1 - tail)))

    def least_coverage(self, prob: float) -> float:
        """Return the lowest coverage that is harmless, or may be chance."""
        by_chance = scipy.stats.binom.ppf(LEVEL, self.units, prob) / self.units
        return min(float(by_chance), prob - _HARMLESS_SHORTFALL)

    def widening(self, prob: float) -> tuple[float, float] | None:
        """Return an interval's ends in spreads from the mean, if the model's own clearly fails."""
        coverage = self.coverage(prob)
        is_overdispersed = self.dispersion > self.most_dispersion and coverage < prob
        if coverage >= self.least_coverage(prob) and not is_overdispersed:
            return None
        lower, upper = _residual_quantiles(self.residuals, np.array([1 - prob, 1 + prob]) / 2)
        return float(lower), float(upper)


def _floored(spread: np.ndarray) -> np.ndarray:
    """A count that was 0 in every simulation could have been 1 in the next."""
    return np.where(spread > 0, spread, 1 / math.sqrt(_DRAWS))


def _most_dispersion(
    average: Average, positions: np.ndarray, units: int, rng: np.random.Generator
) -> float:
    """Simulate how the statistic varies, which depends on the likelihood's tails."""
    share = max(average.shares, key=lambda own: own.weights.sum())
    rows = average.ensemble.rows[share.name].take(positions)
    typical = share.theta[np.full(_REPLICATES, share.weights.argmax())]
    simulated = share.predictor.simulate(typical, rows, rng).astype(float)
    squares = np.square((simulated - simulated.mean(axis=0)) / _floored(simulated.std(axis=0)))
    error = np.nanstd(np.nanmean(squares, axis=1)) * math.sqrt(len(positions) / units)
    # The logarithm of a mean square is nearer to normal than that itself is.
    return max(_HARMLESS_DISPERSION, math.exp(scipy.stats.norm.isf(LEVEL) * error))


def _residual_quantiles(residuals: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return quantiles of a new residual, which falls into each gap with the same chance."""
    ordered = np.sort(residuals[np.isfinite(residuals)])
    return np.interp((len(ordered) + 1) * levels - 1, np.arange(len(ordered)), ordered)


def widened_ends(
    average: Average,
    block: ByClass,
    responses: np.ndarray,
    ends: np.ndarray,
    to: np.ndarray,
) -> np.ndarray:
    """Move 2 × rows of ends outwards to so many spreads, as far as a response is possible there.

    An end stays where `to` has NaN.
    """
    weights = average.draw_weights
    mean = weights @ responses
    wanted = mean + to * np.sqrt(weights @ np.square(responses - mean))
    return _towards(average, block, ends, wanted)


def widen_draws(
    average: Average,
    rows: ByClass,
    draws: np.ndarray,
    positions: np.ndarray,
    residuals: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Give some rows' draws, in place, the residuals' quantiles. Each draw keeps its rank."""
    quantiles = _residual_quantiles(residuals, (np.arange(len(draws)) + 0.5) / len(draws))
    for part in (positions[own] for own in blocks(len(positions), len(draws))):
        own = draws[:, part].astype(float)
        order = np.lexsort([rng.random(own.shape), own], axis=0)
        ordered = np.take_along_axis(own, order, axis=0)
        mean = own.mean(axis=0)
        wanted = mean + np.outer(quantiles, own.std(axis=0))
        # As with the ends of an interval, a draw that is further out already stays there.
        is_further = (ordered - wanted) * (wanted - mean) > 0
        wanted = np.where(is_further, ordered, wanted)
        low, high = _towards(average, take(rows, part), ordered[[0, -1]], wanted[[0, -1]])
        wanted = np.clip(wanted.round() if average.ensemble.outcome.discrete else wanted, low, high)
        np.put_along_axis(own, order, wanted, axis=0)
        draws[:, part] = own


def _towards(average: Average, block: ByClass, ends: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Move 2 × rows of possible responses outwards, and stop where they become impossible."""
    wanted = np.array([np.fmin(wanted[0], ends[0]), np.fmax(wanted[1], ends[1])])
    share = max(average.shares, key=lambda own: own.weights.sum())
    whole = average.ensemble.outcome.discrete

    def is_possible(values: np.ndarray) -> np.ndarray:
        trials = (replace(block[share.name], response=own) for own in values)
        with np.errstate(all="ignore"):
            found = [share.predictor.log_likelihood(share.theta[:1], own)[0] for own in trials]
        return np.isfinite(found) & ((values >= 0) | (not whole) | (ends[0] < 0))

    possible = ends
    impossible = trial = wanted.round() if whole else wanted
    for _ in range(_HALVINGS):
        inside = is_possible(trial)
        possible = np.where(inside, trial, possible)
        impossible = np.where(inside, impossible, trial)
        if np.array_equal(possible, impossible):
            break
        trial = (possible + impossible) / 2
        trial = trial.round() if whole else trial
    return possible + 0.0  # rounding leaves -0
