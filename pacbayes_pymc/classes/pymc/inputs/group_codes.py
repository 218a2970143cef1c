"""Labels in a table, where the model holds the group codes that its coords give them."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort
from pytensor.scalar.basic import Cast, Identity

from pacbayes_pymc.classes.pymc.inputs.containers import Containers, is_whole
from pacbayes_pymc.classes.pymc.interpreter.dependence import read_by_value
from pacbayes_pymc.data import Table, text
from pacbayes_pymc.errors import PacBayesError, listing

# A container of such a name says that it takes codes.
_NAMES_CODES = re.compile(r"(idx|index|indices|codes?)$", re.IGNORECASE)


class GroupCodes:
    """Knows, for each container of codes, the labels of the dims that it may index.

    Where numbers could be either, `labelled` says whether the training table gave labels.
    """

    def __init__(self, containers: Containers) -> None:
        coords = containers.coords
        self.labelled: dict[str, bool] = {}
        self._inputs = containers.inputs
        self._held = containers.own_inputs
        self._labels: dict[str, dict[str, pd.Index]] = {}
        for name in containers.needed if coords else ():
            holder = containers.of_rows[name]
            if holder.ndim == 1 and holder.dtype != "bool" and is_whole(containers.held[holder]):
                dims = _indexed_dims(containers, holder) & set(coords) - containers.row_dims
                highest = containers.held[holder].max()
                labels = {dim: pd.Index(list(coords[dim]), tupleize_cols=False) for dim in dims}
                fitting = [dim for dim, x in labels.items() if len(x) > highest and x.is_unique]
                self._labels[name] = {dim: labels[dim] for dim in sorted(fitting)}

    def coded(self, table: Table, new_groups: bool = False, training: bool = False) -> Table:
        """Return the table with codes for labels. Those of new groups come after the known."""
        found = {}
        for name, choices in self._labels.items():
            column = self._inputs.get(name, name)
            if not isinstance(column, str):
                continue
            column = name if column not in table and name in table else column
            dims = [dim for dim in self._own_dims(name) if dim in table]
            if column not in table:  # it may have the name of the dim
                pairs = [(dim, _as_given(table, dim, choices[dim])) for dim in dims]
            else:
                typed = [_as_given(table, column, labels) for labels in choices.values()]
                pairs = [(column, x) for x in typed if _are_labels(table, column, x)]
                if not pairs and (dim := self._doubtful_dim(name)):
                    is_labelled = self._gives_labels(name, table, column, dim, new_groups)
                    if training and not table.has_labels(column):
                        self.labelled[name] = is_labelled
                    pairs = [(column, _as_given(table, column, choices[dim]))] * is_labelled
                if not pairs and len(dims) == 1 and dims != [column]:
                    _check_against_labels(table, column, dims[0], choices[dims[0]])
            if pairs:
                source, labels = max(pairs, key=lambda own: table.vector(own[0]).isin(own[1]).sum())
                found[column] = _codes_of(table, source, labels, new_groups)
        return table.with_columns(found) if found else table

    def unmistakable(self, columns: dict[str, Any], index: pd.Index) -> dict[str, Any]:
        """Return the containers' columns, with categories for codes that might pass for labels."""
        found = dict(columns)
        for name, choices in self._labels.items():
            if (dim := self._doubtful_dim(name)) and columns[name].min() >= 0:
                codes = columns[name].astype(int)
                found[name] = pd.Series(pd.Categorical.from_codes(codes, choices[dim]), index)
        return found

    def as_labels(self, name: str, codes: np.ndarray, asked: Collection[Any]) -> dict[Any, Any]:
        """Return a container's codes as labels, if it has any; under its dim's name if `asked`."""
        dims = self._likeliest(name) if name in self._labels and codes.min() >= 0 else []
        named = [dim for dim in dims if dim in asked and dim in self._own_dims(name)]
        if not dims or not isinstance(column := self._inputs.get(name, name), str):
            return {}
        labels = self._labels[name][(named or dims)[0]]
        values = pd.Series(pd.Categorical.from_codes(codes.astype(int), labels))
        return {named[0] if named and column not in asked else column: values}

    def _likeliest(self, name: str) -> list[str]:
        """Name the shortest of the dims that a container may index."""
        choices = self._labels[name]
        return [dim for dim, own in choices.items() if len(own) == min(map(len, choices.values()))]

    def _own_dims(self, name: str) -> list[str]:
        """Name the dims whose column could be for this container, and for no other."""
        taken = {dim for other in self._labels if other != name for dim in self._likeliest(other)}
        return [dim for dim in self._labels[name] if dim not in taken]

    def _doubtful_dim(self, name: str) -> str | None:
        """Name a dim with some label that is also the code of another group."""
        for dim in self._likeliest(name):
            labels = _as_numbers(self._labels[name][dim])
            codes = pd.RangeIndex(len(labels))
            if labels.isin(codes).any() and list(labels) != list(codes):
                return dim
        return None

    def _gives_labels(self, name: str, table: Table, column: Any, dim: str, new: bool) -> bool:
        """Say whether numbers are labels or codes, and refuse those that could be either."""
        labels = _as_given(table, column, self._labels[name][dim])
        if np.ndim(table.column(column)) != 1:
            return False
        if table.has_labels(column) and set(table.levels(column)) >= set(labels):
            return True
        if name in self.labelled or column == dim:
            return self.labelled.get(name, True)
        table.require([column])
        values = table.numbers(column)
        places = _as_numbers(labels).get_indexer(pd.Index(values))
        # A new group has a number beyond the codes, if it is a label.
        is_beyond = values >= len(labels)
        may_be_labels = ((places >= 0) | (new & is_beyond)).all() and (places >= 0).any()
        if not may_be_labels or _NAMES_CODES.search(str(column)):
            return False
        if is_beyond.any() and not new:
            return True
        known = [self._held[name]] if name in self._held else []
        if dim in self._own_dims(name) and dim in table:
            beside = _as_given(table, dim, self._labels[name][dim])
            known.insert(0, beside.get_indexer(pd.Index(table.vector(dim))))
        for codes in known:
            if np.array_equal(codes, values) or np.array_equal(codes, places):
                return np.array_equal(codes, places)
        raise PacBayesError(
            f"The numbers in {column!r} could be codes from 0, or the labels of {dim!r} "
            f"({listing(labels)}). For labels, pass pd.Categorical(column, model.coords[{dim!r}])"
            + f", or name the column {dim!r}" * (dim in self._own_dims(name))
            + f". For codes, pass pd.Categorical.from_codes(column, model.coords[{dim!r}])"
            + ", with further categories for new groups" * new
            + "."
        )


