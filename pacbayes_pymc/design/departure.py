"""What the truth may do beyond the classes: a Gaussian process on the standardised predictors."""

import numpy as np
import scipy

from pacbayes_pymc.core.weights import normalise

# So many random waves stand for the process, to within about 7%.
_WAVES = 300
# A third of them run along the fit's own prediction, and a third along single predictors, with this
# length in standard deviations. The others run across all predictors, with this share of the
# length at which typical rows have a correlation of 1/e.
_OWN_LENGTH = 1.0
_JOINT_LENGTH = 0.7
# A flexible class may fit nearly all of it. What is left then stays small.
_LEAST_LEFT = 0.05
# The shares of the residual variance that it may have. Beforehand it is absent with these odds, and
# otherwise may take any share of the response's variance. So small residuals speak against it.
_SHARES = np.array([0.0, 0.35, 0.55, 0.75, 0.9])
_ODDS_OF_NONE = 0.08
# The rows' evidence is taken net of any change of the fit, up to so many of its variances.
_FREEDOM = 100.0


def _standardised(columns: np.ndarray, typical: slice) -> np.ndarray:
    sample = columns[typical]
    varies = np.ptp(sample, axis=0) > 0
    return (columns - sample.mean(axis=0))[:, varies] / sample.std(axis=0)[varies]


def waves(
    points: np.ndarray,
    trend: np.ndarray,
    typical: slice,
    basis: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return rows × waves, whose products are the covariances of a departure of variance 1.

    `trend` is the fit's prediction, which a wrong link bends. What the columns of `basis` can fit
    over the `typical` rows is no departure, and is taken out.
    """
    standard = _standardised(points, typical)
    d = standard.shape[1]
    if not d:
        return np.zeros((len(points), 1))
    along = _standardised(trend[:, None], typical)
    count = _WAVES // 3
    lines = np.hstack(
        [np.repeat(along, count, axis=1), standard[:, np.resize(rng.permutation(d), count)]]
    )
    angles = [
        lines * rng.standard_normal(lines.shape[1]) / _OWN_LENGTH,
        standard @ rng.standard_normal((d, count)) / (_JOINT_LENGTH * np.sqrt(d)),
    ]
    found = np.cos(np.hstack(angles) + rng.uniform(0, 2 * np.pi, lines.shape[1] + count))
    whole = np.square(found[typical]).sum()
    found -= basis @ np.linalg.lstsq(basis[typical], found[typical])[0]
    left = max(np.square(found[typical]).sum(), _LEAST_LEFT * whole)
    return found * np.sqrt(len(found[typical]) / left)


def share_of_departure(
    residuals: np.ndarray, basis: np.ndarray, waves: np.ndarray, unexplained: float
) -> float:
    """Return the posterior mean of that share, given some measured rows in units of their noise.

    `unexplained` is the share of the response's variance that the fit leaves.
    """
    prior = np.where(_SHARES > 0, unexplained / (len(_SHARES) - 1), _ODDS_OF_NONE)
    if not residuals.any():
        return float(np.average(_SHARES, weights=prior))
    n = len(residuals)
    fixed = _FREEDOM * basis @ basis.T
    smooth = waves @ waves.T
    # The fit has used up some degrees of freedom, so the residuals have fewer.
    degrees = max(n - np.trace(np.linalg.solve(fixed + np.eye(n), fixed)), 1.0)
    scores = []
    for share in _SHARES:
        lower = np.linalg.cholesky(fixed + share * smooth + (1 - share) * np.eye(n))
        white = scipy.linalg.solve_triangular(lower, residuals, lower=True)
        scores.append(-np.log(np.diag(lower)).sum() - degrees * np.log(white @ white) / 2)
    return float(normalise(np.log(prior) + scores) @ _SHARES)
