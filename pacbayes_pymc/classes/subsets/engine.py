"""A formula's posteriors under its own priors."""

from collections.abc import Iterator

from pacbayes_pymc.classes.subsets.formula.matrix import DesignMatrix
from pacbayes_pymc.classes.subsets.posterior import SubsetsPosterior
from pacbayes_pymc.classes.subsets.priors.own import OwnPriors
from pacbayes_pymc.classes.subsets.solvers.solver import Solver
from pacbayes_pymc.classes.subsets.solvers.statistics import Statistics
from pacbayes_pymc.core.draws import Posterior, Sampling, Tempering
from pacbayes_pymc.core.protocols import Engine
from pacbayes_pymc.errors import listing

# If all columns together leave residuals above one part in this many, no subset fits exactly.
_EXACT_SIGNAL = 100.0


class SubsetsEngine(Engine):
    """Fits on all rows. The draws' masses are for a prior that knows only the `scaling_rows`."""

    adapts_prior = True
    previews_quickly = False

    def __init__(self, priors: OwnPriors, sampling: Sampling) -> None:
        self.priors = priors
        self.options = priors.options
        self.design = design = priors.design
        self.scaling_rows = priors.scaling_rows
        self.sampling = sampling
        sampling.check_room(len(design.order) + 2)
        self.solver = Solver(self.options, Statistics(design), priors.model_prior, sampling)
        self._notes = tuple(_remarks(design))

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
        return SubsetsPosterior(
            solution, self.design, self.priors, self._notes, [(1.0, self.solver)]
        )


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
