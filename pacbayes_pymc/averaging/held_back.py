"""A class that learns from all rows, beside one that is weighed on held-back rows only."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pacbayes_pymc.core.draws import KnownPosterior, Posterior, Sampling, Tempering
from pacbayes_pymc.core.protocols import ClassWithData, Engine
from pacbayes_pymc.data.split import Split


def on_held_back_rows(own: ClassWithData, split: Split) -> ClassWithData:
    """Return the class with the split's weighed rows as its own."""
    if len(own.rows) == np.count_nonzero(split.weighed):
        return own

    def engine(sampling: Sampling) -> Engine:
        return _GivenTraining(own.engine(sampling), split.weighed)

    rows = own.rows.take(split.weighed)
    return replace(own, rows=rows, engine=engine, parameters=None, terms=None)


class _GivenTraining(Engine):
    """Its Z is that of the held-back rows given the training rows: Z(all) / Z(training)."""

    def __init__(self, engine: Engine, weighed: np.ndarray) -> None:
        self._engine = engine
        self._weighed = weighed

    def preview(self, tempering: Tempering) -> Posterior:
        return self._given_training(self._engine.preview, tempering)

    def sample(self, tempering: Tempering) -> Posterior:
        return self._given_training(self._engine.sample, tempering)

    def _with_weights(self, tempering: Tempering, held_back: np.ndarray | float) -> Tempering:
        weights = np.ones(len(self._weighed))
        weights[self._weighed] = held_back
        return replace(tempering, weights=weights)

    def _given_training(
        self, solve: Callable[[Tempering], Posterior], tempering: Tempering
    ) -> Posterior:
        whole = tempering
        if tempering.weights is not None:
            whole = self._with_weights(tempering, tempering.weights)
        after = solve(whole)  # first, so that the other run cannot guide the certified draws
        before = solve(self._with_weights(tempering, 0.0))
        return KnownPosterior(
            after.log_normalizer - before.log_normalizer,
            after.draws,
            float(np.hypot(after.error, before.error)),
            after.warnings,
            after.centre,
            after.notes,
            after.terms,
            after.components,
        )
