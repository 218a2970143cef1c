"""Chooses between enumeration, importance sampling and chains."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pacbayes_pymc.classes.subsets.compiled.design import Design, design_of
from pacbayes_pymc.classes.subsets.compiled.target import NormalPrior, Target
from pacbayes_pymc.classes.subsets.families.binomial import Binomial
from pacbayes_pymc.classes.subsets.families.family import NOISE_SPREAD, Cases, or_one
from pacbayes_pymc.classes.subsets.priors.model_prior import ModelPrior
from pacbayes_pymc.classes.subsets.priors.slabs import (
    INTERCEPT_SPREAD,
    Criterion,
    FixedG,
    Independent,
    Slab,
)
from pacbayes_pymc.classes.subsets.solvers.chains import Chains
from pacbayes_pymc.classes.subsets.solvers.conjugate import Conjugate, best_g
from pacbayes_pymc.classes.subsets.solvers.criterion import ByCriterion, Fits
from pacbayes_pymc.classes.subsets.solvers.energy import energy_of
from pacbayes_pymc.classes.subsets.solvers.exact import Exact, enumeration_work
from pacbayes_pymc.classes.subsets.solvers.laplace import Laplace, Listing, tuned_proposal
from pacbayes_pymc.classes.subsets.solvers.reversible_jump import ReversibleJump
from pacbayes_pymc.classes.subsets.solvers.solution import Solution, State
from pacbayes_pymc.classes.subsets.solvers.statistics import Statistics
from pacbayes_pymc.core.draws import Sampling, Tempering
from pacbayes_pymc.data.outliers import FAR, distances, trusted_rows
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
# The Laplace approximations of all subsets of so many terms take less time than chains do.
_MOST_LAPLACE_TERMS = 16
# Where few columns separate the labels, or have few events each, their slopes keep the prior's
# heavy tails, which no normal follows. More columns tell the prior's scale.
_EVENTS_PER_COLUMN = 5
_FEW_COLUMNS = 50
# A slope with this prior sd is hardly shrunk, and is finite even where labels are separated.
_FAINT_WIDTH = 3.0
# A prior that only keeps Newton's steps finite.
_FAINT_PRECISION = 1e-8
# Under this g, for each case, a g-prior is as good as flat.
_FLAT_G = 1e4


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


@dataclass(eq=False)
class Targets:
    """Sets up the posteriors that the solvers work on, and draws nothing."""

    slab: Slab
    statistics: Statistics
    prior: ModelPrior

    def __post_init__(self) -> None:
        self.family = self.statistics.family
        self.cases = self.statistics.cases
        self.space = self.statistics.space(self.prior, self.slab.dense)

    @property
    def most_terms(self) -> int:
        """The most free terms whose columns the prior of the coefficients allows together."""
        reached = self.space.starts[0] + np.cumsum(np.sort(np.diff(self.space.starts)))
        return int(np.count_nonzero(reached <= self.space.most_columns))

    def has_closed_form(self, tempering: Tempering) -> bool:
        """Whether the coefficients can be integrated out."""
        return self.family.closed_form and tempering.loss is None

    def design(self) -> np.ndarray:
        """Return columns × rows, the intercept first."""
        return self.statistics.with_ones

    @cached_property
    def _compiled_design(self) -> Design:
        return design_of(self.design(), self.cases.offset)

    def conjugate(self, tempering: Tempering, slab: Slab) -> Conjugate:
        """Set up the closed form."""
        moments = self.statistics.moments(tempering.weights)
        return Conjugate.of(slab, self.space, moments, tempering.rate, self.statistics.signal)

    def normal_prior(self, cases: Cases, slab: Slab) -> NormalPrior:
        """Return the coefficients' prior where there is no closed form, scaled to some cases."""
        family = self.family
        gram = self.statistics.gram
        scales, log_nodes = slab.scales(family.size(cases))
        centre = np.append(family.level(cases), np.zeros(len(gram)))
        precision = np.eye(len(centre)) / family.unit(cases) ** 2
        precision[0, 0] /= INTERCEPT_SPREAD**2
        if slab.dense:
            precision[1:, 1:] = family.information(cases) * gram
        noise = math.log(family.typical_noise(cases))
        return NormalPrior(centre, precision, slab.dense, scales, log_nodes, noise, NOISE_SPREAD)

    def target(self, tempering: Tempering, prior: NormalPrior) -> ReversibleJump:
        """Set up what has no closed form. Each row is tempered by its own rate."""
        family, cases, design, loss = self.family, self.cases, self._compiled_design, tempering.loss
        rates = tempering.row_rates(len(cases.y))
        if not (used := rates > 0).all():
            cases, rates = cases.take(used), rates[used]
            design = design_of(design.columns[:, used], cases.offset)
        energy, callback = energy_of(family, loss, cases, rates)
        if loss is not None or not family.noise_name:
            prior = prior._replace(noise_centre=0.0, noise_spread=0.0)
        p = len(design.columns)
        model = Target(design, energy, prior, np.zeros((p, p + 1)))
        constant = float(rates @ family.omitted(cases)) if loss is None else 0.0
        space = self.space.with_intercept()
        return ReversibleJump(model, space, family, loss, cases, constant, callback)

    def _likelihood(self) -> ReversibleJump:
        return self.target(Tempering(1.0), self.normal_prior(self.cases, Independent()))

    @cached_property
    def may_separate(self) -> bool:
        """Whether the response is labels that the columns may tell apart without an error."""
        if type(self.family) is not Binomial:
            return False
        target = self._likelihood()
        p = target.columns - 1
        if p >= len(self.cases.y):
            return True
        beta = target.prior_state
        energy, _ = target.find_mode(np.arange(p), beta, beta, np.full(p + 1, _FAINT_PRECISION))
        # A wrong label alone would cost this much.
        return bool(energy < np.log(2) * target.model.energy.rows.weights.min())

    def estimates(self) -> tuple[np.ndarray, np.ndarray]:
        """Without a closed form: all coefficients under a faint prior, and their variances."""
        beta, precision = self._likelihood().ridge_fit(_FAINT_WIDTH)
        return beta[:-1], np.diag(np.linalg.inv(precision))


