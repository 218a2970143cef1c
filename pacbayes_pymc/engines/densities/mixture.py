"""A normalised density that is fitted to draws: a mixture of multivariate Student-t."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from pacbayes_pymc.core.weights import choose, log_sum, normalise
from pacbayes_pymc.engines.densities.scales import TINY, matrix_power, robust_units, squared_lengths

# The tails that are tried, from very heavy to nearly normal.
_DEGREES = (2.0, 4.0, 8.0, 20.0, 100.0)
# A proposal's tails are at least this heavy. In many dimensions heavy tails waste most draws.
_HEAVY_DEGREES = 6.0
_HEAVY_DEGREES_PER_PARAMETER = 0.8
_MOST_COMPONENTS = 8  # each adds to the cost of every move
_LEAST_COUNT = 1e-9  # keeps an empty component's log weight finite
# The first fit cuts draws off at this many spreads, so that strays do not set its scale.
_FARTHEST = 5
# Rounds of EM. One component settles at once, but two must first share out the draws.
_FIRST_ROUNDS = 2
_SPLIT_ROUNDS = 8
# What a new component must gain in log-likelihood for each of its parameters. It is above AIC's
# 1, since particles are partly copies.
_PARAMETER_PRICE = 1.5
# A component needs this many draws for each parameter to have a full covariance matrix. Beyond
# one draw for each, it needs so many to be kept, and so many to be cut off.
_DRAWS_PER_PARAMETER = 3
_SPARE_TO_KEEP = 2
_SPARE_TO_CUT = 4
_PRINCIPAL_DIRECTIONS = 3  # separate modes stretch the cloud, so they show in the first few
# Halving a normal leaves 36% of its variance; only less than that is a sign of a gap. Without a
# gap the least gain still lets the largest component be tried.
_NORMAL_REMAINDER = 0.36
_LEAST_REMAINDER = 1e-12
_LEAST_GAIN = 0.02


@dataclass(frozen=True, eq=False)
class Mixture:
    """Component k is ``means[k] + factors[k] @ z``, with z a standard t of `degrees` freedom."""

    weights: np.ndarray
    means: np.ndarray
    factors: np.ndarray
    degrees: float

    @cached_property
    def _inverses(self) -> tuple[np.ndarray, np.ndarray]:
        # Taking the rows' scales out first keeps the inverse accurate in any units.
        scales = np.linalg.norm(self.factors, axis=2)
        unit = self.factors / scales[:, :, None]
        log_volumes = np.linalg.slogdet(unit)[1] + np.log(scales).sum(axis=1)
        return np.linalg.inv(unit) / scales[:, None, :], log_volumes

    def with_degrees(self, degrees: float) -> "Mixture":
        """Return the mixture with other tails, without inverting its factors again."""
        other = replace(self, degrees=degrees)
        vars(other)["_inverses"] = self._inverses
        return other

    def whiten(self, theta: np.ndarray) -> np.ndarray:
        """Return components × particles × parameters of standardised positions."""
        return (theta - self.means[:, None]) @ self._inverses[0].transpose(0, 2, 1)

    def colour(self, white: np.ndarray, components: np.ndarray) -> np.ndarray:
        """Undo `whiten`, each particle in its own component."""
        theta = np.empty_like(white)
        for k, (mean, factor) in enumerate(zip(self.means, self.factors, strict=True)):
            members = components == k if len(self.means) > 1 else slice(None)
            theta[members] = mean + white[members] @ factor.T
        return theta

    def log_joint(self, radii: np.ndarray) -> np.ndarray:
        """Return ln(weight · density) by component, from the squared whitened lengths."""
        df = self.degrees
        d = self.means.shape[1]
        offsets = np.log(self.weights) - self._inverses[1] + log_student_constant(df, d)
        return offsets[:, None] - (df + d) / 2 * np.log1p(radii / df)

    def log_density(self, theta: np.ndarray) -> np.ndarray:
        """Return the normalised log density."""
        return log_sum(self.log_joint(squared_lengths(self.whiten(theta))), axis=0)

    def gradient(self, theta: np.ndarray) -> np.ndarray:
        """Return the gradient of `log_density`."""
        white = self.whiten(theta)
        radii = squared_lengths(white)
        pull = normalise(self.log_joint(radii)) * self.precisions(radii)
        return -((white * pull[:, :, None]) @ self._inverses[0]).sum(axis=0)

    def precisions(self, radii: np.ndarray) -> np.ndarray:
        """Return the expected precision of a t's hidden normal, given its squared length."""
        return (self.degrees + self.means.shape[1]) / (self.degrees + radii)

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Return exact, independent draws."""
        components = choose(np.broadcast_to(self.weights, (size, len(self.weights))), rng)
        spread = np.sqrt(self.degrees / rng.chisquare(self.degrees, (size, 1)))
        return self.colour(spread * rng.standard_normal((size, self.means.shape[1])), components)


def log_student_constant(degrees: float, columns: int) -> float:
    """Return the log density of a standard t at its centre."""
    gammaln = scipy.special.gammaln
    log_ratio = gammaln((degrees + columns) / 2) - gammaln(degrees / 2)
    return log_ratio - columns / 2 * np.log(degrees * np.pi)


def fit_mixture(theta: np.ndarray, most: int = 1, degrees: float | None = None) -> Mixture:
    """Fit up to `most` components by splitting and EM. The fit follows any change of units."""
    centre, spread = robust_units(theta)
    unit = (theta - centre) / spread
    size, d = unit.shape
    tame = np.clip(unit, -_FARTHEST, _FARTHEST)
    start = _maximise(tame, np.ones((1, size)), np.ones((1, size)), degrees or _DEGREES[-1])
    best, score, shares = _refine(unit, start, _FIRST_ROUNDS, degrees)
    price = _PARAMETER_PRICE * (1 + d + d * (d + 1) / 2) + np.log(size)
    while len(best.weights) < most and (split := _split(unit, shares)) is not None:
        trial = _maximise(unit, split, np.ones_like(split), best.degrees)
        trial, trial_score, trial_shares = _refine(unit, trial, _SPLIT_ROUNDS, degrees)
        if not trial_score > score + price or trial_shares.sum(axis=1).min() < d + _SPARE_TO_KEEP:
            break
        best, score, shares = trial, trial_score, trial_shares
    return replace(best, means=centre + best.means * spread, factors=best.factors * spread[:, None])


def heavy_tailed(theta: np.ndarray, components: int = _MOST_COMPONENTS) -> Mixture:
    """Fit a density with tails on the heavy side, as a particle beyond them would never move."""
    fitted = fit_mixture(theta, components)
    most = max(_HEAVY_DEGREES, _HEAVY_DEGREES_PER_PARAMETER * theta.shape[1])
    return replace(fitted, degrees=min(fitted.degrees, most))


def _refine(
    unit: np.ndarray, mixture: Mixture, rounds: int, degrees: float | None
) -> tuple[Mixture, float, np.ndarray]:
    """Run EM; return the mixture, its log-likelihood and each draw's share in each component."""
    for round_ in range(rounds + 1):
        radii = squared_lengths(mixture.whiten(unit))
        if degrees is None and round_ in (0, rounds):
            tails = map(mixture.with_degrees, _DEGREES)
            mixture = max(tails, key=lambda own: own.log_joint(radii).max(axis=0).sum())
        joint = mixture.log_joint(radii)
        shares = normalise(joint)
        if round_ < rounds:
            mixture = _maximise(unit, shares, mixture.precisions(radii), mixture.degrees)
    return mixture, float(log_sum(joint, axis=0).sum()), shares


