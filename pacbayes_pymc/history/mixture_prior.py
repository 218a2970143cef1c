"""The learned prior that users hold."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from pacbayes_pymc import io
from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.interop import posterior_arrays
from pacbayes_pymc.averaging.options import LearnedPrior
from pacbayes_pymc.averaging.result import Fit, inside
from pacbayes_pymc.classes import specifications
from pacbayes_pymc.classes.pymc.history.building import learned_model
from pacbayes_pymc.classes.pymc.history.summaries import summary_of
from pacbayes_pymc.core.class_prior import BASE, POPULATION, ClassPrior, TaskSummary
from pacbayes_pymc.core.protocols import naming
from pacbayes_pymc.core.versions import MODEL_TYPES
from pacbayes_pymc.data import Fingerprint
from pacbayes_pymc.errors import PacBayesError, check_number, check_weights, listing, warn


@dataclass(frozen=True, eq=False)
class Task:
    """What one past task taught: a weight and a lesson by class, and the rows behind them."""

    weights: dict[str, float]
    summaries: dict[str, TaskSummary]
    seen: list[Fingerprint]

    def to_record(self) -> dict[str, Any]:
        """Describe the task in plain values and arrays."""
        seen = [rows.to_record() for rows in self.seen]
        return {"weights": self.weights, "lessons": self.summaries, "seen": seen}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Task":
        """Undo `to_record`."""
        seen = [Fingerprint.from_record(rows) for rows in record["seen"]]
        return cls(record["weights"], record["lessons"], seen)

    @classmethod
    def of_average(cls, average: Average) -> "Task":
        """Summarise a fit."""
        classes = average.ensemble.classes
        posteriors = average.posteriors
        return cls(
            dict(zip(posteriors, average.weights.tolist(), strict=True)),
            {name: own.history.summarise(posteriors[name]) for name, own in classes.items()},
            [rows.without_rows() for own in classes.values() for rows in own.seen()],
        )


class MixturePrior(LearnedPrior):
    """A mixture of past tasks' posteriors, to pass as `prior` to `fit`, `rbm` or `bma`.

    Make one with `learn_prior`, `from_traces` or `load`.
    """

    def __init__(
        self, weights: Mapping[Any, float], tasks: Mapping[Any, Task], var_names: list[str] | None
    ) -> None:
        self._weights, self._tasks, self._var_names = dict(weights), dict(tasks), var_names
        self._classes = list(
            dict.fromkeys(name for task in tasks.values() for name in task.summaries)
        )
        self._parts: dict[Any, tuple[float, ClassPrior]] = {}

    @classmethod
    def from_traces(
        cls,
        traces: Any,
        model: Any,
        *,
        weights: Any = None,
        var_names: list[str] | None = None,
        base_share: float = 0.1,
    ) -> "MixturePrior":
        """Make a prior from earlier posteriors, without their data.

        Parameters
        ----------
        traces
            ArviZ data or `Fit` objects: one, a list, or a mapping from names to them.
        model
            The model that the prior is for; with `Fit` objects, any classes. Variables are matched
            by name, and their elements by label.
        weights
            The traces' weights; by default equal.
        var_names
            The variables to learn. The others keep the model's own prior.
        base_share
            The weight of the model's own prior, which limits the harm of irrelevant history.
        """
        named, share = specifications(model), check_share(base_share)
        single = hasattr(traces, "posterior") or isinstance(traces, Fit)
        given = labelled([traces] if single else traces, "traces")
        tasks = {label: _task_of(trace, label, list(named)) for label, trace in given.items()}
        own = (1 - share) * check_weights("weights", list(given), weights)
        prior = cls(
            dict(zip(given, own.tolist(), strict=True)) | {BASE: share},
            tasks,
            check_names(var_names, tasks),
        )
        for name, specification in named.items():  # a mismatch shows now, and not at the first fit
            with naming(name):
                specification._with_prior(prior._for_class(name, named, 1 / len(named))[1])
        return prior

    @property
    def weights(self) -> pd.Series:
        """The weight of each past task, of the `population` if there is one, and of the `base`."""
        index = pd.Index(self._weights, dtype=object, name="component", tupleize_cols=False)
        return pd.Series(list(self._weights.values()), index, name="weight")

    @property
    def class_weights(self) -> pd.Series:
        """Each class's prior weight in a new task, if the base prior weighs them equally."""
        weights = [
            self._for_class(name, self._classes, 1 / len(self._classes))[0]
            for name in self._classes
        ]
        return pd.Series(weights, pd.Index(self._classes, name="class"), name="weight")

    def _for_class(self, name: str, names: Any, base_weight: float) -> tuple[float, ClassPrior]:
        own = self._classes[0] if len(names) == len(self._classes) == 1 else name
        if (len(names) > 1 and not set(names) & set(self._classes)) or (
            len(names) == 1 and own not in self._classes
        ):
            raise PacBayesError(
                f"The prior knows the classes {listing(self._classes)}, and not {listing(names)}."
            )
        if (key := (own, base_weight)) not in self._parts:
            tasks = {label: task for label, task in self._tasks.items() if own in task.summaries}
            shares = {label: task.weights[own] for label, task in tasks.items()}
            shares |= {
                POPULATION: float(np.mean(list(shares.values()))) if shares else 0.0,
                BASE: base_weight,
            }
            joint = {
                label: weight * shares.get(label, 0.0) for label, weight in self._weights.items()
            }
            total = sum(joint.values())
            weights = (
                {label: w / total for label, w in joint.items() if w > 1e-12 * total}
                if total
                else {BASE: 1.0}
            )
            summaries = {label: task.summaries[own] for label, task in tasks.items()}
            seen = [rows for task in self._tasks.values() for rows in task.seen]
            self._parts[key] = total, ClassPrior(weights, summaries, self._var_names, seen)
        return self._parts[key]

    def apply(self, model: pm.Model, name: str = "model") -> pm.Model:
        """Return a copy of a model with this prior, for ``pm.sample`` and prior predictive draws.

        The learned variables become Deterministics of the random vector `mixture_prior`. `name`
        picks the class, if the prior has several.
        """
        if not isinstance(model, MODEL_TYPES):
            raise PacBayesError(
                "apply takes a pm.Model. For other classes, use pb.fit(..., prior=...)."
            )
        result, modes = learned_model(
            model, None, self._for_class(name, [name], 1 / len(self._classes))[1]
        )
        if (count := modes()) > 1:
            warn(
                f"The prior has {count} modes that are too far apart for NUTS, which would stay in "
                "one with a good R-hat. Use pb.fit(model, prior=...), or pm.sample_smc."
            )
        return result

    def __repr__(self) -> str:
        top = self.weights.sort_values(ascending=False).head(8).rename_axis(None).round(3)
        return f"Mixture prior from {len(self._tasks)} tasks. Heaviest:\n{top.to_string()}"

    def _to_record(self) -> dict[str, Any]:
        tasks = {label: task.to_record() for label, task in self._tasks.items()}
        return {"weights": self._weights, "tasks": tasks, "var_names": self._var_names}

    @classmethod
    def _from_record(cls, record: dict[str, Any]) -> "MixturePrior":
        tasks = {label: Task.from_record(task) for label, task in record["tasks"].items()}
        return cls(record["weights"], tasks, record["var_names"])

    def save(self, path: io.PathLike) -> None:
        """Write the prior to a netCDF file. It holds draws and hashes of the rows, but no rows."""
        io.save(path, "MixturePrior", self._to_record())

    @classmethod
    def load(cls, path: io.PathLike) -> "MixturePrior":
        """Read what `save` wrote."""
        with io.opened(path, "MixturePrior") as record:
            return cls._from_record(record)


