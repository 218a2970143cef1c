"""An estimator with its rows, and what certificates and later tasks need to know of it."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from pacbayes_pymc.classes.estimators.engine import EstimatorEngine
from pacbayes_pymc.classes.estimators.features import Features
from pacbayes_pymc.classes.estimators.options import KIND, EstimatorOptions
from pacbayes_pymc.classes.estimators.predictor import TrainedSet, Trainings
from pacbayes_pymc.classes.estimators.series import EstimatorSeries
from pacbayes_pymc.classes.estimators.torch_networks import is_torch, predicts_labels
from pacbayes_pymc.classes.estimators.training import comes_fitted, last_step, network_of
from pacbayes_pymc.classes.noise import NoisyDraws, WithNoise
from pacbayes_pymc.core.class_prior import BASE, ClassPrior, TaskSummary
from pacbayes_pymc.core.draws import Posterior, Sampling
from pacbayes_pymc.core.execution import Seed, lazy
from pacbayes_pymc.core.protocols import (
    ClassData,
    ClassWithData,
    History,
    PilotClass,
    Recalled,
    References,
)
from pacbayes_pymc.core.provenance import LEARNED_FROM_THEM, Cause, Obstacle, Provenance
from pacbayes_pymc.core.reference import OwnPrior, PilotFits, Reference
from pacbayes_pymc.data import Fingerprint, Rows, Table
from pacbayes_pymc.data.overlap.repeats import count_shared
from pacbayes_pymc.data.split import ReservedRows, Split
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.losses import Loss

# Enough rows to show a prediction that depends on its batch.
_PROBED_ROWS = 20
# Shares of the predictions' range and size, which allow for estimators in single precision.
_RANGE_SLACK = 1e-4
_SIZE_SLACK = 1e-6
# To size a loss, so many estimators are trained again on this part of the training share, and tried
# on the rest, which needs a few records.
_TRIALS = 8
_TRIAL_SHARE = 0.7
_FEWEST_TRIED = 5
# Every component is tried on every task, so a trial is a few trainings; a network's is one, short.
_RECALLED = 3
_NETWORK_ROWS = 500
# Labels have no σ to draw, but enough copies keep their effective number from asking for a refit.
_LABEL_DRAWS = 48
# ln(σ / the responses' spread), from a nearly exact fit to a useless one.
_LOG_NOISE_RANGE = (-7, 1)


def _parted(rows: Rows, held: np.ndarray) -> tuple[Rows, Rows]:
    """Return the rows to train on and those that are held back, each as a table of its own."""
    return replace(rows.take(~held), origin=None), replace(rows.take(held), origin=None)


class EstimatorData(ClassData):
    """Every column but the target is a predictor."""

    def __init__(self, options: EstimatorOptions, table: Table) -> None:
        self._options = options
        estimator = options.estimator
        labelled = hasattr(estimator, "predict_proba") or (
            hasattr(estimator, "__sklearn_tags__") and is_classifier(estimator)
        )
        if is_torch(last_step(estimator)):
            labelled = predicts_labels(last_step(estimator))
        self._features = Features(table, options.target, labelled)
        self.outcome = self._features.outcome
        self.rows = self._features.read(table, response=True)
        self.outcome.check_varies(self.rows.y)

    @lazy
    def source(self) -> Mapping[Any, Any]:
        return self._features.source(self.rows)

    def fingerprint(self, rows: Rows) -> Fingerprint:
        return self._features.fingerprint(rows)

    def reserve(self, records: int) -> ReservedRows:
        share = self._options.holdout
        held = round(share * records)
        if min(held, records - held) < 2:
            raise PacBayesError(
                f"holdout={share} leaves {records - held} rows to train on and {held} to weigh "
                "on. Each needs two."
            )
        return ReservedRows(training=records - held)

    def bind(self, split: Split, seed: Seed) -> ClassWithData:
        training, held = _parted(self.rows, split.weighed)
        trainings = Trainings(self._options, self._features, training, held, seed)
        provenance = EstimatorProvenance(self, trainings, split)
        return ClassWithData(
            self,
            held,
            trainings,
            partial(EstimatorEngine, trainings),
            provenance,
            EstimatorReferences(trainings, split),
            EstimatorHistory(trainings),
            partial(EstimatorSeries, trainings, self.rows, provenance),
            prior=self._options._prior,
        )


class EstimatorProvenance(Provenance):
    """Probes the trained estimators."""

    def __init__(self, data: EstimatorData, trainings: Trainings, split: Split) -> None:
        self._data = data
        self._vouched = split.vouched
        self._trainings = trainings
        features = trainings.features
        self.assumptions = (
            "the estimator and its hyperparameters' distributions were chosen without these rows "
            f"({len(trainings.training)} others trained it)",
        )
        if features.levels or features.outcome.labels is not None:
            self.assumptions += ("every label and level occurs in the data",)

    @cached_property
    def _entangled(self) -> Obstacle | None:
        trainings = self._trainings
        for picked in (np.arange(0, len(trainings.held), 2)[:_PROBED_ROWS], np.array([1])):
            x = trainings.features.for_estimator(trainings.held.take(picked))
            for place, whole in trainings.working.items():
                slack = _RANGE_SLACK * np.ptp(whole) + _SIZE_SLACK * np.abs(whole).max()
                if not np.allclose(trainings.outputs(place, x), whole[picked], 0, slack):
                    reason = "its prediction for a row is random, or depends on other rows"
                    return Obstacle(Cause.ENTANGLED, reason)
        return None

    @lazy
    def obstacle(self) -> Obstacle | None:
        trainings = self._trainings
        options = trainings.options
        if self._entangled:
            return self._entangled
        settings = [options._space.settings(schedule.draw) for schedule in trainings.schedules]
        if comes_fitted([options.estimator, settings]):
            return Obstacle(
                Cause.UNTRACED_ROWS,
                "a part of it was fitted before, or may have been, on unknown rows (fit.certify "
                "takes fresh ones; give skorch a module's class, and no module that is built)",
            )
        prior = None if self._vouched else options._prior
        if prior and count_shared(trainings.features.fingerprint(trainings.held), prior.seen):
            return LEARNED_FROM_THEM
        return None

    def factors(self) -> Mapping[Any, np.ndarray]:
        return {name: self._data.source[name] for name in self._trainings.features.levels}

    def holdout_obstacle(self, rows: Rows) -> Obstacle | None:
        return self._entangled


class EstimatorReferences(References):
    """The trained set has seen only the training share, and so is a reference already.

    The pilot serves only to find the size of an automatic loss.
    """

    draws = NoisyDraws

    def __init__(self, trainings: Trainings, split: Split) -> None:
        self._trainings = trainings
        self._split = split

    def own_prior(self, loss: Loss, thrifty: bool) -> Reference:
        if loss._reads_density and self._trainings.features.outcome.labels is None:
            # An estimator may explain nothing of the responses' spread, or nearly all.
            return WithNoise(OwnPrior(), np.log(self._trainings.response_spread / 2), 1.0)
        return OwnPrior()

    def pilot(self, records: int, sampling: Sampling) -> PilotClass:
        whole = self._trainings
        split = self._split
        trained = round(_TRIAL_SHARE * split.reserved.training)
        if split.reserved.training - trained < _FEWEST_TRIED:
            raise PacBayesError("The training share is too small to hold some of it back.")
        tried = ~split.first(trained)[~split.weighed]
        training, held = _parted(whole.training, tried)
        trials = Trainings(whole.options, whole.features, training, held, sampling.seed, _TRIALS)
        return _EstimatorPilot(trials, sampling)


class _EstimatorPilot(PilotClass):
    def __init__(self, trainings: Trainings, sampling: Sampling) -> None:
        self.rows = trainings.held
        self.predictor = trainings
        self.engine = EstimatorEngine(trainings, sampling)

    def reference(self, fits: PilotFits, loss: Loss) -> Reference | None:
        return None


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
            trainings.schedule_from(prior, component, without, rng) for _ in range(_RECALLED)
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
