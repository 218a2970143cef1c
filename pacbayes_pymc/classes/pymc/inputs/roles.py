"""What a graph does with an array of rows, which decides the values that it may hold."""

from collections.abc import Iterable

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.variable import TensorVariable

from pacbayes_pymc.classes.pymc.interpreter.dependence import read_by_value
from pacbayes_pymc.classes.pymc.interpreter.rewriting import COUNTS, substitute

# The last two inputs of these are a lower and an upper bound.
_BOUNDED = ("CensoredRV", "TruncatedRV", "TruncatedNormalRV")


def unshuffled(variable: Variable) -> Variable:
    """Return a variable as it was before axes were added for broadcasting."""
    while variable.owner and isinstance(variable.owner.op, DimShuffle):
        variable = variable.owner.inputs[0]
    return variable


def is_index(holder: Variable, outputs: list[Variable]) -> bool:
    """Whether an array picks elements, as group codes do."""
    return holder.dtype.startswith(("int", "uint")) and any(
        "Subtensor" in type(node.op).__name__ and holder in read_by_value(node.inputs[1:])
        for node in toposort(outputs)
    )


def counts(outputs: Iterable[Variable]) -> set[Variable]:
    """Return the variables that are a distribution's number of trials."""
    found = set()
    for node in toposort(list(outputs)):
        for variable in node.inputs[2 : 2 + COUNTS.get(type(node.op).__name__, 0)]:
            found.add(unshuffled(variable))
    return found


def bounds_of(node: Apply) -> list[Variable]:
    """Return a censored or truncated distribution's bounds."""
    return node.inputs[-2:] if type(node.op).__name__ in _BOUNDED else []


def logp(rv: TensorVariable, value: TensorVariable) -> TensorVariable:
    """Return PyMC's log density, which sees that a side is open only in a bare constant."""
    bounds = {}
    for bound in (x for node in toposort([rv]) for x in bounds_of(node) if x.owner):
        bare = unshuffled(bound)
        if isinstance(bare, Constant) and bare.data.size == 1:
            bounds[bound] = pt.constant(np.reshape(bare.data, (1,) * bound.ndim))
    return pm.logp(substitute([rv], bounds)[0], value, warn_rvs=False)


def is_censored(rv: Variable) -> bool:
    """Whether a distribution is `pm.Censored`."""
    return type(rv.owner.op).__name__ == "CensoredRV"


def uncensored(rv: Variable) -> list[Variable]:
    """Return what decides a response before it is censored."""
    return rv.owner.inputs[:-2] if is_censored(rv) else [rv]


def mere_bounds(outputs: list[Variable]) -> set[Variable]:
    """Return the variables that reach the outputs only as bounds, where infinity means none."""
    nodes = [x.owner for x in read_by_value(outputs) if x.owner and bounds_of(x.owner)]
    ends = [x for node in nodes for x in node.outputs]
    otherwise = read_by_value([*outputs, *(x for node in nodes for x in node.inputs[:-2])], ends)
    return set(read_by_value(x for node in nodes for x in bounds_of(node))) - set(otherwise)
