"""What rules out a certificate for a PyMC model: rows, or copies of them, in the wrong place."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph.basic import Constant, Variable

from pacbayes_pymc.classes.pymc.binding import Binding
from pacbayes_pymc.classes.pymc.distributions.kinds import is_normalised, uncensored
from pacbayes_pymc.classes.pymc.graph.observations import Form, lack_of_rows
from pacbayes_pymc.classes.pymc.graph.row_model import RowModel
from pacbayes_pymc.classes.pymc.interpreter.dependence import reaching
from pacbayes_pymc.core.provenance import Cause, Obstacle, Provenance
from pacbayes_pymc.data import Rows
from pacbayes_pymc.data.groups import Groups
from pacbayes_pymc.data.overlap import lookalikes
from pacbayes_pymc.data.overlap.repeats import count_shared
from pacbayes_pymc.data.split import Split
from pacbayes_pymc.errors import listing

# Fewer values than this match some rows by chance.
_FEWEST_VALUES = 4
# So many values are in order by chance once in 20 million times.
_FEWEST_STEPS = 10
# A copy of the predictors shows in the first few, so a wide matrix need not be searched whole.
_MOST_ORIGINALS = 12
# The search for a scaled selection of rows is slower, and tries this many of an array's columns.
_MOST_SEARCHED = 4

HIDDEN_RESPONSE = (
    "it reads a copy of the response from an array, in which forecasts cannot take its place (put "
    "each lag in a pm.Data with one value for each row, or compute it from the observed pm.Data)"
)


class PymcProvenance(Provenance):
    """Reads the model's graph. `original` is the model before a mixture hid its priors."""

    assumptions: tuple[str, ...] = (
        "the models, their priors and any scaling or basis of the predictors were fixed without "
        "these rows",
    )

    def __init__(self, binding: Binding, split: Split, original: Binding | None = None) -> None:
        self._binding = binding
        self._split = split
        self._original = original
        self.shaping_rows = binding.shaping_rows
        structure = binding.structure
        self.normalised = is_normalised(structure.distributions, given=structure.free)
        reason = lack_of_rows(binding.observations)
        if potential := binding.observations.potential:
            reason = f"its likelihood has the Potential {potential!r}, which belongs to no row"
        if reason is None and not binding.model.separate:
            reason = (
                "a row's prediction or likelihood depends on other rows, or on a variable of that "
                "row alone (keep rows on the first axis, and scale them with fixed numbers)"
            )
        # Stand-ins for missing responses may hide a copy, and so may leaving their rows out.
        views = list(dict.fromkeys([binding.rows, binding.all_rows]))
        for rows in views:
            reason = reason or _prediction_obstacle(binding.model, rows)
        self.entangled = None if reason is None else Obstacle(Cause.ENTANGLED, reason)
        obstacle = binding.obstacle
        if original is not None:
            obstacle = obstacle or PymcProvenance(original, split).obstacle
        if binding.observations.form is Form.ROWS:
            obstacle = obstacle or _prior_obstacle(binding, views, split)
        self.obstacle = obstacle or self.entangled
        if imputed := binding.observations.imputed_predictors:
            gaps = np.column_stack([own.missing.reshape(len(own.values), -1) for own in imputed])
            self.uncertified = (gaps if binding.kept is None else gaps[binding.kept]).any(axis=1)
            self.assumptions += (
                f"new rows have no missing {listing(own.name for own in imputed)} (the bound is "
                "on the complete rows)",
            )
        if binding.kept is not None:
            self.assumptions += ("new rows are like those whose response is not missing",)
        self.assumptions += binding.assumptions

    def forward_obstacle(self) -> Obstacle | None:
        """Say how the class knows later rows, other than by what a row's result is given."""
        found = (_knows_later_rows(x, self._split) for x in (self._original, self._binding) if x)
        return next(filter(None, found), None)

    def factors(self) -> Mapping[Any, np.ndarray]:
        inputs = self._binding.rows.inputs.items()
        return {key: x for key, x in inputs if key in self._binding.model.indexes and x.ndim == 1}

    def density_obstacle(self, rows: Rows) -> Obstacle | None:
        if self._binding.observations.has_own_logp and self._binding.measure is None:
            return Obstacle(
                Cause.ENTANGLED,
                "its logp does not integrate or sum to 1, so LogScore has no density to score "
                "(give it its constant, and -inf outside its support; or pass another `loss`)",
            )
        model = self._binding.model
        graphs = model.graphs
        if not graphs.likelihoods:
            return None
        # Only a censoring bound may know the response.
        outputs = [x for rv in graphs.likelihoods for x in uncensored(rv)]
        responses = {graphs.inputs.get(own.holder) for own in self._binding.observations.response}
        read = set(reaching(outputs))
        spreads = read - set(reaching([graphs.predicted]))
        follows = any(
            _follows_size(column, response)
            for name, values in rows.inputs.items()
            if graphs.inputs[model.holders[name]] in spreads
            for column, response in product(_columns(values), _columns(rows.y))
        )
        if follows or responses & read or _copied_response(model, rows, outputs):
            why = "its likelihood's parameters read the response"
            return Obstacle(Cause.COPIED_RESPONSE, f"{why}, so LogScore has no density to score")
        if rows is self._binding.rows and likelihood_knows_other_rows(model, rows):
            return Obstacle(
                Cause.UNTRACED_ROWS, "its likelihood is built from a copy of the training rows"
            )
        return None

    def holdout_obstacle(self, rows: Rows) -> Obstacle | None:
        if self.entangled:
            known = self.obstacle is not None and self.obstacle.cause is Cause.KNOWN_ROWS
            return self.entangled if known else self.obstacle
        return _copied_response(self._binding.model, rows)


