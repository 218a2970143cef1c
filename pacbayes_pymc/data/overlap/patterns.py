"""Signs of copying that need no estimate of a row's chance.

Independent draws from any distribution give each distinct row a count that is close to Poisson,
in a random order. Copying leaves counts and orders that no distribution would.
"""

import numpy as np
import pandas as pd
import scipy

# The most cells of a design that is taken to be balanced by intent.
_FEW_CELLS = 16
# A block that comes twice is looked for by stretches of this many rows. A power of 2.
_STRETCH = 16
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def stacking_factor(counts: np.ndarray, level: float) -> int:
    """Return a factor that divides the count of every distinct row, or 1 if chance may do that."""
    factor = int(np.gcd.reduce(counts))
    if _is_balanced(counts):
        return 1
    free_counts = len(counts) - 1  # their total may well be a round number
    return factor if free_counts * np.log(factor) > -np.log(level) else 1


def favoured_count(counts: np.ndarray, level: float) -> int:
    """Return a count that too many distinct rows have, beside one more and one less; else 1."""
    if _is_balanced(counts):
        return 1
    tally = np.append(np.bincount(counts), 0)
    candidates = [int(count) for count in np.flatnonzero(tally > 1) if count > 1]
    peaks = [count for count in candidates if _peak_chance(tally, count) < level / len(candidates)]
    return max(peaks, key=lambda count: tally[count], default=1)


def _is_balanced(counts: np.ndarray) -> bool:
    """Whether these are the equal counts of a small design."""
    return bool(np.ptp(counts) == 0 and len(counts) <= min(counts[0], _FEW_CELLS))


def _peak_chance(tally: np.ndarray, count: int) -> float:
    """Bound the chance that so many distinct rows have a count, and so few its neighbours.

    Two rows with this count can trade an entry, which keeps the totals. The tally is most peaked
    if all rows are equally likely, and the number of trades then has a known distribution.
    """
    below, at, above = tally[count - 1 : count + 2]
    trades = np.arange(-min(below, above), at // 2 + 1)
    tallies = np.array([below + trades, at - 2 * trades, above + trades])
    logs = trades * np.log(count / (count + 1)) - scipy.special.gammaln(tallies + 1).sum(axis=0)
    weights = np.exp(logs - logs.max())
    return float(weights[trades <= 0].sum() / weights.sum())


def block_origins(hashes: np.ndarray, response: np.ndarray, level: float) -> np.ndarray:
    """Return each row's position, or that of its original if it lies in a block that came before.

    Only the responses count as evidence, since a design may well repeat its predictors.
    """
    origins = np.arange(len(hashes))
    lag = _commonest_lag(hashes, response)
    if not lag:
        return origins
    matches = np.r_[False, hashes[lag:] == hashes[:-lag], False]
    starts, stops = np.flatnonzero(np.diff(matches)).reshape(-1, 2).T
    log_chances = np.append(0, np.cumsum(log_step_chances(response)))
    # A block that overlaps its original is a cycle, of which one turn counts.
    ends = np.minimum(stops, starts + lag) - 1
    copied = log_chances[ends] - log_chances[starts] < np.log(level / len(hashes) ** 2)
    for start, stop in zip(starts[copied], stops[copied], strict=True):
        origins[start + lag : stop + lag] = origins[start + np.arange(stop - start) % lag]
    return origins


def _commonest_lag(hashes: np.ndarray, response: np.ndarray) -> int:
    """Return the distance at which most stretches of rows come again, or 0 if none does."""
    stretches = hashes
    length = 1
    while length < _STRETCH:
        mixed = stretches[:-length] * _ODD_MULTIPLIER
        stretches = (mixed ^ (mixed >> np.uint64(32))) + stretches[length:]
        length *= 2
    lags = np.arange(len(stretches)) - first_of_group(stretches)
    changes = (response[1:] != response[:-1])[: len(lags)]  # sorted rows match their neighbours
    return int(np.bincount(lags[changes & (lags > 0)], minlength=1).argmax())


def log_chance_of_sequence(values: np.ndarray) -> float:
    """Return the log chance of drawing this very sequence from its own frequencies."""
    counts = np.unique(values, return_counts=True)[1]
    return float(counts @ np.log(counts / len(values)))


def log_step_chances(values: np.ndarray) -> np.ndarray:
    """Return the log chance of each value but the first, given the one before it."""
    codes = pd.factorize(values)[0]
    steps = pd.factorize(codes[:-1] * len(codes) + codes[1:])[0]
    return np.log(np.bincount(steps)[steps] / np.bincount(codes[:-1])[codes[:-1]])


def first_of_group(groups: np.ndarray) -> np.ndarray:
    """Return for each row the position of the first row in its group."""
    codes = pd.factorize(groups)[0]
    is_first = np.diff(np.maximum.accumulate(codes), prepend=-1) > 0
    return np.flatnonzero(is_first)[codes]


def variation_within(groups: np.ndarray, values: np.ndarray) -> float:
    """Return how often values differ within groups, as a share of how often they do at large."""
    firsts = first_of_group(groups)
    later = firsts != np.arange(len(firsts))
    codes = pd.factorize(values)[0]
    shares = np.bincount(codes) / len(codes)
    expected = np.sum(1 - shares[codes[firsts[later]]])
    return float(np.count_nonzero(codes != codes[firsts]) / expected) if expected else 0.0


def log_chance_of_agreeing(groups: np.ndarray, values: np.ndarray) -> float:
    """Return the log chance that each group's later rows have the value of its first."""
    firsts = first_of_group(groups)
    later = firsts != np.arange(len(firsts))
    codes = pd.factorize(values)[0]
    # Laplace's rule, by which even a value that all groups have is not certain.
    shares = np.bincount(codes[~later]) / (np.count_nonzero(~later) + 1)
    return float(np.log(shares[codes[firsts[later]]]).sum())
