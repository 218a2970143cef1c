"""A family and a loss as the compiled loops take them, and the energy's quadratic surrogate.

Numba cannot compile the public losses, so the built-in ones are repeated in `compiled/energies.py`,
which a test holds to them. Any other loss is called back, at some thirty times the cost.
"""

import ctypes
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pacbayes_pymc import losses
from pacbayes_pymc.classes.subsets.compiled import energies
from pacbayes_pymc.classes.subsets.compiled.algebra import TINY
from pacbayes_pymc.classes.subsets.compiled.energies import Energy, FamilyRows
from pacbayes_pymc.classes.subsets.compiled.newton import smoothed_derivatives
from pacbayes_pymc.classes.subsets.compiled.target import Target
from pacbayes_pymc.classes.subsets.families.family import Cases, Family, or_one
from pacbayes_pymc.classes.subsets.solvers.statistics import CACHED_NUMBERS
from pacbayes_pymc.data import blocks
from pacbayes_pymc.errors import PacBayesError

# Each one's `kind`, `first` and `second`. A subclass has none, as it may compute something else.
COMPILED_LOSSES: dict[type[losses.Loss], Callable[[Any], tuple[int, float, float]]] = {
    losses.BoundedLog: lambda loss: (energies.BOUNDED_LOG, loss.floor, math.log(loss.floor)),
    losses.Brier: lambda loss: (energies.SQUARED, 0.0, 0.0),
    losses.ClippedAbsolute: lambda loss: (energies.ABSOLUTE, float(loss.scale), 0.0),
    losses.ClippedSquared: lambda loss: (energies.SQUARED, float(loss.scale), 0.0),
    losses.Hinge: lambda loss: (energies.HINGE, 0.0, 0.0),
    losses.Squared: lambda loss: (energies.RANGED, loss.low, loss.high),
    losses.ZeroOne: lambda loss: (energies.ZERO_ONE, 0.0, 0.0),
}

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.POINTER(ctypes.c_double))

# A loss is smoothed over a normal distribution, at these standard deviations.
_GRID = np.linspace(-4, 4, 40)
_GRID_WEIGHTS = np.exp(-(_GRID**2) / 2) / np.exp(-(_GRID**2) / 2).sum()
# The least smoothing, as a share of the intercept's prior spread and of a clipped loss's scale.
_LEAST_SMOOTHING = 1e-5
_LEAST_SMOOTHING_OF_SCALE = 0.01
# Rows that curve the wrong way flatten the surrogate, but to no less than this share.
_LEAST_CURVATURE = 0.15


class Callback:
    """A loss in Python that compiled code can call. An error is kept, as that cannot pass it on."""

    def __init__(
        self, family: Family, loss: losses.Loss, cases: Cases, weights: np.ndarray
    ) -> None:
        self._arguments = family, loss, cases, weights
        self.failure: BaseException | None = None
        self._function = _SIGNATURE(self._total)
        self.address = ctypes.cast(self._function, ctypes.c_void_p).value or 0

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Callback, self._arguments

    def _total(self, pointer: Any) -> float:
        family, loss, cases, weights = self._arguments
        try:
            linear = np.ctypeslib.as_array(pointer, (len(weights),))[None]
            if self.failure:
                return np.nan
            return float(family.losses(loss, linear, cases)[0] @ weights)
        except BaseException as error:
            self.failure = error
            return np.nan


def _responses(family: Family, cases: Cases, rates: np.ndarray) -> FamilyRows:
    """Return the rows for the likelihood, each tempered by its rate."""
    y = family.compiled_response(cases)
    shares = or_one(family.shares(cases))
    weights = rates * shares if family.weights_repeat else rates
    sizes = np.full(len(y), 1.0 if family.weights_repeat else shares, dtype=float)
    values = counts = np.zeros(0)
    if family.noise_name:
        by_value = y if family.code == energies.NEGATIVE_BINOMIAL else sizes
        values, which = np.unique(by_value, return_inverse=True)
        counts = np.bincount(which, weights)
    return FamilyRows(
        family.code, y.astype(float), weights, sizes, values, counts, family.link.code
    )


