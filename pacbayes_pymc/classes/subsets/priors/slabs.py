"""The priors of the included slopes, each with its hyperprior as quadrature nodes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pymc as pm

from pacbayes_pymc.core.draws import BY_AIC, BY_BIC
from pacbayes_pymc.core.weights import log_sum
from pacbayes_pymc.errors import PacBayesError

HALF_CAUCHY_SCALE = 0.5
# The Gaussian family's flat priors, made proper: the intercept lies within this many standard
# deviations of the response's mean, and ln σ between these multiples of its standard deviation.
INTERCEPT_REACH = 5.0
NOISE_RANGE = (1e-3, 10.0)
# Where σ is not there to scale the priors, the intercept is normal with this spread.
INTERCEPT_SPREAD = 2.5
# A dense prior's subset has so many fewer columns than rows: one for the intercept, two for σ.
SPARE_ROWS = 3

# The nodes' spacing in ln τ and in ln g. A chain needs no more than neighbours that overlap.
_TAU_STEP = 0.5
_G_STEP = 0.25
_SAMPLED_G_STEP = 1.0
# τ starts at this many standard errors, below which the rows cannot tell it from 0.
_LOWEST_TAU = 0.05
_LOWEST_SAMPLED_TAU = 0.2
# The closed form's nodes end well past the largest slopes that the signal allows.
_TAU_PER_SIGNAL = 40
_G_PER_SIGNAL = 1e5
# A ridge below the inverse of this would be lost in the rounding of the correlations.
_WEAKEST_RIDGE = 1e11
# A chain's nodes end at this standardised slope, so that its prior has a finite variance.
_HIGHEST_SAMPLED_SCALE = 20
# The hyperpriors have next to no mass below this ln g, and this ln(g/scale).
_LOWEST_HYPER_G = -12.0
_LOWEST_ZELLNER_SIOW = -7.5

# The nodes' values, and their log weights, which sum to 1.
Grid = tuple[np.ndarray, np.ndarray]
# The `ridge`, `kept`, `penalty` and `log_nodes` of `compiled.gaussian.GaussianModel`.
Nodes = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Slab(ABC):
    """A choice of `coefficient_prior`.

    Attributes
    ----------
    width
        A factor on the slopes' spread.
    notes
        What a summary has to say of its ln Z.
    dense
        Whether its precision follows the columns' correlations, so that it can have neither
        collinear columns nor more of them than rows.
    is_empirical
        Whether it takes the g that fits the rows best, which needs the closed form.
    is_local
        Whether each subset takes its own.
    """

    g: float | None = None
    width: float = 1.0
    notes: ClassVar[tuple[str, ...]] = ()
    dense: ClassVar[bool] = True
    is_empirical: ClassVar[bool] = False
    is_local: ClassVar[bool] = False

    @abstractmethod
    def nodes(self, rows: float, rate: float, signal: float) -> Nodes:
        """Return the closed form's nodes. `signal` is the response's sd over the residuals'."""

    @abstractmethod
    def scales(self, rows: float) -> Grid:
        """Return a chain's nodes, as factors of the slopes' spread."""

    @abstractmethod
    def variable(self, rows: float, name: Callable[[str], str]) -> Any:
        """Return g if `dense` and else τ, as part of the PyMC model in context."""


class Independent(Slab):
    """Each standardised slope is N(0, τ²σ²), with a half-Cauchy τ."""

    dense = False

    def nodes(self, rows: float, rate: float, signal: float) -> Nodes:
        size = rate * rows
        reach = _TAU_PER_SIGNAL * signal * max(self.width, 1.0)
        high = min(reach, math.sqrt(_WEAKEST_RIDGE / size))
        scales, log_nodes = self._grid(_LOWEST_TAU / math.sqrt(size), high)
        ridge = 1 / (size * scales**2)
        return ridge, np.zeros(len(ridge)), np.log(ridge) / 2, log_nodes

    def scales(self, rows: float) -> Grid:
        high = _HIGHEST_SAMPLED_SCALE * self.width
        return self._grid(_LOWEST_SAMPLED_TAU / math.sqrt(rows), high)

    def _grid(self, low: float, high: float) -> Grid:
        values, log_nodes = half_cauchy(low / max(self.width, 1.0), high / self.width)
        return self.width * values, log_nodes

    def variable(self, rows: float, name: Callable[[str], str]) -> Any:
        return pm.HalfCauchy(name("tau"), HALF_CAUCHY_SCALE)


class _Zellner(Slab):
    """A g-prior, with some distribution of g."""

    @abstractmethod
    def _values(self, rows: float, step: float, high: float) -> Grid:
        """Return values of g up to `high`."""

    def nodes(self, rows: float, rate: float, signal: float) -> Nodes:
        high = _G_PER_SIGNAL * rows * signal**2 / min(rate, 1.0)
        g, log_nodes = self._values(rows, _G_STEP, high / min(self.width, 1.0) ** 2)
        g = g * self.width**2
        return np.zeros(len(g)), 1 / (1 + rate * g), -np.log1p(rate * g) / 2, log_nodes

    def scales(self, rows: float) -> Grid:
        g, log_nodes = self._values(rows, _SAMPLED_G_STEP, _HIGHEST_SAMPLED_SCALE**2 * rows)
        return self.width * np.sqrt(g / rows), log_nodes


