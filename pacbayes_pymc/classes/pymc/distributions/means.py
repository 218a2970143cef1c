"""What a distribution predicts: its mean, or the probabilities of its labels."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import moments
from pytensor.graph.basic import Constant, Variable
from pytensor.tensor.variable import TensorVariable

from pacbayes_pymc.classes.pymc.distributions import truncation
from pacbayes_pymc.classes.pymc.distributions.kinds import (
    LABELLED,
    is_censored,
    is_custom,
    kind_of,
    name_of,
    unshuffled,
)
from pacbayes_pymc.classes.pymc.distributions.quadrature import integrated
from pacbayes_pymc.classes.pymc.interpreter.rewriting import inlined, is_random

# Added to each label's share, so that shares which all underflow give equal probabilities.
_LEAST_SHARE = 1e-300


def centre_of(rv: TensorVariable, uncorrected: bool) -> TensorVariable:
    """Return what a distribution predicts; NaN for a multivariate one whose mean has no formula."""
    if is_censored(rv):
        return centre_of(rv.owner.inputs[0], uncorrected)
    kind = kind_of(rv)
    if kind in (*LABELLED, "Cauchy"):
        return rv.owner.op.dist_params(rv.owner)[0]
    if kind == "HalfCauchy":  # it has no mean either, and this is its median
        return rv.owner.op.dist_params(rv.owner)[-1]
    try:
        return moments.mean(rv) if uncorrected else mean(rv)
    except (NotImplementedError, pm.exceptions.UndefinedMomentException):
        univariate = rv.ndim == 1 and not rv.owner.op.ndim_supp
        return integrated(rv) if univariate else pt.constant(np.nan)


def mean(rv: TensorVariable) -> TensorVariable:
    """Return a distribution's mean: PyMC's formula, unless some version lacks it or errs."""
    kind = kind_of(rv)
    if kind == "Mixture":
        _, weights, *components = rv.owner.inputs
        means = [mean(component) for component in components]
        axis = -1 - components[0].owner.op.ndim_supp
        weights = pt.shape_padright(weights, -1 - axis)
        return (weights * (pt.stack(means, axis=axis) if means[1:] else means[0])).sum(axis=axis)
    if is_custom(rv) and hasattr(rv.owner.op, "inner_outputs"):
        return mean(drawn_from(rv))
    if is_censored(rv):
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
    return pt.broadcast_to(found, tuple(rv.owner.inputs[1]))


def drawn_from(rv: TensorVariable) -> TensorVariable:
    """Return the distribution that a `CustomDist` has as its `dist`, if that is a plain one."""
    found = inlined(rv.owner)[rv.index]
    if not is_random(found.owner):
        raise NotImplementedError
    return found


def _truncated(rv: TensorVariable) -> TensorVariable:
    kind = "Normal" if kind_of(rv) == "TruncatedNormal" else name_of(rv.owner.op.base_rv_op)
    if kind not in truncation.BETWEEN_BOUNDS:
        raise NotImplementedError
    _, _, *parameters, lower, upper = rv.owner.inputs
    arguments = [pt.cast(x, "float64") for x in (*parameters, lower, upper)]
    if kind in truncation.WITHOUT_ZERO and _is_always(lower, 1) and _is_always(upper, np.inf):
        return truncation.WITHOUT_ZERO[kind](*arguments[:-2])
    return truncation.BETWEEN_BOUNDS[kind](*arguments)


def _is_always(variable: Variable, value: float) -> bool:
    bare = unshuffled(variable)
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
