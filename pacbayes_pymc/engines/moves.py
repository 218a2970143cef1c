"""Metropolis moves. Each leaves its target invariant and works in the cloud's own units."""

import math
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from pacbayes_pymc.core.weights import choose, log_sum, normalise
from pacbayes_pymc.engines.mixture import Mixture, matrix_power, robust_units, squared_lengths
from pacbayes_pymc.engines.particles import Particles, Target, gradient

_MOST_LEAPS = 16


@dataclass(frozen=True)
class Proposal:
    """New positions, ln of the backward over the forward density, and who took a long jump."""

    theta: np.ndarray
    correction: np.ndarray | float = 0.0
    jumped: np.ndarray | None = None


class Move(Protocol):
    """An immutable proposal rule."""

    def propose(self, theta: np.ndarray, target: Target, rng: np.random.Generator) -> Proposal:
        """Propose a new position for every particle."""

    def tuned(self, proposal: Proposal, accepted: np.ndarray) -> "Move":
        """Return the rule that the pilot should try next."""


def advance(
    move: Move, particles: Particles, target: Target, rng: np.random.Generator
) -> tuple[Particles, Proposal, np.ndarray]:
    """Make one Metropolis-Hastings step for every particle."""
    proposal = move.propose(particles.theta, target, rng)
    proposed = Particles(proposal.theta, {}).scored(target)
    gain = proposed.log_density(target) - particles.log_density(target) + proposal.correction
    accepted = (-rng.standard_exponential(len(particles)) < gain) & (gain < np.inf)
    return particles.accept(proposed, accepted), proposal, accepted


@dataclass(frozen=True, eq=False)
class Autoregressive:
    """A Crank-Nicolson step that is reversible for a fitted mixture, or a fresh draw from it.

    The step needs no gradient. Fresh draws carry particles between modes.
    """

    columns: np.ndarray
    mixture: Mixture
    step: float = 0.7
    jump_share: float = 0.8

    def propose(self, theta: np.ndarray, target: Target, rng: np.random.Generator) -> Proposal:
        """Shrink towards the particle's component and add noise, or draw afresh."""
        mixture, size, d = self.mixture, len(theta), len(self.columns)
        white = mixture.whiten(theta[:, self.columns])
        radii = squared_lengths(white)
        joint = mixture.log_joint(radii)
        jumped = rng.random(size) < self.jump_share
        own = choose(np.where(jumped[:, None], mixture.weights, normalise(joint).T), rng)
        everyone = np.arange(size)
        # A t is a normal with a hidden variance, drawn here given the position.
        variance = (mixture.degrees + np.where(jumped, 0, radii[own, everyone])) / rng.chisquare(
            mixture.degrees + np.where(jumped, 0, d)
        )
        step = np.where(jumped, 1.0, np.minimum(1.0, self.step * _jitter(size, rng)))
        moved = np.sqrt(1 - step**2)[:, None] * white[own, everyone]
        moved += (step * np.sqrt(variance))[:, None] * rng.standard_normal((size, d))
        position = mixture.colour(moved, own)
        result = theta.copy()
        result[:, self.columns] = position
        return Proposal(result, log_sum(joint, axis=0) - mixture.log_density(position), jumped)

    def tuned(self, proposal: Proposal, accepted: np.ndarray) -> "Autoregressive":
        """Aim at accepting a third of the steps, and jump as often as jumps succeed."""
        assert proposal.jumped is not None
        steps, jumps = accepted[~proposal.jumped], accepted[proposal.jumped]
        stepping = (steps.sum() + 0.3) / (len(steps) + 1)
        jumping = jumps.sum() / max(1, len(jumps))
        return replace(
            self,
            step=min(0.7, self.step * math.exp(2.5 * (stepping - 0.3))),
            jump_share=float(np.clip(3 * jumping - 0.1, 0.1, 0.8)),
        )


