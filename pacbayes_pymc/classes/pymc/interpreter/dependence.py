"""Which values reach a result, by any route in a graph."""

from collections.abc import Iterable, Iterator

from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise

from pacbayes_pymc.classes.pymc.interpreter.rewriting import is_random

# An input, and whether its values matter or only its shape.
Read = tuple[Variable, bool]

MEASURES = ("Shape", "Shape_i")
# Operations whose result has a shape that follows from the shapes of their inputs alone.
_KEEP_SHAPES = (Elemwise, DimShuffle, CAReduce)
_KEEP_SHAPES_BY_NAME = ("Dot", "Blockwise", "Softmax", "LogSoftmax", "CumOp", "Join", "MakeVector")
# Operations whose first input gives the values, and whose others give the shape.
_TAKE_SHAPES = ("Alloc", "Reshape", "SpecifyShape", "Repeat", "CheckAndRaise", "Assert")


def reaching(outputs: Iterable[Variable], blockers: Iterable[Variable] = ()) -> list[Variable]:
    """Return the variables whose values can change the outputs.

    A length counts as free of the values only if it is known to be: that of ``y[y > 0]`` is not.
    Constants inside an inner graph, such as a Scan's, are included.
    """
    return _walk(outputs, blockers, everywhere=True)


def read_by_value(outputs: Iterable[Variable], blockers: Iterable[Variable] = ()) -> list[Variable]:
    """Return the variables of the outer graph that reach the outputs other than through a shape."""
    return _walk(outputs, blockers, everywhere=False)


def _walk(
    outputs: Iterable[Variable], blockers: Iterable[Variable], everywhere: bool
) -> list[Variable]:
    """Return what is read by value; if `everywhere`, also for a shape or in an inner graph."""
    visited: dict[Read, None] = {}
    stack = [(output, True) for output in outputs]
    ends = set(blockers)
    while stack:
        variable, by_value = read = stack.pop()
        if read in visited or not (by_value or everywhere):
            continue
        visited[read] = None
        if (node := variable.owner) is not None and variable not in ends:
            stack += _read_for_values(node) if by_value else _read_for_shape(node)
            if by_value and everywhere:
                stack += [(constant, True) for constant in _inner_constants(node)]
    return [variable for variable, by_value in visited if by_value]


def _read_for_values(node: Apply) -> list[Read]:
    measures = type(node.op).__name__ in MEASURES
    fills = type(getattr(node.op, "scalar_op", None)).__name__ == "Second"
    return [(x, not (measures or (fills and place == 0))) for place, x in enumerate(node.inputs)]


def _read_for_shape(node: Apply) -> Iterator[Read]:
    name = type(node.op).__name__
    for place, variable in enumerate(node.inputs):
        dtype = getattr(variable, "dtype", "")
        if isinstance(node.op, _KEEP_SHAPES) or name in (*_KEEP_SHAPES_BY_NAME, *MEASURES):
            yield variable, False
        elif name in _TAKE_SHAPES:
            yield variable, place > 0
        elif "Subtensor" in name:  # an array of positions gives its own shape, and a mask its count
            positions = getattr(variable, "ndim", 0) > 0 and dtype != "bool"
            yield variable, place > 0 and "Inc" not in name and not positions
        elif is_random(node):
            yield variable, not dtype.startswith("float")
        else:
            yield variable, True


def _inner_constants(node: Apply) -> Iterator[Variable]:
    op = getattr(node.op, "core_op", node.op)
    for variable in ancestors(getattr(op, "inner_outputs", ())):
        if isinstance(variable, Constant):
            yield variable
        elif variable.owner is not None:
            yield from _inner_constants(variable.owner)
