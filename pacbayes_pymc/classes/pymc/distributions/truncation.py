"""The means of truncated distributions, as graphs that stay accurate far out in a tail.

Each function takes PyTensor's parameters of the distribution, and then the two bounds. Most use
that x times a density is the mean times another density of the same family.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor.variable import TensorVariable

# A normal's density this many σ further out is lost in rounding, so an open side may end there.
# Infinity itself would make the gradient NaN.
_REACH = 12.0
# Below this a mass has underflowed.
_LEAST_MASS = 1e-300
_BELOW_ONE = np.nextafter(1.0, 0.0)

# Gives the masses below a point and from it on, for a distribution without negative values.
Tails = Callable[[Any], tuple[Any, Any]]


class _Window:
    """A standard normal between two bounds, mirrored by `sign` so that `near` is the lower one.

    The `drop` in density from there to the other bound, and the `mass` between them, are both
    divided by exp(−near²/2).
    """

    def __init__(self, mu: Any, sigma: Any, lower: Any, upper: Any) -> None:
        mode = _within(mu, lower, upper)
        low = (pt.maximum(lower, mode - _REACH * sigma) - mu) / sigma
        high = (pt.minimum(upper, mode + _REACH * sigma) - mu) / sigma
        mirrored = low + high < 0
        near = pt.switch(mirrored, -high, low)
        far = pt.switch(mirrored, -low, high)
        exponent = (near - far) * (near + far) / 2
        mass = (pt.erfcx(near / np.sqrt(2)) - pt.exp(exponent) * pt.erfcx(far / np.sqrt(2))) / 2
        self.sign = pt.switch(mirrored, -1.0, 1.0)
        self.drop = -pt.expm1(exponent) / np.sqrt(2 * np.pi)
        self.mass = pt.maximum(mass, _LEAST_MASS)
        self.log_mass = pt.log(self.mass) - near**2 / 2


def _within(value: Any, lower: Any, upper: Any) -> TensorVariable:
    return pt.minimum(pt.maximum(value, lower), upper)


def _normal(mu: Any, sigma: Any, lower: Any, upper: Any) -> TensorVariable:
    window = _Window(mu, sigma, lower, upper)
    return _within(mu + sigma * window.sign * window.drop / window.mass, lower, upper)


def _half_normal(loc: Any, sigma: Any, lower: Any, upper: Any) -> TensorVariable:
    return _normal(loc, sigma, pt.maximum(lower, loc), upper)


def _log_normal(mu: Any, sigma: Any, lower: Any, upper: Any) -> TensorVariable:
    bounds = (pt.log(pt.maximum(lower, 0.0)), pt.log(upper))
    plain = _Window(mu, sigma, *bounds)
    biased = _Window(mu + sigma**2, sigma, *bounds)
    return _within(pt.exp(mu + sigma**2 / 2 + biased.log_mass - plain.log_mass), lower, upper)


def _mass(tails: Tails, start: Any, stop: Any) -> TensorVariable:
    """Return the mass from `start` to just before `stop`, by way of the smaller tail."""

    def split(point: Any) -> tuple[Any, Any]:
        inside = (point > 0) & (point < np.inf)
        below, above = tails(pt.switch(inside, point, 1.0))
        beyond = pt.cast(point > 0, "float64")
        return pt.switch(inside, below, beyond), pt.switch(inside, above, 1 - beyond)

    below_start, above_start = split(start)
    below_stop, above_stop = split(stop)
    return pt.switch(below_start < above_start, below_stop - below_start, above_start - above_stop)


def _rescaled(mean: Any, biased: Any, mass: Any, lower: Any, upper: Any) -> TensorVariable:
    """Return mean · biased / mass, or the nearer bound if these masses have underflowed."""
    ratio = biased / pt.maximum(mass, _LEAST_MASS)
    return _within(mean * pt.switch(mass > _LEAST_MASS, ratio, 1.0), lower, upper)


def _gamma(shape: Any, scale: Any, lower: Any, upper: Any) -> TensorVariable:
    def tails(k: Any) -> Tails:
        return lambda x: (pt.gammainc(k, x / scale), pt.gammaincc(k, x / scale))

    biased = _mass(tails(shape + 1), lower, upper)
    return _rescaled(shape * scale, biased, _mass(tails(shape), lower, upper), lower, upper)


def _exponential(scale: Any, lower: Any, upper: Any) -> TensorVariable:
    start = pt.maximum(lower, 0.0)  # it has no memory, so no tail is too far
    return start + _gamma(pt.ones_like(start), scale, pt.zeros_like(start), upper - start)


def _of_counts(mean: Any, biased: Tails, plain: Tails, lower: Any, upper: Any) -> TensorVariable:
    """`biased` is the distribution of k − 1, when each count k is weighted by k."""
    first = pt.ceil(lower)
    last = pt.floor(upper)
    mass = _mass(plain, first, last + 1)
    return _rescaled(mean, _mass(biased, first - 1, last), mass, first, last)


def _poisson(mu: Any, lower: Any, upper: Any) -> TensorVariable:
    def tails(k: Any) -> tuple[Any, Any]:
        return pt.gammaincc(k, mu), pt.gammainc(k, mu)

    return _of_counts(mu, tails, tails, lower, upper)


def _negative_binomial(n: Any, p: Any, lower: Any, upper: Any) -> TensorVariable:
    def tails(size: Any) -> Tails:
        return lambda k: (pt.betainc(size, k, p), pt.betainc(k, size, 1 - p))

    return _of_counts(n * (1 - p) / p, tails(n + 1), tails(n), lower, upper)


def _positive_poisson(mu: Any) -> TensorVariable:
    mu = pt.maximum(mu, _LEAST_MASS)
    return mu / -pt.expm1(-mu)


def _positive_negative_binomial(n: Any, p: Any) -> TensorVariable:
    log_p = pt.log(pt.minimum(p, _BELOW_ONE))
    return n * pt.expm1(-log_p) / -pt.expm1(n * log_p)


BETWEEN_BOUNDS: dict[str, Callable[..., TensorVariable]] = {
    "Exponential": _exponential,
    "Gamma": _gamma,
    "HalfNormal": _half_normal,
    "LogNormal": _log_normal,
    "NegBinomial": _negative_binomial,
    "Normal": _normal,
    "Poisson": _poisson,
}
# Counts that lack only their zero, as in a hurdle, need no special function and take no bounds.
WITHOUT_ZERO: dict[str, Callable[..., TensorVariable]] = {
    "NegBinomial": _positive_negative_binomial,
    "Poisson": _positive_poisson,
}
