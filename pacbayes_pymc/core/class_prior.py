"""One class's share of a learned prior, and what the summaries of all kinds have in common."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from pacbayes_pymc.data import Fingerprint
from pacbayes_pymc.errors import PacBayesError, listing

BASE = "base"
POPULATION = "population"

# What one task's posterior says, in plain values and arrays. It names the `kind` of class that made
# it, and may have the keys below. The others are that kind's own, and no one else reads them.
TaskSummary = dict[str, Any]
# With this key it carries which terms mattered, and nothing else.
SUBSETS_ONLY = "subsets only"
# The response's labels, in the order of their codes.
LABELS = "response labels"

Built = TypeVar("Built")


@dataclass(frozen=True, eq=False)
class ClassPrior:
    """A mixture of the tasks' posteriors, their `POPULATION`, and the class's own `BASE` prior.

    `seen` holds the history's rows, and `var_names` the variables to learn, if not all.
    """

    weights: dict[Any, float] = field(default_factory=lambda: {BASE: 1.0})
    summaries: dict[Any, TaskSummary] = field(default_factory=dict)
    var_names: list[str] | None = None
    seen: list[Fingerprint] = field(default_factory=list)

    @cached_property
    def _built(self) -> dict[Hashable, Any]:
        return {}

    def built(
        self,
        key: Hashable,
        build: Callable[[], Built],
        is_outdated: Callable[[Built], bool] = lambda _: False,
    ) -> Built:
        """Return what `build` makes of this prior, which keeps it. No copy or pickle does."""
        if key not in self._built or is_outdated(self._built[key]):
            self._built[key] = build()
        return self._built[key]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_built"}

    @property
    def base_share(self) -> float:
        """The weight of the class's own prior."""
        return self.weights.get(BASE, 0.0)

    @property
    def learned_weights(self) -> dict[Any, float]:
        """The weights of the other components: none, if the history gives this class no weight."""
        return {name: weight for name, weight in self.weights.items() if name != BASE}

    @property
    def has_sizes(self) -> bool:
        """Whether it says anything of the parameters."""
        return not any(SUBSETS_ONLY in summary for summary in self.summaries.values())

    def check_kind(self, kind: str) -> None:
        """Refuse summaries that another kind of class has made."""
        if other := {summary["kind"] for summary in self.summaries.values()} - {kind}:
            raise PacBayesError(
                f"The prior was learned for a {other.pop()} class, which this is not. To learn "
                "from earlier fits of a formula, pass the Fit objects and not their traces."
            )

    def check_labels(self, labels: Sequence[Any] | None) -> None:
        """Refuse the history's labels in another order, in which its parameters mean otherwise."""
        if labels is None or not self.has_sizes:
            return
        for task, summary in self.summaries.items():
            known = list(summary.get(LABELS, labels))
            if known != list(labels) and set(known) == set(labels):
                raise PacBayesError(
                    f"The past task {task!r} has the response's labels in the order "
                    f"{listing(known)}, and here they are {listing(labels)}, so its parameters "
                    f"would be misread. Use one order, as by pd.Categorical(column, {known})."
                )

    def only(self, component: Any, without: Any = None) -> "ClassPrior":
        """Return one component alone. The population may be made `without` one task."""
        summaries = {task: self.summaries[task] for task in self.tasks_of(component, without)}
        alone = ClassPrior({component: 1.0}, summaries, self.var_names)
        return self.built((component, *summaries), lambda: alone)

    def tasks_of(self, component: Any, without: Any = None) -> list[Any]:
        """Return the tasks that a learned component is made of."""
        if component != POPULATION:
            return [component]
        return [task for task in self.summaries if task != without]

    def learned_counts(self, size: int, rng: np.random.Generator) -> dict[Any, int]:
        """Share draws at random among the components other than the base."""
        if not (weights := self.learned_weights):
            return {}
        counts = rng.multinomial(size, np.array(list(weights.values())) / sum(weights.values()))
        return {name: int(count) for name, count in zip(weights, counts, strict=True) if count}


def component_table(prior: ClassPrior, posterior: dict[Any, float]) -> pd.DataFrame:
    """Lay out the components' weights before and after the rows."""
    table = {
        "prior": [prior.weights[name] for name in posterior],
        "posterior": list(posterior.values()),
    }
    return pd.DataFrame(table, pd.Index(posterior, dtype=object, tupleize_cols=False))
