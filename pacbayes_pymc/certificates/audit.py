"""Limits on a fit's rates and loss in each subgroup of held-out rows, which all hold together.

Given which rows fall in a cell of the table, those are independent draws from it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pacbayes_pymc._betting import holdout_bound, mixed_bets_bound
from pacbayes_pymc.averaging.ensemble import Ensemble
from pacbayes_pymc.averaging.points import point
from pacbayes_pymc.certificates import premises
from pacbayes_pymc.certificates.holdout import HeldOut, clopper_pearson, decision_losses, decisions
from pacbayes_pymc.certificates.measuring import Measured, measured_once
from pacbayes_pymc.certificates.subgroups import Subgroups
from pacbayes_pymc.data.groups import row_weights
from pacbayes_pymc.errors import PacBayesError, check_choice, check_number, listing
from pacbayes_pymc.losses import Loss, ZeroOne

METRICS = ("error", "sensitivity", "specificity", "precision", "coverage", "loss")
# So many probabilities show how a loss treats them.
_PROBES = 500
_OF_A_LABEL = METRICS[1:4]
_FIXED = "the metrics, the subgroups' definitions and any threshold were chosen without these rows"

# An upper limit on a mean, which fails with at most this probability.
Limit = Callable[[Measured, float], float]


class _Metric(NamedTuple):
    """The mean of `values` on the rows `which` count. It may be about one `label`."""

    name: str
    values: np.ndarray
    which: np.ndarray | bool = True
    label: int = -1
    limit: Limit = clopper_pearson


def checked_metrics(ensemble: Ensemble, metrics: Any, threshold: Any) -> list[str]:
    """Return the metrics that were asked for, by default all that apply."""
    outcome = ensemble.outcome
    censored = any(x.predictor.censoring_inputs() is not None for x in ensemble.classes.values())
    apply = ["loss"] if outcome.values or censored else ["coverage", "loss"]
    if outcome.labels is not None:
        apply = ["error", *_OF_A_LABEL, "loss"]
    if threshold is not None:
        check_number("threshold", threshold, 0, 1, closed=True)
        if len(outcome.labels or ()) != 2:
            raise PacBayesError("A threshold is for a response with two labels. Leave it out.")
    if metrics is None:
        return apply
    asked = list(metrics) if pd.api.types.is_list_like(metrics) else [metrics]
    asked = list(dict.fromkeys(check_choice("A metric", own, METRICS) for own in asked))
    if not asked or not set(asked) <= set(apply):
        raise PacBayesError(
            f"The response {outcome.name!r} has the metrics {listing(apply)}, but `metrics` is "
            f"{asked}."
        )
    return asked


def _metrics(
    held: HeldOut, names: Sequence[str], threshold: float | None, predict: Callable[[], Any]
) -> Iterator[_Metric]:
    average, rows, y, loss = held.fresh.average, held.fresh.rows, held.y, held.own
    outcome = average.ensemble.outcome
    decided: np.ndarray = np.empty(0)
    if threshold is not None:
        decided = 1 * (point(average, rows, loss, "mean") > threshold)
    elif outcome.labels is not None:
        decided = decisions(average, rows, loss)
    for name in names:
        if name in _OF_A_LABEL:
            for code in range(outcome.width) if outcome.width > 1 else [1]:
                true, flagged = y == code, decided == code
                which = {"sensitivity": true, "specificity": ~true, "precision": flagged}[name]
                yield _Metric(name, true == flagged, which, code)
        elif name == "coverage":
            ends = predict()
            yield _Metric(name, (ends["lower"].to_numpy() <= y) & (y <= ends["upper"].to_numpy()))
        elif name == "error" or isinstance(loss, ZeroOne):
            yield _Metric(name, decided != y)
        else:
            is_cost = outcome.labels is not None and _scores_decisions(loss, outcome.width)
            values = (
                decision_losses(loss, decided, y, outcome.width)
                if is_cost
                else held.losses(loss, "mean")
            )
            yield _Metric(
                name, values, limit=partial(_by_one_bet, held.variance_share(loss, "mean"))
            )


def _scores_decisions(loss: Loss, width: int) -> bool:
    """Whether all probabilities that it takes for one label cost the same."""
    if loss._smooth:
        return False
    rng = np.random.default_rng(0)
    chances, y = (
        rng.dirichlet(np.ones(max(width, 2)), _PROBES),
        rng.integers(max(width, 2), size=_PROBES),
    )
    chances = chances if width > 1 else chances[:, 1]
    return np.allclose(
        loss(chances, y), decision_losses(loss, 1 * loss._decisions(chances, width), y, width)
    )


def _by_one_bet(share: float, measured: Measured, delta: float) -> float:
    return max(holdout_bound(own, measured.n, delta, share) for own in measured.spreads)


def _by_many_bets(measured: Measured, delta: float) -> float:
    """How much groups' means vary in a cell is not known beforehand."""
    return max(mixed_bets_bound(own, -math.log(delta), measured.n) for own in measured.spreads)


def _cell(
    held: HeldOut, metric: _Metric, which: np.ndarray, delta: float
) -> tuple[float, float, float, int]:
    """Return the estimate, two limits that each fail with probability `delta`, and the count."""
    split, values = held.fresh.split, 1.0 * metric.values
    distinct = which & ~split.copies
    if not distinct.any():
        return math.nan, 0.0, 1.0, 0
    limit = _by_many_bets if split.grouped else metric.limit
    below, above = (
        measured_once(np.where(held.doubtful, 1.0, own), split, which)
        for own in (1 - values, values)
    )
    codes = None if split.group_codes is None else split.group_codes[distinct]
    estimate = np.average(values[distinct], weights=row_weights(distinct.sum(), codes))
    return float(estimate), 1 - limit(below, delta), limit(above, delta), above.n


def table(
    held: HeldOut,
    names: Sequence[str],
    subgroups: Subgroups,
    threshold: float | None,
    delta: float,
    predict: Callable[[], Any],
) -> pd.DataFrame:
    """Split `delta` evenly over all limits. `predict` returns the rows' intervals."""
    metrics = list(_metrics(held, names, threshold, predict))
    each = delta / (2 * len(metrics) * subgroups.count)
    cells = [
        _cell(held, metric, (subgroups.codes == code) & metric.which, each)
        for metric in metrics
        for code in range(subgroups.count)
    ]
    split, labels = held.fresh.split, held.fresh.average.ensemble.outcome.labels or ()
    keys = {"metric": (list(names), [names.index(own.name) for own in metrics])}
    if len(labels) > 2:
        keys["label"] = ["", *labels], [own.label + 1 for own in metrics]
    found = pd.DataFrame(cells, subgroups.index(keys), ["estimate", "lower", "upper", "n"])
    found.attrs = {
        "delta": delta,
        "units": premises.units(split),
        "scope": held.fresh.scope(held.training),
        "assumptions": (*held.assumptions, _FIXED),
    }
    return found.rename_axis(columns="mean over groups" if split.grouped else None)
