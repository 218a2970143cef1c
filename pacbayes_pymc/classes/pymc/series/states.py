"""Variables that have a value for each time, and how they go on."""

import math
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor.variable import TensorVariable

from pacbayes_pymc.classes.pymc.caching import built_for_each
from pacbayes_pymc.classes.pymc.distributions.kinds import kind_of, resized
from pacbayes_pymc.classes.pymc.graph.parameters import Parameters
from pacbayes_pymc.classes.pymc.graph.prior_graphs import PriorGraphs, unconstrained
from pacbayes_pymc.classes.pymc.graph.row_model import RowModel
from pacbayes_pymc.classes.pymc.interpreter.dependence import reaching
from pacbayes_pymc.classes.pymc.interpreter.program import Sampler
from pacbayes_pymc.classes.pymc.interpreter.rewriting import substitute
from pacbayes_pymc.data import Rows

# A variable with fewer values is an effect like any other.
_FEWEST_TIMES = 6
_WALKS = ("RandomWalk", "AutoRegressive")


class State(NamedTuple):
    """A free variable, by its `place`, whose `axis` has `extra` values more than there are times.

    The `clock` is the container of the rows' times, or None if these are their positions.
    """

    place: int
    axis: int
    clock: str | None
    extra: int


def times_of(rows: Rows, clock: str | None) -> np.ndarray:
    """Return each row's time."""
    return np.arange(len(rows)) if clock is None else rows.inputs[clock].astype(int)


