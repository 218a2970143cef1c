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


def past_task(given: Any, label: Any, names: list[str]) -> PastTask:
    """Summarise a `Fit` or ArviZ data, for the classes of these names."""
    is_fit = isinstance(given, Fit)
    if is_fit and not isinstance(given._average.ensemble, SavedEnsemble):
        task = PastTask.of_average(given._average)
        if len(names) > 1:
            return task
        own = next(iter(task.summaries)) if len(task.summaries) == 1 else names[0]
        if own in task.summaries:
            return PastTask({names[0]: 1.0}, {names[0]: task.summaries[own]}, task.seen)
    traces = list(given.traces.values()) if is_fit else [given]
    if len(names) > 1 or len(traces) > 1:
        raise PacBayesError(
            f"Say which class {label!r} is for: pass one model, and fit.traces[name]."
        )
    trace, name = traces[0], names[0]
    observed = trace.observed_data.data_vars.values() if hasattr(trace, "observed_data") else ()
    seen = [Fingerprint.of_responses(response.to_numpy()) for response in observed]
    by_row = {dim for response in observed for dim in response.dims}
    return PastTask({name: 1.0}, {name: summary_of_trace(trace, by_row)}, seen)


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
