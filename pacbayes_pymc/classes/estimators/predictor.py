"""A finite set of trained estimators. Being trained on other rows, it is a legal prior."""

import math
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from pacbayes_pymc.classes.estimators.features import Features
from pacbayes_pymc.classes.estimators.isolation import held_open
from pacbayes_pymc.classes.estimators.options import EstimatorOptions
from pacbayes_pymc.classes.estimators.training import (
    Network,
    Trained,
    described,
    labels_for_training,
    networks_in,
    train,
    unseeded,
)
from pacbayes_pymc.core.class_prior import BASE, POPULATION, ClassPrior
from pacbayes_pymc.core.draws import Variables
from pacbayes_pymc.core.execution import Runner, Seed, lazy
from pacbayes_pymc.core.predictor import Predictor
from pacbayes_pymc.core.weights import choose, resample
from pacbayes_pymc.data import Rows, Table
from pacbayes_pymc.errors import PacBayesError

# The share of a label's likelihood that is spread evenly, so that none is zero.
_FLOOR = 1e-3
# The trainings' part of a class's step on the progress bar.
_PROGRESS = 0.9
# How far a draw strays from a past task's. The population must also cover tasks unlike any of them.
_TASK_SPREAD = 0.3
_POPULATION_SPREAD = 0.6


@dataclass(frozen=True, eq=False)
class TrainingSchedule:
    """One training: its hyperparameters, where they came from, and the weights to start from.

    Weights that were trained on the labels' codes have their outputs in that order, so they are
    trained on `coded` labels again.
    """

    draw: np.ndarray
    component: Any = BASE
    network: Network | None = None
    coded: bool = False


