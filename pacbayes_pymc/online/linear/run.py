"""Single rows for a linear predictor."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import scipy

from pacbayes_pymc.data import Rows
from pacbayes_pymc.data.plain import are_plain
from pacbayes_pymc.online.progress import Progress, State
from pacbayes_pymc.online.runs import Run

# Changes a state's arrays by a matrix and its responses, after so many rows. Returns the scores.
Update = Callable[[np.ndarray, np.ndarray, int], np.ndarray]


class LinearRun(Run):
    """Lets a copy of the `state` go ahead. An update is cheap, so the batch makes it `again`."""

    def __init__(
        self,
        start: Progress,
        state: State,
        update: Update,
        again: Callable[[Progress, Rows], Progress],
    ) -> None:
        super().__init__(start)
        self._names = state["names"]
        self._mean = state["w"]
        self._drawn: Any = state.get("h", state["w"])
        self._update = update
        self._again = again
        self._for_labels = start.loss._for_labels

    def _read(self, x: dict[Any, Any]) -> np.ndarray | None:
        values = (1.0, *map(x.get, self._names))
        return np.array(values, float) if len(x) == len(self._names) and are_plain(values) else None

    def predict(self, x: dict[Any, Any]) -> Any:
        if (row := self._read(x)) is None:
            return None
        score = row.dot(self._drawn)
        return scipy.special.expit(score) if self._for_labels else score

    def learn(self, x: dict[Any, Any], y: float) -> bool:
        if (row := self._read(x)) is None:
            return False
        scores = self._update(row[None], np.array([y], float), self.start.seen + len(self.taken))
        if not math.isfinite(sum(self._mean.tolist(), scores.item(0))):
            return False
        self.taken.append((row, y))
        return True

    def finished(self) -> Progress:
        x, y = map(np.array, zip(*self.taken, strict=True))
        index = pd.RangeIndex(self.start.seen, self.start.seen + len(y))
        return self._again(self.start, Rows({"x": x}, y, index))
