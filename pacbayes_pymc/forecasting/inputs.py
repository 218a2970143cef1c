"""What a class reads in each row, and whether that was known in time."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pacbayes_pymc.core.protocols import ClassData, ClassWithData
from pacbayes_pymc.core.provenance import Cause
from pacbayes_pymc.core.series import Series
from pacbayes_pymc.data import Rows, Table
from pacbayes_pymc.data.dependence.columns import Column
from pacbayes_pymc.data.dependence.levels import holds_means_of
from pacbayes_pymc.data.timeline import Timeline
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.forecasting.coming import cycle_of, part_of_date
from pacbayes_pymc.forecasting.lags import Cell, Lag, LagSearch


@dataclass(frozen=True, eq=False)
class Inputs:
    """One class's columns, as a user's table names them.

    Attributes
    ----------
    read
        Those that its mean reads.
    fixed
        What that reads besides, in arrays that no table can fill.
    """

    columns: Mapping[Any, Any]
    read: list[Any]
    fixed: Mapping[str, np.ndarray]
    y: np.ndarray
    timeline: Timeline

    @classmethod
    def of(cls, data: ClassData, timeline: Timeline) -> "Inputs":
        """Take the rows that have a response."""
        table, read, unnamed = data.regressors([None])
        kept = np.arange(len(data.rows)) if data.kept is None else np.flatnonzero(data.kept)
        matrices = [name for name in table if f"{name}[0]" in unnamed]
        fixed = {x: own[kept] for x, own in unnamed.items() if x.partition("[")[0] not in table}
        return cls(Table(table).take(kept), [*read, *matrices], fixed, data.rows.y, timeline)

    @cached_property
    def cells(self) -> dict[Cell, np.ndarray]:
        """The numbers that are read."""
        found: dict[Cell, np.ndarray] = {}
        for name, own in ({x: self.columns[x] for x in self.read} | dict(self.fixed)).items():
            values = np.asarray(own)
            if values.dtype.kind in "biuf":
                columns = values.reshape(len(values), -1).astype(float).T
                found |= {
                    (name, x): c for x, c in zip(np.ndindex(values.shape[1:]), columns, strict=True)
                }
        return found

    def lags(self, known: np.ndarray | None = None) -> dict[Cell, Lag]:
        """Find the lags in the marked rows, and the leaks, which are not `back` at all."""
        if not self.cells or self.y.ndim > 1:
            return {}
        return self._search(known).among(self.cells)

    def _search(self, known: np.ndarray | None) -> LagSearch:
        known = np.ones(len(self.y), dtype=bool) if known is None else known
        return LagSearch(self.y.astype(float), self.timeline, known)

    def stated(self, column: Any, back: int, found: Mapping[Cell, Lag]) -> Lag:
        """Return the lag that the user has stated, unless the training rows belie it."""
        cell, values = (column, ()), np.asarray(self.columns[column])
        if cell in found and found[cell].back == back:
            return found[cell]
        if values.ndim > 1 or values.dtype.kind not in "biuf" or self.y.ndim > 1:
            raise PacBayesError(f"A lag is one number in each row, and {column!r} is not.")
        if lag := self._search(None).stated(cell, values.astype(float), back):
            return lag
        truth = "it is not. Leave it out of `lags`"
        if cell in found:
            truth = f"it is made from the one {found[cell].back} steps back"
        elif not self.timeline.has_series:
            truth = "it is not. In a panel, fit with `groups`"
        raise PacBayesError(
            f"lags says that {column!r} is the response {back} steps back, but in the training "
            f"rows {truth}."
        )

    def leak(self, lags: Mapping[Cell, Lag], histories: Collection[Any]) -> str | None:
        """Name a column that is made from its row's own response, or from a later one."""
        for cell, values in self.cells.items() if self.y.ndim == 1 else ():
            name, back = cell[0], lags[cell].back if cell in lags else 1
            if back < 0 or (back == 0 and name not in histories):
                which = "a later response" if back else "the row's own response"
                return f"{name!r} is made from {which} (shift it, so that it holds earlier ones)"
            columns = () if cell in lags else Column.of(name, values, "predictor")
            if any(holds_means_of(own, self.y.astype(float)) for own in columns):
                return f"{name!r} is a mean of responses that include its row's own or later ones"
        return None

    def taken_as_given(self, lags: Mapping[Cell, Lag], histories: Collection[Any]) -> list[Any]:
        """Name the columns that are neither lags, nor clocks or seasons."""
        unexplained = {name for name, place in self.cells if (name, place) not in lags}
        numbers = {name for name, _ in self.cells}
        columns = {name: self.columns[name] for name in self.read} | dict(self.fixed)
        return [
            name
            for name, own in columns.items()
            if (name in unexplained or name not in numbers)
            and name not in histories
            and not (part_of_date(own, self.timeline) or cycle_of(own, self.timeline))
        ]


def density_obstacle(own: ClassWithData, series: Series, rows: Rows) -> str | None:
    """Say why a class has no density to score. Its own test would take a lag for a copy."""
    found = own.provenance.density_obstacle(rows)
    if found and found.cause is Cause.COPIED_RESPONSE:
        shuffled = rows.take(np.random.default_rng(0).permutation(len(rows)))
        found = None if series.histories else own.provenance.density_obstacle(shuffled)
    return found.text if found else None
