"""A model joined to its training rows, which can then read other rows too."""

import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.graph.basic import Constant, Variable

from pacbayes_pymc.classes.pymc.distributions.carried import carry_densities
from pacbayes_pymc.classes.pymc.graph.copying import copy_variables
from pacbayes_pymc.classes.pymc.graph.factors import Factors
from pacbayes_pymc.classes.pymc.graph.observations import Form, Observed, lack_of_rows
from pacbayes_pymc.classes.pymc.graph.parameters import Parameters
from pacbayes_pymc.classes.pymc.graph.prior_graphs import PriorGraphs, graphs_of
from pacbayes_pymc.classes.pymc.graph.row_model import RowModel
from pacbayes_pymc.classes.pymc.graph.widening import WidenedGraphs, widened_graphs
from pacbayes_pymc.classes.pymc.guards import separation
from pacbayes_pymc.classes.pymc.guards.measure import Measure, measure_of
from pacbayes_pymc.classes.pymc.inputs.containers import Containers, Inputs
from pacbayes_pymc.classes.pymc.inputs.group_codes import GroupCodes
from pacbayes_pymc.classes.pymc.inputs.layout import (
    FixedRowsError,
    Layout,
    first_layout,
    fixed_rows,
    try_rows,
    whole_layout,
)
from pacbayes_pymc.classes.pymc.inputs.reading import Reader
from pacbayes_pymc.classes.pymc.interpreter.dependence import reaching
from pacbayes_pymc.classes.pymc.new_groups import Populations
from pacbayes_pymc.core.draws import Tempering, Variables
from pacbayes_pymc.core.protocols import Regressors
from pacbayes_pymc.core.provenance import Obstacle
from pacbayes_pymc.core.trace import Trace
from pacbayes_pymc.data import Fingerprint, Rows, Table
from pacbayes_pymc.data.table import SavedTable
from pacbayes_pymc.engines.problem import Marginal
from pacbayes_pymc.errors import PacBayesError, listing


