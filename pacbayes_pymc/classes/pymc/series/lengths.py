"""A model for a shorter or a longer series than it was written for.

Which of its numbers are lengths is a guess, so whoever uses the result compares it with the model.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.type import TensorType

from pacbayes_pymc.classes.pymc.binding import Binding
from pacbayes_pymc.classes.pymc.caching import built_for_each
from pacbayes_pymc.classes.pymc.graph.parameters import Parameters
from pacbayes_pymc.classes.pymc.graph.prior_graphs import PriorGraphs
from pacbayes_pymc.classes.pymc.graph.row_graphs import RowGraphs, row_graphs_of
from pacbayes_pymc.classes.pymc.graph.row_model import RowModel
from pacbayes_pymc.classes.pymc.graph.structure import Structure
from pacbayes_pymc.classes.pymc.interpreter.rewriting import applied, substitute
from pacbayes_pymc.classes.pymc.series.states import State, lengthened, times_of
from pacbayes_pymc.data import Rows

# For each operation, the first of the inputs that may be lengths.
_LENGTHS_FROM = {
    **dict.fromkeys(["AllocEmpty", "ARange", "Eye"], 0),
    **dict.fromkeys(["Alloc", "Reshape", "SpecifyShape", "Subtensor"], 1),
    "IncSubtensor": 2,
}
# These compute with lengths.
_ARITHMETIC = ("DimShuffle", "Elemwise", "MakeVector", "ScalarFromTensor", "TensorFromScalar")
_LAGS_SHARE = 0.25


def is_about(length: Any, count: int) -> Any:
    """Whether a length may be that of a series of `count` times, which lags may have shortened."""
    return ((1 - _LAGS_SHARE) * count <= length) & (length <= count + 1)


class Lengths:
    """The model of a binding, `without` some Potentials and further observed variables.

    If it is `stretched` it takes any number of rows, and its `states` follow them.

    Attributes
    ----------
    model
        That on all of the binding's rows.
    has_arrays
        Whether it reads arrays that end with those rows.
    """

    def __init__(
        self,
        binding: Binding,
        without: frozenset[str],
        states: tuple[State, ...] = (),
        stretched: bool = False,
    ) -> None:
        self._binding = binding
        self.states = states
        self.model = model = binding.model
        self.has_arrays = model.has_plain_rows
        if not (without or stretched):
            return
        clocks = [*([None] * (stretched and not model.sliceable)), *(own.clock for own in states)]
        counts = tuple(dict.fromkeys((x, _count(binding.all_rows, x)) for x in clocks))
        held = tuple((x, np.shape(own)) for x, own in model.parameters.feed.items())
        shapes = tuple(model.parameters.shapes)
        self._rebuilt = _rebuilt(
            model.graphs, model.structure, without, states, counts, held, shapes
        )
        self.has_arrays |= self._rebuilt.has_arrays
        prior = self._rebuilt.graphs
        graphs = row_graphs_of(prior, tuple(model.graphs.axes.items()), *binding.containers.lengths)
        parameters = Parameters(prior, self._feed(binding.all_rows))
        self.model = replace(model, parameters=parameters, graphs=graphs)

    def _feed(self, rows: Rows) -> dict[Variable, np.ndarray]:
        binding, times = self._binding, self._rebuilt.times
        feed = dict(binding.parameters.feed)
        if any(own.clock is None for own in self.states):
            feed |= binding.containers.feed(rows.inputs, len(rows), self._rebuilt.graphs.as_real)
        return feed | {x: np.asarray(_count(rows, clock)) for clock, x in times.items()}

    def at(self, rows: Rows) -> RowModel:
        """Return the model whose states end with these rows."""
        if not self.states:
            return self.model
        parameters = self.model.parameters
        shapes = list(parameters.shapes)
        for own in self.states:
            shapes[own.place] = _shape(shapes[own.place], own, _count(rows, own.clock))
        return replace(self.model, parameters=parameters.reshaped(self._feed(rows), shapes))


def _count(rows: Rows, clock: str | None) -> int:
    return int(times_of(rows, clock).max()) + 1


def _shape(shape: tuple[Any, ...], state: State, count: Any) -> tuple[Any, ...]:
    return (*shape[: state.axis], count + state.extra, *shape[state.axis + 1 :])


class _Rebuilt:
    """The `graphs` in which the number of each clock's `times` is an input."""

    def __init__(
        self,
        rows: RowGraphs,
        structure: Structure,
        without: frozenset[str],
        states: tuple[State, ...],
        counts: tuple[tuple[str | None, int], ...],
        held: tuple[tuple[Variable, tuple[int, ...]], ...],
        shapes: tuple[tuple[int, ...], ...],
    ) -> None:
        self.times = {x: structure.count if x is None else pt.lscalar() for x, _ in counts}
        self.has_arrays = False
        self._counts = {count: self.times[clock] for clock, count in counts}
        self._shapes = {x: shape for x, shape in held if x not in rows.axes}
        self._new: dict[Variable, Variable] = {
            x: x for x in (*rows.axes, *structure.observations.given)
        }
        for own in structure.observations.response:
            self._new.pop(own.rv, None)
        open_shapes = list(shapes)
        by_place = {own.place: own for own in states}
        for place, rv in enumerate(structure.free):
            if state := by_place.get(place):
                open_shapes[place] = _shape(shapes[place], state, self.times[state.clock])
                self._new[rv] = lengthened(rv, self._mapped(rv.owner.inputs), open_shapes[place])
                self._new[rv].name = rv.name
            else:
                moved = {old: new for old, new in self._new.items() if old in structure.free}
                (self._new[rv],) = substitute([rv], {x: y for x, y in moved.items() if x is not y})
        self.graphs = PriorGraphs(self._structure(structure, without))
        self.graphs.open_shapes = tuple(open_shapes) if states else None

    def _structure(self, old: Structure, without: frozenset[str]) -> Structure:
        new = copy.copy(old)
        vars(new).pop("row_outputs", None)
        new.free = [self._new[rv] for rv in old.free]
        new.transforms = dict(zip(new.free, old.transforms.values(), strict=True))
        new.potentials = [x for x in old.potentials if x.name not in without]
        new.deterministics = []
        if old.named_prediction is not None:
            (new.named_prediction,) = self._mapped([old.named_prediction])
        new.observations = observations = copy.copy(old.observations)
        observations.further = [x for x in observations.further if x.name not in without]
        observations.response = [
            x if x.rv is None else replace(x, rv=self._mapped([x.rv])[0])
            for x in observations.response
        ]
        new.distribution = observations.response[0].rv
        return new

    def _mapped(self, outputs: Sequence[Variable]) -> list[Variable]:
        new = self._new
        for x in ancestors(outputs, blockers=list(new)):
            if x.owner is None and x not in new:
                new[x] = self._cut(x)
        for node in toposort(outputs, blockers=list(new)):
            name = type(node.op).__name__
            first = _LENGTHS_FROM.get(name, len(node.inputs))
            inputs = [
                self._length(x) if place >= first or (name, place) == ("Scan", 0) else new[x]
                for place, x in enumerate(node.inputs)
            ]
            new |= _remade(node, inputs)
        return [new[x] for x in outputs]

    def _moved(self, length: int) -> Any:
        found = (
            x + (length - count) for count, x in self._counts.items() if is_about(length, count)
        )
        return next(found, None)

    def _cut(self, array: Variable) -> Variable:
        """Let an array with a value for each time end with the last."""
        if not isinstance(array.type, TensorType):
            return array
        shape = array.data.shape if isinstance(array, Constant) else self._shapes.get(array, ())
        ends = [self._moved(length) for length in shape]
        if all(end is None for end in ends):
            return array
        if isinstance(array, Constant) and (array.data == array.data.flat[0]).all():
            lengths = (x if end is None else end for x, end in zip(shape, ends, strict=True))
            return pt.alloc(array.data.flat[0], *lengths)
        self.has_arrays = True
        return array[tuple(map(slice, ends))]

    def _length(self, x: Variable) -> Variable:
        """Let a number that is given as a length, or as part of one, follow the times."""
        if not getattr(x.type, "dtype", "").startswith("int"):
            return self._new[x]
        if isinstance(x, Constant):
            given = np.ravel(x.data).tolist()
            moved = [self._moved(own) for own in given]
            if all(own is None for own in moved):
                return x
            found = [old if own is None else own for old, own in zip(given, moved, strict=True)]
            if not isinstance(x.type, TensorType):
                return pt.scalar_from_tensor(found[0])
            return pt.stack(found) if x.ndim else found[0]
        if x.owner and type(x.owner.op).__name__ in _ARITHMETIC:
            return _remade(x.owner, [self._length(own) for own in x.owner.inputs])[x]
        return self._new[x]


_rebuilt = built_for_each(_Rebuilt)


def _remade(node: Apply, inputs: list[Variable]) -> Mapping[Variable, Variable]:
    """Apply an operation afresh, so that its result's type keeps no old length."""
    if all(old is new for old, new in zip(node.inputs, inputs, strict=True)):
        return {x: x for x in node.outputs}
    if type(node.op).__name__ == "MakeVector":
        return {node.outputs[0]: pt.stack(inputs)}
    is_nested = isinstance(node.op, OpFromGraph)
    made = applied(node, inputs) if is_nested else node.op.make_node(*inputs)
    return dict(zip(node.outputs, made.outputs, strict=True))
