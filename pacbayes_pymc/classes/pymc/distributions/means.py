"""What a distribution predicts: its mean, or the probabilities of its labels."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions import moments
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Constant, Variable
from pytensor.tensor.variable import TensorVariable

from pacbayes_pymc.classes.pymc.distributions import truncation
from pacbayes_pymc.classes.pymc.inputs import roles
from pacbayes_pymc.classes.pymc.interpreter.original import is_generator
from pacbayes_pymc.classes.pymc.interpreter.rewriting import applied, is_random, substitute
from pacbayes_pymc.core.versions import inner_graph

# Added to each label's share, so that shares which all underflow give equal probabilities.
_LEAST_SHARE = 1e-300
_MIXTURES = ("Mixture", "MarginalMixture")


def kind_of(variable: Variable) -> str:
    """Name a random variable's distribution."""
    return _kind(variable.owner.op)


def _kind(op: Any) -> str:
    return type(op).__name__.removesuffix("RV")


def is_custom(rv: Variable) -> bool:
    """Whether a distribution is a `pm.CustomDist`."""
    return any(
        kind.__module__.endswith("distributions.custom") for kind in type(rv.owner.op).__mro__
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


def mean(rv: TensorVariable) -> TensorVariable:
    """Return a distribution's mean: PyMC's formula, unless some version lacks it or errs."""
    kind = kind_of(rv)
    if kind in _MIXTURES:
        _, weights, *components = rv.owner.inputs
        means = [mean(component) for component in components]
        axis = -1 - components[0].owner.op.ndim_supp
        weights = pt.shape_padright(weights, -1 - axis)
        return (weights * (pt.stack(means, axis=axis) if means[1:] else means[0])).sum(axis=axis)
    if is_custom(rv) and hasattr(rv.owner.op, "inner_outputs"):
        return mean(drawn_from(rv))
    if kind == "Censored":
        return mean(rv.owner.inputs[0])
    if kind == "_Hurdle":
        _, weights, _, positive = rv.owner.inputs
        return weights[..., 1] * mean(positive)
    if kind in ("Truncated", "TruncatedNormal"):
        found = _truncated(rv)
    elif kind in _CORRECTED:
        found = _CORRECTED[kind](*rv.owner.op.dist_params(rv.owner))
    else:
        return moments.mean(rv)
    _, size, *_ = rv.owner.inputs
    return pt.broadcast_to(found, tuple(size))


def drawn_from(rv: TensorVariable) -> TensorVariable:
    """Return the distribution that a `CustomDist` has as its `dist`, if that is a plain one."""
    node = rv.owner
    inner = inner_graph(node.op)
    found = substitute(inner.outputs, dict(zip(inner.inputs, node.inputs, strict=True)))[rv.index]
    if not is_random(found.owner):
        raise NotImplementedError
    return found


def _truncated(rv: TensorVariable) -> TensorVariable:
    kind = "Normal" if kind_of(rv) == "TruncatedNormal" else _kind(rv.owner.op.base_rv_op)
    if kind not in truncation.BETWEEN_BOUNDS:
        raise NotImplementedError
    _, _, *parameters, lower, upper = rv.owner.inputs
    if kind in truncation.WITHOUT_ZERO and _is_always(lower, 1) and _is_always(upper, np.inf):
        return truncation.WITHOUT_ZERO[kind](*(pt.cast(x, "float64") for x in parameters))
    arguments = [pt.cast(x, "float64") for x in (*parameters, lower, upper)]
    return truncation.BETWEEN_BOUNDS[kind](*arguments)


def _is_always(variable: Variable, value: float) -> bool:
    bare = roles.unshuffled(variable)
    return isinstance(bare, Constant) and bool(np.all(bare.data == value))


def _rice(b: Any, sigma: Any) -> TensorVariable:
    half = b**2 / 2
    bessels = (1 + half) * pt.ive(0, half / 2) + half * pt.ive(1, half / 2)
    return sigma * np.sqrt(np.pi / 2) * bessels


def _skew_student(a: Any, b: Any, mu: Any, sigma: Any) -> TensorVariable:
    ratio = pt.exp(pt.gammaln(a - 0.5) + pt.gammaln(b - 0.5) - pt.gammaln(a) - pt.gammaln(b))
    return mu + sigma * (a - b) * pt.sqrt(a + b) * ratio / 2


_CORRECTED: dict[str, Any] = {
    "ExGaussian": lambda mu, sigma, nu: mu + nu,
    "Rice": _rice,
    "SkewStudentT": _skew_student,
    "Wald": lambda mu, lam, alpha: mu + alpha,
}


def is_probability(variable: TensorVariable) -> bool:
    """Whether the last step of a graph makes one probability a row, or several that sum to 1."""
    width = variable.ndim
    while variable.owner and getattr(variable.owner.op, "is_left_expand_dims", False):
        variable = variable.owner.inputs[0]
    op = variable.owner and variable.owner.op
    if width < 2:
        return type(getattr(op, "scalar_op", None)).__name__ == "Sigmoid"
    last = variable.ndim - 1
    return type(op).__name__ == "Softmax" and op.axis in (-1, last, (-1,), (last,))


def as_probabilities(prediction: TensorVariable) -> TensorVariable:
    """Return label 1's probability, or rows × labels of them, valid for any parameters.

    Otherwise a loss would reward a draw that calls every label likely.
    """
    if is_probability(prediction):
        return prediction
    if prediction.ndim < 2:
        return pt.clip(prediction, 0.0, 1.0)
    shares = pt.maximum(prediction, 0.0) + _LEAST_SHARE
    return shares / shares.sum(axis=-1, keepdims=True)


def with_unit_sum(rv: TensorVariable) -> TensorVariable:
    """Rescale a Categorical's `p`, as PyMC does with a constant one. A negative p stays invalid."""
    rng, size, p = rv.owner.inputs
    if is_probability(p):
        return rv
    return rv.owner.op.make_node(rng, size, p / pt.abs(p).sum(axis=-1, keepdims=True)).outputs[1]
