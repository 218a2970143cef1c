"""A formula under a learned prior: each component is solved alone, and weighed by its Z."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.classes.subsets.engine import SubsetsEngine
from pacbayes_pymc.classes.subsets.formula.matrix import DesignMatrix
from pacbayes_pymc.classes.subsets.history import summaries
from pacbayes_pymc.classes.subsets.history.learned_solver import LearnedSolver
from pacbayes_pymc.classes.subsets.options import SubsetsOptions
from pacbayes_pymc.classes.subsets.posterior import SubsetsPosterior
from pacbayes_pymc.classes.subsets.priors.model_prior import ModelPrior, inclusion_chances
from pacbayes_pymc.classes.subsets.priors.reference import Reference
from pacbayes_pymc.classes.subsets.solvers.solution import Sample, Solution
from pacbayes_pymc.classes.subsets.solvers.solver import Solver
from pacbayes_pymc.core.class_prior import BASE, POPULATION, ClassPrior, TaskSummary
from pacbayes_pymc.core.draws import Posterior, Sampling, Tempering
from pacbayes_pymc.core.execution import lazy
from pacbayes_pymc.core.weights import log_sum, normalise


@dataclass(frozen=True, eq=False)
class _Part:
    """A solver's solutions hold the linear predictor at `centres` in place of the intercept."""

    component: Any
    weight: float
    solver: Solver
    centres: np.ndarray
    log_reference: Callable[[np.ndarray], np.ndarray]

    def converted(self, coefficients: np.ndarray) -> np.ndarray:
        result = coefficients.copy()
        result[..., 0] -= coefficients[..., 1:] @ self.centres
        return result


class _Mixed(Solution):
    """Its `sample` holds each draw's own part's reference already, in `log_density`."""

    def __init__(self, parts: list[_Part], solutions: list[Solution], sampling: Sampling) -> None:
        self._parts, self._solutions, self._sampling = parts, solutions, sampling
        pairs = list(zip(parts, solutions, strict=True))
        scores = np.array(
            [np.log(p.weight) + s.log_normalizer - p.solver.prior.log_total for p, s in pairs]
        )
        self.log_normalizer, self.shares = float(log_sum(scores)), normalise(scores)
        self.error = float(np.linalg.norm(self.shares * [s.error for s in solutions]))
        self.inclusion = self.shares @ [s.inclusion for s in solutions]
        self.inclusion_error = self.shares @ [s.inclusion_error for s in solutions]
        self._heavy = np.flatnonzero(self.shares > 1e-10)

    @lazy
    def mean(self) -> np.ndarray:
        return self.shares[self._heavy] @ [
            self._parts[c].converted(self._solutions[c].mean) for c in self._heavy
        ]

    def models(self) -> tuple[np.ndarray, np.ndarray]:
        tables = [self._solutions[c].models() for c in self._heavy]
        subsets, which = np.unique(np.vstack([t[0] for t in tables]), axis=0, return_inverse=True)
        weights = [self.shares[c] * table[1] for c, table in zip(self._heavy, tables, strict=True)]
        return subsets, np.bincount(which, np.concatenate(weights))

    @lazy
    def sample(self) -> Sample:
        """Each slot takes one part's draw, whose mass is divided by the chance of that."""
        size = self._sampling.draws * self._sampling.chains
        picked = self._sampling.seed.rng("components").choice(len(self._parts), size, p=self.shares)
        coefficients, (noise, log_density) = (
            np.empty((size, len(self._parts[0].centres) + 1)),
            np.empty((2, size)),
        )
        for c in np.unique(picked):
            part, slots = self._parts[c], np.flatnonzero(picked == c)
            own = self._solutions[c].sample_at(slots / size)
            coefficients[slots], noise[slots] = part.converted(own.coefficients), own.noise
            log_density[slots] = own.log_density + np.log(self.shares[c] / part.weight)
            log_density[slots] -= part.log_reference(coefficients[slots])
        return Sample(coefficients, noise, log_density, self._sampling.chains)

    def components(self) -> pd.DataFrame:
        """Return each component's prior and posterior weight."""
        table = pd.DataFrame(
            {"prior": [part.weight for part in self._parts], "posterior": self.shares}
        )
        return table.groupby(
            pd.Index([part.component for part in self._parts], dtype=object), sort=False
        ).sum()


class LearnedEngine(SubsetsEngine):
    """Mixes the solutions under each component of a `prior` that has learned something."""

    def __init__(
        self,
        options: SubsetsOptions,
        design: DesignMatrix,
        pilot_rows: np.ndarray,
        sampling: Sampling,
        prior: ClassPrior,
    ) -> None:
        super().__init__(options, design, pilot_rows, sampling)
        self._prior = prior

    def _chances(self, summary: TaskSummary) -> np.ndarray:
        return summaries.chances_of(
            summary, self.design, inclusion_chances(self.options, self.design)
        )

    def _part(self, component: Any, weight: float, pattern_only: bool) -> _Part:
        options, design, statistics = self.options, self.design, self.solver.statistics
        sampling = replace(
            self.sampling, seed=self.sampling.seed.child(str(component), pattern_only)
        )
        origin = np.zeros(len(design.order))
        if component == BASE:
            return _Part(BASE, weight, self.solver, origin, lambda c: self.reference.log_density(c))
        summary = summaries.summary_for(self._prior, component)
        chances = self._chances(summary)
        prior = ModelPrior.of(options, design, design.free, chances)

        def log_reference(coefficients: np.ndarray) -> np.ndarray:
            reference = Reference(options, design, self.pilot_rows, chances)
            if pattern_only:
                return reference.log_density(coefficients)
            learned = summaries.LearnedCoefficients.of(summary, design, self.pilot_rows)
            return learned.log_density(coefficients) + reference.log_pattern(coefficients[:, 1:])

        if pattern_only:
            return _Part(
                component,
                weight,
                Solver(options, statistics, prior, sampling),
                origin,
                log_reference,
            )
        learned = summaries.LearnedCoefficients.of(summary, design, slice(None))
        solver = LearnedSolver(options, statistics, prior, sampling, learned)
        return _Part(component, weight, solver, learned.centres, log_reference)

    @cached_property
    def _parts(self) -> list[_Part]:
        """Half of the population keeps only which terms mattered, and none of their sizes."""
        parts = []
        for component, weight in self._prior.weights.items():
            halves = (False, True) if component == POPULATION else (False,)
            parts += [
                self._part(component, weight / len(halves), half) for half in halves if weight > 0
            ]
        return parts

    def _answer(self, tempering: Tempering, final: bool) -> Posterior:
        parts, sampling = self._parts, self.sampling
        if not final or len(parts) > 8:
            rough = _Mixed(
                parts,
                [p.solver.solve(tempering, False) for p in parts],
                replace(sampling, draws=300, chains=2, seed=sampling.seed.child("preview")),
            )
            parts = [
                part
                for part, share in zip(parts, rough.shares, strict=True)
                if share > 1e-7 or part.component == BASE
            ]
        mixed = (
            _Mixed(parts, [p.solver.solve(tempering, True) for p in parts], sampling)
            if final
            else rough
        )
        return SubsetsPosterior(
            mixed,
            self.design,
            lambda: 0.0,
            lambda coefficients: np.zeros(len(coefficients)),
            self._notes,
            mixed.components,
        )
