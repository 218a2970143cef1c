"""Scoring every method on each fold, and summing up."""

import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.ensemble import ByClass, Ensemble
from pacbayes_pymc.comparison.folds import records_in, select
from pacbayes_pymc.comparison.peers import PEERS, peer_average
from pacbayes_pymc.comparison.scores import constant_scores, row_scores
from pacbayes_pymc.core.execution import Runner
from pacbayes_pymc.core.predictor import Event
from pacbayes_pymc.errors import PacBayesError, PacBayesWarning, listing, warn
from pacbayes_pymc.fitting.entry import METHODS
from pacbayes_pymc.losses import ClippedSquared
from pacbayes_pymc.results.result import Fit

Run = Callable[[str], Fit]
CONSTANT = "constant"
WITH_HISTORY = "bma-history"
# The options of the methods that are fits. The classical one, and so each peer, uses no history.
FITS = METHODS | {"bma": METHODS["bma"] | {"prior": None}, WITH_HISTORY: METHODS["bma"]}
_WEIGHT = "weight"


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


@dataclass(eq=False)
class Tally:
    """Collects the methods' scores. One that does not apply is dropped, unless we `insist`."""

    methods: list[str]
    insist: bool
    prob: float
    # By method and fold: the scores of each held-out row, the certificate and the seconds.
    _folds: dict[str, list[tuple]] = field(default_factory=lambda: defaultdict(list))
    _troubled: set[str] = field(default_factory=set)

    def add_fold(self, run: Run, whole: Ensemble, held_out: np.ndarray, runner: Runner) -> None:
        """Score every method on the `held_out` rows. `run` fits this package's own to the rest."""
        timed = cache(partial(self._timed_fit, run))
        bases = {method: method if method in FITS else "bma" for method in self.methods}
        usable = np.flatnonzero(held_out)
        for base in dict.fromkeys(bases.values()):  # history may know levels that the fold lacks
            runner.report(base)
            usable = _readable(timed(base)[0]._average.ensemble, whole, usable)
            if not len(usable):
                return
        y, weights, prob = whole.first.data.rows.y, whole.case_weights(whole.table), self.prob
        masses = any((own.events() & Event.NEAR == 0).any() for own in whole.data.values())
        has_masses = masses and whole.outcome.labels is None
        for method, base in bases.items():
            runner.report(method)
            fit, seconds = timed(base)
            rows = fit._average.ensemble.read(select(whole, usable), response=True)
            certificate = np.nan
            if method == CONSTANT:
                training = y[~held_out], weights[~held_out]
                scores, seconds = constant_scores(whole.outcome, *training, y[usable], prob), 0.0
            elif method not in PEERS:
                loss, widening = fit._certification.unsized, fit._diagnosis.widening(prob)
                scores = row_scores(fit._average, rows, loss, prob, fit._seed, widening)
                certificate = fit.certificate.risk_bound if fit.certificate else np.nan
            elif found := self._of_peer(method, fit, seconds, rows):
                scores, seconds = found
            else:
                continue
            if has_masses and (method == CONSTANT or fit._average.tempering.loss):
                scores["log_score"] = np.nan  # a density, beside probabilities
            units = records_in(whole)[usable]
            self.add(method, scores, units, weights[usable], certificate, seconds)

    def add(
        self,
        method: str,
        scores: pd.DataFrame,
        units: np.ndarray,
        weights: np.ndarray,
        *of_fold: float,
    ) -> None:
        """Keep some rows' scores, with their fold's certificate and seconds."""
        self._folds[method].append((scores.assign(**{_WEIGHT: weights}).set_axis(units), *of_fold))

    def _of_peer(self, method: str, bma: Fit, bma_seconds: float, rows: ByClass) -> tuple | None:
        """Return its scores and its seconds, or drop it."""
        start = time.perf_counter()
        peer = peer_average(method, bma._average, bma._seed)
        seconds = time.perf_counter() - start + (0 if PEERS[method].fits_by_itself else bma_seconds)
        if peer is None and self.insist:
            raise PacBayesError(
                f"The method {method!r} does not apply to these classes. SOIL needs one Gaussian "
                "formula without weights or an offset; BIC weights need a formula to have more "
                "rows than columns, and no estimator in the average."
            )
        if peer is None:
            self.methods.remove(method)
            return None
        average, owners = peer
        own_rows = {str(place): rows[name] for place, name in enumerate(owners)}
        return row_scores(average, own_rows, ClippedSquared(), self.prob, bma._seed), seconds

    def _timed_fit(self, run: Run, method: str) -> tuple[Fit, float]:
        start = time.perf_counter()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PacBayesWarning)  # said once, at the end
            fit = run(method)
        if any(map(fit._diagnosis.warnings, fit._average.posteriors)):
            self._troubled.add(method)
        return fit, time.perf_counter() - start

    def table(self, n: int) -> pd.DataFrame:
        """Return what `compare` does, for a table of `n` rows."""
        if not self._folds:
            raise PacBayesError("No held-out row could be predicted: each has a level of its own.")
        by_row, by_fold = {}, {}
        for method in self.methods:
            tables, certificates, seconds = zip(*self._folds[method], strict=True)
            by_row[method] = pd.concat(tables)
            by_fold[method] = {"certificate": np.mean(certificates), "seconds": np.mean(seconds)}
        if skipped := n - len(by_row[self.methods[0]]):
            warn(
                f"{skipped} rows were not scored, because the other folds lack their levels or "
                "range."
            )
        if self._troubled:
            warn(f"In some fold, {listing(sorted(self._troubled))} sampled poorly. Raise `draws`.")
        # Copies count once, or the standard errors would be too small.
        scores = {method: table.groupby(level=0).mean() for method, table in by_row.items()}
        weights = scores[self.methods[0]][_WEIGHT]
        weights = weights / weights.sum()
        means = pd.DataFrame({method: weights @ own for method, own in scores.items()}).T
        errors = pd.DataFrame({method: table["error"] for method, table in scores.items()})
        excess = errors.sub(errors[means["error"].idxmin()], axis=0)
        table = means[["error"]].assign(
            error_se=_standard_errors(errors, weights),
            excess=weights @ excess,
            excess_se=_standard_errors(excess, weights),
        )
        others = [means.drop(columns=["error", _WEIGHT]), pd.DataFrame(by_fold).T]
        return table.join(others).rename_axis("method")
