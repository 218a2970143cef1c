"""What an engine is asked for, and what it answers."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from pacbayes_pymc.core.execution import Runner, Seed
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.losses import Custom, Loss

ENGINES = ("auto", "smc", "nuts")
# Notes of a posterior whose ln Z is no marginal likelihood. They also tell that of one in a file.
BY_AIC = "Its ln Z is −AIC/2, and no marginal likelihood."
BY_BIC = "Its ln Z is −BIC/2, which approximates a marginal likelihood up to a constant."
LazyTable = Callable[[], pd.DataFrame]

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

    @property
    def is_bayes(self) -> bool:
        """Whether each row weighs by its own likelihood, once."""
        return self.rate == 1 and self.loss is None and self.weights is None

    @property
    def is_custom(self) -> bool:
        """Whether the energy is a function of the user's."""
        return isinstance(self.loss, Custom)

    @property
    def energy_key(self) -> tuple[Loss | None, bytes | None]:
        """What is the same at every rate."""
        return self.loss, None if self.weights is None else self.weights.tobytes()

    def row_rates(self, rows: int) -> np.ndarray:
        """Return rate · weight for each of this many rows."""
        return self.rate * (np.ones(rows) if self.weights is None else self.weights)


@dataclass(frozen=True, eq=False)
class Sampling:
    """How many draws to make, and with what."""

    draws: int
    chains: int
    seed: Seed
    runner: Runner = field(default_factory=Runner)
    engine: str = "auto"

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
    def equal(cls, theta: np.ndarray, log_masses: np.ndarray, chains: int = 1, **more: Any) -> Self:
        """Give every draw the same weight. A subclass may have `more` fields."""
        return cls(theta, np.full(len(theta), 1 / len(theta)), log_masses, chains, **more)

    @property
    def trace_length(self) -> int:
        """How many equally weighted draws stand for these."""
        return self.trace_size or len(self.theta)

    @property
    def is_exact(self) -> bool:
        """Whether these are all hypotheses with their very weights, and no sample."""
        return self.trace_size is not None

    @property
    def weighted(self) -> np.ndarray:
        """The hypotheses that have weight. They are copied only if some have none."""
        kept = self.weights > 0
        return self.theta if kept.all() else self.theta[kept]

    @property
    def positive_weights(self) -> np.ndarray:
        """Their weights."""
        return self.weights[self.weights > 0]


@dataclass(frozen=True, eq=False)
class TermResults:
    """A posterior over the subsets of a formula's terms, as tables.

    `shrinks` says that the prior keeps weak terms in, and makes their slopes small. `scale` is what
    the coefficients are measured in, which an older file does not say.
    """

    inclusion: LazyTable
    coefficients: LazyTable
    models: LazyTable
    prior_inclusion: LazyTable | None = None
    sizes: LazyTable | None = None
    best_predictive: LazyTable | None = None
    shrinks: bool = False
    scale: str = ""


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
    notes
        What the summary should say besides.
    terms
        The results by term, if the class has terms.
    components
        The `prior` and `posterior` weight of each component of a learned prior, if there is one.
    """

    log_normalizer: float
    draws: Draws
    error: float = 0.0
    centre: np.ndarray | None = None
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    terms: TermResults | None = None
    components: LazyTable | None = None


@dataclass(eq=False)
class KnownPosterior(Posterior):
    """An answer that is complete."""

    log_normalizer: float
    draws: Draws
    error: float = 0.0
    warnings: tuple[str, ...] = ()
    centre: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    terms: TermResults | None = None
    components: LazyTable | None = None


@dataclass(frozen=True)
class Variables:
    """Named arrays for ArviZ: draws first, then the axes that `dims` names."""

    values: dict[str, np.ndarray]
    dims: dict[str, tuple[str | None, ...]]
    coords: dict[str, Any]
