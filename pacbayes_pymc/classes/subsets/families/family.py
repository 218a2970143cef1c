"""What the rest of this folder may ask of a family."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from pacbayes_pymc.data import Outcome, Table
from pacbayes_pymc.losses import Loss


class Family(ABC):
    """A distribution with its link.

    Attributes
    ----------
    name
        What `Subsets(family=...)` takes, and files hold.
    code
        The number by which the compiled loops know it.
    has_sigma
        Whether a hypothesis has a σ in the response's units, which then scales the priors.
    closed_form
        Whether the response is normal around the linear predictor, so that the coefficients can
        be integrated out, and least squares and BIC apply.
    """

    name: ClassVar[str]
    code: ClassVar[int]
    has_sigma: ClassVar[bool] = False
    closed_form: ClassVar[bool] = False

    @abstractmethod
    def outcome(self, name: str, table: Table, column: Any) -> Outcome:
        """Say what kind of response the training rows' `column` is."""

    def encode(self, outcome: Outcome, table: Table, column: Any) -> np.ndarray:
        """Check and convert a response column."""
        return outcome.encode(table, column)

    def remarks(self, outcome: Outcome, y: np.ndarray) -> tuple[str, ...]:
        """Say why another family may suit these responses better."""
        return ()

    @abstractmethod
    def mean(self, linear: np.ndarray) -> np.ndarray:
        """Return the response's mean."""

    @abstractmethod
    def link(self, y: np.ndarray) -> float:
        """Return the linear predictor of the responses' mean, kept finite."""

    @abstractmethod
    def information(self, y: np.ndarray) -> float:
        """Return a row's Fisher information in the model with no term, which scales a g-prior."""

    @abstractmethod
    def log_likelihood(
        self, linear: np.ndarray, y: np.ndarray, sigma: np.ndarray | float
    ) -> np.ndarray:
        """Return each response's log density."""

    def losses(self, loss: Loss, linear: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return draws × rows of losses, for hypotheses without a σ."""
        if loss._reads_density:
            return loss._of_draws(np.exp(self.log_likelihood(linear, y, 1.0)), y)
        return loss._of_draws(self.mean(linear), y)

    def omitted_constant(self, y: np.ndarray, weights: np.ndarray) -> float:
        """Return the part of the weighted log-likelihood that the compiled energy leaves out."""
        return 0.0

    @abstractmethod
    def simulate(
        self, linear: np.ndarray, sigma: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw new responses."""

    @abstractmethod
    def observe(self, name: str, linear: Any, sigma: Any, observed: Any, dims: str) -> None:
        """Add the likelihood to the PyMC model in context."""
