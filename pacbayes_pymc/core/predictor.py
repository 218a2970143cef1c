"""What hypotheses say about rows, whatever their kind of class."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import IntFlag, auto
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.core.draws import Variables
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.trace import Trace
from pacbayes_pymc.data import Rows, Table
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.losses import Loss

_SMALLEST_STEP = 1e-100
# A log density that changes by a larger share, from one number to the next, has jumped.
_JUMP = 1e-4


class Event(IntFlag):
    """What the likelihood of a value is of. Several flags mean that it may be taken for any."""

    # A density.
    NEAR = auto()
    # The probability of that very value.
    EXACT = auto()
    # The probability of all values from a censored one on.
    BEYOND = auto()


class TraceGroups(ABC):
    """What a trace holds besides the posterior and a response of one value for each row.

    Attributes
    ----------
    has_response
        Whether the observed variables here include the response, as it has another shape.
    """

    has_response: bool

    @abstractmethod
    def constants(self) -> Variables:
        """Return the data that are not observed."""

    @abstractmethod
    def further(self) -> Variables:
        """Return the values of the observed variables that are not the response."""

    @abstractmethod
    def named(self, responses: np.ndarray, index: pd.Index) -> Variables:
        """Cut draws of a response with another shape into its variables."""

    @abstractmethod
    def log_priors(self, theta: np.ndarray) -> Variables:
        """Return each free variable's log density."""

    @abstractmethod
    def log_likelihoods(self, theta: np.ndarray) -> Variables:
        """Return each observed variable's."""

    @abstractmethod
    def replicates(self, theta: np.ndarray, rng: np.random.Generator) -> Variables:
        """Return new values of each observed variable."""


