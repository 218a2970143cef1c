"""One class's share of a learned prior."""

from dataclasses import dataclass, field, replace
from typing import Any

from pacbayes_pymc.data import Fingerprint

BASE = "base"
POPULATION = "population"
CONFLICT = "its prior was learned from these same rows"

# What one task's posterior says, in plain values and arrays. Only its `kind` of class can read it.
TaskSummary = dict[str, Any]


@dataclass(frozen=True, eq=False)
class ClassPrior:
    """A mixture of the tasks' posteriors, their `POPULATION`, and the class's own `BASE` prior.

    `seen` holds the history's rows, and `var_names` the variables to learn, if not all.
    """

    weights: dict[Any, float] = field(default_factory=lambda: {BASE: 1.0})
    summaries: dict[Any, TaskSummary] = field(default_factory=dict)
    var_names: list[str] | None = None
    seen: list[Fingerprint] = field(default_factory=list)
    # What classes have built from this prior, for them to find again.
    built: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"built": {}}

    def only(self, component: Any, without: Any = None) -> "ClassPrior":
        """Return one component alone. The population may be made `without` one task."""
        names = (
            [n for n in self.summaries if n != without] if component == POPULATION else [component]
        )
        if (
            key := ("only", component, without if component == POPULATION else None)
        ) not in self.built:
            summaries = {name: self.summaries[name] for name in names}
            self.built[key] = replace(self, weights={component: 1.0}, summaries=summaries, seen=[])
        return self.built[key]

    def to_record(self) -> dict[str, Any]:
        """Describe the prior in plain values and arrays."""
        seen = [rows.to_record() for rows in self.seen]
        return {
            "weights": self.weights,
            "lessons": self.summaries,
            "var_names": self.var_names,
            "seen": seen,
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "ClassPrior":
        """Undo `to_record`."""
        seen = [Fingerprint.from_record(rows) for rows in record["seen"]]
        return cls(record["weights"], record["lessons"], record["var_names"], seen)
