"""Rows in which one column is set to other values, and the classes' mean predictions on them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.ensemble import Ensemble
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.protocols import Regressors
from pacbayes_pymc.data import Rows, Table, blocks
from pacbayes_pymc.data.alignment import aligned
from pacbayes_pymc.data.dependence.derived import derived_from
from pacbayes_pymc.data.table import as_pandas
from pacbayes_pymc.errors import PacBayesError, listing
from pacbayes_pymc.losses import Loss

# Enough names to find the one that was meant.
_LISTED = 20
_BY_NAME = "Give a matrix's columns names, as in pb.ModelClass(model, inputs={'X': ['a', 'b']})."


@dataclass(frozen=True, eq=False)
class Scenario:
    """Some rows, in groups, with a column that can be set while all others stay.

    Attributes
    ----------
    data
        The user's rows. None means the training table's.
    by
        The columns that form groups, or a label for each row.
    hold
        The columns that may stay as they are, although they follow the one that is set.
    places
        The positions of the rows to keep, unless all are.
    """

    ensemble: Ensemble
    column: Any
    data: Any = None
    by: Any = None
    hold: Collection[Any] = ()
    new_groups: bool = False
    places: np.ndarray | None = None

    @classmethod
    def checked(
        cls, ensemble: Ensemble, column: Any, data: Any, by: Any, hold: Any, new_groups: bool
    ) -> "Scenario":
        """Refuse a column that cannot be set alone, and leave out the rows that a class does."""
        for name, own in ensemble.classes.items():
            if not own.predictor.has_rows:
                raise PacBayesError(
                    f"Class {name!r} has no rows in which a column could be set. Write the effect "
                    "as a Deterministic, and use fit.estimate."
                )
        if not pd.api.types.is_hashable(column):
            raise PacBayesError("column must be the name of one column.")
        data, by = ensemble.usable(as_pandas(data), False, as_pandas(by))
        hold = list(hold) if pd.api.types.is_list_like(hold) else [hold]
        found = cls(ensemble, column, data, by, hold, new_groups)
        found._check_column()
        found._check_others()
        if data is not None:
            Table(data).require([column])
            for name in found.readers:  # the user's own values get the checks that `predict` makes
                found.rows(name)
        return found

    @cached_property
    def _regressors(self) -> dict[str, Regressors]:
        """Each class's, on the rows that it has kept."""
        by = self.by if isinstance(self.by, list | tuple) else [self.by]
        asked = [self.column, *(own for own in by if isinstance(own, str))]
        found = {}
        for name, own in self.ensemble.data.items():
            table, read, unnamed = own.regressors(asked)
            if own.kept is not None:
                table, unnamed = (Table(x).take(own.kept) for x in (table, unnamed))
            found[name] = Regressors(table, read, unnamed)
        return found

    @cached_property
    def readers(self) -> list[str]:
        """The classes whose mean reads the column."""
        return [name for name, own in self._regressors.items() if self.column in own.read]

    def _check_column(self) -> None:
        if self.readers:
            if any(np.ndim(self._regressors[x].table[self.column]) > 1 for x in self.readers):
                raise PacBayesError(f"{self.column!r} has several values in a row. Split it.")
            return
        regressors = self._regressors.values()
        read = dict.fromkeys(name for own in regressors for name in own.read)
        cause = f"No class's mean reads a column {self.column!r}."
        if str(self.column) == self.ensemble.outcome.name:
            cause = f"{self.column!r} is the response."
        remedy = f" Put each predictor in a pm.Data. {_BY_NAME}"
        raise PacBayesError(
            f"{cause} The predictors are {listing(read, _LISTED) or 'none'}."
            + remedy * any(own.unnamed for own in regressors)
        )

    @cached_property
    def training(self) -> pd.Series:
        """The column's training values. A model's labels give way to the codes of the table."""
        held = {x: Table(self._regressors[x].table).vector(self.column) for x in self.readers}
        first = min(held, key=lambda x: (held[x].dtype == "category", held[x].dtype.kind == "f"))
        for name, own in held.items():
            if not _are_same(held[first], own):
                raise PacBayesError(
                    f"Classes {first!r} and {name!r} hold different values as {self.column!r}. "
                    "Give both the raw column, and transform it inside the model."
                )
        return held[first]

    def _check_others(self) -> None:
        """Refuse a class that reads a copy of the column in any form, which would not change."""
        others = {}
        for name, (table, read, unnamed) in self._regressors.items():
            for key, values in {
                **{x: table[x] for x in read if x != self.column},
                **unnamed,
            }.items():
                if np.ndim(values) == 1:
                    others[name, key] = pd.Series(values)
                else:
                    flat = np.reshape(np.asarray(values), (len(values), -1)).T
                    others |= {(name, f"{key}[{k}]"): pd.Series(x) for k, x in enumerate(flat)}
        firsts: dict[Any, tuple[str, Any]] = {}
        for key, values in list(others.items()):
            if (first := firsts.setdefault(key[1], key)) != key and values.equals(others[first]):
                del others[key]
        named = {x for name in self.readers for x in self._regressors[name].read}
        found = derived_from(self.training, others, {key for key in others if key[1] in named})
        if found := [key for key in found if key[1] not in self.hold]:
            names = list(dict.fromkeys(key for _, key in found))
            raise PacBayesError(
                f"{listing(names)} would not change with {self.column!r}, but in the training rows "
                f"follows from it (class {listing(dict.fromkeys(name for name, _ in found))}). "
                "Compute it inside the class: in a formula as I(x**2) or x:z, in a PyMC model "
                "from a pm.Data of the raw column. "
                + f"{_BY_NAME} " * any("[" in str(name) for name in names)
                + f"If it is meant to stay as it is, pass hold={names}."
            )

    @cached_property
    def _tables(self) -> dict[str, Mapping[Any, Any]]:
        tables = {}
        for name, own in self._regressors.items():
            table = own.table
            if self.data is not None:  # a container's own name would come before its columns'
                source = self.ensemble.data[name].source
                table = {k: x for k, x in self.data.items() if k in table or k not in source}
            tables[name] = table if self.places is None else Table(table).take(self.places)
        return tables

    @cached_property
    def _alone(self) -> dict[str, Ensemble]:
        members = self.ensemble.members.items()
        return {name: replace(self.ensemble, members={name: own}) for name, own in members}

    @cached_property
    def index(self) -> pd.Index:
        """The rows' labels."""
        return Table(self._tables[self.readers[0]]).index([self.column])

    @cached_property
    def values(self) -> pd.Series:
        """What the column holds in the rows."""
        values = self.training if self.data is None else Table(self.data).vector(self.column)
        return values if self.places is None else values.iloc[self.places]

    def rows(self, name: str) -> Rows:
        """Return the rows as they are."""
        rows = self.ensemble.data[name].rows
        if self.data is not None:
            rows = self._alone[name].read(self.data, False, self.new_groups)[name]
        return rows if self.places is None else rows.take(self.places)

    def rows_at(self, name: str, value: Any) -> Rows:
        """Return the rows with one value in the column, or with an array's value for each."""
        values = (
            value
            if isinstance(value, np.ndarray)
            else pd.Index([value], tupleize_cols=False).repeat(len(self.index))
        )
        dtype = self.training.dtype
        is_level = dtype == "category" and values is not value and value in list(dtype.categories)
        column = pd.Series(values, self.index, dtype if is_level else None)
        table = {**self._tables[name], self.column: column}
        return self._alone[name].read(table, False, self.new_groups)[name]

    @cached_property
    def groups(self) -> tuple[np.ndarray, pd.Index | None]:
        """Each row's group, and the groups' labels if there is a `by`."""
        if self.by is None:
            return np.zeros(len(self.index), dtype=int), None
        table = Table(self._by_columns())
        table.require(table.names)
        columns = [table.vector(name).rename(name) for name in table.names]
        if len(columns) == 1:
            codes, labels = pd.factorize(columns[0], sort=True)
            return codes, pd.Index(list(labels), name=table.names[0])
        codes, labels = pd.MultiIndex.from_arrays(columns).factorize(sort=True)
        return codes, labels.set_names(table.names)

    def _by_columns(self) -> dict[Any, Any]:
        by, size = self.by, len(self.index)
        known = {k: x for own in self._tables.values() for k, x in own.items()}
        known |= {self.column: self.values.set_axis(self.index)}
        if self.data is not None:
            known = dict(self.data.items())
        names = list(by) if isinstance(by, list | tuple) else [] if np.ndim(by) else [by]
        if names and all(pd.api.types.is_hashable(name) and name in known for name in names):
            return {name: known[name] for name in names}
        if isinstance(by, pd.Series) and by.index.is_unique and self.index.isin(by.index).all():
            by = by.loc[self.index]
        if np.shape(by) == (size,):
            name = getattr(by, "name", None)
            return {"by" if name is None else name: aligned(by, self.index, "by")}
        remedy = " The fit keeps only those that a class reads, so pass the table as `data`."
        raise PacBayesError(
            f"by must name columns, or give one label for each of the {size} rows. The columns are "
            f"{listing(known, _LISTED)}." + remedy * (self.data is None)
        )

    @cached_property
    def shares(self) -> np.ndarray:
        """Each row's share of its group, by the case weights if a class has any."""
        weights = np.ones(len(self.index))
        for name, own in self.ensemble.classes.items():
            if own.predictor.case_weights(own.rows) is not None:
                stated = own.predictor.case_weights(self.rows(name))
                weights = weights if stated is None else stated
                break
        codes = self.groups[0]
        totals = np.bincount(codes, weights)
        if not totals.all():
            raise PacBayesError("All rows of a group have the weight 0. Leave them out.")
        return weights / totals[codes]

    def by_group(self, values: np.ndarray) -> np.ndarray:
        """Return each group's mean of a value for each row."""
        return np.bincount(self.groups[0], self.shares * values)

    def means(
        self,
        name: str,
        theta: np.ndarray,
        rows: Rows,
        loss: Loss,
        seed: Seed,
        factors: Sequence[np.ndarray | float] = (1.0,),
    ) -> np.ndarray:
        """Return factors × draws × groups × values: the mean of a factor times the prediction."""
        codes = self.groups[0]
        width = self.ensemble.outcome.width
        weights = np.array([self.shares * own for own in factors])
        found = np.zeros((len(factors), len(theta), codes.max() + 1, width))
        for draws, part, means in predicted(self.ensemble, name, theta, rows, loss, seed):
            present, places = np.unique(codes[part], return_inverse=True)
            members = places[:, None] == np.arange(len(present))
            means = np.moveaxis(means.reshape(len(means), -1, width), 2, 0)
            for total, own in zip(found, weights, strict=True):
                total[draws, present] += np.moveaxis(means @ (members * own[part, None]), 0, 2)
        return found