class FixedG(_Zellner):
    """g is given, or else the number of rows."""

    def _values(self, rows: float, step: float, high: float) -> Grid:
        return np.array([float(self.g or rows)]), np.zeros(1)

    def variable(self, rows: float, name: Callable[[str], str]) -> Any:
        return self.g or float(rows)


class HyperG(_Zellner):
    """1/(1 + g/unit) is Beta(1/2, 1), for a unit of 1."""

    def _unit(self, rows: float) -> float:
        return 1.0

    def _values(self, rows: float, step: float, high: float) -> Grid:
        # The rows tell g from 0 only from about 1 up, and the mass below falls in proportion to g.
        logs = np.arange(_LOWEST_HYPER_G, math.log(high), step)
        ratios = logs - math.log(self._unit(rows))
        return _g_grid(logs, math.log(0.5) + ratios - 1.5 * np.logaddexp(0, ratios), step)

    def variable(self, rows: float, name: Callable[[str], str]) -> Any:
        return self._unit(rows) * (1 / pm.Beta(name("shrinkage"), 0.5, 1) - 1)


class HyperGN(HyperG):
    """The unit is the number of rows."""

    def _unit(self, rows: float) -> float:
        return rows


class GlobalEmpirical(FixedG):
    """The one g under which all subsets together fit best. The solver finds it, and fills it in."""

    is_empirical = True

    def scales(self, rows: float) -> Grid:
        raise PacBayesError(
            "Empirical Bayes belongs to the likelihood. Under a loss, use another prior."
        )

    def variable(self, rows: float, name: Callable[[str], str]) -> Any:
        raise PacBayesError(
            "Empirical Bayes is no prior. Use coefficient_prior='hyper-g-n' with to_pymc."
        )


class LocalEmpirical(GlobalEmpirical):
    """Each subset has the g under which it fits best. The compiled code finds that."""

    is_local = True


class ZellnerSiow(_Zellner):
    """g is InverseGamma(1/2, scale/2). The scale is the stated `g`, or else the number of rows."""

    def _values(self, rows: float, step: float, high: float) -> Grid:
        scale = self.g or rows
        high *= max(scale / rows, 1.0)
        logs = np.arange(math.log(scale) + _LOWEST_ZELLNER_SIOW, math.log(high), step)
        log_density = (math.log(scale / 2 / math.pi) - logs - scale * np.exp(-logs)) / 2
        return _g_grid(logs, log_density, step)

    def variable(self, rows: float, name: Callable[[str], str]) -> Any:
        return pm.InverseGamma(name("g"), 0.5, (self.g or rows) / 2)


class Criterion(Slab):
    """Maximum likelihood, with each subset weighed by exp(−criterion/2)."""

    @abstractmethod
    def price(self, size: float) -> float:
        """Return the nats that a parameter costs, if the rate times the rows is `size`."""

    def nodes(self, rows: float, rate: float, signal: float) -> Nodes:
        return np.zeros(1), np.zeros(1), np.array([-self.price(rate * rows)]), np.zeros(1)

    def scales(self, rows: float) -> Grid:
        raise PacBayesError(
            "BIC and AIC weights belong to the likelihood. Under a loss, use another prior."
        )

    def variable(self, rows: float, name: Callable[[str], str]) -> Any:
        raise PacBayesError(
            "BIC and AIC weights are no prior. Use coefficient_prior='g' with to_pymc."
        )


class Bic(Criterion):
    """Schwarz's criterion."""

    notes = (BY_BIC,)

    def price(self, size: float) -> float:
        return math.log(size) / 2


class Aic(Criterion):
    """Akaike's criterion."""

    notes = (BY_AIC,)

    def price(self, size: float) -> float:
        return 1.0


SLABS: dict[str, type[Slab]] = {
    "independent": Independent,
    "g": FixedG,
    "hyper-g": HyperG,
    "hyper-g-n": HyperGN,
    "zellner-siow": ZellnerSiow,
    "eb-local": LocalEmpirical,
    "eb-global": GlobalEmpirical,
    "bic": Bic,
    "aic": Aic,
}


def half_cauchy(low: float, high: float) -> Grid:
    """Return values of τ from `low` to `high`. The ends take the tails' mass."""
    first = math.floor(math.log(low) / _TAU_STEP)
    last = math.ceil(math.log(high) / _TAU_STEP)
    values = np.exp(_TAU_STEP * np.arange(first, last + 1))
    ratio = values / HALF_CAUCHY_SCALE
    weights = _TAU_STEP * 2 / math.pi * ratio / (1 + ratio**2)
    weights[[0, -1]] /= -math.expm1(-_TAU_STEP)  # each tail's nodes form a geometric series
    return values, np.log(weights / weights.sum())


def _g_grid(logs: np.ndarray, log_density: np.ndarray, step: float) -> Grid:
    log_weights = log_density + math.log(step)
    log_weights[-1] -= math.log(-math.expm1(-step / 2))  # both upper tails fall as 1/√g
    return np.exp(logs), log_weights - log_sum(log_weights)
