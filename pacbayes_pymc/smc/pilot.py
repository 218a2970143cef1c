"""The adaptive run, which picks the temperatures, proposals and move counts of a route."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import scipy

from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.smc.mixture import Mixture, fit_mixture, robust_units
from pacbayes_pymc.smc.moves import Autoregressive, Hamiltonian, Lattice, Move, advance
from pacbayes_pymc.smc.particles import Particles, Target, Term, blend, is_smooth
from pacbayes_pymc.smc.route import Route, Stage, Start, require_survivors, reweight
from pacbayes_pymc.smc.weights import effective_share

GRADIENTS_FROM = 13
_MOST_COMPONENTS = 8
_MOST_STAGES = 2000


@dataclass(frozen=True)
class Care:
    """The share of weight that a stage keeps, and how far its moves must decorrelate."""

    kept: float
    correlation: float
    most_sweeps: int


SCOUTING = Care(kept=0.5, correlation=0.5, most_sweeps=25)
EXACTING = Care(kept=0.7, correlation=0.3, most_sweeps=50)


@dataclass(frozen=True, eq=False)
class Cloud:
    """The pilot's particles, the route that led to them, and its (biased) estimate of ln Z."""

    particles: Particles
    route: Route
    log_normalizer: float = 0.0
    correlation: float = 0.0


@dataclass(eq=False)
class Pilot:
    """Leads clouds from target to target. Its own particles are never certified."""

    discrete: np.ndarray
    size: int
    rng: np.random.Generator

    undefined: int = 0
    _hamiltonian_step: float = 1.5
    _last: Autoregressive | None = field(default=None, repr=False)

    def begin(self, start: Start) -> Cloud:
        """Draw a first cloud."""
        with np.errstate(all="ignore"):
            return Cloud(start.particles(self.size, self.rng), Route(start))

    def travel(self, cloud: Cloud, end: Target, care: Care = SCOUTING) -> Iterator[Cloud]:
        """Yield the cloud after each stage on the way to `end`; there is at least one."""
        for _ in range(_MOST_STAGES):
            with np.errstate(all="ignore"):
                here = cloud.route.target
                particles = cloud.particles.scored(end)
                self.undefined += particles.undefined
                share = next_share(particles.log_ratio(end, here), care.kept)
                target = blend(here, end, share)
                particles, gain = reweight(particles, here, target, self.size, self.rng)
                particles, moves, correlation = self._mix(particles, target, care)
            route = replace(cloud.route, stages=(*cloud.route.stages, Stage(target, moves)))
            cloud = Cloud(particles, route, cloud.log_normalizer + gain, correlation)
            yield cloud
            if share >= 1:
                return
        raise PacBayesError(
            f"The sampler did not reach the posterior in {_MOST_STAGES} stages. Use priors that "
            "are closer to the scale of the data."
        )

    def arrive(self, cloud: Cloud, end: Target, care: Care = SCOUTING) -> Cloud:
        """Return the cloud at `end`."""
        for reached in self.travel(cloud, end, care):
            cloud = reached
        return cloud

    def shortcut(self, theta: np.ndarray, end: Target, reserve: Start | None = None) -> Cloud:
        """Reach `end` from a density fitted to rough draws of it, in place of the prior.

        Such a route is short, so its ln Z varies little. It needs `end` to hold the prior's
        normalised density, where a route from the prior needs it only up to a constant. A small
        share of the first draws comes from `reserve`, for mass that `theta` may have left behind.
        """
        wide = _proposal(theta, _MOST_COMPONENTS)
        start = Start(wide.draw, {Term(wide.log_density, wide.gradient): 1.0})
        start = start.mixed_with(reserve, 0.05) if reserve else start
        undefined = self.undefined
        cloud = self.arrive(self.begin(start), end, EXACTING)
        self.undefined = undefined  # the far tails of a proposal say nothing about the model
        return cloud

    def finish(self, cloud: Cloud) -> Route:
        """Return the cloud's route with more moves, at the end enough to separate all copies."""
        *stages, last = cloud.route.stages
        if len(stages) > 3:
            stages = [Stage(stage.target, stage.moves * 2) for stage in stages]
        decay = math.log(min(max(cloud.correlation, 0.05), 0.9))
        repeats = min(6, math.ceil(math.log(0.004) / decay))
        return replace(cloud.route, stages=(*stages, Stage(last.target, last.moves * repeats)))

    def _mix(
        self, particles: Particles, target: Target, care: Care
    ) -> tuple[Particles, tuple[Move, ...], float]:
        """Move until the particles forget where they were; return the moves that did it."""
        moves = self._moves(particles.theta, target)
        memory = _Memory(particles, target)
        made: list[Move] = []
        for sweep in range(care.most_sweeps):
            for place, move in enumerate(moves):
                particles, proposal, accepted = advance(move, particles, target, self.rng)
                moves[place] = move.tuned(proposal, accepted)
            made += moves
            if (correlation := memory.correlation(particles)) < care.correlation:
                break
            if sweep == 1 and isinstance(first := moves[0], Autoregressive):
                richer = _proposal(particles.theta[:, first.columns], _MOST_COMPONENTS)
                moves[0] = replace(first, mixture=richer)
        for move in moves:
            if isinstance(move, Hamiltonian):
                self._hamiltonian_step = move.step
            elif isinstance(move, Autoregressive):
                self._last = move
        return particles, tuple(made), correlation

    def _moves(self, theta: np.ndarray, target: Target) -> list[Move]:
        moves: list[Move] = []
        real, whole = np.flatnonzero(~self.discrete), np.flatnonzero(self.discrete)
        if len(real):
            mixture = _proposal(theta[:, real], 1)
            moves.append(
                replace(self._last, mixture=mixture)
                if self._last
                else Autoregressive(real, mixture)
            )
        if len(real) >= GRADIENTS_FROM and is_smooth(target):
            moves.append(Hamiltonian.fitted(theta, target, real, self._hamiltonian_step))
        if len(whole):
            moves += [Lattice.fitted(theta, whole)] * math.ceil(len(whole) / 2)
        return moves


