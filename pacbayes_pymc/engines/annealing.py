"""Answers for a class that has no closed form: previews from the pilot, draws from frozen runs."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from pacbayes_pymc.core.draws import Draws, KnownPosterior, Posterior, Sampling, Tempering
from pacbayes_pymc.core.versions import effective_size, r_hat
from pacbayes_pymc.core.weights import pooled
from pacbayes_pymc.engines import Cloud, LogFactor, Particles, Pilot, Route, Start, Target
from pacbayes_pymc.engines.route import Stage
from pacbayes_pymc.errors import PacBayesError, listing
from pacbayes_pymc.losses import Loss

_MOST_PRIOR_CELLS = 2 * 10**7


class Annealer:
    """Keeps the pilot's clouds, so that each new rate starts from the nearest one.

    Parameters
    ----------
    prior
        The certificate's reference prior.
    potential
        An untempered factor that belongs to the posterior, and is normalised out of ln Z.
    constraints
        The names of all that reshapes the prior.
    energy
        Makes the term −Σ weight · energy.
    labels, discrete
        Each column's variable, and whether it holds whole numbers.
    normalised
        Whether the prior's density can be trusted to integrate to 1.
    needle
        Whether a loss is flat wherever the prior has mass, so that only the likelihood can lead to
        the good hypotheses.
    """

    def __init__(
        self,
        *,
        prior: Start,
        potential: LogFactor | None,
        constraints: list[str],
        energy: Callable[[Loss | None, np.ndarray | None], LogFactor],
        labels: np.ndarray,
        discrete: np.ndarray,
        normalised: bool,
        flat_loss: bool,
        sampling: Sampling,
    ) -> None:
        self._prior, self._constraints, self._make_energy = prior, constraints, energy
        self._base: Target = {**prior.target, **({potential: 1.0} if potential else {})}
        self._labels, self._flat_loss, self._sampling = labels, flat_loss, sampling
        # Whole numbers that are drawn one by one would seldom meet a constraint.
        self._shortcuts = normalised and not (discrete.any() and constraints)
        size = max(min(sampling.draws, 2000), 300, 8 * len(discrete))
        self._pilot = Pilot(discrete, size, sampling.seed.rng("pilot"))
        self._terms: dict[tuple[Loss | None, bytes | None], LogFactor] = {}
        self._clouds: dict[LogFactor, dict[float, Cloud]] = {}
        self._latest: Cloud | None = None

    def _energy(self, tempering: Tempering) -> LogFactor:
        weights = tempering.weights
        if (
            key := (tempering.loss, None if weights is None else weights.tobytes())
        ) not in self._terms:
            self._terms[key] = self._make_energy(tempering.loss, weights)
        return self._terms[key]

    def _target(self, tempering: Tempering) -> Target:
        return {**self._base, self._energy(tempering): tempering.rate}

    @cached_property
    def _origin(self) -> Cloud:
        """The cloud before any row is seen: the prior, with its constraints."""
        start = self._prior
        if not self._constraints:
            return self._pilot.begin(start)
        while True:
            cloud = self._pilot.begin(start)
            with np.errstate(all="ignore"):
                found = cloud.particles.scored(self._base).log_density(self._base)
            survivors = np.count_nonzero(found > -np.inf)
            if survivors >= 0.7 * self._pilot.size:
                return self._pilot.arrive(cloud, self._base)
            start = replace(
                start, surplus=start.surplus * math.ceil(self._pilot.size / (survivors + 5))
            )
            if start.surplus * self._pilot.size * len(self._labels) > _MOST_PRIOR_CELLS:
                raise PacBayesError(
                    f"Almost no prior draw meets the constraint of {listing(self._constraints)}. "
                    "Use a prior that meets it by itself, such as a sum of positive steps."
                )

    def prior_draws(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Return draws from the prior with its constraints."""
        route = self._origin.route
        return Route(route.start, route.stages or (Stage(self._base, ()),)).run(size, rng)[0].theta

    def start_from(self, theta: np.ndarray, tempering: Tempering) -> None:
        """Spare the pilot its way from the prior, given another sampler's draws."""
        if self._shortcuts:
            self._latest = self._pilot.shortcut(theta, self._target(tempering))
            self._clouds[self._energy(tempering)] = {tempering.rate: self._latest}

    def _cloud(self, tempering: Tempering) -> Cloud:
        energy, end = self._energy(tempering), self._target(tempering)
        clouds = self._clouds.setdefault(energy, {})
        if tempering.rate not in clouds:
            flat_loss = tempering.loss is not None and self._flat_loss
            # A cloud that has left the good hypotheses for the flat part would not find them again.
            near = [
                r
                for r in clouds
                if not (flat_loss and _is_flat(clouds[r].particles.values[energy]))
            ]
            if near:
                start = clouds[min(near, key=lambda rate: abs(math.log(rate / tempering.rate)))]
            elif flat_loss:
                latest = None if clouds else self._latest
                start = latest or self._cloud(replace(tempering, rate=1.0, loss=None))
            else:
                start = self._origin
            for cloud in self._pilot.travel(start, end):
                self._sampling.runner.report(f"pilot, stage {len(cloud.route.stages)}")
                if cloud.route.target.keys() == end.keys():
                    clouds[cloud.route.target[energy]] = cloud
        self._latest = clouds[tempering.rate]
        return self._latest

    def _shortcut(self, clouds: list[Cloud], tempering: Tempering) -> Cloud:
        # Under a bounded loss the posterior keeps the prior's tails, however far they are. And
        # whole numbers may depend on the other parameters in ways that a fitted start lacks.
        reserve = self._prior if tempering.loss is not None or self._pilot.discrete.any() else None
        theta = np.vstack([cloud.particles.theta for cloud in clouds])
        return self._pilot.shortcut(theta, self._target(tempering), reserve)

    def _second_opinions(self, tempering: Tempering) -> list[Cloud]:
        """Return independent pilots' clouds, since whole numbers often make separate modes."""
        clouds = []
        for chain in range(1, self._sampling.chains if self._pilot.discrete.any() else 1):
            other, rng = copy.copy(self), self._sampling.seed.rng("pilot", chain)
            other._pilot = Pilot(self._pilot.discrete, self._pilot.size, rng)
            other._clouds, other._latest = {}, None
            vars(other).pop("_origin", None)
            clouds.append(other._cloud(tempering))
        return clouds

    def _log_masses(
        self, particles: Particles, target: Target, log_normalizer: float
    ) -> np.ndarray:
        """Ẑ W exp(−all that was added to the prior), for one run with equal weights W."""
        with np.errstate(all="ignore"):
            added = particles.log_ratio(target, self._prior.target)
        return log_normalizer - math.log(len(particles)) - added

    def preview(self, tempering: Tempering) -> Posterior:
        """Return the pilot's own particles."""
        cloud = self._cloud(tempering)
        if cloud.lagged and self._shortcuts and cloud.correlation < 0.8:
            cloud = replace(self._shortcut([cloud], tempering), lagged=False)
            self._latest = self._clouds[self._energy(tempering)][tempering.rate] = cloud
        masses = self._log_masses(cloud.particles, cloud.route.target, cloud.log_normalizer)
        shift = self._origin.log_normalizer if self._constraints else 0.0
        return KnownPosterior(
            cloud.log_normalizer - shift, Draws.equal(cloud.particles.theta, masses)
        )

    def sample(self, tempering: Tempering) -> KnownPosterior:
        """Freeze a route, and run it once for each chain with fresh randomness."""
        cloud, target, sampling = self._cloud(tempering), self._target(tempering), self._sampling
        pilots = [cloud, *(self._second_opinions(tempering) if self._shortcuts else ())]
        cloud = self._shortcut(pilots, tempering) if self._shortcuts else cloud
        sampling.runner.report("sampling")
        runs = self._run(self._pilot.finish(cloud), "chain")
        log_normalizer, error = pooled([log_z for _, _, log_z in runs])
        if self._constraints:
            shift, more = pooled([z for _, _, z in self._run(self._origin.route, "constraints")])
            log_normalizer, error = log_normalizer - shift, math.hypot(error, more)
        theta = np.array([theta for theta, _, _ in runs])
        masses = [
            self._log_masses(Particles(theta, dict(zip(target, values, strict=True))), target, z)
            for theta, values, z in runs
        ]
        masses_ = np.concatenate(masses) - math.log(sampling.chains)
        draws = Draws.equal(np.concatenate(theta), masses_, sampling.chains)
        warnings = (*self._diagnose_pilots(pilots, tempering), *self._diagnose(theta, error))
        return KnownPosterior(log_normalizer, draws, error, warnings)

    def _run(self, route: Route, stream: str) -> list[tuple[np.ndarray, list[np.ndarray], float]]:
        draws, seed = self._sampling.draws, self._sampling.seed
        chains = range(self._sampling.chains)
        return self._sampling.runner.map(
            [partial(_run_chain, route, draws, seed.rng(stream, chain)) for chain in chains]
        )

    def _diagnose_pilots(self, clouds: list[Cloud], tempering: Tempering) -> list[str]:
        found = []
        fits = tempering.rate * np.array(
            [c.particles.values[self._energy(tempering)] for c in clouds]
        )
        if np.ptp(fits.mean(axis=1)) > 1 + fits.std(axis=1).min():
            found.append(
                "Independent pilot runs settled in different modes. All of those are used, but "
                "others may be missing, and ln Z may be too low. Raise `chains` and `draws`. The "
                "certificate holds regardless."
            )
        if self._pilot.undefined:
            found.append(
                f"{self._pilot.undefined} particles had an undefined (NaN) energy and got weight "
                "zero. Use priors that keep the parameters valid."
            )
        return found

    def _diagnose(self, theta: np.ndarray, error: float) -> list[str]:
        found = []
        if error > 0.25:
            found.append(
                f"ln Z is noisy (standard error {error:.2f}), and so is this class's weight. Raise "
                "`draws`, or reparametrise the model. The certificate holds regardless."
            )
        chains, draws, _ = theta.shape
        size = np.nan_to_num(effective_size(theta), nan=np.inf)
        spread = np.nan_to_num(r_hat(theta), nan=1.0) if chains > 1 else np.ones(len(size))
        poor = (spread > 1.03 + 5 / draws) | (size < 0.05 * chains * draws)
        if poor.any():
            found.append(
                f"Poor mixing of {listing(dict.fromkeys(self._labels[poor]))} (R-hat up to "
                f"{spread.max():.2f}, ESS down to {size.min():.0f}). Raise `draws`, or "
                "reparametrise the model, for instance by non-centring. The certificate holds "
                "regardless."
            )
        return found


def _is_flat(values: np.ndarray) -> bool:
    return bool(np.median(values) <= values.min() + 1e-9)


def _run_chain(
    route: Route, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, list[np.ndarray], float]:
    particles, log_normalizer = route.run(size, rng)
    return particles.theta, [particles.values[term] for term in route.target], log_normalizer
