"""What the annealers share. A warm-up adapts and gives the previews; frozen runs give the draws."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Generic, TypeVar

import numpy as np

from pacbayes_pymc.core.draws import Draws, KnownPosterior, Posterior, Sampling, Tempering
from pacbayes_pymc.core.weights import pooled
from pacbayes_pymc.data import blocks
from pacbayes_pymc.engines.folding import Fold
from pacbayes_pymc.engines.frozen_schedule import FrozenRun
from pacbayes_pymc.engines.particles import log_density
from pacbayes_pymc.engines.prior_mass import LogEstimate, log_representable
from pacbayes_pymc.engines.problem import Problem

Reached = TypeVar("Reached")


@dataclass(frozen=True, eq=False, kw_only=True)
class AnnealedDraws(Draws):
    """`rough` holds the warm-up's draws, to which a density may be fitted: these draws' masses
    are unbiased whatever those were.
    """

    rough: np.ndarray


class WarmupCache(ABC, Generic[Reached]):
    """The posteriors that a warm-up has reached, so that each new one starts from the nearest."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._reached: dict[object, dict[float, Reached]] = defaultdict(dict)
        self._latest: Reached | None = None

    def at(self, tempering: Tempering) -> Reached:
        """Return the warm-up at a posterior."""
        found = self._reached[tempering.energy_key].get(tempering.rate)
        return self.keep(self._reach(tempering) if found is None else found, tempering)

    def keep(self, reached: Reached, tempering: Tempering) -> Reached:
        """Put a better warm-up in the place of the one at this posterior."""
        self._latest = self._reached[tempering.energy_key][tempering.rate] = reached
        return reached

    def _restart(self, reached: Reached, tempering: Tempering) -> None:
        """Keep it, and forget the other rates."""
        self._reached[tempering.energy_key].clear()
        self.keep(reached, tempering)

    @abstractmethod
    def _reach(self, tempering: Tempering) -> Reached:
        """Warm up at a new posterior."""

    def _may_be_flat(self, tempering: Tempering) -> bool:
        return tempering.loss is not None and self.problem.flat_loss

    def _has_strayed(self, reached: Reached, tempering: Tempering) -> bool:
        """Whether it has left the good hypotheses, and would not find them again."""
        return False

    def _departure(self, tempering: Tempering) -> Reached | None:
        """Return the warm-up at the nearest rate, or else the latest under another energy."""
        by_rate = self._reached[tempering.energy_key]
        rates = [rate for rate, own in by_rate.items() if not self._has_strayed(own, tempering)]
        if rates:
            return by_rate[min(rates, key=lambda rate: abs(math.log(rate / tempering.rate)))]
        # From afar a clipped loss is flat, and only the likelihood leads to the good hypotheses.
        if self._may_be_flat(tempering) and (by_rate or self._latest is None):
            return self.at(replace(tempering, rate=1.0, loss=None))
        return self._latest


class Annealer(ABC):
    """Solves one problem. Annealers share no state, so each seed gives a fresh one."""

    def __init__(self, problem: Problem, sampling: Sampling) -> None:
        self.problem = problem
        self._sampling = sampling

    @abstractmethod
    def preview(self, tempering: Tempering) -> Posterior:
        """Return the warm-up's own draws."""

    @abstractmethod
    def sample(self, tempering: Tempering) -> KnownPosterior:
        """Freeze what the warm-up suggests, and run that once for each chain."""

    @property
    @abstractmethod
    def shift(self) -> LogEstimate:
        """What turns the log of the target's integral into ln Z, by normalising the prior."""

    @cached_property
    def _underflow(self) -> float:
        return log_representable(self.problem, self._sampling.seed.rng("underflow"))

    def _each_chain(
        self, run: Callable[[int, np.random.Generator], FrozenRun], stream: str, threads: bool
    ) -> list[FrozenRun]:
        """Make a frozen run for each chain, with fresh randomness."""
        sampling = self._sampling
        generators = [sampling.seed.rng(stream, chain) for chain in range(sampling.chains)]
        jobs = [partial(run, sampling.draws, rng) for rng in generators]
        return sampling.runner.map(jobs, threads=threads)

    @np.errstate(all="ignore")
    def _posterior(self, runs: list[FrozenRun], fold: Fold, rough: np.ndarray) -> KnownPosterior:
        """Pool runs on a fold's space, in which the warm-up's `rough` draws lie too."""
        rng = self._sampling.seed.rng("unfold")
        theta, log_chances = fold.unfolded(np.concatenate([run.theta for run in runs]), rng)
        log_ratios = np.concatenate([run.log_normalizer - run.log_densities for run in runs])
        log_masses = self.log_masses(theta, log_ratios - log_chances)
        rough = fold.unfolded(rough, rng)[0]
        draws = AnnealedDraws.equal(theta, log_masses, len(runs), rough=rough)
        integral = log_integral(runs)
        error = math.hypot(integral.error, self.shift.error)
        return KnownPosterior(integral.value + self.shift.value, draws, error)

    def log_masses(self, theta: np.ndarray, log_ratios: np.ndarray) -> np.ndarray:
        """Return Ẑ · prior / (target · draws), given each draw's Ẑ / target.

        That is unbiased whatever function the runs took for the target. So a compiled density
        need not be trusted, as long as the prior is evaluated apart from it.
        """
        prior = self.problem.prior.target
        log_priors = [log_density(prior, theta[part]) for part in blocks(*theta.shape)]
        return log_ratios + np.concatenate(log_priors) - math.log(len(theta))


def log_integral(runs: list[FrozenRun]) -> LogEstimate:
    """Return ln of their mean Ẑ."""
    return LogEstimate(
        *pooled([run.log_normalizer for run in runs], [run.variance for run in runs])
    )
