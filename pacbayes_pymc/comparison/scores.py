"""How well an average predicts held-out rows."""

from typing import Any

import numpy as np
import pandas as pd
import scipy

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.ensemble import ByClass, any_of
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.data import Outcome, blocks
from pacbayes_pymc.data.outliers import NORMAL_MAD
from pacbayes_pymc.losses import Loss
from pacbayes_pymc.results import prediction

_COLUMNS = ("error", "log_score", "coverage", "volatility")
# Stands in for a probability of 0, so that the mean log score stays finite.
_LEAST_PROBABILITY = 1e-300
# Enough training residuals for a smooth density.
_RESIDUALS = 500
# A kernel's width falls with this power of the rows, as in Silverman's rule.
_WIDTH_POWER = -0.2
# The kernel is a t with few degrees of freedom, so that one outlier does not decide the score.
_DEGREES = 4


def row_scores(
    average: Average,
    rows: ByClass,
    loss: Loss,
    prob: float,
    seed: Seed,
    widening: tuple[float, float] | None = None,
) -> pd.DataFrame:
    """Return each row's squared error, log score, coverage and volatility."""
    table = prediction.predict(average, rows, loss, prob, seed, widening=widening)
    table = table.reset_index(drop=True)
    outcome = average.ensemble.outcome
    y = any_of(rows).y
    if outcome.labels is None:
        mean = table["mean"].to_numpy()
        covered = (table["lower"] <= y) & (y <= table["upper"])
        if average.tempering.loss is None:
            log_score = average.log_densities(rows)
        else:
            # A fit from a loss has no likelihood, so its training residuals are smoothed into one.
            residuals = prediction.residual_noise(average, _RESIDUALS, seed)
            log_score = _smoothed(outcome, residuals, average.ensemble.size, y - mean)
    else:
        probabilities = table.iloc[:, 2:].to_numpy()
        mean = probabilities if outcome.width > 1 else probabilities[:, 1]
        covered = np.nan
        log_score = np.log(np.maximum(probabilities[np.arange(len(y)), y], _LEAST_PROBABILITY))
    return score_table(outcome.squared_error(mean, y), log_score, covered, table["volatility"])


def constant_scores(
    outcome: Outcome, training: np.ndarray, weights: np.ndarray, y: np.ndarray, prob: float
) -> pd.DataFrame:
    """Do the same for a guess from the `training` responses and their weights."""
    covered: np.ndarray | float = np.nan
    if outcome.labels is None:
        mean = np.full(len(y), np.average(training, weights=weights))
        lower, upper = np.quantile(training, [(1 - prob) / 2, (1 + prob) / 2])
        covered = (lower <= y) & (y <= upper)
        spread = np.quantile(training, (np.arange(_RESIDUALS) + 0.5) / _RESIDUALS)
        log_score = _smoothed(outcome, spread, len(training), y)
    else:
        shares = np.bincount(training, weights, len(outcome.labels)) / weights.sum()
        mean = np.tile(shares, (len(y), 1)) if outcome.width > 1 else np.full(len(y), shares[1])
        log_score = np.log(np.maximum(shares[y], _LEAST_PROBABILITY))
    return score_table(outcome.squared_error(mean, y), log_score, covered, 0.0)


def score_table(*scores: Any) -> pd.DataFrame:
    """Name each row's squared error, log score, coverage and volatility."""
    return pd.DataFrame(dict(zip(_COLUMNS, scores, strict=True)), dtype=float)


def _smoothed(outcome: Outcome, residuals: np.ndarray, rows: int, errors: np.ndarray) -> np.ndarray:
    """Return the errors' log density under a kernel estimate, which counts do not have."""
    if outcome.discrete:
        return np.full(len(errors), np.nan)
    spread = NORMAL_MAD * np.median(np.abs(residuals - np.median(residuals))) or residuals.std()
    width = spread * rows**_WIDTH_POWER
    parts = [
        scipy.stats.t.pdf((errors[part, None] - residuals) / width, _DEGREES).mean(axis=1) / width
        for part in blocks(len(errors), len(residuals))
    ]
    return np.log(np.concatenate(parts))
