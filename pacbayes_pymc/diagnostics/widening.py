"""Stretching a likelihood's intervals and draws to the residuals of rows that were left out."""

from dataclasses import replace

import numpy as np

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.ensemble import ByClass, take
from pacbayes_pymc.data import blocks

# A widened end that no response could have is drawn back, to within 2⁻²⁰ of the way.
_HALVINGS = 20


def residual_quantiles(residuals: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return quantiles of a new residual, which falls into each gap with the same chance."""
    ordered = np.sort(residuals[np.isfinite(residuals)])
    return np.interp((len(ordered) + 1) * levels - 1, np.arange(len(ordered)), ordered)


def widened_ends(
    average: Average,
    block: ByClass,
    responses: np.ndarray,
    ends: np.ndarray,
    to: tuple[float, float],
) -> np.ndarray:
    """Move 2 × rows of ends outwards to so many spreads, as far as a response is possible there."""
    weights = average.draw_weights
    mean = weights @ responses
    wanted = mean + np.outer(to, np.sqrt(weights @ np.square(responses - mean)))
    return _towards(average, block, ends, wanted)


def widen_draws(
    average: Average,
    rows: ByClass,
    draws: np.ndarray,
    residuals: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Give each row's draws, in place, the residuals' quantiles. Each draw keeps its rank."""
    quantiles = residual_quantiles(residuals, (np.arange(len(draws)) + 0.5) / len(draws))
    for part in blocks(draws.shape[1], len(draws)):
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
