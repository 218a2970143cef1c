"""A model joined to its training rows, which can then read other rows too."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.graph.basic import Constant

from pacbayes_pymc.classes.pymc.copying import copy_variables
from pacbayes_pymc.classes.pymc.model.cache import ModelGraphs, graphs_of
from pacbayes_pymc.classes.pymc.model.containers import Containers
from pacbayes_pymc.classes.pymc.model.layout import Layout, first_layout, fixed_rows, try_rows
from pacbayes_pymc.classes.pymc.model.parameters import Parameters
from pacbayes_pymc.classes.pymc.model.reading import Inputs, Reader, own_table
from pacbayes_pymc.data import Outcome, Rows, Table
from pacbayes_pymc.errors import PacBayesError, listing


class Binding:
    """A model with its training rows. Later changes to the model or the data do not reach it.

    Attributes
    ----------
    original, model
        The user's model, and its functions of particles and rows.
    separate
        Whether each row's result is its own.
    stale
        The containers that the table has not filled, since no result needs them.
    """

    def __init__(
        self,
        model: pm.Model,
        prediction: str | None,
        inputs: Inputs | None,
        table: Table | None,
        first_conventions: bool = False,
    ) -> None:
        graphs = graphs_of(model, prediction, first_conventions)
        containers = Containers(graphs.structure, inputs or {})
        self.original = model
        self.prediction = prediction
        self.structure = graphs.structure
        self.coords = {dim: values for dim, values in model.coords.items() if values is not None}
        self.row_dims = containers.row_dims
        self.stale: set[str] = set()
        if table is None:
            table = own_table(containers, self.coords)
        else:
            self.stale = {*containers.of_rows} - {*containers.needed, self.structure.observed.name}
        self._containers = containers
        self._reader = Reader(containers, inputs or {}, self.coords, table)
        self._layout = _lay_out(graphs, containers, self._reader, table)
        self.model = self._layout.model
        self.parameters = self.model.parameters
        self.rows = self._layout.rows
        self.outcome = self._layout.outcome
        self.separate = self._layout.separate

    @property
    def slowness(self) -> str | None:
        """Why the class takes a slow path, if it does."""
        reasons = [function.slowness for function in self._layout.functions]
        if self.parameters.graphs.sampler.differs:
            reasons.append("the fast prior draws do not reproduce PyMC's")
        return " and ".join(dict.fromkeys(filter(None, reasons))) or None

    def read(self, table: Table, response: bool) -> Rows:
        """Check and convert new rows."""
        if any(isinstance(holder, Constant) for holder in self.model.holders.values()):
            raise fixed_rows()
        reader = self._reader
        names = self._containers.needed_to_predict
        if response:  # the same inputs as in training, so that old rows can be recognised
            names = [n for n in self._containers.needed if n in names or reader.is_given(table, n)]
        table, index = reader.checked(table, names, response)
        encoded = self.outcome.encode(table, reader.response_column(table)) if response else None
        rows = Rows(reader.arrays(table, names), encoded, index)
        row_effects = self._layout.row_effects
        if row_effects and not self._are_training_rows(table, rows):
            raise PacBayesError(
                f"The model has one variable per row ({listing(row_effects)}), whose values "
                "belong to the training rows, so it can predict only those, in their order. For "
                "new rows, integrate it out (pm.NegativeBinomial for a Poisson with row effects, "
                "say), or index it by a pm.Data of group codes."
            )
        if not self.separate and not names:
            raise fixed_rows()
        try_rows(self.model, self._containers, rows, np.zeros((1, len(self.parameters.discrete))))
        return rows

    def _are_training_rows(self, table: Table, rows: Rows) -> bool:
        own = self.rows
        if not all(np.array_equal(x, own.inputs[name]) for name, x in rows.inputs.items()):
            return False
        # A repeated experiment has the same predictors, and only its responses tell.
        given = [name for name in self._reader.response_names if name in table]
        return not given or np.array_equal(self.outcome.encode(table, given[0]), own.y)

    def read_one(self, row: Mapping[Any, Any]) -> dict[str, np.ndarray] | None:
        """Read one row of plain floats quickly, or return None to leave it to `read`."""
        graphs = self.model.graphs
        found = {}
        for name in self._containers.needed_to_predict:
            container = self._containers.of_rows[name]
            if container in graphs.counts or graphs.inputs[container].dtype != "float64":
                return None
            values = self._reader.plain_row(row, name)
            if values is None:
                return None
            found[name] = values
        return found

    @property
    def source(self) -> dict[str, Any]:
        """Columns from which this binding can be made again."""
        rows = self.rows
        response: Any = rows.y
        if self.outcome.labels is not None:
            response = pd.Categorical.from_codes(rows.y, pd.Index(self.outcome.labels))
        return self._reader.source(rows) | {self.structure.name: pd.Series(response, rows.index)}

    def filled_copy(self, model: pm.Model) -> pm.Model:
        """Return a copy of the model whose containers hold the training rows."""
        result = pm.Model(model=None)
        copies = copy_variables(model, result)
        observed = self.structure.observed
        if isinstance(observed, Constant) and not np.array_equal(observed.data, self.rows.y):
            raise fixed_rows()
        for dim in self.row_dims:
            result.set_dim(dim, len(self.rows), coord_values=np.arange(len(self.rows)))
        for container in self._containers.of_rows.values():
            copies[container].set_value(self.parameters.feed[container])
        return result


def _lay_out(graphs: ModelGraphs, containers: Containers, reader: Reader, table: Table) -> Layout:
    """Read the training table, and find the layout that takes its rows."""
    structure = graphs.structure
    table, index = reader.checked(table, containers.needed, response=True)
    arrays = reader.arrays(table, containers.needed)
    column = reader.response_column(table)
    feed = containers.feed(arrays, len(index), graphs.prior.as_real)

    def respond(row_shape: tuple[int, ...]) -> tuple[Outcome, np.ndarray]:
        if structure.has_labels:
            count = row_shape[0] if row_shape else 2
            outcome = Outcome.of_labels(structure.name, count, table, column)
        else:
            discrete = structure.distribution is not None and "int" in structure.distribution.dtype
            outcome = Outcome(structure.name, discrete)
        return outcome, outcome.encode(table, column)

    if not structure.has_labels:  # labels get their codes only once a prediction has counted them
        _, feed[structure.observed] = respond(())
    parameters = Parameters(graphs.prior, feed)
    return first_layout(graphs, containers, parameters, Rows(arrays, None, index), respond)
