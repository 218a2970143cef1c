"""What the layers above may ask of a class, whatever its kind.

A `Specification` reads a table into `ClassData`. The average then splits the rows, and the data
become a `ClassWithData`: a predictor, an engine, a provenance, and what else the kind can do.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import pymc as pm

from pacbayes_pymc.core.class_prior import ClassPrior, TaskSummary
from pacbayes_pymc.core.draws import Draws, Posterior, Sampling, Tempering, Variables
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.predictor import Event, Predictor
from pacbayes_pymc.core.provenance import Provenance
from pacbayes_pymc.core.reference import PilotFits, Reference
from pacbayes_pymc.core.series import Series
from pacbayes_pymc.core.stream import Stream, Translator
from pacbayes_pymc.core.threads import on_all_cores
from pacbayes_pymc.core.trace import Trace
from pacbayes_pymc.data import Fingerprint, Outcome, Rows, Table, blocks
from pacbayes_pymc.data.quirks import NO_QUIRKS, Quirks
from pacbayes_pymc.data.split import ReservedRows, Split
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.losses import Loss

# A row takes about as long as this many parameters.
_PARAMETERS_PER_ROW = 4

Own = TypeVar("Own")
Found = TypeVar("Found")


class Engine(ABC):
    """Finds posteriors. It starts each from those before, so it alone is mutable.

    Attributes
    ----------
    adapts_prior
        Whether the size of the class's prior follows the rows, which guards against overfitting.
    previews_quickly
        Whether a preview saves enough time to be worth its roughness, where either would do.
    trace
        Another sampler's draws, if it merely hands those on.
    """

    adapts_prior: bool = False
    previews_quickly: bool = True
    trace: Trace | None = None

    @abstractmethod
    def preview(self, tempering: Tempering) -> Posterior:
        """Return a rough posterior. It guides choices, and is never certified."""

    @abstractmethod
    def sample(self, tempering: Tempering) -> Posterior:
        """Return the posterior, from randomness that no choice has seen."""

    def refits_cheaply(self, tempering: Tempering) -> bool:
        """Whether `preview` can be repeated for each fold of a cross-validation."""
        return False

    def travels(self, tempering: Tempering, final: bool) -> bool:
        """Whether a copy in another process should do this work, and then take its place."""
        return False

    def may_fit_exactly(self, tempering: Tempering) -> bool:
        """False if that can be ruled out without a posterior's mean, which may take time."""
        return True

    def start_from(self, trace: Trace, tempering: Tempering) -> None:  # noqa: B027
        """Take another sampler's draws as a hint of where the posterior lies."""

    def sample_under(
        self, log_likelihood: Callable[[np.ndarray], np.ndarray], rate: float
    ) -> Posterior | None:
        """Return the posterior under another likelihood of the response, if any will do."""
        return None


class Recalled(NamedTuple):
    """Hypotheses from a learned prior, with the predictor that can read them."""

    predictor: Predictor
    theta: np.ndarray
    # The component's log density over that of their source, unless they come from itself.
    log_ratios: np.ndarray | float = 0.0


class PriorValues(NamedTuple):
    """Draws of each learned number, under the learned components and under the base."""

    learned: dict[str, np.ndarray]
    base: dict[str, np.ndarray]


