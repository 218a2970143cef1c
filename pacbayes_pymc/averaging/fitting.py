"""`fit`, `rbm` and `bma`."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from pacbayes_pymc.averaging import certification, diagnostics, rates
from pacbayes_pymc.averaging.average import Average, Ensemble, any_of, table_for
from pacbayes_pymc.averaging.columns import explaining
from pacbayes_pymc.averaging.options import ClassWeights, LearnedPrior, Options, Rate
from pacbayes_pymc.averaging.result import Fit, Settings
from pacbayes_pymc.averaging.scale import NATURAL_RATE, scaled_for_learning, scaled_to
from pacbayes_pymc.classes import specifications
from pacbayes_pymc.core.execution import RandomSeed, Runner
from pacbayes_pymc.core.protocols import Candidate, Sampling, Specification, Tempering, naming
from pacbayes_pymc.data.outliers import FAR, distances
from pacbayes_pymc.data.split import Split
from pacbayes_pymc.errors import PacBayesError, warn
from pacbayes_pymc.losses import Loss

# Leaves room for sums of squares in double precision.
_LARGEST_RESPONSE = 1e150


def fit(
    classes: Any,
    data: Any = None,
    *,
    temper: Literal["likelihood", "loss"] = "likelihood",
    learning_rate: Rate = "auto",
    loss: Loss | None = None,
    prior: LearnedPrior | None = None,
    class_weights: ClassWeights = None,
    bound: str = "kl",
    delta: float = 0.05,
    draws: int = 1000,
    chains: int = 4,
    executor: Executor | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> Fit:
    """Average classes of models under a tempered posterior, and certify the result.

    Parameters
    ----------
    classes
        One class, or a mapping from names to classes. A class is a `pm.Model` with one observed
        variable, a `ModelClass`, a `Subsets`, a formula or an `Estimator`.
    data
        A DataFrame, or a mapping from names to arrays whose first axis is the rows. The names are
        those of the models' `pm.Data` containers. None means what the models hold.
    temper
        What the posterior learns from: the ``"likelihood"``, or the bounded ``"loss"``.
    learning_rate
        The weight of each row. ``"auto"`` keeps the full weight unless a lower one predicts
        clearly better in cross-validation. ``"bound"`` minimises the certificate.
    loss
        The loss to certify, from `pb.losses`; by default `ZeroOne` for labels, else
        `ClippedSquared`.
    prior
        A `MixturePrior` from past tasks, which must share no rows with this one. `class_weights`
        then apply to its base component.
    class_weights
        The classes' prior weights, by name or in order; by default equal. They need not sum to 1.
    bound
        ``"kl"``, ``"catoni"``, ``"pinsker"`` or ``"mcallester"``.
    delta
        The probability with which the certificate may be false.
    draws, chains
        The draws of each chain, and the number of chains, which are independent runs.
    executor
        A `concurrent.futures` executor for the chains. It does not change the result.
    random_seed
        Makes the result repeatable.
    progressbar
        Whether to show progress.
    """
    options = Options.of(
        temper=temper,
        learning_rate=learning_rate,
        loss=loss,
        prior=prior,
        class_weights=class_weights,
        bound=bound,
        delta=delta,
        draws=draws,
        chains=chains,
        executor=executor,
        random_seed=random_seed,
        progressbar=progressbar,
    )
    named, weights = options.with_prior(specifications(classes))
    ensemble, runner = bind(named, data, weights, options.sampling), options.sampling.runner
    ensemble.outcome.check_varies(ensemble.first.given_rows.y)
    for name, candidate in ensemble.candidates.items():
        if candidate.tempered:
            raise PacBayesError(
                f"Class {name!r} is tempered already. Pass the ordinary model with a "
                "`learning_rate`, or sample this one and call pb.certify."
            )
    settings = options.settings(ensemble, options.sampling.seed)
    with runner.showing("Averaging", len(named) + 1, progressbar), explaining(ensemble):
        return fit_ensemble(ensemble, options.from_loss, options.rate, settings, runner)


def rbm(classes: Any, data: Any = None, **options: Any) -> Fit:
    """Run the Risk Bound Method: `fit` with ``temper="loss"`` and ``learning_rate="bound"``.

    The posterior minimises the certificate, and outliers cannot drag it. Other options are as in
    `fit`.
    """
    return fit(classes, data, **{"temper": "loss", "learning_rate": "bound", **options})


def bma(classes: Any, data: Any = None, **options: Any) -> Fit:
    """Run classical Bayesian model averaging: `fit` with the likelihood at ``learning_rate=1``.

    Other options are as in `fit`.
    """
    return fit(classes, data, **{"temper": "likelihood", "learning_rate": 1.0, **options})


def fit_ensemble(
    ensemble: Ensemble, from_loss: bool, rate: float | str, settings: Settings, runner: Runner
) -> Fit:
    """Make every choice on previews, and only then draw what is returned."""
    loss, points, errors = settings.loss, None, None
    if from_loss:
        loss = scaled_for_learning(ensemble, loss)
    elif (largest := np.abs(ensemble.first.rows.y).max()) > _LARGEST_RESPONSE:
        raise PacBayesError(
            f"A response of size {largest:g} overflows when it is squared. Use other units."
        )
    tempering = Tempering(1.0, loss if from_loss else None)
    if rate == "bound" and len(any_of(ensemble.certified_rows)) < 2:
        rate = NATURAL_RATE if from_loss else 1.0
        settings = replace(settings, rule="fixed")
        warn(
            f"{len(ensemble.first.rows)} rows are too few for a bound, so none could choose the "
            f"learning rate, and it is {rate:g}. Pass more rows, or a `learning_rate`."
        )
    elif rate == "bound":
        loss = scaled_to(ensemble.preview(tempering), loss) if loss._needs_scale else loss
        objective = partial(
            certification.certificate, loss=loss, bound=settings.bound, delta=settings.delta
        )
        rate, points = rates.by_bound(ensemble, tempering, objective)
    elif rate == "auto":
        rate, errors = rates.by_prediction(ensemble, tempering, settings.seed)
        if rates.counts_errors(ensemble, tempering.loss):
            settings = replace(settings, rule="noise")
    runner.report(advance=1)
    average = draw_average(ensemble, tempering.at(float(rate)), runner)
    return Fit(average, replace(settings, loss=loss), points, errors)


def draw_average(ensemble: Ensemble, tempering: Tempering, runner: Runner) -> Average:
    """Get each class's posterior, and pass on its warnings."""
    posteriors = {}
    for name, candidate in ensemble.candidates.items():
        with naming(name):
            posteriors[name] = candidate.posterior(tempering)
        runner.report(advance=1)
        for message in posteriors[name].warnings:
            warn(f"Class {name!r}: {message}")
    average = Average(ensemble, tempering, posteriors)
    problems = diagnostics.problems(average)
    heaviest = list(posteriors.values())[average.weights.argmax()]
    heaviest.warnings = (*heaviest.warnings, *problems, *diagnostics.remarks(average))
    for message in problems:
        warn(message)
    return average


