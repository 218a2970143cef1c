"""Telling copies of a record from rows that are equal by chance.

One test serves every path. Each distinct row has a chance of recurring, and the rows that do recur
are copies if there are far too many of them for those chances.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import scipy

from pacbayes_pymc.data.fingerprint import Fingerprint
from pacbayes_pymc.data.resolution import singleton_chance
from pacbayes_pymc.data.rows import Rows

# How often honest rows may be taken for copies.
FALSE_ALARMS = 1e-3
# Evidence that does not rest on the columns' resolution must be this much stronger.
_INDIRECT = 1e-3
# Estimated chances are multiplied by this, for dependence between columns that went unnoticed.
_ALLOWANCE = 1.5
# The test is run on the rows whose chance of recurring is below each of these, so that common
# rows, which recur anyway, cannot hide the copies of rare ones.
_RARITIES = (1e-4, 1e-2, 0.1, 0.5)
# Standard errors that are added to a chance which is judged from hashes alone.
_MARGIN = 3.0
# An identifier is told by this many rows, of which this share differ. Hashed names may collide.
_SAMPLE = 5000
_DISTINCT = 0.98
# The most cells of a design that is taken to be balanced by intent.
_FEW_CELLS = 16


def find_records(rows: Fingerprint, level: float = FALSE_ALARMS) -> np.ndarray | None:
    """Number each row's record from 0; return None if chance explains all equal rows."""
    views = [rows]
    if not rows.rows.index.is_unique:
        # Stacking or resampling a table repeats its index labels, which tells even in coarse data.
        labels = {"index label": pd.factorize(rows.labels)[0] + 1}
        views.append(Fingerprint.of(replace(rows.rows, inputs=rows.rows.inputs | labels)))
    others = {name: column for name, column in rows.predictors() if not _numbers_rows(column)}
    if 0 < len(others) < sum(1 for _ in rows.predictors()):
        views.append(Fingerprint.of(replace(rows.rows, inputs=others)))
    found = [_records_by_value(view, level) for view in views]
    return min((records for records in found if records is not None), key=np.max, default=None)


def count_split_copies(first: Rows, second: Rows) -> int:
    """Count the second's rows whose record is in the first too, if one table was copied and cut.

    Copies that were made on one side only, as by oversampling the training rows, do not count.
    """
    names = [name for name in first.inputs if name in second.inputs]
    inputs = {name: np.concatenate([first.inputs[name], second.inputs[name]]) for name in names}
    response = np.concatenate([first.y, second.y])
    records = find_records(Fingerprint.of(Rows(inputs, response, pd.RangeIndex(len(response)))))
    if records is None:
        return 0
    entries = np.bincount(records)
    in_second = np.bincount(records[len(first) :], minlength=len(entries))
    cut = (in_second > 0) & (in_second < entries)
    share = len(second) / len(records)
    if_cut_at_random = np.sum(1 - share**entries - (1 - share) ** entries)
    return int(in_second[cut].sum()) if cut.sum() >= if_cut_at_random / 2 else 0


def _numbers_rows(column: np.ndarray) -> bool:
    """Whether a column is an identifier, which a copy may have been given afresh."""
    head = column[:_SAMPLE]
    return bool((head == np.round(head)).all() and len(pd.unique(head)) >= _DISTINCT * len(head))


def count_shared(
    new: Fingerprint, earlier: Iterable[Fingerprint], level: float = FALSE_ALARMS
) -> int:
    """Count the new rows that are among earlier ones, or 0 if chance explains the matches."""
    sets = _distinct_sets(earlier)
    if not sets:
        return 0
    shared = copies_among(new, sets, level)
    doubt = level * _INDIRECT / len(sets)
    recoded = [old for old in sets if not _same_columns(new, old)]
    for hashes, compared in ((lambda x: x.values, recoded), (lambda x: x.responses, sets)):
        shared |= _shared_by_hash(new, compared, hashes, level * _INDIRECT)
    for old in sets:
        shared |= _same_places(new, old, level / len(sets))
        shared |= _same_sequence(new, old, doubt) or _same_tally(new, old, level / len(sets))
    return int(shared.sum())


