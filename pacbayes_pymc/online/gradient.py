"""Linear predictors on a stream, and projected gradient descent on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy

from pacbayes_pymc import losses
from pacbayes_pymc.data import Rows, Table
from pacbayes_pymc.errors import PacBayesError, check_number, listing, warn
from pacbayes_pymc.online.learner import Hypotheses, OnlineLearner, Progress, Steps
from pacbayes_pymc.online.streamed import ONE_ROW

# A feature whose root mean square is below this is taken as scaled by the user, and left alone.
LARGE_FEATURE = 5.0
# After this many rows a learner that cannot standardise says if it needs to.
CHECKED_ROWS = 30


@dataclass(frozen=True, eq=False)
class _Named(Rows):
    """Rows that know their features' names."""

    names: list[Any] = field(default_factory=list)


class _Linear(OnlineLearner):
    """A score with an intercept, over the features of the first row that is learned."""

    _radius = np.inf
    # The root mean square from which a feature is standardised by the rows before.
    _limit = np.inf

    def _begin_linear(self, loss: Any, labels: Sequence[Any] | None, **state: Any) -> None:
        from pacbayes_pymc.online import linear

        if isinstance(losses._check_loss(loss), losses.Custom):
            raise PacBayesError("A Custom loss has no gradient to follow. Use OnlineGibbs for it.")
        special: dict[type, int] = {
            losses.ClippedAbsolute: linear.ABSOLUTE,
            losses.Hinge: linear.HINGE,
        }
        self._kind = special.get(
            type(loss), linear.LOGISTIC if loss._for_labels else linear.SQUARED
        )
        self._begin(
            {"names": None, "w": None, **state}, loss, 2 if loss._for_labels else None, labels
        )

    def _read(self, x: Any, single: bool) -> Rows:
        known = self._progress.state["names"]
        if single and not isinstance(x, Mapping | pd.Series):
            raise PacBayesError(
                f"x must be a dict of one row's values, but is of type {type(x).__name__}."
            )
        if not single and isinstance(x, np.ndarray) and x.ndim == 2:
            x = pd.DataFrame(x, columns=known if known and len(known) == x.shape[1] else None)
        given = list(x.keys()) if single else Table(x).names
        if known is not None and given != known and set(given) != set(known):
            raise PacBayesError(f"The features must be {listing(known)}, but are {listing(given)}.")
        names = given if known is None else known
        if single:
            matrix = np.array(
                [[1.0, *(x[name] if np.isscalar(x[name]) else None for name in names)]]
            )
            if matrix.dtype.kind == "f" and np.isfinite(matrix).all():
                return _Named({"x": matrix}, None, ONE_ROW, names=names)
        table = Table({name: [x[name]] for name in names} if single else x)
        index = table.require(names)
        matrix = np.ones((len(index), 1 + len(names)))
        for place, name in enumerate(names):
            if (values := table.numbers(name)).ndim > 1:
                raise PacBayesError(f"The feature {name!r} must be one number for each row.")
            matrix[:, 1 + place] = values
        return _Named({"x": matrix}, None, index, names=names)

    def _learn(self, rows: Rows, y: Any) -> None:
        before = self._progress
        if isinstance(rows, _Named) and before.state["names"] is None:
            first = {"names": rows.names, "w": np.zeros(1 + len(rows.names))}
            self._progress = Progress(before.state | first, before.loss)
        try:
            super()._learn(rows, y)
        except BaseException:
            self._progress = before
            raise

    @staticmethod
    def _scales(state: dict[str, Any]) -> np.ndarray:
        """Return a copy of the running moments and units that `linear` describes."""
        return state["scales"].copy() if "scales" in state else np.zeros((3, len(state["w"])))

    def _extras(self) -> dict[str, Any]:
        return {"standardises": bool(np.isfinite(self._limit))}

    def _like_saved(self, extras: dict[str, Any]) -> Self:
        """Keep to raw features if the saved learner did, as all in files of format 1 do."""
        if not extras.get("standardises"):
            self._limit = np.inf
        return self

    def _link(self, scores: np.ndarray) -> np.ndarray:
        return scores if self._labels is None else scipy.special.expit(scores)

    def _predict(self, rows: Rows) -> np.ndarray:
        state = self._progress.state
        w = state["w"] if state.get("h") is None else state["h"]
        return self._link(np.zeros(len(rows)) if w is None else rows.inputs["x"] @ w)

    @staticmethod
    def _require_finite(*arrays: np.ndarray) -> None:
        if not all(np.isfinite(array).all() for array in arrays):
            raise PacBayesError("The update overflowed. Scale the features, or take smaller steps.")

    @property
    def coefficients(self) -> pd.Series:
        """The current intercept and slopes, without noise."""
        state = self._progress.state
        if state["w"] is None:
            raise PacBayesError("No row has been learned yet.")
        return pd.Series(state["w"], ["Intercept", *state["names"]], name="coefficient", copy=True)

    def _hypotheses(self, rows: Rows) -> list[Hypotheses]:
        def predict(theta: np.ndarray, rows: Rows) -> np.ndarray:
            inside = np.minimum(
                1, self._radius / (np.linalg.norm(theta, axis=1, keepdims=True) + 1e-300)
            )
            return self._link((theta * inside) @ rows.inputs["x"].T)

        x, rng = rows.inputs["x"], self._seed.rng("starts")
        fitted = np.linalg.lstsq(x, rows.y if self._labels is None else 4 * rows.y - 2.0)[0]
        starts = np.repeat([fitted, self._progress.state["w"]], 100, axis=0)
        spread = (
            0.3 * ((x @ fitted).std() + 1e-9) / (np.sqrt(np.mean(x**2, axis=0) * x.shape[1]) + 1e-9)
        )
        return [
            (
                starts
                + spread * rng.standard_normal(starts.shape) * (np.arange(200) % 100 > 0)[:, None],
                predict,
            )
        ]

    def _lowest_losses(self, rows: Rows) -> np.ndarray:
        reach = self._radius * np.linalg.norm(rows.inputs["x"], axis=1)
        wanted = rows.y if self._labels is None else 1e3 * (2 * rows.y - 1)
        return self.loss._of_draws(self._link(np.clip(wanted, -reach, reach))[None], rows.y)[0]


