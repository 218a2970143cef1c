"""A normal posterior of which one draw is used and certified (the method OPBD)."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from pacbayes_pymc import losses
from pacbayes_pymc.classes import specifications
from pacbayes_pymc.core.execution import RandomSeed
from pacbayes_pymc.data import Rows
from pacbayes_pymc.errors import PacBayesError, check_choice, check_number, warn
from pacbayes_pymc.online.linear.learner import CHECKED_ROWS, LARGE_FEATURE, LinearLearner
from pacbayes_pymc.online.linear.run import Update
from pacbayes_pymc.online.progress import Progress, State, Steps, capped
from pacbayes_pymc.online.regret import in_hindsight
from pacbayes_pymc.online.streamed import Streamed, StreamedClass
from pacbayes_pymc.results.export import scalars

# The noise that one feature may add to a score before it is standardised.
_HARMLESS_NOISE = 0.25
# The mean squared change in the probabilities at which a draw's noise decides most labels.
_LABEL_NOISE = 0.1
# A class starts at the median of this many prior draws, which heavy tails do not disturb.
_FIRST_DRAWS = 1001
# The shares of a full gradient step that are tried, from all of it to nothing.
_LENGTHS = np.append(0.7 ** np.arange(30), 0)
# Regret's search starts from points at this distance around the mean, and from prior draws.
_NEAR = 0.2
_NEAR_STARTS = 200
_PRIOR_STARTS = 1000


class OnlineDisintegrated(LinearLearner):
    """Keeps a normal N(w, σ²I), and predicts with one draw from it.

    At each row, w minimises the surrogate loss plus ‖w − last w‖²/(2σ²λ). Only then is the
    predictor drawn, once.

    Parameters
    ----------
    model
        A differentiable PyMC class, whose unconstrained parameters are w and whose likelihood is
        the surrogate. By default the predictor is linear, as in `OnlineGradientDescent`.
    loss
        The loss to certify.
    objective
        What the training bound pays for a move: the log density ratio at the draw
        (``"pointwise"``, Ψ₁), or the Rényi divergence (``"renyi"``, Ψ₂).
    sigma, learning_rate
        σ and λ. The step size is σ²λ. A larger σ tightens the training bound and adds noise.
        A linear predictor's features that are too large for σ are standardised by the rows before.
    order
        ``"printed"`` draws the noise before the update, as published. That voids the training
        bound, so only the test bound is given.
    labels, bound, delta, burn_in, random_seed
        As in `OnlineGibbs`.

    References
    ----------
    Haddouche and Guedj (2022). Online PAC-Bayes learning. arXiv:2206.00024.

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> x, y = patients[["bmi", "bp"]], patients["target"]
    >>> learner = pb.OnlineDisintegrated(loss=pb.losses.ClippedSquared(200), random_seed=1)
    >>> learner.learn_many(x, y)
    >>> learner.certificate.risk_bound < 0.3
    True
    """

    def __init__(
        self,
        model: Any = None,
        *,
        loss: losses.Loss,
        objective: Literal["pointwise", "renyi"] = "pointwise",
        sigma: float = 0.05,
        learning_rate: float = 4.0,
        order: Literal["valid", "printed"] = "valid",
        labels: Sequence[Any] | None = None,
        bound: str = "betting",
        delta: float = 0.05,
        burn_in: int = 100,
        random_seed: RandomSeed = None,
    ) -> None:
        self._configure(
            bound,
            delta,
            burn_in,
            random_seed,
            objective=objective,
            sigma=sigma,
            learning_rate=learning_rate,
            order=order,
        )
        self._renyi = check_choice("objective", objective, ("pointwise", "renyi")) == "renyi"
        self._trains = check_choice("order", order, ("valid", "printed")) == "valid"
        self._shifts = not (self._trains or self._renyi)
        self._sigma = check_number("sigma", sigma, 0)
        self._step = self._sigma**2 * check_number("learning_rate", learning_rate, 0)
        noise = self._seed.rng("noise").bit_generator.state
        if model is None:
            self._limit = max(LARGE_FEATURE, _HARMLESS_NOISE / self._sigma)
            self._begin_linear(loss, labels, h=None, noise=noise)
            return
        streamed = self._streamed = Streamed(specifications(model))
        member, *others = streamed.classes
        stream = member.stream
        if others or stream.discrete.any() or stream.gradient(member.with_data.rows) is None:
            raise PacBayesError(
                "model must be one PyMC class with a gradient. Otherwise use OnlineGibbs."
            )
        w = np.median(stream.prior_draws(_FIRST_DRAWS, self._seed.rng("first")), axis=0)
        state = {"w": w, "h": w, "noise": noise}
        self._begin(state, streamed.checked_loss(loss), streamed.label_count, labels)

    @property
    def _member(self) -> StreamedClass:
        assert self._streamed is not None
        return self._streamed.classes[0]

    def _read(self, x: Any, single: bool) -> Rows:
        return self._streamed.read(x, single) if self._streamed else super()._read(x, single)

    def _predict(self, rows: Rows) -> np.ndarray:
        if self._streamed is None:
            return super()._predict(rows)
        return self._member.predict(self._progress.state["h"][None], rows)[0]

    def _noise(self, rng: np.random.Generator, rows: int, size: int) -> np.ndarray:
        """Return for each row the noise that the optimiser sees, and that of the draw."""
        noise = rng.normal(0.0, self._sigma, (rows, 2, size))
        if not self._trains:
            noise[:, 1] = noise[:, 0]
        return noise

    def _copied(self, state: State) -> State:
        """Its noise is a generator, which `_advance` turns back into plain values."""
        rng = np.random.default_rng(0)
        rng.bit_generator.state = state["noise"]
        h = state["w"] if state["h"] is None else state["h"]
        return super()._copied(state | {"h": h, "noise": rng})

    def _updater(self, state: State) -> Update:
        from pacbayes_pymc.online.linear.updates import disintegrate

        w, h, scales, rng = state["w"], state["h"], state["scales"], state["noise"]

        def update(x: np.ndarray, y: np.ndarray, seen: int) -> np.ndarray:
            noise = self._noise(rng, len(y), len(w))
            return disintegrate(
                w, h, x, y, self._kind, self._step, noise, self._shifts, scales, seen, self._limit
            )

        return update

    def _advance(self, progress: Progress, rows: Rows) -> tuple[State, Steps]:
        state = self._copied(progress.state)
        if self._streamed:
            rows = rows.take(slice(1))
            self._streamed.check_responses(rows.y)
            w, h = state["w"], state["h"]
            noise = self._noise(state["noise"], 1, len(w))
            before, after, length, product = self._class_step(w, h, rows, *noise[0])
            state |= self._watch_noise(progress, w, after, rows)
        else:
            update = self._updater(state)
            *scores, length, product = update(rows.inputs["x"], rows.y.astype(float), progress.seen)
            before, after = map(self._link, scores)
        self._require_finite(state["w"])
        state["noise"] = state["noise"].bit_generator.state
        if progress.loss._needs_scale:
            training = np.zeros(len(rows))
        else:
            training = capped(progress.loss, after[None], rows.y)[0]
        paid = length if self._renyi else length + 2 * product
        return state, Steps(before, training, paid / (2 * self._sigma**2))

    def _class_step(
        self, w: np.ndarray, h: np.ndarray, row: Rows, seen_noise: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Do for one row what `disintegrate` does. The optimiser sees `seen_noise`."""
        if self._shifts:
            move = self._best_move(w, row) - seen_noise
        else:
            move = self._best_move(w + seen_noise, row)
        last = h.copy()
        w += move
        h[:] = w + noise
        before, after = self._member.predict(np.array([last, h]), row)
        return before, after, np.array([move @ move]), np.array([move @ noise])

    def _best_move(self, point: np.ndarray, row: Rows) -> np.ndarray:
        """Minimise the objective along the gradient, by trying several lengths at once."""
        member = self._member
        gradient = member.stream.gradient(member.own(row))
        assert gradient is not None
        moves = _LENGTHS[:, None] * self._step * np.nan_to_num(gradient(point[None]))
        penalty = np.square(moves).sum(axis=1) / (2 * self._step)
        objective = np.fmin(penalty - member.log_factors(point + moves, row, None), np.inf)
        if not np.isfinite(objective.min()):
            raise PacBayesError("The row has a zero or undefined likelihood. Check its values.")
        return moves[objective.argmin()]

    def _watch_noise(
        self, progress: Progress, w: np.ndarray, drawn: np.ndarray, row: Rows
    ) -> dict[str, np.ndarray]:
        """Note how far the first draws predict from their means, and warn if that drowns y.

        A PyMC class may use its data in any way, so they cannot be standardised for it.
        """
        if progress.seen >= CHECKED_ROWS:
            return {}
        square = np.square(drawn - self._member.predict(w[None], row)[0]).sum()
        watched = np.vstack([progress.state.get("watched", np.zeros((0, 2))), [square, row.y[0]]])
        squares, responses = watched.T
        bearable = responses.var() if self._labels is None else _LABEL_NOISE
        if len(watched) == CHECKED_ROWS and 0 < bearable < squares.mean():
            warn(
                f"The noise of sigma={self._sigma:g} in the parameters changes the predictions "
                "more than the responses vary, so they are far off. Scale large predictors to "
                "about 1, or lower `sigma`. The certificates hold regardless."
            )
        return {"watched": watched}

    @property
    def coefficients(self) -> pd.Series:
        """The current mean: the intercept and slopes, or a PyMC class's variables."""
        if self._streamed is None:
            return super().coefficients
        values = scalars(self._member.with_data, self._progress.state["w"][None])
        return pd.Series({name: draws[0] for name, draws in values.items()}, name="coefficient")

    def _in_hindsight(self, rows: Rows) -> tuple[float, np.ndarray]:
        if self._streamed is None:
            return super()._in_hindsight(rows)
        rng = self._seed.rng("starts")
        w = self._progress.state["w"]
        near = w + _NEAR * rng.standard_normal((_NEAR_STARTS, len(w)))
        far = self._member.stream.prior_draws(_PRIOR_STARTS, rng)
        starts = np.vstack([w, near, far])
        return in_hindsight(starts, self._member.predict, rows, self.loss, self._seed)

    def _extras(self) -> dict[str, Any]:
        return super()._extras() | {"layout": self._streamed and self._streamed.layout()}

    @classmethod
    def _rebuilt(cls, classes: Any, arguments: dict[str, Any], extras: dict[str, Any]) -> Self:
        learner = cls(classes, **arguments)
        if learner._extras()["layout"] != extras["layout"]:
            raise PacBayesError(
                "Pass the PyMC class that the saved learner had, or none if it had none."
            )
        return learner._like_saved(extras)
