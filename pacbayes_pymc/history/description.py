"""What a learned prior says of each variable, in a form that needs the classes no longer."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pacbayes_pymc.core.class_prior import ClassPrior
from pacbayes_pymc.core.protocols import Specification

# These give a mean to within 1% of the sd. The base component gets as many, for its wide tails.
_DRAWS = 20_000
# The probabilities at which quantiles are kept, between which they are interpolated.
_LEVELS = np.linspace(0.001, 0.999, 999)


@dataclass(frozen=True, eq=False)
class Description:
    """Each variable's mean, sd and quantiles: in the `whole` prior, and without the base."""

    names: list[str]
    whole: np.ndarray
    learned: np.ndarray

    @classmethod
    def of(cls, specification: Specification, prior: ClassPrior) -> "Description":
        """Draw from the prior."""
        rng = np.random.default_rng(0)
        drawn = specification._values_under(prior, _DRAWS, rng)
        learned = pd.DataFrame(drawn.learned)
        whole = without_base = _figures(learned, np.ones(len(learned)))
        share = prior.base_share
        if drawn.base and share:
            base = pd.DataFrame(drawn.base)
            sizes = np.array([len(learned), len(base)])
            weights = np.repeat(np.array([1 - share, share]) / sizes, sizes)
            whole = _figures(pd.concat([learned, base]), weights)
        return cls(list(learned), whole, without_base)

    def table(self, prob: float, base: bool) -> pd.DataFrame:
        """Return the means, sds and central intervals."""
        ends = [(1 - prob) / 2, (1 + prob) / 2]
        rows = [
            [*own[:2], *np.interp(ends, _LEVELS, own[2:])]
            for own in (self.whole if base else self.learned)
        ]
        index = pd.Index(self.names, name="variable")
        return pd.DataFrame(rows, index, ["mean", "sd", "lower", "upper"], dtype=float)


def _figures(draws: pd.DataFrame, weights: np.ndarray) -> np.ndarray:
    if draws.empty:
        return np.zeros((0, 2 + len(_LEVELS)))
    values = draws.to_numpy()
    weights = weights / weights.sum()
    mean = weights @ values
    with np.errstate(over="ignore"):
        spread = np.sqrt(weights @ np.square(values - mean))
    quantiles = np.quantile(values, _LEVELS, axis=0, weights=weights, method="inverted_cdf")
    return np.vstack([mean, spread, quantiles]).T
