"""For users who have sampled already: a certified fit from their traces, or one of those draws."""

import math
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import pymc as pm

from pacbayes_pymc.averaging.ensemble import Ensemble
from pacbayes_pymc.averaging.refits import Refits
from pacbayes_pymc.classes import ModelClass, is_bambi, specifications
from pacbayes_pymc.core.draws import Draws, KnownPosterior, Posterior, Sampling, Tempering
from pacbayes_pymc.core.execution import RandomSeed, Seed
from pacbayes_pymc.core.predictor import Predictor
from pacbayes_pymc.core.protocols import Engine, Specification, for_each, naming
from pacbayes_pymc.core.trace import Trace
from pacbayes_pymc.engines.diagnostics import of_trace
from pacbayes_pymc.errors import PacBayesError, listing
from pacbayes_pymc.fitting.choices import Choices
from pacbayes_pymc.fitting.entry import options_of
from pacbayes_pymc.fitting.options import ClassWeights
from pacbayes_pymc.fitting.stages import Given, run
from pacbayes_pymc.losses import Loss
from pacbayes_pymc.results.result import Fit
from pacbayes_pymc.tuning.scale import checked_loss

# Enough draws from an approximation to fit a density to.
_ADVI_DRAWS = 2000

Models: TypeAlias = pm.Model | ModelClass | Mapping[str, pm.Model | ModelClass]


def certify(
    idata: Any,
    model: Models,
    loss: Loss | None = None,
    *,
    bound: str = "betting",
    delta: float = 0.05,
    draws: int = 1000,
    chains: int = 4,
    executor: Executor | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
    reference: str | None = None,
    groups: Any = None,
    class_weights: ClassWeights = None,
    engine: str = "auto",
    weighting: str = "evidence",
    order: Any = None,
    horizon: int = 1,
) -> Fit:
    """Return a certified `Fit` from a NUTS or ADVI result.

    A sampler's own draws cannot be certified, since their density is unknown. So a density is
    fitted to them, and new draws from it are corrected towards the model's posterior.

    Parameters
    ----------
    idata
        The ArviZ data from ``pm.sample``, or the approximation from ``pm.fit`` or draws from it.
        For several classes, a mapping from their names to these.
    model
        The model that was sampled: an ordinary one, or one that is tempered by `temper`,
        `TemperedLikelihood` or `LossPotential`. For several classes, a mapping with the same names.
    loss
        The loss to certify. It defaults to the one that tempers the model, else as in `fit`.
    bound, delta, draws, chains, executor, random_seed, progressbar, reference, groups
        As in `fit`.
    class_weights, engine, weighting, order, horizon
        As in `fit`.

    Returns
    -------
    Fit

    Examples
    --------
    >>> import pymc as pm
    >>> import pacbayes_pymc as pb
    >>> with pm.Model() as model:
    ...     _ = pm.Normal("y", pm.Normal("mu"), observed=[0.4, 1.2, 0.9, 1.6])
    >>> idata = pb.bma(model, progressbar=False).traces["model"]  # or from pm.sample
    >>> pb.certify(idata, model, progressbar=False).certificate.n
    4
    """
    given = {name: own for name, own in locals().items() if name not in ("idata", "model")}
    options = options_of(learning_rate=1, **given)
    named, traces = _paired(idata, model, options.sampling.seed)
    return run(named, None, options, _Hints(traces))


def from_traces(
    idata: Any,
    model: Models,
    loss: Loss | None = None,
    *,
    delta: float = 0.05,
    random_seed: RandomSeed = None,
    groups: Any = None,
    order: Any = None,
    horizon: int = 1,
) -> Fit:
    """Return a `Fit` of the very draws that you have sampled, with the classes weighed by stacking.

    It predicts, and `Fit.certify` bounds its error on held-out rows. It has no ln Z and no
    certificate from the training rows, as those need new draws: `pb.certify` makes them.

    Parameters
    ----------
    idata, model
        As in `certify`. The models must hold the rows that they were sampled with.
    loss, delta, groups
        As in `fit`, for the hold-out certificates.
    order, horizon
        As in `fit`. The backtest samples the earlier rows for itself, and has its certificate.
    random_seed
        Makes the predictive draws repeatable.

    Returns
    -------
    Fit
        Stacking weights, predictions, leave-one-out scores and hold-out certificates.

    References
    ----------
    Yao, Vehtari, Simpson and Gelman (2018). Using stacking to average Bayesian predictive
    distributions.

    Examples
    --------
    >>> import pymc as pm
    >>> import pacbayes_pymc as pb
    >>> with pm.Model() as model:
    ...     _ = pm.Normal("y", pm.Normal("mu"), observed=[0.4, 1.2, 0.9, 1.6])
    >>> idata = pb.bma(model, progressbar=False).traces["model"]  # or from pm.sample
    >>> pb.from_traces(idata, model).certificate is None
    True
    """
    given = {name: own for name, own in locals().items() if name not in ("idata", "model")}
    options = options_of(learning_rate=1, weighting="stacking", progressbar=False, **given)
    named, traces = _paired(idata, model, options.sampling.seed)
    return run(named, None, options, _VeryDraws(traces))


