"""The NUTS pilot with all that it has found, so that each posterior starts from the nearest."""

import math
from dataclasses import dataclass, replace

import numpy as np

from pacbayes_pymc.core.draws import Tempering
from pacbayes_pymc.engines import diagnostics
from pacbayes_pymc.engines.nuts import pilot
from pacbayes_pymc.engines.nuts.bridge import Bridge
from pacbayes_pymc.engines.nuts.frame import Frame
from pacbayes_pymc.engines.problem import Density, Problem, evaluate
from pacbayes_pymc.errors import PacBayesError

# So many prior draws show a prior's range, and offer starts that meet a constraint.
_PRIOR_DRAWS = 100
# So many starts give four chains different ones, nearly always.
_STARTS = 50
# Beyond these shares of troubled draws, or this R-hat, a run is repeated in its own frame.
_MOST_DIVERGED = 0.01
_MOST_CUT_SHORT = 0.1
_MOST_R_HAT = 1.05
_MOST_RUNS = 3


@dataclass(frozen=True, eq=False)
class Sketch:
    """The pilot's draws of a posterior, the frozen run that they suggest, and its troubles."""

    theta: np.ndarray
    bridge: Bridge
    diverged: float
    mixing: diagnostics.Mixing


class NutsScout:
    """Runs NUTS once for each posterior, and again in better coordinates if that went badly."""

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self._problem = problem
        self._rng = rng
        self._sketches: dict[object, dict[float, Sketch]] = {}
        self._latest: Sketch | None = None

    def sketch(self, tempering: Tempering) -> Sketch:
        """Return the sketch of a posterior."""
        sketches = self._sketches.setdefault(tempering.energy_key, {})
        if tempering.rate not in sketches:
            sketches[tempering.rate] = self._explored(tempering, self._departure(tempering))
        self._latest = sketches[tempering.rate]
        return self._latest

    def start_from(self, chains: pilot.Chains, tempering: Tempering) -> None:
        """Take another sampler's draws in place of a run, if they are as good as one."""
        density = self._density(tempering)
        theta = chains.positions.reshape(-1, chains.positions.shape[2])
        values, forces = evaluate(density, theta)
        valid = np.isfinite(values + forces.sum(axis=1))
        if not valid.all() or not diagnostics.are_draws_of(theta, forces):
            return
        frame = Frame.fitted(theta, forces, self._problem.labels)
        self._latest = self._sketch(chains, frame, density)
        self._sketches[tempering.energy_key] = {tempering.rate: self._latest}

    def _density(self, tempering: Tempering) -> Density:
        assert self._problem.smooth is not None
        return self._problem.smooth(tempering, self._problem.potential is not None)

    def _departure(self, tempering: Tempering) -> Sketch | None:
        sketches = self._sketches[tempering.energy_key]
        if sketches and tempering.rate:
            rates = filter(None, sketches)
            nearest = min(rates, key=lambda rate: abs(math.log(rate / tempering.rate)), default=0)
            return sketches[nearest]
        # From afar a clipped loss is flat, and only the likelihood leads to the good hypotheses.
        if self._latest is None and tempering.loss is not None and self._problem.flat_loss:
            return self.sketch(replace(tempering, rate=1.0, loss=None))
        return self._latest

    def _explored(self, tempering: Tempering, departure: Sketch | None) -> Sketch:
        density = self._density(tempering)
        frame = departure and departure.bridge.frame
        theta = self._first_starts(density) if departure is None else departure.theta
        for run in range(1, _MOST_RUNS + 1):
            chains = self._run(density, frame, theta)
            theta = chains.positions.reshape(-1, theta.shape[1])
            forces = np.nan_to_num(evaluate(density, theta)[1], posinf=0, neginf=0)
            had_frame = frame is not None
            frame = Frame.fitted(theta, forces, self._problem.labels)
            stiff = chains.cut_short > _MOST_CUT_SHORT or chains.diverged > _MOST_DIVERGED
            r_hat = diagnostics.Mixing.of(chains.positions).r_hat.max()
            # Chains that a frame has not brought together lie in different modes.
            settled = not stiff and r_hat <= _MOST_R_HAT
            if settled or run == _MOST_RUNS or (had_frame and r_hat > diagnostics.APART):
                break
        assert frame is not None
        return self._sketch(chains, frame, density)

    def _sketch(self, chains: pilot.Chains, frame: Frame, density: Density) -> Sketch:
        theta = chains.positions.reshape(-1, chains.positions.shape[2])
        bridge = Bridge.planned(frame, density, theta, self._rng)
        return Sketch(theta, bridge, chains.diverged, diagnostics.Mixing.of(chains.positions))

    def _run(self, density: Density, frame: Frame | None, theta: np.ndarray) -> pilot.Chains:
        starts = theta[:: max(1, len(theta) // _STARTS)]
        if frame is None:
            return pilot.run(density, starts, pilot.FROM_AFAR, self._rng)
        found = pilot.run(frame.carried(density), frame.whiten(starts), pilot.IN_A_FRAME, self._rng)
        return replace(found, positions=np.array([frame.colour(x)[0] for x in found.positions]))

    def _first_starts(self, density: Density) -> np.ndarray:
        """Scatter points near 0, as far as the prior allows. Failing that, take prior draws."""
        with np.errstate(all="ignore"):
            drawn = self._problem.prior.draw(_PRIOR_DRAWS, self._rng)
        known = np.where(np.isfinite(drawn), drawn, np.nan)
        low = np.nan_to_num(np.fmin.reduce(known), nan=-1.0)
        high = np.nan_to_num(np.fmax.reduce(known), nan=1.0)
        reach = np.minimum(1, (high - low) / 4)
        centre = np.clip(0, low + reach, high - reach)
        scattered = centre + reach * self._rng.uniform(-1, 1, (_STARTS, len(centre)))
        for points in (scattered, drawn):
            values, forces = evaluate(density, points)
            valid = np.isfinite(values + forces.sum(axis=1))
            if valid.any():
                return points[valid]
        raise PacBayesError(
            "NUTS found no point with a finite density and gradient to start from. Check that the "
            "responses lie in the likelihood's support and that the priors allow valid parameters "
            "(model.debug() helps), or use engine='smc'."
        )
