"""Whether the rows bear out a fit. Each check has a value, a limit and a remedy."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.ensemble import any_of
from pacbayes_pymc.averaging.loo import (
    GROUP_FOLDS,
    MOST_REFITS,
    RELIABLE_SHAPE,
    by_groups,
    left_out_expectations,
    why_no_folds,
    without_refits,
)
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.predictor import Predictor
from pacbayes_pymc.data import Rows
from pacbayes_pymc.data.outliers import robust_spread
from pacbayes_pymc.diagnostics import signs
from pacbayes_pymc.diagnostics.calibration import LEVEL, Calibration, Predictions
from pacbayes_pymc.diagnostics.columns import EXACT
from pacbayes_pymc.diagnostics.groups import has_group_effects
from pacbayes_pymc.diagnostics.independence import RowSample
from pacbayes_pymc.diagnostics.influence import Influence, unreliable_rows
from pacbayes_pymc.errors import listing

MIXING = "mixing"
EXACT_FIT = "exact fit"
INDEPENDENCE = "independence"
TOO_SURE = "Spreads, weights and left-out scores are too sure if the rows are not independent."
PROB = 0.9
# An alarm needs more standard errors than a lower rate does, which costs little if it is needless.
_ALARMING_ERRORS = 2.0
# A row dominates if leaving it out moves the posterior by about a standard deviation, and if its
# response lies beyond a quantile of the simulated ones by this share of the way from their median.
# For a normal that is 4.6 standard deviations.
_LARGE_INFLUENCE = 1.0
_FAR_QUANTILE = 0.005
_BEYOND = 0.8
# Right models have a row or two with a high Pareto k, more so with few rows.
_FEW_UNRELIABLE = 2
_SHARE_UNRELIABLE = 0.02
# Predictions that vary by less than this share of the response are those of a constant.
_FLAT = 1e-9
# A smaller mean gap between probabilities and frequencies does not matter, nor does a trend that
# explains a smaller share of the residuals' variance.
_HARMLESS_GAP = 0.03
_HARMLESS_TREND = 0.05
# Shares of a constant's error. A useless fit comes within the first by chance, but not the second.
_BETTER = 0.995
_CLEARLY_BETTER = 0.9
# The family and the distribution with heavier tails, by whether the response is a count.
_HEAVIER = {False: ("student-t", "StudentT"), True: ("negative-binomial", "NegativeBinomial")}


class Check(NamedTuple):
    """One row of `Fit.checks`."""

    check: str
    value: float
    limit: float
    passed: bool
    remedy: str


def of_independence(sample: RowSample) -> list[Check]:
    """Run the one check that reads columns which no class does, if it applies."""
    with np.errstate(all="ignore"):
        if not sample.average.ensemble.has_rows or (alike := sample.neighbours) is None:
            return []
        remedy = f"{TOO_SURE} There is no certificate, because {sample.obstacle}."
    return [Check(INDEPENDENCE, alike.correlation, alike.limit, not sample.obstacle, remedy)]


def table(
    average: Average, calibration: Calibration | None, widens: bool, seed: Seed, more: list[Check]
) -> pd.DataFrame:
    """Run the checks that apply. `widens` says whether `predict` mends intervals that fail."""
    found: list[Check] = []
    with np.errstate(all="ignore"):
        if calibration is not None:
            found += _of_intervals(calibration, average, widens)
        if average.ensemble.scores_rows:
            found += [*_of_influence(average, widens, seed), *_of_predictions(average)]
            if reason := why_no_folds(average):
                remedy = (
                    f"Groups cannot be left out, since {reason}. So fit.loo(), these checks and "
                    "the intervals are for new rows of the same groups."
                )
                found.append(Check("leaving out groups", 1, 0, False, remedy))
    return framed(average, found + more)


def framed(average: Average, found: list[Check]) -> pd.DataFrame:
    """Return the table of these checks, and last that of the sampling."""
    warnings = [message for own in average.posteriors.values() for message in own.warnings]
    found.append(Check(MIXING, len(warnings), 0, not warnings, " ".join(dict.fromkeys(warnings))))
    frame = pd.DataFrame(found).set_index("check")
    frame["remedy"] = frame["remedy"].where(~frame["passed"], "")
    return frame


def _of_intervals(calibration: Calibration, average: Average, widens: bool) -> Iterator[Check]:
    if not widens:
        outlook = "pb.fit with its automatic rate would widen the intervals."
    elif calibration.widening(PROB) is None:
        outlook = "The 90% intervals hold nonetheless."
    else:
        outlook = "Intervals and predictive draws are widened, to hold on average."
    coverage, least = calibration.coverage(PROB), calibration.least_coverage(PROB)
    grouped = by_groups(average)
    remedy = (
        f"The likelihood's 90% intervals hold only {coverage:.0%} of the responses "
        f"{'of groups ' * grouped}that are left out. {outlook}"
    )
    yield Check("interval coverage", coverage, least, coverage >= least, remedy)
    value, limit = calibration.dispersion, calibration.most_dispersion
    better = (
        "family='negative-binomial', or a class with pm.NegativeBinomial or pm.BetaBinomial"
        if average.ensemble.outcome.discrete
        else "a likelihood with more noise or heavier tails, such as family='student-t' or "
        "pm.StudentT"
    )
    if grouped and not has_group_effects(average):
        better = f"a hierarchical model with an effect for each group, or {better}"
    remedy = f"The responses vary {value:.2g} times as much as the likelihood allows. Try {better}."
    if coverage >= least:
        remedy += f" {outlook}"
    yield Check("over-dispersion", value, limit, not value > limit, remedy)


def _of_influence(average: Average, is_automatic: bool, seed: Seed) -> Iterator[Check]:
    if average.tempering.loss is not None:
        return
    influence = Influence.of(average)
    if influence.excess is not None:
        value = influence.excess * average.tempering.rate
        advice = "Try a likelihood that suits the noise, or" if is_automatic else "Use pb.fit, or"
        remedy = (
            f"From one table to the next, the estimates would vary {value:.2g} times as much as "
            "the posterior says, so its spreads and weights are too sure. "
            f"{advice} learning_rate={1 / influence.excess:.2g}."
        )
        limit = influence.most_excess(_ALARMING_ERRORS)
        yield Check("over-confidence", value, limit, value <= limit, remedy)
    rows = _dominant_rows(without_refits(average), influence, seed)
    outcome = average.ensemble.outcome
    family, heavier = _HEAVIER[outcome.discrete]
    other = f", family='{family}' or a class with pm.{heavier}" if outcome.labels is None else ""
    names = listing(any_of(average.ensemble.rows).index[rows])
    remedy = (
        f"Surprising rows dominate the fit. Their index is {names}. Check them for errors. To "
        f"limit their pull, use pb.rbm{other}."
    )
    yield Check("dominant rows", len(rows), 0, not len(rows), remedy)
    if by_groups(average):
        return
    count = unreliable_rows(average, influence)
    most = max(_FEW_UNRELIABLE, int(_SHARE_UNRELIABLE * min(average.ensemble.size, 2000)))
    remedy = (
        f"At least {count} rows have a Pareto k above {RELIABLE_SHAPE}, so these checks flatter "
        f"the fit. fit.loo() refits up to {MOST_REFITS} such rows. With more, score the fit on "
        "held-out rows, or by pb.compare."
    )
    yield Check("Pareto shapes", count, most, count <= most, remedy)


def _dominant_rows(average: Average, influence: Influence, seed: Seed) -> np.ndarray:
    """Return the influential rows that the others find very surprising, the weightiest first."""
    ensemble = average.ensemble
    leading = influence.leading_rows
    leading = leading[influence.by_row[leading] > _LARGE_INFLUENCE * average.tempering.rate]
    if not len(leading):
        return leading
    if ensemble.outcome.labels is not None:
        chances = left_out_expectations(average, leading, _chances)
        return leading[chances < LEVEL / ensemble.repeats.sum()]
    rng = seed.rng("dominant")

    def beyond(predictor: Predictor, theta: np.ndarray, rows: Rows) -> np.ndarray:
        """Mark the simulated responses that get as far as the limit towards the observed one."""
        simulated = predictor.simulate(theta, rows, rng)
        middle = np.median(simulated, axis=0)
        way = (rows.y - middle) / (1 + _BEYOND)
        found = (simulated - middle) * np.sign(way) >= np.abs(way) - ensemble.outcome.discrete
        return 1.0 * found.reshape(len(theta), len(rows), -1)

    return leading[left_out_expectations(average, leading, beyond).min(axis=1) < _FAR_QUANTILE]


def _chances(predictor: Predictor, theta: np.ndarray, rows: Rows) -> np.ndarray:
    """Return the probability of each row's label, whatever its weight."""
    weights = predictor.case_weights(rows)
    return np.exp(predictor.log_likelihood(theta, rows) / (1 if weights is None else weights))


