"""How long the errors of a series last."""

from typing import NamedTuple

import numpy as np
import pandas as pd

# In standard errors, and as a correlation that matters however clear it is.
_CLEAR = 2.6
_HARMLESS = 0.2


class Memory(NamedTuple):
    """The `correlation` of each error with the next of its series, and its harmless `limit`."""

    correlation: float
    limit: float

    @classmethod
    def of(cls, y: np.ndarray, mean: np.ndarray, steps: np.ndarray, units: np.ndarray) -> "Memory":
        """Judge each series' mean error in a step: of a label's code, or of the first value."""
        if y.ndim == 1 and mean.ndim > 1:
            mean = mean @ np.arange(mean.shape[1])
        errors = pd.Series((y - mean).reshape(len(y), -1)[:, 0]).groupby([units, steps]).mean()
        # Ranks would find a memory in the chances of labels, which change slowly.
        errors = errors.rank() if len(np.unique(y)) > 2 else errors
        pairs = pd.concat([errors, errors.groupby(level=0).shift()], axis=1).dropna()
        found = np.nan_to_num(pairs.corr().iloc[0, 1])
        return cls(float(found), max(_HARMLESS, _CLEAR / np.sqrt(max(len(pairs), 1))))

    @property
    def is_clear(self) -> bool:
        """Whether errors last."""
        return self.correlation > self.limit

    def stretch(self, steps: int) -> int:
        """Return how many of so many steps make a stretch that is all but independent of the next.

        This is Andrews's (1991) length for an autoregression. It leaves at least four stretches.
        """
        rho = np.clip(self.correlation, 0, 0.97)
        return int(
            np.clip(
                np.ceil((6 * steps * (rho / (1 - rho**2)) ** 2) ** (1 / 3)), 1, max(1, steps // 4)
            )
        )
