"""What the rest of this folder may ask of a family, and the cases that it asks about."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pymc as pm

from pacbayes_pymc.classes.subsets.families.links import LINKS
from pacbayes_pymc.data import Outcome, Rows, Table
from pacbayes_pymc.losses import Loss

# The names under which rows hold these, if the formula has them.
OFFSET = "offset"
WEIGHTS = "weights"
TRIALS = "trials"

# The logarithm of σ or of a shape is normal with this spread: within a factor of 400 each way.
NOISE_SPREAD = 3.0

# A PyMC distribution, and its parameters by name.
Distribution = tuple[Any, dict[str, Any]]


@dataclass(frozen=True, eq=False)
class Cases:
    """Responses, with what the formula gives of offsets, case weights and trials."""

    response: np.ndarray | None
    offset: np.ndarray | None = None
    weights: np.ndarray | None = None
    trials: np.ndarray | None = None

    @classmethod
    def of(cls, rows: Rows) -> "Cases":
        """Pick them from the rows' inputs."""
        return cls(rows.response, *map(rows.inputs.get, (OFFSET, WEIGHTS, TRIALS)))

    @property
    def inputs(self) -> dict[str, np.ndarray]:
        """Undo `of`."""
        named = {OFFSET: self.offset, WEIGHTS: self.weights, TRIALS: self.trials}
        return {name: values for name, values in named.items() if values is not None}

    @property
    def y(self) -> np.ndarray:
        """The responses of rows that are known to have them."""
        assert self.response is not None
        return self.response

    def shifted(self, linear: np.ndarray) -> np.ndarray:
        """Add the offsets to a linear predictor, whose last axis is the rows."""
        return linear if self.offset is None else linear + self.offset

    def take(self, which: Any) -> "Cases":
        """Select rows by a slice, a mask or positions."""
        return Cases(*(None if own is None else own[which] for own in vars(self).values()))


def or_one(values: np.ndarray | None) -> Any:
    """Return weights or trials, which are 1 where a formula has none."""
    return 1.0 if values is None else values


