"""Telling PyMC's distributions apart, and finding their parts in a graph."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.variable import TensorVariable

from pacbayes_pymc.classes.pymc.interpreter.dependence import read_by_value
from pacbayes_pymc.classes.pymc.interpreter.rewriting import (
    COUNTS,
    applied,
    is_generator,
    is_random,
    substitute,
)

LABELLED = ("Bernoulli", "Categorical")
_NORMALISED_MODULES = (
    "pytensor.tensor.random.basic",
    "pymc.distributions.continuous",
    "pymc.distributions.discrete",
)
_NORMALISED_KINDS = (
    "AutoRegressive",
    "Censored",
    "DiracDelta",
    "Mixture",
    "MvStudentT",
    "RandomWalk",
    "Truncated",
    "ZeroSumNormal",
    "_Hurdle",
)
# The last two inputs of these are a lower and an upper bound.
_BOUNDED = ("Censored", "Truncated", "TruncatedNormal")


def kind_of(variable: Variable) -> str:
    """Name a random variable's distribution."""
    return name_of(variable.owner.op)


def name_of(op: Any) -> str:
    """Name the distribution of an operation."""
    return type(op).__name__.removesuffix("RV")


def is_custom(rv: Variable) -> bool:
    """Whether a distribution is a `pm.CustomDist`."""
    return any(
        kind.__module__.endswith("distributions.custom") for kind in type(rv.owner.op).__mro__
    )


def is_normalised(variables: list[Variable], given: Iterable[Variable] = ()) -> bool:
    """Whether all distributions behind these variables are known to integrate to 1 in PyMC.

    The `given` variables are taken as fixed.
    """
    fixed = set(given) - set(variables)
    return all(
        _is_normalised(x)
        for x in ancestors(variables, blockers=fixed)
        if x.owner and is_random(x.owner) and x not in fixed
    )


def _is_normalised(rv: Variable) -> bool:
    op = rv.owner.op
    if is_custom(rv) and getattr(op, "inline_logprob", False):  # PyMC derives it from `dist`
        return is_normalised(list(op.inner_outputs))
    return (
        (type(op).__module__ in _NORMALISED_MODULES and kind_of(rv) != "Multinomial")
        or kind_of(rv) in _NORMALISED_KINDS
        or getattr(op, "normalised", False)
    )


def resized(rv: TensorVariable, size: Any) -> TensorVariable:
    """Give a distribution another size.

    PyMC gives a resized `CustomDist` the parameters that it was first made with, even in a copy of
    the model. So here it gets its own back.
    """
    found = change_dist_size(rv, size)
    if not (is_custom(rv) and hasattr(rv.owner.op, "inner_outputs")):
        return found
    own = iter(x for x in rv.owner.inputs[1:] if not is_generator(x))
    new_size, *others = found.owner.inputs
    inputs = [new_size, *(x if is_generator(x) else next(own) for x in others)]
    return applied(found.owner, inputs).outputs[found.index]


def unshuffled(variable: Variable) -> Variable:
    """Return a variable as it was before axes were added for broadcasting."""
    while variable.owner and isinstance(variable.owner.op, DimShuffle):
        variable = variable.owner.inputs[0]
    return variable


def bounds_of(node: Apply) -> list[Variable]:
    """Return a censored or truncated distribution's bounds."""
    return node.inputs[-2:] if name_of(node.op) in _BOUNDED else []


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
    return kind_of(rv) == "Censored"


def uncensored(rv: Variable) -> list[Variable]:
    """Return what decides a response before it is censored."""
    return rv.owner.inputs[:-2] if is_censored(rv) else [rv]


def is_index(holder: Variable, outputs: list[Variable]) -> bool:
    """Whether an array picks elements, as group codes do."""
    return holder.dtype.startswith(("int", "uint")) and any(
        "Subtensor" in type(node.op).__name__ and holder in read_by_value(node.inputs[1:])
        for node in toposort(outputs)
    )


def counts(outputs: list[Variable]) -> set[Variable]:
    """Return the variables that are a distribution's number of trials."""
    parts = (n.inputs[2 : 2 + COUNTS.get(type(n.op).__name__, 0)] for n in toposort(outputs))
    return {unshuffled(x) for part in parts for x in part}


def mere_bounds(outputs: list[Variable]) -> set[Variable]:
    """Return the variables that reach the outputs only as bounds, where infinity means none."""
    nodes = [x.owner for x in read_by_value(outputs) if x.owner and bounds_of(x.owner)]
    ends = [x for node in nodes for x in node.outputs]
    otherwise = read_by_value([*outputs, *(x for node in nodes for x in node.inputs[:-2])], ends)
    return set(read_by_value(x for node in nodes for x in bounds_of(node))) - set(otherwise)
