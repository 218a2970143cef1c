"""Whether rows can pass for an independent sample, and of which rows they are one."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.ensemble import ByClass, Ensemble, any_of, take
from pacbayes_pymc.averaging.reading import data_for
from pacbayes_pymc.averaging.records import records_of
from pacbayes_pymc.data.dependence.columns import Column
from pacbayes_pymc.data.dependence.levels import holds_means_of
from pacbayes_pymc.data.dependence.order import Neighbours
from pacbayes_pymc.data.dependence.survey import RowSurvey, excerpt, surveyed_rows
from pacbayes_pymc.data.groups import Groups
from pacbayes_pymc.data.split import Split, copies_in
from pacbayes_pymc.errors import listing

# Residuals need only a rough mean.
_DRAWS = 50
# A factor with fewer levels is a trait, of which new rows will bring no others.
_FEWEST_GROUPS = 5


@dataclass(frozen=True, eq=False)
class RowSample:
    """Rows that a bound is to take for independent: the training rows, or held-out ones.

    Attributes
    ----------
    columns
        The surveyed rows of the user's columns, whether a class reads them or not.
    split
        Their records and groups.
    """

    average: Average
    rows: ByClass
    columns: Mapping[Any, Any]
    split: Split

    @classmethod
    def of_training(cls, average: Average) -> "RowSample":
        """Take the rows of a fit."""
        ensemble = average.ensemble
        columns = dict(ensemble.excerpt)
        for own in ensemble.data.values():
            columns |= excerpt(own.source, len(own.rows), own.kept)
        return cls(average, ensemble.table, columns, ensemble.split)

    @classmethod
    def of_fresh(
        cls, average: Average, data: Any, rows: ByClass, groups: Groups | None
    ) -> "RowSample":
        """Take rows that were read from new `data`. None of them is set aside."""
        size = len(any_of(rows))
        records = records_of(average.ensemble.data, rows, groups)
        split = Split(np.arange(size) if records is None else records, records, groups=groups)
        return cls(average, rows, excerpt(data_for(next(iter(rows)), data), size), split)

    @cached_property
    def _survey(self) -> RowSurvey:
        ensemble = self.average.ensemble
        positions = surveyed_rows(len(any_of(self.rows)))
        rows = take(self.rows, positions)
        read = _predictors(ensemble, rows)
        for own in ensemble.data.values():
            read |= {name: self.columns[name] for name in own.source if name in self.columns}
        index = any_of(rows).index
        unread = {
            index.names[level] or "index": pd.Series(index.get_level_values(level))
            for level in range(index.nlevels)
            if index.names[level] or index.get_level_values(level).dtype.kind not in "iu"
        } | dict(self.columns)
        for columns in (read, unread):
            columns.pop(ensemble.outcome.name, None)
        factors = {name for own in ensemble.classes.values() for name in own.provenance.factors()}
        survey = RowSurvey.of(*_residuals(self.average, rows), read, unread, factors)
        if self.split.records is None or self.split.grouped:
            return survey
        return survey.take(~copies_in(len(positions), self.split.records[positions], None))

    @cached_property
    def neighbours(self) -> Neighbours | None:
        """How alike neighbouring units are, unless the user has vouched for them."""
        if self.split.vouched:
            return None
        if (records := self.split.records) is None or not self.split.grouped:
            return self._survey.neighbours
        return self._survey.of_units(records[surveyed_rows(len(records))]).neighbours

    @property
    def is_series(self) -> bool:
        """Whether the rows may follow each other in time, so that leaving one out tells little."""
        if self.neighbours is None:
            return False
        return self.neighbours.are_alike or any(x.role != "unread" for x in self._survey.clocks)

    @cached_property
    def dependence(self) -> str | None:
        """Why the units cannot be taken for independent, with what to pass."""
        found = self.neighbours
        if found is None:
            return None
        memorable = None if self.split.grouped else self._survey.memorable_groups
        if found.are_alike:
            units = "groups" if self.split.grouped else "rows"
            order = f" in the order of {self._named(found.along)}" if found.reordered else ""
            sign = f"neighbours{order} are alike (correlation {found.correlation:.2f})"
            finding = f"the {units} seem to depend on each other: {sign}"
            return self._advice(finding, found.explained_by, found.along)
        if memorable is not None:
            return self._advice(
                f"the rows depend on each other: they come in {memorable.levels} groups, which "
                "the predictors can learn by heart",
                memorable,
            )
        return None

    def _advice(self, finding: str, cause: Column | None, clock: Column | None = None) -> str:
        grouped = "If they come in groups, name those by `groups=`"
        if cause is not None and cause.name in self.columns:
            grouped = f"The column {cause.name!r} would explain it: pass groups={cause.name!r}"
        is_time = clock is not None and (clock.kind == "date" or clock.counts.max() == 1)
        series = f"A series, as {self._named(clock)} suggests," if is_time else "A series"
        is_column = is_time and clock is not None and clock.name in self.columns
        order = f"order={clock.name!r}" if clock and is_column else "its times as `order=`"
        return (
            f"{finding}. {grouped}. {series} needs a bound on forecasts: pass {order}. If the "
            "rows are an independent sample after all, pass groups='rows'"
        )

    @cached_property
    def obstacle(self) -> str | None:
        """Why these rows give no certificate, if they do not."""
        y = any_of(self.rows).y
        # Only a column that has ties in a part of the rows can hold means.
        tied = {own.name for own in self._survey.columns if own.counts.max() > 1}
        for name, values in _predictors(self.average.ensemble, self.rows).items():
            for column in Column.of(name, values, "predictor") if name in tied else ():
                if y.ndim == 1 and holds_means_of(column, y.astype(float)):
                    return (
                        f"{self._named(column)} is made from the response, as its mean within "
                        "groups of these rows. Take those means from other rows, or give the "
                        "model the groups themselves"
                    )
        return self.dependence

    @cached_property
    def _limits(self) -> tuple[list[Column], list[Column]]:
        """The columns that new rows must stay within: their groups, and their ranges."""
        survey = self._survey
        groups = [x for x in survey.columns if x.role == "factor" and x.levels >= _FEWEST_GROUPS]
        if self.split.vouched:
            return groups, []
        if self.split.grouped:
            return [], survey.clocks
        groups = groups or list(filter(None, [survey.grouping]))
        sizes = {own.levels for own in groups}  # their own numbers say nothing more
        spans = survey.clocks or [own for own in survey.trends if own.levels not in sizes][:1]
        labelled = [own for own in spans if own.kind == "label"]
        return groups + labelled, [own for own in spans if own not in labelled]

    def scope(self, training: "RowSample | None" = None) -> str:
        """Say which new rows a bound is for, in words to follow "on new rows".

        Held-out rows may be too few to show what limits the `training` rows.
        """
        groups, spans = self._limits
        parts = []
        if training is not None and self.split.groups is None:
            groups = groups + training._limits[0]
            names = {own.name for own in training._limits[1] if own.name in self.columns}
            spans = [own for own in self._survey.columns if own in spans or own.name in names]
            if training.dependence:
                parts.append("from the same groups or period as these")
        if groups:
            named = " and ".join(dict.fromkeys(map(self._named, groups)))
            parts.append(f"of the same groups (the levels of {named} that occur here)")
        for own in spans:
            span = f"from {own.numbers.min():.10g} to {own.numbers.max():.10g}"
            span = "within the period of these rows" if own.kind == "date" else span
            parts.append(f"with {self._named(own)} {span}")
        labels = self.average.ensemble.outcome.labels
        y = any_of(self.rows).y
        if labels is not None and not np.ptp(y):
            parts.append(f"with the label {listing([labels[y[0]]])}")
        return ", ".join(parts)

    def _named(self, column: Column | None) -> str:
        assert column is not None
        is_known = column.name in self.columns or column.role == "unread"
        return repr(column.name) if is_known else "a predictor"


def _predictors(ensemble: Ensemble, rows: ByClass) -> dict[Any, Any]:
    """Return the columns that the classes learn from, in their own units."""
    found = (own.fingerprint(rows[name]).rows.inputs for name, own in ensemble.data.items())
    return {name: values for inputs in found for name, values in inputs.items()}


def _residuals(average: Average, rows: ByClass) -> tuple[np.ndarray, np.ndarray]:
    """Return a response and a residual for each row: of a label's code, or of the first value."""
    y = any_of(rows).y
    with np.errstate(all="ignore"):
        mean = np.nan_to_num(average.thinned(_DRAWS).mean(rows))
    if y.ndim > 1:
        return y[:, 0], y[:, 0] - mean[:, 0]
    return y, y - (mean if mean.ndim == 1 else mean @ np.arange(mean.shape[1]))
