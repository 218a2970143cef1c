"""One class goes through the past, origin by origin, and forecasts what follows each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pacbayes_pymc.core.draws import Sampling, Tempering
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.series import Ahead, Earlier, Paths, Series
from pacbayes_pymc.core.weights import log_sum
from pacbayes_pymc.data import Outcome, Table, blocks
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.forecasting.inputs import Inputs
from pacbayes_pymc.forecasting.lags import Cell, Lag
from pacbayes_pymc.forecasting.schedule import Schedule

# The error of so many draws adds under 1% to a squared error. Paths that feed back are dearer.
_DRAWS = 400
_PATHS = 200
# Of each forecast's responses so many quantiles are kept, from which the classes' mixture is made.
_QUANTILES = 100
# Reweighting cannot train an estimator or move a prior's scale, so this growth asks for a refit.
_MOST_GROWTH = 4 / 3
# The residuals of so many of the latest rows are the noise of draws that have learned none.
_RESIDUALS = 500


class Forecasts(NamedTuple):
    """What a class said, for each forecast of a schedule.

    Attributes
    ----------
    means, variances
        Those of the draws' predictions.
    scores
        The log densities of the responses; NaN if the draws have none.
    quantiles
        Evenly spaced ones of a new response, unless that is a label or has several values.
    log_normalizers
        ln Z at the origin.
    """

    means: np.ndarray
    variances: np.ndarray
    scores: np.ndarray
    quantiles: np.ndarray
    log_normalizers: np.ndarray


@dataclass(frozen=True, eq=False)
class Course:
    """A class with all that it needs for a schedule.

    Unless its ln Z `is_comparable`, only the rows from the first origin on count towards that.
    """

    series: Series
    inputs: Inputs
    outcome: Outcome
    schedule: Schedule
    sampling: Sampling
    is_comparable: bool

    def known_at(self, origin: int) -> np.ndarray:
        """Mark the rows before an origin."""
        return self.schedule.timeline.steps < origin

    def fitted(self, origin: int, tempering: Tempering, latest: Earlier | None = None) -> Earlier:
        """Learn from the rows before an origin."""
        own = self.sampling
        sampling = Sampling(own.draws, own.chains, own.seed.child(origin), engine=own.engine)
        return self.series.before(self.known_at(origin), tempering, sampling, latest)

    @cached_property
    def lags(self) -> Mapping[Cell, Lag]:
        """The first rows have the last word, so that later ones change no earlier forecast."""
        steps = self.schedule.timeline.count, self.schedule.first
        whole, first = (self.inputs.lags(self.known_at(own)) for own in steps)
        found = whole | first
        for (name, _), lag in found.items():
            if name in self.inputs.fixed and 0 < lag.back < self.schedule.horizon:
                raise PacBayesError(
                    f"A plain array holds the response {lag.back} steps back, and no forecast can "
                    "be fed into it. Put it in a pm.Data, or keep `horizon` within that lag."
                )
        return found

    def run(self, tempering: Tempering, earlier: Earlier | None = None) -> Forecasts:
        """Make all forecasts. `earlier` may be the class at the first origin, and is used up."""
        schedule = self.schedule
        earlier = earlier or self.fitted(schedule.first, tempering)
        fitted_rows = earlier.known.sum()
        level = earlier.posterior.log_normalizer if self.is_comparable else 0.0
        parts = []
        for origins in schedule.updates:
            origin = int(origins[0])
            known, seed = self.known_at(origin), self.sampling.seed.child("origin", origin)
            serves = origin == schedule.first or earlier.learn(known, tempering, seed.rng("learn"))
            if not serves or known.sum() > _MOST_GROWTH * fitted_rows:
                level += earlier.log_gain
                earlier, fitted_rows = self.fitted(origin, tempering, earlier), known.sum()
                level = earlier.posterior.log_normalizer if self.is_comparable else level
            for found in self._forecasts(earlier, origins, tempering, seed):
                parts.append((*found, np.full(len(found[0]), level + earlier.log_gain)))
        return Forecasts(*map(np.concatenate, zip(*parts, strict=True)))

    def _forecasts(
        self, earlier: Earlier, origins: np.ndarray, tempering: Tempering, seed: Seed
    ) -> Iterator[tuple[np.ndarray, ...]]:
        """Origins with the same draws share a row's forecast, unless rows read each other."""
        schedule = self.schedule
        horizon = schedule.horizon
        feeds_back = bool(self._sources)
        theta = earlier.some_draws(_PATHS if feeds_back else _DRAWS, seed.rng("draws"))
        noise = self._noise(earlier, theta) if learns_no_noise(tempering, self.outcome) else None
        if feeds_back or self.series.carries_over:
            for origin in map(int, origins):
                rows = schedule.rows_between(origin, origin + horizon)
                ahead = self._ahead(rows, origin, noise, feeds_back)
                yield self._summed(earlier.paths(theta, rows, ahead, seed.child(origin)))
            return
        rows = schedule.rows_between(origins[0], origins[-1] + horizon)
        parts = []
        for part in blocks(len(rows), len(theta) * self.outcome.width):
            ahead = self._ahead(rows[part], origins[0], noise, False)
            parts.append(self._summed(earlier.paths(theta, rows[part], ahead, seed)))
        places = self._ranks[schedule.positions[schedule.made_at(origins)]] - self._ranks[rows[0]]
        yield tuple(np.concatenate(own)[places] for own in zip(*parts, strict=True))

    @cached_property
    def _ranks(self) -> np.ndarray:
        return np.argsort(self.schedule.timeline.in_time)

    @cached_property
    def _sources(self) -> dict[Lag, np.ndarray]:
        """For each lag within the horizon, the ranks in time of each row's sources, or −1."""
        earlier = self.schedule.timeline.earlier
        lags = [own for own in self.lags.values() if 0 < own.back < self.schedule.horizon]
        found = {own: earlier(own.backs, own.by_calendar) for own in lags}
        return {lag: np.where(own < 0, -1, self._ranks[own]) for lag, own in found.items()}

    def _ahead(
        self, rows: np.ndarray, origin: int, noise: np.ndarray | None, feeds_back: bool
    ) -> Ahead:
        timeline = self.schedule.timeline
        start = timeline.starts[origin]
        table: dict[Any, Any] = {}
        feeds = []
        if feeds_back:
            table = Table(self.inputs.columns).take(rows)
            known = self.inputs.y[timeline.in_time[:start]]
            pairs = self._sources.items()
            feeds = [lag.feed(own[rows], known) for lag, own in pairs]
        steps = timeline.steps[rows] - origin + 1
        return Ahead(table, steps, tuple(feeds), self.outcome.discrete, noise)

    def _noise(self, earlier: Earlier, theta: np.ndarray) -> np.ndarray:
        in_time = self.schedule.timeline.in_time
        rows = earlier.rows.take(in_time[earlier.known[in_time]][-_RESIDUALS:])
        return rows.y - earlier.predictor.predict(theta, rows).mean(axis=0)

    def _summed(self, paths: Paths) -> tuple[np.ndarray, ...]:
        draws, rows = paths.means.shape[:2]
        scores = np.full(rows, np.nan)
        if paths.log_densities is not None:
            scores = log_sum(np.nan_to_num(paths.log_densities, nan=-np.inf), 0) - np.log(draws)
        quantiles = np.zeros((rows, 0))
        if self.outcome.labels is None and self.outcome.values is None:
            places = ((np.arange(_QUANTILES) + 0.5) * draws / _QUANTILES).astype(int)
            quantiles = np.sort(paths.responses.T, axis=1)[:, places].astype(float)
        return paths.means.mean(axis=0), paths.means.var(axis=0), scores, quantiles


def learns_no_noise(tempering: Tempering, outcome: Outcome) -> bool:
    """Whether the draws know means alone, so that residuals must stand in for their noise."""
    loss = tempering.loss
    return loss is not None and outcome.labels is None and not loss._reads_density
