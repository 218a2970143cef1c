"""The classes of an average with their rows, before any is fitted."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.held_back import on_held_back_rows
from pacbayes_pymc.averaging.measures import to_round
from pacbayes_pymc.averaging.records import records_of
from pacbayes_pymc.averaging.rounding import as_counts
from pacbayes_pymc.core.draws import Sampling, Variables
from pacbayes_pymc.core.protocols import ClassData, ClassWithData, Specification, naming
from pacbayes_pymc.data import Outcome, Rows, Table
from pacbayes_pymc.data.dependence.survey import excerpt
from pacbayes_pymc.data.groups import Groups, column_named_by
from pacbayes_pymc.data.outliers import FAR, distances
from pacbayes_pymc.data.overlap.fingerprint import is_distinct
from pacbayes_pymc.data.split import ReservedRows, Split
from pacbayes_pymc.errors import PacBayesError, listing, warn

ByClass = Mapping[str, Rows]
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


def take(rows: ByClass, which: object) -> ByClass:
    """Select the same rows for every class."""
    return {name: own.take(which) for name, own in rows.items()}


def any_of(rows: ByClass) -> Rows:
    """Return one class's rows, for the response and the index that all share."""
    return next(iter(rows.values()))


@dataclass(frozen=True, eq=False)
class SavedClass:
    """What a file keeps of a class whose code is not at hand."""

    outcome: Outcome
    rows: Rows
    row_dim: str
    drawn: Variables

    def variables(self, theta: np.ndarray, by_row: bool) -> Variables:
        """Return the saved draws' values."""
        return self.drawn


Member = ClassWithData | SavedClass


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The classes by name, their prior weights, which sum to 1, and the split of their rows.

    `dropped` counts the rows of the user's table that some class could not use. `excerpt` has some
    rows of all its columns, which may show that the rows depend on each other. No file holds it.
    """

    members: Mapping[str, Member]
    prior_weights: np.ndarray
    split: Split
    dropped: int = 0
    excerpt: Mapping[Any, Any] = field(default_factory=dict)

    @property
    def has_code(self) -> bool:
        """False for classes that were loaded from a file alone."""
        return all(isinstance(member, ClassWithData) for member in self.members.values())

    @cached_property
    def classes(self) -> dict[str, ClassWithData]:
        """The members, for all that needs their code."""
        if not self.has_code:
            raise PacBayesError(
                "A file holds no code, so this needs the classes: use pb.load(path, classes)."
            )
        return {name: own for name, own in self.members.items() if isinstance(own, ClassWithData)}

    @property
    def first(self) -> ClassWithData:
        """Any of the classes. They share their rows and their response."""
        return next(iter(self.classes.values()))

    @property
    def outcome(self) -> Outcome:
        """The kind of response."""
        return next(iter(self.members.values())).outcome

    @property
    def rows(self) -> ByClass:
        """The rows that are weighed on, as each class reads them."""
        return {name: member.rows for name, member in self.members.items()}

    @property
    def y(self) -> np.ndarray:
        """Their responses."""
        return any_of(self.rows).y

    @property
    def size(self) -> int:
        """Their number."""
        return len(self.y)

    @property
    def data(self) -> dict[str, ClassData]:
        """The whole table, as each class reads it."""
        return {name: own.data for name, own in self.classes.items()}

    @property
    def table(self) -> ByClass:
        """Its rows, also those that are not weighed on."""
        return {name: own.rows for name, own in self.data.items()}

    @property
    def records(self) -> np.ndarray | None:
        """The unit of each of `rows`, unless each is one."""
        records = self.split.records
        return None if records is None else records[self.split.weighed]

    @cached_property
    def has_ties(self) -> bool:
        """Whether some records are equal to every class, and were taken for distinct."""
        rows = self.first.data.rows
        if self.split.groups or is_distinct(rows.y):
            return False
        hashes = sum(own.fingerprint(own.rows).keyed for own in self.data.values())
        return bool(len(pd.unique(hashes)) < self.split.record_count)

    @property
    def by_density(self) -> bool:
        """Whether some class is to be judged by its density, and not by its mean."""
        return any(own.predictor.by_density for own in self.classes.values())

    @property
    def joint(self) -> str | None:
        """Why some class has no result for each row, if one has none."""
        reasons = (own.predictor.joint for own in self.classes.values())
        return next(filter(None, reasons), None)

    @property
    def has_rows(self) -> bool:
        """Whether every class scores the rows of a table, one by one."""
        return all(own.predictor.has_rows for own in self.classes.values())

    def usable(self, data: Any, response: bool, groups: Any = None) -> tuple[Any, Any]:
        """Return new rows and their `groups`, without those that some class leaves out."""
        if data is None:
            return None, groups
        marks = {name: partial(own.unusable, response=response) for name, own in self.data.items()}
        data, groups, dropped = _usable(marks, data, groups)
        if dropped:
            warn(f"{dropped} of these rows are left out, {WHY_DROPPED}.")
        return data, groups

    def case_weights(self, rows: ByClass) -> np.ndarray:
        """Return how much each row counts in a mean score; on average 1."""
        stated = (own.predictor.case_weights(rows[name]) for name, own in self.classes.items())
        weights = next((own for own in stated if own is not None), np.ones(len(any_of(rows))))
        return weights / weights.mean()

    @cached_property
    def powers(self) -> np.ndarray:
        """How often the likelihood of each of `rows` counts. The classes agree on that."""
        found = self.first.predictor.powers(self.first.rows)
        return np.ones(self.size) if found is None else found

    @cached_property
    def repeats(self) -> np.ndarray:
        """How many equal cases each of `rows` stands for, which fractions of a weight do not."""
        return self.powers if (self.powers == self.powers.round()).all() else np.ones(self.size)

    @cached_property
    def count_column(self) -> Any:
        """The column of counts, if the rows are the cells of a table of cases."""
        columns = {own.predictor.count_column() for own in self.classes.values()}
        return columns.pop() if len(columns) == 1 else None

    def read(self, data: object, response: bool, new_groups: bool = False) -> ByClass:
        """Check and convert the user's rows; None means the training rows."""
        if data is None:
            return self.rows
        found = {}
        for name, own in self.classes.items():
            with naming(name):
                read = own.predictor.read_new_groups if new_groups else own.predictor.read
                found[name] = read(table_for(name, data), response)
        return found


