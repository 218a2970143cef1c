"""The move for many continuous parameters, which follows the gradient."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pacbayes_pymc.engines.densities.mixture import matrix_power, robust_units, squared_lengths
from pacbayes_pymc.engines.particles import Target, gradient, is_smooth
from pacbayes_pymc.engines.smc.moves.protocol import Move, Proposal, StepRule, Survey, jitter

# Steps are angles. A quarter turn gives an independent draw of a normal, so the first step and a
# whole trajectory are both about π/2. Hamiltonian moves do best at about this acceptance.
_STEPS = StepRule(acceptance=0.67, gain=1.5, longest=2.0)
_FIRST_STEP = 1.5
_TRAJECTORY = 1.4
_MOST_LEAPS = 16  # bounds the cost of a move when steps are short
# Positions and gradients are cut off at this many spreads, so that strays do not set the scale.
_FARTHEST = 6
# Where the target is flat, gradients say nothing and must not blow the scale up.
_LEAST_CURVATURE = 0.01


def orbit(
    white: np.ndarray,
    force: Callable[[np.ndarray], np.ndarray],
    step: float,
    leaps: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Rotate as under a standard normal, with kicks for the rest of the target's `force`.

    Return the new positions, and the loss of kinetic energy.
    """
    steps = np.minimum(math.pi / 2, step * jitter(len(white), rng))[:, None]
    cos = np.cos(steps / 2)
    sin = np.sin(steps / 2)
    momentum = rng.standard_normal(white.shape)
    before = squared_lengths(momentum)
    for _ in range(leaps):
        white, momentum = cos * white + sin * momentum, cos * momentum - sin * white
        momentum += steps * (force(white) + white)
        white, momentum = cos * white + sin * momentum, cos * momentum - sin * white
    return white, (before - squared_lengths(momentum)) / 2


@dataclass(frozen=True, eq=False)
class Hamiltonian(Move):
    """Hamiltonian dynamics that solve a fitted normal exactly and integrate only the remainder.

    On a normal target one gradient then gives an independent draw, in any dimension.
    """

    columns: np.ndarray
    mean: np.ndarray
    factor: np.ndarray
    inverse: np.ndarray
    step: float

    @classmethod
    def offered(cls, survey: Survey, last: Self | None) -> list[Self]:
        """Serve a smooth target with many continuous columns."""
        if not (survey.wants_gradients and is_smooth(survey.target)):
            return []
        step = last.step if last else _FIRST_STEP
        return [cls.fitted(survey.theta, survey.target, survey.real, step)]

    @classmethod
    def fitted(cls, theta: np.ndarray, target: Target, columns: np.ndarray, step: float) -> Self:
        """Fit the normal to positions and gradients together, which is exact if the target is one.

        Its covariance S solves S · cov(gradients) · S = cov(positions).
        """
        position = theta[:, columns]
        centre, spread = robust_units(position)
        position = np.clip((position - centre) / spread, -_FARTHEST, _FARTHEST)
        force = gradient(target, theta)[:, columns]
        force_centre, force_spread = robust_units(force)
        force = np.clip((force - force_centre) / force_spread, -_FARTHEST, _FARTHEST)
        force = force * force_spread * spread
        covariance = np.atleast_2d(np.cov(position.T))
        root = matrix_power(covariance, 0.5)
        curvature = np.atleast_2d(np.cov((force @ root).T))
        curvature += _LEAST_CURVATURE * np.eye(len(columns))
        return cls(
            columns,
            centre + spread * position.mean(axis=0),
            spread[:, None] * (root @ matrix_power(curvature, -0.25)),
            matrix_power(curvature, 0.25) @ matrix_power(covariance, -0.5) / spread,
            step,
        )

    def propose(self, theta: np.ndarray, target: Target, rng: np.random.Generator) -> Proposal:
        """Travel about a quarter turn."""
        result = theta.copy()

        def placed(white: np.ndarray) -> np.ndarray:
            result[:, self.columns] = self.mean + white @ self.factor.T
            return result

        white, correction = orbit(
            (theta[:, self.columns] - self.mean) @ self.inverse.T,
            lambda white: gradient(target, placed(white))[:, self.columns] @ self.factor,
            self.step,
            min(_MOST_LEAPS, math.ceil(_TRAJECTORY / self.step)),
            rng,
        )
        return Proposal(placed(white), correction)

    def tuned(self, proposal: Proposal, accepted: np.ndarray) -> Self:
        """Tune the step."""
        return replace(self, step=_STEPS.after(self.step, accepted.mean()))
