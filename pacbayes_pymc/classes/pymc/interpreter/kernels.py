"""The NumPy function that evaluates each node of a PyTensor graph.

PyTensor's own Python mode loops over elements for some operations, and its compiled modes take
seconds to build. A graph that is batched over particles needs neither: each node is one array call.
"""

from collections.abc import Callable, Collection
from functools import reduce
from operator import attrgetter
from typing import Any

import numpy as np
import pytensor
import scipy
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from pacbayes_pymc.classes.pymc.caching import exclusive
from pacbayes_pymc.classes.pymc.interpreter.dependence import MEASURES

Kernel = Callable[..., Any]

# Up to this length of the last axis, a loop over it beats NumPy's reduction.
_SHORT_AXIS = 12


def kernel(node: Apply) -> Kernel:
    """Return a function from the node's inputs to its output, or to a list of several."""
    op = node.op
    if isinstance(op, Elemwise) and (function := _elementwise(node)) is not None:
        return function
    if isinstance(op, DimShuffle):
        order = [*op.shuffle, *op.drop]
        index = [None if axis == "x" else slice(None) for axis in op.new_order] + [0] * len(op.drop)
        picked = (*index, ...)
        return lambda x: np.asarray(x).transpose(order)[picked]
    if isinstance(op, Blockwise):
        return _stacked(node) or _performed(node)
    name = type(op).__name__
    if name in _REDUCTIONS:
        dtype = node.outputs[0].dtype
        return lambda x: _reduce(_REDUCTIONS[name], np.asarray(x, dtype), op.axis)
    if name == "Dot" and all(x.ndim == 2 for x in node.inputs):
        return np.dot
    if name in ("Softmax", "LogSoftmax"):
        return lambda x: _softmax(x, op.axis, name == "LogSoftmax")
    if name.startswith("AdvancedIncSubtensor"):
        return _scatter(node)
    if name in ("Scan", "IfElse") or hasattr(op, "inner_outputs"):
        return _compiled(node)
    return _performed(node)


def takes_turns(node: Apply) -> bool:
    """Whether a node is left to PyTensor's code for one particle after another."""
    if not isinstance(node.op, Blockwise) or is_plain_loop(node) or _stacked(node) is not None:
        return False
    return not (node.op.gufunc_spec or getattr(node.op.core_op, "gufunc_spec", None))


def is_plain_loop(node: Apply) -> bool:
    """Whether a node is a `scan` for each particle, of a set length, that writes each step once."""
    core = getattr(node.op, "core_op", None)
    if type(core).__name__ != "Scan" or node.op.batch_ndim(node) != 1:
        return False
    info = node.op.core_op.info
    return not (info.as_while or info.n_mit_mot or info.n_untraced_sit_sot)


def _reads_values(variable: Variable, stacks: Collection[Variable]) -> bool:
    """Whether a variable depends on the particles other than through a shape."""
    ops = {x: x.owner.op for x in ancestors([variable]) if x.owner}
    shapes = [x for x, op in ops.items() if type(getattr(op, "core_op", op)).__name__ in MEASURES]
    return any(x in stacks for x in ancestors([variable], blockers=shapes))


def may_be_ragged(node: Apply, stacks: Collection[Variable]) -> bool:
    """Whether a result's length may differ by particle. PyTensor would broadcast a length of 1."""
    if not isinstance(node.op, Blockwise):
        return False
    core = node.op.core_op
    name = type(core).__name__
    lead = node.op.batch_ndim(node)
    varying = [x for x in node.inputs[1:] if not all(x.type.broadcastable[:lead])]
    varying = [x for x in varying if _reads_values(x, stacks)]
    if name in ("Subtensor", "AdvancedSubtensor"):
        slices = [x for x in getattr(core, "idx_list", ()) if isinstance(x, slice)]
        cuts = any(x != slice(None) for x in slices)
        return any(cuts or x.dtype == "bool" for x in varying)
    if name in ("Alloc", "Repeat", "Reshape", "Split"):
        return bool(varying)
    return name in ("ARange", "Bartlett", "Eye", "Nonzero", "Unique")


def _switch(condition: np.ndarray, yes: np.ndarray, no: np.ndarray) -> np.ndarray:
    # Most switches guard a parameter's range, and go one way for every particle.
    count = np.count_nonzero(condition)
    if count in (0, np.size(condition)):
        chosen = yes if count else no
        shape = np.broadcast(condition, yes, no).shape
        return chosen if np.shape(chosen) == shape else np.broadcast_to(chosen, shape)
    return np.where(condition, yes, no)


