"""A reversible-jump chain over subsets and coefficients, for any energy.

A quadratic stand-in for the energy shapes the proposals: when a column enters, the others move as
they would in least squares. Acceptance uses the true energy, so a poor stand-in only slows the
chain.
"""

import math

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
from pacbayes_pymc.classes.subsets.compiled.energies import row_work
from pacbayes_pymc.classes.subsets.compiled.search import CERTAIN, Record
from pacbayes_pymc.classes.subsets.compiled.space import (
    Space,
    columns_of,
    prior_change,
    queue_term,
    step_terms,
)
from pacbayes_pymc.classes.subsets.compiled.target import Target, log_prior, log_target, prior_parts
from pacbayes_pymc.core.compiling import compiled, lean

# A column with less of its precision left is collinear, and would be proposed without bounds.
_LEAST_PRECISION = 1e-13
# A subset's coefficients are proposed from a t with so many more degrees of freedom than columns,
# whose tails cover a posterior that the stand-in underrates.
_EXTRA_DEGREES = 6.0
# A sweep moves the coefficients so many times, and once more for every few columns.
_REFRESHES = 4
_COLUMNS_PER_REFRESH = 3
# A move's length falls from beyond an independent draw (1) by up to so many nats.
_LONGEST_MOVE = 1.5
_MOVE_RANGE = 3
# A sweep over a list takes so many steps. This share go to near neighbours, which fit alike.
_LISTED_STEPS = 4
_NEAR_SHARE = 0.7
_NEAR = 2
# The sweep is rebuilt this often, before rounding errors add up.
_REBUILD_EVERY = 16


