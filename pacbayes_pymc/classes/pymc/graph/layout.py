"""Finding where a model's graph holds its rows, by trying each guess on the training rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from pytensor.graph.basic import Constant, Variable

from pacbayes_pymc.classes.pymc.graph.cache import ModelGraphs
from pacbayes_pymc.classes.pymc.graph.parameters import Parameters
from pacbayes_pymc.classes.pymc.graph.row_model import RowModel
from pacbayes_pymc.classes.pymc.guards import separation
from pacbayes_pymc.classes.pymc.inputs.containers import Containers, is_whole
from pacbayes_pymc.classes.pymc.interpreter.program import CHECKED_PARTICLES, Batched
from pacbayes_pymc.data import Outcome, Rows
from pacbayes_pymc.errors import PacBayesError, listing
from pacbayes_pymc.losses import Custom

# The rows are compared at this many prior draws, and at as many mild values, whose sizes run from
# 10 to the power below up to 1.
_PROBES = 12
_MILDEST_POWER = -6
# Of the probes at which the interpreter is checked, this many are prior draws.
_CHECKED_DRAWS = 2
# How far rounding may take a probability out of [0, 1], and a sum of them away from 1.
_RANGE_TOLERANCE = 1e-9
_SUM_TOLERANCE = 1e-6

# Gives the response's kind and its codes, once the shape of one row's prediction is known.
Respond = Callable[[tuple[int, ...]], tuple[Outcome, np.ndarray]]


@dataclass(frozen=True, eq=False)
class Layout:
    """A model that can be evaluated on the training rows.

    Attributes
    ----------
    separate
        Whether each row's result is its own.
    functions
        Those that were compared with PyTensor's.
    row_effects
        The variables whose elements belong to the rows by their position.
    """

    model: RowModel
    rows: Rows
    outcome: Outcome
    separate: bool
    functions: tuple[Batched, ...]
    row_effects: tuple[str, ...] = ()

    @cached_property
    def _reads_neighbours(self) -> bool:
        theta = _probes(self.model.parameters)
        if self.row_effects:
            return separation.reads_neighbours(self.model, theta, self.rows)
        return not separation.treats_rows_separately(self.model, theta, self.rows, strict=False)[0]

    def check_alone(self, rows: Rows) -> None:
        """Refuse rows whose results would depend on which rows were passed with them."""
        if self.separate or not self._reads_neighbours:
            return
        theta = _probes(self.model.parameters)
        if rows.new_groups or not separation.continues(self.model, theta, self.rows, rows):
            raise PacBayesError(
                "The model makes a row's result depend on the rows that come with it, so it cannot "
                "take these. If it centres or scales, as x - x.mean() does, use fixed numbers: "
                "x - data['x'].mean(). If it carries over from earlier rows, pass the training "
                "rows followed by the new ones, or give each lag a column. For a series that "
                "starts afresh, use pm.set_data and pm.sample_posterior_predictive on fit.traces."
            )


def first_layout(
    graphs: ModelGraphs,
    containers: Containers,
    parameters: Parameters,
    rows: Rows,
    respond: Respond,
) -> Layout:
    """Return the first layout that treats the rows separately, or else the last that runs."""
    theta = _probes(parameters)
    errors = []
    layout = None
    for model, own_rows in _guesses(graphs, containers, parameters, rows):
        try:
            row_shape = try_rows(model, containers, own_rows, _varied(theta)).shape[2:]
        except PacBayesError as error:
            errors.append(error)
            continue
        _check_probabilities(model, theta, own_rows)
        outcome, response = respond(row_shape)
        layout = _examined(model, replace(own_rows, response=response), outcome, theta)
        if layout.separate:
            return layout
    if layout is None:
        raise errors[0] if errors else fixed_rows()
    return replace(layout, row_effects=tuple(layout.model.row_effects(theta, layout.rows)))


def whole_layout(
    graphs: ModelGraphs, parameters: Parameters, rows: Rows, outcome: Outcome
) -> Layout:
    """Return the layout of a model whose values have no rows that could be told apart."""
    model = RowModel(parameters, graphs.for_rows({}, []), {})
    theta = _varied(_probes(parameters))
    return Layout(
        model, rows, outcome, False, (*parameters.checked(theta), *model.checked(theta, rows))
    )


def _guesses(
    graphs: ModelGraphs, containers: Containers, parameters: Parameters, rows: Rows
) -> Iterator[tuple[RowModel, Rows]]:
    """Yield the model and its rows, for each guess at which plain arrays hold rows too."""
    for axes in separation.constant_layouts(graphs.structure, len(containers.own_response)):
        holders = dict.fromkeys(containers.of_rows.values(), 0) | axes
        row_graphs = graphs.for_rows(holders, containers.lengths)
        constants = {f"array {place}": x for place, x in enumerate(axes)}
        plain = {name: np.moveaxis(x.data, axes[x], 0).copy() for name, x in constants.items()}
        if all(len(values) == len(rows) for values in plain.values()):
            model = RowModel(parameters, row_graphs, containers.of_rows | constants)
            yield model, replace(rows, inputs={**rows.inputs, **plain})


def _examined(model: RowModel, rows: Rows, outcome: Outcome, theta: np.ndarray) -> Layout:
    """Give the model its response, check the interpreter, and see if the rows are separate."""
    parameters = model.parameters.given(rows.y)
    model = replace(model, parameters=parameters)
    try:
        functions = (*parameters.checked(_varied(theta)), *model.checked(_varied(theta), rows))
    except separation.SHAPE_ERRORS as error:  # a further observed variable has the old rows
        raise fixed_rows() from error
    separate, sliceable = separation.treats_rows_separately(model, theta, rows)
    return Layout(replace(model, sliceable=sliceable), rows, outcome, separate, functions)


def _probes(parameters: Parameters) -> np.ndarray:
    """Return parameters at which to compare the rows' results: prior draws and mild values."""
    rng = np.random.default_rng(0)
    theta = parameters.draw(_PROBES, rng)
    # Wide priors saturate a link function, and would hide what the rows share.
    mild = rng.standard_normal(theta.shape) * np.logspace(_MILDEST_POWER, 0, len(theta))[:, None]
    mild = np.where(parameters.discrete, np.nan_to_num(theta), mild)
    return np.vstack([theta[np.isfinite(theta).all(axis=1)], mild])


