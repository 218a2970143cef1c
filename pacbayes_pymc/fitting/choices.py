"""All that is settled before the final draws: the loss, the weighting and the rate."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from pacbayes_pymc.averaging.average import EVIDENCE, Average, Weighting, preview
from pacbayes_pymc.averaging.ensemble import Ensemble
from pacbayes_pymc.averaging.reading import require_one_measure
from pacbayes_pymc.averaging.stacking import STACKING
from pacbayes_pymc.certificates import premises
from pacbayes_pymc.certificates.certificate import Certificate
from pacbayes_pymc.certificates.pilot import StatedOptions, unchosen
from pacbayes_pymc.certificates.training import Certifier
from pacbayes_pymc.core.draws import Tempering
from pacbayes_pymc.diagnostics.columns import explaining
from pacbayes_pymc.diagnostics.signs import counts_errors
from pacbayes_pymc.errors import PacBayesError, warn
from pacbayes_pymc.fitting.options import Options
from pacbayes_pymc.forecasting.backtest import HEDGED, Backtest
from pacbayes_pymc.forecasting.rehearsal import Method, Rehearsal
from pacbayes_pymc.losses import Loss
from pacbayes_pymc.tuning import rates, weighting
from pacbayes_pymc.tuning.scale import scaled_on_previews

# Leaves room for sums of squares in double precision.
_LARGEST_RESPONSE = 1e150


@dataclass(frozen=True, eq=False)
class Choices:
    """What `tune` returns, and all that `draw` takes.

    Attributes
    ----------
    loss
        The loss to certify. An automatic size that no choice has needed is still open.
    rule
        How the rate came about.
    bounds_tried, errors_tried
        By rate, what the search for it found: objectives, or cross-validated errors.
    widens
        Whether intervals that clearly fail are to be widened.
    may_reweigh
        Whether the `weighting` may give way, should the final draws not serve it.
    backtest
        For ordered rows, what has made the choices.
    """

    certifier: Certifier
    loss: Loss
    tempering: Tempering
    weighting: Weighting
    rule: str
    bounds_tried: Mapping[float, Certificate] = field(default_factory=dict)
    errors_tried: Mapping[float, float] = field(default_factory=dict)
    widens: bool = False
    may_reweigh: bool = False
    backtest: Backtest | None = None

    @property
    def ensemble(self) -> Ensemble:
        """The classes, with their engines."""
        return self.certifier.ensemble

    def at(self, rate: float, rule: str, errors: Mapping[float, float] | None = None) -> "Choices":
        """Return the same choices at another rate."""
        tempering = self.tempering.at(rate)
        return replace(self, tempering=tempering, rule=rule, errors_tried=errors or {})


def tune(ensemble: Ensemble, options: Options, given: Tempering | None) -> Choices:
    """Choose on previews what the options leave open. A `given` tempering leaves nothing."""
    choices = _as_stated(ensemble, options, given)
    if given is None:
        _check_learnable(choices, options)
    if ensemble.split.timeline:
        return _by_backtest(choices, method_of(ensemble, options, given))
    if given is not None:
        return choices
    with explaining(ensemble):
        if options.from_loss:
            loss = _sized(choices)
            choices = replace(choices, loss=loss, tempering=replace(choices.tempering, loss=loss))
        if options.rate == "bound":
            return _by_bound(choices)
        return _automatic(choices, options) if options.rate == "auto" else choices


def _as_stated(ensemble: Ensemble, options: Options, given: Tempering | None) -> Choices:
    rate = None if isinstance(options.rate, str) else options.rate
    rule = str(options.rate) if rate is None else "fixed"
    loss = options.loss_for(ensemble, given.loss if given else None)
    tempering = given or Tempering(rate or 1.0, loss if options.from_loss else None)
    stated = StatedOptions(
        unchosen(loss),
        tempering.loss and unchosen(tempering.loss),
        given.rate if given else rate,
        options.bound,
        options.reference,
        options.delta,
        options.sampling,
    )
    certifier = Certifier(ensemble, stated, sized_by_pilot=loss._needs_scale)
    stacks = options.weighting == STACKING.name  # an automatic weighting starts from the evidence
    if stacks and len(ensemble.classes) > 1:
        ensemble.require_row_scores("Stacking leaves out rows, which it cannot do")
    return Choices(certifier, loss, tempering, STACKING if stacks else EVIDENCE, rule)


def _check_learnable(choices: Choices, options: Options) -> None:
    ensemble = choices.ensemble
    if options.from_loss and choices.loss._reads_density:
        require_one_measure(ensemble.data, "learning from LogScore")
    if options.from_loss or options.rate == "bound":
        ensemble.require_row_scores(
            "There is no loss to learn from or to bound",
            "Use pb.fit, with a number as `learning_rate`.",
        )
    if not options.from_loss and (largest := np.abs(ensemble.y).max()) > _LARGEST_RESPONSE:
        raise PacBayesError(
            f"A response of size {largest:g} overflows when it is squared. Use other units."
        )


def method_of(ensemble: Ensemble, options: Options, given: Tempering | None = None) -> Method:
    """Say how ordered rows are to be forecast."""
    loss = options.loss_for(ensemble, given.loss if given else None)
    rate = given.rate if given else None if isinstance(options.rate, str) else options.rate
    learned = given.loss if given else loss if options.from_loss else None
    weighting = options.weighting
    if weighting == "auto":
        hedges = rate is None and learned is None and len(ensemble.members) > 1
        weighting = HEDGED if hedges else EVIDENCE.name
    return Method(options.horizon, loss, learned, rate, weighting)


def _by_backtest(choices: Choices, method: Method) -> Choices:
    with explaining(choices.ensemble):
        rehearsal = Rehearsal.of(choices.ensemble, method, choices.certifier.stated.sampling)
        found = Backtest.of(rehearsal)
    return replace(
        choices,
        loss=found.loss,
        tempering=rehearsal.tempering.at(found.rate),
        weighting=found.weighting,
        rule="fixed" if method.rate else "backtest" if len(found.errors) > 1 else "kept",
        widens=method.widens and method.learned is None,
        backtest=found,
    )


def _sized(choices: Choices) -> Loss:
    loss = choices.certifier.pilot_loss or choices.loss
    return scaled_on_previews(choices.ensemble, loss, choices.tempering.loss is not None)


def _by_bound(choices: Choices) -> Choices:
    ensemble = choices.ensemble
    from_loss = choices.tempering.loss is not None
    if premises.has_too_few_units(ensemble):
        rate = rates.natural_rate(from_loss)
        warn(
            f"{ensemble.size} rows are too few for a bound, so none could choose the "
            f"learning rate, and it is {rate:g}. Pass more rows, or a `learning_rate`."
        )
        return choices.at(rate, "fixed")
    loss = choices.loss if from_loss else _sized(choices)
    tried = {}

    def objective(average: Average) -> float:
        tried[average.tempering.rate] = found = choices.certifier.objective(average, loss)
        return found.risk_bound

    best = rates.by_bound(ensemble, choices.tempering, objective)
    return replace(choices.at(best, "bound"), loss=loss, bounds_tried=tried)


def _automatic(choices: Choices, options: Options) -> Choices:
    ensemble = choices.ensemble
    if not ensemble.scores_rows:
        return choices.at(1.0, "fixed")
    if options.from_loss:
        rate, errors = rates.by_prediction(ensemble, choices.tempering, choices.weighting)
        rule = "noise" if counts_errors(ensemble, choices.loss) else "auto"
        return choices.at(rate, rule, errors)
    first = preview(ensemble, choices.tempering, choices.weighting)
    is_open = options.weighting == "auto"
    if is_open and weighting.stacks_better(first):
        first = first.weighed_by(STACKING)
    choices = replace(choices, weighting=first.weighting, widens=True, may_reweigh=is_open)
    return choices.at(*rates.honest(first))
