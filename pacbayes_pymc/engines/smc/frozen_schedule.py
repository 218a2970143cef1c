"""The frozen run: a fixed sequence of targets and moves, whose normaliser is unbiased."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pacbayes_pymc.core.weights import log_mean, normalise, pooled, resample
from pacbayes_pymc.engines.particles import LogFactor, Particles, Target, gradient, is_smooth
from pacbayes_pymc.engines.smc.moves.protocol import Move, advance
from pacbayes_pymc.errors import PacBayesError


@dataclass(frozen=True, eq=False)
class Start:
    """Exact draws from a normalised distribution whose log density is `target`, up to a constant.

    A row of NaN stands for a draw outside the target's support. `surplus` times as many draws are
    made as are needed, for constraints that few of them meet.
    """

    draw: Callable[[int, np.random.Generator], np.ndarray]
    target: Target
    surplus: int = 1

    def particles(self, size: int, rng: np.random.Generator) -> Particles:
        """Draw and score the first particles."""
        return Particles(self.draw(size * self.surplus, rng), {}).scored(self.target)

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
            particles = Particles(theta, {})
            return np.array([particles.scored(t).log_density(t) + shift for t, shift in parts])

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


class Arrival(NamedTuple):
    """A run's equally weighted particles, its ln Ẑ, and an estimate of that one's variance."""

    particles: Particles
    log_normalizer: float
    variance: float


class Run(NamedTuple):
    """One chain's draws, the target's unnormalised log density at each, and ln Ẑ as it arrived."""

    theta: np.ndarray
    log_densities: np.ndarray
    log_normalizer: float
    variance: float


def pooled_runs(runs: list[Run]) -> tuple[float, float]:
    """Return ln of their mean Ẑ, and its standard error."""
    return pooled([run.log_normalizer for run in runs], [run.variance for run in runs])


@dataclass(frozen=True, eq=False)
class FrozenSchedule:
    """Everything that a run does, fixed before it starts."""

    start: Start
    stages: tuple[Stage, ...] = ()

    @property
    def target(self) -> Target:
        """Where the route ends."""
        return self.stages[-1].target if self.stages else self.start.target

    def run(self, size: int, rng: np.random.Generator) -> Arrival:
        """Anneal `size` particles.

        Nothing adapts here. So Ẑ times the particles' mean of f has an expectation of at most the
        integral of f over the unnormalised target, however poorly the moves mix.

        The descendants of one first particle are a family. Families are nearly independent, so the
        variance is the sum of squares of what each has added to ln Ẑ.
        """
        with np.errstate(all="ignore"):
            particles = self.start.particles(size, rng)
            target = self.start.target
            log_normalizer = 0.0
            families = np.arange(len(particles))
            added = np.zeros(len(particles))
            for stage in self.stages:
                particles, log_weights, parents = reweight(
                    particles, target, stage.target, size, rng
                )
                target = stage.target
                log_normalizer += log_mean(log_weights)
                np.add.at(added, families, normalise(log_weights) - 1 / len(families))
                families = families[parents]
                for move in stage.moves:
                    particles = advance(move, particles, target, rng)[0]
        return Arrival(particles, log_normalizer, float(added @ added))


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
