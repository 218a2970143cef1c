"""The variables that a learned prior treats apart: effects by group, ordered and LKJ ones."""

from collections.abc import Mapping
from typing import Any

from pymc.distributions.transforms import Ordered
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Mul

from pacbayes_pymc.classes.pymc.graph.structure import Structure


def group_effects(
    structure: Structure, shapes: Mapping[Variable, tuple[int, ...]]
) -> set[Variable]:
    """Return the variables that rows pick from by their group, and that have a population.

    That population is in their own prior, or in a variable that multiplies them.
    """
    free = set(structure.free)
    graph = [
        x for x in ancestors(structure.row_outputs, blockers=free) if x.owner and x not in free
    ]

    def behind(variable: Variable) -> set[Variable]:
        return free.intersection(ancestors([variable], blockers=free))

    picked = set()
    for x in graph:
        if type(x.owner.op).__name__.startswith("AdvancedSubtensor"):
            source, *codes = x.owner.inputs
            arrays = {rv for rv in behind(source) if shapes[rv]}
            longest = max((max(shapes[rv]) for rv in arrays), default=0)
            if not any(map(behind, codes)):
                picked |= {rv for rv in arrays if longest in shapes[rv] and not is_lkj(rv)}
    pooled = {rv for rv in picked if any(map(behind, rv.owner.inputs))}
    for x in graph:
        is_product = isinstance(getattr(x.owner.op, "scalar_op", None), Mul)
        if is_product or "Dot" in type(getattr(x.owner.op, "core_op", x.owner.op)).__name__:
            factors = list(map(behind, x.owner.inputs))
            if any(own and not own & picked for own in factors):
                pooled |= picked & set().union(*factors)
    return pooled


def is_lkj(rv: Variable) -> bool:
    """Whether this is a matrix of correlations, or a packed factor of covariances."""
    return "LKJ" in type(rv.owner.op).__name__


def is_ordered(transform: Any) -> bool:
    """Whether a transform keeps the elements in ascending order."""
    parts = getattr(transform, "transform_list", [transform])
    return any(isinstance(own, Ordered) and getattr(own, "ascending", True) for own in parts)
