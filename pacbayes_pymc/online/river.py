"""Online learners as River's own kinds of estimator. Only `to_river` imports this."""

import copy
from collections.abc import Iterator
from numbers import Number
from typing import Any, Self

from river import base

from pacbayes_pymc import losses
from pacbayes_pymc.online.certificates import StreamCertificate
from pacbayes_pymc.online.learner import OnlineLearner
from pacbayes_pymc.online.linear.gradient import OnlineGradientDescent


class _Wrapping:
    """As in River, a numeric feature that a row lacks is 0, and new features may appear."""

    def __init__(self, learner: OnlineLearner) -> None:
        self.learner = learner
        self._zeros = dict.fromkeys(learner._feature_names(), 0.0)

    @property
    def certificate(self) -> StreamCertificate | None:
        """That of the learner."""
        return self.learner.certificate

    def _completed(self, x: dict[Any, Any]) -> dict[Any, Any]:
        """A dict's order means nothing to River, so it must not order the coefficients."""
        if new := [name for name in x if name not in self._zeros and isinstance(x[name], Number)]:
            new.sort(key=repr)
            self.learner._make_room(new)
            self._zeros |= dict.fromkeys(new, 0.0)
        return self._zeros | x

    def learn_one(self, x: dict[Any, Any], y: Any) -> None:
        """Record the loss of the prediction for one row, and then learn from it."""
        self.learner.learn_one(self._completed(x), y)

    def clone(
        self, new_params: dict[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        """Return an estimator of its own, which has seen no row unless `include_attributes`."""
        if include_attributes:
            return copy.deepcopy(self)
        learner = (new_params or {}).get("learner", self.learner)
        return type(self)(copy.deepcopy(learner._fresh()))


class RiverRegressor(_Wrapping, base.Regressor):
    """An online learner of numbers, as a River regressor."""

    def predict_one(self, x: dict[Any, Any]) -> Any:
        """Predict one row."""
        return self.learner.predict_one(self._completed(x))

    def predict_interval(self, x: dict[Any, Any], prob: float = 0.9) -> tuple[float, float]:
        """Return the learner's interval for one row."""
        return self.learner.predict_interval(self._completed(x), prob)

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"learner": OnlineGradientDescent(loss=losses.ClippedSquared())}


class RiverClassifier(_Wrapping, base.Classifier):
    """An online learner of labels, as a River classifier."""

    def predict_proba_one(self, x: dict[Any, Any], **_: Any) -> dict[Any, float]:
        """Return each label's probability. River's two labels are False and True."""
        found = self.learner.predict_proba_one(self._completed(x))
        return {False: found[0], True: found[1]} if set(found) == {0, 1} else found

    @property
    def _multiclass(self) -> bool:
        return len(self.learner._labels or ()) > 2

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"learner": OnlineGradientDescent(loss=losses.ZeroOne())}
