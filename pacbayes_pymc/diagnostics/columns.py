"""Causes of a bad fit that show in the columns as the user gave them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.ensemble import Ensemble
from pacbayes_pymc.core.protocols import ClassWithData
from pacbayes_pymc.data.outliers import FAR, WILD, distances, robust_spread
from pacbayes_pymc.errors import PacBayesError

# Residuals over the response's spread. The most precise calibration data have thirty times this.
EXACT = 1e-5
# How many times a column's far values must inflate its sd before they can hide its effect.
_INFLATION = 20.0
# In standard errors, of the trend that is left in the residuals' signs.
_CLEAR_TREND = 4.0
# Enough rows to tell such a trend, or an exact fit.
_ROWS = 2000


def _predictors(ensemble: Ensemble, own: ClassWithData) -> Iterator[tuple[Any, np.ndarray]]:
    """Yield each numeric column on the weighed rows, under the name of its container."""
    weighed = ensemble.split.weighed
    for name, values in own.data.source.items():
        is_numeric = getattr(getattr(values, "dtype", None), "kind", "O") in "biuf"
        if is_numeric and np.shape(values)[:1] == weighed.shape:
            matrix = np.asarray(values, dtype=float).reshape(len(weighed), -1)
            matrix = matrix if weighed.all() else matrix[weighed]
            yield from ((name, column) for column in matrix.T if np.isfinite(column).all())


def _is_response(column: np.ndarray, y: np.ndarray) -> bool:
    """Whether a column is in the order of the response, which may be a transform of it."""
    steps = np.diff(column[np.argsort(y)])
    return bool((steps >= 0).all() or (steps <= 0).all())


def hidden_effect(average: Average) -> str | None:
    """Look for a predictor with wild values, whose effect on the other rows the fit has missed."""
    name = average.heaviest
    own = average.ensemble.classes[name]
    rows = own.rows
    if own.outcome.width > 1:
        return None
    for label, column in _predictors(average.ensemble, own):
        # An even sample spares most columns of a long table the sorting.
        sample = np.sort(column[:: 1 + len(column) // _ROWS])
        low, middle, high = sample[len(sample) * np.arange(1, 4) // 4]
        spread = min(middle - low, high - middle) or robust_spread(sample)
        if column.max() - column.min() <= _INFLATION * spread:
            continue
        distance = distances(column)
        near = np.flatnonzero(distance <= FAR)
        if not 0 < _INFLATION * column[near].std() < column.std() or _is_response(column, rows.y):
            continue
        near = near[:: 1 + len(near) // _ROWS]
        residuals = rows.y[near] - average.mean_of(name, rows.take(near))
        signs = np.sign(residuals - np.median(residuals))
        centred = column[near] - column[near].mean()
        if abs(signs @ centred) > _CLEAR_TREND * np.linalg.norm(centred):
            return (
                f"The predictor {label!r} has extreme values, such as "
                f"{column[distance.argmax()]:g}, and the fit misses its effect on the other rows. "
                "Remove them if they are codes or errors, or transform the predictor."
            )
    return None


@contextmanager
def explaining(ensemble: Ensemble) -> Iterator[None]:
    """Add to a sampler's failure what in the rows is likely to have caused it."""
    try:
        yield
    except PacBayesError as error:
        numbers = ensemble.outcome.labels is None and ensemble.predicts_means
        if numbers and (cause := _cause_of_failure(ensemble)):
            error.args = (f"{error} {cause}",)
        raise


def _cause_of_failure(ensemble: Ensemble) -> str | None:
    y = ensemble.y
    if len(y) > 1 and not ensemble.outcome.discrete and not np.ptp(y):
        return (
            "The response is constant, and with an exact fit σ has no posterior. Check the column, "
            "or give σ a prior that keeps away from 0, such as pm.InverseGamma."
        )
    distance = distances(y)
    if distance.max() >= WILD:
        return (
            f"Extreme outliers among the responses, such as {y[distance.argmax()]:g}, may be the "
            "cause. Remove them, or use pb.rbm."
        )
    if any(_is_linear(ensemble, own) for own in ensemble.classes.values()):
        return (
            "The response is an exact linear function of the predictors, and with an exact fit σ "
            "has no posterior. Remove any predictor that is computed from the response, or fix σ."
        )
    return None


def _is_linear(ensemble: Ensemble, own: ClassWithData) -> bool:
    y = own.rows.y[:_ROWS]
    columns = [column[:_ROWS] for _, column in _predictors(ensemble, own)]
    copies = [place for place, column in enumerate(columns) if np.array_equal(column, y)]
    if copies:
        del columns[copies[0]]  # the response's own column
    design = np.column_stack([np.ones(len(y)), *columns])
    coefficients, _, rank, _ = np.linalg.lstsq(design, y)
    largest = np.abs(y - design @ coefficients).max()
    return bool(rank < len(y) and largest < EXACT * robust_spread(y))
