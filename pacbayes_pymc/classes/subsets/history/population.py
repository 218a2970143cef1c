"""The spread between past tasks, as the summary of a typical one."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import norm

from pacbayes_pymc.core.class_prior import POPULATION, ClassPrior, TaskSummary
from pacbayes_pymc.core.weights import normalise
from pacbayes_pymc.engines.densities.normals import between_tasks

# Keeps a variance of 0 invertible.
_LEAST_VARIANCE = 1e-200
# In nats: odds of about 150 that a slope recurs.
_PLAIN_EVIDENCE = 5
# The midpoints on which a uniform prior of the slope's chance is integrated.
_CHANCES = np.linspace(0.025, 0.975, 20)
# So much of a task with each term, and as much without, keeps its chance off 0 and 1.
_IMAGINED_TASKS = 0.25


def _pooled(pairs: Any) -> tuple[float, float]:
    means, variances = np.array(pairs, dtype=float).T
    mean, variance = between_tasks(
        means[:, None], np.maximum(variances, _LEAST_VARIANCE)[:, None, None]
    )
    return float(mean[0]), float(variance[0, 0])


def _across_tasks(estimates: np.ndarray) -> tuple[float, tuple[float, float]] | None:
    """Return a slope's chance, mean and variance, if the tasks together show it plainly.

    An effect that is weak in each task is shrunk in each posterior, though it recurs in all.
    """
    mean, variance = _pooled(estimates)
    values, noises = estimates.T
    present = norm.logpdf(values, mean, np.sqrt(variance + noises))
    evidence = present - norm.logpdf(values, 0, np.sqrt(noises))
    if evidence.sum() < _PLAIN_EVIDENCE:
        return None
    scores = np.logaddexp(np.log(_CHANCES)[:, None] + evidence, np.log1p(-_CHANCES)[:, None])
    return float(normalise(scores.sum(axis=1)) @ _CHANCES), (mean, variance)


def population(summaries: list[TaskSummary]) -> TaskSummary:
    """Summarise the spread between the tasks, one number at a time."""
    table = pd.DataFrame([summary["chances"] for summary in summaries])
    chances = ((table.sum() + _IMAGINED_TASKS) / (table.count() + 2 * _IMAGINED_TASKS)).to_dict()
    columns = {}
    for name in dict.fromkeys(name for summary in summaries for name in summary["columns"]):
        rows = np.array([own["columns"][name] for own in summaries if name in own["columns"]])
        known = rows[np.isfinite(rows[:, 0]), :2]
        moments = _pooled(known) if len(known) else (np.nan, np.nan)
        if len(known) == 1:  # one task says nothing of the spread
            moments = (moments[0], moments[1] + moments[0] ** 2)
        estimates = [own["estimates"][name] for own in summaries if name in own["estimates"]]
        pooled = _across_tasks(np.array(estimates)) if len(estimates) > 1 else None
        if pooled:
            chance, moments = pooled
            term = next(own["terms"][name] for own in summaries if name in own["terms"])
            chances[term] = max(chances.get(term, 0.0), chance)
        columns[name] = (*moments, rows[:, 2].mean())
    level = _pooled([_moved_level(summary, chances, columns) for summary in summaries])
    noise = _pooled([summary["noise"] for summary in summaries])
    return {"chances": chances, "columns": columns, "level": level, "noise": noise}


def _moved_level(
    summary: TaskSummary, chances: dict[str, float], columns: dict[str, Any]
) -> tuple[float, float]:
    """Move a task's level to the common centre, along the common slopes."""
    shift = 0.0
    for name, (_, _, centre) in summary["columns"].items():
        slope, _, common = columns[name]
        chance = chances.get(summary["terms"][name], 1.0)
        shift += chance * np.nan_to_num(slope) * (common - centre)
    level, variance = summary["level"]
    return level + shift, variance


def summary_for(prior: ClassPrior, component: Any, without: Any = None) -> TaskSummary:
    """Return a component's summary; the population may be made `without` one task."""
    if component != POPULATION:
        return prior.summaries[component]
    # Scoring a task first draws from this population, and may then fit under it alone.
    alone = prior if without is None else prior.only(POPULATION, without)
    return alone.built(population, lambda: population(list(alone.summaries.values())))
