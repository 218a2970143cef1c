"""Finding out by trial whether a row's result is its own, as every certificate needs."""

from contextlib import nullcontext, suppress
from dataclasses import replace

import numpy as np

from pacbayes_pymc.classes.pymc.graph.parameters import Parameters
from pacbayes_pymc.classes.pymc.graph.row_model import RowModel, alone
from pacbayes_pymc.classes.pymc.interpreter.program import agree
from pacbayes_pymc.data import Rows

SHAPE_ERRORS = (ValueError, IndexError, AssertionError)
# The rows are compared at this many prior draws, and at as many mild values, whose sizes run from
# 10 to the power below up to 1.
_PROBES = 12
_MILDEST_POWER = -6
# A row's result may differ by this share from one batch to another, as sums change their order.
_ROUNDING = 1e-9
# An outlying row is moved by this many ranges, which is past any clipping at a few deviations.
_OUTLIER = 30


def probes(parameters: Parameters) -> np.ndarray:
    """Return parameters at which to compare the rows' results: prior draws and mild values."""
    rng = np.random.default_rng(0)
    theta = parameters.draw(_PROBES, rng)
    # Wide priors saturate a link function, and would hide what the rows share.
    mild = rng.standard_normal(theta.shape) * np.logspace(_MILDEST_POWER, 0, len(theta))[:, None]
    mild = np.where(parameters.discrete, np.nan_to_num(theta), mild)
    return np.vstack([theta[np.isfinite(theta).all(axis=1)], mild])


def _agrees(
    model: RowModel, theta: np.ndarray, rows: Rows, picks: list[np.ndarray], strict: bool
) -> bool:
    """Whether picked rows give by themselves what they give among all rows."""
    for function in model.telling:
        whole = function(theta, rows)
        size = np.abs(np.where(np.isfinite(whole), whole, 0))
        typical = size.mean(axis=1, keepdims=True)
        for positions in picks:
            part = function(theta, alone(rows, positions))
            expected = whole[:, positions]
            if part.shape != expected.shape:
                raise ValueError("the number of rows is fixed")
            with np.errstate(all="ignore"):
                close = np.abs(part - expected) <= _ROUNDING * (size[:, positions] + typical)
            if not strict:
                close |= np.isinf(part) | np.isinf(expected)
            if not (close | (part == expected) | (np.isnan(part) & np.isnan(expected))).all():
                return False
    return True


def _with_outlier(model: RowModel, rows: Rows) -> Rows:
    """Make the first row extreme, to wake a dependence that the training rows leave idle."""
    inputs = dict(rows.inputs)
    for name, values in rows.inputs.items():
        is_real = model.graphs.inputs[model.holders[name]].dtype == "float64"
        if is_real and np.isfinite(values).all():
            inputs[name] = values.astype(float)
            inputs[name][0] += _OUTLIER * np.ptp(inputs[name], axis=0)
    return replace(rows, inputs=inputs)


def treats_rows_separately(
    model: RowModel, theta: np.ndarray, rows: Rows, strict: bool = True
) -> tuple[bool, bool]:
    """Return whether each row's result is its own, and whether the model takes other lengths.

    PyMC gives no row a finite likelihood if one has an invalid parameter, which counts if `strict`.
    """
    n = len(rows)
    rng = np.random.default_rng(0)
    same_length = [rng.permutation(n), rng.integers(n, size=n)]
    same_length += [np.full(n, row) for row in (0, n - 1, rng.integers(n))]
    try:
        if not _agrees(model, theta, rows, same_length, strict):
            return False, False
        # An outlier may be no valid index.
        with nullcontext() if strict else suppress(IndexError):
            outlying = _with_outlier(model, rows)
            if not _agrees(model, theta, outlying, [np.zeros(n, dtype=int)], strict):
                return False, False
    except SHAPE_ERRORS:
        return False, False
    other_length = n // 2 + (3 if n // 2 + 2 == n else 2)
    shorter = [np.array([n // 2]), rng.integers(n, size=other_length)]
    try:
        agrees = _agrees(model, theta, rows, shorter, strict)
    except SHAPE_ERRORS:
        return True, False
    return agrees, agrees


def row_effects(model: RowModel, theta: np.ndarray, rows: Rows) -> tuple[str, ...]:
    """Name the variables whose elements belong to the rows by their position."""
    names, sizes = np.unique(model.parameters.labels, return_counts=True)
    # A random walk or an autoregression has a few steps fewer than it has rows.
    suspects = tuple(names[2 * sizes >= len(rows)].tolist())
    turn = np.roll(np.arange(len(rows)), 1)
    results_follow_rows = not suspects or all(
        all(map(agree, function(theta, alone(rows, turn)), function(theta, rows)[:, turn]))
        for function in model.telling
    )
    return () if results_follow_rows else suspects


def reads_neighbours(model: RowModel, rows: Rows) -> bool:
    """Whether a row's result changes with the other rows, and not just with its own place."""
    theta = probes(model.parameters)
    if not model.row_effects:
        return not treats_rows_separately(model, theta, rows, strict=False)[0]
    rng = np.random.default_rng(0)
    kept = rng.random(len(rows)) < 0.5
    places = np.where(kept, np.arange(len(rows)), rng.integers(len(rows), size=len(rows)))
    changed = alone(rows, places)
    pairs = ((own(theta, changed)[:, kept], own(theta, rows)[:, kept]) for own in model.telling)
    return any(
        (~np.isclose(new, old) & np.isfinite(new) & np.isfinite(old)).any() for new, old in pairs
    )


def continues(model: RowModel, training: Rows, rows: Rows) -> bool:
    """Whether rows begin as the training rows do, and are predicted alike as far as those go."""
    shared = slice(min(len(training), len(rows)))
    pairs = ((x[shared], training.inputs[name][shared]) for name, x in rows.inputs.items())
    if rows.new_groups or not all(np.allclose(new, old, atol=0) for new, old in pairs):
        return False
    theta = probes(model.parameters)
    old, new = (model.predict(theta, own)[:, shared] for own in (training, rows))
    return np.allclose(new, old, _ROUNDING, equal_nan=True)