@dataclass(frozen=True, eq=False)
class Hamiltonian:
    """Hamiltonian dynamics that solve a fitted normal exactly and integrate only the remainder.

    On a normal target one gradient then gives an independent draw, in any dimension.
    """

    columns: np.ndarray
    mean: np.ndarray
    factor: np.ndarray
    inverse: np.ndarray
    step: float

    @classmethod
    def fitted(
        cls, theta: np.ndarray, target: Target, columns: np.ndarray, step: float
    ) -> "Hamiltonian":
        """Fit the normal to positions and gradients together, which is exact if the target is one.

        Its covariance S solves S · cov(gradients) · S = cov(positions).
        """
        position, force = theta[:, columns], gradient(target, theta)[:, columns]
        centre, spread = robust_units(position)
        force_centre, force_spread = robust_units(force)
        position = np.clip((position - centre) / spread, -6, 6)
        force = np.clip((force - force_centre) / force_spread, -6, 6) * force_spread * spread
        covariance = np.atleast_2d(np.cov(position.T))
        root, inverse_root = matrix_power(covariance, 0.5), matrix_power(covariance, -0.5)
        # Where the target is flat, gradients say nothing and must not blow the scale up.
        curvature = np.atleast_2d(np.cov((force @ root).T)) + 0.01 * np.eye(len(columns))
        return cls(
            columns,
            centre + spread * position.mean(axis=0),
            spread[:, None] * (root @ matrix_power(curvature, -0.25)),
            matrix_power(curvature, 0.25) @ inverse_root / spread,
            step,
        )

    def propose(self, theta: np.ndarray, target: Target, rng: np.random.Generator) -> Proposal:
        """Travel about a quarter turn."""
        step = np.minimum(math.pi / 2, self.step * _jitter(len(theta), rng))[:, None]
        cos, sin = np.cos(step / 2), np.sin(step / 2)
        white = (theta[:, self.columns] - self.mean) @ self.inverse.T
        momentum = rng.standard_normal(white.shape)
        before, result = squared_lengths(momentum), theta.copy()
        for _ in range(min(_MOST_LEAPS, math.ceil(1.4 / self.step))):
            white, momentum = cos * white + sin * momentum, cos * momentum - sin * white
            result[:, self.columns] = self.mean + white @ self.factor.T
            momentum += step * (gradient(target, result)[:, self.columns] @ self.factor + white)
            white, momentum = cos * white + sin * momentum, cos * momentum - sin * white
        result[:, self.columns] = self.mean + white @ self.factor.T
        return Proposal(result, (before - squared_lengths(momentum)) / 2)

    def tuned(self, proposal: Proposal, accepted: np.ndarray) -> "Hamiltonian":
        """Aim at accepting two thirds of the trajectories."""
        return replace(self, step=min(2.0, self.step * math.exp(1.5 * (accepted.mean() - 0.67))))


@dataclass(frozen=True, eq=False)
class Dilation:
    """A step along a funnel, where a scale such as σ shrinks together with the other parameters.

    In whitened coordinates it multiplies all that is across `axis` by exp(ε), and goes `slope` · ε
    along it. A step of −ε undoes that.
    """

    columns: np.ndarray
    frame: Mixture
    axis: np.ndarray
    slope: float
    step: float = 0.4

    @classmethod
    def fitted(cls, theta: np.ndarray, columns: np.ndarray, frame: Mixture) -> "Dilation | None":
        """Find the direction in which the cloud widens, if it clearly does."""
        white = frame.whiten(theta[:, columns])[0]
        size, d = white.shape
        tame = np.clip(white, -4, 4)
        tame -= tame.mean(axis=0)
        across = white
        for _ in range(2):
            widths = np.log(squared_lengths(across) + 1e-300) / 2
            widths -= widths.mean()
            slopes = widths @ tame / (widths @ widths)
            axis = slopes / (slope := float(np.linalg.norm(slopes)))
            across = white - np.outer(white @ axis, axis)
        clear = slope * widths.std() / (tame @ axis).std() > 0.2 + 1.5 * math.sqrt(d / size)
        return cls(columns, frame, axis, slope) if clear and d > 1 else None

    def propose(self, theta: np.ndarray, target: Target, rng: np.random.Generator) -> Proposal:
        """Go up or down the funnel."""
        white, size = self.frame.whiten(theta[:, self.columns])[0], len(theta)
        change, along = self.step * rng.standard_normal(size), white @ self.axis
        white = np.exp(change)[:, None] * (white - np.outer(along, self.axis))
        white += np.outer(along + self.slope * change, self.axis)
        result = theta.copy()
        result[:, self.columns] = self.frame.colour(white, np.zeros(size, int))
        return Proposal(result, (len(self.columns) - 1) * change)

    def tuned(self, proposal: Proposal, accepted: np.ndarray) -> "Dilation":
        """Aim at accepting half of the steps."""
        return replace(self, step=min(2.0, self.step * math.exp(2 * (accepted.mean() - 0.45))))


