"""What rows have in common if they share a column's value, in whatever order they come."""

import numpy as np
import scipy

from pacbayes_pymc.data.dependence.columns import MANY_LEVELS, SMOOTH, Column, autocorrelation

# The chance that an independent sample shows one of these signs in any of its columns.
_LEVEL = 1e-4
# A value that a larger share of the rows has, such as the 0 of a spline, names no group.
_LARGEST_GROUP = 0.3
# Levels that hold a smaller share of the variance do not matter.
_HARMLESS_SHARE = 0.15
# A predictor describes the levels if they hold this share of its variance.
_DESCRIBING_SHARE = 0.9
# So many predictors can tell any groups apart, and one for so many groups can fit their effects.
_FEWEST_TRAITS = 3
_GROUPS_PER_TRAIT = 5
# A fit that has learned groups by heart leaves less than this share of their means' variance.
_LEFT_BY_HEART = 0.05
# Only so many columns are tried against all predictors.
_MOST_TRIED = 5
# Means are too close to a line if they scatter by less than this share of what chance gives.
_TOO_CLOSE = 0.2
# A response that varies by less than this share within the levels is a function of them.
_NO_NOISE = 1e-9


def groupings(values: np.ndarray, columns: list[Column]) -> list[Column]:
    """Return the columns whose many levels each shift the values, the clearest first."""
    ranks = scipy.stats.rankdata(values)
    n = len(ranks)
    found = {}
    for column in columns:
        levels = column.levels
        is_even = MANY_LEVELS <= levels <= n / 2 and column.counts.max() <= _LARGEST_GROUP * n
        if column.role == "response" or not is_even:
            continue
        by_chance = scipy.stats.beta.isf(_LEVEL / len(columns), (levels - 1) / 2, (n - levels) / 2)
        if column.share(ranks) > by_chance and _is_rough(column, ranks):
            found[column] = column.own_share(ranks)
    found = {column: share for column, share in found.items() if share > _HARMLESS_SHARE}
    return sorted(found, key=lambda own: (-round(found[own], 2), own.role != "unread"))


def memorable_groups(
    response: np.ndarray, residuals: np.ndarray, columns: list[Column]
) -> Column | None:
    """Return a column of groups that the predictors describe so fully as to learn them by heart."""
    fine = [own for own in columns if own.role == "predictor" and own.levels >= MANY_LEVELS]
    for column in groupings(response, columns)[:_MOST_TRIED]:
        traits = sum(
            column.share(own.numbers) > _DESCRIBING_SHARE
            and (own is column or _is_rough(column, own.numbers))
            for own in fine
        )
        could = traits >= column.levels / _GROUPS_PER_TRAIT
        did = column.means(residuals).var() < _LEFT_BY_HEART * column.means(response).var()
        if column.role != "factor" and traits >= _FEWEST_TRAITS and (could or did):
            return column
    return None


def holds_means_of(column: Column, response: np.ndarray) -> bool:
    """Whether each value is, up to its units, the mean response of the rows that share it.

    Any predictor that was made without these responses leaves their means scattered by chance.
    """
    levels = column.levels
    if column.kind != "number" or not 2 < levels <= len(response) / 2:
        return False
    counts = column.counts
    means = column.means(response)
    squares = np.bincount(column.codes, np.square(response - means[column.codes]))
    variances = squares[counts > 1] / (counts[counts > 1] - 1)
    noise = min(np.median(variances), variances.mean())
    if noise <= _NO_NOISE * response.var():
        return False
    values = np.unique(column.numbers)
    if column.has_equal_steps:  # the years of a panel share their units, and scatter little too
        return np.allclose(values, means, atol=0)
    gaps = [own - np.average(own, weights=counts) for own in (values / np.ptp(values), means)]
    explained = (counts @ (gaps[0] * gaps[1])) ** 2 / (counts @ np.square(gaps[0]))
    scatter = max(counts @ np.square(gaps[1]) - explained, 0.0)
    most = min(_TOO_CLOSE * (levels - 2), scipy.stats.chi2.ppf(_LEVEL**2, levels - 2))
    return bool(scatter < most * noise < _TOO_CLOSE * explained)


def _is_rough(column: Column, values: np.ndarray) -> bool:
    return column.kind == "label" or autocorrelation(column.means(values)) < SMOOTH
