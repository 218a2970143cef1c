"""What an online learner needs of a class, besides its predictor."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pacbayes_pymc.data import Rows, Table
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.losses import Loss

# Rows, with the loss that they are learned by (None for the likelihood) and its rate.
Tempered = tuple[Rows, Loss | None, float]


class NewsError(PacBayesError):
    """A row brings a level, a column or a column's first spread, and needs a parameter for it."""

    def __init__(self, row: int) -> None:
        super().__init__(f"Row {row + 1} brings something that the class has no parameter for.")
        self.row = row


class Translator(ABC):
    """Turns the user's rows into those that a class reads, and finds what is new in them."""

    @abstractmethod
    def __call__(self, x: Any, single: bool) -> Mapping[str, Any]:
        """Translate many rows, or a `single` one. Raise `NewsError` if any brings something new."""

    @abstractmethod
    def joined_by(self, row: Table) -> dict[str, Any]:
        """Describe in plain values all that has joined the class, with what one more row brings.

        The class then has its old parameters first in each variable, and its old columns first in
        each input. On the earlier rows the new columns are 0.
        """


class OneByOne(ABC):
    """Evaluates fixed hypotheses on single rows. The caller has to silence NumPy's warnings.

    Results broadcast to hypotheses × 1. Predictions of over two labels have an axis more.
    """

    @abstractmethod
    def predict(self, inputs: dict[str, np.ndarray]) -> tuple[np.ndarray, Any]:
        """Return the predictions, and what is `kept` for `score`."""

    @abstractmethod
    def score(self, kept: Any, y: np.ndarray) -> np.ndarray:
        """Return the log-likelihoods."""


class Stream(ABC):
    """Works on hypotheses, which are the rows of `theta`, as rows of data arrive.

    Attributes
    ----------
    labels
        The variable that each column of `theta` belongs to.
    discrete
        Which columns hold whole numbers.
    is_normalised
        Whether the prior's density integrates to 1, so that ln Z can be found from it alone.
    """

    labels: np.ndarray
    discrete: np.ndarray
    is_normalised: bool

    @abstractmethod
    def check(self) -> None:
        """Refuse a class that cannot take one row at a time."""

    @abstractmethod
    def prior_draws(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Draw hypotheses from the prior, with its constraints."""

    @abstractmethod
    def predict_and_score(self, theta: np.ndarray, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Return the predictions and the log-likelihoods of a few rows, in one pass."""

    @abstractmethod
    def one_by_one(self, theta: np.ndarray, scored: bool) -> OneByOne:
        """Prepare for single rows, and if `scored` for their responses. It may raise anything."""

    @abstractmethod
    def carry(
        self,
        theta: np.ndarray,
        rows: Rows,
        known: int,
        loss: Loss | None,
        rate: float,
        afresh: bool,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, float]:
        """Lead draws from the posterior of the first `known` rows to that of all.

        Return them with the gain in ln Z, or if `afresh` with the whole ln Z.
        """

    @abstractmethod
    def solve(
        self, theta: np.ndarray, parts: Sequence[Tempered], afar: bool, rng: np.random.Generator
    ) -> tuple[np.ndarray, float]:
        """Lead rough draws to the posterior of all `parts`; return them with its ln Z.

        If `afar`, go all the way from the prior, to find modes that the draws have lost.
        """

    def read_one(self, row: Mapping[Any, Any]) -> dict[str, np.ndarray] | None:
        """Read one row's inputs quickly, or return None to leave that to the predictor."""
        return None

    def allows(self, theta: np.ndarray) -> np.ndarray:
        """Return which hypotheses meet the prior's constraints."""
        return np.ones(len(theta), dtype=bool)

    def gradient(self, rows: Rows) -> Callable[[np.ndarray], np.ndarray] | None:
        """Return the gradient of the rows' summed log-likelihood, if it has one."""
        return None
