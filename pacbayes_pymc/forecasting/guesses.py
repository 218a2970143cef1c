"""The forecasts that need no model."""

import numpy as np
import pandas as pd

from pacbayes_pymc.data import Outcome
from pacbayes_pymc.data.timeline import Timeline

GUESSES = ("the last value", "the mean so far")


def guesses(
    timeline: Timeline, y: np.ndarray, outcome: Outcome, positions: np.ndarray, origins: np.ndarray
) -> dict[str, np.ndarray]:
    """Guess some rows from their series before their origins, or from all rows if it has none.

    Of a series with several rows in a step, the last value is their mean.
    """
    values = pd.DataFrame(np.eye(outcome.width)[y] if y.ndim == 1 < outcome.width else y)

    def within(units: np.ndarray) -> np.ndarray:
        cells = values.groupby(units * timeline.count + timeline.steps)
        sums, sizes = cells.sum(), cells.size()
        keys = sums.index.to_numpy()
        owners = keys // timeline.count
        so_far = sums.groupby(owners).cumsum().div(sizes.groupby(owners).cumsum(), axis=0)
        latest = np.searchsorted(keys, units[positions] * timeline.count + origins) - 1
        is_known = (latest >= 0) & (owners[latest] == units[positions])
        found = np.array([sums.div(sizes, axis=0), so_far])[:, latest]
        return np.where(is_known[:, None], found, np.nan)

    own, pooled = within(timeline.unit_codes), within(np.zeros(len(y), dtype=int))
    found = np.where(np.isnan(own), pooled, own)
    return dict(zip(GUESSES, found[..., 0] if outcome.width == 1 else found, strict=True))
