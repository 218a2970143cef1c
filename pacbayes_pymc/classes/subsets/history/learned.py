"""A formula under a learned prior: each component is solved alone, and weighed by its Z."""

from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from pacbayes_pymc.classes.subsets.engine import SubsetsEngine
from pacbayes_pymc.classes.subsets.history.learned_priors import LearnedCoefficients, LearnedPriors
from pacbayes_pymc.classes.subsets.history.learned_solver import LearnedSolver
from pacbayes_pymc.classes.subsets.history.mixed import Mixed, Part
from pacbayes_pymc.classes.subsets.history.summaries import chances_of, summary_for
from pacbayes_pymc.classes.subsets.posterior import SubsetsPosterior
from pacbayes_pymc.classes.subsets.priors.reference import OwnPriors
from pacbayes_pymc.classes.subsets.solvers.solver import PREVIEW_CHAINS, Solver
from pacbayes_pymc.core.class_prior import BASE, POPULATION, ClassPrior
from pacbayes_pymc.core.draws import Posterior, Sampling, Tempering

# With more parts, those are dropped that a preview finds too light for any draw.
_MOST_UNSCREENED = 8
_LIGHTEST_PART = 1e-7
# The more tasks have shown the sizes' spread, the less likely a new one is to lie beyond it: about
# as likely as it is to be the highest or the lowest.
_DOUBTFUL_TASKS = 2
# Enough to rank rates, and no more than a part's preview has.
_PREVIEW_DRAWS = 300


class LearnedEngine(SubsetsEngine):
    """Mixes the solutions under each component of a `prior` that has learned something."""

    def __init__(self, priors: OwnPriors, sampling: Sampling, prior: ClassPrior) -> None:
        super().__init__(priors, sampling)
        self._prior = prior

    def _part(self, component: Any, weight: float, pattern_only: bool) -> Part:
        options = self.options
        design = self.design
        statistics = self.solver.statistics
        origin = np.zeros(len(design.order))
        if component == BASE:
            return self._without_sizes(Part(BASE, weight, self.solver, origin, self.priors))
        seed = self.sampling.seed.child(str(component), pattern_only)
        sampling = replace(self.sampling, seed=seed)
        summary = summary_for(self._prior, component)
        if pattern_only:
            chances = chances_of(summary, options, design)
            priors = OwnPriors(options, design, self.scaling_rows, chances)
            solver = Solver(options, statistics, priors.model_prior, sampling)
            return self._without_sizes(Part(component, weight, solver, origin, priors))
        priors = LearnedPriors(options, design, self.scaling_rows, summary)
        learned = LearnedCoefficients.of(summary, design, slice(None))
        solver = LearnedSolver(options, statistics, priors.model_prior, sampling, learned)
        return Part(component, weight, solver, learned.centres, priors)

    def _without_sizes(self, part: Part) -> Part:
        """Such a part is scaled to the rows, or if they have no spread to the history."""
        design = self.design
        if not design.lacks_spread:
            return part
        summary = summary_for(self._prior, POPULATION)
        vague = LearnedCoefficients.of(summary, design, slice(None)).vague()
        own = part.solver
        solver = LearnedSolver(self.options, own.statistics, own.prior, self.sampling, vague)
        return replace(part, solver=solver, centres=vague.centres)

    @cached_property
    def _parts(self) -> list[Part]:
        """Part of the population keeps only which terms mattered, and none of their sizes."""
        pattern = min(0.5, _DOUBTFUL_TASKS / (1 + len(self._prior.summaries)))
        parts = []
        for component, weight in self._prior.weights.items():
            shares = (
                {False: 1 - pattern, True: pattern} if component == POPULATION else {False: 1.0}
            )
            shares = shares if self._prior.has_sizes else {True: 1.0}
            if weight > 0:
                parts += [self._part(component, weight * own, only) for only, own in shares.items()]
        return parts

    def _rough(self, tempering: Tempering) -> Mixed:
        seed = self.sampling.seed.child("preview")
        sampling = replace(self.sampling, draws=_PREVIEW_DRAWS, chains=PREVIEW_CHAINS, seed=seed)
        return Mixed(self._parts, tempering, sampling)

    def _answer(self, tempering: Tempering, final: bool) -> Posterior:
        mixed = self._rough(tempering)
        if final:
            kept = np.array([part.component == BASE for part in self._parts])
            kept |= (mixed.shares > _LIGHTEST_PART) | (len(kept) <= _MOST_UNSCREENED)
            parts = list(compress(self._parts, kept))
            mixed = Mixed(parts, tempering, self.sampling, mixed.shares[kept])
        solvers = [(part.weight, part.solver) for part in self._parts]
        return SubsetsPosterior(mixed, self.design, mixed, self._notes, solvers, mixed.components)


def engine_for(priors: OwnPriors, prior: ClassPrior | None, sampling: Sampling) -> SubsetsEngine:
    """Return the engine that suits the learned `prior`, if there is one."""
    if prior and prior.summaries:
        return LearnedEngine(priors, sampling, prior)
    return SubsetsEngine(priors, sampling)
