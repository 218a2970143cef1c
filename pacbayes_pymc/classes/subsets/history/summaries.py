"""What one task says about terms and coefficients, and what that means for another task."""

import math
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy.stats import norm

from pacbayes_pymc.classes.normals import between_tasks
from pacbayes_pymc.classes.subsets.formula.matrix import DesignMatrix
from pacbayes_pymc.classes.subsets.solvers.conjugate import student
from pacbayes_pymc.core.class_prior import POPULATION, ClassPrior, TaskSummary
from pacbayes_pymc.core.weights import normalise
from pacbayes_pymc.errors import PacBayesError

_SUREST = 0.98
_ENOUGH_DRAWS = 15
# Each prior's population, by the task that it is made without.
_POPULATIONS: WeakKeyDictionary[ClassPrior, dict[Any, TaskSummary]] = WeakKeyDictionary()


def kind_of(family: str) -> str:
    """Name the kind of class that can share lessons."""
    return f"{family} formula"


def summary_of(design: DesignMatrix, theta: np.ndarray, inclusion: np.ndarray) -> TaskSummary:
    """Summarise draws in raw units. A column that was constant taught nothing, and is left out.

    The `level` is the linear predictor at the columns' means, where it is nearly uncorrelated with
    the slopes. A slope is described given that its term is in.
    """
    if design.columns.learns or design.response_learns:
        raise PacBayesError(
            "A transform such as scale() or bs() learns from each task's rows, so its coefficients "
            "would not carry over. State its centres, knots and bounds as fixed numbers."
        )
    columns = {}
    for j in np.flatnonzero(design.varies):
        drawn = theta[theta[:, 1 + j] != 0, 1 + j] / design.spreads[j]
        moments = (drawn.mean(), drawn.var()) if len(drawn) >= _ENOUGH_DRAWS else (np.nan, np.nan)
        columns[design.names[design.order[j]]] = (*moments, design.means[j])
    taught = np.intersect1d(design.free, design.owners[design.varies])
    noise = np.log(theta[:, -1]) if theta[:, -1].all() else np.zeros(1)
    low, middle, high = np.quantile(theta[:, 0], [0.16, 0.5, 0.84])  # tiny tasks have wild tails
    return {
        "kind": kind_of(design.family.name),
        "levels": dict(design.levels),
        "chances": {design.terms[j]: float(inclusion[j]) for j in taught},
        "columns": columns,
        "terms": {
            design.names[j]: design.terms[t]
            for j, t in zip(design.order, design.owners, strict=True)
        },
        "estimates": _estimates(design) if design.family.closed_form and columns else {},
        "level": (float(middle), float((high - low) ** 2 / 4)),
        "noise": (float(noise.mean()), float(noise.var())),
    }


def levels_of(prior: ClassPrior) -> dict[Any, list[Any]]:
    """Return every level that the history knows, by factor."""
    levels: dict[Any, list[Any]] = {}
    for summary in prior.summaries.values():
        for name, own in summary["levels"].items():
            levels[name] = list(dict.fromkeys([*levels.get(name, []), *own]))
    return levels


def _pooled(pairs: Any) -> tuple[float, float]:
    means, variances = np.array(pairs, dtype=float).T
    mean, variance = between_tasks(means[:, None], np.maximum(variances, 1e-200)[:, None, None])
    return float(mean[0]), float(variance[0, 0])


def _estimates(design: DesignMatrix) -> dict[str, tuple[float, float]]:
    """Return least-squares slopes with their variances, if there are rows enough."""
    x, y = design.rows.inputs["x"][:, design.varies], design.rows.y - design.rows.y.mean()
    n, p = x.shape
    if n < 2 * p + 5 or np.linalg.matrix_rank(gram := x.T @ x) < p:
        return {}
    inverse, spreads = np.linalg.inv(gram), design.spreads[design.varies]
    slopes = inverse @ (x.T @ y)
    variances = np.diag(inverse) * np.square(y - x @ slopes).sum() / (n - p - 1)
    names = [design.names[j] for j in design.order[design.varies]]
    return dict(zip(names, zip(slopes / spreads, variances / spreads**2, strict=True), strict=True))


def _across_tasks(estimates: np.ndarray) -> tuple[float, tuple[float, float]] | None:
    """Return a slope's chance, mean and variance, if the tasks together show it plainly.

    An effect that is weak in each task is shrunk in each posterior, though it recurs in all.
    """
    mean, variance = _pooled(estimates)
    values, noises = estimates.T
    evidence = norm.logpdf(values, mean, np.sqrt(variance + noises)) - norm.logpdf(
        values, 0, np.sqrt(noises)
    )
    if evidence.sum() < 5:
        return None
    grid = np.linspace(0.025, 0.975, 20)
    scores = np.logaddexp(np.log(grid)[:, None] + evidence, np.log1p(-grid)[:, None]).sum(axis=1)
    return float(normalise(scores) @ grid), (mean, variance)


