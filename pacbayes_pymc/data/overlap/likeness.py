"""Recognising in a table the rows that a model holds, and how their values differ."""

from collections.abc import Iterator, Sequence

import numpy as np

from pacbayes_pymc.data.overlap.fingerprint import in_single_precision, lone_matches
from pacbayes_pymc.data.overlap.lookalikes import are_linear_in

# Fewer rows could match by chance.
FEWEST_TO_COMPARE = 10
# So many rows and columns are searched for values by which to pair the rows.
_KEY_ROWS = 10_000
_KEY_COLUMNS = 12
# Values are equal if they differ by this share of their spread, as after rounding.
_ROUNDING = 1e-3
# A grid, a dilution series or a factorial design has fewer different steps from row to row, and
# fewer different lengths of its runs of one value.
_FEWEST_STEPS = 8
_FEWEST_RUNS = 4


def columns_of(array: np.ndarray) -> np.ndarray:
    """Return an array as columns × rows."""
    return array.reshape(len(array), -1).T


def pairings(
    held: Sequence[np.ndarray], given: Sequence[np.ndarray]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield places of rows that may be the same: by position, and by the values of a column."""
    first = np.arange(min(len(held[0]), len(given[0])))
    if len(first) >= FEWEST_TO_COMPARE:
        yield first, first
        keys = (
            lone_matches(in_single_precision(x[:_KEY_ROWS]), in_single_precision(y[:_KEY_ROWS]))
            for x, y in zip(held[:_KEY_COLUMNS], given, strict=False)
        )
        ours, theirs = max(keys, key=lambda places: len(places[0]))
        if len(ours) >= FEWEST_TO_COMPARE:
            yield np.sort(ours), theirs[np.argsort(ours)]


def column_order(held: np.ndarray, given: np.ndarray) -> np.ndarray | None:
    """Return where each column of one matrix is in another, if their values tell."""
    rows = min(len(held), len(given))
    if held.ndim != 2 or given.shape[1:] != held.shape[1:] or given.dtype.kind not in "biuf":
        return None
    views = [(held[:rows], given[:rows])] if rows >= min(len(held), FEWEST_TO_COMPARE) else []
    if len(held) == len(given):
        views.append((np.sort(held, axis=0), np.sort(given, axis=0)))
    for ours, theirs in views:
        places = {
            column.tobytes(): place for place, column in enumerate(in_single_precision(theirs.T))
        }
        order = [places.get(column.tobytes(), -1) for column in in_single_precision(ours.T)]
        if sorted(order) == list(range(len(order))):
            return np.array(order)
    return None


def are_equal(held: np.ndarray, given: np.ndarray) -> bool:
    """Whether two columns have the same values."""
    finite = held[np.isfinite(held)].astype(float)
    slack = _ROUNDING * finite.std() if len(finite) else 0
    return held.shape == given.shape and np.allclose(held, given, 1e-6, slack, equal_nan=True)


def is_sorted(column: np.ndarray) -> bool:
    """Whether a column never falls, or never rises."""
    return bool((column[1:] >= column[:-1]).all() or (column[1:] <= column[:-1]).all())


def is_irregular(column: np.ndarray) -> bool:
    """Whether a column has values that no other table would have by design."""
    runs = np.diff(np.flatnonzero(column[1:] != column[:-1]))
    if len(np.unique(runs)) >= _FEWEST_RUNS:
        return True
    with np.errstate(all="ignore"):
        forms = [column, np.log(column)] if column.min() > 0 else [column]
        steps = (np.round(np.diff(own) / np.ptp(own), 5) for own in forms)
        return all(len(np.unique(own)) >= _FEWEST_STEPS for own in steps)


def is_transform(held: np.ndarray, given: np.ndarray) -> bool:
    """Whether a column is linear in another, or in one of the usual functions of it."""
    forms = (np.positive, np.log, np.log1p, np.sqrt, np.square, np.reciprocal)
    with np.errstate(all="ignore"):
        columns = np.array([form(given.astype(float)) for form in forms])
        return bool(are_linear_in(columns, held).any())


def is_function(held: np.ndarray, given: np.ndarray) -> bool:
    """Whether a column rises or falls with another, or has a value for each of its few levels."""
    _, first, codes = np.unique(given, return_index=True, return_inverse=True)
    by_level = held[first]
    is_plain = is_sorted(by_level) or 2 * len(first) <= len(given)
    return is_plain and (held != held[0]).any() and are_equal(by_level[codes], held)
