"""`compare`: every method on the same folds."""

import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging import fitting
from pacbayes_pymc.averaging.ensemble import ByClass, Ensemble, OwnData, bind
from pacbayes_pymc.averaging.fitted import Fitted
from pacbayes_pymc.averaging.fitting import METHODS
from pacbayes_pymc.averaging.options import Options
from pacbayes_pymc.classes import specifications
from pacbayes_pymc.comparison.folds import deal, records_in
from pacbayes_pymc.comparison.peers import PEERS, peer_average
from pacbayes_pymc.comparison.scores import row_scores
from pacbayes_pymc.core.draws import Sampling
from pacbayes_pymc.core.execution import RandomSeed, Runner, Seed
from pacbayes_pymc.data import Table
from pacbayes_pymc.data.outcome import ConstantResponseError
from pacbayes_pymc.errors import (
    PacBayesError,
    PacBayesWarning,
    check_choice,
    check_count,
    check_number,
    listing,
    warn,
)
from pacbayes_pymc.losses import ClippedSquared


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
        ``"pseudo-bma"``, ``"soil-bic"`` and ``"soil-arm"``; by default all that apply.
    folds
        The number of folds. Labels and rare levels are spread evenly over them, and the copies of
        a record stay in one.
    prob
        The probability of the intervals whose coverage is measured.
    random_seed, progressbar, **options
        As in `fit`, such as `loss` and `draws`; not `temper` or `learning_rate`.

    Returns
    -------
    DataFrame
        One row a method. `error` is the mean squared error (for labels, the Brier score), with its
        standard error `error_se`. `excess` is the error above the best method's, with the paired
        `excess_se`. Then come the mean `log_score`, the intervals' `coverage`, the `volatility`,
        the folds' mean `certificate`, and the `seconds` for one fit.
    """
    asked = [methods] if isinstance(methods, str) else methods
    names = [
        check_choice("methods", m, [*METHODS, *PEERS])
        for m in dict.fromkeys(asked or [*METHODS, *PEERS])
    ]
    prob, folds = check_number("prob", prob, 0, 1), check_count("folds", folds, 2)
    if fixed := {"temper", "learning_rate"} & set(options):
        raise PacBayesError(f"Each method sets {listing(fixed)} for itself. Leave that out.")
    Options.of(**options)  # refuses a bad one before any work
    named, seed, runner = specifications(classes), Seed.of(random_seed), Runner()
    whole = bind(
        named,
        data,
        np.ones(len(named)) / len(named),
        Sampling(8, 1, seed),
    )
    assigned = deal(whole, folds, seed.rng("folds"))
    whole.read(_select(whole, np.arange(2)), response=True)  # refuses a class without new rows
    tally = _Tally(names, asked is not None, prob)
    with runner.showing("Comparing", folds, progressbar):
        for fold in range(folds):
            settings: dict[str, Any] = options | {
                "random_seed": seed.child("fold", fold),
                "progressbar": False,
            }
            train = _select(whole, np.flatnonzero(assigned != fold))
            where = f"On the {np.sum(assigned != fold)} rows outside fold {fold + 1} of {folds}"
            runs: dict[str, Callable[[], Fitted]] = {
                name: partial(
                    _saying,
                    where,
                    partial(fitting.run, named, train, Options.of(**settings, **own)),
                )
                for name, own in METHODS.items()
            }
            tally.add_fold(runs, whole, assigned == fold, runner)
            runner.report(advance=1)
    return tally.table(len(assigned))


def _saying(where: str, run: Callable[[], Fitted]) -> Fitted:
    """Say that an error is about one fold, since it may not be true of the whole table."""
    try:
        return run()
    except ConstantResponseError:
        raise PacBayesError(
            f"{where}, those that a class holds back all have the same response. The others are "
            "too rare for these folds: collect more, or raise `folds` or the class's `holdout`."
        ) from None
    except PacBayesError as error:
        error.args = (f"{where}: {error}",)
        raise


def _select(ensemble: Ensemble, rows: np.ndarray) -> OwnData:
    return OwnData({name: Table(own.source).take(rows) for name, own in ensemble.data.items()})


def _readable(trained: Ensemble, whole: Ensemble, rows: np.ndarray) -> np.ndarray:
    """Return the rows that a fold's fit can predict, which those of a rare level are not."""
    try:
        trained.read(_select(whole, rows), response=True)
    except PacBayesError:
        halves = np.array_split(rows, 2) if len(rows) > 1 else []
        return np.concatenate([rows[:0], *(_readable(trained, whole, half) for half in halves)])
    return rows


