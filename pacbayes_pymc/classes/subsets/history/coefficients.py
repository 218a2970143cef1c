"""A summary as the prior of another task's coefficients, and the solver under that prior."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import gammaln

from pacbayes_pymc.classes.noise import log_noise_density
from pacbayes_pymc.classes.subsets.compiled import gaussian
from pacbayes_pymc.classes.subsets.compiled.target import NormalPrior
from pacbayes_pymc.classes.subsets.families.family import Cases, or_one
from pacbayes_pymc.classes.subsets.formula.matrix import DesignMatrix
from pacbayes_pymc.classes.subsets.priors.reference import OwnPriors
from pacbayes_pymc.classes.subsets.priors.slabs import Slab
from pacbayes_pymc.classes.subsets.solvers.conjugate import Conjugate, student
from pacbayes_pymc.classes.subsets.solvers.solution import Sample
from pacbayes_pymc.classes.subsets.solvers.solver import Solver
from pacbayes_pymc.core.class_prior import TaskSummary
from pacbayes_pymc.core.draws import Tempering

# A slope that history lacks has this standardised spread, in units of σ.
_NEW_SLOPE = 0.5
# From the fewest degrees of freedom with a finite variance to as good as a known σ.
_DEGREES = (3, 1e4)
# A vague prior is this many times as wide as the history's.
_VAGUE = 5.0
# These keep the variances of ln σ, and of a coefficient in units of σ², invertible.
_LEAST_NOISE_VARIANCE = 1e-9
_LEAST_VARIANCE = 1e-20


@dataclass(frozen=True, eq=False)
class LearnedCoefficients:
    """A summary in one design's standardised columns: independent priors that share σ.

    `means` and `variances` are those of the level, which is the linear predictor at `centres`, and
    then of the slopes. They hold at σ = `noise`, which is known to `degrees` of freedom. Only
    in the Gaussian family is that `shared` by the coefficients. In others it may be a shape.
    """

    means: np.ndarray
    variances: np.ndarray
    centres: np.ndarray
    noise: float
    degrees: float
    shared: bool

    @classmethod
    def of(
        cls, summary: TaskSummary, design: DesignMatrix, rows: np.ndarray | slice = slice(None)
    ) -> "LearnedCoefficients":
        """Match columns by name. Only for those that the summary lacks, `rows` set the scale."""
        x = design.rows.inputs["x"][rows]
        known = [summary["columns"].get(name, (np.nan,) * 3) for name in design.used]
        raw_means, raw_variances, raw_centres = np.array(known).reshape(-1, 3).T
        log_noise, noise_variance = summary["noise"]
        noise = math.exp(log_noise)
        family = design.family
        weight = np.mean(or_one(design.cases.take(rows).weights))
        unit = noise / math.sqrt(weight) if family.has_sigma else 1.0
        spreads = np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1 / design.spreads)
        means = np.nan_to_num(raw_means) * design.spreads
        variances = raw_variances * design.spreads**2
        variances = np.where(np.isnan(variances), (_NEW_SLOPE * unit / spreads) ** 2, variances)
        centres = (raw_centres - design.means) / design.spreads
        centres = np.where(np.isnan(centres), x.mean(axis=0), centres)
        degrees = 0.5 / max(noise_variance, _LEAST_NOISE_VARIANCE)
        level, doubt = summary["level"]
        return cls(
            np.append(level, means),
            np.maximum(np.append(doubt, variances), _LEAST_VARIANCE * unit**2),
            centres,
            noise,
            float(np.clip(degrees, *_DEGREES)) if family.closed_form else degrees,
            family.closed_form,
        )

    def vague(self) -> "LearnedCoefficients":
        """Return a prior that keeps only the units, for rows that have no spread of their own."""
        slopes = self.means[1:] ** 2 + self.variances[1:]
        variances = _VAGUE**2 * np.append(self.variances[0] + self.noise**2, slopes)
        means = np.append(self.means[0], 0 * slopes)
        return replace(self, means=means, variances=variances, degrees=_DEGREES[0])

    def widened(self, width: float) -> "LearnedCoefficients":
        """Return the prior with the slopes' spread multiplied by a factor."""
        variances = np.append(self.variances[0], width**2 * self.variances[1:])
        return replace(self, variances=variances)

    def log_density(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the density of the intercept and of the slopes that are not zero."""
        active = coefficients != 0
        active[:, 0] = True
        gaps = coefficients - self.means
        gaps[:, 0] += coefficients[:, 1:] @ self.centres
        degrees = self.degrees if self.shared else _DEGREES[1]
        scales = degrees * self.variances
        length = (active * gaps**2) @ (1 / scales)
        return student(np.asarray(degrees), active.sum(axis=1), length, active @ np.log(scales))

    def draw(self, active: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the intercept, the slopes and σ, for draws × columns of flags."""
        if self.shared:
            factor = np.sqrt(self.degrees / rng.chisquare(self.degrees, (len(active), 1)))
        else:
            factor = rng.lognormal(0, (2 * self.degrees) ** -0.5, (len(active), 1))
        normals = rng.standard_normal((len(active), len(self.means)))
        values = self.means + (factor if self.shared else 1) * np.sqrt(self.variances) * normals
        values[:, 1:] *= active
        values[:, 0] -= values[:, 1:] @ self.centres
        return np.column_stack([values, factor * self.noise])


@dataclass(eq=False, kw_only=True)
class LearnedPriors(OwnPriors):
    """The certificate's prior takes the coefficients' sizes from a summary too."""

    summary: TaskSummary

    def log_reference(self, coefficients: np.ndarray) -> np.ndarray:
        learned = LearnedCoefficients.of(self.summary, self.design, self.scaling_rows)
        return learned.log_density(coefficients) + self.reference.log_pattern(coefficients[:, 1:])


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


@dataclass(eq=False)
class LearnedSolver(Solver):
    """Its solutions hold the level in place of the intercept."""

    learned: LearnedCoefficients

    def design(self) -> np.ndarray:
        return self.statistics.with_ones - np.append(0, self.learned.centres)[:, None]

    def normal_prior(self, cases: Cases, slab: Slab) -> NormalPrior:
        learned = self.learned
        precision = np.diag(1 / learned.variances)
        noise = math.log(learned.noise), (2 * learned.degrees) ** -0.5
        return NormalPrior(learned.means, precision, False, np.ones(1), np.zeros(1), *noise)

    def conjugate(self, tempering: Tempering, slab: Slab) -> Conjugate:
        learned = self.learned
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
        model = gaussian.GaussianModel(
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
