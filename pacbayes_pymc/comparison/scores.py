"""How well an average predicts held-out rows."""

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging import prediction
from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.ensemble import ByClass, any_of
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.weights import log_sum
from pacbayes_pymc.data import blocks
from pacbayes_pymc.losses import Loss


def row_scores(
    average: Average, rows: ByClass, loss: Loss, prob: float, seed: Seed
) -> pd.DataFrame:
    """Return each row's squared error, log score, coverage and volatility."""
    table = prediction.predict(average, rows, loss, prob, seed).reset_index(drop=True)
    outcome, y = average.ensemble.outcome, any_of(rows).y
    if outcome.labels is None:
        mean, covered = table["mean"].to_numpy(), (table["lower"] <= y) & (y <= table["upper"])
        from_loss = average.tempering.loss is not None
        log_score = (
            _from_residuals(average, y - mean, seed) if from_loss else _from_draws(average, rows)
        )
    else:
        probabilities, covered = table.iloc[:, 2:].to_numpy(), np.nan
        mean = probabilities if outcome.width > 1 else probabilities[:, 1]
        log_score = np.log(np.maximum(probabilities[np.arange(len(y)), y], 1e-300))
    scores = {
        "error": outcome.squared_error(mean, y),
        "log_score": log_score,
        "coverage": 1.0 * covered,
    }
    return pd.DataFrame(scores | {"volatility": table["volatility"]})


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
    residuals = prediction.residual_noise(average, 500, seed)
    spread = 1.4826 * np.median(np.abs(residuals - np.median(residuals))) or residuals.std()
    width = spread * average.ensemble.size**-0.2
    parts = [
        # The kernel is a t with 4 degrees of freedom, so that one outlier does not decide the
        # score.
        (
            0.375 / width * (1 + np.square((errors[part, None] - residuals) / width) / 4) ** -2.5
        ).mean(axis=1)
        for part in blocks(len(errors), len(residuals))
    ]
    return np.log(np.concatenate(parts))