@lean
def _fill(model: Target, node: int, matrix: np.ndarray) -> None:
    """Write the stand-in for the whole target at a node, in the rows that depend on the node."""
    p = len(matrix)
    shrink = model.scales[node] ** -2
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
        j = queue[place, 0]
        entering = queue[place, 1] == 1
        precision, mean = outlook(sweep, j, entering)
        precision = max(precision, _LEAST_PRECISION * sweep.matrix[j, j])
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
    size = len(space.listed)
    here = 0
    while not (space.listed[here] == subset).all():
        here += 1
    reach = _NEAR if rng.random() < _NEAR_SHARE else size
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
    model: Target,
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
    k = len(columns)
    lower = lowers[1]
    trial = beta.copy()
    log_determinant, mean = _gaussian(matrix, columns, lower)
    white = np.zeros(k)
    for a in range(k):
        for b in range(a + 1):
            white[b] += lower[a, b] * (beta[columns[a]] - mean[a])
    degrees = _EXTRA_DEGREES + k
    for _ in range(0 if math.isnan(log_determinant) else _REFRESHES + k // _COLUMNS_PER_REFRESH):
        step = min(1.0, _LONGEST_MOVE * math.exp(-_MOVE_RANGE * rng.random() ** 2))
        radius = squared_norm(white)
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
            white = moved
            current = proposed
    return current


@compiled
def _next_node(
    model: Target,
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
        trial = beta * ratio
        kept = rng.random() < 0.5
        trial[0] = beta[0] if kept else trial[0]
        jacobian = (np.count_nonzero(beta) - kept) * math.log(ratio)
        proposed = log_target(model, trial, other, linear, lower)
        if -rng.standard_exponential() < proposed - current + jacobian:
            beta[:] = trial
    k, form, rest = prior_parts(model, beta, lower)
    best = -np.inf
    for candidate in range(len(model.scales)):
        value = log_prior(model, candidate, k, form, rest) - math.log(rng.standard_exponential())
        if value > best:
            node = candidate
            best = value
    return node


@lean
def _queue_changes(space: Space, subset: np.ndarray, goal: np.ndarray, queue: np.ndarray) -> int:
    """Queue the columns that leave on the way to `goal`, then those that enter; count them."""
    length = 0
    for j in range(len(subset) - 1, -1, -1):
        if subset[j] and not goal[j]:
            length = queue_term(space, j, False, queue, length)
    for j in range(len(subset)):
        if goal[j] and not subset[j]:
            length = queue_term(space, j, True, queue, length)
    return length


@lean
def _sweep_work(model: Target, k: int, evaluations: int) -> float:
    """Estimate the nanoseconds of a sweep with k columns, by a fit to timings."""
    p, n = model.design.shape
    evaluation = n * (k / 4 + row_work(model.energy)) + 2 * p + 200 + k * p / 10
    return (evaluations + 6 + k / 3) * evaluation + k * k * p / 10


@compiled
def walk(model: Target, space: Space, record: Record, thin: int, rng: np.random.Generator) -> None:
    """Fill the record's states, `thin` sweeps apart."""
    subset = record.subsets[0].copy()
    node = record.nodes[0]
    beta = record.betas[0].copy()
    p, n = model.design.shape
    sweep = new_sweep(model.surrogate.copy())
    lowers = np.ones((2, p, p))
    linear = np.empty(n)
    queue = np.empty((2 * p, 2), np.int64)
    goal = subset.copy()
    trial = beta.copy()
    listed = len(space.listed) > 0
    terms = subset.sum()
    built = -1
    for count in range(1, (len(record.subsets) - 1) * thin + 1):
        if node != built or count % _REBUILD_EVERY == 0:
            _fill(model, node, sweep.matrix)
            restart(sweep, columns_of(space, subset))
            built = node
        current = log_target(model, beta, node, linear, lowers[0])
        evaluations = 0
        for step in range(
            _LISTED_STEPS if listed else len(subset) + len(space.pairs) * (count % 2)
        ):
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
            length = 0
            proposed = current
            if gain > -np.inf:
                length = _queue_changes(space, subset, goal, queue)
                trial[:] = beta
                gain += _shear(sweep, queue, length, trial, rng)
                proposed = log_target(model, trial, node, linear, lowers[0])
                gain += proposed - current
                evaluations += 1
            odds = math.exp(min(gain, CERTAIN)) if gain > -np.inf else 0.0
            if not listed and step < len(subset):
                record.inclusion[step] += (1.0 if subset[step] else odds) / (1 + odds)
            if rng.random() < min(1.0, odds):
                toggle(sweep, queue[length - 1, 0], queue[length - 1, 1] == 1)
                subset[:] = goal
                beta[:] = trial
                terms = subset.sum()
                current = proposed
            elif proposed == -np.inf and length > 1:  # a singular pivot cannot be undone
                restart(sweep, columns_of(space, subset))
            else:
                for place in range(length - 2, -1, -1):
                    toggle(sweep, queue[place, 0], queue[place, 1] == 0)
        columns = columns_of(space, subset)
        current = _refresh(model, sweep.matrix, columns, beta, node, current, linear, lowers, rng)
        if len(model.scales) > 1:
            node = _next_node(model, beta, node, current, linear, lowers[0], rng)
        record.work[0] += _sweep_work(model, len(columns), evaluations)
        record.mean[:] += beta
        if listed:
            record.inclusion[:] += subset
        if count % thin == 0:
            record.subsets[count // thin] = subset
            record.nodes[count // thin] = node
            record.betas[count // thin] = beta


@compiled
def propose_all(
    model: Target, space: Space, subsets: np.ndarray, nodes: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw coefficients for each subset from the stand-in's t-distribution.

    Return them, their `log_target`, and the log density with which they were drawn.
    """
    p, n = model.design.shape
    betas = np.zeros((len(subsets), p))
    targets = np.full(len(subsets), -np.inf)
    densities = np.zeros(len(subsets))
    matrix = model.surrogate.copy()
    lowers = np.ones((2, p, p))
    linear = np.empty(n)
    for j in range(len(subsets)):
        columns = columns_of(space, subsets[j])
        _fill(model, nodes[j], matrix)
        log_determinant, mean = _gaussian(matrix, columns, lowers[1])
        if math.isnan(log_determinant):
            continue
        k = len(columns)
        degrees = _EXTRA_DEGREES + len(columns)
        white = np.empty(k)
        spread = math.sqrt(degrees / (2 * rng.standard_gamma(degrees / 2)))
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
