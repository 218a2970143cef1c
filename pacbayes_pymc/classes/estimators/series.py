"""An estimator whose rows follow each other in time."""

from dataclasses import replace

import numpy as np

from pacbayes_pymc.classes.estimators.engine import EstimatorEngine
from pacbayes_pymc.classes.estimators.predictor import Trainings
from pacbayes_pymc.core.draws import Sampling, Tempering
from pacbayes_pymc.core.execution import lazy
from pacbayes_pymc.core.provenance import Provenance
from pacbayes_pymc.core.series import Earlier, Series, too_early
from pacbayes_pymc.data import Rows


class EstimatorSeries(Series):
    """Trains on the first of the earlier rows, and weighs the trainings on the last."""

    predictor: Trainings

    def __init__(
        self, trainings: Trainings, rows: Rows, provenance: Provenance, steps: np.ndarray
    ) -> None:
        self.predictor = trainings
        self._rows = rows
        self._provenance = provenance
        self._in_time = np.argsort(steps, kind="stable")

    @lazy
    def obstacle(self) -> str | None:
        found = self._provenance.obstacle
        return found.text if found else None

    def before(
        self, known: np.ndarray, tempering: Tempering, sampling: Sampling, latest: Earlier | None
    ) -> Earlier:
        whole, rows = self.predictor, self._rows
        earlier = self._in_time[known[self._in_time]]
        cut = len(earlier) - max(1, round(whole.options.holdout * len(earlier)))
        training = replace(rows.take(earlier[:cut]), origin=None)
        # It keeps its predictions of the rows that it holds, so it is given all.
        trainings = Trainings(whole.options, whole.features, training, rows, whole.seed)
        weights = 1.0 * np.isin(np.arange(len(rows)), earlier[cut:])
        engine = EstimatorEngine(trainings, sampling)
        with too_early():
            posterior = engine.preview(replace(tempering, weights=weights))
        return Earlier(trainings, posterior, rows, known)