def _clip(x: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    # Unlike in NumPy the lower bound wins, which one-sided censoring relies on.
    return np.where(x < low, low, np.where(x > high, high, x))


_SCALAR: dict[str, Kernel] = {
    "Add": lambda *terms: reduce(np.add, sorted(terms, key=np.size)),
    "Mul": lambda *terms: reduce(np.multiply, sorted(terms, key=np.size)),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    "Log1mexp": lambda x: np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
    "Second": lambda model, x: np.broadcast_to(x, np.broadcast(model, x).shape),
    "Switch": _switch,
    "Cast": np.asarray,
    "Identity": np.asarray,
    "Clip": _clip,
    "Reciprocal": lambda x: 1.0 / x,
    "TriGamma": lambda x: scipy.special.polygamma(1, x),
}
_PAIRS: dict[str, Kernel] = {"Add": np.add, "Mul": np.multiply}
_REDUCTIONS: dict[str, np.ufunc] = {
    "Sum": np.add,
    "Prod": np.multiply,
    "Max": np.maximum,
    "Min": np.minimum,
    "All": np.logical_and,
    "Any": np.logical_or,
}


def _reduce(ufunc: np.ufunc, x: np.ndarray, axis: Any) -> np.ndarray:
    """NumPy is slow along a short last axis, such as that of the labels, so this unrolls it."""
    if axis in (x.ndim - 1, (x.ndim - 1,)) and x.ndim > 1 and 1 <= x.shape[-1] <= _SHORT_AXIS:
        return reduce(ufunc, [x[..., place] for place in range(x.shape[-1])])
    return ufunc.reduce(x, axis=axis, dtype=x.dtype)


def _softmax(x: np.ndarray, axis: Any, log: bool) -> np.ndarray:
    axis = tuple(range(x.ndim)) if axis is None else axis
    shifted = x - np.expand_dims(_reduce(np.maximum, x, axis), axis)
    powers = np.exp(shifted)
    total = np.expand_dims(_reduce(np.add, powers, axis), axis)
    return shifted - np.log(total) if log else powers / total


def _elementwise(node: Apply) -> Kernel | None:
    scalar_op = node.op.scalar_op
    dtype = np.dtype(node.outputs[0].dtype)
    function = _SCALAR.get(type(scalar_op).__name__)
    if function is None:
        spec = getattr(scalar_op, "nfunc_spec", None)
        if spec is None or spec[1:] != (len(node.inputs), 1):
            return None
        path = spec[0].removeprefix("numpy.")
        function = attrgetter(path.removeprefix("scipy."))(scipy if "scipy." in path else np)
    if len(node.inputs) == 2:
        function = _PAIRS.get(type(scalar_op).__name__, function)
    # A ufunc that gives the right array by itself needs no wrapper, which costs as much again.
    exact = dtype.name in ("bool", "float64") and all(x.dtype == "float64" for x in node.inputs)
    if isinstance(function, np.ufunc) and node.outputs[0].ndim and exact:
        return function
    # NumPy would compute with small integers in their own width, or in half precision.
    if dtype.kind != "b" and all(np.dtype(x.dtype).kind in "biu" for x in node.inputs):
        return lambda *xs: np.asarray(function(*(np.asarray(x, dtype) for x in xs)), dtype)
    return lambda *xs: np.asarray(function(*xs), dtype)


def _matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Multiply stacks of matrices, in one BLAS call if one side is the same throughout."""
    if a.ndim == b.ndim == 3 and len(b) == 1:
        return (a.reshape(-1, a.shape[2]) @ b[0]).reshape(len(a), a.shape[1], b.shape[2])
    if a.ndim == b.ndim == 3 and len(a) == 1:
        return _matmul(b.swapaxes(1, 2), a.swapaxes(1, 2)).swapaxes(1, 2)
    return a @ b


def _where_defined(function: Kernel) -> Kernel:
    """Let a singular matrix spoil its own particle only."""

    def guarded(*stacks: np.ndarray) -> np.ndarray:
        try:
            return function(*stacks)
        except np.linalg.LinAlgError:
            size = max(map(len, stacks))
            if size == 1 or stacks[0].ndim == 2:
                return np.full(stacks[-1].shape, np.nan)
            halves = (slice(size // 2), slice(size // 2, None))
            parts = [guarded(*(x[half] if len(x) > 1 else x for x in stacks)) for half in halves]
            return np.concatenate(parts)

    return guarded


def _stacked(node: Apply) -> Kernel | None:
    core = node.op.core_op
    name = type(core).__name__
    if name == "Dot" and node.op.signature.count(",") == 4:  # (m,k),(k,n)->(m,n)
        return _matmul
    if name == "ViewOp":
        return np.asarray
    if name == "MakeVector":
        return lambda *xs: np.stack(np.broadcast_arrays(*xs), axis=-1).astype(core.dtype)
    if name == "Shape_i":
        lead = node.op.batch_ndim(node)
        return lambda x: np.full(x.shape[:lead], x.shape[lead + core.i])
    if name == "Cholesky":
        return _where_defined(lambda a: np.linalg.cholesky(a, upper=not core.lower))
    if name == "SolveTriangular" and not core.unit_diagonal and not getattr(core, "trans", 0):
        triangle = np.tril if core.lower else np.triu
        solve = _where_defined(lambda a, b: np.linalg.solve(triangle(a), b))
        return solve if core.b_ndim == 2 else lambda a, b: solve(a, b[..., None])[..., 0]
    if name == "SoftmaxGrad" and core.axis == -1:
        return lambda dy, sm: (dy - _reduce(np.add, dy * sm, sm.ndim - 1)[..., None]) * sm
    if node.op.batch_ndim(node) == 1 and (
        name in ("Join", "Split", "Alloc") or "Subtensor" in name
    ):
        return _with_particles_last(node)
    return None


def _with_particles_last(node: Apply) -> Kernel:
    """Batch an operation that addresses leading axes, by hiding the particles behind them."""
    core = node.op.core_op
    name = type(core).__name__
    looped = _performed(node)
    # The places of the inputs that hold values, and not axes, indices or lengths.
    moving = range(2 if "IncSubtensor" in name else 1)
    if name == "Join":
        moving = range(0 if hasattr(core, "axis") else 1, len(node.inputs))
    inputs = [
        x.type.clone(shape=(None,) * x.ndim if place in moving else x.type.shape[1:])()
        for place, x in enumerate(node.inputs)
    ]
    outputs = [x.type.clone(shape=(None,) * x.ndim)() for x in node.outputs]
    perform = _performed(Apply(core, inputs, outputs))

    def batched(*values: Any) -> Any:
        size = max(map(len, values))
        fixed = [x for place, x in enumerate(values) if place not in moving]
        axes = [values[name == "Split"]] if name in ("Join", "Split") and fixed else []
        if any(len(x) > 1 for x in fixed) or any((x < 0).any() for x in axes):
            return looped(*values)
        arguments = [
            np.moveaxis(np.broadcast_to(x, (size, *x.shape[1:])), 0, -1) if i in moving else x[0]
            for i, x in enumerate(values)
        ]
        if name == "Alloc":
            result = np.broadcast_to(arguments[0], (*map(int, arguments[1:]), size))
        else:
            result = perform(*arguments)
        if len(outputs) > 1:
            return [np.moveaxis(x, -1, 0) for x in result]
        return np.moveaxis(result, -1, 0)

    return batched


def _scatter(node: Apply) -> Kernel:
    """Add rows into their groups, the gradient of ``effect[group]``, by a sparse product."""
    general = _performed(node)
    op = node.op
    if op.set_instead_of_inc or getattr(op, "ignore_duplicates", False):
        return general
    layout = getattr(op, "idx_list", None) or [getattr(x, "data", 0) for x in node.inputs[2:]]
    # Whole slices may stand before the index arrays; each of those is a vector.
    first = next(i for i, x in enumerate(layout) if not (isinstance(x, slice) and x == slice(None)))
    count = len(layout) - first
    plain = not any(isinstance(x, slice) or x is None for x in layout[first:])
    arrays = node.inputs[-count:]
    plain = plain and all(getattr(x, "ndim", 2) <= 1 and x.dtype != "bool" for x in arrays)
    if not (plain and any(x.ndim for x in arrays)):
        return general

    def scatter(x: np.ndarray, y: np.ndarray, *indices: Any) -> np.ndarray:
        before = x.shape[:first]
        grid = x.shape[first : first + count]
        after = x.shape[first + count :]
        groups = np.ravel_multi_index(tuple(np.int64(i) for i in indices[-count:]), grid, "wrap")
        n = np.size(groups)
        rows = np.moveaxis(np.broadcast_to(y, (*before, n, *after)), first, 0).reshape(n, -1)
        members = scipy.sparse.csc_array((np.ones(n), groups, np.arange(n + 1)), (np.prod(grid), n))
        sums = np.moveaxis((members @ rows).reshape(-1, *before, *after), 0, first)
        return x + sums.reshape(x.shape).astype(x.dtype, copy=False)

    return scatter


@exclusive
def _performed(node: Apply) -> Kernel:
    node = node.clone()  # `perform` may keep things on the node, which belongs to the user
    node.op.prepare_node(node, None, None, "py")

    def perform(*inputs: Any) -> Any:
        cells: list[list[Any]] = [[None] for _ in node.outputs]
        node.op.perform(node, list(inputs), cells)
        return cells[0][0] if len(cells) == 1 else [cell[0] for cell in cells]

    # The loop over a stack passes each item through the same cells.
    return exclusive(perform) if isinstance(node.op, Blockwise) else perform


@exclusive
def _compiled(node: Apply) -> Kernel:
    """Leave a node with an inner graph to PyTensor."""
    free = [place for place, x in enumerate(node.inputs) if not isinstance(x, Constant)]
    inputs = [x.type() if place in free else x for place, x in enumerate(node.inputs)]
    outputs = node.clone_with_new_inputs(inputs).outputs
    function = pytensor.function(
        [inputs[place] for place in free],
        outputs if len(outputs) > 1 else outputs[0],
        mode=Mode(linker="py", optimizer="fast_compile"),
        on_unused_input="ignore",
        accept_inplace=True,
    )
    return exclusive(lambda *values: function(*(values[place] for place in free)))
