"""The loss of guessing: of the best prediction that ignores the predictors."""

from dataclasses import replace

import numpy as np
import scipy

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.ensemble import ByClass, any_of
from pacbayes_pymc.averaging.scale import some_draws
from pacbayes_pymc.data import Outcome, blocks
from pacbayes_pymc.data.groups import row_weights
from pacbayes_pymc.data.outliers import robust_spread
from pacbayes_pymc.losses import Loss

# A clipped loss can have a minimum near each mode of the responses, so all these are tried.
_QUANTILES = np.linspace(0, 1, 41)
# Enough rows to find the best constant, and to estimate a density.
_SEARCHED_ROWS = 2000
# Kernel widths around the rule of thumb, which is too wide for a skewed or mixed response.
_BANDWIDTH_FACTORS = 2.0 ** np.arange(-4, 2)
# Too few only matter under a strong signal, where the kernels do well enough.
_SHUFFLES = 50


def guessing(
    average: Average,
    loss: Loss,
    rows: ByClass,
    which: np.ndarray,
    groups: np.ndarray | None,
    copies: np.ndarray,
) -> float:
    """Return the baseline on the rows that a mask holds: the lower, with or without the `copies`.

    Oversampling a rare label makes guessing look much worse than it is on new rows.
    """
    y = any_of(rows).y
    marginal = None
    if loss._reads_density:  # no one estimate suits all responses, so the fit's own is tried too
        marginal = np.fmin(loss._of_draws(_marginal_densities(average, rows)[None], y)[0], 1)
    # Only that one can score censored responses.
    only_marginal = marginal is not None and any(
        share.predictor.censoring_inputs() is not None for share in average.shares
    )
    found = []
    for mask in [which, which & ~copies] if copies.any() else [which]:
        own = None if groups is None else groups[mask]
        if marginal is not None:
            found.append(float(np.average(marginal[mask], weights=row_weights(mask.sum(), own))))
        if not only_marginal:
            found.append(baseline(loss, average.ensemble.outcome, y[mask], own))
    return min(found)


def _marginal_densities(average: Average, rows: ByClass) -> np.ndarray:
    """Return each response's density under the predictors of other rows."""
    n = len(any_of(rows))
    rng = np.random.default_rng(0)
    total = np.zeros(n)
    for share, thetas in some_draws(average, _SHUFFLES):
        own = rows[share.name]
        moved = share.predictor.censoring_inputs() or ()
        for theta in thetas:
            order = rng.permutation(n)
            inputs = {name: x[order] if name in moved else x for name, x in own.inputs.items()}
            shuffled = replace(own, inputs=inputs, response=own.y[order], origin=None)
            with np.errstate(all="ignore"):
                densities = np.exp(share.predictor.log_likelihood(theta[None], shuffled)[0])
            total[order] += np.nan_to_num(densities) / _SHUFFLES
    return total


def baseline(
    loss: Loss, outcome: Outcome, y: np.ndarray, groups: np.ndarray | None = None
) -> float:
    """Estimate the loss of guessing from the responses alone."""
    weights = row_weights(len(y), groups)
    some = np.arange(len(y))
    if len(y) > _SEARCHED_ROWS:
        some = np.random.default_rng(0).choice(len(y), _SEARCHED_ROWS, replace=False)
    if loss._reads_density:
        own = some if groups is None else groups[some]
        return _by_density(loss, outcome, y[some], weights[some], own)

    def risk(constant: np.ndarray | float, rows: np.ndarray | slice = some) -> float:
        prediction = np.broadcast_to(constant, (1, len(y[rows]), *np.shape(constant)))
        return float(
            np.average(np.fmin(loss._of_draws(prediction, y[rows])[0], 1), None, weights[rows])
        )

    if outcome.labels is not None:
        return min(risk(own, slice(None)) for own in _probabilities(outcome, y, weights))
    grid = np.unique(np.quantile(y[some], _QUANTILES))
    place = int(np.argmin([risk(own) for own in grid]))
    low = grid[max(place - 1, 0)]
    high = grid[min(place + 1, len(grid) - 1)]
    share = scipy.optimize.minimize_scalar(
        lambda s: risk((1 - s) * low + s * high), bounds=(0, 1)
    ).x
    return min(risk(own, slice(None)) for own in (grid[place], (1 - share) * low + share * high))


def _probabilities(outcome: Outcome, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The labels' frequencies are best for a proper score, and one sure label for a count."""
    count = max(outcome.width, 2)
    options = np.vstack([np.bincount(y, weights, count) / weights.sum(), np.eye(count)])
    return options if count > 2 else options[:, 1]


def _by_density(
    loss: Loss, outcome: Outcome, y: np.ndarray, weights: np.ndarray, units: np.ndarray
) -> float:
    """Score each row by a kernel estimate from the other units, at the best of several widths."""
    unit = robust_spread(y) * len(y) ** -0.2
    widths = [0.0] if outcome.labels is not None else unit * _BANDWIDTH_FACTORS
    losses = np.empty((len(widths), len(y)))
    for part in blocks(len(y), len(y)):
        others = weights * (units[part, None] != units)
        others /= np.maximum(others.sum(axis=1, keepdims=True), 1e-300)
        gaps = np.abs(y[part, None] - y)
        for place, width in enumerate(widths):
            densities = (_kernel(gaps, width, outcome.discrete) * others).sum(axis=1)
            losses[place, part] = loss._of_draws(densities[None], y[part])[0]
    return float((losses @ weights).min() / weights.sum())


def _kernel(gaps: np.ndarray, width: float, discrete: bool) -> np.ndarray:
    """Return Laplace's density, or its counterpart on the whole numbers."""
    if not width:
        return 1.0 * (gaps == 0)
    height = np.tanh(0.5 / width) if discrete else 0.5 / width
    return height * np.exp(-gaps / width)
