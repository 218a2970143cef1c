"""A finished fit goes on from its last row."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.protocols import for_each, naming
from pacbayes_pymc.core.series import Ahead, Paths, Series
from pacbayes_pymc.data import Table
from pacbayes_pymc.data.timeline import Timeline
from pacbayes_pymc.errors import PacBayesError, check_count, listing
from pacbayes_pymc.forecasting.coming import Coming, rows_for
from pacbayes_pymc.forecasting.course import learns_no_noise
from pacbayes_pymc.forecasting.inputs import Inputs
from pacbayes_pymc.forecasting.lags import Cell, Lag

# With more draws × rows than this, a class's draws are thinned, though not below the second number.
_MOST_CELLS = 10**7
_FEWEST_DRAWS = 200
_MOST_STEPS = 10**5
# A lag that is given may differ from the true one by this share of its spread.
_AGREEMENT = 0.05


@dataclass(frozen=True, eq=False)
class Future:
    """An average whose rows are in an order: its own, or else the table's."""

    average: Average
    seed: Seed

    @cached_property
    def timeline(self) -> Timeline:
        """When the training rows came about."""
        ensemble = self.average.ensemble
        if ensemble.split.timeline is not None:
            return ensemble.split.timeline
        if ensemble.split.grouped or not ensemble.scores_rows:
            raise PacBayesError(
                "This fit does not know how its rows follow each other. Fit with `order=`: a "
                "column of times, or 'rows' for the table's own order."
            )
        return Timeline(pd.RangeIndex(len(ensemble.first.data.rows)))

    @cached_property
    def series(self) -> dict[str, Series]:
        """Each class, as forecasts need it."""
        steps = self.timeline.steps
        return for_each(self.average.ensemble.classes, lambda _, own: own.series(steps))

    @cached_property
    def inputs(self) -> dict[str, Inputs]:
        """What each reads."""
        return {x: Inputs.of(own, self.timeline) for x, own in self.average.ensemble.data.items()}

    @cached_property
    def lags(self) -> dict[str, dict[Cell, Lag]]:
        """Which of that is made of responses."""
        return {name: own.lags() for name, own in self.inputs.items()}

    @property
    def y(self) -> np.ndarray:
        """The responses of the training rows."""
        return self.average.ensemble.first.data.rows.y

    def coming(self, rows: Any) -> Coming:
        """Read rows to forecast, or a number of steps."""
        past = self.timeline
        if isinstance(rows, Integral):
            columns = {x: c for own in self.inputs.values() for x, c in own.columns.items()}
            rows = rows_for(check_count("rows", rows, most=_MOST_STEPS), columns, past)
            filled = {column for own in self.lags.values() for column, _ in own}
            read = dict.fromkeys(x for own in self.inputs.values() for x in own.read)
            if unknown := [name for name in read if name not in (*rows, *filled)]:
                raise PacBayesError(
                    f"A number of steps does not say how {listing(unknown)} goes on, as it is no "
                    "lag, clock or season. Pass the rows to forecast."
                )
            return Coming.of(rows, past, is_indexed=True)
        index = self.average.ensemble.first.data.rows.index
        return Coming.of(rows, past, index.dtype.kind not in "iu" and index.equals(past.times))

    def paths(self, coming: Coming, stated: Any) -> tuple[Paths, np.ndarray, np.ndarray | None]:
        """Return the paths of all draws, the draws' weights, and any trials of the rows."""
        lags = self._with_stated(stated)
        aheads = for_each(lags, lambda name, own: self.ahead(name, coming, own, bool(stated)))
        found = self.followed(aheads, coming)
        for name, own in self.average.ensemble.classes.items():
            if own.predictor.trials(own.rows) is not None and not self.series[name].carries_over:
                rows = own.predictor.read(Table(aheads[name].table), response=False)
                return *found, own.predictor.trials(rows)
        return *found, None

    def followed(
        self, aheads: Mapping[str, Ahead], coming: Coming, scored: bool = False
    ) -> tuple[Paths, np.ndarray]:
        """Do the same, given what each class is to read."""
        average = self.average
        if len(average.draw_weights) * len(coming.steps) > _MOST_CELLS:
            average = average.thinned(max(_FEWEST_DRAWS, _MOST_CELLS // len(coming.steps)))
        ensemble = average.ensemble
        parts = []
        for share in average.shares:
            ahead = replace(aheads[share.name], whole=ensemble.outcome.discrete)
            if learns_no_noise(average.tempering, ensemble.outcome):
                residuals = ensemble.y - average.mean_of(share.name, ensemble.rows[share.name])
                ahead = replace(ahead, noise=residuals)
            with naming(share.name):
                series = self.series[share.name]
                if series.carries_over:
                    coming.require_every_step("Each row goes on from the one before it")
                seed, centre = self.seed.child(share.name), average.posteriors[share.name].centre
                found = series.after(share.theta, ahead, seed, scored)
                if centre is not None:  # the mean is known exactly, as in `predict`
                    exact = series.after(centre[None], replace(ahead, feeds=()), seed).means
                    found = found._replace(means=np.where(ahead.is_fed(), found.means, exact))
                parts.append(found)
        return Paths.joined(parts, axis=0), average.draw_weights

    def _with_stated(self, stated: Any) -> dict[str, dict[Cell, Lag]]:
        if not isinstance(stated, Mapping | None):
            raise PacBayesError("lags must map columns to steps back, such as {'last_week': 7}.")
        found = {name: dict(own) for name, own in self.lags.items()}
        for column, back in (stated or {}).items():
            readers = [name for name, own in self.inputs.items() if column in own.columns]
            if not readers:
                read = dict.fromkeys(x for own in self.inputs.values() for x in own.read)
                raise PacBayesError(f"lags names {column!r}, but the classes read {listing(read)}.")
            for name in readers:
                back = check_count(f"lags[{column!r}]", back)
                found[name][column, ()] = self.inputs[name].stated(column, back, found[name])
        return found

    def ahead(self, name: str, coming: Coming, lags: Mapping[Cell, Lag], anew: bool) -> Ahead:
        """Fill in the lags: all `anew`, or else where the rows leave them empty."""
        columns = dict(coming.columns)
        known = len(self.y)
        feeds = []
        for (column, place), lag in lags.items():
            if lag.back <= 0 or column in self.inputs[name].fixed:
                continue
            template = self.inputs[name].columns[column]
            values = np.full((len(coming.steps), *np.shape(template)[1:]), np.nan)
            if column in columns and np.size(columns[column]) == values.size:
                given = pd.DataFrame(np.reshape(np.asarray(columns[column]), (len(values), -1)))
                values[:] = np.reshape(given.apply(pd.to_numeric, errors="coerce"), values.shape)
            which: Any = (slice(None), *place)
            cells = values[which]
            sources = coming.sources(lag.backs, lag.by_calendar)
            is_open = np.isnan(cells) | (anew & (sources.min(axis=1) >= 0))
            implied = lag.value(self.y[np.minimum(sources, known - 1)])
            is_past = ((sources >= 0) & (sources < known)).all(axis=1)
            gaps = np.abs(cells - implied)[is_past & ~is_open & (not coming.skipped)]
            if (gaps > _AGREEMENT * np.std(np.asarray(template, dtype=float)[which])).any():
                raise PacBayesError(
                    f"In the training rows {column!r} is made from the response {lag.back} steps "
                    "back, but here it has other values. To have it filled in, pass "
                    f"lags={{{column!r}: {lag.back}}}. For other rows, use fit.predict."
                )
            if not is_open.any():
                continue
            coming.require_every_step(f"{column!r} holds an earlier response")
            if lacking := int(np.count_nonzero(is_open & (sources.min(axis=1) < 0))):
                raise PacBayesError(
                    f"{column!r} is the response {lag.back} steps back, and for {lacking} of these "
                    "rows there is no such row. Fill in those cells."
                )
            cells[is_open] = implied[is_open]
            labels = getattr(columns.get(column, template), "columns", None)
            index = coming.index[coming.places]
            columns[column] = values if labels is None else pd.DataFrame(values, index, labels)
            feeds.append(lag.feed(np.where(is_open[:, None], sources, -1), self.y))
        return Ahead(columns, coming.steps, tuple(feeds))