class History(ABC):
    """Carries what one task taught to another.

    Attributes
    ----------
    recalls_cheaply
        Whether `recall` merely draws numbers, so that it is worth repeating with a larger size.
    """

    recalls_cheaply: bool = True

    @abstractmethod
    def summarise(self, posterior: Posterior) -> TaskSummary:
        """Summarise a posterior, for other tasks to learn from."""

    @abstractmethod
    def recall(
        self, prior: ClassPrior, component: Any, without: Any, size: int, rng: np.random.Generator
    ) -> Recalled:
        """Draw hypotheses from one component; the population is made `without` that task."""

    def recall_near(
        self, prior: ClassPrior, component: Any, task: Any, size: int, rng: np.random.Generator
    ) -> Recalled:
        """Do the same from where half of this `task`'s rows would lead, if the kind can tell."""
        return self.recall(prior, component, task, size, rng)

    def learned_columns(self, prior: ClassPrior) -> np.ndarray:
        """Return the positions in a hypothesis of the numbers that have a learned density."""
        raise PacBayesError("Only a PyMC model or a formula has a Fisher information.")

    def learned_slopes(self, prior: ClassPrior, points: np.ndarray) -> np.ndarray | None:
        """Return the gradients of that log density at values of those numbers, if it has any."""
        return None

    def check_size(self, var_names: list[str] | None) -> None:  # noqa: B027
        """Refuse, before any task is fitted, to learn more numbers than a prior can hold."""

    def learned_draws(self, prior: ClassPrior, size: int, rng: np.random.Generator) -> np.ndarray:
        """Draw hypotheses from the learned prior in use, without its base component."""
        counts = prior.learned_counts(size, rng).items()
        return np.vstack([self.recall(prior, name, None, n, rng).theta for name, n in counts])


class Terms(ABC):
    """Opens up a class that is itself an average, over the subsets of some terms."""

    @abstractmethod
    def single_models(self, posterior: Posterior, most: int, sampling: Sampling) -> list[Posterior]:
        """Return the leading subsets' own posteriors, each with its share of ln Z."""

    @abstractmethod
    def by_bic(self, sampling: Sampling) -> Posterior | None:
        """Return the average under BIC weights, if they apply."""

    @abstractmethod
    def linear_columns(self) -> np.ndarray | None:
        """Return the standardised columns, if a hypothesis is their intercept, slopes and σ."""


class PilotClass(ABC):
    """A class that has seen the pilot rows alone: no scale, rate or start comes from the others."""

    rows: Rows
    predictor: Predictor
    engine: Engine

    @abstractmethod
    def reference(self, fits: PilotFits, loss: Loss) -> Reference | None:
        """Summarise its posteriors as a reference for the class that has seen all rows."""


class References(ABC):
    """Makes the distributions against which a class can be certified.

    They read draws of the type `draws`, whose fields a file therefore keeps.
    """

    draws: ClassVar[type[Draws]]

    @abstractmethod
    def own_prior(self, loss: Loss, thrifty: bool) -> Reference:
        """Return the class's prior. A `thrifty` one saves what nats it can without a pilot."""

    @abstractmethod
    def pilot(self, records: int, sampling: Sampling) -> PilotClass:
        """Return the class on the first records of the split."""


class Regressors(NamedTuple):
    """What a class's mean is a function of, on all rows of its `source`.

    Attributes
    ----------
    table
        The source, under the names that a user's table has.
    read
        Those of its columns that the mean reads.
    unnamed
        What else it reads, with a value for each row. No column of a table sets these alone.
    """

    table: Mapping[Any, Any]
    read: Sequence[Any]
    unnamed: Mapping[str, np.ndarray] = {}


class WiderPrior(NamedTuple):
    """A class under a wider prior, and for hypotheses ln(wider / own prior), if that is known."""

    data: "ClassData"
    log_ratios: Callable[[np.ndarray], np.ndarray] | None = None


