"""A graph for one parameter value becomes a NumPy function of many particles."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.replace import clone_replace, vectorize_graph
from pytensor.graph.traversal import ancestors, graph_inputs, toposort
from pytensor.tensor.random.basic import CategoricalRV
from pytensor.tensor.random.op import RandomVariable

from pacbayes_pymc.classes.pymc.caching import built_once, exclusive
from pacbayes_pymc.classes.pymc.interpreter.dependence import read_by_value
from pacbayes_pymc.classes.pymc.interpreter.kernels import (
    Kernel,
    is_plain_loop,
    kernel,
    may_be_ragged,
    takes_turns,
)
from pacbayes_pymc.classes.pymc.interpreter.loops import Loop
from pacbayes_pymc.classes.pymc.interpreter.rewriting import (
    FEWER_CALLS,
    FOR_DRAWING,
    INLINE,
    SIMPLIFY,
    Feed,
    has_loop,
    is_generator,
    is_random,
    rewritten,
    with_common_shapes,
)

Values = Sequence[np.ndarray]
Random = np.random.Generator | None
Evaluator = Callable[[Values, Feed, int, Random], list[np.ndarray]]

# Enough to meet both sides of most switches, and few enough for PyTensor's slow Python code.
CHECKED_PARTICLES = 5
# Far above rounding, also of float32 constants, and far below what a wrong formula gives.
_TOLERANCE = 1e-5


class Program:
    """Evaluates outputs node by node. It keeps no state, so threads can share it."""

    def __init__(self, outputs: Sequence[Variable]) -> None:
        self._graph = list(outputs)
        nodes = list(toposort(outputs))
        variables = dict.fromkeys([*ancestors(outputs), *(x for n in nodes for x in n.outputs)])
        slots = {variable: place for place, variable in enumerate(variables)}
        self._initial = [x.data if isinstance(x, Constant) else None for x in slots]
        fed = [x for x in slots if x.owner is None and not isinstance(x, Constant)]
        self._inputs = [(x, slots[x]) for x in fed if not is_generator(x)]
        self._generators = [(x, slots[x]) for x in fed if is_generator(x)]
        self.slow_steps = [str(getattr(n.op, "core_op", n.op)) for n in nodes if takes_turns(n)]
        self._outputs = [slots[output] for output in outputs]
        last_use = {slots[x]: node for node in nodes for x in node.inputs}
        self._steps = [
            (
                (_sampler if is_random(node) else _loop if is_plain_loop(node) else kernel)(node),
                is_random(node),
                [slots[x] for x in node.inputs],
                [slots[x] for x in node.outputs],
                {slots[x] for x in node.inputs if last_use[slots[x]] is node} - {*self._outputs},
            )
            for node in nodes
        ]

    def __reduce__(self) -> tuple[type, tuple[list[Variable]]]:
        return Program, (self._graph,)

    def __call__(self, feed: Feed, rng: np.random.Generator | None = None) -> list[np.ndarray]:
        """Return the outputs, given a value for every input and shared variable.

        Without `rng`, the feed has to hold the graph's generators too.
        """
        values = self._initial.copy()
        for variable, place in self._inputs if rng else self._inputs + self._generators:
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


def _loop(node: Apply) -> Kernel:
    return Loop(node, Program)


def _categorical(rng: np.random.Generator, p: np.ndarray, size: Any) -> np.ndarray:
    """Make PyTensor's very draws, without its Python loop over them."""
    shape = p.shape[:-1] if size is None else size
    uniform = rng.uniform(size=shape)
    return (np.broadcast_to(p.cumsum(axis=-1), (*shape, p.shape[-1])) < uniform[..., None]).sum(-1)


