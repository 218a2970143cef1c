"""Later rows with their responses, on which a finished fit is to be certified."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pacbayes_pymc.core.protocols import ClassWithData, for_each
from pacbayes_pymc.core.provenance import Cause
from pacbayes_pymc.core.series import Ahead
from pacbayes_pymc.core.weights import log_sum
from pacbayes_pymc.data import Fingerprint, Rows, Table
from pacbayes_pymc.data.overlap.repeats import count_shared, find_records
from pacbayes_pymc.data.timeline import Timeline
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.forecasting.coming import Coming
from pacbayes_pymc.forecasting.future import Future
from pacbayes_pymc.forecasting.guesses import guesses
from pacbayes_pymc.forecasting.inputs import Inputs, density_obstacle
from pacbayes_pymc.losses import Loss


class LaterRows(NamedTuple):
    """Their forecasts, with the log densities as `scores`.

    A row has read the responses from `lag` steps back on; None if it has read no later one. The
    rows are in the order of time, and `places` says where each stood in the table.
    """

    means: np.ndarray
    scores: np.ndarray
    y: np.ndarray
    steps: np.ndarray
    guesses: dict[str, np.ndarray]
    lag: int | None
    places: np.ndarray

    @classmethod
    def of(cls, future: Future, data: Any, loss: Loss) -> "LaterRows":
        """Refuse rows that no bound may count."""
        ensemble = future.average.ensemble
        coming = future.coming(ensemble.usable(data, True)[0])
        aheads = dict.fromkeys(ensemble.classes, Ahead(coming.columns, coming.steps))
        paths, weights = future.followed(aheads, coming, scored=True)
        y = next(iter(future.series.values())).read(Table(coming.columns)).y
        loss._check_response(y)
        for_each(ensemble.classes, lambda name, _: _check(future, name, coming, y, loss))
        scores = np.full(len(y), np.nan)
        if paths.log_densities is not None:
            scores = log_sum(np.log(weights)[:, None] + paths.log_densities, axis=0)
        backs = [lag.back for own in future.lags.values() for lag in own.values()]
        lag = (
            1 if any(own.histories for own in future.series.values()) else min(backs, default=None)
        )
        # The guesses know as much as the class that knows most.
        timeline, rows = coming.timeline, len(future.y) + np.arange(len(y))
        origins = np.maximum(timeline.steps[rows] + 1 - (lag or timeline.count), coming.past.count)
        found = guesses(timeline, np.concatenate([future.y, y]), ensemble.outcome, rows, origins)
        means = np.tensordot(weights, paths.means, 1)
        return cls(means, scores, y, coming.steps, found, lag, coming.places)


def _check(future: Future, name: str, coming: Coming, y: np.ndarray, loss: Loss) -> None:
    own, series, inputs = (
        future.average.ensemble.classes[name],
        future.series[name],
        future.inputs[name],
    )
    whole, known = coming.timeline, len(inputs.y)
    times = Timeline(pd.Index(whole.steps[known:]))
    read = [column for column in inputs.read if column in coming.columns]
    later = Inputs(coming.columns, read, {}, y, times)
    rows = series.read(Table(coming.columns))
    _check_unseen(own, rows, coming, inputs, later)
    first = own.provenance.obstacle
    knows_training = first is not None and first.cause is Cause.KNOWN_ROWS
    reason = (
        inputs.leak(future.lags[name], series.histories)
        or later.leak(later.lags() if times.count > 1 else {}, series.histories)
        or (None if knows_training else series.obstacle)
        or (density_obstacle(own, series, rows) if loss._reads_density else None)
    )
    if reason:
        raise PacBayesError(f"No theorem covers it, because {reason}.")
    future.ahead(name, coming, future.lags[name], anew=False)  # refuses lags with other values


def _check_unseen(
    own: ClassWithData, rows: Rows, coming: Coming, inputs: Inputs, later: Inputs
) -> None:
    seen = 0
    if own.earlier_rows():
        seen = count_shared(own.data.fingerprint(rows), own.earlier_rows())
    if not coming.is_dated:
        old, new = (_hashed(x, later) for x in (inputs, later))
        records = find_records(new)
        seen += count_shared(new, [old]) + (
            0 if records is None else len(records) - records.max() - 1
        )
    if seen:
        raise PacBayesError(
            f"{seen} of these rows repeat others, or rows that it has seen, and the bound needs "
            "each later row once. Pass those, or read `fit.certificate`."
        )


def _hashed(own: Inputs, later: Inputs) -> Fingerprint:
    numbers = {str(cell): values for cell, values in own.cells.items() if cell in later.cells}
    return Fingerprint.of(Rows(numbers, own.y, pd.RangeIndex(len(own.y))))