class Family(ABC):
    """A distribution with its link. Every `linear` here includes the offsets.

    Attributes
    ----------
    name
        What `Subsets(family=...)` takes, and files hold.
    code
        The number by which the compiled loops know it.
    noise_name
        The name of the one parameter that it has besides the coefficients, if any.
    has_sigma
        Whether that is a σ in the linear predictor's units.
    has_density
        Whether its likelihood is a density, and not a probability.
    closed_form
        Whether the `transformed` response is normal around the linear predictor, so that the
        coefficients can be integrated out, and least squares applies.
    is_transformed
        Whether that is not the response itself. Its mean then depends on σ too.
    scale
        What the coefficients are measured in. Only those on one scale can be averaged.
    link
        That of labels and successes.
    compiles_losses
        Whether the compiled loops know its `mean`.
    weights_repeat
        Whether a row of weight 2 counts as two rows. Otherwise it has half the variance.
    """

    name: ClassVar[str]
    code: ClassVar[int]
    noise_name: ClassVar[str | None] = None
    has_sigma: ClassVar[bool] = False
    has_density: ClassVar[bool] = False
    closed_form: ClassVar[bool] = False
    is_transformed: ClassVar[bool] = False
    weights_repeat: ClassVar[bool] = False
    scale = "logarithms"
    link = LINKS["logit"]
    compiles_losses = True

    @property
    def weights_set_spread(self) -> bool:
        """Whether a row's weight changes the distribution of its response."""
        return not self.weights_repeat

    def variant(self, table: Table, column: Any, weighted: bool, trials: bool) -> "Family":
        """Return the form of this family that suits the training rows' response."""
        return self

    def outcome(self, name: str, table: Table, column: Any) -> Outcome:
        """Say what kind of response the training rows' `column` is."""
        return Outcome(name, discrete=not self.has_density)

    def encode(self, outcome: Outcome, table: Table, column: Any) -> np.ndarray:
        """Check and convert a response column."""
        return outcome.encode(table, column)

    def check(self, name: str, cases: Cases) -> None:  # noqa: B027
        """Refuse responses that their weights or trials rule out."""

    def remarks(self, outcome: Outcome, cases: Cases) -> tuple[str, ...]:
        """Say why another family may suit these responses better."""
        return ()

    def transformed(self, y: np.ndarray) -> np.ndarray:
        """Return the responses as the errors add to them."""
        return y

    def log_slopes(self, y: np.ndarray) -> np.ndarray:
        """Return the logarithms of that transform's derivative."""
        return np.zeros(len(y))

    def net(self, cases: Cases) -> np.ndarray:
        """Return the transformed responses less their offsets, for a family without a link."""
        y = self.transformed(cases.y)
        return y if cases.offset is None else y - cases.offset

    def shares(self, cases: Cases) -> np.ndarray | None:
        """Return how much each row counts in means and spreads, unless all count the same."""
        return cases.weights

    def size(self, cases: Cases) -> float:
        """Return the n of BIC and of the priors: the cases that these rows stand for."""
        shares = self.shares(cases)
        return float(shares.sum() if self.weights_repeat and shares is not None else len(cases.y))

    def limits(self, cases: Cases) -> tuple[Any, Any]:
        """Return the least and the largest possible responses."""
        return -np.inf if self.has_sigma else 0.0, np.inf

    def events(self, cases: Cases) -> float:
        """Count the cases that tell of the slopes, as zeros and the commoner label hardly do."""
        return float(np.count_nonzero(cases.y)) if self.weights_repeat else len(cases.y)

    def unit(self, cases: Cases) -> float:
        """Return the spread that scales the priors, in the linear predictor's units."""
        return 1.0

    def typical_noise(self, cases: Cases) -> float:
        """Return the prior median of the parameter that `noise_name` names."""
        return 1.0

    @abstractmethod
    def mean(self, linear: np.ndarray, cases: Cases) -> np.ndarray:
        """Return the response's mean, or for a transformed one what it is without noise."""

    def expected(self, linear: np.ndarray, cases: Cases, noise: np.ndarray) -> np.ndarray:
        """Return the response's mean, given σ or the shape."""
        return self.mean(linear, cases)

    @abstractmethod
    def level(self, cases: Cases) -> float:
        """Return about the intercept of the model with no term, kept finite."""

    @abstractmethod
    def information(self, cases: Cases) -> float:
        """Return a case's Fisher information in the model with no term, which scales a g-prior."""

    @abstractmethod
    def log_likelihood(
        self, linear: np.ndarray, cases: Cases, noise: np.ndarray | float
    ) -> np.ndarray:
        """Return each response's log density, times its weight if `weights_repeat`."""

    def losses(self, loss: Loss, linear: np.ndarray, cases: Cases) -> np.ndarray:
        """Return draws × rows of losses, for hypotheses that are coefficients alone."""
        if loss._reads_density:
            once = cases if self.weights_set_spread else replace(cases, weights=None)
            return loss._of_draws(np.exp(self.log_likelihood(linear, once, 1.0)), cases.y)
        return loss._of_draws(self.mean(linear, cases), cases.y)

    def compiled_response(self, cases: Cases) -> np.ndarray:
        """Return the responses as the compiled likelihood reads them."""
        return cases.y

    def omitted(self, cases: Cases) -> np.ndarray:
        """Return the part of each row's log-likelihood that the compiled one leaves out."""
        return np.zeros(len(cases.y))

    @abstractmethod
    def simulate(
        self, linear: np.ndarray, cases: Cases, noise: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw new responses."""

    @abstractmethod
    def distribution(self, linear: Any, noise: Any, held: Cases) -> Distribution:
        """Return the response's distribution, for cases that are PyMC data."""

    def observe(self, name: str, linear: Any, noise: Any, held: Cases, dims: str) -> None:
        """Add the likelihood to the PyMC model in context."""
        distribution, parameters = self.distribution(linear, noise, held)
        if held.weights is None or not self.weights_repeat:
            distribution(name, **parameters, observed=held.response, dims=dims)
            return

        def plain(weights: Any, *arguments: Any) -> Any:
            *values, size = arguments
            return distribution.dist(**dict(zip(parameters, values, strict=True)), size=size)

        def logp(value: Any, weights: Any, *values: Any) -> Any:
            return weights * pm.logp(plain(weights, *values, None), value)

        pm.CustomDist(
            name,
            held.weights,
            *parameters.values(),
            dist=plain,
            logp=logp,
            dtype="int64",
            observed=held.response,
            dims=dims,
        )
