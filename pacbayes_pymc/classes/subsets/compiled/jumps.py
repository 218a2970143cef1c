"""A reversible-jump chain over subsets and coefficients, for any energy.

A quadratic surrogate for the energy shapes the proposals: when a column enters, the others move as
they would in least squares. Acceptance uses the true energy, so a poor surrogate only slows the
chain.
"""

import math

import numpy as np

from pacbayes_pymc.classes.subsets.compiled import annealing
from pacbayes_pymc.classes.subsets.compiled.algebra import (
    Sweep,
    copy_into,
    differ,
    new_sweep,
    outlook,
    restart,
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
from pacbayes_pymc.classes.subsets.compiled.target import (
    Target,
    fill,
    log_prior,
    log_target,
    prior_parts,
    prior_volume,
)
from pacbayes_pymc.core.compiling import compiled, inner, lean

# A column with less of its precision left is collinear, and would be proposed without bounds.
_LEAST_PRECISION = 1e-13
# A sweep moves the coefficients so many times, and once more for every few columns, up to a limit.
_REFRESHES = 4
_COLUMNS_PER_REFRESH = 3
_MOST_REFRESHES = 30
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


@lean
def _listed_step(
    space: Space, subset: np.ndarray, goal: np.ndarray, rng: np.random.Generator
) -> float:
    """Set `goal` to a neighbour in the list, or to any of it; return the change in log prior."""
    size = len(space.listed)
    here = 0
    while differ(space.listed[here], subset):
        here += 1
    reach = _NEAR if rng.random() < _NEAR_SHARE else size
    there = (here + int(1 + rng.random() * reach) * (1 if rng.random() < 0.5 else -1)) % size
    copy_into(goal, space.listed[there])
    return -np.inf if there == here else space.log_listed[there] - space.log_listed[here]


@inner
def _refresh(
    model: Target,
    matrix: np.ndarray,
    columns: np.ndarray,
    beta: np.ndarray,
    node: int,
    current: float,
    linear: np.ndarray,
    volume: float,
    lower: np.ndarray,
    rng: np.random.Generator,
) -> float:
    """Move the coefficients within their subset by Crank-Nicolson steps of many lengths."""
    proposal = annealing.proposal_of(model, matrix, columns, lower)
    if math.isnan(proposal.log_peak):
        return current
    trial = beta.copy()
    white = annealing.whitened(model, proposal, beta)
    density = annealing.log_density(proposal, white)
    for _ in range(min(_REFRESHES + len(columns) // _COLUMNS_PER_REFRESH, _MOST_REFRESHES)):
        step = min(1.0, _LONGEST_MOVE * math.exp(-_MOVE_RANGE * rng.random() ** 2))
        moved = annealing.shaken(proposal, white, step, rng)
        moved_density = annealing.place(model, proposal, moved, trial)
        proposed = log_target(model, trial, node, linear, volume)
        if -rng.standard_exponential() < proposed - current + density - moved_density:
            copy_into(beta, trial)
            white = moved
            density = moved_density
            current = proposed
    return current


@inner
def _next_node(
    model: Target,
    beta: np.ndarray,
    node: int,
    current: float,
    linear: np.ndarray,
    volume: float,
    rng: np.random.Generator,
) -> int:
    """Rescale the slopes together with their prior, and then draw the node given the slopes."""
    prior = model.prior
    other = node + (1 if rng.random() < 0.5 else -1)
    if 0 <= other < len(prior.scales):
        ratio = prior.scales[other] / prior.scales[node]
        trial = beta * ratio
        kept = rng.random() < 0.5
        trial[0] = beta[0] if kept else trial[0]
        trial[-1] = beta[-1]
        jacobian = (np.count_nonzero(beta[:-1]) - kept) * math.log(ratio)
        proposed = log_target(model, trial, other, linear, volume)
        if -rng.standard_exponential() < proposed - current + jacobian:
            copy_into(beta, trial)
    k, form, rest = prior_parts(prior, beta, volume)
    best = -np.inf
    for candidate in range(len(prior.scales)):
        value = log_prior(prior, candidate, k, form, rest) - math.log(rng.standard_exponential())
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
            length = queue_term(space, j, goal[j], queue, length)
    for j in range(len(subset)):
        if goal[j] and not subset[j]:
            length = queue_term(space, j, goal[j], queue, length)
    return length


@lean
def _sweep_work(model: Target, k: int, evaluations: int) -> float:
    """Estimate the nanoseconds of a sweep with k columns, by a fit to timings."""
    p, n = model.design.columns.shape
    evaluation = n * (k / 4 + row_work(model.energy)) + 2 * p + 200 + k * p / 10
    return (evaluations + 6 + k / 3) * evaluation + k * k * p / 10


@compiled
def walk(model: Target, space: Space, record: Record, thin: int, rng: np.random.Generator) -> None:
    """Fill the record's states, `thin` sweeps apart."""
    prior = model.prior
    subset = record.subsets[0].copy()
    node = record.nodes[0]
    beta = record.betas[0].copy()
    p, n = model.design.columns.shape
    sweep = new_sweep(model.surrogate.copy())
    lower = np.ones((p, p))
    linear = np.empty(n)
    queue = np.empty((2 * p, 2), np.int64)
    goal = subset.copy()
    trial = beta.copy()
    listed = len(space.listed) > 0
    terms = subset.sum()
    built = -1
    for count in range(1, (len(record.subsets) - 1) * thin + 1):
        if node != built or count % _REBUILD_EVERY == 0:
            fill(model, node, sweep.matrix)
            restart(sweep, columns_of(space, subset))
            built = node
        volume = prior_volume(prior, beta, lower)
        current = log_target(model, beta, node, linear, volume)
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
                copy_into(goal, subset)
                goal[first] = not goal[first]
                if second >= 0:
                    goal[second] = True
            length = 0
            proposed = current
            new_volume = volume
            if gain > -np.inf:
                length = _queue_changes(space, subset, goal, queue)
                copy_into(trial, beta)
                gain += _shear(sweep, queue, length, trial, rng)
                new_volume = prior_volume(prior, trial, lower)
                proposed = log_target(model, trial, node, linear, new_volume)
                gain += proposed - current
                evaluations += 1
            odds = math.exp(min(gain, CERTAIN)) if gain > -np.inf else 0.0
            if not listed and step < len(subset):
                record.inclusion[step] += (1.0 if subset[step] else odds) / (1 + odds)
            if rng.random() < min(1.0, odds):
                toggle(sweep, queue[length - 1, 0], queue[length - 1, 1] == 1)
                copy_into(subset, goal)
                copy_into(beta, trial)
                terms = subset.sum()
                current = proposed
                volume = new_volume
            elif proposed == -np.inf and length > 1:  # a singular pivot cannot be undone
                restart(sweep, columns_of(space, subset))
            else:
                for place in range(length - 2, -1, -1):
                    toggle(sweep, queue[place, 0], queue[place, 1] == 0)
        columns = columns_of(space, subset)
        current = _refresh(
            model, sweep.matrix, columns, beta, node, current, linear, volume, lower, rng
        )
        if len(prior.scales) > 1:
            node = _next_node(model, beta, node, current, linear, volume, rng)
        record.work[0] += _sweep_work(model, len(columns), evaluations)
        for j, value in enumerate(beta):
            record.mean[j] += value
        if listed:
            for j, inside in enumerate(subset):
                record.inclusion[j] += inside
        if count % thin == 0:
            copy_into(record.subsets[count // thin], subset)
            record.nodes[count // thin] = node
            copy_into(record.betas[count // thin], beta)