class ClassData(ABC):
    """A whole table, as one class reads it.

    Attributes
    ----------
    source
        The columns, from which the class can read these rows again.
    shown
        What the user's table showed about how to read others, and `source` does not.
    row_dim
        The name of the rows' axis in a trace.
    kept
        A mask of the table's rows, if `rows` are only those that have a response.
    variables
        The observed variables that make up the response, if it may have several.
    further
        The values that the class has a likelihood for, besides the response.
    powers
        How often each row's likelihood counts.
    own_labels
        The rows' labels in a table that the class has brought, unless they are mere positions.
    hint
        What to add to the refusal of a class with other observations.
    """

    outcome: Outcome
    rows: Rows
    source: Mapping[Any, Any]
    shown: Mapping[str, Any] | None = None
    row_dim: str = "row"
    kept: np.ndarray | None = None
    variables: tuple[str, ...] = ()
    further: Sequence[np.ndarray] = ()
    powers: np.ndarray | float = 1.0
    own_labels: pd.Index | None = None
    hint: str = ""

    def in_order(self, names: tuple[str, ...]) -> "ClassData":
        """Return the data with the response's `variables` in another order."""
        return self

    def untransformed(self) -> "ClassData":
        """Return a class of log(y), or the like, as one of y."""
        return self

    def regressors(self, asked: Sequence[Any]) -> Regressors:
        """Return what the mean reads, for setting the first of the columns that are `asked` for.

        A column that has two names takes the one among these.
        """
        return Regressors(self.source, [x for x in self.source if str(x) != self.outcome.name])

    def events(self) -> np.ndarray:
        """Return the `Event` that the likelihood is of, for each value: the response's first."""
        return np.full(self.rows.y.size, Event.EXACT if self.outcome.discrete else Event.NEAR)

    def written_powers(self) -> np.ndarray | float:
        """Return the weights of the rows, if they are hidden in the likelihood itself."""
        return 1.0

    def check_weighable(self) -> None:  # noqa: B027
        """Refuse a class whose weight beside any other would be arbitrary."""

    def priors(self) -> Mapping[str, str | None]:
        """Name the variables that have a prior, each with why it cannot be widened, or None."""
        return {}

    def widened(self, names: Collection[str], scale: float) -> WiderPrior:
        """Multiply the spread of those priors by a factor. Only the result's Z may be used."""
        raise NotImplementedError

    def fingerprint(self, rows: Rows) -> Fingerprint:
        """Hash rows in a way that does not depend on the training rows."""
        return Fingerprint.of(rows)

    def unusable(self, table: Table, response: bool) -> np.ndarray | None:
        """Mark the new rows that the class leaves out, if it leaves out any."""
        return None

    def reserve(self, records: int) -> ReservedRows:
        """Say how many of the table's records the class needs set aside."""
        return ReservedRows()

    @abstractmethod
    def bind(self, split: Split, seed: Seed) -> "ClassWithData":
        """Return the class with its share of the rows. This does none of the long work."""


@dataclass(frozen=True, eq=False)
class ClassWithData:
    """A class together with its rows.

    Attributes
    ----------
    rows
        The rows that the split weighs on.
    engine
        Makes the engine, for those who fit the class.
    series
        Makes what forecasts need, given the step of each of the table's rows, from 0.
    prior
        The learned prior in use, if any.
    tempered
        The tempering that is written into the class itself, if any.
    parameters
        How many numbers the class fits to `rows`, if that can be counted.
    stream
        What an online learner needs, if the kind offers it.
    quirks
        Those of the file that the rows came from.
    """

    data: ClassData
    rows: Rows
    predictor: Predictor
    engine: Callable[[Sampling], Engine]
    provenance: Provenance
    references: References
    history: History
    series: Callable[[np.ndarray], Series]
    prior: ClassPrior | None = None
    tempered: Tempering | None = None
    parameters: int | None = None
    terms: Terms | None = None
    stream: Stream | None = None
    quirks: Quirks = NO_QUIRKS

    @property
    def outcome(self) -> Outcome:
        """The kind of response."""
        outcome = self.data.outcome
        return replace(outcome, discrete=True) if self.predictor.rounded else outcome

    @property
    def row_dim(self) -> str:
        """The name of the rows' axis in a trace."""
        return self.data.row_dim

    @property
    def fewest_rows(self) -> int:
        """How many rows to evaluate at once, since each call may go through all parameters."""
        return (self.parameters or 0) // _PARAMETERS_PER_ROW

    def by_block(self, function: Callable[[slice], Any], rows: int, draws: int) -> list[Any]:
        """Apply a function to blocks of rows, for which the draws' values fit in little memory."""
        parts = blocks(rows, draws * self.outcome.width, fewest=self.fewest_rows)
        jobs = [partial(function, part) for part in parts]
        return on_all_cores(jobs, self.predictor.parametric * rows * draws)

    def variables(self, theta: np.ndarray, by_row: bool) -> Variables:
        """Name the draws' values, as the predictor does."""
        return self.predictor.variables(theta, by_row)

    def earlier_rows(self) -> list[Fingerprint]:
        """Return the sets of rows that the class knew before it met the table."""
        return [*(self.prior.seen if self.prior else []), *self.provenance.shaping_rows]

    def seen(self) -> list[Fingerprint]:
        """Return the sets of rows that a fit has learned from, the table's own first."""
        return [self.data.fingerprint(self.data.rows), *self.earlier_rows()]


