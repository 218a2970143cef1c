"""Least squares on a changing set of columns.

A `Sweep` holds only the active rows of the swept matrix. So a column enters or leaves in
O(active × columns), and the effect of any single change can be read in O(1).
"""

from typing import NamedTuple

import numpy as np

from pacbayes_pymc.core.compiling import inner, lean

# Keeps a divisor off 0.
TINY = 1e-300
# A smaller share of a sum of squares is rounding error.
ROUNDING = 1e-15


class Sweep(NamedTuple):
    """`matrix` is [A | b], symmetric but for its last column.

    For an active s, ``rows[s]`` holds −A⁻¹ in the active columns, and elsewhere the regression of
    that column on the active ones. `spare[0]` and `spare[1]` hold the inactive columns' residual
    variance and their residual covariance with b. `explained[0]` is b'A⁻¹b.
    """

    matrix: np.ndarray
    rows: np.ndarray
    spare: np.ndarray
    active: np.ndarray
    size: np.ndarray
    explained: np.ndarray


@inner
def new_sweep(matrix: np.ndarray) -> Sweep:
    """Allocate a sweep; `restart` must follow."""
    p = len(matrix)
    return Sweep(
        matrix,
        np.empty((p, p + 1)),
        np.empty((2, p)),
        np.empty(p, np.int64),
        np.zeros(1, np.int64),
        np.zeros(1),
    )


@lean
def restart(sweep: Sweep, columns: np.ndarray) -> None:
    """Sweep these columns afresh, which also clears rounding errors."""
    p = len(sweep.matrix)
    for j in range(p):
        sweep.spare[0, j] = sweep.matrix[j, j]
        sweep.spare[1, j] = sweep.matrix[j, p]
    sweep.size[0] = 0
    sweep.explained[0] = 0.0
    for j in columns:
        add(sweep, j)


@lean
def _subtract(target: np.ndarray, factor: float, source: np.ndarray) -> None:
    for i in range(len(target)):
        target[i] -= factor * source[i]


@lean
def _eliminate(sweep: Sweep, j: int, pivot: float, sign: float) -> None:
    row = sweep.rows[j]
    p = len(sweep.matrix)
    for place in range(sweep.size[0]):
        other = sweep.rows[sweep.active[place]]
        factor = other[j] / pivot
        _subtract(other, factor, row)
        other[j] = sign * factor
    variances = sweep.spare[0]
    covariances = sweep.spare[1]
    last = row[p] / pivot
    for i in range(p):
        variances[i] -= row[i] * row[i] / pivot
        covariances[i] -= row[i] * last
    sweep.explained[0] += row[p] * last


@lean
def add(sweep: Sweep, j: int) -> None:
    """Make a column active."""
    row = sweep.rows[j]
    k = sweep.size[0]
    copy_into(row, sweep.matrix[j])
    for place in range(k):
        s = sweep.active[place]
        _subtract(row, sweep.matrix[j, s], sweep.rows[s])
    for place in range(k):
        s = sweep.active[place]
        row[s] = sweep.rows[s, j]
    pivot = max(row[j], ROUNDING * sweep.matrix[j, j], TINY)
    _eliminate(sweep, j, pivot, 1.0)
    for i in range(len(row)):
        row[i] /= pivot
    row[j] = -1 / pivot
    sweep.active[k] = j
    sweep.size[0] = k + 1


@lean
def drop(sweep: Sweep, j: int) -> None:
    """Make a column inactive."""
    k = sweep.size[0] - 1
    for place in range(k):
        if sweep.active[place] == j:
            sweep.active[place] = sweep.active[k]
    sweep.size[0] = k
    pivot = sweep.rows[j, j]
    _eliminate(sweep, j, pivot, -1.0)
    sweep.spare[0, j] = -1 / pivot
    sweep.spare[1, j] = -sweep.rows[j, -1] / pivot


@lean
def toggle(sweep: Sweep, j: int, entering: bool) -> None:
    """Add or drop a column."""
    if entering:
        add(sweep, j)
    else:
        drop(sweep, j)


@lean
def outlook(sweep: Sweep, j: int, entering: bool) -> tuple[float, float]:
    """Return column j's residual variance given the other active ones, and its coefficient."""
    if entering:
        return sweep.spare[0, j], sweep.spare[1, j] / sweep.spare[0, j]
    return -1 / sweep.rows[j, j], sweep.rows[j, -1]


@lean
def factorise(
    matrix: np.ndarray, columns: np.ndarray, ridge: np.ndarray, floor: float, lower: np.ndarray
) -> float:
    """Put the Cholesky factor of some columns of matrix + diag(ridge) into `lower`.

    Return the log determinant, or NaN if a pivot is not above `floor`.
    """
    log_determinant = 0.0
    for a in range(len(columns)):
        row = lower[a]
        source = matrix[columns[a]]
        for b in range(a + 1):
            other = lower[b]
            total = 0.0
            for i in range(b):
                total += row[i] * other[i]
            total = source[columns[b]] - total
            if b < a:
                row[b] = total / other[b]
            elif total + ridge[columns[a]] > floor:
                row[a] = np.sqrt(total + ridge[columns[a]])
                log_determinant += 2 * np.log(row[a])
            else:
                return np.nan
    return log_determinant


@lean
def solve_lower(lower: np.ndarray, vector: np.ndarray) -> None:
    """Overwrite v with L⁻¹v."""
    for a in range(len(vector)):
        row = lower[a]
        total = 0.0
        for i in range(a):
            total += row[i] * vector[i]
        vector[a] = (vector[a] - total) / row[a]


@lean
def solve_upper(lower: np.ndarray, vector: np.ndarray) -> None:
    """Overwrite v with L'⁻¹v."""
    for a in range(len(vector) - 1, -1, -1):
        vector[a] /= lower[a, a]
        _subtract(vector[:a], vector[a], lower[a])


@lean
def squared_norm(vector: np.ndarray) -> float:
    """Return v'v."""
    total = 0.0
    for value in vector:
        total += value * value
    return total


@lean
def copy_into(target: np.ndarray, source: np.ndarray) -> None:
    """Overwrite one vector with another."""
    for i in range(len(target)):
        target[i] = source[i]


@lean
def differ(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two vectors differ anywhere."""
    count = 0
    for i in range(len(first)):
        count += first[i] != second[i]
    return count > 0
