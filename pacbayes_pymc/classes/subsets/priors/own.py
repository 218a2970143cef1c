"""The two priors of a formula that need no history: the fit's and the certificate's."""

from functools import cached_property

import numpy as np

from pacbayes_pymc.classes.subsets.formula.matrix import DesignMatrix
from pacbayes_pymc.classes.subsets.options import SubsetsOptions
from pacbayes_pymc.classes.subsets.priors.model_prior import ModelPrior
from pacbayes_pymc.classes.subsets.priors.reference import ScaledPrior


class OwnPriors:
    """`chances`, one for each term, take the place of the options' `model_prior`."""

    def __init__(
        self,
        options: SubsetsOptions,
        design: DesignMatrix,
        scaling_rows: np.ndarray,
        chances: np.ndarray | None = None,
    ) -> None:
        self.options = options
        self.design = design
        self.scaling_rows = scaling_rows
        self._chances = chances
        self.model_prior = ModelPrior.of(options, design, design.free, chances)

    @cached_property
    def reference(self) -> ScaledPrior:
        """The certificate's prior."""
        return ScaledPrior(self.options, self.design, self.scaling_rows, self._chances)

    @property
    def log_total(self) -> float:
        """What normalises the fit's prior over subsets."""
        return self.model_prior.log_total

    def log_reference(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the log density under the certificate's prior."""
        return self.reference.log_density(coefficients)
