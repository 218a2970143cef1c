"""The same classes fitted to a pilot share of the rows, as a reference for the others.

Nothing here may come from the other rows: no rate, no scale of the loss, no warm start.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from pacbayes_pymc._betting import likely_bets
from pacbayes_pymc.averaging.average import Average, preview
from pacbayes_pymc.averaging.ensemble import Ensemble
from pacbayes_pymc.averaging.excerpts import for_rough_means
from pacbayes_pymc.averaging.rounding import as_counts
from pacbayes_pymc.certificates.measuring import measure
from pacbayes_pymc.core.draws import Sampling, Tempering
from pacbayes_pymc.core.protocols import Engine, PilotClass
from pacbayes_pymc.core.reference import PilotFit, Reference
from pacbayes_pymc.core.weights import log_sum
from pacbayes_pymc.data.split import Split
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.losses import _STEPS, Loss, _Automatic, _step_of
from pacbayes_pymc.tuning import rates, scale

# Shares from 0.3 to 0.5 give much the same bound, and the smallest is the quickest.
_SHARE = 0.3
# A fit to fewer records is no better a guess than the prior, nor is one to fewer than this many for
# each parameter.
_FEWEST_RECORDS = 8
_RECORDS_PER_PARAMETER = 0.4
# Unless the rate is stated, the fit may well take a lower one: factors on it, with their shares.
_RATE_SHARES = {1.0: 0.7, 1 / 3: 0.3}
# The classes' prior weights keep this share, since the other rows may favour another class.
_PRIOR_WEIGHTS_SHARE = 0.3
# In steps of the grid: the variance of a scale from one record, what rounding and the fit's growth
# add to that, and the degrees of freedom of a t that allows for surprises.
_STEP_VARIANCE_PER_RECORD = 12.0
_LEAST_STEP_VARIANCE = 0.05
_STEP_DEGREES = 3.0
# A guess at the KL. The best bet follows only its square root.
_NATS_PER_PARAMETER = 0.7
_OTHER_NATS = 3.0


@dataclass(frozen=True, eq=False)
class StatedOptions:
    """What was said about a fit before any row was seen. It is all that a reference may know.

    Attributes
    ----------
    loss
        The loss to certify, without a size that any rows chose.
    energy
        Likewise the loss to learn from, if not the likelihood.
    rate
        The learning rate, if it was stated.
    """

    loss: Loss
    energy: Loss | None
    rate: float | None
    bound: str
    reference: str
    delta: float
    sampling: Sampling


def unchosen(loss: Loss) -> Loss:
    """Forget a size that rows have chosen."""
    return loss._unchosen() if isinstance(loss, _Automatic) else loss


def pilot_records(ensemble: Ensemble) -> int:
    """Return the size of the pilot share, from counts alone; 0 if no pilot could help."""
    split = ensemble.split
    if split.holds_back:
        return split.set_aside
    records = max(math.ceil(_SHARE * split.record_count), split.set_aside)
    fewest = min(own.parameters or 0 for own in ensemble.classes.values())
    return records if records >= max(_FEWEST_RECORDS, _RECORDS_PER_PARAMETER * fewest) else 0


def _always(engine: Engine) -> Callable[[Sampling], Engine]:
    return lambda _: engine


@dataclass(eq=False)
class _Trial:
    """Some pilot classes that weigh on the same rows, fitted on first use."""

    ensemble: Ensemble
    stated: StatedOptions

    @cached_property
    def averages(self) -> list[tuple[float, Average]]:
        """The previews with their shares, the main one first. Empty if these rows allow none."""
        stated = self.stated
        found = []
        with suppress(PacBayesError):  # a constant response, or too few rows for the lower rate
            energy = stated.energy and scale.scaled_on_previews(self.ensemble, stated.energy, True)
            rate = stated.rate or rates.likelihood_like_rate(self.ensemble, energy)
            for factor, share in ({1.0: 1.0} if stated.rate else _RATE_SHARES).items():
                found.append((share, preview(self.ensemble, Tempering(factor * rate, energy))))
        total = sum(share for share, _ in found)
        return [(share / total, average) for share, average in found]

    def fits(self, name: str) -> list[PilotFit]:
        """Return one class's previews."""
        return [
            PilotFit(share, average.tempering, average.posteriors[name].draws)
            for share, average in self.averages
        ]