def predicted(
    ensemble: Ensemble, name: str, theta: np.ndarray, rows: Rows, loss: Loss, seed: Seed
) -> Iterator[tuple[slice, slice, np.ndarray]]:
    """Yield some draws, some rows and their means, as `predict` has them, until all are done."""
    own = ensemble.classes[name]
    width = ensemble.outcome.width
    whole = slice(None)
    if rows.new_groups and own.predictor.parametric:  # a new group's rows share its effects
        for part in blocks(len(theta), len(rows) * width):
            rng = seed.rng("new groups", name, part.start)
            yield part, whole, loss._restrict(own.predictor.predict_jointly(theta[part], rows, rng))
        return
    for part in blocks(len(rows), len(theta) * width, fewest=own.fewest_rows):
        yield whole, part, loss._restrict(own.predictor.predict(theta, rows.take(part)))


def _are_same(first: pd.Series, second: pd.Series) -> bool:
    """A model may know the labels of what a table has as codes, or have it in single precision."""
    forms = [second, second.cat.codes] if second.dtype == "category" else [second]
    for form in forms:
        try:
            if np.allclose(first.to_numpy(float), form.to_numpy(float), 1e-6, 0, equal_nan=True):
                return True
        except (TypeError, ValueError):
            if (first.to_numpy(str) == form.to_numpy(str)).all():
                return True
    return False
