"""Metropolis moves. Each leaves its target invariant and works in the cloud's own units."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pacbayes_pymc.core.weights import choose, log_sum, normalise
from pacbayes_pymc.engines.densities.mixture import Mixture, heavy_tailed
from pacbayes_pymc.engines.densities.scales import TINY, matrix_power, robust_units, squared_lengths
from pacbayes_pymc.engines.metropolis import Move, ProposedStep, StepRule, Survey, jitter, orbit
from pacbayes_pymc.engines.particles import Target, gradient, is_smooth

# A random walk does best at about this acceptance. Longer steps would be jumps in all but name.
_WALK_STEPS = StepRule(acceptance=0.3, gain=2.5, longest=0.7)
# Some particles always jump and some always step, so that both rates can be measured. In between,
# the share of jumps rises steeply with their success, as one jump is worth many steps.
_FEWEST_JUMPS = 0.1
_MOST_JUMPS = 0.8
_JUMP_WORTH = 3


@dataclass(frozen=True, eq=False)
class Autoregressive(Move):
    """A Crank-Nicolson step that is reversible for a fitted mixture, or a fresh draw from it.

    It needs no gradient, and carries particles between modes.
    """

    columns: np.ndarray
    mixture: Mixture
    step: float = _WALK_STEPS.longest
    jump_share: float = _MOST_JUMPS

    @classmethod
    def offered(cls, survey: Survey, last: Self | None) -> list[Self]:
        """Serve any continuous columns, at first with a single component."""
        if not len(survey.real):
            return []
        return [replace(last, mixture=survey.student) if last else cls(survey.real, survey.student)]

    def propose(self, theta: np.ndarray, target: Target, rng: np.random.Generator) -> ProposedStep:
        """Shrink towards the particle's component and add noise, or draw afresh."""
        mixture = self.mixture
        size = len(theta)
        d = len(self.columns)
        white = mixture.whiten(theta[:, self.columns])
        radii = squared_lengths(white)
        joint = mixture.log_joint(radii)
        jumped = rng.random(size) < self.jump_share
        own = choose(np.where(jumped[:, None], mixture.weights, normalise(joint).T), rng)
        everyone = np.arange(size)
        # A t is a normal with a hidden variance, drawn here given the position.
        variance = mixture.degrees + np.where(jumped, 0, radii[own, everyone])
        variance /= rng.chisquare(mixture.degrees + np.where(jumped, 0, d))
        step = np.where(jumped, 1.0, np.minimum(1.0, self.step * jitter(size, rng)))
        moved = np.sqrt(1 - step**2)[:, None] * white[own, everyone]
        moved += (step * np.sqrt(variance))[:, None] * rng.standard_normal((size, d))
        position = mixture.colour(moved, own)
        result = theta.copy()
        result[:, self.columns] = position
        return ProposedStep(result, log_sum(joint, axis=0) - mixture.log_density(position), jumped)

    def tuned(self, proposal: ProposedStep, accepted: np.ndarray) -> Self:
        """Tune the step, and jump the more often the more jumps succeed."""
        assert proposal.jumped is not None
        steps = accepted[~proposal.jumped]
        jumps = accepted[proposal.jumped]
        # With one more step at the wanted rate, having no steps changes nothing.
        stepping = (steps.sum() + _WALK_STEPS.acceptance) / (len(steps) + 1)
        jumping = jumps.sum() / max(1, len(jumps))
        share = np.clip(_JUMP_WORTH * jumping - _FEWEST_JUMPS, _FEWEST_JUMPS, _MOST_JUMPS)
        return replace(self, step=_WALK_STEPS.after(self.step, stepping), jump_share=float(share))

    def settled(self, theta: np.ndarray, refit: bool) -> Self:
        """Allow several components if one mixes slowly."""
        return replace(self, mixture=heavy_tailed(theta[:, self.columns])) if refit else self


# A random walk along one line does best at about this acceptance.
_DILATION_STEPS = StepRule(acceptance=0.45, gain=2, longest=2.0)
_FIRST_DILATION = 0.4
# Whitened positions are cut off here, so that strays do not set the axis.
_FARTHEST_ON_AXIS = 4
# A second round measures the widths across the axis that the first has found.
_AXIS_ROUNDS = 2
# A funnel is clear if width and height correlate by this, plus so many times what chance gives.
_CLEAR_CORRELATION = 0.2
_NOISE_MARGIN = 1.5


