"""What one task says about terms and coefficients."""

from typing import Any

import numpy as np

from pacbayes_pymc.classes.subsets.families.cases import or_one
from pacbayes_pymc.classes.subsets.formula.matrix import DesignMatrix
from pacbayes_pymc.classes.subsets.solvers.solver import Solver
from pacbayes_pymc.core.class_prior import ClassPrior, TaskSummary
from pacbayes_pymc.errors import PacBayesError

# Fewer draws with a term say nothing reliable of its slope.
_ENOUGH_DRAWS = 15
# A normal's mean, and one sd either side. Tiny tasks' tails are too wild for moments.
_ONE_SD_QUANTILES = (0.16, 0.5, 0.84)
# With two rows a column and so many more, an estimate's standard errors can be trusted.
_SPARE_ROWS = 5


def kind_of(family: str) -> str:
    """Name the kind of class that can share summaries."""
    return f"{family} formula"


def summary_of(
    solver: Solver, design: DesignMatrix, theta: np.ndarray, inclusion: np.ndarray
) -> TaskSummary:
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
    low, middle, high = np.quantile(theta[:, 0], _ONE_SD_QUANTILES)
    return {
        "kind": kind_of(design.family.name),
        "levels": dict(design.levels),
        "chances": {design.terms[j]: float(inclusion[j]) for j in taught},
        "columns": columns,
        "terms": {
            design.names[j]: design.terms[t]
            for j, t in zip(design.order, design.owners, strict=True)
        },
        "estimates": _estimates(solver, design) if columns else {},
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


def _estimates(solver: Solver, design: DesignMatrix) -> dict[str, tuple[float, float]]:
    """Return maximum-likelihood slopes with their variances, if there are rows enough."""
    x = design.rows.inputs["x"][:, design.varies]
    n, p = x.shape
    if n < 2 * p + _SPARE_ROWS or np.linalg.matrix_rank(x.T @ x) < p:
        return {}
    if design.family.closed_form:
        slopes, variances = _least_squares(x, design)
    else:
        slopes, variances = (own[1:][design.varies] for own in solver.estimates())
    spreads = design.spreads[design.varies]
    names = [design.names[j] for j in design.order[design.varies]]
    return dict(zip(names, zip(slopes / spreads, variances / spreads**2, strict=True), strict=True))


def _least_squares(x: np.ndarray, design: DesignMatrix) -> tuple[np.ndarray, np.ndarray]:
    cases = design.cases
    roots = np.sqrt(np.ones(len(x)) * or_one(cases.weights))
    x = x * roots[:, None]
    y = (cases.net - design.family.level(cases)) * roots
    inverse = np.linalg.inv(x.T @ x)
    slopes = inverse @ (x.T @ y)
    return slopes, np.diag(inverse) * np.square(y - x @ slopes).sum() / (len(x) - len(slopes) - 1)