def population(summaries: list[TaskSummary]) -> TaskSummary:
    """Return the lesson of the spread between the tasks, one number at a time."""
    table = pd.DataFrame([summary["chances"] for summary in summaries])
    chances, columns = ((table.sum() + 0.25) / (table.count() + 0.5)).to_dict(), {}
    for name in dict.fromkeys(name for summary in summaries for name in summary["columns"]):
        rows = np.array([own["columns"][name] for own in summaries if name in own["columns"]])
        known = rows[np.isfinite(rows[:, 0]), :2]
        moments = _pooled(known) if len(known) else (np.nan, np.nan)
        if len(known) == 1:  # one task says nothing of the spread
            moments = (moments[0], moments[1] + moments[0] ** 2)
        estimates = [own["estimates"][name] for own in summaries if name in own["estimates"]]
        if len(estimates) > 1 and (pooled := _across_tasks(np.array(estimates))):
            moments, term = (
                pooled[1],
                next(own["terms"][name] for own in summaries if name in own["terms"]),
            )
            chances[term] = max(chances.get(term, 0.0), pooled[0])
        columns[name] = (*moments, rows[:, 2].mean())
    levels = []
    for summary in summaries:  # each level is moved to the common centre, along the common slopes
        shift = sum(
            chances.get(summary["terms"][name], 1.0)
            * np.nan_to_num(columns[name][0])
            * (columns[name][2] - centre)
            for name, (_, _, centre) in summary["columns"].items()
        )
        levels.append((summary["level"][0] + shift, summary["level"][1]))
    noise = _pooled([summary["noise"] for summary in summaries])
    return {"chances": chances, "columns": columns, "level": _pooled(levels), "noise": noise}


def summary_for(prior: ClassPrior, component: Any, without: Any = None) -> TaskSummary:
    """Return a component's lesson; the population may be made `without` one task."""
    if component != POPULATION:
        return prior.summaries[component]
    made = _POPULATIONS.setdefault(prior, {})
    if without not in made:
        tasks = prior.tasks_of(POPULATION, without)
        made[without] = population([prior.summaries[task] for task in tasks])
    return made[without]


def chances_of(
    summary: TaskSummary, design: DesignMatrix, default: np.ndarray | None
) -> np.ndarray:
    """Return each term's prior probability. A new term gets the typical one of the others."""
    known = pd.Series(summary["chances"], dtype=float).reindex(design.terms).to_numpy()
    typical = np.mean([0.5, *summary["chances"].values()])
    chances = np.where(np.isnan(known), typical if default is None else default, known)
    return np.clip(chances, 1 - _SUREST, _SUREST)


@dataclass(frozen=True, eq=False)
class LearnedCoefficients:
    """A lesson in one design's standardised columns: independent priors that share σ.

    `means` and `variances` are those of the level, which is the linear predictor at `centres`, and
    then of the slopes. They hold at σ = `noise`, which is known to `degrees` of freedom.
    """

    means: np.ndarray
    variances: np.ndarray
    centres: np.ndarray
    noise: float
    degrees: float

    @classmethod
    def of(
        cls, summary: TaskSummary, design: DesignMatrix, rows: np.ndarray | slice
    ) -> "LearnedCoefficients":
        """Match columns by name. Only for those that the lesson lacks, `rows` set the scale."""
        x, absent = design.rows.inputs["x"][rows], (np.nan,) * 3
        known = np.array(
            [summary["columns"].get(design.names[j], absent) for j in design.order]
        ).reshape(-1, 3)
        noise = math.exp(summary["noise"][0])
        spreads = np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1 / design.spreads)
        means = np.nan_to_num(known[:, 0]) * design.spreads
        variances = np.where(
            np.isnan(known[:, 1]), (0.5 * noise / spreads) ** 2, known[:, 1] * design.spreads**2
        )
        centres = np.where(
            np.isnan(known[:, 2]), x.mean(axis=0), (known[:, 2] - design.means) / design.spreads
        )
        degrees = float(np.clip(0.5 / max(summary["noise"][1], 1e-9), 3, 1e4))
        level, doubt = summary["level"]
        return cls(
            np.append(level, means),
            np.maximum(np.append(doubt, variances), 1e-20 * noise**2),
            centres,
            noise,
            degrees,
        )

    def log_density(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the density of the intercept and of the slopes that are not zero."""
        active = coefficients != 0
        active[:, 0] = True
        gaps = coefficients - self.means
        gaps[:, 0] += coefficients[:, 1:] @ self.centres
        scales = self.degrees * self.variances
        length = (active * gaps**2) @ (1 / scales)
        return student(
            np.asarray(self.degrees), active.sum(axis=1), length, active @ np.log(scales)
        )

    def draw(self, active: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the intercept, the slopes and σ, for draws × columns of flags."""
        factor = np.sqrt(self.degrees / rng.chisquare(self.degrees, (len(active), 1)))
        values = self.means + factor * np.sqrt(self.variances) * rng.standard_normal(
            (len(active), len(self.means))
        )
        values[:, 1:] *= active
        values[:, 0] -= values[:, 1:] @ self.centres
        return np.column_stack([values, factor * self.noise])
