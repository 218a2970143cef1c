"""Comparing ways of averaging on ordered rows, all by the same backtest."""

import time
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.ensemble import Ensemble, split
from pacbayes_pymc.certificates import forward
from pacbayes_pymc.comparison.scores import score_table
from pacbayes_pymc.comparison.tally import CONSTANT, FITS, Tally
from pacbayes_pymc.core.protocols import Specification
from pacbayes_pymc.core.weights import normalise
from pacbayes_pymc.errors import PacBayesError, listing
from pacbayes_pymc.fitting.choices import method_of
from pacbayes_pymc.fitting.entry import options_of
from pacbayes_pymc.fitting.stages import read_for
from pacbayes_pymc.forecasting.backtest import Backtest, Weigh
from pacbayes_pymc.forecasting.guesses import GUESSES
from pacbayes_pymc.forecasting.rehearsal import Rehearsal

LAST = "last"
_GUESSES = dict(zip((LAST, CONSTANT), GUESSES, strict=True))


def _best(evidence: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return np.eye(len(evidence))[evidence.argmax(axis=0)].T


def _pseudo_bma(evidence: np.ndarray, scores: np.ndarray) -> np.ndarray:
    totals = np.where(
        evidence.any(axis=1), scores.clip(-1e300 / max(scores.size, 1)).sum(1), -np.inf
    )
    return np.broadcast_to(normalise(totals)[:, None], evidence.shape)


# Each method's options, and its weights unless those say them.
_METHODS: dict[str, tuple[dict[str, Any], Weigh | None]] = {
    **{name: (own, None) for name, own in FITS.items()},
    "best": (FITS["bma"], _best),
    "stacking": (FITS["bma"] | {"weighting": "stacking"}, None),
    "pseudo-bma": (FITS["bma"], _pseudo_bma),
}


def by_backtest(
    named: Mapping[str, Specification],
    data: Any,
    methods: list[str],
    insist: bool,
    prob: float,
    given: Any,
) -> pd.DataFrame:
    """Return what `compare` does. The standard errors count stretches of time."""
    known = [*_METHODS, *_GUESSES]
    if insist and (unknown := [name for name in methods if name not in known]):
        raise PacBayesError(
            f"Under `order` the methods are {listing(known)}, not {listing(unknown)}."
        )
    options = options_of(**given)
    sampling = options.sampling

    @cache
    def by_bayes(prior: Any) -> tuple[Rehearsal, Backtest, float]:
        """All methods under one prior share these fits, from the origins of those without one."""
        own = options_of(**given | FITS["bma"] | {"prior": prior})
        classes, weights = own.with_prior(named)
        ensemble = split(read_for(classes, data, options), weights, sampling.seed)
        for each in ensemble.classes.values():
            each.predictor.require_numbers("pb.compare", "Use az.compare on each fit's loo().")
        start = time.perf_counter()
        earliest = 0 if prior is None else by_bayes(None)[0].schedule.first
        rehearsal = Rehearsal.of(ensemble, method_of(ensemble, own), sampling, earliest)
        return rehearsal, Backtest.of(rehearsal, prob), time.perf_counter() - start

    tally = Tally(
        [name for name in known if name in methods] if not insist else methods, True, prob
    )
    with sampling.runner.showing("Comparing", len(tally.methods), options.progressbar):
        rehearsal, common, _ = by_bayes(None)
        plain = rehearsal.ensemble
        units = common.stretches(plain)
        for name in tally.methods:
            if name in _GUESSES:
                errors = plain.outcome.squared_error(
                    common.guesses(plain)[_GUESSES[name]], common.y
                )
                found = score_table(errors, np.nan, np.nan, 0.0), np.nan, 0.0
            else:
                stated, weigh = _METHODS[name]
                own = options_of(**given | stated)
                rehearsal, _, shared_seconds = by_bayes(own.prior)
                start, ensemble = time.perf_counter(), rehearsal.ensemble
                method = method_of(ensemble, own)
                backtest = Backtest.of(rehearsal.under(method), prob, weigh)
                seconds = time.perf_counter() - start + shared_seconds * (method.learned is None)
                bound = _bound(ensemble, backtest, options.delta)
                found = _scores(ensemble, backtest), bound, seconds
            tally.add(name, found[0], units, np.bincount(units)[units], *found[1:])
            sampling.runner.report(advance=1)
    return tally.table(len(units))


def _scores(ensemble: Ensemble, own: Backtest) -> pd.DataFrame:
    covered = np.nan if own.ends is None else (own.ends[0] <= own.y) & (own.y <= own.ends[1])
    errors = ensemble.outcome.squared_error(own.means, own.y)
    return score_table(errors, own.scores, covered, own.volatility)


def _bound(ensemble: Ensemble, own: Backtest, delta: float) -> float:
    if own.obstacle:
        return np.nan
    return forward.of_backtest(own, ensemble, delta).risk_bound
