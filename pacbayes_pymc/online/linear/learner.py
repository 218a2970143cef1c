"""What the learners of a linear predictor share."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy

from pacbayes_pymc import losses
from pacbayes_pymc.data import Rows, Table
from pacbayes_pymc.data.plain import are_plain
from pacbayes_pymc.errors import PacBayesError, listing
from pacbayes_pymc.online.learner import OnlineLearner
from pacbayes_pymc.online.linear.run import LinearRun, Update
from pacbayes_pymc.online.progress import Progress, State
from pacbayes_pymc.online.regret import in_hindsight
from pacbayes_pymc.online.runs import Run
from pacbayes_pymc.online.streamed import ONE_ROW, require_row

# A feature whose root mean square is below this is taken as scaled by the user, and left alone.
LARGE_FEATURE = 5.0
# After this many rows a learner that cannot standardise says if it needs to.
CHECKED_ROWS = 30
# Regret's search starts from so many points around each of two guesses, whose scores differ from
# the guess's by this share of their spread.
_STARTS = 100
_START_SPREAD = 0.3
# Least squares on scores of plus and minus this is a first Newton step of a logistic regression.
_LABEL_SCORE = 2.0
# A score at which a label is certain, to the last digit.
_CERTAIN_SCORE = 1e3
# These keep a divisor positive.
_LEAST_SPREAD = 1e-9
_TINY = 1e-300
# Those of a state, each with a column for each coefficient.
_ARRAYS = ("w", "h", "scales")


@dataclass(frozen=True, eq=False)
class _Named(Rows):
    """Rows that know their features' names."""

    names: list[Any] = field(default_factory=list)


class LinearLearner(OnlineLearner):
    """A score with an intercept, over the features of the first row that is learned."""

    _radius = np.inf
    # The root mean square from which a feature is standardised by the rows before.
    _limit = np.inf

    def _begin_linear(self, loss: Any, labels: Sequence[Any] | None, **state: Any) -> None:
        from pacbayes_pymc.online.linear import updates as linear

        if isinstance(losses._check_loss(loss), losses.Custom):
            raise PacBayesError("A Custom loss has no gradient to follow. Use OnlineGibbs for it.")
        special: dict[type, int] = {
            losses.ClippedAbsolute: linear.ABSOLUTE,
            losses.Hinge: linear.HINGE,
        }
        usual = linear.LOGISTIC if loss._for_labels else linear.SQUARED
        self._kind = special.get(type(loss), usual)
        label_count = 2 if loss._for_labels else None
        self._begin({"names": None, "w": None, **state}, loss, label_count, labels)

    def _read(self, x: Any, single: bool) -> Rows:
        """The features take the order that they had in the first row that was learned."""
        known = self._progress.state["names"]
        if single:
            require_row(x)
        elif isinstance(x, np.ndarray) and x.ndim == 2:
            x = pd.DataFrame(x, columns=known if known and len(known) == x.shape[1] else None)
        table = None if single else Table(x)
        given = list(x.keys()) if table is None else table.names
        names = given if known is None else known
        if given != names and set(given) != set(names):
            raise PacBayesError(f"The features must be {listing(names)}, but are {listing(given)}.")
        return _read_row(x, names) if table is None else _read_table(table, names)

    def _learn(self, predictors: Rows, y: Any) -> None:
        progress = self._progress
        if isinstance(predictors, _Named) and progress.state["names"] is None:
            first = {"names": predictors.names, "w": np.zeros(1 + len(predictors.names))}
            progress = replace(progress, state=progress.state | first)
        self._progress = self._after(progress, self._with_responses(predictors, y))

    def _feature_names(self) -> list[Any]:
        return list(self._progress.state["names"] or ())

    def _make_room(self, names: Sequence[Any]) -> None:
        """A coefficient that no row has moved is 0, so the bounds are as if it had been there."""
        progress = self._progress
        state = dict(progress.state)
        if state["names"] is None or not (new := [x for x in names if x not in state["names"]]):
            return

        def wider(values: np.ndarray) -> np.ndarray:
            return np.concatenate([values, np.zeros((*values.shape[:-1], len(new)))], axis=-1)

        state |= {key: wider(state[key]) for key in _ARRAYS if key in state}
        state["names"] = [*state["names"], *new]
        memory = progress.memory.changed(lambda inputs, _: {"x": wider(inputs["x"])})
        self._progress = replace(progress, state=state, memory=memory)

    def _copied(self, state: State) -> State:
        """Return a state whose arrays may be changed. `updates` describes its scales."""
        state = {"scales": np.zeros((3, len(state["w"])))} | state
        return state | {key: state[key].copy() for key in _ARRAYS if state.get(key) is not None}

    @abstractmethod
    def _updater(self, state: State) -> Update:
        """Return the function that changes these arrays."""

    def _new_run(self, start: Progress) -> Run | None:
        if self._streamed or start.seen < CHECKED_ROWS:  # those rows may bring a warning
            return None
        state = self._copied(start.state)
        return LinearRun(start, state, self._updater(state), self._after)

    def _extras(self) -> dict[str, Any]:
        return {"standardises": bool(np.isfinite(self._limit))}

    def _like_saved(self, extras: dict[str, Any]) -> Self:
        """Keep to raw features if the saved learner did."""
        if not extras["standardises"]:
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

    def _in_ball(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        """Predict with hypotheses that are first projected to the ball."""
        lengths = np.linalg.norm(theta, axis=1, keepdims=True) + _TINY
        return self._link((theta * np.minimum(1, self._radius / lengths)) @ rows.inputs["x"].T)

    def _in_hindsight(self, rows: Rows) -> tuple[float, np.ndarray]:
        x, y = rows.inputs["x"], rows.y
        are_numbers = self._labels is None
        fitted = np.linalg.lstsq(x, y if are_numbers else _LABEL_SCORE * (2 * y - 1))[0]
        starts = np.repeat([fitted, self._progress.state["w"]], _STARTS, axis=0)
        sizes = np.sqrt(np.mean(x**2, axis=0) * x.shape[1]) + _LEAST_SPREAD
        spread = _START_SPREAD * ((x @ fitted).std() + _LEAST_SPREAD) / sizes
        noise = spread * self._seed.rng("starts").standard_normal(starts.shape)
        noise[::_STARTS] = 0  # the guesses themselves
        fixed, found = in_hindsight(starts + noise, self._in_ball, rows, self.loss, self._seed)
        # One row's best score is known in closed form.
        reach = self._radius * np.linalg.norm(x, axis=1)
        best = np.clip(y if are_numbers else _CERTAIN_SCORE * (2 * y - 1), -reach, reach)
        return fixed, np.minimum(found, self.loss._of_draws(self._link(best)[None], y)[0])


def _read_row(x: Any, names: list[Any]) -> Rows:
    """Plain numbers skip the table, whose checks take far longer than a step."""
    values = [1.0, *(x[name] for name in names)]
    if are_plain(values):
        return _Named({"x": np.array([values], float)}, None, ONE_ROW, names=names)
    return _read_table(Table({name: [x[name]] for name in names}), names)


def _read_table(table: Table, names: list[Any]) -> Rows:
    index = table.require(names)
    matrix = np.ones((len(index), 1 + len(names)))
    for place, name in enumerate(names):
        values = table.numbers(name)
        if values.ndim > 1:
            raise PacBayesError(f"The feature {name!r} must be one number for each row.")
        matrix[:, 1 + place] = values
    return _Named({"x": matrix}, None, index, names=names)