def _knows_later_rows(binding: Binding, split: Split) -> Obstacle | None:
    model = binding.model
    if found := binding.obstacle or _known_rows(binding, split, vouched=False):
        return found
    if hides_response(binding):
        return Obstacle(Cause.COPIED_RESPONSE, HIDDEN_RESPONSE)
    views = dict.fromkeys([binding.rows, binding.all_rows])
    outputs = [x for rv in model.graphs.likelihoods for x in uncensored(rv)]
    return next(filter(None, (_read_rows(model, rows, outputs) for rows in views)), None)


def hides_response(binding: Binding) -> bool:
    """Whether the rows' results read a copy of the response that no table can fill."""
    model, graphs = binding.model, binding.model.graphs
    outputs = [graphs.predicted, *(x for rv in graphs.likelihoods for x in uncensored(rv))]
    plain = {place: x for x, place in graphs.inputs.items() if isinstance(x, Constant)}
    read = [plain.get(x, x) for x in reaching(outputs) if x.owner is None]
    arrays = [x.data if isinstance(x, Constant) else model.parameters.feed.get(x) for x in read]
    views = [replace(own, inputs={}) for own in dict.fromkeys([binding.rows, binding.all_rows])]
    return any(_holds_rows(np.asarray(x), rows) for x, rows in product(arrays, views))


def _prior_obstacle(binding: Binding, views: list[Rows], split: Split) -> Obstacle | None:
    found = (_untraced_rows(binding.model, rows, binding.row_dims) for rows in views)
    return _known_rows(binding, split, split.vouched) or next(filter(None, found), None)


def _known_rows(binding: Binding, split: Split, vouched: bool) -> Obstacle | None:
    if not vouched and count_shared(binding.fingerprint(binding.rows), binding.shaping_rows):
        return Obstacle(Cause.KNOWN_ROWS, binding.shaping)
    table = binding.shaping_table
    if table is not None and split.groups is not None and split.grouped:
        column = split.groups.column
        if column not in table or split.groups.shared_with(Groups(pd.Index(table.vector(column)))):
            return Obstacle(
                Cause.KNOWN_ROWS,
                "its priors were scaled to rows that may be of these same groups (build the model "
                "on other groups, and give `groups` as a column that both tables have)",
            )
    return None


def _prediction_obstacle(model: RowModel, rows: Rows) -> str | None:
    """Say why a row's prediction is not a function of its own predictors, though probes agree."""
    structure = model.structure
    graphs = model.graphs
    read = set(reaching([graphs.predicted]))
    responses = {own.holder for own in structure.observations.response}
    for name, holder in model.holders.items():
        if graphs.inputs[holder] not in read:
            continue
        values = rows.inputs.get(name, np.zeros(0))
        fixed = isinstance(holder, Constant)
        if holder in responses or (fixed and np.array_equal(values.ravel(), rows.y.ravel())):
            return "its prediction reads the response"
        if holder in graphs.indexes and values.ndim == 1 and len(np.unique(values)) == len(rows):
            return "it has one variable per row"
        if fixed and values.shape == (len(rows),) * 2 and _links_rows(values):
            return "it links the rows through a covariance matrix"
    return "its prediction reads the response" if responses & read else None


