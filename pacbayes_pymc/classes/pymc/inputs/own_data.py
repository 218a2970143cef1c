"""The data that a model holds itself, to which missing values or a lack of rows may tie it."""

from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.classes.pymc.graph.observations import Observations, lack_of_rows, value_of
from pacbayes_pymc.classes.pymc.inputs.containers import Containers
from pacbayes_pymc.classes.pymc.inputs.responses import with_index
from pacbayes_pymc.data import Rows, Table
from pacbayes_pymc.errors import PacBayesError

SINGLE_PRECISION = 1e-6


def are_close(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two arrays have the same values, of which one may be in single precision."""
    return first.size == second.size and np.allclose(
        first.ravel(), second.ravel(), SINGLE_PRECISION, atol=0, equal_nan=True
    )


def own_table(containers: Containers) -> Table:
    """Return the rows that the model holds."""
    observations = containers.observations
    held = {name: containers.held[x] for name, x in containers.of_rows.items()}
    held |= {own.name: containers.held[own.holder] for own in observations.response}
    imputed = filter(None, [observations.imputed_response, *observations.imputed_predictors])
    held |= {own.name: own.values for own in imputed}
    name = containers.structure.name
    coords = containers.coords
    labels = [coords[dim] for dim in sorted(containers.row_dims) if dim in coords]
    index = pd.Index(labels[0]) if labels and len(labels[0]) == len(held[name]) else None
    return Table(held | {name: with_index(held[name], index)})


def values_as_rows(containers: Containers, table: Table | None) -> Rows:
    """Return all values as the rows of a model that has none. A table can only repeat them."""
    structure = containers.structure
    observations = structure.observations
    held = {name: containers.held[x] for name, x in structure.containers.items()}
    held |= {own.name: containers.held[own.holder] for own in observations.response}
    if table is not None:
        given = [name for name in held if name in table]
        if not given or not all(are_close(table.numbers(name), held[name]) for name in given):
            raise PacBayesError(
                f"It can be fitted only to the data that it holds, because "
                f"{lack_of_rows(observations)}. Leave out `data`, or call pm.set_data first."
            )
    y = containers.own_response.astype(float)
    labels = containers.coords.get(str(next(iter(observations.response[0].dims), "")), ())
    index = pd.Index(labels) if len(labels) == len(y) else pd.RangeIndex(len(y))
    return Rows({}, y, index)


def check_kept_data(containers: Containers, table: Table) -> None:
    """Speak up if the table has other values for what it cannot replace."""
    for own in containers.observations.further:
        is_kept = own.holder not in containers.of_rows.values()
        if (
            is_kept
            and own.name in table
            and not are_close(table.numbers(own.name), value_of(own.holder))
        ):
            raise PacBayesError(
                f"The data have other values for {own.name!r}, which has other rows than the "
                "response, and so stays as the model has it. Change it in the model."
            )


def check_lengths(containers: Containers) -> None:
    """Name the containers that may keep a model from reading its own rows."""
    structure = containers.structure
    rows = len(containers.own_response)
    shapes = {name: containers.held[x].shape for name, x in structure.containers.items()}
    odd = [f"{name!r} has {own[0]}" for name, own in shapes.items() if own and own[0] != rows]
    if odd:
        raise PacBayesError(
            f"The model's data do not fit together: the response {structure.name!r} has {rows} "
            f"rows, but {' and '.join(odd)}. After pm.set_data, put the training rows back."
        ) from None


def with_own_gaps(observations: Observations, table: Table) -> Table:
    """Return a training table in which each missing predictor points to its parameter."""
    for own in observations.imputed_predictors:
        if own.name not in table or not are_close(table.numbers(own.name), own.values):
            raise PacBayesError(
                f"The model has a parameter for each missing value of {own.name!r}, so it can be "
                "fitted only to the rows that it was built with. Leave out `data`."
            )
        table = table.with_columns({x.name: value_of(x) for x in (own.container, own.places)})
    return table


def without_gaps(table: Table, column: Any) -> tuple[Table, np.ndarray | None]:
    """Return the table with stand-ins for missing responses, and a mask of the other rows."""
    values = table.vector(column)
    known = values.notna().to_numpy()
    if known.all() or not known.any():
        return table, None
    given = table.column(column)
    index = given.index if isinstance(given, pd.Series) else None
    filled = values.fillna(values[known].iloc[0])
    complete = filled.to_numpy() if index is None else filled.set_axis(index)
    return table.with_columns({column: complete}), known
