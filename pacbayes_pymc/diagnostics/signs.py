"""Signs that an average, however well it was sampled, is not what the user is after."""

import numpy as np

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.ensemble import Ensemble, any_of
from pacbayes_pymc.averaging.excerpts import residual_sample, some_draws, some_rows
from pacbayes_pymc.averaging.terms import TermTables
from pacbayes_pymc.data.outliers import FAR, WILD, distances, robust_spread
from pacbayes_pymc.diagnostics.columns import EXACT, hidden_effect
from pacbayes_pymc.errors import PacBayesError, listing
from pacbayes_pymc.losses import BoundedLog, Brier, LogScore, Loss, ZeroOne, _Clipped

# Enough rows to tell each of these signs, which are all gross.
_ROWS = 500
# With fewer rows a perfect fit can be chance.
_FEWEST_ROWS = 5
_FEWEST_OF_A_LABEL = 10
_FEWEST_CONSTANT = 3
# A larger share of far responses is a second group of rows, not a set of outliers.
_MOST_OUTLIERS = 1 / 3
# Up to this rate one row's error changes the density too little to trap a chain.
_SMOOTH_RATE = 1.5
# A right likelihood leaves at most 1% of the counts outside the range of 200 simulated ones. Twice
# its variance leaves about this share there. So many rows must show it, too.
_MOST_OUTSIDE = 0.07
_FEWEST_OUTSIDE = 6
# These keep odds finite and above 1 where a fit is perfect, or no better than chance.
_LEAST_ERROR_RATE = 1e-3
_LEAST_ODDS = 1.01
_SEPARATED = (
    "The fit separates the labels completely, so the priors and not the rows limit the "
    "coefficients and how sure the probabilities are. Check that no predictor gives the "
    "response away."
)


def problems(average: Average, adapts: bool) -> list[str]:
    """Return a warning for each sign, with its cause and its remedy.

    A fit that `adapts` its rate and its intervals needs none for counts that vary too much.
    """
    ensemble = average.ensemble
    checks = [_astray, _constant, exact_fit, _dragged, _overdispersed, hidden_effect]
    if ensemble.outcome.labels is not None:
        checks = [_rugged, hidden_effect]
    elif not ensemble.predicts_means:
        checks = [_overdispersed] if ensemble.scores_rows and not ensemble.outcome.values else []
    checks = [own for own in checks if not (adapts and own is _overdispersed)]
    with np.errstate(all="ignore"):  # a comparison with an undefined value finds nothing
        return [message for check in checks if (message := check(average))]


def remarks(average: Average) -> list[str]:
    """Return what belongs in the summary, but is too often harmless for a warning."""
    found = [_SEPARATED] if _separates(average) else []
    if (column := average.ensemble.count_column) is not None:
        found.append(
            "The rows look like the cells of a table of counts. A certificate, and a rate that it "
            "chooses, count cells and not cases. For cases, pass groups='rows' and no weights, "
            f"with the data table.loc[table.index.repeat(table[{column!r}])]."
        )
    return found


def _separates(average: Average) -> bool:
    ensemble = average.ensemble
    if ensemble.outcome.labels is None or average.tempering.loss is not None:
        return False
    rows = some_rows(ensemble.rows, _ROWS)
    labels = any_of(rows).y
    has_enough = len(labels) - int(np.bincount(labels).max()) >= _FEWEST_OF_A_LABEL
    errs = (ZeroOne()(average.mean(own), any_of(own).y).any() for own in (rows, ensemble.rows))
    return has_enough and _may_fit_exactly(average) and not any(errs)


def _astray(average: Average) -> str | None:
    """Look for draws that miss over three quarters of the rows by the loss's scale."""
    if not isinstance(loss := average.tempering.loss, _Clipped):
        return None
    hits = (np.abs(residual_sample(average)) < loss.scale).mean(axis=1)
    share = np.mean(hits < 0.25)
    if share <= 0.1:
        return None
    return (
        f"{share:.0%} of the draws miss most rows by more than the loss's scale. There the "
        "loss is flat and the prior decides, so predictions may be far off. Raise "
        "`learning_rate` or the scale, tighten the priors, or learn from the likelihood."
    )


def _constant(average: Average) -> str | None:
    ensemble = average.ensemble
    if ensemble.outcome.discrete or ensemble.size < _FEWEST_CONSTANT or np.ptp(ensemble.y):
        return None
    return (
        "The response is constant, which no continuous likelihood expects. Check the column. A σ "
        "that is learned from it shrinks without end, and takes over the weights."
    )


def _may_fit_exactly(average: Average) -> bool:
    ensemble = average.ensemble
    return not ensemble.engines or any(
        own.may_fit_exactly(average.tempering) for own in ensemble.engines.values()
    )


