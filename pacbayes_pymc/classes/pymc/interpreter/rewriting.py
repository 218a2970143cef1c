"""Changes to a graph before it is evaluated. The user's own graph stays as it is."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pytensor.tensor as pt
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.variable import TensorVariable

from pacbayes_pymc.classes.pymc.caching import exclusive
from pacbayes_pymc.core.versions import inner_graph

Feed = Mapping[Variable, Any]

# How many leading parameters of a distribution are counts, which NumPy takes as integers only.
COUNTS = {"BinomialRV": 1, "BetaBinomialRV": 1, "MultinomialRV": 1, "HyperGeometricRV": 3}


def is_generator(variable: Variable) -> bool:
    """Whether a variable holds a random generator."""
    return isinstance(variable.type, RandomType)


def is_random(node: Apply) -> bool:
    """Whether a node draws random numbers."""
    return any(map(is_generator, node.inputs))


def has_loop(outputs: Iterable[Variable]) -> bool:
    """Whether a graph holds a `scan`."""
    return any(type(node.op).__name__ == "Scan" for node in toposort(outputs))


def substitute(outputs: Iterable[Variable], replacements: Feed) -> list[Variable]:
    """Return the outputs with some of their ancestors replaced. The originals stay as they are."""
    outputs = list(outputs)
    used = set(ancestors(outputs, blockers=list(replacements)))
    memo = {old: new for old, new in replacements.items() if old in used}
    if not memo:
        return outputs
    for node in toposort(outputs, blockers=list(memo)):
        if any(x in memo for x in node.inputs):
            clone = applied(node, [memo.get(x, x) for x in node.inputs])
            for old, new in zip(node.outputs, clone.outputs, strict=True):
                new.name = old.name
                memo.setdefault(old, new)
    return [memo.get(output, output) for output in outputs]


def applied(node: Apply, inputs: list[Variable]) -> Apply:
    """Apply a node's operation to other inputs, which may be real or of any length."""
    pairs = list(zip(node.inputs, inputs, strict=True))
    if not isinstance(node.op, OpFromGraph) or all(_fits(old, new) for old, new in pairs):
        return node.clone_with_new_inputs(inputs, strict=False)
    inner = inner_graph(node.op)
    places = {
        place: place.type() if _fits(old, new) else new.type()
        for place, (old, new) in zip(inner.inputs, pairs, strict=True)
    }
    op = copy.copy(node.op)
    outputs = substitute(inner.outputs, places)
    OpFromGraph.__init__(op, list(places.values()), outputs, on_unused_input="ignore")
    return op.make_node(*inputs)


def _fits(old: Variable, new: Variable) -> bool:
    """Whether a new input has the old one's dtype, and any length above 1 that it fixes."""
    if not isinstance(old, TensorVariable):
        return True
    lengths = zip(old.type.shape, new.type.shape, strict=True)
    return old.dtype == new.dtype and not any(
        (was or 1) > 1 and now is None for was, now in lengths
    )


def inlined(node: Apply) -> list[Variable]:
    """Return the outputs of a node's inner graph, as functions of the node's inputs."""
    inner = inner_graph(node.op)
    return substitute(inner.outputs, dict(zip(inner.inputs, node.inputs, strict=True)))


def with_common_shapes(outputs: Sequence[Variable], stacks: Feed) -> list[Variable]:
    """Batch a graph, as `vectorize_graph` does, but leave each shape one for all particles.

    A shape for each particle would make whatever is built from it, such as a mixture's
    ``arange``, run particle by particle.
    """
    memo = dict(stacks)
    for node in toposort(outputs):
        if not any(x in memo for x in node.inputs):
            continue
        inputs = [memo.get(x, x) for x in node.inputs]
        if isinstance(node.op, Shape | Shape_i):
            own = inputs[0].shape[inputs[0].ndim - node.inputs[0].ndim :]
            found = [own if isinstance(node.op, Shape) else own[node.op.i]]
        else:
            pairs = list(zip(node.inputs, inputs, strict=True))
            single = [new if new.type.in_same_class(x.type) else x.type() for x, new in pairs]
            found = node.clone_with_new_inputs(single, strict=False).outputs
            if batched := {x: new for x, new in zip(single, inputs, strict=True) if x is not new}:
                found = vectorize_graph(found, batched)
        memo |= dict(zip(node.outputs, found, strict=True))
    return [memo.get(output, output) for output in outputs]