def _sampler(node: Apply) -> Kernel:
    """Draw from the caller's generator, and never from those that the model holds."""
    op = node.op
    if isinstance(op, RandomVariable):
        draw: Kernel = _categorical if isinstance(op, CategoricalRV) else op.rng_fn

        def sample(rng: Random, fed: Any, size: Any, *parameters: Any) -> list[Any]:
            fed = copy.deepcopy(fed) if fed else None  # as PyTensor does
            draws = draw(rng or fed, *parameters, None if size is None else tuple(size))
            return [fed, np.asarray(draws, dtype=op.dtype)]

        return sample
    inner = kernel(node)
    generators = [is_generator(x) for x in node.inputs]
    return lambda rng, *values: inner(
        *(_spawned(rng) if rng and own else x for own, x in zip(generators, values, strict=True))
    )


def _spawned(rng: np.random.Generator) -> np.random.Generator:
    """Return an independent generator, since PyTensor copies the one that it is given."""
    return np.random.default_rng(rng.integers(2**63, size=2))


class Original:
    """Evaluates outputs for one parameter value by PyTensor's Python code. Nothing is compiled."""

    def __init__(self, outputs: Sequence[Variable]) -> None:
        self._outputs = list(outputs)
        self._inputs = [x for x in graph_inputs(outputs) if not isinstance(x, Constant)]

    def __reduce__(self) -> tuple[type, tuple[list[Variable]]]:
        return Original, (self._outputs,)

    @built_once
    def _function(self) -> Any:
        places = {x: x.type() for x in self._inputs}
        return pytensor.function(
            list(places.values()),
            clone_replace(self._outputs, places),
            mode=Mode(linker="py", optimizer=None),
            accept_inplace=True,
            trust_input=True,
        )

    @exclusive
    def __call__(self, feed: Feed, rng: np.random.Generator | None = None) -> list[np.ndarray]:
        """Return the outputs. Without `rng`, the feed has to hold the graph's generators too."""
        values = [_spawned(rng) if rng and is_generator(x) else feed[x] for x in self._inputs]
        arguments = [x if isinstance(x, np.random.Generator) else np.asarray(x) for x in values]
        with np.errstate(all="ignore"):
            return [np.array(x) for x in self._function(*arguments)]


def agree(found: np.ndarray, expected: np.ndarray) -> bool:
    """Whether two results differ by rounding only. All that is not finite counts as alike."""
    finite = np.isfinite(expected)
    if found.shape != expected.shape or (np.isfinite(found) != finite).any():
        return False
    if not finite.any():
        return True
    wanted = expected[finite].astype(float)
    # A value near zero may be the difference of terms as large as its neighbours.
    slack = _TOLERANCE * np.median(np.abs(wanted)) + _TOLERANCE**2
    return bool(np.allclose(found[finite], wanted, rtol=_TOLERANCE, atol=slack))