@dataclass(eq=False)
class _Hints(Given):
    """Traces that show the engines where the posteriors lie."""

    traces: Mapping[str, Trace]
    activity = "Certifying"

    def tempering(self, ensemble: Ensemble) -> Tempering:
        first, *others = (own.tempered or Tempering(1.0) for own in ensemble.classes.values())
        if any((other.rate, other.loss) != (first.rate, first.loss) for other in others):
            raise PacBayesError(
                "The models are tempered differently, so their weights would not be comparable. "
                "Give all the same learning rate and loss."
            )
        return replace(first, loss=first.loss and checked_loss(ensemble, first.loss))

    def guide(self, choices: Choices) -> None:
        engines, tempering = choices.ensemble.engines, choices.tempering
        for_each(engines, lambda name, engine: engine.start_from(self.traces[name], tempering))


class _VeryDraws(_Hints):
    """Traces that take the place of the engines."""

    has_masses = False
    withheld = (
        "the density of a sampler's own draws is unknown (fit.certify bounds their error on "
        "held-out rows, and pb.certify makes new draws that need none)"
    )

    def tempering(self, ensemble: Ensemble) -> Tempering:
        """Take the learning rate from traces that record it, as those of a `Fit` do."""
        written = super().tempering(ensemble)
        rates = {trace.rate or written.rate for trace in self.traces.values()}
        if written.rate != 1 or written.loss is not None:
            rates.add(written.rate)
        kinds = {trace.from_loss for trace in self.traces.values() if trace.rate}
        if len(rates) > 1 or kinds - {written.loss is not None}:
            raise PacBayesError(
                "The traces were tempered differently from each other, or from their models. Pass "
                "traces of one learning rate, and for a loss the models from pb.temper."
            )
        return written.at(rates.pop())

    def started(self, ensemble: Ensemble, sampling: Sampling) -> Ensemble:
        engines = {
            name: _AsSampled(own.predictor, self.traces[name])
            for name, own in ensemble.classes.items()
        }
        return replace(ensemble, sampling=sampling, engines=engines, refits=Refits(sampling))


@dataclass(eq=False)
class _AsSampled(Engine):
    predictor: Predictor
    trace: Trace = field()

    def sample(self, tempering: Tempering) -> Posterior:
        chains = self.predictor.sampled(self.trace)
        if np.isnan(chains).any():
            raise PacBayesError(
                "Some draws are NaN, or outside their variable's support. Is the trace from this "
                "model?"
            )
        theta = chains.reshape(-1, chains.shape[2])
        draws = Draws.equal(theta, np.full(len(theta), -np.inf), len(chains))
        warnings = tuple(of_trace(chains, self.trace.diverged))
        return KnownPosterior(math.nan, draws, math.nan, warnings)

    preview = sample


def _paired(
    idata: Any, model: Models, seed: Seed
) -> tuple[dict[str, Specification], dict[str, Trace]]:
    """Return the classes and their traces, by name."""
    if not isinstance(model, Mapping):
        if isinstance(idata, Mapping) and not hasattr(idata, "posterior"):
            raise PacBayesError("Several traces need several models: pass {name: model} too.")
        idata, model = {"model": idata}, {"model": model}
    if hasattr(idata, "posterior") or not isinstance(idata, Mapping):
        raise PacBayesError("Several models need a trace each: pass {name: idata} too.")
    if set(idata) != set(model):
        raise PacBayesError(
            f"The traces are of {listing(idata)}, but the models are {listing(model)}. Give them "
            "the same names."
        )
    wrapped = {}
    traces = {}
    for name, own in model.items():
        with naming(name):
            wrapped[name] = own if isinstance(own, ModelClass) or is_bambi(own) else ModelClass(own)
            given = idata[name]
            if isinstance(given, pm.variational.Approximation):
                given = given.sample(_ADVI_DRAWS, random_seed=int(seed.rng("advi").integers(2**31)))
            traces[name] = Trace.of(given)
    return specifications(wrapped), traces
