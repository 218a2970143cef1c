"""The certificate of forecasts, which holds however the rows depend on each other.

A forecast is known before its row. So with ℓ a step's mean loss, and R its expectation given the
earlier steps, Π (1 − cℓ)/(1 − cR) is a martingale for each bet c. docs/theory.md has the rest.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc._betting import LossSpread, mixed_bets_bound
from pacbayes_pymc.averaging.ensemble import Ensemble
from pacbayes_pymc.certificates import premises
from pacbayes_pymc.certificates.certificate import (
    Capping,
    Certificate,
    confidence,
    rounded,
)
from pacbayes_pymc.certificates.certification import Certification
from pacbayes_pymc.certificates.holdout import UNSEEN
from pacbayes_pymc.core.weights import log_of
from pacbayes_pymc.data.groups import group_means
from pacbayes_pymc.forecasting.backtest import Backtest
from pacbayes_pymc.forecasting.diagnosis import ForwardDiagnosis
from pacbayes_pymc.forecasting.future import Future
from pacbayes_pymc.forecasting.guesses import GUESSES
from pacbayes_pymc.forecasting.later import LaterRows
from pacbayes_pymc.losses import Loss, _as_certain, _Clipped

_KNOWN_BEFORE = (
    "each response was known by the next step, and no predictor holds anything of its row's own "
    "response or of later ones (a centred moving average, or scaling by all rows, breaks the bound)"
)


@dataclass(frozen=True, repr=False)
class ForwardCertificate(Certificate):
    """A bound on the mean, over `n` steps, of the forecasts' expected loss given the earlier steps.

    Attributes
    ----------
    horizon
        How far the forecasts have looked beyond the latest response that they read.
    is_backtest
        Whether they are those of the backtest, and not of later rows.
    guesses
        The measured loss of ``"the last value"`` and of ``"the mean so far"``. The lower is the
        `baseline`.
    """

    horizon: int = 1
    is_backtest: bool = True
    guesses: dict[str, float] | None = None

    def _subject(self) -> str:
        what = "predictive densities" if self.loss._reads_density else "point forecasts"
        what = "forecasts of the `label`" if self.predictor == "label" else what
        ahead = "one step" if self.horizon == 1 else f"1 to {self.horizon} steps"
        whose, which = "this fit makes", f"these {self.n} later"
        if self.is_backtest:
            whose, which = "this method would have made", f"the last {self.n}"
        return (
            f"for the {what} that {whose}, {ahead} ahead, averaged over {which} steps and each "
            "given all steps before it, the"
        )

    @property
    def _measured_on(self) -> str:
        return "backtest's" if self.is_backtest else "later"

    def _verdict(self) -> str:
        if not self.guesses:
            return ""
        scores = [
            f"{x} scores {rounded(self.loss._in_units(own))}" for x, own in self.guesses.items()
        ]
        verdict = "beats both" if self.informative else "does not beat both"
        return f"Guessing {' and '.join(scores)}; the bound {verdict}."

    def _remedy(self) -> str:
        return ""

    def _brief(self) -> list[str]:
        words = self.loss._in_brief(self.risk_bound)
        claim = (
            f"With probability at least {confidence(self.delta)}, over the backtest's {self.n} "
            f"steps the forecasts' {words}. {self._verdict()}"
        )
        limit = (
            "Assumes no look-ahead; no promise if the future differs: see print(fit.certificate)."
        )
        return [claim, limit]

    def _consequence(self) -> str:
        luck = " Luck between an origin and the step before a row is not discounted."
        return (
            "The bound holds however the rows depend on each other. It promises nothing about any "
            "one step, nor about steps to come if the series changes its ways."
        ) + luck * (self.horizon > 1)


def losses_of(loss: Loss, means: np.ndarray, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return each forecast's loss. An undefined one has the worst."""
    with np.errstate(over="ignore"):
        scored = np.exp(scores) if loss._reads_density else means
    return loss._of_point(scored, y)


def forward_bound(losses: np.ndarray, delta: float, price: float = 0.0) -> float:
    """Bound the mean conditional risk, given each step's loss."""
    return mixed_bets_bound(LossSpread.of(losses), price - math.log(delta), len(losses))


