"""Renewing one class's particles between rows. Whatever happens here, the bounds still hold."""

from dataclasses import dataclass

import numpy as np

from pacbayes_pymc.core.weights import log_sum, normalise, resample
from pacbayes_pymc.data import Rows
from pacbayes_pymc.engines.densities.mixture import fit_mixture
from pacbayes_pymc.engines.densities.scales import matrix_power, robust_units
from pacbayes_pymc.engines.smc.adaptive_run import next_share
from pacbayes_pymc.losses import Loss
from pacbayes_pymc.online.streamed import StreamedClass

# A cloud is renewed at this effective share of its particles, while its moments are still sound.
KEPT = 0.7
# Rows are few while there are fewer than so many for each parameter, and some more.
_FEW_PER_PARAMETER = 2
_FEW_BESIDES = 5
# A surprising row is taken in by this many steps at most, and then all that is left at once.
_MOST_STEPS = 200
# A t with these degrees of freedom is all but normal, so that heavy tails count as lumps too.
_NEARLY_NORMAL = 50.0
# The chance that a whole number is drawn again from the first cloud, since values can die out.
_REVIVAL = 0.01
# A lumpy cloud's jitter, in standard deviations: enough to part copies, and not to merge lumps.
_JITTER = 0.3
# Where a few particles hold all the weight, the covariance is raised by no more than the inverse.
_LEAST_FREEDOM = 0.5
# These keep a collapsed cloud's unit above rounding, and its square above zero.
_RELATIVE_UNIT = 1e-12
_LEAST_UNIT = 1e-150


@dataclass(frozen=True, eq=False)
class Renewal:
    """`first` is the cloud before any row, towards which forgetting leads back.

    A class that has `rivals` needs its ln Z, and others do not.
    """

    member: StreamedClass
    first: np.ndarray
    rivals: bool

    def afresh(self, known: int) -> bool:
        """Whether an exact move after `known` rows finds the whole ln Z in place of its gain.

        While rows are about as few as parameters, a posterior can shrink faster than a cloud
        follows, and the gains' errors would stay in the class's weight for good.
        """
        stream = self.member.stream
        few = known < _FEW_PER_PARAMETER * len(stream.discrete) + _FEW_BESIDES
        return self.rivals and few and stream.is_normalised

    def through(
        self,
        theta: np.ndarray,
        log_weights: np.ndarray,
        row: Rows,
        loss: Loss | None,
        rate: float,
        lumpy: bool,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, float]:
        """Take in a surprising row in several steps; return the cloud and its ln weight."""
        left = rate
        total = 0.0
        for steps_left in range(_MOST_STEPS, -1, -1):
            values = np.fmax(self.member.log_factors(theta, row, loss), -np.inf)
            if not np.isfinite(values + log_weights).any():
                break
            share = next_share(left * values, KEPT) if steps_left else 1.0
            log_weights = log_weights + share * left * values
            left *= 1 - share
            total += log_sum(log_weights)
            theta = self.redrawn(theta, normalise(log_weights), lumpy, rng)
            log_weights = np.full(len(theta), -np.log(len(theta)))
            if share >= 1:
                break
        return theta, float(total + log_sum(log_weights))

    def is_lumpy(self, theta: np.ndarray) -> bool:
        """Whether one normal would misrepresent the cloud."""
        if self.member.stream.discrete.any():
            return True
        return len(fit_mixture(theta, most=2, degrees=_NEARLY_NORMAL).weights) > 1

    def redrawn(
        self,
        theta: np.ndarray,
        weights: np.ndarray,
        lumpy: bool,
        rng: np.random.Generator,
        kept: float = 1.0,
    ) -> np.ndarray:
        """Return equally weighted particles with exactly the weighted mean and covariance.

        Matching those exactly keeps noise from building up over a long stream. A `lumpy` cloud is
        resampled and jittered; any other is drawn afresh. Only the share `kept` of the precision
        that the rows gave is kept.
        """
        real = ~self.member.stream.discrete
        size = len(theta)
        result = theta[resample(weights, size, rng)]
        revived = ~real & (rng.random(theta.shape) < _REVIVAL)
        result[revived] = self.first[rng.permutation(size)][revived]
        if not real.any():
            return result
        mean, unit, covariance = _moments(theta[:, real], weights)
        half = rng.standard_normal(((size + 1) // 2, len(mean)))
        white = np.vstack([half, -half])[:size]
        if lumpy:
            resampled = ((result[:, real] - mean) / unit) @ matrix_power(covariance, -0.5)
            white = _JITTER * white + resampled
        shift = np.zeros_like(mean)
        if kept < 1:
            centre, spread = robust_units(self.first[:, real])
            pull = (1 - kept) * np.square(unit / spread)
            covariance = matrix_power(kept * matrix_power(covariance, -1) + np.diag(pull), -1)
            shift = covariance @ (pull * (centre - mean) / unit)
        white -= white.mean(axis=0)
        colour = matrix_power(white.T @ white / size, -0.5) @ matrix_power(covariance, 0.5)
        moved = result.copy()
        moved[:, real] = mean + unit * (shift + white @ colour)
        return np.where(self.member.stream.allows(moved)[:, None], moved, result)


def _moments(theta: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the weighted mean, each column's unit, and the covariance in those units."""
    mean = weights @ theta
    unit = np.sqrt(weights @ np.square(theta - mean)) + _RELATIVE_UNIT * np.abs(mean) + _LEAST_UNIT
    gaps = (theta - mean) / unit
    return mean, unit, (gaps.T * weights) @ gaps / max(1 - weights @ weights, _LEAST_FREEDOM)
