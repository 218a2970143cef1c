"""A graph for one parameter value becomes a NumPy function of many particles."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from pacbayes_pymc.pymc_bridge.kernels import Kernel, kernel
from pacbayes_pymc.pymc_bridge.versions import inline_ofg_node

Feed = Mapping[Variable, Any]
_FLAG_LOCK = threading.RLock()


class Program:
    """Evaluates outputs node by node. It keeps no state, so threads can share it."""

    def __init__(self, outputs: Sequence[Variable]) -> None:
        self._graph = list(outputs)
        nodes = list(toposort(outputs))
        slots = {variable: place for place, variable in enumerate(ancestors(outputs))}
        for node in nodes:
            for output in node.outputs:
                slots.setdefault(output, len(slots))
        self._initial = [x.data if isinstance(x, Constant) else None for x in slots]
        self._inputs = [
            (x, place)
            for x, place in slots.items()
            if x.owner is None and not isinstance(x, Constant) and not is_generator(x)
        ]
        self._outputs = [slots[output] for output in outputs]
        last_use = {slots[x]: node for node in nodes for x in node.inputs}
        self._steps = [
            (
                _sampler(node) if (random := is_random(node)) else kernel(node),
                random,
                [slots[x] for x in node.inputs],
                [slots[x] for x in node.outputs],
                {slots[x] for x in node.inputs if last_use[slots[x]] is node} - {*self._outputs},
            )
            for node in nodes
        ]

    def __reduce__(self) -> tuple[type, tuple[list[Variable]]]:
        return Program, (self._graph,)

    def __call__(self, feed: Feed, rng: np.random.Generator | None = None) -> list[np.ndarray]:
        """Return the outputs, given a value for every input and shared variable."""
        values = self._initial.copy()
        for variable, place in self._inputs:
            values[place] = feed[variable]
        with np.errstate(all="ignore"):
            for function, random, sources, targets, spent in self._steps:
                arguments = [values[place] for place in sources]
                result = function(rng, *arguments) if random else function(*arguments)
                if len(targets) == 1:
                    values[targets[0]] = result
                else:
                    for place, value in zip(targets, result, strict=True):
                        values[place] = value
                for place in spent:
                    values[place] = None
        return [np.asarray(values[place]) for place in self._outputs]


def is_generator(variable: Variable) -> bool:
    """Whether a variable holds a random generator."""
    return isinstance(variable.type, RandomType)


def is_random(node: Apply) -> bool:
    """Whether a node draws random numbers."""
    return any(map(is_generator, node.inputs))


def _sampler(node: Apply) -> Kernel:
    """Draw from the caller's generator, and never from those that the model holds."""
    op = node.op
    if isinstance(op, RandomVariable):

        def sample(rng: np.random.Generator, _: Any, size: Any, *parameters: Any) -> list[Any]:
            draws = op.rng_fn(rng, *parameters, None if size is None else tuple(size))
            return [None, np.asarray(draws, dtype=op.dtype)]

        return sample
    inner, generators = kernel(node), [is_generator(x) for x in node.inputs]
    return lambda rng, *values: inner(
        *(
            np.random.default_rng(rng.integers(2**63, size=2)) if generator else value
            for generator, value in zip(generators, values, strict=True)
        )
    )


def substitute(outputs: Iterable[Variable], replacements: Feed) -> list[Variable]:
    """Return the outputs with some of their ancestors replaced. The originals stay as they are."""
    outputs = list(outputs)
    used = set(ancestors(outputs, blockers=list(replacements)))
    pairs = {old: new for old, new in replacements.items() if old in used}
    if not pairs:
        return outputs
    memo = dict(pairs)
    for node in toposort(outputs, blockers=list(pairs)):
        if any(x in memo for x in node.inputs):
            inputs = [memo.get(x, x) for x in node.inputs]
            clone = node.clone_with_new_inputs(inputs, strict=False)
            for old, new in zip(node.outputs, clone.outputs, strict=True):
                new.name = old.name
                memo.setdefault(old, new)
    return [memo.get(output, output) for output in outputs]


@node_rewriter([OpFromGraph])
def _inline(fgraph: FunctionGraph, node: Apply) -> list[Variable]:
    return list(inline_ofg_node(node))


_INLINE = in2out(_inline, ignore_newtrees=False)


def _rewritten(outputs: Sequence[Variable], *passes: Any) -> list[Variable]:
    graph = FunctionGraph(outputs=list(outputs), clone=True, copy_inputs=False, copy_orphans=False)
    # Without the flag, folding a constant would start a C compiler.
    with _FLAG_LOCK, pytensor.config.change_flags(cxx=""):
        for step in passes:
            if isinstance(step, tuple):
                rewrite_graph(
                    graph, include=step, exclude=("cxx_only", "BlasOpt", "slogdet_specialization")
                )
            else:
                step.rewrite(graph)
    return list(graph.outputs)


