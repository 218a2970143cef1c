"""A formula under a learned prior: each component is solved alone, and weighed by its Z."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.classes.subsets.engine import SubsetsEngine
from pacbayes_pymc.classes.subsets.history.coefficients import (
    LearnedCoefficients,
    LearnedPriors,
    LearnedSolver,
)
from pacbayes_pymc.classes.subsets.history.summaries import chances_of, summary_for
from pacbayes_pymc.classes.subsets.posterior import SubsetsPosterior
from pacbayes_pymc.classes.subsets.priors.reference import OwnPriors
from pacbayes_pymc.classes.subsets.priors.slabs import Independent
from pacbayes_pymc.classes.subsets.solvers.solution import Sample, Solution
from pacbayes_pymc.classes.subsets.solvers.solver import PREVIEW_CHAINS, Solver
from pacbayes_pymc.core.class_prior import BASE, POPULATION, ClassPrior
from pacbayes_pymc.core.draws import Posterior, Sampling, Tempering
from pacbayes_pymc.core.execution import lazy
from pacbayes_pymc.core.weights import log_sum, normalise

# With more parts, those are dropped that a preview finds too light for any draw.
_MOST_UNSCREENED = 8
_LIGHTEST_PART = 1e-7
# The more tasks have shown the sizes' spread, the less likely a new one is to lie beyond it: about
# as likely as it is to be the highest or the lowest.
_DOUBTFUL_TASKS = 2
# Enough to rank rates, and no more than a part's preview has.
_PREVIEW_DRAWS = 300
# A lighter part does not pay for its mean and its table of models.
_LIGHTEST = 1e-10
# So much of a reference is dealt evenly among the parts, in case a preview has misjudged them.
_EVEN_SHARE = 0.02


@dataclass(frozen=True, eq=False)
class Part:
    """A solver's solutions hold the linear predictor at `centres` in place of the intercept."""

    component: Any
    weight: float
    solver: Solver
    centres: np.ndarray
    priors: OwnPriors

    def converted(self, coefficients: np.ndarray) -> np.ndarray:
        """Put the intercept back."""
        result = coefficients.copy()
        result[..., 0] -= coefficients[..., 1:] @ self.centres
        return result


