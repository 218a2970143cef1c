"""How well an average predicts held-out rows."""

import numpy as np
import pandas as pd
import scipy

from pacbayes_pymc.averaging import prediction
from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.ensemble import ByClass, any_of
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.weights import log_sum
from pacbayes_pymc.data import blocks
from pacbayes_pymc.data.outliers import NORMAL_MAD
from pacbayes_pymc.losses import Loss

# Stands in for a probability of 0, so that the mean log score stays finite.
_LEAST_PROBABILITY = 1e-300
# Enough training residuals for a smooth density.
_RESIDUALS = 500
# A kernel's width falls with this power of the rows, as in Silverman's rule.
_WIDTH_POWER = -0.2
# The kernel is a t with few degrees of freedom, so that one outlier does not decide the score.
_DEGREES = 4


def row_scores(
    average: Average, rows: ByClass, loss: Loss, prob: float, seed: Seed
) -> pd.DataFrame:
    """Return each row's squared error, log score, coverage and volatility."""
    table = prediction.predict(average, rows, loss, prob, seed).reset_index(drop=True)
    outcome = average.ensemble.outcome
    y = any_of(rows).y
    if outcome.labels is None:
        mean = table["mean"].to_numpy()
        covered = (table["lower"] <= y) & (y <= table["upper"])
        if average.tempering.loss is None:
            log_score = _from_draws(average, rows)
        else:
            log_score = _from_residuals(average, y - mean, seed)
    else:
        probabilities = table.iloc[:, 2:].to_numpy()
        mean = probabilities if outcome.width > 1 else probabilities[:, 1]
        covered = np.nan
        log_score = np.log(np.maximum(probabilities[np.arange(len(y)), y], _LEAST_PROBABILITY))
    return pd.DataFrame(
        {
            "error": outcome.squared_error(mean, y),
            "log_score": log_score,
            "coverage": 1.0 * covered,
            "volatility": table["volatility"],
        }
    )


def _from_draws(average: Average, rows: ByClass) -> np.ndarray:
    parts = []
    for block in average.blocks(rows):
        terms = np.concatenate(
            [s.predictor.log_likelihood(s.theta, block[s.name]) for s in average.shares]
        )
        parts.append(log_sum(np.log(average.draw_weights)[:, None] + terms, axis=0))
    return np.concatenate(parts)


def _from_residuals(average: Average, errors: np.ndarray, seed: Seed) -> np.ndarray:
    """A fit from a loss has no likelihood, so its training residuals are smoothed into one."""
    if average.ensemble.outcome.discrete:
        return np.full(len(errors), np.nan)
    residuals = prediction.residual_noise(average, _RESIDUALS, seed)
    spread = NORMAL_MAD * np.median(np.abs(residuals - np.median(residuals))) or residuals.std()
    width = spread * average.ensemble.size**_WIDTH_POWER
    parts = [
        scipy.stats.t.pdf((errors[part, None] - residuals) / width, _DEGREES).mean(axis=1) / width
        for part in blocks(len(errors), len(residuals))
    ]
    return np.log(np.concatenate(parts))
