"""The frozen run: a fixed sequence of targets and moves, whose normaliser is unbiased."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pacbayes_pymc.core.weights import log_mean, normalise, resample
from pacbayes_pymc.engines.densities.mixture import heavy_tailed
from pacbayes_pymc.engines.densities.whole_numbers import WithWholeNumbers
from pacbayes_pymc.engines.metropolis import Move, advance
from pacbayes_pymc.engines.particles import (
    LogFactor,
    Particles,
    Target,
    gradient,
    is_smooth,
    log_density,
)
from pacbayes_pymc.errors import PacBayesError


@dataclass(frozen=True, eq=False)
class Start:
    """Exact draws from a normalised distribution whose log density is `target`, up to a constant.

    A row of NaN stands for a draw outside the target's support. `surplus` times as many draws are
    made as are needed, for constraints that few of them meet, or so that none need be copied.
    """

    draw: Callable[[int, np.random.Generator], np.ndarray]
    target: Target
    surplus: float = 1

    @classmethod
    def fitted(cls, theta: np.ndarray, discrete: np.ndarray) -> "Start":
        """Return a distribution like the draws, with support everywhere."""
        density = WithWholeNumbers(theta, discrete) if discrete.any() else heavy_tailed(theta)
        return cls(density.draw, {LogFactor(density.log_density, density.gradient): 1.0})

    def particles(self, size: int, rng: np.random.Generator) -> Particles:
        """Draw and score the first particles."""
        return Particles.at(self.draw(math.ceil(size * self.surplus), rng), self.target)

    def mixed_with(self, other: "Start", share: float) -> "Start":
        """Take `share` of the draws from `other`. Both densities must be normalised."""
        parts = ((self.target, np.log1p(-share)), (other.target, np.log(share)))

        def draw(size: int, rng: np.random.Generator) -> np.ndarray:
            theta = self.draw(size, rng)
            taken = rng.random(size) < share
            if taken.any():
                theta[taken] = other.draw(int(taken.sum()), rng)
            return theta

        def log_joint(theta: np.ndarray) -> np.ndarray:
            return np.array([log_density(target, theta) + shift for target, shift in parts])

        def slope(theta: np.ndarray) -> np.ndarray:
            first, second = normalise(log_joint(theta))[:, :, None]
            return first * gradient(self.target, theta) + second * gradient(other.target, theta)

        smooth = is_smooth(self.target) and is_smooth(other.target)
        factor = LogFactor(lambda theta: np.logaddexp(*log_joint(theta)), slope if smooth else None)
        return Start(draw, {factor: 1.0})


@dataclass(frozen=True, eq=False)
class Stage:
    """Reweight to `target`, resample, and make these moves."""

    target: Target
    moves: tuple[Move, ...]


class FrozenRun(NamedTuple):
    """Equally weighted draws, the target's unnormalised log density at each, and ln Ẑ.

    The `variance` is an estimate of that of ln Ẑ.
    """

    theta: np.ndarray
    log_densities: np.ndarray
    log_normalizer: float
    variance: float


@dataclass(frozen=True, eq=False)
class FrozenSchedule:
    """Everything that a run does, fixed before it starts."""

    start: Start
    stages: tuple[Stage, ...] = ()

    @property
    def target(self) -> Target:
        """Where a run ends."""
        return self.stages[-1].target if self.stages else self.start.target

    @np.errstate(all="ignore")
    def run(self, size: int, rng: np.random.Generator) -> FrozenRun:
        """Anneal `size` particles.

        Nothing adapts here. So Ẑ times the particles' mean of f has an expectation of at most the
        integral of f over the unnormalised target, however poorly the moves mix.

        The descendants of one first particle are a family. Families are nearly independent, so the
        variance is the sum of squares of what each has added to ln Ẑ.
        """
        particles = self.start.particles(size, rng)
        target = self.start.target
        log_normalizer = 0.0
        families = np.arange(len(particles))
        added = np.zeros(len(particles))
        for stage in self.stages:
            particles, log_weights, parents = reweight(particles, target, stage.target, size, rng)
            target = stage.target
            log_normalizer += log_mean(log_weights)
            np.add.at(added, families, normalise(log_weights) - 1 / len(families))
            families = families[parents]
            for move in stage.moves:
                particles = advance(move, particles, target, rng)[0]
        variance = float(added @ added)
        return FrozenRun(particles.theta, particles.log_density(target), log_normalizer, variance)


def reweight(
    particles: Particles, old: Target, new: Target, size: int, rng: np.random.Generator
) -> tuple[Particles, np.ndarray, np.ndarray]:
    """Resample from one target to the next; also return the old log weights, and who was taken."""
    particles = particles.scored(new)
    log_weights = particles.log_ratio(new, old)
    require_survivors(log_weights)
    parents = resample(normalise(log_weights), size, rng)
    return particles.take(parents, new), log_weights, parents


def require_survivors(log_weights: np.ndarray) -> None:
    """Refuse to go on when every particle has weight zero."""
    if not np.isfinite(log_weights).any():
        raise PacBayesError(
            f"All {len(log_weights)} particles have a zero or undefined (NaN) likelihood. Check "
            "that the responses lie in the likelihood's support and that the priors allow valid "
            "parameters (model.debug() helps), or raise `draws`."
        )
