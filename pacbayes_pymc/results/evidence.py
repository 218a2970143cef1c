"""The classes under Bayes' rule, which alone gives Bayes factors."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from pacbayes_pymc.averaging.average import EVIDENCE, Average
from pacbayes_pymc.averaging.ensemble import SavedEnsemble
from pacbayes_pymc.core.draws import Sampling, Tempering
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.protocols import for_each
from pacbayes_pymc.errors import PacBayesError

# A file does not say how its fit was sampled.
_DRAWS = 1000
_CHAINS = 4


@dataclass(frozen=True, eq=False)
class BayesRule:
    """What a fit's classes give under their likelihood at rate 1."""

    fitted: Average
    seed: Seed

    @cached_property
    def average(self) -> Average:
        """That posterior, weighed by evidence. It is sampled, unless the fit has it."""
        average, seed = self.fitted, self.seed
        has_evidence = not any(
            math.isnan(own.log_normalizer) for own in average.posteriors.values()
        )
        if average.tempering.is_bayes and has_evidence:
            return average.weighed_by(EVIDENCE)
        if isinstance(average.ensemble, SavedEnsemble):
            raise PacBayesError(
                "Bayes factors need the likelihood's ln Z at rate 1, which this file does not "
                "hold. Use pb.load(path, classes)."
            )
        sampling = average.ensemble.sampling or Sampling(_DRAWS, _CHAINS, seed)
        # New engines, so that the result does not depend on what else was read of the fit.
        ensemble = average.ensemble.sampled_by(replace(sampling, seed=seed.child("evidence")))
        bayes = Tempering(1.0)
        return Average(
            ensemble, bayes, for_each(ensemble.engines, lambda _, own: own.sample(bayes))
        )
