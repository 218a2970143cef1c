"""Joins a model's graphs to the user's rows: which containers hold rows, and what fills them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.graph.basic import Constant, Variable

from pacbayes_pymc.data import Outcome, Rows, Table
from pacbayes_pymc.errors import PacBayesError, listing
from pacbayes_pymc.pymc_bridge import separation
from pacbayes_pymc.pymc_bridge.copying import copy_variables
from pacbayes_pymc.pymc_bridge.graphs import PriorGraphs, RowGraphs
from pacbayes_pymc.pymc_bridge.parameters import Parameters
from pacbayes_pymc.pymc_bridge.program import read_by_value
from pacbayes_pymc.pymc_bridge.row_model import RowModel
from pacbayes_pymc.pymc_bridge.structure import Structure, value_of

Inputs = Mapping[str, str | Sequence[str]]

# Building graphs takes longer than a small fit, so they live as long as their model does.
_BUILT: WeakKeyDictionary[pm.Model, dict[Any, Any]] = WeakKeyDictionary()


def graphs_of(model: pm.Model, prediction: str | None) -> tuple[PriorGraphs, dict[Any, RowGraphs]]:
    parts = (*model.named_vars.values(), *model.rvs_to_transforms.values())
    key = (prediction, *map(id, parts))
    built = _BUILT.setdefault(model, {})
    if key not in built:
        built[key] = (PriorGraphs(Structure(model, prediction)), {}, parts)
    return built[key][:2]


def response_names(structure: Structure, inputs: Inputs) -> list[str]:
    """Return the names under which the data may hold the response, in order of preference."""
    container = structure.observed.name
    if container not in structure.containers:
        return [structure.name]
    return [*np.atleast_1d(inputs.get(container, [])).tolist(), structure.name, container]


class Binding:
    """A model with its training rows. Later changes to the model or the data do not reach it."""

    def __init__(
        self, model: pm.Model, prediction: str | None, inputs: Inputs | None, table: Table | None
    ) -> None:
        prior, built = graphs_of(model, prediction)
        self.original, self.prediction = model, prediction
        self.structure = structure = prior.structure
        self.coords = {dim: values for dim, values in model.coords.items() if values is not None}
        self._inputs = dict(inputs or {})
        self._held = {x: value_of(x) for x in {*structure.shared, structure.observed}}
        self._containers = self._row_containers()
        self.row_dims = self._row_dims()
        used = read_by_value([*structure.row_outputs, *structure.free, *structure.potentials])
        self._needed = [name for name, x in self._containers.items() if x in used]
        self._needed_to_predict = [
            name
            for name in self._needed
            if self._containers[name] in read_by_value(structure.row_outputs, structure.free)
        ]
        self.stale = set() if table is None else set(self._containers) - set(self._needed)
        self.stale -= {structure.observed.name}
        table = table or self._own_table()
        column = self._response_column(table)
        index = table.require([column, *self._columns(table, self._needed)])
        arrays = {name: self._fill(table, name) for name in self._needed}
        self.outcome = Outcome(structure.name)
        self._settle(prior, built, arrays, table, index)

    def _settle(
        self,
        prior: PriorGraphs,
        built: dict[Any, RowGraphs],
        arrays: dict[str, np.ndarray],
        table: Table,
        index: pd.Index,
    ) -> None:
        """Build the row functions, learn the response's kind, and check the rows' separation."""
        structure, n = self.structure, len(index)
        lengths = [structure.dim_lengths[dim] for dim in sorted(self.row_dims)]
        feed = self._held | dict.fromkeys(lengths, np.asarray(n))
        for name, container in self._containers.items():
            if name in arrays:
                whole = np.array_equal(arrays[name], np.round(arrays[name]))
                feed[container] = arrays[name].astype(container.dtype if whole else float)
            elif len(feed[container]) != n:
                feed[container] = np.zeros((n, *feed[container].shape[1:]), container.dtype)
        column = self._response_column(table)
        if not structure.has_labels:
            discrete = structure.distribution is not None and "int" in structure.distribution.dtype
            self.outcome = Outcome(structure.name, discrete)
            feed[structure.observed] = self.outcome.encode(table, column)
        self.parameters = Parameters(prior, feed)
        theta = self._probes()
        attempts = []
        for layout in separation.constant_layouts(structure, len(self._held[structure.observed])):
            holders = dict.fromkeys(self._containers.values(), 0) | layout
            if (key := (*holders.items(), *lengths)) not in built:
                built[key] = RowGraphs(prior, holders, lengths)
            fixed = {f"array {i}": x for i, x in enumerate(layout)}
            plain = {name: np.moveaxis(x.data, layout[x], 0).copy() for name, x in fixed.items()}
            if any(len(values) != n for values in plain.values()):
                continue
            self.model = RowModel(self.parameters, built[key], self._containers | fixed)
            rows = Rows(arrays | plain, None, index)
            try:
                shape = self._try(rows, theta).shape
            except PacBayesError as error:
                attempts.append(error)
                continue
            if structure.has_labels:
                self._check_probabilities(theta, rows)
                count = shape[2] if len(shape) > 2 else 2
                self.outcome = Outcome.of_labels(structure.name, count, table, column)
            self.rows = replace(rows, response=self.outcome.encode(table, column))
            feed[structure.observed] = self.rows.y.astype(structure.observed.dtype)
            self.separate, sliceable = separation.treats_rows_separately(
                self.model, theta, self.rows
            )
            self.model = replace(self.model, sliceable=sliceable)
            if self.separate:
                return
        if not hasattr(self, "rows"):
            raise attempts[0] if attempts else self._fixed_rows()

    def _check_probabilities(self, theta: np.ndarray, rows: Rows) -> None:
        if self.structure.named_prediction is None:
            return
        found = self.model.predict(theta, rows)
        totals = found.sum(axis=2) if found.ndim > 2 else np.ones(1)
        if (np.abs(found - 0.5) > 0.5 + 1e-9).any() or (np.abs(totals - 1) > 1e-6).any():
            raise PacBayesError(
                "For labels the prediction must hold probabilities. Pass a score through "
                "pm.math.sigmoid or pm.math.softmax first."
            )

    def _probes(self) -> np.ndarray:
        """Return parameters at which to compare the rows' results: prior draws and mild values."""
        rng = np.random.default_rng(0)
        theta = self.parameters.draw(12, rng)
        mild = rng.standard_normal(theta.shape) * np.logspace(-6, 0, len(theta))[:, None]
        # Wide priors saturate a link function, and would hide what the rows share.
        mild = np.where(self.parameters.discrete, np.nan_to_num(theta), mild)
        return np.vstack([theta[np.isfinite(theta).all(axis=1)], mild])

    def _row_containers(self) -> dict[str, Variable]:
        structure = self.structure
        if unknown := [name for name in self._inputs if name not in structure.containers]:
            raise PacBayesError(
                f"inputs names {listing(unknown)}, but the model's pm.Data containers are "
                f"{listing(structure.containers) or 'none'}."
            )
        response_dims = structure.dims.get(structure.name) or structure.dims.get(
            structure.observed.name, ()
        )
        n = len(self._held[structure.observed])

        def holds_rows(name: str, container: Variable) -> bool:
            if name in self._inputs or container is structure.observed:
                return True
            dims = structure.dims.get(name, ())
            if dims and dims[0] and response_dims and response_dims[0]:
                return bool(dims[0] == response_dims[0])
            return bool(self._held[container].shape[:1] == (n,))

        return {name: x for name, x in structure.containers.items() if holds_rows(name, x)}

    def _row_dims(self) -> set[str]:
        dims = [self.structure.dims.get(name) for name in (self.structure.name, *self._containers)]
        return {found[0] for found in dims if found and found[0] is not None}

    def _own_table(self) -> Table:
        """Return the rows that the model holds."""
        held = {name: self._held[x] for name, x in self._containers.items()}
        response = self._held[self.structure.observed]
        labels = [self.coords[dim] for dim in sorted(self.row_dims) if dim in self.coords]
        index = pd.Index(labels[0]) if labels and len(labels[0]) == len(response) else None
        return Table(held | {self.structure.name: pd.Series(response, index=index)})

    def _response_column(self, table: Table) -> Any:
        names = response_names(self.structure, self._inputs)
        for name in names:
            if name in table:
                return name
        raise PacBayesError(
            f"The data lack the response, which may be named {listing(dict.fromkeys(names))}. "
            f"They have {listing(table.names, 12)}."
        )

    def _sources(self, table: Table, name: str) -> list[Any]:
        if self._containers[name] is self.structure.observed:
            return [self._response_column(table)]
        mapped = self._inputs.get(name, name)
        columns = [mapped] if isinstance(mapped, str) else list(mapped)
        return [name] if name in table and not all(c in table for c in columns) else columns

    def _columns(self, table: Table, names: list[str]) -> list[Any]:
        return [column for name in names for column in self._sources(table, name)]

    def _fill(self, table: Table, name: str) -> np.ndarray:
        """Read what one container should hold."""
        parts = [table.numbers(column) for column in self._sources(table, name)]
        values = parts[0] if len(parts) == 1 else np.column_stack(parts)
        wanted = self._held[self._containers[name]].shape[1:]
        if values.shape[1:] != wanted and not values[0].size == np.prod(wanted) == 1:
            raise PacBayesError(
                f"Each row of the container {name!r} has shape {wanted}, but the data give "
                f"{values.shape[1:]}. To fill a matrix from columns, use "
                f"pb.ModelClass(model, inputs={{{name!r}: [...]}})."
            )
        return values.reshape(len(values), *wanted)

    def _try(self, rows: Rows, theta: np.ndarray) -> np.ndarray:
        """Predict once, to turn what the graph would raise later into advice now."""
        graphs = self.model.graphs
        indexes = [name for name, x in self.model.holders.items() if x in graphs.indexes]
        for name, values in rows.inputs.items():
            holder = self.model.holders[name]
            if graphs.inputs[holder].dtype != "float64" and not isinstance(holder, Constant):
                negative = name in indexes and values.min() < 0 <= self._held[holder].min()
                if negative or (values != np.round(values)).any():
                    raise PacBayesError(
                        f"The container {name!r} takes whole numbers, such as group codes from 0, "
                        "but the data hold fractions or negative codes (pandas codes an unseen "
                        "level as -1)."
                    )
        try:
            found = self.model.predict(theta[:2], rows)
        except IndexError as error:
            raise PacBayesError(
                f"{listing(indexes) or 'An index'} holds an unseen level ({error}). The model has "
                "no parameter for it: list every level in the model's coords before fitting."
            ) from error
        except separation.SHAPE_ERRORS as error:
            raise self._fixed_rows() from error
        if found.shape[1] != len(rows):
            raise self._fixed_rows()
        return found

    @staticmethod
    def _fixed_rows() -> PacBayesError:
        return PacBayesError(
            "The model cannot take other rows, because it holds rows in plain arrays, fixes their "
            "number in a shape, or has one variable per row. Put every predictor in a pm.Data."
        )

    def read(self, table: Table, response: bool) -> Rows:
        """Check and convert new rows."""
        if any(isinstance(holder, Constant) for holder in self.model.holders.values()):
            raise self._fixed_rows()
        names = self._needed_to_predict
        if response:  # the same inputs as in training, so that old rows can be recognised
            names = [n for n in self._needed if n in names or self._is_given(table, n)]
        column = [self._response_column(table)] if response else []
        index = table.require([*column, *self._columns(table, names)])
        encoded = self.outcome.encode(table, column[0]) if response else None
        rows = Rows({name: self._fill(table, name) for name in names}, encoded, index)
        if not self.separate and not names:
            raise self._fixed_rows()
        self._try(rows, np.zeros((1, len(self.parameters.discrete))))
        return rows

    def read_one(self, row: Mapping[Any, Any]) -> dict[str, np.ndarray] | None:
        """Read one row of plain floats quickly, or return None to leave it to `read`."""
        found = {}
        for name in self._needed_to_predict:
            container, columns = self._containers[name], self._inputs.get(name, name)
            try:
                values = np.array(
                    [row[columns] if isinstance(columns, str) else [row[c] for c in columns]]
                )
            except (KeyError, ValueError):
                return None
            plain = (
                values.dtype.kind in "biuf"
                and self.model.graphs.inputs[container].dtype == "float64"
            )
            if not (
                plain
                and values.shape[1:] == self._held[container].shape[1:]
                and np.isfinite(values).all()
            ):
                return None
            found[name] = values.astype(float)
        return found

    def _is_given(self, table: Table, name: str) -> bool:
        return all(column in table for column in self._sources(table, name))

    @property
    def source(self) -> dict[str, Any]:
        """Columns from which this binding can be made again."""
        labels = self.outcome.labels
        response: Any = self.rows.y
        if labels is not None:
            response = pd.Categorical.from_codes(self.rows.y, pd.Index(labels))
        columns = {name: self.rows.inputs[name] for name in self._needed}
        return columns | {self.structure.name: pd.Series(response, index=self.rows.index)}

    def filled_copy(self, model: pm.Model) -> pm.Model:
        """Return a copy of the model whose containers hold the training rows."""
        result, feed = pm.Model(model=None), self.parameters.feed
        copies = copy_variables(model, result)
        observed = self.structure.observed
        if isinstance(observed, Constant) and not np.array_equal(observed.data, self.rows.y):
            raise self._fixed_rows()
        for dim in self.row_dims:
            result.set_dim(dim, len(self.rows), coord_values=np.arange(len(self.rows)))
        for container in self._containers.values():
            copies[container].set_value(feed[container])
        return result
