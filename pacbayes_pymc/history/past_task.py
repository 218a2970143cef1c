"""What a prior keeps of one past task, from a fit or from a trace."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.ensemble import SavedEnsemble
from pacbayes_pymc.classes import summary_of_trace, variables_in
from pacbayes_pymc.core.class_prior import LABELS, SUBSETS_ONLY, TaskSummary
from pacbayes_pymc.data import Fingerprint
from pacbayes_pymc.errors import PacBayesError, listing
from pacbayes_pymc.results.result import Fit


@dataclass(frozen=True, eq=False)
class PastTask:
    """A weight and a summary of the posterior by class, and the rows behind them."""

    weights: dict[str, float]
    summaries: dict[str, TaskSummary]
    seen: list[Fingerprint]

    @classmethod
    def of_average(cls, average: Average) -> "PastTask":
        """Summarise a fit."""
        classes = average.ensemble.classes
        posteriors = average.posteriors
        labels = average.ensemble.outcome.labels
        coding = {} if labels is None else {LABELS: list(labels)}
        summaries = {name: own.history.summarise(posteriors[name]) for name, own in classes.items()}
        return cls(
            dict(zip(posteriors, average.weights.tolist(), strict=True)),
            {name: summary | coding for name, summary in summaries.items()},
            [rows.without_rows() for own in classes.values() for rows in own.seen()],
        )

    def without_sizes(self) -> "PastTask":
        """Return a formula's task as one that tells only which terms mattered."""
        marked = {name: own | {SUBSETS_ONLY: True} for name, own in self.summaries.items()}
        return PastTask(self.weights, marked, self.seen)


def _is_result(given: Any) -> bool:
    return isinstance(given, Fit) or hasattr(given, "posterior")


def is_one_task(given: Any, names: list[str]) -> bool:
    """Whether it is a fit, a trace, or a trace for each of several classes."""
    if _is_result(given):
        return True
    has_names = isinstance(given, Mapping) and len(names) > 1 and set(given) == set(names)
    return has_names and not any(isinstance(x, Fit) or not _is_result(x) for x in given.values())


def past_task(given: Any, label: Any, names: list[str]) -> PastTask:
    """Summarise a `Fit`, ArviZ data or a mapping of those by class, for classes of these names."""
    weights = dict.fromkeys(names, 1 / len(names))
    if isinstance(given, Fit) and not isinstance(given._average.ensemble, SavedEnsemble):
        task = PastTask.of_average(given._average)
        if len(names) > 1:
            return task
        own = next(iter(task.summaries)) if len(task.summaries) == 1 else names[0]
        if own in task.summaries:
            return PastTask(weights, {names[0]: task.summaries[own]}, task.seen)
    if isinstance(given, Fit):
        weights = given.weights.to_dict() if len(names) > 1 else weights
        given = dict(given.traces)
    if _is_result(given) or not isinstance(given, Mapping):
        given = {None: given}
    if len(given) == len(names) == 1:  # a lone class may go by any name
        given = dict(zip(names, given.values(), strict=True))
    if lacking := [name for name in names if name not in given]:
        raise PacBayesError(
            f"The task {label!r} has no trace for {listing(lacking)}. Give each task one for every "
            "class, as in {task: {class_name: idata}}."
        )
    summaries, seen = {}, []
    for name in names:
        if not isinstance(trace := given[name], Fit):
            observed = getattr(getattr(trace, "observed_data", None), "data_vars", {}).values()
            seen += [Fingerprint.of_responses(response.to_numpy()) for response in observed]
            summaries[name] = summary_of_trace(trace, {dim for x in observed for dim in x.dims})
        else:
            task = past_task(trace, label, [name])
            summaries |= task.summaries
            seen += task.seen
    return PastTask(weights, summaries, seen)


def check_names(var_names: Any, tasks: Mapping[Any, PastTask]) -> list[str] | None:
    """Read the `var_names` argument."""
    if var_names is None:
        return None
    names = [var_names] if isinstance(var_names, str) else list(var_names)
    summaries = (summary for task in tasks.values() for summary in task.summaries.values())
    known = variables_in(summaries)
    if unknown := [name for name in names if name not in known]:
        raise PacBayesError(
            f"var_names has {listing(unknown)}, but the history's PyMC variables are "
            f"{listing(sorted(known)) or 'none'}."
        )
    return names
