"""A solver's solution as the protocol's posterior, with its tables."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import pandas as pd

from pacbayes_pymc.classes.noise import NoisyDraws
from pacbayes_pymc.classes.subsets.formula.matrix import DesignMatrix
from pacbayes_pymc.classes.subsets.solvers.solution import Solution
from pacbayes_pymc.core.draws import Draws, LazyTable, Posterior, TermResults
from pacbayes_pymc.core.execution import lazy
from pacbayes_pymc.errors import listing

# The table of models ends here, as a table of all may not fit in memory.
_MOST_MODELS = 2**16
# With a larger Monte Carlo error, an inclusion probability could fall on either side of a choice.
_LARGEST_ERROR = 0.1


class Priors(Protocol):
    """What turns a solution's ln Z and densities into the posterior's ln Z and masses."""

    @property
    def log_total(self) -> float: ...
    def log_reference(self, coefficients: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class SubsetsDraws(NoisyDraws):
    """Added to any log density of the coefficients, `log_volumes` give its log masses."""

    log_volumes: np.ndarray


class SubsetsPosterior(Posterior):
    """A hypothesis is the intercept, the standardised slopes and σ."""

    def __init__(
        self,
        solution: Solution,
        design: DesignMatrix,
        priors: Priors,
        notes: tuple[str, ...],
        components: LazyTable | None = None,
    ) -> None:
        self.solution = solution
        self._design = design
        self._priors = priors
        self.notes = notes
        self.components = components
        self.terms = TermResults(self._inclusion, lambda: self._coefficients, self._models)

    @lazy
    def log_normalizer(self) -> float:
        return self.solution.log_normalizer - self._priors.log_total

    @lazy
    def error(self) -> float:
        return self.solution.error

    @lazy
    def centre(self) -> np.ndarray | None:
        return np.append(self.solution.mean, 0.0) if self._design.family.closed_form else None

    @lazy
    def draws(self) -> Draws:
        sample = self.solution.sample
        size = len(sample.noise)
        log_volumes = -sample.log_density - math.log(size)
        return SubsetsDraws(
            np.column_stack([sample.coefficients, sample.noise]),
            np.full(size, 1 / size),
            self._priors.log_reference(sample.coefficients) + log_volumes,
            sample.chains,
            log_volumes=log_volumes,
            noise_log_density=sample.noise_log_density,
        )

    @lazy
    def warnings(self) -> tuple[str, ...]:
        return (*self.solution.warnings, *self._disagreement())

    def _disagreement(self) -> tuple[str, ...]:
        errors = np.nan_to_num(self.solution.inclusion_error)
        doubtful = errors > _LARGEST_ERROR
        if not doubtful.any():
            return ()
        terms = np.array(self._design.terms)[self._design.free[doubtful]]
        return (
            f"The chains disagree on the inclusion of {listing(terms)} (Monte Carlo error up to "
            f"{errors.max():.2f}). Raise `draws`. The certificate holds regardless.",
        )

    def _inclusion(self) -> pd.DataFrame:
        design = self._design
        solution = self.solution
        values = np.column_stack([design.forced, np.zeros(len(design.terms))])
        values[design.free] = np.column_stack(
            [np.minimum(solution.inclusion, 1), solution.inclusion_error]
        )
        return pd.DataFrame(values, pd.Index(design.terms, name="term"), ["probability", "error"])

    @cached_property
    def _coefficients(self) -> pd.DataFrame:
        design = self._design
        spreads = self.solution.spreads(-design.means / design.spreads)
        raw = np.zeros(1 + len(design.names))
        raw[1 + design.order] = spreads[1:] / design.spreads
        raw[0] = spreads[0]
        columns = np.zeros(len(raw))
        columns[1 + design.order] = design.spreads
        table = {"mean": design.raw_coefficients(self.solution.mean), "sd": raw, "spread": columns}
        return pd.DataFrame(table, pd.Index(["Intercept", *design.names], name="term"))

    def _models(self) -> pd.DataFrame:
        subsets, probabilities = self.solution.models()
        order = np.argsort(-probabilities, kind="stable")[:_MOST_MODELS]
        flags = np.tile(self._design.forced, (len(order), 1))
        flags[:, self._design.free] = subsets[order]
        return pd.DataFrame(flags, probabilities[order], self._design.terms)
