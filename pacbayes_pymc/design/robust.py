"""Picking the rows that bring the fit nearest to the pool's best one, when the classes are wrong.

The fit is taken as linear in some coefficients, and as unaware of the departure. A measured row
then moves it as a Kalman filter with the wrong gain would, and the error's covariance follows.
"""

import numpy as np

from pacbayes_pymc.design import departure

# The draws' predictions are kept in so many directions at most, each with this share of the first's
# variance at least.
_DIRECTIONS = 100
_LEAST_VARIANCE = 1e-6
# More rows would tell the departure's size no better than is needed.
_TELLING_ROWS = 400
# All picks of a batch together judge about so many rows, and each at least the second number.
_JUDGED = 300_000
_FEWEST_JUDGED = 300


class _Error:
    """The fit's coefficients less the best ones, with rows in units of their noise.

    `belief` is the covariance that the fit takes the error to have, and `truth` the one that it
    has. `bias` is its covariance with the waves' coefficients.
    """

    def __init__(self, x: np.ndarray, waves: np.ndarray, white: float, cost: np.ndarray) -> None:
        self._white = white
        self._cost = cost
        seen = x.T @ x
        values, vectors = np.linalg.eigh(seen)
        prior = (vectors * np.maximum(1 - values, 0)) @ vectors.T  # the posterior's variance is 1
        self.belief = np.linalg.inv(prior + seen)
        self.bias = self.belief @ x.T @ waves
        self.truth = self.belief @ (prior + white * seen) @ self.belief + self.bias @ self.bias.T

    def _step(self, x: np.ndarray, waves: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return by row the gain, and the residual's covariance with the error and its variance."""
        gains = x @ self.belief
        gains /= 1 + _dots(gains, x)[:, None]
        along = waves @ self.bias.T
        crossed = along - x @ self.truth
        return gains, crossed, self._white + _dots(waves, waves) - _dots(x, along + crossed)

    def changes(self, x: np.ndarray, waves: np.ndarray) -> np.ndarray:
        """Return what each row would add to the pool's mean squared error."""
        gains, crossed, variances = self._step(x, waves)
        return _dots(gains @ self._cost, 2 * crossed + gains * variances[:, None])

    def measure(self, x: np.ndarray, waves: np.ndarray) -> None:
        """Take in one row."""
        (gain,), (crossed,), (variance,) = self._step(x[None], waves[None])
        self.truth += np.outer(gain, crossed + variance * gain) + np.outer(crossed, gain)
        self.bias += np.outer(gain, waves - x @ self.bias)
        self.belief -= np.outer(gain, x @ self.belief)


def _dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", first, second)


def pick(
    factors: np.ndarray,
    noise: np.ndarray,
    points: np.ndarray,
    trend: np.ndarray,
    residuals: np.ndarray,
    counts: tuple[int, int, int, int],
    size: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return positions among the rows on offer.

    The rows come in four runs of these `counts`: measured, promised, on offer, and typical of the
    whole pool. The products of their `factors` are the fit's covariances. `noise` is each row's
    standard deviation, `trend` its prediction, and `residuals` are those of the measured rows.
    """
    ends = np.cumsum([0, *counts]).tolist()
    measured, promised, offered, typical = map(slice, ends, ends[1:])
    # Rows × draws become rows × a few directions, with nearly the same products.
    values, vectors = np.linalg.eigh(factors[typical].T @ factors[typical])
    basis = factors @ vectors[:, values >= _LEAST_VARIANCE * values[-1]][:, -_DIRECTIONS:]
    x = basis / noise[:, None]
    waves = departure.waves(points, trend, typical, x, rng)
    some = rng.permutation(len(residuals))[:_TELLING_ROWS]
    left = np.square(noise[typical]).mean()
    unexplained = left / (left + trend[typical].var())
    share = departure.share_of_departure(
        (residuals / noise[measured])[some], x[measured][some], waves[measured][some], unexplained
    )
    waves *= np.sqrt(share)
    cost = basis[typical].T @ basis[typical]
    error = _Error(x[measured], waves[measured], 1 - share, cost)
    rows = np.arange(len(x))
    for row in rows[promised]:
        error.measure(x[row], waves[row])
    free = rows[offered]
    picked = []
    for _ in range(size):
        judged = rng.choice(free, min(len(free), max(_JUDGED // size, _FEWEST_JUDGED)), False)
        row = judged[np.nan_to_num(error.changes(x[judged], waves[judged]), nan=np.inf).argmin()]
        error.measure(x[row], waves[row])
        picked.append(row)
        free = free[free != row]
    return np.array(picked, dtype=int) - offered.start