@node_rewriter([OpFromGraph])
def _inline(fgraph: FunctionGraph, node: Apply) -> list[Variable]:
    # PyMC 5's own inlining copies the node's parents, which would then be drawn a second time.
    return inlined(node)


@node_rewriter([RandomVariable])
def _whole_counts(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    rng, size, *parameters = node.inputs
    counts = parameters[: COUNTS.get(type(node.op).__name__, 0)]
    if not any(x.dtype.startswith("float") for x in counts):
        return None
    parameters[: len(counts)] = [pt.cast(x, "int64") for x in counts]
    return list(node.op.make_node(rng, size, *parameters).outputs)


@node_rewriter(None)
def _uncompiled_loop(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """Keep the loops inside distributions, such as LKJ's, from starting a C compiler."""
    if type(node.op).__name__ != "Scan" or node.op.mode is not None or not is_random(node):
        return None
    op = copy.copy(node.op)
    op.mode = "FAST_COMPILE"
    op._fn = None
    return list(Apply(op, node.inputs, [x.type() for x in node.outputs]).outputs)


@node_rewriter([Elemwise])
def _one_branch(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """NumPy evaluates both branches of a switch, so take out a function that they both end in."""
    if node.op != pt.switch:
        return None
    condition, *branches = node.inputs
    yes, no = (x.owner for x in branches)
    if not (yes and no and yes.op == no.op and isinstance(yes.op, Elemwise) and yes.nin == 1):
        return None
    shared = any(len(fgraph.clients[x]) > 1 for x in branches)
    if shared or yes.inputs[0].dtype != no.inputs[0].dtype:
        return None
    return [yes.op(pt.switch(condition, *yes.inputs, *no.inputs))]


@node_rewriter([Elemwise])
def _sure_chance(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """PyMC checks that a chance is at most 1, which that of any log odds but NaN is."""
    if node.op != pt.le:
        return None
    chance, limit = node.inputs
    if not (chance.owner and chance.owner.op == pt.sigmoid and isinstance(limit, Constant)):
        return None
    return [~pt.isnan(*chance.owner.inputs)] if limit.data.size == 1 and limit.data >= 1 else None


FEWER_CALLS = in2out(_one_branch, _sure_chance, ignore_newtrees=False)
INLINE = in2out(_inline, ignore_newtrees=False)
FOR_DRAWING = in2out(_whole_counts, _uncompiled_loop)
SIMPLIFY = ("ShapeOpt", "canonicalize", "specialize")
# These start a C compiler, if only to look for BLAS, or make nodes that batch badly.
_LEFT_OUT = ("cxx_only", "BlasOpt", "local_usmm", "slogdet_specialization")


@exclusive
def rewritten(outputs: Sequence[Variable], *passes: Any) -> list[Variable]:
    """Return a copy after these passes: rewriters, or tuples of PyTensor's names for them."""
    graph = FunctionGraph(outputs=list(outputs), clone=True, copy_inputs=False, copy_orphans=False)
    for step in passes:
        if isinstance(step, tuple):
            rewrite_graph(graph, include=step, exclude=_LEFT_OUT)
        else:
            step.rewrite(graph)
    return list(graph.outputs)


def stabilised(outputs: Sequence[Variable]) -> list[Variable]:
    """Apply the rewrites that a compiled PyMC function relies on for finite values.

    Parameter checks become switches here, before batching. Afterwards one invalid particle would
    fail the check for all.
    """
    checks = in2out(local_check_parameter_to_ninf_switch)
    return rewritten(outputs, checks, ("ShapeOpt", "canonicalize", "stabilize"))
