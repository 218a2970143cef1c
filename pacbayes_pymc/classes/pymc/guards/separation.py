"""Checks that a model treats its rows separately, as every certificate needs."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cache

import numpy as np
from pytensor.graph.basic import Constant, Variable

from pacbayes_pymc.classes.pymc.distributions import kinds
from pacbayes_pymc.classes.pymc.graph.parameters import Parameters
from pacbayes_pymc.classes.pymc.graph.row_model import RowModel, alone
from pacbayes_pymc.classes.pymc.interpreter.dependence import reaching
from pacbayes_pymc.classes.pymc.interpreter.original import agree
from pacbayes_pymc.core.provenance import Cause, Obstacle
from pacbayes_pymc.data import Rows
from pacbayes_pymc.data.overlap import lookalikes
from pacbayes_pymc.errors import PacBayesError, listing

SHAPE_ERRORS = (ValueError, IndexError, AssertionError)
# The rows are compared at this many prior draws, and at as many mild values, whose sizes run from
# 10 to the power below up to 1.
_PROBES = 12
_MILDEST_POWER = -6
# Fewer values than this match some rows by chance.
_FEWEST_VALUES = 4
# So many values are in order by chance once in 20 million times.
_FEWEST_STEPS = 10
# A copy of the predictors shows in the first few, so a wide matrix need not be searched whole.
_MOST_ORIGINALS = 12
# The search for a scaled selection of rows is slower, and tries this many of an array's columns.
_MOST_SEARCHED = 4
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
    other_length = n // 2 + 2
    if other_length == n:
        other_length += 1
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


def require_continuation(model: RowModel, training: Rows, rows: Rows) -> None:
    """Refuse rows whose results would depend on which rows were passed with them."""
    if rows.new_groups or not _continues(model, training, rows):
        raise PacBayesError(
            "The model makes a row's result depend on the rows that come with it, so it cannot "
            "take these. If it centres or scales, as x - x.mean() does, use fixed numbers: "
            "x - data['x'].mean(). If it carries over from earlier rows, pass the training "
            "rows followed by the new ones, or give each lag a column. For a series that "
            "starts afresh, use pm.set_data and pm.sample_posterior_predictive on fit.traces."
        )


def _continues(model: RowModel, training: Rows, rows: Rows) -> bool:
    """Whether rows begin as the training rows do, and are predicted alike as far as those go."""
    shared = slice(min(len(training), len(rows)))
    if not all(
        np.allclose(x[shared], training.inputs[name][shared], atol=0)
        for name, x in rows.inputs.items()
    ):
        return False
    theta = probes(model.parameters)
    old, new = (model.predict(theta, own)[:, shared] for own in (training, rows))
    return np.allclose(new, old, _ROUNDING, equal_nan=True)


def prediction_obstacle(model: RowModel, rows: Rows) -> str | None:
    """Say why a row's prediction is not a function of its own predictors, though probes agree."""
    structure = model.structure
    graphs = model.graphs
    read = set(reaching([graphs.predicted]))
    responses = {own.holder for own in structure.observations.response}
    for name, holder in model.holders.items():
        if graphs.inputs[holder] not in read:
            continue
        if holder in responses:
            return "its prediction reads the response"
        values = rows.inputs.get(name, np.zeros(0))
        fixed = isinstance(holder, Constant)
        if fixed and np.array_equal(values.ravel(), rows.y.ravel()):
            return "its prediction reads the response"
        if holder in graphs.indexes and values.ndim == 1 and len(np.unique(values)) == len(rows):
            return "it has one variable per row"
        if fixed and values.shape == (len(rows),) * 2 and _links_rows(values):
            return "it links the rows through a covariance matrix"
    if responses & read:
        return "its prediction reads the response"
    return None


def copied_response(
    model: RowModel, rows: Rows, outputs: list[Variable] | None = None
) -> Obstacle | None:
    """Say which input of `outputs`, by default the prediction, holds these rows' responses."""
    read = set(reaching(outputs or [model.graphs.predicted]))
    responses = _columns(rows.y, 0)
    for name, values in rows.inputs.items():
        holder = model.holders[name]
        if model.graphs.inputs[holder] not in read:
            continue
        columns = _columns(values, 0)
        # New rows bring their own values for a container, but a plain array stays as it is.
        fixed = isinstance(holder, Constant)
        reveals = _has_image if fixed else lookalikes.gives_away
        if any(reveals(columns, response) for response in responses[:_MOST_ORIGINALS]):
            source = "an array" if fixed else repr(name)
            return Obstacle(
                Cause.COPIED_RESPONSE,
                f"its prediction reads the response, of which {source} holds a copy or a lag",
            )
    return None


def _links_rows(square: np.ndarray) -> bool:
    triangular = not np.triu(square, 1).any() or not np.tril(square, -1).any()
    return bool(triangular or np.allclose(square, square.T))