class _WithFallback:
    """Evaluates outputs for many particles by the fastest path that can be trusted.

    The paths are the interpreter on all particles at once, the interpreter on one at a time, and
    PyTensor. A path that raises hands over to the next. The first call is compared with PyTensor,
    and after a difference only PyTensor is used.
    """

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self._inputs = list(inputs)
        # An inner graph would be run particle by particle.
        self._outputs = rewritten(outputs, INLINE, FOR_DRAWING)
        self._stacks = [pt.tensor(dtype=x.dtype, shape=(None, *x.type.shape)) for x in inputs]
        self.checked = False
        self.differs = False

    def _vectorised(self) -> list[Variable]:
        """Return the outputs for the inputs' stacks."""
        raise NotImplementedError

    def _agrees(self, values: Values, feed: Feed) -> bool:
        """Whether the interpreter gives PyTensor's results."""
        raise NotImplementedError

    @built_once
    def _program(self) -> Program | None:
        try:
            outputs = self._vectorised()
            ragged = any(may_be_ragged(node, self._stacks) for node in toposort(outputs))
            return None if ragged else Program(outputs)
        except Exception:  # PyTensor has many ways to say that it cannot batch a node
            return None

    @built_once
    def _single(self) -> Program:
        return Program(self._outputs)

    @built_once
    def _reference(self) -> Original:
        return Original(self._outputs)

    def _at_once(self, values: Values, feed: Feed, size: int, rng: Random) -> list[np.ndarray]:
        assert self._program is not None
        results = self._program({**feed, **dict(zip(self._stacks, values, strict=True))}, rng)
        for place, (x, output) in enumerate(zip(results, self._outputs, strict=True)):
            if x.ndim == output.ndim or len(x) != size:  # it is the same for all particles
                results[place] = np.broadcast_to(x, (size, *x.shape[x.ndim - output.ndim :]))
        return results

    def _one_by_one(self, values: Values, feed: Feed, size: int, rng: Random) -> list[np.ndarray]:
        return self._loop(self._single, values, feed, size, rng)

    def _by_pytensor(self, values: Values, feed: Feed, size: int, rng: Random) -> list[np.ndarray]:
        return self._loop(self._reference, values, feed, size, rng)

    def _loop(
        self, function: Program | Original, values: Values, feed: Feed, size: int, rng: Random
    ) -> list[np.ndarray]:
        """Evaluate particle by particle. A singular matrix spoils its own particle only."""
        results = {}
        for j in range(size):
            own = {x: stack[j, ...] for x, stack in zip(self._inputs, values, strict=True)}
            try:
                # A view would keep all steps of a loop in memory.
                results[j] = [x.copy() for x in function({**feed, **own}, rng)]
            except np.linalg.LinAlgError:
                if not results and j == size - 1:
                    raise
        spoiled = [np.full(x.shape, np.nan) for x in next(iter(results.values()))]
        columns = zip(*(results.get(j, spoiled) for j in range(size)), strict=True)
        return [np.stack(column) for column in columns]

    def _paths(self) -> list[Evaluator]:
        if self.differs:
            return [self._by_pytensor]
        slow: list[Evaluator] = [self._one_by_one, self._by_pytensor]
        return slow if self._program is None else [self._at_once, *slow]

    @exclusive
    def check(self, values: Values, feed: Feed) -> None:
        """Compare the interpreter with PyTensor at the first few particles, unless that is done."""
        if self.checked:
            return
        try:
            self.differs = not self._agrees(values, feed)
        except Exception:
            # PyTensor has no answer. If no path has one, the input is at fault: try the next.
            first = [x[:1] for x in values]
            _first_to_work(self._paths(), first, feed, 1, np.random.default_rng(0))
        self.checked = True

    def __call__(
        self, values: Values, feed: Feed, size: int | None = None, rng: Random = None
    ) -> list[np.ndarray]:
        """Evaluate at each particle's `values`. A `Sampler` may have none, so it takes a size."""
        if not self.checked:
            self.check(values, feed)
        size = len(values[0]) if size is None else size
        return _first_to_work(self._paths(), values, feed, size, rng)


def _first_to_work(paths: Sequence[Callable[..., Any]], *arguments: Any) -> list[np.ndarray]:
    errors = []
    for path in paths:
        try:
            return path(*arguments)
        except MemoryError:
            raise
        except Exception as error:
            errors.append(error)
    # The interpreter's error for one particle is the plainest, where there is one.
    raise errors[-2:][0]


