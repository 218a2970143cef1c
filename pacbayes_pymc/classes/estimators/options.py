"""The options of an estimator class, checked without any rows."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from pacbayes_pymc.classes.estimators.hyperparameters import Hyperparameters
from pacbayes_pymc.core.class_prior import ClassPrior
from pacbayes_pymc.errors import PacBayesError, check_count, check_number, listing

KIND = "estimator"
_MOST_TRAININGS = 10**5  # every trained estimator stays in memory


@dataclass(frozen=True, eq=False)
class EstimatorOptions:
    """The fields of `Estimator`, which documents them."""

    estimator: Any
    hyperparameters: Mapping[str, Any] | None = None
    _: KW_ONLY
    target: Any = "y"
    trainings: int = 32
    holdout: float = 0.3
    _space: Hyperparameters = field(init=False, repr=False)
    _prior: ClassPrior | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        methods = ("fit", "predict", "get_params", "set_params")
        # Only the type of a stacking estimator shows `predict` before it is fitted.
        offered = {*dir(type(self.estimator)), *(m for m in methods if hasattr(self.estimator, m))}
        if isinstance(self.estimator, type) or not offered.issuperset(methods):
            raise PacBayesError(
                f"estimator must be an object with {listing(methods)}, such as Lasso()."
            )
        check_count("trainings", self.trainings, most=_MOST_TRAININGS)
        check_number("holdout", self.holdout, 0, 1)
        if not isinstance(self.hyperparameters, Mapping | None):
            raise PacBayesError("hyperparameters must map names to distributions or lists.")
        known = self.estimator.get_params()
        if unknown := [name for name in self.hyperparameters or () if name not in known]:
            raise PacBayesError(
                f"The estimator has no parameter {listing(unknown)}. It has {listing(known, 20)}."
            )
        object.__setattr__(self, "_space", Hyperparameters(self.hyperparameters or {}))
