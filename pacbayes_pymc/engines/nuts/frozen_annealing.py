"""The frozen run: a few particles anneal from a fitted normal, and go on as long chains."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from pacbayes_pymc.engines.densities.preconditioner import Preconditioner
from pacbayes_pymc.engines.densities.scales import squared_lengths
from pacbayes_pymc.engines.folding import Fold
from pacbayes_pymc.engines.frozen_schedule import FrozenRun, FrozenSchedule, Stage, Start
from pacbayes_pymc.engines.metropolis import Move, ProposedStep, StepRule, advance, orbit
from pacbayes_pymc.engines.particles import LogFactor, Particles, Target, gradient
from pacbayes_pymc.engines.problem import Density

# Each particle becomes a chain of about this many draws. Fewer particles make ln Z too noisy.
_DRAWS_PER_PARTICLE = 32
_FEWEST_PARTICLES = 16
# A high acceptance rate keeps a particle from sticking in a narrow place.
_STEPS = StepRule(acceptance=0.85, gain=2.0, longest=math.pi / 2)
_TUNING_ROUNDS = 8
_TUNING_PARTICLES = 32
# These bound the cost of a move, and of a particle's way from the start.
_MOST_LEAPS = 48
_MOST_LEAPS_ON_THE_WAY = 600
# The forces grow with the share of the way, so steps could shrink as its square root. But early
# particles also stray to stiffer places.
_SOFTENING = 0.3
# A trajectory crosses the widest column, but not one that only separate modes have widened.
_WIDEST = 4.0
# A kept draw gets moves of at least so many leaps in all; NUTS seldom takes fewer.
_FEWEST_LEAPS_PER_DRAW = 4
# The variance of ln Ẑ is about the gap between start and target over stages × particles.
_STAGES_PER_NAT = 4
_FEWEST_STAGES = 16
# A preview's ln Z may be rough.
_PREVIEW_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class Orbit(Move):
    """The Hamiltonian move for white points."""

    step: float
    leaps: int

    @classmethod
    def spanning(cls, length: float, step: float) -> "Orbit":
        """Return the move that covers a length in steps of at most this size, if it can."""
        leaps = math.ceil(length / step)
        return cls(step, _MOST_LEAPS) if leaps > _MOST_LEAPS else cls(length / leaps, leaps)

    def on_the_way(self, share: float) -> "Orbit":
        """Return the move for a target that is only this share of the way from the normal."""
        return self.spanning(math.pi / 2, self.step / share**_SOFTENING)

    def propose(self, theta: np.ndarray, target: Target, rng: np.random.Generator) -> ProposedStep:
        """Follow the gradient."""
        return ProposedStep(*orbit(theta, partial(gradient, target), self.step, self.leaps, rng))


def _log_normal(white: np.ndarray) -> np.ndarray:
    return -(squared_lengths(white) + white.shape[1] * math.log(2 * math.pi)) / 2


class FrozenAnnealing:
    """All that a run does on its way from white normal points, fixed before it starts."""

    @np.errstate(all="ignore")
    def __init__(
        self,
        preconditioner: Preconditioner,
        density: Density,
        fold: Fold,
        theta: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        """Tune the move on the warm-up's draws, and take more stages the worse the start fits."""
        evaluate = partial(preconditioner.evaluate, density)

        def values(white: np.ndarray) -> np.ndarray:
            return evaluate(white)[0] + fold.log_gain(preconditioner.colour(white)[0])

        self._preconditioner = preconditioner
        self._posterior = LogFactor(values, lambda white: evaluate(white)[1])
        self._end = {self._posterior: 1.0}
        self._normal = normal = LogFactor(_log_normal, np.negative)
        columns = theta.shape[1]
        self._start = Start(lambda size, rng: rng.standard_normal((size, columns)), {normal: 1})
        white = preconditioner.whiten(theta)
        length = math.pi / 2 * float(np.clip(white.std(axis=0).max(), 1, _WIDEST))
        both = {normal: 0.5, self._posterior: 0.5}
        there = Particles.at(rng.choice(white, _TUNING_PARTICLES), both)
        here = self._start.particles(_TUNING_PARTICLES, rng).scored(both)
        ratios = [own.log_ratio(self._end, self._start.target) for own in (there, here)]
        gap = np.nan_to_num(np.median(ratios[0]) - np.median(ratios[1]), nan=np.inf)
        self._move = _tuned_orbit(there, self._end, length, rng)
        most = _MOST_LEAPS_ON_THE_WAY // (self._move.on_the_way(0.5).leaps + 1)
        stages = np.clip(_STAGES_PER_NAT * float(min(gap, most)), _FEWEST_STAGES, most)
        self.stages = math.ceil(stages)

    def rough_log_normalizer(self, rng: np.random.Generator) -> float:
        """Return ln Ẑ of one short run."""
        short = self._schedule(math.ceil(_PREVIEW_SHARE * self.stages))
        return short.run(_FEWEST_PARTICLES, rng).log_normalizer

    def _schedule(self, count: int) -> FrozenSchedule:
        """Short stages at both ends suit a start whose tails are too heavy, or too light."""
        stages = []
        for share in np.sin(np.linspace(0, math.pi / 2, count + 1)[1:-1]) ** 2:
            target = {self._normal: 1 - share, self._posterior: share}
            stages.append(Stage(target, (self._move.on_the_way(share),)))
        return FrozenSchedule(self._start, (*stages, Stage(self._end, (self._move,))))

    @np.errstate(all="ignore")
    def run(self, draws: int, rng: np.random.Generator) -> FrozenRun:
        """Return draws whose mean of any f, times Ẑ, is unbiased for the target's integral of f.

        That holds for the last particles, and an invariant move keeps it true of each later state.
        """
        size = max(_FEWEST_PARTICLES, math.ceil(draws / _DRAWS_PER_PARTICLE))
        run = self._schedule(self.stages).run(size, rng)
        particles = Particles(run.theta, {self._posterior: run.log_densities})
        # The last states are left over, so no particle may be more likely than another to be last.
        particles = particles.take(rng.permutation(size), self._end)
        states = math.ceil(draws / size)
        theta = np.empty((size, states, particles.theta.shape[1]))
        log_densities = np.empty((size, states))
        for state in range(states):
            for _ in range(math.ceil(_FEWEST_LEAPS_PER_DRAW / self._move.leaps)):
                particles = advance(self._move, particles, self._end, rng)[0]
            theta[:, state], log_volumes = self._preconditioner.colour(particles.theta)
            log_densities[:, state] = particles.values[self._posterior] - log_volumes
        flat = theta.reshape(size * states, -1)
        return run._replace(theta=flat[:draws], log_densities=log_densities.ravel()[:draws])


def _tuned_orbit(
    particles: Particles, target: Target, length: float, rng: np.random.Generator
) -> Orbit:
    """Find the step, given draws of the target and the length of a trajectory."""
    steps = [_STEPS.longest / 2]
    for _ in range(_TUNING_ROUNDS):
        particles, _, accepted = advance(Orbit.spanning(length, steps[-1]), particles, target, rng)
        steps.append(_STEPS.after(steps[-1], accepted.mean()))
    return Orbit.spanning(length, float(np.median(steps[_TUNING_ROUNDS // 2 :])))
