"""Numbering the response's labels as the model does."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from pymc.distributions.transforms import Ordered

from pacbayes_pymc.classes.pymc.guards.likeness import columns_of, is_sorted, pairings
from pacbayes_pymc.classes.pymc.inputs.containers import Containers
from pacbayes_pymc.data import Outcome, Table
from pacbayes_pymc.errors import PacBayesError, listing


def in_model_order(
    outcome: Outcome,
    table: Table,
    column: Any,
    inputs: dict[str, np.ndarray],
    containers: Containers,
    coords: Mapping[str, Any],
) -> Outcome:
    """Order a table's labels by the model's codes for the same rows, or else by its coords."""
    labels = list(outcome.labels or ())
    if set(labels) == set(range(len(labels))):  # these are codes themselves
        return outcome
    is_text = isinstance(labels[0], str)
    is_stated = getattr(table.column(column).dtype, "ordered", False)
    # Coords of two labels often name something else, since one probability needs no dim.
    listed = {tuple(own) for own in coords.values() if is_text and set(own) == set(labels)}
    order = _by_codes(labels, outcome.encode(table, column), inputs, containers)
    order = order or (list(listed.pop()) if len(listed) == 1 and len(labels) > 2 else None)
    if order is None:
        if (
            is_text
            and not is_stated
            and labels == sorted(labels, key=str)
            and _is_ordinal(outcome, containers)
        ):
            raise PacBayesError(
                f"The likelihood of {outcome.name!r} is for ordered labels, but nothing shows "
                f"whether their order is the alphabet's ({listing(labels)}) or another. State it "
                "by pd.Categorical(column, [lowest, ..., highest], ordered=True)."
            )
        return outcome
    if is_stated and order != labels:
        raise PacBayesError(
            f"The data order the labels of {outcome.name!r} as {listing(labels)}, but the model "
            f"has them in the order {listing(order)}. For the model's order, pass "
            f"pd.Categorical(column, {order}). For the data's, build the model on its codes."
        )
    return replace(outcome, labels=tuple(order))


def _by_codes(
    labels: list[Any], codes: np.ndarray, inputs: dict[str, np.ndarray], containers: Containers
) -> list[Any] | None:
    """Return the labels in the order of the model's codes, if it holds these same rows."""
    own = containers.own_inputs
    held = [containers.own_response, *(x for name in own for x in columns_of(own[name]))]
    given = [codes, *(x for name in own for x in columns_of(inputs[name]))]
    for ours, theirs in pairings(held, given):
        found, places = np.unique([held[0][ours], codes[theirs]], axis=1).astype(int)
        is_matched = np.array_equal(found, range(len(labels))) and len(set(places)) == len(labels)
        # Other rows that are sorted by their label would match too.
        tells = not is_sorted(held[0][ours]) or any(
            np.allclose(one[ours], other[theirs])
            for one, other in zip(held[1:], given[1:], strict=True)
        )
        if is_matched and tells:
            return [labels[place] for place in places]
    return None


def _is_ordinal(outcome: Outcome, containers: Containers) -> bool:
    """PyMC's ordered likelihoods are plain Categoricals, but for a Deterministic or their cuts."""
    structure = containers.structure
    names = [own.name for own in structure.deterministics]
    has_cuts = any(isinstance(own, Ordered) for own in structure.transforms.values())
    return outcome.width > 2 and (has_cuts or f"{outcome.name}_probs" in names)
