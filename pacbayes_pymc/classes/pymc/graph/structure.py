"""What a user's model is made of: its response, its priors and its Potentials."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import _default_transform
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.variable import TensorVariable

from pacbayes_pymc.classes.pymc.caching import built_once, exclusive
from pacbayes_pymc.classes.pymc.distributions.kinds import (
    LABELLED,
    is_censored,
    is_normalised,
    kind_of,
    resized,
)
from pacbayes_pymc.classes.pymc.distributions.means import (
    as_probabilities,
    centre_of,
    with_unit_sum,
)
from pacbayes_pymc.classes.pymc.distributions.quadrature import Quadrature
from pacbayes_pymc.classes.pymc.graph.observations import (
    Form,
    Observations,
    Observed,
    shared_in,
    value_of,
)
from pacbayes_pymc.data import Fingerprint
from pacbayes_pymc.errors import PacBayesError, listing
from pacbayes_pymc.losses import Loss, ZeroOne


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
    # How many observed variables the model must have, if the Potential is to temper them all.
    observed_count: int = 0

    @property
    def scores_probabilities(self) -> bool:
        """Whether the loss needs probabilities. The most probable label is that of any scores."""
        if self.distribution is not None:
            return kind_of(self.distribution) in LABELLED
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


class Whitening(Transform):
    """A change of a variable's coordinates for PyMC's samplers.

    It comes from the rows, so nothing here may read it: a certificate's pilot would know them. The
    `plain` transform takes its place, if that is another.
    """

    name = "whitened"
    plain: Transform | None


class Structure:
    """A checked snapshot of a model's graph. It holds no reference to the model itself.

    `name`, `distribution` and `observed` are those of the response, or of its first variable.
    `raw_predictions` is one of the `Quirks`.
    """

    @exclusive
    def __init__(
        self,
        model: pm.Model,
        prediction: str | None = None,
        raw_predictions: bool = False,
        response: Sequence[str] | None = None,
    ) -> None:
        self._raw_predictions = raw_predictions
        self._parts = _parts_of(model)
        self.tempering, self.observations = _tempering_and_observations(model, response)
        self.count = pt.scalar("rows", dtype="int64")
        observations = self.observations
        lead = observations.response[0]
        self.name = lead.name
        self.distribution = lead.rv
        self.observed = lead.holder
        gaps = observations.imputed_response
        self.free = [rv for rv in model.free_RVs if gaps is None or rv is not gaps.unobserved]
        kept = {
            rv: (x.plain or x) if isinstance(x, Whitening) else x
            for rv, x in model.rvs_to_transforms.items()
        }
        self.transforms = {rv: kept.get(rv) for rv in self.free}
        self.potentials = [x for x in model.potentials if tempering_of(x) is None]
        self.deterministics = list(model.deterministics)
        self.data = list(model.data_vars)
        self.dims = {name: tuple(dims) for name, dims in model.named_vars_to_dims.items()}
        self.dims[self.name] = lead.dims
        self.dim_lengths = dict(model.dim_lengths)
        self._check_priors()
        self.named_prediction = self._named(model, prediction)
        observed = [*observations.response, *observations.further]
        everything = [*self.free, *self.potentials, *self.deterministics, self.named_prediction]
        everything += [x for own in observed for x in (own.rv, own.holder)]
        self.shared = shared_in(x for x in everything if x is not None)
        lengths = set(self.dim_lengths.values())
        self.containers = {x.name: x for x in self.shared if x.name and x not in lengths}

    def is_current(self, model: pm.Model) -> bool:
        """Whether the model is still made as it was."""
        is_same = list(map(id, self._parts)) == list(map(id, _parts_of(model)))
        return is_same and not self.observations.is_outdated

    def held(self) -> dict[Variable, np.ndarray]:
        """Return a copy of what each shared variable and the response hold now."""
        responses = (own.holder for own in self.observations.response)
        return {x: value_of(x) for x in (*self.shared, *responses)}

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
            lacking = None if self.transforms[rv] else _default_transform(rv.owner.op, rv)
            if getattr(lacking, "ndim_supp", False):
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
        if not self.observations.is_vector:
            raise PacBayesError(
                "`prediction` is for a response with one number for each row. Leave it out, or "
                "name one observed variable as `response`."
            )
        return self.observations.as_read(model.named_vars[name])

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
        return self.observations.is_vector and kind_of(self.distribution) in LABELLED

    @property
    def is_normalised(self) -> bool:
        """Whether every prior is one whose PyMC density is known to integrate to 1."""
        return is_normalised(self.free)

    def require_plain(self, purpose: str) -> None:
        """Refuse all but one observed vector without missing values."""
        observations = self.observations
        if not observations.is_vector or observations.further or observations.imputed_response:
            raise PacBayesError(
                f"{purpose} needs a model with one observed vector, which has one term for each "
                "row and no missing values. pb.fit takes this one."
            )

    @property
    def distributions(self) -> list[TensorVariable]:
        """Those of the response's variables."""
        return [own.rv for own in self.observations.response if own.rv is not None]

    @property
    def predicts_uncensored(self) -> bool:
        """Whether the response is censored, and what is predicted is not."""
        return self.named_prediction is None and any(map(is_censored, self.distributions))

    @built_once
    def is_integrated(self) -> bool:
        """Whether the prediction is a mean that has to be found by quadrature."""
        nodes = toposort([self.row_outputs[0]])
        return any(isinstance(node.op, Quadrature) for node in nodes)

    @built_once
    def row_outputs(self) -> list[TensorVariable]:
        """For `count` rows: the prediction, or valid probabilities; then the distributions."""
        prediction = self._unsized_prediction(self.count)
        if self.has_labels and not self._raw_predictions:
            prediction = as_probabilities(prediction)
        rvs = self._resized(self.count)
        rvs = [with_unit_sum(rv) if kind_of(rv) == "Categorical" else rv for rv in rvs]
        return [_for_rows(prediction, self.count), *rvs]

    def _resized(self, rows: Any) -> list[TensorVariable]:
        if self.observations.form is not Form.ROWS:
            return self.distributions
        pairs = ((own.rv, own.shape) for own in self.observations.response if own.rv is not None)
        return [resized(x, (rows, *shape[1 : x.ndim - x.owner.op.ndim_supp])) for x, shape in pairs]

    def stated_prediction(self, rows: Any) -> TensorVariable:
        """Return the prediction as the model has it, before probabilities are made valid."""
        return _for_rows(self._unsized_prediction(rows), rows)

    def _unsized_prediction(self, rows: Any) -> TensorVariable:
        found = self.named_prediction
        if found is None and self.observations.is_vector:
            found = centre_of(self._resized(rows)[0], self._raw_predictions)
        elif found is None:
            found = self._centres(rows)
        elif found.ndim > 1 and not (self.distribution is None or self.has_labels):
            raise PacBayesError(f"prediction={found.name!r} must have one value per row.")
        return pt.cast(found, "float64")

    def _centres(self, rows: Any) -> TensorVariable:
        """Return the means of several variables, side by side or one after the other."""
        observations = self.observations
        if observations.form is Form.JOINT:
            return pt.zeros(rows)
        parts = []
        for own, rv in zip(observations.response, self._resized(rows), strict=True):
            centre = centre_of(rv, self._raw_predictions)
            if kind_of(rv) == "Categorical":
                centre = centre @ pt.arange(centre.shape[-1]) / centre.sum(axis=-1)
            shape = (rows, *own.shape[1:]) if observations.is_wide else own.shape
            parts.append(pt.broadcast_to(pt.cast(centre, "float64"), shape))
        return observations.joined(parts, pt)


