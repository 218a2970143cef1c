"""Scoring every method on each fold, and summing up."""

import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.ensemble import ByClass, Ensemble
from pacbayes_pymc.comparison.folds import records_in, select
from pacbayes_pymc.comparison.peers import PEERS, peer_average
from pacbayes_pymc.comparison.scores import constant_scores, row_scores
from pacbayes_pymc.core.execution import Runner
from pacbayes_pymc.core.predictor import Event
from pacbayes_pymc.errors import PacBayesError, PacBayesWarning, listing, warn
from pacbayes_pymc.losses import ClippedSquared
from pacbayes_pymc.results.result import Fit

Runs = Mapping[str, Callable[[], Fit]]
CONSTANT = "constant"
_WEIGHT = "weight"


class _Scored(NamedTuple):
    """One method on one fold. `scores` has a row for each held-out one."""

    scores: pd.DataFrame
    certificate: float
    seconds: float


def _readable(trained: Ensemble, whole: Ensemble, rows: np.ndarray) -> np.ndarray:
    """Return the rows that a fold's fit can predict, which those of a rare level are not."""
    try:
        trained.read(select(whole, rows), response=True)
    except PacBayesError:
        halves = np.array_split(rows, 2) if len(rows) > 1 else []
        return np.concatenate([rows[:0], *(_readable(trained, whole, half) for half in halves)])
    return rows


def _standard_errors(values: pd.DataFrame, weights: pd.Series) -> pd.Series:
    """Return those of the weighted means, for weights that sum to 1."""
    squares = np.square(weights) @ np.square(values - weights @ values)
    return np.sqrt(squares * len(weights) / max(len(weights) - 1, 1))


class Tally:
    """Collects the methods' scores. One that does not apply is dropped, unless we `insist`."""

    def __init__(self, methods: list[str], insist: bool, prob: float) -> None:
        self._methods = methods
        self._insist = insist
        self._prob = prob
        self._folds: dict[str, list[_Scored]] = defaultdict(list)
        self._troubled: set[str] = set()

    def add_fold(self, runs: Runs, whole: Ensemble, held_out: np.ndarray, runner: Runner) -> None:
        """Score every method on the `held_out` rows. `runs` fit this package's own to the rest."""
        timed = cache(partial(self._timed_fit, runs))
        bases = {method: method if method in runs else "bma" for method in self._methods}
        runner.report(self._methods[0])
        trained = timed(bases[self._methods[0]])[0]._average.ensemble
        usable = _readable(trained, whole, np.flatnonzero(held_out))
        if not len(usable):
            return
        rows = trained.read(select(whole, usable), response=True)
        weights = whole.case_weights(whole.table)
        masses = any((own.events() & Event.NEAR == 0).any() for own in whole.data.values())
        has_masses = masses and whole.outcome.labels is None
        for method, base in bases.items():
            runner.report(method)
            fit, seconds = timed(base)
            if method == CONSTANT:
                y = whole.first.data.rows.y
                training = y[~held_out], weights[~held_out]
                scores = constant_scores(whole.outcome, *training, y[usable], self._prob)
                fold: _Scored | None = _Scored(scores, np.nan, 0.0)
            elif method in PEERS:
                fold = self._of_peer(method, fit, seconds, rows)
            else:
                fold = self._of_fit(fit, seconds, rows)
            if fold is None:
                self._drop(method)
            else:
                if has_masses and (method == CONSTANT or fit._average.tempering.loss):
                    fold.scores["log_score"] = np.nan  # a density, beside probabilities
                fold.scores[_WEIGHT] = weights[usable]
                fold.scores.index = pd.Index(records_in(whole)[usable])
                self._folds[method].append(fold)

    def _of_fit(self, fit: Fit, seconds: float, rows: ByClass) -> _Scored:
        widening = fit._diagnosis.widening(self._prob)
        loss = fit._certification.unsized
        scores = row_scores(fit._average, rows, loss, self._prob, fit._seed, widening)
        return _Scored(scores, fit.certificate.risk_bound if fit.certificate else np.nan, seconds)

    def _of_peer(self, method: str, bma: Fit, bma_seconds: float, rows: ByClass) -> _Scored | None:
        start = time.perf_counter()
        peer = peer_average(method, bma._average, bma._seed)
        if peer is None:
            return None
        seconds = time.perf_counter() - start
        if PEERS[method].needs_bma:
            seconds += bma_seconds
        average, owners = peer
        own_rows = {str(place): rows[name] for place, name in enumerate(owners)}
        scores = row_scores(average, own_rows, ClippedSquared(), self._prob, bma._seed)
        return _Scored(scores, np.nan, seconds)

    def _timed_fit(self, runs: Runs, method: str) -> tuple[Fit, float]:
        start = time.perf_counter()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PacBayesWarning)  # said once, at the end
            fit = runs[method]()
        if any(map(fit._diagnosis.warnings, fit._average.posteriors)):
            self._troubled.add(method)
        return fit, time.perf_counter() - start

    def _drop(self, method: str) -> None:
        if self._insist:
            raise PacBayesError(
                f"The method {method!r} does not apply to these classes. SOIL needs one Gaussian "
                "formula without weights or an offset; BIC weights need a formula to have more "
                "rows than columns, and no estimator in the average."
            )
        self._methods.remove(method)

    def table(self, n: int) -> pd.DataFrame:
        """Return what `compare` does, for a table of `n` rows."""
        if not self._folds:
            raise PacBayesError("No held-out row could be predicted: each has a level of its own.")
        folds = {method: self._folds[method] for method in self._methods}
        by_row = {method: pd.concat([f.scores for f in own]) for method, own in folds.items()}
        self._warn(skipped=n - len(by_row[self._methods[0]]))
        # Copies count once, or the standard errors would be too small.
        scores = {method: table.groupby(level=0).mean() for method, table in by_row.items()}
        weights = scores[self._methods[0]][_WEIGHT]
        weights = weights / weights.sum()
        means = pd.DataFrame({method: weights @ own for method, own in scores.items()}).T
        errors = pd.DataFrame({method: table["error"] for method, table in scores.items()})
        excess = errors.sub(errors[means["error"].idxmin()], axis=0)
        table = pd.DataFrame(
            {
                "error": means["error"],
                "error_se": _standard_errors(errors, weights),
                "excess": weights @ excess,
                "excess_se": _standard_errors(excess, weights),
            }
        )
        table = table.join(means.drop(columns=["error", _WEIGHT]))
        table["certificate"] = [np.mean([f.certificate for f in own]) for own in folds.values()]
        table["seconds"] = [np.mean([f.seconds for f in own]) for own in folds.values()]
        return table.rename_axis("method")

    def _warn(self, skipped: int) -> None:
        if skipped:
            warn(
                f"{skipped} rows were not scored, because the other folds lack their levels or "
                "range."
            )
        if self._troubled:
            warn(f"In some fold, {listing(sorted(self._troubled))} sampled poorly. Raise `draws`.")
