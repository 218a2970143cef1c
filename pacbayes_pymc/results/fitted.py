"""All that is known about a finished fit. `Fit` shows it to users."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.average import Average, Stored, preview
from pacbayes_pymc.averaging.loo import LeaveOneOut, leave_one_out
from pacbayes_pymc.averaging.stacking import Stacking, stacked_loo
from pacbayes_pymc.averaging.terms import TermTables
from pacbayes_pymc.certificates import premises
from pacbayes_pymc.certificates.certificate import Certificate
from pacbayes_pymc.certificates.training import Certifier
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.data import Fingerprint
from pacbayes_pymc.diagnostics import checks
from pacbayes_pymc.diagnostics.calibration import Calibration
from pacbayes_pymc.diagnostics.independence import RowSample
from pacbayes_pymc.losses import Loss
from pacbayes_pymc.tuning import rates
from pacbayes_pymc.tuning.scale import scaled_to


@dataclass(frozen=True, eq=False)
class Settings:
    """What was asked for. `loss` may still lack its scale; `rule` says how the rate was set."""

    loss: Loss
    bound: str
    delta: float
    rule: str
    seed: Seed
    obstacle: str | None = None
    # The predictors of a pool that the rows were chosen from. What is left of it is not random.
    pool: Callable[[], Fingerprint] | None = None
    # Whether intervals that clearly fail are to be widened.
    widens: bool = False


@dataclass(frozen=True, eq=False)
class Saved:
    """The results that a file holds. They stand as they are, whatever this release would find."""

    obstacle: str | None
    certificate: Certificate | None
    path: pd.DataFrame
    loo: LeaveOneOut | None
    checks: pd.DataFrame | None = None


@dataclass(frozen=True, eq=False)
class Fitted:
    """Whatever takes time is computed on first use, and is the same whenever that is.

    Attributes
    ----------
    certifier
        None if the results come from a file, or the draws from another sampler.
    findings
        The diagnostics' remarks on the average as a whole.
    bounds_tried, errors_tried
        By rate, what the search for it found: certificates, or cross-validated errors.
    """

    average: Average
    settings: Settings
    certifier: Certifier | None
    findings: tuple[str, ...] = ()
    bounds_tried: Mapping[float, Certificate] = field(default_factory=dict)
    errors_tried: Mapping[float, float] = field(default_factory=dict)
    saved: Saved | None = None

    def warnings(self, name: str) -> tuple[str, ...]:
        """Return what went badly for one class. The heaviest answers for the whole average."""
        shared = self.findings if self.findings and name == self.average.heaviest else ()
        return (*self.average.posteriors[name].warnings, *shared)

    @cached_property
    def loss(self) -> Loss:
        """The loss that is certified, with its scale filled in."""
        loss = self.settings.loss
        if loss._needs_scale and self.average.ensemble.has_code and self.average.ensemble.joint:
            return loss._with_size(1.0)  # nothing is scored
        if loss._needs_scale and self.certifier and self.certifier.pilot_loss:
            return self.certifier.pilot_loss
        return scaled_to(self.average, loss)

    @cached_property
    def obstacle(self) -> str | None:
        """Why there is no certificate, if there is none."""
        if self.saved:
            return self.saved.obstacle
        found = self.settings.obstacle or premises.obstacle(
            self.average.ensemble, self.settings.loss
        )
        return found or self.sample.obstacle

    @cached_property
    def sample(self) -> RowSample:
        """The training rows, with what shows of how they came about."""
        return RowSample.of_training(self.average)

    def _objective(self, average: Average) -> Certificate:
        assert self.certifier is not None
        return self.certifier.objective(average, self.loss)

    @cached_property
    def certificate(self) -> Certificate | None:
        """The bound on the risk, unless there is an `obstacle`."""
        if self.saved:
            return self.saved.certificate
        if self.obstacle or self.certifier is None:
            return None
        found = self.certifier.certificate(self.average, self.loss)
        return replace(found, scope=self.sample.scope())

    @cached_property
    def path(self) -> pd.DataFrame:
        """Risk, KL and bound along the learning rate."""
        if self.saved:
            return self.saved.path
        ensemble = self.average.ensemble
        tempering = self.average.tempering
        if self.certifier is None or ensemble.joint:
            risk = math.nan if ensemble.joint else self.average.risk(ensemble.rows, self.loss)
            row = [tempering.rate, risk, math.nan, math.nan]
            return pd.DataFrame(
                [row], columns=["learning_rate", "empirical_risk", "kl", "objective"]
            )
        weighting = self.average.weighting
        if not weighting.follows_evidence:  # such weights hardly change with the rate
            weighting = Stored(
                self.average.log_weights, weighting.errors(self.average), weighting.name
            )
        points = dict(self.bounds_tried) or {
            rate: self._objective(preview(ensemble, tempering.at(rate), weighting))
            for rate in rates.rates_around(ensemble, tempering.rate, self.errors_tried)
            if rate != tempering.rate
        }
        points[tempering.rate] = self.certificate or self._objective(self.average)
        table = rates.path_table(points, dict(self.errors_tried))
        return table.rename(columns={"risk_bound": "objective"}) if self.obstacle else table

    @cached_property
    def loo(self) -> LeaveOneOut:
        """The leave-one-out score."""
        if self.saved and self.saved.loo:
            return self.saved.loo
        if self.average.weighting.name == Stacking.name and len(self.average.posteriors) > 1:
            return stacked_loo(self.average)
        return leave_one_out(self.average)

    @cached_property
    def calibration(self) -> Calibration | None:
        """The responses beside their left-out predictions, if each is one number."""
        return Calibration.of(self.average, self.settings.seed)

    def widening(self, prob: float | None) -> tuple[float, float] | None:
        """Return the ends, in spreads from the mean, to which intervals are to be widened."""
        if prob is None or not self.settings.widens or self.calibration is None:
            return None
        return self.calibration.widening(prob)

    @property
    def wider_residuals(self) -> np.ndarray | None:
        """The standardised residuals to which predictive draws are to be widened, if they are."""
        if self.widening(checks.PROB) is None or self.calibration is None:
            return None
        return self.calibration.residuals

    @property
    def has_checks(self) -> bool:
        """False for a file that was saved without any."""
        return self.saved is None or self.saved.checks is not None

    @cached_property
    def checks(self) -> pd.DataFrame:
        """Whether the rows bear out the fit."""
        if self.saved and self.saved.checks is not None:
            return self.saved.checks
        settings = self.settings
        return checks.table(self.sample, self.calibration, settings.widens, settings.seed)

    @cached_property
    def terms(self) -> TermTables:
        """The results by term."""
        return TermTables(self.average)

    @cached_property
    def components(self) -> pd.DataFrame | None:
        """A learned prior's components with their prior and posterior weights, over all classes."""
        average = self.average
        weights = zip(average.ensemble.prior_weights, average.weights, strict=True)
        parts = [
            posterior.components() * list(pair)
            for posterior, pair in zip(average.posteriors.values(), weights, strict=True)
            if posterior.components
        ]
        if not parts:
            return None
        table = pd.concat(parts).groupby(level=0, sort=False).sum().rename_axis("component")
        return table.div(table.sum().clip(lower=1e-300)).sort_values("posterior", ascending=False)
