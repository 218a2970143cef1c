"""A learned prior for PyMC's own samplers, in coordinates that start them in the bulk."""

from dataclasses import replace

import numpy as np
import pymc as pm

from pacbayes_pymc.classes.pymc.binding import Binding
from pacbayes_pymc.classes.pymc.engine import PymcEngine
from pacbayes_pymc.classes.pymc.graph.copying import copy_variables
from pacbayes_pymc.classes.pymc.history.conditionals import with_conditionals
from pacbayes_pymc.classes.pymc.history.learner import learner_for
from pacbayes_pymc.classes.pymc.history.mixture_model import MIXTURE, with_mixture
from pacbayes_pymc.core.class_prior import ClassPrior
from pacbayes_pymc.core.draws import Sampling, Tempering
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.weights import resample
from pacbayes_pymc.engines.densities.normals import Normals

# One short run finds the modes and their weights well enough.
_SAMPLING = Sampling(1000, 1, Seed(0))
# Keeps a column that never moved invertible.
_LEAST_SPREAD = 1e-6


def applied_model(model: pm.Model, prior: ClassPrior) -> tuple[pm.Model, int]:
    """Return the model under a learned prior, and how many far-apart modes its posterior has.

    A mixture leaves local modes of no weight, which would trap a chain that started in them.
    """
    if not prior.learned_weights:
        copy = pm.Model(model=None)
        copy_variables(model, copy)
        return copy, 1
    learner = learner_for(model, None, prior)
    binding = Binding(with_mixture(model, learner))
    engine = PymcEngine(binding, _SAMPLING)
    draws = engine.preview(binding.tempered or Tempering(1.0)).draws
    theta = draws.theta[resample(draws.weights, len(draws.theta), _SAMPLING.seed.rng())]
    vectors = binding.parameters.constrain(theta)[MIXTURE]
    posterior = Normals.of_draws(vectors, np.full(vectors.shape[1], _LEAST_SPREAD))
    modes = posterior.separated_modes()
    bulk = replace(posterior, weights=np.eye(len(posterior.weights))[posterior.weights.argmax()])
    mean, covariance = (bulk if modes > 1 else posterior).moments
    return with_conditionals(model, learner, mean, np.linalg.cholesky(covariance)), modes
