"""The certificate for a new task: a hold-out bound in which each task is one unit.

The prior, the classes and the loss are fixed without these tasks, and each task is fitted alone. So
their mean losses are independent, and each has the risk on a new task as its expectation.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pacbayes_pymc._betting import LossSpread, holdout_bound
from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.ensemble import ByClass
from pacbayes_pymc.certificates.baseline import (
    _Reached,
    baseline,
    best_constant,
    constant_losses,
    without_cap,
)
from pacbayes_pymc.certificates.certificate import Capping, Certificate, rounded
from pacbayes_pymc.certificates.holdout import _losses
from pacbayes_pymc.data import Outcome
from pacbayes_pymc.errors import listing
from pacbayes_pymc.losses import Loss, _Clipped, _up

# The bet may not come from the tasks. Their mean losses vary far less than coin flips do, unless
# they have only a row or two to score. This guess costs little in either case.
_VARIANCE_SHARE = 0.25


@dataclass(frozen=True, repr=False)
class TaskCertificate(Certificate):
    """A bound on the mean, over new tasks, of the loss after learning from `rows` of their rows.

    Attributes
    ----------
    rows
        How many rows a task learns from.
    task_losses
        Each certified task's mean loss on its other rows.
    failures
        By task, why it could not be fitted or scored. Such a task has the loss 1.
    too_small, set_aside
        The tasks that are not counted: those with at most `rows` rows, and those that have set an
        automatic size of the loss.
    without_history
        The certificate of the classes' own priors, on the same rows. It has a `delta` of its own.
    """

    rows: int = 0
    task_losses: Mapping[Any, float] = field(default_factory=dict)
    failures: Mapping[Any, str] = field(default_factory=dict)
    too_small: tuple[Any, ...] = ()
    set_aside: tuple[Any, ...] = ()
    without_history: "TaskCertificate | None" = None

    def _remedy(self) -> str:
        if self.baseline is None or self.risk_bound < self.baseline:
            return ""
        if self.empirical_risk >= self.baseline:
            return "Nor is its measured loss any lower."
        return "More held-out tasks would show it, if the measured loss holds up."

    def _consequence(self) -> str:
        parts = [
            f"The bound is on the mean over new tasks with more than {self.rows} rows, each "
            "counting the same. It promises nothing for any one task."
        ]
        if self.too_small:
            parts.append(f"Left out as too small: {listing(self.too_small, 3)}.")
        if self.set_aside:
            parts.append(f"Used to size the loss, and so not counted: {listing(self.set_aside)}.")
        if self.failures:
            label, reason = next(iter(self.failures.items()))
            parts.append(
                f"{len(self.failures)} of the fits failed, and count at the worst loss (task "
                f"{label!r}: {reason.removesuffix('.')})."
            )
        return " ".join(parts)

    def _evidence(self) -> str:
        if (other := self.without_history) is None:
            return super()._evidence()
        in_units = self.loss._in_units(other.risk_bound)
        bound = _up(other.risk_bound)
        bound = bound if in_units == other.risk_bound else f"{_up(in_units)} ({bound})"
        failed = f", with {len(other.failures)} failed fits" if other.failures else ""
        return (
            f"{super()._evidence()} Without history the bound is {bound}, from a measured "
            f"{rounded(other.empirical_risk)}{failed}. Each bound has its own δ of {self.delta:g}, "
            "and their gap is no proof that history helps."
        )


def task_bound(losses: np.ndarray, delta: float) -> float:
    """Bound the expectation of independent tasks' mean losses."""
    return holdout_bound(LossSpread.of(losses), len(losses), delta, _VARIANCE_SHARE)


def scores_of(average: Average, rows: ByClass, loss: Loss, predictor: str) -> list[float]:
    """Return a task's mean loss; for a clipped one also its share of caps, and that without any."""
    asked = [loss]
    if isinstance(loss, _Clipped):
        asked += [_Reached(loss.scale), without_cap(loss)]
    return [float(_losses(average, rows, own, predictor, loss).mean()) for own in asked]


def of_tasks(
    scores: Mapping[Any, list[float] | str], loss: Loss, delta: float, price: float
) -> TaskCertificate:
    """Bound the risk, given each task's `scores_of` or why it has none, and the loss's `price`."""
    failures = {label: own for label, own in scores.items() if isinstance(own, str)}
    by_task = {label: 1.0 if isinstance(own, str) else own[0] for label, own in scores.items()}
    losses = np.array(list(by_task.values()))
    bound = task_bound(losses, delta * math.exp(-price))
    numbers = bound, float(losses.mean()), price, len(losses), delta
    return TaskCertificate(
        *numbers, "holdout", loss, (), units="tasks", task_losses=by_task, failures=failures
    )


def beside_guessing(
    found: TaskCertificate,
    scores: Sequence[list[float]],
    outcome: Outcome,
    responses: Sequence[np.ndarray],
) -> TaskCertificate:
    """Add the loss of guessing, and what a cap hides. A task's few rows are its first."""
    y = np.concatenate(responses)
    if y.ndim > 1 or not np.ptp(y):
        return found
    tasks = np.repeat(np.arange(len(responses)), [len(own) for own in responses])

    def guessing(loss: Loss) -> float:
        """Score one constant for all tasks, or each task's own if that does better."""
        apart = [_own_guess(loss, outcome, *np.split(own, [found.rows])) for own in responses]
        return min(baseline(loss, outcome, y, tasks), float(np.mean(apart)))

    loss = found.loss
    found = replace(found, baseline=guessing(loss))
    if not isinstance(loss, _Clipped) or not scores:
        return found
    if found.predictor == "draw":
        lower = loss._with_size(found.prediction_cap)
        found = replace(found, prediction_baseline=lower._in_units(guessing(lower)))
    _, share, error = np.mean(scores, axis=0).tolist()
    wide = without_cap(loss)
    guess = wide._in_units(guessing(wide))
    return replace(found, capping=Capping(share, wide._in_units(error), guess))


def _own_guess(loss: Loss, outcome: Outcome, few: np.ndarray, rest: np.ndarray) -> float:
    """Return a task's loss when it learns from the responses of its few rows alone."""
    if loss._reads_density:  # each of them is scored by the others
        return baseline(loss, outcome, few) if np.ptp(few) else 1.0
    best = best_constant(loss, outcome, few, np.ones(len(few)))
    return float(constant_losses(loss, best, rest).mean())
