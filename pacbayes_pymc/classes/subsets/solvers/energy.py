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
from pacbayes_pymc.classes.subsets.families import Family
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
        self, family: Family, loss: losses.Loss, y: np.ndarray, weights: np.ndarray
    ) -> None:
        self._arguments = family, loss, y, weights
        self.failure: BaseException | None = None
        self._function = _SIGNATURE(self._total)
        self.address = ctypes.cast(self._function, ctypes.c_void_p).value or 0

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Callback, self._arguments

    def _total(self, pointer: Any) -> float:
        family, loss, y, weights = self._arguments
        try:
            linear = np.ctypeslib.as_array(pointer, (len(y),))[None]
            return np.nan if self.failure else float(family.losses(loss, linear, y)[0] @ weights)
        except BaseException as error:
            self.failure = error
            return np.nan


def energy_of(
    family: Family, loss: losses.Loss | None, y: np.ndarray, weights: np.ndarray
) -> tuple[energies.Energy, Callback | None]:
    """Return the energy, and the callback, if any, that must outlive it."""
    energy = energies.Energy(
        family.code, energies.LIKELIHOOD, 0.0, 0.0, 0, y.astype(float), weights
    )
    if loss is None:
        return energy, None
    if loss._reads_density and family.has_sigma:
        raise PacBayesError(
            f"Under a loss a {family.name} formula has no σ, so it cannot learn from {loss!r}. "
            "Use pb.fit with that loss, or learn from ClippedSquared()."
        )
    if type(loss) in TWINS:
        kind, first, second = TWINS[type(loss)](loss)
        return energy._replace(kind=kind, first=first, second=second), None
    callback = Callback(family, loss, y, weights)
    return energy._replace(kind=energies.CALLBACK, address=callback.address), callback
