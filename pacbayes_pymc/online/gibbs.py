"""The Gibbs update on a cloud of particles (the method OPB)."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.export import dataset
from pacbayes_pymc.averaging.options import ClassWeights, Options
from pacbayes_pymc.averaging.scale import NATURAL_RATE
from pacbayes_pymc.classes import specifications
from pacbayes_pymc.core.draws import Variables
from pacbayes_pymc.core.execution import RandomSeed
from pacbayes_pymc.core.versions import as_inference_data
from pacbayes_pymc.core.weights import log_sum, normalise, resample
from pacbayes_pymc.data import Rows
from pacbayes_pymc.errors import PacBayesError, check_count, check_number
from pacbayes_pymc.history import MixturePrior
from pacbayes_pymc.losses import Loss
from pacbayes_pymc.online.clouds import KEPT, Renewal
from pacbayes_pymc.online.learner import Hypotheses, OnlineLearner, Progress, Steps
from pacbayes_pymc.online.streamed import Streamed

# Early posteriors are far from normal, so this many first rows are kept for exact moves.
EXACT_ROWS = 200
_BLOCK = 64
_MOST_PARTICLES = 10**6  # a block holds particles × rows of predictions, several times over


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
        ``"catoni"`` is the tightest. ``"hoeffding"`` is additive, and ``"slides"`` has the
        published constants.
    burn_in
        The rows that set an automatic loss scale. The certificates leave them out, and they are
        learned from by the likelihood.
    """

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
        bound: str = "catoni",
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
        options, plain = Options.of(prior=prior, **own), specifications(classes)
        self._from_loss, self._prior = options.from_loss, prior
        natural = NATURAL_RATE if self._from_loss else 1.0
        self._rate = (
            natural if options.rate == "auto" else check_number("learning_rate", options.rate, 0)
        )
        self._forgetting = check_number("forgetting", forgetting, 0, 0.5, closed=True)
        self._period = math.ceil(0.1 / forgetting) if forgetting else 2**62
        named, prior_weights = options.with_prior(plain)
        self._classes = classes = Streamed(named)
        self._class = classes
        self._obstacle = classes.obstacle
        size = check_count("particles", particles, 20, most=_MOST_PARTICLES)
        self._renewals = [
            Renewal(c, c.stream.prior_draws(size, self._seed.rng("first", c.name)), len(plain) > 1)
            for c in classes.classes
        ]
        self._log_priors = np.log(np.maximum(prior_weights, 1e-300))
        count = len(self._renewals)
        state = {
            "theta": [renewal.first for renewal in self._renewals],
            "log_weights": np.repeat(self._log_priors[:, None] - math.log(size), size, axis=1),
            "early": None,  # the first rows
            "known": [0] * count,  # how many of them each cloud was last moved for
            "log_z": self._log_priors,  # each class's log weight, less what `exactly` returns next
            "lumpy": [None] * count,
        }
        self._begin(state, classes.checked_loss(loss), classes.label_count, labels)

    def _read(self, x: Any, single: bool) -> Rows:
        return self._classes.read(x, single)

    def _particle_predictions(self, state: dict[str, Any], rows: Rows) -> np.ndarray:
        """Return classes × particles × rows."""
        pairs = zip(self._classes.classes, state["theta"], strict=True)
        found = [c.predict(theta, rows) for c, theta in pairs]
        return self.loss._restrict(np.array(found))

    def _with_log_likelihoods(
        self, state: dict[str, Any], rows: Rows
    ) -> tuple[np.ndarray, np.ndarray]:
        pairs = zip(self._classes.classes, state["theta"], strict=True)
        found = [c.stream.predict_and_score(theta, c.own(rows)) for c, theta in pairs]
        predictions, terms = map(np.array, zip(*found, strict=True))
        return self.loss._restrict(predictions), np.where(terms < np.inf, terms, -np.inf)

    def _predict(self, rows: Rows) -> np.ndarray:
        state = self._progress.state
        weights = np.exp(state["log_weights"] - state["log_weights"].max())
        predictions = self._particle_predictions(state, rows)
        known = np.where(np.isfinite(predictions), predictions, 0.0)
        return np.einsum("km,kmn...->n...", weights / weights.sum(), known)

    def _advance(self, progress: Progress, rows: Rows) -> tuple[dict[str, Any], Steps]:
        """Reweight the same particles, row after row, until they are due to be renewed."""
        from pacbayes_pymc.online.reweighting import reweighted

        state, loss, seen = progress.state, progress.loss, progress.seen
        exact = seen < self._exact_rows(progress)
        room = min(
            _BLOCK,
            self._period - seen % self._period,
            self._exact_rows(progress) - seen if exact else _BLOCK,
        )
        rows = rows.take(slice(room)) if len(rows) > room else rows
        self._classes.check_responses(rows.y)
        (energy, rate), scaled = self._energy(loss), not loss._needs_scale
        if energy:
            predictions = self._particle_predictions(state, rows)
        else:
            predictions, terms = self._with_log_likelihoods(state, rows)
        shape = predictions.shape[:3]
        flat = predictions.reshape(-1, *predictions.shape[2:])
        losses = (
            np.fmin(loss._of_draws(flat, rows.y), 1.0).reshape(shape) if scaled else np.zeros(shape)
        )
        factors = -rate * losses if energy else rate * terms
        # Exact moves are dear and leave no error behind, so they can wait longer.
        least = min(KEPT, 0.35) if exact else KEPT
        averaged, (trained, kl, common), before, after, worn = reweighted(
            state["log_weights"], factors, losses, predictions.reshape(*shape, -1), least
        )
        if math.isnan(kl[-1]):
            raise PacBayesError(
                f"Row {seen + len(kl)} has a zero or undefined likelihood under every particle. "
                "Check its values."
            )
        steps = averaged.reshape(-1, *predictions.shape[3:]), trained, kl
        taken = rows.take(slice(len(kl))) if len(kl) < len(rows) else rows
        progress = replace(progress, state=state | {"log_z": state["log_z"] - common.sum()})
        state = self._renewed(progress, taken, before, after, worn)
        top = state["log_weights"].max()
        return state | {
            "log_weights": state["log_weights"] - top,
            "log_z": state["log_z"] - top,
        }, steps

    def _energy(self, loss: Loss) -> tuple[Loss | None, float]:
        if self._from_loss and loss._needs_scale:
            return None, 1.0
        return loss if self._from_loss else None, self._rate

    def _exact_rows(self, progress: Progress) -> int:
        """Exact moves end before anything is forgotten, and before the energy changes."""
        switches = self._from_loss and self._start.loss._needs_scale
        return min(EXACT_ROWS, 5 * self._period, self._burn_in if switches else EXACT_ROWS)

    def _renewed(
        self,
        progress: Progress,
        rows: Rows,
        before: np.ndarray,
        after: np.ndarray,
        worn: np.ndarray,
    ) -> dict[str, Any]:
        """Return the next prior. The ledger has the reweighted cloud already, never this one."""
        seen, exact = progress.seen + len(rows), progress.seen < self._exact_rows(progress)
        forgets = not exact and seen % self._period == 0
        state: dict[str, Any] = progress.state | {"log_weights": after}
        state["early"] = _appended(state["early"], rows) if exact else None
        if not (forgets or worn.any()):
            return state
        state |= {name: list(state[name]) for name in ("theta", "known", "lumpy")} | {
            "log_z": state["log_z"].copy()
        }
        energy, rate = self._energy(progress.loss)
        size, kept = after.shape[1], (1 - self._forgetting) ** self._period if forgets else 1.0
        for k, renewal in enumerate(self._renewals):
            theta, rng, total = (
                state["theta"][k],
                self._seed.rng("renewal", k, seen),
                log_sum(after[k]),
            )
            if not np.isfinite(total):  # the class cannot explain this row, and starts again
                theta, total, state["known"][k] = renewal.first, log_sum(after) - 700, -1
            elif not (forgets or worn[k]):
                continue
            elif exact and state["known"][k] >= 0:
                early = Rows(
                    state["early"]["inputs"], state["early"]["response"], pd.RangeIndex(seen)
                )
                try:
                    theta, gain = renewal.exactly(
                        theta, early, state["known"][k], energy, rate, rng
                    )
                except PacBayesError as error:
                    raise PacBayesError(
                        f"Row {seen} lies too far from the model. Check its values."
                    ) from error
                state["known"][k], total = seen, state["log_z"][k] + gain
                state["log_z"][k] += 0.0 if renewal.afresh(seen) else gain
            else:
                lumpy = state["lumpy"][k] = (
                    renewal.is_lumpy(theta) if state["lumpy"][k] is None else state["lumpy"][k]
                )
                weights = normalise(after[k])
                if worn[k] and weights @ weights > 2 / size:
                    row = rows.take(slice(-1, None))
                    (theta, total), weights = (
                        renewal.through(theta, before[k], row, energy, rate, lumpy, rng),
                        np.full(size, 1 / size),
                    )
                theta = renewal.redrawn(theta, weights, lumpy, rng, kept)
            state["theta"][k], state["log_weights"][k] = theta, total - math.log(size)
        if not exact:
            totals = log_sum(state["log_weights"], axis=1)
            wanted = kept * (totals - totals.max()) + (1 - kept) * self._log_priors
            state["log_weights"] += (wanted - totals)[:, None]
        return state

    @property
    def weights(self) -> pd.Series:
        """How much each class counts now."""
        weights = normalise(log_sum(self._progress.state["log_weights"], axis=1))
        return pd.Series(
            weights, pd.Index([c.name for c in self._classes.classes], name="class"), name="weight"
        )

    def _equally_weighted(self) -> list[np.ndarray]:
        state, rng = self._progress.state, np.random.default_rng(0)
        return [
            theta[resample(normalise(own), len(theta), rng)]
            for theta, own in zip(state["theta"], state["log_weights"], strict=True)
        ]

    @property
    def traces(self) -> dict[str, Any]:
        """Each class's current posterior as ArviZ data, in one chain."""
        pairs = zip(self._classes.classes, self._equally_weighted(), strict=True)
        return {
            c.name: as_inference_data({"posterior": dataset(c.bound.variables(theta, False), 1)})
            for c, theta in pairs
        }

    @property
    def idata(self) -> Any:
        """The current posterior: of the one class, or else of `model_class`."""
        if len(weights := self.weights) == 1:
            return self.traces[weights.index[0]]
        picked = self._seed.rng("class").choice(
            len(weights), len(self._renewals[0].first), p=weights
        )
        return as_inference_data(
            {"posterior": dataset(Variables({"model_class": picked}, {}, {}), 1)}
        )

    def _hypotheses(self, rows: Rows) -> list[Hypotheses]:
        clouds = zip(self._equally_weighted(), self._renewals, strict=True)
        return [(np.vstack([theta, own.first]), own.member.predict) for theta, own in clouds]

    def _extras(self) -> dict[str, Any]:
        return {"layout": self._classes.layout(), "prior": self._prior and self._prior._to_record()}

    @classmethod
    def _rebuilt(cls, classes: Any, arguments: dict[str, Any], extras: dict[str, Any]) -> Self:
        if classes is None:
            raise PacBayesError(
                "A file holds no code, so pass the classes: OnlineGibbs.load(path, classes)."
            )
        learner = cls(
            classes,
            prior=extras["prior"] and MixturePrior._from_record(extras["prior"]),
            **arguments,
        )
        if learner._classes.layout() != extras["layout"]:
            raise PacBayesError(
                "These are not the saved learner's classes: their parameters differ."
            )
        return learner


def _appended(early: dict[str, Any] | None, rows: Rows) -> dict[str, Any]:
    if early is None:
        return {
            "inputs": {name: x.copy() for name, x in rows.inputs.items()},
            "response": rows.y.copy(),
        }
    inputs = {name: np.concatenate([x, rows.inputs[name]]) for name, x in early["inputs"].items()}
    return {"inputs": inputs, "response": np.concatenate([early["response"], rows.y])}
