"""A formula as a past task, and as the heir of past tasks."""

from typing import Any

import numpy as np

from pacbayes_pymc.classes.subsets.engine import SubsetsEngine
from pacbayes_pymc.classes.subsets.history.coefficients import LearnedCoefficients
from pacbayes_pymc.classes.subsets.history.summaries import chances_of, summary_for, summary_of
from pacbayes_pymc.classes.subsets.predictor import LinearPredictor
from pacbayes_pymc.classes.subsets.priors.model_prior import ModelPrior
from pacbayes_pymc.classes.subsets.priors.reference import OwnPriors
from pacbayes_pymc.core.class_prior import ClassPrior, TaskSummary
from pacbayes_pymc.core.draws import Posterior, Sampling
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.protocols import History, Recalled
from pacbayes_pymc.core.weights import normalise
from pacbayes_pymc.errors import PacBayesError


class SubsetsHistory(History):
    """A task's summary is each term's chance, and each coefficient's mean and variance."""

    def __init__(self, predictor: LinearPredictor, priors: OwnPriors, seed: Seed) -> None:
        self._predictor = predictor
        self._options = priors.options
        self._design = priors.design
        self._priors = priors
        self._seed = seed
        self._listed = priors.model_prior.listed

    def summarise(self, posterior: Posterior) -> TaskSummary:
        assert posterior.terms is not None
        inclusion = posterior.terms.inclusion()["probability"].to_numpy()
        solver = SubsetsEngine(self._priors, Sampling(1, 1, self._seed)).solver
        return summary_of(solver, self._design, posterior.draws.theta, inclusion)

    def recall(
        self, prior: ClassPrior, component: Any, without: Any, size: int, rng: np.random.Generator
    ) -> Recalled:
        if not prior.has_sizes:
            raise PacBayesError("This prior carries only subsets. See prior.summary().")
        design = self._design
        summary = summary_for(prior, component, without)
        chances = chances_of(summary, self._options, design)
        included = (rng.random((size, len(chances))) < chances) | design.forced
        if len(self._listed):
            model_prior = ModelPrior.of(self._options, design, design.free, chances)
            picked = rng.choice(len(self._listed), size, p=normalise(model_prior.log_listed))
            included[:, design.free] = self._listed[picked]
        else:
            included &= 1.0 * ~included @ design.needs.T == 0
        coefficients = LearnedCoefficients.of(summary, design)
        return Recalled(self._predictor, coefficients.draw(included[:, design.owners], rng))

    def learned_columns(self, prior: ClassPrior) -> np.ndarray:
        return np.arange(1 + len(self._design.order) + bool(self._design.family.noise_name))
