"""What the averaging layer may ask of a class, whatever its kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pymc as pm

from pacbayes_pymc.classes.pymc.model.binding import Binding
from pacbayes_pymc.core.class_prior import BASE, ClassPrior, TaskSummary
from pacbayes_pymc.core.execution import Runner, Seed
from pacbayes_pymc.data import Fingerprint, Outcome, Rows, Table, blocks
from pacbayes_pymc.data.split import Split
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.losses import Loss

# 2 GB of draws, of which a sampler holds several copies.
_MOST_VALUES = 25 * 10**7


@dataclass(frozen=True, eq=False)
class Tempering:
    """The posterior ∝ prior · exp(−rate · Σ weight · energy).

    A row's energy is its `loss`, or without one its negative log-likelihood.
    """

    rate: float
    loss: Loss | None = None
    weights: np.ndarray | None = None

    def at(self, rate: float) -> "Tempering":
        """Return the same energy at another rate."""
        return replace(self, rate=rate)


@dataclass(frozen=True, eq=False)
class Sampling:
    """How many draws to make, and with what."""

    draws: int
    chains: int
    seed: Seed
    runner: Runner = field(default_factory=Runner)

    def check_room(self, parameters: int) -> None:
        """Refuse more draws than memory can hold, before any is made."""
        if self.draws * self.chains * parameters > _MOST_VALUES:
            raise PacBayesError(
                f"{self.draws} draws × {self.chains} chains × {parameters} parameters is more than "
                f"the limit of {_MOST_VALUES:,} values. Lower `draws`."
            )


@dataclass(frozen=True, eq=False)
class Draws:
    """Hypotheses, chain after chain, with weights that sum to 1.

    The `log_masses` p are unbiased for the certificate's prior P: for every f ≥ 0, Σ p f(θ) has an
    expectation of at most P(f). That is all that a certificate needs to know of an engine.
    """

    theta: np.ndarray
    weights: np.ndarray
    log_masses: np.ndarray
    chains: int = 1
    # For an exactly weighted finite set: how many independent draws from it a trace should hold.
    trace_size: int | None = None

    @classmethod
    def equal(cls, theta: np.ndarray, log_masses: np.ndarray, chains: int = 1) -> "Draws":
        """Give every draw the same weight."""
        return cls(theta, np.full(len(theta), 1 / len(theta)), log_masses, chains)


class Posterior:
    """One class's answer. A subclass may compute any attribute on first use.

    Attributes
    ----------
    log_normalizer, error
        ln Z and its Monte Carlo standard error.
    draws
        The draws that are predicted with and certified.
    centre
        A hypothesis whose prediction is the posterior mean, if the class has one.
    warnings
        What went badly, each with its remedy.
    tables
        Further results by name, each as a function that builds it.
    """

    log_normalizer: float
    draws: Draws
    error: float = 0.0
    centre: np.ndarray | None = None
    warnings: tuple[str, ...] = ()
    tables: Mapping[str, Callable[[], pd.DataFrame]] = MappingProxyType({})


@dataclass(eq=False)
class KnownPosterior(Posterior):
    """An answer that is complete."""

    log_normalizer: float
    draws: Draws
    error: float = 0.0
    warnings: tuple[str, ...] = ()
    centre: np.ndarray | None = None
    tables: Mapping[str, Callable[[], pd.DataFrame]] = field(default_factory=dict)


@dataclass(frozen=True)
class Variables:
    """Named arrays for ArviZ: draws first, then the axes that `dims` names."""

    values: dict[str, np.ndarray]
    dims: dict[str, tuple[str | None, ...]]
    coords: dict[str, Any]


class Candidate(ABC):
    """A class together with its training rows.

    Attributes
    ----------
    positions
        Which of the table's rows `rows` are.
    obstacle
        Why no theorem applies to the training rows, if none does.
    separate
        Whether a row's prediction depends on its own predictors alone.
    reserved
        A mask of the rows that shaped the certificate's prior, and so cannot be certified.
    tempered
        The tempering that is written into the class itself, if any.
    normal
        Whether the likelihood is a normal density around the prediction.
    recalls_cheaply
        Whether `recall` merely draws numbers, so that it is worth repeating with a larger size.
    prior
        The learned prior in use, if any.
    can_predict
        False for a class that was loaded without its code.
    conventions
        The file format whose way of reading rows and draws this class follows.
    """

    outcome: Outcome
    rows: Rows
    positions: slice | np.ndarray = slice(None)
    obstacle: str | None = None
    separate: bool = True
    tempered: Tempering | None = None
    can_predict: bool = True
    normal: bool = False
    recalls_cheaply: bool = True
    prior: ClassPrior | None = None
    assumptions: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    row_dim: str = "row"
    conventions: int = 2

    @property
    def reserved(self) -> np.ndarray:
        """See the class's docstring."""
        return np.zeros(len(self.rows), dtype=bool)

    @property
    @abstractmethod
    def source(self) -> Mapping[Any, Any]:
        """The training columns, from which the class can be bound again."""

    @abstractmethod
    def read(self, table: Table, response: bool) -> Rows:
        """Check and convert new rows."""

    @abstractmethod
    def preview(self, tempering: Tempering) -> Posterior:
        """Return a rough posterior. It guides choices, and is never certified."""

    @abstractmethod
    def posterior(self, tempering: Tempering) -> Posterior:
        """Return the posterior, from randomness that no choice has seen."""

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

    def sigma(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        """Return a `normal` likelihood's σ, as draws × rows, or × 1 if all rows share it."""
        raise NotImplementedError

    def start_from(self, trace: Mapping[str, np.ndarray], tempering: Tempering) -> None:  # noqa: B027
        """Take another sampler's draws as a hint of where the posterior lies."""

    def refits(self, tempering: Tempering) -> bool:
        """Whether `preview` is cheap enough to repeat for each fold of a cross-validation."""
        return False

    def parts(self, posterior: Posterior, most: int) -> list[Posterior]:
        """Return the class's leading single models, each with its share of ln Z."""
        return [posterior]

    def classical(self, method: str, posterior: Posterior) -> Posterior | None:
        """Return the answer of "bic", "soil-bic" or "soil-arm", if the method applies."""
        if method != "bic":
            return None
        theta, n = posterior.draws.theta, len(self.rows)
        best = max(
            self.log_likelihood(theta[part], self.rows).sum(axis=1).max()
            for part in blocks(len(theta), n)
        )
        return KnownPosterior(best - theta.shape[1] * np.log(n) / 2, posterior.draws)

    def fingerprint(self, rows: Rows) -> Fingerprint:
        """Hash rows in a way that does not depend on the training rows."""
        return Fingerprint.of(rows)

    def leak(self, rows: Rows) -> str | None:
        """Say how the responses of these rows reach their predictions, if they do."""
        return None

    @property
    def given_rows(self) -> Rows:
        """All rows of the table, in their order."""
        return self.rows

    def seen(self) -> list[Fingerprint]:
        """Return the sets of rows that the fit has learned from, the table's own first."""
        return [self.fingerprint(self.given_rows), *(self.prior.seen if self.prior else [])]

    def summary(self, posterior: Posterior) -> TaskSummary:
        """Summarise a posterior, for other tasks to learn from."""
        raise PacBayesError("This class cannot be learned from.")

    def recall(
        self, prior: ClassPrior, component: Any, without: Any, size: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw hypotheses from one component; the population is made `without` that task."""
        raise PacBayesError("This class cannot be learned from.")

    def learned_draws(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Draw hypotheses from the learned prior in use, without its base component."""
        assert self.prior is not None
        weights = {name: w for name, w in self.prior.weights.items() if name != BASE}
        counts = rng.multinomial(size, np.array(list(weights.values())) / sum(weights.values()))
        pairs = zip(weights, counts, strict=True)
        return np.vstack([self.recall(self.prior, name, None, n, rng) for name, n in pairs if n])

    def for_streams(self) -> Binding:
        """Return the functions of particles that an online learner needs."""
        raise PacBayesError("Online learners take PyMC classes.")

    def prior_draws(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Draw hypotheses from the prior of a class that can take a stream."""
        raise NotImplementedError

    def simulate_alike(self, theta: np.ndarray, rows: Rows, seed: Seed) -> np.ndarray:
        """Simulate each row with the same random numbers, so that no row affects another."""
        rng = seed.rng()
        start, columns = rng.bit_generator.state, []
        for row in range(len(rows)):
            rng.bit_generator.state = start
            columns.append(self.simulate(theta, rows.take(slice(row, row + 1)), rng)[:, 0])
        return np.array(columns).T

    def energies(self, theta: np.ndarray, rows: Rows, loss: Loss | None) -> np.ndarray:
        """Return draws × rows of energies."""
        if loss is None:
            return -self.log_likelihood(theta, rows)
        return loss._of_draws(self.predict(theta, rows), rows.y)


class Specification(ABC):
    """A class as the user describes it, before it meets any rows."""

    # Whether the class has rows of its own, and whether it is weighed on held-back rows only.
    _holds_rows: ClassVar[bool] = False
    _holds_back: ClassVar[bool] = False

    @abstractmethod
    def _bind(self, table: Table | None, sampling: Sampling, split: Split) -> Candidate:
        """Check the rows and return the candidate.

        A class that reserves rows takes the first records in the order that `split` gives, which
        is the same for all classes of an average.
        """

    @abstractmethod
    def _as_pymc(self, data: Any) -> tuple[pm.Model, str | None]:
        """Return the class as a PyMC model, and the name of its prediction."""

    @abstractmethod
    def _with_prior(self, prior: ClassPrior) -> "Specification":
        """Return the class under a learned prior; with no lessons, ready to fit a past task."""

    @abstractmethod
    def _response_names(self) -> list[str]:
        """Return the names that the response's column may have, the usual one first."""

    def _with_first_conventions(self) -> "Specification":
        """Return the class as format 1 read it, so that the draws of such a file still fit it."""
        return self

    def _completed(self, task: dict[Any, Any]) -> Any:
        """Return a past task's columns, with stand-ins for those that the class can do without."""
        return task


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Say which class an error is about."""
    try:
        yield
    except PacBayesError as error:
        error.args = (f"Class {name!r}: {error}",)
        raise