def prior_obstacle(model: RowModel, rows: Rows, row_dims: set[str]) -> Obstacle | None:
    """Say why the prior, or the meaning of a parameter, is not free of the rows."""
    structure = model.structure
    per_row = [rv.name for rv in structure.free if row_dims & set(structure.dims.get(rv.name, ()))]
    if per_row:
        return Obstacle(Cause.UNTRACED_ROWS, f"it has one variable per row ({listing(per_row)})")
    is_data = _data_test(model, rows)
    # A CustomDist's density may read what its random variable does not.
    priors = zip(structure.free, model.parameters.graphs.log_densities, strict=True)
    readers = [own[0].name for own in priors if any(map(is_data, reaching(own)))]
    if readers:
        return Obstacle(Cause.UNTRACED_ROWS, f"the prior of {listing(readers)} reads the rows")
    if any(map(is_data, reaching([model.graphs.predicted]))):
        return Obstacle(
            Cause.UNTRACED_ROWS,
            "its predictions are built from a copy of the training rows, as in a kernel smoother",
        )
    return copied_response(model, rows)


def _data_test(model: RowModel, rows: Rows) -> Callable[[Variable], bool]:
    """Return a test of whether a variable holds some of the rows."""
    structure = model.structure
    observations = structure.observations
    holders = {*observations.given, *(own.holder for own in observations.response)}
    holders |= set(model.holders.values())

    @cache
    def is_data(x: Variable) -> bool:
        if x in holders or x.owner is not None:
            return x in holders
        held = x.data if isinstance(x, Constant) else model.parameters.feed.get(x)
        return _holds_rows(np.asarray(held), rows)

    return is_data


def likelihood_knows_other_rows(model: RowModel, training: Rows) -> bool:
    """Whether the likelihood of any rows is built from a copy of the training rows."""
    return any(map(_data_test(model, training), reaching(model.graphs.likelihoods)))


def likelihood_obstacle(model: RowModel, training: Rows, rows: Rows) -> Obstacle | None:
    """Say why the likelihood is no density. Only a censoring bound may know the response."""
    graphs = model.graphs
    if not graphs.likelihoods:
        return None
    outputs = [x for rv in graphs.likelihoods for x in kinds.uncensored(rv)]
    observed = model.structure.observations.response
    responses = {graphs.inputs.get(own.holder) for own in observed}
    read = set(reaching(outputs))
    spreads = read - set(reaching([graphs.predicted]))
    follows = any(
        _follows_size(column, response)
        for name, values in rows.inputs.items()
        if graphs.inputs[model.holders[name]] in spreads
        for column in _columns(values, 0)
        for response in _columns(rows.y, 0)
    )
    if follows or responses & read or copied_response(model, rows, outputs):
        return Obstacle(
            Cause.COPIED_RESPONSE,
            "its likelihood's parameters read the response, so LogScore has no density to score",
        )
    if rows is training and likelihood_knows_other_rows(model, training):
        return Obstacle(
            Cause.UNTRACED_ROWS, "its likelihood is built from a copy of the training rows"
        )
    return None


def _follows_size(column: np.ndarray, y: np.ndarray) -> bool:
    """Whether a column rises or falls with the responses' size, as a relative error bar does."""
    steps = np.diff(column[np.argsort(np.abs(y), kind="stable")])
    steps = steps[steps != 0]
    return len(steps) >= _FEWEST_STEPS and bool((steps > 0).all() or (steps < 0).all())


def _holds_rows(values: np.ndarray, rows: Rows) -> bool:
    """Whether an array has a copy of the response or of a predictor, along any of its axes."""
    if values.dtype.kind not in "biuf" or values.size < _FEWEST_VALUES:
        return False
    if values.ndim > 2:
        values = values.squeeze()  # drops the axes that serve broadcasting
    originals = np.vstack([_columns(own, 0) for own in (rows.y, *rows.inputs.values())])
    matrices = list(rows.inputs.values())
    if len(matrices) > 1:
        matrices.append(originals[rows.y[0].size :].T)
    if any(lookalikes.holds_rows_of(values, own) for own in matrices):
        return True
    layouts = [_columns(values, axis) for axis in range(values.ndim)]
    if values.ndim > 1:
        layouts.append(_columns(values.ravel(), 0))
    layouts = [columns for columns in layouts if columns.shape[1] >= _FEWEST_VALUES]
    longest = max(layouts[: values.ndim], key=lambda columns: columns.shape[1])
    return any(
        any(_has_image(columns, original) for columns in layouts)
        or lookalikes.holds_scaled_part(longest[:_MOST_SEARCHED], original)
        for original in originals[:_MOST_ORIGINALS]
    )


def _has_image(columns: np.ndarray, original: np.ndarray) -> bool:
    return lookalikes.holds_copy(columns, original) or lookalikes.holds_reordered(columns, original)


def _columns(values: np.ndarray, axis: int) -> np.ndarray:
    """Return an array as columns × the length of one axis."""
    return np.moveaxis(values.astype(float), axis, -1).reshape(-1, values.shape[axis])
