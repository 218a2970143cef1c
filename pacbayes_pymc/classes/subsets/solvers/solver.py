"""Chooses between enumeration and chains, and starts each run from those before."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from pacbayes_pymc.classes.subsets.compiled.space import Space
from pacbayes_pymc.classes.subsets.formula.aliasing import COLLINEAR
from pacbayes_pymc.classes.subsets.options import SubsetsOptions, slab_of
from pacbayes_pymc.classes.subsets.priors.model_prior import ModelPrior
from pacbayes_pymc.classes.subsets.priors.slabs import SPARE_ROWS
from pacbayes_pymc.classes.subsets.solvers.chains import Chains
from pacbayes_pymc.classes.subsets.solvers.conjugate import Conjugate
from pacbayes_pymc.classes.subsets.solvers.exact import Exact, enumeration_work
from pacbayes_pymc.classes.subsets.solvers.general import General
from pacbayes_pymc.classes.subsets.solvers.normal_prior import NormalPrior
from pacbayes_pymc.classes.subsets.solvers.solution import Solution
from pacbayes_pymc.classes.subsets.solvers.statistics import Statistics
from pacbayes_pymc.classes.subsets.solvers.walker import State
from pacbayes_pymc.core.draws import Sampling, Tempering
from pacbayes_pymc.data.outliers import FAR, distances, trusted_rows
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.losses import Loss

# Enumeration is exact, so it is preferred for as long as it takes no more than seconds. The
# independent prior has no classical answer to match, and yields to the search sooner.
_FINAL_WORK = 4e9
_INDEPENDENT_WORK = 4e8
_PREVIEW_WORK = 3e5
# So few terms are enumerated whatever their width.
_FEW_TERMS = 10
_FEW_PREVIEW_TERMS = 4
# Enough to rank rates and to find a loss's scale.
_PREVIEW_DRAWS = 400
PREVIEW_CHAINS = 2


def enumerates(problem: Conjugate, final: bool) -> bool:
    """Whether to score every subset."""
    terms = len(problem.space.log_odds)
    if len(problem.space.listed):
        return True
    if not final:
        return terms <= _FEW_PREVIEW_TERMS or enumeration_work(problem) <= _PREVIEW_WORK
    budget = _INDEPENDENT_WORK if problem.ridged else _FINAL_WORK
    return terms <= _FEW_TERMS or enumeration_work(problem) <= budget


def _energy_key(tempering: Tempering) -> Loss | bytes:
    """Tell apart energies whose posteriors may lie far apart: a likelihood follows every row."""
    if tempering.loss is not None:
        return tempering.loss
    return b"" if tempering.weights is None else np.flatnonzero(tempering.weights == 0).tobytes()


class Solver:
    """Each chain starts where the last one under the same kind of energy ended."""

    def __init__(
        self, options: SubsetsOptions, statistics: Statistics, prior: ModelPrior, sampling: Sampling
    ) -> None:
        self.options = options
        self.statistics = statistics
        self.prior = prior
        self._sampling = sampling
        self._previews = 0
        self._latest: Solution | None = None
        self._latest_search: Chains | None = None
        self._by_energy: dict[Loss | bytes, dict[float, Solution]] = {}
        self.space = self._space()

    def _space(self) -> Space:
        statistics = self.statistics
        n, p = statistics.x.shape
        if not slab_of(self.options).dense:
            return self.prior.space(statistics.starts, p, statistics.pairs)
        forced = statistics.gram[: statistics.starts[0], : statistics.starts[0]]
        most = max(n - SPARE_ROWS, 0)
        if len(forced) and (len(forced) > most or np.linalg.eigvalsh(forced)[0] < COLLINEAR):
            raise PacBayesError(
                "The terms in `always` are collinear or too many for these rows, which a g-prior "
                "cannot have. Use coefficient_prior='independent'."
            )
        return self.prior.space(statistics.starts, most, statistics.pairs)

    def has_closed_form(self, tempering: Tempering) -> bool:
        """Whether the coefficients can be integrated out."""
        return self.statistics.family.closed_form and tempering.loss is None

    def solve(self, tempering: Tempering, final: bool) -> Solution:
        """Return the posterior. Only a `final` one has masses that are fit for a certificate."""
        sampling = self._sampling
        if not final:
            self._previews += 1
            seed = sampling.seed.child("preview", self._previews)
            sampling = replace(sampling, draws=_PREVIEW_DRAWS, chains=PREVIEW_CHAINS, seed=seed)
        sampling.runner.report(f"learning rate {tempering.rate:.3g}")
        if self.has_closed_form(tempering):
            self._latest = self._integrate(tempering, sampling, final)
        else:
            self._latest = self._simulate(tempering, sampling, final)
            self._by_energy.setdefault(_energy_key(tempering), {})[tempering.rate] = self._latest
        return self._latest

    def design(self) -> np.ndarray:
        """Return columns × rows, the intercept first."""
        return self.statistics.with_ones

    def conjugate(self, tempering: Tempering) -> Conjugate:
        """Set up the closed form."""
        moments = self.statistics.moments(tempering.weights)
        signal = self.statistics.signal
        return Conjugate.of(slab_of(self.options), self.space, moments, tempering.rate, signal)

    def normal_prior(self, y: np.ndarray) -> NormalPrior:
        """Return the coefficients' prior where there is no closed form, scaled to `y`."""
        return NormalPrior.of(
            slab_of(self.options), self.statistics.family, self.statistics.gram, y
        )

    def _fitted(self, rows: np.ndarray) -> np.ndarray:
        """Fit some rows by the likelihood, and predict all."""
        solution = self.solve(Tempering(1.0, None, rows.astype(float)), final=False)
        return self.statistics.family.mean(solution.mean @ self.design())

    @cached_property
    def _without_outliers(self) -> np.ndarray:
        """The responses, with predictions in place of the outliers that a loss ignores.

        Predictions keep the spread that is due to extreme predictors, which the prior must allow.
        """
        y = self.statistics.y
        if distances(y).max() <= FAR:
            return y
        trusted = trusted_rows(y, self._fitted)
        fitted = self._fitted(trusted)  # also the latest solution, from which a loss starts
        return np.where(trusted, y, np.clip(fitted, y.min(), y.max()))

    def _responses_for_prior(self, tempering: Tempering) -> np.ndarray:
        if tempering.loss is not None:
            return self._without_outliers
        y = self.statistics.y
        used = y if tempering.weights is None else y[tempering.weights > 0]
        return used if np.ptp(used) else y

    def _integrate(self, tempering: Tempering, sampling: Sampling, final: bool) -> Solution:
        problem = self.conjugate(tempering)
        if enumerates(problem, final):
            return Exact(problem, sampling)
        starts = self._search_starts(problem, sampling)
        self._latest_search = Chains(problem, self.prior, sampling, final, starts)
        return self._latest_search

    def _search_starts(self, problem: Conjugate, sampling: Sampling) -> list[State] | None:
        last = self._latest_search
        if last is None:
            return None
        # Nodes are counted from the top, where the grids of all rates agree best.
        nodes = last.pilot.nodes[:, -1] + problem.nodes - last.walker.nodes
        nodes = np.clip(nodes, 0, problem.nodes - 1)
        subsets = last.pilot.subsets[:, -1].copy()
        scores, betas = problem.weigh(subsets, nodes, sampling.seed.rng())
        if not np.isfinite(scores).all():  # within a fold, a subset may have become singular
            return None
        return list(zip(subsets, nodes, betas, strict=True))

    def quadratic(self, tempering: Tempering, theta: np.ndarray) -> np.ndarray:
        """Return [H | b], where ½ βᵀHβ − bᵀβ stands in for the tempered energy near some draws."""
        statistics = self.statistics
        rates = tempering.row_rates(len(statistics.y))
        if self.has_closed_form(tempering):
            rates = rates * np.mean(theta[:, -1] ** -2.0)
            weighted = self.design() * rates
            return np.column_stack([weighted @ self.design().T, weighted @ statistics.y])
        prior = self.normal_prior(self._responses_for_prior(tempering))
        arguments = self.design(), statistics.y, rates, prior, self.space
        walker = General.of(statistics.family, tempering.loss, *arguments)
        return walker.tuned(theta[:, :-1]).model.surrogate

    def _simulate(self, tempering: Tempering, sampling: Sampling, final: bool) -> Solution:
        statistics = self.statistics
        weights = np.ones(len(statistics.y)) if tempering.weights is None else tempering.weights
        walker = General.of(
            statistics.family,
            tempering.loss,
            self.design(),
            statistics.y,
            tempering.rate * weights,
            self.normal_prior(self._responses_for_prior(tempering)),
            self.space,
        )
        earlier = self._by_energy.get(_energy_key(tempering), {})
        if not earlier and tempering.loss is None:
            return Chains(walker.from_scratch(), self.prior, sampling, final)
        # A bounded loss is flat far from the data, so its chains start from the nearest fit.
        if earlier:
            guide = earlier[min(earlier, key=lambda rate: abs(np.log(rate / tempering.rate)))]
        else:
            guide = self._latest or self.solve(replace(tempering, rate=1.0, loss=None), final=False)
        draws = guide.sample.coefficients
        walker = walker.tuned(draws)
        starts = [walker.state_at(draws[place]) for place in (len(draws) // 2 - 1, -1)]
        return Chains(walker, self.prior, sampling, final, starts)
