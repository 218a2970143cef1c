"""Offsets and trials: the inputs whose effect on a prediction is given, and not learned."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

import numpy as np
import scipy

from pacbayes_pymc.averaging.average import Share
from pacbayes_pymc.data import Rows

_PROBED_DRAWS = 5
_PROBED_ROWS = 200
# A given effect differs between draws by rounding alone, and a learned one by far more.
_ROUNDING = 1e-9
_FAR = 1e4


def with_inputs_of(rows: Rows, positions: np.ndarray, names: Collection[str]) -> Rows:
    """Give the rows some inputs of other rows."""
    inputs = {name: x[positions] if name in names else x for name, x in rows.inputs.items()}
    return replace(rows, inputs=inputs, origin=None)


def exposures(share: Share, rows: Rows) -> set[str]:
    """Name the inputs that shift all draws' predictions alike, on the scale of some link."""
    theta = np.unique(share.theta[:: 1 + len(share.theta) // _PROBED_DRAWS], axis=0)
    if len(theta) < _PROBED_DRAWS or rows.y.ndim > 1:
        return set()
    names = [name for name, values in rows.inputs.items() if values.ndim == 1]
    found = {name for name in names if _is_given(share, theta, rows, name)}
    # With one trial a row, predictions are probabilities, on whose odds an offset acts.
    single = replace(rows, inputs=rows.inputs | {x: np.ones_like(rows.inputs[x]) for x in found})
    rest = [name for name in names if name not in found] if found else []
    return found | {name for name in rest if _is_given(share, theta, single, name)}


def _is_given(share: Share, theta: np.ndarray, rows: Rows, name: str) -> bool:
    alike = with_inputs_of(rows, np.zeros(len(rows), dtype=int), set(rows.inputs) - {name})
    values = rows.inputs[name]
    # A truncated count follows its exposure only where it is large, on one scale or the other.
    far = [values * _FAR, values + np.log(_FAR)] if values.dtype.kind == "f" else []
    some = slice(None, None, 1 + len(rows) // _PROBED_ROWS)
    probes = (
        replace(alike, inputs=alike.inputs | {name: own}).take(some) for own in (values, *far)
    )
    with np.errstate(all="ignore"), suppress(IndexError):  # the input picks groups' effects
        return any(_shifts_alike(share.predictor.predict(theta, own)) for own in probes)
    return False


def _shifts_alike(predictions: np.ndarray) -> bool:
    for link in (np.positive, np.log, scipy.special.logit):
        shifts = link(predictions) - link(predictions[:, :1])
        size = np.abs(shifts).max()
        if size > _ROUNDING and np.ptp(shifts, axis=0).max() < _ROUNDING * size:
            return True
    return False
