"""How likely a fresh row is to equal a given one, judged by the resolution of each column.

A row's own copies are no evidence that a value is common if no other row has that value. Every
estimate here leans towards a high chance, since a low one would take honest data for copies.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import pandas as pd
import scipy

# Leaving columns out only raises the chance, and this many binary ones tell any two rows apart.
_MOST_COLUMNS = 64
# The distinct rows from which the columns' order and their dependence are learned.
_MOST_STUDIED = 50_000
# Once no row is more likely than this, further columns cannot change a verdict.
_NEGLIGIBLE = 1e-20
# Beyond a row's rarest value, its other columns count for this share of what they seem to.
_INDEPENDENCE = 0.9
# A near miss differs from a row by at most this many of one column's levels.
_REACH = 3
# What is left of a column that is a sum of others, after rounding to single precision.
_SINGLE_PRECISION = 1e-5
# A column follows others exactly if it never differs where they agree, against these odds.
_BY_ACCIDENT = 1e-3
# The standard errors by which a column must agree more often than alone, to count as dependent.
_STANDARD_ERRORS = 1.5
# Columns that depend on each other tend to be equally fine. So each is compared with this many of
# the finest, and of those just finer than itself.
_NEIGHBOURS = 4
# Rows lie on a curve if this share of the steps along one column go the same way in another.
# Noise makes it a half, and fewer steps than these could all agree by chance.
_ONE_WAY = 0.75
_FEWEST_STEPS = 8
# Values that no two distinct rows share are taken for measurements if their least gap is this many
# times below the usual one. Their resolution is then finer than that gap, by as much again.
_FINER = 5.0
# Gaps within this factor are of one size. Of the gaps between measurements, 5% are.
_SAME_GAP = 1.15
_REGULAR_SHARE = 0.3


def match_chances(columns: Sequence[np.ndarray], counts: np.ndarray) -> np.ndarray:
    """Return, for each distinct row, the chance that a fresh row equals it.

    Parameters
    ----------
    columns
        Each with one value for each distinct row.
    counts
        How often each distinct row occurs.
    """
    studied = np.random.default_rng(0).permutation(len(counts))[:_MOST_STUDIED]
    product = np.ones(len(counts))
    # By column: each distinct row's rank among the levels, and the chance of its level.
    ranks, chances = [], []
    earlier: list[np.ndarray] = []
    prefixes: list[np.ndarray] = []
    for levels, codes in islice(_informative(columns, counts, studied), _MOST_COLUMNS):
        own = codes[studied]
        contexts = [*_neighbours(earlier), *prefixes[1:][-_NEIGHBOURS:]]
        dependence = max((_dependence(own, context) for context in contexts), default=0.0)
        alone = _value_chances(levels, codes, counts)
        product *= dependence + (1 - dependence) * alone
        if product.max() < _NEGLIGIBLE:
            return product
        ranks.append(codes)
        chances.append(alone)
        earlier.append(own)
        prefix = _joined(prefixes[-1], own) if prefixes else own
        if _pairs(prefix):
            prefixes.append(prefix)
    if not ranks:
        return product
    rarest = np.min(chances, axis=0)
    estimates = [
        rarest * (product / rarest) ** _INDEPENDENCE,
        product,
        _chances_by_correlation(ranks, chances),
        _chances_by_near_misses(ranks, chances, counts),
    ]
    return np.max(estimates, axis=0)


def _informative(
    columns: Sequence[np.ndarray], counts: np.ndarray, studied: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the levels and codes of each column that finer ones do not foretell, finest first."""
    # Honest rows recur where columns go together, as when most answers stay what they were.
    recurring = counts[studied] > 1
    earlier: list[np.ndarray] = []
    directions: list[np.ndarray] = []
    for column in sorted(columns, key=lambda column: _pairs(column[studied])):
        levels, codes = np.unique(column, return_inverse=True)
        own = codes[studied]
        if len(levels) == 1 or any(_same_order(own, other) for other in earlier):
            continue
        if any(
            _on_a_curve(own, other) or _on_a_curve(own[recurring], other[recurring])
            for other in _neighbours(earlier)
        ):
            continue
        direction = _new_direction(column[studied], directions)
        if direction is not None:
            directions.append(direction)
            earlier.append(own)
            yield levels, codes


def _neighbours(earlier: list[np.ndarray]) -> list[np.ndarray]:
    return earlier[:_NEIGHBOURS] + earlier[_NEIGHBOURS:][-_NEIGHBOURS:]


def singleton_chance(counts: np.ndarray, margin: float = 0.0) -> float:
    """Return the chance of a value that was seen once (Good and Turing).

    `margin` is the number of standard errors by which to lean upwards.
    """
    once = np.count_nonzero(counts == 1)
    paired = 2 * np.count_nonzero(counts == 2)
    paired_at_most = paired + margin * (1 + np.sqrt(2 * paired))
    return float(min(1.0, paired_at_most / max(once, 1)) / counts.sum())


