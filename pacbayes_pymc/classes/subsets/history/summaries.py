"""What past tasks say about terms and coefficients: each alone, and their population."""

from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import norm

from pacbayes_pymc.classes.subsets.families import FAMILIES
from pacbayes_pymc.classes.subsets.families.family import or_one
from pacbayes_pymc.classes.subsets.formula.matrix import DesignMatrix
from pacbayes_pymc.classes.subsets.options import SubsetsOptions, likelihood_name
from pacbayes_pymc.classes.subsets.priors.model_prior import ModelPrior, inclusion_chances
from pacbayes_pymc.classes.subsets.priors.reference import OwnPriors
from pacbayes_pymc.classes.subsets.priors.slabs import Independent
from pacbayes_pymc.classes.subsets.solvers.solver import Targets
from pacbayes_pymc.classes.subsets.solvers.statistics import Statistics
from pacbayes_pymc.core.class_prior import POPULATION, ClassPrior, TaskSummary
from pacbayes_pymc.core.weights import normalise
from pacbayes_pymc.engines.densities.pooling import between_tasks
from pacbayes_pymc.errors import PacBayesError

# Fewer draws with a term say nothing reliable of its slope.
_ENOUGH_DRAWS = 15
# A normal's mean, and one sd either side. Tiny tasks' tails are too wild for moments.
_ONE_SD_QUANTILES = (0.16, 0.5, 0.84)
# With two rows a column and so many more, an estimate's standard errors can be trusted.
_SPARE_ROWS = 5
# Keeps a variance of 0 invertible.
_LEAST_VARIANCE = 1e-200
# In nats: odds of about 150 that a slope recurs.
_PLAIN_EVIDENCE = 5
# The midpoints on which a uniform prior of the slope's chance is integrated.
_CHANCES = np.linspace(0.025, 0.975, 20)
# So much of a task with each term, and as much without, keeps its chance off 0 and 1.
_IMAGINED_TASKS = 0.25
# However sure history is of a term, a few nats from the new rows overrule it.
_SUREST = 0.98


def kind_of(options: SubsetsOptions) -> str:
    """Name the kind of class that can share summaries."""
    return f"{likelihood_name(options)} formula"