def _tempering_and_observations(
    model: pm.Model, response: Sequence[str] | None
) -> tuple[TemperingTag | None, Observations]:
    tags = list(filter(None, map(tempering_of, model.potentials)))
    tag = tags[0] if tags else None
    if len(tags) > 1:
        raise PacBayesError("The model is tempered twice. It needs one response.")
    if tag and tag.observed_count != len(model.observed_RVs):
        raise PacBayesError(
            "Some of the model's observed variables are not tempered. Write the ordinary "
            "model, and pass it to pb.temper."
        )
    if tag is None or tag.name is None:
        return tag, Observations.of(model, response)
    found = Observations([Observed.of(tag.name, tag.distribution, tag.observed, tag.dims)])
    if not found.is_vector:
        raise PacBayesError(f"The loss {tag.name!r} needs one response for each row.")
    return tag, found


def _parts_of(model: pm.Model) -> tuple[Any, ...]:
    return (*model.named_vars.values(), *model.rvs_to_transforms.values())


def _for_rows(found: TensorVariable, rows: Any) -> TensorVariable:
    if found.ndim == 2:
        return pt.broadcast_to(found, (rows, found.shape[1]))
    return found if found.type.shape[:1] not in ((), (1,)) else pt.broadcast_to(found, (rows,))
