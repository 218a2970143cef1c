"""Projected gradient descent on a linear predictor."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, Self

import numpy as np

from pacbayes_pymc import losses
from pacbayes_pymc.data import Rows
from pacbayes_pymc.errors import check_number, listing, warn
from pacbayes_pymc.online.linear.learner import CHECKED_ROWS, LARGE_FEATURE, LinearLearner
from pacbayes_pymc.online.linear.run import Update
from pacbayes_pymc.online.progress import Progress, State, Steps

# The first of the default steps, which fall as 1/√t. It suits features of size about 1.
_FIRST_STEP = 0.3


class OnlineGradientDescent(LinearLearner):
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

    References
    ----------
    Zinkevich (2003). Online convex programming and generalized infinitesimal gradient ascent.

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> learner = pb.OnlineGradientDescent(loss=pb.losses.ZeroOne())
    >>> learner.learn_one({"dose": 1.0}, 1)
    >>> learner.predict_one({"dose": 2.0})
    1
    """

    _trains = False

    def __init__(
        self,
        *,
        loss: losses.Loss,
        step: float | None = None,
        radius: float | None = None,
        labels: Sequence[Any] | None = None,
        bound: str = "betting",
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

    def _updater(self, state: State) -> Update:
        from pacbayes_pymc.online.linear.updates import descend

        w, scales = state["w"], state["scales"]
        steps = self._step or _FIRST_STEP, self._step is None
        return lambda x, y, seen: descend(
            w, x, y, self._kind, *steps, self._radius, scales, seen, self._limit
        )

    def _advance(self, progress: Progress, rows: Rows) -> tuple[State, Steps]:
        seen = progress.seen
        n = len(rows)
        state = self._copied(progress.state)
        scores = self._updater(state)(rows.inputs["x"], rows.y.astype(float), seen)
        self._require_finite(state["w"], scores)
        if self._radius < np.inf and seen < CHECKED_ROWS <= seen + n:
            means, squares, _ = state["scales"][:, 1:]
            is_large = means**2 + squares / (seen + n) > self._largest**2
            if large := listing(compress(progress.state["names"], is_large)):
                warn(
                    f"The features {large} are too large for the steps, so predictions may be far "
                    "off. Scale them to about 1, or leave out `radius`, and they are standardised "
                    "for you. The certificate holds regardless."
                )
        return state, Steps(self._link(scores), np.zeros(n), np.zeros(n))

    @classmethod
    def _rebuilt(cls, classes: Any, arguments: dict[str, Any], extras: dict[str, Any]) -> Self:
        own = {name: value for name, value in arguments.items() if name != "random_seed"}
        return cls(**own)._like_saved(extras)
