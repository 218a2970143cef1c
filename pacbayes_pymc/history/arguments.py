"""The arguments that `learn_prior` and `MixturePrior.from_traces` share."""

from collections.abc import Mapping
from typing import Any

from pacbayes_pymc.core.class_prior import BASE, POPULATION
from pacbayes_pymc.errors import PacBayesError, check_number, listing
from pacbayes_pymc.history.past_task import PastTask


def check_share(base_share: float) -> float:
    """Read the `base_share` argument."""
    if check_number("base_share", base_share, 0, 1, closed=True) == 1:
        raise PacBayesError("base_share must be below 1, or nothing is learned.")
    return float(base_share)


def check_names(var_names: Any, tasks: Mapping[Any, PastTask]) -> list[str] | None:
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
