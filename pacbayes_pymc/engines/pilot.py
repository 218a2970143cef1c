"""The adaptive run, which picks the temperatures, proposals and move counts of a route."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import scipy

from pacbayes_pymc.core.weights import effective_share
from pacbayes_pymc.engines.memory import Memory
from pacbayes_pymc.engines.moves import (
    Autoregressive,
    Dilation,
    Hamiltonian,
    Lattice,
    Move,
    Stride,
    advance,
)
from pacbayes_pymc.engines.particles import Particles, Target, blend, is_smooth
from pacbayes_pymc.engines.route import Route, Stage, Start, require_survivors, reweight
from pacbayes_pymc.engines.starts import fitted_start, heavy_tailed
from pacbayes_pymc.errors import PacBayesError

GRADIENTS_FROM = 13
# Limits on the time that a hopeless target can take.
_MOST_STAGES = 2000
_MOST_SWEEPS = 120
_MOST_SHORTCUTS = 3
# Errors add up over more stages than this, so a frozen run doubles their moves.
_SHORT_ROUTE = 3
# The last stage's moves are repeated until next to no correlation is left, time allowing. A
# measured correlation is noisy, so it is believed only within a range.
_FINAL_CORRELATION = 0.004
_MOST_REPEATS = 6
_CREDIBLE_CORRELATIONS = (0.05, 0.9)


@dataclass(frozen=True)
class Care:
    """The share of weight that a stage keeps, and how far its moves must decorrelate."""

    kept: float
    correlation: float
    most_sweeps: int


SCOUTING = Care(kept=0.5, correlation=0.5, most_sweeps=25)
EXACTING = Care(kept=0.7, correlation=0.3, most_sweeps=50)
# Whole numbers often mix too slowly to wait for, so their fitted start must do more of the work.
BRISK = replace(EXACTING, most_sweeps=8)


@dataclass(frozen=True, eq=False)
class Cloud:
    """The pilot's particles, the route that led to them, and its (biased) estimate of ln Z.

    A cloud that `lagged` behind a target on its way has caught up since, but its ln Z may be far
    too low. A `shortcut` mends that.
    """

    particles: Particles
    route: Route
    log_normalizer: float = 0.0
    correlation: float = 0.0
    lagged: bool = False

    def final_route(self) -> Route:
        """Return the route with more moves, at the end enough to separate all copies."""
        *stages, last = self.route.stages
        if len(stages) > _SHORT_ROUTE:
            stages = [Stage(stage.target, stage.moves * 2) for stage in stages]
        correlation = np.clip(self.correlation, *_CREDIBLE_CORRELATIONS)
        repeats = math.ceil(math.log(_FINAL_CORRELATION) / math.log(correlation))
        last = Stage(last.target, last.moves * min(_MOST_REPEATS, repeats))
        return replace(self.route, stages=(*stages, last))


@dataclass(eq=False)
class Pilot:
    """Leads clouds from target to target. Its own particles are never certified."""

    discrete: np.ndarray
    size: int
    rng: np.random.Generator

    undefined: int = 0
    _hamiltonian_step: float = 1.5
    _dilation_step: float = 0.4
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
                particles, moves, correlation, lagged = self._mix(particles, target, care)
            route = replace(cloud.route, stages=(*cloud.route.stages, Stage(target, moves)))
            log_normalizer = cloud.log_normalizer + gain
            cloud = Cloud(particles, route, log_normalizer, correlation, lagged or cloud.lagged)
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
        undefined, care = self.undefined, BRISK if self.discrete.any() else EXACTING
        for _ in range(_MOST_SHORTCUTS):
            start = fitted_start(theta, self.discrete)
            start = start.mixed_with(reserve, 0.05) if reserve else start
            cloud = self.arrive(self.begin(start), end, care)
            # A lag shows that the draws were poor, and so does a long way unless the target is hard
            # enough to need a reserve. The new draws are better if they mixed.
            long = len(cloud.route.stages) > 2 + theta.shape[1] / 12 and reserve is None
            if not (cloud.lagged or long) or cloud.correlation >= care.correlation:
                break
            theta = cloud.particles.theta
        self.undefined = undefined  # the far tails of a proposal say nothing about the model
        return cloud

    def _mix(
        self, particles: Particles, target: Target, care: Care
    ) -> tuple[Particles, tuple[Move, ...], float, bool]:
        """Move until the particles forget where they were, and the cloud stands still.

        Also return the moves that did it, the correlation that is left, and whether it lagged.
        """
        moves = self._moves(particles.theta, target)
        memory = Memory(particles, target)
        made: list[Move] = []
        calm = 0  # sweeps without drift, which alone count towards the limit
        for sweep in range(_MOST_SWEEPS):
            for place, move in enumerate(moves):
                particles, proposal, accepted = advance(move, particles, target, self.rng)
                moves[place] = move.tuned(proposal, accepted)
            made += moves
            correlation, drift = memory.compare(particles)
            calm += drift is None
            if drift is None and (correlation < care.correlation or calm == care.most_sweeps):
                break
            if drift is not None:
                self._remember(moves)
                moves = self._moves(particles.theta, target)
                if sweep and (direction := drift * ~self.discrete).any():
                    moves.append(Stride(direction))
            else:
                moves = [move for move in moves if not isinstance(move, Stride)]
                if sweep and calm <= 2 and isinstance(first := moves[0], Autoregressive):
                    richer = heavy_tailed(particles.theta[:, first.columns])
                    moves[0] = replace(first, mixture=richer)
        self._remember(moves)
        return particles, tuple(made), correlation, sweep > calm

    def _remember(self, moves: list[Move]) -> None:
        """Keep the tuning for the next moves."""
        for move in moves:
            if isinstance(move, Hamiltonian):
                self._hamiltonian_step = move.step
            elif isinstance(move, Dilation):
                self._dilation_step = move.step
            elif isinstance(move, Autoregressive):
                self._last = move

    def _moves(self, theta: np.ndarray, target: Target) -> list[Move]:
        moves: list[Move] = []
        real, whole = np.flatnonzero(~self.discrete), np.flatnonzero(self.discrete)
        if len(real):
            mixture = heavy_tailed(theta[:, real], 1)
            moves.append(
                replace(self._last, mixture=mixture)
                if self._last
                else Autoregressive(real, mixture)
            )
            # Beside weak moves in many dimensions, a dilation would hide how little they achieve.
            weak = len(real) >= GRADIENTS_FROM and not is_smooth(target)
            if not weak and (dilation := Dilation.fitted(theta, real, mixture)):
                moves.append(replace(dilation, step=self._dilation_step))
        if len(real) >= GRADIENTS_FROM and is_smooth(target):
            moves.append(Hamiltonian.fitted(theta, target, real, self._hamiltonian_step))
        if len(whole):
            moves += [Lattice.fitted(theta, whole)] * math.ceil(len(whole) / 2)
        return moves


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
