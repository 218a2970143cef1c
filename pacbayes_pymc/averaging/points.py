"""An average's point predictions, which users read and hold-out bounds score."""

import numpy as np

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.certified import certified
from pacbayes_pymc.averaging.ensemble import ByClass
from pacbayes_pymc.core.weights import weighted_quantiles
from pacbayes_pymc.losses import Loss


def point(average: Average, rows: ByClass, loss: Loss, which: str) -> np.ndarray:
    """Return the `mean`, `median` or `certified` of `predict`; for labels, the probabilities."""
    weights = average.draw_weights
    labels = average.ensemble.outcome.labels
    if labels is None and which == "mean" and exact_mean_serves(loss):
        return average.mean(rows)
    parts = []
    for block in average.blocks(rows):
        if labels is not None:
            parts.append(np.tensordot(weights, probabilities(average, block), 1))
            continue
        draws = loss._restrict(average.predictions(block))
        if which == "median":
            parts.append(weighted_quantiles(draws, weights, [0.5])[0])
            continue
        mean = shown_mean(average, block, loss, weights @ draws)
        parts.append(mean if which == "mean" else certified(mean, draws, weights, loss))
    return np.concatenate(parts)


def shown_mean(average: Average, block: ByClass, loss: Loss, of_draws: np.ndarray) -> np.ndarray:
    """Return the exact mean if some class knows its own and that may be shown, else the draws'."""
    is_known = any(own.centre is not None for own in average.posteriors.values())
    return average.mean(block) if is_known and exact_mean_serves(loss) else of_draws


def exact_mean_serves(loss: Loss) -> bool:
    """Where a certificate covers the mean of the very draws, that one has to be shown."""
    return loss._reads_density or not loss.convex


def probabilities(average: Average, block: ByClass) -> np.ndarray:
    """Return each draw's. An undefined one is certified at the worst loss, so any may stand in."""
    even = 1 / max(average.ensemble.outcome.width, 2)
    return np.clip(np.nan_to_num(average.predictions(block), nan=even), 0, 1)


def vote(average: Average, draws: np.ndarray, loss: Loss) -> np.ndarray:
    """Return the code of the label that most draws decide for, under a loss."""
    choices = loss._decisions(draws, average.ensemble.outcome.width)
    codes = range(max(average.ensemble.outcome.width, 2))
    return np.argmax([average.draw_weights @ (choices == code) for code in codes], axis=0)
