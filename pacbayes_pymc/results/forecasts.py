"""The tables of forecasts: of rows to come, and of the past rows."""

from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.certificates.forward import losses_of
from pacbayes_pymc.core.series import Paths
from pacbayes_pymc.core.weights import weighted_quantiles
from pacbayes_pymc.data import Outcome
from pacbayes_pymc.diagnostics.diagnosis import Diagnosis
from pacbayes_pymc.errors import PacBayesError, warn
from pacbayes_pymc.forecasting.coming import Coming
from pacbayes_pymc.forecasting.diagnosis import ForwardDiagnosis
from pacbayes_pymc.forecasting.future import Future
from pacbayes_pymc.forecasting.widths import Widths
from pacbayes_pymc.losses import Loss


def forecast_tables(
    future: Future, diagnosis: Diagnosis, loss: Loss, coming: Coming, lags: Any, probs: list[float]
) -> list[pd.DataFrame]:
    """Return the forecasts in the order of time, for intervals of each probability."""
    paths, weights, trials = future.paths(coming, lags)
    outcome = future.average.ensemble.outcome
    means = loss._restrict(np.tensordot(weights, paths.means, 1))
    if outcome.labels is None and outcome.values is None:
        means = np.where(_has_no_mean(paths, weights), np.nan, means)
    tables = []
    for prob in probs:
        columns = {"mean": means}
        if outcome.labels is None:
            widths = Widths.none(prob)
            if isinstance(diagnosis, ForwardDiagnosis):
                widths = diagnosis.widths(prob, int(coming.steps[-1]))
            responses = paths.responses.reshape(len(weights), -1)
            steps = np.repeat(coming.steps, outcome.width)
            ends = widths.ends(responses, weights, steps, future.y, outcome.discrete, trials)
            found = [*weighted_quantiles(responses, weights, [0.5]), *ends]
            columns |= dict(
                zip(("median", "lower", "upper"), np.reshape(found, (3, *means.shape)), strict=True)
            )
        table = _laid_out(outcome, columns, loss)
        table.insert(0, "step", coming.steps)
        tables.append(table)
    return tables


def _has_no_mean(paths: Paths, weights: np.ndarray) -> np.ndarray:
    """Mark the rows whose mean a few far draws decide, and say so.

    A response that is nearly always 0 has its mean beyond its quantiles, but not beyond the draws'.
    """
    means = np.tensordot(weights, paths.means, 1)
    ends = [weighted_quantiles(x, weights, [0.01, 0.99]) for x in (paths.means, paths.responses)]
    low, high = np.min(ends, axis=(0, 1)), np.max(ends, axis=(0, 1))
    wild = ~np.isclose(means, np.clip(means, low, high), atol=0) | np.isinf(means)
    if wild.any():
        warn(
            f"For {wild.sum()} rows the `mean` is NaN, because a few far draws would decide it. "
            "Use the `median`, or classes that extrapolate more tamely."
        )
    return wild


def backtest_table(diagnosis: Diagnosis) -> pd.DataFrame:
    """Return each forecast of a past row, under that row's label."""
    if not isinstance(diagnosis, ForwardDiagnosis):
        raise PacBayesError("Only a fit with `order=` has a backtest.")
    own, outcome = diagnosis.backtest, diagnosis.average.ensemble.outcome
    columns = {"mean": own.loss._restrict(own.means)}
    if own.ends is not None:
        columns |= {"lower": own.ends[0], "upper": own.ends[1]}
    table = _laid_out(outcome, columns, own.loss)
    table.insert(0, "origin", diagnosis.timeline.moments[own.origins - 1])
    table.insert(1, "step", own.steps)
    table["loss"] = losses_of(own.loss, own.means, own.scores, own.y)
    return table.set_axis(own.index)


def _laid_out(outcome: Outcome, columns: dict[str, np.ndarray], loss: Loss) -> pd.DataFrame:
    """Name the columns as `predict` does."""
    if outcome.values is not None:
        tables = {name: pd.DataFrame(own, columns=outcome.values) for name, own in columns.items()}
        return pd.concat(tables, axis=1)
    if outcome.labels is None:
        return pd.DataFrame(columns)
    chances = columns["mean"]
    codes = loss._decisions(chances, outcome.width).astype(int)
    chances = np.column_stack([1 - chances, chances]) if chances.ndim == 1 else chances
    table = pd.DataFrame(chances, columns=[f"p({label})" for label in outcome.labels])
    table.insert(0, "label", pd.Index(outcome.labels)[codes])
    return table
