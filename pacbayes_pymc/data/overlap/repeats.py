"""Telling copies of a record from rows that are equal by chance.

One test serves every path. Rows that recur are copies if their columns are too many or too fine for
that to happen by chance (`resolution`), or if their counts or their order are not those of
independent draws (`patterns`).
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
import pandas as pd
import scipy

from pacbayes_pymc.data.overlap import patterns
from pacbayes_pymc.data.overlap.fingerprint import Fingerprint, is_distinct, lone_matches, overlap
from pacbayes_pymc.data.overlap.resolution import singleton_chance
from pacbayes_pymc.data.rows import Rows

# How often honest rows may be taken for copies.
FALSE_ALARMS = 1e-3
# Evidence that does not rest on the columns' resolution must be this much stronger.
_INDIRECT = 1e-3
# Estimated chances are multiplied by this. Real columns heap on round numbers and list prices, and
# depend on each other in ways that the distinct rows do not show.
_ALLOWANCE = 10.0
# The test is run on the rows whose chance of recurring is below each of these, so that common
# rows, which recur anyway, cannot hide the copies of rare ones.
_RARITIES = (1e-4, 1e-2, 0.1, 0.5)
# Standard errors that are added to a chance which is judged from hashes alone.
_MARGIN = 3.0
# An identifier is told by this many rows, of which this share differ. Hashed names may collide.
_SAMPLE = 5000
_DISTINCT = 0.98
# Equal predictors may be those of a group. Equal responses must then be less likely than this.
_SAME_RESPONSES = 0.05
# Among equal predictors, the response varies less than this share of what it does at large if most
# are copies, and less than the second if nearly all are.
_MOSTLY_COPIES = 0.5
_ONLY_COPIES = 0.1
# Copies may differ in this many columns, such as a batch's name and a time stamp.
_MOST_FRESH = 2
# A column is fresh if it differs this often, beside the one that differs most. The first share
# passes over rows that are alike by chance. The second allows for the indicators of 50 batches.
_FRESH_SHARES = (0.5, 0.02)
# Two runs of a smaller design may well rank their rows alike, if the noise is low.
_FEWEST_ROWS = 20
# Labels have at least this many rows each, on average. Rarer values could be mapped onto anything.
_ROWS_PER_LABEL = 4


def find_records(rows: Fingerprint, level: float = FALSE_ALARMS) -> np.ndarray | None:
    """Number each row's record from 0; return None if chance explains all equal rows."""
    if _plainly_distinct(rows):
        return None
    views = [rows]
    columns = dict(rows.predictors())
    others = [name for name, column in columns.items() if not _numbers_rows(column)]
    if 0 < len(others) < len(columns):
        views.append(rows.of_columns(others))
    found = [_records_by_label(rows, level)]
    for view in views:
        found += [_records_by_value(view, level), _records_by_order(view, level * _INDIRECT)]
    for names in dict.fromkeys(_lasting_columns(views[-1])):
        found.append(_records_by_part(rows.of_columns(names), level * _INDIRECT))
    return min((records for records in found if records is not None), key=np.max, default=None)


def _plainly_distinct(rows: Fingerprint) -> bool:
    """Whether no two rows share the response, or too many columns tell all of them apart."""
    if is_distinct(rows.rows.y):
        return True
    telling = (x for _, x in rows.predictors() if is_distinct(x) and not _numbers_rows(x))
    return len(list(islice(telling, _MOST_FRESH + 1))) > _MOST_FRESH


def _numbers_rows(column: np.ndarray) -> bool:
    """Whether a column is an identifier, which a copy may have been given afresh."""
    head = column[:_SAMPLE]
    return bool((head == np.round(head)).all() and len(pd.unique(head)) >= _DISTINCT * len(head))


def _lasting_columns(rows: Fingerprint) -> Iterator[tuple[str, ...]]:
    """Yield guesses at the columns that copies have in common, if they differ in a few others."""
    columns = dict(rows.predictors())
    names = np.array(list(columns))
    # There is one band more than there are fresh columns, so that one band has none.
    for band in np.array_split(names, _MOST_FRESH + 1)[: len(names)]:
        firsts = patterns.first_of_group(rows.of_columns(band.tolist()).keyed)
        later = np.flatnonzero(rows.keyed != rows.keyed[firsts])[:_SAMPLE]
        if not len(later):
            continue
        differs = np.array([column[later] != column[firsts[later]] for column in columns.values()])
        differences = differs[:, differs.sum(axis=0) <= _MOST_FRESH].sum(axis=1)
        for share in _FRESH_SHARES:
            lasting = differences < share * differences.max()
            if lasting.any():
                yield tuple(names[lasting])


