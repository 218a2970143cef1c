"""A formula as a past task, and as the heir of past tasks."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pacbayes_pymc.classes.subsets.history.coefficients import LearnedCoefficients
from pacbayes_pymc.classes.subsets.history.summaries import chances_of, summary_for, summary_of
from pacbayes_pymc.classes.subsets.predictor import LinearPredictor
from pacbayes_pymc.classes.subsets.priors.model_prior import ModelPrior
from pacbayes_pymc.classes.subsets.priors.reference import OwnPriors
from pacbayes_pymc.core.class_prior import ClassPrior, TaskSummary
from pacbayes_pymc.core.draws import Posterior
from pacbayes_pymc.core.protocols import History, Recalled
from pacbayes_pymc.core.weights import normalise
from pacbayes_pymc.errors import PacBayesError


@dataclass(frozen=True, eq=False)
class SubsetsHistory(History):
    """A task's summary is each term's chance, and each coefficient's mean and variance."""

    predictor: LinearPredictor
    priors: OwnPriors

    def summarise(self, posterior: Posterior) -> TaskSummary:
        assert posterior.terms is not None
        inclusion = posterior.terms.inclusion()["probability"].to_numpy()
        return summary_of(self.priors, posterior.draws.theta, inclusion)

    def recall(
        self, prior: ClassPrior, component: Any, without: Any, size: int, rng: np.random.Generator
    ) -> Recalled:
        if not prior.has_sizes:
            raise PacBayesError("This prior carries only subsets. See prior.summary().")
        options, design = self.priors.options, self.priors.design
        summary = summary_for(prior, component, without)
        chances = chances_of(summary, options, design)
        included = (rng.random((size, len(chances))) < chances) | design.forced
        if options.candidates is not None:
            own = ModelPrior(options, design, design.free, chances)
            included[:, design.free] = rng.choice(own.listed, size, p=normalise(own.log_listed))
        else:
            included &= 1.0 * ~included @ design.needs.T == 0
        coefficients = LearnedCoefficients.of(summary, design)
        return Recalled(self.predictor, coefficients.draw(included[:, design.owners], rng))

    def learned_columns(self, prior: ClassPrior) -> np.ndarray:
        design = self.priors.design
        return np.arange(1 + len(design.order) + bool(design.family.noise_name))
