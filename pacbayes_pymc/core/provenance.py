"""Which rows have shaped a class, and so whether a theorem covers it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from pacbayes_pymc.data import Fingerprint, Rows


class Cause(Enum):
    """Which premise of the theorems fails."""

    # The prior knows the rows at hand. Other rows can be told from those.
    KNOWN_ROWS = auto()
    # The prior, or the meaning of a hypothesis, depends on rows in a way that cannot be traced.
    UNTRACED_ROWS = auto()
    # A predictor holds a copy or a lag of the response.
    COPIED_RESPONSE = auto()
    # A row's prediction is not a function of its own predictors.
    ENTANGLED = auto()


@dataclass(frozen=True)
class Obstacle:
    """Why no theorem applies: a cause for the code, and a clause to follow "because"."""

    cause: Cause
    text: str

    def __str__(self) -> str:
        return self.text


LEARNED_FROM_THEM = Obstacle(Cause.KNOWN_ROWS, "its prior was learned from these same rows")


class Provenance(ABC):
    """A subclass may compute any attribute on first use.

    Attributes
    ----------
    obstacle
        Why no theorem applies to the training rows, if none does.
    assumptions
        What a certificate must take on trust, each as a clause to follow "Assumes that".
    scope
        Likewise, what any bound must say of the rows that it covers.
    shaping_rows
        The sets of rows, besides the table and any history, that have shaped the class.
    normalised
        Whether the likelihood is known to be a density, with its constant.
    uncertified
        A mask of the table's rows that no bound may count, if there are any.
    """

    obstacle: Obstacle | None
    assumptions: tuple[str, ...]
    scope: tuple[str, ...] = ()
    shaping_rows: Sequence[Fingerprint] = ()
    normalised: bool = True
    uncertified: np.ndarray | None = None

    def factors(self) -> Mapping[Any, np.ndarray]:
        """Return the table's columns of which each level has parameters of its own."""
        return {}

    def density_obstacle(self, rows: Rows) -> Obstacle | None:
        """Say why the likelihood of these rows is no density of their responses, if it is not."""
        return None

    @abstractmethod
    def holdout_obstacle(self, rows: Rows) -> Obstacle | None:
        """Say why not even these rows, which the class never saw, give a certificate."""
