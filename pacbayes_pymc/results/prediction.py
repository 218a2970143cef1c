"""The table of predictions."""

from functools import reduce

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.certified import certified
from pacbayes_pymc.averaging.ensemble import ByClass, any_of
from pacbayes_pymc.averaging.points import point, probabilities, shown_mean, vote
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.weights import weighted_quantiles
from pacbayes_pymc.diagnostics.calibration import widened_ends
from pacbayes_pymc.errors import PacBayesError, warn
from pacbayes_pymc.losses import Loss


def predict(
    average: Average,
    rows: ByClass,
    loss: Loss,
    prob: float | None,
    seed: Seed,
    interval: str = "response",
    widening: ArrayLike | None = None,
    certifies: bool = False,
) -> pd.DataFrame:
    """Summarise the draws' predictions for each row.

    An interval for the response is widened to the ends of `widening`, in spreads from its mean.
    That is one pair, or 2 × rows. A `loss` that `certifies` must have its size.
    """
    labels = average.ensemble.outcome.labels
    if labels is not None:
        table = _labels(average, rows, loss, labels, prob if interval == "mean" else None)
    elif prob is None:
        table = _framed(average, {"mean": point(average, rows, loss, "mean")})
    else:
        table = _numbers(average, rows, loss, prob, seed, interval, widening, certifies)
    # Where no formula gives the draws' means, the average's comes from simulated responses.
    judged = table[["mean"]] if average.ensemble.outcome.values else table
    if undefined := int(judged.isna().any(axis=1).sum()):
        warn(
            f"The prediction is undefined (NaN) for {undefined} rows. Check that their predictors "
            "lie where the models are defined."
        )
    return table.set_axis(any_of(rows).index)


def residual_noise(average: Average, size: int, seed: Seed) -> np.ndarray:
    """Return evenly spread residuals in random order, for draws that know no noise of their own."""
    rows = average.ensemble.rows
    residuals = any_of(rows).y - average.mean(rows)
    quantiles = np.nanquantile(residuals, (np.arange(size) + 0.5) / size)
    return seed.rng("residuals").permutation(quantiles)


def with_noise(
    average: Average, rows: ByClass, predictions: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """Add residuals to predictions, keeping counts whole, and all responses possible."""
    ensemble = average.ensemble
    responses = predictions + noise
    if ensemble.outcome.discrete:
        responses = np.maximum(np.round(responses), 0 if ensemble.y.min() >= 0 else -np.inf)
    limits = (ensemble.classes[name].predictor.limits(own) for name, own in rows.items())
    lows, highs = zip(*limits, strict=True)
    return np.clip(responses, reduce(np.minimum, lows), reduce(np.maximum, highs))


def _framed(average: Average, columns: dict[str, np.ndarray]) -> pd.DataFrame:
    """Lay out statistics by row. For several values in a row, each has a column for each value."""
    names = average.ensemble.outcome.values
    if names is None:
        return pd.DataFrame(columns)
    tables = {key: pd.DataFrame(own, columns=names) for key, own in columns.items()}
    return pd.concat(tables, axis=1)


def learns_no_noise(average: Average) -> bool:
    """Whether new responses must come from the residuals, as the fit has learned means alone."""
    loss = average.tempering.loss
    return loss is not None and (average.ensemble.predicts_means or not loss._reads_density)


def _numbers(
    average: Average,
    rows: ByClass,
    loss: Loss,
    prob: float,
    seed: Seed,
    interval: str,
    widening: ArrayLike | None,
    certifies: bool,
) -> pd.DataFrame:
    weights = average.draw_weights
    parts = []
    noise = residual_noise(average, len(weights), seed) if learns_no_noise(average) else None
    if widening is not None:
        widening = np.broadcast_to(np.reshape(widening, (2, -1)), (2, len(any_of(rows))))
    for block in average.blocks(rows):
        draws = loss._restrict(average.predictions(block))
        if interval == "mean":
            responses = draws
        elif noise is not None:
            responses = with_noise(average, block, draws, noise[:, None])
        else:
            simulated = [
                s.predictor.simulate_alike(s.theta, block[s.name], seed.child("noise", s.name))
                for s in average.shares
            ]
            responses = np.concatenate(simulated)
        shape = draws.shape[1:]
        draws = draws.reshape(len(weights), -1)
        responses = responses.reshape(draws.shape)
        mean = weights @ draws
        volatility = weights @ np.square(draws - mean)
        if len(shape) > 1:
            mean = np.where(np.isnan(mean), weights @ responses, mean)
        (median,) = weighted_quantiles(draws, weights, [0.5])
        ends = weighted_quantiles(responses, weights, [(1 - prob) / 2, (1 + prob) / 2])
        if widening is not None:
            to, widening = np.split(widening, [len(mean)], axis=1)
            ends = widened_ends(average, block, responses, ends, to)
        mean = shown_mean(average, block, loss, mean).ravel()
        columns = [mean, median, *ends, volatility]
        if certifies:
            columns.append(certified(mean, draws, weights, loss))
        parts.append(np.reshape(columns, (-1, *shape)))
    names = ["mean", "median", "lower", "upper", "volatility", *["certified"] * certifies]
    return _framed(average, dict(zip(names, np.concatenate(parts, axis=1), strict=True)))


def _labels(
    average: Average, rows: ByClass, loss: Loss, labels: tuple, prob: float | None
) -> pd.DataFrame:
    """With `prob`, add an interval for the second label's probability."""
    if prob and average.ensemble.outcome.width > 1:
        raise PacBayesError("interval='mean' is for numbers, or for two labels. Leave it out.")
    weights = average.draw_weights
    ends = []
    means = []
    voted = []
    spreads = []
    for block in average.blocks(rows):
        draws = probabilities(average, block)
        mean = np.tensordot(weights, draws, 1)
        spread = np.tensordot(weights, np.square(draws - mean), 1)
        voted.append(vote(average, draws, loss))
        means.append(np.column_stack([1 - mean, mean]) if draws.ndim == 2 else mean)
        spreads.append(spread if draws.ndim == 2 else spread.sum(axis=-1) / 2)
        if prob:
            ends.append(weighted_quantiles(draws, weights, [(1 - prob) / 2, (1 + prob) / 2]))
    table = pd.DataFrame(np.vstack(means), columns=[f"p({label})" for label in labels])
    table.insert(0, "volatility", np.concatenate(spreads))
    table.insert(0, "label", pd.Index(labels)[np.concatenate(voted)])
    if ends:
        table[["lower", "upper"]] = np.hstack(ends).T
    return table
