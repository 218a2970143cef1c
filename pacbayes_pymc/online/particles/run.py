"""Single rows for particles that stay where they are."""

import math
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.data import Rows
from pacbayes_pymc.data.plain import snapshot
from pacbayes_pymc.online.particles import reweighting
from pacbayes_pymc.online.particles.filtering import ParticleFilter
from pacbayes_pymc.online.progress import Progress, Steps
from pacbayes_pymc.online.runs import Run
from pacbayes_pymc.online.streamed import Streamed

# A row's snapshot, each class's inputs with what it keeps, the particles' predictions and the mean.
_Predicted = tuple[Any, list[tuple[dict[str, np.ndarray], Any]], np.ndarray, Any]


class ParticleRun(Run):
    """Reweights the particles. It declines a row after which they would be renewed."""

    def __init__(
        self, start: Progress, particles: ParticleFilter, streamed: Streamed, burn_in: int
    ) -> None:
        super().__init__(start)
        self._filter = particles
        self._streamed = streamed
        self._burn_in = burn_in
        self._loss = None if start.loss._needs_scale else start.loss
        self._energy, self._rate = particles.energy(start.loss)
        self._most = particles.room(start.seen) - 1
        self._least = particles.least(start.seen)
        self._logs = start.state["log_weights"]
        size = self._logs.shape[1]
        self._classes = [
            (own, own.stream.one_by_one(theta, not self._energy), slice(k * size, (k + 1) * size))
            for k, (own, theta) in enumerate(
                zip(streamed.classes, start.state["theta"], strict=True)
            )
        ]
        labels = streamed.label_count or 0
        self._shape = (self._logs.size, 1, labels) if labels > 2 else (self._logs.size, 1)
        self._terms = np.empty((self._logs.size, 1))
        self._weights = np.empty(self._logs.size)
        self._log_total = reweighting.weigh(
            self._logs, self._weights.reshape(self._logs.shape), np.empty(len(self._logs))
        )
        self._last: _Predicted | None = None

    @np.errstate(all="ignore")
    def _predicted(self, x: dict[Any, Any], key: Any) -> _Predicted | None:
        read, draws = [], np.empty(self._shape)
        for own, cloud, part in self._classes:
            inputs = own.read_one(x)
            draws[part], kept = cloud.predict(inputs)
            read.append((inputs, kept))
        draws = self.start.loss._restrict(draws[:, 0])
        mean = self._weights.dot(draws)
        return (
            (key, read, draws, mean)
            if math.isfinite(sum(mean.flat) if mean.ndim else mean)
            else None
        )

    def predict(self, x: dict[Any, Any]) -> Any:
        row = self._last = self._predicted(x, snapshot(x))
        return row and row[-1]

    @np.errstate(all="ignore")
    def learn(self, x: dict[Any, Any], y: float) -> bool:
        if len(self.taken) >= self._most or (self._streamed.discrete and y % 1):
            return False
        row, self._last = self._last, None
        if not (row and row[0] == snapshot(x)) and not (row := self._predicted(x, None)):
            return False
        _, read, draws, mean = row
        response = np.array([y], float)
        if self._loss:
            losses = np.asarray(self._loss._formula(np, draws, response), float)
        else:
            losses = np.zeros(len(draws))
        if self._energy:
            self._terms[:, 0] = -np.fmin(losses, 1.0)
        else:
            for k, (_, cloud, part) in enumerate(self._classes):
                self._terms[part] = cloud.score(read[k][1], response)
        logs = self._logs.copy()
        self._log_total, share, figures = reweighting.take_single(
            logs, self._weights, self._log_total, self._terms, self._rate, losses
        )
        if not share >= self._least or math.isnan(figures[1]):
            return False
        self.taken.append(([own[0] for own in read], y, mean, figures))
        self._logs = logs
        return True

    @np.errstate(all="ignore")
    def finished(self) -> Progress:
        start = self.start
        inputs, y, means, figures = zip(*self.taken, strict=True)
        joined = {
            own.prefix + name: np.concatenate([row[k][name] for row in inputs])
            for k, own in enumerate(self._streamed.classes)
            for name in inputs[0][k]
        }
        rows = Rows(joined, np.array(y), pd.RangeIndex(start.seen, start.seen + len(y)))
        trained, kl, common, squares = np.transpose(figures)
        state = self._filter.after(start, rows, self._logs, common)
        steps = Steps(np.array(means), trained, kl, squares)
        progress = start.after(state, steps, rows.y, self._burn_in)
        return progress.remembering(progress.memory.after(rows, self._streamed))
