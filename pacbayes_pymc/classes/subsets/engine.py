"""A formula's posteriors under its own priors, and those of its single subsets and of BIC."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from pacbayes_pymc.classes.subsets.formula.matrix import DesignMatrix
from pacbayes_pymc.classes.subsets.options import SubsetsOptions, slab_of
from pacbayes_pymc.classes.subsets.posterior import SubsetsPosterior
from pacbayes_pymc.classes.subsets.priors.reference import OwnPriors
from pacbayes_pymc.classes.subsets.priors.slabs import SPARE_ROWS, Criterion
from pacbayes_pymc.classes.subsets.solvers.solver import Solver
from pacbayes_pymc.classes.subsets.solvers.statistics import Statistics
from pacbayes_pymc.core.class_prior import ClassPrior
from pacbayes_pymc.core.draws import KnownPosterior, Posterior, Sampling, Tempering
from pacbayes_pymc.core.protocols import Engine, Terms
from pacbayes_pymc.data import Table
from pacbayes_pymc.errors import listing

# If all columns together leave residuals above one part in this many, no subset fits exactly.
_EXACT_SIGNAL = 100.0
_FOR_CONSTANTS = (
    " This formula's priors are flat. Proper ones take any rows: those of a PyMC model, of "
    "`prior=`, or of a family without σ under the default coefficient_prior."
)


def check_response(options: SubsetsOptions, design: DesignMatrix, prior: ClassPrior | None) -> None:
    """Refuse a constant one under priors that are flat."""
    is_flat = design.family.has_sigma and not (prior is not None and prior.summaries)
    if is_flat or isinstance(slab_of(options), Criterion):
        design.outcome.check_varies(design.rows.y, _FOR_CONSTANTS)


@dataclass(eq=False)
class SubsetsEngine(Engine):
    """Fits on all rows. The draws' masses are for a prior that knows only the scaling rows."""

    priors: OwnPriors
    sampling: Sampling
    adapts_prior = True
    previews_quickly = False

    def __post_init__(self) -> None:
        self.design = design = self.priors.design
        self.sampling.check_room(len(design.order) + 2)
        slab = replace(slab_of(self.priors.options), width=self.priors.width)
        self.solver = Solver(slab, Statistics(design), self.priors.model_prior, self.sampling)
        self._notes = (*_remarks(design), *slab.notes)

    def preview(self, tempering: Tempering) -> Posterior:
        return self._answer(tempering, final=False)

    def sample(self, tempering: Tempering) -> Posterior:
        return self._answer(tempering, final=True)

    def refits_cheaply(self, tempering: Tempering) -> bool:
        return self.solver.has_closed_form(tempering)

    def may_fit_exactly(self, tempering: Tempering) -> bool:
        solver = self.solver
        if self.design.outcome.labels is not None:
            return solver.may_separate
        return not solver.has_closed_form(tempering) or solver.statistics.signal >= _EXACT_SIGNAL

    def _answer(self, tempering: Tempering, final: bool) -> Posterior:
        solution = self.solver.solve(tempering, final)
        solvers = [(1.0, self.solver)]
        return SubsetsPosterior(solution, self.design, self.priors, solvers, self._notes)


def _remarks(design: DesignMatrix) -> Iterator[str]:
    if design.constant:
        yield f"Left out, because constant in these rows: {listing(design.constant)}."
    names = listing(design.names[j] for j in design.aliased)
    if "aliased" in design.rows.inputs:
        yield (
            f"Left out, because other columns determine them in these rows: {names}. A "
            "combination of levels that no row has is predicted as if their slopes were 0."
        )
    elif names:
        yield (
            f"Other columns determine {names} in these rows, so the g-prior gives no weight to "
            "a subset with them all. Use coefficient_prior='independent'."
        )
    if design.unknown:
        yield f"The formula removes {listing(design.unknown)}, which the data lack."
    if (size := design.family.size(design.cases)) < len(design.rows) / 2:
        yield (
            f"The weights count cases, so these {len(design.rows)} rows stand for only {size:.3g}. "
            "If they are relative weights, scale them to a mean of 1."
        )
    yield from design.family.remarks(design.outcome, design.cases)


@dataclass(frozen=True, eq=False)
class SubsetsTerms(Terms):
    """Fits the class again under other options. `among_tasks` says that it keeps all columns."""

    priors: OwnPriors
    among_tasks: bool
    _singles: dict[bytes, Posterior] = field(default_factory=dict)

    def single_models(self, posterior: Posterior, most: int, sampling: Sampling) -> list[Posterior]:
        assert posterior.terms is not None
        found: list[Posterior] = []
        models = posterior.terms.models().iloc[:most]
        for probability, flags in zip(models.index, models.to_numpy(bool), strict=True):
            if bytes(flags) not in self._singles:
                options = replace(self.priors.options, candidates=[models.columns[flags]])
                engine = SubsetsEngine(replace(self.priors, options=options), sampling)
                self._singles[bytes(flags)] = engine.sample(Tempering(1.0))
            single = self._singles[bytes(flags)]
            log_normalizer = posterior.log_normalizer + np.log(probability)
            found.append(KnownPosterior(log_normalizer, single.draws, centre=single.centre))
        return found

    def linear_columns(self) -> np.ndarray | None:
        design = self.priors.design
        is_plain = design.family.closed_form and not (
            design.cases.inputs or design.family.is_transformed
        )
        return design.rows.inputs["x"] if is_plain and len(design.order) else None

    def by_bic(self, sampling: Sampling) -> Posterior | None:
        design = self.priors.design
        # With more columns, BIC would prefer to interpolate.
        if not 0 < len(design.order) <= design.family.size(design.cases) - SPARE_ROWS:
            return None
        options = replace(self.priors.options, coefficient_prior="bic", g=None)
        # Of all priors, only the independent one keeps the columns that BIC has to leave out.
        if not (slab_of(self.priors.options).dense or self.among_tasks):
            table = Table(design.source, design.quirks)
            design = DesignMatrix(options, table, undone=design.family.is_transformed)
        engine = SubsetsEngine(replace(self.priors, options=options, design=design), sampling)
        posterior = engine.sample(Tempering(1.0))
        # The hypotheses get a slope of 0 for each column that a narrower design lacks.
        present = np.r_[True, np.isin(self.priors.design.order, design.order), True]
        if present.all():
            return posterior
        spread = np.eye(len(present))[present]
        draws = replace(posterior.draws, theta=posterior.draws.theta @ spread)
        centre = None if posterior.centre is None else posterior.centre @ spread
        return KnownPosterior(posterior.log_normalizer, draws, centre=centre)