class Specification(ABC):
    """A class as the user describes it, before it meets any rows."""

    # Whether it averages over subsets of terms, and whether its parameters are named variables.
    _has_terms: ClassVar[bool] = False
    _has_variables: ClassVar[bool] = False
    # Whether reading a table takes long enough to be worth another process.
    _reads_slowly: ClassVar[bool] = False

    @abstractmethod
    def _read(self, table: Table | None) -> ClassData:
        """Check and convert the rows. None means those that the class holds itself."""

    @abstractmethod
    def _as_pymc(self, data: Any) -> tuple[pm.Model, str | None]:
        """Return the class as a PyMC model, and the name of its prediction."""

    @abstractmethod
    def _with_prior(self, prior: ClassPrior) -> "Specification":
        """Return the class under a learned prior."""

    @abstractmethod
    def _response_names(self) -> list[str]:
        """Return the names that the response's column may have, the usual one first."""

    def _values_under(self, prior: ClassPrior, size: int, rng: np.random.Generator) -> PriorValues:
        """Draw what a prior has learned, without any rows. Refuse one that does not suit."""
        self._with_prior(prior)
        return PriorValues({}, {})

    def _population_factors(self, prior: ClassPrior) -> np.ndarray:
        """Return each task's log Bayes factor for the others' population against those themselves.

        Only their summaries are at hand. A kind that cannot tell from those favours neither.
        """
        return np.zeros(len(prior.summaries))

    def _unusable(self, table: Table) -> np.ndarray | None:
        """Mark the training rows that the class leaves out, if it leaves out any."""
        return None

    def _takes_unasked(self, column: Any, table: Table) -> bool:
        """Whether the class would take a column for a predictor only because it is there."""
        return False

    def _in_time(self) -> "Specification":
        """Return the class for ordered rows, with a likelihood for each given those before it."""
        return self

    def _for_partial_data(self) -> "Specification":
        """Return the class for one task or batch of many, which may lack levels or variation."""
        return self

    def _completed(self, task: dict[Any, Any]) -> Any:
        """Return a past task's columns, with stand-ins for those that the class can do without."""
        return task

    def _for_streams(self) -> "StreamFormula | None":
        """Refuse a class that cannot stream. None says that it offers a `stream` as it stands."""
        raise PacBayesError(
            "Online learners take PyMC models, and formulas without a learned prior."
        )


class StreamFormula(NamedTuple):
    """A class that has no parameters until a stream has shown it some rows.

    Attributes
    ----------
    description
        By which a file recognises it.
    examples
        Checks the first rows, and returns the columns that the class needs of them.
    model
        Given those rows and what has joined since, returns a class that offers a `stream`.
    """

    specification: Specification
    description: str
    has_labels: bool
    examples: Callable[[Table], Mapping[Any, Any]]
    model: Callable[[Table, Any], tuple[Specification, Translator]]


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Say which class an error is about."""
    try:
        yield
    except PacBayesError as error:
        error.args = (f"Class {name!r}: {error}",)
        raise


def for_each(named: Mapping[str, Own], function: Callable[[str, Own], Found]) -> dict[str, Found]:
    """Apply a function to each class's name and value, `naming` the class in any error."""
    found = {}
    for name, own in named.items():
        with naming(name):
            found[name] = function(name, own)
    return found
