"""Reading a stream's responses."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pacbayes_pymc.data.text import respelled
from pacbayes_pymc.errors import PacBayesError, listing
from pacbayes_pymc.losses import Loss


class Responses:
    """Numbers, or `count` labels, which are 0, 1 and so on unless they have `names`."""

    def __init__(self, count: int | None, names: Sequence[Any] | None) -> None:
        self.names: list[Any] | None = None
        if names is not None:
            self.names = [x.item() if isinstance(x, np.generic) else x for x in names]
            if not len(self.names) == len(set(self.names)) == count:
                raise PacBayesError(
                    f"labels must name the response's {count or 'no'} labels, in the order of "
                    "their codes."
                )
        self.labels = None if count is None else tuple(self.names or range(count))
        self._codes = {label: code for code, label in enumerate(self.labels or ())}

    def read(self, y: Any, n: int, loss: Loss) -> np.ndarray:
        """Return the numbers or the labels' codes of `n` rows."""
        values = self._flat(y)
        if len(values) != n:
            raise PacBayesError(f"There are {len(values)} responses for {n} rows.")
        if self.labels is not None:
            try:
                labels = respelled(values, self.labels)
                return np.fromiter(map(self._codes.__getitem__, labels), np.int64, n)
            except (KeyError, TypeError) as error:
                raise PacBayesError(
                    f"The label {error} is not one of {listing(self.labels)}. Name yours with "
                    "`labels`."
                ) from None
        if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
            raise PacBayesError(
                "The response must be a finite number, but is missing, infinite or text."
            )
        loss._check_response(values)
        return values.astype(float)

    def _flat(self, y: Any) -> np.ndarray:
        if self.labels is None:
            return np.asarray(y).ravel()
        if isinstance(self.labels[0], tuple):  # NumPy would take these apart
            return np.fromiter([y] if isinstance(y, tuple) else y, dtype=object)
        return np.asarray(y, dtype=object).ravel()
