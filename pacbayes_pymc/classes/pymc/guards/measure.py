"""Where a model's likelihood is a probability, and where a density."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from pacbayes_pymc.classes.pymc.distributions.kinds import is_censored
from pacbayes_pymc.classes.pymc.distributions.quadrature import settled
from pacbayes_pymc.classes.pymc.graph.observations import Form, Observed
from pacbayes_pymc.classes.pymc.graph.row_model import RowModel
from pacbayes_pymc.core.predictor import Event, has_point_mass
from pacbayes_pymc.data import Rows

# A likelihood is tried at so many prior draws and as many mild values, on so many rows.
_TRIALS = 6
_ROWS = 60
# The grid may be this far off. And it fails at extreme parameters, so a few successes must do.
_TOLERANCE = 0.02
_FEWEST_SUCCESSES = 2
_MOST_UNEXPLAINED = 0.1
# A logp seldom rules out what cannot be observed anyway.
_SUPPORTS = ((-np.inf, np.inf), (0, np.inf), (1, np.inf), (0, 1))

UNKNOWN = Event.NEAR | Event.EXACT | Event.BEYOND
Support = tuple[float, float]


def by_dtype(own: Observed) -> Event:
    """Return the event that most values of a variable have."""
    is_whole = own.rv is not None and not own.rv.dtype.startswith("float")
    return Event.EXACT if is_whole else Event.NEAR


class Measure(NamedTuple):
    """The event of each value. Outside the `support`, a user's own logp may return anything.

    `powers` are the weights by which that logp multiplies the one of its `dist`.
    """

    events: np.ndarray
    support: Support = _SUPPORTS[0]
    powers: np.ndarray | float = 1.0


def measure_of(model: RowModel, rows: Rows) -> Measure | None:
    """Return None for a likelihood that lacks its constant."""
    observations = model.structure.observations
    response = observations.response
    y = rows.y
    events = [np.full(values.shape, by_dtype(own)) for own, values in observations.split(y).items()]
    if observations.form is Form.JOINT or not model.graphs.likelihoods:
        is_open = observations.has_own_logp and (y != y.round()).any()
        return Measure(np.full(y.size, UNKNOWN) if is_open else observations.joined(events).ravel())
    theta = _trials(model)
    is_own = observations.is_vector and observations.has_own_logp

    def terms(place: int, near: np.ndarray) -> np.ndarray:
        found = model.terms(theta, replace(rows, response=near))[place]
        outside = is_own and np.ptp(y) > 0 and (near < y.min()) | (near > y.max())
        return np.where(outside, -np.inf, found)

    for place, own in enumerate(response):
        if by_dtype(own) is Event.NEAR and own.term_axes == own.holder.ndim:
            jumps = has_point_mass(partial(terms, place), y).any(axis=0)
            events[place][jumps] = Event.EXACT | Event.BEYOND
    found = observations.joined(events).ravel()
    if observations.is_vector and is_censored(response[0].rv):
        for bound in model.bounds(theta[:1], rows):
            # One bound for all rows just makes a value likely. Others tell which are censored.
            found[bound == y] = Event.BEYOND | Event.EXACT * (bound == bound[0]).all()
    if not is_own:
        return Measure(found)
    if (powers := _powers(model, rows, theta)) is not None:
        return Measure(found, powers=powers)
    if (masses := found & Event.BEYOND > 0).any():
        low = y.min() if masses[y.argmin()] else -np.inf
        return Measure(found, (low, y.max() if masses[y.argmax()] else np.inf))
    supports = [(low, high) for low, high in _SUPPORTS if low <= y.min() <= y.max() <= high]
    return next(filter(None, (_by_totals(model, rows, theta, own) for own in supports)), None)


def _powers(model: RowModel, rows: Rows, theta: np.ndarray) -> np.ndarray | None:
    """Return each row's factor on the logp of `dist`, if that is all that the user's logp adds."""
    if model.graphs.of_dist is None:
        return None
    plain = model.evaluate(model.graphs.of_dist, theta, rows)
    own = model.log_likelihood(theta, rows)
    known = np.isfinite(own) & np.isfinite(plain) & (plain != 0)
    own, plain = np.where(known, own, 0), np.where(known, plain, 0)
    first = known.argmax(axis=0), np.arange(len(rows))
    powers = np.divide(own[first], plain[first], out=np.ones(len(rows)), where=known[first])
    return powers if np.allclose(own, powers * plain) else None


def _trials(model: RowModel) -> np.ndarray:
    rng = np.random.default_rng(0)
    drawn = model.parameters.draw(_TRIALS, rng)
    # Mild ones keep clear of 0, where a σ is 1 and so hides that its logarithm is missing.
    mild = rng.choice([-1, 1], drawn.shape) * rng.uniform(0.3, 1, drawn.shape)
    theta = np.vstack([drawn, np.where(model.parameters.discrete, drawn, mild)])
    return theta[np.isfinite(theta).all(axis=1)]


def _by_totals(model: RowModel, rows: Rows, theta: np.ndarray, support: Support) -> Measure | None:
    """Tell from its sum and its integral what a logp gives some of the rows."""
    from pacbayes_pymc.classes.pymc.distributions import grids

    whole = by_dtype(model.structure.observations.response[0]) is Event.EXACT
    order = np.argsort(rows.y, kind="stable")
    picked = np.unique(order[np.linspace(0, len(rows) - 1, _ROWS).astype(int)])
    some = rows.take(picked)

    def log_densities(one: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        found = [model.log_likelihood(one[None], replace(some, response=x))[0] for x in nodes.T]
        return np.ascontiguousarray(np.where(np.less(found, np.inf), found, -np.inf).T)

    def successes(whole: bool) -> np.ndarray:
        """Count how often each row's total is 1, and how often it is a tail's, as if censored."""
        counts = np.zeros((2, len(some)))
        for one in theta:
            with np.errstate(all="ignore"):
                y = some.y.astype(float)
                nodes, logs = settled(partial(log_densities, one), y, whole, *support)
                steps = np.diff(np.where(np.isfinite(logs), logs, np.nan), axis=1)
            steady = ~(steps > 0).any(axis=1) | ~(steps < 0).any(axis=1)
            counts[0] += np.abs(grids.totals(nodes, logs, whole) - 1) < _TOLERANCE
            counts[1] += steady & (np.abs(logs.max(axis=1)) < _TOLERANCE)
        return counts

    nothing = np.zeros((2, len(some)))
    sums, tails = successes(True) if (rows.y == rows.y.round()).all() else nothing
    integrals, tails = (nothing[0], tails) if whole else successes(False)
    best = np.maximum(sums, integrals)
    if np.mean(np.maximum(best, tails) < _FEWEST_SUCCESSES) > _MOST_UNEXPLAINED:
        return None
    events = np.full(len(rows), UNKNOWN)
    events[picked] = np.select(
        [tails > best, best < _FEWEST_SUCCESSES, sums > integrals, sums < integrals],
        [Event.BEYOND, UNKNOWN, Event.EXACT, Event.NEAR],
        Event.EXACT | Event.NEAR,
    )
    return Measure(events, support)
