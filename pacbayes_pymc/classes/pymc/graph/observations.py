"""A model's observed variables: which are the response, and whether that has rows."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors
from pytensor.scalar.basic import Cast, Identity
from pytensor.tensor.variable import TensorVariable

from pacbayes_pymc.classes.pymc.distributions.kinds import is_custom, kind_of
from pacbayes_pymc.classes.pymc.graph.imputation import Imputed, imputed_in
from pacbayes_pymc.classes.pymc.interpreter.dependence import read_by_value
from pacbayes_pymc.classes.pymc.interpreter.program import Original
from pacbayes_pymc.classes.pymc.interpreter.rewriting import (
    Feed,
    is_generator,
    is_random,
    stabilised,
    substitute,
)
from pacbayes_pymc.data import Outcome
from pacbayes_pymc.errors import PacBayesError, listing

Dims = tuple[str | None, ...]

DRAWING_ERRORS = (NotImplementedError, ValueError, TypeError, IndexError)
# The prior draws at which a user's own logp is tried.
_TRIALS = 8
_COPIES = (Cast, Identity)


class Form(Enum):
    """How the likelihood of the response falls into terms."""

    # One term for each row, which holds one value or several.
    ROWS = auto()
    # One term for each value, but the variables have no rows in common.
    VALUES = auto()
    # No term belongs to one row or value alone.
    JOINT = auto()


def value_of(variable: Variable) -> np.ndarray:
    """Return a copy of what a constant or a shared variable holds."""
    return np.array(variable.data if isinstance(variable, Constant) else variable.get_value())


def shared_in(outputs: Iterable[Variable]) -> list[SharedVariable]:
    """Return a graph's shared variables, but for its generators."""
    return [x for x in ancestors(outputs) if isinstance(x, SharedVariable) and not is_generator(x)]