def exact_fit(average: Average) -> str | None:
    rows = some_rows(average.ensemble.rows, _ROWS)
    y = any_of(rows).y
    if len(y) < _FEWEST_ROWS or not np.ptp(y) or not _may_fit_exactly(average):
        return None
    mean = average.mean(rows)
    tolerance = EXACT * robust_spread(y)
    share = np.mean(np.abs(y - mean) < tolerance)
    if share == 1 or _is_shrunken_copy(mean, y, tolerance):
        return (
            f"The fit is exact: it reproduces the response without error{_by_terms(average)}. "
            "Its σ, intervals and weights then reflect rounding and the priors, and say nothing "
            "about new rows. Remove any predictor that is computed from the response or that "
            "marks single rows."
        )
    if share > 0.5 and isinstance(average.tempering.loss, _Clipped):
        return (
            f"The fit is exact on most rows{_by_terms(average)}, and the loss ignores the others "
            "as outliers. Remove any predictor that is computed from the response. If the other "
            "rows matter, give the loss a larger scale, or learn from the likelihood."
        )
    return None


def _is_shrunken_copy(mean: np.ndarray, y: np.ndarray, tolerance: float) -> bool:
    """Whether the fit is exact but for one factor, by which a g-prior shrinks all slopes."""
    fitted = mean - mean.mean()
    response = y - y.mean()
    if fitted @ response <= 0.5 * (response @ response):
        return False
    stretched = fitted * (response @ response) / (fitted @ response)
    return bool(np.abs(response - stretched).max() < tolerance)


def _by_terms(average: Average) -> str:
    if not TermTables.exist(average):
        return ""
    inclusion = TermTables(average).inclusion["probability"]
    terms = inclusion.index[inclusion > 0.9]
    return f", from {listing(terms)}" if len(terms) else ""


def _dragged(average: Average) -> str | None:
    """Look for wild responses that leave the fit of the others worse than their median."""
    y = average.ensemble.y
    distance = distances(y)
    if average.tempering.loss or distance.max() < WILD or np.mean(distance > FAR) > _MOST_OUTLIERS:
        return None
    if np.median(np.abs(residual_sample(average))) < 3 * robust_spread(y):
        return None
    return (
        f"Extreme outliers among the responses, such as {y[distance.argmax()]:g}, drag the fit "
        "away from all other rows. Remove them if they are codes or errors, transform the "
        "response, or use pb.rbm."
    )


def _overdispersed(average: Average) -> str | None:
    """Look for counts that the fit could not have produced."""
    if not average.ensemble.outcome.discrete or average.tempering.loss is not None:
        return None
    rows = some_rows(average.ensemble.rows, _ROWS)
    y = any_of(rows).y
    rng = np.random.default_rng(0)
    try:
        simulated = np.concatenate(
            [s.predictor.simulate(theta, rows[s.name], rng) for s, theta in some_draws(average)]
        )
    except PacBayesError:  # a likelihood that cannot be drawn from
        return None
    outside = (y < simulated.min(axis=0)) | (y > simulated.max(axis=0))
    if outside.sum() < _FEWEST_OUTSIDE or outside.mean() <= _MOST_OUTSIDE:
        return None
    return (
        f"The counts vary more than the likelihood allows: {outside.mean():.0%} of them lie "
        "outside all that the fit simulates. Intervals are then too narrow, and weights and "
        "inclusion too sure. Use family='negative-binomial', a PyMC class with "
        "pm.NegativeBinomial or pm.BetaBinomial, or pb.fit with its automatic rate. The "
        "certificate holds regardless."
    )


def _rugged(average: Average) -> str | None:
    """Look for a loss that counts errors, at a rate that the labels' noise does not bear out."""
    tempering = average.tempering
    if not counts_errors(average.ensemble, tempering.loss):
        return None
    rate = tempering.rate * (1.0 if tempering.weights is None else tempering.weights.mean())
    summed_exactly = all(posterior.error == 0 for posterior in average.posteriors.values())
    if rate <= _SMOOTH_RATE or summed_exactly:
        return None
    error_rate = average.risk(some_rows(average.ensemble.rows, _ROWS), ZeroOne())
    if rate <= 2 * np.log(label_odds(average.ensemble, error_rate)):
        return None
    return (
        f"The learning rate {rate:.3g} is too high for labels of which {error_rate:.0%} are "
        "predicted wrongly. The posterior then has narrow peaks that fit noise, and ln Z, weights "
        "and inclusion can vary between seeds by more than their stated errors. Lower "
        "`learning_rate`, or leave it at 'auto'. The certificate holds regardless."
    )


def counts_errors(ensemble: Ensemble, loss: Loss | None) -> bool:
    """Whether this is a loss on labels that may jump where the predicted label changes."""
    labelled = ensemble.outcome.labels is not None
    return labelled and loss is not None and not isinstance(loss, Brier | BoundedLog | LogScore)


def label_odds(ensemble: Ensemble, error_rate: float) -> float:
    """Return the odds of the predicted label against any one other, kept finite and above 1."""
    rivals = max(ensemble.outcome.width, 2) - 1
    error_rate = max(error_rate, _LEAST_ERROR_RATE)
    return max(rivals * (1 - error_rate) / error_rate, _LEAST_ODDS)