def bind(
    named: Mapping[str, Specification], data: Any, weights: np.ndarray, sampling: Sampling
) -> Ensemble:
    """Give every class its rows, and check that they all describe the same responses."""
    if len({specification._holds_back for specification in named.values()}) > 1:
        raise PacBayesError(
            "An Estimator is weighed on held-back rows and other classes on all rows, so they "
            "cannot "
            "share an average. Fit them apart, or use pb.Estimator(pb.PACBayesRegressor())."
        )
    ensemble = _bind_with(named, data, weights, sampling, Split(sampling.seed))
    records = certification.records_of(ensemble)
    if records is None:
        return ensemble
    return _bind_with(named, data, weights, sampling, Split(sampling.seed, records))


def _bind_with(
    named: Mapping[str, Specification],
    data: Any,
    weights: np.ndarray,
    sampling: Sampling,
    split: Split,
) -> Ensemble:
    candidates = {}
    for name, specification in named.items():
        with naming(name):
            own = replace(sampling, seed=sampling.seed.child("class", name))
            table = None if data is None else table_for(name, data)
            candidates[name] = specification._bind(table, own, split)
    (first_name, first), *others = candidates.items()
    for name, other in others:
        if difference := _difference(first, other):
            raise PacBayesError(
                f"Classes {first_name!r} and {name!r} have {difference}. Weights compare classes "
                "only on the same rows of the same response."
            )
    return Ensemble(candidates, weights, split.records)


def _difference(first: Candidate, other: Candidate) -> str | None:
    if len(first.rows) != len(other.rows):
        return f"different numbers of rows to weigh on ({len(first.rows)}, {len(other.rows)})"
    if first.outcome.labels != other.outcome.labels:
        return "different kinds of response, or different labels"
    y = first.rows.y
    # Room for single precision. An outlier widens it for its own row only.
    spread = np.maximum(np.ptp(y[distances(y) <= FAR]), np.abs(y - np.median(y)))
    if (np.abs(y - other.rows.y) > 1e-6 * spread).any():
        return "different responses"
    return None
