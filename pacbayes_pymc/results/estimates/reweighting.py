"""A fit's own draws under other prior weights of its classes.

A bound holds for all posteriors over the draws at once, so the new weights may follow the rows. Its
reference may not: the `Certifier`, with the first weights in its own ensemble, stays as it is.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from pacbayes_pymc.averaging.average import EVIDENCE, Average
from pacbayes_pymc.averaging.ensemble import SavedEnsemble
from pacbayes_pymc.averaging.stacking import STACKING
from pacbayes_pymc.certificates.certification import Certification
from pacbayes_pymc.diagnostics.diagnosis import Diagnosis
from pacbayes_pymc.errors import PacBayesError, check_weights, warn
from pacbayes_pymc.tuning.weighting import reliably_weighed


def reweighted(first: Certification, class_weights: Any) -> Certification:
    """Return the new average's certification. Its loss, checks and path are found afresh."""
    if first.average.ensemble.split.timeline:
        raise PacBayesError(
            "Under `order` the backtest rests on the prior weights. Fit again with `class_weights`."
        )
    average = _average(first, class_weights)
    seed, widens = first.diagnosis.seed, first.diagnosis.widens
    if isinstance(average.ensemble, SavedEnsemble):
        diagnosis = Diagnosis(average, seed, widens, has_checks=False)
    else:
        diagnosis = Diagnosis.with_warnings(average, seed, widens)
    found = replace(first, diagnosis=diagnosis, bounds_tried={}, errors_tried={})
    if first.candidates is None:  # a file has only their hashes
        found.pool = first.pool
    return found


def _average(first: Certification, class_weights: Any) -> Average:
    before = first.average
    weights = check_weights("class_weights", list(before.posteriors), class_weights)
    ensemble = replace(before.ensemble, prior_weights=weights)
    if before.is_stack and isinstance(ensemble, SavedEnsemble):
        raise PacBayesError("Stacking again needs the classes: use pb.load(path, classes).")
    if before.is_stack and np.array_equal(weights > 0, before.ensemble.prior_weights > 0):
        warn(
            "These classes are stacked, and prior weights then only rule classes out, or divide "
            "a share among equivalent ones. For more, fit with weighting='evidence'."
        )
    weighting = EVIDENCE if before.weighting.follows_evidence else STACKING
    average = replace(before, ensemble=ensemble, weighting=weighting)
    return reliably_weighed(average, may_change=False)
