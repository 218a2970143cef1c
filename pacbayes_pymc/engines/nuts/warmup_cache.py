"""Warming up by NUTS, in coordinates that follow the posterior."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pacbayes_pymc.core.draws import Tempering
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.engines import diagnostics
from pacbayes_pymc.engines.annealer import WarmupCache
from pacbayes_pymc.engines.densities.preconditioner import Preconditioner
from pacbayes_pymc.engines.folding import Fold, SortedFold, best_fold
from pacbayes_pymc.engines.nuts import sampler
from pacbayes_pymc.engines.nuts.frozen_annealing import FrozenAnnealing
from pacbayes_pymc.engines.problem import Density, Problem, evaluate
from pacbayes_pymc.errors import PacBayesError

# So many prior draws show a prior's range, and offer starts that meet a constraint.
_PRIOR_DRAWS = 100
# Beyond these shares of troubled draws, or this R-hat, a run is repeated in its own coordinates.
_MOST_DIVERGED = 0.02
_MOST_CUT_SHORT = 0.1
_MOST_R_HAT = 1.08
_MOST_REPEATS = 2
# Chains that stay this far apart, though most trajectories end by themselves, are in other modes.
_MODES_R_HAT = 1.5
_MODES_CUT_SHORT = 0.5


@dataclass(frozen=True, eq=False)
class Warmup:
    """NUTS's chains on a posterior, and on first use the frozen run that they suggest."""

    chains: sampler.NutsChains
    density: Density
    labels: np.ndarray
    seed: Seed
    fold: Fold = field(default_factory=Fold)

    @property
    def theta(self) -> np.ndarray:
        """The draws, chain after chain."""
        return self.chains.positions.reshape(-1, len(self.labels))

    @cached_property
    def mixing(self) -> diagnostics.Mixing:
        """How far the chains agree."""
        return diagnostics.Mixing.of(self.chains.positions)

    @cached_property
    def preconditioner(self) -> Preconditioner:
        """The coordinates that fit the draws."""
        forces = np.nan_to_num(evaluate(self.density, self.theta)[1], posinf=0, neginf=0)
        return Preconditioner.fitted(self.theta, forces, self.labels)

    @cached_property
    def frozen(self) -> FrozenAnnealing:
        """The frozen run."""
        rng = self.seed.rng("plan")
        return FrozenAnnealing(self.preconditioner, self.density, self.fold, self.theta, rng)

    def folded(self, problem: Problem, tempering: Tempering) -> "Warmup":
        """Return the warm-up on one order of any labels that can be switched."""
        energy = problem.energy(tempering.loss, tempering.weights)
        fold = best_fold(problem, energy, self.theta, self.seed.rng("fold"))
        if not isinstance(fold, SortedFold):
            return self
        theta = fold.folded(self.theta)
        if not np.isfinite(evaluate(self.density, theta)[0]).all():  # a constraint has ordered them
            return self
        chains = replace(self.chains, positions=theta.reshape(self.chains.positions.shape))
        return replace(self, chains=chains, fold=fold)

    @property
    def has_modes(self) -> bool:
        """Whether no better coordinates would bring the chains together."""
        free = self.chains.cut_short < _MODES_CUT_SHORT and self.chains.diverged < _MOST_DIVERGED
        return free and self.mixing.r_hat.max() > _MODES_R_HAT

    @property
    def is_settled(self) -> bool:
        """Whether another run would gain little."""
        stiff = self.chains.cut_short > _MOST_CUT_SHORT or self.chains.diverged > _MOST_DIVERGED
        return not stiff and self.mixing.r_hat.max() <= _MOST_R_HAT


class NutsWarmupCache(WarmupCache[Warmup]):
    """Runs NUTS once for each posterior, and again in better coordinates if that went badly."""

    def __init__(self, problem: Problem, seed: Seed) -> None:
        super().__init__(problem)
        self._seed = seed
        self._rng = seed.rng()

    def start_from(self, chains: sampler.NutsChains, tempering: Tempering) -> None:
        """Take another sampler's draws in place of a run, if they are as good as one."""
        density = self.problem.smooth(tempering)
        theta = chains.positions.reshape(-1, chains.positions.shape[2])
        values, forces = evaluate(density, theta)
        valid = np.isfinite(values + forces.sum(axis=1))
        if valid.all() and diagnostics.are_draws_of(theta, forces):
            self._restart(self._warmup(chains, density), tempering)

    def _reach(self, tempering: Tempering) -> Warmup:
        departure = self._departure(tempering)
        density = self.problem.smooth(tempering)
        if departure is None:
            chains = sampler.run(density, self._first_starts(density), sampler.FROM_AFAR, self._rng)
            warmup = self._warmup(chains, density)
        else:
            warmup = self._after(departure, density, sampler.NEARBY)
        for _ in range(_MOST_REPEATS):
            if warmup.is_settled or warmup.has_modes:
                break
            warmup = self._after(warmup, density, sampler.AGAIN)
        return warmup

    def _warmup(self, chains: sampler.NutsChains, density: Density) -> Warmup:
        seed = self._seed.child(int(self._rng.integers(2**63)))
        return Warmup(chains, density, self.problem.labels, seed)

    def _after(self, earlier: Warmup, density: Density, effort: sampler.Effort) -> Warmup:
        """Go on from the earlier chains' ends, in their coordinates unless those span modes."""
        ends = earlier.chains.positions[: sampler.CHAINS, -1]
        if earlier.has_modes:
            return self._warmup(sampler.run(density, ends, effort, self._rng), density)
        preconditioner = earlier.preconditioner
        starts = preconditioner.whiten(ends)
        found = sampler.run(preconditioner.carried(density), starts, effort, self._rng)
        positions = np.array([preconditioner.colour(chain)[0] for chain in found.positions])
        return self._warmup(replace(found, positions=positions), density)

    def _first_starts(self, density: Density) -> np.ndarray:
        """Scatter points near 0, as far as the prior allows. Failing that, take prior draws."""
        with np.errstate(all="ignore"):
            drawn = self.problem.prior.draw(_PRIOR_DRAWS, self._rng)
        known = np.where(np.isfinite(drawn), drawn, np.nan)
        low = np.nan_to_num(np.fmin.reduce(known), nan=-1.0)
        high = np.nan_to_num(np.fmax.reduce(known), nan=1.0)
        reach = np.minimum(1, (high - low) / 4)
        centre = np.clip(0, low + reach, high - reach)
        scattered = centre + reach * self._rng.uniform(-1, 1, drawn.shape)
        for points in (scattered, drawn):
            values, forces = evaluate(density, points)
            valid = np.isfinite(values + forces.sum(axis=1))
            if valid.any():
                return np.resize(points[valid], (sampler.CHAINS, len(centre)))
        raise PacBayesError(
            "NUTS found no point with a finite density and gradient to start from. Check that the "
            "responses lie in the likelihood's support and that the priors allow valid parameters "
            "(model.debug() helps), or use engine='smc'."
        )
