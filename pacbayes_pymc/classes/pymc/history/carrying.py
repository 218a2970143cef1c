"""A PyMC class as a past task, and as the heir of past tasks."""

from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.classes.pymc.binding import Binding
from pacbayes_pymc.classes.pymc.history.learner import Learner, learner_for
from pacbayes_pymc.classes.pymc.history.mixture_model import SHARES
from pacbayes_pymc.classes.pymc.history.summaries import REFERENCES, summary_of
from pacbayes_pymc.classes.pymc.predictor import PymcPredictor
from pacbayes_pymc.core.class_prior import BASE, ClassPrior, TaskSummary, component_table
from pacbayes_pymc.core.draws import Posterior
from pacbayes_pymc.core.protocols import History, Recalled
from pacbayes_pymc.data import blocks
from pacbayes_pymc.engines.problem import MOST_DENSE

# Half of a task's rows leave twice the variance of all, around a mean that varies by once that.
_POWER_OF_HALF = 0.3


def _component_shares(binding: Binding, theta: np.ndarray) -> np.ndarray:
    """Return draws × components of probabilities, the base component last."""
    (shares,) = (x for x in binding.structure.deterministics if x.name == SHARES)
    function = binding.parameters.expression(shares)
    assert function is not None
    return function(binding.parameters.split(theta), binding.parameters.feed)[0]


def components(binding: Binding, prior: ClassPrior, theta: np.ndarray) -> pd.DataFrame:
    """Return each component's weight in the prior, and among these draws."""
    names = sorted(prior.weights, key=lambda name: name == BASE)
    shares = _component_shares(binding, theta).mean(axis=0)
    return component_table(prior, dict(zip(names, shares, strict=True)))


class PymcHistory(History):
    """A task's summary is some draws of each variable."""

    def __init__(self, predictor: PymcPredictor, learned: bool) -> None:
        self._predictor = predictor
        self._binding = predictor.binding
        self._learned = learned

    def summarise(self, posterior: Posterior) -> TaskSummary:
        return self._summary(posterior.draws.theta)

    def check_size(self, var_names: list[str] | None) -> None:
        count = len(self._binding.parameters.discrete)
        if count > MOST_DENSE:
            self._learner(ClassPrior({}, {0: self._summary(np.zeros((1, count)))}, var_names))

    def _summary(self, theta: np.ndarray) -> TaskSummary:
        binding = self._binding
        if self._learned:  # the model's own variables have become Deterministics
            values = self._predictor.variables(theta, by_row=False).values
        else:
            values = binding.parameters.constrain(theta)
        summary = summary_of(binding.for_history(values), binding.structure.dims, binding.coords)
        return summary | {REFERENCES: dict(binding.references)}

    def recall(
        self, prior: ClassPrior, component: Any, without: Any, size: int, rng: np.random.Generator
    ) -> Recalled:
        learner = self._learner(prior)
        theta = learner.draw(learner.of_component(component, without), size, rng)
        return Recalled(self._predictor, theta)

    def recall_near(
        self, prior: ClassPrior, component: Any, task: Any, size: int, rng: np.random.Generator
    ) -> Recalled:
        learner = self._learner(prior)
        normals = learner.of_component(component, task)
        source = normals.updated(learner.of_task(task), _POWER_OF_HALF)
        theta = learner.draw(source, size, rng)
        own = theta[:, learner.columns]
        log_ratios = normals.density.log_density(own) - source.density.log_density(own)
        return Recalled(self._predictor, theta, log_ratios)

    def learned_columns(self, prior: ClassPrior) -> np.ndarray:
        return self._learner(prior).columns

    def learned_slopes(self, prior: ClassPrior, points: np.ndarray) -> np.ndarray:
        density = self._learner(prior).mixture().density
        rows = blocks(len(points), density.means.size)
        return np.vstack([density.gradient(points[own]) for own in rows])

    def _learner(self, prior: ClassPrior) -> Learner:
        return learner_for(self._binding.pymc_model, self._binding.prediction, prior)

    def learned_draws(self, prior: ClassPrior, size: int, rng: np.random.Generator) -> np.ndarray:
        theta = self._binding.parameters.draw(size, rng)
        if BASE not in prior.weights:
            return theta
        return theta[rng.random(size) >= _component_shares(self._binding, theta)[:, -1]]
