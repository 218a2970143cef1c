"""The coefficients' prior where there is no closed form."""

import math
from dataclasses import dataclass

import numpy as np

from pacbayes_pymc.classes.subsets.compiled.target import Noise
from pacbayes_pymc.classes.subsets.families import Cases, Family
from pacbayes_pymc.classes.subsets.families.family import NOISE_SPREAD
from pacbayes_pymc.classes.subsets.priors import slabs


@dataclass(frozen=True, eq=False)
class NormalPrior:
    """The fields of `Target` that describe the coefficients' prior."""

    centre: np.ndarray
    precision: np.ndarray
    dense: bool
    scales: np.ndarray
    log_nodes: np.ndarray
    noise: Noise

    @classmethod
    def of(cls, slab: slabs.Slab, family: Family, gram: np.ndarray, cases: Cases) -> "NormalPrior":
        """Scale the chosen prior to the responses."""
        scales, log_nodes = slab.scales(family.size(cases))
        centre = np.append(family.level(cases), np.zeros(len(gram)))
        precision = np.eye(len(centre)) / family.unit(cases) ** 2
        precision[0, 0] /= slabs.INTERCEPT_SPREAD**2
        if slab.dense:
            precision[1:, 1:] = family.information(cases) * gram
        noise = Noise(math.log(family.typical_noise(cases)), NOISE_SPREAD)
        return cls(centre, precision, slab.dense, scales, log_nodes, noise)