def _indexed_dims(containers: Containers, holder: Variable) -> set[Any]:
    """Name the dims of what a container indexes as it is, and not as in ``effect[school - 1]``."""
    structure = containers.structure
    nodes = list(toposort(structure.row_outputs))
    steps = ((node, getattr(node.op, "scalar_op", None)) for node in nodes)
    computed = [node.outputs[0] for node, op in steps if op and not isinstance(op, Cast | Identity)]
    picks = (node.inputs for node in nodes if "Subtensor" in type(node.op).__name__)
    arrays = [array for array, *index in picks if holder in read_by_value(index, computed)]
    named = read_by_value(arrays, blockers=structure.free)
    return {dim for x in named for dim in structure.dims.get(x.name, ())}


def _as_numbers(labels: pd.Index) -> pd.Index:
    """Return labels such as "308" as numbers."""
    if labels.inferred_type != "string":
        return labels
    numbers = pd.to_numeric(labels, errors="coerce")
    return labels if numbers.hasnans or not numbers.is_unique else numbers


def _as_given(table: Table, column: Any, labels: pd.Index) -> pd.Index:
    """Return the labels as numbers, if the column has numbers, as after a CSV file."""
    return labels if table.has_labels(column) else _as_numbers(labels)


def _check_against_labels(table: Table, column: Any, dim: str, labels: pd.Index) -> None:
    """Refuse codes that contradict the labels beside them, as after a new `pd.factorize`."""
    codes = np.asarray(table.column(column))
    if codes.dtype.kind not in "iuf" or np.shape(table._data[dim]) != codes.shape:
        return
    labels = _as_given(table, dim, labels)
    places = labels.get_indexer(pd.Index(table.vector(dim), dtype=object, tupleize_cols=False))
    known = np.where((codes >= 0) & (codes < len(labels)), codes, -1)
    is_labelled = _are_labels(table, dim, labels) or (places >= 0).all()
    if is_labelled and (wrong := np.count_nonzero(known != places)):
        raise PacBayesError(
            f"In {wrong} rows the codes in {column!r} point to other labels than column {dim!r} "
            f"has. To go by the labels, drop {column!r} from the data; by the codes, drop {dim!r}."
        )


def _are_labels(table: Table, column: Any, labels: pd.Index) -> bool:
    """Whether a column has text, or numbers of which some are labels where none could be a code."""
    values = table.column(column)
    if np.ndim(values) != 1:
        return False
    has_text = getattr(values, "dtype", np.dtype(object)).kind not in "biuf"
    if has_text and any(isinstance(value, str) for value in table.distinct(column)):
        return labels.inferred_type != "integer"
    return not labels.isin(range(len(labels))).any() and bool(labels.isin(values).any())


def _codes_of(table: Table, column: Any, labels: pd.Index, new_groups: bool) -> Any:
    """Return each row's place among the labels, with the index that its column has."""
    table.require([column])
    values = table.spelled_as(column, labels.tolist())
    codes = labels.get_indexer(pd.Index(values, dtype=object, tupleize_cols=False))
    further, unseen = pd.factorize(values[codes < 0])
    if len(unseen) and not new_groups:
        raise PacBayesError(
            f"Column {column!r} has the unseen levels {listing(unseen)}. The known levels are "
            f"{listing(labels)}. To predict for new groups, pass new_groups=True."
        )
    given = table.column(column)
    if not isinstance(given.dtype, pd.CategoricalDtype):
        text.check_case(column, unseen, labels.tolist())
    codes[codes < 0] = len(labels) + further
    return pd.Series(codes, given.index) if isinstance(given, pd.Series) else codes
