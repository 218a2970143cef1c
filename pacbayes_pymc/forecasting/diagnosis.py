"""What the backtest says about a finished fit."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.ensemble import Ensemble
from pacbayes_pymc.averaging.loo import LeaveOneOut
from pacbayes_pymc.data.groups import group_means
from pacbayes_pymc.data.timeline import Timeline
from pacbayes_pymc.diagnostics import checks
from pacbayes_pymc.diagnostics.calibration import Calibration, Predictions
from pacbayes_pymc.diagnostics.checks import Check
from pacbayes_pymc.diagnostics.diagnosis import Diagnosis
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.forecasting.backtest import PROB, Backtest
from pacbayes_pymc.forecasting.guesses import GUESSES
from pacbayes_pymc.forecasting.rehearsal import Rehearsal, robust_error, timeline_of
from pacbayes_pymc.forecasting.widths import Widths

# A random walk's best forecast is its last value, and an estimate of that comes within this.
_AS_GOOD = 1.1


@dataclass(eq=False)
class ForwardDiagnosis(Diagnosis):
    """All that is left out is the future."""

    backtest: Backtest = field(kw_only=True)
    _longer: dict[int, Backtest] = field(default_factory=dict, init=False)

    @property
    def timeline(self) -> Timeline:
        """When the table's rows came about."""
        return timeline_of(self.average.ensemble)

    @cached_property
    def loo(self) -> LeaveOneOut:
        """Each row's mean score over its forecasts."""
        if self.average.tempering.loss is not None:
            raise PacBayesError(
                "A fit that is tempered by a loss has no likelihood-based loo. See fit.backtest."
            )
        _, firsts, which = np.unique(
            self.backtest.positions, return_index=True, return_inverse=True
        )
        index = self.backtest.index[firsts]
        scores = pd.Series(group_means(self.backtest.scores, which), index, name="elpd")
        shapes = pd.Series(np.nan, index, name="pareto_k")
        units = self.backtest.stretches(self.average.ensemble)[firsts]
        return LeaveOneOut(scores, shapes, left_out="the future", units=units)

    @cached_property
    def calibration(self) -> Calibration | None:
        """The responses beside their forecasts, before any widening."""
        found = self.backtest
        if found.spreads is None:
            return None
        length = found.memory(self.average.ensemble).stretch(self.timeline.count)
        units = len(np.unique(found.positions)) // length
        return Calibration(found.positions, found.y, *found.spreads, max(units, 1), np.inf)

    @cached_property
    def predictions(self) -> Predictions:
        """The responses beside their forecasts."""
        found = self.backtest
        units = len(np.unique(found.positions))
        return Predictions(found.positions, found.y, found.means, found.means, units)

    def widening(self, prob: float | None) -> tuple[float, float] | None:
        """Rows that are predicted have no step, so all steps count."""
        if prob is None or self.calibration is None or self.calibration.coverage(prob) >= prob:
            return None
        reach = float(np.mean(self.backtest.widths(prob).reach))
        return (-reach, reach) if reach else None

    @property
    def wider_residuals(self) -> np.ndarray | None:
        if self.widening(PROB) is None or self.calibration is None:
            return None
        return np.append(self.calibration.residuals, -self.calibration.residuals)

    def widths(self, prob: float, steps: int) -> Widths:
        """Return the widths up to so many steps ahead. Beyond the horizon, backtest them first."""
        found, count = self.backtest, self.timeline.count
        steps = min(steps, (count - int(found.origins[0])) // 2)
        if steps <= found.method.horizon or not found.method.widens or found.spreads is None:
            return found.widths(prob)
        if steps not in self._longer:
            ensemble = self.average.ensemble
            assert ensemble.sampling is not None
            method = replace(found.method, horizon=steps)
            rehearsal = Rehearsal.of(ensemble, method, ensemble.sampling)
            self._longer[steps] = Backtest.of(rehearsal)
        return self._longer[steps].widths(prob)

    @cached_property
    def checks(self) -> pd.DataFrame:
        """Whether the backtest bears out the fit."""
        with np.errstate(all="ignore"):
            return checks.framed(self.average, list(self._checks(self.average.ensemble)))

    def _checks(self, ensemble: Ensemble) -> Iterator[Check]:
        found = self.backtest
        if (calibration := self.calibration) is not None and found.ends is not None:
            coverage = float(np.mean((found.ends[0] <= found.y) & (found.y <= found.ends[1])))
            least = calibration.least_coverage(PROB)
            outlook = "The errors have grown over time; a model of log(y) may keep up with them."
            if not self.widens:
                outlook = "pb.fit with its automatic rate would widen them."
            remedy = f"The backtest's 90% intervals hold only {coverage:.0%} of the responses. "
            yield Check("interval coverage", coverage, least, coverage >= least, remedy + outlook)
        if not ensemble.predicts_means:
            return
        memory = found.memory(ensemble)
        remedy = (
            f"The errors one step ahead last (correlation {memory.correlation:.2f}), so the "
            "latest responses would improve the forecasts. Add a class with the last response as "
            "a column, or with a random walk."
        )
        yield Check("lasting errors", *memory, not memory.is_clear, remedy)
        yield self._against_guessing(ensemble)

    def _against_guessing(self, ensemble: Ensemble) -> Check:
        found, outcome = self.backtest, ensemble.outcome
        errors = {
            name: robust_error(outcome, x, found.y) for name, x in found.guesses(ensemble).items()
        }
        best = min(GUESSES, key=errors.__getitem__)
        value = robust_error(outcome, found.means, found.y) / (errors[best] or np.finfo(float).tiny)
        remedy = (
            f"In the backtest the squared error is {value:.2g} times that of guessing {best}. The "
            "fit needs better classes, or more steps to learn from."
        )
        return Check("keeping up with guessing", value, _AS_GOOD, value <= _AS_GOOD, remedy)
