"""What a distribution predicts: its mean, or the probabilities of its labels."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions import moments
from pytensor.graph.basic import Variable
from pytensor.tensor.variable import TensorVariable

# Added to each label's share, so that shares which all underflow give equal probabilities.
_LEAST_SHARE = 1e-300


def kind_of(variable: Variable) -> str:
    """Name a random variable's distribution."""
    return str(type(variable.owner.op).__name__.removesuffix("RV"))


def mean(rv: TensorVariable) -> TensorVariable:
    """Return a distribution's mean: PyMC's formula, unless some version of that is wrong."""
    kind = kind_of(rv)
    if kind in ("Mixture", "MarginalMixture"):
        _, weights, *components = rv.owner.inputs
        means = [mean(component) for component in components]
        return (weights * (pt.stack(means, axis=-1) if means[1:] else means[0])).sum(axis=-1)
    if kind not in _CORRECTED:
        return moments.mean(rv)
    found = _CORRECTED[kind](*rv.owner.op.dist_params(rv.owner))
    return pt.broadcast_to(found, tuple(rv.owner.op.size_param(rv.owner)))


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
