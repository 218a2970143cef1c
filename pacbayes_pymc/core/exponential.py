"""An exponential for compiled loops. They take several of these at once, but math.exp singly."""

import math

import numpy as np

from pacbayes_pymc.core.compiling import lean

# From the highest power. It is exact to rounding within ±½ ln 2.
_SERIES = 1 / np.array([math.factorial(power) for power in range(12, -1, -1)])
# Beyond this, a result would have fewer digits, or none.
_LARGEST = 708.0


@lean
def exp(value: float) -> float:
    """Return the exponential of a value up to 708. It is 0 below −708, and for NaN."""
    bounded = value if value > -_LARGEST else -_LARGEST
    doublings = np.rint(bounded / math.log(2))
    rest = bounded - doublings * math.log(2)
    found = 0.0
    for place in range(len(_SERIES)):
        found = found * rest + _SERIES[place]
    # A double's exponent lies above 52 bits of digits, with a bias of 1023.
    found *= np.int64((np.int32(doublings) + 1023) << 52).view(np.float64)
    return found if value > -_LARGEST else 0.0