def _proposal(theta: np.ndarray, components: int) -> Mixture:
    """Fit a density with tails on the heavy side, as a particle beyond them would never move."""
    fitted = fit_mixture(theta, components)
    return replace(fitted, degrees=min(fitted.degrees, max(6.0, 0.8 * theta.shape[1])))


class _Memory:
    """Measures how much moved particles still resemble their starting points."""

    def __init__(self, particles: Particles, target: Target) -> None:
        self._target = target
        features = self._features(particles)
        self._centre, self._spread = robust_units(features)
        self._before = self._standardise(features)

    def _features(self, particles: Particles) -> np.ndarray:
        return np.column_stack([particles.theta, particles.log_density(self._target)])

    def _standardise(self, features: np.ndarray) -> np.ndarray:
        tame = np.clip((features - self._centre) / self._spread, -3, 3)
        tame -= tame.mean(axis=0)
        return tame / (np.linalg.norm(tame, axis=0) + 1e-9)

    def correlation(self, particles: Particles) -> float:
        """Return the correlation of the slowest parameter, less what noise alone would show."""
        after = self._standardise(self._features(particles))
        noise = math.sqrt(2 * math.log(after.shape[1]) / len(after))
        return float((self._before * after).sum(axis=0).max()) - min(noise, 0.15) / 2


def next_share(log_ratio: np.ndarray, kept: float) -> float:
    """Return how far to go so that the surviving particles keep this share of their weight."""
    require_survivors(log_ratio)
    slope = log_ratio[np.isfinite(log_ratio)]
    slope = slope - slope.max()
    if effective_share(slope) >= kept:
        return 1.0

    def excess(log_share: float) -> float:
        return effective_share(math.exp(log_share) * slope) - kept

    safe = -math.log(-slope.min()) - 3
    return math.exp(scipy.optimize.brentq(excess, safe, 0.0, xtol=0.02))