@dataclass(frozen=True, eq=False)
class Stride:
    """A step of 1 to 100 times `direction`, forward or back.

    Moves in the cloud's own units stall on a long slope, since the cloud narrows as it climbs.
    """

    direction: np.ndarray

    def propose(self, theta: np.ndarray, target: Target, rng: np.random.Generator) -> Proposal:
        """Draw each particle's length on the log scale."""
        lengths = rng.choice([-1, 1], len(theta)) * 100 ** rng.random(len(theta))
        return Proposal(theta + np.outer(lengths, self.direction))

    def tuned(self, proposal: Proposal, accepted: np.ndarray) -> "Stride":
        """Stay as fitted."""
        return self


@dataclass(frozen=True, eq=False)
class Lattice:
    """A symmetric change of one whole-numbered parameter per particle, or a swap of two."""

    columns: np.ndarray
    low: np.ndarray
    span: np.ndarray
    spread: np.ndarray

    @classmethod
    def fitted(cls, theta: np.ndarray, columns: np.ndarray) -> "Lattice":
        """Take the range and the spread of each parameter from the cloud."""
        values = theta[:, columns]
        low = values.min(axis=0)
        # A parameter stuck at 1 may well be an indicator, whose other value is 0.
        low = np.where(low == 1, 0, low)
        return cls(columns, low, np.maximum(values.max(axis=0) - low + 1, 2), values.std(axis=0))

    def propose(self, theta: np.ndarray, target: Target, rng: np.random.Generator) -> Proposal:
        """Pick another value of the seen range, or take a step that may leave it."""
        size = len(theta)
        which = rng.integers(len(self.columns), size=size)
        place = (np.arange(size), self.columns[which])
        old, low, span = theta[place], self.low[which], self.span[which]
        other = low + (old - low + 1 + np.floor(rng.random(size) * (span - 1))) % span
        other = np.where((low <= old) & (old < low + span), other, old)
        length = 1 + np.floor(np.abs(rng.standard_normal(size)) * self.spread[which])
        stepped = old + rng.choice([-1, 1], size) * length
        result = theta.copy()
        result[place] = np.where(rng.random(size) < np.where(span > 2, 0.5, 0.9), other, stepped)
        if (count := len(self.columns)) > 1:
            partners = self.columns[(which + rng.integers(1, count, size)) % count]
            swap = np.flatnonzero(rng.random(size) < 0.25)
            first, second = (swap, place[1][swap]), (swap, partners[swap])
            result[first], result[second] = theta[second], theta[first]
        return Proposal(result)

    def tuned(self, proposal: Proposal, accepted: np.ndarray) -> "Lattice":
        """Stay as fitted."""
        return self


def _jitter(size: int, rng: np.random.Generator) -> np.ndarray:
    """Vary the step, with a tail of short ones for the narrow parts of a funnel."""
    return np.exp(0.3 - 0.45 * rng.standard_exponential(size))