def _maximise(unit: np.ndarray, shares: np.ndarray, trust: np.ndarray, degrees: float) -> Mixture:
    weights = shares * trust + TINY
    weights /= weights.sum(axis=1, keepdims=True)
    means = weights @ unit
    counts = shares.sum(axis=1) + _LEAST_COUNT
    factors = []
    for weight, mean, count in zip(weights, means, counts, strict=True):
        centred = unit - mean
        covariance = (centred.T * weight) @ centred
        # Few draws cannot support a full matrix, so it leans on its own diagonal.
        doubt = max(0.0, 1 - count / (_DRAWS_PER_PARAMETER * (unit.shape[1] + 1)))
        covariance += doubt * (np.diag(np.diag(covariance)) - covariance)
        factors.append(matrix_power(covariance, 0.5))
    return Mixture(counts / counts.sum(), means, np.array(factors), degrees)


def _split(unit: np.ndarray, shares: np.ndarray) -> np.ndarray | None:
    """Cut one component in two, across the axis or principal direction with the clearest gap."""
    owner = shares.argmax(axis=0)
    best = 0.0
    result = None
    for k in range(len(shares)):
        gain, upper = _best_cut(unit, unit[owner == k])
        if gain > best:
            best = gain
            result = np.vstack([shares, shares[k] * upper])
            result[k] *= ~upper
    return result


def _best_cut(unit: np.ndarray, members: np.ndarray) -> tuple[float, np.ndarray]:
    """Return what the best cut through the members gains, and which of all draws lie above it."""
    size, d = members.shape
    least = d + _SPARE_TO_CUT
    if size <= 2 * least + 1:
        return 0.0, np.zeros(len(unit), dtype=bool)
    centre = members.mean(axis=0)
    centred = members - centre
    principal = np.linalg.eigh(centred.T @ centred)[1]
    directions = np.hstack([np.eye(d), principal[:, -_PRINCIPAL_DIRECTIONS:]])
    ordered = np.sort(centred @ directions, axis=0)
    left = np.arange(1, size)[:, None]
    between = np.cumsum(ordered, axis=0)[:-1] ** 2 * size / (left * (size - left))
    explained = (between / (np.square(ordered).sum(axis=0) + TINY))[least:-least]
    place, axis = np.unravel_index(explained.argmax(), explained.shape)
    remainder = max(1 - explained[place, axis], _LEAST_REMAINDER)
    gain = size * max(_LEAST_GAIN, np.log(_NORMAL_REMAINDER / remainder))
    cut = ordered[least + place : least + place + 2, axis].mean()
    return gain, (unit - centre) @ directions[:, axis] > cut