@dataclass(frozen=True, eq=False)
class Dilation(Move):
    """A step along a funnel, where a scale such as σ shrinks together with the other parameters.

    In whitened coordinates it multiplies all that is across `axis` by exp(ε), and goes `slope` · ε
    along it. A step of −ε undoes that.
    """

    columns: np.ndarray
    student: Mixture
    axis: np.ndarray
    slope: float
    step: float

    @classmethod
    def offered(cls, survey: Survey, last: Self | None) -> list[Self]:
        """Serve a cloud that clearly widens in some direction."""
        # Beside weak moves in many dimensions, a dilation would hide how little they achieve.
        weak = survey.wants_gradients and not is_smooth(survey.target)
        if weak or len(survey.real) < 2:
            return []
        white = survey.student.whiten(survey.theta[:, survey.real])[0]
        size, d = white.shape
        tame = np.clip(white, -_FARTHEST_ON_AXIS, _FARTHEST_ON_AXIS)
        tame -= tame.mean(axis=0)
        across = white
        for _ in range(_AXIS_ROUNDS):
            widths = np.log(squared_lengths(across) + TINY) / 2
            widths -= widths.mean()
            slopes = widths @ tame / (widths @ widths)
            slope = float(np.linalg.norm(slopes))
            axis = slopes / slope
            across = white - np.outer(white @ axis, axis)
        correlation = slope * widths.std() / (tame @ axis).std()
        clear = correlation > _CLEAR_CORRELATION + _NOISE_MARGIN * math.sqrt(d / size)
        step = last.step if last else _FIRST_DILATION
        return [cls(survey.real, survey.student, axis, slope, step)] if clear else []

    def propose(self, theta: np.ndarray, target: Target, rng: np.random.Generator) -> ProposedStep:
        """Go up or down the funnel."""
        size = len(theta)
        white = self.student.whiten(theta[:, self.columns])[0]
        change = self.step * rng.standard_normal(size)
        along = white @ self.axis
        white = np.exp(change)[:, None] * (white - np.outer(along, self.axis))
        white += np.outer(along + self.slope * change, self.axis)
        result = theta.copy()
        result[:, self.columns] = self.student.colour(white, np.zeros(size, int))
        return ProposedStep(result, (len(self.columns) - 1) * change)

    def tuned(self, proposal: ProposedStep, accepted: np.ndarray) -> Self:
        """Tune the step."""
        return replace(self, step=_DILATION_STEPS.after(self.step, accepted.mean()))


# Steps are angles. A quarter turn gives an independent draw of a normal, so the first step and a
# whole trajectory are both about π/2. Hamiltonian moves do best at about this acceptance.
_HAMILTONIAN_STEPS = StepRule(acceptance=0.67, gain=1.5, longest=2.0)
_FIRST_STEP = 1.5
_TRAJECTORY = 1.4
_MOST_LEAPS = 16  # bounds the cost of a move when steps are short
# Positions and gradients are cut off at this many spreads, so that strays do not set the scale.
_FARTHEST = 6
# Where the target is flat, gradients say nothing and must not blow the scale up.
_LEAST_CURVATURE = 0.01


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
        """Serve a smooth target with many continuous columns.

        The normal is fitted to positions and gradients together, which is exact if the target is
        one. Its covariance S solves S · cov(gradients) · S = cov(positions).
        """
        if not (survey.wants_gradients and is_smooth(survey.target)):
            return []
        theta, columns = survey.theta, survey.real
        centre, spread = units = robust_units(theta[:, columns])
        position = units.tamed(theta[:, columns], _FARTHEST)
        force = gradient(survey.target, theta)[:, columns]
        force_units = robust_units(force)
        force = force_units.tamed(force, _FARTHEST) * force_units.spread * spread
        covariance = np.cov(position.T)
        root = matrix_power(covariance, 0.5)
        curvature = np.cov((force @ root).T) + _LEAST_CURVATURE * np.eye(len(columns))
        mean = centre + spread * position.mean(axis=0)
        factor = spread[:, None] * (root @ matrix_power(curvature, -0.25))
        inverse = matrix_power(curvature, 0.25) @ matrix_power(covariance, -0.5) / spread
        return [cls(columns, mean, factor, inverse, last.step if last else _FIRST_STEP)]

    def propose(self, theta: np.ndarray, target: Target, rng: np.random.Generator) -> ProposedStep:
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
        return ProposedStep(placed(white), correction)

    def tuned(self, proposal: ProposedStep, accepted: np.ndarray) -> Self:
        """Tune the step."""
        return replace(self, step=_HAMILTONIAN_STEPS.after(self.step, accepted.mean()))