def check_share(base_share: float) -> float:
    """Read the `base_share` argument."""
    if check_number("base_share", base_share, 0, 1, closed=True) == 1:
        raise PacBayesError("base_share must be below 1, or nothing is learned.")
    return float(base_share)


def check_names(var_names: Any, tasks: Mapping[Any, Task]) -> list[str] | None:
    """Read the `var_names` argument."""
    if var_names is None:
        return None
    names = [var_names] if isinstance(var_names, str) else list(var_names)
    known = {
        name
        for task in tasks.values()
        for summary in task.summaries.values()
        for name in summary.get("values", ())
    }
    if unknown := [name for name in names if name not in known]:
        raise PacBayesError(
            f"var_names has {listing(unknown)}, but the history's PyMC variables are "
            f"{listing(sorted(known)) or 'none'}."
        )
    return names


def labelled(items: Any, argument: str) -> dict[Any, Any]:
    """Read a list or a mapping of tasks or traces."""
    if not isinstance(items, Mapping | list | tuple) or not len(items):
        raise PacBayesError(f"{argument} must be a list or a mapping, with at least one entry.")
    found = dict(items) if isinstance(items, Mapping) else dict(enumerate(items))
    if taken := [label for label in found if label in (BASE, POPULATION)]:
        raise PacBayesError(
            f"{listing(taken)} is the name of a component of its own. Rename that task."
        )
    return found


def _task_of(trace: Any, label: Any, names: list[str]) -> Task:
    if isinstance(trace, Fit) and inside(trace).average.ensemble.has_code:
        task = Task.of_average(inside(trace).average)
        if len(names) > 1 or len(task.summaries) == 1:
            return task if len(names) > 1 else _renamed(task, next(iter(task.summaries)), names[0])
        if names[0] in task.summaries:
            return _renamed(task, names[0], names[0])
    if len(names) > 1 or (isinstance(trace, Fit) and len(trace.traces) > 1):
        raise PacBayesError(
            f"Say which class {label!r} is for: pass one model, and fit.traces[name]."
        )
    trace = next(iter(trace.traces.values())) if isinstance(trace, Fit) else trace
    values, posterior = posterior_arrays(trace), trace.posterior
    dims = {name: tuple(map(str, posterior[name].dims[2:])) for name in values}
    coords = {str(dim): labels.to_numpy() for dim, labels in posterior.coords.items()}
    # ArviZ numbers an unlabelled axis itself, and those numbers must not be taken for labels.
    coords = {dim: labels for dim, labels in coords.items() if "_dim_" not in dim}
    responses = (
        list(trace.observed_data.data_vars.values()) if hasattr(trace, "observed_data") else []
    )
    seen = [Fingerprint.of_responses(response.to_numpy()) for response in responses]
    by_row = {dim for response in responses for dim in response.dims}
    values = {name: draws for name, draws in values.items() if not by_row & set(dims[name])}
    return Task({names[0]: 1.0}, {names[0]: summary_of(values, dims, coords)}, seen)


def _renamed(task: Task, old: str, new: str) -> Task:
    return Task({new: 1.0}, {new: task.summaries[old]}, task.seen)
