"""The solver under a prior that history gave, in place of one scaled to the rows."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from pacbayes_pymc.classes.noise import log_noise_density
from pacbayes_pymc.classes.subsets.compiled import gaussian
from pacbayes_pymc.classes.subsets.compiled.space import Space
from pacbayes_pymc.classes.subsets.compiled.target import NormalPrior
from pacbayes_pymc.classes.subsets.families import Cases
from pacbayes_pymc.classes.subsets.history.learned_priors import LearnedCoefficients
from pacbayes_pymc.classes.subsets.options import SubsetsOptions
from pacbayes_pymc.classes.subsets.priors.model_prior import ModelPrior
from pacbayes_pymc.classes.subsets.priors.slabs import Independent, Slab
from pacbayes_pymc.classes.subsets.solvers.conjugate import Conjugate, student
from pacbayes_pymc.classes.subsets.solvers.solution import Sample
from pacbayes_pymc.classes.subsets.solvers.solver import Solver
from pacbayes_pymc.classes.subsets.solvers.statistics import Statistics
from pacbayes_pymc.core.draws import Sampling, Tempering


@dataclass(frozen=True, eq=False)
class LearnedConjugate(Conjugate):
    """The level is a forced column. Each coefficient has `units` that make its ridge 1."""

    units: np.ndarray
    level: float

    def coefficients(self, slopes: np.ndarray) -> np.ndarray:
        coefficients = slopes * self.units
        coefficients[..., 0] += self.level
        return coefficients

    def draw(self, subsets: np.ndarray, nodes: np.ndarray, rng: np.random.Generator) -> Sample:
        values, facts = self._drawn(subsets, nodes, rng)
        spread, degrees, length, log_volume, scale = facts.T
        active = values != 0
        log_density = student(degrees, active.sum(axis=1), length, log_volume)
        log_density -= active @ np.log(self.units)
        return Sample(
            self.coefficients(values),
            self.moments.unit * spread * math.sqrt(self.size * self.moments.typical_weight),
            log_noise_density(scale * (1 + length) / spread**2, degrees + active.sum(axis=1)),
            log_density,
        )


class LearnedSolver(Solver):
    """Its solutions hold the level in place of the intercept."""

    def __init__(
        self,
        options: SubsetsOptions,
        statistics: Statistics,
        prior: ModelPrior,
        sampling: Sampling,
        learned: LearnedCoefficients,
    ) -> None:
        super().__init__(options, statistics, prior, sampling)
        self._learned = learned
        self.slab = Independent()  # whatever the options say of the base prior

    def _space(self) -> Space:
        return self.prior.space(
            self.statistics.starts, self.statistics.x.shape[1], self.statistics.pairs
        )

    def design(self) -> np.ndarray:
        return self.statistics.with_ones - np.append(0, self._learned.centres)[:, None]

    def normal_prior(self, cases: Cases, slab: Slab) -> NormalPrior:
        learned = self._learned
        precision = np.diag(1 / learned.variances)
        noise = math.log(learned.noise), (2 * learned.degrees) ** -0.5
        return NormalPrior(learned.means, precision, False, np.ones(1), np.zeros(1), *noise)

    def conjugate(self, tempering: Tempering, slab: Slab) -> Conjugate:
        learned = self._learned
        moments = self.statistics.moments(tempering.weights)
        size = tempering.rate * moments.count
        unit = moments.unit
        degrees = learned.degrees
        noise = learned.noise / math.sqrt(moments.typical_weight)
        # Second moments of 1, the columns about the centres, and the response about the level.
        first = np.append(1.0, moments.means - np.append(learned.centres, learned.means[0] / unit))
        second = np.outer(first, first) + np.pad(moments.covariance, (1, 0))
        scales = np.sqrt(size * learned.variances) / noise
        means = np.append(0, learned.means[1:]) / (unit * scales)
        matrix = second[:-1] * np.outer(scales, np.append(scales, 1))
        matrix[:, -1] += means
        guess = degrees * (noise / unit) ** 2
        exponent = (size + degrees) / 2
        model = gaussian.Gaussian(
            matrix=matrix,
            total=float(second[-1, -1] + guess / size),
            precision=np.ones(len(scales)),
            extra=means**2,
            exponent=exponent,
            degrees=size + degrees,
            degrees_lost=0.0,
            ridge=np.ones(1),
            kept=np.zeros(1),
            penalty=np.zeros(1),
            log_nodes=np.zeros(1),
        )
        constant = gammaln(exponent) - gammaln(degrees / 2) + degrees / 2 * math.log(guess)
        constant -= exponent * math.log(size) + size * (math.log(math.pi) / 2 + moments.log_unit)
        space = self.space.with_intercept()
        return LearnedConjugate(
            model, space, moments, size, float(constant), unit * scales, learned.means[0]
        )
