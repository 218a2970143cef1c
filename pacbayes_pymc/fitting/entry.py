"""`fit`, `rbm` and `bma`."""

import inspect
from concurrent.futures import Executor
from typing import Any, Literal

from pacbayes_pymc.classes import specifications
from pacbayes_pymc.core.execution import RandomSeed
from pacbayes_pymc.fitting.options import ClassWeights, LearnedPrior, Options, Rate
from pacbayes_pymc.fitting.stages import run
from pacbayes_pymc.losses import Loss
from pacbayes_pymc.results.result import Fit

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
    order: Any = None,
    horizon: int = 1,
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
        A `concurrent.futures` executor for the classes or chains, in place of the threads that
        large models get by default. It does not change the result.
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
    order
        If the rows follow each other in time: a column's name, one value for each row, or
        ``"rows"`` for the table's own order. Rows with equal values are one step, and `groups` then
        name a panel's series. A backtest guides all that is automatic, and the certificate is for
        its point forecasts, so `bound` and `reference` do not apply.
    horizon
        How many steps ahead the backtest forecasts.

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
    options = Options.of(locals())
    return run(specifications(classes), data, options)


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


def options_of(**given: Any) -> Options:
    """Check some keyword arguments of `fit`. The others take its defaults."""
    arguments = inspect.signature(fit).bind(None, None, **given)
    arguments.apply_defaults()
    return Options.of(arguments.arguments)
