"""An estimator as a past task, and as the heir of past tasks."""

from typing import Any

import numpy as np

from pacbayes_pymc.classes.estimators.options import KIND
from pacbayes_pymc.classes.estimators.predictor import TrainedSet, Trainings
from pacbayes_pymc.classes.estimators.training import network_of
from pacbayes_pymc.core.class_prior import BASE, ClassPrior, TaskSummary
from pacbayes_pymc.core.draws import Posterior
from pacbayes_pymc.core.protocols import History, Recalled

# Every component is tried on every task, so a trial is a few trainings; a network's is one, short.
_TRIALS = 3
_NETWORK_ROWS = 500
# Labels have no σ to draw, but enough copies keep their effective number from asking for a refit.
_LABEL_DRAWS = 48
# ln(σ / the responses' spread), from a nearly exact fit to a useless one.
_LOG_NOISE_RANGE = (-7, 1)


class EstimatorHistory(History):
    """A task's summary is its weighted hyperparameters, and any weights of its best network."""

    recalls_cheaply = False

    def __init__(self, trainings: Trainings) -> None:
        self._trainings = trainings

    def summarise(self, posterior: Posterior) -> TaskSummary:
        schedules = self._trainings.schedules
        draws = posterior.draws
        weights = np.bincount(draws.theta[:, 0].astype(int), draws.weights, len(schedules))
        best = self._trainings.trained[weights.argmax()]
        return {
            "kind": KIND,
            "space": self._trainings.options._space.description,
            "draws": np.array([schedule.draw for schedule in schedules]),
            "weights": weights / weights.sum(),
            "network": network_of(best.estimator),
            "coded": best.labels is None,
        }

    def learned_draws(self, prior: ClassPrior, size: int, rng: np.random.Generator) -> np.ndarray:
        schedules = self._trainings.schedules
        places = [place for place, schedule in enumerate(schedules) if schedule.component != BASE]
        return np.column_stack([places, np.ones(len(places))])

    def recall(
        self, prior: ClassPrior, component: Any, without: Any, size: int, rng: np.random.Generator
    ) -> Recalled:
        """Train a few of a component's draws on this task."""
        trainings = self._trainings
        schedules = [
            trainings.schedule_from(prior, component, without, rng) for _ in range(_TRIALS)
        ]
        rows = trainings.training
        if schedules[0].network is not None:
            schedules = schedules[:1]
            rows = rows.take(rng.permutation(len(rows))[:_NETWORK_ROWS])
        trained = [own for own in trainings.train(schedules, rows, rng) if not own.failure]
        predictor = TrainedSet(trainings.features, trained)
        if not trained:
            return Recalled(predictor, np.zeros((0, 2)))
        size = _LABEL_DRAWS if trainings.features.outcome.labels else size
        noise = trainings.response_spread * np.exp(rng.uniform(*_LOG_NOISE_RANGE, size))
        return Recalled(predictor, np.column_stack([np.arange(size) % len(trained), noise]))