@dataclass(eq=False)
class Solver(Targets):
    """Each chain starts where the last one under the same kind of energy ended."""

    sampling: Sampling

    def __post_init__(self) -> None:
        super().__post_init__()
        self._previews = 0
        self._latest: Solution | None = None
        self._latest_search: Chains | None = None
        self._by_energy: dict[Loss | bytes, dict[float, Solution]] = {}
        self._fits: dict[bytes | None, Fits] = {}

    def solve(self, tempering: Tempering, final: bool) -> Solution:
        """Return the posterior. Only a `final` one has masses that are fit for a certificate."""
        sampling = self.sampling
        if not final:
            self._previews += 1
            seed = sampling.seed.child("preview", self._previews)
            sampling = replace(sampling, draws=_PREVIEW_DRAWS, chains=PREVIEW_CHAINS, seed=seed)
        sampling.runner.report(f"learning rate {tempering.rate:.3g}")
        if self.has_closed_form(tempering):
            self._latest = self._integrate(tempering, sampling, final)
        elif isinstance(self.slab, Criterion) and tempering.loss is None:
            self._latest = self._maximise(self.slab, tempering, sampling)
        else:
            self._latest = self._simulate(tempering, sampling, final)
            self._by_energy.setdefault(_energy_key(tempering), {})[tempering.rate] = self._latest
        return self._latest

    def _fitted(self, rows: np.ndarray) -> np.ndarray:
        """Fit some rows by the likelihood, and predict all."""
        solution = self.solve(Tempering(1.0, None, rows.astype(float)), final=False)
        return self.family.mean(self.cases.shifted(solution.mean @ self.design()), self.cases)

    @cached_property
    def _without_outliers(self) -> Cases:
        """The responses, with predictions in place of the outliers that a loss ignores.

        Predictions keep the spread that is due to extreme predictors, which the prior must allow.
        """
        y = self.cases.y
        if distances(y).max() <= FAR:
            return self.cases
        trusted = trusted_rows(y, self._fitted)
        fitted = self._fitted(trusted)  # also the latest solution, from which a loss starts
        return replace(self.cases, response=np.where(trusted, y, fitted.clip(y.min(), y.max())))

    def _cases_for_prior(self, tempering: Tempering) -> Cases:
        if tempering.loss is not None:
            return self._without_outliers
        cases = self.cases
        used = cases if tempering.weights is None else cases.take(tempering.weights > 0)
        return used if np.ptp(used.y) and np.ptp(self.family.net(used)) else cases

    def _integrate(self, tempering: Tempering, sampling: Sampling, final: bool) -> Solution:
        def under(g: float) -> tuple[Conjugate, Solution]:
            problem = self.conjugate(tempering, FixedG(g))
            own = replace(sampling, seed=sampling.seed.child("g", repr(g)))
            return problem, self._integrated(problem, own, final and enumerates(problem, final))

        slab = self.slab
        if slab.is_empirical and not slab.is_local:
            slab = FixedG(best_g(under, len(self.statistics.x), tempering.rate))
        return self._integrated(self.conjugate(tempering, slab), sampling, final)

    def _integrated(self, problem: Conjugate, sampling: Sampling, final: bool) -> Solution:
        if enumerates(problem, final):
            return Exact(problem, sampling)
        starts = self._search_starts(problem, sampling)
        self._latest_search = Chains(problem, sampling, final, starts)
        return self._latest_search

    def _search_starts(self, problem: Conjugate, sampling: Sampling) -> list[State] | None:
        last = self._latest_search
        if last is None:
            return None
        # Nodes are counted from the top, where the grids of all rates agree best.
        nodes = last.warmup.nodes[:, -1] + problem.nodes - last.target.nodes
        nodes = np.clip(nodes, 0, problem.nodes - 1)
        subsets = last.warmup.subsets[:, -1].copy()
        scores, betas = problem.weigh(subsets, nodes, sampling.seed.rng())
        if not np.isfinite(scores).all():  # within a fold, a subset may have become singular
            return None
        return list(zip(subsets, nodes, betas, strict=True))

    def quadratic(self, tempering: Tempering, theta: np.ndarray) -> np.ndarray:
        """Return [H | b], where ½ βᵀHβ − bᵀβ stands in for the tempered energy near some draws."""
        cases = self.cases
        if self.has_closed_form(tempering):
            rates = tempering.row_rates(len(cases.y)) * or_one(cases.weights)
            weighted = self.design() * (rates * np.mean(theta[:, -1] ** -2.0))
            return np.column_stack([weighted @ self.design().T, weighted @ self.family.net(cases)])
        target = self._target(tempering, self.slab)
        return target.tuned(target.states(theta[:, :-1], theta[:, -1])).model.surrogate

    def _target(self, tempering: Tempering, slab: Slab) -> ReversibleJump:
        return self.target(tempering, self.normal_prior(self._cases_for_prior(tempering), slab))

    def _maximise(self, slab: Criterion, tempering: Tempering, sampling: Sampling) -> Solution:
        family, cases = self.family, self.cases
        key = tempering.energy_key[1]
        if key not in self._fits:
            flat = FixedG(_FLAT_G * family.size(cases))
            self._fits[key] = Fits(self._target(tempering.at(1.0), flat))
        repeats = or_one(family.shares(cases)) if family.weights_repeat else 1.0
        size = float(np.sum(tempering.row_rates(len(cases.y)) * repeats))
        return ByCriterion(self._fits[key], tempering.rate, slab.price(size), sampling)

    @cached_property
    def _listing(self) -> Listing | None:
        return Listing.of(self.space, _MOST_LAPLACE_TERMS)

    def _is_heavy_tailed(self, target: ReversibleJump) -> bool:
        """A trial of importance draws would seldom meet the rare ones that then outweigh all."""
        is_sparse = self.family.events(self.cases) < _EVENTS_PER_COLUMN * (target.columns - 1)
        return target.columns <= _FEW_COLUMNS and (is_sparse or self.may_separate)

    def _simulate(self, tempering: Tempering, sampling: Sampling, final: bool) -> Solution:
        target = self._target(tempering, self.slab)
        earlier = self._by_energy.get(_energy_key(tempering), {})
        if tempering.loss is None:
            target = target.from_scratch()
            seed = sampling.seed.child("laplace")
            listing = None if self._is_heavy_tailed(target) else self._listing
            if listing and (proposal := tuned_proposal(target, listing, seed, final)):
                return Laplace(proposal, sampling, final)
            if not earlier:
                return Chains(target, sampling, final, None)
        # A bounded loss is flat far from the data, so its chains start from the nearest fit.
        if earlier:
            guide = earlier[min(earlier, key=lambda rate: abs(np.log(rate / tempering.rate)))]
        else:
            guide = self._latest or self.solve(replace(tempering, rate=1.0, loss=None), final=False)
        draws = target.states(guide.sample.coefficients, guide.sample.noise)
        target = target.tuned(draws)
        starts = [target.state_at(draws[place]) for place in (len(draws) // 2 - 1, -1)]
        return Chains(target, sampling, final, starts)