def find_states(
    model: RowModel, theta: np.ndarray, rows: Rows, steps: np.ndarray
) -> tuple[State, ...]:
    """Find the variables whose later values only later rows read, and that can be drawn on."""
    clocks = [*([] if model.separate else [None]), *model.indexes]
    found: dict[int, State] = {}
    for clock in clocks:
        times = times_of(rows, clock)
        if times.ndim > 1 or times.min() < 0 or len(np.unique(times)) < _FEWEST_TIMES:
            continue
        if (np.diff(times[np.lexsort((times, steps))]) < 0).any():
            continue
        for place, axis in _open_axes(model.parameters, times.max() // 2):
            extra = _extra(model, theta, rows, times, place, axis)
            if extra is not None:
                found.setdefault(place, State(place, axis, clock, extra))
    return tuple(sorted(found.values()))


def _open_axes(parameters: Parameters, shortest: int) -> Iterator[tuple[int, int]]:
    """Yield the long axes along which a prior is independent or a walk, with no Potential."""
    structure = parameters.structure
    shaped = set(reaching(structure.potentials, blockers=structure.free))
    for place, (rv, transform) in enumerate(structure.transforms.items()):
        if rv in shaped or rv.name in parameters.graphs.restricted:
            continue
        batch = rv.ndim - rv.owner.op.ndim_supp
        axes = [batch] if kind_of(rv) in _WALKS and transform is None else range(batch)
        yield from ((place, x) for x in axes if parameters.shapes[place][x] > shortest)


def _extra(
    model: RowModel, theta: np.ndarray, rows: Rows, times: np.ndarray, place: int, axis: int
) -> int | None:
    """Change the values from some place on, and see if the rows follow from about that time."""
    parameters, function = model.parameters, model.telling[-1]
    count, length = int(times.max()) + 1, parameters.shapes[place][axis]
    before = function(theta, rows)
    delays = []
    for start in np.quantile(np.unique(times), [0.3, 0.5], method="lower"):
        values = [x.copy() for x in parameters.split(theta)]
        later = np.moveaxis(values[place], axis + 1, 0)[start:]
        later[...] = later == 0 if later.dtype.kind != "f" else later + 1
        after = function(parameters.join(values), rows)
        differs = (np.isfinite(before) & np.isfinite(after) & ~np.isclose(before, after)).any(
            axis=0
        )
        if not differs.any() or abs(delay := int(times[differs].min() - start)) > count / 5:
            return None
        delays.append(delay)
    # Places that were kept free for later times are drawn when these come.
    return min(length - count, max(1, -min(delays)))


def lengthened(rv: TensorVariable, inputs: list[Any], shape: tuple[Any, ...]) -> TensorVariable:
    """Return a state's distribution on other inputs, in another shape."""
    op = rv.owner.op
    batch = rv.ndim - op.ndim_supp
    if kind_of(rv) == "RandomWalk":
        return pm.RandomWalk.rv_op(*inputs[:2], shape[batch] - 1, size=shape[:batch])
    if kind_of(rv) == "AutoRegressive":
        steps = shape[batch] - op.ar_order
        return pm.AR.rv_op(*inputs[:3], steps, op.ar_order, op.constant_term, size=shape[:batch])
    return resized(op.make_node(*inputs).outputs[rv.index], shape[:batch])


def carried(
    theta: np.ndarray,
    states: tuple[State, ...],
    old: Parameters,
    new: Parameters,
    rng: np.random.Generator | None = None,
) -> np.ndarray:
    """Return draws with fewer times, or with more that follow the prior from where they ended."""
    if old.shapes == new.shapes:
        return theta
    found = np.zeros((len(theta), len(new.discrete)))
    ends = [0, *accumulate(map(math.prod, new.shapes))]
    values = [
        found[:, start:end].reshape(len(theta), *shape)
        for start, end, shape in zip(ends, ends[1:], new.shapes, strict=False)
    ]
    for own, given in zip(values, old.split(theta), strict=True):
        common = tuple(map(slice, np.minimum(own.shape, given.shape)))
        own[common] = given[common]
    for state in states:
        had = old.shapes[state.place][state.axis]
        if new.shapes[state.place][state.axis] > had:
            assert rng is not None
            own = np.moveaxis(values[state.place], state.axis + 1, 0)
            _draw_on(own, had, state, new, new.split(found), rng)
    return found


def _draw_on(
    own: np.ndarray,
    had: int,
    state: State,
    parameters: Parameters,
    values: list[np.ndarray],
    rng: np.random.Generator,
) -> None:
    """Fill a state, which has its times first, after those that it `had`."""
    graphs = parameters.graphs
    rv = graphs.structure.free[state.place]
    if kind_of(rv) == "AutoRegressive":
        order, constant = rv.owner.op.ar_order, rv.owner.op.constant_term
        rho, sigma = graphs.function(*_terms(graphs, state))(values, parameters.feed)
        for t in range(had, len(own)):
            own[t] = constant * rho[..., 0] + sigma * rng.standard_normal(own.shape[1:])
            own[t] += sum(rho[..., constant + k] * own[t - k - 1] for k in range(order))
        return
    feed = {**parameters.feed, _fresh(graphs): np.asarray(len(own) - had)}
    (drawn,) = _sampler(graphs, state)(values, feed, own.shape[1], rng)
    if kind_of(rv) == "RandomWalk":
        own[had:] = own[had - 1] + drawn.swapaxes(0, 1).cumsum(axis=0)
    else:
        own[had:] = np.moveaxis(drawn, state.axis + 1, 0)[had - len(own) :]


@built_for_each
def _fresh(graphs: PriorGraphs) -> TensorVariable:
    """Return the input that says how many values are to be drawn."""
    return pt.scalar("fresh", dtype="int64")


@built_for_each
def _terms(graphs: PriorGraphs, state: State) -> list[TensorVariable]:
    """Return an autoregression's coefficients and σ, for each of its series."""
    rv = graphs.structure.free[state.place]
    assert graphs.open_shapes is not None
    batch, op = graphs.open_shapes[state.place][:-1], rv.owner.op
    rho, sigma = substitute(rv.owner.inputs[:2], graphs.natural)
    return [rho * np.ones((*batch, op.ar_order + op.constant_term)), sigma * np.ones(batch)]


@built_for_each
def _sampler(graphs: PriorGraphs, state: State) -> Sampler:
    """Return a walk's further steps, or draws that end in an independent state's further values."""
    rv = graphs.structure.free[state.place]
    assert graphs.open_shapes is not None
    size = list(graphs.open_shapes[state.place][: rv.ndim - rv.owner.op.ndim_supp])
    others = {x: value for x, value in graphs.natural.items() if x is not rv}
    if kind_of(rv) == "RandomWalk":
        (step,) = substitute([rv.owner.inputs[1]], others)
        return Sampler(graphs.values, [resized(step, (_fresh(graphs), *size))])
    (own,) = substitute([rv], others)
    given = own.owner.op.dist_params(own.owner) if hasattr(own.owner.op, "rng_fn") else [own]
    if all(x.type.broadcastable[state.axis] for x in given):
        size[state.axis] = _fresh(graphs)
        own = resized(own, size)
    return Sampler(graphs.values, [unconstrained(own, graphs.structure.transforms[rv])])
