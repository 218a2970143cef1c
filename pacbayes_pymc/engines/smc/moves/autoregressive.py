"""The move that needs no gradient, and that carries particles between modes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pacbayes_pymc.core.weights import choose, log_sum, normalise
from pacbayes_pymc.engines.densities.mixture import Mixture, heavy_tailed, squared_lengths
from pacbayes_pymc.engines.particles import Target
from pacbayes_pymc.engines.smc.moves.protocol import Move, Proposal, StepRule, Survey, jitter

# A random walk does best at about this acceptance. Longer steps would be jumps in all but name.
_STEPS = StepRule(acceptance=0.3, gain=2.5, longest=0.7)
# Some particles always jump and some always step, so that both rates can be measured. In between,
# the share of jumps rises steeply with their success, as one jump is worth many steps.
_FEWEST_JUMPS = 0.1
_MOST_JUMPS = 0.8
_JUMP_WORTH = 3


@dataclass(frozen=True, eq=False)
class Autoregressive(Move):
    """A Crank-Nicolson step that is reversible for a fitted mixture, or a fresh draw from it."""

    columns: np.ndarray
    mixture: Mixture
    step: float = _STEPS.longest
    jump_share: float = _MOST_JUMPS

    @classmethod
    def offered(cls, survey: Survey, last: Self | None) -> list[Self]:
        """Serve any continuous columns, at first with a single component."""
        if not len(survey.real):
            return []
        return [replace(last, mixture=survey.frame) if last else cls(survey.real, survey.frame)]

    def propose(self, theta: np.ndarray, target: Target, rng: np.random.Generator) -> Proposal:
        """Shrink towards the particle's component and add noise, or draw afresh."""
        mixture = self.mixture
        size = len(theta)
        d = len(self.columns)
        white = mixture.whiten(theta[:, self.columns])
        radii = squared_lengths(white)
        joint = mixture.log_joint(radii)
        jumped = rng.random(size) < self.jump_share
        own = choose(np.where(jumped[:, None], mixture.weights, normalise(joint).T), rng)
        everyone = np.arange(size)
        # A t is a normal with a hidden variance, drawn here given the position.
        variance = mixture.degrees + np.where(jumped, 0, radii[own, everyone])
        variance /= rng.chisquare(mixture.degrees + np.where(jumped, 0, d))
        step = np.where(jumped, 1.0, np.minimum(1.0, self.step * jitter(size, rng)))
        moved = np.sqrt(1 - step**2)[:, None] * white[own, everyone]
        moved += (step * np.sqrt(variance))[:, None] * rng.standard_normal((size, d))
        position = mixture.colour(moved, own)
        result = theta.copy()
        result[:, self.columns] = position
        return Proposal(result, log_sum(joint, axis=0) - mixture.log_density(position), jumped)

    def tuned(self, proposal: Proposal, accepted: np.ndarray) -> Self:
        """Tune the step, and jump the more often the more jumps succeed."""
        assert proposal.jumped is not None
        steps = accepted[~proposal.jumped]
        jumps = accepted[proposal.jumped]
        # With one more step at the wanted rate, having no steps changes nothing.
        stepping = (steps.sum() + _STEPS.acceptance) / (len(steps) + 1)
        jumping = jumps.sum() / max(1, len(jumps))
        share = np.clip(_JUMP_WORTH * jumping - _FEWEST_JUMPS, _FEWEST_JUMPS, _MOST_JUMPS)
        return replace(self, step=_STEPS.after(self.step, stepping), jump_share=float(share))

    def settled(self, theta: np.ndarray, refit: bool) -> Self:
        """Allow several components if one mixes slowly."""
        return replace(self, mixture=heavy_tailed(theta[:, self.columns])) if refit else self
