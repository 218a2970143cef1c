"""What is built from a learned prior for one model, kept for as long as that prior lives."""

from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np
import pymc as pm

from pacbayes_pymc.classes.pymc.copying import copy_variables
from pacbayes_pymc.classes.pymc.graph.cache import graphs_of
from pacbayes_pymc.classes.pymc.graph.graphs import PriorGraphs
from pacbayes_pymc.classes.pymc.graph.observations import value_of
from pacbayes_pymc.classes.pymc.history.mixture_model import JointPrior, with_mixture
from pacbayes_pymc.classes.pymc.history.summaries import Learner
from pacbayes_pymc.core.class_prior import BASE, ClassPrior
from pacbayes_pymc.core.protocols import PriorValues

# Eighty megabytes. A large hierarchy is described by fewer draws.
_MOST_VALUES = 10**7


@dataclass(eq=False)
class _Built:
    """`held` is what the model's shared values and labels were when `model` was made."""

    learner: Learner
    model: pm.Model | None = None
    held: list[np.ndarray] | None = None


_BUILT: WeakKeyDictionary[ClassPrior, dict[PriorGraphs, _Built]] = WeakKeyDictionary()


def _built(model: pm.Model, graphs: PriorGraphs, prior: ClassPrior, anew: bool = False) -> _Built:
    by_model = _BUILT.setdefault(prior, {})
    if anew or graphs not in by_model:
        # The learner gets a copy, or it would keep its own key alive.
        by_model[graphs] = _Built(Learner(model, graphs, replace(prior)))
    return by_model[graphs]


def learner_for(model: pm.Model, prediction: str | None, prior: ClassPrior) -> Learner:
    """Return what turns the prior's summaries into normals over this model's parameters."""
    return _built(model, graphs_of(model, prediction).prior, prior).learner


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
    graphs = graphs_of(model, prediction).prior
    # The copy holds its own pm.Data, so it is good only while those without rows stay the same.
    held = [value_of(x) for x in graphs.structure.shared]
    held += [np.array(labels, dtype=object) for labels in model.coords.values()]
    built = _BUILT.get(prior, {}).get(graphs)
    if built is None or built.held is None or not all(map(np.array_equal, held, built.held)):
        built = _built(model, graphs, prior, anew=True)
        built.model = learned_model(model, prediction, prior)
        built.held = held
    return built.model
