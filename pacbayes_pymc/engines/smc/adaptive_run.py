"""The adaptive run, which picks the temperatures, proposals and move counts of a route."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import scipy

from pacbayes_pymc.core.weights import effective_share, log_mean
from pacbayes_pymc.engines.densities.starts import fitted_start
from pacbayes_pymc.engines.particles import Particles, Target, blend
from pacbayes_pymc.engines.smc.frozen_schedule import (
    FrozenSchedule,
    Stage,
    Start,
    require_survivors,
    reweight,
)
from pacbayes_pymc.engines.smc.memory import Memory
from pacbayes_pymc.engines.smc.moves import MOVES
from pacbayes_pymc.engines.smc.moves.protocol import Move, Survey, advance
from pacbayes_pymc.errors import PacBayesError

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
# Enough to reach mass that a fitted start misses, and little to waste where there is none.
_RESERVE_SHARE = 0.05
# From a good fitted start a route takes this many stages, and one more for every few parameters.
_SHORTCUT_STAGES = 2
_PARAMETERS_PER_STAGE = 12
# A dear fit of the moves is offered in this many calm sweeps; later the cloud hardly changes.
_REFITTING_SWEEPS = 2
# At the shortest stage that is tried the log weights span e⁻³, so nearly all weight is kept. A
# stage's length need be right only to 2%.
_LOG_SHORTEST_SPAN = -3
_LOG_SHARE_TOLERANCE = 0.02


@dataclass(frozen=True)
class AdaptationTargets:
    """The share of weight that a stage keeps, and how far its moves must decorrelate."""

    kept: float
    correlation: float
    most_sweeps: int


# On the way from the prior a rough cloud will do. A shortcut's route is the one that is run.
SCOUTING = AdaptationTargets(kept=0.5, correlation=0.5, most_sweeps=25)
EXACTING = AdaptationTargets(kept=0.7, correlation=0.3, most_sweeps=50)
# Whole numbers often mix too slowly to wait for, so their fitted start must do more of the work.
BRISK = replace(EXACTING, most_sweeps=8)


@dataclass(frozen=True, eq=False)
class Cloud:
    """The pilot's particles, the route that led to them, and its (biased) estimate of ln Z.

    A cloud that `lagged` behind a target on its way has caught up since, but its ln Z may be far
    too low. A `shortcut` mends that.
    """

    particles: Particles
    route: FrozenSchedule
    log_normalizer: float = 0.0
    correlation: float = 0.0
    lagged: bool = False

    def final_route(self) -> FrozenSchedule:
        """Return the route with more moves, at the end enough to separate all copies."""
        *stages, last = self.route.stages
        if len(stages) > _SHORT_ROUTE:
            stages = [Stage(stage.target, stage.moves * 2) for stage in stages]
        correlation = np.clip(self.correlation, *_CREDIBLE_CORRELATIONS)
        repeats = math.ceil(math.log(_FINAL_CORRELATION) / math.log(correlation))
        last = Stage(last.target, last.moves * min(_MOST_REPEATS, repeats))
        return replace(self.route, stages=(*stages, last))


@dataclass(eq=False)
class AdaptiveRun:
    """Leads clouds from target to target. Its own particles are never certified.

    It asks each of the `kinds` of move what it offers for a cloud. `undefined` counts the NaN
    values that it has met.
    """

    discrete: np.ndarray
    size: int
    rng: np.random.Generator
    kinds: tuple[type[Move], ...] = MOVES
    undefined: int = field(default=0, init=False)
    _last: dict[type[Move], Move] = field(default_factory=dict, init=False, repr=False)

    def begin(self, start: Start) -> Cloud:
        """Draw a first cloud."""
        with np.errstate(all="ignore"):
            return Cloud(start.particles(self.size, self.rng), FrozenSchedule(start))

    def travel(
        self, cloud: Cloud, end: Target, care: AdaptationTargets = SCOUTING
    ) -> Iterator[Cloud]:
        """Yield the cloud after each stage on the way to `end`; there is at least one."""
        for _ in range(_MOST_STAGES):
            with np.errstate(all="ignore"):
                here = cloud.route.target
                particles = cloud.particles.scored(end)
                self.undefined += particles.undefined
                share = next_share(particles.log_ratio(end, here), care.kept)
                target = blend(here, end, share)
                particles, log_weights, _ = reweight(particles, here, target, self.size, self.rng)
                particles, moves, correlation, lagged = self._mix(particles, target, care)
            route = replace(cloud.route, stages=(*cloud.route.stages, Stage(target, moves)))
            log_normalizer = cloud.log_normalizer + log_mean(log_weights)
            cloud = Cloud(particles, route, log_normalizer, correlation, lagged or cloud.lagged)
            yield cloud
            if share >= 1:
                return
        raise PacBayesError(
            f"The sampler did not reach the posterior in {_MOST_STAGES} stages. Use priors that "
            "are closer to the scale of the data."
        )

    def arrive(self, cloud: Cloud, end: Target, care: AdaptationTargets = SCOUTING) -> Cloud:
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
        undefined = self.undefined
        care = BRISK if self.discrete.any() else EXACTING
        usual_stages = _SHORTCUT_STAGES + theta.shape[1] / _PARAMETERS_PER_STAGE
        for _ in range(_MOST_SHORTCUTS):
            start = fitted_start(theta, self.discrete)
            if reserve:
                start = start.mixed_with(reserve, _RESERVE_SHARE)
            cloud = self.arrive(self.begin(start), end, care)
            # A lag shows that the draws were poor, and so does a long way unless the target is hard
            # enough to need a reserve. The new draws are better if they mixed.
            long = len(cloud.route.stages) > usual_stages and reserve is None
            if not (cloud.lagged or long) or cloud.correlation >= care.correlation:
                break
            theta = cloud.particles.theta
        self.undefined = undefined  # the far tails of a proposal say nothing about the model
        return cloud

    def _mix(
        self, particles: Particles, target: Target, care: AdaptationTargets
    ) -> tuple[Particles, tuple[Move, ...], float, bool]:
        """Move until the particles forget where they were, and the cloud stands still.

        Also return the moves that did it, the correlation that is left, and whether it lagged.
        """
        moves = self._offered(Survey(particles.theta, target, self.discrete))
        memory = Memory(particles, target)
        made: list[Move] = []
        calm = 0  # sweeps without drift, which alone count towards the limit
        for sweep in range(_MOST_SWEEPS):
            particles, moves = self._sweep(particles, moves, target)
            made += moves
            correlation, drift = memory.compare(particles)
            if drift is not None:
                # One sweep that drifts is usual after resampling, and no sign of a long way.
                heading = drift if sweep else None
                moves = self._offered(Survey(particles.theta, target, self.discrete, heading))
                continue
            calm += 1
            if correlation < care.correlation or calm == care.most_sweeps:
                break
            refit = sweep > 0 and calm <= _REFITTING_SWEEPS
            settled = [move.settled(particles.theta, refit) for move in moves]
            moves = [move for move in settled if move is not None]
        return particles, tuple(made), correlation, sweep > calm

    def _offered(self, survey: Survey) -> list[Move]:
        return [move for kind in self.kinds for move in kind.offered(survey, self._last.get(kind))]

    def _sweep(
        self, particles: Particles, moves: list[Move], target: Target
    ) -> tuple[Particles, list[Move]]:
        """Make each move once; return the particles and the tuned moves."""
        tuned = []
        for move in moves:
            particles, proposal, accepted = advance(move, particles, target, self.rng)
            tuned.append(move.tuned(proposal, accepted))
        self._last |= {type(move): move for move in tuned}
        return particles, tuned


def next_share(log_ratio: np.ndarray, kept: float) -> float:
    """Return how far to go so that the surviving particles keep this share of their weight."""
    require_survivors(log_ratio)
    slope = log_ratio[np.isfinite(log_ratio)]
    slope = slope - slope.max()
    if effective_share(slope) >= kept:
        return 1.0

    def excess(log_share: float) -> float:
        return effective_share(math.exp(log_share) * slope) - kept

    shortest = _LOG_SHORTEST_SPAN - math.log(-slope.min())
    return math.exp(scipy.optimize.brentq(excess, shortest, 0.0, xtol=_LOG_SHARE_TOLERANCE))