def _records_by_label(rows: Fingerprint, level: float) -> np.ndarray | None:
    """Stacking or resampling a table repeats its index labels, which tells even in coarse data."""
    if rows.rows.index.is_unique or patterns.variation_within(rows.labels, rows.keyed) > 0:
        return None
    if patterns.log_chance_of_agreeing(rows.labels, rows.keyed) >= np.log(level):
        return None
    return pd.factorize(rows.labels)[0]


def _records_by_order(rows: Fingerprint, level: float) -> np.ndarray | None:
    """A block of rows that was appended again keeps its order."""
    records, distinct = pd.factorize(patterns.block_origins(rows.keyed, rows.rows.y, level))
    return records if len(distinct) < len(rows) else None


def _records_by_part(part: Fingerprint, level: float) -> np.ndarray | None:
    """Judge rows by some of their columns. If these describe a group, its responses vary."""
    if patterns.variation_within(part.keyed_predictors, part.rows.y) >= _ONLY_COPIES:
        return None
    if patterns.log_chance_of_agreeing(part.keyed, part.rows.y) >= np.log(level):
        return None
    which, distinct = pd.factorize(part.keyed)
    if len(part.rows.inputs) > 1 or len(pd.unique(part.rows.y)) > len(distinct) / 2:
        return _records_by_value(part, level)
    # One column may simply fix a coarse response, as a price fixes its bracket.
    return _numbered(which, patterns.stacking_factor(np.bincount(which), level))


def _records_by_value(rows: Fingerprint, level: float) -> np.ndarray | None:
    which, distinct = pd.factorize(rows.keyed)
    if len(distinct) == len(rows):
        return None
    by_pattern = _entries_by_pattern(rows, np.bincount(which), level)
    return _numbered(which, np.maximum(_entries_by_chance(rows, which, level), by_pattern))