def _certificate(
    loss: Loss,
    means: np.ndarray,
    scores: np.ndarray,
    y: np.ndarray,
    steps: np.ndarray,
    guesses: Mapping[str, np.ndarray],
    delta: float,
    price: float = 0.0,
) -> ForwardCertificate:
    """Count each of the forecasts' `steps` the same, by its mean loss."""
    codes = np.unique(steps, return_inverse=True)[1]

    def by_step(forecasts: np.ndarray) -> np.ndarray:
        return np.minimum(group_means(losses_of(loss, forecasts, scores, y), codes), 1.0)

    losses = by_step(means)
    numbers = forward_bound(losses, delta, price), float(losses.mean()), price, len(losses), delta
    found = ForwardCertificate(*numbers, "forward", loss, (), predictor="mean", units="steps")
    if loss._reads_density:
        return found
    measured = {name: float(by_step(guesses[name]).mean()) for name in GUESSES}
    found = replace(found, guesses=measured, baseline=min(measured.values()))
    if not isinstance(loss, _Clipped):
        return found

    def uncapped(forecasts: np.ndarray) -> float:
        wide = loss._with_size(float(np.nanmax(np.abs(forecasts - y))) or 1.0)
        return wide._in_units(group_means(losses_of(wide, forecasts, scores, y), codes).mean())

    share = float(np.mean(losses_of(loss, means, scores, y) >= 1))
    return replace(
        found, capping=Capping(share, uncapped(means), min(map(uncapped, guesses.values())))
    )


def assumptions_of(ensemble: Ensemble, loss: Loss, *more: str) -> tuple[str, ...]:
    """Return what a forward bound assumes, and `more`."""
    return tuple(dict.fromkeys([_KNOWN_BEFORE, *premises.of_scores(ensemble, loss), *more]))


@dataclass(eq=False)
class ForwardCertification(Certification):
    """No draw is certified, so the backtest says all."""

    diagnosis: ForwardDiagnosis

    @cached_property
    def obstacle(self) -> str | None:
        """Why a forecast may have known its future, if it may."""
        return self.diagnosis.backtest.obstacle

    @cached_property
    def certificate(self) -> Certificate | None:
        """The bound on the backtest's forecasts, unless there is an `obstacle`."""
        if self.obstacle:
            return None
        return of_backtest(self.diagnosis.backtest, self.average.ensemble, self.delta)

    @cached_property
    def path(self) -> pd.DataFrame:
        """The backtest's loss and bound at the rate in use, and the error of each rate tried."""
        own = self.diagnosis.backtest
        found = self.certificate
        table = pd.DataFrame({"learning_rate": sorted({own.rate, *own.errors})})
        numbers = (found.empirical_risk, found.kl, found.risk_bound) if found else (math.nan,) * 3
        names = "empirical_risk", "kl", "risk_bound" if found else "objective"
        for name, value in zip(names, numbers, strict=True):
            table[name] = np.where(table["learning_rate"] == own.rate, value, math.nan)
        return (
            table.assign(cv_error=table["learning_rate"].map(own.errors)) if own.errors else table
        )


def of_backtest(own: Backtest, ensemble: Ensemble, delta: float) -> Certificate:
    """Bound the forecasts that a method would have made."""
    forecasts = own.means, own.scores, own.y, own.origins + own.steps, own.guesses(ensemble)
    # Only a size that another fit has taken from the rows has a price.
    found = _certificate(own.loss, *forecasts, delta, own.method.loss._price)
    fixed = (
        "the classes, their priors and the settings were chosen without the steps that are "
        f"forecast, or any data as late (the {own.origins[0]} steps before them set any automatic "
        "scale of the loss)"
    )
    assumptions = assumptions_of(ensemble, own.loss, *own.assumptions, fixed)
    return replace(found, assumptions=assumptions, horizon=own.method.horizon)


def later_rows(future: Future, own: Loss, data: Any, loss: Loss, predictor: str) -> LaterRows:
    """Return the forecasts that a fit with its `own` loss makes, for `loss` to score."""
    rows = LaterRows.of(future, data, loss)
    if predictor != "label":
        return rows._replace(means=own._restrict(rows.means))
    width = future.average.ensemble.outcome.width
    codes = own._decisions(rows.means, width).astype(int)
    return rows._replace(means=_as_certain(codes, width), scores=log_of(1.0 * (codes == rows.y)))


def on_later_rows(
    rows: LaterRows, ensemble: Ensemble, loss: Loss, delta: float, price: float
) -> ForwardCertificate:
    """Bound the forecasts of a fit that learns no more."""
    forecasts = rows.means, rows.scores, rows.y, rows.steps, rows.guesses
    found = _certificate(loss, *forecasts, delta, price)
    assumptions = assumptions_of(ensemble, loss, UNSEEN)
    return replace(
        found, assumptions=assumptions, horizon=min(rows.lag or found.n, found.n), is_backtest=False
    )
