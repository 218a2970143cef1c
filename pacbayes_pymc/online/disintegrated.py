"""A normal posterior of which one draw is used and certified (the method OPBD)."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from pacbayes_pymc import losses
from pacbayes_pymc.averaging.export import scalars
from pacbayes_pymc.classes import specifications
from pacbayes_pymc.core.execution import RandomSeed
from pacbayes_pymc.data import Rows
from pacbayes_pymc.errors import PacBayesError, check_choice, check_number, warn
from pacbayes_pymc.online.gradient import CHECKED_ROWS, LARGE_FEATURE, _Linear
from pacbayes_pymc.online.learner import Hypotheses, Progress, Steps
from pacbayes_pymc.online.streamed import Streamed

# The noise that one feature may add to a score before it is standardised.
_HARMLESS_NOISE = 0.25
# The mean squared change in the probabilities at which a draw's noise decides most labels.
_LABEL_NOISE = 0.1


class OnlineDisintegrated(_Linear):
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
        bound: str = "catoni",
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
        self._rng, self._class = self._seed.rng("noise"), None
        if model is None:
            self._limit = max(LARGE_FEATURE, _HARMLESS_NOISE / self._sigma)
            self._begin_linear(loss, labels, h=None, noise=self._rng.bit_generator.state)
            return
        self._class = own = Streamed(specifications(model))
        member, *others = own.classes
        stream = member.stream
        if others or stream.discrete.any() or stream.gradient(member.bound.rows) is None:
            raise PacBayesError(
                "model must be one PyMC class with a gradient. Otherwise use OnlineGibbs."
            )
        self._obstacle = own.obstacle
        w = np.median(stream.prior_draws(1001, self._seed.rng("first")), axis=0)
        state = {"w": w, "h": w, "noise": self._rng.bit_generator.state}
        self._begin(state, own.checked_loss(loss), own.label_count, labels)

    def _read(self, x: Any, single: bool) -> Rows:
        return self._class.read(x, single) if self._class else super()._read(x, single)

    def _of_class(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        assert self._class is not None
        return self._class.classes[0].predict(theta, rows)

    def _predict(self, rows: Rows) -> np.ndarray:
        return (
            self._of_class(self._progress.state["h"][None], rows)[0]
            if self._class
            else super()._predict(rows)
        )

    def _advance(self, progress: Progress, rows: Rows) -> tuple[dict[str, Any], Steps]:
        state, rows = progress.state, rows.take(slice(1)) if self._class else rows
        w, h = state["w"].copy(), (state["w"] if state["h"] is None else state["h"]).copy()
        self._rng.bit_generator.state = state["noise"]
        noise = self._sigma * self._rng.standard_normal((len(rows), 2, len(w)))
        if not self._trains:
            noise[:, 1] = noise[:, 0]
        if self._class:
            before, after, length, product = self._class_step(w, h, rows, noise)
            state = state | self._watch_noise(progress, w, after, rows)
        else:
            state = state | {"scales": self._scales(state)}
            before, after, length, product = self._linear_steps(
                w, h, rows, noise, state["scales"], progress.seen
            )
        self._require_finite(w)
        loss = progress.loss
        training = (
            np.zeros(len(rows))
            if loss._needs_scale
            else np.fmin(loss._of_draws(after[None], rows.y)[0], 1.0)
        )
        complexity = (length + (0 if self._renyi else 2 * product)) / (2 * self._sigma**2)
        return state | {"w": w, "h": h, "noise": self._rng.bit_generator.state}, (
            before,
            training,
            complexity,
        )

    def _linear_steps(
        self,
        w: np.ndarray,
        h: np.ndarray,
        rows: Rows,
        noise: np.ndarray,
        scales: np.ndarray,
        seen: int,
    ) -> Any:
        from pacbayes_pymc.online.linear import disintegrate

        found = disintegrate(
            w,
            h,
            rows.inputs["x"],
            rows.y.astype(float),
            self._kind,
            self._step,
            noise,
            self._shifts,
            scales,
            seen,
            self._limit,
        )
        return self._link(found[0]), self._link(found[1]), found[2], found[3]

    def _class_step(self, w: np.ndarray, h: np.ndarray, row: Rows, noise: np.ndarray) -> Any:
        """Minimise the objective along the gradient, by trying several lengths at once."""
        assert self._class is not None
        self._class.check_responses(row.y)
        member = self._class.classes[0]
        gradient = member.stream.gradient(member.own(row))
        assert gradient is not None
        point = w + (0 if self._shifts else noise[0, 0])
        moves = (
            np.append(0.7 ** np.arange(30), 0)[:, None]
            * self._step
            * np.nan_to_num(gradient(point[None]))
        )
        objective = np.fmin(
            np.square(moves).sum(axis=1) / (2 * self._step)
            - member.log_factors(point + moves, row, None),
            np.inf,
        )
        if not np.isfinite(objective.min()):
            raise PacBayesError("The row has a zero or undefined likelihood. Check its values.")
        move, last = moves[objective.argmin()] - (noise[0, 0] if self._shifts else 0), h.copy()
        w += move
        h[:] = w + noise[0, 1]
        return (
            *self._of_class(np.array([last, h]), row),
            np.array([move @ move]),
            np.array([move @ noise[0, 1]]),
        )

    def _watch_noise(
        self, progress: Progress, w: np.ndarray, drawn: np.ndarray, row: Rows
    ) -> dict[str, np.ndarray]:
        """Note how far the first draws predict from their means, and warn if that drowns y.

        A PyMC class may use its data in any way, so they cannot be standardised for it.
        """
        if progress.seen >= CHECKED_ROWS:
            return {}
        square = np.square(drawn - self._of_class(w[None], row)[0]).sum()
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
        if self._class is None:
            return super().coefficients
        values = scalars(self._class.classes[0].bound, self._progress.state["w"][None])
        return pd.Series({name: draws[0] for name, draws in values.items()}, name="coefficient")

    def _hypotheses(self, rows: Rows) -> list[Hypotheses]:
        if self._class is None:
            return super()._hypotheses(rows)
        rng, w = self._seed.rng("starts"), self._progress.state["w"]
        near = w + 0.2 * rng.standard_normal((200, len(w)))
        return [
            (
                np.vstack([w, near, self._class.classes[0].stream.prior_draws(1000, rng)]),
                self._of_class,
            )
        ]

    def _lowest_losses(self, rows: Rows) -> np.ndarray:
        return np.ones(len(rows)) if self._class else super()._lowest_losses(rows)

    def _extras(self) -> dict[str, Any]:
        return super()._extras() | {"layout": self._class and self._class.layout()}

    @classmethod
    def _rebuilt(cls, classes: Any, arguments: dict[str, Any], extras: dict[str, Any]) -> Self:
        learner = cls(classes, **arguments)
        if learner._extras()["layout"] != extras["layout"]:
            raise PacBayesError(
                "Pass the PyMC class that the saved learner had, or none if it had none."
            )
        return learner._like_saved(extras)
