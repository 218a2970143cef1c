"""A Bambi model as a class: its plain model, fed from tables as the user has them."""

import sys
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from pacbayes_pymc.classes.pymc.bambi import design
from pacbayes_pymc.classes.pymc.bambi.design import Array
from pacbayes_pymc.classes.pymc.bambi.expressions import HoldsFormulas
from pacbayes_pymc.classes.pymc.bambi.history import check_references, recentred
from pacbayes_pymc.classes.pymc.bambi.plain_model import (
    CENTRED,
    ROWS,
    PlainModel,
    joined,
    plain_model_of,
    shift_by,
)
from pacbayes_pymc.classes.pymc.bambi.rebuilding import rebuilt
from pacbayes_pymc.classes.pymc.bambi.references import BambiProvenance, BambiReferences
from pacbayes_pymc.classes.pymc.bambi.series import BambiSeries
from pacbayes_pymc.classes.pymc.binding import Binding
from pacbayes_pymc.classes.pymc.guards.provenance import PymcProvenance
from pacbayes_pymc.classes.pymc.history.learner import learner_for, values_under
from pacbayes_pymc.classes.pymc.history.mixture_model import cached_learned_model
from pacbayes_pymc.classes.pymc.inputs.axes import with_index
from pacbayes_pymc.classes.pymc.with_data import PymcData
from pacbayes_pymc.core.class_prior import ClassPrior
from pacbayes_pymc.core.draws import Variables
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.protocols import (
    ClassWithData,
    PriorValues,
    Regressors,
    Specification,
    WiderPrior,
)
from pacbayes_pymc.core.provenance import Cause, Obstacle
from pacbayes_pymc.core.series import Series
from pacbayes_pymc.core.trace import Trace
from pacbayes_pymc.data import Fingerprint, Rows, Table
from pacbayes_pymc.data.overlap.repeats import count_shared
from pacbayes_pymc.data.split import Split
from pacbayes_pymc.data.table import SavedTable
from pacbayes_pymc.errors import PacBayesError, listing

_OFFSET = "_offset"
_FACTOR = "__factor_dim"
# A formula is tried on two halves of the rows, and on so many rows alone.
_SINGLE_ROWS = 3
_WEIGHTED = "Bambi builds the weights of weighted() into the likelihood"


def is_bambi(value: Any) -> bool:
    """Whether this is a `bambi.Model`."""
    return "bambi" in sys.modules and isinstance(value, sys.modules["bambi"].Model)


@dataclass(frozen=True, eq=False)
class BambiClass(HoldsFormulas, Specification):
    """A `bambi.Model`, perhaps under a learned `prior`."""

    bambi: Any
    prior: ClassPrior | None = None
    _has_variables = True

    def _read(self, table: Table | None, may_know: bool = False) -> "_BambiData":
        """With `may_know`, the caller answers for the rows that Bambi has scaled the model to."""
        plain = plain_model_of(self.bambi)
        original = _BambiBinding(self.bambi, plain, plain.model, table, may_know)
        if self.prior is None:
            data = _BambiData(original, table, written=self)
        else:
            if not isinstance(table, SavedTable):
                check_references(self.prior, plain)
            model = cached_learned_model(plain.model, None, self.prior)
            binding = _BambiBinding(self.bambi, plain, model, table, may_know)
            data = _BambiData(binding, table, self.prior, original, written=self)
        if table is None and not plain.rows.index.equals(pd.RangeIndex(len(self.bambi.data))):
            data.own_labels = plain.rows.index
        return data

    def _unusable(self, table: Table) -> np.ndarray | None:
        if not self.bambi.dropna:
            return None
        names = [name for name in plain_model_of(self.bambi).rows if name in table]
        return pd.DataFrame({name: table.vector(name).isna() for name in names}).any(axis=1).values

    def _as_pymc(self, data: Any) -> tuple[pm.Model, str | None]:
        plain = plain_model_of(self.bambi)
        if data is None:
            return plain.model, None
        if (unusable := self._unusable(Table(data))) is not None and unusable.any():
            data = Table(data).without(unusable)
        return _BambiBinding(self.bambi, plain, plain.model, Table(data)).filled_copy(), None

    def _values_under(self, prior: ClassPrior, size: int, rng: np.random.Generator) -> PriorValues:
        plain = plain_model_of(self.bambi)
        check_references(prior, plain)
        return values_under(plain.model, None, recentred(prior, plain), size, rng)

    def _population_factors(self, prior: ClassPrior) -> np.ndarray:
        plain = plain_model_of(self.bambi)
        return learner_for(plain.model, None, recentred(prior, plain)).population_factors()

    def _with_prior(self, prior: ClassPrior) -> Specification:
        if not prior.learned_weights:
            return self
        return replace(self, prior=recentred(prior, plain_model_of(self.bambi)))

    def _response_names(self) -> list[str]:
        return sorted(plain_model_of(self.bambi).response.columns)