@dataclass(frozen=True, eq=False)
class Observed:
    """A distribution, with the constant or the container that holds its values.

    `rv` is None for a model that has a loss in its place.
    """

    name: str
    rv: Any
    holder: Variable
    dims: Dims = ()

    @classmethod
    def of(
        cls, name: str, rv: TensorVariable | None, values: Variable, dims: Any = ()
    ) -> "Observed":
        """Look through PyMC's copy of the values, and its change of their dtype."""
        while values.owner and isinstance(getattr(values.owner.op, "scalar_op", None), _COPIES):
            values = values.owner.inputs[0]
        if not isinstance(values, SharedVariable | Constant):
            raise PacBayesError(
                f"The response {name!r} is computed inside the model, or is a minibatch. "
                "Pass an array or a pm.Data as `observed`, and transform it beforehand."
            )
        return cls(name, rv, values, tuple(dims))

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The shape that the values had when the model was read."""
        return value_of(self.holder).shape

    @cached_property
    def term_axes(self) -> int:
        """The number of leading axes along which the log-likelihood has terms."""
        if self.rv is None:
            return self.holder.ndim
        if not is_custom(self.rv):
            return self.rv.ndim - getattr(self.rv.owner.op, "ndim_supp", 0)
        parents = [x for x in ancestors(self.rv.owner.inputs) if x.owner and is_random(x.owner)]
        places = {x: x.type() for x in parents if x.name}
        value = self.rv.type()
        terms = pm.logp(substitute([self.rv], places)[0], value, warn_rvs=False)
        # Its logp may return the sum.
        return 0 if not terms.ndim or self._links_rows(terms, value, places) else terms.ndim

    def _links_rows(self, terms: TensorVariable, value: Variable, places: Feed) -> bool:
        """Whether a row's term changes with another row's value, as in a series."""
        held = value_of(self.holder).astype(value.dtype)
        if held.ndim == 0 or len(held) < 2:
            return False
        rng = np.random.default_rng(0)
        feed = {x: x.get_value() for x in shared_in([terms, *places])}
        draw = Original(list(places))
        evaluate = Original(stabilised([terms]))
        for _ in range(_TRIALS):
            kept = rng.random(len(held)) < 0.5
            changed = rng.permutation(held)
            changed[kept] = held[kept]
            try:
                given = feed | dict(zip(places.values(), draw(feed, rng), strict=True))
                (before,), (after,) = (evaluate(given | {value: x}) for x in (held, changed))
            except DRAWING_ERRORS:  # such a model is refused, once its priors are read
                return False
            if len(before) != len(held) or not np.array_equal(before[kept], after[kept], True):
                return True
        return False

    @property
    def is_potential(self) -> bool:
        """Whether it stands for Potentials that are a likelihood. Its value then means nothing."""
        return self.rv is not None and hasattr(self.rv.owner.op, "stands_for_potentials")

    def shares_rows_with(self, other: "Observed") -> bool:
        """Whether both have as many rows, and their dims do not say that these are others."""
        dims = {own.dims[0] for own in (self, other) if own.dims and own.dims[0]}
        return self.shape[:1] == other.shape[:1] != () and len(dims) < 2


class Observations:
    """The observed variables of a model.

    Attributes
    ----------
    response
        Those that are predicted and certified.
    further
        The others. They inform the posterior, and the response may read them as predictors.
    imputed_response
        The response, if rows lack it. Nothing is learned from those, so they are left out.
    imputed_predictors
        The further variables that lack values, and have the response's rows.
    given
        The values that stand for the model's own observed variables, wherever those are read.
    """

    def __init__(self, response: Sequence[Observed]) -> None:
        self.response = list(response)
        self.further: list[Observed] = []
        self.imputed_response: Imputed | None = None
        self.imputed_predictors: list[Imputed] = []
        self.given = {x.rv: pt.cast(x.holder, x.rv.dtype) for x in response if x.rv is not None}
        self.form = Form.JOINT
        if all(own.term_axes and response[0].shares_rows_with(own) for own in response):
            self.form = Form.ROWS
        elif all(own.term_axes == own.holder.ndim for own in response):
            self.form = Form.VALUES
        self._predictors: dict[Variable, Variable] = {}

    @classmethod
    def of(cls, model: pm.Model, names: Sequence[str] | None) -> "Observations":
        """Take the named variables for the response; by default those that no other reads."""
        if not model.observed_RVs:
            raise PacBayesError(
                "The model has no observed variable. If its likelihood is a pm.Potential, pass "
                'pb.ModelClass(model, potentials="likelihood").'
            )
        imputed = imputed_in(model)
        dims = model.named_vars_to_dims
        everything = [
            Observed.of(rv.name, rv, model.rvs_to_values[rv], dims.get(rv.name, ()))
            for rv in model.observed_RVs
        ]
        response = _named(everything, imputed, names) if names else _unread(everything, model)
        further = [own for own in everything if own not in response]
        gaps = imputed.get(response[0].rv)
        if gaps and len(response) == 1 and gaps.whole is not None and not _is_read(gaps, model):
            response = [Observed.of(gaps.name, gaps.whole, gaps.container, dims.get(gaps.name, ()))]
        else:
            gaps = None
        for own in imputed.values():
            if own is not gaps and kind_of(own.observed) == "PartialObserved":
                raise PacBayesError(
                    f"The missing values of {own.name!r} have no distribution of their own, since "
                    "PyMC cannot split this one. Remove the incomplete rows, or write it as "
                    "simple distributions, one for each column."
                )
        found = cls(response)
        # Unless they lack the same rows, the values that are left no longer line up.
        masks: list[Any] = [imputed[x.rv].missing if x.rv in imputed else None for x in response]
        if found.form is Form.ROWS and not all(np.array_equal(x, masks[0]) for x in masks):
            found.form = Form.VALUES if all(x.holder.ndim == 1 for x in response) else Form.JOINT
        found.imputed_response = gaps
        found.given |= {x.rv: pt.cast(x.holder, x.rv.dtype) for x in everything}
        found._add_further(further, imputed)
        return found

    def _add_further(self, further: list[Observed], imputed: dict[Variable, Imputed]) -> None:
        """Put those that have the response's rows into containers, from which it reads them."""
        lead = self.response[0]
        predictors = self._predictors
        for own in further:
            gaps = imputed.get(own.rv)
            if self.form is Form.ROWS and gaps and gaps.values.shape[:1] == lead.shape[:1]:
                self.imputed_predictors.append(gaps)
                predictors[gaps.joined] = gaps.by_row
            elif self.form is Form.ROWS and lead.shares_rows_with(own):
                if isinstance(own.holder, Constant):
                    container = pytensor.shared(own.holder.data, own.name)
                    predictors[own.holder] = container
                    own = replace(own, holder=container)
                self.given[own.rv] = pt.cast(own.holder, own.rv.dtype)
            predictors[own.rv] = self.given[own.rv]
            self.further.append(own)
        self.response = [replace(own, rv=self.as_read(own.rv)) for own in self.response]

    def as_read(self, variable: TensorVariable) -> TensorVariable:
        """Return a variable that takes the further observed ones for predictors."""
        return substitute([variable], self._predictors)[0]

    @property
    def outcome(self) -> Outcome:
        """The response as numbers."""
        whole = all(own.rv is not None and "int" in own.rv.dtype for own in self.response)
        return Outcome(", ".join(own.name for own in self.response), whole)

    @property
    def potential(self) -> str | None:
        """The name of the Potential that is part of the likelihood, if one is."""
        return next((x.name for x in (*self.response, *self.further) if x.is_potential), None)

    @property
    def has_own_logp(self) -> bool:
        """Whether part of the response has a logp of the user's, which may lack its constant."""
        custom = [own.rv for own in self.response if own.rv is not None and is_custom(own.rv)]
        return not all(getattr(rv.owner.op, "inline_logprob", False) for rv in custom)

    @property
    def is_outdated(self) -> bool:
        """Whether `pm.set_data` has changed a length on which the form may rest."""
        observed = [*self.response, *self.further]
        if self.form is Form.ROWS and len(observed) == 1:
            return False
        return any(own.shape != value_of(own.holder).shape for own in observed)

    @property
    def is_vector(self) -> bool:
        """Whether the response is one variable, with one value and one term for each row."""
        return self.form is Form.ROWS and len(self.response) == 1 == self.response[0].holder.ndim

    @property
    def is_wide(self) -> bool:
        """Whether each row has several values."""
        return self.form is Form.ROWS and not self.is_vector

    def joined(self, parts: Iterable[Any], xp: Any = np) -> Any:
        """Make one array, or with `xp` one graph, of the values of the response's variables."""
        if not self.is_wide:
            return xp.concatenate([x.ravel() for x in parts])
        widths = [math.prod(own.shape[1:]) for own in self.response]
        pairs = zip(parts, widths, strict=True)
        return xp.concatenate([x.reshape((x.shape[0], width)) for x, width in pairs], axis=1)

    def split(self, response: Any, leading: tuple[int, ...] | None = None) -> dict[Observed, Any]:
        """Undo `joined`, for an array or a graph of any rows, or with other `leading` axes."""
        if self.is_vector:
            return {self.response[0]: response}
        shapes = [own.shape[self.is_wide :] for own in self.response]
        ends = np.cumsum([0, *map(math.prod, shapes)]).tolist()
        lead = leading or ((response.shape[0],) if self.is_wide else ())
        return {
            own: response[..., start:end].reshape((*lead, *shape))
            for own, start, end, shape in zip(self.response, ends, ends[1:], shapes, strict=False)
        }


