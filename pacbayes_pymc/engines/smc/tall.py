"""Answers for many rows and few parameters, with no chain on all the rows."""

from dataclasses import replace

import numpy as np

from pacbayes_pymc.core.draws import Sampling, Tempering
from pacbayes_pymc.engines.folding import Fold
from pacbayes_pymc.engines.particles import Particles
from pacbayes_pymc.engines.problem import Problem
from pacbayes_pymc.engines.smc import near_normal
from pacbayes_pymc.engines.smc.adaptive_run import Cloud
from pacbayes_pymc.engines.smc.annealing import SmcAnnealer
from pacbayes_pymc.engines.smc.warmup_cache import SmcWarmupCache
from pacbayes_pymc.errors import PacBayesError

# SMC on so many rows costs less than the Newton steps on all.
_FEW_ROWS = 1000


class TallAnnealer(SmcAnnealer):
    """Serves the posteriors that it `suits`: those of the likelihood that are close to normal.

    The first is found from rough draws around it, and all others from the first.
    """

    def __init__(self, problem: Problem, sampling: Sampling) -> None:
        super().__init__(problem, sampling)
        self._clouds: dict[object, Cloud | None] = {}
        self._hints: np.ndarray | None = None

    def start_from(self, theta: np.ndarray, tempering: Tempering) -> None:
        self._hints = theta[:: 1 + len(theta) // self._warmup.run.size]

    def suits(self, tempering: Tempering) -> bool:
        """Whether a trial batch has even weights."""
        return tempering.loss is None and self._cloud(tempering) is not None

    def _cloud(self, tempering: Tempering) -> Cloud | None:
        key = tempering.energy_key, tempering.rate
        if key not in self._clouds:
            self._sampling.runner.report("warm-up")
            self._clouds[key] = self._reach(tempering)
        return self._clouds[key]

    def _reach(self, tempering: Tempering) -> Cloud | None:
        target, rng = self._warmup.target(tempering), self._sampling.seed.rng("trial")
        if self._clouds:
            first = next(iter(self._clouds.values()))
            return first and near_normal.without_moves(first.particles, target, rng)
        try:
            theta = self._rough_draws(tempering) if self._hints is None else self._hints
        except PacBayesError:  # the next engine says what is wrong, if anything is on all rows
            return None
        if theta is None:
            return None
        rough = Particles.at(theta, target)
        cloud = near_normal.without_moves(rough, target, rng)
        return cloud if cloud and near_normal.is_only_mode(cloud, rough) else None

    def _rough_draws(self, tempering: Tempering) -> np.ndarray | None:
        """Run SMC on a few rows. Unlike an optimiser, it needs no start and no units.

        Return None if it passes several modes, since a few rows cannot tell which is best on all.
        """
        rates = tempering.row_rates(self.problem.rows)
        rng = self._sampling.seed.rng("few rows")
        few = np.bincount(
            rng.choice(len(rates), _FEW_ROWS, p=rates / rates.sum()), None, len(rates)
        )
        warmup = SmcWarmupCache(self.problem, replace(self._sampling, draws=1))
        on_few = Tempering(1.0, None, 1.0 * few)
        theta = warmup.at(on_few).particles.theta
        parted = (near_normal.has_valleys(own, rng) for own in warmup.passed(on_few))
        return None if any(parted) else theta

    def _previewed(self, tempering: Tempering) -> Cloud:
        cloud = self._cloud(tempering)
        assert cloud is not None
        return cloud

    def _planned(self, tempering: Tempering) -> tuple[Fold, Cloud, float]:
        return Fold(), self._previewed(tempering), 0.0