def _varied(probes: np.ndarray) -> np.ndarray:
    """Put the liveliest of the mild probes first, followed by prior draws."""
    return np.roll(probes, CHECKED_PARTICLES - _CHECKED_DRAWS, axis=0)


def _check_probabilities(model: RowModel, theta: np.ndarray, rows: Rows) -> None:
    structure = model.parameters.graphs.structure
    if not structure.has_labels or structure.named_prediction is None:
        return
    found = model.stated_prediction(theta, rows)
    invalid = (found < -_RANGE_TOLERANCE).any()
    tag = structure.tempering
    if found.ndim == 2:
        invalid |= (found > 1 + _RANGE_TOLERANCE).any()
    elif tag and isinstance(tag.loss, Custom) and not tag.scores_probabilities:
        # The Potential takes them as they are.
        invalid |= (np.abs(found.sum(axis=2) - 1) > _SUM_TOLERANCE).any()
    if invalid:
        raise PacBayesError(
            "For labels the prediction must hold probabilities. Pass a score through "
            "pm.math.sigmoid or pm.math.softmax first."
        )


def try_rows(model: RowModel, containers: Containers, rows: Rows, theta: np.ndarray) -> np.ndarray:
    """Predict once, to turn what the graph would raise later into advice now."""
    for name, values in rows.inputs.items():
        _check_whole_numbers(model, containers.held, name, values)
    try:
        found = model.predict(theta[:CHECKED_PARTICLES], rows)
    except IndexError as error:
        indexes = [name for name, x in model.holders.items() if x in model.graphs.indexes]
        raise PacBayesError(
            f"{listing(indexes) or 'An index'} holds an unseen level ({error}). The model has "
            "no parameter for it: predict with new_groups=True, or list every level in the model's "
            "coords before fitting."
        ) from error
    except separation.SHAPE_ERRORS as error:
        raise fixed_rows() from error
    if found.shape[1] != len(rows):
        raise fixed_rows()
    return found


def _check_whole_numbers(
    model: RowModel, held: dict[Variable, np.ndarray], name: str, values: np.ndarray
) -> None:
    graphs = model.graphs
    holder = model.holders[name]
    if holder in graphs.counts and not (is_whole(values) and values.min() >= 0):
        raise PacBayesError(
            f"{name!r} is a number of trials, but holds fractions or negative numbers."
        )
    if graphs.inputs[holder].dtype == "float64" or isinstance(holder, Constant):
        return
    negative = holder in graphs.indexes and values.min() < 0 <= held[holder].min()
    if negative or not is_whole(values):
        raise PacBayesError(
            f"The container {name!r} takes whole numbers, such as group codes from 0, but the data "
            "hold fractions or negative codes (pandas codes an unseen level as -1, for which "
            "new_groups=True predicts)."
        )


class FixedRowsError(PacBayesError):
    """The graph does not take this number of rows."""


def fixed_rows() -> FixedRowsError:
    """Return the error for a model that is tied to its own rows."""
    return FixedRowsError(
        "The model cannot take other rows, because it holds rows in plain arrays, fixes their "
        "number in a shape, or has one variable per row. Put every predictor in a pm.Data, and let "
        "the response take its length from one:\n\n"
        '    x = pm.Data("x", x)\n'
        '    pm.Normal("y", a + b * x, sigma, observed=y, shape=x.shape[0])'
    )
