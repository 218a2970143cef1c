"""Models that are tied to their own data: by missing values, or by having no rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.classes.pymc.graph.observations import Form, Observations, value_of
from pacbayes_pymc.classes.pymc.inputs.containers import Containers
from pacbayes_pymc.classes.pymc.inputs.reading import Reader
from pacbayes_pymc.data import Outcome, Rows, Table
from pacbayes_pymc.errors import PacBayesError, listing

# The model may hold its data in single precision.
_SINGLE_PRECISION = 1e-6


def lack_of_rows(observations: Observations) -> str | None:
    """Say why the response has no rows, if it has none."""
    names = listing(own.name for own in observations.response)
    if observations.form is Form.JOINT:
        return (
            f"the likelihood of {names} is joint, with no term for each row (to predict, pass "
            "fit.traces to pm.sample_posterior_predictive; for a series, write each value given "
            "its lags)"
        )
    if observations.form is Form.VALUES and len(observations.response) > 1:
        return (
            f"the observed variables {names} have no rows in common (name one of them, as in "
            f"pb.ModelClass(model, response={observations.response[0].name!r}))"
        )
    return f"{names} is a single value" if observations.form is Form.VALUES else None


def _is_in(table: Table, name: str, values: np.ndarray) -> bool:
    given = table.numbers(name)
    return given.size == values.size and np.allclose(
        given.ravel(), values.ravel(), _SINGLE_PRECISION, atol=0, equal_nan=True
    )


def values_of(
    containers: Containers, coords: Mapping[str, Any], table: Table | None
) -> tuple[Rows, Outcome]:
    """Return all values as the rows of a model that has none. A table can only repeat them."""
    structure = containers.structure
    observations = structure.observations
    held = {name: containers.held[x] for name, x in structure.containers.items()}
    held |= {own.name: containers.held[own.holder] for own in observations.response}
    if table is not None:
        given = [name for name in held if name in table]
        if not given or not all(_is_in(table, name, held[name]) for name in given):
            raise PacBayesError(
                f"It can be fitted only to the data that it holds, because "
                f"{lack_of_rows(observations)}. Leave out `data`, or call pm.set_data first."
            )
    y = containers.own_response.astype(float)
    labels = coords.get(str(next(iter(observations.response[0].dims), "")), ())
    index = pd.Index(labels) if len(labels) == len(y) else pd.RangeIndex(len(y))
    return Rows({}, y, index), observations.outcome


def check_kept_data(containers: Containers, table: Table) -> None:
    """Speak up if the table has other values for what it cannot replace."""
    for own in containers.structure.observations.further:
        is_kept = own.holder not in containers.of_rows.values()
        if is_kept and own.name in table and not _is_in(table, own.name, value_of(own.holder)):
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
        if own.name not in table or not _is_in(table, own.name, own.values):
            raise PacBayesError(
                f"The model has a parameter for each missing value of {own.name!r}, so it can be "
                "fitted only to the rows that it was built with. Leave out `data`."
            )
        table = table.with_columns({x.name: value_of(x) for x in (own.container, own.places)})
    return table


def as_complete(observations: Observations, reader: Reader, table: Table) -> Table:
    """Return a table of new rows, none of which has a parameter for a missing predictor."""
    for own in observations.imputed_predictors:
        rows = len(reader.checked(table, [own.name], response=False)[1])
        table = table.with_columns({own.places.name: own.no_gaps(rows)})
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