@dataclass(eq=False, kw_only=True)
class _BambiData(PymcData):
    """`written` is the class as the user gave it, and None once its priors are widened."""

    written: BambiClass | None

    def widened(self, names: Collection[str], scale: float) -> WiderPrior:
        return PymcData.widened(replace(self, written=None), names, scale)

    def bind(self, split: Split, seed: Seed) -> ClassWithData:
        own = super().bind(split, seed)
        if self.written is None or self.binding.shaping_table is None:
            return own
        own = replace(own, series=partial(self._series, own, split, seed))
        obstacle = own.provenance.obstacle
        if split.timeline or obstacle is None or obstacle.cause is not Cause.KNOWN_ROWS:
            return own
        assert isinstance(own.provenance, PymcProvenance)
        references = BambiReferences(
            self.binding, self._unchanged, self._read_by, own.references, split, seed
        )
        provenance = BambiProvenance(own.provenance, references)
        return replace(own, provenance=provenance, references=references)

    def _unchanged(self) -> Any:
        """Return the Bambi model, unless the class has other priors than it has now."""
        assert self.written is not None
        assert isinstance(self.binding, _BambiBinding)
        if self.prior is not None:
            raise PacBayesError(
                "a learned prior is tied to its units (build the model on other rows that have "
                "every level, and pass these as `data`)"
            )
        if plain_model_of(self.written.bambi).state != self.binding.state:
            raise PacBayesError("it has changed since it was fitted (fit it again)")
        return self.written.bambi

    def _read_by(self, bambi: Any) -> Binding:
        return BambiClass(bambi)._read(Table(dict(self.source)), may_know=True).binding

    def _series(self, own: ClassWithData, split: Split, seed: Seed, steps: np.ndarray) -> Series:
        return BambiSeries(own.series(steps), partial(self._knowing_only, split, seed, steps))

    def _knowing_only(
        self, split: Split, seed: Seed, steps: np.ndarray, known: np.ndarray
    ) -> Series:
        """Return the class on the whole table, scaled to none of its rows but the `known` ones."""
        assert self.written is not None
        own, table = self.written, pd.DataFrame(self.source)
        shaping = self.binding.shaping_rows[-1]
        is_among = np.isin(Fingerprint.of(self.rows).keyed, shaping.keyed)[~known].all()
        knows_later = is_among or count_shared(Fingerprint.of(self.rows.take(~known)), [shaping])
        if knows_later:
            bambi = rebuilt(own.bambi, table[known])
            own = BambiClass(bambi, own.prior and recentred(own.prior, plain_model_of(bambi)))
        series = own._read(Table(table), may_know=True).bind(split, seed).series(steps)
        if not knows_later:
            series.assumptions += ("a Bambi model's own rows came before those that are forecast",)
        return series