class _Tally:
    """Collects the methods' scores, fold by fold."""

    def __init__(self, methods: list[str], insist: bool, prob: float) -> None:
        self._methods, self._insist, self._prob = methods, insist, prob
        self._scores: dict[str, list[pd.DataFrame]] = defaultdict(list)
        self._seconds: dict[str, list[float]] = defaultdict(list)
        self._bounds: dict[str, list[float]] = defaultdict(list)
        self._troubled: set[str] = set()

    def add_fold(
        self,
        runs: dict[str, Callable[[], Fitted]],
        whole: Ensemble,
        held_out: np.ndarray,
        runner: Runner,
    ) -> None:
        fits: dict[str, tuple[Fitted, float]] = {}
        rows: ByClass | None = None
        for method in list(self._methods):
            runner.report(method)
            base = method if method in METHODS else "bma"
            if base not in fits:
                fits[base] = self._timed_fit(runs[base], base)
            fit, seconds = fits[base]
            average, start = fit.average, time.perf_counter()
            if rows is None:
                if not len(usable := _readable(average.ensemble, whole, np.flatnonzero(held_out))):
                    return
                rows = average.ensemble.read(_select(whole, usable), response=True)
                records = records_in(whole)[usable]
            own_rows, loss, seed = rows, fit.settings.loss, fit.settings.seed
            if method in PEERS:
                if (peer := peer_average(method, average, seed)) is None:
                    self._drop(method)
                    continue
                average, loss = peer[0], ClippedSquared()
                own_rows = {str(place): rows[name] for place, name in enumerate(peer[1])}
                seconds = (
                    time.perf_counter() - start + (0 if method.startswith("soil") else seconds)
                )
            certificate = fit.certificate if method in METHODS else None
            self._bounds[method].append(certificate.risk_bound if certificate else np.nan)
            self._seconds[method].append(seconds)
            scores = row_scores(average, own_rows, loss, self._prob, seed)
            self._scores[method].append(scores.set_axis(records))

    def _timed_fit(self, run: Callable[[], Fitted], method: str) -> tuple[Fitted, float]:
        start = time.perf_counter()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PacBayesWarning)  # said once, at the end
            fit = run()
        if any(map(fit.warnings, fit.average.posteriors)):
            self._troubled.add(method)
        return fit, time.perf_counter() - start

    def _drop(self, method: str) -> None:
        if self._insist:
            raise PacBayesError(
                f"The method {method!r} does not apply to these classes. SOIL needs one Gaussian "
                "formula; BIC weights need a formula to be Gaussian, with more rows than columns."
            )
        self._methods.remove(method)

    def table(self, n: int) -> pd.DataFrame:
        if not self._scores:
            raise PacBayesError("No held-out row could be predicted: each has a level of its own.")
        by_row = {m: pd.concat(self._scores[m]) for m in self._methods}
        # Copies count once, or the standard errors would be too small.
        scores = {m: table.groupby(level=0).mean() for m, table in by_row.items()}
        errors = pd.DataFrame({method: table["error"] for method, table in scores.items()})
        if skipped := n - len(by_row[self._methods[0]]):
            warn(
                f"{skipped} rows were not scored, because the other folds lack their levels or "
                "range."
            )
        if self._troubled:
            warn(f"In some fold, {listing(sorted(self._troubled))} sampled poorly. Raise `draws`.")
        excess = errors.sub(errors[errors.mean().idxmin()], axis=0)
        means = pd.DataFrame({method: table.mean() for method, table in scores.items()}).T
        first = {
            "error": errors.mean(),
            "error_se": errors.sem(),
            "excess": excess.mean(),
            "excess_se": excess.sem(),
        }
        last = {
            "certificate": [np.mean(self._bounds[m]) for m in self._methods],
            "seconds": [np.mean(self._seconds[m]) for m in self._methods],
        }
        return (
            pd.DataFrame(first)
            .join(means.drop(columns="error"))
            .assign(**last)
            .rename_axis("method")
        )
