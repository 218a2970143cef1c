"""Likelihoods are compared only if they are of the same events.

A probability and a density are not: the density changes with the response's unit.
"""

from collections.abc import Mapping
from itertools import permutations

import numpy as np

from pacbayes_pymc.core.predictor import Event
from pacbayes_pymc.core.protocols import ClassData, naming
from pacbayes_pymc.errors import PacBayesError, listing


def to_round(read: Mapping[str, ClassData]) -> list[str]:
    """Name the classes that have densities for what another counts.

    Refuse classes that no rounding brings to one measure.
    """
    if len(read) < 2:
        return []
    for name, own in read.items():
        with naming(name):
            own.check_weighable()
    powers = {name: own.written_powers() for name, own in read.items()}
    for first, second in permutations(read, 2):
        if not np.allclose(powers[first], powers[second]):
            raise PacBayesError(
                f"The likelihoods of classes {first!r} and {second!r} give their rows different "
                "weights, so they count different observations. Write the same into both."
            )
    events = {name: own.events() for name, own in read.items()}
    y = next(iter(read.values())).rows.y.ravel()
    responses = {name: own[: len(y)] for name, own in events.items()}
    is_unweighted = all(np.allclose(own, 1) for own in powers.values())
    rounded = []
    if (y == y.round()).all() and any(map(_counts, responses.values())) and is_unweighted:
        rounded = [name for name, own in responses.items() if (own == Event.NEAR).any()]
    for name in rounded:
        responses[name][responses[name] == Event.NEAR] = Event.EXACT
    for first, second in permutations(events, 2):
        differ = (events[first] & events[second] == 0) & (events[first] > events[second])
        if differ.any():
            is_density = (events[second][differ] == Event.NEAR).any()
            raise _mismatch(first, second, y[differ[: len(y)]], is_density)
    return rounded


def _counts(events: np.ndarray) -> bool:
    return bool((events == Event.EXACT).any() and not (events == Event.NEAR).any())


def _mismatch(first: str, second: str, values: np.ndarray, is_density: bool) -> PacBayesError:
    which = "values besides the response"
    if len(values):
        which = f"{len(values)} observed values ({listing(np.unique(values), 3)})"
    if not is_density:
        return PacBayesError(
            f"Class {first!r} takes {which} for censored, and class {second!r} for exact. Weights "
            "compare classes only on the same observations, so censor them in both."
        )
    return PacBayesError(
        f"Class {first!r} gives a probability to {which}, and class {second!r} a density, so their "
        "weights would change with the unit of measurement. Give those values a probability in "
        "every class, as a hurdle, pm.Censored or a discrete likelihood does, or in none."
    )


def require_one_measure(read: Mapping[str, ClassData], purpose: str) -> None:
    """Refuse also the classes that rounding would bring to one measure."""
    if rounded := to_round(read):
        raise PacBayesError(
            f"Class {listing(rounded)} has a density where another has the probability of a count, "
            f"and {purpose} cannot compare those. Use pb.fit, which rounds the density, or give "
            "every class a likelihood for counts."
        )