def energy_of(
    family: Family, loss: losses.Loss | None, cases: Cases, rates: np.ndarray
) -> tuple[Energy, Callback | None]:
    """Return the energy, and the callback, if any, that must outlive it.

    Under a loss, case weights are divided by their mean, so that a rate keeps its meaning.
    """
    if loss is None:
        return Energy(_responses(family, cases, rates), energies.LIKELIHOOD, 0.0, 0.0, 0), None
    if loss._reads_density and family.noise_name:
        raise PacBayesError(
            f"Under a loss a {family.name} formula has no {'σ' if family.has_sigma else 'shape'}, "
            f"so it cannot learn from {loss!r}. Use pb.fit with that loss, or learn from "
            "ClippedSquared()."
        )
    weights = rates * or_one(cases.weights) / np.mean(or_one(cases.weights))
    trials = np.full(len(rates), or_one(cases.trials), dtype=float)
    y, none = cases.y.astype(float), np.zeros(0)
    rows = FamilyRows(family.code, y, weights, trials, none, none, family.link.code)
    if type(loss) in COMPILED_LOSSES and family.compiles_losses:
        return Energy(rows, *COMPILED_LOSSES[type(loss)](loss), 0), None
    callback = Callback(family, loss, cases, weights)
    return Energy(rows, energies.CALLBACK, 0.0, 0.0, callback.address), callback


def surrogate_near(
    betas: np.ndarray, model: Target, family: Family, loss: losses.Loss | None, cases: Cases
) -> np.ndarray:
    """Return `Target.surrogate` for these states.

    Each row's energy is smoothed over the spread of its linear predictor. That gives even the 0-1
    loss a slope and a curvature.
    """
    columns = model.design.columns
    coefficients = betas[:, :-1]
    middle = coefficients.mean(axis=0)
    centre = middle @ columns
    spread = np.empty(len(centre))
    for part in blocks(len(centre), len(betas), CACHED_NUMBERS):
        gaps = (coefficients - middle) @ columns[:, part]
        spread[part] = np.sqrt(np.einsum("jn,jn->n", gaps, gaps) / len(betas))
    linear = cases.shifted(centre)
    if loss is None:
        slope, curvature = smoothed_derivatives(
            model.energy.rows, linear, spread, model.noise_guess
        )
    else:
        spread = np.maximum(spread, _least_spread(model, loss))
        slope, curvature = _of_loss(family, loss, cases, linear, spread) * model.energy.rows.weights
    positive = np.maximum(curvature, 0)
    positive *= max(_LEAST_CURVATURE, curvature.sum() / max(positive.sum(), TINY))
    surrogate = np.zeros_like(model.surrogate)
    for part in blocks(len(centre), len(columns), CACHED_NUMBERS):
        rooted = columns[:, part] * np.sqrt(positive[part])
        surrogate[:, :-1] += rooted @ rooted.T
    surrogate[:, -1] = columns @ (positive * centre - slope)
    return surrogate


def _least_spread(model: Target, loss: losses.Loss) -> float:
    least = _LEAST_SMOOTHING / math.sqrt(model.prior.precision[0, 0])
    if isinstance(loss, losses.ClippedSquared | losses.ClippedAbsolute):
        return min(least, _LEAST_SMOOTHING_OF_SCALE * float(loss.scale))
    return least


def _of_loss(
    family: Family, loss: losses.Loss, cases: Cases, linear: np.ndarray, spread: np.ndarray
) -> np.ndarray:
    """Return each row's slope and curvature, by Stein's identities."""
    found = np.empty((2, len(linear)))
    for part in blocks(len(linear), len(_GRID), CACHED_NUMBERS):
        grid = linear[part] + _GRID[:, None] * spread[part]
        values = np.fmin(family.losses(loss, grid, cases.take(part)), 1.0)
        values -= _GRID_WEIGHTS @ values
        found[0, part] = (_GRID_WEIGHTS * _GRID) @ values / spread[part]
        found[1, part] = (_GRID_WEIGHTS * _GRID**2) @ values / spread[part] ** 2
    return found
