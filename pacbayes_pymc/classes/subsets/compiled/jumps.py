"""A reversible-jump chain over subsets and coefficients, for any energy.

A quadratic stand-in for the energy shapes the proposals: when a column enters, the others move as
they would in least squares. Acceptance uses the true energy, so a poor stand-in only slows the
chain.
"""

import math
from typing import NamedTuple

import numpy as np

from pacbayes_pymc.classes.subsets.compiled.algebra import (
    Sweep,
    factorise,
    new_sweep,
    outlook,
    restart,
    solve_lower,
    solve_upper,
    squared_norm,
    toggle,
)
from pacbayes_pymc.classes.subsets.compiled.energies import Energy, row_work, total_energy
from pacbayes_pymc.classes.subsets.compiled.gaussian import SINGULAR
from pacbayes_pymc.classes.subsets.compiled.search import Record
from pacbayes_pymc.classes.subsets.compiled.space import (
    Space,
    columns_of,
    prior_change,
    queue_term,
    step_terms,
)
from pacbayes_pymc.core.compiling import compiled, lean


class General(NamedTuple):
    """`design` is columns × rows, the first column being the intercept.

    The coefficients are normal around `centre`. The intercept has the precision ``precision[0,
    0]``,
    and the others that matrix divided by the node's squared scale. Unless the prior is `dense`, the
    matrix is diagonal. `surrogate` is [H | h], for the stand-in β'Hβ/2 − h'β.
    """

    design: np.ndarray
    energy: Energy
    centre: np.ndarray
    precision: np.ndarray
    dense: bool
    scales: np.ndarray
    log_nodes: np.ndarray
    surrogate: np.ndarray


@compiled
def _prior_parts(model: General, beta: np.ndarray, lower: np.ndarray) -> tuple[int, float, float]:
    """Return the slopes' number, their quadratic form, and the rest of the log prior at scale 1."""
    precision, centre = model.precision, model.centre
    k, form = 0, 0.0
    rest = math.log(precision[0, 0]) - precision[0, 0] * (beta[0] - centre[0]) ** 2
    if model.dense:
        columns = np.flatnonzero(beta[1:]) + 1
        rest += factorise(
            precision, columns, np.zeros(len(beta)), SINGULAR * precision[-1, -1], lower
        )
        for a in columns:
            for b in columns:
                form += beta[a] * precision[a, b] * beta[b]
        k = len(columns)
    else:
        product = 1.0
        for j in range(1, len(beta)):
            if beta[j] != 0:
                k, form = k + 1, form + precision[j, j] * (beta[j] - centre[j]) ** 2
                product *= precision[j, j]
                if not 1e-100 < product < 1e100:
                    rest, product = rest + math.log(product), 1.0
        rest += math.log(product)
    return k, form, (rest - (k + 1) * math.log(2 * math.pi)) / 2


@lean
def _log_prior(model: General, node: int, k: int, form: float, rest: float) -> float:
    scale = model.scales[node]
    return model.log_nodes[node] + rest - k * math.log(scale) - form / (2 * scale * scale)


@compiled
def log_target(
    model: General, beta: np.ndarray, node: int, linear: np.ndarray, lower: np.ndarray
) -> float:
    """Return the log prior of the node and the coefficients, less the energy."""
    k, form, rest = _prior_parts(model, beta, lower)
    if math.isnan(rest):
        return -np.inf
    linear[:] = beta[0]
    for j in range(1, len(beta)):
        if beta[j] != 0:
            value, column = beta[j], model.design[j]
            for i in range(len(linear)):
                linear[i] += value * column[i]
    found = _log_prior(model, node, k, form, rest) - total_energy(model.energy, linear)
    return -np.inf if math.isnan(found) else found


@lean
def _fill(model: General, node: int, matrix: np.ndarray) -> None:
    """Write the stand-in for the whole target at a node, in the rows that depend on the node."""
    p, shrink = len(matrix), model.scales[node] ** -2
    for j in range(p):
        factor = shrink if j else 1.0
        for i in range(0 if model.dense else j, p if model.dense else j + 1):
            matrix[j, i] = model.surrogate[j, i] + factor * model.precision[j, i]
        matrix[j, p] = model.surrogate[j, p] + factor * model.precision[j, j] * model.centre[j]


@lean
def _log_student(value: float, mean: float, precision: float) -> float:
    """The density of a t with 4 degrees of freedom."""
    return math.log(0.375 * math.sqrt(precision)) - 2.5 * math.log1p(
        precision * (value - mean) ** 2 / 4
    )


