"""A finite set of trained estimators. Being trained on other rows, it is a legal prior."""

import math
from functools import cached_property, partial
from typing import Any

import numpy as np

from pacbayes_pymc.classes.estimators.features import Features
from pacbayes_pymc.classes.estimators.isolation import held_open
from pacbayes_pymc.classes.estimators.options import EstimatorOptions
from pacbayes_pymc.classes.estimators.schedule import TrainingSchedule, all_schedules
from pacbayes_pymc.classes.estimators.training import (
    Trained,
    described,
    labels_for_training,
    train,
)
from pacbayes_pymc.core.draws import Variables
from pacbayes_pymc.core.execution import Runner, Seed, lazy
from pacbayes_pymc.core.predictor import Predictor
from pacbayes_pymc.core.weights import choose
from pacbayes_pymc.data import Rows, Table
from pacbayes_pymc.errors import PacBayesError

# The share of a label's likelihood that is spread evenly, so that none is zero.
_FLOOR = 1e-3
# The trainings' part of a class's step on the progress bar.
_PROGRESS = 0.9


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
        errors = seed.rng().standard_normal((len(theta), 1))
        return self.predict(theta, rows) + theta[:, 1:] * errors

    def variables(self, theta: np.ndarray, by_row: bool) -> Variables:
        noise = {"noise": theta[:, 1]} if theta[:, 1].any() else {}
        return Variables({"training": theta[:, 0].astype(int)} | noise, {}, {})


class Trainings(TrainedSet):
    """The class's own set, trained on first use. It keeps its predictions of the `held` rows."""

    def __init__(
        self,
        options: EstimatorOptions,
        features: Features,
        training: Rows,
        held: Rows,
        seed: Seed,
        most: int | None = None,
    ) -> None:
        self._most = most
        self.options = options
        self.features = features
        self.training = training
        self.held = held
        self._seed = seed
        self.runner = Runner()
        self.response_spread = float(training.y.std()) or 1.0

    @cached_property
    def schedules(self) -> list[TrainingSchedule]:
        """What each training is; if there may be `most`, an even selection."""
        schedules = all_schedules(self.options, self._seed.rng("plans"))
        return schedules[:: math.ceil(len(schedules) / self._most)] if self._most else schedules

    @lazy
    def trained(self) -> list[Trained]:
        return self.train(self.schedules, self.training, self._seed.rng("trainings"))

    def train(
        self, schedules: list[TrainingSchedule], rows: Rows, rng: np.random.Generator
    ) -> list[Trained]:
        """Run some trainings on some rows."""
        options = self.options
        x = self.features.for_estimator(rows)
        self.runner.report(f"training {len(schedules)} estimators")
        labels = self.features.outcome.labels
        quirks = self.features.quirks
        given = None if quirks.trains_on_codes else labels_for_training(labels)
        jobs = [
            partial(
                train,
                options.estimator,
                options._space.settings(schedule.draw),
                schedule.network,
                x,
                rows.y,
                int(rng.integers(2**31)),
                None if schedule.coded else given,
                not quirks.response_as_column,
            )
            for schedule in schedules
        ]
        with held_open():
            return self.runner.map(jobs, advance=_PROGRESS / len(schedules))

    @cached_property
    def _tried(self) -> tuple[dict[int, np.ndarray], list[str]]:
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
        return working, failures

    @property
    def working(self) -> dict[int, np.ndarray]:
        """The predictions of the held rows, by the position of each estimator that gave some."""
        return self._tried[0]

    @property
    def failures(self) -> list[str]:
        """Why the others gave none."""
        return self._tried[1]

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