class Binding:
    """A model with its training rows. Later changes to the model or the data do not reach it.

    Attributes
    ----------
    pymc_model, prediction
        The model as it was given, and the name of the variable to predict with.
    model
        The functions of particles and rows.
    all_rows, rows, kept
        The table's rows; those that have a response; and a mask of these, unless they are all.
    has_own_rows
        Whether the training rows were those that the model held, and came from no table.
    stale
        The containers that the table has not filled, since no result needs them.
    obstacle
        Why no theorem covers the training rows, if that does not show in the graph.
    shaping_rows, shaping_table, shaping
        The rows that have shaped the priors, their table if it is at hand, and what to say if the
        training rows are among them.
    assumptions
        What a certificate must assume about how the table meets the model.
    references
        For each variable that is known to hold contrasts, their reference level.
    stand_ins
        For each Deterministic whose prior the user has stated, the free variable that has it.
    what_was_shown
        What a binding that is made again from `source` would not know.
    transforms_tables
        Whether the containers are computed from a table's columns, and not filled with them.
    """

    transforms_tables = False
    assumptions: tuple[str, ...] = ()
    references: Mapping[str, list[str]] = {}
    stand_ins: Mapping[str, str] = {}
    what_was_shown: dict[str, Any] | None = None
    obstacle: Obstacle | None = None
    shaping_table: Table | None = None
    shaping = "its priors were scaled to, or learned from, these same rows"

    def __init__(
        self,
        model: pm.Model,
        table: Table | None = None,
        prediction: str | None = None,
        inputs: Inputs | None = None,
        response: tuple[str, ...] | None = None,
    ) -> None:
        raw_predictions = table is not None and table.quirks.raw_predictions
        graphs = graphs_of(model, prediction, raw_predictions, response)
        carry_densities(model)
        self.pymc_model = model
        self.prediction = prediction
        self.structure = graphs.structure
        self.observations = graphs.structure.observations
        self.containers = containers = Containers(graphs.structure, inputs or {}, model.coords)
        self.coords = containers.coords
        self.row_dims = containers.row_dims
        self.row_dim = min(self.row_dims, default=f"{self.structure.name}_dim_0")
        self.has_own_rows = table is None
        self.stale: set[str] = set()
        self.kept: np.ndarray | None = None
        self.shaping_rows: Sequence[Fingerprint] = graphs.structure.shaping_rows
        if self.observations.form is Form.ROWS:
            layout = self._read_training(graphs, table)
        else:
            layout = whole_layout(graphs, containers, containers.values_as_rows(table))
        self.model, self.all_rows, self.outcome = layout
        self.parameters = self.model.parameters
        self.rows = self.all_rows if self.kept is None else self.all_rows.take(self.kept)
        self.populations = Populations(self.model, self.all_rows, containers)

    def _read_training(self, graphs: PriorGraphs, table: Table | None) -> Layout:
        containers = self.containers
        self._codes = GroupCodes(containers)
        is_own = table is None
        is_saved = isinstance(table, SavedTable)
        # Such a table is in the model's own terms, whatever it may look like.
        settled = is_own or is_saved or self.transforms_tables
        if isinstance(table, SavedTable) and table.shown:
            self.has_own_rows = table.shown["own_rows"]
            self._codes.labelled = dict(table.shown["labelled"])
        elif is_saved or self.transforms_tables:
            self._codes.labelled = dict.fromkeys(containers.needed, False)
        if table is None:
            table = containers.own_table()
        else:
            table = self._codes.coded(table, training=True)
            containers.check_kept_data(table)
            responses = {own.holder.name for own in self.observations.response}
            self.stale = {*containers.of_rows} - {*containers.needed} - responses
        self.what_was_shown = {"own_rows": self.has_own_rows, "labelled": self._codes.labelled}
        table = containers.with_own_gaps(table)
        self.reader = Reader(containers, table, settled)
        if not is_saved:
            self.reader.check_inputs()
        if self.observations.imputed_response:
            table, self.kept = self.reader.response.without_gaps(table)
        try:
            return first_layout(graphs, containers, self.reader, table)
        except FixedRowsError:
            if is_own:
                containers.check_lengths()
            raise

    @property
    def tempered(self) -> Tempering | None:
        """How the model tempers its own posterior, if it does."""
        tag = self.structure.tempering
        return Tempering(tag.rate, tag.loss) if tag else None

    @cached_property
    def factors(self) -> Factors:
        """The prior, variable by variable."""
        return Factors(self.model)

    def widened(self, names: Collection[str], scale: float, **ready: Variable) -> "Binding":
        """Return the same model and rows, to be sampled with some priors wider, or `ready` made."""
        own = self.parameters.graphs
        graphs = (
            WidenedGraphs(own, names, ready) if ready else widened_graphs(own, frozenset(names))
        )
        other = copy.copy(self)
        feed = {**self.parameters.feed, graphs.scale: np.asarray(scale)}
        other.parameters = Parameters(graphs, feed)
        other.model = replace(self.model, parameters=other.parameters)
        other.factors = Factors(other.model)
        return other

    def on(self, model: RowModel, rows: Rows) -> "Binding":
        """Return the binding to be sampled with another form of its model, on other rows."""
        other = copy.copy(self)
        other.model, other.parameters, other.structure = model, model.parameters, model.structure
        other.rows = rows
        other.factors = Factors(model)
        return other

    @property
    def doubtful(self) -> Marginal | None:
        """The part of the prior that may lack its constant, if there is one."""
        return None if self.structure.is_normalised else self.factors.doubtful()

    @cached_property
    def measure(self) -> Measure | None:
        """What the likelihood of each value is of, unless it lacks its constant."""
        return measure_of(self.model, self.rows)

    def fingerprint(self, rows: Rows) -> Fingerprint:
        """New rows need not bring what only the further observed variables read."""
        further = self.containers.further | self.containers.made_for_response
        inputs = {name: values for name, values in rows.inputs.items() if name not in further}
        return Fingerprint.of(replace(rows, inputs=inputs) if further else rows)

    def response_columns(self, table: Table) -> list[Any]:
        """Return the names under which a table holds the response."""
        response = self.reader.response
        return [name for own in response.observed for name in response.columns(table, own)]

    def values_of(self, own: Observed) -> np.ndarray:
        """Return what one of the observed variables holds for these training rows."""
        holder = own.holder
        return holder.data if isinstance(holder, Constant) else self.parameters.feed[holder]

    def for_history(self, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return draws of the variables, with any others that a later task needs to read them."""
        return values

    def shown(self, variables: Variables) -> Variables:
        """Return draws in the form that a trace is to have."""
        return variables

    def taken(self, trace: Trace) -> Trace:
        """Undo `shown`."""
        return trace

    def read(self, table: Table, response: bool, new_groups: bool = False) -> Rows:
        """Check and convert new rows."""
        if reason := lack_of_rows(self.observations):
            raise PacBayesError(f"It cannot take other rows, because {reason}.")
        if self.model.has_plain_rows:
            raise fixed_rows()
        reader = self.reader
        containers = self.containers
        table = self._coded(table, new_groups)
        names = containers.needed_to_predict
        if response or (new_groups and self.model.row_effects):
            # The same inputs as in training, so that old rows can be recognised.
            given = [name for name in containers.needed if reader.is_given(table, name)]
            needed = containers.needed_to_score if response else names + containers.needed_by_priors
            names = [name for name in containers.needed if name in (*needed, *given)]
        table, rows = self._filled(table, names, response)
        rows = replace(rows, new_groups=new_groups)
        self._try(table, rows)
        return rows

    def read_later(self, table: Table, response: bool) -> Rows:
        """Convert rows that are to follow others, and cannot be tried by themselves."""
        containers = self.containers
        names = containers.needed_to_score if response else containers.needed_to_predict
        names = [name for name in names if name not in self.histories]
        rows = self._filled(self._coded(table, new_groups=True), names, response)[1]
        copies = dict.fromkeys(self.histories, rows.y) if response else {}
        return replace(rows, inputs=rows.inputs | copies)

    @cached_property
    def histories(self) -> list[str]:
        """The needed containers that hold the response of each row."""
        rows = self.all_rows
        return [x for x in self.containers.needed if np.array_equal(rows.inputs[x], rows.y)]

    def _coded(self, table: Table, new_groups: bool) -> Table:
        table = self._codes.coded(table, new_groups)
        for own in self.observations.imputed_predictors:  # no new row has a parameter for a gap
            _, index = self.reader.checked(table, [own.name], response=False)
            table = table.with_columns({own.places.name: own.no_gaps(len(index))})
        return table

    def _filled(self, table: Table, names: list[str], response: bool) -> tuple[Table, Rows]:
        table, index = self.reader.checked(table, names, response)
        encoded = self.reader.response.encoded(table, self.outcome) if response else None
        return table, Rows(self.reader.arrays(table, names), encoded, index)

    def _try(self, table: Table, rows: Rows) -> None:
        """Predict once, to raise now whatever would be raised later."""
        row_effects = self.model.row_effects
        if row_effects and not rows.new_groups and not self._are_training_rows(table, rows):
            raise PacBayesError(
                f"The model has one variable per row ({listing(row_effects)}), whose values "
                "belong to the training rows, so it can predict only those, in their order. If "
                "the rows' values are independent, fit.predict(rows, new_groups=True) draws new "
                "ones. If they are a series, fit it with `order` and use fit.forecast."
            )
        if not self.model.separate and not rows.inputs and not (row_effects and rows.new_groups):
            raise fixed_rows()
        theta = np.zeros((1, len(self.parameters.discrete)))
        predict = partial(try_rows, self.model, self.containers)
        if rows.new_groups:
            self.populations.evaluate(predict, theta, rows)
        else:
            predict(theta, rows)
        is_tied = not self.model.separate and self._reads_neighbours
        if is_tied and not separation.continues(self.model, self.all_rows, rows):
            raise PacBayesError(
                "The model makes a row's result depend on the rows that come with it, so it cannot "
                "take these. If it centres or scales, as x - x.mean() does, use fixed numbers: "
                "x - data['x'].mean(). If it carries over from earlier rows, fit it with `order` "
                "and use fit.forecast, or pass the training rows followed by the new ones. For a "
                "series that "
                "starts afresh, use pm.set_data and pm.sample_posterior_predictive on fit.traces."
            )

    @cached_property
    def _reads_neighbours(self) -> bool:
        return separation.reads_neighbours(self.model, self.all_rows)

    def _are_training_rows(self, table: Table, rows: Rows) -> bool:
        own = self.all_rows
        same = [np.array_equal(x, own.inputs[name]) for name, x in rows.inputs.items()]
        if not (same and all(same)):
            return False
        # A repeated experiment has the same predictors, and only its responses tell.
        response = self.reader.response
        is_given = any(name in table for name in response.names)
        return not is_given or np.array_equal(response.encoded(table, self.outcome), own.y)

    @property
    def source(self) -> dict[str, Any]:
        """Columns from which this binding can be made again."""
        observations = self.observations
        rows = self.all_rows
        if observations.form is not Form.ROWS:
            pairs = observations.split(rows.y).items()
            return {own.name: np.atleast_1d(values) for own, values in pairs}
        columns = self._codes.unmistakable(self.reader.source(rows), rows.index)
        columns = {
            name: x for name, x in columns.items() if name not in self.containers.of_response
        }
        columns |= {own.name: own.values for own in observations.imputed_predictors}
        if observations.is_wide:
            return columns | self.reader.response.source(rows)
        response: Any = rows.y if self.kept is None else np.where(self.kept, rows.y, np.nan)
        if self.outcome.labels is not None:
            codes = np.nan_to_num(response, nan=-1).astype(int)
            response = pd.Categorical.from_codes(codes, pd.Index(self.outcome.labels), ordered=True)
        return columns | {self.structure.name: pd.Series(response, rows.index)}

    @cached_property
    def in_mean(self) -> list[str]:
        """The containers whose values reach the prediction, but for the response's own."""
        graphs = self.model.graphs
        reached = set(reaching([graphs.predicted]))
        names = (x for x in self.containers.needed if x not in self.containers.of_response)
        holders = {name: self.containers.of_rows[name] for name in names}
        return [name for name, holder in holders.items() if graphs.inputs[holder] in reached]

    def regressors(self, asked: Collection[Any]) -> Regressors:
        """Turn the containers of `source` back into the columns that fill them."""
        table = self.source
        read: dict[Any, Any] = {}
        unnamed: dict[str, np.ndarray] = {}
        for name in self.in_mean:
            values = self.all_rows.inputs[name]
            flat = values.reshape(len(values), -1).T
            columns = self.reader.columns_of(name)
            if len(columns) == len(flat) and values.ndim < 3:
                del table[name]
                labels = self._codes.as_labels(name, values, asked)
                read |= labels or dict(zip(columns, flat, strict=True))
            else:
                unnamed |= {f"{name}[{place}]": own for place, own in enumerate(flat)}
        for own in self.observations.imputed_predictors:  # the container only marks their gaps
            if read.pop(own.places.name, None) is not None:
                read[own.name] = own.values
        index = self.all_rows.index
        columns_read = {name: pd.Series(own).set_axis(index) for name, own in read.items()}
        return Regressors(table | columns_read, list(read), unnamed)

    def filled_copy(self) -> pm.Model:
        """Return a copy of the model whose containers hold the training rows."""
        result = pm.Model(model=None)
        copies = copy_variables(self.pymc_model, result)
        self.structure.require_plain("A model with other rows")
        observed = self.structure.observed
        if isinstance(observed, Constant) and not np.array_equal(observed.data, self.rows.y):
            raise fixed_rows()
        for dim in self.row_dims:
            result.set_dim(dim, len(self.rows), coord_values=np.arange(len(self.rows)))
        for container in self.containers.of_rows.values():
            copies[container].set_value(self.parameters.feed[container])
        return result

    def remarks(self) -> Iterator[str]:
        """Yield what a summary has to say about the way in which the model was read."""
        observations = self.observations
        names = listing(own.name for own in observations.response)
        further = [own.name for own in observations.further if not own.is_potential]
        if observations.potential:
            yield (
                f"The Potential {observations.potential!r} counts as likelihood, so there are no "
                "leave-one-out scores, and the learning rate cannot be chosen for you."
            )
        elif observations.form is Form.JOINT:
            yield (
                f"The likelihood of {names} is joint, so there are no predictions and no "
                "leave-one-out scores, and the learning rate cannot be chosen for you."
            )
        elif observations.form is Form.VALUES:
            yield f"There are no predictions for new rows, because {lack_of_rows(observations)}."
        elif len(observations.response) > 1:
            yield (
                f"One row is a value of each of {names}, paired by position. To predict and "
                "certify one of them, name it, as in pb.ModelClass(model, response=...)."
            )
        if further:
            yield (
                f"Predictions and scores are for {names}. The weights and the posterior also "
                f"learn from {listing(further)}."
            )
        if reshaped := self.parameters.reshaping():
            yield (
                f"The Potential {listing(reshaped)} counts as part of the prior. If it holds "
                'observations, pass pb.ModelClass(model, potentials="likelihood").'
            )
        if self.structure.predicts_uncensored:
            yield f"The response is censored. Predictions are of {names} as it would be uncensored."
        if self.kept is not None:
            yield (
                f"{(~self.kept).sum()} rows lack the response. They tell the fit nothing, and "
                "the trace has draws of their values."
            )
        if reason := self.model.slowness:
            yield f"This class takes a slow path, because {reason}. Only speed suffers."
