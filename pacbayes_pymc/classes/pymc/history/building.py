"""What is built from a learned prior for one model, kept for as long as that prior lives."""

from functools import partial

import numpy as np
import pymc as pm

from pacbayes_pymc.classes.pymc.copying import copy_variables
from pacbayes_pymc.classes.pymc.graph.cache import graphs_of
from pacbayes_pymc.classes.pymc.history.mixture_model import JointPrior, with_mixture
from pacbayes_pymc.classes.pymc.history.summaries import Learner
from pacbayes_pymc.core.class_prior import BASE, ClassPrior
from pacbayes_pymc.core.protocols import PriorValues

# Eighty megabytes. A large hierarchy is described by fewer draws.
_MOST_VALUES = 10**7


def learner_for(model: pm.Model, prediction: str | None, prior: ClassPrior) -> Learner:
    """Return what turns the prior's summaries into normals over this model's parameters."""
    graphs = graphs_of(model, prediction).prior
    build = partial(Learner, model, graphs, prior)
    learner = prior.built(graphs, build)
    return prior.built(graphs, build, anew=True) if learner.is_outdated(model) else learner


def learned_model(model: pm.Model, prediction: str | None, prior: ClassPrior) -> pm.Model:
    """Return a new model under a learned prior."""
    if set(prior.weights) == {BASE}:  # the history gives this class no weight
        result = pm.Model(model=None)
        copy_variables(model, result)
        return result
    return with_mixture(model, JointPrior(learner_for(model, prediction, prior), prior))


def values_under(
    model: pm.Model, prediction: str | None, prior: ClassPrior, size: int, rng: np.random.Generator
) -> PriorValues:
    """Draw each learned variable's elements."""
    if set(prior.weights) == {BASE}:
        return PriorValues({}, {})
    learner = learner_for(model, prediction, prior)
    size = min(size, _MOST_VALUES // len(learner.parameters.discrete))
    counts = prior.learned_counts(size, rng)
    parts = [learner.draw(learner.of_component(name), n, rng) for name, n in counts.items()]
    return PriorValues(*map(learner.named, (np.vstack(parts), learner.base_draws(size, rng))))


def cached_learned_model(model: pm.Model, prediction: str | None, prior: ClassPrior) -> pm.Model:
    """Return the model under a learned prior, so that its graphs too are built only once."""
    learner = learner_for(model, prediction, prior)
    if learner.model is None:
        learner.model = learned_model(model, prediction, prior)
    return learner.model
