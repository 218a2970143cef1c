"""A random-effects meta-analysis of published estimates."""

from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.core.weights import normalise
from pacbayes_pymc.data import Table
from pacbayes_pymc.engines.densities.normals import Normals
from pacbayes_pymc.errors import PacBayesError, check_number

# By default the prior of τ is so many times as wide as the estimates vary, errors included. That
# is nearly flat wherever five or more studies allow τ to be.
_WIDTH = 2.0
# τ is integrated on so many points, from this share of the least error to so many prior sd.
_POINTS = 2000
_LOWEST = 1e-3
_HIGHEST = 6.0
# Neighbouring values of τ are merged while a new study's sd grows by less than this, in nats.
_MERGED = 0.15
# A lighter normal would never be drawn.
_NEGLIGIBLE = 1e-7


def read_estimates(estimates: Any, standard_errors: Any) -> tuple[np.ndarray, np.ndarray]:
    """Check both, and match them by label if they have labels."""
    given = [pd.Series(x) if isinstance(x, dict) else x for x in (estimates, standard_errors)]
    first, second = (x if np.ndim(x) else [x] for x in given)
    if isinstance(first, pd.Series) and isinstance(second, pd.Series):
        if set(first.index) != set(second.index):
            raise PacBayesError("estimates and standard_errors are labelled by different studies.")
        second = second[first.index] if second.index.is_unique else second
    table = Table({"estimates": first, "standard_errors": second})
    table.require(table.names)
    values, errors = map(table.numbers, table.names)
    if values.ndim > 1 or errors.ndim > 1 or errors.min() <= 0:
        raise PacBayesError("Each study needs one estimate, and one standard error above 0.")
    return values, errors


def new_study(values: np.ndarray, errors: np.ndarray, heterogeneity: float | None) -> Normals:
    """Return the distribution of one more study's true effect.

    The effects are N(μ, τ²), with a flat prior on μ and a half-normal one on τ.
    """
    if heterogeneity is None:
        heterogeneity = _WIDTH * float(np.sqrt(values.var() + np.median(errors) ** 2))
    scale = check_number("heterogeneity", heterogeneity, 0)
    tau = np.geomspace(_LOWEST * min(errors.min(), scale), _HIGHEST * scale + values.std(), _POINTS)
    precisions = 1 / (errors**2 + tau[:, None] ** 2)
    total = precisions.sum(axis=1)
    means = precisions @ values / total
    misfit = (precisions * (values - means[:, None]) ** 2 - np.log(precisions)).sum(axis=1)
    weights = normalise(np.log(tau) - ((tau / scale) ** 2 + misfit + np.log(total)) / 2)
    variances = tau**2 + 1 / total
    bins = (np.log(variances / variances[0]) / 2 // _MERGED).astype(int)
    parts = [
        Normals(weights[own] / weights[own].sum(), means[own, None], variances[own, None, None])
        for own in (bins == number for number in np.unique(bins))
        if weights[own].sum() > _NEGLIGIBLE
    ]
    shares = np.bincount(bins, weights)
    shares = shares[shares > _NEGLIGIBLE]
    return Normals(
        shares / shares.sum(), *map(np.array, zip(*(x.moments for x in parts), strict=True))
    )
