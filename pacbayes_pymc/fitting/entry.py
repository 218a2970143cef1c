"""`fit`, `rbm` and `bma`."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from pacbayes_pymc.averaging.average import EVIDENCE, Average, Weighting
from pacbayes_pymc.averaging.ensemble import Ensemble, bind
from pacbayes_pymc.averaging.measures import require_one_measure
from pacbayes_pymc.averaging.stacking import Stacking, has_noisy_evidence
from pacbayes_pymc.certificates import premises
from pacbayes_pymc.certificates.certificate import Certificate
from pacbayes_pymc.certificates.training import Certifier
from pacbayes_pymc.classes import specifications
from pacbayes_pymc.core.draws import Tempering
from pacbayes_pymc.core.execution import RandomSeed, Runner
from pacbayes_pymc.core.protocols import Specification, naming
from pacbayes_pymc.diagnostics import signs as diagnostics
from pacbayes_pymc.diagnostics.columns import explaining
from pacbayes_pymc.errors import PacBayesError, warn
from pacbayes_pymc.fitting.options import ClassWeights, LearnedPrior, Options, Rate
from pacbayes_pymc.losses import Loss
from pacbayes_pymc.results.fitted import Fitted, Settings
from pacbayes_pymc.results.result import Fit
from pacbayes_pymc.tuning import rates
from pacbayes_pymc.tuning.automatic import automatic
from pacbayes_pymc.tuning.scale import scaled_for_learning, scaled_for_likelihood

# Leaves room for sums of squares in double precision.
_LARGEST_RESPONSE = 1e150
# The options that each entry point sets.
METHODS: dict[str, dict[str, Any]] = {
    "fit": {},
    "rbm": {"temper": "loss", "learning_rate": "bound"},
    "bma": {"temper": "likelihood", "learning_rate": 1.0},
}


def fit(
    classes: Any,
    data: Any = None,
    *,
    temper: Literal["likelihood", "loss"] = "likelihood",
    learning_rate: Rate = "auto",
    loss: Loss | None = None,
    prior: LearnedPrior | None = None,
    class_weights: ClassWeights = None,
    bound: str = "betting",
    delta: float = 0.05,
    draws: int = 1000,
    chains: int = 4,
    executor: Executor | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
    reference: Literal["pilot", "prior"] | None = None,
    groups: Any = None,
    engine: Literal["auto", "smc", "nuts"] = "auto",
    weighting: Literal["auto", "evidence", "stacking"] = "auto",
) -> Fit:
    """Average classes of models under a tempered posterior, and certify the result.

    Parameters
    ----------
    classes
        One class, or a mapping from names to classes. A class is a `pm.Model`, a `ModelClass`, a
        `bambi.Model`, a `Subsets`, a formula or an `Estimator`.
    data
        A table from pandas, Polars or Arrow, or a mapping from names to arrays whose first axis is
        the rows. The names are those of the models' `pm.Data` containers. None means what the
        models hold.
    temper
        What the posterior learns from: the ``"likelihood"``, or the bounded ``"loss"``.
    learning_rate
        The weight of each row. ``"auto"`` keeps the full weight unless the posterior is clearly
        over-confident, or a lower weight predicts clearly better in cross-validation. It also lets
        `Fit.predict` widen intervals that clearly fail. ``"bound"`` minimises the certificate.
    loss
        The loss to certify, from `pb.losses`; by default `ZeroOne` for labels and
        `ClippedSquared` for numbers. It is `LogScore` for counts, unless the fit learns from
        the loss, and for a response that is censored, has several values in a row, or has no
        formula for its mean.
    prior
        A `MixturePrior` from past tasks, which must share no rows with this one. `class_weights`
        then apply to its base component.
    class_weights
        The classes' prior weights, by name or in order; by default equal. They need not sum to 1.
    bound
        ``"betting"``, ``"kl"``, ``"catoni"``, ``"pinsker"`` or ``"mcallester"``.
    delta
        The probability with which the certificate may be false.
    draws, chains
        The draws of each chain, and the number of chains, which are independent runs.
    executor
        A `concurrent.futures` executor for the chains, in place of the threads that large models
        get by default. It does not change the result.
    random_seed
        Makes the result repeatable.
    progressbar
        Whether to show progress.
    reference
        What the certificate measures the posterior against. ``"pilot"``, the default, is the same
        classes fitted to 30% of the rows, unless their prior gives the lower bound. ``"prior"``,
        the default under ``bound="mcallester"``, is the prior alone. The fit learns from every row
        either way.
    groups
        A column's name, or one label for each row, if rows of one group may depend on each other.
        The certificate is then for new groups, and counts groups. ``"rows"`` vouches that every row
        is a record of its own, whatever other row it equals.
    engine
        How the posterior of a PyMC class is found before it is drawn. ``"smc"`` starts at once, and
        copes with whole numbers and separate modes. ``"nuts"`` compiles the model, and suits many
        parameters or rows. ``"auto"`` chooses for each class. The certificate holds under either.
    weighting
        How the classes are weighed: by ``"evidence"``, their prior weight times Z, or by
        ``"stacking"``, so that their mixture predicts best. ``"auto"`` means evidence, unless the
        rate is automatic too and stacking predicts clearly better, or ln Z is too noisy.

    Returns
    -------
    Fit
        Weights, predictions, the certificate and ArviZ traces.

    References
    ----------
    Huang, Huang, Li and Li (2020). Meta-learning PAC-Bayes priors in model averaging. AAAI.

    Grünwald and van Ommen (2017). Inconsistency of Bayesian inference for misspecified linear
    models, and a proposal for repairing it.

    Del Moral, Doucet and Jasra (2006). Sequential Monte Carlo samplers.

    Yao, Vehtari, Simpson and Gelman (2018). Using stacking to average Bayesian predictive
    distributions.

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> fit = pb.fit("target ~ age + bmi + bp", patients, random_seed=1, progressbar=False)
    >>> fit.certificate.informative
    True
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
        reference=reference,
        groups=groups,
        engine=engine,
        weighting=weighting,
    )
    return Fit(run(specifications(classes), data, options))