def copies_among(new: Fingerprint, sets: Sequence[Fingerprint], level: float) -> np.ndarray:
    """Mark the new rows that equal an earlier one in every column, beyond chance."""
    shared = np.zeros(len(new), dtype=bool)
    sets = [old for old in sets if len(old.keyed)]
    if not sets or not np.isin(new.keyed, np.concatenate([old.keyed for old in sets])).any():
        return shared
    # A row that several of the sets hold is common, whatever each set makes of it.
    pooled, holders = np.unique(
        np.concatenate([np.unique(old.keyed) for old in sets]), return_counts=True
    )
    frequencies = np.maximum((holders - 1) / holders.sum(), singleton_chance(holders))

    groups = [[old] for old in sets] + [list(sets)] * (len(sets) > 1)

    def compared(hashes: np.ndarray, chances: np.ndarray, other: np.ndarray) -> np.ndarray:
        distinct, first = np.unique(hashes, return_index=True)
        places = np.minimum(np.searchsorted(pooled, distinct), len(pooled) - 1)
        common = np.where(pooled[places] == distinct, frequencies[places], frequencies.min())
        chances = _ALLOWANCE * np.maximum(chances[first], common)
        return _unexplained(distinct, chances, other, level / len(groups))

    for group in groups:
        keyed = np.concatenate([old.keyed for old in group])
        if not np.isin(new.keyed, keyed).any():
            continue
        if len(new) > max(map(len, group)):  # the larger set shows the resolution better
            found = compared(new.keyed, new.chances, keyed)
        else:
            found = compared(keyed, np.concatenate([old.chances for old in group]), new.keyed)
        shared |= np.isin(new.keyed, found)
    return shared


def _beyond_chance(recurs: np.ndarray, chances: np.ndarray, level: float) -> bool:
    """Whether too many distinct rows recur, given each one's chance of doing so."""
    for rarity in _RARITIES:
        rare = chances <= rarity
        if found := np.count_nonzero(recurs[rare]):
            # With unequal chances, the binomial tail at their mean is an upper bound (Hoeffding).
            tail = scipy.stats.binom.sf(found - 1, rare.sum(), chances[rare].mean())
            if tail < level / len(_RARITIES):
                return True
    return False


def _unexplained(
    distinct: np.ndarray, chances: np.ndarray, other: np.ndarray, level: float
) -> np.ndarray:
    """Return the distinct hashes that `other` holds too, unless chance explains them."""
    recurs = np.isin(distinct, other)
    of_recurring = -np.expm1(-len(other) * chances)
    return distinct[recurs & _beyond_chance(recurs, of_recurring, level)]


def _records_by_value(rows: Fingerprint, level: float) -> np.ndarray | None:
    which, distinct = pd.factorize(rows.keyed)
    if len(distinct) == len(rows):
        return None
    counts = np.bincount(which)
    expected = np.zeros(len(counts))
    expected[which] = np.maximum(_ALLOWANCE * len(rows) * rows.chances, np.finfo(float).tiny)
    # A Poisson count's chance of being at least 2, given that it is at least 1.
    of_recurring = 1 - expected * np.exp(-expected) / -np.expm1(-expected)
    of_recurring = np.maximum(of_recurring, 0.0)
    rare = of_recurring <= _RARITIES[-1]
    if _beyond_chance(counts > 1, of_recurring, level):
        # Common rows are partly new records. They were entered as often as the rare ones.
        entries = np.where(rare, counts, int(counts[rare].mean()))
    elif (factor := int(np.gcd.reduce(counts))) > 1 and _is_stacked(counts, factor, level):
        entries = np.full(len(counts), factor)
    else:
        return None
    records_of_each = counts // entries
    occurrence = pd.Series(which).groupby(which).cumcount().to_numpy()
    within = occurrence % np.maximum(records_of_each, 1)[which]
    return pd.factorize(which * len(rows) + within)[0]


def _is_stacked(counts: np.ndarray, factor: int, level: float) -> bool:
    """Whether it is beyond chance that a factor divides every count."""
    if np.ptp(counts) == 0 and len(counts) <= min(factor, _FEW_CELLS):
        return False  # a small, balanced design has equal counts by intent
    free_counts = len(counts) - 1  # their total may well be a round number
    return bool(free_counts * np.log(factor) > -np.log(level))


