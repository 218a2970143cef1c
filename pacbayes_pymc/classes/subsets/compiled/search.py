"""A Markov chain over subsets and nodes for the Gaussian likelihood."""

import math
from typing import NamedTuple

import numpy as np

from pacbayes_pymc.classes.subsets.compiled.algebra import (
    Sweep,
    copy_into,
    new_sweep,
    outlook,
    restart,
    toggle,
)
from pacbayes_pymc.classes.subsets.compiled.gaussian import (
    GaussianModel,
    floor_of,
    kept_share,
    penalty,
    residual,
    score,
    solve,
)
from pacbayes_pymc.classes.subsets.compiled.space import (
    Space,
    columns_of,
    flip,
    prior_change,
    queue_term,
    step_terms,
)
from pacbayes_pymc.core.compiling import compiled, inner, lean

# Higher log odds are certainty already, and their exponential could overflow.
CERTAIN = 50.0
# The spread of a step between nodes. Those of g lie closer than those of τ.
_RIDGED_NODE_STEP = 1.2
_NODE_STEP = 4.0
# Swaps are offered in one sweep of so many, as single flips do most of the mixing.
_SWAP_EVERY = 4
# The sweep is rebuilt this often, before rounding errors add up.
_REBUILD_EVERY = 32


class Record(NamedTuple):
    """What a stretch of a chain writes: states, and sums over all its sweeps.

    Row 0 of the states is where the chain starts. `work` counts about a nanosecond a unit, in a
    way that does not depend on the machine: its formulas are fits to timings.
    """

    subsets: np.ndarray
    nodes: np.ndarray
    betas: np.ndarray
    inclusion: np.ndarray
    mean: np.ndarray
    work: np.ndarray


@inner
def _rebuild(
    model: GaussianModel, space: Space, sweep: Sweep, subset: np.ndarray, node: int
) -> float:
    """Sweep the subset afresh at a node, and return its rss."""
    for j in range(len(model.matrix)):
        sweep.matrix[j, j] = model.matrix[j, j] + model.ridge[node] * model.precision[j]
    columns = columns_of(space, subset)
    restart(sweep, columns)
    return model.total + model.extra[columns].sum() - sweep.explained[0]


@lean
def _try_queue(
    model: GaussianModel, sweep: Sweep, queue: np.ndarray, count: int, rss: float
) -> tuple[float, float, int]:
    """Return the rss and the change in ln det after the queue, and how much of it was applied.

    The last change, and both of a plain swap, are read off without being made.
    """
    floor = floor_of(model)
    log_ratio = 0.0
    applied = 0
    for place in range(count):
        j = queue[place, 0]
        entering = queue[place, 1] == 1
        variance, beta = outlook(sweep, j, entering)
        if place == 1 and applied == 0:
            gone = queue[0, 0]
            own, coefficient = outlook(sweep, gone, False)
            link = sweep.rows[gone, j]
            variance += link * link * own
            beta = (sweep.spare[1, j] + link * coefficient * own) / variance
        if not variance > floor:
            return np.nan, 0.0, applied
        sign = 1.0 if entering else -1.0
        rss += sign * (model.extra[j] - beta * beta * variance)
        if model.ridge[0] > 0:
            log_ratio += sign * math.log(variance)
        if place < count - 1 and not (count == 2 and not entering and queue[1, 1] == 1):
            toggle(sweep, j, entering)
            applied += 1
    return rss, log_ratio, applied


@inner
def _next_node(
    model: GaussianModel,
    sweep: Sweep,
    node: int,
    rss: float,
    lower: np.ndarray,
    rng: np.random.Generator,
) -> int:
    k = sweep.size[0]
    ridged = model.ridge[0] > 0
    other = node + round((_RIDGED_NODE_STEP if ridged else _NODE_STEP) * rng.standard_normal())
    if other == node or not 0 <= other < len(model.ridge):
        return node
    if ridged:
        new_rss, new_determinant, _ = solve(model, sweep.active[:k], other, lower)
        rss, determinant, _ = solve(model, sweep.active[:k], node, lower)
    else:
        new_rss = rss
        new_determinant = 0.0
        determinant = 0.0
    proposed = score(model, other, k, new_rss, new_determinant)
    gain = proposed - score(model, node, k, rss, determinant)
    return other if -rng.standard_exponential() < gain else node


