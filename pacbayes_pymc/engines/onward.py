"""Leading the draws of one posterior to a nearby one, as when a series has gained some rows.

Each function also returns what the way adds to ln Z. It adapts as it goes, so that is biased.
"""

import math
from functools import partial

import numpy as np

from pacbayes_pymc.core.draws import Tempering
from pacbayes_pymc.core.weights import log_mean, normalise, resample
from pacbayes_pymc.engines.densities.preconditioner import Preconditioner
from pacbayes_pymc.engines.frozen_schedule import Start
from pacbayes_pymc.engines.metropolis import StepRule, advance
from pacbayes_pymc.engines.nuts.frozen_annealing import Orbit
from pacbayes_pymc.engines.particles import LogFactor, Particles
from pacbayes_pymc.engines.problem import Density, Problem, evaluate
from pacbayes_pymc.engines.smc.adaptive_run import AdaptiveRun, next_share

Station = tuple[Problem, Tempering]

# A compiled density takes one point at a time. So many are enough to fit coordinates to.
_PARTICLES = 300
# The share of weight that a stage keeps. An accepted orbit all but forgets its start.
_KEPT = 0.25
_ACCEPTED_ORBITS = 1.5
_MOST_ORBITS = 8
_STEPS = StepRule(acceptance=0.75, gain=2.0, longest=math.pi / 2)


def by_smc(
    theta: np.ndarray, old: Station, new: Station, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Anneal with SMC's moves."""
    here, end = (
        {**problem.constrained_prior, problem.energy(own.loss, own.weights): own.rate}
        for problem, own in (old, new)
    )
    run = AdaptiveRun(new[0].discrete, len(theta), rng)
    cloud = run.arrive(run.begin(Start(lambda *_: theta, here)), end)
    return cloud.particles.theta, cloud.log_normalizer


@np.errstate(all="ignore")
def by_orbits(
    theta: np.ndarray, old: Station, new: Station, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Anneal with Hamiltonian moves on the compiled densities, in coordinates that follow."""
    here, end = (problem.smooth(own) for problem, own in (old, new))
    theta = theta[rng.permutation(len(theta))[:_PARTICLES]]
    gain, left, step = 0.0, 1.0, _STEPS.longest / 2
    while left > 0:
        (before, pulls), (after, forces) = evaluate(here, theta), evaluate(end, theta)
        ratios = left * np.nan_to_num(after - before, nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
        share = next_share(ratios, _KEPT)
        left *= 1 - share
        gain += log_mean(share * ratios)
        forces = np.nan_to_num(left * pulls + (1 - left) * forces, posinf=0, neginf=0)
        coordinates = Preconditioner.fitted(theta, forces, new[0].labels)
        theta = theta[resample(normalise(share * ratios), len(theta), rng)]
        density = partial(_between, here, end, left) if left else end
        theta, step = _moved(theta, density, coordinates, step, rng)
    return theta, gain


def _between(here: Density, end: Density, left: float, at: np.ndarray) -> tuple[float, np.ndarray]:
    (before, pull), (after, force) = here(at), end(at)
    return left * before + (1 - left) * after, left * pull + (1 - left) * force


def _moved(
    theta: np.ndarray,
    density: Density,
    coordinates: Preconditioner,
    step: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, float]:
    both = partial(coordinates.evaluate, density)
    target = {LogFactor(lambda white: both(white)[0], lambda white: both(white)[1]): 1.0}
    particles = Particles.at(coordinates.whiten(theta), target)
    total = 0.0
    for _ in range(_MOST_ORBITS):
        particles, _, accepted = advance(Orbit.spanning(math.pi / 2, step), particles, target, rng)
        step = _STEPS.after(step, accepted.mean())
        total += accepted.mean()
        if total >= _ACCEPTED_ORBITS:
            break
    return coordinates.colour(particles.theta)[0], step
