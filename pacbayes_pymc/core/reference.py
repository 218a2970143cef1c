"""The distribution against which a certificate measures the draws."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pacbayes_pymc.core.draws import Draws, Tempering

# Labels in a pilot are often separable. It then knows the coefficients' direction, and leaves their
# size to the prior. So a share of its density is stretched about 0, mostly to a smaller size.
_STRETCHES = 2.0 ** (np.r_[0, -12:0, 1:3] / 2)
_STRETCHED_SHARE = 0.45


def stretches(labelled: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the factors by which a pilot's density is stretched, and their log shares."""
    if not labelled:
        return np.ones(1), np.zeros(1)
    others = len(_STRETCHES) - 1
    return _STRETCHES, np.log([1 - _STRETCHED_SHARE, *[_STRETCHED_SHARE / others] * others])


class Reference(ABC):
    """A distribution over one class's hypotheses that knows nothing of the certified rows.

    It must have a total mass of at most 1. Only what the loss reads has to be free of those rows:
    given that, the rest of a hypothesis may follow any distribution.
    """

    @abstractmethod
    def log_masses(self, draws: Draws) -> np.ndarray:
        """Return log masses for the class's own draws that are unbiased for this distribution."""


class OwnPrior(Reference):
    """The prior that the engine gave its masses for."""

    def log_masses(self, draws: Draws) -> np.ndarray:
        return draws.log_masses


@dataclass(frozen=True, eq=False)
class Blend(Reference):
    """A mixture that gives `share` to the `second` reference."""

    first: Reference
    second: Reference
    share: float

    def log_masses(self, draws: Draws) -> np.ndarray:
        first = np.log1p(-self.share) + self.first.log_masses(draws)
        return np.logaddexp(first, np.log(self.share) + self.second.log_masses(draws))


class PilotFit(NamedTuple):
    """One class's draws on the pilot rows, and the `share` of a reference that they should get."""

    share: float
    tempering: Tempering
    draws: Draws


# Fitting takes time, and not every kind of class needs it.
PilotFits = Callable[[], list[PilotFit]]