def _numbered(which: np.ndarray, entries: np.ndarray | int) -> np.ndarray | None:
    """Share out equal rows among records, given how often each record was entered."""
    if np.max(entries) == 1:
        return None
    records_of_each = np.maximum(np.bincount(which) // entries, 1)
    occurrence = pd.Series(which).groupby(which).cumcount().to_numpy()
    return pd.factorize(which * len(which) + occurrence % records_of_each[which])[0]


def _entries_by_chance(rows: Fingerprint, which: np.ndarray, level: float) -> np.ndarray:
    """Return how often each distinct row's records were entered, if too many rare rows recur."""
    counts = np.bincount(which)
    if patterns.log_chance_of_agreeing(which, rows.rows.y) >= np.log(_SAME_RESPONSES):
        return np.ones_like(counts)
    expected = np.zeros(len(counts))
    expected[which] = np.maximum(_ALLOWANCE * len(rows) * rows.chances, np.finfo(float).tiny)
    # A Poisson count's chance of being at least 2, given that it is at least 1.
    of_recurring = np.maximum(1 - expected * np.exp(-expected) / -np.expm1(-expected), 0.0)
    if not _beyond_chance(counts > 1, of_recurring, level):
        return np.ones_like(counts)
    # Common rows are partly new records. They were entered as often as the rare ones.
    rare = of_recurring <= _RARITIES[-1]
    return np.where(rare, counts, int(counts[rare].mean()))


def _entries_by_pattern(rows: Fingerprint, counts: np.ndarray, level: float) -> int:
    """Return how often records were entered, if the counts of the distinct rows give that away."""
    factor = patterns.stacking_factor(counts, level)
    if factor > 1:
        return factor
    # Groups of one size favour a count too, but their responses vary.
    if patterns.variation_within(rows.keyed_predictors, rows.rows.y) >= _MOSTLY_COPIES:
        return 1
    return patterns.favoured_count(counts, level)


def count_split_copies(first: Rows, second: Rows) -> int:
    """Count the second's rows whose record is in the first too, if one table was copied and cut.

    Copies that were made on one side only, as by oversampling the training rows, do not count.
    """
    records = find_records(Fingerprint.of(Rows.joined([first, second])))
    if records is None:
        return 0
    entries = np.bincount(records)
    in_second = np.bincount(records[len(first) :], minlength=len(entries))
    cut = (in_second > 0) & (in_second < entries)
    share = len(second) / len(records)
    if_cut_at_random = np.sum(1 - share**entries - (1 - share) ** entries)
    return int(in_second[cut].sum()) if cut.sum() >= if_cut_at_random / 2 else 0


def count_shared(
    new: Fingerprint, earlier: Iterable[Fingerprint], level: float = FALSE_ALARMS
) -> int:
    """Count the new rows that are among earlier ones, or 0 if chance explains the matches."""
    # Classes that read the same columns bring the same set.
    by_content = {
        b"".join(np.sort(x).tobytes() for x in (old.keyed, old.values, old.responses)): old
        for old in earlier
    }
    sets = list(by_content.values())
    if not sets:
        return 0
    shared = copies_among(new, sets, level) | with_recoded_response(new, sets, level * _INDIRECT)
    recoded = [old for old in sets if not _same_columns(new, old)]
    shared |= _shared_by_hash(new.values, [old.values for old in recoded], level * _INDIRECT)
    shared |= _shared_by_hash(new.responses, [old.responses for old in sets], level * _INDIRECT)
    # Small tasks may each prove nothing, and yet together be this very table.
    whole = [old for old in sets if len(old.keyed)]
    sets = [*sets, Fingerprint.joined(whole)] if len(whole) > 1 else sets
    doubt = level * _INDIRECT / len(sets)
    for old in sets:
        shared |= _same_places(new, old, level / len(sets))
        shared |= _same_sequence(new, old, doubt) or _same_tally(new, old, level / len(sets))
        shared |= _all_known(new, old, doubt)
    return int(shared.sum())


def is_same_table(new: Fingerprint, old: Fingerprint) -> bool:
    """Whether the rows are old ones by their index labels, their order or their tally."""
    doubt = FALSE_ALARMS * _INDIRECT
    same_places = bool(_same_places(new, old, doubt).any())
    return same_places or _same_sequence(new, old, doubt) or _same_tally(new, old, doubt)


def copies_among(new: Fingerprint, sets: Sequence[Fingerprint], level: float) -> np.ndarray:
    """Mark the new rows that equal an earlier one in every column, beyond chance."""
    shared = np.zeros(len(new), dtype=bool)
    sets = [old for old in sets if len(old.keyed)]
    if not sets or not overlap(new.keyed, np.concatenate([old.keyed for old in sets])):
        return shared
    # A row that several of the sets hold is common, whatever each set makes of it.
    pooled, holders = np.unique(
        np.concatenate([np.unique(old.keyed) for old in sets]), return_counts=True
    )
    frequencies = np.maximum((holders - 1) / holders.sum(), singleton_chance(holders))
    groups = [[old] for old in sets]
    if len(sets) > 1:
        groups.append(sets)
    for group in groups:
        keyed = np.concatenate([old.keyed for old in group])
        if not np.isin(new.keyed, keyed).any():
            continue
        if len(new) > max(map(len, group)):  # the larger set shows the resolution better
            hashes, chances, other = new.keyed, new.chances, keyed
        else:
            hashes, chances, other = keyed, np.concatenate([x.chances for x in group]), new.keyed
        distinct, first = np.unique(hashes, return_index=True)
        places = np.minimum(np.searchsorted(pooled, distinct), len(pooled) - 1)
        common = np.where(pooled[places] == distinct, frequencies[places], frequencies.min())
        chances = _ALLOWANCE * np.maximum(chances[first], common)
        shared |= np.isin(new.keyed, _unexplained(distinct, chances, other, level / len(groups)))
    return shared


def _beyond_chance(recurs: np.ndarray, chances: np.ndarray, level: float) -> bool:
    """Whether too many distinct rows recur, given each one's chance of doing so."""
    for rarity in _RARITIES:
        rare = chances <= rarity
        found = np.count_nonzero(recurs[rare])
        if found:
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


def _same_columns(new: Fingerprint, old: Fingerprint) -> bool:
    """Whether the rows that match in their values also match name by name."""
    return bool((np.isin(new.keyed, old.keyed) >= np.isin(new.values, old.values)).all())


def _shared_by_hash(own: np.ndarray, sets: Sequence[np.ndarray], level: float) -> np.ndarray:
    """Mark rows that recur under other columns. Only equal rows show the resolution then."""
    shared = np.zeros(len(own), dtype=bool)
    # Classes that read other columns still hold the same responses.
    parts = list({np.sort(theirs).tobytes(): theirs for theirs in sets}.values())
    if len(parts) > 1:
        parts.append(np.concatenate(parts))
    for theirs in parts:
        if not np.isin(own, theirs).any():
            continue
        counts = np.unique(max(theirs, own, key=len), return_counts=True)[1]
        if np.count_nonzero(counts == 1) >= counts.sum() / 2:  # else a match says too little
            shared |= _more_than_within(own, theirs, level / len(parts))
    return shared


def _more_than_within(own: np.ndarray, theirs: np.ndarray, level: float) -> np.ndarray:
    """Mark the hashes that another set has too, if the sets share more than one does in itself."""
    few, many = sorted((own, theirs), key=len)
    distinct, counts = np.unique(many, return_counts=True)
    chances = np.where(counts == 1, singleton_chance(counts, _MARGIN), 1.0)
    return np.isin(own, _unexplained(distinct, chances, few, level))


def _all_known(new: Fingerprint, old: Fingerprint, level: float) -> bool:
    """Whether every new row is an old one, though the old rows seldom equal each other."""
    if not np.isin(new.keyed, old.keyed).all():
        return False
    # Two runs of one design share their predictors, so the responses must tell.
    if patterns.log_chance_of_sequence(new.responses) >= np.log(level):
        return False
    return bool(_more_than_within(new.keyed, old.keyed, level).any())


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
    responses = new.responses
    log_chance = patterns.log_chance_of_sequence(responses)
    if len(pd.unique(responses)) ** 2 < len(new):  # labels may be sorted, or take turns, by design
        log_chance = patterns.log_step_chances(responses).sum() + np.log(len(new))
    return bool(log_chance < np.log(level))


def _same_tally(new: Fingerprint, old: Fingerprint, level: float) -> bool:
    """Whether each distinct row occurs equally often in both, beyond chance."""
    if not np.array_equal(np.sort(new.values), np.sort(old.values)):
        return False
    counts = np.unique(new.values, return_counts=True)[1]
    log_chance = scipy.stats.multinomial.logpmf(counts, len(new), counts / len(new))
    return bool(log_chance < np.log(level))


def with_recoded_response(
    new: Fingerprint, sets: Sequence[Fingerprint], level: float
) -> np.ndarray:
    """Mark rows that have an earlier row's predictors, if their responses follow the earlier ones.

    These may have been transformed, cut into classes or relabelled. Equal predictors alone prove
    nothing, since an experiment may be run again.
    """
    shared = np.zeros(len(new), dtype=bool)
    for old in (own for own in sets if len(own.inputs) and overlap(new.inputs, own.inputs)):
        ours, theirs = lone_matches(new.inputs, old.inputs)
        if len(ours) < _FEWEST_ROWS or (new.values[ours] == old.values[theirs]).all():
            continue  # rows that are simply equal have tests of their own
        response = new.rows.y[ours]
        ranks = old.ranks[theirs].astype(float)
        log_chance = max(map(patterns.log_chance_of_sequence, (response, ranks)))
        # Growth curves, say, all rise with the time.
        is_forced = any(_never_cross(column[ours], response) for _, column in new.predictors())
        follows = _never_cross(ranks, response) or _is_relabelling(ranks, response)
        shared[ours] |= follows and not is_forced and log_chance < np.log(level / len(sets))
    return shared


def _never_cross(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether no two rows are ordered one way by the first and the other way by the second.

    The same holds if that is so for the second's negative. A constant first says nothing.
    """
    directed = (second, -second.astype(float))
    rising = (np.diff(own[np.lexsort((own, first))]) >= 0 for own in directed)
    return bool((first != first[0]).any()) and any(steps.all() for steps in rising)


def _is_relabelling(old: np.ndarray, new: np.ndarray) -> bool:
    labels = len(np.unique(old))
    pairs = np.unique([old, new], axis=1).shape[1]
    return pairs == labels and _ROWS_PER_LABEL * labels <= len(old)