def _copied_response(
    model: RowModel, rows: Rows, outputs: list[Variable] | None = None
) -> Obstacle | None:
    """Say which input of `outputs`, by default the prediction, holds these rows' responses."""
    read = set(reaching(outputs or [model.graphs.predicted]))
    responses = _columns(rows.y)
    for name, values in rows.inputs.items():
        holder = model.holders[name]
        if model.graphs.inputs[holder] not in read:
            continue
        columns = _columns(values)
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


def _untraced_rows(model: RowModel, rows: Rows, row_dims: set[str]) -> Obstacle | None:
    """Say why the prior, or the meaning of a parameter, is not free of the rows."""
    structure = model.structure
    per_row = [rv.name for rv in structure.free if row_dims & set(structure.dims.get(rv.name, ()))]
    if per_row:
        return Obstacle(Cause.UNTRACED_ROWS, f"it has one variable per row ({listing(per_row)})")
    return _read_rows(model, rows, []) or _copied_response(model, rows)


def _read_rows(model: RowModel, rows: Rows, outputs: list[Variable]) -> Obstacle | None:
    """Say where the priors, the prediction or other `outputs` hold the training rows."""
    structure = model.structure
    is_data = data_test(model, rows)
    # A CustomDist's density may read what its random variable does not.
    priors = zip(structure.free, model.parameters.graphs.log_densities, strict=True)
    readers = [own[0].name for own in priors if any(map(is_data, reaching(own)))]
    if readers:
        return Obstacle(Cause.UNTRACED_ROWS, f"the prior of {listing(readers)} reads the rows")
    if any(map(is_data, reaching([model.graphs.predicted, *outputs]))):
        return Obstacle(
            Cause.UNTRACED_ROWS,
            "its predictions are built from a copy of the training rows, as in a kernel smoother",
        )
    return None


def data_test(model: RowModel, rows: Rows) -> Callable[[Variable], bool]:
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
    return any(map(data_test(model, training), reaching(model.graphs.likelihoods)))


def _follows_size(column: np.ndarray, y: np.ndarray) -> bool:
    """Whether a column rises or falls with the responses' size, as a relative error bar does."""
    steps = np.diff(column[np.argsort(np.abs(y), kind="stable")])
    steps = steps[steps != 0]
    return len(steps) >= _FEWEST_STEPS and bool((steps > 0).all() or (steps < 0).all())


def _holds_rows(values: np.ndarray, rows: Rows) -> bool:
    """Whether an array has a copy of the response or of a predictor, along any of its axes."""
    if values.dtype.kind not in "biuf" or min(values.size, rows.y.size) < _FEWEST_VALUES:
        return False
    if values.ndim > 2:
        values = values.squeeze()  # drops the axes that serve broadcasting
    originals = np.vstack([_columns(own) for own in (rows.y, *rows.inputs.values())])
    matrices = list(rows.inputs.values())
    if len(matrices) > 1:
        matrices.append(originals[rows.y[0].size :].T)
    if any(lookalikes.holds_rows_of(values, own) for own in matrices):
        return True
    layouts = [_columns(values, axis) for axis in range(values.ndim)]
    if values.ndim > 1:
        layouts.append(_columns(values.ravel()))
    layouts = [columns for columns in layouts if columns.shape[1] >= _FEWEST_VALUES]
    longest = max(layouts[: values.ndim], key=lambda columns: columns.shape[1])
    return any(
        any(_has_image(columns, original) for columns in layouts)
        or lookalikes.holds_scaled_part(longest[:_MOST_SEARCHED], original)
        for original in originals[:_MOST_ORIGINALS]
    )


def _has_image(columns: np.ndarray, original: np.ndarray) -> bool:
    return lookalikes.holds_copy(columns, original) or lookalikes.holds_reordered(columns, original)


def _columns(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """Return an array as columns × the length of one axis."""
    return np.moveaxis(values.astype(float), axis, -1).reshape(-1, values.shape[axis])
