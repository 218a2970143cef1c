"""A small array graph becomes a list of operations on single numbers, for the `machine`.

An array is represented by an array of the same shape that names a register for each element.
Whatever only moves elements about is done to those names, once, and costs nothing later.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.elemwise import CAReduce, Elemwise

from pacbayes_pymc.classes.pymc.interpreter.dependence import MEASURES
from pacbayes_pymc.classes.pymc.interpreter.kernels import kernel
from pacbayes_pymc.classes.pymc.interpreter.machine import OPERATIONS

# With more, the registers leave the cache, and the arrays are large enough for NumPy.
_MOST_REGISTERS = 2**11

# Each takes `Listing.apply`, and then the operands.
_DERIVED: dict[str, Callable[..., Any]] = {
    "Neg": lambda f, x: f("Mul", x, -1.0),
    "Sqr": lambda f, x: f("Mul", x, x),
    "Reciprocal": lambda f, x: f("TrueDiv", 1.0, x),
    "Sigmoid": lambda f, x: f("Reciprocal", f("Add", 1.0, f("Exp", f("Neg", x)))),
    "Softplus": lambda f, x: f(
        "Add", f("Maximum", x, 0.0), f("Log1p", f("Exp", f("Neg", f("Abs", x))))
    ),
    "GT": lambda f, x, y: f("LT", y, x),
    "GE": lambda f, x, y: f("LE", y, x),
    "NEQ": lambda f, x, y: f("EQ", f("EQ", x, y), 0.0),
    "IsNan": lambda f, x: f("NEQ", x, x),
    "IsInf": lambda f, x: f("EQ", f("Abs", x), np.inf),
    "Clip": lambda f, x, low, high: f("Switch", f("LT", x, low), low, f("Minimum", x, high)),
    "Second": lambda f, model, x: np.broadcast_arrays(model, x)[1],
    "Cast": lambda f, x: x,
}
# On whole numbers these work bit by bit.
_LOGICAL = {"AND": "Minimum", "OR": "Maximum", "Invert": "EQ"}
# How many leading inputs hold the elements, and not axes, indices or lengths. None is all.
_MOVING = {"MakeVector": None, "Join": None, "Subtensor": 1, "AdvancedSubtensor": 1}
_MOVING |= dict.fromkeys(("AdvancedSubtensor1", "DimShuffle", "Reshape", "SpecifyShape"), 1)
_MOVING |= dict.fromkeys(("Alloc", "ExtractDiag", "Split", "ViewOp"), 1) | {"IncSubtensor": 2}


class Listing:
    """Collects operations. Raises NotImplementedError for a graph that the machine cannot run.

    Attributes
    ----------
    registers
        Each one's value, if it is a constant.
    once, step
        The operations that read nothing which varies, and the others.
    """

    def __init__(self) -> None:
        self.registers: list[float] = []
        self.once: list[tuple[int, ...]] = []
        self.step: list[tuple[int, ...]] = []
        self._varying: set[int] = set()

    def new(self, values: Any, varying: bool = False) -> np.ndarray:
        """Return new registers, which start with these values."""
        names = np.arange(np.size(values)) + len(self.registers)
        if len(self.registers) + len(names) > _MOST_REGISTERS:
            raise NotImplementedError
        self.registers += np.ravel(values).astype(float).tolist()
        self._varying.update(names.tolist() if varying else ())
        return names.reshape(np.shape(values))

    def apply(self, name: str, *operands: Any, to: np.ndarray | None = None) -> np.ndarray:
        """Apply an operation element by element. An operand is registers, or a Python float."""
        arrays = [self.new(x) if isinstance(x, float) else x for x in operands]
        if name in _DERIVED:
            return _DERIVED[name](self.apply, *arrays)
        if name not in OPERATIONS:
            raise NotImplementedError
        if len(arrays) > 2 and name != "Switch":
            return reduce(partial(self.apply, name), arrays)
        elements = np.broadcast(*arrays)
        to = self.new(np.zeros(elements.shape)) if to is None else to
        for result, read in zip(to.flat, elements, strict=True):
            varies = not self._varying.isdisjoint((result, *read))
            self._varying.update([result] if varies else [])
            row = (OPERATIONS.index(name), result, *read, 0, 0)[:5]
            (self.step if varies else self.once).append(row)
        return to

    def follow(
        self, outputs: Sequence[Variable], inputs: dict[Variable, np.ndarray]
    ) -> list[np.ndarray]:
        """Return the registers of a graph's outputs, given those of its inputs."""
        held = dict(inputs)
        known = {x: x.data for x in ancestors(outputs) if isinstance(x, Constant)}

        def registers(x: Variable) -> np.ndarray:
            return np.asarray(held[x]) if x in held else self.new(known[x])

        for node in toposort(outputs):
            if type(node.op).__name__ in MEASURES or all(x in known for x in node.inputs):
                found = kernel(node)(*(known.get(x, held.get(x)) for x in node.inputs))
                into = known
            else:
                found, into = self._node(node, registers, known), held
            into.update(zip(node.outputs, found if node.outputs[1:] else [found], strict=True))
        return [registers(x) for x in outputs]

    def _node(
        self, node: Apply, registers: Callable[[Variable], np.ndarray], known: dict[Variable, Any]
    ) -> Any:
        op = node.op
        name = type(op).__name__
        if name in _MOVING:
            return self._moved(node, registers, known)
        operands = [registers(x) for x in node.inputs]
        if name == "Dot" and all(x.ndim == 2 for x in operands):
            return self._folded("Add", self.apply("Mul", operands[0][..., None], operands[1]), [1])
        if not isinstance(op, Elemwise | CAReduce):
            raise NotImplementedError
        name = _operation(node)
        if isinstance(op, CAReduce):
            return self._folded(name, operands[0], op.axis)
        return self.apply(name, *operands, *([0.0] if name == "EQ" and not operands[1:] else []))

    def _folded(self, name: str, x: np.ndarray, axes: Sequence[int] | None) -> np.ndarray:
        if not x.size:
            raise NotImplementedError
        for axis in sorted(range(x.ndim) if axes is None else axes, reverse=True):
            x = np.asarray(reduce(partial(self.apply, name), np.moveaxis(x, axis, 0)))
        return x

    def _moved(
        self, node: Apply, registers: Callable[[Variable], np.ndarray], known: dict[Variable, Any]
    ) -> Any:
        """Let the node itself move the registers' names."""
        op = node.op
        name = type(op).__name__
        first = name == "Join" and not hasattr(op, "axis")
        moving = range(len(node.inputs))[first : _MOVING[name]]
        if any(x not in known for place, x in enumerate(node.inputs) if place not in moving):
            raise NotImplementedError
        inputs = [
            x.type.clone(dtype="int64")() if place in moving else x
            for place, x in enumerate(node.inputs)
        ]
        values = [registers(x) if i in moving else known[x] for i, x in enumerate(node.inputs)]
        if name == "MakeVector":
            return np.array(values)
        move = kernel(op.make_node(*inputs))
        if name != "IncSubtensor" or op.set_instead_of_inc:
            return move(*values)
        found = values[0].copy()
        added = move(np.full_like(found, -1), values[1] + 1, *values[2:])  # −1 where nothing is
        found[added >= 0] = self.apply("Add", found[added >= 0], added[added >= 0])
        return found


def _operation(node: Apply) -> str:
    """Name a node's operation, if real numbers can stand for its types."""
    name = type(node.op.scalar_op).__name__.removeprefix("Scalar")
    result, given = np.dtype(node.outputs[0].dtype), np.dtype(node.inputs[0].dtype)
    if name in _LOGICAL and result.kind == given.kind == "b":
        return _LOGICAL[name]
    narrowed = name == "Cast" and not np.can_cast(given, result)
    if narrowed or result.kind not in "bif" or (result.kind == "b" and name in ("Add", "Sub")):
        raise NotImplementedError
    return name
