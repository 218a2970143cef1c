"""Whether the classes are weighed by their evidence, or by stacking.

A certificate holds under any weights, also under those that follow the draws which it covers.
"""

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.average import EVIDENCE, Average
from pacbayes_pymc.averaging.loo import (
    MOST_REFITS,
    RELIABLE_SHAPE,
    WEIGHT_THAT_MATTERS,
    refitted_log_densities,
)
from pacbayes_pymc.averaging.stacking import FOLDS, STACKING, stacking_gains, why_no_stack
from pacbayes_pymc.diagnostics.independence import RowSample
from pacbayes_pymc.errors import PacBayesError

WEIGHTINGS = ("auto", EVIDENCE.name, STACKING.name)
# In standard errors. Stacking loses little where one class is right, so a modest gain suffices.
_CLEAR_GAIN = 1.0
# For each row, this much log score is worth giving up probabilities for: 1% of a squared error.
_WORTHWHILE_GAIN = 0.005
# With few rows the standard error is itself unsure, and less than this in all shows nothing.
_LEAST_TOTAL_GAIN = 1.5
# An error of this size in ln Z moves a weight by half, and ln Z may be so many errors off.
_NOISY_ERROR = 0.5
_ERRORS_OF_REACH = 3
# Stands in for the error of a ln Z that may lack any number of modes.
_UNKNOWN_ERROR = 100.0


def stacks_better(average: Average) -> bool:
    """Whether stacking clearly predicts better than the evidence by which a preview is weighed."""
    ensemble = average.ensemble
    if len(ensemble.classes) == 1:
        return False
    if ensemble.has_rows and RowSample.of_training(average).is_series:
        return False  # between its neighbours, a row favours the class that wiggles most
    if why_no_stack(average):
        return False
    gains = stacking_gains(average)
    repeats = ensemble.repeats
    if ensemble.records is not None:
        gains = np.bincount(pd.factorize(ensemble.records)[0], gains)
        repeats = np.ones(len(gains))
    error = np.sqrt(repeats @ np.square(gains / repeats - gains.sum() / repeats.sum()))
    worthwhile = max(_WORTHWHILE_GAIN * ensemble.powers.sum(), _LEAST_TOTAL_GAIN)
    return not (repeats.sum() < FOLDS or gains.sum() < max(_CLEAR_GAIN * error, worthwhile))


def reliably_weighed(average: Average, may_change: bool) -> Average:
    """Give up a rule that the final draws cannot serve, or refuse it if it was asked for."""
    if may_change and has_noisy_evidence(average) and not why_no_stack(average):
        average = average.weighed_by(STACKING)
    if (flattery := _unreliable_stack(average)) and not may_change:
        raise PacBayesError(flattery)
    return average.weighed_by(EVIDENCE) if flattery else average


def has_noisy_evidence(average: Average) -> bool:
    """Whether the Monte Carlo error of some ln Z could decide the weights."""
    errors = np.nan_to_num([own.error for own in average.posteriors.values()], nan=_UNKNOWN_ERROR)
    log_weights = EVIDENCE.log_weights(average)
    reach = log_weights + _ERRORS_OF_REACH * errors
    rivals = reach > (log_weights - _ERRORS_OF_REACH * errors).max() + np.log(WEIGHT_THAT_MATTERS)
    return bool(rivals.sum() > 1 and (errors[rivals] > _NOISY_ERROR).any())


def _unreliable_stack(average: Average) -> str | None:
    """Look for a stacked class with more doubtful left-out scores than are refitted."""
    if not average.is_stack or average.tempering.loss is not None:
        return None
    found = zip(average.posteriors, average.by_class(refitted_log_densities), strict=True)
    for name, (_, count) in found:
        if count > MOST_REFITS and name in average.counting(WEIGHT_THAT_MATTERS):
            return (
                f"Stacking would flatter class {name!r}: at least {count} of its leave-one-out "
                f"scores have a Pareto k above {RELIABLE_SHAPE}, and at most {MOST_REFITS} are "
                "refitted. Weigh the classes by their evidence, as pb.fit and pb.certify do by "
                "default, or compare them by pb.compare."
            )
    return None
