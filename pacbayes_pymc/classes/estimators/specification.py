"""A scikit-learn estimator as a class."""

import copy
from dataclasses import dataclass
from typing import Any

import pymc as pm

from pacbayes_pymc.classes.estimators.options import KIND, EstimatorOptions
from pacbayes_pymc.core.class_prior import ClassPrior
from pacbayes_pymc.core.protocols import ClassData, Specification
from pacbayes_pymc.data import Table
from pacbayes_pymc.data.table import Task
from pacbayes_pymc.errors import PacBayesError


@dataclass(frozen=True, eq=False)
class Estimator(EstimatorOptions, Specification):
    """An estimator that is trained with drawn hyperparameters, and weighed on held-back rows.

    Parameters
    ----------
    estimator
        A scikit-learn regressor, classifier or pipeline, or a PyTorch network wrapped by skorch.
        It is cloned, and never fitted itself.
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

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> from sklearn.linear_model import Ridge
    >>> ridge = pb.Estimator(Ridge(), {"alpha": [1, 100, 10_000]}, target="target")
    >>> fit = pb.fit(ridge, patients, progressbar=False)
    """

    def _read(self, table: Table | None) -> ClassData:
        # Imported here, so that only those who use scikit-learn wait for it.
        from pacbayes_pymc.classes.estimators.with_data import EstimatorData

        if table is None:
            raise PacBayesError("An estimator needs data: pass them as the second argument.")
        return EstimatorData(self, table)

    def _as_pymc(self, data: Any) -> tuple[pm.Model, str | None]:
        raise PacBayesError("An estimator cannot be part of a PyMC model. Use pb.fit.")

    def _with_prior(self, prior: ClassPrior) -> Specification:
        for summary in prior.summaries.values():
            if summary["kind"] != KIND or summary["space"] != self._space.description:
                raise PacBayesError(
                    "The prior was learned for another kind of class, or other hyperparameters. "
                    "To learn from earlier fits, pass the Fit objects and not their traces."
                )
        learned = copy.copy(self)
        object.__setattr__(learned, "_prior", prior if prior.summaries else None)
        return learned

    def _completed(self, task: dict[Any, Any]) -> Any:
        if not isinstance(task, Task):
            return task
        target = Table(task).label(self.target)
        # All tasks share their labels, but a pipeline picks its predictors by their own dtypes.
        return task.as_given | {name: task[name] for name in task if name == target}

    def _takes_unasked(self, column: Any, table: Table) -> bool:
        return bool(column != self.target)

    def _response_names(self) -> list[str]:
        return [self.target]
