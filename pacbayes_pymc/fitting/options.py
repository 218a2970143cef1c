"""The arguments that say how to fit, checked once for all who take them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from pacbayes_pymc import io, losses
from pacbayes_pymc.averaging.ensemble import Ensemble
from pacbayes_pymc.certificates.certificate import PAC_BAYES_BOUNDS
from pacbayes_pymc.certificates.training import REFERENCES
from pacbayes_pymc.core.class_prior import ClassPrior
from pacbayes_pymc.core.draws import ENGINES, Sampling
from pacbayes_pymc.core.execution import Runner, Seed
from pacbayes_pymc.core.protocols import Specification, naming
from pacbayes_pymc.errors import (
    PacBayesError,
    check_choice,
    check_count,
    check_number,
    check_weights,
)
from pacbayes_pymc.tuning.scale import checked_loss
from pacbayes_pymc.tuning.weighting import WEIGHTINGS

# All draws are held at once, and this many take 80 MB for each parameter.
MOST_DRAWS = 10**7
# Each chain is a run of its own, with its own generator and job.
MOST_CHAINS = 10**4


Rate = float | Literal["auto", "bound"]
ClassWeights: TypeAlias = Mapping[str, float] | pd.Series | list[float] | np.ndarray | None


class LearnedPrior(ABC):
    """What `fit` needs of a prior from past tasks."""

    @abstractmethod
    def _for_class(self, name: str, names: Any, base_weight: float) -> tuple[float, ClassPrior]:
        """Return the weight and the prior of one class among `names`."""


@dataclass(frozen=True, eq=False)
class Options:
    """The keyword arguments of `fit`."""

    from_loss: bool
    rate: float | str
    loss: losses.Loss | None
    prior: LearnedPrior | None
    class_weights: ClassWeights
    bound: str
    delta: float
    sampling: Sampling
    progressbar: bool
    reference: str
    groups: Any
    weighting: str
    order: Any
    horizon: int

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        """Check all that can be checked without the classes and the rows."""
        rate = given["learning_rate"]
        if isinstance(rate, str):
            rate = check_choice("learning_rate, if not a number,", rate, ("auto", "bound"))
        else:
            rate = check_number("learning_rate", rate, 0)
        draws = check_count("draws", given["draws"], 8, MOST_DRAWS)
        chains = check_count("chains", given["chains"], most=MOST_CHAINS)
        check_count("draws × chains", draws * chains, most=MOST_DRAWS)
        engine = check_choice("engine", given["engine"], ENGINES)
        reference = given["reference"]
        if reference is None:  # McAllester's bound is offered as the paper states it
            reference = "prior" if given["bound"] == "mcallester" else "pilot"
        horizon = check_count("horizon", given["horizon"])
        if horizon > 1 and given["order"] is None:
            raise PacBayesError("horizon counts steps in time, so it needs `order`.")
        runner = Runner(given["executor"])
        return cls(
            check_choice("temper", given["temper"], ("likelihood", "loss")) == "loss",
            rate,
            None if given["loss"] is None else losses._check_loss(given["loss"]),
            given["prior"],
            given["class_weights"],
            check_choice("bound", given["bound"], PAC_BAYES_BOUNDS),
            check_number("delta", given["delta"], 0, 1),
            Sampling(draws, chains, Seed.of(given["random_seed"]), runner, engine),
            given["progressbar"],
            check_choice("reference", reference, REFERENCES),
            given["groups"],
            check_choice("weighting", given["weighting"], WEIGHTINGS),
            given["order"],
            horizon,
        )

    def loss_for(self, ensemble: Ensemble, default: losses.Loss | None = None) -> losses.Loss:
        """Return the loss to certify, once it is known to suit the response."""
        loss = self.loss or default
        is_count = ensemble.outcome.discrete and ensemble.outcome.labels is None
        if loss is None and is_count and not self.from_loss and self.order is None:
            return losses.LogScore()
        return checked_loss(ensemble, loss)

    def with_prior(
        self, named: Mapping[str, Specification]
    ) -> tuple[dict[str, Specification], np.ndarray]:
        """Return the classes under the prior, and their weights."""
        weights = check_weights("class_weights", list(named), self.class_weights)
        if (prior := self.prior) is None:
            return dict(named), weights
        if not isinstance(prior, LearnedPrior):
            raise PacBayesError(
                f"prior must be a pb.MixturePrior, but is of type {type(prior).__name__}. "
                "Open a file with pb.MixturePrior.load."
            )
        under_prior = {}
        learned = []
        for (name, specification), weight in zip(named.items(), weights, strict=True):
            total, own = prior._for_class(name, list(named), float(weight))
            with naming(name):
                under_prior[name] = specification._with_prior(own)
            learned.append(total * (weight > 0))
        return under_prior, check_weights("The prior's class weights", list(named), learned)

    def to_record(self) -> dict[str, Any]:
        """Describe all but the prior and the executor in plain values."""
        sampling = self.sampling
        return {
            "temper": "loss" if self.from_loss else "likelihood",
            "learning_rate": self.rate,
            "loss": io.to_record(self.loss),
            "class_weights": self.class_weights,
            "bound": self.bound,
            "delta": self.delta,
            "draws": sampling.draws,
            "chains": sampling.chains,
            "engine": sampling.engine,
            "random_seed": (sampling.seed.entropy, sampling.seed.path),
            "progressbar": self.progressbar,
        }

    @staticmethod
    def from_record(record: dict[str, Any], loss: losses.Loss | None) -> dict[str, Any]:
        """Return the arguments that `to_record` described."""
        restored = record["loss"] and io.saved_loss(record["loss"], loss)
        return record | {"loss": restored, "random_seed": Seed(*record["random_seed"])}