class Pilot:
    """The classes on the first `records` of the split. One that those cannot fit is left out."""

    def __init__(self, ensemble: Ensemble, records: int, stated: StatedOptions) -> None:
        self.records = records
        self._ensemble = ensemble
        self._stated = stated
        self._classes: dict[str, PilotClass] = {}
        for name, own in ensemble.classes.items():
            sampling = replace(stated.sampling, seed=stated.sampling.seed.child("pilot rows", name))
            with suppress(PacBayesError):
                self._classes[name] = own.references.pilot(records, sampling)
        # An estimator has to hold some of the pilot rows back, so then each class stands alone.
        teams = [[name] for name in self._classes]
        if self._classes and not ensemble.split.holds_back:
            teams = [list(self._classes)]
        self._trials = [_Trial(self._team(names), stated) for names in teams]

    def _team(self, names: list[str]) -> Ensemble:
        members = {}
        for name in names:
            own = self._classes[name]
            whole = self._ensemble.classes[name]
            engine = _always(own.engine)
            found = replace(whole, rows=own.rows, predictor=own.predictor, engine=engine)
            members[name] = as_counts(found) if whole.predictor.rounded else found
        weights = self._ensemble.prior_weights[self._places(names)]
        weights = weights / weights.sum() if weights.any() else np.full(len(names), 1 / len(names))
        team = Ensemble(members, weights, Split(np.arange(len(own.rows))))
        return team.sampled_by(self._stated.sampling)

    def _places(self, names: list[str]) -> list[int]:
        return [list(self._ensemble.members).index(name) for name in names]

    @cached_property
    def references(self) -> dict[str, Reference]:
        """The reference of each class that has learned one."""
        found = {}
        for trial in self._trials:
            for name in trial.ensemble.members:
                own = self._classes[name].reference(partial(trial.fits, name), self._stated.loss)
                if own is not None:
                    found[name] = own
        return found

    @cached_property
    def class_weights(self) -> np.ndarray:
        """The reference's weight for each class. The pilot moves weight only within a team."""
        weights = self._ensemble.prior_weights.copy()
        for trial in self._trials:
            places = self._places(list(trial.ensemble.members))
            if len(places) > 1 and trial.averages:
                learned = sum(share * average.weights for share, average in trial.averages)
                moved = (1 - _PRIOR_WEIGHTS_SHARE) * weights[places].sum() * learned
                weights[places] = _PRIOR_WEIGHTS_SHARE * weights[places] + moved
        return weights

    @cached_property
    def _size(self) -> float | None:
        """A scale follows the best class's residuals, and a density's top the sharpest class."""
        loss = self._stated.loss
        sizes = [scale.size_for(own.averages[0][1], loss) for own in self._trials if own.averages]
        return (max if loss._reads_density else min)(sizes, default=None)

    def own_loss(self) -> Loss | None:
        """Return the automatic loss at the pilot's size, where that serves as well as any.

        An estimator's own residuals are in-sample or certified, and a density's top need not be
        accurate. The size then costs nothing.
        """
        loss = self._stated.loss
        serves = loss._reads_density or self._ensemble.split.holds_back
        if not (serves and isinstance(loss, _Automatic) and loss._needs_scale):
            return None
        return None if self._size is None else loss._near(self._size)

    def bet_guess(self, loss: Loss, n: int, delta: float) -> np.ndarray | None:
        """Guess the best bet on `n` other units, from the pilot's losses on its own rows."""
        split = self._ensemble.split
        if split.holds_back or not self._trials or not self._trials[0].averages:
            return None
        average = self._trials[0].averages[0][1]
        groups = split.group_codes
        groups = None if groups is None else groups[split.first(self.records)]
        rows, size = average.ensemble.rows, average.ensemble.size
        seen = measure(for_rough_means(average, size), loss, rows, np.ones(size, bool), groups)
        # A term that a draw leaves out is a zero, and costs next to nothing.
        parameters = sum(own.weights @ np.count_nonzero(own.theta, 1) for own in average.shares)
        nats = _NATS_PER_PARAMETER * min(parameters, self.records) + _OTHER_NATS - math.log(delta)
        return likely_bets(seen, self.records, nats, n)

    def price(self, loss: Loss) -> float:
        """Return −ln π(size) for a size that all rows chose, with π centred on the pilot's own."""
        if not (isinstance(loss, _Automatic) and loss._price) or self._size is None:
            return loss._price
        variance = _LEAST_STEP_VARIANCE + _STEP_VARIANCE_PER_RECORD / self.records
        distances = np.square(_STEPS - _step_of(self._size)) / variance
        log_shares = -(_STEP_DEGREES + 1) / 2 * np.log1p(distances / _STEP_DEGREES)
        chosen = np.abs(_STEPS - _step_of(loss._size)).argmin()
        return float(log_sum(log_shares) - log_shares[chosen])
