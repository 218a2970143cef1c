"""All that the training rows say about a finished fit."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.ensemble import ByClass, any_of
from pacbayes_pymc.averaging.loo import LeaveOneOut, leave_one_out, without_refits
from pacbayes_pymc.averaging.stacking import stacked_loo
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.diagnostics import checks, signs
from pacbayes_pymc.diagnostics.calibration import Calibration, Predictions
from pacbayes_pymc.diagnostics.groups import of_known_groups
from pacbayes_pymc.diagnostics.independence import RowSample
from pacbayes_pymc.errors import warn


@dataclass(eq=False)
class Diagnosis:
    """Each result is computed on first use, unless a file has set it.

    Attributes
    ----------
    widens
        Whether intervals that clearly fail are to be widened.
    findings
        The warnings and remarks on the average as a whole.
    has_checks
        Whether a summary shows them. A file may hold neither them nor what they need.
    """

    average: Average
    seed: Seed
    widens: bool
    findings: tuple[str, ...] = ()
    has_checks: bool = True

    @classmethod
    def with_warnings(cls, average: Average, seed: Seed, widens: bool, **more: Any) -> Self:
        """Look at new draws, and warn of what went badly."""
        for name, posterior in average.posteriors.items():
            for message in posterior.warnings:
                warn(f"Class {name!r}: {message}")
        problems = signs.problems(average, widens)
        for message in problems:
            warn(message)
        return cls(average, seed, widens, (*problems, *signs.remarks(average)), **more)

    def warnings(self, name: str) -> tuple[str, ...]:
        """Return what went badly for one class. The heaviest answers for the whole average."""
        shared = self.findings if self.findings and name == self.average.heaviest else ()
        return tuple(dict.fromkeys((*self.average.posteriors[name].warnings, *shared)))

    @cached_property
    def sample(self) -> RowSample:
        """The training rows, with what shows of how they came about."""
        return RowSample.of_training(self.average)

    @cached_property
    def loo(self) -> LeaveOneOut:
        """The leave-one-out score."""
        return (stacked_loo if self.average.is_stack else leave_one_out)(self.average)

    @cached_property
    def calibration(self) -> Calibration | None:
        """The responses beside their left-out predictions, if each is one number."""
        return Calibration.of(self.average, self.seed)

    @cached_property
    def predictions(self) -> Predictions:
        """The responses beside their left-out means."""
        return Predictions.of(self.average)

    def widening(self, prob: float | None) -> tuple[float, float] | None:
        """Return the ends, in spreads from the mean, to which intervals are to be widened."""
        if prob is None or not self.widens or self.calibration is None:
            return None
        return self.calibration.widening(prob)

    @property
    def wider_residuals(self) -> np.ndarray | None:
        """The standardised residuals to which predictive draws are to be widened, if they are."""
        if self.widening(checks.PROB) is None or self.calibration is None:
            return None
        return self.calibration.residuals

    @cached_property
    def _within_groups(self) -> "Diagnosis":
        return Diagnosis(without_refits(self.average), self.seed, self.widens)

    def for_rows(self, data: Any, rows: ByClass) -> list[tuple[np.ndarray, "Diagnosis"]]:
        """Divide new rows' positions among the diagnoses that can say how to widen them.

        A new group is like one that was left out, but a new row of a known group like one row.
        """
        ensemble = self.average.ensemble
        known = np.zeros(len(any_of(rows)), dtype=bool)
        if self.widens and ensemble.leaves_out_groups:
            known = of_known_groups(ensemble, data, rows)
        parts = [(np.flatnonzero(~known), self)]
        if known.any():
            parts.append((np.flatnonzero(known), self._within_groups))
        return [(positions, own) for positions, own in parts if len(positions)]

    def widenings(self, prob: float | None, data: Any, rows: ByClass) -> np.ndarray | None:
        """Return 2 × rows of `widening`, with NaN for none, unless no row has any."""
        found = np.full((2, len(any_of(rows))), np.nan)
        for positions, own in self.for_rows(data, rows) if prob else ():
            found.T[positions] = own.widening(prob) or np.nan
        return None if np.isnan(found).all() else found

    @cached_property
    def independence(self) -> list[checks.Check]:
        """That check, if it applies. A file lacks some of the columns that it reads."""
        return checks.of_independence(self.sample)

    @cached_property
    def checks(self) -> pd.DataFrame:
        """Whether the rows bear out the fit."""
        return checks.table(
            self.average, self.calibration, self.widens, self.seed, self.independence
        )
