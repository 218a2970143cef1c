"""Joins a model's graphs to the user's rows: which containers hold rows, and what fills them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.graph.basic import Constant, Variable

from pacbayes_pymc.classes.pymc.copying import copy_variables
from pacbayes_pymc.classes.pymc.interpreter.dependence import reaching
from pacbayes_pymc.classes.pymc.interpreter.locking import exclusive
from pacbayes_pymc.classes.pymc.interpreter.program import CHECKED_PARTICLES
from pacbayes_pymc.classes.pymc.model import roles, separation
from pacbayes_pymc.classes.pymc.model.graphs import PriorGraphs, RowGraphs
from pacbayes_pymc.classes.pymc.model.labels import Axes
from pacbayes_pymc.classes.pymc.model.parameters import Parameters
from pacbayes_pymc.classes.pymc.model.row_model import RowModel
from pacbayes_pymc.classes.pymc.model.structure import Structure, value_of
from pacbayes_pymc.data import Outcome, Rows, Table
from pacbayes_pymc.errors import PacBayesError, listing, warn
from pacbayes_pymc.losses import Custom

Inputs = Mapping[str, str | Sequence[str]]

# Building graphs takes longer than a small fit, so they live as long as their model does.
_BUILT: WeakKeyDictionary[pm.Model, dict[Any, Any]] = WeakKeyDictionary()


@exclusive
def graphs_of(
    model: pm.Model, prediction: str | None, first_conventions: bool = False
) -> tuple[PriorGraphs, dict[Any, RowGraphs]]:
    parts = (*model.named_vars.values(), *model.rvs_to_transforms.values())
    key = (prediction, first_conventions, *map(id, parts))
    built = _BUILT.setdefault(model, {})
    if key not in built:
        built[key] = (PriorGraphs(Structure(model, prediction, first_conventions)), {}, parts)
    return built[key][:2]


def response_names(structure: Structure, inputs: Inputs) -> list[str]:
    """Return the names under which the data may hold the response, in order of preference."""
    container = structure.observed.name
    if container not in structure.containers:
        return [structure.name]
    return [*np.atleast_1d(inputs.get(container, [])).tolist(), structure.name, container]


def _is_whole(values: np.ndarray) -> bool:
    return bool(np.isfinite(values).all() and (values == np.round(values)).all())


class Binding:
    """A model with its training rows. Later changes to the model or the data do not reach it."""

    def __init__(
        self,
        model: pm.Model,
        prediction: str | None,
        inputs: Inputs | None,
        table: Table | None,
        first_conventions: bool = False,
    ) -> None:
        prior, built = graphs_of(model, prediction, first_conventions)
        self.original, self.prediction = model, prediction
        self.structure = structure = prior.structure
        self.coords = {dim: values for dim, values in model.coords.items() if values is not None}
        self._inputs = dict(inputs or {})
        self._held = {x: value_of(x) for x in {*structure.shared, structure.observed}}
        self._containers = self._row_containers()
        self.row_dims = self._row_dims()
        used = reaching([*structure.row_outputs, *structure.free, *structure.potentials])
        self._needed = [name for name, x in self._containers.items() if x in used]
        self._needed_to_predict = [
            name
            for name in self._needed
            if self._containers[name] in reaching(structure.row_outputs, structure.free)
        ]
        self.stale = set() if table is None else set(self._containers) - set(self._needed)
        self.stale -= {structure.observed.name}
        bounds = roles.mere_bounds([*structure.row_outputs, *structure.free, *structure.potentials])
        self._bounds = [name for name in self._needed if self._containers[name] in bounds]
        table = table or self._own_table()
        self._axes = {name: self._axes_of(table, name) for name in self._needed}
        table, index = self._checked(table, self._needed, response=True)
        arrays = {name: self._fill(table, name) for name in self._needed}
        self.outcome = Outcome(structure.name)
        self._row_effects: list[str] = []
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
                whole = _is_whole(arrays[name])
                feed[container] = arrays[name].astype(container.dtype if whole else float)
                if not whole and not container.dtype.startswith("float"):
                    feed[prior.as_real[container]] = feed[container]
            elif len(feed[container]) != n:
                feed[container] = np.zeros((n, *feed[container].shape[1:]), container.dtype)
        column = self._response_column(table)
        if not structure.has_labels:
            discrete = structure.distribution is not None and "int" in structure.distribution.dtype
            self.outcome = Outcome(structure.name, discrete)
            feed[structure.observed] = self.outcome.encode(table, column)
        self.parameters = Parameters(prior, feed)
        theta = self._probes()
        # The last probes are the liveliest of the mild ones, and the first are prior draws.
        spread = np.roll(theta, CHECKED_PARTICLES - 2, axis=0)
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
                shape = self._try(rows, spread).shape
            except PacBayesError as error:
                attempts.append(error)
                continue
            if structure.has_labels:
                self._check_probabilities(theta, rows)
                count = shape[2] if len(shape) > 2 else 2
                self.outcome = Outcome.of_labels(structure.name, count, table, column)
            self.rows = replace(rows, response=self.outcome.encode(table, column))
            feed[structure.observed] = self.rows.y.astype(structure.observed.dtype)
            self._checked_functions = [
                *self.parameters.checked(spread),
                *self.model.checked(spread, self.rows),
            ]
            self.separate, sliceable = separation.treats_rows_separately(
                self.model, theta, self.rows
            )
            self.model = replace(self.model, sliceable=sliceable)
            if self.separate:
                return
        if not hasattr(self, "rows"):
            raise attempts[0] if attempts else self._fixed_rows()
        self._row_effects = self.model.row_effects(theta, self.rows)

    @property
    def slowness(self) -> str | None:
        """Why the class takes a slow path, if it does."""
        reasons = [function.slowness for function in self._checked_functions]
        if self.parameters.graphs.sampler.differs:
            reasons.append("the fast prior draws do not reproduce PyMC's")
        return " and ".join(dict.fromkeys(filter(None, reasons))) or None

    def _check_probabilities(self, theta: np.ndarray, rows: Rows) -> None:
        if self.structure.named_prediction is None:
            return
        found = self.model.stated_prediction(theta, rows)
        invalid = (found < -1e-9).any() or (found.ndim == 2 and (found > 1 + 1e-9).any())
        tag = self.structure.tempering
        if found.ndim > 2 and tag and isinstance(tag.loss, Custom) and not tag.scores_probabilities:
            invalid |= (np.abs(found.sum(axis=2) - 1) > 1e-6).any()  # the Potential takes them so
        if invalid:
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

    def _axes_of(self, table: Table, name: str) -> Axes:
        """Return a container's labels: the model's own, or else those of the training data."""
        structure = self.structure
        dims = structure.dims.get(name, ())
        ndim = self._containers[name].ndim
        axes = Axes.of(name, ndim, dims, self.coords, structure.first_conventions)
        columns = self._sources(table, name)
        if len(columns) == 1 and columns[0] in table:
            return axes.learned_from(table._data[columns[0]])
        labels = axes.labels[0] if ndim == 2 else None
        if labels is not None and set(labels) == set(columns) and list(labels) != columns:
            warn(
                f"inputs fills {name!r} with {listing(columns)}, but its coords are in the order "
                f"{listing(labels)}, so the parameters will be mislabelled. Use one order for both."
            )
        return axes

    def _checked(self, table: Table, names: list[str], response: bool) -> tuple[Table, pd.Index]:
        """Return a complete table whose arrays are in their containers' order, and its index."""
        columns = [self._response_column(table)] if response else []
        if not isinstance(table._data, pd.DataFrame):
            axes = {column: Axes(column, (None,), ()) for column in columns}
            for name in names:
                if len(sources := self._sources(table, name)) == 1:
                    axes[sources[0]] = self._axes[name]
            matched = {c: own.matched(table._data[c]) for c, own in axes.items() if c in table}
            table = Table({**table._data, **matched})
        columns += self._columns(table, [name for name in names if name not in self._bounds])
        bounds = self._columns(table, [name for name in names if name in self._bounds])
        return table, table.require([*columns, *bounds], infinite=set(bounds) - set(columns))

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
            if holder in graphs.counts and not (_is_whole(values) and values.min() >= 0):
                raise PacBayesError(
                    f"{name!r} is a number of trials, but holds fractions or negative numbers."
                )
            if graphs.inputs[holder].dtype != "float64" and not isinstance(holder, Constant):
                negative = name in indexes and values.min() < 0 <= self._held[holder].min()
                if negative or not _is_whole(values):
                    raise PacBayesError(
                        f"The container {name!r} takes whole numbers, such as group codes from 0, "
                        "but the data hold fractions or negative codes (pandas codes an unseen "
                        "level as -1)."
                    )
        try:
            found = self.model.predict(theta[:CHECKED_PARTICLES], rows)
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
        table, index = self._checked(table, names, response)
        encoded = self.outcome.encode(table, self._response_column(table)) if response else None
        rows = Rows({name: self._fill(table, name) for name in names}, encoded, index)
        if self._row_effects and not self._are_training_rows(table, rows):
            raise PacBayesError(
                f"The model has one variable per row ({listing(self._row_effects)}), whose values "
                "belong to the training rows, so it can predict only those, in their order. For "
                "new rows, integrate it out (pm.NegativeBinomial for a Poisson with row effects, "
                "say), or index it by a pm.Data of group codes."
            )
        if not self.separate and not names:
            raise self._fixed_rows()
        self._try(rows, np.zeros((1, len(self.parameters.discrete))))
        return rows

    def _are_training_rows(self, table: Table, rows: Rows) -> bool:
        own = self.rows
        if not all(np.array_equal(x, own.inputs[name]) for name, x in rows.inputs.items()):
            return False
        # A repeated experiment has the same predictors, and only its responses tell.
        given = [name for name in response_names(self.structure, self._inputs) if name in table]
        return not given or np.array_equal(self.outcome.encode(table, given[0]), own.y)

    def read_one(self, row: Mapping[Any, Any]) -> dict[str, np.ndarray] | None:
        """Read one row of plain floats quickly, or return None to leave it to `read`."""
        found = {}
        for name in self._needed_to_predict:
            container, columns = self._containers[name], self._inputs.get(name, name)
            try:
                given = row[columns] if isinstance(columns, str) else [row[c] for c in columns]
                values = np.array([given])
            except (KeyError, ValueError):
                return None
            if isinstance(given, pd.Series | xr.DataArray) or container in self.model.graphs.counts:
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
        rows = self.rows
        columns = {
            name: own.kept(rows.inputs[name], rows.index) for name, own in self._axes.items()
        }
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