class TrainedSet(Predictor):
    """A hypothesis is a position among the `trained`, and σ."""

    parametric = False

    def __init__(self, features: Features, trained: list[Trained]) -> None:
        self.features = features
        self.trained = trained

    def outputs(self, place: int, x: Any) -> np.ndarray:
        """Return one estimator's predictions."""
        labels = self.features.outcome.labels
        return self.trained[place].outputs(x, None if labels is None else len(labels))

    def read(self, table: Table, response: bool) -> Rows:
        return self.features.read(table, response)

    def _by_training(self, places: np.ndarray, rows: Rows) -> np.ndarray:
        x = self.features.for_estimator(rows)
        try:
            return np.array([self.outputs(place, x) for place in places])
        except ValueError as error:
            raise PacBayesError(
                f"The estimator cannot predict these rows: {described(error)}"
            ) from error

    def predict(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        places, which = np.unique(theta[:, 0].astype(int), return_inverse=True)
        return self._by_training(places, rows)[which]

    def _probabilities(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        found = self.predict(theta, rows)
        found = found if found.ndim == 3 else np.stack([1 - found, found], axis=-1)
        return (1 - _FLOOR) * found + _FLOOR / found.shape[-1]

    def log_likelihood(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        if self.features.outcome.labels is not None:
            return np.log(self._probabilities(theta, rows)[:, np.arange(len(rows)), rows.y])
        noise = theta[:, 1:]
        errors = (rows.y - self.predict(theta, rows)) / noise
        return -np.square(errors) / 2 - np.log(math.sqrt(2 * math.pi) * noise)

    def simulate(self, theta: np.ndarray, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        if self.features.outcome.labels is None:
            errors = rng.standard_normal((len(theta), len(rows)))
            return self.predict(theta, rows) + theta[:, 1:] * errors
        chances = self._probabilities(theta, rows)
        return choose(chances.reshape(-1, chances.shape[-1]), rng).reshape(chances.shape[:2])

    def simulate_alike(self, theta: np.ndarray, rows: Rows, seed: Seed) -> np.ndarray:
        if self.features.outcome.labels is not None:
            return self.simulate(theta, rows, seed.rng())  # one number for each, whatever the rows
        errors = seed.rng().standard_normal((len(theta), 1))
        return self.predict(theta, rows) + theta[:, 1:] * errors

    def variables(self, theta: np.ndarray, by_row: bool) -> Variables:
        noise = {"noise": theta[:, 1]} if theta[:, 1].any() else {}
        return Variables({"training": theta[:, 0].astype(int)} | noise, {}, {})


@dataclass(eq=False)
class Trainings(TrainedSet):
    """The class's own set, trained on first use. It keeps its predictions of the `held` rows.

    Once it is known which are `working`, the `failures` say why the others gave none.
    """

    options: EstimatorOptions
    features: Features
    training: Rows
    held: Rows
    seed: Seed
    most: int | None = None
    runner: Runner = field(default_factory=Runner)
    failures: list[str] = field(default_factory=list)

    @cached_property
    def response_spread(self) -> float:
        """That of the training rows."""
        return float(self.training.y.std()) or 1.0

    @cached_property
    def schedules(self) -> list[TrainingSchedule]:
        """Drawn trainings, or every combination of a few; of more than `most` an even selection."""
        options, space, rng = self.options, self.options._space, self.seed.rng("plans")
        if (prior := options._prior) is not None:
            components = list(prior.weights)
            picked = resample(np.array(list(prior.weights.values())), options.trainings, rng)
            found = [self.schedule_from(prior, components[place], None, rng) for place in picked]
        else:
            random = networks_in(options.estimator) or unseeded(options.estimator)
            grid = space.grid(options.trainings) if space.names or not random else None
            draws = space.draw(options.trainings, rng) if grid is None else grid
            found = [TrainingSchedule(draw) for draw in draws]
        return found[:: math.ceil(len(found) / self.most)] if self.most else found

    def schedule_from(
        self, prior: ClassPrior, component: Any, without: Any, rng: np.random.Generator
    ) -> TrainingSchedule:
        """Draw a training from one component; the population is made `without` that task."""
        space = self.options._space
        if component == BASE:
            return TrainingSchedule(space.draw(1, rng)[0])
        tasks = prior.tasks_of(component, without)
        summary = prior.summaries[tasks[rng.integers(len(tasks))]]
        draw = summary["draws"][rng.choice(len(summary["weights"]), p=summary["weights"])]
        network = summary["network"]
        if network is not None:  # choices may set the architecture
            draw = np.where(space.listed, summary["draws"][summary["weights"].argmax()], draw)
        spread = _POPULATION_SPREAD if component == POPULATION else _TASK_SPREAD
        coded = network is not None and summary["coded"]
        return TrainingSchedule(space.near(draw, spread, rng), component, network, coded)

    @lazy
    def trained(self) -> list[Trained]:
        return self.train(self.schedules, self.training, self.seed.rng("trainings"))

    def train(
        self, schedules: list[TrainingSchedule], rows: Rows, rng: np.random.Generator
    ) -> list[Trained]:
        """Run some trainings on some rows."""
        features, quirks = self.features, self.features.quirks
        x = features.for_estimator(rows)
        self.runner.report(f"training {len(schedules)} estimators")
        given = None if quirks.trains_on_codes else labels_for_training(features.outcome.labels)
        job = partial(train, self.options.estimator, x, rows.y, not quirks.response_as_column)
        jobs = []
        for own in schedules:
            settings, seed = self.options._space.settings(own.draw), int(rng.integers(2**31))
            jobs.append(partial(job, settings, own.network, seed, None if own.coded else given))
        with held_open():
            return self.runner.map(jobs, advance=_PROGRESS / len(schedules))

    @cached_property
    def working(self) -> dict[int, np.ndarray]:
        """The predictions of the held rows, by the position of each estimator that gave some."""
        x = self.features.for_estimator(self.held)
        working = {}
        failures = []
        for place, trained in enumerate(self.trained):
            try:
                if trained.failure or not np.isfinite(outputs := self.outputs(place, x)).all():
                    failures.append(trained.failure or "its predictions are not finite")
                else:
                    working[place] = outputs
            except Exception as error:
                failures.append(described(error))
        if not working:
            raise PacBayesError(
                f"All {len(failures)} trainings failed. The first: {failures[0].rstrip('.')}."
                + self.features.advice(len(self.training) + len(self.held))
            )
        self.failures = failures
        return working

    def read(self, table: Table, response: bool) -> Rows:
        rows = super().read(table, response)
        if unseen := self.features.unseen(rows):  # whether it takes them is up to the estimator
            first = next(iter(self.working))
            try:
                self.outputs(first, self.features.for_estimator(rows))
            except Exception as error:
                raise PacBayesError(
                    f"{unseen} The estimator refuses them ({described(error)}). Recode or remove "
                    "those rows."
                ) from None
        return rows

    def _by_training(self, places: np.ndarray, rows: Rows) -> np.ndarray:
        whole, part = rows.origin or (rows, slice(None))
        if whole is not self.held:
            return super()._by_training(places, rows)
        return np.array([self.working[place][part] for place in places])

    def variables(self, theta: np.ndarray, by_row: bool) -> Variables:
        draws = np.array([schedule.draw for schedule in self.schedules])[theta[:, 0].astype(int)]
        values = self.options._space.for_trace(draws) | super().variables(theta, by_row).values
        return Variables(values, {}, {})