class Mixed(Solution):
    """It serves as its own `Priors`. Each part's normaliser is in ln Z already.

    A reference's mass is dealt among the parts by the shares that a preview `expected`. These
    solutions' own shares would not do: a part whose Ẑ is too high would also be dealt too much.
    """

    log_total = 0.0

    def __init__(
        self,
        parts: list[Part],
        tempering: Tempering,
        sampling: Sampling,
        expected: np.ndarray | None = None,
    ) -> None:
        final = expected is not None
        self._parts = parts
        self._solutions = solutions = [part.solver.solve(tempering, final) for part in parts]
        self.sampling = sampling
        scores = np.log([part.weight for part in parts]) + [s.log_normalizer for s in solutions]
        scores -= [part.priors.log_total for part in parts]
        self.log_normalizer = float(log_sum(scores))
        self.shares = normalise(scores)
        guess = self.shares if expected is None else expected
        self._dealt = (1 - _EVEN_SHARE) * guess + _EVEN_SHARE / len(parts)
        self.inclusion = self.shares @ [s.inclusion for s in solutions]
        self.inclusion_error = self.shares @ [s.inclusion_error for s in solutions]
        self._heavy = np.flatnonzero(self.shares > _LIGHTEST)
        errors = [self.shares[c] * solutions[c].error for c in self._heavy]
        self.error = float(np.linalg.norm(errors))
        self.warnings = solutions[self.shares.argmax()].warnings

    def log_reference(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the `sample`'s density under each draw's own part, over what that was dealt."""
        found = np.empty(len(coefficients))
        for c in np.unique(self._picked):
            part = self._parts[c]
            slots = self._picked == c
            found[slots] = part.priors.log_reference(coefficients[slots])
            found[slots] -= np.log(self._dealt[c] / part.weight)
        return found

    @lazy
    def mean(self) -> np.ndarray:
        return self.shares[self._heavy] @ [
            self._parts[c].converted(self._solutions[c].mean) for c in self._heavy
        ]

    def models(self) -> tuple[np.ndarray, np.ndarray]:
        return self._merged([self._solutions[c].models() for c in self._heavy])

    def weighted_models(self) -> tuple[np.ndarray, np.ndarray]:
        return self._merged([self._solutions[c].weighted_models() for c in self._heavy])

    def subset_means(self, subsets: np.ndarray) -> np.ndarray:
        """Under the heaviest part. One that this has not fitted is left undefined."""
        heaviest = self.shares.argmax()
        return self._parts[heaviest].converted(self._solutions[heaviest].subset_means(subsets))

    def _merged(self, tables: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
        subsets, which = np.unique(np.vstack([t[0] for t in tables]), axis=0, return_inverse=True)
        weights = [self.shares[c] * table[1] for c, table in zip(self._heavy, tables, strict=True)]
        return subsets, np.bincount(which, np.concatenate(weights))

    @lazy
    def _picked(self) -> np.ndarray:
        size = self.sampling.draws * self.sampling.chains
        return self.sampling.seed.rng("components").choice(len(self._parts), size, p=self.shares)

    @lazy
    def sample(self) -> Sample:
        """Each slot takes one part's draw."""
        size = len(self._picked)
        coefficients = np.empty((size, len(self._parts[0].centres) + 1))
        facts = np.empty((3, size))
        for c in np.unique(self._picked):
            slots = np.flatnonzero(self._picked == c)
            own = self._solutions[c].sample_at(slots / size)
            coefficients[slots] = self._parts[c].converted(own.coefficients)
            facts[:, slots] = own.noise, own.noise_log_density, own.log_density
            facts[2, slots] += np.log(self.shares[c] / self._dealt[c])
        return Sample(coefficients, *facts)

    def components(self) -> pd.DataFrame:
        """Return each component's prior and posterior weight."""
        table = {"prior": [part.weight for part in self._parts], "posterior": self.shares}
        names = pd.Index([part.component for part in self._parts], dtype=object)
        return pd.DataFrame(table).groupby(names, sort=False).sum()


@dataclass(eq=False)
class LearnedEngine(SubsetsEngine):
    """Mixes the solutions under each component of a `prior` that has learned something."""

    prior: ClassPrior

    def _part(self, component: Any, weight: float, pattern_only: bool) -> Part:
        if component == BASE:
            return Part(BASE, weight, *self._without_sizes(self.solver), self.priors)
        seed = self.sampling.seed.child(str(component), pattern_only)
        sampling = replace(self.sampling, seed=seed)
        summary = summary_for(self.prior, component)
        options, design, rows = self.priors.options, self.design, self.priors.scaling_rows
        chances = chances_of(summary, options, design)
        if pattern_only:
            priors = OwnPriors(options, design, rows, chances)
            solver = replace(self.solver, prior=priors.model_prior, sampling=sampling)
            return Part(component, weight, *self._without_sizes(solver), priors)
        priors = LearnedPriors(options, design, rows, chances, summary=summary)
        learned = LearnedCoefficients.of(summary, design).widened(self.priors.width)
        statistics = self.solver.statistics
        solver = LearnedSolver(Independent(), statistics, priors.model_prior, sampling, learned)
        return Part(component, weight, solver, learned.centres, priors)

    def _without_sizes(self, own: Solver) -> tuple[Solver, np.ndarray]:
        """Such a part is scaled to the rows, or if they have no spread to the history."""
        if not own.family.has_sigma or np.ptp(own.cases.y):
            return own, np.zeros(len(self.design.order))
        vague = LearnedCoefficients.of(summary_for(self.prior, POPULATION), self.design).vague()
        vague = vague.widened(self.priors.width)
        solver = LearnedSolver(Independent(), own.statistics, own.prior, self.sampling, vague)
        return solver, vague.centres

    @cached_property
    def _parts(self) -> list[Part]:
        """Part of the population keeps only which terms mattered, and none of their sizes."""
        pattern = min(0.5, _DOUBTFUL_TASKS / (1 + len(self.prior.summaries)))
        parts = []
        for component, weight in self.prior.weights.items():
            if not self.prior.has_sizes:
                shares = {True: 1.0}
            elif component == POPULATION:
                shares = {False: 1 - pattern, True: pattern}
            else:
                shares = {False: 1.0}
            if weight > 0:
                parts += [self._part(component, weight * own, only) for only, own in shares.items()]
        return parts

    def _answer(self, tempering: Tempering, final: bool) -> Posterior:
        seed = self.sampling.seed.child("preview")
        sampling = replace(self.sampling, draws=_PREVIEW_DRAWS, chains=PREVIEW_CHAINS, seed=seed)
        mixed = Mixed(self._parts, tempering, sampling)
        if final:
            kept = np.array([part.component == BASE for part in self._parts])
            kept |= (mixed.shares > _LIGHTEST_PART) | (len(kept) <= _MOST_UNSCREENED)
            parts = list(compress(self._parts, kept))
            mixed = Mixed(parts, tempering, self.sampling, mixed.shares[kept])
        solvers = [(part.weight, part.solver) for part in self._parts]
        return SubsetsPosterior(mixed, self.design, mixed, solvers, self._notes, mixed.components)


def engine_for(priors: OwnPriors, prior: ClassPrior | None, sampling: Sampling) -> SubsetsEngine:
    """Return the engine that suits the learned `prior`, if there is one."""
    if prior and prior.summaries:
        return LearnedEngine(priors, sampling, prior)
    return SubsetsEngine(priors, sampling)
