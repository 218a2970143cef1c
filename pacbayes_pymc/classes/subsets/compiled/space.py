"""The subsets that may be visited, and the steps between them."""

from typing import NamedTuple

import numpy as np

from pacbayes_pymc.core.compiling import inner, lean


class Space(NamedTuple):
    """Free term j owns the columns from ``starts[j]`` to ``starts[j + 1]``; forced ones come first.

    A subset's log prior is its terms' `log_odds` plus `log_size` of their number. Term j needs
    each term i with ``needs[j, i]``, and is `related` if it needs or is needed. If there are rows
    in `listed`, those are the only subsets, with the log priors `log_listed`.
    """

    starts: np.ndarray
    log_odds: np.ndarray
    log_size: np.ndarray
    needs: np.ndarray
    related: np.ndarray
    most_columns: int
    listed: np.ndarray
    log_listed: np.ndarray
    pairs: np.ndarray

    def count_columns(self, subsets: np.ndarray) -> np.ndarray:
        """Return each subset's number of columns, with the forced ones."""
        return self.starts[0] + subsets @ np.diff(self.starts)

    def by_column(self, subsets: np.ndarray) -> np.ndarray:
        """Return subsets × columns of whether each is in."""
        forced = np.ones((len(subsets), 1), dtype=bool)
        return np.repeat(np.hstack([forced, subsets]), np.diff(self.starts, prepend=0), axis=1)

    def log_priors(self, subsets: np.ndarray) -> np.ndarray:
        """Return each subset's log prior, not normalised; −∞ for one that may not be visited."""
        if len(self.listed):
            known = dict(zip(map(np.ndarray.tobytes, self.listed), self.log_listed, strict=True))
            return np.array([known.get(subset.tobytes(), -np.inf) for subset in subsets])
        found = subsets @ self.log_odds + self.log_size[subsets.sum(axis=1)]
        children = np.flatnonzero(self.needs.any(axis=1))
        orphans = subsets[:, children] & (1.0 * ~subsets @ self.needs[children].T > 0)
        too_wide = self.count_columns(subsets) > self.most_columns
        return np.where(orphans.any(axis=1) | too_wide, -np.inf, found)

    def with_intercept(self) -> "Space":
        """Return the same subsets, with one more forced column in front."""
        return self._replace(starts=self.starts + 1, most_columns=self.most_columns + 1)


@inner
def columns_of(space: Space, subset: np.ndarray) -> np.ndarray:
    """Return the columns of a subset, in order."""
    starts = space.starts
    columns = np.empty(starts[-1], np.int64)
    k = 0
    for j in range(len(starts)):
        if j == 0 or subset[j - 1]:
            for column in range(starts[j - 1] if j else 0, starts[j]):
                columns[k] = column
                k += 1
    return columns[:k]


@lean
def respects_heredity(space: Space, subset: np.ndarray, j: int) -> bool:
    """Whether term j, if in, has its parents, and if out, leaves no child behind."""
    if space.related[j]:
        for i in range(len(subset)):
            if subset[j] and space.needs[j, i] and not subset[i]:
                return False
            if not subset[j] and space.needs[i, j] and subset[i]:
                return False
    return True


@lean
def prior_change(
    space: Space, subset: np.ndarray, terms: int, columns: int, first: int, second: int
) -> float:
    """Return the change in log prior if one term flips, and a `second` one unless that is −1."""
    change = 0.0
    new_terms = terms
    for j in (first, second):
        if j >= 0:
            sign = -1 if subset[j] else 1
            change += sign * space.log_odds[j]
            new_terms += sign
            columns += sign * (space.starts[j + 1] - space.starts[j])
    allowed = columns <= space.most_columns
    if allowed and (space.related[first] or (second >= 0 and space.related[second])):
        flip(subset, first, second)
        allowed = respects_heredity(space, subset, first)
        allowed = allowed and (second < 0 or respects_heredity(space, subset, second))
        flip(subset, first, second)
    return change + space.log_size[new_terms] - space.log_size[terms] if allowed else -np.inf


@lean
def flip(subset: np.ndarray, first: int, second: int) -> None:
    """Flip one term, and a `second` one unless that is −1."""
    subset[first] = not subset[first]
    if second >= 0:
        subset[second] = not subset[second]


@lean
def step_terms(space: Space, subset: np.ndarray, step: int) -> tuple[int, int]:
    """Return the terms that a sweep's step flips, the leaving one first, or −1 for none.

    A sweep flips each term, and then swaps each pair of which exactly one is in.
    """
    if step < len(subset):
        return step, -1
    first = space.pairs[step - len(subset), 0]
    second = space.pairs[step - len(subset), 1]
    if subset[first] == subset[second]:
        return -1, -1
    return (first, second) if subset[first] else (second, first)


@lean
def queue_term(space: Space, j: int, entering: bool, queue: np.ndarray, count: int) -> int:
    """Append a term's columns to a queue of (column, entering), and return its new length.

    Columns leave in the reverse of the order in which they enter, so each move has a mirror image.
    """
    start = space.starts[j]
    stop = space.starts[j + 1]
    for offset in range(stop - start):
        queue[count + offset, 0] = start + offset if entering else stop - 1 - offset
        queue[count + offset, 1] = entering
    return count + stop - start
