"""The leave-one-out score of a tempered average."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.average import Average, any_of
from pacbayes_pymc.core.versions import smooth_ratios
from pacbayes_pymc.core.weights import log_sum
from pacbayes_pymc.errors import PacBayesError

RELIABLE_SHAPE = 0.7


@dataclass(frozen=True, eq=False, repr=False)
class LeaveOneOut:
    """Each row's log predictive density under the average that never saw it.

    Attributes
    ----------
    pointwise
        The score of each row.
    pareto_k
        Each row's diagnostic. Above 0.7 its score is unreliable.
    """

    pointwise: pd.Series
    pareto_k: pd.Series

    @property
    def elpd(self) -> float:
        """The sum of the rows' scores. Higher is better."""
        return float(self.pointwise.sum())

    @property
    def se(self) -> float:
        """The standard error of `elpd`."""
        return float(np.sqrt(len(self.pointwise)) * self.pointwise.std(ddof=0))

    def __repr__(self) -> str:
        poor = int((self.pareto_k > RELIABLE_SHAPE).sum())
        return (
            f"Leave-one-out log score {self.elpd:.2f} ± {self.se:.2f} on {len(self.pointwise)} "
            f"rows; {poor} of them have a Pareto k above {RELIABLE_SHAPE}."
        )


def leave_one_out(average: Average) -> LeaveOneOut:
    """Undo each row's tempered factor by importance sampling, and score it untempered."""
    tempering, rows = average.tempering, average.ensemble.rows
    if tempering.loss is not None:
        raise PacBayesError(
            "A fit that is tempered by a loss has no likelihood-based loo: parameters outside the "
            "loss, such as σ, keep their prior. Use fit.risk on held-out rows."
        )
    index = any_of(rows).index
    rates = tempering.rate * (
        np.ones(len(index)) if tempering.weights is None else tempering.weights
    )
    scores, shapes, start = [], [], 0
    for block in average.blocks(rows):
        rate = rates[start : (start := start + len(any_of(block))), None]
        log_weights, own_scores, own_shapes = [], [], []
        for share in average.shares:
            log_likelihood = share.candidate.log_likelihood(share.theta, block[share.name]).T
            exact = average.posteriors[share.name].draws.trace_size is not None
            smoothed, shape = smooth_ratios(np.log(share.weights) - rate * log_likelihood, exact)
            # Leaving a row out divides the class's Z by that row's mean tempered likelihood.
            divisor = log_sum(smoothed + rate * log_likelihood, axis=1)
            log_weights.append(np.log(share.weights.sum()) - divisor)
            own_scores.append(log_sum(smoothed + log_likelihood, axis=1))
            own_shapes.append(shape)
        weights = np.array(log_weights) - log_sum(np.array(log_weights), axis=0)
        scores.append(log_sum(weights + own_scores, axis=0))
        shapes.append(np.where(weights > np.log(0.01), own_shapes, -np.inf).max(axis=0))
    return LeaveOneOut(
        pd.Series(np.concatenate(scores), index, name="elpd"),
        pd.Series(np.concatenate(shapes), index, name="pareto_k"),
    )
