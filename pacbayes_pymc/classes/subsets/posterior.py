"""A solver's solution as the protocol's posterior, with its tables."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import pandas as pd

from pacbayes_pymc.classes.noise import NoisyDraws
from pacbayes_pymc.classes.subsets.formula.matrix import DesignMatrix
from pacbayes_pymc.classes.subsets.solvers.solution import Solution
from pacbayes_pymc.classes.subsets.solvers.solver import Solver
from pacbayes_pymc.core.draws import Draws, LazyTable, Posterior, TermResults
from pacbayes_pymc.core.execution import lazy
from pacbayes_pymc.core.reference import Reference
from pacbayes_pymc.errors import listing

# The table of models ends here, as a table of all may not fit in memory.
_MOST_MODELS = 2**16
# With a larger Monte Carlo error, an inclusion probability could fall on either side of a choice.
_LARGEST_ERROR = 0.1
# The best predictive subset is sought among as many as this, over the cube of the columns: all of
# 15 terms. The independent prior solves each at about so many nodes.
_NEAREST_WORK = 2**27
_NODES = 16
_FEWEST_NEAREST = 32


class Priors(Protocol):
    """What turns a solution's ln Z and densities into the posterior's ln Z and masses."""

    @property
    def log_total(self) -> float: ...
    def log_reference(self, coefficients: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class SubsetsDraws(NoisyDraws):
    """Added to any log density of the coefficients, `log_volumes` give its log masses."""

    log_volumes: np.ndarray


class DensityReference(Reference):
    """A reference that has a density over the coefficients."""

    @abstractmethod
    def log_density(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the log density of the intercept and the standardised slopes."""

    def log_masses(self, draws: Draws) -> np.ndarray:
        assert isinstance(draws, SubsetsDraws)
        return self.log_density(draws.theta[:, :-1]) + draws.log_volumes


@dataclass(eq=False)
class SubsetsPosterior(Posterior):
    """A hypothesis is the intercept, the standardised slopes, and σ or a shape.

    `solvers` are those of all the prior's components, with their prior weights.
    """

    solution: Solution
    design: DesignMatrix
    priors: Priors
    solvers: list[tuple[float, Solver]]
    notes: tuple[str, ...] = ()
    components: LazyTable | None = None

    def __post_init__(self) -> None:
        self.terms = TermResults(
            self._inclusion,
            lambda: self._coefficients,
            self._models,
            lambda: self._before[0],
            self._sizes,
            lambda: self._best_predictive,
            shrinks=not self.solvers[0][1].slab.dense and self.components is None,
            scale=self.design.family.scale,
        )

    @lazy
    def log_normalizer(self) -> float:
        return self.solution.log_normalizer - self.priors.log_total

    @lazy
    def error(self) -> float:
        return self.solution.error

    @lazy
    def centre(self) -> np.ndarray | None:
        is_linear = self.design.family.closed_form and not self.design.family.is_transformed
        return np.append(self.solution.mean, 0.0) if is_linear else None

    @lazy
    def draws(self) -> Draws:
        sample = self.solution.sample
        size = len(sample.noise)
        log_volumes = -sample.log_density - math.log(size)
        return SubsetsDraws(
            np.column_stack([sample.coefficients, sample.noise]),
            np.full(size, 1 / size),
            self.priors.log_reference(sample.coefficients) + log_volumes,
            self.solution.sampling.chains,
            log_volumes=log_volumes,
            noise_log_density=sample.noise_log_density,
        )

    @lazy
    def warnings(self) -> tuple[str, ...]:
        errors = np.nan_to_num(self.solution.inclusion_error)
        doubtful = errors > _LARGEST_ERROR
        if not doubtful.any():
            return self.solution.warnings
        terms = np.array(self.design.terms)[self.design.free[doubtful]]
        return (
            *self.solution.warnings,
            f"The chains disagree on the inclusion of {listing(terms)} (Monte Carlo error up to "
            f"{errors.max():.2f}). Raise `draws`. The certificate holds regardless.",
        )

    def _inclusion(self) -> pd.DataFrame:
        design = self.design
        values = np.column_stack([design.forced, np.zeros(len(design.terms))])
        values[design.free, 0] = np.minimum(self.solution.inclusion, 1)
        values[design.free, 1] = self.solution.inclusion_error
        return pd.DataFrame(values, pd.Index(design.terms, name="term"), ["probability", "error"])

    @cached_property
    def _before(self) -> tuple[pd.DataFrame, np.ndarray]:
        """The prior probability of each term, and of each number of free terms."""
        design = self.design
        total = sum(weight for weight, _ in self.solvers)
        terms = 1.0 * design.forced
        sizes = np.zeros(len(design.free) + 1)
        for weight, solver in self.solvers:
            by_term, by_size = solver.prior.marginals(solver.most_terms)
            terms[design.free] += weight / total * by_term
            sizes += weight / total * by_size
        return pd.DataFrame({"prior": terms}, pd.Index(design.terms, name="term")), sizes

    def _sizes(self) -> pd.DataFrame:
        before = self._before[1]
        subsets, weights = self.solution.weighted_models()
        after = np.bincount(subsets.sum(axis=1), weights / weights.sum(), len(before))
        sizes = pd.Index(self.design.forced.sum() + np.arange(len(before)), name="size")
        return pd.DataFrame({"prior": before, "posterior": after}, sizes)

    @cached_property
    def _best_predictive(self) -> pd.DataFrame:
        """The leading subset whose linear predictor is nearest to the average's, over the rows."""
        solver = self.solvers[0][1]
        columns = 1 + len(self.design.order)
        most = _NEAREST_WORK / (columns**3 * (1 if solver.slab.dense else _NODES))
        models = self._models(int(max(most, _FEWEST_NEAREST)))
        subsets = np.ascontiguousarray(models.to_numpy(bool)[:, self.design.free])
        gaps = self.solution.subset_means(subsets) - self.solution.mean
        slopes = gaps[:, 1:]
        distances = gaps[:, 0] ** 2 + np.sum(slopes @ solver.statistics.gram * slopes, axis=1)
        return models.iloc[[np.nanargmin(distances)]]

    @cached_property
    def _coefficients(self) -> pd.DataFrame:
        design = self.design
        spreads = self.solution.spreads(-design.means / design.spreads)
        raw, columns = np.zeros((2, 1 + len(design.names)))
        raw[1 + design.order] = spreads[1:] / design.spreads
        raw[0] = spreads[0]
        columns[1 + design.order] = design.spreads
        table = {"mean": design.raw_coefficients(self.solution.mean), "sd": raw, "spread": columns}
        return pd.DataFrame(table, pd.Index(["Intercept", *design.names], name="term"))

    def _models(self, most: int = _MOST_MODELS) -> pd.DataFrame:
        subsets, probabilities = self.solution.models()
        order = np.argsort(-probabilities, kind="stable")[:most]
        flags = np.tile(self.design.forced, (len(order), 1))
        flags[:, self.design.free] = subsets[order]
        return pd.DataFrame(flags, probabilities[order], self.design.terms)
