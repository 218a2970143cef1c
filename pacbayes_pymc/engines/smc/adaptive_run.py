"""The adaptive run, which picks the temperatures, proposals and move counts of a schedule."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import scipy

from pacbayes_pymc.core.weights import effective_share, log_mean
from pacbayes_pymc.engines.densities.scales import robust_units
from pacbayes_pymc.engines.frozen_schedule import (
    FrozenSchedule,
    Stage,
    Start,
    require_survivors,
    reweight,
)
from pacbayes_pymc.engines.metropolis import Move, Survey, advance
from pacbayes_pymc.engines.particles import Particles, Target, blend
from pacbayes_pymc.engines.smc.moves import MOVES
from pacbayes_pymc.errors import PacBayesError

# Limits on the time that a hopeless target can take.
_MOST_STAGES = 2000
_MOST_SWEEPS = 120
_MOST_SHORTCUTS = 3
# Errors add up over more stages than this, so a frozen run doubles their moves.
_SHORT_SCHEDULE = 3
# The last stage's moves are repeated until next to no correlation is left, time allowing. A
# measured correlation is noisy, so it is believed only within a range.
_FINAL_CORRELATION = 0.004
_MOST_REPEATS = 6
_CREDIBLE_CORRELATIONS = (0.05, 0.9)
# Enough to reach mass that a fitted start misses, and little to waste where there is none.
_RESERVE_SHARE = 0.05
# From a good fitted start a run takes this many stages, and one more for every few parameters.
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


# On the way from the prior a rough cloud will do. A shortcut's schedule is the one that is run.
_FROM_PRIOR = AdaptationTargets(kept=0.5, correlation=0.5, most_sweeps=25)
_FROM_FIT = AdaptationTargets(kept=0.7, correlation=0.3, most_sweeps=50)
# Whole numbers often mix too slowly to wait for, so their fitted start must do more of the work.
_WITH_WHOLE_NUMBERS = replace(_FROM_FIT, most_sweeps=8)


@dataclass(frozen=True, eq=False)
class Cloud:
    """An adaptive run's particles, the schedule that led to them, and its (biased) ln Z.

    A cloud that `lagged` behind a target on its way has caught up since, but its ln Z may be far
    too low. A `shortcut` mends that.
    """

    particles: Particles
    schedule: FrozenSchedule
    log_normalizer: float = 0.0
    correlation: float = 0.0
    lagged: bool = False

    def final_schedule(self) -> FrozenSchedule:
        """Return the schedule with more moves, at the end enough to separate all copies."""
        *stages, last = self.schedule.stages
        if len(stages) > _SHORT_SCHEDULE:
            stages = [Stage(stage.target, stage.moves * 2) for stage in stages]
        correlation = np.clip(self.correlation, *_CREDIBLE_CORRELATIONS)
        repeats = math.ceil(math.log(_FINAL_CORRELATION) / math.log(correlation))
        last = Stage(last.target, last.moves * min(_MOST_REPEATS, repeats))
        return replace(self.schedule, stages=(*stages, last))


@dataclass(eq=False)
class AdaptiveRun:
    """Leads clouds from target to target. Its own particles are never certified.

    `undefined` counts the NaN values that it has met.
    """

    discrete: np.ndarray
    size: int
    rng: np.random.Generator
    undefined: int = field(default=0, init=False)
    _last: dict[type[Move], Move] = field(default_factory=dict, init=False, repr=False)

    def begin(self, start: Start) -> Cloud:
        """Draw a first cloud."""
        with np.errstate(all="ignore"):
            return Cloud(start.particles(self.size, self.rng), FrozenSchedule(start))

    def travel(
        self, cloud: Cloud, end: Target, aims: AdaptationTargets = _FROM_PRIOR
    ) -> Iterator[Cloud]:
        """Yield the cloud after each stage on the way to `end`; there is at least one."""
        start = cloud.schedule.start
        for _ in range(_MOST_STAGES):
            with np.errstate(all="ignore"):
                here = cloud.schedule.target
                particles = cloud.particles.scored(end)
                self.undefined += particles.undefined
                share = next_share(particles.log_ratio(end, here), aims.kept)
                target = blend(here, end, share)
                particles, log_weights, _ = reweight(particles, here, target, self.size, self.rng)
                particles, moves, correlation, lagged = self._mix(particles, target, aims)
            schedule = FrozenSchedule(start, (*cloud.schedule.stages, Stage(target, moves)))
            log_normalizer = cloud.log_normalizer + log_mean(log_weights)
            cloud = Cloud(particles, schedule, log_normalizer, correlation, lagged or cloud.lagged)
            yield cloud
            if share >= 1:
                return
        raise PacBayesError(
            f"The sampler did not reach the posterior in {_MOST_STAGES} stages. Use priors that "
            "are closer to the scale of the data."
        )

    def arrive(self, cloud: Cloud, end: Target, aims: AdaptationTargets = _FROM_PRIOR) -> Cloud:
        """Return the cloud at `end`."""
        return deque(self.travel(cloud, end, aims), maxlen=1).pop()

    def shortcut(self, theta: np.ndarray, end: Target, reserve: Start | None = None) -> Cloud:
        """Reach `end` from a density fitted to rough draws of it, in place of the prior.

        Such a way is short, so its ln Z varies little. It needs `end` to hold the prior's
        normalised density, where one from the prior needs it only up to a constant. A small
        share of the first draws comes from `reserve`, for mass that `theta` may have left behind.
        """
        undefined = self.undefined
        aims = _WITH_WHOLE_NUMBERS if self.discrete.any() else _FROM_FIT
        usual_stages = _SHORTCUT_STAGES + theta.shape[1] / _PARAMETERS_PER_STAGE
        for _ in range(_MOST_SHORTCUTS):
            start = Start.fitted(theta, self.discrete)
            if reserve:
                start = start.mixed_with(reserve, _RESERVE_SHARE)
            cloud = self.arrive(self.begin(start), end, aims)
            # A lag shows that the draws were poor, and so does a long way unless the target is hard
            # enough to need a reserve. The new draws are better if they mixed.
            long = len(cloud.schedule.stages) > usual_stages and reserve is None
            if not (cloud.lagged or long) or cloud.correlation >= aims.correlation:
                break
            theta = cloud.particles.theta
        self.undefined = undefined  # the far tails of a proposal say nothing about the model
        return cloud

    def _mix(
        self, particles: Particles, target: Target, aims: AdaptationTargets
    ) -> tuple[Particles, tuple[Move, ...], float, bool]:
        """Move until the particles forget where they were, and the cloud stands still.

        Also return the moves that did it, the correlation that is left, and whether it lagged.
        """
        moves = self._offered(Survey(particles.theta, target, self.discrete))
        resemblance = _Resemblance(particles, target)
        made: list[Move] = []
        calm = 0  # sweeps without drift, which alone count towards the limit
        for sweep in range(_MOST_SWEEPS):
            for place, move in enumerate(moves):
                particles, proposal, accepted = advance(move, particles, target, self.rng)
                moves[place] = self._last[type(move)] = move.tuned(proposal, accepted)
            made += moves
            correlation, drift = resemblance.compare(particles)
            if drift is not None:
                # One sweep that drifts is usual after resampling, and no sign of a long way.
                heading = drift if sweep else 0.0
                moves = self._offered(Survey(particles.theta, target, self.discrete, heading))
                continue
            calm += 1
            if correlation < aims.correlation or calm == aims.most_sweeps:
                break
            refit = sweep > 0 and calm <= _REFITTING_SWEEPS
            settled = [move.settled(particles.theta, refit) for move in moves]
            moves = [move for move in settled if move is not None]
        return particles, tuple(made), correlation, sweep > calm

    def _offered(self, survey: Survey) -> list[Move]:
        return [move for kind in MOVES for move in kind.offered(survey, self._last.get(kind))]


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


# Features are cut off at this many spreads, so that strays do not decide.
_FARTHEST = 3
# A mean has drifted if it moves by this many spreads, plus so many times what chance gives.
_LEAST_DRIFT = 0.05
_NOISE_MARGIN = 1.5
# Half of the noise is taken off a correlation, up to this much noise: small clouds must mix too.
_MOST_NOISE = 0.15
_LEAST_NORM = 1e-9  # a constant feature has none


class _Resemblance:
    """Measures how much moved particles still resemble their starting points."""

    def __init__(self, particles: Particles, target: Target) -> None:
        self._target = target
        self._latest = self._features(particles)
        self._units = robust_units(self._latest)
        self._first = self._standardise(self._latest)

    def _features(self, particles: Particles) -> np.ndarray:
        return np.column_stack([particles.theta, particles.log_density(self._target)])

    def _standardise(self, features: np.ndarray) -> np.ndarray:
        tame = self._units.tamed(features, _FARTHEST)
        tame -= tame.mean(axis=0)
        return tame / (np.linalg.norm(tame, axis=0) + _LEAST_NORM)

    def compare(self, particles: Particles) -> tuple[float, np.ndarray | None]:
        """Return the slowest parameter's correlation, less noise, and the last sweep's drift.

        A cloud that lags behind its target shifts as a whole, though each particle may have
        forgotten its start. The drift is None if noise explains it.
        """
        features = self._features(particles)
        # The largest of this many chance correlations.
        noise = math.sqrt(2 * math.log(features.shape[1]) / len(features))
        correlation = (self._first * self._standardise(features)).sum(axis=0).max()
        now, before = (self._units.tamed(own, _FARTHEST) for own in (features, self._latest))
        shift = (now - before).mean(axis=0)
        shift[np.abs(shift) < _LEAST_DRIFT + _NOISE_MARGIN * noise] = 0
        self._latest = features
        drift = None
        if shift.any():
            drift = (shift / np.abs(shift).max() * self._units.spread)[:-1]
            self._units = robust_units(features)
        return float(correlation) - min(noise, _MOST_NOISE) / 2, drift
