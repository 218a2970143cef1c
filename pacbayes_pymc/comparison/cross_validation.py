"""`compare`: every method on the same folds."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.ensemble import bind
from pacbayes_pymc.averaging.reading import WHY_DROPPED, OwnData
from pacbayes_pymc.classes import specifications
from pacbayes_pymc.comparison.folds import by_case, deal, records_in, select
from pacbayes_pymc.comparison.forecasts import LAST, by_backtest
from pacbayes_pymc.comparison.peers import PEERS
from pacbayes_pymc.comparison.tally import CONSTANT, FITS, WITH_HISTORY, Tally
from pacbayes_pymc.core.execution import RandomSeed, Runner, Seed
from pacbayes_pymc.core.protocols import Specification, naming
from pacbayes_pymc.data.outcome import ConstantResponseError
from pacbayes_pymc.errors import (
    PacBayesError,
    check_choice,
    check_count,
    check_number,
    listing,
    warn,
)
from pacbayes_pymc.fitting.entry import options_of
from pacbayes_pymc.fitting.stages import run
from pacbayes_pymc.results.result import Fit


def compare(
    classes: Any,
    data: Any = None,
    methods: Sequence[str] | None = None,
    folds: int = 5,
    *,
    prob: float = 0.9,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """Cross-validate ways of averaging the same classes, all on the same folds.

    Parameters
    ----------
    classes, data
        As in `fit`. PyMC classes need their predictors in `pm.Data` containers.
    methods
        Any of ``"fit"``, ``"rbm"``, ``"bma"``, ``"bic"``, ``"best"``, ``"stacking"``,
        ``"pseudo-bma"``, ``"soil-bic"``, ``"soil-arm"`` and ``"constant"``, which guesses the
        training rows' mean; by default all that apply. With a `prior`, ``"bma-history"`` is Bayes'
        rule under it. Of the others only ``"fit"`` and ``"rbm"`` use it.
    folds
        The number of folds. Labels and rare levels are spread evenly over them, and a group, or the
        copies of a record, stay in one.
    prob
        The probability of the intervals whose coverage is measured.
    random_seed, progressbar, **options
        As in `fit`, such as `loss`, `draws` and `groups`; not `temper`, `learning_rate` or
        `weighting`. Under `order`, a backtest takes the place of the folds. The peers then weigh
        whole classes, BIC and SOIL do not apply, and ``"last"`` guesses the last value.

    Returns
    -------
    DataFrame
        One row a method. `error` is the mean squared error (for labels, the Brier score), with its
        standard error `error_se`. `excess` is the error above the best method's, with the paired
        `excess_se`. Then come the mean `log_score`, the intervals' `coverage`, the `volatility`,
        the folds' mean `certificate`, and the `seconds` for one fit. Rows count by their case
        weights, if a formula has any.

    References
    ----------
    Ye, Yang and Yang (2018). Sparsity oriented importance learning for high-dimensional linear
    regression.

    Yao, Vehtari, Simpson and Gelman (2018). Using stacking to average Bayesian predictive
    distributions.

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> methods = ["bma", "constant"]
    >>> table = pb.compare("target ~ bmi", patients, methods=methods, progressbar=False)
    >>> table["error"].idxmin()
    'bma'
    """
    asked = [methods] if isinstance(methods, str) else methods
    is_ordered = options.get("order") is not None
    known = [*FITS, *PEERS, CONSTANT, *[LAST] * is_ordered]
    if options.get("prior") is None:
        known.remove(WITH_HISTORY)
        if WITH_HISTORY in (asked or ()):
            raise PacBayesError(f"The method {WITH_HISTORY!r} needs a learned `prior`.")
    names = [check_choice("methods", name, known) for name in dict.fromkeys(asked or known)]
    prob = check_number("prob", prob, 0, 1)
    folds = check_count("folds", folds, 2)
    if fixed := {"temper", "learning_rate", "weighting"} & set(options):
        raise PacBayesError(f"Each method sets {listing(fixed)} for itself. Leave that out.")
    options_of(**options)  # refuses a bad one before any work
    named = specifications(classes)
    seed = Seed.of(random_seed)
    if is_ordered:
        options |= {"random_seed": seed, "progressbar": progressbar}
        return by_backtest(named, data, names, asked is not None, prob, options)
    whole = bind(named, data, seed, options.get("groups"))
    for name, own in whole.classes.items():
        with naming(name):
            own.predictor.require_numbers("pb.compare", "Use az.compare on each fit's loo().")
    if whole.dropped:
        warn(f"{whole.dropped} rows were dropped, {WHY_DROPPED}.")
    if whole.count_column is not None and not whole.split.grouped:
        options["groups"] = "rows"
        whole = bind(named, by_case(whole), seed, "rows")
    assigned = deal(whole, folds)
    try:
        whole.read(select(whole, seed.rng("trial").permutation(len(assigned))[1:]), response=True)
    except PacBayesError as error:
        error.args = (
            f"pb.compare deals the rows into folds at random, and predicts each alone. {error}",
        )
        raise
    tally = Tally(names, asked is not None, prob)
    runner = Runner()
    with runner.showing("Comparing", folds, progressbar):
        for fold in range(folds):
            shared = options | {"random_seed": seed.child("fold", fold), "progressbar": False}
            if whole.split.grouped:
                shared["groups"] = records_in(whole)[assigned != fold]
            train = select(whole, np.flatnonzero(assigned != fold))
            where = f"On the {np.sum(assigned != fold)} rows outside fold {fold + 1} of {folds}"
            fit = partial(_fit, named, train, shared, where)
            tally.add_fold(fit, whole, assigned == fold, runner)
            runner.report(advance=1)
    return tally.table(len(assigned))


def _fit(
    named: dict[str, Specification],
    train: OwnData,
    options: dict[str, Any],
    where: str,
    method: str,
) -> Fit:
    """An error says that it is about one fold, since it may not be true of the whole table."""
    try:
        return run(named, train, options_of(**options | FITS[method]))
    except ConstantResponseError:
        raise PacBayesError(
            f"{where}, those that a class holds back all have the same response. The others are "
            "too rare for these folds: collect more, or raise `folds` or the class's `holdout`."
        ) from None
    except PacBayesError as error:
        error.args = (f"{where}: {error}",)
        raise
