"""Tempering inside an ordinary PyMC model, or inside one that joins several."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.tensor.variable import TensorVariable

from pacbayes_pymc.classes.pymc.distributions.means import as_probabilities
from pacbayes_pymc.classes.pymc.graph.copying import copy_variables
from pacbayes_pymc.classes.pymc.graph.named_dims import ordinary
from pacbayes_pymc.classes.pymc.graph.observations import value_of
from pacbayes_pymc.classes.pymc.graph.prior_graphs import PriorGraphs
from pacbayes_pymc.classes.pymc.graph.structure import Structure, TemperingTag
from pacbayes_pymc.classes.pymc.interpreter.rewriting import substitute
from pacbayes_pymc.core.versions import MODEL_TYPES
from pacbayes_pymc.data import Table
from pacbayes_pymc.errors import PacBayesError, check_number, listing
from pacbayes_pymc.losses import Custom, Loss, _check_loss

Dims = str | Sequence[str] | None


def TemperedLikelihood(
    name: str, dist: TensorVariable, *, observed: Any, learning_rate: float, dims: Dims = None
) -> TensorVariable:
    """Add a likelihood raised to the power `learning_rate` to the current model.

    The model gets an ordinary observed variable, so predictive draws work, and a Potential
    ``<name>_tempering`` that supplies the rest of the power. ArviZ's `loo` does not know of that
    Potential and is wrong here: use ``pb.certify(idata, model).loo()``.

    Parameters
    ----------
    name
        The observed variable's name.
    dist
        An unnamed distribution, such as ``pm.Normal.dist(mu, sigma)``.
    observed
        The responses, as an array or a `pm.Data`.
    learning_rate
        The power. At 1 this is the ordinary likelihood.
    dims
        The name of the rows' dimension.

    Returns
    -------
    TensorVariable
        The observed variable.

    References
    ----------
    Grünwald and van Ommen (2017). Inconsistency of Bayesian inference for misspecified linear
    models, and a proposal for repairing it.

    Examples
    --------
    >>> import pymc as pm
    >>> import pacbayes_pymc as pb
    >>> with pm.Model():
    ...     dist = pm.Normal.dist(pm.Normal("mu"), 1)
    ...     y = pb.TemperedLikelihood("y", dist, observed=[0.4, 1.2], learning_rate=0.5)
    """
    model = pm.modelcontext(None)
    rate = check_number("learning_rate", learning_rate, 0)
    if not isinstance(dist, TensorVariable) or dist.owner is None or dist in model.basic_RVs:
        raise PacBayesError("dist must be an unnamed distribution, such as pm.Normal.dist(mu, 1).")
    observed = _responses(name, observed)
    sized = change_dist_size(dist, observed.shape[: observed.ndim - dist.owner.op.ndim_supp])
    rv = model.register_rv(sized, name, observed=observed, dims=_as_tuple(dims) or None)
    _add_power(model, [rv], name, rate)
    return rv


def LossPotential(
    name: str,
    loss: Loss,
    prediction: Any,
    *,
    observed: Any,
    learning_rate: float,
    dims: Dims = None,
) -> TensorVariable:
    """Add exp(−`learning_rate` · total loss) to the current model, in place of a likelihood.

    Parameters
    ----------
    name
        The name of the Potential, and of the response in `pb.certify`.
    loss
        A loss from `pb.losses`. A clipped one needs a number as its scale.
    prediction
        Each row's prediction; for labels, probabilities.
    observed
        The responses, as an array or a `pm.Data`. Labels are coded from 0.
    learning_rate
        The weight of each row's loss.
    dims
        The name of the rows' dimension.

    Returns
    -------
    TensorVariable
        The Potential.

    References
    ----------
    Bissiri, Holmes and Walker (2016). A general framework for updating belief distributions.

    Examples
    --------
    >>> import pymc as pm
    >>> import pacbayes_pymc as pb
    >>> loss = pb.losses.ClippedSquared(3)
    >>> with pm.Model():
    ...     mu = pm.Normal("mu") * pm.Data("x", [1.0, 2.0])
    ...     y = pb.LossPotential("y", loss, mu, observed=[0.4, 1.2], learning_rate=4)
    """
    rate = check_number("learning_rate", learning_rate, 0)
    observed = _responses(name, observed)
    prediction = pt.as_tensor_variable(prediction)
    return _add_loss(TemperingTag(rate, loss, name, prediction, observed, None, _as_tuple(dims)))


def temper(model: pm.Model, learning_rate: float, loss: Loss | None = None) -> pm.Model:
    """Return a copy of a model whose posterior is tempered. The model itself is unchanged.

    Parameters
    ----------
    model
        An ordinary model. For a loss it must have one observed vector.
    learning_rate
        The power of the likelihood, or the weight of each row's loss.
    loss
        A loss from `pb.losses` that replaces the likelihood. It scores the response's mean, or
        as `LogScore` its density.

    Returns
    -------
    pm.Model

    References
    ----------
    Grünwald and van Ommen (2017). Inconsistency of Bayesian inference for misspecified linear
    models, and a proposal for repairing it.

    Examples
    --------
    >>> import pymc as pm
    >>> import pacbayes_pymc as pb
    >>> with pm.Model() as model:
    ...     _ = pm.Normal("y", pm.Normal("mu"), observed=[0.4, 1.2, 0.9, 1.6])
    >>> cooler = pb.temper(model, 0.5)  # for pm.sample
    """
    rate = check_number("learning_rate", learning_rate, 0)
    structure = _ordinary_structure(model)
    model = ordinary(model)
    result = pm.Model(model=None)
    copies = copy_variables(model, result, observe=loss is None)
    with result:
        if loss is None:
            _add_power(result, result.observed_RVs, model.observed_RVs[0].name, rate)
        else:
            structure.require_plain("Tempering by a loss")
            _add_loss(_tag_for(structure, copies, rate, loss))
    return result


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
        structure = _ordinary_structure(model, prediction)
        structure.require_plain(f"Class {name!r}: a joint model")
        constraints = [x.name for x in structure.potentials] + PriorGraphs(structure).restricted
        if constraints:
            raise PacBayesError(
                f"Class {name!r} constrains its prior through {listing(constraints)}, which one "
                "joint model cannot normalise. Use pb.fit, which does."
            )
        copies = copy_variables(model, joint, prefix=f"{name.replace('/', '_')}::", observe=False)
        if loss is None:
            rv, observed = substitute([structure.distribution, structure.observed], copies)
            energy = -_log_densities(rv, observed).sum()
        else:
            energy = _total_loss(_tag_for(structure, copies, rate, loss))
        total += pt.switch(pt.eq(picked, place), energy, 0.0)
    with joint:
        pm.Potential("energy", -rate * total)
    return joint


def _ordinary_structure(model: Any, prediction: str | None = None) -> Structure:
    """Return the structure of a model that is not tempered yet."""
    if not isinstance(model, MODEL_TYPES):
        raise PacBayesError(f"model must be a pm.Model, but is of type {type(model).__name__}.")
    structure = Structure(ordinary(model), prediction)
    if structure.tempering is not None:
        raise PacBayesError("The model is tempered already. Pass the ordinary model.")
    return structure


def _as_tuple(dims: Dims) -> tuple[str, ...]:
    return (dims,) if isinstance(dims, str) else tuple(dims or ())


def _responses(name: str, observed: Any) -> TensorVariable:
    if isinstance(observed, Variable):
        return observed
    table = Table({name: observed})
    table.require([name])
    return pt.as_tensor_variable(table.numbers(name))


def _add_power(model: pm.Model, rvs: list[TensorVariable], name: str, rate: float) -> None:
    total = sum(pm.logp(rv, model.rvs_to_values[rv], warn_rvs=False).sum() for rv in rvs)
    # Where the likelihood is zero, a negative power of it would make the sum NaN.
    extra = pt.switch(pt.isinf(total), 0.0, (rate - 1) * total)
    potential = pm.Potential(f"{name}_tempering", extra)
    potential.tag.pacbayes = TemperingTag(rate, observed_count=len(rvs))


def _tag_for(
    structure: Structure, copies: Mapping[Variable, Variable], rate: float, loss: Loss
) -> TemperingTag:
    """Describe a loss on the response of a model that has been copied."""
    stated = structure.stated_prediction(structure.observed.shape[0])
    prediction, y, rv = substitute([stated, structure.observed, structure.distribution], copies)
    dims = structure.dims.get(structure.name, ())
    return TemperingTag(rate, loss, structure.name, prediction, y, rv, dims)


def _add_loss(tag: TemperingTag) -> TensorVariable:
    potential = pm.Potential(tag.name, -tag.rate * _total_loss(tag))
    potential.tag.pacbayes = tag
    return potential


def _total_loss(tag: TemperingTag) -> TensorVariable:
    """Return the graph of the rows' summed loss."""
    loss = _check_loss(tag.loss)
    observed: Any = tag.observed
    prediction: Any = tag.prediction
    if tag.scores_probabilities:
        prediction = as_probabilities(prediction)
    if loss._reads_density:
        if tag.distribution is None:
            raise PacBayesError(
                f"{loss!r} scores a likelihood's density, and a LossPotential has no likelihood. "
                "Write the ordinary model, and pass it to pb.temper with this loss."
            )
        prediction = pt.exp(_log_densities(tag.distribution, observed))
    loss._require_scale()
    if prediction.ndim > observed.ndim and loss._for_labels is False:
        raise PacBayesError(
            f"{loss!r} needs one prediction per row, but the prediction has {prediction.ndim} axes."
        )
    if isinstance(observed, Constant | SharedVariable):
        loss._check_response(value_of(observed))
    if isinstance(loss, Custom):
        return _CustomLoss(loss)(prediction, observed)
    return loss._formula(pt, prediction, observed).sum()


def _log_densities(rv: TensorVariable, observed: TensorVariable) -> TensorVariable:
    """Return the graph of each row's log-likelihood."""
    return pm.logp(rv, pt.cast(observed, rv.dtype), warn_rvs=False)


class _CustomLoss(Op):
    """A NumPy loss inside a graph. It has no gradient, so PyMC picks a sampler without one."""

    __props__ = ("loss",)

    def __init__(self, loss: Loss) -> None:
        self.loss = loss

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, list(inputs), [pt.dscalar()])

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        prediction, observed = inputs
        if prediction.shape[1:] == (2,):
            prediction = prediction[:, 1]
        output_storage[0][0] = np.asarray(self.loss(prediction, observed).sum())