class Batched(_WithFallback):
    """Outputs with a leading axis of particles, for inputs that have one too."""

    def _vectorised(self) -> list[Variable]:
        stacks = dict(zip(self._inputs, self._stacks, strict=True))
        # A loop's length is often a shape, and has to be the same for all.
        batch = with_common_shapes if has_loop(self._outputs) else vectorize_graph
        return rewritten(batch(self._outputs, stacks), SIMPLIFY, FEWER_CALLS)

    @built_once
    def _reference(self) -> Original:
        return Original(rewritten(self._outputs, SIMPLIFY))

    def _agrees(self, values: Values, feed: Feed) -> bool:
        few = [x[:CHECKED_PARTICLES] for x in values]
        arguments = (few, feed, len(few[0]), None)
        # The graph as it stands is quicker to set up, but may overflow where PyMC's would not.
        expected = self._loop(Original(self._outputs), *arguments)
        try:
            found = self._paths()[0](*arguments)
        except Exception:
            vars(self)["_program"] = None
            try:
                found = self._one_by_one(*arguments)
            except Exception:
                return False
        return _all_agree(found, expected) or _all_agree(found, self._by_pytensor(*arguments))

    def stacked(self) -> tuple[list[Variable], list[Variable]]:
        """Return the inputs and outputs for all particles at once, if known to be right."""
        if self.differs or not (self.checked and self._program):
            raise NotImplementedError
        return self._stacks, self._program._graph

    @property
    def slowness(self) -> str | None:
        """Why the particles are not all evaluated at once, if they are not."""
        if self.differs:
            return "the fast evaluation does not reproduce PyMC's"
        if self._program is None:
            return "its graph cannot be evaluated for many draws at once"
        steps = dict.fromkeys(step.partition("{")[0] for step in self._program.slow_steps)
        return f"there is no fast code for {', '.join(steps)}" if steps else None


class BatchedRows(Batched):
    """Likewise, where each particle also has rows of its own. All have equally many."""

    def _vectorised(self) -> list[Variable]:
        stacks = dict(zip(self._inputs, self._stacks, strict=True))
        return rewritten(with_common_shapes(self._outputs, stacks), SIMPLIFY)


def _all_agree(found: Values, expected: Values) -> bool:
    pairs = zip(found, expected, strict=True)
    return all(all(map(agree, ours, theirs)) for ours, theirs in pairs)


class Sampler(_WithFallback):
    """Draws random outputs independently for each particle; at once, where the graph allows."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        super().__init__(inputs, outputs)
        self._stacks.append(pt.vector("particles"))

    def _vectorised(self) -> list[Variable]:
        # Not simplified, since rewrites may merge or reshape random nodes.
        graph = FunctionGraph(
            outputs=self._outputs, clone=True, copy_inputs=False, copy_orphans=False
        )
        # A node with no batched parameter would be drawn once and shared by all particles.
        particle = pt.scalar("particle")
        for node in filter(is_random, graph.toposort()):
            if not isinstance(node.op, RandomVariable):
                raise NotImplementedError
            spread = node.inputs[2].type.filter_variable(pt.second(particle, node.inputs[2]))
            graph.change_node_input(node, 2, spread, import_missing=True)
        stacks = dict(zip([*self._inputs, particle], self._stacks, strict=True))
        return with_common_shapes(graph.outputs, stacks)

    @property
    def steps_through_a_series(self) -> bool:
        """Whether each draw is a loop in PyTensor's Python code, as for an autoregression."""
        return has_loop(self._outputs)

    def _at_once(self, values: Values, feed: Feed, size: int, rng: Random) -> list[np.ndarray]:
        return super()._at_once([*values, np.zeros(size)], feed, size, rng)

    def _agrees(self, values: Values, feed: Feed) -> bool:
        """Given equal generators, one draw has to be the very one that PyTensor makes."""
        sources = [x for x in ancestors(self._outputs) if x.owner is None and is_generator(x)]

        def draw(path: Evaluator) -> list[np.ndarray]:
            seeded = {x: np.random.default_rng(seed) for seed, x in enumerate(sources)}
            return path([x[:1] for x in values], {**feed, **seeded}, 1, None)

        # Two nodes with one generator would be independent here, but alike in PyTensor.
        nodes = {x.owner for x in read_by_value(self._outputs) if x.owner}
        used = [x for node in nodes for x in node.inputs if is_generator(x)]
        if len(set(used)) < len(used):
            return False
        expected = draw(self._by_pytensor)
        return _all_agree(_first_to_work([partial(draw, x) for x in self._paths()]), expected)
