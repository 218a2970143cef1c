"""Reading the past tasks."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.data import Table
from pacbayes_pymc.data.table import MOST_DATE_LEVELS, Task
from pacbayes_pymc.errors import PacBayesError, listing
from pacbayes_pymc.history.mixture_prior import labelled


def read_tasks(
    tasks: Any, task: Any, columns: Mapping[Any, Any] | None
) -> dict[Any, dict[Any, Any]]:
    """Return each task's columns under common names, with common levels for those of text."""
    if task is not None:
        table = Table(tasks)
        table.require([task])
        task = table.label(task)
        codes, labels = pd.factorize(np.asarray(table.column(task)))
        tasks = {
            label: table.take(np.flatnonzero(codes == code))
            for code, label in enumerate(labels.tolist())
        }
    elif isinstance(tasks, pd.DataFrame):
        raise PacBayesError(
            "For one long table, name the column that tells the tasks apart: task='school'."
        )
    found: dict[Any, dict[Any, Any]] = {}
    for label, data in labelled(tasks, "tasks").items():
        table = Table(data)
        names = _renaming(columns or {}, label)
        # In a long table, a column that a task lacks is missing throughout.
        kept = [
            n for n in table.names if n != task and not np.all(np.asarray(pd.isna(table.column(n))))
        ]
        renamed = [names.get(name, name) for name in kept]
        found[label] = Task(dict(zip(renamed, map(table.column, kept), strict=True)))
        if len(found[label]) < len(kept):
            twice = [name for name in found[label] if renamed.count(name) > 1]
            raise PacBayesError(
                f"`columns` gives the task {label!r} several columns named {listing(twice)}."
            )
    for name in dict.fromkeys(name for own in found.values() for name in own):
        _share_levels([own for own in found.values() if name in own], name)
    return found


def _renaming(columns: Mapping[Any, Any], label: Any) -> Mapping[Any, Any]:
    by_task = any(isinstance(value, Mapping) for value in columns.values())
    return columns.get(label, {}) if by_task else columns


def _share_levels(tasks: list[dict[Any, Any]], name: Any) -> None:
    if any(np.ndim(own[name]) != 1 for own in tasks):
        return
    parts = [pd.Series(own[name]) for own in tasks]
    joined = pd.concat(parts, ignore_index=True).dropna()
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
        own[name] = part.astype(object).astype(dtype)
