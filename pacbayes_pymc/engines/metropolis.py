"""What a move is, what it may know of a cloud, and the Metropolis step that all moves share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from pacbayes_pymc.core.threads import stop_if_abandoned
from pacbayes_pymc.engines.densities.mixture import Mixture, heavy_tailed
from pacbayes_pymc.engines.densities.scales import squared_lengths
from pacbayes_pymc.engines.particles import Particles, Target

# With fewer continuous parameters, gradients cost more than they save.
GRADIENTS_FROM = 13
# A step's log varies by an exponential of this mean, below a top that makes the median about 0.
_JITTER_MEAN = 0.45
_JITTER_TOP = 0.3


@dataclass(frozen=True, eq=False)
class Survey:
    """A cloud as the moves are fitted to it. `drift` is where it heads, if it lags its target."""

    theta: np.ndarray
    target: Target
    discrete: np.ndarray
    drift: np.ndarray | float = 0.0

    @property
    def real(self) -> np.ndarray:
        """The continuous columns."""
        return np.flatnonzero(~self.discrete)

    @property
    def wants_gradients(self) -> bool:
        """Whether there are so many continuous columns that moves without gradients are weak."""
        return len(self.real) >= GRADIENTS_FROM

    @cached_property
    def student(self) -> Mixture:
        """One Student-t that is fitted to the continuous columns."""
        return heavy_tailed(self.theta[:, self.real], 1)


@dataclass(frozen=True)
class ProposedStep:
    """New positions, ln of the backward over the forward density, and who took a long jump."""

    theta: np.ndarray
    correction: np.ndarray | float = 0.0
    jumped: np.ndarray | None = None


class Move(ABC):
    """An immutable proposal rule. A frozen run calls only `propose`; the rest adapts it."""

    @classmethod
    def offered(cls, survey: Survey, last: Self | None) -> list[Self]:
        """Return this kind's moves for a sweep, if any, with the tuning of the `last` one made."""
        return []

    @abstractmethod
    def propose(self, theta: np.ndarray, target: Target, rng: np.random.Generator) -> ProposedStep:
        """Propose a new position for every particle."""

    def tuned(self, proposal: ProposedStep, accepted: np.ndarray) -> Self:
        """Return the move to try next."""
        return self

    def settled(self, theta: np.ndarray, refit: bool) -> Self | None:
        """Return the move for a cloud that does not drift, or None if it has no more use.

        `refit` says that mixing is slow, so that a dearer fit to `theta` is worth its time.
        """
        return self


def advance(
    move: Move, particles: Particles, target: Target, rng: np.random.Generator
) -> tuple[Particles, ProposedStep, np.ndarray]:
    """Make one Metropolis-Hastings step for every particle."""
    stop_if_abandoned()
    proposal = move.propose(particles.theta, target, rng)
    proposed = Particles.at(proposal.theta, target)
    gain = proposed.log_density(target) - particles.log_density(target) + proposal.correction
    accepted = (-rng.standard_exponential(len(particles)) < gain) & (gain < np.inf)
    return particles.accept(proposed, accepted), proposal, accepted


@dataclass(frozen=True)
class StepRule:
    """Steers a step towards an `acceptance` rate. Its log changes by `gain` times the miss."""

    acceptance: float
    gain: float
    longest: float

    def after(self, step: float, acceptance: float) -> float:
        """Return the next step, given how often this one was accepted."""
        return min(self.longest, step * math.exp(self.gain * (acceptance - self.acceptance)))


def jitter(size: int, rng: np.random.Generator) -> np.ndarray:
    """Vary the step, with a tail of short ones for the narrow parts of a funnel."""
    return np.exp(_JITTER_TOP - _JITTER_MEAN * rng.standard_exponential(size))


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
