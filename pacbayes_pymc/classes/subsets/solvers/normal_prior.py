"""The coefficients' prior where there is no closed form."""

from dataclasses import dataclass

import numpy as np

from pacbayes_pymc.classes.subsets.families import Family
from pacbayes_pymc.classes.subsets.priors import slabs


@dataclass(frozen=True, eq=False)
class NormalPrior:
    """The fields of `Target` that describe the coefficients' prior."""

    centre: np.ndarray
    precision: np.ndarray
    dense: bool
    scales: np.ndarray
    log_nodes: np.ndarray

    @classmethod
    def of(cls, slab: slabs.Slab, family: Family, gram: np.ndarray, y: np.ndarray) -> "NormalPrior":
        """Scale the chosen prior to the response."""
        scales, log_nodes = slab.scales(len(y))
        unit = float(y.std()) if family.has_sigma else 1.0
        centre = np.append(family.link(y), np.zeros(len(gram)))
        precision = np.eye(len(centre)) / unit**2
        precision[0, 0] /= slabs.INTERCEPT_SPREAD**2
        if slab.dense:
            precision[1:, 1:] = family.information(y) * gram
        return cls(centre, precision, slab.dense, scales, log_nodes)
