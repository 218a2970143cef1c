"""The classes of an average with their rows, before any is fitted."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.core.draws import Sampling, Variables
from pacbayes_pymc.core.protocols import BoundClass, ClassData, Specification, naming
from pacbayes_pymc.data import Fingerprint, Outcome, Rows, Table
from pacbayes_pymc.data.outliers import FAR, distances
from pacbayes_pymc.data.repeats import find_records
from pacbayes_pymc.data.split import Claim, Split
from pacbayes_pymc.errors import PacBayesError

ByClass = Mapping[str, Rows]
# Two classes may hold the same response, one of them in single precision.
_SINGLE_PRECISION = 1e-6


class OwnData(dict[str, Any]):
    """Data by class, for classes that give one name to different containers."""


def table_for(name: str, data: object) -> Table:
    """Return the table that one class reads."""
    return Table(data[name] if isinstance(data, OwnData) else data)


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


Member = BoundClass | SavedClass


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The classes by name, their prior weights, which sum to 1, and the split of their rows."""

    members: Mapping[str, Member]
    prior_weights: np.ndarray
    split: Split

    @property
    def has_code(self) -> bool:
        """False for classes that were loaded from a file alone."""
        return all(isinstance(member, BoundClass) for member in self.members.values())

    @cached_property
    def classes(self) -> dict[str, BoundClass]:
        """The members, for all that needs their code."""
        if not self.has_code:
            raise PacBayesError(
                "A file holds no code, so this needs the classes: use pb.load(path, classes)."
            )
        return {name: own for name, own in self.members.items() if isinstance(own, BoundClass)}

    @property
    def first(self) -> BoundClass:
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

    @cached_property
    def certified_rows(self) -> ByClass:
        """The rows that shaped no class's prior."""
        certified = self.split.certified[self.split.weighed]
        return self.rows if certified.all() else take(self.rows, certified)

    @property
    def certified_records(self) -> np.ndarray | None:
        """The record of each of `certified_rows`, if some rows are copies."""
        records = self.split.records
        return None if records is None else records[self.split.certified]

    @cached_property
    def has_ties(self) -> bool:
        """Whether some records are equal to every class, and were taken for distinct."""
        rows = self.first.data.rows
        if len(pd.unique(rows.y)) == len(rows):
            return False
        hashes = sum(own.fingerprint(own.rows).keyed for own in self.data.values())
        return bool(len(pd.unique(hashes)) < self.split.record_count)

    def read(self, data: object, response: bool) -> ByClass:
        """Check and convert the user's rows; None means the training rows."""
        if data is None:
            return self.rows
        found = {}
        for name, own in self.classes.items():
            with naming(name):
                found[name] = own.predictor.read(table_for(name, data), response)
        return found


def bind(
    named: Mapping[str, Specification], data: Any, weights: np.ndarray, sampling: Sampling
) -> Ensemble:
    """Let every class read the table, check that all see the same responses, and split the rows."""
    read = {}
    for name, specification in named.items():
        with naming(name):
            read[name] = specification._read(None if data is None else table_for(name, data))
    _check_alike(read)
    records = records_of(read, {name: own.rows for name, own in read.items()})
    split = split_of(read, records, sampling)
    return Ensemble(bound_classes(read, split, sampling), weights, split)


def records_of(read: Mapping[str, ClassData], rows: ByClass) -> np.ndarray | None:
    """Number the record of each row, if some rows are copies that chance cannot explain.

    Rows are copies only if no class can tell them apart.
    """
    first = any_of(rows)
    if len(pd.unique(first.y)) == len(first):
        return None
    columns = {
        f"{name} {key}": values
        for name, own in read.items()
        for key, values in own.fingerprint(rows[name]).rows.inputs.items()
    }
    return find_records(Fingerprint.of(Rows(columns, first.y, first.index)))


def split_of(
    read: Mapping[str, ClassData], records: np.ndarray | None, sampling: Sampling
) -> Split:
    """Set aside what the classes claim. A file's classes must find the same split again."""
    count = len(next(iter(read.values())).rows) if records is None else int(records.max()) + 1
    claims = {}
    for name, own in read.items():
        with naming(name):
            claims[name] = own.claim(count)
    training = {claim.training for claim in claims.values()}
    if len(training) > 1 and 0 in training:
        raise PacBayesError(
            "An Estimator is weighed on held-back rows and other classes on all rows, so they "
            "cannot share an average. Fit them apart, or use pb.Estimator(pb.PACBayesRegressor())."
        )
    if len(training) > 1:
        sizes = ", ".join(str(count - claim.training) for claim in claims.values())
        raise PacBayesError(
            f"The classes have different numbers of rows to weigh on ({sizes}). Weights compare "
            "classes only on the same rows, so give all the same `holdout`."
        )
    claim = Claim(training.pop(), max(claim.pilot for claim in claims.values()))
    return Split.at_random(count, records, claim, sampling.seed.rng("reserved"))


def bound_classes(
    read: Mapping[str, ClassData], split: Split, sampling: Sampling
) -> dict[str, BoundClass]:
    """Give each class the split, and a random stream of its own."""
    classes = {}
    for name, own in read.items():
        with naming(name):
            seed = sampling.seed.child("class", name)
            classes[name] = own.bind(split, replace(sampling, seed=seed))
    return classes


def _check_alike(read: Mapping[str, ClassData]) -> None:
    (first_name, first), *others = read.items()
    for name, other in others:
        if difference := _difference(first, other):
            raise PacBayesError(
                f"Classes {first_name!r} and {name!r} have {difference}. Weights compare classes "
                "only on the same rows of the same response."
            )


def _difference(first: ClassData, other: ClassData) -> str | None:
    if len(first.rows) != len(other.rows):
        return f"different numbers of rows to weigh on ({len(first.rows)}, {len(other.rows)})"
    if first.outcome.labels != other.outcome.labels:
        return "different kinds of response, or different labels"
    y = first.rows.y
    # An outlier widens the tolerance for its own row only.
    spread = np.maximum(np.ptp(y[distances(y) <= FAR]), np.abs(y - np.median(y)))
    if (np.abs(y - other.rows.y) > _SINGLE_PRECISION * spread).any():
        return "different responses"
    return None
