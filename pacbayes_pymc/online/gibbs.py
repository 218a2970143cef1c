"""The Gibbs update on a cloud of particles (the method OPB)."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.export import dataset
from pacbayes_pymc.averaging.options import ClassWeights, Options
from pacbayes_pymc.averaging.rates import natural_rate
from pacbayes_pymc.classes import specifications
from pacbayes_pymc.core.draws import Variables
from pacbayes_pymc.core.execution import RandomSeed
from pacbayes_pymc.core.versions import as_inference_data
from pacbayes_pymc.core.weights import log_sum, normalise, resample
from pacbayes_pymc.data import Rows
from pacbayes_pymc.errors import PacBayesError, check_count, check_number
from pacbayes_pymc.history import MixturePrior
from pacbayes_pymc.losses import Loss
from pacbayes_pymc.online.clouds import Renewal
from pacbayes_pymc.online.filtering import ParticleFilter
from pacbayes_pymc.online.learner import OnlineLearner
from pacbayes_pymc.online.progress import Progress, State, Steps
from pacbayes_pymc.online.regret import Hypotheses
from pacbayes_pymc.online.streamed import Streamed

# Fewer particles give no covariance to speak of.
_FEWEST_PARTICLES = 20
# A block holds particles × rows of predictions, several times over.
_MOST_PARTICLES = 10**6
# Beyond this, the memory is shorter than two rows.
_MOST_FORGETTING = 0.5
# Stands in for a class weight of 0, so that its logarithm is finite.
_LEAST_WEIGHT = 1e-300


class OnlineGibbs(OnlineLearner):
    """Reweights particles by each row, over one or several PyMC classes.

    Parameters
    ----------
    classes
        PyMC classes, with their predictors in `pm.Data` containers. The rows that they hold are
        not learned from.
    temper, loss, prior, class_weights, delta, random_seed
        As in `fit`.
    learning_rate
        The weight of each row. ``"auto"`` is 1 for the likelihood and 4 for a loss.
    forgetting
        The share of what was learned that is dropped at each row. The memory is about
        1/`forgetting` rows.
    particles
        The particles of each class.
    labels
        The labels' names in the order of their codes, if they are not 0, 1 and so on.
    bound
        ``"betting"`` is the tightest, and for a 0-1 loss equals ``"catoni"``. ``"hoeffding"`` is
        additive, and ``"slides"`` has the published constants.
    burn_in
        The rows that set an automatic loss scale. The certificates leave them out, and they are
        learned from by the likelihood.
    """

    _streamed: Streamed

    def __init__(
        self,
        classes: Any,
        *,
        temper: Literal["likelihood", "loss"] = "likelihood",
        loss: Loss | None = None,
        learning_rate: float | Literal["auto"] = "auto",
        forgetting: float = 0.0,
        particles: int = 1000,
        prior: MixturePrior | None = None,
        class_weights: ClassWeights = None,
        labels: Sequence[Any] | None = None,
        bound: str = "betting",
        delta: float = 0.05,
        burn_in: int = 100,
        random_seed: RandomSeed = None,
    ) -> None:
        own: dict[str, Any] = {
            "temper": temper,
            "learning_rate": learning_rate,
            "class_weights": class_weights,
        }
        self._configure(
            bound, delta, burn_in, random_seed, forgetting=forgetting, particles=particles, **own
        )
        options = Options.of(prior=prior, **own)
        plain = specifications(classes)
        rate = natural_rate(options.from_loss)
        if options.rate != "auto":
            rate = check_number("learning_rate", options.rate, 0)
        forgetting = check_number("forgetting", forgetting, 0, _MOST_FORGETTING, closed=True)
        named, weights = options.with_prior(plain)
        self._prior = prior
        self._streamed = Streamed(named)
        size = check_count("particles", particles, _FEWEST_PARTICLES, most=_MOST_PARTICLES)
        renewals = []
        for member in self._streamed.classes:
            first = member.stream.prior_draws(size, self._seed.rng("first", member.name))
            renewals.append(Renewal(member, first, rivals=len(named) > 1))
        loss = self._streamed.checked_loss(loss)
        self._filter = ParticleFilter(
            renewals,
            log_priors=np.log(np.maximum(weights, _LEAST_WEIGHT)),
            from_loss=options.from_loss,
            rate=rate,
            forgetting=forgetting,
            switch=self._burn_in if options.from_loss and loss._needs_scale else None,
            seed=self._seed,
        )
        self._begin(self._filter.first_state(), loss, self._streamed.label_count, labels)

    def _read(self, x: Any, single: bool) -> Rows:
        return self._streamed.read(x, single)

    def _predict(self, rows: Rows) -> np.ndarray:
        return self._filter.predict(self._progress, rows)

    def _advance(self, progress: Progress, rows: Rows) -> tuple[State, Steps]:
        block = self._filter.block(progress.seen, rows)
        self._streamed.check_responses(block.y)
        return self._filter.advance(progress, block)

    @property
    def weights(self) -> pd.Series:
        """How much each class counts now."""
        weights = normalise(log_sum(self._progress.state["log_weights"], axis=1))
        names = [member.name for member in self._streamed.classes]
        return pd.Series(weights, pd.Index(names, name="class"), name="weight")

    def _equally_weighted(self) -> list[np.ndarray]:
        state = self._progress.state
        rng = np.random.default_rng(0)
        pairs = zip(state["theta"], state["log_weights"], strict=True)
        return [theta[resample(normalise(own), len(theta), rng)] for theta, own in pairs]

    @property
    def traces(self) -> dict[str, Any]:
        """Each class's current posterior as ArviZ data, in one chain."""
        pairs = zip(self._streamed.classes, self._equally_weighted(), strict=True)
        return {own.name: _trace(own.bound.variables(theta, by_row=False)) for own, theta in pairs}

    @property
    def idata(self) -> Any:
        """The current posterior: of the one class, or else of `model_class`."""
        weights = self.weights
        if len(weights) == 1:
            return self.traces[weights.index[0]]
        size = len(self._filter.renewals[0].first)
        picked = self._seed.rng("class").choice(len(weights), size, p=weights)
        return _trace(Variables({"model_class": picked}, {}, {}))

    def _hypotheses(self, rows: Rows) -> list[Hypotheses]:
        pairs = zip(self._filter.renewals, self._equally_weighted(), strict=True)
        return [
            Hypotheses(np.vstack([theta, own.first]), own.member.predict) for own, theta in pairs
        ]

    def _extras(self) -> dict[str, Any]:
        prior = self._prior and self._prior._to_record()
        return {"layout": self._streamed.layout(), "prior": prior}

    @classmethod
    def _rebuilt(cls, classes: Any, arguments: dict[str, Any], extras: dict[str, Any]) -> Self:
        if classes is None:
            raise PacBayesError(
                "A file holds no code, so pass the classes: OnlineGibbs.load(path, classes)."
            )
        prior = extras["prior"] and MixturePrior._from_record(extras["prior"])
        learner = cls(classes, prior=prior, **arguments)
        if learner._streamed.layout() != extras["layout"]:
            raise PacBayesError(
                "These are not the saved learner's classes: their parameters differ."
            )
        return learner


def _trace(variables: Variables) -> Any:
    return as_inference_data({"posterior": dataset(variables, 1)})
