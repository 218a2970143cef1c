"""The whole average as one PyMC model."""

from typing import Any

import pymc as pm

from pacbayes_pymc.averaging.ensemble import bind
from pacbayes_pymc.averaging.reading import require_one_measure
from pacbayes_pymc.classes import ModelClass, specifications
from pacbayes_pymc.classes.pymc.tempering import join_models
from pacbayes_pymc.core.protocols import for_each
from pacbayes_pymc.errors import check_number, check_weights
from pacbayes_pymc.fitting.options import ClassWeights
from pacbayes_pymc.losses import Loss, _check_loss
from pacbayes_pymc.tuning.scale import checked_loss


def joint_model(
    classes: Any,
    data: Any = None,
    *,
    learning_rate: float = 1.0,
    loss: Loss | None = None,
    class_weights: ClassWeights = None,
) -> pm.Model:
    """Return the whole average as one PyMC model.

    It has a Categorical `model_class`, each class's variables as ``<class>::<name>``, and one
    Potential. ``pm.sample_smc`` suits it best: NUTS moves between classes only if their priors are
    close to their posteriors.

    Parameters
    ----------
    classes, data, class_weights
        As in `fit`.
    learning_rate
        A number: the weight of each row.
    loss
        A loss that replaces the likelihood.

    Returns
    -------
    pm.Model

    Examples
    --------
    >>> import pymc as pm
    >>> import pacbayes_pymc as pb
    >>> with pm.Model() as model:
    ...     _ = pm.Normal("y", pm.Normal("mu"), observed=[0.4, 1.2, 0.9, 1.6])
    >>> "model_class" in pb.joint_model({"a": model, "b": model}).named_vars
    True
    """
    rate = check_number("learning_rate", learning_rate, 0)
    named = specifications(classes)
    weights = check_weights("class_weights", list(named), class_weights)
    models = for_each(named, lambda _, specification: specification._as_pymc(data))
    plain = {name: ModelClass(*pair, potentials="prior") for name, pair in models.items()}
    ensemble = bind(plain, None, by_likelihood=False)
    if loss is None or _check_loss(loss)._reads_density:
        require_one_measure(ensemble.data, "one joint model")
    return join_models(models, weights, rate, loss and checked_loss(ensemble, _check_loss(loss)))
