"""Picks and runs the engine for a design under its own priors."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from pacbayes_pymc.classes.subsets.compiled.space import Space
from pacbayes_pymc.classes.subsets.formula.matrix import DesignMatrix
from pacbayes_pymc.classes.subsets.options import SubsetsOptions, slab_of
from pacbayes_pymc.classes.subsets.priors.model_prior import ModelPrior
from pacbayes_pymc.classes.subsets.solvers.chains import Chains
from pacbayes_pymc.classes.subsets.solvers.conjugate import Conjugate, Moments
from pacbayes_pymc.classes.subsets.solvers.exact import Exact, enumeration_work
from pacbayes_pymc.classes.subsets.solvers.general import General, NormalPrior
from pacbayes_pymc.classes.subsets.solvers.solution import Solution
from pacbayes_pymc.core.draws import Sampling, Tempering
from pacbayes_pymc.data.outliers import FAR, distances, trusted_rows
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.losses import Loss

# Enumeration is exact, so it is preferred for as long as it takes no more than seconds. The
# independent prior has no classical answer to match, and yields to the search sooner.
_ENUMERATION_WORK = {"final": 4e9, "independent": 4e8, "preview": 3e5}


def enumerates(problem: Conjugate, final: bool) -> bool:
    """Whether to score every subset."""
    if len(problem.space.listed) or len(problem.space.log_odds) <= (10 if final else 4):
        return True
    budget = "preview" if not final else "independent" if problem.model.ridge[0] > 0 else "final"
    return enumeration_work(problem) <= _ENUMERATION_WORK[budget]


def _energy_key(tempering: Tempering) -> Loss | bytes:
    """Tell apart energies whose posteriors may lie far apart: a likelihood follows every row."""
    if tempering.loss is not None:
        return tempering.loss
    return b"" if tempering.weights is None else np.flatnonzero(tempering.weights == 0).tobytes()


class Statistics:
    """What all priors on one design share."""

    def __init__(self, design: DesignMatrix) -> None:
        self.family = design.family
        self.x, self.y = design.rows.inputs["x"], design.rows.y
        forced = np.count_nonzero(design.forced[design.owners])
        widths = np.bincount(design.owners, minlength=len(design.terms))[design.free]
        self.starts = np.cumsum([forced, *widths], dtype=np.int64)
        self._moments: dict[bytes | None, Moments] = {}

    def moments(self, weights: np.ndarray | None = None) -> Moments:
        """Return the rows' weighted moments."""
        if (key := None if weights is None else weights.tobytes()) not in self._moments:
            self._moments[key] = Moments.of(self.x, self.y, weights)
        return self._moments[key]

    @property
    def gram(self) -> np.ndarray:
        """The columns' correlations."""
        return self.moments().covariance[:-1, :-1]

    @cached_property
    def signal(self) -> float:
        """How small the noise may be beside the response's spread."""
        return self.moments().signal_to_noise()

    @cached_property
    def with_ones(self) -> np.ndarray:
        """Columns × rows, the intercept first."""
        design = np.ones((1 + self.x.shape[1], len(self.y)))
        design[1:] = self.x.T
        return design

    @cached_property
    def pairs(self) -> np.ndarray:
        """Terms worth swapping: each with its two closest rivals, and with the next in order."""
        terms, firsts = len(self.starts) - 1, self.starts[:-1]
        if terms < 2:
            return np.zeros((0, 2), dtype=np.int64)
        closeness = np.abs(self.gram[np.ix_(firsts, firsts)]) - 2 * np.eye(terms)
        rivals = np.argsort(-closeness, axis=1, kind="stable")[:, : min(2, terms - 1)]
        rivals = np.column_stack([rivals, np.roll(np.arange(terms), -1)])
        pairs = np.column_stack([np.repeat(np.arange(terms), rivals.shape[1]), rivals.ravel()])
        return np.unique(np.sort(pairs, axis=1), axis=0).astype(np.int64)


class Solver:
    """Each chain starts where the last one under the same kind of energy ended."""

    def __init__(
        self, options: SubsetsOptions, statistics: Statistics, prior: ModelPrior, sampling: Sampling
    ) -> None:
        self.options, self.statistics, self.prior, self._sampling = (
            options,
            statistics,
            prior,
            sampling,
        )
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
        if len(forced) and (len(forced) > n - 3 or np.linalg.eigvalsh(forced)[0] < 1e-10):
            raise PacBayesError(
                "The terms in `always` are collinear or too many for these rows, which a g-prior "
                "cannot have. Use coefficient_prior='independent'."
            )
        return self.prior.space(statistics.starts, max(n - 3, 0), statistics.pairs)

    def has_closed_form(self, tempering: Tempering) -> bool:
        """Whether the coefficients can be integrated out."""
        return self.statistics.family.closed_form and tempering.loss is None

    def solve(self, tempering: Tempering, final: bool) -> Solution:
        """Return the posterior. Only a `final` one has masses that are fit for a certificate."""
        sampling = self._sampling
        if not final:
            self._previews += 1
            seed = sampling.seed.child("preview", self._previews)
            sampling = replace(sampling, draws=400, chains=2, seed=seed)
        sampling.runner.report(f"learning rate {tempering.rate:.3g}")
        if self.has_closed_form(tempering):
            self._latest = self._integrate(tempering, sampling, final)
        else:
            self._latest = self._simulate(tempering, sampling, final)
        if not self.has_closed_form(tempering):
            self._by_energy.setdefault(_energy_key(tempering), {})[tempering.rate] = self._latest
        return self._latest

    def design(self) -> np.ndarray:
        """Return columns × rows, the intercept first."""
        return self.statistics.with_ones

    def conjugate(self, tempering: Tempering) -> Conjugate:
        """Set up the closed form."""
        moments, signal = self.statistics.moments(tempering.weights), self.statistics.signal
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
            solution: Solution = Exact(problem, sampling)
        else:
            solution = self._search(problem, sampling, final)
        solution.warnings = (*problem.warnings, *solution.warnings)
        return solution

    def _search(self, problem: Conjugate, sampling: Sampling, final: bool) -> Solution:
        last, starts = self._latest_search, None
        if last is not None:
            # Nodes are counted from the top, where the grids of all rates agree best.
            nodes = np.clip(
                last.pilot.nodes[:, -1] + problem.nodes - last.walker.nodes, 0, problem.nodes - 1
            )
            subsets = last.pilot.subsets[:, -1].copy()
            scores, betas = problem.weigh(subsets, nodes, sampling.seed.rng())
            if np.isfinite(scores).all():  # within a fold, a subset may have become singular
                starts = list(zip(subsets, nodes, betas, strict=True))
        self._latest_search = Chains(problem, self.prior, sampling, final, starts)
        return self._latest_search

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
