"""A summary as a prior for another task's terms and coefficients."""

import math
from dataclasses import dataclass, replace

import numpy as np

from pacbayes_pymc.classes.subsets.families.cases import or_one
from pacbayes_pymc.classes.subsets.formula.matrix import DesignMatrix
from pacbayes_pymc.classes.subsets.history.summaries import chances_of
from pacbayes_pymc.classes.subsets.options import SubsetsOptions
from pacbayes_pymc.classes.subsets.priors.reference import OwnPriors
from pacbayes_pymc.classes.subsets.solvers.conjugate import student
from pacbayes_pymc.core.class_prior import TaskSummary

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
        cls, summary: TaskSummary, design: DesignMatrix, rows: np.ndarray | slice
    ) -> "LearnedCoefficients":
        """Match columns by name. Only for those that the summary lacks, `rows` set the scale."""
        x = design.rows.inputs["x"][rows]
        known = [summary["columns"].get(design.names[j], (np.nan,) * 3) for j in design.order]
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


class LearnedPriors(OwnPriors):
    """The certificate's prior takes the coefficients' sizes from a summary too."""

    def __init__(
        self,
        options: SubsetsOptions,
        design: DesignMatrix,
        scaling_rows: np.ndarray,
        summary: TaskSummary,
    ) -> None:
        super().__init__(options, design, scaling_rows, chances_of(summary, options, design))
        self._summary = summary

    def log_reference(self, coefficients: np.ndarray) -> np.ndarray:
        learned = LearnedCoefficients.of(self._summary, self.design, self.scaling_rows)
        return learned.log_density(coefficients) + self.reference.log_pattern(coefficients[:, 1:])
