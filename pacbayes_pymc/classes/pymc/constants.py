"""Annealing under a prior whose density may lack its constant.

A run from prior draws needs no constant, but falls behind a strong signal. One from a fitted start
keeps up, once the constant has been estimated.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from pacbayes_pymc.core.draws import KnownPosterior, Posterior, Sampling, Tempering
from pacbayes_pymc.core.weights import effective_share, log_mean
from pacbayes_pymc.engines import LogFactor
from pacbayes_pymc.engines.densities.starts import fitted_start
from pacbayes_pymc.engines.nuts.prior_mass import Constant, Estimate, missing_constant
from pacbayes_pymc.engines.problem import Problem
from pacbayes_pymc.engines.smc.annealing import Annealer

_DRAWS = 4000
_PROPOSALS = 20_000


class WithConstant(Annealer):
    """Uses the estimate for the likelihood. A loss is bounded, and so has no strong signal."""

    def __init__(self, problem: Problem, sampling: Sampling) -> None:
        super().__init__(problem, sampling)
        self._own_sampling = replace(sampling, seed=sampling.seed.child("with constant"))

    @cached_property
    def _constant(self) -> Constant:
        marginal = self.problem.doubtful
        assert marginal is not None
        rng = self._own_sampling.seed.rng()
        if not self.problem.discrete.any():
            return missing_constant(marginal, rng)
        with np.errstate(all="ignore"):
            theta = marginal.draw(_DRAWS, rng)
            inside = theta[np.isfinite(theta).all(axis=1)]
            start = fitted_start(inside, (inside == inside.round()).all(axis=0))
            proposed = start.particles(_PROPOSALS, rng)
            logs = marginal.log_density(proposed.theta) - proposed.log_density(start.target)
        logs = np.where(np.isfinite(logs), logs, -np.inf)
        error = math.sqrt(max(1 / effective_share(logs) - 1, 0) / len(logs))
        value = math.log(len(inside) / len(theta)) - log_mean(logs)
        return Constant(value, Estimate(value, error))  # no mass takes it

    @cached_property
    def _normalised(self) -> Annealer:
        value = self._constant.likely.value
        constant = LogFactor(lambda theta: np.full(len(theta), value), np.zeros_like)
        prior = replace(self.problem.prior, target={**self.problem.prior.target, constant: 1.0})
        return Annealer(replace(self.problem, prior=prior, normalised=True), self._own_sampling)

    def _applies(self, tempering: Tempering) -> bool:
        return tempering.loss is None and math.isfinite(self._constant.safe)

    def start_from(self, theta: np.ndarray, tempering: Tempering) -> None:
        if self._applies(tempering):
            self._normalised.start_from(theta, tempering)

    def preview(self, tempering: Tempering) -> Posterior:
        if self._applies(tempering):
            return self._normalised.preview(tempering)
        return super().preview(tempering)

    def sample(self, tempering: Tempering) -> KnownPosterior:
        if not self._applies(tempering):
            return super().sample(tempering)
        safe, likely = self._constant
        found = self._normalised.sample(tempering)
        draws = replace(found.draws, log_masses=found.draws.log_masses + safe - likely.value)
        if self.problem.discrete.any():
            # Such a start mixes in prior draws, so masses are unbiased only with the true constant.
            draws = super().sample(tempering).draws
        return replace(found, draws=draws, error=math.hypot(found.error, likely.error))
