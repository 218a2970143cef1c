"""The first stage of a fit: every class reads the table, and all must see the same responses."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.measures import to_round
from pacbayes_pymc.averaging.records import records_of
from pacbayes_pymc.core.protocols import ClassData, Specification, naming
from pacbayes_pymc.data import Table
from pacbayes_pymc.data.dependence.survey import excerpt
from pacbayes_pymc.data.groups import Groups, column_named_by
from pacbayes_pymc.data.outliers import FAR, distances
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
    records, groups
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


def read(
    named: Mapping[str, Specification], data: Any, groups: Any = None, by_likelihood: bool = True
) -> ReadTable:
    """Read the table. Classes that are to be weighed `by_likelihood` must have one measure."""
    dropped = 0
    if data is not None:
        marks = {name: own._unusable for name, own in named.items()}
        data, groups, dropped = usable_rows(marks, data, groups)
    found = {}
    for name, specification in named.items():
        with naming(name):
            table = None if data is None else table_for(name, data)
            found[name] = specification._read(_without_groups(specification, table, groups))
    found = in_one_order(found)
    _check_alike(found)
    rounded = to_round(found) if by_likelihood else []
    grouping = None if groups is None else _groups_of(found, groups, data)
    records = records_of(found, {name: own.rows for name, own in found.items()}, grouping)
    name, first = next(iter(found.items()))
    seen = {} if data is None else excerpt(data_for(name, data), len(first.rows), first.kept)
    return ReadTable(found, rounded, records, grouping, dropped, seen)


def usable_rows(
    marks: Mapping[str, Callable[[Table], np.ndarray | None]], data: Any, groups: Any
) -> tuple[Any, Any, int]:
    """Drop for all classes the rows that any marks, so that they are compared on the same ones."""
    found = []
    for name, mark in marks.items():
        with naming(name):
            found.append(mark(table_for(name, data)))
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


def in_one_order(read: Mapping[str, ClassData]) -> dict[str, ClassData]:
    """Match the variables of a response by their names, in the order of the first class."""
    order = next(iter(read.values())).variables
    return {
        name: own.in_order(order)
        if own.variables != order and set(own.variables) == set(order)
        else own
        for name, own in read.items()
    }


def _groups_of(read: Mapping[str, ClassData], groups: Any, data: Any) -> Groups | None:
    """Read the groups of the rows that the classes have kept."""
    name, own = next(iter(read.items()))
    held = {key: values for other in read.values() for key, values in other.source.items()}
    table = Table(held) if data is None else table_for(name, data)
    column = column_named_by(groups)
    if data is None and column is not None and column not in table:
        raise PacBayesError(
            f"groups names {column!r}, but the models hold only {listing(held)}. Pass the table "
            "as `data`, or each row's label as `groups`."
        )
    if own.kept is None:
        return Groups.read(groups, table, own.rows.index)
    assert own.rows.origin is not None
    found = Groups.read(groups, table, own.rows.origin[0].index)
    if found is None or found.labels is None:
        return found
    return replace(found, labels=found.labels[own.kept])


def _without_groups(specification: Specification, table: Table | None, groups: Any) -> Table | None:
    """The column that names the groups is no predictor, unless the class asks for it."""
    column = column_named_by(groups)
    if table is None or column is None or not specification._takes_unasked(column, table):
        return table
    return Table({name: table.column(name) for name in table.names if name != column})


def _check_alike(read: Mapping[str, ClassData]) -> None:
    (first_name, first), *others = read.items()
    for name, other in others:
        if difference := _difference(first, other):
            raise PacBayesError(
                f"Classes {first_name!r} and {name!r} have {difference}. Weights compare classes "
                f"only on the same rows of the same response.{first.hint or other.hint}"
            )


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
    columns = [own.rows.y.reshape(len(own.rows), -1).T for own in (first, other)]
    if len(columns[0]) != len(columns[1]) or not all(map(_are_alike, *columns)):
        return "different responses"
    further = [np.sort(np.concatenate([[0], *map(np.ravel, x.further)])) for x in (first, other)]
    if len(further[0]) != len(further[1]) or not _are_alike(*further):
        return "likelihoods for different observations besides the response"
    if not np.allclose(first.powers, other.powers):
        return "different weights for their rows"
    return None


def _are_alike(y: np.ndarray, other: np.ndarray) -> bool:
    # An outlier widens the tolerance for its own row only.
    spread = np.maximum(np.ptp(y[distances(y) <= FAR]), np.abs(y - np.median(y)))
    return not (np.abs(y - other) > _SINGLE_PRECISION * spread).any()