def rbm(classes: Any, data: Any = None, **options: Any) -> Fit:
    """Run the Risk Bound Method: `fit` with ``temper="loss"`` and ``learning_rate="bound"``.

    The posterior minimises the certificate, and outliers cannot drag it. Other options are as in
    `fit`.

    Parameters
    ----------
    classes, data, **options
        As in `fit`, but for the two that this function sets.

    Returns
    -------
    Fit

    References
    ----------
    Huang, Huang, Li and Li (2020). Meta-learning PAC-Bayes priors in model averaging. AAAI.

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> fit = pb.rbm("target ~ bmi + bp", patients, random_seed=1, progressbar=False)
    >>> fit.certificate.informative
    True
    """
    return fit(classes, data, **(METHODS["rbm"] | options))


def bma(classes: Any, data: Any = None, **options: Any) -> Fit:
    """Run classical Bayesian model averaging: `fit` with the likelihood at ``learning_rate=1``.

    Other options are as in `fit`.

    Parameters
    ----------
    classes, data, **options
        As in `fit`, but for the two that this function sets.

    Returns
    -------
    Fit

    References
    ----------
    Hoeting, Madigan, Raftery and Volinsky (1999). Bayesian model averaging: a tutorial.

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> pb.bma("target ~ age + bmi", patients, progressbar=False).median_model
    ('age', 'bmi')
    """
    return fit(classes, data, **(METHODS["bma"] | options))


def run(named: Mapping[str, Specification], data: Any, options: Options) -> Fitted:
    """Do the work of `fit`."""
    named, weights = options.with_prior(named)
    ensemble = bind(named, data, weights, options.sampling, options.groups, not options.from_loss)
    for name, own in ensemble.classes.items():
        if own.tempered:
            raise PacBayesError(
                f"Class {name!r} is tempered already. Pass the ordinary model with a "
                "`learning_rate`, or sample this one and call pb.certify."
            )
    settings = options.settings(ensemble, options.sampling.seed)
    if options.from_loss and settings.loss._reads_density:
        require_one_measure(ensemble.data, "learning from LogScore")
    runner = options.sampling.runner
    with runner.showing("Averaging", len(named) + 1, options.progressbar), explaining(ensemble):
        return _choose_and_draw(ensemble, options, settings)


