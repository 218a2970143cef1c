"""Renewing one class's particles between rows. Whatever happens here, the bounds still hold."""

from dataclasses import dataclass

import numpy as np

from pacbayes_pymc.core.weights import log_sum, normalise, resample
from pacbayes_pymc.data import Rows
from pacbayes_pymc.engines.mixture import fit_mixture, matrix_power, robust_units
from pacbayes_pymc.engines.pilot import next_share
from pacbayes_pymc.losses import Loss
from pacbayes_pymc.online.streamed import StreamedClass

KEPT = 0.7


@dataclass(frozen=True, eq=False)
class Renewal:
    """`first` is the cloud before any row, towards which forgetting leads back.

    A class that has `rivals` needs its ln Z, and others do not.
    """

    member: StreamedClass
    first: np.ndarray
    rivals: bool

    def afresh(self, known: int) -> bool:
        """Whether `exactly`, after `known` rows, finds the whole ln Z in place of its gain.

        While rows are about as few as parameters, a posterior can shrink faster than a cloud
        follows, and the gains' errors would stay in the class's weight for good.
        """
        stream = self.member.stream
        return self.rivals and known < 2 * len(stream.discrete) + 5 and stream.is_normalised

    def exactly(
        self,
        theta: np.ndarray,
        rows: Rows,
        known: int,
        loss: Loss | None,
        rate: float,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, float]:
        """Lead a cloud from the first `known` rows to all; return it and ln Z, or its gain."""
        own = self.member.own(rows)
        return self.member.stream.carry(theta, own, known, loss, rate, self.afresh(known), rng)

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
        left, total = rate, 0.0
        for steps_left in range(200, -1, -1):
            values = np.fmax(self.member.log_factors(theta, row, loss), -np.inf)
            if not np.isfinite(values + log_weights).any():
                break
            share = next_share(left * values, KEPT) if steps_left else 1.0
            log_weights, left = log_weights + share * left * values, left * (1 - share)
            total += log_sum(log_weights)
            theta = self.redrawn(theta, normalise(log_weights), lumpy, rng)
            log_weights = np.full(len(theta), -np.log(len(theta)))
            if share >= 1:
                break
        return theta, float(total + log_sum(log_weights))

    def is_lumpy(self, theta: np.ndarray) -> bool:
        """Whether one normal would misrepresent the cloud."""
        return (
            bool(self.member.stream.discrete.any()) or len(fit_mixture(theta, 2, 50.0).weights) > 1
        )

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
        real, size = ~self.member.stream.discrete, len(theta)
        result = theta[resample(weights, size, rng)]
        # A value that died out among the whole numbers gets another chance.
        revived = ~real & (rng.random(theta.shape) < 0.01)
        result[revived] = self.first[rng.permutation(size)][revived]
        if not real.any():
            return result
        mean = weights @ theta[:, real]
        unit = np.sqrt(weights @ np.square(theta[:, real] - mean)) + 1e-12 * np.abs(mean) + 1e-150
        gaps = (theta[:, real] - mean) / unit
        covariance, shift = (gaps.T * weights) @ gaps / max(1 - weights @ weights, 0.5), 0.0
        half = rng.standard_normal(((size + 1) // 2, len(mean)))
        white = np.vstack([half, -half])[:size]
        if lumpy:
            white = 0.3 * white + ((result[:, real] - mean) / unit) @ matrix_power(covariance, -0.5)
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
