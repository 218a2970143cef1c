"""Finding where a model's graph holds its rows, by trying each guess on the training rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from pytensor.graph.basic import Constant

from pacbayes_pymc.classes.pymc.graph.parameters import Parameters
from pacbayes_pymc.classes.pymc.graph.prior_graphs import PriorGraphs
from pacbayes_pymc.classes.pymc.graph.row_graphs import row_graphs_of
from pacbayes_pymc.classes.pymc.graph.row_model import RowModel
from pacbayes_pymc.classes.pymc.guards import separation
from pacbayes_pymc.classes.pymc.inputs.containers import Containers, is_whole
from pacbayes_pymc.classes.pymc.inputs.reading import Reader
from pacbayes_pymc.classes.pymc.interpreter.dependence import read_by_value
from pacbayes_pymc.classes.pymc.interpreter.program import CHECKED_PARTICLES
from pacbayes_pymc.data import Outcome, Rows, Table
from pacbayes_pymc.errors import PacBayesError, listing
from pacbayes_pymc.losses import Custom

# Of the probes at which the interpreter is checked, this many are prior draws.
_CHECKED_DRAWS = 2
# How far rounding may take a probability out of [0, 1], and a sum of them away from 1.
_RANGE_TOLERANCE = 1e-9
_SUM_TOLERANCE = 1e-6


# A model that can be evaluated on the training rows, with those and their kind of response.
Layout = tuple[RowModel, Rows, Outcome]


def whole_layout(graphs: PriorGraphs, containers: Containers, rows: Rows) -> Layout:
    """Return the layout of a model whose values have no rows that could be told apart."""
    model = RowModel(Parameters(graphs, containers.held), row_graphs_of(graphs, ()), {})
    model.check(_varied(separation.probes(model.parameters)), rows)
    return model, rows, containers.observations.outcome


def first_layout(
    graphs: PriorGraphs, containers: Containers, reader: Reader, table: Table
) -> Layout:
    """Return the first layout that treats the table's rows separately, or the last that runs."""
    table, index = reader.checked(table, containers.needed, response=True)
    rows = Rows(reader.arrays(table, containers.needed), None, index)
    feed = containers.feed(rows.inputs, len(rows), graphs.as_real)
    if not graphs.structure.has_labels:  # those get their codes once a prediction has counted them
        response = reader.response.encoded(table, reader.response.outcome(table, rows))
        feed |= {own.holder: x for own, x in containers.observations.split(response).items()}
    parameters = Parameters(graphs, feed)
    theta = separation.probes(parameters)
    errors = []
    layout = None
    for model, own_rows in _guesses(containers, parameters, rows):
        try:
            predictions = try_rows(model, containers, _varied(theta), own_rows)
        except PacBayesError as error:
            errors.append(error)
            continue
        _check_probabilities(model, theta, own_rows)
        outcome = reader.response.outcome(table, rows, *predictions.shape[2:3])
        own_rows = replace(own_rows, response=reader.response.encoded(table, outcome))
        model = _examined(model, theta, own_rows)
        layout = model, own_rows, outcome
        if model.separate:
            return layout
    if layout is None:
        raise errors[0] if errors else fixed_rows()
    model, rows, outcome = layout
    return replace(model, row_effects=separation.row_effects(model, theta, rows)), rows, outcome


def _guesses(
    containers: Containers, parameters: Parameters, rows: Rows
) -> Iterator[tuple[RowModel, Rows]]:
    """Yield the model and its rows, for each guess at which plain arrays hold rows on which axis.

    Only a length tells, and a model may well have as many coefficients as rows. So each guess has
    to prove itself in `_examined`.
    """
    n = len(containers.own_response)
    used = read_by_value(containers.structure.row_outputs, blockers=containers.structure.free)
    arrays = [x for x in used if isinstance(x, Constant) and n in np.shape(x.data)]
    found = {x: [axis for axis, length in enumerate(x.data.shape) if length == n] for x in arrays}
    guesses = dict.fromkeys(
        tuple((x, axes[side]) for x, axes in found.items() if x.ndim >= least)
        for least in (1, 2, np.inf)  # all arrays, the matrices alone, or none
        for side in (0, -1)
    )
    for axes in map(dict, guesses):
        holders = dict.fromkeys(containers.of_rows.values(), 0) | axes
        graphs = row_graphs_of(parameters.graphs, tuple(holders.items()), *containers.lengths)
        constants = {f"array {place}": x for place, x in enumerate(axes)}
        plain = {name: np.moveaxis(x.data, axes[x], 0).copy() for name, x in constants.items()}
        if all(len(values) == len(rows) for values in plain.values()):
            model = RowModel(parameters, graphs, containers.of_rows | constants)
            yield model, replace(rows, inputs={**rows.inputs, **plain})


def _examined(model: RowModel, theta: np.ndarray, rows: Rows) -> RowModel:
    """Give the model its response, check the interpreter, and see if the rows are separate."""
    model = replace(model, parameters=model.parameters.given(rows.y))
    try:
        model.check(_varied(theta), rows)
    except separation.SHAPE_ERRORS as error:  # a further observed variable has the old rows
        raise fixed_rows() from error
    separate, sliceable = separation.treats_rows_separately(model, theta, rows)
    return replace(model, separate=separate, sliceable=sliceable)


def _varied(probes: np.ndarray) -> np.ndarray:
    """Put the liveliest of the mild probes first, followed by prior draws."""
    return np.roll(probes, CHECKED_PARTICLES - _CHECKED_DRAWS, axis=0)


def _check_probabilities(model: RowModel, theta: np.ndarray, rows: Rows) -> None:
    structure = model.structure
    if not structure.has_labels or structure.named_prediction is None:
        return
    found = model.evaluate(model.graphs.stated, theta, rows)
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


def try_rows(model: RowModel, containers: Containers, theta: np.ndarray, rows: Rows) -> np.ndarray:
    """Predict once, to turn what the graph would raise later into advice now."""
    graphs = model.graphs
    for name, values in rows.inputs.items():
        holder = model.holders[name]
        if holder in graphs.counts and not (is_whole(values) and values.min() >= 0):
            raise PacBayesError(
                f"{name!r} is a number of trials, but holds fractions or negative numbers."
            )
        if graphs.inputs[holder].dtype == "float64" or isinstance(holder, Constant):
            continue
        negative = holder in graphs.indexes and values.min() < 0 <= containers.held[holder].min()
        if negative or not is_whole(values):
            raise PacBayesError(
                f"The container {name!r} takes whole numbers, such as group codes from 0, but the "
                "data hold fractions or negative codes (pandas codes an unseen level as -1, for "
                "which new_groups=True predicts)."
            )
    try:
        found = model.predict(theta[:CHECKED_PARTICLES], rows)
    except IndexError as error:
        raise PacBayesError(
            f"{listing(model.indexes) or 'An index'} holds an unseen level ({error}). The model "
            "has no parameter for it: predict with new_groups=True, or list every level in the "
            "model's coords before fitting."
        ) from error
    except separation.SHAPE_ERRORS as error:
        raise fixed_rows() from error
    if found.shape[1] != len(rows):
        raise fixed_rows()
    return found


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
