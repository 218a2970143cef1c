"""What a user's model is made of: its response, its priors and its Potentials."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import moments
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.transforms import _default_transform
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.variable import TensorVariable

from pacbayes_pymc.classes.pymc.interpreter.locking import built_once, exclusive
from pacbayes_pymc.classes.pymc.interpreter.original import is_generator
from pacbayes_pymc.classes.pymc.interpreter.rewriting import is_random
from pacbayes_pymc.classes.pymc.model.means import (
    as_probabilities,
    described,
    kind_of,
    mean,
    with_unit_sum,
)
from pacbayes_pymc.data import Fingerprint
from pacbayes_pymc.errors import PacBayesError, listing
from pacbayes_pymc.losses import Loss, ZeroOne

_LABELLED = ("Bernoulli", "Categorical")
_NORMALISED_MODULES = ("pytensor.tensor.random.basic", "pymc.distributions.continuous")
_NORMALISED_KINDS = (
    "AutoRegressive",
    "DiscreteUniform",
    "MarginalMixture",
    "Mixture",
    "MvStudentT",
    "RandomWalk",
    "ZeroSumNormal",
)


@dataclass(frozen=True, eq=False)
class TemperingTag:
    """Marks the Potential that tempers a model. Without a likelihood it names the response."""

    rate: float
    loss: Loss | None = None
    name: str | None = None
    prediction: TensorVariable | None = None
    observed: TensorVariable | None = None
    distribution: TensorVariable | None = None
    dims: tuple[str | None, ...] = ()

    @property
    def scores_probabilities(self) -> bool:
        """Whether the loss needs probabilities. The most probable label is that of any scores."""
        if self.distribution is not None:
            return kind_of(self.distribution) in _LABELLED
        return bool(self.loss and self.loss._for_labels and not isinstance(self.loss, ZeroOne))


def tempering_of(potential: Variable) -> TemperingTag | None:
    """Return the tag of a Potential that this package made."""
    tag = getattr(potential.tag, "pacbayes", None)
    # Cloning a model copies the tag, but leaves it pointing into the old graph.
    if tag and tag.prediction is not None and tag.prediction not in ancestors([potential]):
        return None
    return tag


def shaped_by(value: Any, *rows: Fingerprint) -> TensorVariable:
    """Return a constant for a generated prior, which remembers the rows that it came from.

    The mark is in the graph, so it survives any copy of the model.
    """
    constant = pt.constant(np.asarray(value, dtype=float), dtype="float64")
    constant.tag.shaped_by = rows
    return constant


def is_normalised(variables: list[Variable], given: Iterable[Variable] = ()) -> bool:
    """Whether all distributions behind these variables are known to integrate to 1 in PyMC.

    The `given` variables are taken as fixed.
    """
    fixed = set(given) - set(variables)
    return all(
        (type(x.owner.op).__module__ in _NORMALISED_MODULES and kind_of(x) != "Multinomial")
        or kind_of(x) in _NORMALISED_KINDS
        or getattr(x.owner.op, "normalised", False)
        for x in ancestors(variables, blockers=fixed)
        if x.owner and is_random(x.owner) and x not in fixed
    )


class Structure:
    """A checked snapshot of a model's graph. It holds no reference to the model itself.

    With `first_conventions` it predicts as the fits of file format 1 did: by PyMC's formula for
    the mean even where that is wrong, and by probabilities that need not sum to 1.
    """

    @exclusive
    def __init__(
        self, model: pm.Model, prediction: str | None = None, first_conventions: bool = False
    ) -> None:
        self.first_conventions = first_conventions
        if not all(isinstance(x, TensorVariable) for x in model.basic_RVs):
            raise PacBayesError("Models built with pymc.dims are not supported. Use pm.Normal etc.")
        tags = list(filter(None, map(tempering_of, model.potentials)))
        if len(tags) > 1:
            raise PacBayesError("The model is tempered twice. It needs one response.")
        self.tempering = tags[0] if tags else None
        self.count = pt.scalar("rows", dtype="int64")
        self.free = list(model.free_RVs)
        self.transforms = {rv: model.rvs_to_transforms.get(rv) for rv in self.free}
        self.potentials = [x for x in model.potentials if tempering_of(x) is None]
        self.deterministics = list(model.deterministics)
        self.dims = {name: tuple(dims) for name, dims in model.named_vars_to_dims.items()}
        self.dim_lengths = dict(model.dim_lengths)
        self.distribution: TensorVariable | None
        self._find_response(model)
        self._check_priors()
        self.named_prediction = self._named(model, prediction)
        everything = [*self.free, *self.potentials, *self.deterministics, self.observed]
        everything += [x for x in (self.distribution, self.named_prediction) if x is not None]
        self.shared = [
            x
            for x in ancestors(everything)
            if isinstance(x, SharedVariable) and not is_generator(x)
        ]
        lengths = set(self.dim_lengths.values())
        self.containers = {x.name: x for x in self.shared if x.name and x not in lengths}

    def _find_response(self, model: pm.Model) -> None:
        tag = self.tempering
        if tag is not None and tag.name is not None and not model.observed_RVs:
            self.name = tag.name
            self.distribution = tag.distribution
            observed = tag.observed
            self.dims[self.name] = tag.dims
        else:
            self.distribution = _only_observed(model)
            self.name = self.distribution.name
            observed = model.rvs_to_values[self.distribution]
        assert observed is not None
        observed = _uncast(observed)
        if not isinstance(observed, SharedVariable | Constant):
            raise PacBayesError(
                f"The response {self.name!r} is computed inside the model, or is a minibatch. "
                "Pass an array or a pm.Data as `observed`, and transform it beforehand."
            )
        self.observed = observed
        joint = self.distribution is not None and (
            self.distribution.ndim > 1 or getattr(self.distribution.owner.op, "ndim_supp", 0)
        )
        if observed.ndim != 1 or joint:
            raise PacBayesError(
                f"The likelihood of {self.name!r} is not one term per row. Observe a vector, with "
                "a univariate distribution; for a time series, pass lagged values as predictors."
            )

    def _check_priors(self) -> None:
        if not self.free:
            raise PacBayesError("The model has no free variable. Give a parameter a prior.")
        if flat := [rv.name for rv in self.free if kind_of(rv) in ("Flat", "HalfFlat", "ICAR")]:
            raise PacBayesError(
                f"The prior of {listing(flat)} is improper, so neither ln Z nor the KL exists. "
                "Use a proper prior, such as a wide pm.Normal."
            )
        for rv in self.free:
            if self.transforms[rv] and not rv.dtype.startswith("float"):
                raise PacBayesError(
                    f"{rv.name!r} takes whole numbers, so it cannot have a transform. Remove it."
                )
            if not self.transforms[rv] and getattr(
                _default_transform(rv.owner.op, rv), "ndim_supp", False
            ):
                raise PacBayesError(
                    f"{rv.name!r} has no density without its default transform. Keep it."
                )
            parts = ancestors([rv], blockers=[other for other in self.free if other is not rv])
            kinds = {kind_of(x) for x in parts if x.owner and x not in self.free} | {kind_of(rv)}
            if rv.dtype.startswith("float") and kinds & {"Censored", "DiracDelta", "_Hurdle"}:
                raise PacBayesError(
                    f"The prior of {rv.name!r} puts mass on single points, which the sampler "
                    "cannot move between. Write it with a pm.Bernoulli indicator."
                )

    def _named(self, model: pm.Model, name: str | None) -> TensorVariable | None:
        if name is None:
            return self.tempering.prediction if self.tempering else None
        if name not in model.named_vars:
            raise PacBayesError(
                f"prediction={name!r} is not in the model, which has {listing(model.named_vars)}. "
                "Wrap the expression in pm.Deterministic."
            )
        return model.named_vars[name]

    @property
    def shaping_rows(self) -> list[Fingerprint]:
        """The rows that are known to have shaped the priors."""
        graph = ancestors([*self.free, *self.row_outputs, *self.deterministics])
        return list(dict.fromkeys(rows for x in graph for rows in getattr(x.tag, "shaped_by", ())))

    @property
    def has_labels(self) -> bool:
        """Whether the response is one of a few labels."""
        if self.distribution is None:
            for_labels = self.tempering and self.tempering.loss and self.tempering.loss._for_labels
            return bool(for_labels) or self.stated_prediction(self.observed.shape[0]).ndim == 2
        return kind_of(self.distribution) in _LABELLED

    @property
    def is_normalised(self) -> bool:
        """Whether every prior is one whose PyMC density is known to integrate to 1."""
        return is_normalised(self.free)

    @built_once
    def row_outputs(self) -> list[TensorVariable]:
        """The prediction and, if there is one, the response's distribution, for `count` rows."""
        likelihood = [] if self.distribution is None else [self.likelihood(self.count)]
        return [self.prediction(self.count), *likelihood]

    def likelihood(self, rows: Any) -> TensorVariable:
        """Return the response's distribution, resized to a number of rows."""
        resized = change_dist_size(self.distribution, (rows,))
        return with_unit_sum(resized) if kind_of(resized) == "Categorical" else resized

    def prediction(self, rows: Any) -> TensorVariable:
        """Return one draw's prediction: a number per row, or the labels' probabilities."""
        found = self._unsized_prediction(rows)
        valid = self.has_labels and not self.first_conventions
        return _for_rows(as_probabilities(found) if valid else found, rows)

    def stated_prediction(self, rows: Any) -> TensorVariable:
        """Return the prediction as the model has it, before probabilities are made valid."""
        return _for_rows(self._unsized_prediction(rows), rows)

    def _unsized_prediction(self, rows: Any) -> TensorVariable:
        found = self.named_prediction
        if found is None:
            found = self._centre(change_dist_size(self.distribution, (rows,)))
        elif found.ndim > 1 and not (self.distribution is None or self.has_labels):
            raise PacBayesError(f"prediction={found.name!r} must have one value per row.")
        return pt.cast(found, "float64")

    def _centre(self, rv: TensorVariable) -> TensorVariable:
        kind = kind_of(rv)
        if kind in (*_LABELLED, "Cauchy"):
            return rv.owner.op.dist_params(rv.owner)[0]
        try:
            return moments.mean(rv) if self.first_conventions else mean(rv)
        except (NotImplementedError, pm.exceptions.UndefinedMomentException):
            raise PacBayesError(
                f"PyMC knows no mean for the {described(rv)} response {self.name!r}. Name a "
                "Deterministic to predict with: pb.ModelClass(model, prediction='mu')."
            ) from None