def summary_of(priors: OwnPriors, theta: np.ndarray, inclusion: np.ndarray) -> TaskSummary:
    """Summarise draws in raw units. A column that was constant taught nothing, and is left out.

    The `level` is the linear predictor at the columns' means, where it is nearly uncorrelated with
    the slopes. A slope is described given that its term is in.
    """
    design = priors.design
    if design.columns.learns or design.response_learns:
        raise PacBayesError(
            "A transform such as scale() or bs() learns from each task's rows, so its coefficients "
            "would not carry over. State its centres, knots and bounds as fixed numbers."
        )
    names = design.used
    columns = {}
    for j in np.flatnonzero(design.varies):
        drawn = theta[theta[:, 1 + j] != 0, 1 + j] / design.spreads[j]
        moments = (drawn.mean(), drawn.var()) if len(drawn) >= _ENOUGH_DRAWS else (np.nan, np.nan)
        columns[names[j]] = (*moments, design.means[j])
    taught = np.intersect1d(design.free, design.owners[design.varies])
    noise = np.log(theta[:, -1]) if theta[:, -1].all() else np.zeros(1)
    low, middle, high = np.quantile(theta[:, 0], _ONE_SD_QUANTILES)
    return {
        "kind": kind_of(priors.options),
        "levels": dict(design.levels),
        "chances": {design.terms[j]: float(inclusion[j]) for j in taught},
        "columns": columns,
        "terms": {name: design.terms[t] for name, t in zip(names, design.owners, strict=True)},
        "estimates": _estimates(design, priors.model_prior) if columns else {},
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


def _estimates(design: DesignMatrix, prior: ModelPrior) -> dict[str, tuple[float, float]]:
    """Return maximum-likelihood slopes with their variances, if there are rows enough."""
    x = design.rows.inputs["x"][:, design.varies]
    n, p = x.shape
    if n < 2 * p + _SPARE_ROWS or np.linalg.matrix_rank(x.T @ x) < p:
        return {}
    if design.family.closed_form:
        slopes, variances = _least_squares(x, design)
    else:
        estimates = Targets(Independent(), Statistics(design), prior).estimates()
        slopes, variances = (own[1:][design.varies] for own in estimates)
    spreads = design.spreads[design.varies]
    names = compress(design.used, design.varies)
    return dict(zip(names, zip(slopes / spreads, variances / spreads**2, strict=True), strict=True))


def _least_squares(x: np.ndarray, design: DesignMatrix) -> tuple[np.ndarray, np.ndarray]:
    cases = design.cases
    roots = np.sqrt(np.ones(len(x)) * or_one(cases.weights))
    x = x * roots[:, None]
    y = (design.family.net(cases) - design.family.level(cases)) * roots
    inverse = np.linalg.inv(x.T @ x)
    slopes = inverse @ (x.T @ y)
    return slopes, np.diag(inverse) * np.square(y - x @ slopes).sum() / (len(x) - len(slopes) - 1)


def summary_for(prior: ClassPrior, component: Any, without: Any = None) -> TaskSummary:
    """Return a component's summary; the population may be made `without` one task."""
    if component != POPULATION:
        return prior.summaries[component]
    # Scoring a task first draws from this population, and may then fit under it alone.
    alone = prior if without is None else prior.only(POPULATION, without)
    return alone.built(_population, lambda: _population(list(alone.summaries.values())))


def _population(summaries: list[TaskSummary]) -> TaskSummary:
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


def chances_of(summary: TaskSummary, options: SubsetsOptions, design: DesignMatrix) -> np.ndarray:
    """Return each term's prior probability. A new term gets the typical one of the others."""
    default = inclusion_chances(options, design)
    known = np.array([summary["chances"].get(term, np.nan) for term in design.terms])
    typical = np.mean([0.5, *summary["chances"].values()])
    chances = np.where(np.isnan(known), typical if default is None else default, known)
    return np.clip(chances, 1 - _SUREST, _SUREST)


def values_under(
    options: SubsetsOptions, prior: ClassPrior, size: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """A slope is 0 in the draws of a task that says nothing of it. Without sizes, give terms."""
    prior.check_kind(kind_of(options))
    counts = prior.learned_counts(size, rng)
    if not counts:
        return {}
    terms = {name: term for own in prior.summaries.values() for name, term in own["terms"].items()}
    noise_name = FAMILIES[options.family].noise_name
    parts = [
        _drawn(summary_for(prior, name), terms, noise_name, n, rng) for name, n in counts.items()
    ]
    table = pd.concat(parts).astype(float).fillna(0.0)
    names = [name for name in table if name.startswith("included[") != prior.has_sizes]
    return {name: table[name].to_numpy() for name in names}


def _drawn(
    summary: TaskSummary,
    terms: dict[str, str],
    noise_name: str | None,
    size: int,
    rng: np.random.Generator,
) -> pd.DataFrame:
    def normal(mean: float, variance: float) -> np.ndarray:
        return np.nan_to_num(mean + np.sqrt(variance) * rng.standard_normal(size))

    chances = summary["chances"].items()
    present = {term: rng.random(size) < np.clip(own, 1 - _SUREST, _SUREST) for term, own in chances}
    found: dict[str, Any] = {"Intercept": normal(*summary["level"])}
    for name, (mean, variance, centre) in summary["columns"].items():
        slopes = normal(mean, variance) * present.get(terms[name], True)
        found["Intercept"] -= slopes * centre
        found[f"beta[{name}]"] = slopes
    if noise_name:
        found[noise_name] = np.exp(normal(*summary["noise"]))
    return pd.DataFrame(found | {f"included[{term}]": own for term, own in present.items()})
