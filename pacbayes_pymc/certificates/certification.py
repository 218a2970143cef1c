"""All that is proven about a finished fit, or why nothing is."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import pandas as pd

from pacbayes_pymc.averaging.average import Average, preview
from pacbayes_pymc.certificates import holdout, premises
from pacbayes_pymc.certificates.certificate import Certificate
from pacbayes_pymc.certificates.training import Certifier
from pacbayes_pymc.data import Fingerprint
from pacbayes_pymc.diagnostics.diagnosis import Diagnosis
from pacbayes_pymc.losses import Loss
from pacbayes_pymc.tuning.rates import rates_around
from pacbayes_pymc.tuning.scale import scaled_to


@dataclass(eq=False)
class Certification:
    """Each result is computed on first use, unless a file has set it.

    Attributes
    ----------
    unsized
        The loss, which may still lack its automatic size.
    certifier
        None if the draws have no masses: they come from another sampler, or from an older file.
    withheld
        Why no theorem applies, if the way in which the fit came about says so already.
    candidates
        The columns of a pool that the rows were chosen from. What is left of it is not random.
    bounds_tried, errors_tried
        By rate, what the search for it found: objectives, or cross-validated errors.
    """

    diagnosis: Diagnosis
    unsized: Loss
    bound: str
    delta: float
    certifier: Certifier | None = None
    withheld: str | None = None
    candidates: Any = None
    bounds_tried: Mapping[float, Certificate] = field(default_factory=dict)
    errors_tried: Mapping[float, float] = field(default_factory=dict)

    @property
    def average(self) -> Average:
        """What is certified."""
        return self.diagnosis.average

    @cached_property
    def loss(self) -> Loss:
        """The loss with its size. One that follows the draws is paid for in the bound."""
        loss = self.unsized
        if not loss._needs_scale:
            return loss
        if not self.average.ensemble.scores_rows:
            return loss._with_size(1.0)
        return (self.certifier and self.certifier.pilot_loss) or scaled_to(self.average, loss)

    @cached_property
    def obstacle(self) -> str | None:
        """Why there is no certificate, if there is none."""
        found = self.withheld or premises.obstacle(self.average.ensemble, self.unsized)
        if not found and self.certifier:
            found = self.certifier.obstacle(self.average)
        return found or self.diagnosis.sample.obstacle

    @cached_property
    def certificate(self) -> Certificate | None:
        """The bound on the risk, unless there is an `obstacle`."""
        if self.obstacle or self.certifier is None:
            return None
        found = self.certifier.certificate(self.average, self.loss)
        return replace(found, scope=self.diagnosis.sample.scope())

    @cached_property
    def path(self) -> pd.DataFrame:
        """Risk, KL and bound along the learning rate."""
        average = self.average
        ensemble, tempering = average.ensemble, average.tempering
        if self.certifier and ensemble.scores_rows:
            assert ensemble.sampling is not None
            # Engines remember their posteriors. New ones give the same path to a fit from a file.
            ensemble = ensemble.sampled_by(ensemble.sampling)
            objective = partial(self.certifier.objective, loss=self.loss)
            found = dict(self.bounds_tried) or {
                rate: objective(preview(ensemble, tempering.at(rate), average.settled_weights))
                for rate in rates_around(ensemble, tempering.rate, self.errors_tried)
            }
            found[tempering.rate] = self.certificate or objective(average)
            rows = sorted((rate, c.empirical_risk, c.kl, c.risk_bound) for rate, c in found.items())
        else:
            risk = average.risk(ensemble.rows, self.loss) if ensemble.scores_rows else math.nan
            rows = [(tempering.rate, risk, math.nan, math.nan)]
        last = "risk_bound" if self.certificate else "objective"
        table = pd.DataFrame(rows, columns=["learning_rate", "empirical_risk", "kl", last])
        if self.errors_tried:
            table["cv_error"] = table["learning_rate"].map(self.errors_tried)
        return table

    @cached_property
    def pool(self) -> Fingerprint | None:
        """The hashes of the `candidates`."""
        if self.candidates is None:
            return None
        ensemble = self.average.ensemble
        return holdout.predictors_of(ensemble, ensemble.read(self.candidates, response=False))
