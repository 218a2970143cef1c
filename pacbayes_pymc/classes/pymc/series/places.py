"""Results for a few places of a frame. Only what reads across rows is computed for the others."""

from collections.abc import Mapping
from functools import cache

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.variable import TensorVariable

from pacbayes_pymc.classes.pymc.caching import built_for_each
from pacbayes_pymc.classes.pymc.distributions import kinds
from pacbayes_pymc.classes.pymc.graph.prior_graphs import PriorGraphs
from pacbayes_pymc.classes.pymc.graph.row_graphs import RowGraphs
from pacbayes_pymc.classes.pymc.graph.row_model import short
from pacbayes_pymc.classes.pymc.interpreter.program import BatchedRows, Sampler
from pacbayes_pymc.classes.pymc.interpreter.rewriting import stabilised
from pacbayes_pymc.classes.pymc.series.frames import Frame


def results(
    frame: Frame,
    theta: np.ndarray,
    own: Mapping[str, np.ndarray],
    *names: str,
    rng: np.random.Generator | None = None,
) -> dict[str, np.ndarray]:
    """Return draws × places of the "means" or "log_densities"; and with `rng`, new "responses".

    Of some inputs each draw has its `own` values, for all rows of the frame.
    """
    model, graphs = frame.model, frame.model.graphs
    inputs = tuple(graphs.inputs[model.holders[name]] for name in own)
    given = (np.asarray(x, place.dtype) for x, place in zip(own.values(), inputs, strict=True))
    values = [*model.parameters.split(theta), *given]
    feed = model.feed(frame.rows) | {graphs.places: frame.places}
    sampler = None if rng is None else _plain_sampler(graphs)
    function = _function(graphs, model.parameters.graphs, inputs, names, sampler is not None)
    outputs = function(values, feed)
    found = dict(zip(names, outputs, strict=False))
    if "means" in found and not model.structure.observations.is_wide:
        found["means"] = short(found["means"])
    if sampler is not None:
        (found["responses"],) = sampler(outputs[len(names) :], {}, len(theta), rng)
    elif rng is not None:
        sampler = graphs.simulation(model.structure.predicts_uncensored, *inputs)
        drawn = model.side_by_side(sampler(values, feed, len(theta), rng), len(frame.rows))
        found["responses"] = drawn[:, frame.places]
    return found


def _plain_terms(graphs: RowGraphs) -> list[TensorVariable] | None:
    """Return the likelihood's parameters, if it is an ordinary distribution of single numbers."""
    if len(graphs.likelihoods) != 1 or graphs.response.ndim > 1:
        return None
    (rv,) = graphs.likelihoods
    op = rv.owner.op
    is_plain = isinstance(op, RandomVariable) and not kinds.is_custom(rv)
    return list(op.dist_params(rv.owner)) if is_plain and not any(op.ndims_params) else None


@built_for_each
def _plain_sampler(graphs: RowGraphs) -> Sampler | None:
    if (terms := _plain_terms(graphs)) is None:
        return None
    places = [pt.vector(dtype=x.dtype) for x in terms]
    node = graphs.likelihoods[0].owner
    return Sampler(places, [node.op.make_node(node.inputs[0], None, *places).outputs[1]])


@built_for_each
def _function(
    graphs: RowGraphs,
    prior: PriorGraphs,
    own: tuple[TensorVariable, ...],
    names: tuple[str, ...],
    with_terms: bool,
) -> BatchedRows:
    """Return the named results at the places, followed by the likelihood's parameters there."""

    @cache
    def picked(x: TensorVariable) -> TensorVariable:
        op = x.owner and x.owner.op
        if x.ndim == 0 or x.type.broadcastable[0]:
            return x
        if isinstance(op, Elemwise) and len(x.owner.outputs) == 1:
            return op(*map(picked, x.owner.inputs))
        return (
            picked(x.owner.inputs[0]) if isinstance(op, Alloc) and x.ndim == 1 else x[graphs.places]
        )

    def at_places(x: TensorVariable) -> TensorVariable:
        found = picked(x)
        return pt.broadcast_to(found, graphs.places.shape) if x.ndim == 1 else found

    terms = [at_places(x) for x in _plain_terms(graphs) or ()]

    def log_densities() -> TensorVariable:
        if not terms:
            return at_places(graphs.log_likelihoods)
        node = graphs.likelihoods[0].owner
        rv = node.op.make_node(node.inputs[0], graphs.places.shape, *terms).outputs[1]
        return kinds.logp(rv, pt.cast(graphs.response[graphs.places], rv.dtype))

    outputs = [at_places(graphs.predicted) if x == "means" else log_densities() for x in names]
    return BatchedRows([*prior.values, *own], stabilised([*outputs, *terms * with_terms]))