class _BambiBinding(Binding):
    """Turns each table into the arrays of the `plain` model, or of a `model` made from it."""

    transforms_tables = True

    def __init__(
        self,
        bambi: Any,
        plain: PlainModel,
        model: pm.Model,
        table: Table | None,
        may_know: bool = False,
    ) -> None:
        self._plain = plain
        self.state = plain.state
        self.references = plain.references
        self.assumptions = bambi.dropna * ("new rows are like those without a missing value",)
        training = [*plain.containers, plain.response]
        if table is not None and table.quirks.merges_equal_arrays:
            training = [*joined(bambi, plain), plain.response]
        given = Table(plain.rows) if table is None else table
        self._training_table = self._columns(given, _read_by(training))
        self._is_weighted = design.response_term(bambi).is_weighted
        if table is not None and not isinstance(table, SavedTable):
            self._require_own_rows(table, "fitted only to")
        super().__init__(model, self._arrays(self._training_table, training, False))
        self.stand_ins = {name: name + CENTRED for name in plain.shifts} | {
            name: name + _OFFSET for name in plain.scales if name + _OFFSET in plain.model
        }
        self._mixes_rows = self._first_to_mix_rows(training)
        if self._mixes_rows:
            self.obstacle = Obstacle(Cause.ENTANGLED, self._mixes_rows)
        elif _uses_rows(bambi) and not may_know:
            own = Fingerprint.of(Binding(model).rows)
            self.shaping_rows = [*self.shaping_rows, own]
            self.shaping_table = Table(bambi.data)
            # Whatever `groups` may vouch, these are no other rows.
            if np.isin(Fingerprint.of(self.rows).keyed, own.keyed).all():
                self.obstacle = Obstacle(Cause.KNOWN_ROWS, self.shaping)

    def _require_own_rows(self, table: Table, limit: str) -> None:
        """Refuse other rows, if the likelihood holds values of the model's own."""
        plain = self._plain
        if reason := _WEIGHTED if self._is_weighted else plain.fixed:
            given, own = (self._columns(x, list(plain.rows)) for x in (table, Table(plain.rows)))
            if not np.array_equal(given, own):
                raise PacBayesError(
                    f"The model can be {limit} its own rows, because {reason}. Leave out `data`."
                )

    def _try(self, table: Table, rows: Rows) -> None:
        if not self._is_weighted:  # its likelihood is tied to the rows, but its predictions are not
            super()._try(table, rows)

    def _columns(self, table: Table, names: list[str]) -> pd.DataFrame:
        """Return some columns. Numbers must be numbers, as Bambi saw them."""
        index = table.require(names, infinite=self._plain.response.columns)
        seen = self._plain.rows
        columns = {}
        for name in names:
            given = table.vector(name)
            is_real = seen[name].dtype.kind == "f" or (
                seen[name].dtype.kind in "iu" and given.dtype != seen[name].dtype
            )
            columns[name] = table.numbers(name) if is_real else given.array
            if is_real and seen[name].dtype.kind != "f" and not (columns[name] % 1).any():
                columns[name] = columns[name].astype(int)
        return pd.DataFrame(columns, index)

    @staticmethod
    def _arrays(columns: pd.DataFrame, arrays: list[Array], new_groups: bool) -> Table:
        found = {}
        rows = columns.reset_index(drop=True)
        for own in arrays:
            try:
                values = own.make(rows)
            except (ValueError, TypeError, AssertionError) as error:
                raise PacBayesError(
                    f"Bambi cannot read the columns {listing(sorted(own.columns))}: {error}"
                ) from error
            if own.levels and not new_groups and (unseen := values >= len(own.levels)).any():
                labels = rows.loc[unseen, sorted(own.columns)].astype(str).agg(":".join, axis=1)
                raise PacBayesError(
                    f"{own.name!r} has the unseen levels {listing(labels.unique())}. To predict "
                    "for new groups, pass new_groups=True."
                )
            found[own.name] = with_index(values, columns.index)
        return Table(found or {"no predictor": pd.Series(0, columns.index)})

    def _first_to_mix_rows(self, arrays: list[Array]) -> str | None:
        """Say which array gives some rows other values when they come alone, if one does."""
        rows = self._training_table.reset_index(drop=True)
        order = np.random.default_rng(0).permutation(len(rows))
        picks = [*np.array_split(order, 2), *order[:_SINGLE_ROWS, None]]
        for own in arrays:
            among = np.asarray(own.make(rows))
            if not all(_makes(own, rows.iloc[some], among[some]) for some in picks if len(some)):
                return (
                    f"the formula makes a row's {listing(sorted(own.columns))} depend on other "
                    "rows (compute that column beforehand, or use scale() or center())"
                )
        return None

    def read(self, table: Table, response: bool, new_groups: bool = False) -> Rows:
        if reason := self._mixes_rows or self._plain.fixed:
            raise PacBayesError(f"It cannot take other rows, because {reason}.")
        if response:
            self._require_own_rows(table, "scored only on")
        return super().read(self._made(table, response, new_groups), response, new_groups)

    def read_later(self, table: Table, response: bool) -> Rows:
        return super().read_later(self._made(table, response, new_groups=True), response)

    def _made(self, table: Table, response: bool, new_groups: bool) -> Table:
        arrays = [*self._plain.containers, self._plain.response]
        if not response:
            arrays = [own for own in arrays[:-1] if own.name in self.containers.needed_to_predict]
        return self._arrays(self._columns(table, _read_by(arrays)), arrays, new_groups)

    @property
    def source(self) -> dict[str, Any]:
        return dict(self._training_table.items())

    def regressors(self, asked: Collection[Any]) -> Regressors:
        arrays = [own for own in self._plain.containers if own.name in self.in_mean]
        return Regressors(self.source, _read_by(arrays))

    @cached_property
    def _turned(self) -> dict[str, list[int]]:
        """The order of axes in Bambi's traces, where it is another: groups come last."""
        orders = {
            name: np.argsort([str(dim).endswith(_FACTOR) for dim in dims], kind="stable").tolist()
            for name, dims in self.structure.dims.items()
        }
        return {name: order for name, order in orders.items() if order != sorted(order)}

    def shown(self, variables: Variables) -> Variables:
        """Leave out the likelihood's parameters, which Bambi computes from a trace by itself."""
        dims = dict(variables.dims)
        values = {name: x for name, x in variables.values.items() if ROWS not in dims[name]}
        for name in set(self._turned) & set(values):
            values[name] = values[name].transpose(0, *np.add(self._turned[name], 1))
            dims[name] = tuple(dims[name][axis] for axis in self._turned[name])
        return Variables(values, dims, variables.coords)

    def for_history(self, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Add the intercepts at zero, which mean the same in any table."""
        shifts = self._plain.shifts
        return values | {x: values[x + CENTRED] - shift_by(shifts[x], values, 1) for x in shifts}

    def taken(self, trace: Trace) -> Trace:
        """Also find again what Bambi leaves out: the centred intercepts, and the offsets."""
        values = dict(trace.values)
        labels = dict(trace.labels)
        for name in set(self._turned) & set(values):
            back = np.argsort(self._turned[name])
            values[name] = values[name].transpose(0, 1, *(back + 2))
            labels[name] = [labels[name][axis] for axis in back]
        for name, means in self._plain.shifts.items():
            if {name, *means} <= set(values):
                values[name + CENTRED] = values[name] + shift_by(means, values, 2)
                labels[name + CENTRED] = labels[name]
        for name, scale in self._plain.scales.items():
            offset = name + _OFFSET
            if offset in set(self.parameters.names) - set(values) and {name, scale} <= set(values):
                values[offset] = values[name] / values[scale][:, :, None]
                labels[offset] = labels[name]
        return replace(trace, values=values, labels=labels)


def _read_by(arrays: list[Array]) -> list[str]:
    return sorted(set().union(*(own.columns for own in arrays)))


def _makes(array: Array, rows: pd.DataFrame, expected: np.ndarray) -> bool:
    try:
        found = np.asarray(array.make(rows.reset_index(drop=True))).reshape(expected.shape)
    except (ValueError, IndexError):
        return False
    return np.allclose(found, expected) if expected.dtype.kind == "f" else (found == expected).all()


def _uses_rows(bambi: Any) -> bool:
    """Whether Bambi has taken more from its own table than the levels of factors."""
    parameters = design.predicted_parameters(bambi).values()
    priors = [getattr(own, "prior", None) for own in design.parts_with_priors(bambi)]
    # `set_priors` takes the mark off the priors that were scaled before it.
    unmarked = getattr(bambi, "_added_priors", True)
    if bambi.auto_scale and (unmarked or any(getattr(x, "auto_scale", False) for x in priors)):
        return True
    is_centred = any(design.is_centred(bambi, own) for own in parameters)
    return is_centred or bool(design.learned_transforms(bambi))