def _of_predictions(average: Average) -> Iterator[Check]:
    ensemble = average.ensemble
    if not ensemble.predicts_means:
        return
    found = Predictions.of(average)
    has_likelihood = average.tempering.loss is None
    if ensemble.outcome.labels is None:
        message = signs.exact_fit(average)
        value = np.sqrt(np.nanmean(np.square(found.y - found.fitted))) / robust_spread(found.y)
        yield Check(EXACT_FIT, value, EXACT, message is None, message or "")
        if has_likelihood and message is None:
            yield _trend(found)
    elif has_likelihood:
        yield _label_calibration(found)
    if np.ptp(found.fitted, axis=0).max() > _FLAT * np.ptp(found.y):
        yield _against_a_constant(average, found)


def _against_a_constant(average: Average, found: Predictions) -> Check:
    """Compare squared errors, unless the fit clearly wins by a more robust measure."""
    ensemble = average.ensemble
    outcome = ensemble.outcome
    kind = "groups" if by_groups(average) else "rows"
    y, left_out = found.y, found.left_out
    folds = units = np.arange(len(y))
    if kind == "groups" and ensemble.records is not None:
        folds = ensemble.folds(GROUP_FOLDS)[found.positions]
        units = pd.factorize(ensemble.records[found.positions])[0]
    # The constant too is judged without what is left out.
    coded = pd.DataFrame(y if outcome.width == 1 else np.eye(outcome.width)[y], dtype=float)
    others = np.maximum(len(y) - np.bincount(folds)[folds], 1)
    sums = coded.sum() - coded.groupby(folds).transform("sum")
    constant = sums.div(others, axis=0).to_numpy().reshape(left_out.shape)
    guessing = outcome.squared_error(constant, y).mean()
    value = np.nanmean(outcome.squared_error(left_out, y)) / guessing
    if outcome.labels is None:
        robust = np.nanmean(np.abs(left_out - y)) / np.abs(y - np.median(y)).mean()
    else:
        votes = left_out > 0.5 if outcome.width == 1 else left_out.argmax(axis=1)
        robust = np.mean(votes != y) / np.mean(y != np.bincount(y).argmax())
    value = robust if value > _BETTER and robust < _CLEARLY_BETTER else value
    passed = value <= _BETTER
    if not passed and outcome.labels is None:
        # A skewed response hides a real gain in noise, but not the order of the rows.
        excesses = np.bincount(units, np.square(left_out - y) - np.square(constant - y))
        is_unclear = excesses.mean() < _ALARMING_ERRORS * scipy.stats.sem(excesses)
        order = np.corrcoef(scipy.stats.rankdata([left_out, y], axis=1))[0, 1]
        passed = is_unclear and order * np.sqrt(len(excesses)) > _ALARMING_ERRORS
    remedy = (
        f"On {kind} that are left out, the fit predicts no better than a constant. It needs better "
        f"predictors, or more {kind}."
    )
    return Check("beating a constant", value, _BETTER, passed, remedy)


