"""Finding the columns that keep a g-prior from a model, because other columns determine them."""

import numpy as np
import scipy

# The share of a column's variance below which the solvers call it collinear.
COLLINEAR = 1e-10
# A column takes part in a dependence if it has more than rounding error's weight in it.
_INVOLVED = 1e-6


def aliased(
    x: np.ndarray, owners: np.ndarray, needs: np.ndarray, forced: np.ndarray, together: np.ndarray
) -> np.ndarray:
    """Mark the standardised columns to leave out; as in R, the later ones go.

    A term loses the columns that its own others and the terms that it `needs` determine, as for an
    empty cell. It also loses those that it shares with earlier terms that can be in a model
    `together` with it, unless one of the two could stand in for the other.
    """
    dropped = np.zeros(len(owners), dtype=bool)
    widths = np.bincount(owners, minlength=len(needs))
    terms = [t for t in dict.fromkeys(owners.tolist()) if widths[t] > 1 or needs[t].any()]
    if not terms:
        return dropped
    n, p = x.shape
    gram = x.T @ x / n
    for term in terms:
        own = np.flatnonzero(owners == term)
        parents = np.flatnonzero(needs[term][owners] & ~dropped)
        if len(parents) + len(own) < n:  # otherwise the rows are too few to tell
            dropped[own] = _determined(gram, parents, own)
    if p >= n:
        return dropped
    involved = _involved(gram, ~dropped)
    for term in (t for t in terms if widths[t] > 1 and involved[owners == t].any()):
        own = np.flatnonzero((owners == term) & ~dropped)
        lineage = np.flatnonzero((needs[term][owners] | (owners == term)) & ~dropped)
        earlier = involved & ~dropped & together[term][owners] & (np.arange(p) < own[0])
        for other in np.unique(owners[earlier]):
            theirs = np.flatnonzero((owners == other) & ~dropped)
            replaceable = (np.diag(_residual(gram, lineage, theirs)) < COLLINEAR).all()
            if replaceable and not (needs[term, other] or forced[other]):
                earlier[theirs] = False
        shared = _determined(gram, np.flatnonzero(earlier), own)
        dropped[own] = shared & ~shared.all()
    return dropped


def _involved(gram: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Mark the kept columns that are part of any linear dependence among them."""
    values, vectors = np.linalg.eigh(gram[np.ix_(kept, kept)])
    found = np.zeros(len(kept), dtype=bool)
    found[kept] = (np.abs(vectors[:, values < COLLINEAR]) > _INVOLVED).any(axis=1)
    return found


def _residual(gram: np.ndarray, base: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Return the covariance of what the `base` columns leave unexplained of the `own` ones."""
    cross = gram[np.ix_(base, own)]
    inverse = scipy.linalg.pinvh(gram[np.ix_(base, base)], atol=COLLINEAR)
    return gram[np.ix_(own, own)] - cross.T @ inverse @ cross


def _determined(gram: np.ndarray, base: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Mark each of the `own` columns that the `base` and the own ones before it determine."""
    left = _residual(gram, base, own)
    found = np.zeros(len(own), dtype=bool)
    for j in range(len(own)):
        found[j] = left[j, j] < COLLINEAR
        if not found[j]:
            left[j + 1 :, j + 1 :] -= np.outer(left[j + 1 :, j], left[j, j + 1 :] / left[j, j])
    return found
