"""A model of a series, written so that each response has a likelihood given the earlier ones.

The responses are then in one container, which all that reads them shares. Forecasts go in there.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.tensor.variable import TensorVariable

from pacbayes_pymc.classes.pymc.caching import kept_with
from pacbayes_pymc.classes.pymc.distributions.kinds import kind_of, logp, uncensored
from pacbayes_pymc.classes.pymc.graph.copying import copy_coords, copy_variables
from pacbayes_pymc.classes.pymc.graph.observations import value_of
from pacbayes_pymc.classes.pymc.graph.prior_graphs import graphs_of
from pacbayes_pymc.classes.pymc.graph.structure import Structure
from pacbayes_pymc.classes.pymc.interpreter.dependence import read_by_value
from pacbayes_pymc.data.overlap.likeness import is_irregular

# Fewer values may be alike by chance.
_FEWEST_VALUES = 8


def in_time(
    model: pm.Model,
    prediction: str | None,
    response: tuple[str, ...] | None,
    filled: tuple[str, ...] | None,
) -> pm.Model | None:
    """Return such a model with the same parameters and density, unless nothing would change.

    Copies of the response become readings of it, but for the containers that the user has had
    `filled` otherwise. With None, all copies stay.
    """
    structure = graphs_of(model, prediction, False, response).structure
    held = structure.held()

    def is_current(kept: Any) -> bool:
        return kept[0] is structure and all(
            np.array_equal(x, held[key], equal_nan=True) for key, x in kept[1].items()
        )

    def build() -> Any:
        return structure, held, _rewritten(model, structure, filled)

    return kept_with(model, ("in time", prediction, response, filled), build, is_current)[2]


def _rewritten(
    model: pm.Model, structure: Structure, filled: tuple[str, ...] | None
) -> pm.Model | None:
    observations, holder = structure.observations, structure.observed
    is_single = len(observations.response) == 1 == holder.ndim
    if not is_single or structure.tempering or observations.imputed_response:
        return None
    rv, values = model[structure.name], value_of(holder)
    copies = {} if filled is None else _copies(structure, values, filled)
    if not (copies or _is_recursive(rv)):
        return None
    result = pm.Model(model=None)
    copy_coords(model, result)
    if holder in structure.data:
        y = pytensor.shared(values, holder.name)
        result.data_vars.append(y)
        result.add_named_variable(y, model.named_vars_to_dims.get(holder.name))
    else:
        y = pytensor.shared(values.astype(rv.dtype), f"earlier {structure.name}")
    readings: dict[Variable, Variable] = {holder: pt.cast(y, holder.dtype)}
    for copy, head in copies.items():
        joined = pt.concatenate([head, y]) if len(head) else y
        length = y.shape[0] + len(value_of(copy)) - len(values)
        readings[copy] = pt.cast(joined[:length], copy.dtype)
    own = copy_variables(model, result, replace=readings, without=[rv, *readings])[rv]
    own = _given_earlier(own, y) if _is_recursive(rv) else own
    dims = model.named_vars_to_dims.get(rv.name)
    result.register_rv(own, rv.name, observed=y, dims=dims and tuple(dims))
    return result


def _copies(
    structure: Structure, y: np.ndarray, filled: tuple[str, ...]
) -> dict[Variable, np.ndarray]:
    """Return the vectors that go on as the response does, each with the values before that.

    A container with a lag for each row is a column, and stays one.
    """
    found = {}
    read = [structure.row_outputs[0], *uncensored(structure.distribution)]
    for x in read_by_value(read, blockers=structure.free):
        is_container = x in structure.containers.values() and x.name not in filled
        if not (isinstance(x, Constant) or is_container) or getattr(x, "ndim", 0) != 1:
            continue
        values = value_of(x)
        is_column = is_container and len(values) == len(y)
        for start in np.flatnonzero(values[: 1 if is_column else len(values)] == y[0]):
            rest = values[start:]
            is_long = len(rest) >= max(_FEWEST_VALUES, len(y) / 2)
            if is_long and np.array_equal(rest, y[: len(rest)]) and is_irregular(1.0 * rest):
                found[x] = values[:start]
                break
    # What np.roll has shifted begins with the last responses, and is left to be found out.
    rolled = [
        x for x, head in found.items() if head.any() and np.array_equal(head, y[-len(head) :])
    ]
    return {x: head for x, head in found.items() if x not in (structure.observed, *rolled)}


def _is_recursive(rv: TensorVariable) -> bool:
    is_walk = kind_of(rv) == "RandomWalk" and kind_of(rv.owner.inputs[1]) == "Normal"
    return rv.ndim == 1 and (is_walk or kind_of(rv) == "AutoRegressive")


def _given_earlier(rv: TensorVariable, y: TensorVariable) -> TensorVariable:
    """Return an autoregression or a random walk as one normal for each of its values."""
    op, inputs = rv.owner.op, rv.owner.inputs
    if kind_of(rv) == "RandomWalk":
        (first, step), order = inputs[:2], 1
        drift, sigma = step.owner.op.dist_params(step.owner)
        mean = drift + _shifted(y, 1)
    else:
        (rho, sigma, first), order = inputs[:3], op.ar_order
        rho = pt.broadcast_to(rho, (order + op.constant_term,))
        lags = [rho[op.constant_term + k] * _shifted(y, k + 1) for k in range(order)]
        mean = pt.add(rho[0] if op.constant_term else 0.0, *lags)
    if kind_of(first) == "Normal":
        start = first.owner.op.dist_params(first.owner)
    else:
        # Nothing forecasts the first values, so any normal will do that gives them their density.
        start = y[:order], pt.exp(-logp(first, y[:order]).sum() / order) / np.sqrt(2 * np.pi)
    places = pt.arange(y.shape[0])
    heads = (
        x if x.type.broadcastable[0] else x[pt.minimum(places, order - 1)]
        for x in map(pt.atleast_1d, start)
    )
    mu, sd = (pt.switch(places < order, *pair) for pair in zip(heads, (mean, sigma), strict=True))
    return pm.Normal.dist(mu, sd, shape=y.shape)


def _shifted(y: TensorVariable, back: int) -> TensorVariable:
    return pt.concatenate([np.zeros(back), y])[:-back]
