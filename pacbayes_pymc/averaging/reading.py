"""The first stage of a fit: every class reads the table, and all must see the same responses."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.records import records_of
from pacbayes_pymc.core.execution import Runner
from pacbayes_pymc.core.predictor import Event
from pacbayes_pymc.core.protocols import ClassData, Specification, for_each, naming
from pacbayes_pymc.data import Table
from pacbayes_pymc.data.dependence.survey import excerpt
from pacbayes_pymc.data.groups import Groups, column_named_by
from pacbayes_pymc.data.outliers import FAR, distances
from pacbayes_pymc.data.timeline import Timeline
from pacbayes_pymc.errors import PacBayesError, listing

WHY_DROPPED = "each for a missing value or a weight or trials of 0"
# Two classes may hold the same response, one of them in single precision.
_SINGLE_PRECISION = 1e-6


class OwnData(dict[str, Any]):
    """Data by class, for classes that give one name to different containers."""


def data_for(name: str, data: object) -> object:
    """Return the data that are meant for one class."""
    return data[name] if isinstance(data, OwnData) else data


def table_for(name: str, data: object) -> Table:
    """Return the table that one class reads."""
    return Table(data_for(name, data))


@dataclass(frozen=True, eq=False)
class ReadTable:
    """A table as each class reads it.

    Attributes
    ----------
    rounded
        The classes that have densities for what another counts.
    records, groups, timeline
        As in a `Split`.
    dropped, excerpt
        As in an `Ensemble`.
    """

    data: Mapping[str, ClassData]
    rounded: Collection[str]
    records: np.ndarray | None
    groups: Groups | None
    dropped: int
    excerpt: Mapping[Any, Any] = field(default_factory=dict)
    timeline: Timeline | None = None


def read(
    named: Mapping[str, Specification],
    data: Any,
    groups: Any = None,
    by_likelihood: bool = True,
    roles: Sequence[Any] = (),
    runner: Runner | None = None,
) -> ReadTable:
    """Read the table. Classes that are to be weighed `by_likelihood` must have one measure.

    `roles` are further columns that say something of the rows, as that of the groups does.
    """
    dropped = 0
    if data is not None:
        marks = {name: own._unusable for name, own in named.items()}
        data, groups, dropped = usable_rows(marks, data, groups)
    columns = [own for own in (column_named_by(groups), *roles) if own is not None]
    jobs = {name: partial(_read_one, data, columns, name, own) for name, own in named.items()}
    away = [name for name, own in named.items() if own._reads_slowly and len(named) > 1]
    found = matched((runner or Runner()).by_name(jobs, away))
    (name, first), *others = found.items()
    for other_name, other in others:
        if difference := _difference(first, other):
            raise PacBayesError(
                f"Classes {name!r} and {other_name!r} have {difference}. Weights compare classes "
                f"only on the same rows of the same response.{first.hint or other.hint}"
            )
    rounded = _to_round(found) if by_likelihood else []
    grouping = None if groups is None else groups_of(found, groups, data)
    records = records_of(found, {name: own.rows for name, own in found.items()}, grouping)
    seen = {} if data is None else excerpt(data_for(name, data), len(first.rows), first.kept)
    return ReadTable(found, rounded, records, grouping, dropped, seen)


def usable_rows(
    marks: Mapping[str, Callable[[Table], np.ndarray | None]], data: Any, groups: Any
) -> tuple[Any, Any, int]:
    """Drop for all classes the rows that any marks, so that they are compared on the same ones."""
    found = for_each(marks, lambda name, mark: mark(table_for(name, data))).values()
    masks = [own for own in found if own is not None and own.any()]
    if not masks:
        return data, groups, 0
    unusable = np.any(masks, axis=0)
    if unusable.all():
        raise PacBayesError(
            f"All {len(unusable)} rows would be dropped, {WHY_DROPPED}. Leave out the columns "
            "that are mostly missing."
        )
    if isinstance(data, OwnData):
        data = OwnData({name: Table(own).without(unusable) for name, own in data.items()})
    else:
        data = Table(data).without(unusable)
    is_matched = isinstance(groups, pd.Series) and groups.index.is_unique
    if np.shape(groups) == unusable.shape and not is_matched:
        has_index = isinstance(groups, pd.Series)  # which is still to be checked
        groups = (groups if has_index else np.asarray(groups, dtype=object))[~unusable]
    return data, groups, int(unusable.sum())


def matched(read: Mapping[str, ClassData]) -> dict[str, ClassData]:
    """Bring the classes to one response: its variables in one order, and in the same units."""
    first, *others = (ordered := _in_one_order(read)).values()
    if all(_have_one_response(first, other) for other in others):
        return ordered
    return for_each(ordered, lambda _, own: own.untransformed())


def _in_one_order(read: Mapping[str, ClassData]) -> dict[str, ClassData]:
    """Match the variables of a response by their names, in the order of the first class."""
    order = next(iter(read.values())).variables
    unordered = {name: own for name, own in read.items() if own.variables != order}
    alike = {name: own for name, own in unordered.items() if set(own.variables) == set(order)}
    return {**read, **{name: own.in_order(order) for name, own in alike.items()}}


def table_of_rows(
    read: Mapping[str, ClassData], argument: str, given: Any, data: Any
) -> tuple[Table, pd.Index]:
    """Return the table in which an argument may name a column, and the index of all its rows."""
    name, own = next(iter(read.items()))
    held = {key: values for other in read.values() for key, values in other.source.items()}
    table = Table(held) if data is None else table_for(name, data)
    index = own.rows.index if own.kept is None or not own.rows.origin else own.rows.origin[0].index
    column = column_named_by(given)
    if data is None and column == own.row_dim and index.nlevels == 1:
        index = index.rename(column)
    if data is None and column is not None and column not in [*table.names, *index.names]:
        raise PacBayesError(
            f"{argument} names {column!r}, but the models hold only {listing(held)}. Pass the "
            f"table as `data`, or each row's label as `{argument}`."
        )
    return table, index


def groups_of(read: Mapping[str, ClassData], groups: Any, data: Any) -> Groups | None:
    """Read the groups of the rows that the classes have kept."""
    found = Groups.read(groups, *table_of_rows(read, "groups", groups, data))
    kept = next(iter(read.values())).kept
    if kept is None or found is None or found.labels is None:
        return found
    return replace(found, labels=found.labels[kept])


def _read_one(data: Any, roles: list[Any], name: str, own: Specification) -> ClassData:
    """A column that has another role is no predictor, unless the class asks for it."""
    with naming(name):
        table = None if data is None else table_for(name, data)
        for column in roles:
            if table is not None and column in table and own._takes_unasked(column, table):
                table = Table({key: table.column(key) for key in table.names if key != column})
        return own._read(table)


def _difference(first: ClassData, other: ClassData) -> str | None:
    mine, theirs = first.own_labels, other.own_labels
    if mine is not None and theirs is not None and not mine.equals(theirs):
        return (
            "rows with different labels (pass the table as `data`; a row that one class drops is "
            "then left out for all)"
        )
    if len(first.rows) != len(other.rows):
        return f"different numbers of rows to weigh on ({len(first.rows)}, {len(other.rows)})"
    labels = first.outcome.labels or (), other.outcome.labels or ()
    if labels[0] != labels[1] and set(labels[0]) == set(labels[1]):
        return (
            f"their labels in different orders ({listing(labels[0])} and {listing(labels[1])}; "
            "state the order by a pandas Categorical, or in Bambi the event by y['yes'])"
        )
    if labels[0] != labels[1]:
        return "different kinds of response, or different labels"
    if not _have_one_response(first, other):
        return "different responses"
    further = [np.sort(np.concatenate([[0], *map(np.ravel, x.further)])) for x in (first, other)]
    if len(further[0]) != len(further[1]) or not _are_alike(*further):
        return "likelihoods for different observations besides the response"
    if not np.allclose(first.powers, other.powers):
        return "different weights for their rows"
    return None


def _have_one_response(first: ClassData, other: ClassData) -> bool:
    columns = [own.rows.y.reshape(len(own.rows), -1).T for own in (first, other)]
    return columns[0].shape == columns[1].shape and all(map(_are_alike, *columns))


def _are_alike(y: np.ndarray, other: np.ndarray) -> bool:
    # An outlier widens the tolerance for its own row only.
    spread = np.maximum(np.ptp(y[distances(y) <= FAR]), np.abs(y - np.median(y)))
    return not (np.abs(y - other) > _SINGLE_PRECISION * spread).any()


def _to_round(read: Mapping[str, ClassData]) -> list[str]:
    """Name the classes that have densities for what another counts.

    A density changes with the response's unit, and so cannot be compared with a probability.
    Refuse classes that no rounding brings to one measure.
    """
    if len(read) < 2:
        return []
    for_each(read, lambda _, own: own.check_weighable())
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
    dense = [name for name, own in responses.items() if (own == Event.NEAR).any()]
    counts = any((own == Event.EXACT).any() for name, own in responses.items() if name not in dense)
    rounded = dense if (y == y.round()).all() and counts and is_unweighted else []
    for name in rounded:
        responses[name][responses[name] == Event.NEAR] = Event.EXACT
    for first, second in permutations(events, 2):
        differ = (events[first] & events[second] == 0) & (events[first] > events[second])
        if differ.any():
            is_density = (events[second][differ] == Event.NEAR).any()
            raise _mismatch(first, second, y[differ[: len(y)]], is_density)
    return rounded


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
    if rounded := _to_round(read):
        raise PacBayesError(
            f"Class {listing(rounded)} has a density where another has the probability of a count, "
            f"and {purpose} cannot compare those. Use pb.fit, which rounds the density, or give "
            "every class a likelihood for counts."
        )
