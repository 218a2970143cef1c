"""The learned prior that users hold."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from pacbayes_pymc import io
from pacbayes_pymc.averaging.options import LearnedPrior
from pacbayes_pymc.averaging.result import Fit
from pacbayes_pymc.classes import learned_model, ordinary, specifications
from pacbayes_pymc.core.class_prior import BASE, POPULATION, ClassPrior
from pacbayes_pymc.core.protocols import naming
from pacbayes_pymc.core.versions import MODEL_TYPES
from pacbayes_pymc.errors import PacBayesError, check_weights, listing, warn
from pacbayes_pymc.history.arguments import check_names, check_share, labelled
from pacbayes_pymc.history.past_task import PastTask, past_task

# A component with less of a class's weight than this would never be drawn, and is left out.
_NEGLIGIBLE = 1e-12
# The components that a printed prior lists.
_SHOWN = 8


class MixturePrior(LearnedPrior):
    """A mixture of past tasks' posteriors, to pass as `prior` to `fit`, `rbm` or `bma`.

    Make one with `learn_prior`, `from_traces` or `load`.
    """

    def __init__(
        self,
        weights: Mapping[Any, float],
        tasks: Mapping[Any, PastTask],
        var_names: list[str] | None,
    ) -> None:
        self._weights = dict(weights)
        self._tasks = dict(tasks)
        self._var_names = var_names
        names = (name for task in tasks.values() for name in task.summaries)
        self._classes = list(dict.fromkeys(names))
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
        named = specifications(model)
        share = check_share(base_share)
        single = hasattr(traces, "posterior") or isinstance(traces, Fit)
        given = labelled([traces] if single else traces, "traces")
        tasks = {label: past_task(trace, label, list(named)) for label, trace in given.items()}
        own = (1 - share) * check_weights("weights", list(given), weights)
        by_label = dict(zip(given, own.tolist(), strict=True))
        prior = cls(by_label | {BASE: share}, tasks, check_names(var_names, tasks))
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
        equal = 1 / len(self._classes)
        weights = [self._for_class(name, self._classes, equal)[0] for name in self._classes]
        return pd.Series(weights, pd.Index(self._classes, name="class"), name="weight")

    def _for_class(self, name: str, names: Any, base_weight: float) -> tuple[float, ClassPrior]:
        if len(names) == len(self._classes) == 1:  # a lone class may go by any name
            name = self._classes[0]
        elif not set(names) & set(self._classes):
            raise PacBayesError(
                f"The prior knows the classes {listing(self._classes)}, and not {listing(names)}."
            )
        key = (name, base_weight)
        if key not in self._parts:
            self._parts[key] = self._part(name, base_weight)
        return self._parts[key]

    def _part(self, name: str, base_weight: float) -> tuple[float, ClassPrior]:
        """Return a class's share of the mixture, and the mixture given that class."""
        tasks = {label: task for label, task in self._tasks.items() if name in task.summaries}
        shares = {label: task.weights[name] for label, task in tasks.items()}
        shares[POPULATION] = float(np.mean(list(shares.values()))) if shares else 0.0
        shares[BASE] = base_weight
        joint = {label: weight * shares.get(label, 0.0) for label, weight in self._weights.items()}
        total = sum(joint.values())
        weights = {label: own / total for label, own in joint.items() if own > _NEGLIGIBLE * total}
        summaries = {label: task.summaries[name] for label, task in tasks.items()}
        seen = [rows for task in self._tasks.values() for rows in task.seen]
        return total, ClassPrior(weights or {BASE: 1.0}, summaries, self._var_names, seen)

    def apply(self, model: pm.Model, name: str = "model") -> pm.Model:
        """Return a copy of a model with this prior, for ``pm.sample`` and prior predictive draws.

        The learned variables become Deterministics of the random vector `mixture_prior`. `name`
        picks the class, if the prior has several.
        """
        if not isinstance(model, MODEL_TYPES):
            raise PacBayesError(
                "apply takes a pm.Model. For other classes, use pb.fit(..., prior=...)."
            )
        _, prior = self._for_class(name, [name], 1 / len(self._classes))
        result, count_modes = learned_model(ordinary(model), None, prior)
        count = count_modes()
        if count > 1:
            warn(
                f"The prior has {count} modes that are too far apart for NUTS, which would stay in "
                "one with a good R-hat. Use pb.fit(model, prior=...), or pm.sample_smc."
            )
        return result

    def __repr__(self) -> str:
        top = self.weights.sort_values(ascending=False).head(_SHOWN).rename_axis(None).round(3)
        return f"Mixture prior from {len(self._tasks)} tasks. Heaviest:\n{top.to_string()}"

    def _to_record(self) -> dict[str, Any]:
        tasks = {label: task.to_record() for label, task in self._tasks.items()}
        return {"weights": self._weights, "tasks": tasks, "var_names": self._var_names}

    @classmethod
    def _from_record(cls, record: dict[str, Any]) -> "MixturePrior":
        tasks = {label: PastTask.from_record(task) for label, task in record["tasks"].items()}
        return cls(record["weights"], tasks, record["var_names"])

    def save(self, path: io.PathLike) -> None:
        """Write the prior to a netCDF file. It holds draws and hashes of the rows, but no rows."""
        io.save(path, "MixturePrior", self._to_record())

    @classmethod
    def load(cls, path: io.PathLike) -> "MixturePrior":
        """Read what `save` wrote."""
        with io.opened(path, "MixturePrior") as record:
            return cls._from_record(record)