def _uncast(variable: Variable) -> Variable:
    """Return a variable as it was before PyMC copied it or changed its dtype."""
    while variable.owner:
        scalar_op = getattr(variable.owner.op, "scalar_op", None)
        if type(scalar_op).__name__ not in ("Cast", "Identity"):
            break
        variable = variable.owner.inputs[0]
    return variable


def _for_rows(found: TensorVariable, rows: Any) -> TensorVariable:
    if found.ndim == 2:
        return pt.broadcast_to(found, (rows, found.shape[1]))
    return found if found.type.shape[:1] not in ((), (1,)) else pt.broadcast_to(found, (rows,))


def value_of(variable: Variable) -> np.ndarray:
    """Return a copy of what a constant or a shared variable holds."""
    return np.array(variable.data if isinstance(variable, Constant) else variable.get_value())


def _only_observed(model: pm.Model) -> TensorVariable:
    for rv in model.free_RVs:
        stem = rv.name.removesuffix("_unobserved")
        if stem != rv.name and f"{stem}_observed" in model.named_vars:
            raise PacBayesError(
                f"Missing values in the response {stem!r} ({rv.size.eval(mode='FAST_COMPILE')}), "
                "which PyMC turned into parameters. Remove these rows first."
            )
    if len(model.observed_RVs) != 1:
        names = listing(rv.name for rv in model.observed_RVs) or "none"
        raise PacBayesError(f"A model needs exactly one observed variable, but has {names}.")
    return model.observed_RVs[0]