def _value_chances(levels: np.ndarray, codes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the chance of each distinct row's value in one column."""
    holders = np.bincount(codes)
    shares = np.maximum(np.bincount(codes, counts) / counts.sum(), (holders - 1) / len(codes))
    filled = _grid_shares(levels)
    if holders.max() == 1 and np.median(filled) < 1 / _FINER:
        filled /= _FINER
    lone = np.maximum(filled / len(levels), singleton_chance(holders))
    return np.where(holders > 1, shares, lone)[codes]


def _chances_by_near_misses(
    ranks: list[np.ndarray], chances: list[np.ndarray], counts: np.ndarray
) -> np.ndarray:
    """Judge each row by those that differ from it in one column, whatever ties the others."""
    rng = np.random.default_rng(0)
    tokens = [rng.integers(2**56, size=codes.max() + 1)[codes] for codes in ranks]
    whole = sum(tokens)
    found = np.zeros(len(counts))
    for token, codes, alone in zip(tokens, ranks, chances, strict=True):
        rest = pd.factorize(whole - token)[0]
        # Rows with the same rest are sorted by this column, out of reach of any other rest.
        near = _count_near(rest * (codes.max() + 1 + _REACH) + codes, counts)
        found = np.maximum(found, alone * near / np.maximum(_count_near(codes, counts), 1))
    return found


def _count_near(places: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Count the rows that are within reach of each place, but not at it."""
    order = np.argsort(places)
    ordered = places[order]
    before = np.append(0, np.cumsum(counts[order]))

    def within(reach: int) -> np.ndarray:
        last = np.searchsorted(ordered, places + reach, "right")
        return before[last] - before[np.searchsorted(ordered, places - reach)]

    return within(_REACH) - within(0)


def _normal_scores(codes: np.ndarray) -> np.ndarray:
    sizes = np.bincount(codes)
    scores = scipy.special.ndtri((np.cumsum(sizes) - sizes / 2) / sizes.sum())[codes]
    return (scores - scores.mean()) / scores.std()


def _chances_by_correlation(ranks: list[np.ndarray], chances: list[np.ndarray]) -> np.ndarray:
    """Join the columns by a normal copula. Extremes come together more often than apart."""
    scores = np.array([_normal_scores(codes) for codes in ranks])
    width, size = scores.shape
    shrinkage = width / (width + size)
    correlations = (1 - shrinkage) * scores @ scores.T / size + shrinkage * np.eye(width)
    excess = (scores * (np.linalg.solve(correlations, scores) - scores)).sum(axis=0)
    log_ratio = -(np.linalg.slogdet(correlations)[1] + excess) / 2
    log_chances = np.log(chances)
    return np.exp(np.minimum(log_chances.sum(axis=0) + log_ratio, log_chances.min(axis=0)))


def _grid_shares(levels: np.ndarray) -> np.ndarray:
    """Return how full a grid is around each level.

    Its step is the column's least gap, unless many gaps share a size, as when seconds were rounded
    to thousandths of a minute.
    """
    gaps = np.diff(np.nan_to_num(levels).astype(float))
    gaps = np.maximum(gaps, np.finfo(float).tiny)
    room = (np.append(gaps[0], gaps) + np.append(gaps, gaps[-1])) / 2
    sizes = np.sort(gaps)
    alike = np.searchsorted(sizes, _SAME_GAP * sizes) - np.arange(len(sizes))
    regular = alike.max() >= max(_FEWEST_STEPS, _REGULAR_SHARE * len(sizes))
    return np.minimum(sizes[alike.argmax() if regular else 0] / room, 1.0)


def _dependence(column: np.ndarray, context: np.ndarray) -> float:
    """Return the share of a column's disagreements that vanish where a context agrees."""
    pairs = _pairs(context)
    if not pairs:
        return 0.0
    alone = _pairs(column) / (len(column) * (len(column) - 1) / 2)
    together = _pairs(_joined(context, column)) / pairs
    trials = len(context) - len(pd.unique(context))  # the pairs within a group are not independent
    if together == 1 and alone**trials < _BY_ACCIDENT:
        return 1.0
    noise = _STANDARD_ERRORS * np.sqrt(alone * (1 - alone) / trials)
    return float(max(0.0, together - noise - alone) / (1 - alone)) if alone < 1 else 0.0


def _pairs(values: np.ndarray) -> int:
    """Count the pairs of equal values."""
    counts = np.bincount(pd.factorize(values, use_na_sentinel=False)[0])
    return int(counts @ (counts - 1)) // 2


def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Number the combinations of two sets of codes."""
    return pd.factorize(first * (second.max() + 1) + second)[0]


def _new_direction(column: np.ndarray, directions: list[np.ndarray]) -> np.ndarray | None:
    """Return what a column adds to some orthonormal ones; None if it is their sum or the like."""
    centred = np.nan_to_num(column, posinf=0, neginf=0).astype(float)
    centred -= centred.mean()
    left = centred - sum((centred @ other) * other for other in directions)
    size = np.linalg.norm(left)
    if len(directions) > len(column) / 2:  # so many columns would explain anything
        return np.zeros(len(column))
    return left / size if size > _SINGLE_PRECISION * np.linalg.norm(centred) else None


def _same_order(codes: np.ndarray, other: np.ndarray) -> bool:
    """Whether one column rises or falls with another, as its copy or its logarithm does."""
    return bool(np.ptp(codes - other) == 0 or np.ptp(codes + other) == 0)


def _on_a_curve(codes: np.ndarray, other: np.ndarray) -> bool:
    """Whether one column nearly always rises, or falls, from one level of another to the next."""
    steps = np.diff(codes[np.argsort(other, kind="stable")])
    moves = np.count_nonzero(steps)
    rises = np.count_nonzero(steps > 0)
    return bool(moves >= _FEWEST_STEPS and max(rises, moves - rises) >= _ONE_WAY * moves)
