"""Several models as one, with a Categorical variable that picks the class."""

from collections.abc import Mapping

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor.variable import TensorVariable

from pacbayes_pymc.classes.pymc.graph.copying import copy_variables
from pacbayes_pymc.classes.pymc.graph.prior_graphs import PriorGraphs
from pacbayes_pymc.classes.pymc.interpreter.rewriting import substitute
from pacbayes_pymc.classes.pymc.potentials import log_densities, ordinary_structure, total_loss
from pacbayes_pymc.errors import PacBayesError, listing
from pacbayes_pymc.losses import Loss


def join_models(
    models: Mapping[str, tuple[pm.Model, str | None]],
    weights: np.ndarray,
    rate: float,
    loss: Loss | None,
) -> pm.Model:
    """Return the joint model of (model, prediction) pairs. Idle classes follow their priors."""
    joint = pm.Model(coords={"class": list(models)}, model=None)
    with joint:
        picked = pm.Categorical("model_class", weights)
    total: TensorVariable = pt.constant(0.0, dtype="float64")
    for place, (name, (model, prediction)) in enumerate(models.items()):
        structure = ordinary_structure(model, prediction)
        structure.require_plain(f"Class {name!r}: a joint model")
        constraints = [x.name for x in structure.potentials] + PriorGraphs(structure).restricted
        if constraints:
            raise PacBayesError(
                f"Class {name!r} constrains its prior through {listing(constraints)}, which one "
                "joint model cannot normalise. Use pb.fit, which does."
            )
        copies = copy_variables(model, joint, prefix=f"{name.replace('/', '_')}::", observe=False)
        observed = copies.get(structure.observed, structure.observed)
        rv = copies[structure.distribution]
        if loss is None:
            energy = -log_densities(rv, observed).sum()
        elif loss._reads_density:
            energy = total_loss(loss, pt.exp(log_densities(rv, observed)), observed)
        else:
            (predicted,) = substitute([structure.prediction(structure.observed.shape[0])], copies)
            energy = total_loss(loss, predicted, observed)
        total += pt.switch(pt.eq(picked, place), energy, 0.0)
    with joint:
        pm.Potential("energy", -rate * total)
    return joint