def _choose_and_draw(ensemble: Ensemble, options: Options, settings: Settings) -> Fitted:
    """Make every choice on previews, and only then draw what is returned."""
    from_loss = options.from_loss
    rate = options.rate
    runner = options.sampling.runner
    loss = settings.loss
    certifier = options.certifier(ensemble, loss)
    rule = settings.rule
    weighting = options.weighting_for(ensemble)
    bounds_tried: dict[float, Certificate] = {}
    errors_tried: dict[float, float] = {}
    if ensemble.joint and (from_loss or rate == "bound"):
        raise PacBayesError(
            f"There is no loss to learn from or to bound, because {ensemble.joint}. Use pb.fit, "
            "with a number as `learning_rate`."
        )
    if from_loss:
        loss = scaled_for_learning(ensemble, certifier.pilot_loss or loss)
    elif (largest := np.abs(ensemble.y).max()) > _LARGEST_RESPONSE:
        raise PacBayesError(
            f"A response of size {largest:g} overflows when it is squared. Use other units."
        )
    tempering = Tempering(1.0, loss if from_loss else None)
    if rate == "bound" and premises.certified_count(ensemble) < premises.FEWEST_UNITS:
        rate = rates.natural_rate(from_loss)
        rule = "fixed"
        warn(
            f"{ensemble.size} rows are too few for a bound, so none could choose the "
            f"learning rate, and it is {rate:g}. Pass more rows, or a `learning_rate`."
        )
    elif rate == "bound":
        loss = scaled_for_likelihood(ensemble, certifier.pilot_loss or loss)
        objective = partial(certifier.objective, loss=loss)
        rate, bounds_tried = rates.by_bound(ensemble, tempering, objective)
    elif rate == "auto":
        choice = automatic(ensemble, tempering, options.weighting, settings.seed)
        rate = choice.rate
        rule = choice.rule
        errors_tried = choice.errors
        weighting = Stacking() if choice.stacks else weighting
    runner.report(advance=1)
    adapts = options.rate == "auto" and not (from_loss or ensemble.joint)
    settings = replace(settings, loss=loss, rule=rule, widens=adapts)
    average = sampled(ensemble, tempering.at(float(rate)), runner, weighting)
    chooses_weighting = adapts and options.weighting == "auto"
    if chooses_weighting and has_noisy_evidence(average):
        average = replace(average, weighting=Stacking())
    fitted = examined(average, settings, certifier, chooses_weighting)
    return replace(fitted, bounds_tried=bounds_tried, errors_tried=errors_tried)


def sampled(
    ensemble: Ensemble, tempering: Tempering, runner: Runner, weighting: Weighting = EVIDENCE
) -> Average:
    """Sample each class's posterior."""
    posteriors = {}
    for name, own in ensemble.classes.items():
        with naming(name):
            posteriors[name] = own.engine.sample(tempering)
        runner.report(advance=1)
    return Average(ensemble, tempering, posteriors, weighting)


def examined(
    average: Average, settings: Settings, certifier: Certifier | None, may_unstack: bool = False
) -> Fitted:
    """Give up or refuse a stack that means nothing, and warn of what went badly."""
    if flattery := diagnostics.unreliable_stack(average):
        if not may_unstack:
            raise PacBayesError(flattery)
        average = replace(average, weighting=EVIDENCE)
    for name, posterior in average.posteriors.items():
        for message in posterior.warnings:
            warn(f"Class {name!r}: {message}")
    problems = diagnostics.problems(average, settings.widens)
    for message in problems:
        warn(message)
    return Fitted(average, settings, certifier, (*problems, *diagnostics.remarks(average)))
