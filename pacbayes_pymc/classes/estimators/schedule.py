"""Which trainings to run."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pacbayes_pymc.classes.estimators.hyperparameters import Hyperparameters
from pacbayes_pymc.classes.estimators.options import EstimatorOptions
from pacbayes_pymc.classes.estimators.training import Network, networks_in
from pacbayes_pymc.core.class_prior import BASE, POPULATION, ClassPrior
from pacbayes_pymc.core.weights import resample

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


def schedule_from(
    space: Hyperparameters,
    prior: ClassPrior,
    component: Any,
    without: Any,
    rng: np.random.Generator,
) -> TrainingSchedule:
    """Draw a training from one component; the population is made `without` that task."""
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


def all_schedules(options: EstimatorOptions, rng: np.random.Generator) -> list[TrainingSchedule]:
    """Draw the class's trainings, or list every combination if there are few enough."""
    space = options._space
    if (prior := options._prior) is not None:
        components = list(prior.weights)
        picked = resample(np.array(list(prior.weights.values())), options.trainings, rng)
        return [schedule_from(space, prior, components[place], None, rng) for place in picked]
    random = bool(networks_in(options.estimator)) or any(
        name.endswith("random_state") and value is None
        for name, value in options.estimator.get_params().items()
    )
    draws = space.grid(options.trainings) if space.names or not random else None
    if draws is None:
        draws = space.draw(options.trainings, rng)
    return [TrainingSchedule(draw) for draw in draws]