@lean
def _shear(
    sweep: Sweep, queue: np.ndarray, length: int, beta: np.ndarray, rng: np.random.Generator
) -> float:
    """Let queued columns enter or leave `beta`; return ln(backward / forward density).

    The shear keeps volumes. All but the last change are applied to the sweep.
    """
    correction = 0.0
    for place in range(length):
        j, entering = queue[place, 0], queue[place, 1] == 1
        precision, mean = outlook(sweep, j, entering)
        precision = max(precision, 1e-13 * sweep.matrix[j, j])
        value = mean + rng.standard_t(4.0) / math.sqrt(precision) if entering else beta[j]
        correction += (-1 if entering else 1) * _log_student(value, mean, precision)
        pull = -value if entering else value * precision
        for s in sweep.active[: sweep.size[0]]:
            beta[s] += pull * sweep.rows[s, j]
        beta[j] = value if entering else 0.0
        if place < length - 1:
            toggle(sweep, j, entering)
    return correction


@compiled
def _listed_step(
    space: Space, subset: np.ndarray, goal: np.ndarray, rng: np.random.Generator
) -> float:
    """Set `goal` to a neighbour in the list, or to any of it; return the change in log prior."""
    size, here = len(space.listed), 0
    while not (space.listed[here] == subset).all():
        here += 1
    reach = 2 if rng.random() < 0.7 else size
    there = (here + int(1 + rng.random() * reach) * (1 if rng.random() < 0.5 else -1)) % size
    goal[:] = space.listed[there]
    return -np.inf if there == here else space.log_listed[there] - space.log_listed[here]


@compiled
def _gaussian(
    matrix: np.ndarray, columns: np.ndarray, lower: np.ndarray
) -> tuple[float, np.ndarray]:
    """Factorise the stand-in on some columns; return ln det and its minimiser."""
    log_determinant = factorise(matrix, columns, np.zeros(len(matrix)), 0.0, lower)
    mean = np.empty(len(columns))
    for place, column in enumerate(columns):
        mean[place] = matrix[column, -1]
    solve_lower(lower, mean)
    solve_upper(lower, mean)
    return log_determinant, mean


