"""Reading what the user gives of the past: tables, estimates, and the arguments beside them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.core.class_prior import BASE, POPULATION
from pacbayes_pymc.data import Table, text
from pacbayes_pymc.data.table import MOST_DATE_LEVELS, Task, as_pandas
from pacbayes_pymc.errors import PacBayesError, check_number, listing


def check_share(base_share: float) -> float:
    """Read the `base_share` argument."""
    if check_number("base_share", base_share, 0, 1, closed=True) == 1:
        raise PacBayesError("base_share must be below 1, or nothing is learned.")
    return float(base_share)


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


@contextmanager
def naming_task(label: Any) -> Iterator[None]:
    """Say which task an error is about."""
    try:
        yield
    except PacBayesError as error:
        error.args = (f"Task {label!r}: {error}",)
        raise
    except Exception as error:
        raise PacBayesError(f"Task {label!r} failed: {error!r}") from error


def read_estimates(estimates: Any, standard_errors: Any) -> tuple[np.ndarray, np.ndarray]:
    """Check both, and match them by label if they have labels."""
    given = [pd.Series(x) if isinstance(x, dict) else x for x in (estimates, standard_errors)]
    first, second = (x if np.ndim(x) else [x] for x in given)
    if isinstance(first, pd.Series) and isinstance(second, pd.Series):
        if set(first.index) != set(second.index):
            raise PacBayesError("estimates and standard_errors are labelled by different studies.")
        second = second[first.index] if second.index.is_unique else second
    table = Table({"estimates": first, "standard_errors": second})
    table.require(table.names)
    values, errors = map(table.numbers, table.names)
    if values.ndim > 1 or errors.ndim > 1 or errors.min() <= 0:
        raise PacBayesError("Each study needs one estimate, and one standard error above 0.")
    return values, errors


def read_tasks(
    tasks: Any, task: Any, columns: Mapping[Any, Any] | None, apart: bool = False
) -> dict[Any, dict[Any, Any]]:
    """Return each task's columns under common names, with common levels for those of text.

    Tasks that are kept `apart` each have only their own levels.
    """
    if task is not None:
        table = Table(tasks)
        table.require([task])
        task = table.label(task)
        codes, labels = pd.factorize(table.identifiers(task))
        tasks = {x: table.take(np.flatnonzero(codes == j)) for j, x in enumerate(labels.tolist())}
    elif isinstance(as_pandas(tasks), pd.DataFrame):
        raise PacBayesError(
            "For one long table, name the column that tells the tasks apart: task='school'."
        )
    found = {
        label: _columns_of(Table(data), label, task, columns or {})
        for label, data in labelled(tasks, "tasks").items()
    }
    for name in dict.fromkeys(name for own in found.values() for name in own):
        holders = [own for own in found.values() if name in own]
        for together in [[own] for own in holders] if apart else [holders]:
            _share_levels(together, name)
    return found


def _columns_of(table: Table, label: Any, task: Any, columns: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return one task's columns under their new names."""
    if any(isinstance(value, Mapping) for value in columns.values()):
        columns = columns.get(label, {})
    kept = [name for name in table.names if name != task and not _is_blank(table.column(name))]
    renamed = [columns.get(name, name) for name in kept]
    found = Task(dict(zip(renamed, map(table.column, kept), strict=True)))
    if len(found) < len(kept):
        twice = [name for name in found if renamed.count(name) > 1]
        raise PacBayesError(
            f"`columns` gives the task {label!r} several columns named {listing(twice)}."
        )
    return found


def _is_blank(column: Any) -> bool:
    """In a long table, a column that a task lacks is missing throughout."""
    return bool(np.all(np.asarray(pd.isna(column))))


def _share_levels(tasks: list[dict[Any, Any]], name: Any) -> None:
    if any(np.ndim(own[name]) != 1 for own in tasks):
        return
    parts = [pd.Series(own[name]) for own in tasks]
    joined = pd.concat(parts, ignore_index=True).dropna()
    if stated := _stated_order(parts, joined, name):
        joined = joined.astype(object).astype(stated)
    whole = Table({name: joined})
    # A class that reads a faulty column will say what is wrong, and in which task.
    try:
        levels = whole.levels(name) if whole.is_text(name) else []
    except PacBayesError:
        return
    if not levels or (len(levels) > MOST_DATE_LEVELS and whole.has_dates(name)):
        return
    dtype = pd.CategoricalDtype(levels, getattr(joined.dtype, "ordered", False))
    for own, part in zip(tasks, parts, strict=True):
        values = part.astype(object)
        own[name] = pd.Series(text.respelled(values, levels), part.index, object).astype(dtype)


def _stated_order(
    parts: list[pd.Series], joined: pd.Series, name: Any
) -> pd.CategoricalDtype | None:
    """Return the fullest categories, if they suit all tasks. pandas keeps only equal ones."""
    stated = [own.cat for own in parts if isinstance(own.dtype, pd.CategoricalDtype)]
    ordered = any(own.ordered for own in stated)
    if not ordered and len(stated) < len(parts):
        return None
    fullest = max((own.categories for own in stated), key=len)
    places = [fullest.get_indexer(own.categories) for own in stated]
    agree = all((np.diff(own[own >= 0]) > 0).all() for own in places)
    if agree and joined.isin(fullest).all():
        return pd.CategoricalDtype(fullest, ordered)
    if ordered:
        raise PacBayesError(
            f"The tasks do not agree on the order of the levels of {name!r}. Give all the same "
            "ordered Categorical; or, if the order means nothing, use .astype(str)."
        )
    return None