class OnlineGradientDescent(_Linear):
    """Projected online gradient descent on a linear predictor. It has the test bound only.

    Parameters
    ----------
    loss
        The loss to certify. The steps follow its unclipped form: half the squared error, the
        absolute error, the hinge loss, or for other losses on labels the logistic loss.
    step
        A constant step size; by default 0.3/√t at row t.
    radius
        The radius of the ball to which the coefficients are projected. Without one, features that
        are too large for the step are standardised by the rows before.
    labels, bound, delta, burn_in
        As in `OnlineGibbs`.
    """

    _trains = False

    def __init__(
        self,
        *,
        loss: losses.Loss,
        step: float | None = None,
        radius: float | None = None,
        labels: Sequence[Any] | None = None,
        bound: str = "catoni",
        delta: float = 0.05,
        burn_in: int = 100,
    ) -> None:
        self._configure(bound, delta, burn_in, 0, step=step, radius=radius)
        self._step = None if step is None else check_number("step", step, 0)
        self._radius = np.inf if radius is None else check_number("radius", radius, 0)
        # A step overshoots once its product with the feature's square passes 1.
        self._largest = max(LARGE_FEATURE, (self._step or 1.0) ** -0.5)
        self._limit = self._largest if radius is None else np.inf
        self._begin_linear(loss, labels)

    def _advance(self, progress: Progress, rows: Rows) -> tuple[dict[str, Any], Steps]:
        from pacbayes_pymc.online.linear import descend

        w, n = progress.state["w"].copy(), len(rows)
        steps = (
            np.full(n, self._step)
            if self._step
            else 0.3 / np.sqrt(progress.seen + 1 + np.arange(n))
        )
        x = rows.inputs["x"]
        scales = self._scales(progress.state)
        scores = descend(
            w,
            x,
            rows.y.astype(float),
            self._kind,
            steps,
            self._radius,
            scales,
            progress.seen,
            self._limit,
        )
        self._require_finite(w, scores)
        if self._radius < np.inf and progress.seen < CHECKED_ROWS <= progress.seen + n:
            self._check_sizes(progress.state["names"], scales, progress.seen + n)
        state = progress.state | {"w": w, "scales": scales}
        return state, (self._link(scores), np.zeros(n), np.zeros(n))

    def _check_sizes(self, names: list[Any], scales: np.ndarray, count: int) -> None:
        means, squares, _ = scales[:, 1:]
        large = np.flatnonzero(means**2 + squares / count > self._largest**2)
        if len(large):
            warn(
                f"The features {listing(names[j] for j in large)} are too large for the steps, so "
                "predictions may be far off. Scale them to about 1, or leave out `radius`, and "
                "they are standardised for you. The certificate holds regardless."
            )

    @classmethod
    def _rebuilt(cls, classes: Any, arguments: dict[str, Any], extras: dict[str, Any]) -> Self:
        own = {name: value for name, value in arguments.items() if name != "random_seed"}
        return cls(**own)._like_saved(extras)
