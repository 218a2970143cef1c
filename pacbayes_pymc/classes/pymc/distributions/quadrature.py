"""The mean and the quantiles of a distribution of which only the density is known.

Each is found on a grid that is moved until no cell holds much of the mass. A result depends on its
own parameters alone, so it is a prediction like any other.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.replace import _vectorize_node
from pytensor.tensor.variable import TensorVariable

from pacbayes_pymc.classes.pymc.caching import built_once
from pacbayes_pymc.classes.pymc.distributions import kinds
from pacbayes_pymc.classes.pymc.interpreter.program import Batched
from pacbayes_pymc.classes.pymc.interpreter.rewriting import (
    INLINE,
    is_generator,
    is_random,
    rewritten,
    stabilised,
    substitute,
)
from pacbayes_pymc.data import blocks

# So many nodes give a mean within about a thousandth of the spread.
NODES = 65
# The first grid lies around a point of the support, from this near to this far, and has that point.
_STEPS = np.geomspace(1e-4, 1e7, NODES // 2)
_FIRST_GRID = np.concatenate([-_STEPS[::-1], [0], _STEPS])
# A grid is fine enough if no cell could hold a larger share. Each round narrows it about 20-fold.
_LARGEST_SHARE = 0.12
_MOST_ROUNDS = 12
# Keeps the grids of a block of draws in the processor's cache.
_CELLS = 2**16
# The density at 0 is taken for a probability if it completes the integral to 1 within this.
_ATOM_TOLERANCE = 0.01

LogDensities = Callable[[np.ndarray], np.ndarray]


class Quadrature(Op):
    """From a distribution's parameters to each row's mean, or to its quantile at the last input.

    With `batched`, every input has a first axis of draws, which may have the length 1.
    """

    def __init__(self, density: "Density", quantile: bool, batched: bool = False) -> None:
        self.density = density
        self.quantile = quantile
        self.batched = batched

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, list(inputs), [pt.dmatrix() if self.batched else pt.dvector()])

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        stacks = [np.asarray(x) if self.batched else np.asarray(x)[None] for x in inputs]
        found = self.solved(stacks)
        output_storage[0][0] = found if self.batched else found[0]

    def solved(self, stacks: list[np.ndarray]) -> np.ndarray:
        """Return draws × rows of results, given the inputs with their axis of draws."""
        size = max(map(len, stacks))
        stacks = [np.broadcast_to(x, (size, *x.shape[1:])) for x in stacks]
        rows = stacks[0].shape[1]
        parts = blocks(size, rows * NODES, _CELLS)
        return np.concatenate([self._block([x[part] for x in stacks]) for part in parts])

    def _block(self, stacks: list[np.ndarray]) -> np.ndarray:
        from pacbayes_pymc.classes.pymc.distributions import grids

        centres, lower, upper, *parameters = stacks
        levels = parameters.pop() if self.quantile else None
        whole = self.density.whole

        def log_densities(nodes: np.ndarray) -> np.ndarray:
            by_draw = np.moveaxis(nodes.reshape(*centres.shape, -1), 2, 1)
            (found,) = self.density.function([*parameters, by_draw], {})
            found = np.where(found < np.inf, found, -np.inf)
            return np.ascontiguousarray(np.moveaxis(found, 1, 2)).reshape(nodes.shape)

        nodes, logs = settled(log_densities, centres, whole, lower[..., None], upper[..., None])
        atoms = np.exp(log_densities(np.zeros((len(nodes), 1)))[:, 0]) * (not whole)
        wanted = np.full(len(nodes), np.nan) if levels is None else levels.ravel()
        found = grids.summarise(nodes, logs, atoms, wanted, whole, _ATOM_TOLERANCE)
        return found.reshape(centres.shape)


def settled(
    log_densities: LogDensities, centres: np.ndarray, whole: bool, lower: Any, upper: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Return each grid and its log densities, moved once more and halved when it is fine enough."""
    from pacbayes_pymc.classes.pymc.distributions import grids

    nodes = np.clip(centres[..., None] + _FIRST_GRID, lower, upper).reshape(-1, NODES)
    nodes = nodes.round() if whole else nodes
    moving = np.ones(len(nodes), dtype=bool)
    logs = log_densities(nodes)
    for _ in range(_MOST_ROUNDS):
        moving &= grids.refine(nodes, logs, moving, whole) > _LARGEST_SHARE
        logs = log_densities(nodes)
        if not moving.any():
            break
    middles = (nodes[:, 1:] + nodes[:, :-1]) / 2
    middles = np.floor(middles) if whole else middles
    places = np.arange(1, NODES)
    return np.insert(nodes, places, middles, 1), np.insert(logs, places, log_densities(middles), 1)


@_vectorize_node.register(Quadrature)
def _batched(op: Quadrature, node: Apply, *inputs: TensorVariable) -> Apply:
    pairs = zip(node.inputs, inputs, strict=True)
    stacks = [new if new.ndim > old.ndim else new[None] for old, new in pairs]
    return Quadrature(op.density, op.quantile, batched=True).make_node(*stacks)


class Density:
    """The log density of a vector's distribution at nodes × rows, for many draws."""

    def __init__(self, rv: TensorVariable) -> None:
        self.whole = not rv.dtype.startswith("float")
        self.parameters = list(dict.fromkeys(_parameters_of(rv)))
        self._places = [x.type() for x in self.parameters]
        (self._rv,) = substitute([rv], dict(zip(self.parameters, self._places, strict=True)))

    @built_once
    def function(self) -> Batched:
        """Takes the parameters, and then the nodes."""
        nodes = pt.dmatrix()
        log_densities = kinds.logp(self._rv, pt.cast(nodes, "int64") if self.whole else nodes)
        return Batched([*self._places, nodes], stabilised([log_densities]))


def _parameters_of(rv: Variable) -> Iterator[Variable]:
    """Yield the inputs of a distribution and of its components, but for constants."""
    for own in rv.owner.inputs:
        if own.owner and is_random(own.owner) and own.name is None and not is_generator(own):
            yield from _parameters_of(own)
        elif not (is_generator(own) or isinstance(kinds.unshuffled(own), Constant)):
            yield own


def integrated(rv: TensorVariable, *levels: TensorVariable) -> TensorVariable:
    """Return the mean of each element of a vector's distribution, or its quantile at a level."""
    density = Density(rv)
    lower, upper = kinds.bounds_of(rv.owner) or (-np.inf, np.inf)
    try:
        centre = support_point(rv)
    except (NotImplementedError, TypeError, ValueError):
        centre = 0.0
    rows = pt.zeros((size_of(rv)[0],))
    centre = pt.switch(pt.abs(centre) < np.inf, centre, 0.0)
    spans = [pt.cast(rows + x, "float64") for x in (pt.clip(centre, lower, upper), lower, upper)]
    return Quadrature(density, bool(levels))(*spans, *density.parameters, *levels)


def size_of(rv: TensorVariable) -> TensorVariable:
    """Return the shape as a graph that does not draw the variable."""
    return rewritten([rv.shape], INLINE, ("ShapeOpt", "canonicalize"))[0]
