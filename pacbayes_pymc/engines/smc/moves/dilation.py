"""The move for funnels, where a scale such as σ shrinks together with the other parameters."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pacbayes_pymc.engines.densities.mixture import TINY, Mixture, squared_lengths
from pacbayes_pymc.engines.particles import Target, is_smooth
from pacbayes_pymc.engines.smc.moves.protocol import Move, Proposal, StepRule, Survey

# A random walk along one line does best at about this acceptance.
_STEPS = StepRule(acceptance=0.45, gain=2, longest=2.0)
# Whitened positions are cut off here, so that strays do not set the axis.
_FARTHEST = 4
# A second round measures the widths across the axis that the first has found.
_ROUNDS = 2
# A funnel is clear if width and height correlate by this, plus so many times what chance gives.
_CLEAR_CORRELATION = 0.2
_NOISE_MARGIN = 1.5


@dataclass(frozen=True, eq=False)
class Dilation(Move):
    """A step along a funnel.

    In whitened coordinates it multiplies all that is across `axis` by exp(ε), and goes `slope` · ε
    along it. A step of −ε undoes that.
    """

    columns: np.ndarray
    frame: Mixture
    axis: np.ndarray
    slope: float
    step: float = 0.4

    @classmethod
    def offered(cls, survey: Survey, last: Self | None) -> list[Self]:
        """Serve a cloud that is shaped like a funnel."""
        # Beside weak moves in many dimensions, a dilation would hide how little they achieve.
        weak = survey.wants_gradients and not is_smooth(survey.target)
        if weak or not len(survey.real):
            return []
        move = cls.fitted(survey.theta, survey.real, survey.frame)
        if move is None:
            return []
        return [replace(move, step=last.step) if last else move]

    @classmethod
    def fitted(cls, theta: np.ndarray, columns: np.ndarray, frame: Mixture) -> Self | None:
        """Find the direction in which the cloud widens, if it clearly does."""
        white = frame.whiten(theta[:, columns])[0]
        size, d = white.shape
        tame = np.clip(white, -_FARTHEST, _FARTHEST)
        tame -= tame.mean(axis=0)
        across = white
        for _ in range(_ROUNDS):
            widths = np.log(squared_lengths(across) + TINY) / 2
            widths -= widths.mean()
            slopes = widths @ tame / (widths @ widths)
            slope = float(np.linalg.norm(slopes))
            axis = slopes / slope
            across = white - np.outer(white @ axis, axis)
        correlation = slope * widths.std() / (tame @ axis).std()
        clear = correlation > _CLEAR_CORRELATION + _NOISE_MARGIN * math.sqrt(d / size)
        return cls(columns, frame, axis, slope) if clear and d > 1 else None

    def propose(self, theta: np.ndarray, target: Target, rng: np.random.Generator) -> Proposal:
        """Go up or down the funnel."""
        size = len(theta)
        white = self.frame.whiten(theta[:, self.columns])[0]
        change = self.step * rng.standard_normal(size)
        along = white @ self.axis
        white = np.exp(change)[:, None] * (white - np.outer(along, self.axis))
        white += np.outer(along + self.slope * change, self.axis)
        result = theta.copy()
        result[:, self.columns] = self.frame.colour(white, np.zeros(size, int))
        return Proposal(result, (len(self.columns) - 1) * change)

    def tuned(self, proposal: Proposal, accepted: np.ndarray) -> Self:
        """Tune the step."""
        return replace(self, step=_STEPS.after(self.step, accepted.mean()))
