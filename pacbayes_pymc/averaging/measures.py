"""Likelihoods are compared only if they are of the same events.

A probability and a density are not: the density changes with the response's unit.
"""

from collections.abc import Mapping
from itertools import combinations

import numpy as np

from pacbayes_pymc.core.protocols import ClassData, naming
from pacbayes_pymc.errors import PacBayesError, listing


def to_round(read: Mapping[str, ClassData]) -> list[str]:
    """Name the classes that have densities for what another counts.

    Refuse classes that no rounding brings to one measure.
    """
    if len(read) < 2:
        return []
    marks = {}
    for name, own in read.items():
        with naming(name):
            marks[name] = own.probabilities()
    y = next(iter(read.values())).rows.y
    counting = any(_counts(own[: y.size]) for own in marks.values())
    rounded = []
    if counting and (y == y.round()).all():
        rounded = [name for name in marks if (marks[name][: y.size] == 0).any()]
    for name in rounded:
        marks[name][: y.size] = 1
    for pair in combinations(marks, 2):
        for first, second in (pair, pair[::-1]):
            if (places := np.flatnonzero((marks[first] == 1) & (marks[second] == 0))).size:
                raise _mismatch(first, second, places, y.ravel())
    return rounded


def _counts(marks: np.ndarray) -> bool:
    return bool((marks == 1).any() and not (marks == 0).any())


def _mismatch(first: str, second: str, places: np.ndarray, y: np.ndarray) -> PacBayesError:
    values = listing(np.unique(y[places[places < len(y)]]), 3)
    return PacBayesError(
        f"Class {first!r} gives a probability to {len(places)} observed values "
        f"({values or 'besides the response'}), and class {second!r} a density, so their weights "
        "would change with the unit of measurement. If those values are exact, as zeros or "
        "censoring bounds are, give every class a point mass there, by a hurdle distribution or "
        "pm.Censored. If they are measured like any other, give none."
    )


def require_one_measure(read: Mapping[str, ClassData], purpose: str) -> None:
    """Refuse also the classes that rounding would bring to one measure."""
    if rounded := to_round(read):
        raise PacBayesError(
            f"Class {listing(rounded)} has a density where another has the probability of a count, "
            f"and {purpose} cannot compare those. Use pb.fit, which rounds the density, or give "
            "every class a likelihood for counts."
        )