def lack_of_rows(observations: Observations) -> str | None:
    """Say why the response has no rows, if it has none."""
    names = listing(own.name for own in observations.response)
    if observations.form is Form.JOINT:
        return (
            f"the likelihood of {names} is joint, with no term for each row (to predict, pass "
            "fit.traces to pm.sample_posterior_predictive; for a series, write each value given "
            "its lags, as `order` does for one pm.AR or pm.GaussianRandomWalk)"
        )
    if observations.form is Form.VALUES and len(observations.response) > 1:
        return (
            f"the observed variables {names} have no rows in common (name one of them, as in "
            f"pb.ModelClass(model, response={observations.response[0].name!r}))"
        )
    return f"{names} is a single value" if observations.form is Form.VALUES else None


def _named(
    everything: list[Observed], imputed: dict[Variable, Imputed], names: Sequence[str]
) -> list[Observed]:
    by_name = {imputed[x.rv].name if x.rv in imputed else x.name: x for x in everything}
    if unknown := [name for name in names if name not in by_name]:
        raise PacBayesError(
            f"response={listing(unknown)} is not observed in the model, which observes "
            f"{listing(by_name)}."
        )
    return [by_name[name] for name in names]


def _unread(everything: list[Observed], model: pm.Model) -> list[Observed]:
    """Return the variables that no other reads; of those, the ones with terms if there are any."""
    everything = [own for own in everything if not own.is_potential] or everything
    if len(everything) == 1:
        return everything

    def reads(reader: Observed, own: Observed) -> bool:
        read = read_by_value(reader.rv.owner.inputs, blockers=model.free_RVs)
        arrays = [x.data for x in read if isinstance(x, Constant) and np.size(x.data) > 1]
        copied = any(np.array_equal(x, value_of(own.holder)) for x in arrays)
        return copied or own.rv in read or own.holder in read

    found = [x for x in everything if not any(reads(y, x) for y in everything if y is not x)]
    found = found or everything
    return [own for own in found if own.term_axes or not own.holder.ndim] or found


def _is_read(gaps: Imputed, model: pm.Model) -> bool:
    others = [x for x in model.basic_RVs if x not in (gaps.observed, gaps.unobserved)]
    return gaps.unobserved in read_by_value([*others, *model.potentials])