def _over_bins(found: Predictions, terms: np.ndarray) -> tuple[float, float]:
    """Return the mean of the bins' χ² terms, and the largest that may be chance."""
    limit = scipy.stats.chi2.isf(LEVEL, len(terms)) / len(terms)
    return float(np.nanmean(terms)) * found.units / len(found.y), float(limit)


def _trend(found: Predictions) -> Check:
    """Each bin is judged by its own squares, so that unequal noise raises no alarm."""
    residuals = [y - predicted for predicted, y in found.bins]
    sums = np.array([own.sum() for own in residuals])
    squares = np.array([own @ own for own in residuals])
    value, limit = _over_bins(found, sums**2 / squares)
    share = np.sum(sums**2 / [len(own) for own in residuals]) / squares.sum()
    remedy = (
        f"The residuals follow the predictions, which explain {share:.0%} of their variance (see "
        "pb.plot_residuals). Try curved terms, interactions or a transform of the response."
    )
    passed = not value > limit or share < _HARMLESS_TREND
    return Check("residual trend", value, limit, passed, remedy)


def _label_calibration(found: Predictions) -> Check:
    """Hosmer and Lemeshow's statistic, with a little more variance for the nearly sure bins."""
    gaps = np.array([hits.sum() - own.sum() for own, hits in found.bins])
    variances = np.array([(own * (1 - own)).sum() for own, _ in found.bins]) + 0.5
    value, limit = _over_bins(found, gaps**2 / variances)
    gap = np.abs(gaps).sum() / len(found.y)
    remedy = (
        f"The predicted probabilities are off by {gap:.0%} on average (see pb.plot_calibration). "
        "Try curved terms, interactions or another link."
    )
    return Check("calibration", value, limit, value <= limit or gap < _HARMLESS_GAP, remedy)
