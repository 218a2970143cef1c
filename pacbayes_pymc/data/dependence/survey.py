"""All signs together, for some rows of a table."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.data.dependence import levels, order
from pacbayes_pymc.data.dependence.columns import Column, autocorrelation, correlation
from pacbayes_pymc.data.dependence.sorting import Sorting
from pacbayes_pymc.data.groups import group_means
from pacbayes_pymc.data.table import as_pandas

# A long table is surveyed in so many runs of so many consecutive rows.
_RUNS = 8
_RUN_LENGTH = 500
# A column rises if it follows the rows' positions so closely. Three equal blocks have 0.94.
_RISING = 0.9


def surveyed_rows(size: int) -> np.ndarray:
    """Return the positions of the rows that a survey reads."""
    if size <= _RUNS * _RUN_LENGTH:
        return np.arange(size)
    starts = np.linspace(0, size - _RUN_LENGTH, _RUNS).astype(int)
    return (starts[:, None] + np.arange(_RUN_LENGTH)).ravel()


def excerpt(data: Any, size: int, kept: np.ndarray | None = None) -> dict[Any, Any]:
    """Copy the surveyed rows, of `size` that were `kept`, from all that has a value for each.

    Nothing is checked, since no class need read these columns.
    """
    rows = surveyed_rows(size)
    if kept is not None:
        rows, size = np.flatnonzero(kept)[rows], len(kept)
    given = as_pandas(data).items()
    columns = {name: pd.Series(own) if isinstance(own, list) else own for name, own in given}
    return {
        name: getattr(own, "iloc", own)[rows]
        for name, own in columns.items()
        if isinstance(own, pd.Series | pd.DataFrame | np.ndarray) and own.shape[:1] == (size,)
    }


@dataclass(frozen=True, eq=False)
class RowSurvey:
    """Rows with their responses, a fit's residuals, and every column that is known of them."""

    response: np.ndarray
    residuals: np.ndarray
    columns: list[Column]

    @classmethod
    def of(
        cls,
        response: np.ndarray,
        residuals: np.ndarray,
        read: Mapping[Any, Any],
        unread: Mapping[Any, Any],
        factors: Collection[Any],
    ) -> "RowSurvey":
        """Give each column its role. Of columns that say the same, the first read one is kept."""
        (own,) = Column.of("the response", response, "response")
        columns = {own.signature: own}
        for name, values in {**dict.fromkeys(read), **unread, **read}.items():
            role = "factor" if name in factors else "predictor" if name in read else "unread"
            for column in Column.of(name, values, role):
                if not _relabels(column, own):
                    columns.setdefault(column.signature, column)
        return cls(own.numbers, residuals, _with_coded_factors(list(columns.values())))

    def take(self, which: np.ndarray) -> "RowSurvey":
        """Select rows."""
        columns = [own.take(which) for own in self.columns]
        return RowSurvey(self.response[which], self.residuals[which], columns)

    def of_units(self, units: np.ndarray) -> "RowSurvey":
        """Return each unit's first row, with the unit's mean response and residual."""
        codes = pd.factorize(units)[0]
        firsts = np.unique(codes, return_index=True)[1]
        response, residuals = (group_means(x, codes) for x in (self.response, self.residuals))
        return RowSurvey(response, residuals, [own.take(firsts) for own in self.columns])

    @cached_property
    def clocks(self) -> list[Column]:
        """The predictors that rise in equal steps, and any dates."""
        found = (own for own in self.columns if own.role != "unread" or own.kind == "date")
        return [own for own in found if own.has_ticks]

    @cached_property
    def trends(self) -> list[Column]:
        """The columns that rise or fall along with the responses, from the first row to the last.

        The table may be a sample that was sorted by them, or a series that goes on beyond them.
        """
        response, *others = self.columns
        place = np.arange(len(self.response))
        drift = max(abs(correlation(place, response.codes)), autocorrelation(response.codes))
        if drift <= order.limit_for(len(place)):
            return []
        if response in self._sorting.keys:  # any column may then rise, such as a later numbering
            others = [own for own in others if own.role != "unread"]
        rising = (x for x in others if x.levels > 1 and abs(correlation(place, x.codes)) > _RISING)
        # Names are numbered as they come, so those of single rows always rise.
        found = [own for own in rising if own.kind != "label" or 2 * own.levels <= len(place)]
        found = [own for own in found if not own.numbers_rows]
        return sorted(found, key=lambda own: (not own.is_clock, own.role != "unread"))

    @cached_property
    def _sorting(self) -> Sorting:
        return Sorting.of(self.columns)

    @cached_property
    def neighbours(self) -> order.Neighbours:
        """How alike neighbouring rows are. Residuals hide that, given a lag or a trend."""
        found = order.of_residuals(self.residuals, self.columns, self._sorting)
        if found.are_alike:
            return found
        return order.of_series(self.response, self.columns, self._sorting) or found

    @cached_property
    def memorable_groups(self) -> Column | None:
        """A column of groups that the predictors could learn by heart, if there is one."""
        return levels.memorable_groups(self.response, self.residuals, self.columns)

    @cached_property
    def grouping(self) -> Column | None:
        """A column whose levels share their residuals, if there is one."""
        return next(iter(levels.groupings(self.residuals, self.columns)), None)


def _with_coded_factors(columns: list[Column]) -> list[Column]:
    """Take a column for a factor if the predictors flag all its levels but one."""
    tokens = np.random.default_rng(0).integers(2**32, size=len(columns[0].numbers))
    flags = [own for own in columns if own.role == "predictor" and own.levels == 2]
    flagged = [np.bincount(own.codes, tokens) for own in flags]

    def is_coded(column: Column) -> bool:
        if column.role in ("response", "factor") or not 2 < column.levels <= len(flags) + 1:
            return False
        return int(np.isin(np.bincount(column.codes, tokens), flagged).sum()) >= column.levels - 1

    return [replace(own, kind="label", role="factor") if is_coded(own) else own for own in columns]


def _relabels(column: Column, response: Column) -> bool:
    if column.kind != "label" or column.levels != response.levels:
        return False
    return len(pd.unique(column.codes * column.levels + response.codes)) == column.levels
