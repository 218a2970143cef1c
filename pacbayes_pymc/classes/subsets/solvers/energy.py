"""A family and a loss, as the compiled loops take them.

Numba cannot compile the public losses, so the built-in ones have twins in `compiled/energies.py`,
which a test holds to them. Any other loss is called back, at some thirty times the cost.
"""

import ctypes
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pacbayes_pymc import losses
from pacbayes_pymc.classes.subsets.compiled import energies
from pacbayes_pymc.classes.subsets.compiled.likelihoods import NEGATIVE_BINOMIAL, Responses
from pacbayes_pymc.classes.subsets.families import Cases, Family
from pacbayes_pymc.classes.subsets.families.cases import or_one
from pacbayes_pymc.errors import PacBayesError

# Each twin's `kind`, `first` and `second`. A subclass has none, as it may compute something else.
TWINS: dict[type[losses.Loss], Callable[[Any], tuple[int, float, float]]] = {
    losses.BoundedLog: lambda loss: (energies.BOUNDED_LOG, loss.floor, math.log(loss.floor)),
    losses.Brier: lambda loss: (energies.SQUARED, 0.0, 0.0),
    losses.ClippedAbsolute: lambda loss: (energies.ABSOLUTE, float(loss.scale), 0.0),
    losses.ClippedSquared: lambda loss: (energies.SQUARED, float(loss.scale), 0.0),
    losses.Hinge: lambda loss: (energies.HINGE, 0.0, 0.0),
    losses.Squared: lambda loss: (energies.RANGED, loss.low, loss.high),
    losses.ZeroOne: lambda loss: (energies.ZERO_ONE, 0.0, 0.0),
}

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.POINTER(ctypes.c_double))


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


def _by_row(values: Any, rows: int) -> np.ndarray:
    return np.full(rows, values, dtype=float)


def responses_of(family: Family, cases: Cases, rates: np.ndarray) -> Responses:
    """Return the rows for the likelihood, each tempered by its rate."""
    y = family.compiled_response(cases)
    shares = or_one(family.shares(cases))
    weights = rates * shares if family.weights_repeat else rates
    sizes = _by_row(1.0 if family.weights_repeat else shares, len(y))
    values = counts = np.zeros(0)
    if family.noise_name:
        by_value = y if family.code == NEGATIVE_BINOMIAL else sizes
        values, which = np.unique(by_value, return_inverse=True)
        counts = np.bincount(which, weights)
    return Responses(family.code, y.astype(float), weights, sizes, values, counts)


def energy_of(
    family: Family, loss: losses.Loss | None, cases: Cases, rates: np.ndarray
) -> tuple[energies.Energy, Callback | None]:
    """Return the energy, and the callback, if any, that must outlive it.

    Under a loss, case weights are divided by their mean, so that a rate keeps its meaning.
    """
    if loss is None:
        rows = responses_of(family, cases, rates)
        return energies.Energy(rows, energies.LIKELIHOOD, 0.0, 0.0, 0), None
    if loss._reads_density and family.noise_name:
        raise PacBayesError(
            f"Under a loss a {family.name} formula has no {'σ' if family.has_sigma else 'shape'}, "
            f"so it cannot learn from {loss!r}. Use pb.fit with that loss, or learn from "
            "ClippedSquared()."
        )
    weights = rates * or_one(cases.weights) / np.mean(or_one(cases.weights))
    trials = _by_row(or_one(cases.trials), len(rates))
    rows = Responses(family.code, cases.y.astype(float), weights, trials, np.zeros(0), np.zeros(0))
    if type(loss) in TWINS:
        return energies.Energy(rows, *TWINS[type(loss)](loss), 0), None
    callback = Callback(family, loss, cases, weights)
    return energies.Energy(rows, energies.CALLBACK, 0.0, 0.0, callback.address), callback