# A move changes one parameter of each particle, so a sweep makes a move for every few of them.
_COLUMNS_PER_MOVE = 2
# The chance of picking within the seen range. With two values, a step outside seldom succeeds.
_PICK_CHANCE = 0.5
_FLIP_CHANCE = 0.9
# Swaps let one indicator take over from another, where neither both nor none would fit.
_SWAP_CHANCE = 0.25


@dataclass(frozen=True, eq=False)
class Lattice(Move):
    """A symmetric change of one whole-numbered parameter per particle, or a swap of two."""

    columns: np.ndarray
    low: np.ndarray
    span: np.ndarray
    spread: np.ndarray

    @classmethod
    def offered(cls, survey: Survey, last: Self | None) -> list[Self]:
        """Serve any whole-numbered columns, with the range and the spread that the cloud has."""
        whole = np.flatnonzero(survey.discrete)
        if not len(whole):
            return []
        values = survey.theta[:, whole]
        low = values.min(axis=0)
        # A parameter stuck at 1 may well be an indicator, whose other value is 0.
        low = np.where(low == 1, 0, low)
        move = cls(whole, low, np.maximum(values.max(axis=0) - low + 1, 2), values.std(axis=0))
        return [move] * math.ceil(len(whole) / _COLUMNS_PER_MOVE)

    def propose(self, theta: np.ndarray, target: Target, rng: np.random.Generator) -> ProposedStep:
        """Change one parameter of each particle, or swap it with another."""
        size = len(theta)
        count = len(self.columns)
        which = rng.integers(count, size=size)
        place = (np.arange(size), self.columns[which])
        result = theta.copy()
        result[place] = self._changed(theta[place], which, rng)
        if count > 1:
            partners = self.columns[(which + rng.integers(1, count, size)) % count]
            swap = np.flatnonzero(rng.random(size) < _SWAP_CHANCE)
            first = (swap, place[1][swap])
            second = (swap, partners[swap])
            result[first] = theta[second]
            result[second] = theta[first]
        return ProposedStep(result)

    def _changed(self, old: np.ndarray, which: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Pick another value of the seen range, or take a step that may leave it."""
        size = len(old)
        low = self.low[which]
        span = self.span[which]
        other = low + (old - low + 1 + np.floor(rng.random(size) * (span - 1))) % span
        other = np.where((low <= old) & (old < low + span), other, old)
        length = 1 + np.floor(np.abs(rng.standard_normal(size)) * self.spread[which])
        stepped = old + rng.choice([-1, 1], size) * length
        chance = np.where(span > 2, _PICK_CHANCE, _FLIP_CHANCE)
        return np.where(rng.random(size) < chance, other, stepped)


# The distance to go is unknown, so lengths range from the cloud's own width to this many times it.
_LONGEST_STRIDE = 100


@dataclass(frozen=True, eq=False)
class Stride(Move):
    """A step of one or many times `direction`, forward or back, for a cloud that lags.

    Moves in the cloud's own units stall on a long slope, since the cloud narrows as it climbs.
    """

    direction: np.ndarray

    @classmethod
    def offered(cls, survey: Survey, last: Self | None) -> list[Self]:
        """Serve a cloud whose continuous columns drift."""
        direction = survey.drift * ~survey.discrete
        return [cls(direction)] if direction.any() else []

    def propose(self, theta: np.ndarray, target: Target, rng: np.random.Generator) -> ProposedStep:
        """Draw each particle's length on the log scale."""
        lengths = rng.choice([-1, 1], len(theta)) * _LONGEST_STRIDE ** rng.random(len(theta))
        return ProposedStep(theta + np.outer(lengths, self.direction))

    def settled(self, theta: np.ndarray, refit: bool) -> None:
        """Withdraw, as the cloud has arrived."""


# The kinds of move that an adaptive run asks for, in the order of a sweep.
MOVES: tuple[type[Move], ...] = (Autoregressive, Dilation, Hamiltonian, Lattice, Stride)