class Predictor(ABC):
    """What hypotheses, which are the rows of `theta`, say about rows of data.

    Attributes
    ----------
    predicts_means
        Whether it can be judged by its mean: that is quick to find, and is of one observed number.
        Otherwise it is judged by its density.
    has_rows
        Whether its rows are those of a table, and not merely all values that it observes.
    why_no_row_scores
        Why its likelihood has no term for each of them, if it has none.
    parametric
        Whether hypotheses are values of parameters, whose spread is the mean's uncertainty.
    rounded
        Whether it scores whole numbers by the chance of rounding to them.
    """

    predicts_means: bool = True
    has_rows: bool = True
    why_no_row_scores: str | None = None
    parametric: bool = True
    rounded: bool = False

    @abstractmethod
    def read(self, table: Table, response: bool) -> Rows:
        """Check and convert new rows."""

    @abstractmethod
    def predict(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        """Return draws × rows of predictions, and × labels if there are more than two."""

    @abstractmethod
    def log_likelihood(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        """Return draws × rows of untempered log-likelihoods."""

    @abstractmethod
    def simulate(self, theta: np.ndarray, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        """Return draws × rows of new responses."""

    @abstractmethod
    def variables(self, theta: np.ndarray, by_row: bool) -> Variables:
        """Name the draws' values; `by_row` admits variables with a value for each row."""

    def read_new_groups(self, table: Table, response: bool) -> Rows:
        """Read rows whose groups may have no parameters, if the class can predict those."""
        return self.read(table, response)

    def require_numbers(self, purpose: str, remedy: str) -> None:
        """Refuse a class whose means cannot be compared with one response for each row."""
        if not self.predicts_means and (not self.has_rows or self.censoring_inputs() is not None):
            raise PacBayesError(
                f"{purpose} needs rows with one uncensored response each, which this class does "
                f"not have. {remedy}"
            )

    def witness(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        """Return results by which a file recognises the class."""
        return self.predict(theta, rows)

    def trace_groups(self) -> TraceGroups | None:
        """Return what else belongs in a trace."""
        return None

    def predict_jointly(
        self, theta: np.ndarray, rows: Rows, rng: np.random.Generator
    ) -> np.ndarray:
        """Predict with effects of its own for each new group."""
        return self.predict(theta, rows)

    def simulate_new(self, theta: np.ndarray, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        """Simulate what is predicted, which unlike what is observed may be uncensored."""
        return self.simulate(theta, rows, rng)

    def sampled(self, trace: Trace) -> np.ndarray:
        """Return chains × draws × parameters of a trace that was sampled on the class's rows."""
        raise PacBayesError("Only a PyMC model can have a trace.")

    def sigma(self, theta: np.ndarray, rows: Rows) -> np.ndarray | None:
        """Return a normal likelihood's σ, as draws × rows, or × 1 if all rows share it."""
        return None

    def case_weights(self, rows: Rows) -> np.ndarray | None:
        """Return how much each row counts in a mean score, unless all count the same."""
        return None

    def powers(self, rows: Rows) -> np.ndarray | None:
        """Return how often each row's likelihood counts, unless each counts once."""
        return None

    def log_density(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        """Return draws × rows of log-likelihoods, with each row counted once."""
        found = self.log_likelihood(theta, rows)
        powers = self.powers(rows)
        return found if powers is None else found / powers

    def log_factors(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        """Return draws × rows of the log-likelihoods that the posterior has learned from."""
        return self.log_likelihood(theta, rows)

    def count_column(self) -> Any:
        """Name the column of counts, if the training rows are the cells of a table of cases."""
        return None

    def limits(self, rows: Rows) -> tuple[Any, Any]:
        """Return the least and the largest possible responses, as far as the class tells."""
        return -np.inf, np.inf

    def trials(self, rows: Rows) -> np.ndarray | None:
        """Return each row's number of trials, if its mean is that times a chance."""
        return None

    def exposure(self, rows: Rows) -> np.ndarray | None:
        """Return a known factor of each row's mean, if there is one."""
        return self.trials(rows)

    def reliance(self, theta: np.ndarray, column: Any) -> tuple[np.ndarray, str] | None:
        """Mark the hypotheses that use a column which the class reads, unless all must.

        Also name the term whose inclusion decides that, or "" if no single one does.
        """
        return None

    def censoring_inputs(self) -> set[str] | None:
        """Name the inputs that belong to a response, as a censoring bound or a total does.

        None means that the response is one number, and is never censored.
        """
        return None

    def simulate_alike(self, theta: np.ndarray, rows: Rows, seed: Seed) -> np.ndarray:
        """Simulate each row with the same random numbers, so that no row affects another."""
        rng = seed.rng()
        start = rng.bit_generator.state
        columns = []
        for row in range(len(rows)):
            rng.bit_generator.state = start
            columns.append(self.simulate_new(theta, rows.take(slice(row, row + 1)), rng)[:, 0])
        return np.array(columns).swapaxes(0, 1)


def energies(predictor: Predictor, theta: np.ndarray, rows: Rows, loss: Loss | None) -> np.ndarray:
    """Return draws × rows of losses, or without a loss of negative log-likelihoods."""
    if loss is None:
        return -predictor.log_factors(theta, rows)
    if loss._reads_density:
        with np.errstate(over="ignore"):
            return loss._of_draws(np.exp(predictor.log_density(theta, rows)), rows.y)
    return loss._of_draws(predictor.predict(theta, rows), rows.y)


def has_point_mass(log_likelihood: Callable[[np.ndarray], np.ndarray], y: np.ndarray) -> np.ndarray:
    """Mark where a function of the responses is a probability, and no density.

    A density is the limit of its values on one side at least.
    """
    step = np.maximum(np.spacing(np.abs(y, dtype=float)), _SMALLEST_STEP)
    with np.errstate(all="ignore"):
        here, below, above = (log_likelihood(y + side * step) for side in (0, -1, 1))
        return np.isfinite(here) & ~np.isclose(below, here, _JUMP) & ~np.isclose(above, here, _JUMP)
