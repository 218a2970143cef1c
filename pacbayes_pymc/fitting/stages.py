"""The stages of every fit: read, split, tune, draw, certify.

A certificate is valid only if nothing about the draws that it covers was chosen by looking at them.
So `tune` asks the engines for previews alone, and `draw` takes nothing but its `Choices`.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.ensemble import Ensemble, split
from pacbayes_pymc.averaging.reading import ReadTable, read
from pacbayes_pymc.certificates.certification import Certification
from pacbayes_pymc.certificates.forward import ForwardCertification
from pacbayes_pymc.core.draws import Sampling, Tempering
from pacbayes_pymc.core.protocols import Specification
from pacbayes_pymc.diagnostics.columns import explaining
from pacbayes_pymc.diagnostics.diagnosis import Diagnosis
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.fitting.choices import Choices, tune
from pacbayes_pymc.fitting.options import Options
from pacbayes_pymc.forecasting.diagnosis import ForwardDiagnosis
from pacbayes_pymc.forecasting.reading import read_in_time
from pacbayes_pymc.results.result import Fit
from pacbayes_pymc.tuning.weighting import reliably_weighed


class Given:
    """What a fit has besides its classes, its rows and its options. `pb.fit` has nothing.

    Attributes
    ----------
    activity
        The progress bar's title.
    stream
        The name of the random stream for the split and the draws.
    has_masses
        Whether the draws will have the prior masses that a bound needs.
    withheld, candidates
        As in a `Certification`.
    """

    activity = "Averaging"
    stream: tuple[str | int, ...] = ()
    has_masses = True
    withheld: str | None = None
    candidates: Any = None

    def tempering(self, ensemble: Ensemble) -> Tempering | None:
        """Return the tempering, if it is not left to the options."""
        for name, own in ensemble.classes.items():
            if own.tempered:
                raise PacBayesError(
                    f"Class {name!r} is tempered already. Pass the ordinary model with a "
                    "`learning_rate`, or sample this one and call pb.certify."
                )
        return None

    def started(self, ensemble: Ensemble, sampling: Sampling) -> Ensemble:
        """Return the classes with their engines."""
        return ensemble.sampled_by(sampling)

    def guide(self, choices: Choices) -> None:
        """Show the engines where the posteriors lie. It takes time, so it follows all checks."""


def run(
    named: Mapping[str, Specification], data: Any, options: Options, given: Given | None = None
) -> Fit:
    """Take classes and a table through all stages."""
    given = given or Given()
    sampling = replace(options.sampling, seed=options.sampling.seed.child(*given.stream))
    named, weights = options.with_prior(named)
    with sampling.runner.showing(given.activity, len(named), options.progressbar):
        ensemble = split(read_for(named, data, options), weights, sampling.seed)
        choices = tune(given.started(ensemble, sampling), options, given.tempering(ensemble))
        given.guide(choices)
        return certify(draw(choices), choices, given)


def read_for(named: Mapping[str, Specification], data: Any, options: Options) -> ReadTable:
    """Read the table, in the order of time if it has one."""
    by_likelihood = not options.from_loss
    if options.order is None:
        return read(named, data, options.groups, by_likelihood, runner=options.sampling.runner)
    return read_in_time(named, data, options.order, options.groups, by_likelihood)


def draw(choices: Choices) -> Average:
    """Sample each class's posterior, once."""
    ensemble = choices.ensemble
    with explaining(ensemble):
        posteriors = ensemble.posteriors(choices.tempering, final=True)
    average = Average(ensemble, choices.tempering, posteriors, choices.weighting)
    return average if choices.backtest else reliably_weighed(average, choices.may_reweigh)


def certify(average: Average, choices: Choices, given: Given) -> Fit:
    """Warn of what went badly, and return the fit. It computes its certificate on first use."""
    stated = choices.certifier.stated
    if backtest := choices.backtest:
        seed = stated.sampling.seed
        diagnosis = ForwardDiagnosis.with_warnings(average, seed, choices.widens, backtest=backtest)
        found = ForwardCertification(diagnosis, choices.loss, stated.bound, stated.delta)
        return Fit(found, choices.rule)
    certification = Certification(
        Diagnosis.with_warnings(average, stated.sampling.seed, choices.widens),
        choices.loss,
        stated.bound,
        stated.delta,
        choices.certifier if given.has_masses else None,
        given.withheld,
        given.candidates,
        choices.bounds_tried,
        choices.errors_tried,
    )
    return Fit(certification, choices.rule)