@compiled
def _refresh(
    model: General,
    matrix: np.ndarray,
    columns: np.ndarray,
    beta: np.ndarray,
    node: int,
    current: float,
    linear: np.ndarray,
    lowers: np.ndarray,
    rng: np.random.Generator,
) -> float:
    """Move the coefficients within their subset by Crank-Nicolson steps of many lengths."""
    k, lower, trial = len(columns), lowers[1], beta.copy()
    log_determinant, mean = _gaussian(matrix, columns, lower)
    white = np.zeros(k)
    for a in range(k):
        for b in range(a + 1):
            white[b] += lower[a, b] * (beta[columns[a]] - mean[a])
    degrees = 6.0 + k
    for _ in range(0 if math.isnan(log_determinant) else 4 + k // 3):
        step, radius = min(1.0, 1.5 * math.exp(-3 * rng.random() ** 2)), squared_norm(white)
        spread = math.sqrt((degrees + radius) / (2 * rng.standard_gamma((degrees + k) / 2)))
        moved = math.sqrt(1 - step * step) * white
        for a in range(k):
            moved[a] += step * spread * rng.standard_normal()
        offset = moved.copy()
        solve_upper(lower, offset)
        for a in range(k):
            trial[columns[a]] = mean[a] + offset[a]
        proposed = log_target(model, trial, node, linear, lowers[0])
        correction = (
            (degrees + k) / 2 * math.log((degrees + squared_norm(moved)) / (degrees + radius))
        )
        if -rng.standard_exponential() < proposed - current + correction:
            beta[:] = trial
            white, current = moved, proposed
    return current


@compiled
def _next_node(
    model: General,
    beta: np.ndarray,
    node: int,
    current: float,
    linear: np.ndarray,
    lower: np.ndarray,
    rng: np.random.Generator,
) -> int:
    """Rescale the slopes together with their prior, and then draw the node given the slopes."""
    other = node + (1 if rng.random() < 0.5 else -1)
    if 0 <= other < len(model.scales):
        ratio = model.scales[other] / model.scales[node]
        trial, kept = beta * ratio, rng.random() < 0.5
        trial[0] = beta[0] if kept else trial[0]
        jacobian = (np.count_nonzero(beta) - kept) * math.log(ratio)
        if (
            -rng.standard_exponential()
            < log_target(model, trial, other, linear, lower) - current + jacobian
        ):
            beta[:] = trial
    k, form, rest = _prior_parts(model, beta, lower)
    best = -np.inf
    for candidate in range(len(model.scales)):
        value = _log_prior(model, candidate, k, form, rest) - math.log(rng.standard_exponential())
        if value > best:
            node, best = candidate, value
    return node


@compiled
def walk(model: General, space: Space, record: Record, thin: int, rng: np.random.Generator) -> None:
    """Fill the record's states, `thin` sweeps apart."""
    subset, node, beta = record.subsets[0].copy(), record.nodes[0], record.betas[0].copy()
    p, n = model.design.shape
    sweep, lowers, linear = new_sweep(model.surrogate.copy()), np.ones((2, p, p)), np.empty(n)
    queue, goal, trial = np.empty((2 * p, 2), np.int64), subset.copy(), beta.copy()
    listed, terms, built = len(space.listed) > 0, subset.sum(), -1
    for count in range(1, (len(record.subsets) - 1) * thin + 1):
        if node != built or count % 16 == 0:
            _fill(model, node, sweep.matrix)
            restart(sweep, columns_of(space, subset))
            built = node
        current = log_target(model, beta, node, linear, lowers[0])
        evaluations = 0
        for step in range(4 if listed else len(subset) + len(space.pairs) * (count % 2)):
            if listed:
                gain = _listed_step(space, subset, goal, rng)
            else:
                first, second = step_terms(space, subset, step)
                if first < 0:
                    continue
                gain = prior_change(space, subset, terms, sweep.size[0], first, second)
                goal[:] = subset
                goal[first] = not goal[first]
                if second >= 0:
                    goal[second] = True
            length, proposed = 0, current
            if gain > -np.inf:
                for j in range(len(subset) - 1, -1, -1):
                    if subset[j] and not goal[j]:
                        length = queue_term(space, j, False, queue, length)
                for j in range(len(subset)):
                    if goal[j] and not subset[j]:
                        length = queue_term(space, j, True, queue, length)
                trial[:] = beta
                gain += _shear(sweep, queue, length, trial, rng)
                proposed = log_target(model, trial, node, linear, lowers[0])
                gain += proposed - current
                evaluations += 1
            odds = math.exp(min(gain, 50.0)) if gain > -np.inf else 0.0
            if not listed and step < len(subset):
                record.inclusion[step] += (1.0 if subset[step] else odds) / (1 + odds)
            if rng.random() < min(1.0, odds):
                toggle(sweep, queue[length - 1, 0], queue[length - 1, 1] == 1)
                subset[:] = goal
                beta[:] = trial
                terms, current = subset.sum(), proposed
            elif proposed == -np.inf and length > 1:  # a singular pivot cannot be undone
                restart(sweep, columns_of(space, subset))
            else:
                for place in range(length - 2, -1, -1):
                    toggle(sweep, queue[place, 0], queue[place, 1] == 0)
        columns = columns_of(space, subset)
        current = _refresh(model, sweep.matrix, columns, beta, node, current, linear, lowers, rng)
        if len(model.scales) > 1:
            node = _next_node(model, beta, node, current, linear, lowers[0], rng)
        k = len(columns)
        row = k / 4 + row_work(model.energy)
        record.work[0] += (evaluations + 6 + k / 3) * (
            n * row + 2 * p + 200 + k * p / 10
        ) + k * k * p / 10
        record.mean[:] += beta
        if listed:
            record.inclusion[:] += subset
        if count % thin == 0:
            record.subsets[count // thin] = subset
            record.nodes[count // thin] = node
            record.betas[count // thin] = beta


@compiled
def propose_all(
    model: General, space: Space, subsets: np.ndarray, nodes: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw coefficients for each subset from the stand-in's t-distribution.

    Return them, their `log_target`, and the log density with which they were drawn.
    """
    p, n = model.design.shape
    betas, targets, densities = (
        np.zeros((len(subsets), p)),
        np.full(len(subsets), -np.inf),
        np.zeros(len(subsets)),
    )
    matrix, lowers, linear = model.surrogate.copy(), np.ones((2, p, p)), np.empty(n)
    for j in range(len(subsets)):
        columns = columns_of(space, subsets[j])
        _fill(model, nodes[j], matrix)
        log_determinant, mean = _gaussian(matrix, columns, lowers[1])
        if math.isnan(log_determinant):
            continue
        k, degrees = len(columns), 6.0 + len(columns)
        white, spread = np.empty(k), math.sqrt(degrees / (2 * rng.standard_gamma(degrees / 2)))
        for a in range(k):
            white[a] = spread * rng.standard_normal()
        densities[j] = math.lgamma((degrees + k) / 2) - math.lgamma(degrees / 2)
        densities[j] += (log_determinant - k * math.log(degrees * math.pi)) / 2
        densities[j] -= (degrees + k) / 2 * math.log1p(squared_norm(white) / degrees)
        solve_upper(lowers[1], white)
        for a in range(k):
            betas[j, columns[a]] = mean[a] + white[a]
        targets[j] = log_target(model, betas[j], nodes[j], linear, lowers[0])
    return betas, targets, densities


@compiled
def log_targets(model: General, betas: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Return `log_target` of many states."""
    p, n = model.design.shape
    found, lower, linear = np.empty(len(betas)), np.ones((p, p)), np.empty(n)
    for j in range(len(betas)):
        found[j] = log_target(model, betas[j], nodes[j], linear, lower)
    return found
