"""Recognising earlier rows whose response was transformed, cut into classes or relabelled."""

from collections.abc import Sequence

import numpy as np

from pacbayes_pymc.data.overlap.fingerprint import Fingerprint, overlap

# Two runs of a smaller design may well rank their rows alike, if the noise is low.
_FEWEST_ROWS = 20
# Labels have at least this many rows each, on average. Rarer values could be mapped onto anything.
_ROWS_PER_LABEL = 4


def with_recoded_response(
    new: Fingerprint, sets: Sequence[Fingerprint], level: float
) -> np.ndarray:
    """Mark rows that have an earlier row's predictors, if their responses follow the earlier ones.

    Equal predictors alone prove nothing, since an experiment may be run again.
    """
    shared = np.zeros(len(new), dtype=bool)
    for old in (own for own in sets if len(own.inputs) and overlap(new.inputs, own.inputs)):
        ours, theirs = _matches(new.inputs, old.inputs)
        if len(ours) < _FEWEST_ROWS or (new.values[ours] == old.values[theirs]).all():
            continue  # rows that are simply equal have tests of their own
        response = new.rows.y[ours]
        ranks = old.ranks[theirs].astype(float)
        log_chance = max(_log_chance(response), _log_chance(ranks))
        # Growth curves, say, all rise with the time.
        is_forced = any(_never_cross(column[ours], response) for _, column in new.predictors())
        follows = _never_cross(ranks, response) or _is_relabelling(ranks, response)
        shared[ours] |= follows and not is_forced and log_chance < np.log(level / len(sets))
    return shared


def _matches(new: np.ndarray, old: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the places, in each set, of the hashes that occur once in both."""
    lone = []
    for hashes in (new, old):
        _, first, counts = np.unique(hashes, return_index=True, return_counts=True)
        lone.append(first[counts == 1])
    _, ours, theirs = np.intersect1d(new[lone[0]], old[lone[1]], return_indices=True)
    return lone[0][ours], lone[1][theirs]


def _log_chance(values: np.ndarray) -> float:
    """Return the log chance of drawing this very sequence from its own frequencies."""
    counts = np.unique(values, return_counts=True)[1]
    return float(counts @ np.log(counts / len(values)))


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
