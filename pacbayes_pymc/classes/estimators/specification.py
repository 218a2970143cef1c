"""The options of an estimator class."""

import copy
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

import pymc as pm

from pacbayes_pymc.classes.estimators.hyperparameters import Hyperparameters
from pacbayes_pymc.core.class_prior import ClassPrior
from pacbayes_pymc.core.protocols import Candidate, Sampling, Specification
from pacbayes_pymc.data import Table
from pacbayes_pymc.data.split import Split
from pacbayes_pymc.data.table import Task
from pacbayes_pymc.errors import PacBayesError, check_count, check_number, listing

KIND = "estimator"
_MOST_TRAININGS = 10**5  # every trained estimator stays in memory


@dataclass(frozen=True, eq=False)
class Estimator(Specification):
    """An estimator that is trained with drawn hyperparameters, and weighed on held-back rows.

    Parameters
    ----------
    estimator
        A scikit-learn regressor, classifier or pipeline. It is cloned, and never fitted itself.
    hyperparameters
        By the name that `set_params` takes: an unnamed PyMC distribution, such as
        ``pm.LogNormal.dist(-2, 1.5)``, or a list of choices.
    target
        The response's column. All others are predictors; one may be a wide array.
    trainings
        The number of draws. If there are only lists, with no more combinations than this, each
        combination is trained once.
    holdout
        The share of the rows that is held back from training, to weigh and certify on.
    """

    estimator: Any
    hyperparameters: Mapping[str, Any] | None = None
    _: KW_ONLY
    target: Any = "y"
    trainings: int = 32
    holdout: float = 0.3
    _space: Hyperparameters = field(init=False, repr=False)
    _prior: ClassPrior | None = field(default=None, init=False, repr=False)
    # Format 1 trained classifiers on the codes of their labels.
    _first_conventions: bool = field(default=False, init=False, repr=False)
    _holds_back: ClassVar[bool] = True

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

    def _bind(self, table: Table | None, sampling: Sampling, split: Split) -> Candidate:
        from pacbayes_pymc.classes.estimators.bound import EstimatorCandidate

        if table is None:
            raise PacBayesError("An estimator needs data: pass them as the second argument.")
        return EstimatorCandidate(self, table, sampling, split)

    def _as_pymc(self, data: Any) -> tuple[pm.Model, str | None]:
        raise PacBayesError("An estimator cannot be part of a PyMC model. Use pb.fit.")

    def _with_prior(self, prior: ClassPrior) -> Specification:
        for summary in prior.summaries.values():
            if summary["kind"] != KIND or summary["space"] != self._space.description:
                raise PacBayesError(
                    "The prior was learned for another kind of class, or other hyperparameters."
                )
        informed = copy.copy(self)
        object.__setattr__(informed, "_prior", prior if prior.summaries else None)
        return informed

    def _with_first_conventions(self) -> Specification:
        first = copy.copy(self)
        object.__setattr__(first, "_first_conventions", True)
        return first

    def _completed(self, task: dict[Any, Any]) -> Any:
        if not isinstance(task, Task):
            return task
        target = Table(task).label(self.target)
        # All tasks share their labels, but a pipeline picks its predictors by their own dtypes.
        return task.as_given | {name: task[name] for name in task if name == target}

    def _response_names(self) -> list[str]:
        return [self.target]