def stabilised(outputs: Sequence[Variable]) -> list[Variable]:
    """Apply the rewrites that a compiled PyMC function relies on for finite values.

    Parameter checks become switches here, before batching. Afterwards one invalid particle would
    fail the check for all.
    """
    checks = in2out(local_check_parameter_to_ninf_switch)
    return _rewritten(outputs, checks, ("ShapeOpt", "canonicalize", "stabilize"))


class Batched:
    """Outputs with a leading axis of particles, for inputs that have one too."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self._ndims = [output.ndim for output in outputs]
        self._inputs = [pt.tensor(dtype=x.dtype, shape=(None, *x.type.shape)) for x in inputs]
        outputs = _rewritten(outputs, _INLINE)  # an inner graph would be run particle by particle
        self._originals, self._single = list(inputs), Program(outputs)
        try:
            batched = vectorize_graph(outputs, dict(zip(inputs, self._inputs, strict=True)))
        except (NotImplementedError, TypeError, ValueError):
            self._program = None
        else:
            self._program = Program(self._simplified(batched))

    @staticmethod
    def _simplified(outputs: list[Variable]) -> list[Variable]:
        return _rewritten(outputs, ("ShapeOpt", "canonicalize", "specialize"))

    def __call__(
        self, values: Sequence[np.ndarray], feed: Feed, rng: np.random.Generator | None = None
    ) -> list[np.ndarray]:
        """Evaluate at each particle's `values`."""
        if self._program is None:
            return _in_a_loop(self._single, self._originals, values, feed, len(values[0]), rng)
        results = self._program({**feed, **dict(zip(self._inputs, values, strict=True))}, rng)
        size = len(values[0])
        return [
            x if x.ndim > ndim and len(x) == size else _repeated(x, size, ndim)
            for x, ndim in zip(results, self._ndims, strict=True)
        ]


def _in_a_loop(
    program: Program,
    inputs: Sequence[Variable],
    values: Sequence[np.ndarray],
    feed: Feed,
    size: int,
    rng: np.random.Generator | None,
) -> list[np.ndarray]:
    """Evaluate particle by particle, for a graph that cannot be batched."""
    results = [
        program({**feed, **{x: v[j] for x, v in zip(inputs, values, strict=True)}}, rng)
        for j in range(size)
    ]
    return [np.stack(column) for column in zip(*results, strict=True)]


def _repeated(x: np.ndarray, size: int, ndim: int) -> np.ndarray:
    return np.broadcast_to(x, (size, *x.shape[x.ndim - ndim :]))


class _BatchedDraws(Batched):
    @staticmethod
    def _simplified(outputs: list[Variable]) -> list[Variable]:
        return outputs  # rewrites may merge or reshape random nodes


class Sampler:
    """Draws random outputs independently for each particle; at once, where the graph allows."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        outputs = _rewritten(outputs, _INLINE)
        self._inputs, self._single = list(inputs), Program(outputs)
        self._batched = _batched_draws(inputs, outputs)

    def __call__(
        self, values: Sequence[np.ndarray], feed: Feed, size: int, rng: np.random.Generator
    ) -> list[np.ndarray]:
        """Return `size` draws, each given one particle's `values`."""
        if self._batched is not None:
            with suppress(NotImplementedError):  # a distribution that draws one value at a time
                return self._batched([np.zeros(size), *values], feed, rng)
        return _in_a_loop(self._single, self._inputs, values, feed, size, rng)


def _batched_draws(inputs: Sequence[Variable], outputs: list[Variable]) -> Batched | None:
    graph = FunctionGraph(outputs=outputs, clone=True, copy_inputs=False, copy_orphans=False)
    random = [node for node in graph.toposort() if is_random(node)]
    if not all(isinstance(node.op, RandomVariable) and len(node.inputs) > 2 for node in random):
        return None
    # A node with no batched parameter would be drawn once and shared by all particles.
    particle = pt.scalar("particle")
    try:
        for node in random:
            spread = node.inputs[2].type.filter_variable(pt.second(particle, node.inputs[2]))
            graph.change_node_input(node, 2, spread, import_missing=True)
        return _BatchedDraws([particle, *inputs], graph.outputs)
    except (NotImplementedError, TypeError, ValueError):
        return None


def read_by_value(outputs: Iterable[Variable], blockers: Iterable[Variable] = ()) -> list[Variable]:
    """Return the variables whose values, and not just their shapes, reach the outputs."""
    seen: dict[Variable, None] = {}
    stack, ends = list(outputs), set(blockers)
    while stack:
        if (variable := stack.pop()) in seen:
            continue
        seen[variable], node = None, variable.owner
        if node and variable not in ends and type(node.op).__name__ not in ("Shape", "Shape_i"):
            fills = type(getattr(node.op, "scalar_op", None)).__name__ == "Second"
            stack += node.inputs[1:] if fills else node.inputs
    return list(seen)