def _distinct_sets(sets: Iterable[Fingerprint]) -> list[Fingerprint]:
    """Drop a set that is there already, as it is when classes read the same columns."""
    by_content = {
        b"".join(np.sort(x).tobytes() for x in (own.keyed, own.values, own.responses)): own
        for own in sets
    }
    return list(by_content.values())


def _same_columns(new: Fingerprint, old: Fingerprint) -> bool:
    """Whether the rows that match in their values also match name by name."""
    return bool((np.isin(new.keyed, old.keyed) >= np.isin(new.values, old.values)).all())


def _shared_by_hash(
    new: Fingerprint,
    sets: Sequence[Fingerprint],
    hashes_of: Callable[[Fingerprint], np.ndarray],
    level: float,
) -> np.ndarray:
    """Mark rows that recur under other columns. Only twins can show the resolution then."""
    own = hashes_of(new)
    shared = np.zeros(len(own), dtype=bool)
    # Classes that read other columns still hold the same responses.
    parts = list({np.sort(hashes_of(old)).tobytes(): hashes_of(old) for old in sets}.values())
    parts += [np.concatenate(parts)] if len(parts) > 1 else []
    for theirs in parts:
        if np.isin(own, theirs).any():
            few, many = sorted((own, theirs), key=len)
            distinct, counts = np.unique(many, return_counts=True)
            if np.count_nonzero(counts == 1) < len(many) / 2:
                continue  # in values as coarse as these, a match says too little
            chances = np.maximum((counts - 1) / len(many), singleton_chance(counts, _MARGIN))
            shared |= np.isin(own, _unexplained(distinct, chances, few, level / len(parts)))
    return shared


def _same_places(new: Fingerprint, old: Fingerprint, level: float) -> np.ndarray:
    """Mark rows that kept their index labels, by which even common rows give themselves away."""
    compared = np.isin(new.labels, old.labels)
    if not compared.any():
        return compared
    has_own_labels = not new.is_numbered_from_zero
    if has_own_labels and np.array_equal(np.sort(new.labelled), np.sort(old.labelled)):
        return compared
    views = [(new.values, old.values)]
    if has_own_labels:  # the predictors may have been recoded
        views.append((new.responses, old.responses))
    per_label = len(old) / len(np.unique(old.labels))
    for ours, theirs in views:
        # Two tables that are sorted alike agree in many places, but not in all.
        if np.isin(ours + new.labels, theirs + old.labels)[compared].all():
            frequencies = pd.Series(theirs).value_counts(normalize=True)[ours[compared]]
            log_chance = np.log(np.minimum(frequencies.to_numpy() * per_label, 1)).sum()
            if log_chance < np.log(level / len(old)):
                return compared
    return np.zeros(len(new), dtype=bool)


def _same_sequence(new: Fingerprint, old: Fingerprint, level: float) -> bool:
    """Whether the responses are the same, in the same order, beyond chance."""
    if not np.array_equal(new.responses, old.responses):
        return False
    codes, distinct = pd.factorize(new.responses)
    counts = np.bincount(codes)
    log_chance = counts @ np.log(counts / len(codes))
    if len(distinct) ** 2 < len(codes):  # labels may be sorted, or take turns, by design
        steps = np.zeros((len(distinct), len(distinct)))
        np.add.at(steps, (codes[:-1], codes[1:]), 1)
        shares = steps / np.maximum(steps.sum(axis=1, keepdims=True), 1)
        log_chance = scipy.special.xlogy(steps, shares).sum() + np.log(len(codes))
    return bool(log_chance < np.log(level))


def _same_tally(new: Fingerprint, old: Fingerprint, level: float) -> bool:
    """Whether each distinct row occurs equally often in both, beyond chance."""
    if not np.array_equal(np.sort(new.values), np.sort(old.values)):
        return False
    counts = np.unique(new.values, return_counts=True)[1]
    log_chance = scipy.stats.multinomial.logpmf(counts, len(new), counts / len(new))
    return bool(log_chance < np.log(level))
