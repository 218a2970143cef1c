"""A PyMC model whose rows follow each other in time."""

import numpy as np

from pacbayes_pymc.classes.pymc.binding import Binding
from pacbayes_pymc.classes.pymc.engine import PymcEngine
from pacbayes_pymc.classes.pymc.guards.provenance import PymcProvenance
from pacbayes_pymc.classes.pymc.predictor import PymcPredictor
from pacbayes_pymc.core.draws import Sampling, Tempering
from pacbayes_pymc.core.provenance import Cause
from pacbayes_pymc.core.series import Earlier, Series


class PymcSeries(Series):
    """Keeps the model and its parameters, and leaves the later rows out of the likelihood."""

    def __init__(self, binding: Binding, provenance: PymcProvenance, steps: np.ndarray) -> None:
        self._binding = binding
        self._steps = steps
        self.predictor = PymcPredictor(binding)
        found = provenance.obstacle
        if found is not None and found.cause is not Cause.COPIED_RESPONSE:
            self.obstacle = found.text

    def before(
        self, known: np.ndarray, tempering: Tempering, sampling: Sampling, latest: Earlier | None
    ) -> Earlier:
        rows = self._binding.rows
        engine = PymcEngine(self._binding, sampling, pilot=rows.take(known))
        if latest is not None:
            engine.annealer.start_from(latest.posterior.draws.theta, tempering)
        return Earlier(self.predictor, engine.preview(tempering), rows, known)