def bind(
    named: Mapping[str, Specification],
    data: Any,
    weights: np.ndarray,
    sampling: Sampling,
    groups: Any = None,
    by_likelihood: bool = True,
) -> Ensemble:
    """Let every class read the table, check that all see the same responses, and split the rows.

    Classes that are to be weighed `by_likelihood` are brought to one measure.
    """
    dropped = 0
    if data is not None:
        marks = {name: own._unusable for name, own in named.items()}
        data, groups, dropped = _usable(marks, data, groups)
    read = {}
    for name, specification in named.items():
        with naming(name):
            table = None if data is None else table_for(name, data)
            read[name] = specification._read(_without_groups(specification, table, groups))
    read = in_one_order(read)
    _check_alike(read)
    rounded = to_round(read) if by_likelihood else []
    name, first = next(iter(read.items()))
    grouping = None
    if groups is not None:
        held = {key: values for own in read.values() for key, values in own.source.items()}
        table = Table(held) if data is None else table_for(name, data)
        column = column_named_by(groups)
        if data is None and column is not None and column not in table:
            raise PacBayesError(
                f"groups names {column!r}, but the models hold only {listing(held)}. Pass the "
                "table as `data`, or each row's label as `groups`."
            )
        grouping = groups_of(first, groups, table)
    records = records_of(read, {name: own.rows for name, own in read.items()}, grouping)
    split = split_of(read, records, grouping, sampling)
    seen = {} if data is None else excerpt(data_for(name, data), len(first.rows), first.kept)
    return Ensemble(bound_classes(read, split, sampling, rounded), weights, split, dropped, seen)


def _usable(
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


def groups_of(own: ClassData, groups: Any, table: Table) -> Groups | None:
    """Read the groups of the rows that a class has kept of this table."""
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


def split_of(
    read: Mapping[str, ClassData],
    records: np.ndarray | None,
    groups: Groups | None,
    sampling: Sampling,
) -> Split:
    """Set aside what the classes claim. A file's classes must find the same split again."""
    count = len(next(iter(read.values())).rows) if records is None else int(records.max()) + 1
    claims = {}
    for name, own in read.items():
        with naming(name):
            claims[name] = own.claim(count)
    training = {claim.training for claim in claims.values() if claim.training}
    if len(training) > 1:
        sizes = ", ".join(str(count - own) for own in sorted(training))
        raise PacBayesError(
            f"The classes have different numbers of rows to weigh on ({sizes}). Weights compare "
            "classes only on the same rows, so give all the same `holdout`."
        )
    claim = ReservedRows(max(training, default=0), max(claim.scaling for claim in claims.values()))
    order = sampling.seed.rng("reserved").permutation(count)
    return Split(order if records is None else order[records], records, claim, groups)


def bound_classes(
    read: Mapping[str, ClassData], split: Split, sampling: Sampling, rounded: Collection[str]
) -> dict[str, ClassWithData]:
    """Give each class the split, and a random stream of its own."""
    classes = {}
    for name, own in read.items():
        with naming(name):
            seed = sampling.seed.child("class", name)
            bound = own.bind(split, replace(sampling, seed=seed))
            classes[name] = on_held_back_rows(as_counts(bound) if name in rounded else bound, split)
            if prior := classes[name].prior:
                prior.check_labels(own.outcome.labels)
    return classes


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