@lean
def _sweep_terms(
    model: GaussianModel,
    space: Space,
    sweep: Sweep,
    record: Record,
    subset: np.ndarray,
    node: int,
    rss: float,
    steps: int,
    queue: np.ndarray,
    rng: np.random.Generator,
) -> float:
    """Offer a flip to each term, and swaps if there are more `steps`; return the new rss."""
    level = residual(model, node, sweep.size[0], rss)
    terms = 0
    changes = 0
    for inside in subset:
        terms += inside
    for step in range(steps):
        first, second = step_terms(space, subset, step)
        if first < 0:
            continue
        inside = subset[first]
        k = sweep.size[0]
        gain = prior_change(space, subset, terms, k, first, second)
        length = 0
        applied = 0
        new_rss = rss
        new_level = level
        if gain > -np.inf:
            length = queue_term(space, first, not inside, queue, 0)
            grown = -length if inside else length
            if second >= 0:
                length = queue_term(space, second, True, queue, length)
                grown += length + grown
            new_rss, log_ratio, applied = _try_queue(model, sweep, queue, length, rss)
            if math.isnan(new_rss):
                gain = -np.inf
            else:
                new_level = residual(model, node, k + grown, new_rss)
                gain += penalty(model, node, k + grown, new_rss) - penalty(model, node, k, rss)
                gain -= log_ratio / 2
                gain -= model.exponent * math.log(new_level / level)
        odds = math.exp(min(gain, CERTAIN))
        if second < 0:  # the term's probability given all the others
            record.inclusion[first] += (1.0 if inside else odds) / (1 + odds)
        # Gibbs's rule: that of Metropolis would flip every indifferent term, at an update each.
        if rng.random() * (1 + odds) < odds:
            for place in range(applied, length):
                toggle(sweep, queue[place, 0], queue[place, 1] == 1)
            flip(subset, first, second)
            if second < 0:
                terms += -1 if inside else 1
            rss = new_rss
            level = new_level
            applied = length
        else:
            for place in range(applied - 1, -1, -1):
                toggle(sweep, queue[place, 0], queue[place, 1] == 0)
        changes += applied
    record.work[0] += 40 * steps + changes * (sweep.size[0] + 3) * (len(queue) + 40) / 6
    return rss


@compiled
def walk(
    model: GaussianModel, space: Space, record: Record, thin: int, rng: np.random.Generator
) -> None:
    """Fill the record's states, `thin` sweeps apart."""
    subset = record.subsets[0].copy()
    node = record.nodes[0]
    p = len(model.matrix)
    sweep = new_sweep(model.matrix.copy())
    lower = np.ones(model.matrix.shape)
    queue = np.empty((p, 2), np.int64)
    ridged = model.ridge[0] > 0
    rss = _rebuild(model, space, sweep, subset, node)
    for count in range(1, (len(record.subsets) - 1) * thin + 1):
        steps = len(subset) + len(space.pairs) * (count % _SWAP_EVERY == 1)
        rss = _sweep_terms(model, space, sweep, record, subset, node, rss, steps, queue, rng)
        k = sweep.size[0]
        last = node
        shrink = 1 - kept_share(model, node, k, rss)
        for column in sweep.active[:k]:
            record.mean[column] += shrink * sweep.rows[column, p]
        if len(model.ridge) > 1:
            node = _next_node(model, sweep, node, rss, lower, rng)
            record.work[0] += k**3 / 12 * ridged
        if count % _REBUILD_EVERY == 0 or (node != last and ridged):
            rss = _rebuild(model, space, sweep, subset, node)
            record.work[0] += k * (k + 3) * (p + 40) / 10
        if count % thin == 0:
            copy_into(record.subsets[count // thin], subset)
            record.nodes[count // thin] = node
